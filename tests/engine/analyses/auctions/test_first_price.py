"""Replay of first-price and mixed logs, against the answers that their true prices give."""

import numpy as np
import pandas as pd
import pytest
from auction_cases import FORMS, generate_bids, log_min_bids, log_payments
from auction_logs import compute_extra_value, compute_outcome
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import brentq

from slatelab.engine import replay
from slatelab.engine.analyses.auctions.win_curve import CurveVariant, fit_win_curves
from slatelab.engine.datasets.auctions import censor_prices
from slatelab.scenarios import InputError


def run_replay(log, **overrides):
    return replay(log, **{"workers": 0, "controllers": "asap", "bid_unit": "each"} | overrides)


def estimate_gain(market, form, seed=0, **options):
    """The result for 25% more budget, its estimated gain and the true one."""
    share, build_log, overrides, fee_rate = FORMS[form]
    auctions = generate_bids(market, seed, share, **options)
    extra = compute_outcome(auctions)[0] / 4
    result = run_replay(build_log(auctions), extra=fee_rate * extra, **overrides)
    return result, result.estimate("actual", "extra_value"), compute_extra_value(auctions, extra)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_true_gain_and_states_its_rule(form):
    result, gain, truth = estimate_gain("smooth", form, row_count=20_000)
    assert gain.value == pytest.approx(truth, rel=0.001 if form == "minimum bids" else 0.07)
    assert form == "minimum bids" or gain.low < truth < gain.high
    answer = " ".join([result.headline, *result.details])
    assert ("is a mix of 70% first-price" if "mixed" in form else "in first-price auctions") in answer
    assert result.source["Auction rule"].lower() in answer and len(result.headline.split()) <= 30


@pytest.mark.long
@pytest.mark.parametrize("market", ["smooth", "floors", "walls"])
@pytest.mark.parametrize("jitter", [0.25, 0.1])
def test_gain_is_within_10_percent_and_covered_in_90_percent_of_logs(market, jitter):
    pairs = [estimate_gain(market, "payments", seed, jitter=jitter)[1:] for seed in range(1000, 1030)]
    assert np.mean([abs(gain.value / truth - 1) < 0.1 for gain, truth in pairs]) >= 0.95
    assert np.mean([gain.low <= truth <= gain.high for gain, truth in pairs]) >= 0.9


def test_range_widens_as_bids_vary_less():
    results, gains, truths = zip(
        *(estimate_gain("floors", "payments", jitter=jitter, row_count=20_000) for jitter in (0.4, 0.1, 0)), strict=True
    )
    assert all(gain.low < truth < gain.high for gain, truth in zip(gains, truths, strict=True))
    assert 2 * gains[0].margin < gains[1].margin < gains[2].margin / 2
    assert ["replay.untried_bids" in str(result.diagnostics) for result in results] == [False, False, True]


def test_win_curve_is_increasing_and_finds_a_wall():
    rng = np.random.default_rng(0)
    log_bids, log_prices = rng.normal(0, 0.5, 40_000), rng.normal(0, 1, 40_000) * (rng.random(40_000) < 0.7)
    zeros, variants = np.zeros(40_000), [CurveVariant(None, 1), CurveVariant(rng, 1)]
    for curve in fit_win_curves(log_bids, zeros, zeros.astype(int), log_bids >= log_prices, variants):
        points = np.array([-0.6, -0.1, 0.1, 0.6])
        indices = np.interp(points, curve.bid_knots, curve.bid_effects) + curve.value_effects[0] + curve.intercepts[0]
        assert stats.norm.cdf(indices) == pytest.approx(0.7 * stats.norm.cdf(points) + 0.3 * (points > 0), abs=0.03)
        assert (np.diff(curve.bid_effects) > 0).all()


def test_bids_that_follow_each_days_price_level_do_not_bias_the_gain():
    auctions = generate_bids("smooth", 0, row_count=20_000)
    days = auctions.index // 500
    levels = np.random.default_rng(0).lognormal(0, 0.3, 40)[days]
    auctions = auctions.assign(price=levels * auctions["price"], bid=levels * auctions["bid"])
    extra = compute_outcome(auctions)[0] / 4
    log = log_payments(auctions).assign(time=np.datetime64("2026-01-01") + np.array(days))
    gain = run_replay(log, extra=extra, interval=240).estimate("actual", "extra_value")
    assert gain.value == pytest.approx(compute_extra_value(auctions, extra), rel=0.07)


def test_budget_cut_lowers_the_payments_of_the_remaining_wins():
    auctions = generate_bids("walls", 0, 0.7, row_count=5000)
    spend, value = compute_outcome(auctions)
    factor = brentq(lambda factor: compute_outcome(auctions, factor)[0] - spend / 2, 0.1, 1)
    result = run_replay(log_min_bids(auctions).assign(auction_type=auctions["auction_type"]), budget=spend / 2)
    assert result.estimate("actual", "extra_value").value == pytest.approx(
        compute_outcome(auctions, factor)[1] - value, rel=0.002
    )


