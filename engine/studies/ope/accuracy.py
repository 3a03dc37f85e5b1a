"""The accuracy of the estimators over many logs whose true value is known.

With e = estimate − true value: bias = E e, variance = E e² − (E e)², RMSE = √(E e²). These and the interval's width are
taken over the logs on which the estimator is defined. A log on which it is not counts as a miss in its coverage.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Array, Floats
from slatelab.engine.core.result import MetricSpec, ResultMetadata
from slatelab.engine.ope.evaluator import PolicyEvaluation
from slatelab.engine.stats.accumulators import FirstRuns, Moments
from slatelab.engine.stats.intervals import Estimate, compute_t_interval, compute_wilson_interval

RECOMMENDED = "recommended"
MIN_COVERAGE = 0.9  # The coverage under which a 95% interval misleads.
MIN_TRUSTED_SHARE = 0.9  # The share of slate or session logs that must be trusted at a given length.
TARGET_POWER = 0.8  # The `detection_rate` that the headline requires and that the adviser plans for.

METADATA = ResultMetadata(
    {
        "bias": MetricSpec(direction=0),
        "variance": MetricSpec(direction=-1),
        "rmse": MetricSpec(direction=-1),
        "coverage": MetricSpec(binary=True, pass_threshold=MIN_COVERAGE),
        "width": MetricSpec(direction=-1),
        "trusted_rate": MetricSpec(binary=True),
        "detection_rate": MetricSpec(binary=True, validity_threshold=TARGET_POWER),
    },
    preferred_subject=RECOMMENDED,
)

_MAX_KEPT_LOGS = 2000  # The number of logs whose estimates are kept for the charts.
_DEFINED, _ERROR, _SQUARE, _COVERED, _WIDTH = range(5)


class AccuracyAccumulator(NamedTuple):
    """The errors of each estimator over some logs. `merge_accumulators` merges it field by field."""

    errors: dict[str, Moments]  # By estimator, of the five rows named above.
    trusted_count: int
    first_estimates: FirstRuns  # estimators × (value, low, high) × logs
    first_trusted: FirstRuns  # Whether each log is trusted.
    first_diagnostic: FirstRuns  # The first failed overlap check of any log. It is empty if all are trusted.

    @property
    def log_count(self) -> int:
        return next(iter(self.errors.values())).count

    @property
    def trusted_rate(self) -> Estimate:
        return compute_wilson_interval(self.trusted_count / self.log_count, self.log_count)

    def count_undefined(self, estimator: str) -> int:
        """The number of logs on which `estimator` has no finite estimate."""
        return round(self.log_count * (1 - float(self.errors[estimator].mean[_DEFINED])))

    def estimate_metrics(self, estimator: str) -> dict[str, Estimate]:
        """The accuracy metrics of `estimator` with their 95% intervals, by name."""
        errors = self.errors[estimator]
        square = errors.estimate_ratio(_SQUARE, _DEFINED)
        metrics = {
            "bias": errors.estimate_ratio(_ERROR, _DEFINED),
            "variance": _to_log_interval(_estimate_variance(errors)),
            "rmse": Estimate(*map(math.sqrt, _to_log_interval(square))),
            "coverage": compute_wilson_interval(errors.mean[_COVERED], self.log_count),
            "width": _to_log_interval(errors.estimate_ratio(_WIDTH, _DEFINED)),
        }
        if estimator == RECOMMENDED:
            metrics["trusted_rate"] = self.trusted_rate
        return metrics

    def list_rows(self, **recommended_metrics: Estimate) -> Iterator[tuple[str, str, Estimate]]:
        """Rows for `build_summary_frame`. `recommended_metrics` are added to those of the recommended estimator."""
        for estimator in self.errors:
            metrics = self.estimate_metrics(estimator) | (recommended_metrics if estimator == RECOMMENDED else {})
            for metric, estimate in metrics.items():
                yield estimator, metric, estimate


def exclude_recommended(estimators: Sequence[str]) -> tuple[str, ...]:
    """The `estimators` to request from the evaluator by name. It always computes the recommended estimate."""
    return tuple(name for name in estimators if name != RECOMMENDED)


def score_evaluations(
    evaluations: Sequence[PolicyEvaluation], estimators: Sequence[str], true_value: float
) -> tuple[AccuracyAccumulator, dict[str, Array]]:
    """Compare the estimates of some logs with the true value.

    Args:
        evaluations: One per log.
        estimators: The names of those to score, which may include RECOMMENDED.
        true_value: The target policy's value, in the reward's units.

    Returns:
        The accumulator, and by metric the outcomes of shape (estimators, logs) on which scenarios are paired.
    """
    by_log = [
        [(evaluation.recommended if name == RECOMMENDED else evaluation.estimates[name]) for name in estimators]
        for evaluation in evaluations
    ]
    estimates = np.array(by_log).transpose(1, 2, 0)
    rows = _compute_errors(estimates, true_value)
    diagnostics = [diagnostic for evaluation in evaluations for diagnostic in evaluation.diagnostics]
    accuracy = AccuracyAccumulator(
        errors={name: Moments.from_values(rows[:, index]) for index, name in enumerate(estimators)},
        trusted_count=sum(evaluation.trusted for evaluation in evaluations),
        first_estimates=FirstRuns.from_values(estimates, _MAX_KEPT_LOGS),
        first_trusted=FirstRuns.from_values(
            np.array([evaluation.trusted for evaluation in evaluations]), _MAX_KEPT_LOGS
        ),
        first_diagnostic=FirstRuns.from_values(np.array(diagnostics, object), 1),
    )
    return accuracy, {"bias": rows[_ERROR], "rmse": rows[_SQUARE], "coverage": rows[_COVERED], "width": rows[_WIDTH]}


def _compute_errors(estimates: Floats, true_value: float) -> Floats:
    value, low, high = estimates.transpose(1, 0, 2)
    defined = np.isfinite(estimates).all(axis=1)
    tolerance = 1e-12  # An exact model with one context gives the true value, up to rounding error.
    covered = (low - tolerance <= true_value) & (true_value <= high + tolerance)
    return np.where(defined, [defined, value - true_value, (value - true_value) ** 2, covered, high - low], 0.0)


def _estimate_variance(errors: Moments) -> Estimate:
    """The sample variance of the defined errors, with its interval by the delta method."""
    share, mean, square = errors.mean[: _SQUARE + 1]
    count = round(share * errors.count)
    if count < 2:
        return Estimate(math.nan)
    variance = (errors.scatter[_ERROR, _ERROR] - errors.count * mean**2 * (1 / share - 1)) / (count - 1)
    bias = mean / share
    gradient = np.array([2 * bias**2 - square / share, -2 * bias, 1]) / share
    return compute_t_interval(
        max(variance, 0), gradient @ errors.covariance[: _SQUARE + 1, : _SQUARE + 1] @ gradient, errors.count
    )


def _to_log_interval(estimate: Estimate) -> Estimate:
    """The same interval on a log scale, which suits a mean of squares: it is right-skewed and non-negative."""
    if not estimate.value > 0:
        return Estimate(estimate.value, *np.maximum(estimate[1:], 0))
    factor = float(np.exp(np.minimum(estimate.margin / estimate.value, 30)))
    return Estimate(estimate.value, estimate.value / factor, estimate.value * factor)
