"""Parse CSV and TSV block by block: with Arrow where every line is one full row, and otherwise with `csv`."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

import pyarrow as pa
import pyarrow.csv

from slatelab.engine.data.formats.headers import HEAD_ROWS, Header, Row, find_header, lacks_header, read_header
from slatelab.engine.data.formats.sheets import build_sheet_table, transpose_rows
from slatelab.engine.data.formats.text_blocks import count_lines
from slatelab.engine.data.spool import Spool
from slatelab.engine.data.tables import Table
from slatelab.scenarios.errors import InputError

_QUOTED_CELL = re.compile(r' *"(?:[^"]|"")*+"')
_NUMBER = re.compile(r"\s*-?\d[\d.,]*\s*")
_MAX_QUOTED_ROWS = 10  # So many lines that look like rows are not the text of one cell.
_MAX_LINE_BYTES = 2**23


def read_delimited(blocks: Iterator[bytes], spool: Spool, expects_no_header: bool) -> Table:
    """Parse the `blocks` of whole lines into `spool`. `expects_no_header` is as in `lacks_header`."""
    first = next(blocks)
    delimiter, header = _detect_layout(first, expects_no_header)
    return build_sheet_table(header, _iterate_batches(chain([first], blocks), delimiter, header), spool)


def _detect_layout(block: bytes, expects_no_header: bool) -> tuple[str, Header]:
    heads = {delimiter: _read_head(block, delimiter) for delimiter in "\t;,|"}
    if block.strip() and not any(heads.values()):
        raise InputError("Row 1 has a quote that is not closed, or a huge cell.")
    # Decimal commas also split lines evenly, so the comma comes last.
    even = (delimiter for delimiter in "\t;|," if _has_even_width(heads[delimiter]))
    if (delimiter := next(even, None)) and lacks_header(heads[delimiter], expects_no_header):
        return delimiter, Header.create_numbered(heads[delimiter])
    delimiter = max(filter(heads.get, heads), key=lambda each: find_header(heads[each])[0], default=",")
    return delimiter, read_header(heads[delimiter])


def _read_head(block: bytes, delimiter: str) -> list[Row]:
    head: list[Row] = []
    with suppress(csv.Error):  # Under the wrong `delimiter`, a long line is one huge cell.
        for row in islice(csv.reader(_split_lines(block), delimiter=delimiter, skipinitialspace=True), HEAD_ROWS):
            head.append(row)
    return head


def _has_even_width(head: list[Row]) -> bool:
    widths = {len(row) for row in head if row}
    return len(widths) == 1 and widths != {1}


def _split_lines(block: bytes) -> Iterable[str]:
    return io.TextIOWrapper(io.BytesIO(block), "utf-8", errors="replace", newline="")


def _iterate_batches(blocks: Iterator[bytes], delimiter: str, header: Header) -> Iterator[list[pa.ChunkedArray]]:
    """The columns of the rows below `header`, in batches."""
    width, row_count, skip_count = len(header.names), 0, header.row_count
    for block in blocks:
        if (columns := _try_read_with_arrow(block, delimiter, width, skip_count)) is None:
            records = _RecordReader(block, blocks, delimiter, width, row_count)
            columns = transpose_rows(islice(records, skip_count, None), width, row_count + skip_count + 1)
        yield columns
        row_count, skip_count = row_count + skip_count + len(columns[0]), 0


def _try_read_with_arrow(block: bytes, delimiter: str, width: int, skip_count: int) -> list[pa.ChunkedArray] | None:
    """Arrow's fast parser, for a `block` in which each line is one row of `width` cells; otherwise None."""
    names = [str(position) for position in range(width)]
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(block),
            pa.csv.ReadOptions(column_names=names, skip_rows=skip_count, block_size=_MAX_LINE_BYTES),
            pa.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        return None
    # A quote that never closes would swallow lines, and Arrow takes a quote after a space for text.
    if skip_count + len(table) != count_lines(block) or (b'"' in block and f'{delimiter} "'.encode() in block):
        return None
    ends_inside_quotes = len(table) and (table.columns[-1][-1].as_py() or "").endswith("\n")
    return None if ends_inside_quotes else table.columns


class _RecordReader:
    """The records of `block`, and of as many `next_blocks` as it takes to end on a record's last line.

    Args:
        width: The number of cells in the header.
        row_count: The number of records before `block`.
    """

    def __init__(self, block: bytes, next_blocks: Iterator[bytes], delimiter: str, width: int, row_count: int) -> None:
        self._block, self._next_blocks = block, next_blocks
        self._delimiter, self._width, self._row_count = delimiter, width, row_count
        self._record_lines: list[str] = []  # The lines that the current record has consumed.

    def __iter__(self) -> Iterator[list[str]]:
        try:
            for record in csv.reader(self._feed_lines(), delimiter=self._delimiter, skipinitialspace=True, strict=True):
                if len(self._record_lines) > 2 and self._has_swallowed_rows():
                    raise csv.Error(f"it runs over {len(self._record_lines):,} lines that look like rows")
                self._row_count += 1
                self._record_lines.clear()
                yield record
        except csv.Error as error:
            raise InputError(
                f"Row {self._row_count + 1} has a quote that is not closed, or a huge cell ({error})."
            ) from None

    def _feed_lines(self) -> Iterator[str]:
        lines = deque(_split_lines(self._block))
        while lines:
            line = lines.popleft()
            is_suspect = self._delimiter == "\t" and '"' in line and not self._record_lines and self._is_row(line)
            if is_suspect and not lines:
                lines.extend(_split_lines(next(self._next_blocks, b"")))
            self._record_lines.append(line)
            # Many TSV writers never quote. A line break inside quotes would leave one of two lines short.
            yield _escape_stray_quotes(line) if is_suspect and (not lines or self._is_row(lines[0])) else line
            if self._record_lines and not lines:
                lines.extend(_split_lines(next(self._next_blocks, b"")))

    def _is_row(self, line: str) -> bool:
        """Whether `line`, split without regard to quotes, has the header's width and a number."""
        cells = line.split(self._delimiter)
        return len(cells) == self._width and any(map(_NUMBER.fullmatch, cells))

    def _has_swallowed_rows(self) -> bool:
        return sum(map(self._is_row, self._record_lines)) >= min(len(self._record_lines), _MAX_QUOTED_ROWS)


def _escape_stray_quotes(line: str) -> str:
    """The tab-separated `line`, with each quote that does not enclose a whole cell escaped, so that it stays text."""
    cells = line.rstrip("\r\n").split("\t")
    quoted = (cell if _QUOTED_CELL.fullmatch(cell) else '"' + cell.replace('"', '""') + '"' for cell in cells)
    return "\t".join(quoted) + "\n"
