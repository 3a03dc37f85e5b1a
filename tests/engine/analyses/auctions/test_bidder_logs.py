"""Replay of a bidder's log, whose censored prices are known to the test."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import brentq

from slatelab.engine import replay
from slatelab.engine.analyses.auctions.kaplan_meier import estimate_survival
from slatelab.engine.datasets.auctions import censor_prices, generate_market_log, generate_nonstationary_log
from slatelab.scenarios import InputError


def run_replay(log, **overrides):
    return replay(log, workers=0, controllers="adaptive", price_unit="each", auction="second", **overrides)


def generate_logs(kind="exchange", jitter=0.2, seed=0, rows=30_000):
    """The whole market, and the log of a bidder whose bids follow value; or with no `jitter`, are all the same."""
    rng = np.random.default_rng(seed)
    market = (generate_nonstationary_log(rows, rng) if kind == "exchange" else generate_market_log(rows, 1, rng))[
        ["price", "value"]
    ]
    mean_bid = 0.55 * market["price"].mean()
    shape = 1.0 if jitter is None else market["value"] / market["value"].mean() * rng.lognormal(0, jitter, rows)
    return market, censor_prices(market, mean_bid * shape)


def compute_true_gain(market, bidder_log, budget):
    def sum_wins(factor):
        return market[market["price"] <= factor * bidder_log["bid"]].sum()

    return (
        sum_wins(brentq(lambda factor: sum_wins(factor)["price"] - budget, 0.01, 100))["value"] - sum_wins(1)["value"]
    )


def test_kaplan_meier_matches_scipy():
    rng = np.random.default_rng(0)
    x, is_observed = np.sort(rng.random(50)), rng.random(50) < 0.6
    expected = stats.ecdf(stats.CensoredData.right_censored(x, ~is_observed)).sf.evaluate(x)
    assert estimate_survival(is_observed, np.ones(50)) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["exchange", "lognormal"])
@pytest.mark.parametrize("jitter", [0, 0.2, 0.8])
def test_interval_covers_true_gain(kind, jitter):
    market, bidder_log = generate_logs(kind, jitter)
    budget = 1.5 * bidder_log["price"].sum()
    gain, truth = (
        run_replay(bidder_log, budget=budget).estimate("actual", "extra_value"),
        compute_true_gain(market, bidder_log, budget),
    )
    assert gain.low <= truth <= gain.high
    assert gain.value == pytest.approx(truth, rel=0.04)
    assert gain.margin < 0.15 * truth


@pytest.mark.long
@pytest.mark.parametrize("jitter", [None, 0, 0.2, 0.8])
def test_interval_coverage_is_at_least_90_percent(jitter):
    is_covered = []
    for seed in range(40):
        market, bidder_log = generate_logs(("exchange", "lognormal")[seed % 2], jitter, seed)
        budget = 1.5 * bidder_log["price"].sum()
        gain = run_replay(bidder_log, budget=budget).estimate("actual", "extra_value")
        is_covered.append(gain.low <= compute_true_gain(market, bidder_log, budget) <= gain.high)
    assert np.mean(is_covered) >= 0.9


def test_extrapolated_share_falls_with_bid_jitter():
    results = [
        run_replay(bidder_log, budget=1.3 * bidder_log["price"].sum())
        for _, bidder_log in (generate_logs(jitter=0), generate_logs(jitter=0.8))
    ]
    without_jitter, with_jitter = (result.estimate("actual", "extrapolated").value for result in results)
    assert without_jitter > 0.99
    assert with_jitter < 0.2
    assert all(result.diagnostics[-1].code == "replay.imputed_prices" for result in results)


def test_budget_cut_and_uncensored_log_have_exact_gain():
    market, bidder_log = generate_logs()
    for log, multiple in ((bidder_log, 0.5), (bidder_log.assign(price=market["price"]), 4)):
        budget = multiple * bidder_log["price"].sum()
        gain = run_replay(log, budget=budget).estimate("actual", "extra_value")
        assert gain.value == pytest.approx(compute_true_gain(market, bidder_log, budget), rel=0.003)
        assert np.isnan(gain.margin)


def test_unsupported_budget_is_rejected_and_stated_limit_is_accepted():
    _, bidder_log = generate_logs(jitter=0)
    with pytest.raises(InputError, match="cannot speak for") as error:
        run_replay(bidder_log, budget=20 * bidder_log["price"].sum())
    limit = float(re.search(r"beyond about ([\d,]+)", str(error.value))[1].replace(",", ""))
    assert run_replay(bidder_log, budget=0.99 * limit).estimate("actual", "extra_value").value > 0


def test_baseline_is_actual_spend_per_campaign_and_day():
    market = generate_market_log(30_000, 2, np.random.default_rng(0))
    bidder_log = censor_prices(market, 20 * market["value"])
    table = run_replay(bidder_log, extra=1000).tables["campaigns"]
    spent = bidder_log.groupby(["campaign", bidder_log["time"].dt.date])["price"].sum()
    assert table["spend"].tolist() == pytest.approx(spent.tolist())
    assert table["extra_spend"].tolist() == pytest.approx((1000 * spent / spent.sum()).tolist())


def test_encodings_of_lost_auctions_are_equivalent():
    _, bidder_log = generate_logs(rows=5000)
    bidder_log = bidder_log[bidder_log["bid"] > 0]
    expected = run_replay(bidder_log).summary
    for log in (
        bidder_log.fillna(0),
        bidder_log.assign(price=bidder_log["price"].fillna(bidder_log["bid"])),
        bidder_log.drop(columns="won"),
    ):
        assert run_replay(log).summary.equals(expected)


def test_log_of_only_wins_supports_only_cuts():
    wins = generate_logs()[1].dropna()
    assert run_replay(wins).findings.budget_change.extra < 0
    with pytest.raises(InputError, match="cannot speak for"):
        run_replay(wins, extra=100)


ROW = st.tuples(*map(st.sampled_from, ([0, 1, 3, 300], [0, 1e-9, 0.5, 2], [0, 2, 3, 1e6], "abc")))


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(rows=st.lists(ROW, max_size=10), repeats=st.sampled_from([30, 300]), multiple=st.sampled_from([1e-6, 1, 1.05]))
def test_any_bidder_log_gives_finite_estimates_or_input_error(rows, repeats, multiple):
    log = pd.DataFrame([*rows, (1, 0.5, 2, "a")] * repeats, columns=["price", "value", "bid", "campaign"])
    bidder_log = censor_prices(log, log["bid"])
    try:
        summary = run_replay(bidder_log, budget=multiple * bidder_log["price"].sum()).summary
    except InputError as error:
        assert (multiple > 1 and "cannot speak for" in str(error)) or "cost its own bid" in str(error)
    else:
        assert np.isfinite(summary["value"]).all()
        assert not ((summary["low"] > summary["value"]) | (summary["high"] < summary["value"])).any()


def test_log_with_almost_no_losses_gives_finite_estimates():
    market, _ = generate_logs(rows=3000)
    result = run_replay(censor_prices(market, 299.5))
    assert np.isfinite(result.summary["value"]).all()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"price": [2.0, None] * 40}, "as under first price"),
        ({"price": [3.0, None] * 40}, "above the bid"),
        ({"won": 0, "price": None}, "no auction that was won"),
        ({"won": [1] * 5 + [0] * 75, "price": [1.0] * 5 + [None] * 75}, "at least 30"),
    ],
)
def test_uninformative_log_is_rejected(columns, message):
    with pytest.raises(InputError, match=message):
        run_replay(pd.DataFrame({"value": [1.0] * 80, "bid": 2.0, "won": [1, 0] * 40} | columns))
