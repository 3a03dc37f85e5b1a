"""Open a Log from files, an upload, a data frame, an Arrow stream, a join or a query."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import pandas as pd

from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data.constraints import check_column_count, check_row_count
from slatelab.engine.data.discovery import PathPattern, find_data_files
from slatelab.engine.data.files import FileReader
from slatelab.engine.data.joins import JoinedTable, RowPairs, match_rows, rank_key_pairs
from slatelab.engine.data.log import Log
from slatelab.engine.data.pruning import DateFilter, read_matching_files
from slatelab.engine.data.spool import Spool
from slatelab.engine.data.stacking import Part, StackedTable
from slatelab.engine.data.streams import ArrowSource, read_stream
from slatelab.engine.data.tables import FrameTable, Table
from slatelab.scenarios.base import LogSettings
from slatelab.scenarios.errors import InputError, quote_value


@dataclass
class Upload:
    """A file that is held in memory, and never written to disk. It is parsed once, however often it is opened."""

    name: str
    data: bytes = field(repr=False)
    _parsed: Table | None = field(default=None, init=False, repr=False, compare=False)

    def read_table(self) -> Table:
        """The file's table, which is cached unless it is Parquet."""
        reader = FileReader(Spool(may_spill=False))
        table = self._parsed or _stack_parts(self.name, reader.read_file(self.name, self.data, {}))
        if not reader.has_parquet:
            self._parsed = table
        return table


@dataclass(frozen=True)
class Join:
    """A further table, and how its rows match those of a log. Keys compare as labels do, so `3.0` equals `3`.

    The table's columns are added to the log's, except for its keys. One whose name is taken gets the file's name as a
    prefix: `clicks.time` for `clicks.csv`. If some rows have no match, the 0/1 column `clicks.matched` is added too,
    which is the reward where the table only lists the rows that were clicked.

    Attributes:
        source: The table: an `Upload`, or any other Source.
        keys: Its key column, by the log's column that it must equal. That may come from an earlier Join.
        fill_with_zero: Whether its numeric columns are 0 in the rows without a match. Otherwise they are empty.
        keep_first: Whether a row takes only its first match. Otherwise it is repeated for each.
    """

    source: Source
    keys: Mapping[str, str]
    fill_with_zero: bool = False
    keep_first: bool = False


@dataclass(frozen=True)
class JoinedSource:
    """A Source that left-joins each of `joins` to `log`, in order, and keeps every row of `log`.

        source = JoinedSource(impressions, (Join(clicks, {"impression_id": "imp_id"}, fill_with_zero=True),))
        with open_log(source) as log: ...

    For each join `log.diagnostics` has the note "data.join_matches" (`table_name`, `row_count`, `matched_count`) and,
    if it repeats rows, the warning "data.join_multiplies" (`table_name`, `row_count`, `extra_count`). `open_log` raises
    InputError for an unknown key, for a join without any match, and for one that would multiply rows without bound.
    Rows are matched once, however often the same instance is opened, so its sources must not change.
    """

    log: Source
    joins: tuple[Join, ...]
    _pairs: dict[int, RowPairs] = field(default_factory=dict, init=False, repr=False, compare=False)


@dataclass(frozen=True)
class QuerySource:
    """A Source that is the result of `sql`, one DuckDB SELECT over the table `log` and the `tables`, by name."""

    log: Source
    sql: str
    tables: Mapping[str, Source] = field(default_factory=dict)


type Source = PathPattern | Sequence[PathPattern] | pd.DataFrame | ArrowSource | Upload | JoinedSource | QuerySource


@contextmanager
def open_log(source: Source, settings: LogSettings | None = None) -> Iterator[Log]:
    """Open the log at `source` for the duration of a `with` block. `settings` are as in `open_table`."""
    with open_table(source, settings) as (name, table):
        yield Log(table, name)


@contextmanager
def open_table(source: Source, settings: LogSettings | None = None) -> Iterator[tuple[str, Table]]:
    """The name and the table of `source`, for a `with` block, at whose end any temporary files are deleted.

    Args:
        source: A stream is consumed, so make every Log that needs it from this one table.
        settings: Those of the analysis. Their date filter skips partitions, and a column that they choose by its index
            marks a file as having no header.
    """
    with closing(Spool()) as spool:
        name, table = _SourceOpener(spool, settings).open_source(source)
        with closing(table):
            if not table.row_count:
                raise InputError("The log has no rows.")
            check_row_count(table.row_count)
            check_column_count(len(table.column_names))
            yield name, table


