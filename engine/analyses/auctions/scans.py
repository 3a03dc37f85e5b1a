"""Passes over the ranges of an auction log's rows. Their functions must be pure, because workers may run them."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from slatelab.engine.arrays import Array, Bools, Floats, Ints
from slatelab.engine.data import Log
from slatelab.engine.data.sorting import select_sample

MAX_SAMPLE_ROWS = 2**21  # The quantiles that decide units and warnings are of about this many rows, or of all.
_RANGE_ROWS = 2**19


def map_rows[Output](log: Log, function: Callable[[Log], Output], label: str = "Checking the log") -> Iterator[Output]:
    """`function` of each range of `log`, in order. `label` starts the progress messages."""
    return log.map_chunks(function, _RANGE_ROWS, label)


def sum_rows(log: Log, function: Callable[[Log], ArrayLike]) -> Array:
    """The sum of `function` over the ranges of `log`."""
    return np.asarray(sum(map(np.asarray, map_rows(log, function))))


def list_row_indices(rows: Log) -> Ints:
    """The indices of the range `rows` in the whole log."""
    return np.arange(rows.start_row, rows.start_row + rows.row_count)


def draw_uniforms(indices: Ints) -> Floats:
    """A number in [0, 1) for each of the row `indices`, which depends on it alone. Together they are evenly spread."""
    return np.asarray(indices * np.sqrt(2) % 1)


def select_sampled_rows(rows: Log) -> Bools:
    """The mask of the rows of the range `rows` that are in the log's sample."""
    return select_sample(list_row_indices(rows), MAX_SAMPLE_ROWS / rows.total_row_count)


def sample_column(log: Log, read_column: Callable[[Log], Array]) -> Array:
    """`read_column` of the sampled rows of `log`. Every row is read, and so is validated."""
    return np.concatenate(list(map_rows(log, lambda rows: read_column(rows)[select_sampled_rows(rows)])))
