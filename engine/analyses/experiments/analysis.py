"""`slatelab experiment`: the read-out of an A/B test from its log."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from slatelab.engine.analyses.experiments.comparison import ArmComparison, compare_arm
from slatelab.engine.analyses.experiments.decision import Decision, create_boundary, decide_test
from slatelab.engine.analyses.experiments.effects import Metric, estimate_mean
from slatelab.engine.analyses.experiments.moments import (
    COVARIATE,
    DENOMINATOR,
    REWARD,
    ROWS,
    USERS,
    UserMoments,
    accumulate_users,
)
from slatelab.engine.analyses.experiments.predictions import compare_prediction, match_predictions
from slatelab.engine.analyses.experiments.roles import ROLES, infer_roles
from slatelab.engine.analyses.experiments.schema import ExperimentSchema, Outcome, resolve_schema
from slatelab.engine.analyses.experiments.validity import (
    compute_srm_p_value,
    diagnose_sample_ratio,
    diagnose_split_change,
    is_covariate_balanced,
)
from slatelab.engine.analyses.protocol import Analysis
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata, build_summary_frame
from slatelab.engine.data import Log
from slatelab.engine.data.names import normalize_header
from slatelab.engine.datasets.experiments import EXPERIMENT_SAMPLES
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import UNIT_INTERVAL, Estimate
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.experiment import ExperimentSettings, Prediction

_DAYS_PER_WEEK = 7


@dataclass(frozen=True)
class OutcomeSummary:
    """How the reward or a guardrail was measured."""

    column: str
    direction: int
    is_direction_assumed: bool
    is_rate: bool  # Whether it is the share of rows, or of the denominator, with an event.
    per: str  # "user", "row", or "denominator" for the column with that role.


@dataclass(frozen=True)
class ExperimentFindings:
    decision: Decision
    arm: str  # The arm that the decision is about.
    control: str
    outcomes: list[OutcomeSummary]  # The reward, then the guardrails.
    breached: dict[str, list[str]]  # By arm, as in `ArmComparison`.
    day_count: int | None  # None without times.
    has_dates: bool  # If not, the table "days" counts from the user's own origin.
    is_sequential: bool
    growth: float  # While it keeps running: the length that the test needs, over its length so far. NaN if unknown.
    uses_covariate: bool
    predicted_subjects: dict[str, str]  # By arm, its name in the prediction.


def read_experiment(log: Log, settings: ExperimentSettings, context: ExecutionContext) -> Result[ExperimentFindings]:
    """Compare each arm of the test in `log` with its control, and decide what to do."""
    log.use_context(context)
    schema = resolve_schema(log, settings)
    predictions = match_predictions(schema.arms, schema.control, settings)
    moments = accumulate_users(log, schema, settings.drop_crossovers)
    _require_users(log, moments, schema)
    uses_covariate = "covariate" in log.roles and is_covariate_balanced(moments, schema.control)
    metrics = _define_metrics(log, moments, schema, settings, uses_covariate)
    srm_p_value = compute_srm_p_value(moments, schema)
    diagnostics = [
        *_diagnose_crossovers(log, moments, settings),
        *diagnose_sample_ratio(moments, schema, srm_p_value),
        *diagnose_split_change(moments, schema, metrics[0]),
    ]
    is_trusted = all(each.severity != "untrusted" for each in diagnostics)

    boundary = create_boundary(schema.planned_shares, schema.control, settings.sequential and schema.has_days)
    tested = [arm for arm in range(len(schema.arms)) if arm != schema.control]
    comparisons = [compare_arm(arm, moments, schema, metrics, boundary, settings.uplift) for arm in tested]
    comparisons.sort(key=lambda each: -schema.outcomes[0].direction * np.nan_to_num(each.effect.absolute.value))
    verdicts = {schema.arms[each.arm]: each.verdict if is_trusted else "unjudged" for each in comparisons}
    decision, index = decide_test(list(verdicts.values()), [each.growth for each in comparisons], is_trusted)
    findings = ExperimentFindings(
        decision,
        schema.arms[comparisons[index].arm],
        schema.arms[schema.control],
        [_summarize_outcome(*pair, moments) for pair in zip(schema.outcomes, metrics, strict=True)],
        {schema.arms[each.arm]: each.breached for each in comparisons},
        int(moments.look_days[-1]) if schema.has_days else None,
        schema.has_dates,
        boundary.is_sequential,
        comparisons[index].growth if decision == "keep_running" else math.nan,
        uses_covariate,
        {schema.arms[arm]: each.subject for arm, each in predictions.items()},
    )
    diagnostics += _diagnose_reading(log, settings, findings, predictions)

    by_arm = {each.arm: _list_effects(each, schema, predictions.get(each.arm)) for each in comparisons}
    checks = {"srm_p_value": Estimate(srm_p_value), "trusted": Estimate(is_trusted)}
    rows = [
        (schema.arms[arm], name, estimate)
        for arm in (*by_arm, schema.control)
        for name, estimate in (_list_levels(arm, moments, findings, metrics) | by_arm.get(arm, {}) | checks).items()
    ]
    return Result(
        "experiment",
        settings,
        build_summary_frame(rows),
        tables={"days": _tabulate_days(comparisons, moments, schema)} if schema.has_days else {},
        findings=findings,
        verdicts=verdicts,
        diagnostics=diagnostics,
        metadata=ResultMetadata(
            dict.fromkeys(("mean", "uplift", "relative_uplift"), MetricSpec(schema.outcomes[0].direction)),
            excluded_subjects=tuple(arm for arm, each in verdicts.items() if each in ("unjudged", "worse", "breach")),
        ),
        primary_metric="uplift",
    )


ANALYSIS = Analysis(
    ExperimentSettings, ROLES, read_experiment, EXPERIMENT_SAMPLES, seconds_per_row=1e-7, infer_roles=infer_roles
)


def _require_users(log: Log, moments: UserMoments, schema: ExperimentSchema) -> None:
    if (counts := moments.user_counts).min() < 2:
        cause = "the others are in several arms" if moments.crossover_count else "give one row per user or per event"
        raise InputError(
            f"Arm {quote_value(schema.arms[counts.argmin()])} of column {quote_value(log.roles['arm'])} has "
            f"{'only one user' if counts.min() else 'no user'}, and an interval needs more. If it is a stray label, "
            f"correct it; otherwise {cause}."
        )


def _define_metrics(
    log: Log, moments: UserMoments, schema: ExperimentSchema, settings: ExperimentSettings, uses_covariate: bool
) -> list[Metric]:
    """The metric of each of `schema.outcomes`."""
    has_repeats = moments.products[:, -1, USERS, ROWS].sum() > moments.user_counts.sum()
    divisor = ROWS if has_repeats and settings.per == "row" else USERS
    reward = Metric(
        REWARD, DENOMINATOR if "denominator" in log.roles else divisor, COVARIATE if uses_covariate else None
    )
    return [reward, *(Metric(REWARD + index, divisor) for index in range(1, len(schema.outcomes)))]


def _summarize_outcome(outcome: Outcome, metric: Metric, moments: UserMoments) -> OutcomeSummary:
    totals = moments.products[:, -1, USERS].sum(axis=0)
    is_rate = moments.is_binary[metric.numerator - REWARD] and totals[metric.denominator] == totals[ROWS]
    per = {USERS: "user", ROWS: "row", DENOMINATOR: "denominator"}[metric.denominator]
    return OutcomeSummary(outcome.column, outcome.direction, outcome.is_direction_assumed, bool(is_rate), per)


def _list_levels(
    arm: int, moments: UserMoments, findings: ExperimentFindings, metrics: list[Metric]
) -> dict[str, Estimate]:
    """By the summary's metric, what was measured in the arm at the index `arm`."""
    levels = {"users": Estimate(moments.user_counts[arm])}
    for index, (outcome, metric) in enumerate(zip(findings.outcomes, metrics, strict=True)):
        mean = estimate_mean(moments.products[arm, -1], metric)
        levels[f"guardrail_{outcome.column}" if index else "mean"] = (
            mean.clip(*UNIT_INTERVAL) if outcome.is_rate else mean
        )
    return levels


