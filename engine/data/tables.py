"""The interface of untyped tables that are read by column and row range, and the tables that are held in memory."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from slatelab.engine.arrays import Array, Ints
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data.arrow_types import format_floats, simplify_cells

# A column's raw values: NumPy for a frame's plain numeric columns, and Arrow otherwise.
type Cells = "Array | pa.ChunkedArray"

UNNAMED_PREFIX = "Unnamed: "  # With its index, the name that pandas gives a column without a header.
LINE_COLUMN = "__slatelab_line__"  # Of a FileTable's body: each row's number as the user sees it, from 1.


def concatenate_cells(pieces: Sequence[Cells]) -> pa.ChunkedArray:
    """The `pieces` of a column as one array, which is text if their types differ."""
    arrays = [to_arrow(piece) for piece in pieces]
    if len({array.type for array in arrays}) > 1:
        arrays = [to_text(array) for array in arrays]
    return pa.chunked_array([chunk for array in arrays for chunk in array.chunks], arrays[0].type)


def to_arrow(cells: Cells) -> pa.ChunkedArray:
    """`cells` as an Arrow array, with NaN as null."""
    return pa.chunked_array([pa.array(cells, from_pandas=True)]) if isinstance(cells, np.ndarray) else cells


def to_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """`cells` of any type as strings. Nulls stay null, and a whole number is spelled alike in any type."""
    if pa.types.is_floating(cells.type):
        return format_floats(cells)
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:  # Lists, records and raw bytes.
        return stringify_values(cells.to_pylist())


def factorize_text(text: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """Each row's index among the distinct values of `text`, and those values, so that each is parsed only once."""
    encoded = text.fill_null("").dictionary_encode()
    return np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks]), encoded.chunks[-1].dictionary


def stringify_values(values: Iterable[object]) -> pa.ChunkedArray:
    """Python `values` of mixed types as an Arrow array of strings."""
    return pa.chunked_array([[None if value is None else str(value) for value in values]], pa.string())


class Table:
    """Named columns that can be read by row range."""

    def __init__(self, headers: Iterable[object], row_count: int) -> None:
        self.column_names = _deduplicate_names(headers)
        self.row_count = row_count
        self.diagnostics: list[Diagnostic] = []
        self.decimal_marks = ""  # The decimal marks seen in numbers that are written as text: none, one or both.

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        """The cells of `column` in the rows from `start` up to but excluding `stop`."""
        raise NotImplementedError

    def get_arrow_type(self, column: str) -> pa.DataType:
        """The type of the cells of `column`, in a table that has rows."""
        return to_arrow(self.read_cells(column, 0, 1)).type

    def is_untyped(self, column: str) -> bool:
        """Whether `column` is text from a text file or a partition key, which may mean numbers or times."""
        return False

    def format_location(self, row: int) -> str:
        """The location of the zero-based `row` as the user sees it, for error messages."""
        return f"row {row + 1}"

    @property
    def is_on_disk(self) -> bool:
        """Whether all its cells are in files, so that a pickled copy is small and reads them by their paths."""
        return False

    def list_block_starts(self) -> list[int]:
        """The rows from which reading costs nothing extra, if it does from others."""
        return []

    def close(self) -> None:
        """Release any open files."""


def attribute_diagnostics(table: Table, file_name: str) -> list[Diagnostic]:
    """The diagnostics of `table`, each naming `file_name` unless it already names a file."""
    return [replace(note, parameters={"file_name": file_name, **note.parameters}) for note in table.diagnostics]


class FrameTable(Table):
    """A pandas frame. A named index counts as columns."""

    def __init__(self, frame: pd.DataFrame) -> None:
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        super().__init__(frame.columns.tolist(), len(frame))
        self._frame = (
            frame if self.column_names == frame.columns.tolist() else frame.set_axis(self.column_names, axis=1)
        )
        self._cells: dict[str, Cells] = {}

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        if column not in self._cells:
            self._cells[column] = _convert_series(self._frame[column])
        return self._cells[column][start:stop]

    def format_location(self, row: int) -> str:
        return f"the row at index {str(self._frame.index[row])[:40]}"


class MemoryTable(Table):
    """An Arrow table in memory."""

    def __init__(self, table: pa.Table) -> None:
        super().__init__(table.column_names, len(table))
        self._cells = dict(zip(self.column_names, table.columns, strict=True))

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        return self._cells[column][start:stop]


class FileTable(Table):
    """A view of the rows that were parsed from a file, which locates each by its line.

    Args:
        body: The parsed rows, with the column LINE_COLUMN.
        headers: The columns of `body` to show, each with its header.
        rows: The rows of `body` to show. By default all.
    """

    def __init__(self, body: Table, headers: Mapping[str, str], rows: range | None = None) -> None:
        rows = range(body.row_count) if rows is None else rows
        super().__init__(headers.values(), len(rows))
        self._body, self._offset = body, rows.start
        self._body_columns = dict(zip(self.column_names, headers, strict=True))

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        return self._body.read_cells(self._body_columns[column], self._offset + start, self._offset + stop)

    def is_untyped(self, column: str) -> bool:
        return bool(self.get_arrow_type(column) == pa.string())  # JSON has no times, and often quotes its integers.

    def format_location(self, row: int) -> str:
        return f"row {self._body.read_cells(LINE_COLUMN, self._offset + row, self._offset + row + 1)[0]}"

    @property
    def is_on_disk(self) -> bool:
        return self._body.is_on_disk

    def list_block_starts(self) -> list[int]:
        return [start - self._offset for start in self._body.list_block_starts()]

    def close(self) -> None:
        self._body.close()


def _convert_series(series: pd.Series[Any]) -> Cells:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    try:
        return simplify_cells(pa.array(series))
    except pa.ArrowException, OverflowError, TypeError:
        return stringify_values(series.astype(object).where(series.notna(), None))


def _deduplicate_names(headers: Iterable[object]) -> list[str]:
    """Unique names. A repeated header gains dots, which normalization drops, so that both still match its role."""
    names = []
    seen: Counter[str] = Counter()
    for position, header in enumerate(headers):
        name = " ".join(str(header).split()) or f"{UNNAMED_PREFIX}{position}"
        while seen[name]:
            name += "."
        seen[name] += 1
        names.append(name)
    return names
