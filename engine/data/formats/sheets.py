"""Locate the data in a sheet: below its header, among empty rows, and above totals and footnotes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatelab.engine.arrays import Ints
from slatelab.engine.core.diagnostics import Diagnostic, create_note
from slatelab.engine.data.constraints import MAX_EXAMPLE_ROWS, RowError
from slatelab.engine.data.formats.headers import VALUE_PATTERN, Header, Row, get_row_width
from slatelab.engine.data.numbers import (
    MISSING_VALUES,
    detect_decimal_mark,
    match_pattern,
    parse_numbers,
    trim_and_lower,
)
from slatelab.engine.data.spool import Spool
from slatelab.engine.data.tables import LINE_COLUMN, FileTable, Table, to_arrow

_MAX_FOOTER_ROWS = 20
_SCAN_ROWS = 2**20
_TOTAL = re.compile(r"((grand|overall) )?(totals?|totale|sum|summe|gesamt\w*|average|avg|mean|median|count)\b")
_SUBTOTAL = r"(?i)^\s*(sub[ -]?total|grand total)\b"


def transpose_rows(rows: Iterable[Row], width: int, first_line: int) -> list[pa.ChunkedArray]:
    """`rows` as `width` columns of text, with short rows padded.

    A row with more cells raises RowError, which numbers the rows from `first_line`.
    """
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    long_lines: list[int] = []
    rows = iter(rows)
    while batch := list(islice(rows, 1 + 200_000 // width)):
        long_lines += [
            first_line + index for index, row in enumerate(batch) if len(row) > width and get_row_width(row) > width
        ]
        first_line += len(batch)
        for column, cells in zip(chunks, zip_longest([""] * width, *batch), strict=False):
            column.append(pa.array([cell or None for cell in cells[1:]], pa.string()))
    if long_lines:
        advice = "A cell that holds the separator, such as a decimal comma, must be in quotes."
        examples = [f"row {line}" for line in long_lines[:MAX_EXAMPLE_ROWS]]
        raise RowError(f"There are more cells than the header's {width}", len(long_lines), examples, advice)
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def build_sheet_table(header: Header, batches: Iterable[Sequence[pa.ChunkedArray]], spool: Spool) -> Table:
    """The table of the rows below `header`, whose columns come in `batches`. Diagnostics list any skipped rows."""
    row_filter = _RowFilter(header)
    body = spool.store_batches(map(row_filter.filter_batch, batches))
    headers = {str(index): name for index, name in enumerate(header.names) if index in row_filter.filled_indices}
    rows = _MarginFinder(body, list(headers), row_filter.decimal_marks).find_data_rows()
    for start, stop in ((0, rows.start), (rows.stop, body.row_count)):
        if start < stop:
            row_filter.record_skipped("footer", np.asarray(body.read_cells(LINE_COLUMN, start, stop)))
    table = FileTable(body, headers, rows)
    table.decimal_marks, table.diagnostics = row_filter.decimal_marks, row_filter.list_notes()
    if header.is_numbered:
        table.diagnostics.append(create_note("data.no_header", column_count=len(header.names)))
    return table


class _RowFilter:
    """Drops the empty rows, subtotals and repeats of `header` from consecutive batches, and numbers the others."""

    def __init__(self, header: Header) -> None:
        self.decimal_marks = ""
        self.filled_indices = {index for index, name in enumerate(header.names) if name.strip()}  # Named, or not empty.
        self._header, self._line_count = header, header.row_count
        self._skipped_counts: Counter[str] = Counter()
        self._first_skipped: dict[str, list[int]] = {}
        self.record_skipped("title", np.array(header.title_lines))

    def filter_batch(self, columns: Sequence[pa.ChunkedArray]) -> pa.Table:
        self.filled_indices |= {
            index for index, cells in enumerate(columns) if index not in self.filled_indices and _has_values(cells)
        }
        filled = [columns[index] for index in sorted(self.filled_indices)]
        if self._line_count == self._header.row_count:
            self.decimal_marks = "".join({detect_decimal_mark(cells[:200]) for cells in filled[:50]})
        lines = np.arange(len(columns[0])) + self._line_count + 1
        self._line_count += len(lines)

        keep = np.ones(len(lines), bool)
        keep[_find_equal_rows(filled, [""] * len(filled))] = False
        skipped = {} if self._header.is_numbered else {"repeated_header": _find_equal_rows(columns, self._header.names)}
        skipped["subtotal"] = np.flatnonzero(match_pattern(filled[0].fill_null(""), _SUBTOTAL))
        for reason, rows in skipped.items():
            keep[rows] = False
            self.record_skipped(reason, lines[rows])
        batch = pa.table([*columns, lines], [*map(str, range(len(columns))), LINE_COLUMN])
        return batch if keep.all() else batch.filter(keep)

    def record_skipped(self, reason: str, lines: Ints) -> None:
        if len(lines):
            self._skipped_counts[reason] += len(lines)
            first_lines = self._first_skipped.setdefault(reason, [])
            first_lines += lines[: MAX_EXAMPLE_ROWS - len(first_lines)].tolist()

    def list_notes(self) -> list[Diagnostic]:
        return [
            create_note("data.skipped_rows", reason=reason, row_count=count, first_rows=self._first_skipped[reason])
            for reason, count in self._skipped_counts.items()
        ]


class _MarginFinder:
    """Finds totals and footnotes below the data in the `columns` of `body`, and totals or units directly above them."""

    def __init__(self, body: Table, columns: list[str], decimal_marks: str) -> None:
        self._body, self._columns, self._decimal_marks = body, columns, decimal_marks

    def find_data_rows(self) -> range:
        row_count = stop = self._body.row_count
        while stop > max(1, row_count - _MAX_FOOTER_ROWS) and self._is_remark(stop - 1, footnote=True):
            stop -= 1
        if stop > 3 and self._is_sum(stop - 1):
            stop -= 1
        return range(int(stop > 1 and (self._is_remark(0, footnote=False) or self._starts_with_units())), stop)

    def _read_row(self, row: int) -> list[str]:
        return [to_arrow(self._body.read_cells(column, row, row + 1))[0].as_py() or "" for column in self._columns]

    def _scan_column(self, column: str, stop: int) -> Iterator[pa.ChunkedArray]:
        for start in range(0, stop, _SCAN_ROWS):
            yield self._body.read_cells(column, start, min(start + _SCAN_ROWS, stop))

    def _is_remark(self, row: int, footnote: bool) -> bool:
        """Whether `row` opens with a word such as "Total", or is one phrase; and no other row has that text."""
        cells, width = zip(self._columns, self._read_row(row), strict=True), len(self._columns)
        filled = [(column, text) for column, cell in cells if (text := cell.strip().lower())]
        if not any(re.search(r"\w", text) for _, text in filled):  # Only dashes or other marks.
            return True
        column, text = filled[0]
        total = _TOTAL.match(text)
        # "Total Recall" is a film: more words make a total only in a row with gaps.
        is_total = total and (len(filled) < width or not re.search(r"\w", text[total.end() :]))
        is_phrase = footnote and len(filled) == 1 < width and re.search(r"[^\W\d]{3}.*\s|\s.*[^\W\d]{3}", text)
        chunks = self._scan_column(column, self._body.row_count)
        return bool(is_total or is_phrase) and (
            sum(pc.sum(pc.equal(trim_and_lower(chunk), text)).as_py() for chunk in chunks) == 1
        )

    def _starts_with_units(self) -> bool:
        """Whether the first row has no value at all, but text such as "$" or "ms" over one."""
        cells = self._read_row(0)
        if any(re.search(r"\d", cell) or (VALUE_PATTERN.match(cell) and re.search(r"\w", cell)) for cell in cells):
            return False
        pairs = zip(cells, self._read_row(1), strict=True)
        return any(cell.strip().lower() not in MISSING_VALUES and re.match(r"\W*\d", value) for cell, value in pairs)

    def _is_sum(self, row: int) -> bool:
        """Whether `row` holds the sums of the rows above: in all its numbers, or in one if it has gaps."""
        last = pa.chunked_array([[cell or None for cell in self._read_row(row)]], pa.string())
        totals = parse_numbers(last, self._decimal_marks).values
        matches = []
        for index in np.flatnonzero(np.isfinite(totals) & (totals != 0)).tolist():
            matches.append(self._sums_to(self._columns[index], row, totals[index]))
            if not matches[-1] and not last.null_count:
                return False
        return any(matches)

    def _sums_to(self, column: str, stop: int, total: float) -> bool:
        first = parse_numbers(self._body.read_cells(column, 0, min(stop, 1000)), self._decimal_marks).values
        # A sum exceeds every term, so the first rows usually rule it out without a full scan.
        if abs(total) <= np.abs(first).max(initial=0, where=np.isfinite(first)):
            return False
        term_count, term_sum = 0, 0.0
        for chunk in self._scan_column(column, stop):
            values = parse_numbers(chunk, self._decimal_marks).values
            terms = values[np.isfinite(values) & (values != 0)]
            term_count, term_sum = term_count + len(terms), term_sum + terms.sum()
        return term_count >= 3 and bool(np.isclose(term_sum, total, rtol=1e-3))


def _has_values(cells: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.not_equal(trim_and_lower(cells), "")).as_py())


def _find_equal_rows(columns: Sequence[pa.ChunkedArray], row: Row) -> Ints:
    """The indices of the rows that equal `row`. Each column is compared only where all before it matched."""
    rows = None
    for cells, expected in zip(columns, row, strict=True):
        trimmed = pc.utf8_trim(cells if rows is None else cells.take(rows), " \t\xa0\ufeff\x1a").fill_null("")
        same = np.asarray(pc.equal(trimmed, expected.strip()))
        rows = np.flatnonzero(same) if rows is None else rows[same]
        if not len(rows):
            break
    return np.asarray(rows)
