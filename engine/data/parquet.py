"""A Parquet file as a Table. Only the columns and row groups in use are read."""

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from slatelab.engine.data.arrow_types import flatten_table, iterate_leaf_fields, simplify_cells
from slatelab.engine.data.passes import UnreachableDataError
from slatelab.engine.data.tables import Cells, Table
from slatelab.scenarios.errors import InputError, quote_value


def open_parquet(file: Path | bytes) -> Any:
    """The `pyarrow.parquet.ParquetFile` of `file`, which is a path or the file's content."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(pa.BufferReader(file) if isinstance(file, bytes) else file, buffer_size=2**16, pre_buffer=False)


def _read_version(path: Path) -> tuple[int, int] | None:
    """The size and the time of the last change of the file at `path`, or None if it cannot be read."""
    return (path.stat().st_size, int(path.stat().st_mtime)) if os.access(path, os.R_OK) else None


def _open_same_file(version: tuple[int, int] | None, path: Path) -> Any:
    """Another machine may have no file at `path`, or another one than the driver saw at this `version`."""
    if _read_version(path) != version:
        raise UnreachableDataError
    return open_parquet(path)


@dataclass
class _Cursor:
    """A position in one column."""

    batches: Iterator[pa.Array]
    start: int  # The first row in `buffered`.
    stop: int  # The first row that `batches` has not yet given.
    buffered: deque[pa.Array] = field(default_factory=deque)


class ParquetTable(Table):
    """Reads each column forwards in batches, so memory depends neither on the file nor on its row groups.

    Structs become columns such as `user.country`. `file` is a path or the content, and `open_file` is `open_parquet` or
    a cache of it.
    """

    def __init__(self, file: Path | bytes, open_file: Callable[[Path | bytes], Any]) -> None:
        metadata, fields = open_file(file).metadata, list(iterate_leaf_fields(open_file(file).schema_arrow))
        super().__init__([each.name for each in fields], metadata.num_rows)
        self._file, self._open_file = file, open_file
        self._version = _read_version(file) if isinstance(file, Path) else None
        self._fields = dict(zip(self.column_names, fields, strict=True))
        group_sizes = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        self._group_starts = [0, *accumulate(group_sizes[:-1])]
        self._cursors: dict[str, _Cursor] = {}

    def __getstate__(self) -> dict[str, Any]:
        assert isinstance(self._file, Path)
        copied = {"_file": self._file.absolute(), "_open_file": partial(_open_same_file, self._version), "_cursors": {}}
        return vars(self) | copied

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self._file, Path)

    def list_block_starts(self) -> list[int]:
        return self._group_starts

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        group = bisect_right(self._group_starts, start) - 1
        group_start, cursor = self._group_starts[group], self._cursors.pop(column, None)
        if cursor is None or start < cursor.start or group_start > cursor.stop:
            cursor = _Cursor(self._iterate_batches(column, group), group_start, group_start)
        while True:
            while cursor.buffered and cursor.start + len(cursor.buffered[0]) <= start:
                cursor.start += len(cursor.buffered.popleft())
            if cursor.stop >= stop:
                break
            cursor.buffered.append(next(cursor.batches))
            cursor.stop += len(cursor.buffered[-1])
        if stop < self.row_count:
            self._cursors[column] = cursor
        return pa.chunked_array(cursor.buffered)[start - cursor.start : stop - cursor.start]

    def get_arrow_type(self, column: str) -> pa.DataType:
        return simplify_cells(pa.nulls(0, self._fields[column].type)).type

    def close(self) -> None:
        self._cursors.clear()

    def _iterate_batches(self, column: str, first_group: int) -> Iterator[pa.Array]:
        batch_size = min(2**17, 2**24 // len(self.column_names))  # Every column may buffer one batch.
        name, groups = self._fields[column].name, range(first_group, len(self._group_starts))
        try:
            for batch in self._open_file(self._file).iter_batches(batch_size, groups, [name], use_threads=False):
                leaves = flatten_table(pa.Table.from_batches([batch]))
                yield from leaves.column(leaves.column_names.index(name)).chunks
        except (pa.ArrowException, OSError, ValueError) as error:
            raise InputError(f"Column {quote_value(column)} of the Parquet file is damaged: {error}") from None
        # The caller has asked for more rows than the column has.
        raise InputError(f"Column {quote_value(column)} of the Parquet file is cut short.")
