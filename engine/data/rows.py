"""Rows of a log as validated, typed columns. No row is ever dropped: an invalid one raises an error that names it."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from slatelab.engine.arrays import Array, Bools, Floats, Ints
from slatelab.engine.data.columns import CHUNK_ROWS, ColumnReader, ColumnType
from slatelab.engine.data.constraints import (
    ANY_NUMBER,
    FLAG,
    MAX_EXAMPLE_ROWS,
    PROBABILITY,
    ColumnConstraint,
    RowError,
    suggest_cause,
)
from slatelab.engine.data.labels import MISSING_LABELS, EncodedLabels, Vocabulary
from slatelab.engine.data.numbers import ParsedColumn, is_in, trim_and_lower
from slatelab.engine.data.passes import PassRunner
from slatelab.engine.data.tables import to_arrow, to_text
from slatelab.engine.data.times import NO_DATE
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import quote_value

type RequiredRows = Bools | bool | None  # The rows that must have a value; all of them if None.


class FeatureMatrix(NamedTuple):
    """The feature columns of a log."""

    values: Floats  # Rows × columns; NaN where empty. A categorical column holds frequency ranks from 0.
    categorical: Bools
    names: list[str]


class RowRange:
    """The rows of a table, or in `map_chunks` a range of them. Methods take exact column names."""

    def __init__(self, reader: ColumnReader) -> None:
        self.columns = reader.table.column_names
        self.start_row, self.row_count = 0, reader.table.row_count
        self._reader = reader
        self._date_columns: dict[str, str] = {}  # By column of times of day.

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    @property
    def is_long(self) -> bool:
        """Whether the whole log is too long to hold. Reading a column outside `map_chunks` then defeats the limit."""
        return self._reader.is_long

    @property
    def total_row_count(self) -> int:
        """The number of rows of the whole log, even in a range."""
        return self._reader.table.row_count

    @property
    def passes(self) -> PassRunner:
        return self._reader.passes

    def use_context(self, context: ExecutionContext) -> None:
        """Report the progress of further passes to `context`, and run those over a long log on its workers."""
        self._reader.passes = PassRunner(context)

    def get_column_type(self, column: str) -> ColumnType:
        """The type of most of the first cells of `column`."""
        return self._reader.get_type(column)

    def read_numbers(
        self, column: str, constraint: ColumnConstraint = ANY_NUMBER, needed: RequiredRows = None, advice: str = ""
    ) -> Floats:
        """The finite numbers of `column`, with the shape (rows,).

        Args:
            column: Its exact name.
            constraint: A violation raises RowError.
            needed: The rows that must have a value, by default all. An empty cell elsewhere is NaN.
            advice: Ends the error for a missing value.
        """
        parsed = self._reader.read_numbers(column, *self._row_range)
        if parsed.invalid is not None or not constraint.is_satisfied(parsed.values):
            self._check_present(column, parsed, needed, advice)
            if (violations := constraint.find_violations(parsed.values)).any():
                too_large = ANY_NUMBER.find_violations(parsed.values) & (constraint.high > 1)
                self.reject_rows(too_large, column, ANY_NUMBER.problem)
                self.reject_rows(violations, column, constraint.problem, suggest_cause(constraint, parsed.values))
            return np.minimum(parsed.values, constraint.high)
        return parsed.values

    def read_valid_numbers(self, column: str) -> Floats:
        """`column` with NaN in each cell that is not a finite number. For spare columns, which stop no analysis."""
        values = self._reader.read_numbers(column, *self._row_range).values
        return np.where(np.abs(values) <= ANY_NUMBER.high, values, np.nan)

    def read_valid_times(self, column: str) -> Array:
        """`column` with NaT in each cell that is not a time, as `read_valid_numbers` has NaN."""
        return self._reader.read_times(column, *self._row_range).values

    def read_presence(self, column: str) -> Bools:
        """Whether each cell of `column` is filled."""
        return ~is_in(trim_and_lower(to_text(self.read_cells(column))), MISSING_LABELS)

    def read_flags(self, column: str, needed: RequiredRows = None, advice: str = "") -> Bools:
        """`column` as booleans, and False where empty. The arguments are those of `read_numbers`."""
        return np.equal(self.read_numbers(column, FLAG, needed, advice), 1)

    def read_times(self, column: str, needed: RequiredRows = None) -> Array:
        """`column` as datetime64[us] in UTC, and NaT where empty. `needed` is as in `read_numbers`."""
        dates = (
            self.read_times(self._date_columns[column]).astype("datetime64[D]")
            if column in self._date_columns
            else None
        )
        parsed = self._reader.read_times(column, *self._row_range)
        self._check_present(column, parsed, needed)
        return parsed.values if dates is None else dates + (parsed.values - parsed.values.astype("datetime64[D]"))

    def lacks_dates(self, column: str) -> bool:
        """Whether `column` holds only times of day, such as 14:05, with no other column to date them."""
        if self.get_column_type(column) != "time" or column in self._date_columns:
            return False
        return bool((self._reader.sample_dates(column) <= NO_DATE).all())

    def read_labels(self, column: str, needed: RequiredRows = None, advice: str = "") -> EncodedLabels:
        """`column` as codes, and −1 where empty. The arguments are those of `read_numbers`."""
        labels = self._reader.read_labels(column, *self._row_range)
        if labels.codes.min() < 0:
            self._reject_missing(labels.codes < 0, column, needed, advice)
        if len(rounded := labels.vocabulary.rounded_codes):
            self._reject_rounded(np.isin(labels.codes, rounded), column)
        return labels

    def read_vocabulary(self, column: str) -> Vocabulary:
        """The distinct labels of `column` in the whole log, with their counts."""
        return self._reader.read_vocabulary(column)

    def read_hashes(self, column: str, needed: RequiredRows = None, advice: str = "") -> Ints:
        """`column` as hashes from 0 up, and −1 where empty. The arguments are those of `read_numbers`."""
        from slatelab.engine.data.hashing import hash_labels  # It imports numba.

        hashes, is_rounded = hash_labels(self._reader.read_cells(column, *self._row_range))
        self._reject_missing(hashes < 0, column, needed, advice)
        self._reject_rounded(is_rounded, column)
        return hashes

    def read_ids(self, column: str, needed: RequiredRows = None, advice: str = "") -> Ints:
        """For a `column` with any number of labels: its codes or, in a long log, its hashes. See `read_hashes`."""
        return (
            self.read_hashes(column, needed, advice) if self.is_long else self.read_labels(column, needed, advice).codes
        )

    def read_matrix(self, columns: Collection[str], constraint: ColumnConstraint = ANY_NUMBER) -> Floats:
        """The numbers of `columns`, or of a family, under `constraint`, as a column-major (rows, columns) array."""
        values = np.empty((len(columns), self.row_count))
        for row, column in zip(values, _get_column_names(columns), strict=True):
            row[:] = self.read_numbers(column, constraint)
        return values.T

    def read_distribution(self, columns: Collection[str]) -> Floats:
        """`read_matrix` of `columns` whose rows must sum to 1, within the error of rounding to three decimals."""
        values = self.read_matrix(columns, PROBABILITY)
        sums = values.sum(axis=1)
        invalid = np.abs(sums - 1) > np.clip(0.0005 * len(columns), 0.001, 0.02) + 1e-9
        if invalid.any():
            problem = f"Columns {format_list(_get_column_names(columns), max_count=4)} do not sum to 1"
            rows = np.flatnonzero(invalid)
            raise self._create_row_error(rows, len(rows), problem, lambda row: f"{sums[row]:.6g}")
        return values

    def read_steps(self, column: str) -> Array:
        """`column` as times if it holds those, and otherwise as numbers."""
        return self.read_times(column) if self.get_column_type(column) == "time" else self.read_numbers(column)

    def read_features(self, columns: Sequence[str]) -> FeatureMatrix:
        """`columns` as features. Any that does not hold numbers is categorical."""
        values = np.empty((len(columns), self.row_count))
        categorical = np.array([self.get_column_type(column) != "number" for column in columns], bool)
        for row, column, is_label in zip(values, columns, categorical, strict=True):
            row[:] = (
                self.read_vocabulary(column).frequency_ranks[self._reader.read_labels(column, *self._row_range).codes]
                if is_label
                else self.read_valid_numbers(column)
            )
        return FeatureMatrix(values.T, categorical, list(columns))

    def reject_rows(self, invalid: Bools, column: str, problem: str, advice: str = "") -> None:
        """Raise "Column 'x' <problem> in 3 rows: row 5 (its value), ..." if any row is invalid.

        Args:
            invalid: A mask of shape (rows,).
            column: The column whose values are quoted.
            problem: Completes "Column 'x' ...".
            advice: Ends the message.
        """
        if invalid.any():
            rows = np.flatnonzero(invalid)
            raise self.create_row_error(rows, len(rows), column, problem, advice)

    def create_row_error(self, rows: Ints, row_count: int, column: str, problem: str, advice: str = "") -> RowError:
        """The error of `reject_rows` for `row_count` invalid rows, of which `rows` are the indices of the first."""
        return self._create_row_error(
            rows,
            row_count,
            f"Column {quote_value(column)} {problem}",
            lambda row: self._reader.format_cell(column, self.start_row + row),
            advice,
        )

    def slice_rows(self, start: int, stop: int) -> Self:
        """The rows of the whole log from `start` up to but excluding `stop`."""
        rows = copy(self)
        rows.start_row, rows.row_count = start, stop - start
        return rows

    def check_chunks(self, function: Callable[[Self], object]) -> None:
        """Call `function` on every chunk, for the errors that it raises."""
        deque(self.map_chunks(lambda rows: function(rows) is None), maxlen=0)

    def map_chunks[Output](
        self, function: Callable[[Self], Output], chunk_size: int = CHUNK_ROWS, label: str = "Checking the log"
    ) -> Iterator[Output]:
        """`function` of each range of rows, in order. After a RowError the rest are only checked, to count its rows.

        Args:
            function: It must be pure, because for a long log it may run on a worker.
            chunk_size: The most rows in a range.
            label: Starts the progress messages.
        """

        def run_function(start: int, stop: int) -> Output | RowError:
            try:
                return function(self.slice_rows(start, stop))
            except RowError as error:
                return error

        first_error: RowError | None = None
        ranges = self._reader.list_ranges(*self._row_range, chunk_size)
        outputs = self._reader.map_ranges(run_function, ranges)
        for output in self.passes.track_rows(outputs, [stop - start for start, stop in ranges], label):
            if isinstance(output, RowError):
                first_error = first_error.merge(output) if first_error else output
            elif first_error is None:
                yield output
        if first_error:
            raise first_error

    def read_cells(self, column: str, max_rows: int | None = None) -> pa.ChunkedArray:
        """The cells of `column` as they are in the file, in all rows or in the first `max_rows`."""
        stop = self.start_row + min(self.row_count, max_rows or self.row_count)
        return to_arrow(self._reader.read_cells(column, self.start_row, stop))

    def format_location(self, row: int) -> str:
        """The location of the zero-based `row` as the user sees it, for error messages."""
        return self._reader.table.format_location(self.start_row + row)

    def read_preview(self, row_count: int = 20) -> pd.DataFrame:
        """The first `row_count` rows, as text."""
        table, stop = self._reader.table, min(row_count, self.row_count)
        return pd.DataFrame(
            {name: to_text(to_arrow(table.read_cells(name, 0, stop))).to_pylist() for name in self.columns}
        )

    @property
    def _row_range(self) -> tuple[int, int]:
        return self.start_row, self.start_row + self.row_count

    def _check_present(self, column: str, parsed: ParsedColumn, needed: RequiredRows, advice: str = "") -> None:
        if parsed.invalid is not None:
            self.reject_rows(parsed.invalid, column, parsed.problem, parsed.advice)
        self._reject_missing(np.isnan(parsed.values), column, needed, advice)

    def _reject_missing(self, empty: Bools, column: str, needed: RequiredRows, advice: str = "") -> None:
        self.reject_rows(empty if needed is None else empty & needed, column, "is missing a value", advice)

    def _reject_rounded(self, is_rounded: Bools, column: str) -> None:
        self.reject_rows(
            is_rounded,
            column,
            "holds an id that a float type or a spreadsheet has rounded",
            "Export the column again, as text.",
        )

    def _create_row_error(
        self, rows: Ints, row_count: int, problem: str, format_value: Callable[[int], str], advice: str = ""
    ) -> RowError:
        examples = [
            self.format_location(row) + (f" ({value})" if (value := format_value(row)) else "")
            for row in rows[:MAX_EXAMPLE_ROWS].tolist()
        ]
        return RowError(problem, row_count, examples, advice)


def _get_column_names(columns: Collection[str]) -> Collection[str]:
    return columns.values() if isinstance(columns, Mapping) else columns
