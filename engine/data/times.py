"""Parse dates and times. A column has one order of day and month, and an inferred order is always reported."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from slatelab.engine.arrays import Array, Bools, Floats
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data.numbers import (
    MISSING_VALUES,
    ParsedColumn,
    cast_to_floats,
    is_in,
    is_numeric,
    mark_invalid,
    match_pattern,
    parse_numbers,
    trim_and_lower,
)
from slatelab.engine.data.tables import Cells, factorize_text, to_arrow, to_text

TIME_TYPE = "datetime64[us]"
MAX_DAY_NUMBER = 10_000  # A larger number encodes a date or a timestamp, and does not count days.
NO_DATE = np.datetime64("1970-01-01")  # The day of a time that is given without one.
_MICROSECONDS_PER_DAY = 86_400e6
_ONLY_DAY_FIRST = r"^(1[3-9]|[23]\d)[./-]\d\d?[./-]\d\d"
_ONLY_MONTH_FIRST = r"^\d\d?[./-](1[3-9]|[23]\d)[./-]\d\d"
_MILLISECOND_TIME = r"^\s*((?:199|20\d)\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d{3})\s*$"
_MAX_FORMATS = 8
_NOT_A_TIME = ("is not a date or time", "Write times as 2026-03-31 14:05:00, or as Unix seconds.")
# Numbers are Unix times if they lie between 1990 and 2100 in seconds, milli-, micro- or nanoseconds.
_MICROSECONDS_PER_UNIT = (1e6, 1e3, 1, 1e-3)
_MIN_UNIX_TIME, _MAX_UNIX_TIME = 7305 * _MICROSECONDS_PER_DAY, 47482 * _MICROSECONDS_PER_DAY


def is_temporal(cells: Cells) -> bool:
    """Whether `cells` have a date or timestamp type."""
    return not isinstance(cells, np.ndarray) and (pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def try_read_times(cells: Cells) -> Array | None:
    """The values of `cells` as TIME_TYPE, or None if they depend on the format of the rest of the column."""
    if is_temporal(cells):
        return np.asarray(to_arrow(cells).cast(pa.timestamp("us"), safe=False))
    if (times := _try_read_millisecond_times(cells)) is not None:
        return times
    if is_numeric(cells):
        parsed = _parse_numeric_times(cast_to_floats(cells))
        return parsed.values if parsed.invalid is None else None
    text = to_text(to_arrow(cells))
    for iso in (pa.timestamp("us"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            text[:10].cast(iso)  # Arrow would scan every cell before it raised.
            return try_read_times(text.cast(iso))
    return None


def parse_times(cells: Cells, decimal_marks: str = "") -> ParsedColumn:
    """Parse a whole column of `cells` to TIME_TYPE, in UTC if zoned. `decimal_marks` is as in `parse_numbers`."""
    if (values := try_read_times(cells)) is not None:
        return ParsedColumn(values)
    if np.isfinite(parse_numbers(cells[:100], decimal_marks).values).mean() > 0.5:
        numbers = parse_numbers(cells, decimal_marks)
        return _parse_numeric_times(
            np.where(numbers.invalid, 0, numbers.values) if numbers.invalid is not None else numbers.values
        )
    rows, distinct = factorize_text(to_text(to_arrow(cells)))
    return _parse_text_times(distinct).take_rows(rows)


def _try_read_millisecond_times(cells: Cells) -> Array | None:
    """Times such as 20260331140500123, if all of `cells` are. A float would round their last digit."""
    if not len(cells) or not match_pattern(to_text(to_arrow(cells[:1])).fill_null(""), _MILLISECOND_TIME)[0]:
        return None
    text = pc.utf8_trim_whitespace(to_text(to_arrow(cells)))
    if not match_pattern(text.drop_null(), _MILLISECOND_TIME).all():
        return None
    with suppress(pa.ArrowInvalid):
        return np.asarray(
            pc.replace_substring_regex(text, _MILLISECOND_TIME, r"\1-\2-\3 \4:\5:\6.\7").cast(pa.timestamp("us"))
        )
    return None


def _parse_numeric_times(numbers: Floats) -> ParsedColumn:
    """Unix times, spreadsheet serial dates and compact dates, which their ranges tell apart."""
    values = np.full(len(numbers), "NaT", TIME_TYPE)
    for unit in _MICROSECONDS_PER_UNIT:
        unix = (numbers >= _MIN_UNIX_TIME / unit) & (numbers <= _MAX_UNIX_TIME / unit)
        values[unix] = np.round(numbers[unix] * unit).astype(TIME_TYPE)
    serial = (numbers >= 40_000) & (numbers <= 50_000)  # A spreadsheet's count of days, from 2009 to 2036.
    values[serial] = np.round((numbers[serial] - 25_569) * 86_400).astype("datetime64[s]")
    for clock_digits in (0, 2, 4, 6):
        if (compact := (numbers >= 1990_01_01 * 10**clock_digits) & (numbers <= 2100_01_01 * 10**clock_digits)).any():
            times = _parse_compact_dates(numbers[compact], clock_digits)
            # 2026030100 is also a Unix time, in 2034. Few Unix times are also a valid date and hour.
            if np.isnat(values[compact]).all() or np.isnat(times).mean() < 0.5:
                values[compact] = times
    if (compact := (numbers >= 1990_01_01e9) & (numbers <= 2100_01_01e9)).any():  # To within the float's 4 ms.
        seconds, milliseconds = np.divmod(numbers[compact].astype(np.int64) - 1, 1000)
        seconds, milliseconds = np.where(milliseconds == 999, (seconds + 1, 0 * seconds), (seconds, milliseconds + 1))
        values[compact] = _parse_compact_dates(seconds, 6) + milliseconds.astype("timedelta64[ms]")
    return mark_invalid(values, ~np.isnan(numbers) & np.isnat(values), *_NOT_A_TIME)


def _parse_compact_dates(numbers: Floats, clock_digits: int) -> Array:
    """20260331, or that followed by the hour, the minute and the second."""
    rows, distinct = pd.factorize(numbers)
    return _parse_format(pd.Series([f"{number:.15g}" for number in distinct]), "%Y%m%d%H%M%S"[: 6 + clock_digits])[rows]


def _parse_text_times(text: pa.Array) -> ParsedColumn:
    blank = is_in(trim_and_lower(text), MISSING_VALUES)
    text = pc.utf8_trim_whitespace(text)
    day_first, month_first = (match_pattern(text, pattern).sum() for pattern in (_ONLY_DAY_FIRST, _ONLY_MONTH_FIRST))
    # With dots the default is day first. With slashes or hyphens, only an unambiguous date decides.
    ambiguous = match_pattern(text, r"^\d\d?[/-]\d\d?[/-]\d\d") & (day_first + month_first == 0)
    values = _parse_mixed_formats(_normalize_dates(text, bool(day_first >= month_first)), ~blank)
    if (invalid := np.isnat(values) & ~blank).any() or not ambiguous.any():
        return mark_invalid(values, invalid, *_NOT_A_TIME)
    interpretations = {"month": _parse_mixed_formats(_normalize_dates(text, False), ~blank), "day": values}
    differs = ambiguous & (interpretations["month"] != values)
    for first_field, times in interpretations.items():
        if differs.any() and _is_consecutive(times[~blank]):
            date_range = list(dict.fromkeys(np.datetime_as_string(np.sort(times[~blank])[[0, -1]], "D").tolist()))
            return ParsedColumn(
                times, diagnostic=create_note("data.date_order", first_field=first_field, date_range=date_range)
            )
    return mark_invalid(values, differs, "could have the day or the month first", "Write dates as 2026-03-31.")


def _is_consecutive(times: Array) -> bool:
    """Whether `times` fall on one day, or are events on consecutive days. Swapped, they would be one day a month."""
    days = np.unique(times.astype("datetime64[D]"))
    return len(days) == 1 or (
        len(np.unique(times)) > len(days) and bool((np.diff(days) == np.timedelta64(1, "D")).all())
    )


def _normalize_dates(text: pa.Array, day_first: bool) -> pa.Array:
    """`text` with four-digit years, and with numeric dates reordered to start with the year."""
    steps = [
        (r"\p{Zs}{2,}|[\xa0\x{202f}]", " "),
        (r"^(\d\d?:\d\d)", rf"{NO_DATE} \1"),
        (r"^(\d\d?[./ -](?:\d\d?|\pL{3})[./ -])(\d\d(?:$|[ T,]))", r"\120\2"),
        (r"^(\d\d?)[./-](\d\d?)[./-](\d{4})", r"\3-\2-\1" if day_first else r"\3-\1-\2"),
    ]
    for pattern, replacement in steps:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _parse_mixed_formats(text: pa.Array, pending: Bools) -> Array:
    """Parse the `pending` cells as ISO 8601, and then repeatedly in the format of the first unparsed cell."""
    cells = text.to_pandas()
    values = np.full(len(cells), "NaT", TIME_TYPE)
    pending = pending & match_pattern(text, r"\d\D+\d")  # Leaves out "now", "May" and a bare year.
    values[pending] = _parse_format(cells[pending], "ISO8601")
    for _ in range(_MAX_FORMATS):
        unparsed = np.flatnonzero(pending & np.isnat(values))
        if not len(unparsed):
            break
        time_format = _guess_format(cells.iloc[unparsed[0]][:100])
        pending[unparsed[0]] = False
        if "%Y" in time_format and not re.match(r"%Y.%d", time_format):
            values[unparsed] = _parse_format(cells.iloc[unparsed], time_format)
    return values


def _guess_format(cell: str) -> str:
    """pandas's guess at a format, which needs help with a 12-hour clock."""
    clock = re.search(r"( ?)[ap]m$", cell, re.IGNORECASE)
    with warnings.catch_warnings(action="ignore"):
        time_format = guess_datetime_format(cell[: clock.start()] if clock else cell) or ""
    return f"{time_format.replace('%H', '%I')}{clock[1]}%p" if clock and time_format else time_format


def _parse_format(cells: pd.Series[str], time_format: str) -> Array:
    times = pd.to_datetime(cells, format=time_format, errors="coerce", utc=True)
    return times.dt.tz_localize(None).to_numpy(TIME_TYPE)


def to_days(times: Array) -> Floats:
    """`times` in days since 1970, and NaN for NaT."""
    return np.asarray((times - NO_DATE) / np.timedelta64(1, "D"))
