"""Which auctions of a log are first-price: from the role `auction_type`, the setting `auction`, or the payments."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.auctions.payments import MIN_WIN_COUNT, PaymentPattern, classify_payments
from slatelab.engine.analyses.auctions.scans import draw_uniforms, list_row_indices, sample_column
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.core.diagnostics import create_note, create_warning
from slatelab.engine.data import Log
from slatelab.engine.data.names import normalize_header, normalize_text
from slatelab.engine.data.questions import Answer, Question, QuestionError
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.pacing import AuctionType
from slatelab.scenarios.settings import UNSET

MAX_TYPE_LABELS = 50  # Such as the names of exchanges.
RULE_ANSWERS = (
    Answer("First price: a win costs my bid", settings={"auction": "first"}),
    Answer("Second price: a win costs the price to beat", settings={"auction": "second"}),
)
_MAX_SEARCHED_COLUMNS = 20
_TYPE_WORDS = {1.0: "1|1st|first|fpa?", 0.0: "2|2nd|second|spa?|gsp|vickrey"}  # OpenRTB's field `at` has 1 and 2.
_FIRST_PRICE_SHARES = {"first": 1.0, "second": 0.0, None: np.nan}


class SampledOutcomes(NamedTuple):
    """The sampled rows of a bidder's log, in one unit."""

    prices: Floats  # Of the wins, and NaN for the losses.
    bids: Floats
    doubt: Question | None  # To ask if payments below the bids are the only sign of second price.


@dataclass(frozen=True)
class AuctionRule:
    """Tells the first-price rows of any range of a log."""

    first_price_shares: Floats  # By the code + 1 of a row's label in `column`; one entry without a column.
    column: str | None = None
    pattern: PaymentPattern | None = None  # If given, it tells the wins, and losses are drawn at those shares.

    def find_first_price_rows(self, rows: Log, paid_prices: Floats, bids: Floats | None) -> Bools:
        """The mask for `rows`, which have these `bids`. `paid_prices` is NaN where they lost."""
        shares = self.first_price_shares[_read_label_indices(rows, self.column)]
        if self.pattern is None or bids is None:
            return np.asarray(shares > 0.5)
        is_drawn = draw_uniforms(list_row_indices(rows)) < shares
        return np.where(np.isnan(paid_prices), is_drawn, self.pattern.match_wins(paid_prices, bids))


def parse_auction_type(label: str) -> float:
    """1 if `label` is a word for first price, 0 if it is one for second price, and otherwise NaN."""
    key = normalize_header(normalize_text(label))
    matches = (
        share for share, words in _TYPE_WORDS.items() if re.fullmatch(f"({words})(price)?(plus)?(auction)?", key)
    )
    return next(matches, np.nan)


def resolve_rule(log: Log, auction: AuctionType | None, sample: SampledOutcomes | None = None) -> AuctionRule:
    """The rule of `log` under the setting `auction`. Only a bidder's log has a `sample`. Doubt raises QuestionError."""
    if column := log.roles.get("auction_type"):
        return _read_type_column(log, column, auction, sample)
    if auction or sample is None:
        log.diagnostics += [create_note("replay.assumed_rule", has_bids=False)] * (auction is None)
        return AuctionRule(np.array([_FIRST_PRICE_SHARES[auction or "second"]]))
    pattern = classify_payments(sample.prices, sample.bids)
    if pattern.rule == "mixed":
        return _separate_mixed_rows(log, pattern, sample)
    if pattern.rule == "unclear":
        text = (
            f"The prices in {quote_value(log.roles['price'])} stay close to the bids, but not at a fixed rate, as "
            "under a fee that varies or a floor near the bid. Which rule did the auctions follow?"
        )
        raise QuestionError(Question(text, RULE_ANSWERS))
    if pattern.rule == "second" and sample.doubt:
        raise QuestionError(sample.doubt)
    if pattern.rule == "second":
        log.diagnostics.append(create_note("replay.assumed_rule", has_bids=True))
    return AuctionRule(np.array([_FIRST_PRICE_SHARES[pattern.rule]]))


