"""The rollout of one day in a marketplace, where a controller paces every campaign.

A market has one arm, or the two arms of a test whose campaigns share their budgets. Within a step, auctions count as
simultaneous: when a budget runs out partway through, that fraction of the step is booked, and the rest of it is cleared
again without that campaign.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.environments.auctions.campaign import (
    CampaignConfig,
    Schedule,
    compile_step_helper,
    compile_step_kernel,
)
from slatelab.engine.environments.auctions.population import MarketDay
from slatelab.engine.environments.auctions.position_auction import (
    CHEAP_SPEND,
    OFFERED,
    SPEND,
    TOTALS_SHAPE,
    VALUE,
    WINS,
    Auctioneer,
    clear_position_auctions,
)
from slatelab.engine.policies.pacing.controllers import (
    CONTROLLER_STATE_DTYPE,
    CustomController,
    apply_builtin_controller,
    apply_custom_controller,
)
from slatelab.engine.policies.pacing.rollout import Trajectories

CUSTOM_INDEX = -1  # The controller index that stands for a user's controller.


class Market(NamedTuple):
    """The arms that draw on one set of budgets, and the controllers that pace them."""

    mechanisms: Array  # (arms,) of MECHANISM_DTYPE.
    # (pacers, campaigns): indices into CONTROLLER_NAMES, for all arms or for each. Each sees its campaign's total.
    controller_indices: Ints
    budgets: Floats  # (campaigns,)
    max_bid_factors: Floats  # (campaigns,)
    initial_bid_factors: Floats  # (campaigns,): where `fixed` and `pid` start.
    pid_gains: tuple[float, float, float]
    is_halved: bool = False  # Whether each arm has half the traffic. They get the same half, as common random numbers.


class MarketOutcome(NamedTuple):
    """What each campaign bought in one day."""

    spend: Floats  # (arms, campaigns)
    value: Floats  # (arms, campaigns)
    histories: Array  # (pacers, campaigns, steps) of STEP_DTYPE. λ is infinite once the budget has run out.


class _Workspace(NamedTuple):
    controller_states: Array  # (pacers, campaigns) of CONTROLLER_STATE_DTYPE.
    bid_factors: Floats  # (pacers, campaigns)
    entry_rates: Floats  # (pacers, campaigns)
    totals: Floats  # (arms, *TOTALS_SHAPE)


def roll_out_market(
    market: Market,
    day: MarketDay,
    schedule: Schedule,
    auctioneer: Auctioneer,
    custom_controller: CustomController | None = None,
) -> MarketOutcome:
    """Run `market` on the auctions of `day`, with the steps of `schedule` and the slots of `auctioneer`.

    `custom_controller` paces the campaigns whose controller index is CUSTOM_INDEX.
    """
    shape, arm_count = market.controller_indices.shape, len(market.mechanisms)
    histories, states = Trajectories.create_empty(shape, schedule)
    outcome = MarketOutcome(np.zeros((arm_count, shape[1])), np.zeros((arm_count, shape[1])), histories)
    totals = np.zeros((arm_count, *TOTALS_SHAPE))
    workspace = _Workspace(np.zeros(shape, CONTROLLER_STATE_DTYPE), np.zeros(shape), np.zeros(shape), totals)
    states, step_count = states[0, :, 0], histories.shape[-1]
    arguments = market, day, schedule, auctioneer, states, workspace, outcome
    if custom_controller is None or CUSTOM_INDEX not in market.controller_indices:
        _roll_out_steps(*arguments, 0, step_count)
        return outcome
    bidders: list[tuple[CampaignConfig, Array, Any, dict[str, Any]]] = [
        (_build_config(market, campaign), histories[pacer, campaign], states[campaign], {})
        for pacer, campaign in np.argwhere(market.controller_indices == CUSTOM_INDEX)
    ]
    for step in range(step_count):
        for config, history, state, memory in bidders:
            apply_custom_controller(custom_controller, config, schedule, history, step, state, memory)
        _roll_out_steps(*arguments, step, step + 1)
    return outcome


@compile_step_helper()
def _build_config(market: Market, campaign: int) -> CampaignConfig:
    """Kernels cannot use the defaults of a named tuple, so every field is given."""
    return CampaignConfig(
        budget=market.budgets[campaign], cpa_cap=math.inf, delay=0.0, is_divisible=True,
        max_bid_factor=market.max_bid_factors[campaign], initial_shadow_price=1 / market.initial_bid_factors[campaign],
        initial_cap_price=0.0, first_bidding_step=0, cold_start=1.0, pid_gains=market.pid_gains,
    )  # fmt: skip


@compile_step_kernel()
def _roll_out_steps(
    market: Market,
    day: MarketDay,
    schedule: Schedule,
    auctioneer: Auctioneer,
    states: Array,
    workspace: _Workspace,
    outcome: MarketOutcome,
    first_step: int,
    stop_step: int,
) -> None:
    for step in range(first_step, stop_step):
        start, stop = day.offsets[step], day.offsets[step + 1]
        if market.is_halved:
            stop = start + stop // 2 - start // 2
        _apply_controllers(market, schedule, step, stop - start, states, workspace, outcome.histories)
        remaining_share = 1.0
        while remaining_share > 0:
            for arm in range(market.mechanisms.size):
                pacer = arm % workspace.bid_factors.shape[0]
                clear_position_auctions(
                    auctioneer, market.mechanisms[arm], day.values, start, stop,
                    workspace.bid_factors[pacer], workspace.entry_rates[pacer], workspace.totals[arm],
                )  # fmt: skip
            share, exhausted = _find_first_exhaustion(market.budgets, states, workspace.totals, remaining_share)
            _book_totals(workspace.totals, share, step, states, outcome)
            remaining_share -= share
            if exhausted >= 0:
                states[exhausted]["exhausted_minute"] = schedule.minutes[step]
                workspace.bid_factors[:, exhausted] = 0


@compile_step_helper()
def _apply_controllers(
    market: Market,
    schedule: Schedule,
    step: int,
    auction_count: int,
    states: Array,
    workspace: _Workspace,
    histories: Array,
) -> None:
    """Set every campaign's bid factor and entry rate for `step`, which has `auction_count` auctions in each arm."""
    for campaign in range(states.size):
        state, config = states[campaign], _build_config(market, campaign)
        for pacer in range(histories.shape[0]):
            history, controller_state = histories[pacer, campaign], workspace.controller_states[pacer, campaign]
            row, index = history[step], market.controller_indices[pacer, campaign]
            if state["exhausted_minute"] < math.inf:
                row["shadow_price"] = math.inf
            elif index != CUSTOM_INDEX:
                apply_builtin_controller(index, config, schedule, history, step, state, controller_state)
            # Controllers learn from their history, so it must hold the bid that was placed.
            row["shadow_price"] = max(row["shadow_price"], 1 / config.max_bid_factor)
            row["auctions"] = auction_count * market.mechanisms.size
            workspace.bid_factors[pacer, campaign] = 1 / row["shadow_price"]
            workspace.entry_rates[pacer, campaign] = row["entry"]


