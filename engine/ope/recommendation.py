"""One target policy's estimates on a log, and which of them is recommended."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.ope.accumulators import (
    PointEstimates,
    SumAccumulator,
)
from slatelab.engine.ope.differences_in_q import Expansion, ExpansionInterval, compute_expansion_interval
from slatelab.engine.ope.estimators import DIFFERENCES_IN_Q, Estimator, get_applicable_estimators
from slatelab.engine.ope.feedback import EstimatorOptions, LoggedFeedback, Weighting
from slatelab.engine.ope.intervals import (
    IntervalConfig,
    ScoreInterval,
    VarianceSums,
    compute_score_interval,
)
from slatelab.engine.ope.overlap import WeightDiagnostics, diagnose_overlap
from slatelab.engine.ope.sampling import compute_sampling_efficiency
from slatelab.engine.stats.intervals import Estimate

_MODEL_PENALTY = 1.03  # A model must narrow the interval by more than sampling noise would.
_MIN_VARIANCE_INFLATION = 1.25  # Below this, importance sampling costs too little variance to accept any bias.
_MAX_WEIGHT_PENALTY = 2  # The factor by which its interval must be narrower where it costs much.
_MAX_DEGENERATE_SHARE = 0.05
_REWARD_FAILURES = {"estimators.few_rewards", "estimators.dominant_reward"}  # No weighting avoids these.

# Why the recommended estimator does or does not use the reward model, where "model_required" and "no_model" mean that
# it had no rival; or why it is differences-in-Q.
type SelectionReason = Literal["model_required", "model_narrower", "model_not_narrower", "no_model", "long_sessions"]


class ClusterSizes(NamedTuple):
    """The independent clusters of a log."""

    cluster_count: int
    square_sum: float  # Σ size², where a cluster's size is the sum of its episodes' sample weights.

    def sum_centered_squares(self, mean: float, squares: float, size_products: float) -> float:
        """Σ (x − `mean` × size)² over clusters, from Σ x² (`squares`) and Σ x × size (`size_products`)."""
        return max(squares - 2 * mean * size_products + mean**2 * self.square_sum, 0.0)


class Selection(NamedTuple):
    """An estimator that may be recommended, with its interval and its failed checks."""

    name: str
    eligible_index: int  # Its index in `PolicyAccumulator.eligible`.
    interval: ScoreInterval
    overlap: WeightDiagnostics
    diagnostics: tuple[Diagnostic, ...]
    reason: SelectionReason
    expansion: ExpansionInterval | None = None  # For differences-in-Q, which estimates the uplift directly.


class PolicyAccumulator:
    """The sums of both passes for one target policy, and the estimates that follow from them."""

    def __init__(self, feedback: LoggedFeedback, requested: Collection[str] | None, options: EstimatorOptions) -> None:
        applicable = get_applicable_estimators(feedback)
        self._kind, self._options = feedback.kind, options
        self._weightings = _list_weightings(feedback, options)
        self.eligible = _list_eligible_estimators(applicable, self._weightings, options)
        self._reported = [name for name in applicable if requested is None or name in requested]
        self.estimators = {name: applicable[name] for name in self.eligible + self._reported}
        self.value_sums, self.variance_sums = SumAccumulator(), SumAccumulator()

    @cached_property
    def point_estimates(self) -> PointEstimates:
        return PointEstimates(self.value_sums, self.estimators, self._options)

    def compute_wald_estimates(self, config: IntervalConfig, clusters: ClusterSizes) -> dict[str, Estimate]:
        """Each requested estimator's value ± t × its standard error."""
        return {name: self._compute_wald_estimate(name, config, clusters) for name in self._reported}

    def select_estimator(
        self, config: IntervalConfig, clusters: ClusterSizes, estimate_uplift: Callable[[Selection], Estimate]
    ) -> Selection:
        """Importance sampling, unless sessions are so long that differences-in-Q is trusted and more precise.

        `estimate_uplift` gives a selection's paired difference from the logging policy.
        """
        weighted, expansion = self._select_importance_sampling(config, clusters), self.point_estimates.expansion
        if not expansion:
            return weighted
        if expansion.degenerate_share > _MAX_DEGENERATE_SHARE and not weighted.diagnostics:
            failure = Diagnostic("estimators.weight_growth", "untrusted", {"share": expansion.degenerate_share})
            weighted = weighted._replace(diagnostics=(failure,))
        overlap = self._build_overlap("expansion", clusters)
        z = config.compute_quantile(overlap.effective_clusters if config.clustered else overlap.episode_count)
        uplift = compute_expansion_interval(expansion, self.variance_sums.totals, z, overlap.sampling_efficiency)
        diagnostics = uplift.diagnostics + diagnose_overlap(overlap, self._kind)
        failures, weighted_failures = ({each.code for each in one} for one in (diagnostics, weighted.diagnostics))
        if failures - (weighted_failures & _REWARD_FAILURES):
            further = uplift.diagnostics if weighted_failures - _REWARD_FAILURES else ()
            return weighted._replace(diagnostics=weighted.diagnostics + further)
        if failures == weighted_failures and not _is_more_precise(uplift, estimate_uplift(weighted), expansion):
            return weighted
        interval = self._compute_interval(DIFFERENCES_IN_Q, overlap, config)
        below, above = np.add(interval.support_margins, uplift.bias_margins).tolist()
        return Selection(
            DIFFERENCES_IN_Q,
            self.eligible.index(DIFFERENCES_IN_Q),
            replace(interval, support_margins=(below, above)),
            overlap,
            diagnostics,
            "long_sessions",
            replace(uplift, bias_margins=(below, above)),
        )

    def _select_importance_sampling(self, config: IntervalConfig, clusters: ClusterSizes) -> Selection:
        """The first trusted weighting, or else the first; with the reward model if that narrows the interval."""
        overlaps = {weighting: self._build_overlap(weighting, clusters) for weighting in self._weightings}
        diagnostics = {weighting: diagnose_overlap(overlap, self._kind) for weighting, overlap in overlaps.items()}
        weighting = min(overlaps, key=lambda weighting: bool(diagnostics[weighting]))
        overlap = overlaps[weighting]
        intervals = {
            name: self._compute_interval(name, overlap, config)
            for name in self.eligible
            if self.estimators[name].weighting == weighting
        }
        name = min(
            intervals, key=lambda name: intervals[name].total_width * _MODEL_PENALTY ** self.estimators[name].uses_model
        )
        reason = self._get_selection_reason(name, is_compared=len(intervals) > 1)
        return Selection(name, self.eligible.index(name), intervals[name], overlap, diagnostics[weighting], reason)

    def _get_selection_reason(self, name: str, is_compared: bool) -> SelectionReason:
        if self.estimators[name].uses_model:
            return "model_narrower" if is_compared else "model_required"
        return "model_not_narrower" if is_compared else "no_model"

    def _compute_wald_estimate(self, name: str, config: IntervalConfig, clusters: ClusterSizes) -> Estimate:
        estimator = self.estimators[name]
        if estimator.self_normalized and not self.value_sums.totals["weight", estimator.weighting].any():
            return Estimate(math.nan)
        squares, size_products, shift = self.variance_sums.totals["moments", name].tolist()
        shift *= bool(estimator.weight_transform)  # Otherwise the first pass had the value, and this is rounding error.
        value = self.point_estimates.values[name] + shift
        if (count := clusters.cluster_count) < 2:
            return Estimate(value)
        variance = clusters.sum_centered_squares(shift / self.point_estimates.population_size, squares, size_products)
        margin = config.compute_quantile(count) * math.sqrt(variance * count / (count - 1))
        return Estimate(value, value - margin, value + margin)

    def _build_overlap(self, weighting: Weighting, clusters: ClusterSizes) -> WeightDiagnostics:
        weight_sums = self.variance_sums.totals["weights", weighting].tolist()
        total, squares, cluster_squares, size_products, weighted_returns, rewarded_count = weight_sums
        estimates, maxima = self.point_estimates, self.variance_sums.maxima
        count, scale = estimates.population_size, estimates.mean_sample_weight
        centered_squares = clusters.sum_centered_squares(total / count, cluster_squares, size_products)
        return WeightDiagnostics(
            episode_count=estimates.episode_count,
            mean_weight=total / count,
            mean_square_weight=squares / count / scale,
            mean_weight_error=math.sqrt(centered_squares) / count,
            max_weight=float(maxima["weight", weighting]) / scale,
            weight_bound=self.value_sums.maxima["bound"] * self.value_sums.maxima["sample weight"] / scale,
            effective_clusters=total**2 / cluster_squares if cluster_squares else 0.0,
            rewarded_count=int(rewarded_count),
            max_estimate_share=float(maxima["weighted returns", weighting]) / weighted_returns
            if weighted_returns
            else 0.0,
            unsupported_share=float(self.value_sums.totals["unsupported"]) / count,
            stepwise_ess=estimates.compute_stepwise_ess(weighting),
            sampling_efficiency=compute_sampling_efficiency(self.variance_sums.totals.get(("sampling", weighting))),
        )

    def _compute_interval(self, name: str, overlap: WeightDiagnostics, config: IntervalConfig) -> ScoreInterval:
        totals = self.variance_sums.totals
        unclustered, weighted_squares, weight = totals["variances", name].tolist()
        reward_tails = totals["reward tails", self.estimators[name].weighting]
        pooled = weighted_squares / weight if weight else 0.0
        sums = VarianceSums(totals["tails", name], reward_tails, self.point_estimates.return_range, unclustered, pooled)
        # With no weight at all the log is uninformative, and the estimate defaults to the logging policy's value.
        value = self.point_estimates.values[name] if overlap.ess else self.point_estimates.logging_value
        return compute_score_interval(value, sums, overlap, config, self.estimators[name].uses_model)


