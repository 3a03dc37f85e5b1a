"""The order of a log's auctions, and their times within one flight."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.auctions.scans import map_rows
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Partition, PartitionStore
from slatelab.engine.data.sorting import sort_partition
from slatelab.engine.environments.auctions.campaign import MINUTES_PER_DAY
from slatelab.scenarios.errors import InputError, quote_value

MAX_DAYS = 400
_MIN_OUTLIER_GAP = MINUTES_PER_DAY / 2


class TimeReader(NamedTuple):
    """Reads the time of any range of a log's rows."""

    column: str | None
    origin: np.datetime64 | None  # The log's first time, unless the column holds plain numbers of unknown unit.

    def read_timestamps(self, rows: Log) -> tuple[Floats, Ints]:
        """The minutes and the calendar days of `rows` since `origin`. Plain numbers are unchanged, and on day 0."""
        if self.column is None or self.origin is None:
            numbers = rows.read_numbers(self.column) if self.column else np.zeros(rows.row_count)
            return numbers, np.zeros(rows.row_count, np.int64)
        times = rows.read_times(self.column)
        days = times.astype("datetime64[D]") - self.origin.astype("datetime64[D]")
        return (times - self.origin) / np.timedelta64(1, "m"), days.astype(np.int64)


def create_time_reader(log: Log) -> TimeReader:
    """The reader of the time column of `log`, if it has one. An invalid time raises InputError."""
    if (column := log.roles.get("time")) is None:
        return TimeReader(None, None)
    try:
        return TimeReader(column, min(map_rows(log, lambda rows: rows.read_times(column).min())))
    except InputError:
        if log.get_column_type(column) != "number":
            raise
        log.diagnostics.append(create_warning("replay.numeric_times", column=column))
        return TimeReader(column, None)


