"""Typed access to a table's columns. A column's notation is inferred once, from all its rows, and cached."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from slatelab.engine.arrays import Array
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data.labels import EncodedLabels, Vocabulary, encode_labels
from slatelab.engine.data.numbers import ParsedColumn, is_numeric, parse_numbers, try_read_numbers
from slatelab.engine.data.passes import PassRunner
from slatelab.engine.data.tables import Cells, Table, to_arrow, to_text
from slatelab.engine.data.times import NO_DATE, is_temporal, parse_times, try_read_times
from slatelab.scenarios.errors import quote_value

CHUNK_ROWS = 2**20
_SAMPLE_ROWS = 1000

type ColumnType = Literal["number", "time", "text"]
type Parser = Callable[[Cells, str], ParsedColumn]
type ChunkReader = Callable[[Cells], Array | None]


def infer_column_type(cells: Cells, decimal_marks: str) -> ColumnType:
    """The type of most of `cells`, with `decimal_marks` as in `parse_numbers`. Stray cells do not make it text."""
    if is_numeric(cells) or not len(cells):
        return "number"
    if is_temporal(cells):
        return "time"
    parsers: dict[ColumnType, Parser] = {"number": parse_numbers, "time": parse_times}
    for column_type, parse in parsers.items():
        parsed = parse(cells, decimal_marks)
        missing = np.isnan(parsed.values)
        if parsed.invalid is None or (parsed.invalid & missing).sum() <= 0.1 * (~missing).sum():
            return column_type
    return "text"


class ColumnReader:
    """Parses the columns of `table`. Rows are those from `start` up to but excluding `stop`."""

    is_long = False

    def __init__(self, table: Table) -> None:
        self.table = table
        self.passes = PassRunner()
        self.diagnostics: list[Any] = list(table.diagnostics)
        self.date_ranges: dict[str, tuple[np.datetime64, np.datetime64]] = {}  # Of the times read so far.
        self._parsed: dict[tuple[str, Parser], ParsedColumn] = {}
        self._labels: dict[str, EncodedLabels] = {}
        self._types: dict[str, ColumnType] = {}

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        """The rows `start` to `stop` of `column`, as they are in the table."""
        return self.table.read_cells(column, start, stop)

    def read_numbers(self, column: str, start: int, stop: int) -> ParsedColumn:
        """The rows `start` to `stop` of `column`, as float64."""
        return self._read_typed(column, start, stop, parse_numbers, try_read_numbers)

    def read_times(self, column: str, start: int, stop: int) -> ParsedColumn:
        """The rows `start` to `stop` of `column`, as datetime64[us]. It also updates `date_ranges`."""
        parsed = self._read_typed(column, start, stop, parse_times, try_read_times)
        self.extend_date_range(column, np.fmin.reduce(parsed.values), np.fmax.reduce(parsed.values))
        return parsed

    def extend_date_range(self, column: str, first: np.datetime64, last: np.datetime64) -> None:
        """Make the entry of `column` in `date_ranges` include the times `first` and `last`."""
        bounds = np.array([first, last, *self.date_ranges.get(column, ())], "datetime64[D]")
        if bounds.max() > NO_DATE:
            self.date_ranges[column] = (bounds.min(), bounds.max())

    def read_vocabulary(self, column: str) -> Vocabulary:
        """The distinct labels of `column`."""
        return self.read_labels(column, 0, 1).vocabulary

    def read_labels(self, column: str, start: int, stop: int) -> EncodedLabels:
        """The rows `start` to `stop` of `column`, as codes in the whole column's vocabulary."""
        if column not in self._labels:
            self._labels[column] = encode_labels(
                self._iterate_chunks(column, 0, self.table.row_count), self.table.row_count
            )
            self._note_merged_spellings(column, self._labels[column].vocabulary)
        full_column = self._labels[column]
        return EncodedLabels(full_column.codes[start:stop].astype(np.int32), full_column.vocabulary)

    def get_type(self, column: str) -> ColumnType:
        """The type of most of the first cells of `column`."""
        if column not in self._types:
            self._types[column] = infer_column_type(self._read_sample(column), self.table.decimal_marks)
        return self._types[column]

    def sample_dates(self, column: str) -> Array:
        """The readable dates in the first rows of `column`. A time of day alone is on NO_DATE, or in 1900."""
        days: Array = parse_times(self._read_sample(column), self.table.decimal_marks).values.astype("datetime64[D]")
        return np.compress(~np.isnat(days), days)

    def format_cell(self, column: str, row: int) -> str:
        """The cell at `row` of `column` for an error message, or the empty string if it is empty."""
        cells = self.read_cells(column, row, row + 1)
        text = to_text(to_arrow(cells))[0].as_py()
        return "" if not text else text if is_numeric(cells) else quote_value(text, 40)

    def list_ranges(self, start: int, stop: int, max_rows: int) -> list[tuple[int, int]]:
        """The rows `start` to `stop` in consecutive ranges of at most `max_rows`."""
        return [(first, min(first + max_rows, stop)) for first in range(start, stop, max_rows)]

    def map_ranges[Output](
        self, function: Callable[[int, int], Output], ranges: Sequence[tuple[int, int]]
    ) -> Iterator[Output]:
        """`function` of the start and the stop of each of `ranges`, in order."""
        return (function(*each) for each in ranges)

    def _note_merged_spellings(self, column: str, vocabulary: Vocabulary) -> None:
        note = create_note("data.merged_labels", column=column, spellings=list(vocabulary.merged_spellings))
        if vocabulary.merged_spellings and note not in self.diagnostics:
            self.diagnostics.append(note)

    def _read_sample(self, column: str) -> Cells:
        return self.read_cells(column, 0, min(self.table.row_count, _SAMPLE_ROWS))

    def _read_typed(self, column: str, start: int, stop: int, parse: Parser, try_read: ChunkReader) -> ParsedColumn:
        if (column, parse) not in self._parsed:
            if (values := self._try_read_chunks(column, start, stop, try_read)) is not None:
                return ParsedColumn(values)
            self._parsed[column, parse] = full_column = parse(
                self.read_cells(column, 0, self.table.row_count), self.table.decimal_marks
            )
            full_column.values.flags.writeable = False
            if full_column.diagnostic:
                self.diagnostics.append(
                    replace(full_column.diagnostic, parameters={**full_column.diagnostic.parameters, "column": column})
                )
        return self._parsed[column, parse].take_rows(slice(start, stop))

    def _try_read_chunks(self, column: str, start: int, stop: int, try_read: ChunkReader) -> Array | None:
        """These rows without reading the rest of the column, or None if any chunk depends on the rest."""
        values = np.empty(0)
        for index, chunk in enumerate(map(try_read, self._iterate_chunks(column, start, stop))):
            if chunk is None or len(chunk) == stop - start:
                return chunk
            values = values if index else np.empty(stop - start, chunk.dtype)
            values[index * CHUNK_ROWS : (index + 1) * CHUNK_ROWS] = chunk
        return values

    def _iterate_chunks(self, column: str, start: int, stop: int) -> Iterator[Cells]:
        for first in range(start, stop, CHUNK_ROWS):
            yield self.read_cells(column, first, min(first + CHUNK_ROWS, stop))
