"""Read the largest visible sheet of an xlsx or xls workbook."""

import io
import re
import zipfile
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data.constraints import (
    FORMATS,
    MAX_SHEET_CELLS,
    MAX_TEXT_BYTES,
    PARQUET_ADVICE,
    EmptyFileError,
    check_size,
)
from slatelab.engine.data.formats.headers import HEAD_ROWS, Header, lacks_header, read_header
from slatelab.engine.data.formats.sheets import build_sheet_table, transpose_rows
from slatelab.engine.data.spool import Spool
from slatelab.engine.data.tables import Table
from slatelab.scenarios.errors import InputError

_MIN_ROUNDED_IDS = 5  # One in ten exact ids ends in 0 too.


def read_workbook(data: bytes, spool: Spool, expects_no_header: bool) -> Table:
    """Parse the workbook `data` into `spool`. `expects_no_header` is as in `lacks_header`."""
    try:
        if data.startswith(b"PK"):
            _check_workbook_size(zipfile.ZipFile(io.BytesIO(data)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        hidden = [sheet.name for sheet in book.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible]
        visible = (name for name in book.sheet_names if name not in hidden)
        sheets = [sheet for name in visible if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height]
    except InputError:
        raise
    except CalamineError, zipfile.BadZipFile, ValueError, RuntimeError:
        raise InputError(
            f"This is a nested or damaged zip archive, or a damaged or locked workbook. A log is {FORMATS}."
        ) from None
    if not sheets:
        raise InputError("Only hidden sheets hold anything. Unhide the one to read.") if hidden else EmptyFileError
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    rows = (
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in sheet.iter_rows()
    )
    head = list(islice(rows, HEAD_ROWS))
    header = Header.create_numbered(head) if lacks_header(head, expects_no_header) else read_header(head)
    columns = transpose_rows(chain(head[header.row_count :], rows), len(header.names), header.row_count + 1)
    table = build_sheet_table(header, [list(map(_expose_rounding, columns))], spool)
    if others := [other.name for other in sheets if other is not sheet]:
        table.diagnostics.append(create_note("data.largest_sheet", sheet=sheet.name, other_sheets=others))
    if hidden:
        table.diagnostics.append(create_note("data.hidden_sheets", sheet=sheet.name, hidden_sheets=hidden))
    return table


def _expose_rounding(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Excel keeps 15 digits. If all 16-digit `cells` end in 0, they get an exponent, which marks ids as rounded."""
    long_numbers = cells.filter(pc.match_substring_regex(cells, r"^[1-9]\d{15}$"))
    if len(long_numbers) < _MIN_ROUNDED_IDS or not pc.all(pc.ends_with(long_numbers, "0")).as_py():
        return cells
    return pc.replace_substring_regex(cells, r"^([1-9])(\d{14})0$", r"\1.\2e+15")


def _check_workbook_size(archive: zipfile.ZipFile) -> None:
    """Check the limits before parsing, since a sheet takes memory for every cell of its range, empty or not."""
    check_size(sum(part.file_size for part in archive.infolist()), MAX_TEXT_BYTES, "bytes, unpacked", PARQUET_ADVICE)
    cells = 0
    for name in archive.namelist():
        with archive.open(name) as part:
            if corner := re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', part.read(4096)):
                width = sum((letter - 64) * 26**position for position, letter in enumerate(reversed(corner[1])))
                cells += width * int(corner[2])
    check_size(cells, MAX_SHEET_CELLS, "cells in a workbook", "Save the sheet as CSV.")