def apply_query(log: Source, sql: object, *table_arguments: object) -> Source:
    """`log`, or the query `sql` over it and the tables of `table_arguments`. Each of the others may be None."""
    tables: dict[str, Source] = {}
    for argument in table_arguments:
        if not isinstance(argument, Mapping | None) or not all(isinstance(name, str) for name in argument or ()):
            raise InputError("'table' gives each table by name, as in table={'clicks': 'clicks.csv'}.")
        tables |= argument or {}
    if sql is None and tables:
        raise InputError("--table needs --sql, which says how to combine the tables: SELECT … FROM log LEFT JOIN …")
    if not isinstance(sql, str | None):
        raise InputError(f"'sql' is the text of a query, not this {type(sql).__name__}.")
    return log if sql is None else QuerySource(log, sql, tables)


def suggest_join_keys(log: Source, other: Source) -> list[tuple[str, str]]:
    """The (column of `log`, column of `other`) that could be the keys of a Join, likeliest first. It may be empty."""
    with open_table(log) as (_, log_table), open_table(other) as (_, other_table):
        return rank_key_pairs(log_table, other_table)


class _SourceOpener:
    """Opens any kind of Source as (name, table), with what must be copied held by `spool`."""

    def __init__(self, spool: Spool, settings: LogSettings | None = None) -> None:
        columns = settings.columns if settings else {}
        self._spool = spool
        self._reader = FileReader(spool, expects_no_header=any(map(str.isdecimal, columns.values())))
        self._date_filter = DateFilter(
            getattr(settings, "date_from", None), getattr(settings, "date_to", None), columns
        )

    def open_source(self, source: Source) -> tuple[str, Table]:
        match source:
            case pd.DataFrame():
                return "a data frame", FrameTable(source)
            case Upload():
                return source.name, source.read_table()
            case JoinedSource():
                return self._open_joined(source)
            case QuerySource():
                return self._open_query(source)
            case str() | os.PathLike():
                return self._open_files([source])
            case [_, *_] if all(isinstance(pattern, str | os.PathLike) for pattern in source):
                return self._open_files(cast(Sequence[PathPattern], source))
        return "an Arrow stream", read_stream(cast(ArrowSource, source), self._spool)

    def _open_files(self, patterns: Sequence[PathPattern]) -> tuple[str, Table]:
        files, notes = find_data_files(patterns)
        parts = read_matching_files(files, self._date_filter, lambda file: self._reader.read_file(*file))
        if pruned_count := len(files) - len(parts):
            notes.append(create_note("data.pruned_files", file_count=pruned_count, total_count=len(files)))
        first_name = os.path.basename(next(iter(parts), files[0].name))  # noqa: PTH119
        name = first_name if len(parts) < 2 else f"{first_name} and {len(parts) - 1:,} more"
        table = _stack_parts(name, [part for file_parts in parts.values() for part in file_parts])
        table.diagnostics += notes
        return name, table

    def _open_joined(self, source: JoinedSource) -> tuple[str, Table]:
        name, table = _SourceOpener(self._spool).open_source(source.log)
        for index, join in enumerate(source.joins):
            other_name, other = _SourceOpener(self._spool).open_source(join.source)
            if not table.row_count or not other.row_count:
                raise InputError(f"{other_name if table.row_count else name} has no rows.")
            if index not in source._pairs:
                source._pairs[index] = match_rows(table, other, other_name, join.keys, join.keep_first)
            table = JoinedTable(table, other, other_name, join.keys, source._pairs[index], join.fill_with_zero)
            name += f" + {other_name}"
        return name, table

    def _open_query(self, source: QuerySource) -> tuple[str, Table]:
        from slatelab.engine.data.sql import run_query

        sources = {"log": source.log}
        for name, table_source in source.tables.items():
            if name.casefold() in map(str.casefold, sources):
                raise InputError(f"Two tables are named {quote_value(name)}. The command's own log is the table 'log'.")
            sources[name] = table_source
        source_names = []

        def open_input(table_source: Source) -> Table:
            # A query can compute its own dates and columns, so the settings do not apply to its tables.
            source_name, table = _SourceOpener(self._spool).open_source(table_source)
            source_names.append(source_name)
            return table

        result = run_query(source.sql, {name: partial(open_input, each) for name, each in sources.items()}, self._spool)
        return f"a query of {' + '.join(source_names)}", result


def _stack_parts(name: str, parts: list[Part]) -> Table:
    if not parts:
        raise InputError(f"{name}: The file is empty.")
    return parts[0].table if len(parts) == 1 and not parts[0].keys else StackedTable(parts)
