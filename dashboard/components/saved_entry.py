"""The page of one saved analysis. It draws the snapshot, and computes nothing."""

from functools import partial
from urllib.parse import parse_qsl

import pandas as pd
import streamlit as st

from slatelab.dashboard.charts.view import Section, Tile
from slatelab.dashboard.components.changes import draw_changes
from slatelab.dashboard.components.markdown import escape_label, escape_markdown
from slatelab.dashboard.components.notes import draw_alerts, draw_routine_notes
from slatelab.dashboard.components.questions import display_input_errors
from slatelab.dashboard.components.result import draw_cards, draw_headline, draw_tiles
from slatelab.dashboard.components.save import build_entry_link, draw_delete_button
from slatelab.dashboard.components.tabs import draw_tabs
from slatelab.dashboard.export import to_html_table
from slatelab.dashboard.snapshot import Snapshot
from slatelab.dashboard.state import saved_store, server
from slatelab.dashboard.state.analysis_descriptions import ANALYSIS_DESCRIPTIONS
from slatelab.dashboard.state.rerun import RERUN_PARAMETER
from slatelab.dashboard.state.saved_store import SAVED_PAGE, STORED_LOG_KIND, SavedEntry, Visitor
from slatelab.engine.core.run_record import RunChanges
from slatelab.engine.reporting.run_changes import describe_changes


def draw_saved_entry(entry: SavedEntry, visitor: Visitor) -> None:
    """Draw `entry` for `visitor`. One that cannot be read can still be deleted."""
    st.title(escape_markdown(entry.title), anchor=False)
    toolbar, confirmation_area = st.container(horizontal=True, vertical_alignment="center"), st.container()
    with toolbar:
        st.caption(f"Saved {describe_entry(entry)}", width="stretch")
        _draw_next_steps(entry)
    with display_input_errors():
        snapshot = Snapshot.parse_document(saved_store.read_snapshot(entry.id))
        with toolbar, st.popover("Share", icon=":material/share:"):
            _draw_share_panel(entry, snapshot, visitor)
        draw_snapshot(snapshot, _describe_changes(entry, visitor))
    with toolbar:
        if visitor.can_change(entry) and draw_delete_button(entry, confirmation_area):
            st.switch_page(server.get_page_script(SAVED_PAGE))


def describe_entry(entry: SavedEntry) -> str:
    """The date and the kind of `entry`, and whether it has rows. It holds no text of a user."""
    kind = "Stored log" if entry.kind == STORED_LOG_KIND else "Simulation"
    if entry.kind in ANALYSIS_DESCRIPTIONS:
        kind = ANALYSIS_DESCRIPTIONS[entry.kind].label + " · with its rows" * bool(entry.log_id)
    return f"{entry.saved_at:%Y-%m-%d %H:%M %Z} · {kind}"


def draw_internal_link(link: str, label: str, icon: str | None = None) -> None:
    """Draw a link to a page of this dashboard, given as "page?query". It keeps the tab's session."""
    page, _, query = link.partition("?")
    st.page_link(server.get_page_script(page), label=label, icon=icon, query_params=parse_qsl(query, True))


def draw_snapshot(snapshot: Snapshot, changes: RunChanges | None = None) -> None:
    """Draw `snapshot` in the layout of the page that computed it."""
    draw_headline(snapshot.headline, snapshot.details)
    draw_alerts(snapshot.messages)
    if changes:
        draw_changes(changes)
    draw_tiles([Tile(**tile.model_dump()) for tile in snapshot.tiles], snapshot.tiles_title)
    draw_routine_notes(snapshot.messages)
    if snapshot.sections:
        _draw_sections(snapshot)
    with st.expander("What it was computed from"):
        inputs = [*snapshot.inputs, ("Slatelab", snapshot.release)]
        st.html(to_html_table(pd.DataFrame(inputs, columns=["Input", "Value"])))
    if snapshot.method:
        st.expander("How this is computed").markdown(snapshot.method)


def _draw_sections(snapshot: Snapshot) -> None:
    tabs: dict[str, list[Section]] = {}
    for stored in snapshot.sections:
        tabs.setdefault(stored.tab, []).append(Section(stored.title, lambda result: [], tab=stored.tab))
    section, container = draw_tabs(tabs)
    stored = next(each for each in snapshot.sections if each.title == section.title)
    with container:
        if stored.text:
            st.markdown(escape_markdown(stored.text))
        draw_alerts(stored.messages)
        draw_routine_notes(stored.messages)
        draw_cards([card.to_card() for card in stored.cards])


def _describe_changes(entry: SavedEntry, visitor: Visitor) -> RunChanges | None:
    previous = saved_store.read_previous_record(entry, visitor)
    current = previous and saved_store.read_record(entry.id)
    return describe_changes(previous, current) if previous and current else None


def _draw_next_steps(entry: SavedEntry) -> None:
    if entry.link:
        draw_internal_link(entry.link, "Change the settings", ":material/tune:")
    if entry.kind in ANALYSIS_DESCRIPTIONS and st.button("Run on new data", type="primary", icon=":material/update:"):
        query = {"analysis": entry.kind, RERUN_PARAMETER: entry.id}
        st.switch_page(server.get_page_script("your_data"), query_params=query)


def _draw_share_panel(entry: SavedEntry, snapshot: Snapshot, visitor: Visitor) -> None:
    st.code(build_entry_link(entry), language=None)
    if not server.current.is_shared:
        st.caption("Slatelab is running on your computer, so this link reaches nobody else: send the report.")
    else:
        rows = ", and see its rows" if entry.log_id else ""
        st.caption(f"Anyone with access to this server and this link can open it{rows}, whether or not it is listed.")
        label = "Take it off the list" if entry.is_listed else "List it for everyone on this server"
        if visitor.can_change(entry) and st.button(label):
            saved_store.set_listed(entry, not entry.is_listed, visitor)
            st.rerun()
    with st.container(horizontal=True):
        for name, text in snapshot.files.items():
            st.download_button(
                escape_label(name), partial(str, text), name, on_click="ignore", icon=":material/download:"
            )
