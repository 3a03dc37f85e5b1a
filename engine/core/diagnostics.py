"""What a computation noticed, as data. `engine.reporting` turns each diagnostic into a sentence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

# info: a routine decision, such as a skipped title row.
# warning: something that could change the user's decision.
# untrusted: a reason not to act on an estimate at all.
type Severity = Literal["info", "warning", "untrusted"]


@dataclass(frozen=True)
class Diagnostic:
    """One observation about a result or its input.

    Attributes:
        code: "module.name", where `engine/reporting/<module>.py` has the message under `MESSAGES["name"]`.
        severity: How much it matters.
        parameters: The message's keyword arguments, as JSON values: numbers, identifiers and the user's own text.
            A diagnostic that explains why metrics are NaN lists them under `undefined_metrics`.
    """

    code: str
    severity: Severity = "warning"
    parameters: Mapping[str, Any] = field(default_factory=dict)


def create_note(code: str, /, **parameters: Any) -> Diagnostic:
    """A diagnostic of severity "info"."""
    return Diagnostic(code, "info", parameters)


def create_warning(code: str, /, **parameters: Any) -> Diagnostic:
    """A diagnostic of severity "warning"."""
    return Diagnostic(code, "warning", parameters)
