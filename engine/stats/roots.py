"""Root finding in one variable. scipy.optimize is imported on first use: it adds about 0.2 s to start-up."""

from collections.abc import Callable


def find_sign_change(function: Callable[[float], float], low: float, high: float, tolerance: float) -> float:
    """Bisect to within `tolerance` of where `function` changes sign, or to the first point at which it returns 0.

    `function` may be discontinuous, and must have opposite signs at `low` and `high`.
    """
    from scipy import optimize

    return float(optimize.bisect(function, low, high, xtol=tolerance))


def bisect_predicate(too_low: Callable[[float], bool], low: float, high: float) -> float:
    """The point between `low` and `high` at which `too_low` turns false; the nearer end if it does not change."""
    if not too_low(low):
        return low
    if too_low(high):
        return high
    return find_sign_change(lambda point: -1.0 if too_low(point) else 1.0, low, high, (high - low) * 2**-50)
