"""The error for invalid user input, and helpers for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message is plain text that names the cause, and is shown without a traceback."""


def quote_value(value: object, max_length: int = 60) -> str:
    """The repr of a user's `value`, truncated to `max_length` characters."""
    text = repr(value)
    return text if len(text) <= max_length else f"{text[:max_length]}…"


def format_unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for an unknown `name` of some `kind`. It suggests the closest of `known`, or else lists them."""
    names = list(known)
    matches = get_close_matches(str(name)[:100], names, n=1)
    advice = f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(names)}."
    return f"Unknown {kind} {quote_value(name)}. {advice if names else ''}".strip()
