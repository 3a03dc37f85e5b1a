"""What the values of a log's columns look like, on a bounded sample of its rows. Nothing here reads a name."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.data.columns import ColumnType, infer_column_type
from slatelab.engine.data.labels import MISSING_LABELS
from slatelab.engine.data.numbers import is_in, is_numeric, match_pattern, parse_numbers, trim_and_lower
from slatelab.engine.data.tables import Cells, Table, concatenate_cells, factorize_text, to_arrow, to_text
from slatelab.engine.data.times import parse_times, to_days

MIN_EVIDENCE = 5  # A pattern counts once chance would have broken it this many times.
_BLOCK_COUNT, _BLOCK_ROWS = 4, 2**15
_TYPE_SAMPLE_ROWS = 1000
_MIN_PLACEHOLDER_RIVALS, _MIN_PLACEHOLDER_RATIO, _MIN_PLACEHOLDER_SHARE = 5, 10, 0.05
_MIN_IDENTIFIER_COUNT = 100  # In effective values. A column with fewer may be a segment or a quantity.
_MAX_UNIFORM_DISTANCE = 0.1  # Kolmogorov's distance of an integer id's values from a uniform distribution.
# Numbers count as times only in this range, and if they span between a minute and two years.
_MIN_NUMERIC_TIME, _MAX_NUMERIC_TIME = np.datetime64("2005-01-01"), np.datetime64("2040-01-01")
_MIN_SPAN_DAYS, _MAX_SPAN_DAYS = 1 / 1440, 730
_MIN_TIME_NUMBER = 1e7  # Below this, a spreadsheet's day count cannot be told from an amount or an id.
_DAY = np.timedelta64(1, "D")


class ColumnProfile:
    """The sampled `cells` of the column `name`. Arrays have one entry per sampled row."""

    def __init__(self, name: str, cells: pa.ChunkedArray, decimal_marks: str) -> None:
        self.name = name
        self._cells, self._decimal_marks = cells, decimal_marks

    @cached_property
    def codes(self) -> Ints:
        """Equal cells have equal codes, from 0. An empty cell has −1."""
        cells = self._cells
        if is_numeric(cells):
            is_exact = pa.types.is_integer(cells.type) and not cells.null_count
            return pd.factorize(cells.to_numpy() if is_exact else self.numbers)[0]
        rows, distinct = factorize_text(to_text(cells))
        labels = trim_and_lower(distinct)
        codes = pd.factorize(np.where(is_in(labels, MISSING_LABELS), np.nan, labels.dictionary_encode().indices))[0]
        return codes[rows]

    @cached_property
    def type(self) -> ColumnType:
        """That of most of the first cells that are not empty."""
        if is_numeric(self._cells):
            return "number"
        return infer_column_type(self._cells.filter(self.codes >= 0)[:_TYPE_SAMPLE_ROWS], self._decimal_marks)

    @cached_property
    def numbers(self) -> Floats:
        """NaN where a cell is empty or is not a number."""
        if self.type != "number":
            return np.full(len(self._cells), np.nan)
        values = parse_numbers(self._cells, self._decimal_marks).values
        return np.where(np.isfinite(values), values, np.nan)

    @cached_property
    def values(self) -> Floats:
        """The distinct numbers, in ascending order."""
        return np.unique(self.numbers[~np.isnan(self.numbers)])

    @cached_property
    def labels(self) -> list[str]:
        """The text of the first cell with each code."""
        codes, first_rows = np.unique(self.codes, return_index=True)
        return list(to_text(self._cells.take(first_rows[codes >= 0])).to_pylist())

    @cached_property
    def counts(self) -> Ints:
        """The number of rows with each code."""
        return np.bincount(self.codes + 1)[1:]

    @property
    def distinct_count(self) -> int:
        return len(self.counts)

    @property
    def effective_count(self) -> float:
        """The number of equally frequent values at which two rows would agree as often as they do."""
        return float(self.counts.sum() ** 2 / (self.counts @ self.counts)) if self.distinct_count else 0.0

    @property
    def repeat_count(self) -> int:
        """The number of rows whose value an earlier row has."""
        return int(self.counts.sum()) - self.distinct_count

    @property
    def is_complete(self) -> bool:
        return bool(self.counts.sum() == len(self.codes))

    @cached_property
    def is_integer(self) -> bool:
        return bool(len(self.values) and (self.values == np.floor(self.values)).all())

    @property
    def is_label(self) -> bool:
        """Whether it can name things: text, whole numbers, or numbers as long as the id 123456789.1700000000."""
        return self.type == "text" or self.is_integer or self._has_long_numbers

    @cached_property
    def _has_long_numbers(self) -> bool:
        return bool(len(self.values) and np.nanmedian(self.numbers) >= _MIN_TIME_NUMBER)

    @cached_property
    def placeholder_index(self) -> int | None:
        """The first sampled row with a value that is far more frequent than all others, as "guest" is among users."""
        if self.distinct_count < _MIN_PLACEHOLDER_RIVALS:
            return None
        second, first = np.partition(self.counts, -2)[-2:]
        is_dominant = first >= max(_MIN_PLACEHOLDER_RATIO * second, _MIN_PLACEHOLDER_SHARE * len(self.codes))
        return int(np.argmax(self.codes == self.counts.argmax())) if is_dominant else None

    @cached_property
    def without_placeholder(self) -> ColumnProfile:
        """This profile with empty cells in place of that value."""
        if self.placeholder_index is None:
            return self
        cells = pc.if_else(self.codes == self.codes[self.placeholder_index], None, self._cells)
        return ColumnProfile(self.name, cells, self._decimal_marks)

    @property
    def is_presence_flag(self) -> bool:
        """Whether it says that something happened only by being filled: with one word, or with the time."""
        is_marker = self.distinct_count == 1 if self.type == "text" else self.type == "time"
        return is_marker and not self.is_complete

    @property
    def is_flag(self) -> bool:
        """Whether it holds both 0 and 1, and no other number."""
        return np.array_equal(self.values, [0, 1])

    @property
    def is_probability(self) -> bool:
        """Whether its numbers lie in [0, 1], and are not all whole."""
        return bool(len(self.values) and self.values[0] >= 0 and self.values[-1] <= 1 and not self.is_integer)

    @cached_property
    def is_identifier(self) -> bool:
        """Whether it has many values that name things: text, or whole numbers that are spread as no quantity is."""
        if not self.is_label or self.effective_count < min(_MIN_IDENTIFIER_COUNT, len(self.codes)):
            return False
        if self.type == "text" or self._has_long_numbers:
            return True
        levels = np.linspace(0, 1, 21)
        quantiles = np.nanquantile(self.numbers, levels) - self.values[0]
        return bool(np.abs(quantiles - levels * quantiles[-1]).max() <= _MAX_UNIFORM_DISTANCE * quantiles[-1])

    @cached_property
    def is_code(self) -> bool:
        """Whether it is an identifier that cannot be a word or an amount: text with digits, or long numbers."""
        if not self.is_identifier or self.type == "number":
            return self.is_identifier and self._has_long_numbers
        return bool(match_pattern(to_text(self._cells.drop_null()[:_TYPE_SAMPLE_ROWS]), r"\d").mean() > 0.9)

    @property
    def is_descriptive(self) -> bool:
        """Whether it could predict another row, unlike a constant, a time, a row number or a nearly unique id."""
        if self.distinct_count + (not self.is_complete) < 2 or self.times is not None:
            return False
        if self.type == "text" or self.is_code:
            return self.distinct_count <= max(self.counts.sum() / 2, 2)
        return not (self.is_identifier and self.distinct_count > np.ptp(self.values) / 2 > self.repeat_count)

    @cached_property
    def times(self) -> Array | None:
        """As datetime64, with NaT where empty. None unless the cells are times, or numbers that pass for them."""
        if self.type == "text" or not self.distinct_count:
            return None
        if self.type == "number" and not (len(self.values) and self.values[0] >= _MIN_TIME_NUMBER):
            return None
        parsed = parse_times(self._cells, self._decimal_marks)
        if self.type == "time":
            return None if np.isnat(parsed.values).all() else parsed.values
        if parsed.invalid is not None:
            return None
        first, last = np.nanmin(parsed.values), np.nanmax(parsed.values)
        is_plausible = _MIN_SPAN_DAYS <= (last - first) / _DAY <= _MAX_SPAN_DAYS
        return parsed.values if is_plausible and first >= _MIN_NUMERIC_TIME and last <= _MAX_NUMERIC_TIME else None

    @cached_property
    def days(self) -> Floats:
        """`times` in days since 1970, and NaN where it has none."""
        return np.full(len(self.codes), np.nan) if self.times is None else to_days(self.times)

    @property
    def has_dates(self) -> bool:
        """Whether it holds times that are not only times of day."""
        return self.times is not None and bool(np.nanmax(self.days) >= 1)

    def is_constant_within(self, key: ColumnProfile) -> bool:
        """Whether rows with the same `key` agree in this column, where chance would have made some differ."""
        shares = np.bincount(self.codes + 1) / len(self.codes)
        return bool(key.repeat_count * (1 - shares @ shares) >= MIN_EVIDENCE) and not self.varies_within(key)

    def varies_within(self, key: ColumnProfile) -> bool:
        """Whether any two rows with the same `key` differ in this column."""
        has_key = key.codes >= 0
        keys, codes = key.codes[has_key], self.codes[has_key]
        code_of_key = np.empty(key.distinct_count, codes.dtype)
        code_of_key[keys] = codes
        return not np.array_equal(codes, code_of_key[keys])

    def combine_with(self, other: ColumnProfile) -> ColumnProfile:
        """The profile of a key that is made of this column and `other`."""
        codes = (self.codes.astype(np.int64) + 1) * (other.distinct_count + 1) + other.codes
        return ColumnProfile(self.name, to_arrow(codes), "")

    def is_equivalent(self, other: ColumnProfile) -> bool:
        """Whether `other` has the same numbers or times or, for labels that are not flags, groups the rows alike."""
        if self.times is not None:
            return np.array_equal(self.days, other.days, equal_nan=True)
        if self.is_label and other.is_label and not self.is_flag:
            return np.array_equal(self.codes, other.codes)
        return np.array_equal(self.numbers, other.numbers, equal_nan=True)


class LogProfile:
    """The ColumnProfile of each column of `table`, made on first use.

    A long log is sampled in a few blocks of consecutive rows, which keeps the rows of a slate or a session together.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._columns: dict[str, ColumnProfile] = {}
        self.is_whole = table.row_count <= _BLOCK_COUNT * _BLOCK_ROWS  # Whether the sample is every row.
        starts = np.linspace(0, table.row_count - _BLOCK_ROWS, _BLOCK_COUNT, dtype=int).tolist()
        self._blocks = [(0, table.row_count)] if self.is_whole else [(start, start + _BLOCK_ROWS) for start in starts]
        self.row_count = sum(stop - start for start, stop in self._blocks)

    def __getitem__(self, column: str) -> ColumnProfile:
        if column not in self._columns:
            pieces: list[Cells] = [self._table.read_cells(column, *block) for block in self._blocks]
            self._columns[column] = ColumnProfile(column, concatenate_cells(pieces), self._table.decimal_marks)
        return self._columns[column]

    def get_row(self, index: int) -> int:
        """The row of the table that is at `index` in the sample."""
        block, offset = (0, index) if self.is_whole else divmod(index, _BLOCK_ROWS)
        return self._blocks[block][0] + offset

    def sort_by_values(self, columns: Iterable[str]) -> list[str]:
        """`columns` in an order that depends on neither their names, their order nor that of the rows."""
        profiles = map(self.__getitem__, columns)
        keys = {each.name: (each.type, each.effective_count, each.values.sum(), each.name) for each in profiles}
        return sorted(keys, key=keys.__getitem__)

    def rank_time_columns(self, columns: Iterable[str]) -> list[str]:
        """Those of `columns` with a date on every row, starting with the likeliest to say when the row happened.

        An export covers a short period, whereas the dates of signups or of items cover a long one. Columns that stay
        within a day of the shortest describe the same events, and the most precise of them comes first.
        """
        dated = [each for column in columns if (each := self[column]).has_dates and not np.isnan(each.days).any()]
        dated.sort(key=lambda each: (each.distinct_count < 2, np.ptp(each.days), each.days.sum()))
        simultaneous = [each for each in dated if np.abs(each.days - dated[0].days).max() <= 1]
        simultaneous.sort(key=lambda each: -each.distinct_count)
        return list(dict.fromkeys(each.name for each in (*simultaneous, *dated)))