@dataclass
class _TimestampSummary:
    """Statistics of `row_count` sorted timestamps. The inner ones are all but the first and the last 1%."""

    row_count: int
    added_count: int = 0
    first: float = math.nan
    last: float = math.nan
    inner_bounds: list[float] = field(default_factory=list)
    min_gap: float = math.inf  # Between distinct timestamps.
    max_inner_gap: float = 0.0  # Such as the nights of a campaign that runs only by day.
    wide_gaps: list[Floats] = field(default_factory=list)  # Rows of the timestamps before and after.
    edge_ties: Counter[float] = field(default_factory=Counter)  # Rows by timestamp that begins or ends a partition.
    tie_sizes: Counter[int] = field(default_factory=Counter)  # The other timestamps, by their number of rows.

    def add_timestamps(self, timestamps: Floats) -> None:
        """Add the sorted `timestamps` of the next partition."""
        if not (offset := self.added_count):
            self.first = self.last = float(timestamps[0])
        inner = [self.row_count // 100 - offset, self.row_count - 1 - self.row_count // 100 - offset]
        self.inner_bounds += [float(timestamps[index]) for index in inner if 0 <= index < len(timestamps)]
        previous = np.append(self.last, timestamps[:-1])
        gaps = timestamps - previous
        self.min_gap = float(gaps[gaps > 0].min(initial=self.min_gap))
        self.max_inner_gap = float(gaps[max(inner[0] + 1, 0) : max(inner[1] + 1, 0)].max(initial=self.max_inner_gap))
        self.wide_gaps.append(np.column_stack([each[gaps > _MIN_OUTLIER_GAP] for each in (previous, timestamps)]))
        _, counts = _find_ties(timestamps)
        self.edge_ties.update({float(timestamps[index]): int(counts[index]) for index in (0, -1)})
        sizes, frequencies = np.unique(counts[1:-1], return_counts=True)
        self.tie_sizes.update(dict(zip(sizes.tolist(), frequencies.tolist(), strict=True)))
        self.added_count, self.last = offset + len(timestamps), float(timestamps[-1])

    def find_inlier_range(self) -> tuple[float, float]:
        """The first and the last timestamp that no unusually wide gap separates from the inner ones."""
        (low, high), (before, after) = self.inner_bounds, np.concatenate(self.wide_gaps).T
        is_break = after - before > max(1.5 * self.max_inner_gap, (high - low) / 10)
        return (
            float(after[is_break & (after <= low)].max(initial=self.first)),
            float(before[is_break & (before >= high)].min(initial=self.last)),
        )

    def compute_median_tie_size(self) -> float:
        """The median number of rows per distinct timestamp."""
        sizes, frequencies = np.array(sorted((self.tie_sizes + Counter(self.edge_ties.values())).items())).T
        ranks = [(frequencies.sum() - 1) // 2, frequencies.sum() // 2]
        return float(sizes[np.searchsorted(np.cumsum(frequencies), ranks, side="right")].mean())


def _find_ties(timestamps: Floats) -> tuple[Ints, Ints]:
    """The start and the length of each run of equal `timestamps`."""
    starts = np.flatnonzero(np.diff(timestamps, prepend=-np.inf))
    return starts, np.diff(starts, append=len(timestamps))


class Timeline:
    """Places auctions in one flight. Equal timestamps are spread over the log's resolution.

    Without a time column, auctions are spread evenly over a day in their order. Outliers raise InputError.

    Args:
        log: The whole log.
        reader: Of its times.
        store: From `partition_by_key`, with the timestamps as the key.
        select_rows: The mask of the rows in a range of `log` that are in `store`, or None for all.
    """

    def __init__(
        self, log: Log, reader: TimeReader, store: PartitionStore, select_rows: Callable[[Log], Bools] | None
    ) -> None:
        self._has_times, self._summary = reader.column is not None, _TimestampSummary(sum(store.row_counts))
        summary, has_dates = self._summary, reader.origin is not None
        for rows in store.iterate_partitions("Measuring the flight"):
            summary.add_timestamps(np.sort(rows["key"]))
        if has_dates:
            _reject_time_outliers(log, reader, summary, select_rows)
        is_day = summary.min_gap == math.inf or (has_dates and summary.min_gap > MINUTES_PER_DAY)
        self._resolution = MINUTES_PER_DAY if is_day else summary.min_gap
        # A last timestamp with few rows is a period during which the export stopped.
        last_share = summary.edge_ties[summary.last] / summary.compute_median_tie_size()
        self._last_share = last_share if last_share < 0.5 else 1
        span = summary.last - summary.first + self._resolution * self._last_share
        self.duration: float = span if has_dates else MINUTES_PER_DAY  # Of the flight, in minutes.
        self._scale = self.duration / span
        if self.duration > MAX_DAYS * MINUTES_PER_DAY:
            days = f"{self.duration / MINUTES_PER_DAY:,.0f} days"
            raise InputError(f"Column {quote_value(reader.column)} spans {days}; the limit is {MAX_DAYS}.")

    def order_partitions(self, partitions: Iterable[Partition]) -> Iterator[Partition]:
        """Each of the store's `partitions` in chronological order, with "minutes" and the "index" in the flight."""
        summary, offset = self._summary, 0
        earlier_ties: Counter[float] = Counter()
        for rows in map(sort_partition, partitions):
            timestamps = rows.pop("key")
            indices = np.arange(offset, offset := offset + len(timestamps))
            if not self._has_times:
                yield rows | {"index": indices, "minutes": (indices + 0.5) * (MINUTES_PER_DAY / summary.row_count)}
                continue
            (starts, counts), first, last = _find_ties(timestamps), float(timestamps[0]), float(timestamps[-1])
            totals = counts.copy()
            totals[[0, -1]] = summary.edge_ties[first], summary.edge_ties[last]
            starts[0] -= earlier_ties[first]
            earlier_ties[last] += int(counts[-1])
            fractions = (np.arange(len(timestamps)) - np.repeat(starts, counts) + 0.5) / np.repeat(totals, counts)
            fractions[timestamps == summary.last] *= self._last_share
            minutes = (timestamps - summary.first + fractions * self._resolution) * self._scale
            yield rows | {"index": indices, "minutes": minutes}


def _reject_time_outliers(
    log: Log, reader: TimeReader, summary: _TimestampSummary, select_rows: Callable[[Log], Bools] | None
) -> None:
    """Outliers would extend the flight, and budget would be saved for the gap."""
    low, high = summary.find_inlier_range()

    def reject_range(rows: Log) -> None:
        timestamps, _ = reader.read_timestamps(rows)
        is_outlier = ((timestamps < low) | (timestamps > high)) & (select_rows(rows) if select_rows else True)
        advice = "The budget would be paced over the empty time between. Correct or remove those rows."
        rows.reject_rows(is_outlier, rows.roles["time"], "lies far from the rest of the log", advice)

    if (low, high) != (summary.first, summary.last):
        log.check_chunks(reject_range)
