"""The critical value of an A/B test that is read every day.

It is the boundary of the normal-mixture confidence sequence (Robbins 1970), with time counted in days:

    c(d) = √((1 + 1 / r) log((1 + r) / α²)),   r = ρ d.

If information grows evenly with the days, |z| ever exceeds c with a probability of at most α, however long the test
runs. The boundary depends on the day alone, so a plan knows it in advance, and no look at the data can move it. Uneven
traffic matters little: over 28 days the single-day levels add up to 1.14 α at α = 5%, and successive days are
correlated.
"""

import math
from functools import lru_cache

from scipy.special import lambertw

TIGHTEST_DAY = 14  # ρ is set so that c is lowest on this day, at 3.04 for α = 5%.


@lru_cache(maxsize=4096)
def compute_sequential_critical_value(day_count: float, significance: float) -> float:
    """c after `day_count` days (at least 1), for the two-sided level α = `significance` of one comparison."""
    best_ratio = -float(lambertw(-(significance**2) / math.e, -1).real) - 1  # The r that minimizes c.
    ratio = best_ratio * day_count / TIGHTEST_DAY
    return math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / significance**2))