def test_shading_saves_what_the_optimal_bids_of_a_lognormal_market_do():
    rng, grid = np.random.default_rng(0), np.geomspace(0.02, 20, 1500)
    values = rng.choice([0.5, 1, 2], 40_000)
    market = pd.DataFrame({"value": values, "price": rng.lognormal(0, 0.6, 40_000), "auction_type": "first"})
    log = censor_prices(market, 0.8 * rng.lognormal(0, 0.4, 40_000))
    win_rates, levels = stats.lognorm.cdf(grid, 0.6), np.array([0.5, 1, 2])

    def compute_totals(multiplier):
        best = ((multiplier * levels[:, None] - grid) * win_rates).argmax(axis=1)
        return np.array([levels, grid[best]]) @ win_rates[best] * len(log) / 3

    multiplier = brentq(lambda each: compute_totals(each)[0] - log.query("won == 1")["value"].sum(), 0.1, 20)
    expected = log["price"].sum() - compute_totals(multiplier)[1]
    for variant in (log, log.assign(min_bid_to_win=market["price"])):
        result = run_replay(variant)
        assert result.estimate("shaded", "saving").value == pytest.approx(expected, rel=0.08)
        assert "Better bid shading would save" in " ".join(result.details)
    assert result.tables["shading"]["better_bid"].is_monotonic_increasing


def test_bidder_that_knows_the_prices_has_nothing_to_save():
    auctions = generate_bids("smooth", 0, row_count=5000)
    auctions["bid"] = np.where(auctions["price"] < 30, auctions["price"] * (1.02 + auctions["bid"] / 300), 4)
    assert "shading would save nothing" in " ".join(run_replay(log_min_bids(auctions), auction="first").details)


def test_bids_that_follow_the_prices_are_reported():
    auctions = generate_bids("smooth", 0, row_count=5000)
    result = run_replay(log_payments(auctions.assign(bid=auctions["bid"] * auctions["price"] / 33)))
    assert "replay.flat_win_curve" in [each.code for each in result.diagnostics]


def test_controllers_pay_their_bids_only_in_first_price_auctions():
    market = generate_bids("smooth", 0, 0.5, row_count=30_000).drop(columns="bid")
    logs = [market.assign(auction_type="second"), market, market.assign(auction_type="first")]
    results = [run_replay(log, price_unit="each", controllers="adaptive") for log in logs]
    second, mixed, first = (result.estimate("adaptive", "share_of_optimum").value for result in results)
    assert 0.6 < first < mixed - 0.05 < second - 0.1
    assert all(result.estimate("adaptive", "budget_used").value > 0.98 for result in results)
    by_setting = run_replay(
        market.drop(columns="auction_type"), price_unit="each", controllers="adaptive", auction="first"
    )
    assert by_setting.summary.equals(results[2].summary)


def test_unbilled_wins_stay_free():
    log = log_payments(generate_bids("smooth", 0, row_count=2000)).assign(campaign=["a", "b"] * 1000)
    log["price"] *= log.index % 9 > 0
    assert run_replay(log).tables["allocation"]["spend"].sum() == pytest.approx(log["price"].sum())


def test_first_price_wins_alone_are_rejected():
    with pytest.raises(InputError, match="export the lost auctions too"):
        run_replay(log_payments(generate_bids("smooth", 0, row_count=500)).dropna())


ROW = st.tuples(*map(st.sampled_from, ([0, 1, 3, 300], [0, 1e-9, 2], [0, 2, 3, 1e6], "ab", ["first", "second"])))


@pytest.mark.filterwarnings("error")
@settings(max_examples=15)
@given(rows=st.lists(ROW, max_size=8), repeats=st.sampled_from([30, 300]), multiple=st.sampled_from([1e-6, 1, 1.05]))
def test_any_mixed_log_gives_finite_estimates_or_input_error(rows, repeats, multiple):
    rows = [*rows, (1, 0.5, 2, "a", "first"), (3, 0.5, 2, "a", "first")] * repeats
    market = pd.DataFrame(rows, columns=["price", "value", "bid", "campaign", "auction_type"])
    log = censor_prices(market, market["bid"])
    try:
        summary = run_replay(
            log, budget=multiple * log["price"].sum(), price_unit="each", controllers="adaptive"
        ).summary
    except InputError as error:
        assert "cannot speak for" in str(error) or "cost its own bid" in str(error)
    else:
        assert np.isfinite(summary["value"]).all()
        assert not ((summary["low"] > summary["value"]) | (summary["high"] < summary["value"])).any()
