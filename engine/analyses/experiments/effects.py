"""One arm against the control, from their moments.

tea-tasting gives the estimate: a ratio of users' means with its variance by the delta method (Deng, Knoblich and Lu
2018), adjusted for a covariate (CUPED: Deng, Xu, Kohavi and Walker 2013), in a t interval at any level.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr
from tea_tasting import RatioOfMeans
from tea_tasting.aggr import Aggregates

from slatelab.engine.analyses.experiments.moments import USERS
from slatelab.engine.arrays import Floats
from slatelab.engine.stats.intervals import Estimate, compute_t_interval

_UNDEFINED = Estimate(math.nan)
_ROUNDING_ERROR = 1e-12  # Relative to a mean square. A smaller variance is 0.


class Metric(NamedTuple):
    """Σ `numerator` / Σ `denominator` over an arm's users. Each field is an index into a user's totals."""

    numerator: int
    denominator: int = USERS
    covariate: int | None = None


class Effect(NamedTuple):
    """An arm's metric minus the control's. An interval is undefined where nothing varies."""

    absolute: Estimate
    relative: Estimate  # As a share of the magnitude of the control's metric.


def estimate_mean(products: Floats, metric: Metric) -> Estimate:
    """`metric` without its covariate, with a plain 95% interval, in the arm whose Σ v vᵀ is `products`."""
    numerator, denominator, _ = metric
    if not products[USERS, denominator]:
        return _UNDEFINED
    variance = _to_aggregates(products, metric).ratio_var(str(numerator), str(denominator))
    return compute_t_interval(products[USERS, numerator] / products[USERS, denominator], variance, products[0, 0])


def estimate_effect(control: Floats, arm: Floats, metric: Metric, critical_value: float) -> Effect:
    """The effect on `metric`, from Σ v vᵀ of the `control` and of the `arm`, at the level of a normal `critical_value`.

    The interval is the wider of Welch's and the pooled one, which are equal for equal arms. Welch's alone gives false
    alarms when the smaller arm has had few of a rare event, because that arm's variance then seems small.
    """
    if not all(products[USERS, USERS] > 1 and products[USERS, metric.denominator] for products in (control, arm)):
        return Effect(_UNDEFINED, _UNDEFINED)
    if not (_has_variance(control, metric) or _has_variance(arm, metric)):
        if metric.covariate is not None:
            return estimate_effect(control, arm, metric._replace(covariate=None), critical_value)
        baseline, value = (estimate_mean(products, metric).value for products in (control, arm))
        return Effect(Estimate(value - baseline), Estimate((value - baseline) / abs(baseline or math.nan)))
    aggregates = _to_aggregates(control, metric), _to_aggregates(arm, metric)
    names = [None if index is None else str(index) for index in metric]
    # One side gives both ends, whereas the two-sided relative interval overflows for a mean near 0.
    options = {"alternative": "greater", "confidence_level": float(ndtr(critical_value)), "use_t": True}
    results = [
        RatioOfMeans(*names, equal_var=pooled, **options).analyze_aggregates(*aggregates) for pooled in (False, True)
    ]
    result = min(results, key=lambda each: each.effect_size_ci_lower)
    value, low = float(result.effect_size), float(result.effect_size_ci_lower)
    absolute = Estimate(value, low, 2 * value - low)
    relative = Estimate(*(end / abs(float(result.control) or math.nan) for end in absolute))
    if min(result.control, result.treatment, 1 + result.rel_effect_size_ci_lower) > 0:
        ratio, low_ratio = 1 + float(result.rel_effect_size), 1 + float(result.rel_effect_size_ci_lower)
        log_interval = Estimate(ratio - 1, low_ratio - 1, ratio**2 / low_ratio - 1)
        # It allows for the control's error, but must not contradict the verdict, which follows the absolute one.
        relative = log_interval if log_interval.excludes_zero == absolute.excludes_zero else relative
    return Effect(absolute, relative)


def _to_aggregates(products: Floats, metric: Metric) -> Aggregates:
    indices, count = {index for index in metric if index is not None}, products[USERS, USERS]
    mean = products[USERS] / count
    covariance = (products - count * np.outer(mean, mean)) / max(count - 1, 1)
    covariance[USERS] = covariance[:, USERS] = 0
    return Aggregates(
        round(count),
        {str(index): float(mean[index]) for index in indices},
        {str(index): float(covariance[index, index]) for index in indices},
        {(str(left), str(right)): float(covariance[left, right]) for left, right in combinations(indices, 2)},
    )


def _has_variance(products: Floats, metric: Metric) -> bool:
    """Whether users differ in `metric` by more than its covariate and rounding errors explain."""
    numerator, denominator, covariate = metric
    residuals = products[numerator] - products[denominator] * products[USERS, numerator] / products[USERS, denominator]
    squares = residuals[numerator] - residuals[denominator] * products[USERS, numerator] / products[USERS, denominator]
    if covariate is not None:
        spread = products[covariate, covariate] - products[USERS, covariate] ** 2 / products[USERS, USERS]
        squares -= residuals[covariate] ** 2 / spread if spread > 0 else 0
    return bool(squares > _ROUNDING_ERROR * products[numerator, numerator])
