"""Renaming a column of an auction or session log gives the same answer, or a question that names the column.

An analysis is a function of the arrays that it reads, so those are compared.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import sample
from slatelab.engine.analyses.auctions.reader import open_auctions
from slatelab.engine.analyses.calibration.session_log import open_sessions
from slatelab.engine.data import open_log
from slatelab.engine.data.questions import QuestionError
from slatelab.engine.datasets.auctions import censor_prices, generate_market_log
from slatelab.scenarios.calibrate import CalibrateSettings
from slatelab.scenarios.pacing import ReplaySettings

NEUTRAL_NAMES = ["col_7", "FLD_X1_RAW"]
MISLEADING_NAMES = {
    "replay": ["time", "campaign", "auction_id", "bid", "won", "click", "cost", "ctr", "impressions", "currency"],
    "calibrate": ["time", "day", "unit", "user", "event_id", "position", "step", "visit", "category", "weight"],
}


def add_spare_columns(log, rng):
    """Twenty columns of an ordinary export."""
    count = len(log)
    spare = {f"score_{index}": rng.random(count).round(4) for index in range(5)}
    spare |= {f"is_feature_{index}": 1 * (rng.random(count) < 0.3**index) for index in range(1, 4)}
    spare |= {f"segment_{size}": rng.choice([f"s{index}" for index in range(size)], count) for size in (2, 5, 40)}
    return log.assign(
        **spare,
        width=rng.choice([300, 728], count),
        age=rng.integers(18, 70, count),
        latency_ms=rng.lognormal(4, 1, count).round(),
        earlier_views=rng.poisson(2, count),
        request=[f"{number:x}" for number in rng.integers(2**60, size=count)],
        country=rng.choice(["USA", "GBR", "FRA"], count),
        version=3,
        comment=None,
        row=np.arange(count),
    )


def generate_auction_logs(rng):
    market = generate_market_log(4000, 2, rng)
    market["value"] = (market["value"] / 8).round(6)
    market["click"] = 1 * (rng.random(4000) < 5 * market["value"])
    bids = (400 * market["value"] * rng.lognormal(0, 0.15, 4000)).round(2)
    bidder = censor_prices(market, bids).assign(click=lambda log: log["click"] * log["won"])
    per_impression = bidder.assign(price=bidder["price"].fillna(0) / 1000, value=5 * bidder["value"])
    yield "bids in CPM and costs per impression", per_impression, {"extra": 1}
    words = bidder.drop(columns=["bid", "click"]).assign(won=np.where(bidder["won"], "WON", "LOST"))
    yield "words for wins", words.assign(bid=bids).rename(columns={"price": "price_cpm"}), {}
    yield "the bid as a lost price", bidder.assign(price=bidder["price"].fillna(bids)), {"cpm": True, "value_name": "x"}
    yield "every price and bid", market.drop(columns="click").assign(bid=bids), {"cpm": True, "auction": "second"}
    mixed = censor_prices(market.drop(columns="click").assign(auction_type=rng.choice(["first", "second"], 4000)), bids)
    yield "both rules", mixed, {"cpm": True}
    micros = market.assign(price=1000 * market["price"], value=500 * market["value"]).drop(columns="campaign")
    yield "micros and per cent", micros.rename(columns={"price": "cost_micros", "value": "pctr_pct"}), {"budget": 2}
    hours = market.assign(time=(market["time"] - market["time"].min()).dt.total_seconds() // 3600)
    yield "hours as numbers", hours.drop(columns=["campaign", "click"]), {"budget": 2000}
    yield "a wide export", add_spare_columns(per_impression, rng), {}


def generate_session_logs(rng):
    feed = sample("calibrate", "Two weeks of a feed").query("user_id <= 150").reset_index(drop=True)
    seconds = rng.integers(8 * 3600, 20 * 3600, 40_000)[feed["session_id"]] + 20 * feed["step"]
    timed = feed.assign(date=pd.to_datetime(feed["date"]) + pd.to_timedelta(seconds, "s"))
    timed["user_id"] = [f"u{number * 7919 % 10007:x}" for number in timed["user_id"]]
    yield "times and no step", timed.drop(columns="step").rename(columns={"date": "timestamp"}), {}
    yield "shuffled rows", feed.sample(frac=1, random_state=0), {}
    yield "day numbers", feed.assign(date=pd.factorize(feed["date"])[0]), {}
    yield "few users", feed.query("user_id <= 50"), {}
    yield "a wide export", add_spare_columns(feed, rng), {}


@cache
def get_logs():
    rng = np.random.default_rng(0)
    logs = {
        ("replay", "Your own bids"): (sample("replay", "Your own bids")[::6], {"extra": 500}),
        ("replay", "Every price"): (sample("replay", "Every price")[::10], {"budget": 3000}),
        ("calibrate", "Two weeks of a feed"): (sample("calibrate", "Two weeks of a feed").query("user_id < 200"), {}),
        ("calibrate", "Bored users"): (sample("calibrate", "Bored users")[:4000], {}),
    }
    for analysis, generate in (("replay", generate_auction_logs), ("calibrate", generate_session_logs)):
        logs |= {(analysis, name): (log, settings) for name, log, settings in generate(rng)}
    return logs


def read_arrays(analysis, frame, settings):
    with open_log(frame) as log:
        if analysis == "calibrate":
            with open_sessions(log, CalibrateSettings.create(settings)) as session_log:
                (partition,) = session_log.map_partitions(lambda partition: partition, "")
            return {"start_times": partition.start_times, **partition.sessions._asdict()}
        with open_auctions(log, ReplaySettings.create(settings)) as auctions:
            rows = auctions.store.load_partition(0)
    names = ["value", "price", "minutes", "bid", "won", "is_first_price"] + ["group"] * auctions.is_bidder_log
    return {name: rows.get(name) for name in names} | {"click": rows["click"] if auctions.has_clicks else None}


def list_violations(analysis, name, choose_names):
    """The renamings that give another confident answer, or a question that does not name the column."""
    frame, settings = get_logs()[analysis, name]
    expected = read_arrays(analysis, frame, settings)
    for column in frame.columns:
        for new_name in choose_names(frame, [each for each in MISLEADING_NAMES[analysis] if each not in frame]):
            try:
                actual = read_arrays(analysis, frame.rename(columns={column: new_name}), settings)
            except QuestionError as error:
                if f"'{new_name}'" not in str(error):
                    yield column, new_name, str(error)
            else:
                for key, array in expected.items():
                    if not np.array_equal(array, actual[key], equal_nan=array is not None and actual[key] is not None):
                        yield column, new_name, key
                        break


@pytest.mark.parametrize("is_exhaustive", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize("analysis", MISLEADING_NAMES)
def test_renamed_column_gives_the_same_answer_or_a_question(analysis, is_exhaustive):
    rng = np.random.default_rng(0)

    def choose_names(frame, misleading):
        if is_exhaustive:
            return NEUTRAL_NAMES + misleading
        is_sampled = len(frame.columns) < 10 or rng.random() < 0.1
        return [str(rng.choice(names)) for names in (NEUTRAL_NAMES, misleading)] * is_sampled

    names = [name for each, name in get_logs() if each == analysis]
    assert [(name, *each) for name in names for each in list_violations(analysis, name, choose_names)] == []
