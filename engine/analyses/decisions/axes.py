"""The axes along which a decision log is filtered and broken down: its time, and segments of its rows."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from slatelab.engine.analyses.decisions.schema import Grouping, TimeAxis
from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Partition
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.evaluate import DecisionLogSettings

_MAX_GROUPS = 20
_QUANTILE_GROUPS = 5
_PERIOD_COUNT = 64
_MIN_DAY_SHARE = 0.05  # A day with less than this share of the typical rows does not count as covered by the log.
_MAX_DAY_NUMBER = 30_000  # A time below this counts days or hours from an origin of the user's, and is not a date.


def count_rows_by_day(rows: Partition) -> Counter[int]:
    """The number of `rows` on each day. It is empty if they have no days."""
    days, counts = np.unique(rows.get("day", ()), return_counts=True)
    return Counter(dict(zip(days.tolist(), counts.tolist(), strict=True)))


def count_active_days(row_counts: Counter[int]) -> float:
    """The number of days that a log covers, from its `row_counts` by day or those of a sample. NaN without any."""
    if not row_counts:
        return math.nan
    counts = np.array(list(row_counts.values()))
    return float(np.count_nonzero(counts >= _MIN_DAY_SHARE * np.average(counts, weights=counts)))


def resolve_time(log: Log) -> TimeAxis | None:
    """The time of the rows of `log`, if its column holds dates or day numbers."""
    if not (column := log.roles.get("time")):
        return None
    profile = log.profile[column]
    if profile.type == "number" and not np.any(profile.values >= _MAX_DAY_NUMBER):
        if "day" not in column.casefold():
            log.diagnostics.append(create_note("decisions.time_without_dates", column=column))
            return None
        axis = TimeAxis(column, False, ())
    elif profile.type == "text" or log.lacks_dates(column):
        log.diagnostics.append(create_note("decisions.unreadable_dates", column=column))
        return None
    else:
        axis = TimeAxis(column, True, ())
    try:
        days = _sample_rows(log, axis.read_days)
    except InputError:  # `validate_columns` reports it.
        return axis
    starts = np.quantile(days, np.arange(_PERIOD_COUNT) / _PERIOD_COUNT, method="lower")
    return replace(axis, period_starts=np.unique(starts).tolist())


def resolve_day_filter(settings: DecisionLogSettings, has_dates: bool) -> tuple[float, float] | None:
    """The first and last day that `settings` keep. `has_dates` says whether the log has dates to filter by."""
    if not (settings.date_from or settings.date_to):
        return None
    if not has_dates:
        raise InputError("A date filter needs a column of dates. Choose one for Time (--column time=NAME).")
    first = int(np.datetime64(settings.date_from).astype(int)) if settings.date_from else -np.inf
    return first, int(np.datetime64(settings.date_to).astype(int)) if settings.date_to else np.inf


def _sample_rows(log: Log, read_values: Callable[[Log], Floats]) -> Floats:
    """About 100,000 of the non-empty values at most, evenly spaced through the log."""
    stride = 1 + log.row_count // 100_000
    values: Floats = np.concatenate(list(log.map_chunks(lambda rows: read_values(rows)[::stride].copy())))
    return values[~np.isnan(values)]


def resolve_grouping(log: Log, column: str) -> Grouping:
    """Quintiles for a `column` of `log` with many distinct numbers, and otherwise its most frequent labels."""
    if log.get_column_type(column) == "number":
        values = _sample_rows(log, lambda rows: rows.read_numbers(column, needed=False))
        if len(np.unique(values)) > _MAX_GROUPS:
            quantiles = np.quantile(values, np.arange(1, _QUANTILE_GROUPS) / _QUANTILE_GROUPS, method="lower")
            return Grouping(column, edges=np.unique(quantiles).tolist())
    labels = log.read_vocabulary(column)
    codes = np.sort(np.argsort(-labels.counts, kind="stable")[:_MAX_GROUPS])
    return Grouping(column, labels={labels.names[code]: code for code in codes.tolist()})
