"""What a bidder's log shows of each auction: its rule, what a win cost, and the price to beat where that is known.

Under a fee, the bids and the prices to beat are multiplied by the mean rate of payment to bid, so that every amount is
in the money that the budget counts.
"""

from dataclasses import dataclass, replace

import numpy as np

from slatelab.engine.analyses.auctions.auction_rule import RULE_ANSWERS, AuctionRule, SampledOutcomes, resolve_rule
from slatelab.engine.analyses.auctions.payments import MAX_RATE, classify_payments
from slatelab.engine.analyses.auctions.prices import ROUNDING_TOLERANCE, LoggedPrices, PriceReader, reject_zero_prices
from slatelab.engine.analyses.auctions.role_inference import find_payment_column
from slatelab.engine.analyses.auctions.roles import MIN_BID_NAMES
from slatelab.engine.analyses.auctions.scans import map_rows, sample_column, select_sampled_rows, sum_rows
from slatelab.engine.analyses.auctions.wins import compute_price_ratios, measure_bid_scale
from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.core.diagnostics import create_note, create_warning
from slatelab.engine.data import NON_NEGATIVE, Log
from slatelab.engine.data.names import normalize_header_stem
from slatelab.engine.data.partitions import Partition, concatenate_partitions, select_rows
from slatelab.engine.data.questions import Answer, Question, QuestionError
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.pacing import AuctionType
from slatelab.scenarios.settings import UNSET

_MAX_UNLABELED_ZERO_SHARE = 0.1
_MAX_CONTRADICTING_SHARE = 0.05  # Of the minimum bids to win, that may lie on the wrong side of the bid.


@dataclass(frozen=True)
class _BidderReader:
    """Reads any range of a bidder's log. `create_bidder_reader` fills the fields in order."""

    read_logged: PriceReader
    max_win_ratio: float = 1  # Without the role `won`, a price up to this times the bid is a win.
    discards_losses: bool = False
    rule: AuctionRule | None = None
    logs_payments: bool = False  # Whether the price of a first-price win is its payment, and not the price to beat.
    fee_rates: tuple[float, float] = (1, 1)  # Of second-price and of first-price rows.
    min_bid_scale: float = 1  # Converts `min_bid_to_win` to the unit of the bids.
    has_free_wins: bool = False  # Whether a `min_bid_to_win` of 0 is meant, which it is unless a loss has one too.

    def read_outcomes(self, rows: Log) -> Partition:
        """The columns "price", "bid" and "won" as they are logged, and with a rule "is_first_price"."""
        prices, bids, won, *_ = self.read_logged(rows)
        assert bids is not None
        won = prices <= self.max_win_ratio * bids if won is None else won
        columns: Partition = {"price": np.where(won, prices, np.nan) if self.discards_losses else prices}
        if self.rule:
            columns["is_first_price"] = self.rule.find_first_price_rows(rows, np.where(won, prices, np.nan), bids)
        return columns | {"bid": bids, "won": won}

    def sample_outcomes(self, log: Log) -> Partition:
        """`read_outcomes` of the sampled rows of `log`."""
        return concatenate_partitions(
            map_rows(log, lambda rows: select_rows(self.read_outcomes(rows), select_sampled_rows(rows)))
        )

    def read_prices(self, rows: Log) -> LoggedPrices:
        """The final reading of `rows`, with NaN for each price to beat that is unknown."""
        columns = self.read_outcomes(rows)
        prices, bids, won, is_first = (columns[name] for name in ("price", "bid", "won", "is_first_price"))
        rates, is_payment = np.take(self.fee_rates, is_first), won & is_first & self.logs_payments
        payments = np.where(is_first & ~(is_payment & ~np.isnan(prices)), rates * bids, prices)
        prices = np.where(is_payment, np.nan, prices)
        if "min_bid_to_win" in rows.roles:
            min_bids = self.min_bid_scale * _read_min_bids(rows)
            # Logs encode "unknown" as 0 or, for a loss, as the bid.
            is_known = np.where(won, (min_bids > 0) | self.has_free_wins, min_bids > bids)
            is_used = np.isnan(prices) & is_known & ~_contradicts_outcome(min_bids, bids, won)
            prices = np.where(is_used, np.where(won, np.fmin(min_bids, bids), min_bids), prices)
        prices = np.where(won & ~is_first, prices, rates * prices)
        return LoggedPrices(prices, rates * bids, won, is_first, np.where(won, payments, 0))


