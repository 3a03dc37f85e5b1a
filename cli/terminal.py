"""Messages on standard error."""

import re
import sys

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: object) -> str:
    """`text` without control characters, so that a user's file cannot send escape sequences to the terminal."""
    return _CONTROL_CHARACTERS.sub("\ufffd", str(text))


def print_message(text: object) -> None:
    """Print `text` to standard error."""
    print(escape_control_characters(text), file=sys.stderr)
