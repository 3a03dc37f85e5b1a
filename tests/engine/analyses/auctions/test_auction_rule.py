"""Which rule a log's auctions followed, and what its prices then mean."""

import numpy as np
import pytest
from auction_cases import generate_bids, log_min_bids, log_net_costs, log_payments
from auction_logs import censor_log
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine.analyses.auctions.payments import classify_payments
from slatelab.engine.analyses.auctions.reader import open_auctions
from slatelab.engine.data import open_log
from slatelab.engine.data.questions import QuestionError
from slatelab.scenarios.pacing import ReplaySettings

FIRST, MIXED, SECOND = (generate_bids("smooth", 0, share, row_count=3000) for share in (1, 0.7, 0))
IS_FIRST_PRICE = MIXED["auction_type"] == "first"


def read_rows(frame, **settings):
    with (
        open_log(frame) as log,
        open_auctions(log, ReplaySettings.create({"bid_unit": "each"} | settings)) as auctions,
    ):
        return auctions.store.load_partition(0) | {"codes": [each.code for each in log.diagnostics]}


def get_answers(frame, **settings):
    with pytest.raises(QuestionError) as error:
        read_rows(frame, **settings)
    (question,) = error.value.questions
    return [{"columns": dict(answer.columns), **answer.settings} for answer in question.answers]


@settings(max_examples=40)
@given(
    share=st.sampled_from([0, 0.1, 0.7, 1]),
    rate=st.sampled_from([1, 0.85, 1.2]),
    decimals=st.sampled_from([0, 2, 12]),
    market=st.sampled_from(["smooth", "floors", "walls"]),
    seed=st.integers(0, 100),
)
def test_payments_show_the_rule_under_fees_and_rounding(share, rate, decimals, market, seed):
    auctions = generate_bids(market, seed, share, row_count=6000, mean_bid=60)
    log = censor_log(auctions.assign(bid=auctions["bid"].round(decimals)))
    pattern = classify_payments((rate * log["price"]).round(decimals).to_numpy(), log["bid"].to_numpy())
    assert pattern.rule == {0: "second", 1: "first"}.get(share, "mixed")
    assert pattern.rates == pytest.approx([rate] * (share > 0), abs=0.005)


@pytest.mark.parametrize("labels", [("first", "second"), (1, 2), ("FIRST_PRICE", "Second Price"), ("a", "b"), (0, 1)])
@pytest.mark.parametrize("name", ["auction_type", "exchange"])
def test_types_are_read_from_words_or_from_payments(labels, name):
    rows = read_rows(log_payments(MIXED).assign(**{name: np.where(IS_FIRST_PRICE, *labels)}))
    assert np.array_equal(rows["is_first_price"], IS_FIRST_PRICE)
    assert np.array_equal(np.isnan(rows["price"]), IS_FIRST_PRICE | ~rows["won"])


def test_mix_without_types_draws_the_rule_of_losses():
    rows = read_rows(log_payments(MIXED))
    assert np.mean(rows["is_first_price"][rows["won"]] == IS_FIRST_PRICE[rows["won"]]) > 0.99
    assert rows["is_first_price"][~rows["won"]].mean() == pytest.approx(0.7, abs=0.04)
    assert rows["codes"] == ["replay.unlabeled_mix"]


def test_setting_is_for_rows_without_a_type():
    log = log_min_bids(MIXED).assign(auction_type=MIXED["auction_type"].where(~IS_FIRST_PRICE))
    assert np.array_equal(read_rows(log, **get_answers(log)[0])["is_first_price"], IS_FIRST_PRICE)


def test_auction_type_with_another_meaning_is_not_the_rule():
    assert "is_first_price" not in read_rows(log_payments(SECOND).assign(auction_type=["open", "private"] * 1500))


