"""The marketplace study through its public names."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.dashboard.charts import charts
from slatelab.engine import run, sensitivity
from slatelab.engine.policies.pacing.controllers import CONTROLLER_NAMES
from slatelab.scenarios import InputError, load, to_link

SUBJECTS = ("launch", "user_split", "budget_split")


def run_market(**overrides):
    return run(load("marketplace", **{"runs": 4, "auctions": 20_000} | overrides), workers=0)


def get_lifts(result, metric="revenue_lift"):
    return [result.estimate(subject, metric).value for subject in SUBJECTS]


@pytest.mark.parametrize("rule", ["second", "first", "gsp"])
def test_only_the_user_split_shows_a_lift_when_every_budget_binds(rule):
    result = run_market(bound_share=1, current_auction=rule, bid_multiplier=1.1)
    assert get_lifts(result) == pytest.approx([0, 0.1, 0], abs=0.002)
    assert result.findings.biased_tests == ["user_split"]
    assert "revenue by 0.0%" in result.headline and "0.0% to 0.0%" not in result.headline
    assert result.headline.endswith("test it by splitting budgets, not users.")
    assert "splits users wrongly shows +10.0% revenue, and one that splits budgets shows 0.0%" in result.details[0]


def test_both_tests_are_right_when_no_budget_binds():
    result = run_market(bound_share=0, current_pacer="pid")
    assert get_lifts(result) == pytest.approx([0.1, 0.1, 0.1], abs=0.002)
    assert result.findings.biased_tests == []


@pytest.mark.parametrize(("campaigns", "campaign_seed"), [(24, 0), (24, 1), (200, 2)])
def test_two_thirds_of_spend_is_budget_bound(campaigns, campaign_seed):
    result = run_market(campaigns=campaigns, campaign_seed=campaign_seed, auctions=50_000, runs=2, traffic_noise=0)
    assert result.estimate("launch", "control_bound_share").value == pytest.approx(2 / 3, abs=0.04)
    assert result.estimate("launch", "control_revenue").value == pytest.approx(80_000, rel=0.03)
    assert result.tables["trajectories"].groupby(["market", "campaign"]).size().tolist() == [24] * 2 * campaigns


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"reserve": 3}, "a $3 reserve"),
        ({"auction": "first"}, "first price"),
        ({"auction": "gsp"}, "generalized second price"),
        ({"pacer": "asap"}, "the pacer “No pacing”"),
        ({"bid_multiplier": 0.8}, "20% lower bids"),
    ],
)
def test_each_change_works_alone_and_a_budget_split_measures_it(change, text):
    result = run_market(**change)
    assert result.headline.startswith(f"Launching {text} moves")
    launch, user_split, budget_split = get_lifts(result)
    assert abs(launch) > 0.01 and budget_split == pytest.approx(launch, abs=0.006)
    assert abs(user_split) > 1.3 * abs(launch)


def test_named_settings_override_the_dependent_defaults():
    assert load("marketplace", reserve=2, bid_multiplier=1.1).bid_multiplier == 1.1
    assert load("marketplace", auction="gsp", slots=1).slots == 1
    points = load("marketplace", sweep={"auction": ["first", "gsp"]}).list_sweep_points()
    assert [(point.bid_multiplier, point.slots) for point in points] == [(1, 3), (1, 3)]


@pytest.mark.parametrize("pacer", CONTROLLER_NAMES)
def test_no_change_gives_no_lift(pacer):
    result = run_market(bid_multiplier=1, current_pacer=pacer, runs=2)
    assert get_lifts(result) + get_lifts(result, "conversion_lift") == [0] * 6
    assert set(result.tables["campaigns"]["outcome"]) == {"unchanged"}
    assert result.headline.startswith("Nothing differs")


def test_generalized_second_price_with_one_slot_is_second_price():
    result = run_market(auction="gsp", slots=1)
    assert get_lifts(result) == [0, 0, 0]
    assert [diagnostic.code for diagnostic in result.diagnostics] == ["marketplace.single_slot"]


def test_reserve_for_two_campaigns_that_never_meet_matches_the_lognormal_formula():
    rows = [{"name": name, "budget": 1e9, "reach": 0.5, "audience": start} for name, start in (("a", 0), ("b", 0.5))]
    result = run_market(campaigns=2, custom_campaigns=rows, reserve=4 * np.exp(-0.5), current_pacer="pid")
    # The reserve is the median bid: half of the requests sell, and they hold Φ(σ) of all conversions.
    assert result.estimate("launch", "conversion_lift").value == pytest.approx(0.8413 - 1, abs=0.005)
    revenue, conversions = (result.estimate("launch", name).value for name in ("revenue", "control_conversions"))
    assert revenue / (conversions / 0.1) == pytest.approx(0.5 * 4 * np.exp(-0.5), rel=0.02)
    assert result.headline.startswith("Today's market earns nothing")
    assert result.tables["campaigns"][["name", "outcome"]].to_numpy().tolist() == [["a", "loses"], ["b", "loses"]]


def test_lowering_bids_in_place_of_throttling_helps_budget_bound_campaigns():
    result = run(load("marketplace-pacer", runs=12, auctions=20_000), workers=0)
    table = result.tables["campaigns"]
    assert (table.loc[table["is_bound"], "outcome"] == "gains").all()
    assert result.estimate("launch", "winners").value == (table["outcome"] == "gains").sum()
    assert result.estimate("launch", "conversion_lift").low > 0.1


def test_custom_pacer_that_keeps_its_starting_bid_equals_the_fixed_pacer():
    scenario = load("marketplace", bid_multiplier=1, campaigns=4, auctions=5000, runs=2, current_pacer="pid")
    controllers = {"mine": lambda observation: observation.start}
    custom = run(scenario, workers=0, controllers=controllers)
    assert custom.summary.equals(run(scenario.replace(pacer="fixed"), workers=0).summary)
    assert custom.headline.startswith("Launching the pacer “mine” moves")
    with pytest.raises(InputError, match="one new pacer"):
        run(scenario.replace(pacer="fixed"), workers=0, controllers=controllers)


@settings(max_examples=10)
@given(
    st.fixed_dictionaries(
        {
            "campaigns": st.integers(2, 40),
            "slots": st.integers(1, 10),
            "auction": st.sampled_from(["first", "second", "gsp"]),
            "pacer": st.sampled_from(CONTROLLER_NAMES),
            "reserve": st.floats(0, 8),
            "bid_multiplier": st.floats(0.1, 10),
            "bound_share": st.floats(0, 1),
        }
    )
)
def test_campaigns_keep_their_budgets_and_add_up_to_the_market(overrides):
    result = run_market(runs=1, auctions=3000, interval=60, **overrides)
    table, trajectories = result.tables["campaigns"], result.tables["trajectories"].query("market == 'launch'")
    assert (table["launch_spend"] <= table["budget"] * (1 + 1e-9)).all()
    max_spend = overrides["bid_multiplier"] * table["conversion_value"] * table["launch_conversions"]
    assert (table["launch_spend"] <= max_spend * (1 + 1e-4)).all()
    assert table["launch_spend"].sum() == pytest.approx(result.estimate("launch", "revenue").value)
    final_use = trajectories.query("hour == 24")["budget_used"].to_numpy()
    assert final_use == pytest.approx(table["launch_budget_used"].to_numpy())
    assert trajectories["pacing_multiplier"].between(0, 1 + 1e-9).all()


@pytest.mark.long
def test_lift_intervals_cover_the_long_run_lift():
    small = {"campaigns": 8, "auctions": 5000, "reserve": 3}
    expected = run_market(runs=4000, seed=999, **small).estimates
    results = [run_market(runs=16, seed=seed, **small) for seed in range(200)]
    for key in [(subject, "revenue_lift") for subject in SUBJECTS] + [("user_split", "revenue_bias")]:
        coverage = np.mean([r.estimates[key].low <= expected[key].value <= r.estimates[key].high for r in results])
        assert coverage >= 0.9, key


def test_what_ifs_are_about_the_launch():
    scenario = load("marketplace", runs=3, auctions=5000, campaigns=8)
    swept = run(scenario.replace(sweep={"bid_multiplier": [1.1, 1.3]}), workers=0)
    assert swept.headline.startswith("For Launch") and "“Multiply bids by” goes from 1.1× to 1.3×" in swept.headline
    changes = sensitivity(scenario, workers=0).tables["sensitivity"]
    assert (changes["subject"].unique().tolist(), changes["setting"][0]) == (["launch"], "bound_share")
    compared = run(scenario.replace(baseline={"bound_share": 0}), workers=0).tables["against_baseline"]
    assert compared.query("subject == 'launch' and metric == 'revenue_lift'")["high"].item() < 0


def test_charts_of_the_largest_market_are_valid():
    for chart in charts(run_market(campaigns=200, auctions=2000, runs=2)).values():
        assert chart.to_dict()["title"]


def test_link_holds_the_largest_table_of_campaigns():
    rng = np.random.default_rng(0)
    rows = [{"name": f"Brand {index}", "budget": rng.uniform(1, 1e4), "audience": rng.random()} for index in range(200)]
    scenario = load("marketplace", campaigns=200, custom_campaigns=rows)
    assert load(to_link(scenario)) == scenario


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"campaigns": 201}, "between 2 and 200"),
        ({"campaigns": 200, "auctions": 10**6}, "'campaigns' × 'auctions'"),
        ({"campaigns": 2, "custom_campaigns": [{"name": name} for name in "abc"]}, "setting 'campaigns' is 2"),
        ({"custom_campaigns": [{"name": "a"}] * 2}, "two rows named 'a'"),
        ({"auction": "dutch"}, "'auction' is 'dutch'"),
        ({"traffic": [0] * 24}, "at least one hour"),
    ],
)
def test_invalid_settings_are_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        load("marketplace", **overrides)
