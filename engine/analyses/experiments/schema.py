"""What the columns of an A/B test's log mean. It is resolved once, and all open questions are raised together."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.decisions.name_hints import get_customary_direction
from slatelab.engine.analyses.experiments.arms import find_control, list_arms, resolve_split
from slatelab.engine.analyses.experiments.roles import ROLES, infer_roles
from slatelab.engine.analyses.reward_meaning import Sentinel, get_stated_directions, resolve_direction, resolve_sentinel
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import Log
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.data.times import MAX_DAY_NUMBER
from slatelab.engine.data.validation import check_duplicate_rows, check_sampled_rows
from slatelab.engine.data.validation.currencies import find_currency_question
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.experiment import MAX_GUARDRAILS, ExperimentSettings
from slatelab.scenarios.settings import UNSET


class Outcome(NamedTuple):
    """The reward or a guardrail."""

    column: str
    direction: int  # 1 if higher is better, −1 if lower is.
    is_direction_assumed: bool = False
    is_presence: bool = False  # Whether a filled cell counts as 1.


@dataclass(frozen=True)
class ExperimentSchema:
    arms: list[str]  # By code.
    control: int  # An index into `arms`.
    planned_shares: list[float]  # By arm.
    outcomes: list[Outcome]  # The reward, then the guardrails.
    sentinel: Sentinel | None
    has_days: bool  # Whether the role 'time' tells days apart.
    has_dates: bool  # If not, it counts days from the user's own origin.
    covariate_center: float  # It stands for an empty cell.


def resolve_schema(log: Log, settings: ExperimentSettings) -> ExperimentSchema:
    """Assign the roles of `log` under `settings`, and check what its values say about them."""
    questions = QuestionList()
    roles = log.assign_roles(ROLES, settings, questions, infer_roles(log, settings))
    if "unit" not in roles and "unit" not in log.declined_roles:
        questions.add_question(
            "No column says who each row is about. Rows of one user would pass for several users, and give false "
            "winners. Totals by arm or by day cannot be read: export one row per user or per event.",
            Answer("Each row is a different user", {"unit": UNSET}),
        )
    arms: list[str] = []
    control, shares, sentinel, guardrails = 0, [], None, []
    with questions.collect_errors():
        arms = list_arms(log)
        control = find_control(arms, settings.control)
        shares = resolve_split(arms, control, settings)
    reward = Outcome(roles["reward"], resolve_direction(log, settings, questions))
    with questions.collect_errors():
        guardrails = _resolve_guardrails(log, settings)
    with questions.collect_errors():
        sentinel = resolve_sentinel(log, settings.sentinel, questions)
    for outcome in (reward, *guardrails):
        is_amount = not (outcome.is_presence or log.profile[outcome.column].is_flag)
        if is_amount and (question := find_currency_question(log, outcome.column)):
            questions.add_question(question.text, *question.answers)
    check_sampled_rows(log, questions, reward.column, accepts_totals=True)
    check_duplicate_rows(log, questions, "impression_id", ("unit", "arm"))
    covariate_center = _compute_covariate_center(log)
    questions.raise_questions()

    has_days, has_dates = "time" in roles and not log.lacks_dates(roles["time"]), True
    if has_days and log.get_column_type(roles["time"]) == "number":
        has_dates = not all(np.abs(log.profile[roles["time"]].values) < MAX_DAY_NUMBER)
    outcomes = [reward, *guardrails]
    return ExperimentSchema(arms, control, shares, outcomes, sentinel, has_days, has_dates, covariate_center)


def _resolve_guardrails(log: Log, settings: ExperimentSettings) -> list[Outcome]:
    """Those that `settings` declare or give a direction; if they declare none, also those with a customary name."""
    stated, reward = get_stated_directions(log, settings), log.roles["reward"]
    columns = [*map(log.get_column, settings.guardrails or ()), *stated]
    if settings.guardrails is None:
        named = [log.profile[column] for column in log.list_spare_columns() if get_customary_direction(column)]
        columns += [each.name for each in named if len(each.values) or each.is_presence_flag]
    columns = [column for column in dict.fromkeys(columns) if column != reward]
    if len(columns) > MAX_GUARDRAILS:
        raise InputError(f"The log has {len(columns)} guardrails, and the limit is {MAX_GUARDRAILS}. Name fewer.")
    if incomplete := [column for column in columns if not log.profile[column].is_complete]:
        log.diagnostics.append(create_note("decisions.empty_outcomes", columns=incomplete))
    directions = {column: stated.get(column) or get_customary_direction(column) for column in columns}
    return [
        Outcome(column, direction or 1, not direction, log.profile[column].is_presence_flag)
        for column, direction in directions.items()
    ]


def _compute_covariate_center(log: Log) -> float:
    if not (column := log.roles.get("covariate")):
        return 0.0
    if not len(log.profile[column].values):
        raise InputError(f"The covariate {quote_value(column)} holds no numbers.")
    return float(np.nanmean(log.profile[column].numbers))
