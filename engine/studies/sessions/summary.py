"""The accumulator, tables and findings that all session studies share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Floats
from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata, build_subject_frame, build_summary_frame
from slatelab.engine.core.study import AggregateResult
from slatelab.engine.environments.sessions.protocol import BAIT, CLICKS, PATIENCE, PRESENT, VALUE
from slatelab.engine.environments.sessions.rollout import TRACED_USER_COUNT, Trajectories
from slatelab.engine.policies.sessions.policy_set import PolicySet
from slatelab.engine.stats.accumulators import FirstRuns, Histogram
from slatelab.engine.stats.intervals import NON_NEGATIVE, UNIT_INTERVAL, Estimate
from slatelab.scenarios.base import Scenario

ZERO_TOLERANCE = 1e-9  # A smaller difference is rounding error.
SESSION_METADATA = ResultMetadata(
    dict.fromkeys(("return", "clicks", "length"), MetricSpec(bounds=NON_NEGATIVE))
    | {"churn_rate": MetricSpec(direction=-1, binary=True), "end_patience": MetricSpec(bounds=UNIT_INTERVAL)},
    oracle_subjects=("optimal",),
    control_subject="greedy",
)

_PATIENCE_BINS = 20
_RETURN_BINS = 1024
_MAX_DISPLAYED_BINS = 48
_ALTERNATIVE_METRICS = ("clicks", "lifetime_value")


class SessionAccumulator(NamedTuple):
    """The distributions, per-step sums and traced users of the sessions so far."""

    returns: Histogram
    end_patience: Histogram
    step_sums: Floats  # (policies, step statistics, steps)
    traces: FirstRuns  # (policies, step statistics, steps, traced users)
    traced_outcomes: FirstRuns  # (policies, clicks | return | length | churned, traced users)

    @classmethod
    def from_trajectories(
        cls, trajectories: Trajectories, max_return: float, has_integer_returns: bool = False
    ) -> SessionAccumulator:
        """Accumulate `trajectories`, with bins up to `max_return` that are at least 1 wide if `has_integer_returns`."""
        # A power of two, so that merged bins still cover equally many integers.
        width = 2.0 ** math.ceil(math.log2(max(max_return, 1e-6) / (_RETURN_BINS - 1)))
        width = max(width, 1.0) if has_integer_returns else width
        outcomes = np.stack([values[:, :TRACED_USER_COUNT] for values in trajectories[:4]], axis=1)
        return cls(
            Histogram.from_values(trajectories.discounted_return, 0, width * _RETURN_BINS, _RETURN_BINS),
            Histogram.from_values(trajectories.end_patience, 0, 1, _PATIENCE_BINS),
            trajectories.step_sums,
            FirstRuns.from_values(trajectories.traces, TRACED_USER_COUNT),
            FirstRuns.from_values(outcomes, TRACED_USER_COUNT),
        )


@dataclass(frozen=True)
class Lead:
    """The winner's paired difference from `rival` on the primary metric, and the ratio of their means."""

    rival: str
    difference: Estimate
    ratio: Estimate


@dataclass(frozen=True)
class Payback:
    """The proposed demotion against the control policy. Changes are relative to the control's value."""

    click_rates: tuple[float, float]  # At the first step: of the control, and of the proposal.
    click_rate_change: Estimate
    lifetime_change: Estimate
    lifetime_gain: Estimate  # Absolute, per user.
    day: Estimate | None  # None unless the proposal is significantly ahead on the last day.


@dataclass(frozen=True)
class SessionFindings:
    """The ranking of the policies on the primary metric, from paired confidence intervals."""

    winner: str  # The highest mean. It is an oracle only if no other policy ran.
    tied: list[str] = field(default_factory=list)  # The policies that are not significantly behind the winner.
    is_exact_tie: bool = False  # Whether they all equal the winner for every user.
    lead: Lead | None = None  # Over the control if that is significantly behind, else over the runner-up.
    control_last_step: int = 0  # The last step that any user took under the control policy.
    optimal_ratio: Estimate | None = None  # The winner's mean over that of "optimal", if that ran as well.
    is_below_optimal: bool = False  # Significantly.
    alternative_winners: dict[str, str] = field(default_factory=dict)  # By metrics that reverse the ranking.
    payback: Payback | None = None
    clickbait_shares: dict[str, float] = field(default_factory=dict)  # Of the items that each policy served.


