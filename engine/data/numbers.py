"""Parse numbers in the notations of spreadsheets and locales: 0,25 and 25%, $1,200.50 and (3.5), TRUE and no."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatelab.engine.arrays import Array, Bools, Floats, Ints
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data.tables import Cells, factorize_text, to_arrow, to_text

MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", "-", "–", "—")
_TRUE = ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "ja", "oui")
_FALSE = ("false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non")
_CURRENCY = r"(?:us|r|a|c)?\p{Sc}|usd|eur|gbp|chf"
_CURRENCY_SYMBOLS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£"}
_DECORATIONS = rf"^'|{_CURRENCY}|[\p{{Zs}}\t]*%$"
_THOUSANDS_SPACE = r"(\d)[\p{Zs}'’](\d{3})"
_WITH_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)(e[+-]?\d+)?$"  # 12,34,567 is Indian.
_WITH_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)(e[+-]?\d+)?$"


class ParsedColumn(NamedTuple):
    """The values of a column, and the cells that could not be parsed."""

    values: Array  # NaN or NaT where a cell is empty or unreadable.
    invalid: Bools | None = None  # The unreadable or ambiguous cells, or None if there are none.
    problem: str = ""  # Completes the error "Column 'x' ...".
    advice: str = ""
    diagnostic: Diagnostic | None = None  # A decision to report. The caller adds the parameter `column`.

    def take_rows(self, rows: Ints | slice) -> ParsedColumn:
        """The selected `rows`, with the same problem, advice and diagnostic."""
        return ParsedColumn(self.values[rows], None if self.invalid is None else self.invalid[rows], *self[2:])


def mark_invalid(values: Array, invalid: Bools, problem: str, advice: str = "") -> ParsedColumn:
    """`values` with the mask `invalid`, if any is set. `problem` and `advice` are for the error message."""
    return ParsedColumn(values, invalid if invalid.any() else None, problem, advice)


def is_numeric(cells: Cells) -> bool:
    """Whether `cells` have a numeric or boolean type."""
    if isinstance(cells, np.ndarray):
        return True
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(is_kind(cells.type) for is_kind in kinds)


def cast_to_floats(cells: Cells) -> Floats:
    """`cells` as contiguous float64, with NaN for nulls. Text that is not a plain number raises ArrowInvalid."""
    if not isinstance(cells, np.ndarray):
        cells = cells.cast(pa.float64(), safe=False).to_numpy()
    return np.ascontiguousarray(cells, dtype=np.float64)


def try_read_numbers(cells: Cells) -> Array | None:
    """The values of `cells`, or None if they depend on the notation of the rest of the column."""
    return cast_to_floats(cells) if is_numeric(cells) else None


def parse_numbers(cells: Cells, decimal_marks: str = "") -> ParsedColumn:
    """Parse a whole column of `cells`.

    `decimal_marks` holds the marks that the file's columns use. If it is one mark, that disambiguates cells such as
    1,234.
    """
    if is_numeric(cells):
        return ParsedColumn(cast_to_floats(cells))
    text = to_text(to_arrow(cells))
    # Most columns are plain numbers, which Arrow reads far faster than the patterns below.
    with suppress(pa.ArrowInvalid):
        if "," not in decimal_marks or detect_decimal_mark(text[:200]) == ".":
            return ParsedColumn(cast_to_floats(text))
        if not pc.any(pc.match_substring(text, ".")).as_py():
            return ParsedColumn(cast_to_floats(pc.replace_substring(text, ",", ".")))
    rows, distinct = factorize_text(text)
    return _parse_distinct(distinct, decimal_marks).take_rows(rows)


def detect_decimal_mark(text: pa.Array) -> str:
    """The decimal mark of most unambiguous cells of `text`, or the empty string if there are none."""
    point, comma = _match_notations(_strip_formatting(trim_and_lower(text)))
    return "" if (point == comma).all() else "." if point.sum() >= comma.sum() else ","


def trim_and_lower(text: pa.Array) -> pa.Array:
    """`text` in lower case without surrounding whitespace, and with nulls as empty strings."""
    return pc.utf8_lower(pc.utf8_trim_whitespace(text.fill_null("")))


def is_in(text: pa.Array, words: tuple[str, ...]) -> Bools:
    """The mask of the cells of `text` that equal one of `words`."""
    return np.asarray(pc.is_in(text, pa.array(words, text.type)))


def match_pattern(text: pa.Array, pattern: str) -> Bools:
    """The mask of the cells of `text` that contain a match of the RE2 `pattern`."""
    return np.asarray(pc.match_substring_regex(text, pattern))


def _parse_distinct(text: pa.Array, decimal_marks: str) -> ParsedColumn:
    text = trim_and_lower(pc.utf8_normalize(text, "NFKC"))
    stripped = _strip_formatting(text)
    point, comma = _match_notations(stripped)
    only_point, only_comma = point & ~comma, comma & ~point
    ambiguous = point & comma & match_pattern(stripped, "[.,]")  # Such as 1,234. The other cells must decide.
    mark = "," if only_comma.any() else "." if only_point.any() else decimal_marks
    with_comma = only_comma | (ambiguous & (mark == ","))
    digits = pc.if_else(
        with_comma,
        pc.replace_substring(pc.replace_substring(stripped, ".", ""), ",", "."),
        pc.replace_substring(stripped, ",", ""),
    )
    values = np.array(pc.if_else(point | comma, digits, None).cast(pa.float64()))
    values[np.asarray(pc.ends_with(text, "%"))] /= 100
    values[is_in(text, _TRUE)] = 1
    values[is_in(text, _FALSE)] = 0
    if (invalid := np.isnan(values) & ~is_in(text, MISSING_VALUES)).any():
        return ParsedColumn(values, invalid, "is not a number")
    if (mismatched := _find_currency_mismatches(text, values)).any():
        return ParsedColumn(
            values, mismatched, "has another currency than its first amount", "Convert all to one currency."
        )
    if only_point.any() and only_comma.any() and ambiguous.any():
        minority = min(only_comma, only_point, key=np.count_nonzero)
        return ParsedColumn(
            values, minority, "has a different decimal mark from its other rows", "Use one mark throughout."
        )
    unresolved = ambiguous & (len(mark) != 1) & match_pattern(stripped, "[.,]" if mark else ",")
    advice = "The mark could set off decimals or thousands: save the file with decimal points and no other mark."
    return mark_invalid(values, unresolved, "can be read in two ways", advice)


def _find_currency_mismatches(text: pa.Array, values: Floats) -> Bools:
    extracted = pc.extract_regex(text, f"(?P<sign>{_CURRENCY})")
    symbols = pc.struct_field(extracted, "sign").to_pandas().replace(_CURRENCY_SYMBOLS)[values != 0].dropna()
    mismatched = np.zeros(len(values), bool)
    mismatched[symbols.index] = symbols.factorize()[0] > 0
    return mismatched


def _strip_formatting(text: pa.Array) -> pa.Array:
    """`text` without currency, percent sign or thousands spaces, and with a leading ASCII minus if negative."""
    steps = [(_DECORATIONS, ""), (_THOUSANDS_SPACE, r"\1\2"), (_THOUSANDS_SPACE, r"\1\2"), (r"^[−–-]\p{Zs}*", "-")]
    for pattern, replacement in steps:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2")


def _match_notations(stripped: pa.Array) -> tuple[Bools, Bools]:
    """The masks of the cells that are valid with a decimal point, and with a decimal comma."""
    return match_pattern(stripped, _WITH_POINT), match_pattern(stripped, _WITH_COMMA)