def _is_more_precise(uplift: ExpansionInterval, weighted: Estimate, expansion: Expansion) -> bool:
    """Whether the `uplift` from `expansion` is preferable to the `weighted` one, where both are trusted."""
    estimate, inflation = uplift.estimate, expansion.variance_inflation
    if inflation < _MIN_VARIANCE_INFLATION:
        return False
    if not weighted.low <= estimate.value <= weighted.high:
        return True
    # A log that lacks its heaviest sessions gives importance sampling too narrow an interval, which then misses.
    width = max(weighted.high - weighted.low, sum(uplift.sampling_margins) * math.sqrt(inflation))
    return estimate.high - estimate.low < width * min(inflation, _MAX_WEIGHT_PENALTY)


def _list_weightings(feedback: LoggedFeedback, options: EstimatorOptions) -> list[Weighting]:
    """The weightings in order of preference. A step cannot depend on later ones, but a slate's item may."""
    if feedback.kind != "slate":
        return ["prefix"]
    if options.weighting:
        return [options.weighting]
    return [weighting for weighting in feedback.weightings if weighting != "marginal"] or ["marginal"]


def _list_eligible_estimators(
    applicable: dict[str, Estimator], weightings: list[Weighting], options: EstimatorOptions
) -> list[str]:
    """The estimators that may be recommended: the self-normalized ones, with and without the reward model."""
    eligible = {
        name: estimator
        for name, estimator in applicable.items()
        if estimator.self_normalized
        and estimator.weighting in (*weightings, "expansion")
        and (options.recommend_model or not estimator.uses_model)
    }
    model_only = {
        estimator.weighting for estimator in eligible.values() if estimator.uses_model and options.always_model
    }
    return [
        name for name, estimator in eligible.items() if estimator.uses_model or estimator.weighting not in model_only
    ]
