"""The passes of `evaluate` over its stored partitions: overall, and within each segment, position and period."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.data.partitions import Partition, PartitionStore, group_rows, select_rows
from slatelab.engine.ope.estimators import assign_weight_bins, sum_by_bin
from slatelab.engine.ope.evaluator import LOGGING_POLICY, OffPolicyEvaluator, PolicyComparison
from slatelab.engine.ope.feedback import EpisodeIndex, EstimatorOptions, LoggedFeedback, WeightedRows, Weighting
from slatelab.engine.policies.off_policy.selection import (
    AssessedCandidates,
    KeyedFeedback,
    accumulate_partitions,
)
from slatelab.engine.stats.intervals import Estimate
from slatelab.scenarios.errors import InputError

_MAX_PERIODS = 62
_MAX_POSITIONS = 50

type Breakdown = dict[int, PolicyComparison]  # By group, in order.


@dataclass(frozen=True)
class Calendar:
    """The periods of the breakdown by time: days, or as many whole weeks as keep their number within the limit."""

    first_day: int
    period_days: int
    has_dates: bool  # Whether days count from 1970, and not from an origin of the user's.

    @classmethod
    def from_log(cls, decisions: DecisionLog) -> Self:
        """The periods that cover `decisions`."""
        (first, last), time = decisions.day_range or (0, 0), decisions.schema.time
        period_days = 7 * -(-(last - first + 1) // (7 * _MAX_PERIODS)) if last - first >= _MAX_PERIODS else 1
        return cls(first, period_days, bool(time and time.has_dates))

    def assign_periods(self, day: Ints) -> Ints:
        """The index of the period of each `day`."""
        return (day - self.first_day) // self.period_days


@dataclass(frozen=True)
class DecisivePeriod:
    """A period without which the best candidate's lead over a rival, or its loss, disappears."""

    period: int
    rival: int  # The runner-up's index, or LOGGING_POLICY.
    difference: Estimate  # The best candidate minus the rival, in all other periods.


