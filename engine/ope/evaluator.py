"""Evaluate target policies on a log: every estimate, the recommended one, and whether it is trusted."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.ope.accumulators import (
    PointEstimates,
    SumAccumulator,
    accumulate_extreme_returns,
    accumulate_logging_variance_sums,
    accumulate_tail_samples,
    accumulate_value_sums,
    accumulate_variance_sums,
)
from slatelab.engine.ope.feedback import EpisodeIndex, EstimatorOptions, LoggedFeedback, WeightedRows
from slatelab.engine.ope.intervals import (
    IntervalConfig,
    Pair,
    ScoreInterval,
    VarianceSums,
    compute_score_interval,
    estimate_paired_difference,
)
from slatelab.engine.ope.overlap import WeightDiagnostics
from slatelab.engine.ope.recommendation import ClusterSizes, PolicyAccumulator, Selection, SelectionReason
from slatelab.engine.ope.sampling import compute_sampling_efficiency
from slatelab.engine.ope.tails import TailModel
from slatelab.engine.stats.intervals import UNBOUNDED, Estimate

LOGGING_POLICY = -1  # Its index among the target policies of a comparison.
_DEFAULT_OPTIONS = EstimatorOptions()
_MIN_DOMINANT_SHARE = 0.25


class _Term(NamedTuple):
    """One side of a paired difference."""

    interval: ScoreInterval
    row: int  # In the product matrices, where the logging policy has row 0.


@dataclass(frozen=True)
class PolicyEvaluation:
    """The estimates of one target policy's value, per episode and in the reward's units."""

    estimates: dict[str, Estimate]  # With Wald intervals: value ± t × standard error.
    recommended: Estimate  # With a score interval.
    uplift: Estimate  # `recommended` − `logging_value`, paired.
    logging_value: Estimate
    estimator: str  # The name of the estimator behind `recommended`.
    selection_reason: SelectionReason
    diagnostics: tuple[Diagnostic, ...]  # The failed overlap checks.
    overlap: WeightDiagnostics
    thresholds: dict[str, float]  # λ by weight transform.
    tail_shape: float | None = None  # The Pareto k of the rewards, if their tail noticeably widens `uplift`.
    bias_margins: Pair | None = None  # For differences-in-Q: the part of each margin that allows for its bias.

    @property
    def trusted(self) -> bool:
        return not any(diagnostic.severity == "untrusted" for diagnostic in self.diagnostics)

    @property
    def ess(self) -> float:
        return self.overlap.ess

    @property
    def mean_weight(self) -> float:
        return self.overlap.mean_weight

    @property
    def max_weight(self) -> float:
        return self.overlap.max_weight


@dataclass(frozen=True, eq=False)
class PolicyComparison:
    """The evaluations of several target policies on the same rows."""

    evaluations: list[PolicyEvaluation]
    episode_count: int  # In a sampled log, of the episodes that were kept.
    variance: float  # Of an episode's return under the logging policy.
    reward_range: Pair  # Of one row, as given or observed.
    estimate_difference: Callable[[int, int], Estimate]  # By indices into `evaluations`; −1 is the logging policy.

    def add_failures(self, failures: Sequence[Diagnostic], indices: Collection[int] | None = None) -> PolicyComparison:
        """This comparison with `failures` as the first reasons not to trust the policies at `indices`, or all."""
        evaluations = [
            replace(each, diagnostics=(*failures, *each.diagnostics)) if indices is None or index in indices else each
            for index, each in enumerate(self.evaluations)
        ]
        return replace(self, evaluations=evaluations)


def evaluate_policy(
    feedback: LoggedFeedback, estimators: Collection[str] | None = None, options: EstimatorOptions = _DEFAULT_OPTIONS
) -> PolicyEvaluation:
    """`evaluate_policies` for the one target policy of `feedback`."""
    return evaluate_policies([feedback], estimators, options).evaluations[0]


def evaluate_policies(
    candidates: Sequence[LoggedFeedback],
    estimators: Collection[str] | None = None,
    options: EstimatorOptions = _DEFAULT_OPTIONS,
) -> PolicyComparison:
    """Evaluate several target policies on a log that fits in memory.

    Args:
        candidates: The same rows for each target policy.
        estimators: The names of the estimators to report beside the recommended one. By default all that apply.
        options: Their hyperparameters.
    """
    evaluator = OffPolicyEvaluator(estimators, options)
    rows = evaluator.prepare_rows(candidates)
    evaluator.accumulate_sums(rows)
    evaluator.accumulate_variance(rows)
    return evaluator.finalize()


class OffPolicyEvaluator:
    """`evaluate_policies` for a log in blocks.

    Call `accumulate_sums` on every block, then `accumulate_variance` on every block, then `finalize`. To spread
    blocks over processes, use `merge_sums` in the first pass, and the halves of `accumulate_variance` in the second.
    """

    def __init__(self, estimators: Collection[str] | None = None, options: EstimatorOptions = _DEFAULT_OPTIONS) -> None:
        self._estimator_names = estimators
        self._options = options
        self._policies: list[PolicyAccumulator] = []
        self._extremes, self._shared_sums = SumAccumulator(), SumAccumulator()

    def prepare_rows(self, candidates: Sequence[LoggedFeedback]) -> list[WeightedRows]:
        """The input of both passes, from one block's feedback for each of the `candidates`."""
        episodes = EpisodeIndex(candidates[0], self._options.gamma)
        return [WeightedRows(feedback, episodes) for feedback in candidates]

    def accumulate_sums(self, block: Sequence[WeightedRows]) -> None:
        """Add `block`, from `prepare_rows`, to the first pass."""
        if not self._policies:
            self._policies = [PolicyAccumulator(rows.feedback, self._estimator_names, self._options) for rows in block]
        for policy, rows in zip(self._policies, block, strict=True):
            policy.value_sums.merge(accumulate_value_sums(rows, policy.estimators.values()))
        self._extremes.merge(accumulate_extreme_returns(block[0]))

    def merge_sums(self, other: OffPolicyEvaluator) -> None:
        """Add the first pass of `other`, which has seen further blocks and must not be used afterwards."""
        for policy, other_policy in zip(self._policies, other._policies, strict=bool(self._policies)):
            policy.value_sums.merge(other_policy.value_sums)
        self._policies = self._policies or other._policies
        self._extremes.merge(other._extremes)

    def accumulate_variance(self, block: Sequence[WeightedRows]) -> None:
        """Add `block`, from `prepare_rows`, to the second pass."""
        self.merge_variance_sums(self.compute_variance_sums(block))

    def merge_variance_sums(self, sums: Sequence[SumAccumulator]) -> None:
        """Add `sums`, a result of `compute_variance_sums`, to the second pass."""
        totals = [*(policy.variance_sums for policy in self._policies), self._shared_sums]
        for total, each in zip(totals, sums, strict=True):
            total.merge(each)

    def compute_variance_sums(self, block: Sequence[WeightedRows]) -> list[SumAccumulator]:
        """The second pass over `block`: the sums of each policy, and then those that they share."""
        policy_sums = []
        shared, columns = accumulate_logging_variance_sums(block[0], self._policies[0].point_estimates)
        for policy, rows in zip(self._policies, block, strict=True):
            sums, policy_columns = accumulate_variance_sums(rows, policy.point_estimates, policy.eligible)
            policy_sums.append(sums)
            columns += policy_columns
        influences, weights = (np.array(part) for part in zip(*columns, strict=True))
        for key, matrix in (("influence products", influences), ("weight products", weights)):
            shared.totals[key] = block[0].episodes.apply_frequency(matrix) @ matrix.T
        shared.merge(accumulate_tail_samples(block[0], weights, self._extremes))
        return [*policy_sums, shared]

    def finalize(self, level: float | None = None) -> PolicyComparison:
        """The evaluations, with intervals at the confidence `level`, which defaults to that of the options."""
        estimates, shared = self._policies[0].point_estimates, self._shared_sums.totals
        count, clusters = estimates.episode_count, ClusterSizes(shared["clusters"], shared["sizes²"])
        population_size, observed = estimates.population_size, _get_observed_range(estimates)
        logging_overlap = _build_logging_overlap(estimates, shared)
        stated = self._options.reward_range or observed
        config = IntervalConfig(
            level or self._options.level,
            _compute_return_bounds(estimates, *stated),
            _compute_return_bounds(estimates, *observed),
            clusters.cluster_count < count,
            logging_overlap.ess,
        )
        variance = float(shared["reward tails"][:, 1].sum()) / population_size
        unclustered = shared.get("unclustered", variance / count)
        sums = VarianceSums(shared["tails"], shared["reward tails"], estimates.return_range, unclustered, variance)
        logging_interval = compute_score_interval(estimates.logging_value, sums, logging_overlap, config)

        def estimate_difference(first: _Term, second: _Term) -> Estimate:
            row, column, weights = first.row, second.row, shared["weight products"]
            distance = (
                float(weights[row, row] + weights[column, column] - 2 * weights[row, column]) / population_size**2
            )
            covariance = float(shared["influence products"][row, column])
            return estimate_paired_difference(first.interval, second.interval, covariance, distance)

        def estimate_uplift(start: int, selection: Selection) -> Estimate:
            if selection.expansion:
                return selection.expansion.estimate
            return estimate_difference(_Term(selection.interval, start + selection.eligible_index), logging_term)

        logging_term = _Term(logging_interval, 0)
        starts = list(accumulate((len(policy.eligible) for policy in self._policies[:-1]), initial=1))
        selections = [
            policy.select_estimator(config, clusters, partial(estimate_uplift, start))
            for policy, start in zip(self._policies, starts, strict=True)
        ]
        terms = [
            _Term(each.interval, start + each.eligible_index) for each, start in zip(selections, starts, strict=True)
        ]
        terms.append(logging_term)  # At index −1.
        tails = self._build_tail_model(config)
        max_difference = config.stated_bounds[1] - config.stated_bounds[0]

        def estimate_value(index: int) -> Estimate:
            interval, row = terms[index]
            return tails.widen_estimate(interval.clipped_estimate, config.stated_bounds, row)[0]

        def compare_policies(first: int, second: int) -> tuple[Estimate, float | None]:
            difference = (
                estimate_uplift(starts[first], selections[first])
                if first >= 0 > second
                else estimate_difference(terms[first], terms[second])
            )
            if selections[first].expansion and second < 0 and not _has_dominant_rewards(estimates):
                return difference, None
            limits = -max_difference, max_difference
            return tails.widen_estimate(difference, limits, terms[first].row, terms[second].row)

        logging_value, uplifts = estimate_value(-1), [compare_policies(index, -1) for index in range(len(selections))]
        evaluations = [
            PolicyEvaluation(
                estimates=policy.compute_wald_estimates(config, clusters),
                recommended=estimate_value(index),
                uplift=uplifts[index][0],
                logging_value=logging_value,
                estimator=selection.name,
                selection_reason=selection.reason,
                diagnostics=selection.diagnostics,
                overlap=selection.overlap,
                thresholds=policy.point_estimates.thresholds,
                tail_shape=uplifts[index][1],
                bias_margins=selection.expansion.bias_margins if selection.expansion else None,
            )
            for index, (policy, selection) in enumerate(zip(self._policies, selections, strict=True))
        ]
        return PolicyComparison(evaluations, count, variance, stated, lambda *pair: compare_policies(*pair)[0])

    def _build_tail_model(self, config: IntervalConfig) -> TailModel:
        shared, estimates = self._shared_sums.totals, self._policies[0].point_estimates
        is_stated = self._options.reward_range and not self._options.is_range_observed
        return TailModel(
            {side: shared["tail sample", side] for side in (0, 1) if ("tail sample", side) in shared},
            estimates.population_size,
            config.stated_bounds if is_stated else UNBOUNDED,
            config.compute_quantile(shared["clusters"]),
        )


