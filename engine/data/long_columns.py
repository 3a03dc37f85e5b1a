"""The columns of a log that is too long to hold. Any range of rows is parsed by itself, in any process.

What depends on a whole column is found first, in the driver: its labels, and sample cells that show its notation.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from threading import Lock, local
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatelab.engine.arrays import Ints
from slatelab.engine.data.columns import CHUNK_ROWS, ChunkReader, ColumnReader, Parser
from slatelab.engine.data.labels import EncodedLabels, Vocabulary, encode_labels, factorize_cells
from slatelab.engine.data.numbers import ParsedColumn
from slatelab.engine.data.passes import UnreachableDataError
from slatelab.engine.data.tables import Cells, Table, concatenate_cells, to_arrow, to_text
from slatelab.scenarios.errors import InputError

_SAMPLE_BLOCKS, _SAMPLE_BLOCK_ROWS = 16, 64
_MIN_MERGED_LABELS = 2**18


class _Lookup(NamedTuple):
    spellings: pa.Array  # Every distinct cell of a column, as text.
    codes: Ints  # Of each spelling.
    vocabulary: Vocabulary


class _Range(NamedTuple):
    """A task's rows, with their cells if the worker cannot read them itself."""

    start: int
    stop: int
    cells: dict[str, pa.Array] | None = None


class _MissingStateError(Exception):
    """A task needs something that only the driver has."""


class _RangeTable(Table):
    """What a worker has of a table that it cannot read: the `cells` of some columns, from the row `start`."""

    def __init__(self, table: Table, start: int = 0, cells: dict[str, pa.Array] | None = None) -> None:
        super().__init__(table.column_names, table.row_count)
        self.decimal_marks, self._start, self._cells = table.decimal_marks, start, cells

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        if self._cells is None:
            raise UnreachableDataError
        if column not in self._cells or start < self._start or stop > self._start + len(self._cells[column]):
            raise _MissingStateError
        return pa.chunked_array([self._cells[column][start - self._start : stop - self._start]])