class PartitionScanner:
    """Evaluates the target policies of a log on its stored partitions. Each method takes one or two passes."""

    def __init__(self, store: PartitionStore, decisions: DecisionLog, options: EstimatorOptions) -> None:
        self._store, self._decisions, self._options = store, decisions, options
        self._calendar = Calendar.from_log(decisions)

    def __getstate__(self) -> dict[str, Any]:
        """A task gets one partition, and not the store."""
        return vars(self) | {"_store": None}

    def assess_targets(self) -> AssessedCandidates:
        """Every estimator, the guardrails and the verdicts, on all rows."""
        schema, weighting = self._decisions.schema, self._options.weighting

        def read_outcomes(partition: Partition) -> tuple[list[LoggedFeedback], dict[str, Floats]]:
            targets = self._decisions.build_feedback(partition)
            if weighting and any(weighting not in target.weightings for target in targets):
                raise InputError(
                    f"Setting 'browsing' needs {'conditional' if weighting == 'prefix' else weighting} "
                    "probabilities of the logging policy and of each candidate, which this log does not give."
                )
            return targets, schema.get_guardrail_values(partition)

        assessor = self._decisions.build_assessor(len(schema.target_names), self._options)
        assessor = replace(assessor, estimators=None)
        return assessor.assess_partitions(read_outcomes, self._map_partitions)

    def compute_weight_histograms(self, weightings: Sequence[Weighting]) -> Floats:
        """Episode counts and weight sums, of shape (targets, 2, bins), with one of `weightings` for each target.

        The weights of an expansion can be negative, and count by their magnitude.
        """

        def compute_histograms(partition: Partition) -> Floats:
            episodes, weights = self._compute_weights(partition, weightings)
            final_weights = (np.abs(weight[episodes.last]) for weight in weights)
            return np.array([[sum_by_bin(bins := assign_weight_bins(w)), sum_by_bin(bins, w)] for w in final_weights])

        return sum(self._map_partitions(compute_histograms), np.zeros(1))

    def compute_breakdowns(
        self, weightings: Sequence[Weighting], reward_range: tuple[float, float]
    ) -> dict[str, Breakdown]:
        """By "day", "position" and "segment", as far as the log has them, with the whole log's `reward_range`.

        One position of the slates counts as a one-step log under each target's entry in `weightings`.
        """
        schema, days = self._decisions.schema, self._decisions.day_range
        names = [*schema.groupings, *(["day"] if days and days[0] < days[1] else [])]
        if not names and schema.kind != "slate":
            return {}

        def list_feedback(partition: Partition) -> KeyedFeedback[tuple[str, int]]:
            for name in names:
                groups = self._calendar.assign_periods(partition["day"]) if name == "day" else partition[name]
                for group, rows in group_rows(partition, groups):
                    yield (name, group), self._decisions.build_feedback(rows)
            if schema.kind == "slate":
                yield from self._split_positions(partition, weightings)

        options = replace(self._options, reward_range=reward_range, is_range_observed=not self._options.reward_range)
        evaluators = accumulate_partitions(
            lambda key: OffPolicyEvaluator((), options), list_feedback, self._map_partitions
        )
        breakdowns: dict[str, Breakdown] = {}
        for name, group in sorted(evaluators):
            breakdowns.setdefault(name, {})[group] = self._add_failures(evaluators[name, group].finalize())
        return breakdowns

    def find_decisive_period(
        self, overall: PolicyComparison, periods: Breakdown, trusted: Sequence[int]
    ) -> DecisivePeriod | None:
        """Check the most influential of `periods`, for the indices `trusted` of `overall` with the best first."""
        if len(periods) < 2 or not trusted:
            return None
        for rival in (LOGGING_POLICY, *trusted[1:2]):
            lead = overall.estimate_difference(trusted[0], rival)
            leads = {period: each.estimate_difference(trusted[0], rival) for period, each in periods.items()}
            influences = [leads[period].value * lead.value * each.episode_count for period, each in periods.items()]
            period = list(periods)[int(np.argmax(influences))]
            if not (lead.excludes_zero or leads[period].excludes_zero) or not lead.value:
                continue
            difference = self._evaluate_without(period).estimate_difference(trusted[0], rival)
            ratio = difference.value / lead.value
            if ratio <= 0 or (lead.excludes_zero and ratio < 0.5 and not difference.excludes_zero):
                return DecisivePeriod(period, rival, difference)
        return None

    def _add_failures(self, comparison: PolicyComparison) -> PolicyComparison:
        for index, failures in self._decisions.target_failures.items():
            comparison = comparison.add_failures((*self._decisions.failures, *failures), [index])
        return comparison

    def _map_partitions[Output](self, function: Callable[[Partition], Output]) -> Iterator[Output]:
        return self._store.map_partitions(function, "Weighing the rows")

    def _compute_weights(
        self, partition: Partition, weightings: Sequence[Weighting]
    ) -> tuple[EpisodeIndex, list[Floats]]:
        targets = self._decisions.build_feedback(partition)
        episodes = EpisodeIndex(targets[0], self._options.gamma)
        pairs = zip(targets, weightings, strict=True)
        return episodes, [WeightedRows(target, episodes).get_weight(weighting) for target, weighting in pairs]

    def _split_positions(self, partition: Partition, weightings: Sequence[Weighting]) -> KeyedFeedback[tuple[str, int]]:
        columns: Partition = {
            name: partition[name] for name in partition.keys() & {"reward", "cluster", "sample_weight"}
        }
        columns |= dict(enumerate(self._compute_weights(partition, weightings)[1]))
        for position, rows in group_rows(columns, np.minimum(partition["step"], _MAX_POSITIONS)):
            if position < _MAX_POSITIONS:
                shared = LoggedFeedback(
                    rows["reward"], None, cluster=rows.get("cluster"), sample_weight=rows.get("sample_weight")
                )
                targets = [replace(shared, weight=rows[index]) for index in range(len(weightings))]
                yield ("position", position), targets

    def _evaluate_without(self, period: int) -> PolicyComparison:
        def list_feedback(partition: Partition) -> KeyedFeedback[None]:
            if (is_kept := self._calendar.assign_periods(partition["day"]) != period).any():
                yield None, self._decisions.build_feedback(select_rows(partition, is_kept))

        evaluators = accumulate_partitions(
            lambda key: OffPolicyEvaluator((), self._options), list_feedback, self._map_partitions
        )
        return evaluators[None].finalize()
