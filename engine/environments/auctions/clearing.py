"""Clearing of one step's auctions, with the budget stop and the cap stop that apply to every controller.

The budget stop ends bidding `delay` minutes after spend reaches the budget. The cap stop lowers a bid to the most that
the cap C allows, C v + (C V − S), for the reported value V and spend S. Wins that violate either constraint are paid
for, but their value is not counted.
"""

import math

import numpy as np

from slatelab.engine.arrays import Array, Bools, Floats
from slatelab.engine.environments.auctions.campaign import (
    CHEAP_BID_RATIO,
    Auctions,
    CampaignConfig,
    Record,
    Schedule,
    compile_step_helper,
    compile_step_kernel,
)
from slatelab.engine.environments.auctions.shading import (
    ShadingState,
    accumulate_outcomes,
    find_value_bin,
    refit_win_model,
    update_bid_factors,
)

SUM_BLOCK_SIZE = 256  # The relative error of `sum_wins` is at most this many times half the machine epsilon.
_GOLDEN_RATIO_FRACTION = (math.sqrt(5) - 1) / 2  # Its multiples modulo 1 are the low-discrepancy draws for throttling.


@compile_step_kernel()
def clear_auctions(
    auctions: Auctions,
    config: CampaignConfig,
    schedule: Schedule,
    history: Record,
    step: int,
    state: Record,
    shading: ShadingState | None,
    allocation: Floats | None,
    is_first_price: Bools | None = None,
) -> None:
    """Bid in the auctions of `step`, record the outcome, and apply the reports that are due before the next step.

    A step that spans several parts of a flight takes one call for each, in order.

    Args:
        history: (steps,) of STEP_DTYPE. Row `step` holds the controller's action, and receives the outcome.
        state: A BIDDER_STATE_DTYPE record, updated in place.
        shading: The bid shading of first-price auctions, or None for second-price auctions.
        allocation: (auctions,), or None. It receives the fraction of each auction that was won and counts.
        is_first_price: (auctions,), if `shading` applies to only some of them.
    """
    row, first_index = history[step], auctions.first_index
    step_start, step_end = auctions.offsets[step] - first_index, auctions.offsets[step + 1] - first_index
    start, end = max(step_start, 0), min(step_end, auctions.value.size)
    values, prices = auctions.value[start:end], auctions.price[start:end]
    row["auctions"] += values.size
    if values.size and schedule.minutes[step] < state["stop_minute"]:
        bid_factor = min(1 / max(row["shadow_price"], row["cap_price"]), config.max_bid_factor)
        offered_value, win_count, won_value, spend, cheap_spend = sum_wins(values, prices, bid_factor)
        row["offered"] += offered_value
        is_vectorizable = shading is None and allocation is None and row["entry"] == 1 and config.cpa_cap == math.inf
        if is_vectorizable and state["spend"] + spend < config.budget:
            row["wins"] += win_count
            row["value"] += won_value
            row["spend"] += spend
            row["cheap_spend"] += cheap_spend
            state["spend"] = state["counted_spend"] = state["spend"] + spend
            state["value"] = state["counted_value"] = state["value"] + won_value
        elif bid_factor > 0:
            if shading is not None:
                update_bid_factors(shading, bid_factor, _find_first_positive(values))
            _clear_sequentially(
                auctions,
                start,
                end,
                bid_factor,
                config,
                schedule,
                step,
                row,
                state,
                shading,
                allocation,
                is_first_price,
            )
            if shading is not None:
                accumulate_outcomes(shading, step)
    if end < step_end:
        return

    for due_step in range(int(state["reported_steps"]), schedule.reported_steps[min(step + 1, history.size - 1)]):
        state["reported_steps"] += 1
        state["reported_spend"] += history[due_step]["spend"]
        state["reported_value"] += history[due_step]["value"]
        if shading is not None:
            refit_win_model(shading, due_step, schedule.minutes[due_step + 1] - schedule.minutes[due_step])


@compile_step_helper(inline="always")
def _find_first_positive(values: Array) -> float:
    for value in values:
        if value > 0:
            return float(value)
    return math.nan