class LongColumnReader(ColumnReader):
    """A ColumnReader whose memory does not grow with `table`, unless a whole column is asked for."""

    is_long = True

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._lookups: dict[str, _Lookup] = {}
        self._notation_samples: dict[str, Cells] = {}
        self._used_columns: set[str] = set()
        self._is_driver = True
        self._lock, self._thread_state = Lock(), local()
        self._thread_state.table = table

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the paths of the table's files, and none of the caches of whole columns."""
        table = self.table if self.table.is_on_disk else _RangeTable(self.table)
        return vars(self) | {
            "table": table,
            "passes": None,
            "_parsed": {},
            "_labels": {},
            "_is_driver": False,
            "_lock": None,
            "_thread_state": None,
        }

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        """A table has a reading position, so each thread takes a copy of one on disk, and a lock on another."""
        self._used_columns.add(column)
        if not self._is_driver:
            return self.table.read_cells(column, start, stop)
        if not self.table.is_on_disk:
            with self._lock:
                return self.table.read_cells(column, start, stop)
        if not hasattr(self._thread_state, "table"):
            self._thread_state.table = pickle.loads(pickle.dumps(self.table))
        return cast(Table, self._thread_state.table).read_cells(column, start, stop)

    def extend_date_range(self, column: str, first: np.datetime64, last: np.datetime64) -> None:
        with self._lock if self._is_driver else nullcontext():
            super().extend_date_range(column, first, last)

    def read_vocabulary(self, column: str) -> Vocabulary:
        return self._get_lookup(column).vocabulary

    def read_labels(self, column: str, start: int, stop: int) -> EncodedLabels:
        if stop - start == self.table.row_count:
            return super().read_labels(column, start, stop)
        spellings, codes, vocabulary = self._get_lookup(column)
        rows, distinct = _factorize_spellings(self.read_cells(column, start, stop))
        return EncodedLabels(codes[pc.index_in(distinct, spellings).to_numpy()][rows], vocabulary)

    def list_ranges(self, start: int, stop: int, max_rows: int) -> list[tuple[int, int]]:
        """Each range ends with a block of the table if it can, so that no block is decoded twice."""
        blocks, ranges = np.array(self.table.list_block_starts(), int), []
        while stop - start > max_rows:
            ends = blocks[(blocks > start + max_rows // 4) & (blocks <= start + max_rows)]
            ranges.append((start, start := int(ends[-1]) if len(ends) else start + max_rows))
        return [*ranges, (start, stop)]

    def map_ranges[Output](
        self, function: Callable[[int, int], Output], ranges: Sequence[tuple[int, int]]
    ) -> Iterator[Output]:
        """The first range runs in the driver, which fills its caches and shows which columns the workers need."""
        outer_columns, self._used_columns = self._used_columns, set()
        first_output = function(*ranges[0])
        columns, self._used_columns = self._used_columns, outer_columns
        yield first_output

        def attach_cells(task: _Range) -> _Range:
            # A slice would be pickled with the whole buffer that it points into.
            cells = {
                name: pa.concat_arrays(to_arrow(self.table.read_cells(name, *task[:2])).chunks) for name in columns
            }
            return task._replace(cells=cells)

        tasks = [_Range(*each) for each in ranges[1:]]
        results = self.passes.map_tasks(lambda task: self._run_task(function, task), tasks, attach_cells, "source")
        for task, result in zip(tasks, results, strict=True):
            if result is None:
                yield function(task.start, task.stop)
                continue
            output, date_ranges = result
            for column, dates in date_ranges.items():
                self.extend_date_range(column, *dates)
            yield output

    def _run_task[Output](self, function: Callable[[int, int], Output], task: _Range) -> tuple[Output, Any] | None:
        """The output and the dates seen, or None if the driver must run it, as to word an error."""
        if task.cells is not None:
            self.table = _RangeTable(self.table, task.start, task.cells)
        try:
            output = function(task.start, task.stop)
        except _MissingStateError:
            return None
        is_misworded = isinstance(output, InputError) and task.cells is not None
        return None if is_misworded else (output, dict(self.date_ranges))

    def _read_typed(self, column: str, start: int, stop: int, parse: Parser, try_read: ChunkReader) -> ParsedColumn:
        if stop - start == self.table.row_count:
            return super()._read_typed(column, start, stop, parse, try_read)
        cells = self.read_cells(column, start, stop)
        if (values := try_read(cells)) is not None:
            return ParsedColumn(values)
        sample = self._get_notation_sample(column)
        parsed = parse(concatenate_cells([sample, cells]), self.table.decimal_marks)
        if parsed.diagnostic and all(each.parameters.get("column") != column for each in self.diagnostics):
            self.diagnostics.append(
                replace(parsed.diagnostic, parameters={**parsed.diagnostic.parameters, "column": column})
            )
        return parsed.take_rows(slice(len(sample), None))

    def _get_notation_sample(self, column: str) -> Cells:
        """Cells from all over the log, so that every range reads 03/04/2026 and 1,234 in the same way."""
        if column not in self._notation_samples:
            block_rows = min(_SAMPLE_BLOCK_ROWS, self.table.row_count)
            starts = np.linspace(0, self.table.row_count - block_rows, _SAMPLE_BLOCKS, dtype=int).tolist()
            blocks = [self.read_cells(column, start, start + block_rows) for start in starts]
            self._notation_samples[column] = pa.chunked_array([pa.concat_arrays(concatenate_cells(blocks).chunks)])
        return self._notation_samples[column]

    def _get_lookup(self, column: str) -> _Lookup:
        if column not in self._lookups:
            if not self._is_driver:
                raise _MissingStateError
            spellings, counts = self._count_spellings(column).columns
            labels = encode_labels([spellings], len(spellings))
            vocabulary, codes = labels.vocabulary, labels.codes.astype(np.int32)
            vocabulary.counts = np.bincount(codes + 1, counts, labels.count + 1)[1:].astype(np.int64)
            self._lookups[column] = _Lookup(spellings.combine_chunks(), codes, vocabulary)
            self._note_merged_spellings(column, vocabulary)
        return self._lookups[column]

    def _count_spellings(self, column: str) -> pa.Table:
        def count_range(start: int, stop: int) -> pa.Table:
            rows, distinct = _factorize_spellings(self.read_cells(column, start, stop))
            return pa.table({"spelling": distinct, "count": np.bincount(rows, minlength=len(distinct))})

        def merge_counts(tables: list[pa.Table]) -> pa.Table:
            totals = pa.concat_tables(tables).group_by("spelling", use_threads=False).aggregate([("count", "sum")])
            return totals.select(["spelling", "count_sum"]).rename_columns(["spelling", "count"])

        ranges, tables = self.list_ranges(0, self.table.row_count, CHUNK_ROWS), []
        sizes = [stop - start for start, stop in ranges]
        for table in self.passes.track_rows(self.map_ranges(count_range, ranges), sizes, "Listing labels"):
            tables.append(table)
            if sum(map(len, tables)) > max(2 * len(tables[0]), _MIN_MERGED_LABELS):
                tables = [merge_counts(tables)]
        return merge_counts(tables)


def _factorize_spellings(cells: Cells) -> tuple[Ints, pa.Array]:
    rows, distinct = factorize_cells(cells)
    return rows, to_text(to_arrow(distinct)).combine_chunks()
