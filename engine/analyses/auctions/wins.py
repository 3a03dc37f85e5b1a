"""Which auctions a bidder won, and how its bids relate to its prices. Nothing here depends on a header or a unit."""

from collections.abc import Sequence

import numpy as np

from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.data.profile import MIN_EVIDENCE

MAX_OUTCOME_LABELS = 10  # Such as WON, LOST, TIMEOUT and FILTERED.
# The factors between two units of money, as in `units.DIVISORS`.
_BID_SCALES = (1e3, 1e6, 1e9, 1e-3, 1e-6, 1e-9, 1e2, 1e-2)
_MIN_SAME_UNIT_RATIO, _MAX_SAME_UNIT_RATIO = 0.02, 30  # Of price to bid.
_MIN_TIGHT_RATIO, _MAX_TIGHT_RATIO = 0.6, 1.01  # The dearest wins cost nearly their bids.


def compute_price_ratios(prices: Floats, bids: Floats | None) -> Floats:
    """Each of `prices` over its entry in `bids`, or 1 without bids. It is infinite unless both are above 0."""
    divisors = prices if bids is None else bids
    ratios = np.full(len(prices), np.inf)
    np.divide(prices, divisors, out=ratios, where=(prices > 0) & (divisors > 0))
    return ratios


def find_winning_labels(codes: Ints, ratios: Floats) -> Bools | None:
    """By code + 1, whether that label means a win, or None if the prices do not tell the labels apart.

    Args:
        codes: Each row's label, and −1 where it is empty.
        ratios: From `compute_price_ratios`. A loss has no price, or one that is at least its bid.
    """
    counts = np.bincount(codes + 1)
    is_used, is_paid = counts > 0, np.bincount(codes + 1, np.isfinite(ratios)) > counts / 2
    if is_paid.any() and (is_used & ~is_paid).any():
        return is_paid
    if np.count_nonzero(is_used) != 2:
        return None
    medians = {index: np.median(ratios[codes + 1 == index]) for index in np.flatnonzero(is_used).tolist()}
    cheaper, dearer = sorted(medians, key=medians.__getitem__)
    is_win = np.arange(len(counts)) == cheaper
    return is_win if medians[cheaper] < medians[dearer] and separates_wins(is_win[codes + 1], ratios) else None


def find_wins(codes: Ints, ratios: Floats) -> Bools | None:
    """The rows that were won according to the labels `codes`, if the prices bear that out beyond chance."""
    if (is_win := find_winning_labels(codes, ratios)) is None:
        return None
    won = is_win[codes + 1]
    has_evidence = min(np.count_nonzero(won), np.count_nonzero(~won)) >= MIN_EVIDENCE
    return won if has_evidence and separates_wins(won, ratios) else None


def find_winning_words(labels: Sequence[str]) -> Bools:
    """By code + 1, which of `labels` is a word for a win. Only a log without prices relies on words."""
    return np.array([label.strip().casefold() in ("won", "win") for label in ["", *labels]])


def separates_wins(won: Bools, ratios: Floats) -> bool:
    """Whether nearly all rows that `won` have lower `ratios` of price to bid than the others, as the rules demand."""
    if won.all() or not won.any():
        return False
    highest_win = np.quantile(ratios[won], 0.95, method="lower")
    return bool(np.isfinite(highest_win) and highest_win <= np.quantile(ratios[~won], 0.05, method="higher"))


def measure_bid_scale(ratios: Floats) -> float | None:
    """How many of the bids' units make one of the prices', from the `ratios` of won auctions. None if it is unclear."""
    if not len(ratios := ratios[np.isfinite(ratios)]):
        return 1
    median, highest = np.quantile(ratios, [0.5, 0.99], method="higher")
    if highest > _MIN_SAME_UNIT_RATIO and median < _MAX_SAME_UNIT_RATIO:
        return 1
    return next((scale for scale in _BID_SCALES if _is_tight(highest * scale)), None)


def bounds_prices(ratios: Floats) -> bool:
    """Whether the `ratios` of won auctions are those of prices to bids in some unit: some close to 1, none above."""
    if not len(ratios) or (scale := measure_bid_scale(ratios)) is None:
        return False
    return _is_tight(float(np.quantile(ratios, 0.99, method="higher")) * scale)


def _is_tight(ratio: float) -> bool:
    return bool(_MIN_TIGHT_RATIO < ratio <= _MAX_TIGHT_RATIO)
