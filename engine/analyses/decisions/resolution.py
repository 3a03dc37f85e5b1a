"""From a log and its settings to a validated LogSchema and its partitions, or to one error with every open question.

Roles come from a sample of the values. Clusters and further outcomes depend on the importance weights, so a draft of
the schema reads the log to find them. The log is read again only if they change the schema, or if it needs a model.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slatelab.engine.analyses.decisions.axes import resolve_day_filter, resolve_grouping, resolve_time
from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.dependence import DependenceScanner
from slatelab.engine.analyses.decisions.features import list_features
from slatelab.engine.analyses.decisions.outcomes import OutcomeScanner, resolve_guardrails
from slatelab.engine.analyses.decisions.propensities import check_spare_periods
from slatelab.engine.analyses.decisions.proposals import RoleProposer
from slatelab.engine.analyses.decisions.ranker_columns import lists_unshown_items, resolve_rankers, shows_several_items
from slatelab.engine.analyses.decisions.ranking.columns import (
    check_click_model_rankers,
    find_logger_direction,
    list_score_columns,
    needs_click_model,
)
from slatelab.engine.analyses.decisions.ranking.reader import read_rankings
from slatelab.engine.analyses.decisions.reader import Purpose, needs_reward_model, read_decisions
from slatelab.engine.analyses.decisions.rewards import resolve_reward
from slatelab.engine.analyses.decisions.roles import (
    EPISODE_ROLES,
    MISSING_PROPENSITY_MESSAGE,
    PROPENSITY_ROLES,
    ROLES,
    check_independent_rows,
    find_cluster_column,
    infer_feedback_kind,
)
from slatelab.engine.analyses.decisions.saved_policies import bind_policies, load_saved_policies
from slatelab.engine.analyses.decisions.scan import SpareColumnScan, select_sums
from slatelab.engine.analyses.decisions.schema import LogSchema, find_placeholder_id, sample_shown_mask
from slatelab.engine.analyses.decisions.screened_rows import estimate_optimism
from slatelab.engine.analyses.decisions.targets import (
    SINGLE_TARGET,
    TargetSet,
    find_predicted_targets,
    is_uniform_target,
    resolve_targets,
)
from slatelab.engine.analyses.decisions.validation import validate_columns, validate_rows
from slatelab.engine.analyses.reward_meaning import resolve_direction
from slatelab.engine.core.diagnostics import create_note, create_warning
from slatelab.engine.data import Log
from slatelab.engine.data.columns import ColumnType
from slatelab.engine.data.partitions import PartitionStore
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.ope.accumulators import SumAccumulator
from slatelab.engine.ope.feedback import FeedbackKind
from slatelab.engine.policies.off_policy.scorer import ItemScorer
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import UNIFORM, DecisionLogSettings

_PROBE_COUNT = 6
_TARGET_PROBABILITY_ROLES = {"target_propensity", "target_prefix", "target_slate", "target_marginal"}


def load_decisions(
    log: Log,
    settings: DecisionLogSettings,
    store: PartitionStore,
    purpose: Purpose,
    segment: str | None,
    trains: bool,
    allows_timed_sessions: bool,
) -> DecisionLog:
    """Resolve the schema of `log`, and read it into `store`. What was inferred goes to `log.diagnostics`.

    Args:
        settings: A log that contradicts them, or leaves anything open, raises QuestionError.
        purpose: See `read_decisions`.
        segment: A column to break down by.
        trains: Whether policies will be trained, so that the log needs no target policy of its own.
        allows_timed_sessions: Whether a session id with a time makes sessions.
    """
    questions, proposer = QuestionList(), RoleProposer(log, settings, allows_timed_sessions)
    draft, decisions = None, None
    log.assign_roles(ROLES, settings, questions, proposer.proposals)
    question = proposer.structure.question
    for each in filter(None, [*proposer.questions, question]):
        questions.add_question(each.text, *each.answers)
    other_targets = proposer.propose_targets().columns
    with questions.collect_errors():
        draft = _draft_schema(log, settings, segment, questions, is_structure_open=bool(question))
    if is_without_target := bool(draft and not draft.target_names and not trains and purpose != "advise"):
        _ask_for_targets(other_targets, questions)
    if log.is_long:  # It would take minutes to read, and so what is already open is asked first.
        questions.raise_questions()
    if draft and not (question or is_without_target or questions.error_count):
        with questions.collect_errors():
            decisions = _read_draft(log, draft, settings, store, purpose, trains, other_targets, questions)
    if not decisions:
        validate_columns(log, draft, questions)
    elif not decisions.failures:
        check_spare_periods(log, decisions.schema, questions)
    validate_rows(log, [*(settings.features or ()), *filter(None, [segment])], draft, questions)
    questions.raise_questions()
    assert draft and decisions
    schema = decisions.schema
    is_changed = (schema.cluster_column, schema.guardrails.keys()) != (draft.cluster_column, draft.guardrails.keys())
    if is_changed or (needs_reward_model(schema, purpose) and decisions.is_provisional):
        store.clear_fragments()
        decisions = _read_log(log, schema, settings, store, purpose, trains, None)[0]
    log.diagnostics += decisions.diagnostics
    if schema.weight_column:
        log.diagnostics.append(create_note("decisions.weighted_rows", column=schema.weight_column))
    if schema.cluster_column and not (ids := log.profile[schema.cluster_column]).without_placeholder.is_complete:
        label = None if ids.placeholder_index is None else ids.labels[ids.codes[ids.placeholder_index]]
        log.diagnostics.append(create_warning("decisions.anonymous_rows", column=ids.name, label=label))
    return replace(decisions, optimism=estimate_optimism(log, schema))


def _draft_schema(
    log: Log, settings: DecisionLogSettings, segment: str | None, questions: QuestionList, is_structure_open: bool
) -> LogSchema:
    """A part that is invalid adds to `questions` and takes a neutral value, so that the others are still checked."""
    roles, time = log.roles, resolve_time(log)
    direction = resolve_direction(log, settings, questions)
    reward = resolve_reward(log, settings, bool(time and time.has_dates), questions)
    policies = load_saved_policies(settings)
    has_scorer = any(isinstance(policy, ItemScorer) for policy in policies.values())
    kind, lists_unshown, episode_roles = _resolve_structure(log, settings, has_scorer)
    saved = bind_policies(log, policies, kind, lists_unshown)
    uses_click_model = kind == "slate" and lists_unshown and needs_click_model(roles, settings)
    if not episode_roles and not is_structure_open:
        check_independent_rows(log, questions)
    needed_roles = PROPENSITY_ROLES if episode_roles or is_structure_open else {"propensity"}
    if not (settings.estimate_propensities or settings.demote or uses_click_model) and roles.keys().isdisjoint(
        needed_roles
    ):
        with questions.collect_errors():
            raise InputError(MISSING_PROPENSITY_MESSAGE)
    if lists_unshown and settings.demote:
        raise InputError("Demoting a type ('demote') needs a log with only the items that were shown.")
    targets = resolve_targets(log, settings, saved.values(), kind) if not lists_unshown else TargetSet()
    target_names = _resolve_target_names(log, settings, targets, kind, lists_unshown)
    rankers = resolve_rankers(log, settings, target_names, saved, questions) if lists_unshown else {}
    if uses_click_model:
        target_names = check_click_model_rankers(rankers)
    cluster_column = find_cluster_column(log, episode_roles)
    guardrails = resolve_guardrails(log, settings, cluster_column, sample_shown_mask(log, lists_unshown))
    features = list_features(log, settings, [*guardrails, *target_names])
    if uses_click_model and settings.features is None:
        features += list_score_columns(log, rankers)
    groupings = {}
    # These are broken down in any case.
    automatic = {"day": time.column if time else None, "position": roles.get("position")}
    is_segmented = segment and (log.find_column(segment) or not automatic.get(segment))
    if segment and is_segmented and (column := log.get_column(segment)) not in automatic.values():
        groupings["segment"] = resolve_grouping(log, column)
    if "position" in roles and not episode_roles:
        groupings["position"] = resolve_grouping(log, roles["position"])
    return LogSchema(
        kind=kind,
        lists_unshown_items=lists_unshown,
        uses_click_model=uses_click_model,
        logger_direction=find_logger_direction(log) if uses_click_model else 1,
        has_random_logger=bool(settings.logger_temperature),
        step_type=_resolve_step_type(log, kind),
        has_target_roles=not (settings.names_targets or uses_click_model) and (kind == "slate" or lists_unshown),
        target_names=target_names,
        targets=targets,
        rankers=rankers,
        saved_policies=saved,
        predicted_targets=find_predicted_targets(log, targets) if kind == "one_step" else (),
        reward=reward,
        direction=direction,
        guardrails=guardrails,
        features=features,
        are_features_declared=settings.features is not None,
        has_estimated_propensities=settings.estimate_propensities,
        cluster_column=cluster_column,
        cluster_placeholder=find_placeholder_id(log, cluster_column),
        weight_column=roles.get("weight"),
        time=time,
        day_filter=resolve_day_filter(settings, bool(time and time.has_dates)),
        groupings=groupings,
    )


def _ask_for_targets(columns: Sequence[str], questions: QuestionList) -> None:
    answers = [Answer(f"Evaluate {format_list(columns)}", settings={"target": list(columns)})] * bool(columns)
    questions.add_question(
        "No candidate was found. Choose its column under Candidates (--target). A column named 'target_propensity', "
        "or columns named 'target_prob_<action>', are found by themselves. To ask about serving some items less often, "
        "choose them under Item types to demote (--set demote=NAME).",
        *answers,
        Answer("Evaluate a choice at random", settings={"target": [UNIFORM]}),
    )


def _read_log(
    log: Log,
    schema: LogSchema,
    settings: DecisionLogSettings,
    store: PartitionStore,
    purpose: Purpose,
    trains: bool,
    scan: SpareColumnScan | None,
) -> tuple[DecisionLog, SumAccumulator]:
    if schema.uses_click_model:
        return read_rankings(log, schema, store, trains, scan)
    return read_decisions(log, schema, settings, store, purpose, scan)


def _read_draft(
    log: Log,
    draft: LogSchema,
    settings: DecisionLogSettings,
    store: PartitionStore,
    purpose: Purpose,
    trains: bool,
    other_targets: Sequence[str],
    questions: QuestionList,
) -> DecisionLog:
    """The result has the final schema, with the cluster and the further outcomes that the importance weights show."""
    first_diagnostic = len(log.diagnostics)
    dependence, outcomes = DependenceScanner(log, draft), OutcomeScanner(log, draft, settings, other_targets)
    if not (dependence.keys or outcomes.means):
        return _read_log(log, draft, settings, store, purpose, trains, None)[0]
    has_probes = trains and not draft.uses_click_model
    action_counts = log.read_vocabulary(log.roles["action"]).counts if has_probes else np.zeros(0)
    scan = SpareColumnScan(
        dependence.keys,
        outcomes.means,
        outcomes.presence_columns,
        dependence.reward_center,
        dependence.reward_scale,
        len(draft.target_names) or int(draft.uses_click_model),
        np.argsort(-action_counts, kind="stable")[:_PROBE_COUNT].tolist(),
        draft.cluster_column
        if draft.cluster_column
        and log.profile[draft.cluster_column].without_placeholder.is_complete
        and not draft.uses_click_model
        else None,
    )
    decisions, sums = _read_log(log, draft, settings, store, purpose, trains, scan)
    spare = set(log.list_spare_columns()) - draft.guardrails.keys()
    # How a spare column was parsed is of no interest.
    log.diagnostics[first_diagnostic:] = [
        each for each in log.diagnostics[first_diagnostic:] if each.parameters.get("column") not in spare
    ]
    dependence.set_sums(select_sums(sums, "group"))
    cluster_column = dependence.find_cluster(trains, questions)
    dependence.check_carry_over(questions)
    schema = replace(
        draft,
        cluster_column=cluster_column,
        cluster_placeholder=find_placeholder_id(log, cluster_column),
        guardrails=outcomes.select_guardrails(select_sums(sums, "shift"), cluster_column),
        scanned_count=len(outcomes.means),
        features=[each for each in draft.features if draft.are_features_declared or each != cluster_column],
    )
    return replace(decisions, schema=schema, is_provisional=True)


def _resolve_structure(
    log: Log, settings: DecisionLogSettings, has_scorer: bool
) -> tuple[FeedbackKind, bool, list[str]]:
    """The schema's `kind` and `lists_unshown_items`, and the id roles that group rows, if any do."""
    lists_unshown = lists_unshown_items(log, settings, has_scorer)
    kind = "slate" if lists_unshown else infer_feedback_kind(log)
    if kind == "one_step":
        return kind, False, []
    if settings.estimate_propensities and not (kind == "sequential" and settings.demote):
        raise InputError(
            "Setting 'estimate_propensities' is for one-step logs, and for demoting a type in sessions: otherwise "
            "slates and sessions must log theirs."
        )
    if not lists_unshown:
        return kind, False, [EPISODE_ROLES[kind][0], "slate_id"]
    return "slate" if shows_several_items(log) else "one_step", True, ["slate_id"]


def _resolve_step_type(log: Log, kind: FeedbackKind) -> ColumnType:
    """Only the positions of a slate may be names. In a session's steps they are errors."""
    column = log.roles.get("position" if kind == "slate" else "step")
    step_type = log.get_column_type(column) if column else "number"
    return "number" if step_type == "text" and kind != "slate" else step_type


def _resolve_target_names(
    log: Log, settings: DecisionLogSettings, targets: TargetSet, kind: FeedbackKind, is_ranker_log: bool
) -> list[str]:
    has_probability_roles = not settings.names_targets and bool(_TARGET_PROBABILITY_ROLES & log.roles.keys())
    if is_ranker_log:
        rankers = settings.target if settings.names_targets else filter(None, [log.roles.get("target_score")])
        names = [UNIFORM if is_uniform_target(log, name) else log.get_column(name) for name in rankers]
        names = [*names, *settings.policies] or [SINGLE_TARGET] * has_probability_roles
    elif kind == "slate" and has_probability_roles:
        names = [SINGLE_TARGET]
    else:
        names = [policy.name for policy in targets.policies]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Setting 'target' names {quote_value(repeated[0])} twice.")
    return names