@pytest.mark.parametrize(
    "log",
    [
        log_min_bids(FIRST),
        log_min_bids(FIRST).query("won == 1").rename(columns={"price": "minimum_bid_to_win"}),
        log_min_bids(FIRST).assign(paid=log_payments(FIRST)["price"]),
    ],
    ids=["prices of losses", "its name", "a spare payment"],
)
def test_minimum_bid_to_win_is_asked_about(log):
    first, second = (read_rows(log, **answer) for answer in get_answers(log))
    assert np.array_equal(first["price"], FIRST["price"][log.index]) and first["is_first_price"].all()
    assert np.allclose(first["payment"], log["bid"] * log["won"])
    assert np.array_equal(second["price"], first["price"]) and "is_first_price" not in second


@pytest.mark.parametrize(("name", "scale"), [("min_bid_to_win", 1), ("min_bid_to_win", 1e6), ("feedback", 1)])
def test_minimum_bid_beside_the_payment_is_used(name, scale):
    rows = read_rows(log_net_costs(FIRST).assign(**{name: scale * FIRST["price"]}))
    assert np.allclose(rows["price"], 0.85 * FIRST["price"], rtol=1e-3)
    assert np.allclose(rows["payment"], log_net_costs(FIRST)["price"].fillna(0))


def test_minimum_bid_of_0_is_unknown_if_losses_have_it_too():
    is_reported = FIRST.index % 2 == 0
    rows = read_rows(log_payments(FIRST).assign(min_bid_to_win=FIRST["price"] * is_reported))
    assert np.array_equal(rows["price"], FIRST["price"].where(is_reported), equal_nan=True)


def test_minimum_bid_that_contradicts_the_wins_is_rejected():
    log = log_payments(FIRST).assign(min_bid_to_win=FIRST["price"].to_numpy()[::-1])
    assert get_answers(log) == [{"columns": {"min_bid_to_win": "none"}}]


@pytest.mark.parametrize("rate", [1, 0.85, 1.15])
@pytest.mark.parametrize("dropped", [[], ["won"]])
def test_fee_scales_the_bids(rate, dropped):
    log = log_payments(FIRST).assign(price=lambda log: (rate * log["price"]).round(2))
    rows = read_rows(log.drop(columns=dropped))
    assert np.allclose(rows["bid"], rate * log["bid"], rtol=1e-3) and np.array_equal(rows["won"], log["won"])
    assert rows["codes"] == ["replay.fee"] * (rate != 1)


def test_fee_applies_to_second_price_bids_only_if_their_prices_show_it():
    log = censor_log(MIXED)
    for rates in (np.full(3000, 0.85), np.where(IS_FIRST_PRICE, 0.85, 1)):
        assert np.allclose(read_rows(log.assign(price=rates * log["price"]))["bid"], rates * log["bid"])


def test_fees_may_differ_by_exchange_and_a_varying_fee_is_asked_about():
    log, rng = log_payments(FIRST), np.random.default_rng(0)
    assert read_rows(log.assign(price=rng.choice([0.8, 0.9, 1], 3000) * log["price"]))["is_first_price"].all()
    varying = log.assign(price=rng.uniform(0.8, 0.95, 3000) * log["price"])
    assert np.allclose(read_rows(varying, **get_answers(varying)[0])["payment"], varying["price"].fillna(0))


@pytest.mark.parametrize("labels", [(1, 0), ("Won", "Lost")])
def test_log_without_prices_is_confirmed_as_first_price(labels):
    log = log_payments(FIRST).drop(columns="price").assign(won=lambda log: np.where(log["won"], *labels))
    (answer,) = get_answers(log)
    assert np.allclose(read_rows(log, **answer)["payment"], log_payments(FIRST)["price"].fillna(0))
    assert get_answers(log, auction="second")[0]["auction"] == "first"


def test_rule_that_the_payments_contradict_is_not_used_in_silence():
    assert get_answers(log_payments(FIRST), auction="second")[0]["auction"] == "first"
    assert "replay.contradicted_rule" in read_rows(log_payments(MIXED), auction="second")["codes"]
