"""Score intervals, which keep their coverage when rewards are rare or skewed and weights are heavy-tailed.

The Wald interval, estimate ± z √V, undercovers because a log that missed the rare large terms has both a low estimate
and a low V. As Wilson (1927) did for a proportion, use the variance under the hypothesis that the true value is δ away.
That would hold if the log had missed rewards at a distance D from the estimate, and mixing those in gives

    V(δ) = V + δ (J − V / D) − δ² / m,

where m is the effective sample size and J is the influence of one such reward. The margin on that side solves δ² = z²
V(δ). For 0/1 rewards with equal weights this is Wilson's interval.

The public functions of scalars are also compiled by numba for the power analysis, so they call only builtins and
`math`.
"""

import math
from dataclasses import dataclass

from scipy.special import stdtrit

from slatelab.engine.arrays import Floats
from slatelab.engine.ope.overlap import MIN_EFFECTIVE_SIZE, WeightDiagnostics
from slatelab.engine.stats.intervals import Estimate

_TAIL_INDEX = 2.5  # Of a Pareto tail that is about as heavy as a finite variance allows.

type Pair = tuple[float, float]  # The lower side, then the upper side.


@dataclass(frozen=True)
class VarianceSums:
    """The sums behind an estimate's variance. Tails have the shape (2, 2): below and above 0, by two powers."""

    influence_tails: Floats  # Σ ψ² and Σ |ψ|³ of the clusters' influences.
    reward_tails: Floats  # Σ |x| and Σ x² of the episodes' returns, minus the estimate.
    return_range: Pair  # The minimum and maximum return of an episode.
    unclustered_variance: float  # Σ ψ² over episodes.
    pooled_variance: float  # The weighted variance of one episode's return, or of the model's error on it.

    @property
    def total_variance(self) -> float:
        return float(self.influence_tails[0, 0] + self.influence_tails[1, 0])


@dataclass(frozen=True)
class IntervalConfig:
    """The parameters that all intervals on one log share."""

    level: float
    stated_bounds: Pair  # Of an episode's return, from the stated reward range.
    observed_bounds: Pair  # The same, from the observed reward range.
    clustered: bool
    logging_size: float  # The logging policy's effective size: the episode count, unless the log is sampled.

    def compute_quantile(self, cluster_count: float) -> float:
        """The two-sided critical value of Student's t for `cluster_count` independent clusters."""
        return float(stdtrit(max(cluster_count - 1, 1), (1 + self.level) / 2))


@dataclass(frozen=True)
class ScoreInterval:
    """An estimate with its two kinds of margin, and the bounds of an episode's return."""

    value: float
    sampling_margins: Pair  # For sampling error.
    support_margins: Pair  # For the actions that the log does not support.
    bounds: Pair
    sums: VarianceSums
    sampling_efficiency: float = 1.0

    @property
    def total_width(self) -> float:
        return sum(self.sampling_margins) + sum(self.support_margins)

    @property
    def clipped_estimate(self) -> Estimate:
        low, high = (
            self.value - self.sampling_margins[0] - self.support_margins[0],
            self.value + self.sampling_margins[1] + self.support_margins[1],
        )
        return Estimate(self.value, max(low, self.bounds[0]), min(high, self.bounds[1]))


def compute_score_margin(variance: float, distance: float, jump: float, size: float, z: float) -> float:
    """The δ ≥ 0 that solves δ² = z² (V + δ (J − V / D) − δ² / m).

    Args:
        variance: V.
        distance: D, in reward units.
        jump: J, in reward units.
        size: m.
        z: The critical value.
    """
    if distance <= 0:
        return 0.0
    quadratic, slope = 1 / z**2 + 1 / size, jump - variance / distance
    root = math.hypot(slope, 2 * math.sqrt(quadratic * variance))
    # Each form of the root avoids the other's cancellation.
    return (slope + root) / (2 * quadratic) if slope >= 0 else 2 * variance / (root - slope)


def compute_tail_scale(power_sums: Floats) -> float:
    """The ratio of two successive `power_sums`: the magnitude of the values that dominate the first."""
    return float(power_sums[1] / power_sums[0]) if power_sums[0] else 0.0