def summarize_sessions(
    scenario: Scenario,
    aggregate: AggregateResult[Any],
    accumulator: SessionAccumulator,
    policy_set: PolicySet,
    metadata: ResultMetadata,
    primary_metric: str = "return",
    extra_rows: Sequence[tuple[str, str, Estimate]] = (),
) -> Result[SessionFindings]:
    """The Result of a session study.

    Args:
        scenario: Its `study` is the Result's kind.
        aggregate: The moments of the per-user outcomes.
        accumulator: The session part of `aggregate.accumulator`.
        policy_set: Its training tables and files are included.
        metadata: The metrics' bounds, and the control and oracle policies.
        primary_metric: The metric by which policies are ranked.
        extra_rows: Summary rows that are not means of an outcome.
    """
    subjects = aggregate.subjects
    differences = [(*pair, *aggregate.estimate_difference(*pair, primary_metric)) for pair in permutations(subjects, 2)]
    tables = {
        "returns": _tabulate_histogram(subjects, _coarsen_histogram(accumulator.returns)),
        "end_patience": _tabulate_histogram(subjects, accumulator.end_patience),
        "steps": _tabulate_steps(subjects, accumulator.step_sums, aggregate.runs),
        "race": _tabulate_traces(subjects, accumulator.traces.values),
        "racers": _tabulate_traced_outcomes(subjects, accumulator),
        "policies": pd.DataFrame({"subject": subjects, "peeks": policy_set.reads_patience}),
        "differences": pd.DataFrame(differences, columns=["subject", "other", *Estimate._fields]),
    }
    return Result(
        scenario.study,
        scenario,
        build_summary_frame([*aggregate.list_means(metadata), *extra_rows]),
        tables=tables | policy_set.tables,
        findings=_compare_policies(aggregate, accumulator.step_sums, metadata, primary_metric),
        metadata=metadata,
        primary_metric=primary_metric,
        files=policy_set.files,
    )


def compute_annuity_factor(gamma: float, step_count: int) -> float:
    """1 + γ + … + γ^(`step_count` − 1): the return from a reward of 1 at every step, at the discount `gamma`."""
    return float(np.sum(gamma ** np.arange(step_count)))


def _compare_policies(
    aggregate: AggregateResult[Any], step_sums: Floats, metadata: ResultMetadata, primary_metric: str
) -> SessionFindings:
    subjects, control = aggregate.subjects, metadata.control_subject
    candidates = [subject for subject in subjects if subject not in metadata.oracle_subjects] or list(subjects)

    def rank_by(metric: str) -> list[str]:
        return sorted(candidates, key=lambda subject: -aggregate.estimate_mean(subject, metric).value)

    def is_significantly_better(subject: str, other: str, metric: str = primary_metric) -> bool:
        return aggregate.estimate_difference(subject, other, metric).low > ZERO_TOLERANCE

    winner, *others = rank_by(primary_metric)
    beaten_subjects = [subject for subject in others if is_significantly_better(winner, subject)]
    gaps = {subject: aggregate.estimate_difference(winner, subject, primary_metric) for subject in others}
    tied = [subject for subject in others if subject not in beaten_subjects]
    rival = control if control in beaten_subjects else None
    # The proposal's lifetime gain over the control is reported as its payback, so its lead is over the runner-up.
    if beaten_subjects and not tied and (rival is None or (winner, primary_metric) == ("demote", "lifetime_value")):
        rival = beaten_subjects[0]
    has_optimal = "optimal" in subjects and winner != "optimal"
    leaders = {metric: rank_by(metric)[0] for metric in _ALTERNATIVE_METRICS if metric in aggregate.moments}
    totals = dict(zip(subjects, step_sums.sum(axis=2), strict=True))
    return SessionFindings(
        winner,
        tied,
        is_exact_tie=bool(tied) and all(abs(gaps[name].value) + gaps[name].margin <= ZERO_TOLERANCE for name in tied),
        lead=Lead(rival, gaps[rival], aggregate.estimate_ratio(winner, rival, primary_metric)) if rival else None,
        control_last_step=int(np.count_nonzero(step_sums[np.array(subjects) == control, PRESENT])),
        optimal_ratio=aggregate.estimate_ratio(winner, "optimal", primary_metric) if has_optimal else None,
        is_below_optimal=has_optimal and is_significantly_better("optimal", winner),
        alternative_winners={
            metric: leader
            for metric, leader in leaders.items()
            if leader in beaten_subjects and is_significantly_better(leader, winner, metric)
        },
        clickbait_shares={subject: float(sums[BAIT] / max(sums[PRESENT], 1)) for subject, sums in totals.items()},
    )


