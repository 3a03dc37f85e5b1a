"""The split of a budget across campaigns."""

import numpy as np
import pytest
from auction_cases import compute_best_gain, generate_campaigns
from auction_logs import censor_log, compute_extra_value, compute_outcome
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.dashboard.charts.replay import VIEW
from slatelab.engine import replay
from slatelab.engine.analyses.auctions.allocation import CampaignCurves, allocate_budget
from slatelab.scenarios import InputError

AUCTIONS = generate_campaigns("smooth", 3, 0, campaign_count=3, row_count=5000)
LOG = AUCTIONS.assign(won=1 * (AUCTIONS["bid"] >= AUCTIONS["price"]))  # With every price.
SPEND = LOG.query("won == 1").groupby("campaign")["price"].sum()
EXTRA = SPEND.sum() / 4


def run_replay(log=LOG, **overrides):
    return replay(log, **{"workers": 0, "controllers": "asap", "price_unit": "each", "extra": EXTRA} | overrides)


def get_allocation(**overrides):
    table = run_replay(**overrides).tables["allocation"].set_index("campaign")
    return table.assign(allocated=table["spend"] + table["extra_spend"])


@pytest.mark.parametrize(("market", "first_price_share"), [("smooth", 0), ("walls", 1)])
@pytest.mark.parametrize("seeds", [[3], pytest.param(range(20), marks=pytest.mark.long)], ids=["one log", "many"])
def test_split_of_a_censored_log_reaches_95_percent_of_the_best(market, first_price_share, seeds):
    for seed in seeds:
        auctions = generate_campaigns(market, seed, first_price_share, 3, 10_000 if len(seeds) == 1 else 40_000)
        extra = compute_outcome(auctions)[0] / 4
        result = run_replay(censor_log(auctions), extra=extra)
        split = result.tables["allocation"].set_index("campaign")["extra_spend"]
        gain = sum(compute_extra_value(rows, split[name]) for name, rows in auctions.groupby("campaign") if split[name])
        assert split.sum() == pytest.approx(extra) and split.min() >= 0
        assert gain > 0.95 * compute_best_gain(auctions, extra)
        assert result.estimate("allocated", "extra_value").value == pytest.approx(gain, rel=0.1)


def test_answer_leads_with_the_split_and_the_page_shows_it():
    result = run_replay()
    gain, table = result.estimate("allocated", "extra_value").value, result.tables["allocation"]
    assert gain == pytest.approx(compute_best_gain(AUCTIONS, EXTRA), rel=0.01)
    assert gain > 1.1 * result.estimate("actual", "extra_value").value
    assert result.headline.startswith(f"+{EXTRA:,.0f} buys {gain:.3g} more")
    assert f"goes to “{table['campaign'][table['extra_spend'].idxmax()]}”" in result.headline
    assert VIEW.build_tiles(result)[0].value.startswith(f"{gain:.3g} ")
    table_card, chart_card = VIEW.sections[0].build_cards(result)[2], VIEW.sections[1].build_cards(result)[0]
    assert chart_card.chart.to_dict() and set(chart_card.data["campaign"]) == set(table_card.data["Campaign"])
    assert result.findings.allocated_change.gain.value == gain


def test_marginal_costs_are_those_of_the_true_prices_and_end_equal():
    table = get_allocation(extra=4 * EXTRA)
    for name, rows in AUCTIONS.groupby("campaign"):
        cost, gain = np.subtract(compute_outcome(rows, 1.06), compute_outcome(rows, 0.94))
        assert table["marginal_cost"][name] == pytest.approx(cost / gain, rel=0.05)
    funded = table.query("extra_spend > 0")["allocated_marginal_cost"]
    assert len(funded) > 1 and funded.max() < 1.1 * funded.min()