@compile_step_helper(fastmath={"reassoc"}, forceinline=True)
def sum_wins(values: Array, prices: Array, bid_factor: float) -> tuple[float, int, float, float, float]:
    """The totals `offered`, `wins`, `value`, `spend` and `cheap_spend` in second-price auctions, if no stop applies.

    Blocks are summed in the precision of `values` and `prices`, so that single precision fills twice the vector lanes.
    """
    factor, cheap_factor = values.dtype.type(bid_factor), values.dtype.type(CHEAP_BID_RATIO * bid_factor)
    zero = values.dtype.type(0)
    offered_value, win_count, won_value, spend, cheap_spend = 0.0, 0, 0.0, 0.0, 0.0
    for start in range(0, values.size, SUM_BLOCK_SIZE):
        block_values, block_prices = values[start : start + SUM_BLOCK_SIZE], prices[start:]
        block_wins, block_offered, block_value, block_spend, block_cheap_spend = np.int32(0), zero, zero, zero, zero
        for index in range(block_values.size):
            value, price = block_values[index], block_prices[index]
            is_won = (price <= factor * value) & (value > zero)
            block_offered += value
            block_wins = np.int32(block_wins + is_won)
            block_value += value if is_won else zero
            block_spend += price if is_won else zero
            block_cheap_spend += price if price <= cheap_factor * value else zero
        offered_value += block_offered
        win_count += int(block_wins)
        won_value += block_value
        spend += block_spend
        cheap_spend += block_cheap_spend
    return offered_value, win_count, won_value, spend, cheap_spend


@compile_step_helper()
def _clear_sequentially(
    auctions: Auctions,
    start: int,
    end: int,
    bid_factor: float,
    config: CampaignConfig,
    schedule: Schedule,
    step: int,
    row: Record,
    state: Record,
    shading: ShadingState | None,
    allocation: Floats | None,
    is_first_price: Bools | None,
) -> None:
    """Clear `auctions` from `start` up to `end`. Those of the whole `step` are evenly spaced in time."""
    values, prices, offset = auctions.value[start:end], auctions.price[start:end], auctions.first_index + start
    start_minute, cleared_count = schedule.minutes[step], offset - auctions.offsets[step]
    is_delayed, is_capped, entry_rate = config.delay > 0, config.cpa_cap < math.inf, row["entry"]
    spacing = (schedule.minutes[step + 1] - start_minute) / (auctions.offsets[step + 1] - auctions.offsets[step])
    for index in range(values.size):
        value, price = np.float64(values[index]), np.float64(prices[index])
        minute = start_minute + (cleared_count + index + 0.5) * spacing
        if minute >= state["stop_minute"]:
            break
        draw = (offset + index) * _GOLDEN_RATIO_FRACTION
        if value == 0 or draw - math.floor(draw) >= entry_rate:
            continue
        is_shaded, shaded_factor = shading is not None, bid_factor
        if is_first_price is not None:
            is_shaded = is_first_price[start + index]
        if shading is not None:
            value_bin, side = find_value_bin(value, shading.origin[0]), (cleared_count + index) % 2
            shaded_factor = shading.bid_factors[value_bin, side] if is_shaded else bid_factor
        bid = shaded_factor * value
        if is_capped:
            observed_value = state["reported_value"] if is_delayed else state["value"]
            observed_spend = state["reported_spend"] if is_delayed else state["spend"]
            bid = min(bid, config.cpa_cap * value + max(config.cpa_cap * observed_value - observed_spend, 0.0))
        if shading is not None:
            shading.counts[value_bin, side, int(price <= bid)] += is_shaded
        if price > bid:
            continue

        cost = bid if is_shaded else price
        if state["spend"] + cost >= config.budget and state["exhausted_minute"] == math.inf:
            state["exhausted_minute"] = minute
            if is_delayed or config.is_divisible:  # Otherwise the remaining budget may still buy a cheaper auction.
                state["stop_minute"] = minute + config.delay
        counted_fraction = _compute_feasible_fraction(value, cost, config, state)
        state["counted_spend"] = min(state["counted_spend"] + counted_fraction * cost, config.budget)
        state["counted_value"] += counted_fraction * value
        if allocation is not None:
            allocation[start + index] = counted_fraction
        fraction = 1.0 if is_delayed else counted_fraction
        state["spend"] = state["spend"] + cost if is_delayed else state["counted_spend"]
        state["value"] += fraction * value
        row["wins"] += fraction
        row["value"] += fraction * value
        row["spend"] += fraction * cost
        if is_capped:
            unshaded_bid = bid * bid_factor / shaded_factor if is_shaded else bid
            row["bids"] += fraction * unshaded_bid
        # A first-price win does not reveal the price to beat, so there spend is assumed to grow as k².
        cheap_fraction = CHEAP_BID_RATIO**2 if is_shaded else int(price <= CHEAP_BID_RATIO * bid)
        row["cheap_spend"] += fraction * cost * cheap_fraction


@compile_step_helper(inline="always")
def _compute_feasible_fraction(value: float, cost: float, config: CampaignConfig, state: Record) -> float:
    if config.delay > 0 and state["counted_spend"] + cost > config.cpa_cap * (state["counted_value"] + value):
        return 0.0
    remaining_budget: float = config.budget - state["counted_spend"]
    return 1.0 if cost <= remaining_budget else remaining_budget / cost if config.is_divisible else 0.0
