"""How the prices of a bidder's wins relate to its bids. Nothing here depends on a name or a unit.

A first-price win costs a fixed multiple of its bid: 1, or another rate if a fee is deducted or added. The ratio of
price to bid then has an atom, whereas under second price it is spread out below 1.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from slatelab.engine.arrays import Bools, Floats

MIN_WIN_COUNT = 20  # Fewer wins show no rule.
MIN_RATE, MAX_RATE = 0.6, 1.4  # Of a first-price payment to its bid.
_MAX_RATE_COUNT = 8  # Each exchange may have its own fee.
_MIN_SHARE = 0.02  # A rule that applies to fewer wins is ignored.
_MIN_Z_SCORE = 4
_MIN_DISTINCT_PRICES = 5  # An atom with fewer effective prices may be a floor under a constant bid.
_MIN_NARROW_RATIO = (
    0.7  # Of the 5th to the 95th percentile of the ratios, above which a varying fee could explain them.
)
_RELATIVE_TOLERANCE = 1e-6  # Single precision.


class PaymentPattern(NamedTuple):
    """The rule that some wins suggest. It is "unclear" if their prices follow the bids, but not at a fixed rate."""

    rule: Literal["first", "second", "mixed", "unclear"]
    rates: tuple[float, ...] = ()  # The atoms of the ratio of price to bid.
    resolution: float = 0.0  # The step to which prices are rounded.

    def match_wins(self, prices: Floats, bids: Floats) -> Bools:
        """Whether each of `prices` is its entry in `bids` times one of `rates`."""
        matches = (_match_rate(prices, bids, rate, self.resolution) for rate in self.rates)
        return np.asarray(sum(matches, np.zeros(len(prices), bool)))


def classify_payments(prices: Floats, bids: Floats) -> PaymentPattern:
    """The pattern of the `prices` of won auctions and their `bids`, in one unit. Zeros and NaN are left out."""
    is_paid = (prices > 0) & (bids > 0)
    prices, bids = prices[is_paid], bids[is_paid]
    if len(prices) < MIN_WIN_COUNT:
        return PaymentPattern("second")
    resolution, rates, doubtful_rates = _find_resolution(prices), [], []
    is_unmatched = np.ones(len(prices), bool)
    for attempt in range(_MAX_RATE_COUNT):
        rest = prices[is_unmatched], bids[is_unmatched]
        rate = _find_commonest_rate(*rest, resolution) if attempt else 1.0
        if not _is_atom(*rest, rate, resolution, len(prices)):
            if attempt:
                break
            continue
        is_match = is_unmatched & _match_rate(prices, bids, rate, resolution)
        is_unmatched &= ~is_match
        counts = np.unique(prices[is_match], return_counts=True)[1]
        is_always_the_bid = rate == 1 and np.mean(is_match) > 1 - _MIN_SHARE
        if is_always_the_bid or counts.sum() ** 2 / (counts @ counts) >= _MIN_DISTINCT_PRICES:
            rates.append(rate)
        else:
            doubtful_rates.append(rate)

    if rates:
        pattern = PaymentPattern("mixed", tuple(rates), resolution)
        return pattern._replace(rule="first") if pattern.match_wins(prices, bids).mean() > 1 - _MIN_SHARE else pattern
    low, high = np.quantile(prices / bids, [0.05, 0.95])
    is_narrow = low > _MIN_NARROW_RATIO * high and MIN_RATE < high < MAX_RATE
    return PaymentPattern("unclear" if is_narrow or 1 in doubtful_rates else "second")


def _find_resolution(prices: Floats) -> float:
    """The largest power of ten of which all `prices` are multiples, or 0 if that is negligible."""
    exponent = math.floor(math.log10(np.median(prices)))
    for step in 10.0 ** np.arange(exponent, exponent - 6, -1):
        if np.allclose(prices / step, np.round(prices / step), rtol=_RELATIVE_TOLERANCE / 10, atol=0):
            return float(step)
    return 0.0


def _compute_tolerances(prices: Floats, resolution: float) -> Floats:
    return resolution / 2 + _RELATIVE_TOLERANCE * prices


def _match_rate(prices: Floats, bids: Floats, rate: float, resolution: float) -> Bools:
    return np.abs(prices - rate * bids) <= _compute_tolerances(prices, resolution)


def _find_commonest_rate(prices: Floats, bids: Floats, resolution: float) -> float:
    """The rate from MIN_RATE to MAX_RATE that the most wins match. Each matches an interval of rates."""
    tolerances = _compute_tolerances(prices, resolution)
    starts, ends = (np.sort((prices + sign * tolerances) / bids) for sign in (-1, 1))
    counts = (np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)) * (starts > MIN_RATE) * (starts < MAX_RATE)
    if not counts.any():
        return math.nan
    start = starts[counts.argmax()]
    return float(start + ends[np.searchsorted(ends, start)]) / 2


def _is_atom(prices: Floats, bids: Floats, rate: float, resolution: float, win_count: int) -> bool:
    """Whether far more wins match `rate` than would at the next lower or higher price, as rounding makes some do."""
    steps = 2 * _compute_tolerances(prices, resolution)
    count, *neighbors = (
        np.count_nonzero(_match_rate(prices + shift * steps, bids, rate, resolution)) for shift in (0, -1, 1)
    )
    excess = count - max(neighbors)
    return bool(excess > max(_MIN_SHARE * win_count, _MIN_Z_SCORE * math.sqrt(count + max(neighbors)), count / 3))
