"""The pacing equilibrium of a marketplace: bid factors at which each campaign spends its budget or bids its value."""

import numpy as np

from slatelab.engine.arrays import Array, Floats
from slatelab.engine.environments.auctions.position_auction import (
    SPEND,
    TOTALS_SHAPE,
    Auctioneer,
    clear_position_auctions,
)

_MAX_ITERATIONS = 100
_MAX_GAIN, _GAIN_GROWTH, _GAIN_DECAY = 0.5, 1.2, 0.5
_MAX_LOG_ERROR = 2.0


def compute_unconstrained_spend(
    auctioneer: Auctioneer, mechanisms: Array, values: Floats, bid_factors: Floats
) -> Floats:
    """Each campaign's spend at constant `bid_factors` and with no budget, as a mean over the arms `mechanisms`.

    `values` is float32 of shape (campaigns, auctions).
    """
    campaign_count, auction_count = values.shape
    totals, entry_rates = np.zeros((len(mechanisms), *TOTALS_SHAPE)), np.ones(campaign_count)
    for mechanism, arm_totals in zip(mechanisms, totals, strict=True):
        clear_position_auctions(auctioneer, mechanism, values, 0, auction_count, bid_factors, entry_rates, arm_totals)
    spend: Floats = totals[:, :campaign_count, SPEND].mean(axis=0)
    return spend


def solve_pacing_equilibrium(
    auctioneer: Auctioneer,
    mechanisms: Array,
    values: Floats,
    budgets: Floats,
    max_bid_factors: Floats,
    initial_bid_factors: Floats,
) -> Floats:
    """The equilibrium bid factors on the auctions `values`, by tâtonnement from `initial_bid_factors`.

    Each campaign's log bid factor moves against the log ratio of its spend to its budget. Its gain falls whenever that
    ratio changes sign, and otherwise grows. The other arguments are those of `compute_unconstrained_spend`.
    """
    factors = np.minimum(initial_bid_factors, max_bid_factors)
    gains, previous_errors = np.full(len(budgets), _MAX_GAIN / 2), np.zeros(len(budgets))
    tolerance = len(budgets) / values.shape[1]  # Spend moves in jumps of one win, which is about this share of it.
    for _ in range(_MAX_ITERATIONS):
        ratios = compute_unconstrained_spend(auctioneer, mechanisms, values, factors) / budgets
        errors = np.log(np.clip(ratios, np.exp(-_MAX_LOG_ERROR), np.exp(_MAX_LOG_ERROR)))
        errors[(factors >= max_bid_factors) & (errors < 0)] = 0
        if np.abs(errors).mean() < tolerance:
            break
        gains = np.minimum(gains * np.where(errors * previous_errors < 0, _GAIN_DECAY, _GAIN_GROWTH), _MAX_GAIN)
        factors, previous_errors = np.minimum(factors * np.exp(-gains * errors), max_bid_factors), errors
    return factors
