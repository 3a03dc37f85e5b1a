"""Auctions of one or several slots among many campaigns, under first price, second price or generalized second price.

Bids b₁ ≥ b₂ ≥ … are for the top slot, and the reserve stands in for every bid below it. Slot s brings the share wₛ of
the top slot's value, and its winner pays

    first price                  wₛ bₛ
    generalized second price     wₛ bₛ₊₁
    second price (VCG)           Σ (wₜ − wₜ₊₁) bₜ₊₁ over the slots t ≥ s

A bid is ranked as one int32 key: the bits of its float32, with the campaign's index in the lowest byte. Ranking then
needs only integer minima and maxima, which vectorize. It changes a bid by at most 3 parts in 100,000.
"""

from typing import NamedTuple, get_args

import numpy as np

from slatelab.engine.arrays import Array, Floats
from slatelab.engine.environments.auctions.campaign import (
    CHEAP_BID_RATIO,
    Record,
    compile_step_helper,
    compile_step_kernel,
    create_record_dtype,
)
from slatelab.scenarios.marketplace import AuctionRule

AUCTION_RULES: tuple[str, ...] = get_args(AuctionRule)
_FIRST_PRICE, _SECOND_PRICE = map(AUCTION_RULES.index, ("first", "second"))

# `rule` is an index into AUCTION_RULES, and `reserve` is the price of one auction's top slot.
MECHANISM_DTYPE = create_record_dtype("rule", "reserve", "bid_multiplier")
# The columns of an array of totals. They mean what the fields of STEP_DTYPE do.
OFFERED, WINS, VALUE, SPEND, CHEAP_SPEND = range(5)
TOTALS_SHAPE = (256, 5)  # A row for each index that a key can hold.

_INDEX_MASK = _UNSOLD = 255  # The reserve's key has the highest index.
_MIN_RESERVE = 1e-30  # Stands in for no reserve, and keeps keys clear of subnormal floats, which are slow.
_CHUNK_SIZE = 1024  # Auctions at a time, so that the workspace stays in the CPU cache.
_HASH_MULTIPLIER = 0x9E3779B1  # The prime next to 2³² / the golden ratio.


class Auctioneer(NamedTuple):
    """The slots of a market, and the workspace in which its auctions are cleared."""

    slot_weights: Floats  # (slots + 1,) float32: wₛ, then 0.
    keys: Array  # (slots + 2, chunk) int32: the highest keys in descending order, then those still to be ranked.
    bids: Floats  # The same memory as float32.
    prices: Floats  # (slots + 2, chunk) float32: each slot's price, then zeros, then the prices at a lower bid.


def create_auctioneer(slot_count: int, slot_decay: float) -> Auctioneer:
    """An auctioneer of `slot_count` slots, each worth `slot_decay` times the one above."""
    weights = np.append(slot_decay ** np.arange(slot_count), 0).astype(np.float32)
    keys = np.zeros((slot_count + 2, _CHUNK_SIZE), np.int32)
    return Auctioneer(weights, keys, keys.view(np.float32), np.zeros(keys.shape, np.float32))


@compile_step_kernel()
def clear_position_auctions(
    auctioneer: Auctioneer,
    mechanism: Record,
    values: Floats,
    start: int,
    stop: int,
    bid_factors: Floats,
    entry_rates: Floats,
    totals: Floats,
) -> None:
    """Clear the auctions from `start` up to `stop`, without regard to budgets.

    Args:
        mechanism: A MECHANISM_DTYPE record.
        values: (campaigns, auctions) float32: the conversions that the top slot would bring, or 0 if not targeted.
        bid_factors: (campaigns,): bid / value, before the mechanism's multiplier.
        entry_rates: (campaigns,): the fraction of auctions that each campaign enters.
        totals: Of TOTALS_SHAPE. The first rows are overwritten with each campaign's outcome.
    """
    campaign_count, slot_count = values.shape[0], auctioneer.slot_weights.size - 1
    reserve_key = np.float32(max(mechanism["reserve"], _MIN_RESERVE)).view(np.int32) | _UNSOLD
    totals[:campaign_count] = 0
    for chunk_start in range(start, stop, _CHUNK_SIZE):
        count = min(_CHUNK_SIZE, stop - chunk_start)
        for rank in range(slot_count + 1):
            auctioneer.keys[rank, :count] = reserve_key
        for campaign in range(campaign_count):
            factor = np.float32(bid_factors[campaign] * mechanism["bid_multiplier"])
            chunk = values[campaign, chunk_start : chunk_start + count]
            offered = _insert_bids(auctioneer.keys, chunk, factor, entry_rates[campaign], campaign, chunk_start)
            totals[campaign, OFFERED] += offered
        for slot in range(slot_count - 1, -1, -1):
            _price_slot(auctioneer, int(mechanism["rule"]), slot, count)
            _accumulate_slot(auctioneer, slot, count, totals)
    for campaign in range(campaign_count):
        if totals[campaign, WINS] > 0:  # VALUE holds the winning bids so far.
            totals[campaign, VALUE] /= bid_factors[campaign] * mechanism["bid_multiplier"]
        if totals[campaign, SPEND] < 2 * _MIN_RESERVE * totals[campaign, WINS]:
            totals[campaign, SPEND] = totals[campaign, CHEAP_SPEND] = 0


