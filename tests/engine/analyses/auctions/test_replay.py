"""Replay of logs with every price."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine import replay, sample
from slatelab.engine.datasets.auctions import generate_improving_log, generate_market_log, generate_nonstationary_log
from slatelab.engine.policies.pacing.controllers import CONTROLLER_NAMES
from slatelab.scenarios import InputError


def run_replay(log, **overrides):
    return replay(log, workers=0, **overrides)


def list_codes(result):
    return [diagnostic.code for diagnostic in result.diagnostics]


@pytest.fixture(scope="module")
def market():
    return generate_market_log(30_000, 2, np.random.default_rng(0))


def test_small_log_matches_manual_calculation():
    log = pd.DataFrame({"price": [6, 2, 4, 1], "value": [3, 4, 1, 0.5], "click": [1, 0, 1, 1]})
    result = run_replay(log, budget=9, controllers="asap")
    assert [result.estimate("asap", name).value for name in ("value", "spend", "clicks")] == [7.5, 9, 2]
    assert run_replay(log, budget=5).estimate("hindsight", "value").value == pytest.approx(4 + 3 / 2)


@pytest.mark.parametrize("log_count", [6, pytest.param(60, marks=pytest.mark.long)])
def test_adaptive_is_near_optimal_on_nonstationary_logs(log_count):
    shares = []
    for seed in range(log_count):
        log = generate_nonstationary_log(170_000, np.random.default_rng(seed))
        results = (
            run_replay(log, budget=log["price"].sum() / divisor, controllers="adaptive") for divisor in (32, 8, 2)
        )
        shares.append([result.estimate("adaptive", "share_of_optimum").value for result in results])
    assert (np.mean(shares, axis=0) > [0.97, 0.99, 0.995]).all()


@pytest.mark.parametrize("log_count", [6, pytest.param(60, marks=pytest.mark.long)])
def test_adaptive_reaches_97_percent_when_the_market_improves_at_once(log_count):
    logs = (generate_improving_log(156_000, np.random.default_rng(seed)) for seed in range(200, 200 + log_count))
    results = (run_replay(log, budget=log["price"].sum() / 32, controllers="adaptive") for log in logs)
    assert np.mean([result.estimate("adaptive", "share_of_optimum").value for result in results]) > 0.97


def test_result_is_invariant_to_units_and_row_order(market):
    market = market.drop_duplicates("time")
    expected = run_replay(market, budget=9000)
    rescaled = run_replay(market.assign(price=market["price"] * 1000).iloc[::-1], budget=9000, cpm=True)
    assert rescaled.summary["value"].tolist() == pytest.approx(expected.summary["value"].tolist(), rel=1e-6)


@pytest.mark.parametrize(("forecast", "hours"), [("usual", 24), ("past", 12)])
def test_controllers_ignore_future_rows(market, forecast, hours):
    is_late = market["time"] >= market["time"].iloc[0] + pd.Timedelta(hours=hours)
    changed = market.assign(price=market["price"] * (1 + is_late), value=market["value"] / (1 + is_late))
    changed = pd.concat([changed, changed[is_late].iloc[:5000].assign(price=1.0)])
    first, second = (
        run_replay(log, budget=9000, forecast=forecast).tables["flight"].query(f"hour < {hours}")
        for log in (market, changed)
    )
    assert first["spend"].tolist() == pytest.approx(second["spend"].tolist())


def test_first_day_forecast_is_used_and_diagnosed(market):
    smoothed, uniform = (run_replay(market, budget=9000, auction="second", forecast=name) for name in ("usual", "past"))
    assert (list_codes(smoothed), list_codes(uniform)) == (["replay.in_sample_forecast"], ["replay.no_forecast"])
    shares = [result.estimate("adaptive", "share_of_optimum").value for result in (smoothed, uniform)]
    assert shares[0] > 0.99 > shares[1]


def test_extra_budget_matches_replay_at_larger_budget(market):
    baseline, larger = run_replay(market, budget=9000, extra=5000), run_replay(market, budget=14_000)
    gain = larger.estimate("adaptive", "value").value - baseline.estimate("adaptive", "value").value
    assert baseline.estimate("adaptive", "extra_value").value == pytest.approx(gain)
    assert baseline.tables["campaigns"]["spend"].sum() == pytest.approx(9000)


@pytest.mark.parametrize(
    ("time", "hours"),
    [(np.arange(4800) // 200, 24), (np.datetime64("2026-01-01") + np.arange(4800) // 1600, 72)],
    ids=["hours as numbers", "dates alone"],
)
def test_coarse_timestamps_are_spread_evenly(time, hours):
    result = run_replay(pd.DataFrame({"time": time, "price": 1.0, "value": 1.0}), budget=1200)
    assert result.estimate("asap", "run_out_hour").value == pytest.approx(hours / 4, rel=0.01)


def test_custom_controller_is_replayed(market):
    result = run_replay(market, budget=9000, controllers={"mine": lambda observation: observation.start})
    assert result.estimate("mine", "value").value == result.estimate("fixed", "value").value


def test_campaign_setting_filters_rows(market):
    expected = run_replay(market[market["campaign"] == "Bags"], budget=2000)
    assert run_replay(market, budget=2000, campaign="bags").summary.equals(expected.summary)


@pytest.mark.parametrize("days", [-300, 3, 30])
def test_outlying_timestamp_is_rejected(market, days):
    with_outlier = market.assign(
        time=market["time"].where(market.index != 5, market["time"].min() + pd.Timedelta(days=days))
    )
    with pytest.raises(InputError, match="far from the rest of the log in 1 row: the row at index 5"):
        run_replay(with_outlier)


@pytest.mark.parametrize("unit", ["s", "D"])
def test_truncated_last_day_is_paced_in_full(unit):
    seconds = 86_400 * (np.arange(15_100) // 3000) + 9 * 3600 + np.arange(15_100) % 3000 * 9  # Nine to half past four.
    time = (np.datetime64("2026-01-01T00:00:00") + seconds).astype(f"datetime64[{unit}]")
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"time": time, "price": rng.uniform(0.5, 1.5, len(time)), "value": rng.random(len(time))})
    assert run_replay(log, budget=3000).estimate("adaptive", "spend").value > 0.97 * 3000


def test_percentage_values_are_converted():
    log = pd.DataFrame({"price": [6, 2, 4, 1], "pcvr": [0.03, 0.04, 0.01, 0.005]})
    in_header = pd.DataFrame({"price": log["price"], "pCVR (%)": 100 * log["pcvr"]})
    in_cells = in_header.assign(**{"pCVR (%)": ["3%", "4%", "1%", "0.5%"]})
    for variant in (log, in_header, in_cells):
        assert run_replay(variant, budget=5).estimate("hindsight", "value").value == pytest.approx(0.04 + 0.03 / 2)


@pytest.mark.parametrize(
    ("columns", "overrides", "message"),
    [
        ({"price": [1, -1]}, {}, "price"),
        ({"price": [1, None]}, {}, "Your bid and Won"),
        ({"value": 0}, {}, "nothing to win"),
        ({"time": ["2020-01-01", "2026-01-01"]}, {}, "limit is 400"),
        ({"campaign": ["a", "b"]}, {"campaign": "c"}, "Unknown campaign"),
        ({"auction_id": 7, "price": 1, "value": [1, 1]}, {}, "repeats an earlier row"),
        ({"won": 1}, {}, "wins alone"),
        ({"billed_in": ["USD", "JPY"]}, {}, "cannot be added up"),
        ({"cvr %": [0.2, 0.5]}, {"columns": {"value": "cvr %"}}, "its values reach 0.5"),
        ({}, {"budget": 0}, "budget"),
    ],
)
def test_invalid_input_is_rejected(columns, overrides, message):
    with pytest.raises(InputError, match=message):
        run_replay(pd.DataFrame({"price": [1, 2], "value": [1, 2]} | columns), **overrides)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(st.sampled_from([0, 1, 300]), st.sampled_from([0, 1e-9, 0.5])), max_size=12),
    repeats=st.sampled_from([1, 150]),
    budget=st.sampled_from([None, 0.01, 500, 1e15]),
    cap=st.sampled_from([None, 1e-6, 3]),
    forecast=st.sampled_from(["usual", "past"]),
    seconds=st.sampled_from([None, 0, 1, 4000]),
)
def test_invariants_hold_for_any_log(rows, repeats, budget, cap, forecast, seconds):
    log = pd.DataFrame([*rows, (1, 0.5)] * repeats, columns=["price", "value"])
    if (log["price"] == 0).mean() > 0.25:
        log["price"] = log["price"].clip(lower=1e-12)  # As the error about so many zeros advises.
    if seconds is not None:
        log["time"] = np.datetime64("2026-01-01T10:30:00") + seconds * np.arange(len(log))
    result = run_replay(log, budget=budget, cpa_cap=cap, forecast=forecast, cpm=False, controllers=CONTROLLER_NAMES)
    values = result.summary.pivot(index="subject", columns="metric", values="value")
    assert np.isfinite(result.summary["value"]).all()
    assert (values["share_of_optimum"] <= 1).all()
    assert (values["budget_used"] <= 1).all()


def test_price_column_named_cpm_is_divided_by_1000():
    log = generate_market_log(5000, 1, np.random.default_rng(0))
    in_cpm = log.assign(price=1000 * log["price"]).rename(columns={"price": "Clearing Price (CPM)"})
    expected, result = (replay(variant, budget="$2,000") for variant in (log, in_cpm))
    assert result.estimate("adaptive", "value").value == pytest.approx(expected.estimate("adaptive", "value").value)
    assert "replay.unit" in list_codes(result)
    assert replay(in_cpm, budget=2000, cpm=False).estimate("hindsight", "value").value < 10


def test_realized_outcome_is_rejected_as_value():
    log = generate_nonstationary_log(20_000, np.random.default_rng(0))
    with pytest.raises(InputError, match="No bidder knows that beforehand"):
        replay(log, columns={"value": "click", "click": "none"}, budget=1000)


def test_budget_above_total_cost_gets_no_estimate():
    wins = generate_market_log(2000, 1, np.random.default_rng(0))
    result = replay(wins, budget=wins["price"].sum(), extra=200)
    assert result.findings.query.target == pytest.approx(result.findings.total_cost + 200)
    assert result.headline.startswith("This log cannot say what")


def test_value_and_bid_columns_named_cpm_are_divided_by_1000(market):
    per_mille = market.assign(value=1000 * market["value"]).rename(columns={"value": "Value (CPM)"})
    expected, result = (
        run_replay(variant, budget=9000).estimate("hindsight", "value").value for variant in (market, per_mille)
    )
    assert result == pytest.approx(expected)

    bidder_log = sample("replay", "Your own bids")
    mixed = bidder_log.assign(bid=1000 * bidder_log["bid"]).rename(columns={"bid": "bid_cpm"})
    assert run_replay(mixed).estimate("actual", "spend").value == pytest.approx(bidder_log["price"].sum())
    spent = run_replay(mixed.assign(price=1000 * bidder_log["price"])).estimate("actual", "spend").value
    assert spent == pytest.approx(bidder_log["price"].sum())


def test_micros_are_converted_and_mostly_zero_prices_are_rejected():
    bidder_log = sample("replay", "Your own bids")
    micros = bidder_log.assign(bid_micros=1e6 * bidder_log["bid"], price_micros=1e6 * bidder_log["price"]).drop(
        columns=["bid", "price"]
    )
    assert run_replay(micros).estimate("actual", "spend").value == pytest.approx(bidder_log["price"].sum())
    with pytest.raises(InputError, match="auctions that you lost"):
        run_replay(bidder_log.drop(columns=["bid", "won"]).fillna(0))
