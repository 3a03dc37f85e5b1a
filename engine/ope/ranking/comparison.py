"""The estimates of a ranking log, with intervals that include the error of its click model.

The model comes from a sample. One Newton step on the sums over the whole log moves it, and each estimate with it, by
the gradient. The same linearization gives each bucket's influence on an estimate. A variance has five parts:

    sampling     Σ influence² over the buckets of users or requests
    persistent   what the model misses about one query and item recurs whenever it is shown, and does not average out
    prior        the position bias that no pair informs
    unobserved   the model's error on items that the logging policy does not show
    cascade      its error in how many clicks an item takes from those below, as when similar items are liked together

An uplift grows about exponentially with the position bias, so its standard error σ rises with it, by κ per unit. The
interval is therefore symmetric on a log scale: its ends are at σ (exp(± z κ) − 1) / κ.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import exprel, stdtrit

from slatelab.engine.arrays import Floats
from slatelab.engine.ope.accumulators import SumAccumulator
from slatelab.engine.ope.evaluator import LOGGING_POLICY
from slatelab.engine.ope.ranking.fitting import RankingModel
from slatelab.engine.stats.intervals import Estimate

# No log can measure these two relative errors, so their standard deviations are assumed.
UNOBSERVED_ERROR, CASCADE_ERROR = 0.15, 0.1
_MAX_SKEW = 0.5  # Of κ. Beyond it the log says too little for a second derivative to describe.


class Variance(NamedTuple):
    """The parts of the module's variance."""

    sampling: float
    persistent: float
    prior: float
    unobserved: float
    cascade: float

    @property
    def assumed(self) -> float:
        """The parts that a longer log does not shrink."""
        return self.unobserved + self.cascade


@dataclass(frozen=True, eq=False)
class Linearization:
    """An estimate, and how it depends on the log and on the model's parameters."""

    value: float
    influence: Floats  # By bucket.
    sensitivity: Floats  # To the estimating equations.
    unobserved: float = 0.0  # The part of `value` that only the model gives.
    by_satisfaction: float = 0.0  # Its derivative by log s, with the other parameters fitted again.
    hessian: Floats | float = 0.0  # By τ.

    def __sub__(self, other: Linearization) -> Linearization:
        """The difference from `other`. Two rankers may bring up different items, whose errors do not cancel."""
        return Linearization(
            self.value - other.value,
            self.influence - other.influence,
            self.sensitivity - other.sensitivity,
            max(self.unobserved, other.unobserved, key=abs),
            self.by_satisfaction - other.by_satisfaction,
            self.hessian - other.hessian,
        )

    def __truediv__(self, other: Linearization) -> Linearization:
        """The ratio to `other`, by the delta method."""
        ratio = self.value / other.value
        return Linearization(
            ratio,
            (self.influence - ratio * other.influence) / other.value,
            (self.sensitivity - ratio * other.sensitivity) / other.value,
            self.unobserved / other.value,
            self.by_satisfaction / other.value,
            self.hessian / other.value,
        )