def compute_score_interval(
    value: float, sums: VarianceSums, overlap: WeightDiagnostics, config: IntervalConfig, uses_model: bool = False
) -> ScoreInterval:
    """The interval around a self-normalized estimate.

    Args:
        value: The estimate, which is clipped to the stated bounds.
        sums: Its influence and reward sums.
        overlap: The statistics of its weights.
        config: The level and the bounds.
        uses_model: Whether the estimator uses a reward model.
    """
    value = min(max(value, config.stated_bounds[0]), config.stated_bounds[1])
    headroom = value - config.stated_bounds[0], config.stated_bounds[1] - value
    if not overlap.ess:
        return ScoreInterval(value, (0.0, 0.0), headroom, config.stated_bounds, sums)
    # Clusters shrink the sample by their design effect (Korn and Graubard 1998).
    if sums.unclustered_variance:
        design_effect = max(1.0, sums.total_variance / sums.unclustered_variance)
    else:
        design_effect = max(1.0, overlap.ess / overlap.effective_clusters)
    design_effect /= overlap.sampling_efficiency
    size = overlap.compute_size_with(overlap.missing_share - overlap.unreachable_share) / design_effect
    # The few heavy episodes may agree by coincidence, so V is floored at its value under the pooled variance.
    variance = max(sums.total_variance, sums.pooled_variance / size)
    size = min(size, overlap.stepwise_ess / design_effect)
    z = config.compute_quantile(overlap.effective_clusters if config.clustered else overlap.episode_count)
    has_summed_rewards = config.clustered or overlap.stepwise_ess < math.inf
    effective_share = min(size / overlap.sampling_efficiency / config.logging_size, 1.0)

    def compute_margin(side: int) -> float:
        distance = _estimate_reward_distance(side, value, sums, config, effective_share)
        # As the effective size falls below the minimum for trust, D moves to the end of the range.
        distance += max(0.0, 1 - overlap.adjusted_ess / MIN_EFFECTIVE_SIZE) * (headroom[side] - distance)
        # Where a cluster sums several rewards, one reward's distance can understate its influence.
        jump = max(distance / size, compute_tail_scale(sums.influence_tails[side]) if has_summed_rewards else 0.0)
        # The interval must contain the estimate that leaves out the most influential cluster.
        leave_one_out = compute_tail_scale(sums.influence_tails[1 - side]) / max(1 - overlap.max_weight_share, 1e-9)
        return min(max(compute_score_margin(variance, distance, jump, size, z), leave_one_out), headroom[side])

    below, above = compute_margin(0), compute_margin(1)
    # Manski's (1989) bounds. Weights alone give the unreachable share the mean reward; a model may give it any.
    max_errors = (sum(headroom), sum(headroom)) if uses_model else (headroom[0] - below, headroom[1] - above)
    support_margins = overlap.unreachable_share * max_errors[0], overlap.unreachable_share * max_errors[1]
    return ScoreInterval(
        value, (below, above), support_margins, config.stated_bounds, sums, overlap.sampling_efficiency
    )


def _estimate_reward_distance(
    side: int, value: float, sums: VarianceSums, config: IntervalConfig, effective_share: float
) -> float:
    """D: the distance from the estimate of a reward that the effective sample could have missed.

    It is the largest observed distance, scaled from the whole log to the effective sample as a Pareto tail would be,
    and at least the tail's scale. A stated range wider than the observed one stretches it. For 0/1 rewards it reaches
    the bound.
    """
    headroom, observed_headroom = abs(config.stated_bounds[side] - value), abs(config.observed_bounds[side] - value)
    typical = compute_tail_scale(sums.reward_tails[side])
    if not typical or not observed_headroom:
        return headroom
    farthest = abs(sums.return_range[side] - value) * effective_share ** (1 / _TAIL_INDEX)
    return min(headroom, max(typical, farthest) * max(headroom / observed_headroom, 1.0))


def compute_paired_correlation(variances: Pair, pooled_variance: float, covariance: float, distance: float) -> float:
    """The correlation of two estimates on the same rows.

    The episodes in which the policies differ may have no reward by coincidence, so the variance of the difference is
    floored at `pooled_variance` × `distance`.

    Args:
        variances: Σ ψ² of each estimate.
        pooled_variance: The lesser of their `VarianceSums.pooled_variance`.
        covariance: Σ ψ ψ'.
        distance: Σ (u − u')² / n², over the two policies' episode weights.
    """
    covariance = min(covariance, (variances[0] + variances[1] - pooled_variance * distance) / 2)
    scale = math.sqrt(variances[0]) * math.sqrt(variances[1])
    return min(max(covariance / scale, -1.0), 1.0) if scale else 0.0


def compute_paired_margin(first: float, second_same: float, second_opposite: float, correlation: float) -> float:
    """One sampling margin of a difference, from those of its terms (Zou and Donner 2008; Newcombe 1998).

    Args:
        first: The first estimate's margin on this side.
        second_same: The second estimate's margin on this side.
        second_opposite: Its margin on the other side.
        correlation: Of the two estimates.
    """
    shared = max(correlation, 0.0) ** 2  # Correlated estimates err on the same side.
    second = shared * second_same + (1 - shared) * second_opposite
    return math.sqrt(max(0.0, first**2 + second**2 - 2 * correlation * first * second))


def estimate_paired_difference(
    first: ScoreInterval, second: ScoreInterval, covariance: float, distance: float
) -> Estimate:
    """`first` − `second`. `covariance` and `distance` are those of `compute_paired_correlation`."""
    variances = first.sums.total_variance, second.sums.total_variance
    pooled_variance = min(each.sums.pooled_variance / each.sampling_efficiency for each in (first, second))
    correlation = compute_paired_correlation(variances, pooled_variance, covariance, distance)

    def compute_margin(side: int) -> float:
        second_margins = second.sampling_margins[side], second.sampling_margins[1 - side]
        sampling_margin = compute_paired_margin(first.sampling_margins[side], *second_margins, correlation)
        return sampling_margin + first.support_margins[side] + second.support_margins[1 - side]

    difference, limit = first.value - second.value, first.bounds[1] - first.bounds[0]
    return Estimate(difference, max(difference - compute_margin(0), -limit), min(difference + compute_margin(1), limit))
