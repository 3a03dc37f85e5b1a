"""Reports whose rows are sums over events, such as one row per campaign and day. They are told before any role is."""

from collections.abc import Collection, Iterator
from itertools import combinations, product

import numpy as np
from scipy.stats import rankdata

from slatelab.engine.arrays import Floats
from slatelab.engine.data.log import Log
from slatelab.engine.data.names import normalize_header
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.questions import Answer, Question
from slatelab.engine.data.validation.collisions import combine_codes, compute_collision_probability, count_equal_pairs
from slatelab.engine.data.validation.sampling import COUNT_NAMES
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import quote_value

_MAX_COLUMNS = 60  # Of a wider log, only the first are searched.
_MAX_ROWS = 4000  # Pairs of columns are compared on this many rows.
_MIN_ROWS = 6
_MAX_KEY_LABELS, _MAX_KEY_CANDIDATES = 3, 8  # Beside the time, the labels in one key and those that are tried.
_MIN_EXPECTED_COLLISIONS = 8
_MIN_GRID_DENSITY = 0.25  # The share of all combinations of a key's values that have a row.
_MIN_PERIOD_MINUTES = 14.9  # No report has finer periods than quarters of an hour.
_MIN_TYPICAL_COUNT = 3  # The upper quartile of a count of events.
_MIN_CORRELATION, _MIN_STRONG_CORRELATION, _MIN_Z_SCORE = 0.5, 0.75, 2
_MAX_FUNNEL_RATE = 0.25  # Of clicks to impressions, or of conversions to clicks.


def find_aggregation_question(log: Log, advice: str, money_columns: Collection[str] = ()) -> Question | None:
    """The question to ask if the rows of `log` are sums over events.

    Args:
        log: Its ignored columns must be set. It needs no roles.
        advice: Says which export is needed.
        money_columns: Those known to hold money, such as a bid in whole micros, which are therefore not counts.
    """
    if log.profile.row_count < _MIN_ROWS:
        return None
    columns = [log.profile[name] for name in log.columns[:_MAX_COLUMNS] if name not in log.ignored_columns]
    for evidence, column in _list_evidence(columns, money_columns):
        text = f"The rows are totals, as in a daily report, and not single events: {evidence}. {advice}"
        answer = Answer(
            f"Rows are single events, and {quote_value(column)} can be ignored", settings={"ignore": [column]}
        )
        return Question(text, [answer])
    return None


def _list_evidence(columns: list[ColumnProfile], money_columns: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each sign of aggregation among `columns` as a clause, with the column on which it rests."""
    amounts = [each for each in columns if len(each.values) > 2 and each.values[0] >= 0 and each.times is None]
    counts = [each for each in amounts if _is_count(each) and each.name not in money_columns]
    periods = [each for each in columns if _holds_periods(each)]
    # A log of events has their exact times, whatever else it counts.
    has_event_times = not periods and any(
        each.has_dates and each.repeat_count < each.distinct_count for each in columns
    )
    for count in counts:
        is_named = normalize_header(count.name) in COUNT_NAMES
        has_own_rows = any(not each.repeat_count for each in periods)
        if not (is_named or has_own_rows or (not has_event_times and any(_is_funnel(count, each) for each in amounts))):
            continue
        min_correlation = _MIN_CORRELATION if is_named else _MIN_STRONG_CORRELATION
        # A user's earlier clicks grow with their earlier impressions in a log of events too, so money must.
        totals = (each for each in amounts if each.name in money_columns or not _is_funnel(count, each))
        for total in filter(lambda each: _grows_with(count, each, min_correlation), totals):
            yield f"{quote_value(count.name)} is a count, and {quote_value(total.name)} grows with it", count.name
    labels = [each for each in columns if each.is_label and 1 < each.distinct_count <= each.repeat_count]
    labels = sorted(labels, key=lambda each: (each.type != "text", each.distinct_count))[:_MAX_KEY_CANDIDATES]
    for period, size in product(periods, range(1, _MAX_KEY_LABELS + 1)):
        for key in combinations([each for each in labels if each is not period], size):
            if _is_grid(period, key):
                yield f"there is one row for each {format_list(each.name for each in (period, *key))}", period.name


def _is_count(column: ColumnProfile) -> bool:
    """Row numbers and ids are whole numbers too, but no total grows with them."""
    return column.is_integer and bool(np.nanquantile(column.numbers, 0.75) >= _MIN_TYPICAL_COUNT)


def _holds_periods(column: ColumnProfile) -> bool:
    """Whether `column` holds dates, or times that lie a whole period apart."""
    if not column.has_dates or column.distinct_count < 2:
        return False
    return bool(np.diff(np.unique(column.days[~np.isnan(column.days)])).min(initial=1) * 1440 >= _MIN_PERIOD_MINUTES)


def _is_grid(period: ColumnProfile, labels: tuple[ColumnProfile, ...]) -> bool:
    """Whether no two rows share their `period` and `labels`, though they fill much of all such combinations."""
    row_count, codes = len(period.codes), labels[0].codes
    if np.prod([each.distinct_count + 1.0 for each in (period, *labels)]) < row_count:
        return False
    for label in labels[1:]:
        codes = combine_codes(codes, label.codes)
    if row_count < _MIN_GRID_DENSITY * period.distinct_count * (codes.max() + 1):
        return False
    # Had the labels been shuffled, this many pairs of rows in one period would have had the same.
    expected_count = count_equal_pairs(period.codes) * compute_collision_probability(codes)
    return expected_count >= _MIN_EXPECTED_COLLISIONS and not count_equal_pairs(combine_codes(period.codes, codes))


def _sample_pair(first: ColumnProfile, second: ColumnProfile) -> tuple[Floats, Floats]:
    """The numbers of both columns on a few rows. An empty cell of a report is 0."""
    rows = slice(None, None, -(-len(first.codes) // _MAX_ROWS))
    return np.nan_to_num(first.numbers[rows]), np.nan_to_num(second.numbers[rows])


def _grows_with(count: ColumnProfile, total: ColumnProfile, min_correlation: float) -> bool:
    """Whether `total` is 0 wherever `count` is, and follows it in size or in rank."""
    counts, totals = _sample_pair(count, total)
    if not (np.ptp(counts) and np.ptp(totals)) or totals[counts == 0].any() or np.array_equal(counts, totals):
        return False
    correlation = max(np.corrcoef(counts, totals)[0, 1], np.corrcoef(rankdata(counts), rankdata(totals))[0, 1])
    return bool(correlation > max(min_correlation, _MIN_Z_SCORE / np.sqrt(len(counts))))


def _is_funnel(trials: ColumnProfile, successes: ColumnProfile) -> bool:
    """Whether `successes` counts a small share of `trials`. Unlike an amount, it is rarely 0 where many are due."""
    if successes is trials or not successes.is_integer:
        return False
    trial_counts, success_counts = _sample_pair(trials, successes)
    rate = success_counts.sum() / (trial_counts.sum() or 1)
    if (success_counts > trial_counts).any() or rate > _MAX_FUNNEL_RATE:
        return False
    is_due = rate * trial_counts > 10
    has_few_zeros = np.count_nonzero(success_counts[is_due] == 0) <= 0.05 * np.count_nonzero(is_due)
    return bool(has_few_zeros) and _grows_with(trials, successes, _MIN_CORRELATION)
