"""The list of saved analyses, and the chart of their predictions against their tests."""

import math

import streamlit as st

from slatelab.dashboard.charts.track_record import build_track_record_card
from slatelab.dashboard.components.markdown import escape_label, escape_markdown
from slatelab.dashboard.components.result import draw_cards, draw_headline
from slatelab.dashboard.components.save import draw_delete_button
from slatelab.dashboard.components.saved_entry import describe_entry, draw_internal_link
from slatelab.dashboard.state import saved_store, server
from slatelab.dashboard.state.saved_store import ID_PARAMETER, SAVED_PAGE, STORED_LOG_KIND, SavedEntry, Visitor
from slatelab.engine.reporting.track_record import describe_track_record
from slatelab.engine.whatif.track_record import list_tested_predictions

_ENTRIES_PER_PAGE = 15
_MIN_SEARCHABLE_ENTRIES = 6


def draw_saved_list(visitor: Visitor) -> None:
    """Draw the entries that `visitor` can find. On a shared server, their own unlisted ones have a separate tab."""
    st.title("Saved analyses", anchor=False)
    entries = saved_store.list_entries(visitor)
    listed = [entry for entry in entries if entry.is_listed or visitor.is_operator]
    unlisted = [entry for entry in entries if not (entry.is_listed or visitor.is_operator)]
    groups = {"All" if visitor.is_operator else "Listed for everyone": listed}
    groups |= {f"Only yours ({len(unlisted)})": unlisted} if unlisted else {}
    *list_tabs, chart_tab = st.tabs([*groups, "Predicted against measured"], key="saved-tabs", on_change="rerun")
    for tab, members in zip(list_tabs, groups.values(), strict=True):
        if tab.open:
            with tab:
                _draw_entries(members, visitor)
    if chart_tab.open:
        with chart_tab:
            _draw_track_record(visitor)


def _draw_entries(entries: list[SavedEntry], visitor: Visitor) -> None:
    if not entries:
        st.markdown("Nothing is here yet. Every answer has a **Save** button, on your own log and in a simulation.")
        st.page_link(server.get_page_script("your_data"), label="Analyze a log", icon=":material/upload_file:")
        return
    text = ""
    if len(entries) >= _MIN_SEARCHABLE_ENTRIES:
        label = "Find by title, date or decision"
        text = st.text_input(
            label, placeholder=label, icon=":material/search:", label_visibility="collapsed", live=True
        )
    term = text.strip().casefold()
    matches = [each for each in entries if term in f"{each.title} {describe_entry(each)} {each.headline}".casefold()]
    list_area, page_count = st.container(), math.ceil(len(matches) / _ENTRIES_PER_PAGE)
    page = st.pagination(page_count, key=f"saved-page:{term}:{page_count}") if page_count > 1 else 1
    with list_area:
        for entry in matches[(page - 1) * _ENTRIES_PER_PAGE : page * _ENTRIES_PER_PAGE]:
            _draw_entry(entry, visitor)
        if not matches:
            st.caption("No saved analysis matches.")


def _draw_entry(entry: SavedEntry, visitor: Visitor) -> None:
    is_log = entry.kind == STORED_LOG_KIND
    link = f"your_data?log={entry.log_id}" if is_log else f"{SAVED_PAGE}?{ID_PARAMETER}={entry.id}"
    with st.container(border=True, gap="xxsmall", key=f"saved-entry-{entry.id}"):
        title_row = st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute")
        st.markdown(escape_markdown("Rows without a saved answer." if is_log else entry.headline))
        st.caption(describe_entry(entry))
        confirmation_area = st.container()
    with title_row:
        draw_internal_link(link, escape_label(entry.title))
        if visitor.can_change(entry) and draw_delete_button(entry, confirmation_area):
            st.rerun()


def _draw_track_record(visitor: Visitor) -> None:
    records = saved_store.list_records(visitor, "experiment")
    if tested := list_tested_predictions((entry.title, record) for entry, record in records.items()):
        draw_headline(describe_track_record(tested), [])
        draw_cards([build_track_record_card(tested)])
    else:
        st.markdown(
            "How far can you trust an offline estimate? Read out an A/B test with the prediction that led to it, and "
            "save the answer. Each such test adds its arms to a chart here."
        )
        draw_internal_link("your_data?analysis=experiment", "Read out an A/B test", ":material/upload_file:")