def _read_label_indices(rows: Log, column: str | None) -> Ints:
    return rows.read_labels(column, needed=False).codes + 1 if column else np.zeros(rows.row_count, np.int64)


def _read_type_column(
    log: Log, column: str, auction: AuctionType | None, sample: SampledOutcomes | None
) -> AuctionRule:
    """Words decide if all labels are words, and otherwise the payments do. `auction` is for the remaining rows."""
    vocabulary = log.read_vocabulary(column)
    names, counts = ["", *vocabulary.names], np.append(log.row_count - vocabulary.counts.sum(), vocabulary.counts)
    shares = np.array([parse_auction_type(name) for name in names[: MAX_TYPE_LABELS + 1]])
    shares = np.pad(shares, (0, len(names) - len(shares)), constant_values=np.nan)
    if sample and np.isnan(shares[counts > 0]).any() and (paid := _classify_labels(log, column, sample)) is not None:
        shares = np.where(np.isnan(shares) | np.isnan(shares[1:]).any(), paid, shares)
    shares[np.isnan(shares)] = _FIRST_PRICE_SHARES[auction]
    if len(unknown := np.flatnonzero(np.isnan(shares) & (counts > 0))):
        labels = format_list([names[index] or "an empty cell" for index in unknown.tolist()], "or", max_count=4)
        text = (
            f"Column {quote_value(column)} should hold 'first' or 'second', and the payments do not show what "
            f"{labels} means. Which rule did those auctions follow?"
        )
        raise QuestionError(Question(text, [*RULE_ANSWERS, Answer("It is not the rule", {"auction_type": UNSET})]))
    return AuctionRule(shares, column)


def _classify_labels(log: Log, column: str, sample: SampledOutcomes) -> Floats | None:
    """By code + 1, whether that label's wins pay their bids. None if a label's wins are mixed, or if none do."""
    if len(log.read_vocabulary(column).names) > MAX_TYPE_LABELS:
        return None
    indices = sample_column(log, lambda rows: _read_label_indices(rows, column))
    shares, whole = np.zeros(len(log.read_vocabulary(column).names) + 1), classify_payments(*sample[:2])
    for index in np.unique(indices).tolist():
        prices, bids = (amounts[(indices == index) & (sample.prices > 0)] for amounts in sample[:2])
        if (rule := classify_payments(prices, bids).rule) == "mixed":
            return None
        is_few = len(prices) < MIN_WIN_COUNT
        shares[index] = 2 * whole.match_wins(prices, bids).sum() > len(prices) if is_few else rule != "second"
    return shares if shares.any() else None


def _separate_mixed_rows(log: Log, pattern: PaymentPattern, sample: SampledOutcomes) -> AuctionRule:
    """A column such as the exchange may tell the rules apart. Without one, only the rule of a win is known."""
    campaign = log.roles.get("campaign")
    spare = (name for name in log.list_spare_columns() if 1 < log.profile[name].distinct_count <= MAX_TYPE_LABELS)
    for column in [*filter(None, [campaign]), *spare][:_MAX_SEARCHED_COLUMNS]:
        if (shares := _classify_labels(log, column, sample)) is not None:
            log.diagnostics.append(create_note("replay.rule_by_label", column=column))
            return AuctionRule(shares, column)
    label_count = 1 + len(log.read_vocabulary(campaign).names) if campaign else 1
    indices = sample_column(log, lambda rows: _read_label_indices(rows, campaign))
    paid_counts, first_counts = (
        np.bincount(indices, mask, label_count) for mask in (sample.prices > 0, pattern.match_wins(*sample[:2]))
    )
    share = float(first_counts.sum() / paid_counts.sum())
    log.diagnostics.append(create_warning("replay.unlabeled_mix", share=share))
    return AuctionRule((first_counts + share) / (paid_counts + 1), campaign, pattern)
