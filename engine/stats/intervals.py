"""Estimates with their 95% intervals."""

import math
from typing import NamedTuple

from scipy.special import stdtrit

Z95 = 1.959963984540054

type Bounds = tuple[float, float]  # The minimum and maximum that a quantity can take.

UNBOUNDED: Bounds = (-math.inf, math.inf)
NON_NEGATIVE: Bounds = (0.0, math.inf)
UNIT_INTERVAL: Bounds = (0.0, 1.0)


class Estimate(NamedTuple):
    """A value and its 95% interval, whose ends are NaN where it is undefined."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    def clip(self, minimum: float, maximum: float) -> Estimate:
        """Restrict to the range of the estimated quantity, which preserves coverage. NaN stays NaN."""
        return Estimate(*(number if math.isnan(number) else min(max(number, minimum), maximum) for number in self))


def subtract_independent(first: Estimate, second: Estimate) -> Estimate:
    """`first` − `second` for independent estimates. It keeps the skew of their intervals (Newcombe 1998)."""
    value = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(value, value - below, value + above)


def compute_t_interval(mean: float, variance: float, count: float) -> Estimate:
    """`mean` ± t × √(`variance` / `count`), from the sample variance of `count` runs. One run has no interval."""
    if count < 2:
        return Estimate(float(mean))
    margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(max(variance, 0) / count)
    return Estimate(float(mean), float(mean - margin), float(mean + margin))


def compute_wilson_interval(proportion: float, count: float) -> Estimate:
    """The score interval (Wilson 1927) for a `proportion` of `count` trials, which has a width at 0 and at 1 too."""
    proportion = min(max(float(proportion), 0.0), 1.0)
    shrinkage = Z95**2 / count
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) / (1 + shrinkage)
    return Estimate(proportion, max(0.0, min(proportion, center - margin)), min(1.0, max(proportion, center + margin)))