def _coarsen_histogram(histogram: Histogram) -> Histogram:
    """Keep the range that holds all but the top 0.05% of each policy's users, in few enough bins to draw."""
    used_bins = int((histogram.shares.cumsum(axis=1) < 0.9995).sum(axis=1).max()) + 1
    factor = 1 << ((used_bins - 1) // _MAX_DISPLAYED_BINS).bit_length()
    starts = np.arange(0, used_bins, factor)
    width = (histogram.high - histogram.low) / histogram.counts.shape[1] * factor
    counts = np.add.reduceat(histogram.counts, starts, axis=1)
    return Histogram(histogram.low, histogram.low + width * starts.size, counts)


def _tabulate_histogram(subjects: Sequence[str], histogram: Histogram) -> pd.DataFrame:
    edges = histogram.edges
    return build_subject_frame(subjects, start=edges[:-1], end=edges[1:], share=histogram.shares)


def _tabulate_steps(subjects: Sequence[str], sums: Floats, user_count: int) -> pd.DataFrame:
    """`present` is the share of all users who took the step. `bait` and `patience` are means over those users."""
    present = np.where(sums[:, PRESENT] > 0, sums[:, PRESENT], np.nan)
    return build_subject_frame(
        subjects,
        step=np.arange(1, sums.shape[2] + 1),
        present=sums[:, PRESENT] / user_count,
        bait=sums[:, BAIT] / present,
        patience=sums[:, PATIENCE] / present,
        value_so_far=sums[:, VALUE].cumsum(axis=1) / user_count,
    )


def _tabulate_traces(subjects: Sequence[str], traces: Floats) -> pd.DataFrame:
    """One row per traced user, policy and step taken."""
    statistics = traces.transpose(1, 3, 0, 2)
    user, policy, step = indices = np.nonzero(statistics[PRESENT])
    columns = {"bait": statistics[BAIT], "clicks": statistics[CLICKS], "patience": statistics[PATIENCE]}
    columns["value_so_far"] = statistics[VALUE].cumsum(axis=2)
    keys = {"user": user + 1, "subject": np.array(subjects, object)[policy], "step": step + 1}
    return pd.DataFrame(keys | {name: values[indices] for name, values in columns.items()})


def _tabulate_traced_outcomes(subjects: Sequence[str], accumulator: SessionAccumulator) -> pd.DataFrame:
    clicks, returns, length, churned = accumulator.traced_outcomes.values.transpose(1, 0, 2)
    value = accumulator.traces.values[:, VALUE].sum(axis=1)
    columns = {"user": np.arange(1, clicks.shape[1] + 1), "clicks": clicks.astype(int), "value": value}
    columns |= {"return": returns, "length": length.astype(int), "churned": churned > 0}
    return build_subject_frame(subjects, **columns)