def _list_effects(
    comparison: ArmComparison, schema: ExperimentSchema, prediction: Prediction | None
) -> dict[str, Estimate]:
    """By the summary's metric, how an arm differs from the control."""
    effects = {"uplift": comparison.effect.absolute, "relative_uplift": comparison.effect.relative}
    for outcome, effect in zip(schema.outcomes[1:], comparison.guardrails, strict=True):
        effects[f"guardrail_{outcome.column}_uplift"] = effect.absolute
        effects[f"guardrail_{outcome.column}_relative_uplift"] = effect.relative
    if comparison.total and comparison.denominator:
        effects["total_relative_uplift"] = comparison.total.relative
        effects["denominator_relative_uplift"] = comparison.denominator.relative
    return effects | (compare_prediction(prediction, *comparison.effect) if prediction else {})


def _tabulate_days(comparisons: list[ArmComparison], moments: UserMoments, schema: ExperimentSchema) -> pd.DataFrame:
    """Each arm's effect as it stood at each look."""
    records = [
        (schema.arms[each.arm], day, moments.first_day + day - 1, int(users), *effect.absolute, *effect.relative)
        for each in comparisons
        for day, users, effect in zip(
            moments.look_days.tolist(), moments.products[each.arm, :, USERS, USERS], each.history, strict=True
        )
    ]
    relative_columns = [f"relative_{name}" for name in Estimate._fields]
    return pd.DataFrame(records, columns=["subject", "day", "date", "users", *Estimate._fields, *relative_columns])


def _diagnose_crossovers(log: Log, moments: UserMoments, settings: ExperimentSettings) -> Iterator[Diagnostic]:
    if moments.crossover_row is not None:
        parameters = {"user_count": moments.crossover_count, "location": log.format_location(moments.crossover_row)}
        if settings.drop_crossovers:
            yield create_warning("experiment.dropped_crossovers", **parameters)
        else:
            yield Diagnostic("experiment.crossovers", "untrusted", parameters)


def _diagnose_reading(
    log: Log, settings: ExperimentSettings, findings: ExperimentFindings, predictions: dict[int, Prediction]
) -> Iterator[Diagnostic]:
    """What limits the read-out, short of making it untrusted."""
    if "covariate" in log.roles and not findings.uses_covariate:
        yield create_warning("experiment.unbalanced_covariate", column=log.roles["covariate"])
    if assumed := [each.column for each in findings.outcomes if each.is_direction_assumed]:
        yield create_warning("decisions.assumed_direction", columns=assumed)
    if findings.day_count is None and settings.sequential:
        yield create_note("experiment.no_times")
    elif findings.day_count and not findings.has_dates:
        yield create_note("calibration.day_numbers", column=log.roles["time"])
    if findings.decision == "ship" and (findings.day_count or _DAYS_PER_WEEK) < _DAYS_PER_WEEK:
        yield create_warning("experiment.short_test", day_count=findings.day_count)
    if predictions and (unmatched := [arm for arm in findings.breached if arm not in findings.predicted_subjects]):
        yield create_note("experiment.unpredicted_arms", arms=unmatched)
    outcome, reward = next((each.outcome for each in predictions.values()), ""), log.roles["reward"]
    if outcome and normalize_header(outcome) != normalize_header(reward):
        yield create_warning("experiment.other_outcome", predicted=outcome, measured=reward)
