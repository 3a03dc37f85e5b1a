"""Reading and validation of an auction log's prices, bids and wins."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.auctions.auction_rule import AuctionRule, resolve_rule
from slatelab.engine.analyses.auctions.roles import BIDDER_GROUP
from slatelab.engine.analyses.auctions.scans import map_rows, sample_column, select_sampled_rows, sum_rows
from slatelab.engine.analyses.auctions.units import DIVISORS, PriceUnits
from slatelab.engine.analyses.auctions.wins import (
    MAX_OUTCOME_LABELS,
    compute_price_ratios,
    find_winning_labels,
    find_winning_words,
)
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import NON_NEGATIVE, Log
from slatelab.engine.data.questions import Answer, Question, QuestionError, QuestionList
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.pacing import AuctionType
from slatelab.scenarios.settings import UNSET

_MAX_ZERO_PRICE_SHARE = 0.25  # Above this, zeros are far more likely to encode losses than free wins.
ROUNDING_TOLERANCE = 0.01  # A price in another unit than its bid has been rounded to other digits.


class LoggedPrices(NamedTuple):
    """Arrays of shape (rows,), in the order of the file."""

    prices: Floats  # NaN where there is none.
    bids: Floats | None
    won: Bools | None
    is_first_price: Bools | None = None  # This and `payments` are given once the rule is resolved.
    payments: Floats | None = None  # In a bidder's log; 0 for a loss.


type PriceReader = Callable[[Log], LoggedPrices]  # Of any range of a log's rows.
type _WinReader = Callable[[Log], Bools]


def create_price_reader(log: Log, questions: QuestionList) -> tuple[PriceReader, LoggedPrices] | None:
    """A reader of `log` in the file's units and its sampled rows, or None if it adds an error to `questions`."""
    prices = bids = None
    with questions.collect_errors():
        prices = sample_column(log, _read_prices)
    if "bid" in log.roles:
        with questions.collect_errors():
            bids = sample_column(log, _read_bids)
    if prices is None or (bids is None and "bid" in log.roles):
        return None
    with questions.collect_errors():
        read_wins = _create_win_reader(log) if "won" in log.roles else None
        won = sample_column(log, read_wins) if read_wins else None
        return partial(_read_logged_prices, read_wins), LoggedPrices(prices, bids, won)
    return None


def _read_prices(rows: Log) -> Floats:
    if "price" not in rows.roles:
        return np.full(rows.row_count, np.nan)
    return rows.read_numbers(rows.roles["price"], NON_NEGATIVE, needed=False)


def _read_bids(rows: Log) -> Floats:
    return rows.read_numbers(rows.roles["bid"], NON_NEGATIVE)


def _read_logged_prices(read_wins: _WinReader | None, rows: Log) -> LoggedPrices:
    bids = _read_bids(rows) if "bid" in rows.roles else None
    return LoggedPrices(_read_prices(rows), bids, read_wins(rows) if read_wins else None)


def _read_ratios(rows: Log) -> Floats:
    return compute_price_ratios(*_read_logged_prices(None, rows)[:2])


def _read_outcome_codes(rows: Log) -> Ints:
    return rows.read_labels(rows.roles["won"], needed=False).codes


def _sample_outcomes(rows: Log) -> tuple[Ints, Floats]:
    """The codes and the ratios of price to bid of the sampled `rows`, and of at least one for each label."""
    codes, is_sampled = _read_outcome_codes(rows), select_sampled_rows(rows)
    for index in np.flatnonzero(np.bincount(codes + 1)):
        is_sampled[np.argmax(codes == index - 1)] = True
    return codes[is_sampled], _read_ratios(rows)[is_sampled]


