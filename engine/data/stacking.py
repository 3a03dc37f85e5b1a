"""Several tables as one: the files of a partitioned log, or the runs of a stream whose schema changes."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from slatelab.engine.core.diagnostics import Diagnostic, create_note
from slatelab.engine.data.arrow_types import unify_types
from slatelab.engine.data.names import normalize_header
from slatelab.engine.data.tables import Cells, Table, concatenate_cells, to_arrow, to_text
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, quote_value

type PartitionKeys = Mapping[str, str | None]  # By key, as in the directory `date=2026-03-31`. None is a null value.

_MAX_NAMED_COLUMNS = 12


class Part(NamedTuple):
    """One of the tables of a log."""

    name: str  # A file's, relative to the other files. Empty for a run of a stream.
    table: Table
    keys: PartitionKeys


class StackedTable(Table):
    """The concatenation of `parts`, with the union of their columns. A column is empty in the parts that lack it.

    Files may spell a header differently, and their partition keys become columns unless the file has one of that name.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = [part for part in parts if part.table.row_count] or list(parts[:1])
        self._starts = [0, *accumulate(part.table.row_count for part in self._parts)]
        self._names: dict[str, None] = {}  # An ordered set.
        self._names_by_key: dict[str, str] = {}
        layouts = dict.fromkeys(tuple(part.table.column_names) for part in self._parts)
        aligned = {layout: self._align_columns(layout) for layout in layouts}
        self._part_columns = [aligned[tuple(part.table.column_names)] for part in self._parts]
        self._part_keys = [
            {name: part.keys[key] for name, key in self._align_columns(list(part.keys)).items()} for part in self._parts
        ]
        super().__init__(self._names, self._starts[-1])
        self._open_index = 0
        self._types: dict[str, pa.DataType] = {}
        self.decimal_marks = "".join({mark for part in self._parts for mark in part.table.decimal_marks})
        self.diagnostics = _merge_diagnostics(parts)
        if self._parts[0].name:
            self._check_shared_columns()

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        column_type = self.get_arrow_type(column)
        indices = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop))
        pieces = [self._read_part(index, column, start, stop) for index in indices]
        if not pa.types.is_string(column_type):
            with suppress(pa.ArrowException):  # A float cannot hold a 19-digit integer, whereas text can.
                return concatenate_cells([piece.cast(column_type) for piece in pieces])
        return concatenate_cells(list(map(to_text, pieces)))

    def get_arrow_type(self, column: str) -> pa.DataType:
        if column not in self._types:
            types = [table.get_arrow_type(name) for table, name in self._list_holders(column)]
            self._types[column] = unify_types(types + [pa.string()] * self._is_partition_key(column))
        return self._types[column]

    def is_untyped(self, column: str) -> bool:
        return self._is_partition_key(column) or any(each.is_untyped(name) for each, name in self._list_holders(column))

    def format_location(self, row: int) -> str:
        index = bisect_right(self._starts, row) - 1
        name, table, _ = self._parts[index]
        if not name:
            return super().format_location(row)
        return f"{table.format_location(row - self._starts[index])} of {name}"

    @property
    def is_on_disk(self) -> bool:
        return all(part.table.is_on_disk for part in self._parts)

    def list_block_starts(self) -> list[int]:
        pairs = zip(self._parts, self._starts, strict=False)
        return [
            offset + start for part, offset in pairs for start in (0, *part.table.list_block_starts()) if start >= 0
        ]

    def close(self) -> None:
        for part in self._parts:
            part.table.close()

    def _align_columns(self, headers: Sequence[str]) -> dict[str, str]:
        """A part's `headers` by their names in this table, to which any new ones are added."""
        aligned, exact = {}, set(headers)
        for header in headers:
            known = self._names_by_key.setdefault(normalize_header(header), header)
            is_variant = self._parts[0].name and header not in self._names and known not in exact
            name = known if is_variant and known not in aligned else header
            aligned[name], self._names[name] = header, None
        return aligned

    def _check_shared_columns(self) -> None:
        first, first_columns = self._parts[0], self._part_columns[0]
        for part, columns in zip(self._parts, self._part_columns, strict=True):
            if first_columns.keys().isdisjoint(columns):
                raise InputError(
                    f"{quote_value(first.name)} and {quote_value(part.name)} have no column in common, so they are "
                    "not parts of one log."
                )
        shared = set(first_columns).intersection(*self._part_columns)
        if partial := [name for name in self.column_names if name not in shared and not self._is_partition_key(name)]:
            absent = next(index for index, columns in enumerate(self._part_columns) if partial[0] not in columns)
            self.diagnostics.append(
                create_note(
                    "data.partial_columns", columns=partial[:_MAX_NAMED_COLUMNS], example=self._parts[absent].name
                )
            )

    def _list_holders(self, column: str) -> list[tuple[Table, str]]:
        """The tables that store `column`, each with its name there."""
        pairs = zip(self._parts, self._part_columns, strict=True)
        return [(part.table, columns[column]) for part, columns in pairs if column in columns]

    def _is_partition_key(self, column: str) -> bool:
        pairs = zip(self._part_keys, self._part_columns, strict=True)
        return any(column in keys and column not in columns for keys, columns in pairs)

    def _read_part(self, index: int, column: str, start: int, stop: int) -> pa.ChunkedArray:
        table, offset = self._parts[index].table, self._starts[index]
        start, stop = max(start - offset, 0), min(stop - offset, table.row_count)
        if index != self._open_index:  # A part that was left halfway would keep its buffers.
            self._parts[self._open_index].table.close()
            self._open_index = index
        if column in self._part_columns[index]:
            return to_arrow(table.read_cells(self._part_columns[index][column], start, stop))
        return pa.chunked_array([pa.repeat(self._part_keys[index].get(column), stop - start)])


def _merge_diagnostics(parts: Sequence[Part]) -> list[Diagnostic]:
    """The diagnostics of `parts`, each naming its file. One that many files have in common is given once."""
    groups: dict[str, tuple[Diagnostic, list[str]]] = {}
    for part in parts:
        for note in part.table.diagnostics:
            groups.setdefault(repr(note), (note, []))[1].append(part.name)
    return [
        replace(note, parameters={**note.parameters, "file_name": format_list(names, max_count=3, format_item=str)})
        for note, names in groups.values()
    ]
