"""The marketplace against the first-price pacing equilibrium, and against the pacing study."""

import numpy as np
import pytest
from scipy.optimize import minimize

from slatelab.engine import run
from slatelab.engine.environments.auctions.market import sample_auctions, sample_conditions
from slatelab.engine.environments.auctions.population import MarketDay
from slatelab.engine.environments.auctions.position_auction import AUCTION_RULES, MECHANISM_DTYPE, create_auctioneer
from slatelab.engine.policies.pacing.controllers import CONTROLLER_NAMES
from slatelab.engine.policies.pacing.market_rollout import Market, roll_out_market
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.studies.pacing import study as pacing_study
from slatelab.scenarios import load

THOUSANDS = 20_000  # Of ad requests in a day.


def draw_campaigns(rng, count):
    return {
        "budget": rng.lognormal(np.log(80_000 / count), 0.5, count) * np.geomspace(0.3, 6, count),
        "value": rng.uniform(25, 60, count),
        "conversions": rng.uniform(0.07, 0.13, count),
        "reach": rng.uniform(0.4, 1, count),
        "audience": rng.random(count),
    }


def draw_values(rng, campaigns, count=100_000):
    """The default spread of 1 and correlation of 0.5, drawn without the study's sampler."""
    normals = rng.standard_normal((len(campaigns["budget"]) + 1, count))
    factors = np.exp(np.sqrt(0.5) * (normals[0] + normals[1:]) - 0.5)
    is_targeted = (rng.random(count) - campaigns["audience"][:, None]) % 1 < campaigns["reach"][:, None]
    return campaigns["conversions"][:, None] * THOUSANDS / count * factors * is_targeted


def solve_first_price_equilibrium(values, budgets, max_factors, reserve):
    """The bid factors k, spend and conversions, from the dual of the Eisenberg-Gale program:

    minimize Σⱼ max(reserve, maxᵢ kᵢ vᵢⱼ) − Σᵢ Bᵢ log kᵢ, subject to k ≤ `max_factors`.
    """

    def compute_objective(log_factors):
        bids = np.exp(log_factors)[:, None] * values
        prices = bids.max(axis=0)
        spend = np.bincount(bids.argmax(axis=0), prices * (prices >= reserve), len(budgets))
        objective = np.maximum(prices, reserve).sum() - budgets @ log_factors
        return objective / budgets.sum(), (spend - budgets) / budgets.sum()

    limits = np.log(max_factors)
    solution = minimize(compute_objective, limits, jac=True, bounds=[(None, limit) for limit in limits])
    factors, spend = np.exp(solution.x), budgets + solution.jac * budgets.sum()
    return factors, spend, spend / factors


def compare_with_equilibrium(pacer, seed, count):
    """For today's market and the launch: the study's and the program's bid factors, spend and conversions."""
    rng = np.random.default_rng(seed)
    campaigns = draw_campaigns(rng, count)
    rows = [
        {"name": f"row {index}"} | {key: column[index] for key, column in campaigns.items()} for index in range(count)
    ]
    scenario = load(
        "marketplace", campaigns=count, custom_campaigns=rows, current_auction="first", current_pacer=pacer,
        reserve=2, bid_multiplier=1.2, traffic_noise=0, forecast_error=0, runs=6,
    )  # fmt: skip
    tables, values = run(scenario, workers=0).tables, draw_values(rng, campaigns)
    for market, multiplier, reserve in (("control", 1, 0), ("launch", 1.2, 2 * THOUSANDS / values.shape[1])):
        max_factors = multiplier * campaigns["value"]
        trajectories = tables["trajectories"].query(f"market == '{market}' and 6 <= hour <= 20")
        factors = max_factors * trajectories.groupby("campaign")["pacing_multiplier"].mean().to_numpy()
        actual = factors, *(tables["campaigns"][f"{market}_{name}"].to_numpy() for name in ("spend", "conversions"))
        yield actual, solve_first_price_equilibrium(values, campaigns["budget"], max_factors, reserve), max_factors


@pytest.mark.parametrize(("pacer", "seed", "count"), [("adaptive", 0, 3), ("adaptive", 1, 6), ("pid", 2, 5)])
def test_pacers_reach_the_first_price_pacing_equilibrium(pacer, seed, count):
    paced = []
    for actual, expected, max_factors in compare_with_equilibrium(pacer, seed, count):
        assert actual[0] == pytest.approx(expected[0], rel=0.025)
        for simulated, solved in zip(actual[1:], expected[1:], strict=True):
            assert simulated == pytest.approx(solved, abs=0.01 * solved.sum())
            assert simulated.sum() == pytest.approx(solved.sum(), rel=0.015)
        paced += list(expected[0] < 0.95 * max_factors)
    assert any(paced) and not all(paced)


def compare_with_pacing_study(scenario):
    """Each controller's conversions in a marketplace whose one rival bids the price to beat, and in `scenario`."""
    model, batch = pacing_study.prepare_model(scenario, None), Batch(0, "runs", 0, scenario.runs)
    schedule, config = model.simulator.schedule, model.config
    offsets, price_levels = sample_conditions(scenario, schedule.minutes, batch.runs, batch.create_rng())
    mechanisms = np.array([(AUCTION_RULES.index("second"), 0, 1)], MECHANISM_DTYPE)
    conversions = np.zeros((len(scenario.controllers), batch.runs))
    for index, name in enumerate(scenario.controllers):
        controllers = np.array([[CONTROLLER_NAMES.index(name), CONTROLLER_NAMES.index("fixed")]])
        budgets, max_factors, initial_factors = np.array(
            [[config.budget, 1e18], [1e9, 1], [1 / config.initial_shadow_price, 1]]
        )
        market = Market(mechanisms, controllers, budgets, max_factors, initial_factors, config.pid_gains)
        for day in range(batch.runs):
            values = np.empty((2, offsets[day, -1]), np.float32)
            sample_auctions(scenario, offsets[day], price_levels[day], batch.create_rng(1 + day), values)
            outcome = roll_out_market(market, MarketDay(values, offsets[day]), schedule, create_auctioneer(1, 1))
            conversions[index, day] = outcome.value[0, 0]
    return conversions, pacing_study.simulate_batch(model, batch).outcomes["value"][:-1]


@pytest.mark.parametrize("preset", ["pacing", "pacing-spike", "pacing-price-shift"])
def test_one_bidder_against_a_fixed_rival_matches_the_pacing_study(preset):
    actual, expected = compare_with_pacing_study(load(preset, controllers=CONTROLLER_NAMES, runs=4))
    assert actual[2:] == pytest.approx(expected[2:], rel=0.002)
    # Throttling enters other auctions here, and the step in which `asap` runs out is large.
    assert actual[:2].mean(axis=1) == pytest.approx(expected[:2].mean(axis=1), rel=0.02)
