"""The campaigns of a marketplace scenario, and the markets in which they bid: today's, the launch and the tests.

Generated campaigns are fitted to today's market. Their bid factors are drawn first. A budget-bound campaign then gets
the budget that its factor spends on an average day, and a higher conversion value; any other gets that factor as its
value, and a larger budget. So the drawn factors are an equilibrium, in which `bound_share` of spend is budget-bound.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Array, Bools, Floats
from slatelab.engine.environments.auctions.campaign import (
    MINUTES_PER_DAY,
    Schedule,
    build_schedule,
    compute_step_edges,
)
from slatelab.engine.environments.auctions.market import get_thousands_per_auction
from slatelab.engine.environments.auctions.population import Campaigns, sample_values
from slatelab.engine.environments.auctions.position_auction import (
    AUCTION_RULES,
    MECHANISM_DTYPE,
    Auctioneer,
    create_auctioneer,
)
from slatelab.engine.policies.pacing.controllers import CONTROLLER_NAMES, CustomController, validate_custom_controllers
from slatelab.engine.policies.pacing.equilibrium import compute_unconstrained_spend, solve_pacing_equilibrium
from slatelab.engine.policies.pacing.market_rollout import CUSTOM_INDEX, Market
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.marketplace import MarketplaceScenario, MarketRules
from slatelab.scenarios.pacing import PacingScenario

_AVERAGE_DAY_AUCTIONS = 50_000
_RATE_SIGMA, _BID_SIGMA = 0.5, 0.2  # Of the logs of campaigns' conversion rates, and of their mean bids.
_REACH_RANGE = (0.4, 1.6)  # As multiples of the setting `reach`.
_PACING_MULTIPLIER_RANGE = (0.4, 0.8)  # Bid factor / conversion value of a budget-bound campaign.
_BUDGET_USE_RANGE = (0.25, 0.6)  # Spend / budget of any other.
_MIN_SPEND_SHARE = 1e-4  # Of `cpm` × requests. It sizes the budget of a campaign that wins next to nothing.
_TRAFFIC_SETTINGS = ("impressions", "auctions", "traffic", "traffic_noise", "forecast_error")


class Markets(NamedTuple):
    """The markets that run on each day's auctions."""

    control: Market
    launch: Market
    user_split: Market  # Two arms, which share budgets.
    split_control: Market  # The two halves of a budget split.
    split_treatment: Market


@dataclass(frozen=True)
class MarketplaceModel:
    """The inputs that all batches share."""

    scenario: MarketplaceScenario
    traffic_scenario: PacingScenario  # Auctions arrive as they do in the pacing study.
    schedule: Schedule
    campaigns: Campaigns
    markets: Markets
    treatment_pacer: str
    custom_controller: CustomController | None  # The function of `treatment_pacer`, if it is a user's.


class _AverageDay(NamedTuple):
    auctioneer: Auctioneer
    values: Floats  # (campaigns, auctions)
    thousands: float  # Of impressions in each of its auctions.


def prepare_model(
    scenario: MarketplaceScenario, context: ExecutionContext, controllers: object = None
) -> MarketplaceModel:
    """Generate the campaigns of `scenario`, and set up each market. `controllers` may name a user's new pacer."""
    custom_controllers, treatment = validate_custom_controllers(controllers), scenario.treatment_rules
    if len(custom_controllers) + (scenario.pacer != "current") > 1:
        raise InputError("A marketplace takes one new pacer: the setting 'pacer', or one function in 'controllers'.")
    treatment = treatment._replace(pacer=next(iter(custom_controllers), treatment.pacer))
    traffic_scenario = PacingScenario.model_construct(**{name: getattr(scenario, name) for name in _TRAFFIC_SETTINGS})
    schedule = build_schedule(compute_step_edges(MINUTES_PER_DAY, scenario.interval), np.array(scenario.traffic), 0)
    campaigns, bid_factors, average_day = _generate_campaigns(scenario)
    if scenario.custom_campaigns:
        for index, row in enumerate(scenario.custom_campaigns):
            campaigns.budgets[index], campaigns.conversion_rates[index] = row.budget, row.conversions
            campaigns.audience_starts[index], campaigns.reaches[index] = row.audience, row.reach
            campaigns.conversion_values[index] = bid_factors[index] = row.value
        average_day = _sample_average_day(scenario, campaigns)

    def build_market(*arms: MarketRules) -> Market:
        pacers = list(dict.fromkeys(rules.pacer for rules in arms))
        initial_factors = bid_factors
        if {"fixed", "pid", *custom_controllers} & set(pacers):  # The other controllers need no starting point.
            initial_factors = solve_pacing_equilibrium(
                average_day.auctioneer, _build_mechanisms(average_day.thousands, *arms), average_day.values,
                campaigns.budgets, campaigns.conversion_values, bid_factors,
            )  # fmt: skip
        indices = [CUSTOM_INDEX if pacer in custom_controllers else CONTROLLER_NAMES.index(pacer) for pacer in pacers]
        return Market(
            _build_mechanisms(get_thousands_per_auction(traffic_scenario), *arms),
            np.array([[index] * scenario.campaigns for index in indices]),
            campaigns.budgets,
            campaigns.conversion_values,
            initial_factors,
            (scenario.kp, scenario.ki, scenario.kd),
            is_halved=len(arms) > 1,
        )

    control, launch = build_market(scenario.control_rules), build_market(treatment)
    halves = (market._replace(budgets=market.budgets / 2, is_halved=True) for market in (control, launch))
    markets = Markets(control, launch, build_market(scenario.control_rules, treatment), *halves)
    custom_controller = custom_controllers.get(treatment.pacer)
    return MarketplaceModel(
        scenario, traffic_scenario, schedule, campaigns, markets, treatment.pacer, custom_controller
    )


