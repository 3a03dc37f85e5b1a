"""Find the header among a sheet's first rows, or find that it has none."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from slatelab.engine.data.constraints import EmptyFileError, check_column_count
from slatelab.engine.data.numbers import MISSING_VALUES
from slatelab.scenarios.errors import InputError

type Row = Sequence[str]

HEAD_ROWS = 100  # The header must be within this many rows.
VALUE_PATTERN = re.compile(r"\W*\d|\W*$|\s*(true|false|yes|no)\s*$", re.IGNORECASE)  # How a cell of data starts.
_NUMBER_OR_TIME = re.compile(r"\W*+\d(\W|\d|[eET](?=[\d+-]))*+Z?|(?i:true|false)")


class Header(NamedTuple):
    """The names of a sheet's columns, and the rows that precede its data."""

    names: Row
    row_count: int
    title_lines: Sequence[int] = ()  # The rows above the header that are not empty, from 1.
    is_numbered: bool = False  # Whether the sheet has no header, so that `names` count from 1.

    @classmethod
    def create_numbered(cls, head: Sequence[Row]) -> Header:
        """The Header of a sheet that starts with `head` and has none."""
        index, first = next((index, row) for index, row in enumerate(head) if get_row_width(row))
        check_column_count(len(first))
        names = [str(number) for number in range(1, len(first) + 1)]
        # pandas writes 0, 1, 2, … for unnamed columns. A row of data could look the same, so a note reports it.
        if len(first) > 2 and list(first) in (names, ["0", *names[:-1]], ["", "0", *names[:-2]]):
            return cls(names, index + 1, [index + 1], is_numbered=True)
        return cls(names, index, is_numbered=True)


def get_row_width(row: Row) -> int:
    """The number of cells of `row` up to the last that is not empty."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def find_header(head: Sequence[Row]) -> tuple[float, int]:
    """The score and index of the likeliest header in `head`: many names, few values, and as wide as the rows below."""
    filled = [(index, row, get_row_width(row)) for index, row in enumerate(head) if get_row_width(row)]
    best = (-np.inf, 0)
    for rank, (index, row, extent) in enumerate(filled):
        names = sum(-1 if VALUE_PATTERN.match(cell) else 1 for cell in row if cell.strip())
        widths = [
            1 if len(other) == len(row) else min(extent, other_extent) / max(extent, other_extent)
            for _, other, other_extent in filled[rank + 1 : rank + 21]
        ]
        score = names * (fmean(widths) if widths else 0.1) ** 2
        # On a tie, an empty row marks the end of a title.
        if score > best[0] * 1.2 or (score >= best[0] > 0 and not get_row_width(head[index - 1])):
            best = (score, index)
        if names < 0 and best[0] > 2:  # The data have begun.
            break
    return best


def read_header(head: Sequence[Row]) -> Header:
    """The likeliest header in `head`. It raises InputError if that row is empty, too wide or only values."""
    index = find_header(head)[1]
    if not head or not get_row_width(head[index]):
        raise EmptyFileError
    check_column_count(len(head[index]))
    if all(VALUE_PATTERN.match(cell) for cell in head[index]):
        raise InputError("The file has no header, and its rows are uneven: its first row must name the columns.")
    return Header(head[index], index + 1, [line for line, row in enumerate(head[:index], 1) if get_row_width(row)])


def lacks_header(head: Sequence[Row], is_expected: bool) -> bool:
    """Whether the first of the rows `head`, which have one width, is data.

    It must have a number above each column of numbers. Columns can be named 2025 and 2026, so its other cells must
    also recur or look like ids, unless `is_expected`: the user has chosen a column by its index.
    """
    columns = [[cell.strip() for cell in column] for column in zip(*filter(get_row_width, head), strict=True)]
    numeric, textual = [], []
    for first, *rest in columns:
        if first.lower() in MISSING_VALUES:
            continue
        present = [cell for cell in rest if cell.lower() not in MISSING_VALUES]
        if all(map(_NUMBER_OR_TIME.fullmatch, present)) and (present or _NUMBER_OR_TIME.fullmatch(first)):
            if not _NUMBER_OR_TIME.fullmatch(first):
                return False
            numeric.append(first)
        else:
            textual.append(first in present or any(map(str.isdigit, first)))
    return bool(numeric) and (is_expected or any(textual) or not textual or any("." in cell for cell in numeric))