@compile_step_helper(fastmath={"reassoc"})
def _insert_bids(
    keys: Array, values: Floats, factor: np.float32, entry_rate: float, campaign: int, offset: int
) -> float:
    """Insert the bids `factor` × `values` of `campaign` into the ranked `keys`, and return the sum of `values`."""
    first, second, pending = keys[0], keys[1], keys[-1]
    index_bits, offered = np.int32(campaign), np.float32(0)
    is_throttled, threshold = entry_rate < 1, np.uint32(min(entry_rate * 2.0**32, 2.0**32 - 1))
    for index in range(values.size):
        offered += values[index]
        key = np.int32(np.float32(values[index] * factor).view(np.int32) & ~_INDEX_MASK | index_bits)
        if is_throttled and _hash_integer((offset + index) << 8 | campaign) >= threshold:
            key = np.int32(0)
        first[index], key = max(first[index], key), min(first[index], key)
        second[index], pending[index] = max(second[index], key), min(second[index], key)
    for rank in range(2, keys.shape[0] - 1):
        ranked = keys[rank]
        for index in range(values.size):
            ranked[index], pending[index] = max(ranked[index], pending[index]), min(ranked[index], pending[index])
    return float(offered)


@compile_step_helper(inline="always")
def _hash_integer(number: int) -> np.uint32:
    """A uniform draw that depends on `number` alone, so that every market throttles with the same draws."""
    bits = np.uint32(number)
    for _ in range(3):
        bits = np.uint32(np.uint32(bits ^ bits >> 15) * _HASH_MULTIPLIER)
    return bits


@compile_step_helper()
def _price_slot(auctioneer: Auctioneer, rule: int, slot: int, count: int) -> None:
    """Price `slot`, whose lower slots must be priced, and find what its winner would pay at a lower bid."""
    weights, bids, prices = auctioneer.slot_weights, auctioneer.bids, auctioneer.prices
    slot_bids, slot_prices, cheap_prices, ratio = bids[slot], prices[slot], prices[-1], np.float32(CHEAP_BID_RATIO)
    paid_bids, lower_prices = bids[slot if rule == _FIRST_PRICE else slot + 1], prices[slot + 1]
    lower_share = np.float32(rule == _SECOND_PRICE)
    weight = weights[slot] - lower_share * weights[slot + 1]
    for index in range(count):
        slot_prices[index] = weight * paid_bids[index] + lower_share * lower_prices[index]
        cheap_prices[index] = 0
    for lower_slot in range(weights.size - 2, slot - 1, -1):
        rival_bids, lower_prices, lower_weight = bids[lower_slot + 1], prices[lower_slot], weights[lower_slot]
        for index in range(count):
            cheap_bid, price, fallback = ratio * slot_bids[index], lower_prices[index], cheap_prices[index]
            price = lower_weight * cheap_bid if rule == _FIRST_PRICE else price
            cheap_prices[index] = price if cheap_bid >= rival_bids[index] else fallback


@compile_step_helper()
def _accumulate_slot(auctioneer: Auctioneer, slot: int, count: int, totals: Floats) -> None:
    keys, bids, weight = auctioneer.keys[slot], auctioneer.bids[slot], auctioneer.slot_weights[slot]
    prices, cheap_prices = auctioneer.prices[slot], auctioneer.prices[-1]
    for index in range(count):
        winner = keys[index] & _INDEX_MASK
        totals[winner, WINS] += 1
        totals[winner, VALUE] += weight * bids[index]
        totals[winner, SPEND] += prices[index]
        totals[winner, CHEAP_SPEND] += cheap_prices[index]
