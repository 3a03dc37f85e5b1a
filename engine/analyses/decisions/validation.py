"""The checks of a decision log's cells and rows, which report everything that is invalid at once."""

from collections.abc import Callable, Collection
from functools import partial

from slatelab.engine.analyses.decisions.name_hints import names_unit
from slatelab.engine.analyses.decisions.roles import (
    PROPENSITY_ROLES,
)
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.data import POSITIVE, PROPENSITY, ColumnConstraint, Log
from slatelab.engine.data.questions import QuestionList
from slatelab.engine.data.validation import check_duplicate_rows, check_sampled_rows
from slatelab.engine.data.validation.currencies import find_currency_question

_MAX_COUNT = 10  # Whole numbers up to this count events, and are not money.


def validate_columns(log: Log, schema: LogSchema | None, questions: QuestionList) -> None:
    """Read each column of `log` by itself, and add all that are invalid to `questions`.

    Reading under the draft `schema` stops at the first. It is None if an error prevented a draft.
    """
    roles = log.roles
    readers: list[Callable[[Log], object]] = [partial(Log.read_ids, column=roles["action"])]
    if schema:

        def read_shown_numbers(column: str, constraint: ColumnConstraint, rows: Log) -> Floats:
            return rows.read_numbers(column, constraint, schema.read_shown_mask(rows))

        probability_roles = () if schema.has_estimated_propensities else PROPENSITY_ROLES
        constraints = {
            roles[role]: PROPENSITY for role in probability_roles if role in roles and role != "logger_score"
        }
        constraints |= {roles["weight"]: POSITIVE} if "weight" in roles else {}
        readers += [
            lambda rows: schema.reward.read_rewards(rows, schema.read_shown_mask(rows)),
            *(partial(read_shown_numbers, *item) for item in constraints.items()),
            *(policy.read_probabilities for policy in schema.targets.policies),
            *(partial(schema.read_guardrail, column) for column in schema.guardrails),
            *([schema.time.read_days] if schema.time else []),
        ]
    for read_column in readers:
        with questions.collect_errors():
            log.check_chunks(read_column)


def validate_rows(log: Log, named: Collection[str], schema: LogSchema | None, questions: QuestionList) -> None:
    """Add to `questions` any sign that the rows of `log` are sampled, copied or in several currencies.

    `named` are columns to which a setting gives a meaning, and `schema` is as in `validate_columns`.
    """
    roles = log.roles
    check_sampled_rows(log, questions, roles["reward"], named, supports_weight=True)
    check_duplicate_rows(log, questions, "impression_id", ("action", "unit", "episode", "position"))
    for column in (roles["reward"], *(schema.guardrails if schema else ())):
        profile = log.profile[column]
        is_count = profile.is_integer and profile.values[-1] <= _MAX_COUNT
        if not (is_count or names_unit(column)) and (question := find_currency_question(log, column)):
            if schema and column in schema.guardrails and not schema.guardrails[column].is_declared:
                log.diagnostics.append(create_warning("decisions.mixed_currencies", column=column))
            else:
                questions.add_question(question.text, *question.answers)
