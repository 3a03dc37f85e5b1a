"""The campaigns of a marketplace, and what each auction is worth to each of them.

A campaign's value in an auction is its conversion rate times two lognormal factors of mean 1: one that all campaigns
share, and one of its own. Users lie on a circle, of which a campaign targets an arc; outside it the value is 0.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.environments.auctions.campaign import compile_step_kernel
from slatelab.engine.stats.random_bits import draw_raw_integers
from slatelab.scenarios.marketplace import MarketplaceScenario

_POOL_SIZE = 16_384  # Quantiles of a lognormal factor.
_SLICE_SIZE = 256  # Consecutive auctions that take their factors from one random slice of the pool.
_CIRCLE_SIZE = 2**16  # A user's position on the circle is a uint16.


class Campaigns(NamedTuple):
    """Each array has one element per campaign."""

    budgets: Floats
    conversion_values: Floats  # The most that it pays for a conversion, which is its highest bid factor.
    conversion_rates: Floats  # Per 1,000 impressions in the top slot.
    audience_starts: Floats  # Where its arc begins, from 0 to 1.
    reaches: Floats  # The length of its arc.


class MarketDay(NamedTuple):
    """One day's auctions in chronological order."""

    values: Floats  # (campaigns, auctions) float32: the conversions that the top slot would bring.
    offsets: Ints  # (steps + 1,): the number of auctions before each step edge.


def sample_values(
    scenario: MarketplaceScenario, campaigns: Campaigns, thousands: float, rng: np.random.Generator, values: Floats
) -> None:
    """Fill `values`, float32 of shape (campaigns, auctions), for auctions of so many `thousands` of impressions."""
    campaign_count, auction_count = values.shape
    shared_pool, own_pool = (
        build_factor_pool(scenario.value_spread * math.sqrt(share))
        for share in (scenario.correlation, 1 - scenario.correlation)
    )
    shared_indices, positions = draw_raw_integers(rng, 2, 4 * (auction_count // 4 + 1), np.uint16)
    _multiply_factors(
        (campaigns.conversion_rates * thousands).astype(np.float32),
        np.rint(campaigns.audience_starts * _CIRCLE_SIZE).astype(np.int64),
        np.rint(campaigns.reaches * _CIRCLE_SIZE).astype(np.int64),
        shared_pool.take(shared_indices % _POOL_SIZE),
        positions,
        own_pool,
        rng.integers(_POOL_SIZE, size=(auction_count // _SLICE_SIZE + 1, campaign_count)),
        values,
    )


@lru_cache(maxsize=8)
def build_factor_pool(sigma: float) -> Floats:
    """Evenly spaced quantiles of a lognormal of mean 1 and log standard deviation `sigma`, in a fixed random order.

    The start is repeated at the end, so that each element of a slice from a uniform index is a uniform draw.
    """
    factors = np.exp(sigma * ndtri((np.random.default_rng(0).permutation(_POOL_SIZE) + 0.5) / _POOL_SIZE))
    return np.resize(factors / factors.mean(), _POOL_SIZE + _SLICE_SIZE).astype(np.float32)


@compile_step_kernel()
def _multiply_factors(
    rates: Floats,
    arc_starts: Ints,
    arc_lengths: Ints,
    shared_factors: Floats,
    positions: Array,
    own_pool: Floats,
    pool_indices: Ints,
    values: Floats,
) -> None:
    for campaign in range(rates.size):
        rate, arc_start, arc_end = rates[campaign], arc_starts[campaign], np.uint16(arc_lengths[campaign] - 1)
        for start in range(0, values.shape[1], _SLICE_SIZE):
            chunk, own = (
                values[campaign, start : start + _SLICE_SIZE],
                own_pool[pool_indices[start // _SLICE_SIZE, campaign] :],
            )
            shared, chunk_positions = shared_factors[start:], positions[start:]
            for index in range(chunk.size):
                is_targeted = np.uint16(chunk_positions[index] - arc_start) <= arc_end
                value = rate * shared[index] * own[index]
                chunk[index] = value if is_targeted else np.float32(0)