def _create_win_reader(log: Log) -> _WinReader | None:
    """Which labels mean a win follows from the ratios of the prices to the bids. Failing that, 1 does."""
    column = log.roles["won"]
    profile, labels, is_win = log.profile[column], log.read_vocabulary(column), None
    if len(labels.names) <= MAX_OUTCOME_LABELS:
        is_win = find_winning_labels(*map(np.concatenate, zip(*map_rows(log, _sample_outcomes), strict=True)))

    def count_flags(rows: Log) -> Ints:
        flags = rows.read_flags(column, needed=np.isfinite(_read_ratios(rows)))
        winning_flags = flags if is_win is None else flags & is_win[_read_outcome_codes(rows) + 1]
        return np.array([flags.sum(), winning_flags.sum()])

    if profile.type == "number" and set(profile.values) <= {0, 1}:
        flag_count, winning_flag_count = sum_rows(log, count_flags)
        if winning_flag_count or not flag_count:
            return lambda rows: rows.read_flags(column, needed=False)
    if "price" not in log.roles and (is_word := find_winning_words(labels.names)).any():
        return lambda rows: is_word[_read_outcome_codes(rows) + 1]
    if is_win is not None:
        names = [name for name, wins in zip(["", *labels.names], is_win.tolist(), strict=False) if wins]
        log.diagnostics.append(create_note("replay.winning_labels", column=column, names=names))
        return lambda rows: is_win[_read_outcome_codes(rows) + 1]
    if labels.counts.tolist() == [log.row_count]:
        return lambda rows: np.ones(rows.row_count, bool)
    if "bid" not in log.roles and len(labels.names) <= MAX_OUTCOME_LABELS:
        return None  # Every auction has a price, so it does not matter which were won.
    text = (
        f"Column {quote_value(column)} holds {format_list(labels.names, max_count=4)}, and the prices do not show "
        "which of them mean a win."
    )
    if "price" not in log.roles:
        raise InputError(f"{text} Write 1 for a win and 0 for a loss.")
    raise QuestionError(Question(text, [Answer("A price up to the bid is a win", {"won": UNSET})]))


def convert_prices(log: Log, read_logged: PriceReader, units: PriceUnits) -> PriceReader:
    """`read_logged` per row, given its `units` in `log`."""
    is_rounded = "bid" in log.roles and units.price != units.bid
    has_gaps = is_rounded and any(map_rows(log, lambda rows: bool(np.isnan(_read_prices(rows)).any())))

    def read_converted(rows: Log) -> LoggedPrices:
        prices, bids, won, *_ = read_logged(rows)
        prices, bids = prices / DIVISORS[units.price], None if bids is None else bids / DIVISORS[units.bid]
        if is_rounded and bids is not None:
            may_have_won = has_gaps if won is None else won
            prices = np.where(may_have_won & (prices < bids * (1 + ROUNDING_TOLERANCE)), np.fmin(prices, bids), prices)
        return LoggedPrices(prices, bids, won)

    return read_converted


def create_exchange_reader(
    log: Log, read_logged: PriceReader, auction: AuctionType | None
) -> tuple[PriceReader, AuctionRule]:
    """As `create_bidder_reader`, for a `log` without bids. Its reader gives no wins."""
    _check_exchange_prices(log, read_logged)
    rule = resolve_rule(log, auction)

    def read_prices(rows: Log) -> LoggedPrices:
        prices = read_logged(rows).prices
        return LoggedPrices(prices, None, None, rule.find_first_price_rows(rows, prices, None))

    return read_prices, rule


def reject_zero_prices(log: Log, max_share: float, advice: str) -> None:
    """Raise an error that ends with `advice` if more than `max_share` of the prices of `log` are 0."""
    if sum_rows(log, lambda rows: np.count_nonzero(_read_prices(rows) == 0)) / log.row_count > max_share:
        log.check_chunks(lambda rows: rows.reject_rows(_read_prices(rows) == 0, rows.roles["price"], "is 0", advice))


def _check_exchange_prices(log: Log, read_prices: PriceReader) -> None:
    """In a log without bids, every price must be observed."""
    column = log.roles["price"]
    advice = f"If these are auctions that you lost, choose Your bid and Won too, under “{BIDDER_GROUP}” ('bid', 'won')."
    log.check_chunks(lambda rows: rows.reject_rows(np.isnan(_read_prices(rows)), column, "is missing a value", advice))
    reject_zero_prices(log, _MAX_ZERO_PRICE_SHARE, f"{advice} If they were free, give them a tiny price.")

    def count_wins(rows: Log) -> int:
        prices, _, won, *_ = read_prices(rows)
        if won is None:
            return 0
        rows.reject_rows(~won & (prices == 0), column, "is 0 for a lost auction", "Give the role 'bid' too.")
        return int(np.count_nonzero(won))

    if "won" in log.roles and sum_rows(log, count_wins) == log.row_count:
        text = (
            f"Column {quote_value(log.roles['won'])} marks every row as won. A log of wins alone cannot say what "
            "more budget would buy: export the lost auctions too."
        )
        raise QuestionError(Question(text, [Answer("Spend less on these same auctions", {"won": UNSET})]))
