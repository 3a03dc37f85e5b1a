"""The size limits of a log, the constraints on a column's values, and the error that lists violating rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.text import format_count
from slatelab.scenarios.errors import InputError

MAX_ROWS = 500_000_000
MAX_COLUMNS = 20_000
MAX_FILES = 10_000
MAX_LISTED_FILES = 100_000  # Before a table's log has ruled out the stale ones.
MAX_TEXT_BYTES = 2 * 10**9  # Decompressed, of what is held in memory: an upload, a workbook, a JSON list or a line.
MAX_SHEET_CELLS = 50_000_000
MAX_EXAMPLE_ROWS = 5  # In one message.

FORMATS = "CSV, TSV, JSON Lines, Parquet or xlsx, also in gzip, zstd or zip"
PARQUET_ADVICE = "Save it as Parquet, which is read in pieces."
FILL_WITH_ZERO = "If an empty cell means that nothing happened, fill it with 0."
_MAX_MAGNITUDE = 1e100  # Squares and sums of anything larger would overflow.


def check_size(size: int, limit: int, unit: str, advice: str) -> None:
    """Raise InputError, ending with `advice`, if `size` exceeds `limit`. Both count the plural noun `unit`."""
    if size > limit:
        raise InputError(f"The log is over the limit of {limit:,} {unit}. {advice}")


def check_row_count(row_count: int) -> None:
    """Raise InputError if `row_count` exceeds MAX_ROWS."""
    check_size(row_count, MAX_ROWS, "rows", "Use fewer days, or a sample of the users.")


def check_column_count(column_count: int) -> None:
    """Raise InputError if `column_count` exceeds MAX_COLUMNS."""
    check_size(column_count, MAX_COLUMNS, "columns", "Keep only the columns that the analysis needs.")


class EmptyFileError(Exception):
    """A file holds nothing, not even a header. It is skipped if the log has other files."""


@dataclass(frozen=True)
class ColumnConstraint:
    """The closed range, and optionally integrality, that a column's numbers must satisfy."""

    problem: str  # Completes "Column 'x' ...".
    low: float = -_MAX_MAGNITUDE
    high: float = _MAX_MAGNITUDE
    integer: bool = False
    tolerance: float = 0  # A value up to this much above `high` is rounding error, and is clipped.

    def is_satisfied(self, values: Floats) -> bool:
        """Whether all `values` are present and allowed. It builds no mask where two reductions suffice."""
        within = values.min() >= self.low and values.max() <= self.high
        return bool(within and not (self.integer and self.find_violations(values).any()))

    def find_violations(self, values: Floats) -> Bools:
        """The mask of the `values` that violate the constraint. NaN does not."""
        outside = (values < self.low) | (values > self.high + self.tolerance)
        return outside | (np.floor(values) < values) if self.integer else outside


ANY_NUMBER = ColumnConstraint("is infinite or too large")
NON_NEGATIVE = ColumnConstraint("is negative", low=0)
POSITIVE = ColumnConstraint("is not above 0", low=math.ulp(0))
PROBABILITY = ColumnConstraint("is outside [0, 1]", low=0, high=1, tolerance=1e-12)
PROPENSITY = ColumnConstraint("is outside (0, 1]", low=math.ulp(0), high=1, tolerance=1e-12)
WHOLE_NUMBER = ColumnConstraint("is not a whole number", low=-(2**53), high=2**53, integer=True)
FLAG = ColumnConstraint("is not 0 or 1 (or true or false)", low=0, high=1, integer=True)


def suggest_cause(constraint: ColumnConstraint, values: Floats) -> str:
    """Advice for an error message, if `constraint` is on probabilities and `values` look like something else."""
    if constraint not in (PROBABILITY, PROPENSITY):
        return ""
    low, high = np.nanmin(values), np.nanmax(values)
    if low < 0 and high <= 0:
        return "No value is above 0, so these look like log-probabilities: give exp(value) instead."
    if low >= 0 and 1 < high <= 100 and np.mean(values > 1) > 0.5:
        return "If these are percentages, divide them by 100 or write them with a % sign."
    if low == 0 and high <= 1:
        return "What was logged cannot have had probability 0: if these were rounded, export more digits."
    return ""


class RowError(InputError):
    """Invalid rows. The message gives the `problem`, the `row_count`, the first `examples` and the `advice`."""

    def __init__(self, problem: str, row_count: int, examples: list[str], advice: str = "") -> None:
        self.problem, self.row_count, self.examples, self.advice = (
            problem,
            row_count,
            examples[:MAX_EXAMPLE_ROWS],
            advice,
        )
        more = f" and {row_count - len(self.examples):,} more" if row_count > len(self.examples) else ""
        super().__init__(
            f"{problem} in {format_count(row_count, 'row')}: {', '.join(self.examples)}{more}. {advice}".strip()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return RowError, (self.problem, self.row_count, self.examples, self.advice)

    def merge(self, other: RowError) -> RowError:
        """This error with the rows of `other`, from a later chunk, if that has the same problem."""
        if other.problem != self.problem:
            return self
        return RowError(self.problem, self.row_count + other.row_count, self.examples + other.examples, self.advice)