class RankerComparison:
    """The estimates of `model` from `sums`, the total of `sum_values` over a log."""

    def __init__(self, model: RankingModel, sums: SumAccumulator) -> None:
        self._model, self._totals = model, sums.totals
        self._inverse = np.linalg.inv(self._totals["jacobian"][:, :-1] + model.prior.precision)
        scores, by_context = self._totals["scores"], self._totals["context scores"]
        self._total_score = scores.sum(axis=0) + model.prior.compute_score(model.click_model)
        is_occupied = scores.any(axis=1)
        self._scores = scores - np.outer(is_occupied, scores[is_occupied].mean(axis=0))
        self._persistent = by_context.T @ by_context - self._totals["score products"]
        self.cluster_count = int(np.count_nonzero(self._totals["requests"].sum(axis=0)))  # At most the buckets.

    def refit_model(self) -> RankingModel:
        """The model after the Newton step on the whole log."""
        return replace(self._model, click_model=self._model.click_model.add_step(self._inverse @ self._total_score))

    def count_requests(self, group: int | None = None) -> float:
        """The requests of `group`, or of all, with their sample weights."""
        return float(_select_group(self._totals["requests"], group).sum())

    def linearize_value(self, target: int, outcome: int = 0, group: int | None = None) -> Linearization:
        """The mean of the outcome at the index `outcome` per request of `group`, under the ranker at `target`."""
        totals, sizes = self._totals, _select_group(self._totals["requests"], group)
        count, unobserved = float(sizes.sum()), 0.0
        gradient: Floats = np.zeros(len(self._inverse) + 1)
        values = _select_group(totals["logged" if target == LOGGING_POLICY else ("value", target)][outcome], group)
        if target != LOGGING_POLICY:
            gradient = _select_group(totals["gradient", target][outcome], group)
            unobserved = float(_select_group(totals["unobserved", target][outcome], group))
        sensitivity, mean = gradient[:-1] @ self._inverse / count, values.sum() / count
        influence = (values - mean * sizes) / count + self._scores @ sensitivity
        by_satisfaction = float(gradient[-1] / count - sensitivity @ totals["jacobian"][:, -1])
        value = float(mean + sensitivity @ self._total_score)
        hessian = (
            0.0 if target == LOGGING_POLICY else totals["curvature", target][outcome] / totals["curvature requests"]
        )
        return Linearization(value, influence, sensitivity, unobserved / count, by_satisfaction, hessian)

    def linearize_difference(
        self, target: int, other: int = LOGGING_POLICY, outcome: int = 0, group: int | None = None
    ) -> Linearization:
        """`linearize_value` of `target` less that of `other`, for `outcome` and `group`."""
        return self.linearize_value(target, outcome, group) - self.linearize_value(other, outcome, group)

    def linearize_log_examination(self, position_terms: Floats) -> Linearization:
        """log θ of a position with these `position_terms`."""
        sensitivity = position_terms @ self._inverse[: len(position_terms)]
        value = position_terms @ self._model.click_model.log_examination + sensitivity @ self._total_score
        return Linearization(float(value), self._scores @ sensitivity, sensitivity)

    def compute_variance(self, estimate: Linearization) -> Variance:
        """The parts of the variance of `estimate`."""
        sensitivity, count = estimate.sensitivity, max(self.cluster_count, 2)
        return Variance(
            float(estimate.influence @ estimate.influence) * count / (count - 1),
            max(float(sensitivity @ self._persistent @ sensitivity), 0.0),
            float(sensitivity @ self._model.prior.score_covariance @ sensitivity),
            (UNOBSERVED_ERROR * estimate.unobserved) ** 2,
            (CASCADE_ERROR * estimate.by_satisfaction) ** 2,
        )

    def compute_interval(self, estimate: Linearization, level: float = 0.95) -> Estimate:
        """`estimate` with its interval at the confidence `level`."""
        quantile = float(stdtrit(max(self.cluster_count - 1, 1), (1 + level) / 2))
        error = math.sqrt(sum(self.compute_variance(estimate)))
        skew = float(np.clip(self.compute_curvature(estimate) / (error**3 or math.inf), -_MAX_SKEW, _MAX_SKEW))
        low, high = (estimate.value + z * error * float(exprel(z * skew)) for z in (-quantile, quantile))
        return Estimate(estimate.value, low, high)

    def compute_curvature(self, estimate: Linearization) -> float:
        """κ σ³ of `estimate`: its Hessian along the covariance of τ with it."""
        if isinstance(estimate.hessian, float):
            return 0.0
        variance, sensitivity = self.compute_variance(estimate), estimate.sensitivity
        further = self._model.prior.score_covariance + self._persistent * bool(variance.persistent)
        covariance = self._inverse[: len(estimate.hessian)] @ (
            estimate.influence @ self._scores + further @ sensitivity
        )
        return float(covariance @ estimate.hessian @ covariance)


def _select_group(values: Floats, group: int | None) -> Floats:
    return np.asarray(values.sum(axis=0) if group is None else values[group])
