"""The slate study: policies ranked on one session or on lifetime value, and the payback of demoting clickbait."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.core.diagnostics import Diagnostic, create_warning
from slatelab.engine.core.result import MetricSpec, Result
from slatelab.engine.core.study import AggregateResult, BatchResult, Study
from slatelab.engine.environments.sessions.protocol import Policy
from slatelab.engine.environments.sessions.retention import RetentionModel
from slatelab.engine.environments.sessions.rollout import roll_out_batch
from slatelab.engine.environments.sessions.slate import SlateEnvironment, apportion_item_types
from slatelab.engine.policies.sessions.heuristics import (
    build_lookahead_policy,
    score_greedy,
    score_quality,
    score_random,
)
from slatelab.engine.policies.sessions.policy_set import PolicySet, build_policy_set
from slatelab.engine.policies.sessions.reinforce import TrainingTask
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import Moments
from slatelab.engine.stats.intervals import (
    NON_NEGATIVE,
    UNIT_INTERVAL,
    Estimate,
    compute_t_interval,
    compute_wilson_interval,
)
from slatelab.engine.studies.sessions.summary import (
    SESSION_METADATA,
    ZERO_TOLERANCE,
    Payback,
    SessionAccumulator,
    SessionFindings,
    compute_annuity_factor,
    summarize_sessions,
)
from slatelab.scenarios.slate import SlateScenario

_SEGMENT_METRICS = ("return", "clicks", "length", "churn_rate", "lifetime_value")
_METRIC_SPECS = {
    **SESSION_METADATA.metrics,
    "value": MetricSpec(bounds=NON_NEGATIVE),
    "click_rate": MetricSpec(bounds=UNIT_INTERVAL),
    "next_day": MetricSpec(bounds=UNIT_INTERVAL),
    "lifetime_value": MetricSpec(bounds=NON_NEGATIVE),
    "click_rate_change": MetricSpec(bounds=(-1, math.inf)),
    "lifetime_gain": MetricSpec(),
    "payback_day": MetricSpec(direction=-1),
}


class SlateModel(NamedTuple):
    """All that a batch needs."""

    scenario: SlateScenario
    environment: SlateEnvironment
    policy_set: PolicySet


class SlateAccumulator(NamedTuple):
    """Moments are by day from 1, with one row per policy."""

    session: SessionAccumulator
    active_share: dict[int, Moments]
    cumulative_value: dict[int, Moments]
    segment_sums: Floats  # (Σ1 | Σx | Σx², metrics, policies, segments)


def prepare_model(
    scenario: SlateScenario, context: ExecutionContext, policies: Any = None, **overrides: Policy
) -> SlateModel:
    """Build the environment of `scenario` and its policies.

    Args:
        scenario: The settings.
        context: Where training runs, if the scenario lists "trained".
        policies: The user's attached policies, unvalidated.
        overrides: Built-in policies to add or replace, by name.
    """
    environment = SlateEnvironment.from_scenario(scenario)
    built_in: dict[str, Policy] = {
        "greedy": partial(score_greedy, demotion=scenario.demotion_today),
        "demote": partial(score_greedy, demotion=scenario.demotion, bait_cap=scenario.bait_cap),
        "lookahead": build_lookahead_policy(scenario),
        "quality": score_quality,
        "random": score_random,
    }
    retention = RetentionModel.from_scenario(scenario) if scenario.objective == "lifetime" else None
    task = TrainingTask(environment, len(scenario.segments), retention)
    return SlateModel(scenario, environment, build_policy_set(scenario, task, built_in | overrides, policies, context))


def simulate_batch(model: SlateModel, batch: Batch) -> BatchResult[SlateAccumulator]:
    """One session per user of `batch` and policy of `model`, with its lifetime pseudo-values."""
    scenario, policies = model.scenario, model.policy_set.policies
    retention = RetentionModel.from_scenario(model.environment.scenario)
    rollout = roll_out_batch(model.environment, list(policies.values()), batch)
    return_probability = retention.predict_return(rollout.trajectories.end_patience)
    pseudo_values = retention.iterate_pseudo_values(rollout.value, return_probability, rollout.segment)
    active_share, cumulative_value = {}, {}
    for day, (share, value) in enumerate(pseudo_values, 1):
        active_share[day], cumulative_value[day] = Moments.from_values(share), Moments.from_values(value)
    outcomes = rollout.trajectories.get_outcomes() | {
        "value": rollout.value,
        "click_rate": rollout.first_step_clicks / scenario.slate_size,
        "next_day": return_probability,
        "lifetime_value": value,
    }
    sums = _sum_by_segment([outcomes[metric] for metric in _SEGMENT_METRICS], rollout.segment, len(scenario.segments))
    session = SessionAccumulator.from_trajectories(rollout.trajectories, _compute_max_return(scenario))
    return BatchResult(tuple(policies), outcomes, SlateAccumulator(session, active_share, cumulative_value, sums))


def summarize_runs(model: SlateModel, aggregate: AggregateResult[SlateAccumulator]) -> Result[SessionFindings]:
    """The Result for `aggregate`. It includes the payback if `model` has both the proposal and the control policy."""
    scenario, accumulator, subjects = model.scenario, aggregate.accumulator, aggregate.subjects
    tables = {
        "retention": _tabulate_days(subjects, accumulator.active_share, max_value=1),
        "lifetime": _tabulate_days(subjects, accumulator.cumulative_value, max_value=np.inf),
        "segments": _tabulate_segments(scenario, aggregate),
    }
    payback = None
    if scenario.has_proposal:
        rows = subjects.index("demote"), subjects.index(scenario.control_policy)
        gains = [moments.estimate_difference(*rows) for moments in accumulator.cumulative_value.values()]
        tables["payback"] = pd.DataFrame(gains).assign(day=list(accumulator.cumulative_value))
        payback = _estimate_payback(aggregate, gains, scenario.control_policy)
    result = summarize_sessions(
        scenario,
        aggregate,
        accumulator.session,
        model.policy_set,
        replace(SESSION_METADATA, metrics=_METRIC_SPECS, control_subject=scenario.control_policy),
        "lifetime_value" if scenario.objective == "lifetime" else "return",
        _list_payback_rows(payback) if payback else [],
    )
    findings = replace(result.findings, payback=payback)
    return replace(result, tables=result.tables | tables, findings=findings, diagnostics=[*_check_settings(scenario)])


def get_batch_size(scenario: SlateScenario) -> int:
    """A power of two from 128 to 4,096 users, which `scenario` simulates in at most about 0.25 s."""
    return int(np.clip(2 ** int(np.log2(0.25 / scenario.seconds_per_user)), 128, 4096))


def estimate_payback_day(gains: Sequence[Estimate]) -> Estimate | None:
    """The first day from which the cumulative `gains`, one per day from 1, stay above 0.

    Its interval applies the same rule to the ends of theirs. None unless the last gain is significantly positive.
    """
    if not gains[-1].low > ZERO_TOLERANCE:
        return None
    day, latest, earliest = (2.0 + np.flatnonzero(series <= 0).max(initial=-1) for series in np.array(gains).T)
    return Estimate(day, earliest, latest)


def _estimate_payback(aggregate: AggregateResult[Any], gains: list[Estimate], control: str) -> Payback:
    ratios = (aggregate.estimate_ratio("demote", control, metric) for metric in ("click_rate", "lifetime_value"))
    click_change, value_change = (Estimate(*(end - 1 for end in ratio.clip(*NON_NEGATIVE))) for ratio in ratios)
    before, after = (aggregate.estimate_mean(subject, "click_rate").value for subject in (control, "demote"))
    return Payback((before, after), click_change, value_change, gains[-1], estimate_payback_day(gains))


def _list_payback_rows(payback: Payback) -> list[tuple[str, str, Estimate]]:
    """Summary rows, without the estimates that are undefined."""
    estimates = {
        "click_rate_change": payback.click_rate_change,
        "lifetime_gain": payback.lifetime_gain,
        "payback_day": payback.day,
    }
    return [("demote", name, value) for name, value in estimates.items() if value and not np.isnan(value.value)]


def _compute_max_return(scenario: SlateScenario) -> float:
    max_value = max(item_type.value for item_type in scenario.items) * (1 + scenario.variety)
    max_clicks = scenario.slate_size if scenario.choice_model == "position" else 1
    return max_value * max_clicks * compute_annuity_factor(scenario.gamma, scenario.max_steps)


def _sum_by_segment(outcomes: list[Array], segment: Ints, segment_count: int) -> Floats:
    values = np.array(outcomes, float)
    indicators = (segment[:, None] == np.arange(segment_count)).astype(float)
    sums = values @ indicators
    return np.array([np.broadcast_to(indicators.sum(axis=0), sums.shape), sums, values**2 @ indicators])


def _tabulate_days(subjects: tuple[str, ...], moments_by_day: dict[int, Moments], max_value: float) -> pd.DataFrame:
    rows = [
        (subject, day, *moments.estimate_mean(row))
        for row, subject in enumerate(subjects)
        for day, moments in moments_by_day.items()
    ]
    frame = pd.DataFrame(rows, columns=["subject", "day", *Estimate._fields])
    return frame.assign(**{column: frame[column].to_numpy().clip(0, max_value) for column in Estimate._fields})


def _tabulate_segments(scenario: SlateScenario, aggregate: AggregateResult[SlateAccumulator]) -> pd.DataFrame:
    counts, sums, squares = aggregate.accumulator.segment_sums
    rows = []
    for cell in zip(*np.nonzero(counts), strict=True):
        metric, count, mean = _SEGMENT_METRICS[cell[0]], counts[cell], sums[cell] / counts[cell]
        if (spec := _METRIC_SPECS[metric]).binary:
            estimate = compute_wilson_interval(mean, count)
        else:
            estimate = spec.clip(compute_t_interval(mean, (squares[cell] - count * mean**2) / max(count - 1, 1), count))
        rows.append((scenario.segments[cell[2]].name, int(count), aggregate.subjects[cell[1]], metric, *estimate))
    return pd.DataFrame(rows, columns=["segment", "users", "subject", "metric", *Estimate._fields])


def _check_settings(scenario: SlateScenario) -> Iterator[Diagnostic]:
    for segment in scenario.segments:
        if segment.topic not in ("", *scenario.list_topics()):
            yield create_warning("sessions.unknown_topic", topic=segment.topic, segment=segment.name)
    shares = scenario.list_catalog_shares()
    if (type_count := len(np.unique(apportion_item_types(shares, scenario.item_count)))) < np.count_nonzero(shares):
        yield create_warning("sessions.catalog_truncated", item_count=type_count)
    if scenario.candidate_count == scenario.slate_size > 1:
        yield create_warning("sessions.only_reordering")


STUDY = Study(prepare_model, simulate_batch, summarize_runs, get_batch_size, ("policies",))