def _build_logging_overlap(estimates: PointEstimates, shared: Mapping[Hashable, Any]) -> WeightDiagnostics:
    """The statistics of the logging policy itself, whose importance weights are all 1."""
    count, population_size = estimates.episode_count, estimates.population_size
    max_weight = estimates.sums.maxima["sample weight"] / estimates.mean_sample_weight
    return WeightDiagnostics(
        episode_count=count,
        mean_weight=1.0,
        mean_square_weight=float(shared["weight products"][0, 0]) / population_size / estimates.mean_sample_weight,
        mean_weight_error=0.0,
        max_weight=max_weight,
        weight_bound=max_weight,
        effective_clusters=population_size**2 / shared["sizes²"],
        rewarded_count=count,
        max_estimate_share=0.0,
        unsupported_share=0.0,
        sampling_efficiency=compute_sampling_efficiency(shared.get("sampling")),
    )


def _has_dominant_rewards(estimates: PointEstimates) -> bool:
    """Whether single rewards can make up the largest returns. Otherwise those come from long sessions.

    A long session has actions of every kind, so that its influence on differences-in-Q has no systematic sign.
    """
    maxima = estimates.sums.maxima
    largest_reward, largest_return = (max(maxima[key], maxima[f"-{key}"]) for key in ("reward", "return"))
    return largest_reward > _MIN_DOMINANT_SHARE * largest_return


def _get_observed_range(estimates: PointEstimates) -> Pair:
    low, high = 0.0 - estimates.sums.maxima["-reward"], estimates.sums.maxima["reward"]
    if low < high:
        return low, high
    # A constant reward has no range: extend it to 0, or use [0, 1] if it is 0.
    return (min(low, 0.0), max(high, 0.0)) if high else (0.0, 1.0)


def _compute_return_bounds(estimates: PointEstimates, low: float, high: float) -> Pair:
    """The bounds of an episode's return, from those of a reward. A step that some episodes lack may also give 0."""
    min_length = 1 - int(estimates.sums.maxima["-shortest"])
    certain_steps = float(estimates.discount[:min_length].sum())
    optional_steps = float(estimates.discount[min_length:].sum())
    return low * certain_steps + min(low, 0) * optional_steps, high * certain_steps + max(high, 0) * optional_steps
