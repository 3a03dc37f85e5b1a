"""What the columns of an auction log mean: units, wins, currency, the name of the value, and roles."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from slatelab.dashboard.charts.replay import VIEW
from slatelab.dashboard.report import _build_inline_spec
from slatelab.engine import replay
from slatelab.engine.analyses.auctions.analysis import ANALYSIS
from slatelab.engine.analyses.auctions.reader import open_auctions
from slatelab.engine.analyses.auctions.units import DIVISORS
from slatelab.engine.data import open_log
from slatelab.engine.data.questions import QuestionError
from slatelab.engine.datasets.auctions import censor_prices, generate_market_log
from slatelab.engine.reporting.auction_terms import AuctionTerms
from slatelab.scenarios.pacing import ReplaySettings

CASES = Path(__file__).parents[3] / "data" / "log-cases"
MONEY_UNITS = ("each", "cpm", "micros", "cpm_micros")


def run_replay(log, **settings):
    return replay(log, workers=0, controllers="adaptive", **settings)


def read_frame(frame, **settings):
    with open_log(frame) as log, open_auctions(log, ReplaySettings.create(settings)) as auctions:
        fields = vars(auctions) | auctions.store.load_partition(0)
        return SimpleNamespace(**fields), [each.code for each in log.diagnostics]


def list_readings(frame, **settings):
    """The auctions as they are read unasked, or else under each answer to the only question."""
    try:
        return [read_frame(frame, **settings)[0]]
    except QuestionError as error:
        (question,) = error.questions
        return [read_frame(frame, **settings, **answer.settings)[0] for answer in question.answers]


@pytest.fixture(scope="module")
def market():
    """Single impressions, with calibrated click rates."""
    rng = np.random.default_rng(0)
    log = generate_market_log(6000, 1, rng)[["price", "value"]] / [1000, 4]
    return log.assign(click=1 * (rng.random(6000) < log["value"]))


@pytest.fixture(scope="module")
def bidder_log(market):
    return censor_prices(market, 0.12 * market["value"]).drop(columns="click")


def test_cpm_bids_beside_costs_per_impression_and_words_for_wins_give_one_answer():
    mixed = run_replay(CASES / "bid_cpm_cost_each.csv.gz", extra=5)
    gain, price = (mixed.estimate("actual", metric) for metric in ("extra_value", "extra_cpa"))
    assert (gain.value, price.value) == pytest.approx((10.3, 0.48), rel=0.03)
    assert mixed.headline.startswith("+$5 buys 10.")
    words = run_replay(
        CASES / "won_lost_words.csv.gz", extra=5, columns={"won": "auction_result", "bid": "max_bid_cpm"}
    )
    assert words.estimate("actual", "extra_value") == pytest.approx(gain, rel=0.01)
    assert "In column 'auction_result', 'WON' was read as a win, because of the prices paid." in words.warnings


@pytest.mark.parametrize("bid_unit", MONEY_UNITS)
@pytest.mark.parametrize("price_unit", MONEY_UNITS)
def test_units_are_read_correctly_or_offered_as_an_answer(bidder_log, price_unit, bid_unit):
    log = bidder_log.assign(
        price=bidder_log["price"] * DIVISORS[price_unit], bid=bidder_log["bid"] * DIVISORS[bid_unit]
    )
    named = log.rename(columns={"price": f"price_{price_unit}", "bid": f"bid_{bid_unit}"}).rename(
        columns=lambda name: name.removesuffix("_each")
    )
    for readings in (
        list_readings(log),
        [read_frame(named)[0]],
        [read_frame(log, price_unit=price_unit)[0]],
        [read_frame(log, bid_unit=bid_unit)[0]],
    ):
        assert any(
            np.allclose([each.price, each.bid], bidder_log[["price", "bid"]].T, atol=0, equal_nan=True)
            for each in readings
        )


def test_unit_in_a_header_is_questioned_if_the_values_contradict_it(bidder_log):
    for names in ({"price": "price_cpm"}, {"bid": "bid_micros"}, {"value": "value_pct"}):
        with pytest.raises(QuestionError, match=f"'{next(iter(names.values()))}'"):
            read_frame(bidder_log.rename(columns=names))


def test_bids_far_above_every_price_are_asked_about(bidder_log):
    log = bidder_log.assign(bid=250 * bidder_log["bid"])
    with pytest.raises(QuestionError, match="do not seem to be in the same unit"):
        read_frame(log)
    assert np.array_equal(read_frame(log, bid_unit="each")[0].bid, log["bid"])


@pytest.mark.parametrize(("unit", "dropped"), [("percent", []), ("percent", ["click"]), ("cpm", []), ("micros", [])])
def test_unnamed_value_unit_is_asked_about(market, unit, dropped):
    readings = list_readings(market.assign(value=market["value"] * DIVISORS[unit]).drop(columns=dropped))
    assert len(readings) > 1
    assert np.allclose(readings[0].value, market["value"])


@pytest.mark.parametrize("labels", [("gewonnen", "verloren"), ("LOST", "WON"), (0, 1), (2, 3), ("x", None)])
@pytest.mark.parametrize("lost_price", ["empty", "zero", "bid", "known"])
def test_winning_label_follows_from_the_prices(market, bidder_log, labels, lost_price):
    filler = {"empty": np.nan, "zero": 0, "bid": bidder_log["bid"], "known": market["price"]}[lost_price]
    log = bidder_log.assign(price=bidder_log["price"].fillna(filler), won=np.where(bidder_log["won"], *labels))
    assert np.array_equal(read_frame(log, columns={"won": "won"}, auction="second")[0].won, bidder_log["won"])


def test_several_labels_may_mean_a_loss(bidder_log):
    labels = np.where(bidder_log["won"], "WON", np.resize(["OUTBID", "TIMEOUT", "FILTERED"], len(bidder_log)))
    assert np.array_equal(read_frame(bidder_log.assign(won=labels))[0].won, bidder_log["won"])


@pytest.mark.parametrize(
    ("columns", "settings", "expected"),
    [
        ({"price": ["€2", "€3"]}, {}, "€"),
        ({"price": ["2 GBP", "3 GBP"]}, {}, "£"),
        ({"cost_sek": [2, 3]}, {}, "SEK"),
        ({"price": [2, 3], "x": "eur"}, {}, "€"),
        ({"price": [2, 3], "x": "eur"}, {"ignore": "x"}, ""),
        ({"cost_usd": [2, 3]}, {"currency": "kr"}, "kr"),
    ],
)
def test_currency_comes_from_the_log_or_a_setting(columns, settings, expected):
    assert read_frame(pd.DataFrame(columns | {"value": [1, 2]}), **settings)[0].currency == expected


def test_result_uses_no_dollars_and_no_conversions_for_euros_and_clicks(bidder_log):
    result = run_replay(bidder_log.rename(columns={"value": "pctr", "price": "cost_eur"}), cpa_cap=0.01, delay=60)
    cards = [card for section in VIEW.sections for card in section.build_cards(result)]
    texts = [result.headline, *result.warnings, *map(str, [result.labels, *VIEW.build_tiles(result)])]
    texts += [card.title + card.caption + card.data.to_csv() for card in cards]
    assert [text for text in texts if "$" in text or "conversion" in text.lower()] == []
    assert "€" in result.headline and "clicks" in result.headline
    spec = _build_inline_spec(cards[0], titled=True)
    assert spec["config"]["locale"]["number"]["currency"] == ["€", ""]
    assert not any("conversion" in str(card.chart.to_dict()).lower() for card in cards if card.chart)


@pytest.mark.parametrize(
    ("name", "singular"),
    [("app installs", "app install"), ("searches", "search"), ("enquiries", "enquiry"), ("revenue", "unit of revenue")],
)
def test_value_name_has_a_singular(name, singular):
    assert AuctionTerms.from_names("", name).singular == singular


def test_values_that_contradict_the_clicks_are_reported(market):
    market = market.assign(auction_type="second")
    auctions, codes = read_frame(market)
    assert (auctions.value_name, codes) == ("clicks", [])
    assert read_frame(market.assign(value=2 * market["value"]))[1] == ["replay.click_total"]
    assert read_frame(market.assign(click=market["click"].to_numpy()[::-1]))[1] == ["replay.click_ranking"]
    assert read_frame(market.assign(value=market["value"] / 20), value_name="conversions")[1] == []


def test_warehouse_names_get_proposals_and_one_message(bidder_log):
    names = {"price": "MEDIA_AMT", "value": "MODEL_OUT", "bid": "OFFER_AMT", "won": "RESULT_CD"}
    with open_log(bidder_log.rename(columns=names)) as log:
        proposals = ANALYSIS.propose_roles(log, ReplaySettings())
    assert {role: proposal.columns[0] for role, proposal in proposals.items()} == names
    invalid = bidder_log.rename(columns=names).assign(time="soon", ccy=np.resize(["USD", "EUR"], len(bidder_log)))
    with pytest.raises(QuestionError) as error:
        run_replay(invalid)
    for part in ("price=MEDIA_AMT", "value=MODEL_OUT", "bid=OFFER_AMT", "'time' is not a date", "--set ignore=ccy"):
        assert part in str(error.value)
