"""Setting values as text: parsing of typed numbers and lists, formatting and rounding."""

import re
from decimal import ROUND_HALF_EVEN, Context, Decimal

from slatelab.scenarios.errors import InputError, quote_value

_THOUSANDS_SEPARATOR = r"(?<=\d),(?=\d{3}(?!\d))"
_DECIMAL = r"[+-]?(?:\d+\.?\d*|\.\d+)"
_PASTED_NUMBER = r"[-−]?\$?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?%?"
_EXPLICIT_DELIMITER = r"\$|,\s|;"  # If present, a bare comma before three digits separates thousands.
_UNAMBIGUOUS_THOUSANDS = r"(?<=\d),(?=0\d\d(?!\d))"  # A group such as 000 cannot be a separate value.
_AMBIGUOUS_THOUSANDS = r"(?<![\d.])(?!0,)\d{1,3},[1-9]\d\d(?!\d)"


def parse_list(text: str) -> list[str]:
    """The entries of a `text` such as `a,b`, `100,200`, `[1, 2]` or `$1,500, $2,500`. Ambiguity raises InputError.

    Cells that were pasted from a spreadsheet are separated by line breaks or tabs. A field of one line turns those into
    spaces, which therefore separate numbers too.
    """
    if re.search(r"[\n\t]", text.strip()) and not re.search(r",\s|[;\[]", text):
        return [cell.strip() for cell in re.split(r"[\n\t]", text) if cell.strip()]
    if re.fullmatch(rf"({_PASTED_NUMBER} +)+{_PASTED_NUMBER}", text.strip()):
        if re.search(r" 0\d", text):
            raise _create_ambiguity_error(text, "space")
        return text.split()
    if re.fullmatch(r"[][\d$%.,;\s]+", text):
        if re.search(_EXPLICIT_DELIMITER, text):
            text = re.sub(_THOUSANDS_SEPARATOR, "", text).replace(";", ",")
        elif re.search(_UNAMBIGUOUS_THOUSANDS, text):
            if re.search(_AMBIGUOUS_THOUSANDS, text):
                raise _create_ambiguity_error(text)
            text = re.sub(_UNAMBIGUOUS_THOUSANDS, "", text)
    return [part.strip() for part in text.strip("[]").split(",") if part.strip()]


def parse_sweep(text: str) -> list[str]:
    """As `parse_list`. Sweep values are usually sorted, so an unsorted `text` such as 1,500,2,500 is ambiguous."""
    entries = parse_list(text)
    digits_and_commas = re.sub(r"(?<=\d) (?=\d)", ",", text.strip("[] "))
    if re.fullmatch(r"\d+(,\d+)+", digits_and_commas) and re.search(_AMBIGUOUS_THOUSANDS, digits_and_commas):
        values = [float(entry) for entry in entries]
        if re.fullmatch(r"\d,\d{3}", digits_and_commas) or values not in (sorted(values), sorted(values, reverse=True)):
            raise _create_ambiguity_error(text, "comma" if "," in text else "space")
    return entries


def _create_ambiguity_error(text: str, separator: str = "comma") -> InputError:
    return InputError(
        f"In {quote_value(text)}, a {separator} could mark thousands or set values apart. "
        "Write the values as in 500, 1500, 2500: with a space after each comma, and no thousands marks."
    )


def format_typed(value: object, is_percent: bool = False) -> str:
    """The initial text of an input field for `value`, which loses no digit. With `is_percent`, 0.3 is "30"."""
    if isinstance(value, str):
        return value.removesuffix("%") if is_percent else value
    return f"{Decimal(str(value)).scaleb(2):f}" if is_percent else str(value).removesuffix(".0")


def mark_percent(text: str) -> str:
    """The `text` of a field of percentages, with `%` after it if it is a bare number. Other text is unchanged."""
    number = _normalize_number(text)
    return f"{number}%" if re.fullmatch(_DECIMAL, number) else text


def parse_number(text: str, is_share: bool) -> str | float:
    """Normalize a `text` such as `$5,000`, or `30%` if `is_share`. Any other text is left for pydantic to validate."""
    number = _normalize_number(text.strip().removesuffix("%") if is_share else text)
    if is_share and text.strip().endswith("%"):
        return float(f"{number}e-2") if re.fullmatch(_DECIMAL, number) else text
    return number


def _normalize_number(text: str) -> str:
    amount = re.fullmatch(r"([-−]?)\$?([1-9]\d{0,2}(,\d{3})+(\.\d+)?|[\d.]+)", text.strip())
    return "-" * len(amount[1]) + amount[2].replace(",", "") if amount else text.strip()


def format_limit(limit: float) -> str:
    """`limit` with thousands separators and no exponent, as in 1,000,000 and 0.00001."""
    return f"{Decimal(f'{limit:.15g}'):,f}"


def round_significant(value: float, digits: int, rounding: str = ROUND_HALF_EVEN) -> float:
    """`value` rounded to `digits` significant digits in the `decimal` mode `rounding`, which is easier to read."""
    return float(Context(digits, rounding).create_decimal_from_float(float(value)))
