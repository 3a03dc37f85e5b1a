"""Skip the partitions of a log that a date filter would discard."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

import numpy as np

from slatelab.engine.data.columns import CHUNK_ROWS
from slatelab.engine.data.discovery import DataFile
from slatelab.engine.data.names import normalize_header
from slatelab.engine.data.profile import LogProfile
from slatelab.engine.data.roles import TIME_SPEC, HeaderIndex, propose_roles
from slatelab.engine.data.stacking import Part, StackedTable
from slatelab.engine.data.tables import Table
from slatelab.engine.data.times import try_read_times
from slatelab.scenarios.errors import InputError

# A session is kept or discarded whole, so the rows just outside the filter's days must be read too.
_SESSION_MARGIN = np.timedelta64(6, "h")


@dataclass(frozen=True)
class DateFilter:
    """The settings `date_from` and `date_to` as ISO dates, and the setting `columns`, which may choose the time."""

    date_from: str | None = None
    date_to: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)

    def overlaps_days(self, first_day: str, last_day: str) -> bool:
        """Whether the filter keeps any day from `first_day` to `last_day`."""
        return last_day >= (self.date_from or last_day) and first_day <= (self.date_to or first_day)

    def excludes_value(self, value: str | None) -> bool:
        """Whether the partition key's `value` is a date that the filter discards."""
        with suppress(ValueError):
            day = date.fromisoformat((value or "")[:10]).isoformat()
            return not self.overlaps_days(day, day)
        return False


def read_matching_files(
    files: Sequence[DataFile], date_filter: DateFilter, read_file: Callable[[DataFile], list[Part]]
) -> dict[str, list[Part]]:
    """By name, `read_file` of each of `files` that can hold rows which pass `date_filter`.

    The filter applies to the log's time column. If that is a partition key, other partitions are never opened. If it is
    stored in the files, a key may be in another time zone or give the day of loading, so the column is checked too.
    """
    kept = {
        file.name: read_file(file) for file in files if not any(map(date_filter.excludes_value, file.keys.values()))
    }
    if len(kept) == len(files):
        return kept
    time_column = _find_time_column([part for parts in kept.values() for part in parts], date_filter.columns)
    for file in files:
        if file.name in kept:
            continue
        if time_column is None:
            kept[file.name] = read_file(file)
        elif not date_filter.excludes_value(file.keys.get(time_column)):
            with suppress(InputError):  # A file that is still being written is skipped by its key alone.
                parts = read_file(file)
                if any(_may_match(StackedTable([part]), time_column, date_filter) for part in parts):
                    kept[file.name] = parts
    return {file.name: kept[file.name] for file in files if file.name in kept}


def _find_time_column(parts: list[Part], columns: Mapping[str, str]) -> str | None:
    if not any(part.table.row_count for part in parts):
        return None
    table = StackedTable(parts)
    chosen = {role: column for role, column in columns.items() if normalize_header(role) == TIME_SPEC.name}
    with suppress(InputError):  # The analysis reports an unknown column.
        proposal = propose_roles([TIME_SPEC], HeaderIndex(table.column_names), LogProfile(table), chosen).get("time")
        return proposal.columns[0] if proposal and proposal.is_settled and proposal.columns else None
    return None


def _may_match(table: Table, time_column: str, date_filter: DateFilter) -> bool:
    if time_column not in table.column_names:
        return True
    for start in range(0, table.row_count, CHUNK_ROWS):
        times = try_read_times(table.read_cells(time_column, start, min(start + CHUNK_ROWS, table.row_count)))
        if times is None or np.isnat(times).any():
            return True
        if date_filter.overlaps_days(
            *np.datetime_as_string([times.min() - _SESSION_MARGIN, times.max() + _SESSION_MARGIN], "D")
        ):
            return True
    return False