def create_bidder_reader(
    log: Log, read_logged: PriceReader, auction: AuctionType | None
) -> tuple[PriceReader, AuctionRule]:
    """The reader and the rule of the bidder's `log`, from its amounts per row and the setting `auction`.

    Invalid rows raise InputError, and a rule that the values leave open raises QuestionError.
    """
    reader = _BidderReader(read_logged, 1 if "won" in log.roles else _find_max_win_ratio(log, read_logged))

    def count_outcomes(rows: Log) -> list[int]:
        columns = reader.read_outcomes(rows)
        prices, bids, won = columns["price"], columns["bid"], columns["won"]
        losses = (~won & mask for mask in (True, prices == 0, prices > 0, prices > bids))
        return [int(np.count_nonzero(mask)) for mask in losses]

    loss_count, zero_count, priced_count, outbid_count = sum_rows(log, count_outcomes).tolist()
    # A lost auction's price is valid only if it exceeds the bid. Logs also encode "unknown" as 0 or as the bid.
    reader = replace(reader, discards_losses=zero_count > 0 or outbid_count < 0.5 * loss_count)
    sample = reader.sample_outcomes(log)
    doubt = _find_doubt(log, has_lost_prices=loss_count > 0 and not reader.discards_losses)
    outcomes = SampledOutcomes(np.where(sample["won"], sample["price"], np.nan), sample["bid"], doubt)
    rule = resolve_rule(log, auction, outcomes)
    reader = _interpret_prices(log, replace(reader, rule=rule))
    if not sum_rows(log, lambda rows: _validate_wins(rows, reader)):
        raise InputError("The log has no auction that was won and paid for, so there is no spend to start from.")
    if reader.discards_losses and priced_count and not reader.logs_payments:
        log.diagnostics.append(create_warning("replay.lost_prices_discarded", count=priced_count))
    if "min_bid_to_win" in log.roles:
        min_bids, won = sample_column(log, _read_min_bids), sample["won"]
        scale = _measure_min_bid_scale(log, min_bids, sample["bid"], won)
        reader = replace(reader, min_bid_scale=scale, has_free_wins=not (min_bids[~won] == 0).any())
    return reader.read_prices, rule


def _find_max_win_ratio(log: Log, read_logged: PriceReader) -> float:
    """If only wins have a price, a fee or rounding can put a first-price payment above its bid."""
    reject_zero_prices(log, _MAX_UNLABELED_ZERO_SHARE, "That could be a loss or a free win: give the role 'won' too.")
    sample = _BidderReader(read_logged).sample_outcomes(log)
    return MAX_RATE if classify_payments(sample["price"], sample["bid"]).rule == "first" else 1


def _find_doubt(log: Log, has_lost_prices: bool) -> Question | None:
    """The question to ask if the price may be a first-price exchange's minimum bid to win, or if there is no price."""
    if (column := log.roles.get("price")) is None:
        text = "The log has bids and wins, and no price. That is enough only for first-price auctions."
        return Question(f"{text} For second price, add what each win cost.", RULE_ANSWERS[:1])
    name, answers = quote_value(column), list(RULE_ANSWERS)
    if payment_column := find_payment_column(log):
        reason = f"Column {quote_value(payment_column)} follows the bids that won, as first-price payments do"
        roles = {"price": payment_column, "min_bid_to_win": column}
        answers[0] = Answer(f"First price: a win costs {quote_value(payment_column)}", roles)
    elif has_lost_prices and "min_bid_to_win" not in log.roles:
        reason = f"Column {name} has a price for lost auctions too, which first-price exchanges report"
    elif normalize_header_stem(column) in map(normalize_header_stem, MIN_BID_NAMES):
        reason = f"Column {name} is named like what first-price exchanges report"
    else:
        return None
    return Question(f"{reason}. Was {name} paid, or is it only the minimum bid to win?", answers)


