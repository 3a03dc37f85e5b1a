"""Reading and validation of a user's auction log, into chronological partitions."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from slatelab.engine.analyses.auctions.auction_log import AuctionLog, AuctionTotals, compute_totals
from slatelab.engine.analyses.auctions.auction_rule import AuctionRule
from slatelab.engine.analyses.auctions.bidder_prices import create_bidder_reader
from slatelab.engine.analyses.auctions.clicks import (
    ClickTotals,
    diagnose_predictions,
    find_median_value,
    totals_disagree,
)
from slatelab.engine.analyses.auctions.naming import CLICKS, find_value_name, resolve_currency
from slatelab.engine.analyses.auctions.prices import (
    PriceReader,
    convert_prices,
    create_exchange_reader,
    create_price_reader,
)
from slatelab.engine.analyses.auctions.role_inference import assign_roles
from slatelab.engine.analyses.auctions.scans import (
    MAX_SAMPLE_ROWS,
    list_row_indices,
    map_rows,
    sample_column,
    select_sampled_rows,
    sum_rows,
)
from slatelab.engine.analyses.auctions.timeline import Timeline, TimeReader, create_time_reader
from slatelab.engine.analyses.auctions.units import DIVISORS, check_value_unit, propose_value_unit, resolve_price_units
from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.data import NON_NEGATIVE, Log
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.partitions import Partition, PartitionStore, concatenate_partitions, select_rows
from slatelab.engine.data.questions import QuestionList
from slatelab.engine.data.sorting import partition_by_key, select_sample
from slatelab.engine.data.validation import check_duplicate_rows, check_sampled_rows
from slatelab.scenarios.errors import InputError, format_unknown_name, quote_value
from slatelab.scenarios.pacing import ReplaySettings

_MIN_CLICKS_TO_NAME = 30
_DAY_BITS = 32  # A group's key is its campaign's code, followed by this many bits for its day.

type _RowFilter = Callable[[Log], Bools]


@dataclass(frozen=True)
class _AmountReader:
    """Reads the amounts of any range of a log per row, whatever their units in the file."""

    read_prices: PriceReader
    value_divisor: float
    reads_clicks: bool
    rule: AuctionRule

    def read_columns(self, rows: Log) -> Partition:
        prices, bids, won, is_first_price, payments = self.read_prices(rows)
        clicks = rows.read_numbers(rows.roles["click"], NON_NEGATIVE, won) if self.reads_clicks else None
        values = _read_values(rows) / self.value_divisor
        columns = {"value": values, "price": prices, "bid": bids, "won": won, "click": clicks}
        if self.rule.first_price_shares.any():
            columns |= {"is_first_price": is_first_price, "payment": payments}
        return {name: column for name, column in columns.items() if column is not None}


@contextmanager
def open_auctions(log: Log, settings: ReplaySettings) -> Iterator[AuctionLog]:
    """The auctions of `log` that `settings` select. All open questions and invalid columns raise one QuestionError."""
    questions = QuestionList()
    roles = assign_roles(log, settings, questions)
    weights = check_sampled_rows(log, questions, roles.get("price") or roles["won"])
    if "click" in roles:
        check_sampled_rows(log, questions, roles["click"], weights)
    check_duplicate_rows(log, questions, "auction_id", ("campaign", "price", "value"))
    amounts, row_filter, has_campaigns = _create_amount_reader(log, settings, questions), None, False
    with questions.collect_errors():
        row_filter = _create_campaign_filter(log, roles.get("campaign"), settings.campaign)
        has_campaigns = "campaign" in roles
    currency = resolve_currency(log, settings, row_filter, questions)
    if amounts and not sum_rows(log, lambda rows: _read_values(rows)[row_filter(rows) if row_filter else ...].any()):
        questions.add_question(f"Column {quote_value(roles['value'])} is 0 in every row, so there is nothing to win.")

    with PartitionStore(log, splits_short_log=False) as store:
        with ExitStack() as stack:
            with questions.collect_errors():
                times = create_time_reader(log)
                reader = _RowReader(times, None if questions else amounts, has_campaigns, row_filter)
                by_time = stack.enter_context(reader.partition_by_time(log))
                timeline = Timeline(log, times, by_time, row_filter)
            questions.raise_questions()
            group_keys, totals = np.empty(0, np.int64), np.zeros(len(AuctionTotals._fields))
            for rows in by_time.iterate_partitions("Listing campaigns and days"):
                group_keys = np.union1d(group_keys, pd.unique(rows["group"]))
            has_clicks = "click" in roles
            for rows in timeline.order_partitions(by_time.iterate_partitions("Ordering the auctions")):
                store.append_partition(rows | {"group": np.searchsorted(group_keys, rows["group"]).astype(np.int32)})
                totals += compute_totals(rows)
                has_clicks = has_clicks and not (np.isnan(rows["click"]).any() or np.isnan(rows["price"]).any())
            del rows
        campaign_codes, days = np.divmod(group_keys, 1 << _DAY_BITS)
        campaign_names = log.read_vocabulary(roles["campaign"]).names if has_campaigns else [""]
        dates = None if times.origin is None else times.origin.astype("datetime64[D]") + days.astype("timedelta64[D]")
        auctions = AuctionLog(
            source=log,
            store=store,
            totals=AuctionTotals(*totals.tolist()),
            duration=timeline.duration,
            has_times="time" in roles,
            has_clicks=has_clicks,
            is_bidder_log="bid" in roles,
            has_drawn_rules=amounts is not None and amounts.rule.pattern is not None,
            group_campaigns=np.array(campaign_names, object)[campaign_codes],
            group_days=np.full(len(days), "") if dates is None else dates.astype(str),
            currency=currency,
            value_name=find_value_name(roles["value"], settings),
        )
        yield replace(auctions, value_name=_compare_with_clicks(auctions)) if "click" in roles else auctions


@dataclass(frozen=True)
class _RowReader:
    times: TimeReader
    amounts: _AmountReader | None  # None if only the times are to be checked.
    has_campaigns: bool
    row_filter: _RowFilter | None

    @contextmanager
    def partition_by_time(self, log: Log) -> Iterator[PartitionStore]:
        with partition_by_key(
            log, lambda function: map_rows(log, lambda rows: function(self._read_range(rows)), "Reading the log")
        ) as store:
            yield store

    def _read_range(self, rows: Log) -> Partition:
        timestamps, groups = self.times.read_timestamps(rows)
        if self.has_campaigns:
            groups += rows.read_labels(rows.roles["campaign"]).codes.astype(np.int64) << _DAY_BITS
        columns: Partition = {"key": timestamps, "index": list_row_indices(rows), "group": groups}
        columns |= self.amounts.read_columns(rows) if self.amounts else {}
        return select_rows(columns, self.row_filter(rows)) if self.row_filter else columns


def _create_amount_reader(log: Log, settings: ReplaySettings, questions: QuestionList) -> _AmountReader | None:
    """None if an entry that it adds to `questions` leaves the amounts unknown."""
    values = read_prices = rule = None
    with questions.collect_errors():
        values = _sample_values(log)
    logged, value_unit = create_price_reader(log, questions), propose_value_unit(log, settings)
    if logged:
        typical_value = math.inf if values is None else float(np.median(values)) / DIVISORS[value_unit]
        units = resolve_price_units(log, settings, *logged[1][:3], typical_value, questions)
        create_reader = create_bidder_reader if "bid" in log.roles else create_exchange_reader
        if units:
            with questions.collect_errors():
                read_prices, rule = create_reader(log, convert_prices(log, logged[0], units), settings.auction)
    del logged

    def check_clicks(rows: Log) -> None:
        rows.read_numbers(rows.roles["click"], NON_NEGATIVE, read_prices(rows).won if read_prices else False)

    reads_clicks = False
    if "click" in log.roles:
        with questions.collect_errors():
            log.check_chunks(check_clicks)
            reads_clicks = True
    if values is None or read_prices is None or rule is None:
        return None
    reader = _AmountReader(read_prices, 1, reads_clicks, rule)

    def sample_shown(rows: Log) -> Partition:
        return _select_shown(select_rows(reader.read_columns(rows), select_sampled_rows(rows)))

    if settings.value_unit is None and len((shown := concatenate_partitions(map_rows(log, sample_shown)))["value"]):
        check_value_unit(
            log, value_unit, shown["value"], shown.get("payment", shown["price"]), shown.get("click"), questions
        )
    return replace(reader, value_divisor=DIVISORS[value_unit])


def _select_shown(rows: Partition) -> Partition:
    """Those of `rows` whose click could be observed."""
    return select_rows(rows, rows["won"]) if "won" in rows else rows


def _read_values(rows: Log) -> Floats:
    return rows.read_numbers(rows.roles["value"], NON_NEGATIVE)


def _sample_values(log: Log) -> Floats:
    values = sample_column(log, _read_values)
    # A bidder that knew which impressions convert would buy only those, and every estimate would be far too high.
    if len(values) >= 100 and 0.5 < np.mean(values == 0) < 1 and (values == np.floor(values)).all():
        raise InputError(
            f"Column {quote_value(log.roles['value'])} is mostly 0 and otherwise a whole number, like a count of what "
            "happened. No bidder knows that beforehand. The role 'value' takes a prediction, such as the chance of a "
            "conversion. If you have none, add a column that holds each campaign's conversion rate."
        )
    return values


def _compare_with_clicks(auctions: AuctionLog) -> str:
    """Warn if the clicks of `auctions` contradict their values. Returns their `value_name`, or one that they show."""
    label, rate = "Comparing values with clicks", MAX_SAMPLE_ROWS / auctions.totals.auction_count
    partitions = map(_select_shown, auctions.iterate_partitions(label))
    median = find_median_value(
        np.concatenate([rows["value"][select_sample(rows["index"], rate)] for rows in partitions])
    )

    def sum_clicks(rows: Partition) -> Floats:
        shown = _select_shown(rows)
        subsets = [select_rows(shown, mask) for mask in (slice(None), shown["value"] > median)]
        return np.array([[len(each["value"]), each["value"].sum(), each["click"].sum()] for each in subsets])

    totals, high_totals = (ClickTotals(*sums) for sums in auctions.sum_partitions(sum_clicks, label).tolist())
    auctions.source.diagnostics.extend(diagnose_predictions(totals, high_totals, auctions.value_name in ("", CLICKS)))
    is_confirmed = totals.observed >= _MIN_CLICKS_TO_NAME and not totals_disagree(totals.predicted, totals.observed)
    return auctions.value_name or (CLICKS if is_confirmed else "")


def _create_campaign_filter(log: Log, column: str | None, selected: str | None) -> _RowFilter | None:
    """Validate `column`, and return the filter for the `selected` campaign if there is one."""
    if column is None:
        if selected is not None:
            raise InputError(f"No column has the role 'campaign', or holds the campaign {quote_value(selected)}.")
        return None
    names = log.read_vocabulary(column).names
    log.check_chunks(lambda rows: rows.read_labels(column))
    if selected is None:
        return None
    if (code := find_label_indices([selected], names)[0]) < 0:
        raise InputError(format_unknown_name("campaign", selected, names[:20]))
    return lambda rows: rows.read_labels(column).codes == code
