"""Text for Streamlit, which reads labels and messages as Markdown."""

import re

from slatelab.engine.reporting.references import replace_names_with_labels
from slatelab.scenarios.settings import Settings

# Streamlit detects URLs, e-mail addresses, :shortcodes: and arrows after escapes are resolved, so they are split by a
# word joiner.
_REPLACEMENT_BOUNDARY = re.compile(
    r"(?<=:)(?=[\w/+-])|(?<=\w)(?=@)|(?<=www)(?=\.)|(?<=[<>~-])(?=[=>-](?: |$))", re.IGNORECASE
)
_MARKUP_CHARACTER = re.compile(r"[\\`*~$\[\]<|]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^[#>+=:-]")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)](?: |$))")
# Inline markup needs an opening and a closing delimiter, so a whole text without such a pair needs no escape.
_POSSIBLE_MARKUP = re.compile(
    r"([`*~$]).*\1|(?<![^\W_])_.*_|\\|\][(:]|\[\^|<[^\d\s\u2060]|&#?\w+;|^(?:>|(?:[*+]|-+|#+|\d+[.)])(?: |$))"
)


def escape_markdown(text: str) -> str:
    """Markdown that displays exactly `text`, on one line. Any text that may come from a user goes through it."""
    return _LIST_NUMBER.sub(r"\g<0>\\", _MARKUP_CHARACTER.sub(r"\\\g<0>", _normalize_text(text)))


def escape_label(text: str) -> str:
    """As `escape_markdown`, for the whole label of a widget. Screen readers get its source, escapes included."""
    return escape_markdown(text) if _POSSIBLE_MARKUP.search(normalized := _normalize_text(text)) else normalized


def format_message(text: str, model: type[Settings] | None = None) -> str:
    """A sentence of the engine as Markdown, with labels for the roles and the settings of `model` that it names."""
    return escape_markdown(replace_names_with_labels(text, model))


def _normalize_text(text: str) -> str:
    return _REPLACEMENT_BOUNDARY.sub("\u2060", " ".join(text.split()))
