"""The prices of lost auctions in one stratum, where a win shows the price to beat.

The distribution of x (see `censoring`) is the Kaplan-Meier (1958) estimate as far as enough rows are at risk. Beyond
that, it is extrapolated by the lognormal that matches the estimate's last level and slope on the probit scale. A lost
auction's price is drawn from the part above its bid.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.data.partitions import Partition

MAX_EXTRAPOLATION_RATIO = 2.0  # An imputed price above this times its support limit is unsupported.
_MIN_AT_RISK_SHARE = 0.02  # The estimate ends where only this share of a stratum's rows, or ten rows, are at risk.
_TAIL_FIT_PROBITS = 0.75  # The length of the estimate's end over which the tail's slope is measured.


def count_edge_rows(row_count: int) -> int:
    """How many of a stratum's `row_count` sorted rows lie at or beyond a limit of its support."""
    return min(max(10, int(_MIN_AT_RISK_SHARE * row_count)), row_count)


def impute_stratum(rows: Partition, rng: np.random.Generator, bootstrap: bool, tail_scale: float) -> Partition:
    """The columns "price", "is_extrapolated" and "is_unsupported" of one stratum's `rows`."""
    residuals, offsets, is_observed, row_count = (
        rows["residual"],
        rows["offset"],
        ~np.isnan(rows["price"]),
        len(rows["price"]),
    )
    last_supported = residuals[-count_edge_rows(row_count)]
    support_size = int(np.count_nonzero(residuals <= last_supported + 1e-9))  # The rows that the estimate covers.
    weights = rng.standard_exponential(row_count) if bootstrap else np.ones(row_count)
    survival = estimate_survival(is_observed, weights)[:support_size]
    tail_mass = float(np.clip(survival[-1], 0.5 / (row_count + 1), 1 - 0.5 / (row_count + 1)))
    support_end, probit = residuals[support_size - 1], -float(ndtri(tail_mass))
    observed_count = int(np.count_nonzero(is_observed))
    sigma = tail_scale * _estimate_tail_sigma(residuals[:support_size], survival, probit, observed_count)

    censored = np.flatnonzero(~is_observed)
    inside, outside = censored[censored < support_size], censored[censored >= support_size]
    survival_at_bid = np.concatenate([survival[inside], ndtr(-probit - (residuals[outside] - support_end) / sigma)])
    # Inverse transform sampling: the survival probability at each drawn price.
    probabilities = np.maximum(survival_at_bid * rng.random(len(censored)), 1e-300)
    in_tail = probabilities < survival[-1]
    draws = np.empty(len(censored))
    draws[in_tail] = support_end + sigma * np.maximum(-ndtri(probabilities[in_tail]) - probit, 1e-9)
    draws[~in_tail] = residuals[np.searchsorted(-survival, -probabilities[~in_tail])]
    prices, support_limits = rows["price"].copy(), np.exp(support_end + offsets)
    prices[censored] = np.exp(np.maximum(draws, residuals[censored]) + offsets[censored])
    return {
        "price": prices,
        "is_extrapolated": ~is_observed & (prices > support_limits),
        "is_unsupported": ~is_observed & (prices > MAX_EXTRAPOLATION_RATIO * support_limits),
    }


def estimate_survival(is_observed: Bools, weights: Floats) -> Floats:
    """The Kaplan-Meier estimate after each sorted row: Π (1 − weight / weight at risk) over rows that `is_observed`."""
    weights_at_risk = np.cumsum(weights[::-1])[::-1]
    return np.cumprod(1 - is_observed * weights / weights_at_risk)


def _estimate_tail_sigma(residuals: Floats, survival: Floats, probit: float, observed_count: int) -> float:
    if observed_count < 20:
        return 1.0  # Too few prices for an estimate. This value is typical of exchanges.
    start = min(int(np.searchsorted(-survival, -ndtr(_TAIL_FIT_PROBITS - probit))), len(residuals) - 1)
    return float(np.clip((residuals[-1] - residuals[start]) / _TAIL_FIT_PROBITS, 0.1, 3.0))
