"""Messages by severity. Each severity has its own color, icon and wording, and routine notes are small and gray."""

from collections.abc import Mapping

import streamlit as st

from slatelab.dashboard.components.markdown import format_message
from slatelab.engine.core.diagnostics import Severity
from slatelab.scenarios.settings import Settings


def draw_alerts(messages: Mapping[str, Severity], model: type[Settings] | None = None) -> None:
    """Draw the `messages` that could change a decision, in one box per severity. `model` has the settings they name."""
    if lines := _format_lines(messages, "untrusted", model):
        st.error(_join_lines(lines), icon=":material/block:", title="Not to be trusted")
    if lines := _format_lines(messages, "warning", model):
        st.warning(_join_lines(lines), icon=":material/warning:")


def draw_routine_notes(messages: Mapping[str, Severity], model: type[Settings] | None = None) -> None:
    """Draw the `messages` of severity "info". `model` has the settings that they name."""
    if lines := _format_lines(messages, "info", model):
        st.caption("  \n".join(lines))


def _format_lines(messages: Mapping[str, Severity], severity: Severity, model: type[Settings] | None) -> list[str]:
    return [format_message(text, model) for text in messages if messages[text] == severity]


def _join_lines(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines) if len(lines) > 1 else lines[0]
