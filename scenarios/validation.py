"""The checks of typed values that pydantic lacks, and its errors as sentences that name the setting."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from slatelab.scenarios.errors import format_unknown_name, quote_value
from slatelab.scenarios.values import format_limit

if TYPE_CHECKING:
    from slatelab.scenarios.settings import Setting

_MAX_REPORTED_ERRORS = 5


def check_percent_range(spec: Setting, fraction: float) -> None:
    """Raise ValueError, with limits in percent, if the `fraction` that was typed as a percentage is outside `spec`."""
    if spec.low is None or spec.high is None or spec.low <= fraction <= spec.high:
        return
    low, high = format_limit(100 * spec.low), format_limit(100 * spec.high)
    is_too_small = spec.is_weight and fraction < spec.low
    raise ValueError(f"should be at least {low}%" if is_too_small else f"should be between {low}% and {high}%")


def check_weight_units(table: Setting, rows: Sequence[Any]) -> None:
    """Reject `30%` beside `50` in a weight column of `table`: they would be normalized as 0.3 and 50."""
    for name, spec in table.columns.items():
        cells = [str(row.get(name, "")).strip() for row in rows if spec.is_weight and isinstance(row, Mapping)]
        percentage = next((cell for cell in cells if cell.endswith("%")), None)
        number = next((cell for cell in cells if re.fullmatch(r"[\d,]*[1-9][\d,]*(\.\d*)?", cell)), None)
        if percentage and number:
            raise ValueError(
                f"column '{spec.label}' mixes {quote_value(percentage)} with {quote_value(number)}: "
                "write all of its values as percentages, or none"
            )


def describe_errors(
    specs: Mapping[str, Setting], field_names: Collection[str], error: ValidationError
) -> list[tuple[str, str]]:
    """The first few failures in `error`, as (setting to correct or "", sentence).

    Args:
        specs: The settings of the model that raised `error`, by name.
        field_names: All of its fields, among which to look for a misspelled name.
    """
    # A list with one bad entry is also reported as too short, which would be misleading.
    errors = [details for details in error.errors() if details["type"] != "too_short"] or error.errors()
    messages = [_describe_error(specs, field_names, details) for details in errors[:_MAX_REPORTED_ERRORS]]
    return [(_find_setting_name(message), message) for message in messages]


def _find_setting_name(message: str) -> str:
    match = re.search(r"[Ss]ettings? '(\w+)'", message)
    return match[1] if match else ""


def _describe_error(specs: Mapping[str, Setting], field_names: Collection[str], details: ErrorDetails) -> str:
    location = details["loc"]
    if not location:
        return f"{_get_message(details)}."
    if details["type"] == "extra_forbidden" and len(location) == 1:
        return format_unknown_name("setting", location[0], field_names)
    spec = specs.get(str(location[0]))
    if spec and spec.row and len(location) == 3 and isinstance(location[1], int):
        cell_error = _describe_cell_error(spec.columns, str(location[2]), details)
        return f"Setting {quote_value(location[0])}, row {location[1] + 1}: {cell_error}."
    name = ", ".join(f"entry {part + 1}" if isinstance(part, int) else quote_value(part) for part in location)
    if spec and spec.row and details["type"] == "value_error":
        return f"Setting {name}: {_get_message(details)}."
    return f"Setting {name} {_describe_value_error(spec if len(location) == 1 else None, details)}."


def _describe_cell_error(columns: Mapping[str, Setting], name: str, details: ErrorDetails) -> str:
    column = columns.get(name)
    label = quote_value(column.label if column else name)
    if column and details["type"] == "missing":
        label += f" ({quote_value(name)})"
    return f"{label} {_describe_value_error(column, details)}"


def _describe_value_error(spec: Setting | None, details: ErrorDetails) -> str:
    """The predicate of an error sentence, such as "is '25': should be between 0 and 1"."""
    error_type, value, message = details["type"], details["input"], _get_message(details)
    if error_type == "missing":
        return "is missing"
    if isinstance(value, str) and not value:
        return "is empty"
    if error_type in ("too_short", "too_long") and isinstance(value, list | tuple):
        limit = details["ctx"].get("min_length", details["ctx"].get("max_length"))
        bound = "at least" if error_type == "too_short" else "at most"
        return f"has {len(value):,} {'entry' if len(value) == 1 else 'entries'}: should have {bound} {limit:,}"
    if spec and error_type.endswith("than_equal") and spec.low is not None and spec.high is not None:
        message = f"should be between {format_limit(spec.low)} and {format_limit(spec.high)}"
    if error_type == "float_parsing" and re.search(r"\d,\d", value):
        message += ", with a decimal point and not a comma"
    return f"is {quote_value(value)}: {message[:1].lower()}{message[1:]}"


def _get_message(details: ErrorDetails) -> str:
    return details["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".").split(", unable to")[0]