@compile_step_helper()
def _find_first_exhaustion(budgets: Floats, states: Array, totals: Floats, max_share: float) -> tuple[float, int]:
    """The share of `totals` at which a budget runs out, and that campaign's index; or `max_share` and −1."""
    share, exhausted = max_share, -1
    for campaign in range(states.size):
        spend = 0.0
        for arm in range(totals.shape[0]):
            spend += totals[arm, campaign, SPEND]
        remaining_budget = max(budgets[campaign] - states[campaign]["reported_spend"], 0.0)
        if share * spend > remaining_budget:
            share, exhausted = min(remaining_budget / spend, share), campaign
    return share, exhausted


@compile_step_helper()
def _book_totals(totals: Floats, share: float, step: int, states: Array, outcome: MarketOutcome) -> None:
    """Add `share` of every arm's `totals` to `outcome`, and report it to the campaigns' controllers."""
    for arm in range(totals.shape[0]):
        for campaign in range(states.size):
            spend, value = share * totals[arm, campaign, SPEND], share * totals[arm, campaign, VALUE]
            outcome.spend[arm, campaign] += spend
            outcome.value[arm, campaign] += value
            states[campaign]["reported_spend"] += spend
            states[campaign]["reported_value"] += value
            for pacer in range(outcome.histories.shape[0]):
                row = outcome.histories[pacer, campaign, step]
                row["spend"] += spend
                row["value"] += value
                row["offered"] += share * totals[arm, campaign, OFFERED]
                row["wins"] += share * totals[arm, campaign, WINS]
                row["cheap_spend"] += share * totals[arm, campaign, CHEAP_SPEND]
