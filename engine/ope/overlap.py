"""Overlap diagnostics: whether a log supports a target policy. Under the logging policy, weights average 1.

The functions of scalars are also compiled by numba for the power analysis, so they call only builtins.
"""

import math
from dataclasses import dataclass

from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.ope.feedback import FeedbackKind

MIN_EFFECTIVE_SIZE = 100
MIN_CLUSTERS = 30
MIN_REWARDED = 10
MAX_WEIGHT_SHARE = 0.05
MAX_ESTIMATE_SHARE = 0.4
MEAN_WEIGHT_ERRORS = 3.5  # In standard errors.
OVERLAP_TOLERANCE = 0.02  # Of the mean weight, and of the probability of actions that are never taken.


def compute_adjusted_size(ess: float, share_squares: float, unseen_share: float, max_share: float) -> float:
    """The effective sample size if a further share of weight had come in the heaviest possible episodes.

    Args:
        ess: The observed effective sample size, which the result never exceeds.
        share_squares: Σ (u / n)² over the observed episodes.
        unseen_share: The further weight, over n.
        max_share: The largest possible weight, over n.
    """
    return min(ess, 1 / (share_squares + max(unseen_share, 0.0) * min(unseen_share, max_share)))


def is_mean_weight_biased(mean_weight: float, standard_error: float) -> bool:
    """Whether `mean_weight` differs from 1 by more than rounding and its `standard_error` explain."""
    return abs(mean_weight - 1) > max(OVERLAP_TOLERANCE, MEAN_WEIGHT_ERRORS * standard_error)


@dataclass(frozen=True)
class WeightDiagnostics:
    """Statistics of one target policy's importance weights, with one weight u per episode.

    In a sampled log u includes the sample weight, scaled to average 1.
    """

    episode_count: int  # n
    mean_weight: float
    mean_square_weight: float
    mean_weight_error: float  # Its standard error.
    max_weight: float
    weight_bound: float  # The largest weight that any episode could have had.
    effective_clusters: float  # (Σ u)² / Σ (a cluster's u)².
    rewarded_count: int
    max_estimate_share: float  # The largest episode's share of Σ |u × reward|.
    unsupported_share: float
    stepwise_ess: float = math.inf  # The harmonic mean of the steps' effective sizes, which late steps dominate.
    sampling_efficiency: float = 1.0  # The factor by which sampling that depends on the reward lowers the variance.

    @property
    def ess(self) -> float:
        """Effective sample size (Kish 1965): (Σ u)² / Σ u²."""
        return self.episode_count * self.mean_weight**2 / self.mean_square_weight if self.mean_square_weight else 0.0

    @property
    def missing_share(self) -> float:
        """The share of the target policy's probability mass that the log did not sample."""
        return max(0.0, 1 - self.mean_weight)

    @property
    def max_weight_share(self) -> float:
        """The largest episode's share of all weight."""
        return self.max_weight / (self.mean_weight * self.episode_count)

    @property
    def adjusted_ess(self) -> float:
        """The effective sample size, allowing for the heavy episodes that the log lacks and `ess` cannot detect."""
        return min(self.compute_size_with(self.missing_share), self.stepwise_ess)

    def compute_size_with(self, unseen_share: float) -> float:
        """`compute_adjusted_size` for a further `unseen_share` of weight."""
        if not self.ess:
            return 0.0
        count = self.episode_count
        return compute_adjusted_size(self.ess, self.mean_square_weight / count, unseen_share, self.weight_bound / count)

    @property
    def unreachable_share(self) -> float:
        """The missing share that sampling error does not explain. Its rewards are not identified."""
        unexplained_share = self.missing_share - MEAN_WEIGHT_ERRORS * self.mean_weight_error
        return max(0.0, unexplained_share, self.unsupported_share * (self.unsupported_share > OVERLAP_TOLERANCE))


def diagnose_overlap(overlap: WeightDiagnostics, kind: FeedbackKind) -> tuple[Diagnostic, ...]:
    """The reasons not to trust an estimate with this `overlap`, on a log of this `kind`. All are "untrusted"."""
    if not overlap.ess:
        return (Diagnostic("estimators.no_overlap", "untrusted", {"kind": kind}),)
    failures: dict[str, dict[str, object]] = {}
    if (size := overlap.adjusted_ess) < MIN_EFFECTIVE_SIZE:
        failures["low_effective_size"] = {"kind": kind, "episode_count": overlap.episode_count, "effective_size": size}
    elif overlap.effective_clusters < MIN_CLUSTERS:
        failures["few_clusters"] = {"effective_clusters": overlap.effective_clusters}
    if overlap.unsupported_share > OVERLAP_TOLERANCE:
        failures["unsupported_actions"] = {"share": overlap.unsupported_share}
    elif is_mean_weight_biased(overlap.mean_weight, overlap.mean_weight_error):
        failures["mean_weight"] = {"mean_weight": overlap.mean_weight}
    if overlap.max_weight_share > MAX_WEIGHT_SHARE:
        failures["dominant_weight"] = {"kind": kind, "share": overlap.max_weight_share}
    if overlap.rewarded_count < MIN_REWARDED:
        failures["few_rewards"] = {"kind": kind, "rewarded_count": overlap.rewarded_count}
    elif overlap.max_estimate_share > MAX_ESTIMATE_SHARE:
        failures["dominant_reward"] = {"kind": kind, "share": overlap.max_estimate_share}
    return tuple(Diagnostic(f"estimators.{name}", "untrusted", parameters) for name, parameters in failures.items())
