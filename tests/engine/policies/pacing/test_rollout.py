"""Auction clearing, the budget and cap stops, and the information that controllers receive."""

import numpy as np
import pytest
from scipy.special import ndtr

from slatelab.engine.environments.auctions.campaign import Auctions, CampaignConfig, build_schedule, compute_step_edges
from slatelab.engine.policies.pacing.controllers import CONTROLLER_NAMES
from slatelab.engine.policies.pacing.rollout import FlightSimulator, Trajectories


def roll_out(name, value, price, config, first_price=False, **custom_controllers):
    """The history and the final state of the controller `name`, for auctions spread evenly over a day."""
    schedule = build_schedule(compute_step_edges(1440, 15), np.ones(24), config.delay)
    offsets = np.rint(schedule.minutes / 1440 * len(value)).astype(int)
    history, state = Trajectories.create_empty((), schedule)
    auctions = Auctions(np.asarray(value, np.float32), np.asarray(price, np.float32), offsets)
    FlightSimulator(schedule, first_price, custom_controllers).roll_out(name, auctions, config, history, state)
    return history, state[0]


@pytest.fixture(scope="module")
def market():
    normal = np.random.default_rng(0).standard_normal((2, 96_000))
    return np.exp(normal[0]), np.exp(0.35 * normal[0] + 0.6 * normal[1])


def test_second_price_win_pays_price_to_beat():
    _, state = roll_out("fixed", [4, 1, 6, 2], [2, 1, 1, 3], CampaignConfig(100.0, initial_shadow_price=2.0))
    assert (state["value"], state["spend"]) == (10, 3)


@pytest.mark.parametrize(("divisible", "value", "spend"), [(True, 1.4, 7), (False, 2, 6)])
def test_remaining_budget_buys_fraction_only_if_divisible(divisible, value, spend):
    _, state = roll_out("asap", [1, 1, 1], [5, 5, 1], CampaignConfig(7.0, is_divisible=divisible))
    assert (state["value"], state["spend"]) == pytest.approx((value, spend))


def test_delayed_stop_overspends_and_excess_value_is_not_counted():
    _, state = roll_out("asap", np.ones(1440), np.ones(1440), CampaignConfig(100.0, delay=50.0))
    assert (state["spend"], state["counted_value"]) == (pytest.approx(150, abs=1), 100)


@pytest.mark.parametrize("name", CONTROLLER_NAMES)
def test_cap_holds_without_delay(name, market):
    _, state = roll_out(name, *market, CampaignConfig(30_000.0, cpa_cap=0.3, initial_cap_price=1.0))
    assert 0 < state["spend"] <= 0.3 * state["value"] * (1 + 1e-9)


@pytest.mark.parametrize("name", CONTROLLER_NAMES)
def test_controller_ignores_future_and_unreported_outcomes(name, market):
    value, price = market
    is_afternoon = np.arange(len(value)) >= len(value) // 2
    config = CampaignConfig(60_000.0, delay=60.0, pid_gains=(8.0, 30.0, 0.1))
    before, after = (roll_out(name, value, price * (1 + rise * is_afternoon), config)[0] for rise in (0, 1))
    action_fields, unaffected_steps = (
        ["shadow_price", "entry"],
        5 + 48 + 5,
    )  # Steps up to noon, and those begun by 13:00.
    assert before[action_fields][:unaffected_steps].tolist() == after[action_fields][:unaffected_steps].tolist()
    assert (before[action_fields][unaffected_steps] != after[action_fields][unaffected_steps]) == (
        name in ("throttle", "pid", "adaptive")
    )


def test_adaptive_ignores_prices_of_lost_auctions(market):
    value, price = market
    history, _ = roll_out("adaptive", value, price, CampaignConfig(15_000.0))
    never_won = price > 1.01 * value / history["shadow_price"].min()
    assert never_won.mean() > 0.2
    assert (
        roll_out("adaptive", value, price * (1 + 9 * never_won), CampaignConfig(15_000.0))[0].tolist()
        == history.tolist()
    )


@pytest.mark.parametrize("first_price", [False, True])
def test_adaptive_is_invariant_to_units(first_price, market):
    value, price = market
    _, unscaled = roll_out("adaptive", value, price, CampaignConfig(15_000.0), first_price)
    _, scaled = roll_out("adaptive", value / 2**12, price * 2**9, CampaignConfig(15_000.0 * 2**9), first_price)
    assert scaled["value"] * 2**12 == pytest.approx(unscaled["value"], rel=1e-3 if first_price else 1e-6)


def test_learned_shading_is_near_optimal(market):
    value, price = market
    bids = value[:3000, None] * np.linspace(0.02, 1, 100)
    surplus = (value[:3000, None] - bids) * ndtr((np.log(bids) - 0.35 * np.log(value[:3000, None])) / 0.6)
    optimal_shade = np.interp(
        value, *(row[np.argsort(value[:3000])] for row in (value[:3000], surplus.argmax(1) / 100))
    )
    optimal_surplus = ((value - (optimal_shade + 0.02) * value) * (price <= (optimal_shade + 0.02) * value)).sum()
    _, state = roll_out("fixed", value, price, CampaignConfig(1e9), first_price=True)
    assert state["value"] - state["spend"] > 0.97 * optimal_surplus


def test_custom_controller_receives_delayed_reports_and_can_throttle(market):
    observations = []
    _, state = roll_out(
        "mine",
        *market,
        CampaignConfig(1e9, delay=30.0),
        mine=lambda observation: observations.append(observation) or (0, 0.25),
    )
    assert state["spend"] == pytest.approx(market[1].sum() / 4, rel=0.02)
    assert (observations[20].hour, len(observations[20].auctions), len(observations[20].reports)) == (3.75, 20, 18)
    assert observations[20].spend == pytest.approx(observations[20].reports["spend"].sum())
