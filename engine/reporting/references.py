"""References to settings, roles and options in messages: names for the terminal and Python, labels for pages.

A message is written once, for the terminal. It refers to a name in one of these forms only, which tells the name from
a user's column of the same spelling. `tests/engine/reporting/test_references.py` checks the source for other forms.

| written | on a page |
|---|---|
| setting 'cut'; settings 'a' and 'b' (or, ×) | “Cut”; “A” and “B” |
| setting 'auction' to 'first' (or: is 'first') | “Auction” to “First price” |
| role 'time'; roles 'a' and 'b' | role “Time”; roles “A” and “B” |
| Its Label ('name'), (--set name=VALUE), (slatelab advise --log) | the parentheses are omitted |
"""

import re
from collections.abc import Mapping
from functools import cache

from slatelab.engine.text import quote_label
from slatelab.scenarios.registry import ANALYSES
from slatelab.scenarios.settings import Setting, Settings, describe_settings

_NAME = re.compile(r"'(\w+)'")
_NAMES = r"'\w+'(?:(?:,| and| or| ×) '\w+')*"
_REFERENCE = re.compile(
    r"""“[^”]*”|"[^"]*"|(?<!\w)'[^']*'(?!\w)"""  # A user's text, in which nothing is a reference.
    r"|(?P<command> \((?:--[a-z]|slatelab )(?:[^()]|\([^()]*\))*\))"
    rf"| \((?P<aside>{_NAMES})\)"
    rf"|(?:\b[Tt]he )?\b[Ss]ettings? (?P<settings>{_NAMES})(?:(?P<verb> (?:to|is) )'(?P<choice>\w+)')?"
    rf"|\broles? (?P<roles>{_NAMES})"
)


def replace_names_with_labels(text: str, model: type[Settings] | None = None) -> str:
    """The message `text` for a page. Settings are those of `model`, or by default those of any analysis of a log."""
    return _REFERENCE.sub(lambda match: _format_reference(match, model) if match.lastgroup else match[0], text)


def _format_reference(match: re.Match[str], model: type[Settings] | None) -> str:
    if match["command"]:
        return ""
    if match["roles"]:
        return _quote_labels(match[0], _get_role_labels())
    specs = describe_settings(model) if model else _describe_log_settings()
    name = _NAME.findall(match[0])[0]
    if match["aside"]:
        return "" if name in specs or name in _get_role_labels() else match[0]
    if name not in specs:
        return match[0]
    labels = _quote_labels(match["settings"], {name: spec.label for name, spec in specs.items()})
    choices = {option: specs[name].format_value(option) for option in specs[name].options}
    return labels + (_quote_labels(f"{match['verb']}'{match['choice']}'", choices) if match["verb"] else "")


def _quote_labels(text: str, labels: Mapping[str, str]) -> str:
    return _NAME.sub(lambda name: quote_label(labels[name[1]]) if name[1] in labels else name[0], text)


@cache
def _describe_log_settings() -> dict[str, Setting]:
    models = [entry.load_part("settings") for entry in reversed(ANALYSES.values())]
    return {name: spec for model in models for name, spec in describe_settings(model).items()}


@cache
def _get_role_labels() -> dict[str, str]:
    analyses = [entry.load_part("implementation") for entry in reversed(ANALYSES.values())]
    return {role.name: role.label for analysis in analyses for role in analysis.roles}