def _interpret_prices(log: Log, reader: _BidderReader) -> _BidderReader:
    """`reader` with what the price of a first-price win means, and with the fee. It checks the rule too."""
    sample = reader.sample_outcomes(log)
    first, second = (
        select_rows(sample, sample["won"] & (sample["is_first_price"] == is_first) & (sample["bid"] > 0))
        for is_first in (True, False)
    )
    first_rule, first_rates, _ = classify_payments(first["price"], first["bid"])
    second_rule = classify_payments(second["price"], second["bid"]).rule
    if second_rule == "first" or ("price" not in log.roles and len(second["bid"])):
        problem = "cost its own bid, as under first price" if "price" in log.roles else "has no price"
        answers = [Answer("All are first-price auctions", {"auction_type": UNSET}, {"auction": "first"})]
        text = f"Nearly every win in a second-price auction {problem}, so the log never shows the price to beat."
        raise QuestionError(Question(text, answers))
    if "mixed" in (first_rule, second_rule):
        log.diagnostics.append(create_warning("replay.contradicted_rule"))
    if not (is_priced := first["price"] > 0).any():
        return reader
    paid, bids = first["price"][is_priced], first["bid"][is_priced]
    # A column that has the price of a lost auction holds no cost net of a fee.
    has_lost_prices = (sample["price"][sample["is_first_price"] & ~sample["won"]] > 0).any()
    is_min_bid = first_rule == "second" or (has_lost_prices and first_rates != (1,))
    is_payment = (
        (reader.rule and reader.rule.pattern) or "min_bid_to_win" in log.roles or np.allclose(paid, bids, atol=0)
    )
    if is_min_bid and not is_payment:
        log.diagnostics.append(create_note("replay.min_bid_prices", column=log.roles["price"]))
        return reader
    if abs((rate := float(paid.sum() / bids.sum())) - 1) < ROUNDING_TOLERANCE / 2:
        return replace(reader, logs_payments=True)
    log.diagnostics.append(create_note("replay.fee", rate=rate))
    # The dearest second-price wins cost nearly their bids, unless the fee applies to them too.
    highest = np.nanquantile(np.append(second["price"] / second["bid"], 0), 0.99)
    return replace(reader, logs_payments=True, fee_rates=(rate if abs(highest - rate) < abs(highest - 1) else 1, rate))


def _validate_wins(rows: Log, reader: _BidderReader) -> int:
    """Reject the wins among `rows` whose price is missing or impossible, and count those that cost anything."""
    columns = reader.read_outcomes(rows)
    prices, bids, won, is_first = (columns[name] for name in ("price", "bid", "won", "is_first_price"))
    if column := rows.roles.get("price"):
        rows.reject_rows(won & ~is_first & np.isnan(prices), column, "is missing a value")
        max_ratios = np.where(is_first & reader.logs_payments | (reader.fee_rates[0] > 1), MAX_RATE, 1 + 1e-9)
        problem = f"is above the bid that won, in {quote_value(rows.roles['bid'])},"
        advice = "If the two are in different units, give the settings 'price_unit' and 'bid_unit'."
        rows.reject_rows(won & (prices > max_ratios * bids), column, problem, advice)
    return int(np.count_nonzero(won & (np.where(is_first, bids, prices) > 0)))


def _read_min_bids(rows: Log) -> Floats:
    return rows.read_numbers(rows.roles["min_bid_to_win"], NON_NEGATIVE, needed=False)


def _contradicts_outcome(min_bids: Floats, bids: Floats, won: Bools) -> Bools:
    return np.where(won, min_bids > bids * (1 + ROUNDING_TOLERANCE), min_bids < bids)


def _measure_min_bid_scale(log: Log, min_bids: Floats, bids: Floats, won: Bools) -> float:
    """The factor that puts the sampled `min_bids` in the unit of their `bids`. If none does, they are rejected."""
    ratios = compute_price_ratios(min_bids, bids)
    is_given = np.isfinite(ratios)
    # A loss has the reverse relation: the closest minimum bids are just above the bids.
    scale = (
        measure_bid_scale(ratios[won]) if is_given[won].any() else 1 / (measure_bid_scale(1 / ratios[is_given]) or 1)
    )
    contradictions = _contradicts_outcome((scale or 1) * min_bids, bids, won) & is_given
    if scale is None or contradictions.sum() > _MAX_CONTRADICTING_SHARE * is_given.sum():
        text = (
            f"Column {quote_value(log.roles['min_bid_to_win'])} is not the minimum bid to win: that is at most the bid "
            "where it won, and above the bid where it lost."
        )
        raise QuestionError(Question(text, [Answer("Do without it", {"min_bid_to_win": UNSET})]))
    return scale