def _build_mechanisms(thousands: float, *arms: MarketRules) -> Array:
    """The mechanisms of `arms`, for auctions of so many `thousands` of impressions."""
    records = [(AUCTION_RULES.index(rules.auction), rules.reserve * thousands, rules.bid_multiplier) for rules in arms]
    return np.array(records, MECHANISM_DTYPE)


def _sample_average_day(scenario: MarketplaceScenario, campaigns: Campaigns) -> _AverageDay:
    thousands = 1000 * scenario.impressions / _AVERAGE_DAY_AUCTIONS
    values = np.empty((scenario.campaigns, _AVERAGE_DAY_AUCTIONS), np.float32)
    sample_values(
        scenario, campaigns, thousands, Batch(scenario.campaign_seed, "average day", 0, 1).create_rng(), values
    )
    return _AverageDay(create_auctioneer(scenario.slots, scenario.slot_decay), values, thousands)


def _generate_campaigns(scenario: MarketplaceScenario) -> tuple[Campaigns, Floats, _AverageDay]:
    """The campaigns, their equilibrium bid factors under today's rules, and the day to which they are fitted."""
    batch, count = Batch(scenario.campaign_seed, "campaigns", 0, 1), scenario.campaigns
    rate_noise, bid_noise = batch.create_rng(0).standard_normal((count, 2)).T
    lows, highs = zip((0, 1), _REACH_RANGE, _PACING_MULTIPLIER_RANGE, _BUDGET_USE_RANGE, strict=True)
    starts, reaches, multipliers, budget_use = batch.create_rng(1).uniform(lows, highs, (count, 4)).T
    rates = scenario.conversions * np.exp(_RATE_SIGMA * rate_noise - _RATE_SIGMA**2 / 2)
    bid_factors = scenario.cpm * np.exp(_BID_SIGMA * bid_noise) / rates
    campaigns = Campaigns(np.zeros(count), bid_factors, rates, starts, np.minimum(scenario.reach * reaches, 1))
    day, market_size = _sample_average_day(scenario, campaigns), 1000 * scenario.impressions * scenario.cpm

    def compute_spend(factors: Floats, rules: MarketRules) -> Floats:
        return compute_unconstrained_spend(day.auctioneer, _build_mechanisms(day.thousands, rules), day.values, factors)

    revenue = compute_spend(bid_factors, scenario.control_rules._replace(reserve=0.0)).sum()
    if revenue > _MIN_SPEND_SHARE * market_size:  # Campaigns that never meet pay nothing, whatever they bid.
        bid_factors = bid_factors * market_size / revenue
    spend = np.maximum(compute_spend(bid_factors, scenario.control_rules), _MIN_SPEND_SHARE * market_size)
    is_bound = _select_share(spend, scenario.bound_share)
    budgets = np.where(is_bound, spend, spend / budget_use)
    conversion_values = np.where(is_bound, bid_factors / multipliers, bid_factors)
    return campaigns._replace(budgets=budgets, conversion_values=conversion_values), bid_factors, day


def _select_share(weights: Floats, share: float) -> Bools:
    """Select each of `weights` in turn if that brings the selected total closer to `share` of their sum."""
    is_selected, shortfall = np.zeros(len(weights), bool), share * weights.sum()
    for index, weight in enumerate(weights):
        is_selected[index] = weight < 2 * shortfall
        shortfall -= weight * is_selected[index]
    return is_selected