def test_moving_the_budget_gains_what_its_split_buys():
    result = run_replay()
    table = result.tables["allocation"].set_index("campaign")
    values = [
        np.interp(
            table["reallocated_spend"][name],
            *np.transpose([compute_outcome(rows, k) for k in np.geomspace(0.1, 5, 80)]),
        )
        for name, rows in AUCTIONS.groupby("campaign")
    ]
    gain = result.estimate("reallocated", "extra_value").value
    assert table["reallocated_spend"].sum() == pytest.approx(SPEND.sum())
    assert gain == pytest.approx(sum(values) - table["value"].sum(), rel=0.05)
    assert f"between campaigns would gain {gain:.3g} " in " ".join(result.details)


def test_limits_are_kept():
    best, *_, worst = get_allocation().sort_values("marginal_cost").index
    limits = [
        {"campaign": best.upper(), "max_spend": SPEND[best] + EXTRA / 10},
        {"campaign": worst, "min_spend": SPEND[worst] + 0.8 * EXTRA},
    ]
    table = get_allocation(spend_limits=limits)
    assert table["extra_spend"][[best, worst]].tolist() == pytest.approx([EXTRA / 10, 0.8 * EXTRA])
    assert table["reallocated_spend"][worst] == pytest.approx(SPEND[worst] + 0.8 * EXTRA)
    assert table["extra_spend"].sum() == pytest.approx(EXTRA)
    table = get_allocation(spend_limits=[{"campaign": best, "max_spend": 0}])
    assert table["allocated"][best] == 0 and table["extra_spend"].sum() == pytest.approx(EXTRA)
    capped = run_replay(spend_limits=[{"campaign": name, "max_spend": 1.1 * spend} for name, spend in SPEND.items()])
    assert f"only {SPEND.sum() / 10:,.0f} of it gets spent" in capped.headline


def test_cut_comes_from_the_dearest_campaign():
    table = get_allocation(extra=None, budget=0.95 * SPEND.sum())
    assert table["extra_spend"].idxmin() == table["marginal_cost"].idxmax() and table["extra_spend"].max() == 0


def test_only_campaign_gets_everything():
    result = run_replay(campaign="c0")
    assert result.estimate("allocated", "extra_value").value == result.estimate("actual", "extra_value").value


@pytest.mark.parametrize(
    ("limits", "overrides", "message"),
    [
        ([{"campaign": "c9"}], {}, "Unknown campaign"),
        ([{"campaign": "c0"}, {"campaign": "C0"}], {}, "twice"),
        ([{"campaign": "c0", "min_spend": 2, "max_spend": 1}], {}, "is above the maximum"),
        ([{"campaign": "c0", "min_spend": 1e9}], {}, "more than the budget"),
        ([{"campaign": "c0", "min_spend": 1e6}], {"extra": 1e6}, "nothing for it to buy"),
        ([{"campaign": "c0"}], {"campaign": "c0"}, "campaigns that share the budget"),
    ],
)
def test_impossible_limit_is_rejected(limits, overrides, message):
    with pytest.raises(InputError, match=message):
        run_replay(spend_limits=limits, **overrides)


@settings(max_examples=50)
@given(seed=st.integers(0, 10**6), share=st.floats(0.05, 1.2))
def test_split_of_two_lumpy_curves_matches_exhaustive_search(seed, share):
    rng = np.random.default_rng(seed)
    spend, value = np.cumsum([rng.random((2, 201)), rng.random((2, 201)) ** 30], axis=2)
    spend, value = spend - spend[:, :1], value - value[:, :1]
    curves, upper = CampaignCurves(spend, value, 0 * value, 0 * value), spend[:, -1]
    budget = share * upper.sum()
    split = allocate_budget(curves, budget, np.zeros(2), upper)
    candidates = np.linspace([0, budget], [budget, 0], 2000).T
    assert split.sum() <= budget * (1 + 1e-9) and (split >= -1e-9).all() and (split <= upper + 1e-9).all()
    assert (
        curves.interpolate_totals(value, split).sum()
        >= 0.97 * curves.interpolate_totals(value, candidates).sum(axis=0).max()
    )
