"""The table of a log's columns: each one's name, sample values, role and the reason for that role."""

import math
import re
from collections.abc import Sequence
from html import escape

import streamlit as st

from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.dashboard.components.questions import display_input_errors, draw_diagnostics
from slatelab.dashboard.state.analysis import AnalysisState
from slatelab.dashboard.state.column_uses import (
    NO_ROLE,
    ColumnRow,
    ColumnUse,
    Proposals,
    describe_columns,
    list_uses,
)
from slatelab.dashboard.state.loaded_log import LoadedLog
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.data import ColumnSpec
from slatelab.engine.data.roles import CHOSEN_REASON, RoleProposal
from slatelab.engine.text import format_list

ROWS_PER_PAGE = 50
_MIN_SEARCHABLE_COLUMNS = 13
_MAX_VALUE_CHARACTERS = 26
_SCROLLED_HEIGHT_PIXELS, _MAX_UNSCROLLED_ROWS = 340, 8  # Below a confirmed table, the answer stays in view.
_MARKUP = re.compile(r"[^\w.-]+")
_HEADINGS = ("Column", "Sample values", "Role", "Why")


def draw_column_table(state: AnalysisState, log: LoadedLog) -> None:
    """Draw one page of the columns of `log`. An edit changes the values of `state`."""
    analysis, proposals = get_analysis(state.analysis), state.propose_roles()
    rows = describe_columns(analysis, state.values, proposals)
    # The order is set once, so that a row does not move when it is edited.
    state.column_order = state.column_order or list(dict.fromkeys([*rows, *log.column_names]))
    draw_diagnostics(log.diagnostics)
    with st.container(horizontal=True, vertical_alignment="center"):
        _draw_guidance(analysis.roles, proposals)
        with st.popover("What the roles mean", type="tertiary"):
            draw_role_reference(analysis.roles)
        columns = _draw_page_selector(state)
    uses = {use.label: use for use in list_uses(analysis)}
    is_scrolled = state.is_confirmed and len(columns) > _MAX_UNSCROLLED_ROWS
    with st.container(
        key="column-table", gap=None, height=_SCROLLED_HEIGHT_PIXELS if is_scrolled else "content", border=False
    ):
        st.html(f"<div class=column-headings>{''.join(f'<span>{heading}</span>' for heading in _HEADINGS)}</div>")
        for column in columns:
            _draw_row(state, column, log.sample_values.get(column, []), rows.get(column, ColumnRow()), uses)
    if not columns:
        st.caption("No column has such a name.")


def draw_role_reference(roles: Sequence[ColumnSpec]) -> None:
    """Draw the label and help of each of `roles`, by group."""
    for group in dict.fromkeys(role.group for role in roles):
        lines = [_format_role_help(role) for role in roles if role.group == group]
        st.markdown("\n".join([f"**{escape_markdown(group)}**" if group else "", *lines]))


def _format_role_help(role: ColumnSpec) -> str:
    badge = " :gray-badge[required]" if role.required else ""
    return f"- **{escape_markdown(role.label)}**{badge} :gray[{escape_markdown(role.help)}]"


def _draw_guidance(roles: Sequence[ColumnSpec], proposals: Proposals) -> None:
    absent = ", ".join(
        role.label
        for role in roles
        if (role.required or (role.expected and role.name not in proposals))
        and not (role.name in proposals and proposals[role.name].columns)
    )
    if absent:
        st.markdown(f":orange[:material/help:] Choose a column for: {escape_markdown(absent)}", width="stretch")
        return
    text = "Columns with no role are checked by their values, and the answer says if one was used."
    if declined := [role.label for role in roles if proposals.get(role.name) == RoleProposal((), CHOSEN_REASON)]:
        text += f" You said that the log has no {format_list(declined, 'or', format_item=str)}."
    st.caption(escape_markdown(text), width="stretch")


def _draw_page_selector(state: AnalysisState) -> list[str]:
    """The columns that match the search, on the selected page."""
    columns, text = state.column_order, ""
    if len(columns) >= _MIN_SEARCHABLE_COLUMNS:
        text = st.text_input(
            "Find a column",
            placeholder="Find a column",
            key=f"{state.key}:search",
            icon=":material/search:",
            label_visibility="collapsed",
            width=220,
            live=True,
        )
        columns = [column for column in columns if text.strip().casefold() in column.casefold()]
    page_count = math.ceil(len(columns) / ROWS_PER_PAGE)
    page = (
        st.pagination(page_count, max_visible_pages=5, width=280, key=f"{state.key}:page:{text}")
        if page_count > 1
        else 1
    )
    return columns[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE]


def _draw_row(state: AnalysisState, column: str, values: list[str], row: ColumnRow, uses: dict[str, ColumnUse]) -> None:
    """The styles lay the three spans and the picker out on one grid."""
    key = f"{state.key}:use:{column}"

    def apply_selection() -> None:
        with display_input_errors():
            state.assign_use(column, uses[st.session_state[key]])

    if st.session_state.get(key) != row.use.label:  # Writing an equal value would undo an edit that is in flight.
        st.session_state[key] = row.use.label
    samples = " · ".join(map(_truncate_value, values)) or "Empty in the first rows"
    badge = "<mark>Check</mark> " if row.needs_review else ""
    with st.container():
        st.html(
            f'<span class="column-name{" has-use" * (row.use != NO_ROLE)}">{escape(column)}</span>'
            f"<span class=column-values>{escape(samples)}</span>"
            f"<span class=column-reason>{badge}{escape(row.reason)}</span>"
        )
        st.selectbox(
            f"Role of {_MARKUP.sub(' ', column)}",  # Screen readers get it unrendered, and would read out escapes.
            list(uses),
            key=key,
            on_change=apply_selection,
            label_visibility="collapsed",
        )


def _truncate_value(text: str) -> str:
    return text if len(text) <= _MAX_VALUE_CHARACTERS else f"{text[: _MAX_VALUE_CHARACTERS - 1]}…"
