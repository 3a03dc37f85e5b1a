"""Saving the result of a page, and deleting what was saved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.dashboard.components.questions import display_input_errors
from slatelab.dashboard.components.share import Reproduction, collect_section_results, render_shared_report
from slatelab.dashboard.export import collect_result_files, sanitize_file_name
from slatelab.dashboard.snapshot import create_snapshot
from slatelab.dashboard.state import log_store, navigation, saved_store, server
from slatelab.dashboard.state.saved_store import ID_PARAMETER, SAVED_PAGE, SavedEntry
from slatelab.dashboard.state.visitor import get_visitor
from slatelab.engine.core.result import Result
from slatelab.engine.data import Source
from slatelab.engine.reporting.run_changes import create_run_record
from slatelab.scenarios import Scenario

_MAX_TITLE_CHARACTERS = 200
_PENDING_DELETION = "pending_deletion"


@dataclass(frozen=True)
class SaveableResult:
    """The result that a page shows, and where it came from."""

    result: Result
    title: str  # The suggested one.
    reproduction: Reproduction
    rows: Source | None = None  # An upload, which the user may store too.
    build_rows_link: Callable[[str], str] = str  # The link that analyzes `rows`, from their id once they are stored.
    previous_id: str = ""  # The entry that it repeats on new data.


def draw_save_popover() -> DeltaGenerator | None:
    """Draw the Save button, and return its popover while that is open."""
    popover = st.popover("Save", icon=":material/bookmark_add:", key="save", on_change="rerun")
    return popover if popover.open else None


@st.fragment
def draw_save_panel(
    saveable: SaveableResult | None, on_saved: Callable[[SavedEntry], None] = lambda entry: None
) -> None:
    """Draw the form that saves `saveable` and then calls `on_saved` or, once it is saved, its link."""
    if saveable is None:
        st.caption("There is no answer to save yet.")
        return
    with display_input_errors():
        if entry := saved_store.find_entry(_get_saved_ids().get(saveable.result, "")):
            st.markdown(f":green[:material/check_circle:] Saved as **{escape_markdown(entry.title)}**")
            st.code(build_entry_link(entry), language=None)
            st.page_link(server.get_page_script(SAVED_PAGE), label="Open it", query_params={ID_PARAMETER: entry.id})
            st.button("Save another copy", on_click=_get_saved_ids().clear, type="tertiary")
        elif entry := _draw_save_form(saveable):
            on_saved(entry)
            st.rerun()


def save_result(saveable: SaveableResult, store_rows: bool, is_listed: bool = False) -> SavedEntry:
    """Save the result under the title of `saveable`. No link to the rows of another entry is kept."""
    result, reproduction = saveable.result, saveable.reproduction
    record = None if isinstance(result.scenario, Scenario) else create_run_record(result)
    log_id = log_store.create_log_id() if store_rows else ""
    if store_rows:
        link = saveable.build_rows_link(log_id)
    else:
        link = "" if reproduction.link_grants_access else reproduction.link
    entry = saved_store.create_entry(
        saveable.title,
        record.analysis if record else getattr(result.scenario, "study", ""),
        get_visitor(),
        is_listed=is_listed,
        link=link.removeprefix(f"{navigation.get_base_url()}/"),
        log_id=log_id,
        previous_id=saveable.previous_id,
    )
    snapshot = create_snapshot(result, collect_section_results(result), _collect_files(result, reproduction))
    entry = replace(entry, headline=snapshot.headline)
    saved_store.save_entry(entry, snapshot.dump_document(), record, saveable.rows if store_rows else None)
    _get_saved_ids()[result] = entry.id
    return entry


def build_entry_link(entry: SavedEntry) -> str:
    """The URL of the page of `entry`."""
    return f"{navigation.get_base_url()}/{SAVED_PAGE}?{urlencode({ID_PARAMETER: entry.id})}"


def draw_delete_button(entry: SavedEntry, confirmation_area: DeltaGenerator, label: str = "Delete") -> bool:
    """Draw a button that asks in `confirmation_area` whether to delete `entry`. Return whether this run deleted it."""
    request_deletion = partial(st.session_state.update, {_PENDING_DELETION: entry.id})
    st.button(label, key=f"delete:{entry.id}", on_click=request_deletion, icon=":material/delete:", type="tertiary")
    if st.session_state.get(_PENDING_DELETION) != entry.id:
        return False
    with confirmation_area, display_input_errors():
        rows = " and its stored rows" if entry.log_id else ""
        text = f"Delete **{escape_markdown(entry.title)}**{rows}? Its links will stop working. This cannot be undone."
        st.warning(text, icon=":material/delete:")
        with st.container(horizontal=True):
            is_confirmed = st.button("Delete for good", key=f"confirm:{entry.id}", type="primary")
            st.button("Keep it", on_click=st.session_state.pop, args=[_PENDING_DELETION, None])
        if is_confirmed:
            saved_store.delete_entry(entry, get_visitor())
            return True
    return False


def _draw_save_form(saveable: SaveableResult) -> SavedEntry | None:
    with st.form("save-form", border=False):
        title = st.text_input("Title", saveable.title[:_MAX_TITLE_CHARACTERS], _MAX_TITLE_CHARACTERS)
        store_rows = saveable.rows is not None and st.checkbox(
            "Store the log's rows too", help="To change the settings later. Whoever opens it can then see the rows."
        )
        is_listed = server.current.is_shared and st.checkbox(
            "List it for everyone on this server", help="Otherwise others can open it only with its link."
        )
        st.caption(f"Keeps the answer, its charts and its settings on {server.current.describe_host()}.")
        if st.form_submit_button("Save the analysis", type="primary"):
            with st.spinner("Saving"):
                return save_result(replace(saveable, title=title.strip() or saveable.title), store_rows, is_listed)
    return None


def _collect_files(result: Result, reproduction: Reproduction) -> dict[str, str]:
    files = collect_result_files(replace(result, scenario=reproduction.scenario or result.scenario))
    attachments = {sanitize_file_name(name): content.decode() for name, content in reproduction.files.items()}
    return {"report.html": render_shared_report(result, reproduction)} | files | attachments


def _get_saved_ids() -> WeakKeyDictionary[Result, str]:
    """The entry of each result that this tab has saved."""
    saved_ids: WeakKeyDictionary[Result, str] = st.session_state.setdefault("saved_ids", WeakKeyDictionary())
    return saved_ids
