"""Counts, lists and percentages as text, for error messages and for reporting."""

import math
from collections.abc import Callable, Iterable

from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.values import round_significant


def format_count(count: int, noun: str) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(
    names: Iterable[str], conjunction: str = "and", max_count: int = 12, format_item: Callable[[str], str] = quote_value
) -> str:
    """As in "'a', 'b' and 'c'". Past `max_count` items, the last one is the number of the remaining `names`."""
    items = [format_item(name) for name in names]
    if len(items) > max_count:
        items[max_count - 1 :] = [f"{len(items) - max_count + 1:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def quote_label(name: str) -> str:
    """`name` in typographic quotes, for a result's text. Errors show users' text exactly, with `quote_value`."""
    return f"“{name}”"


def capitalize_first(text: str) -> str:
    """`text` with a capital first letter. Unlike `str.capitalize`, it leaves the rest unchanged."""
    return text[:1].upper() + text[1:]


def format_currency_prefix(currency: str) -> str:
    """What precedes an amount in `currency`: a symbol as it is, and a code such as SEK with a space."""
    return currency + " " * currency[-1:].isalpha()


def format_money(amount: float, currency: str = "$") -> str:
    """The magnitude of `amount` in `currency`, which may be empty, with cents only below 100: $1,250, €4.50, 0.0031."""
    magnitude = abs(amount)
    digits = ",.0f" if magnitude >= 100 or magnitude == round(magnitude) else ",.2f" if magnitude >= 0.1 else ".2g"
    return f"{format_currency_prefix(currency)}{magnitude:{digits}}"


def format_percent(share: float) -> str:
    """The fraction `share` as a percentage with up to three significant digits: 20%, 0.5%."""
    return f"{round_significant(100 * share, 3):,g}%"


def format_points(difference: float) -> str:
    """A `difference` of two fractions in percentage points."""
    return (
        "undefined" if math.isnan(difference) else f"{100 * difference:.{1 if abs(difference) >= 0.01 else 2}f} points"
    )


def format_duration(seconds: float) -> str:
    """`seconds` as seconds, minutes or hours."""
    if seconds < 90:
        return f"{max(seconds, 2):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
