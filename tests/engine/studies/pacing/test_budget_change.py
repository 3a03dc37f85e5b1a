"""A change of budget gets a price only if its gain is distinguishable from noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from slatelab.dashboard.charts.view import get_view
from slatelab.engine import replay, run
from slatelab.engine.datasets.auctions import generate_exchange_sample
from slatelab.engine.reporting.pacing import describe_budget_change
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import Moments
from slatelab.engine.studies.pacing.budget_change import assess_paired_flights
from slatelab.engine.studies.pacing.grids import run_budget_grid
from slatelab.scenarios import load


def assert_gain_is_insignificant(result):
    assert not result.findings.budget_change.is_significant
    assert not result.findings.budget_change.has_price
    assert result.select_rows("extra_cpa").empty
    (tile,) = (tile for tile in get_view(result.kind).build_tiles(result) if tile.label.endswith(("buys", "loses")))
    assert (tile.value, tile.note) == ("Nothing", "no clear change")


@pytest.mark.parametrize("delay", [0, 60])
@pytest.mark.parametrize("seed", range(6))
def test_extra_budget_has_no_price_under_a_binding_cap(seed, delay):
    overrides = {"seed": seed, "delay": delay, "runs": 4 * seed + 1}
    assert_gain_is_insignificant(
        run(load("pacing", cpa_cap=10, extra=5000, controllers="adaptive", **overrides), workers=0)
    )


def test_cost_curve_and_table_stop_where_the_cap_binds():
    scenario = load("pacing", cpa_cap=10, runs=12, auctions=20_000, controllers="adaptive", budget=12_000)
    result = describe_result(run_budget_grid(scenario, ExecutionContext()))
    costs = result.tables["budgets"].query("metric == 'extra_cpa'")
    assert 3000 in set(costs["budget"])
    assert costs["budget"].max() <= 6000  # The cap limits spend to about $5,500.
    assert (costs["value"] > 10).all()
    table = get_view("pacing").sections[1].build_cards(result)[-1].data.set_index("Budget")
    assert table.loc["$3,000", "Cost of each"] != ""
    assert set(table.loc["$15,000":, "Cost of each"]) == {""}
    assert set(table.loc["$15,000":, "Change in conversions"]) == {"no clear change"}


def test_first_price_budget_binds_even_if_hindsight_leaves_some():
    overrides = {"auction": "first", "budget": 90_000, "extra": 2000, "controllers": "asap"}
    result = run(load("pacing", runs=4, auctions=20_000, traffic_noise=0, price_noise=0, **overrides), workers=0)
    assert result.estimate("hindsight", "unspent").low > 0
    assert result.findings.budget_change.is_binding and result.findings.budget_change.is_significant


@pytest.mark.parametrize("seed", range(20))
def test_price_is_given_exactly_if_gain_and_cost_pass_a_t_test(seed):
    rng = np.random.default_rng(seed)
    differences = rng.normal(rng.uniform(-0.5, 1.5, (2, 1)), size=(2, 12))
    change = assess_paired_flights(100, Moments.from_values(differences), baseline_value=1, is_binding=True)
    test = stats.ttest_1samp(differences, 0, axis=1)
    assert change.is_significant == (test.pvalue[0] < 0.05)
    assert change.has_price == ((test.pvalue < 0.05) & (test.statistic > 0)).all()
    assert (" each" in describe_budget_change(change)) == change.has_price


def test_replay_gives_no_price_for_an_unused_budget():
    log, settings = generate_exchange_sample()
    result = replay(
        log, workers=0, **settings | {"cpa_cap": 7, "delay": 60, "extra": 30_000, "controllers": "adaptive"}
    )
    assert_gain_is_insignificant(result)
    assert result.tables["budgets"].query("metric == 'extra_cpa'")["budget"].tolist() == [7500]


def test_replay_gives_no_price_for_a_gain_within_the_controllers_noise():
    log, settings = generate_exchange_sample()
    assert_gain_is_insignificant(replay(log, workers=0, **settings | {"extra": 1, "controllers": "adaptive"}))


def test_replay_prices_a_small_exact_gain():
    log = pd.DataFrame({"value": np.ones(1000), "price": 4.0})
    result = replay(log, budget=2000, extra=8, controllers="asap", workers=0)
    assert result.estimate("asap", "extra_value").value == 2
    assert result.estimate("asap", "extra_cpa").value == 4
