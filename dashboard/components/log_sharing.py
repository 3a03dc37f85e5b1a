"""Saving and sharing the analysis of a log, and storing or deleting its rows."""

import streamlit as st

from slatelab.dashboard.components.questions import display_input_errors
from slatelab.dashboard.components.save import SaveableResult, draw_delete_button, draw_save_panel, save_result
from slatelab.dashboard.components.share import Reproduction, draw_share_panel
from slatelab.dashboard.state import navigation, saved_store, server
from slatelab.dashboard.state.analysis import AnalysisState
from slatelab.dashboard.state.analysis_descriptions import ANALYSIS_DESCRIPTIONS
from slatelab.dashboard.state.loaded_log import LoadedLog
from slatelab.dashboard.state.saved_store import SavedEntry
from slatelab.dashboard.state.visitor import get_visitor
from slatelab.engine.core.result import Result


def draw_log_save_panel(state: AnalysisState, log: LoadedLog, result: Result | None) -> None:
    """Draw the form that saves `result`. If that stores the rows of `log`, the page gets a link too."""

    def link_rows(entry: SavedEntry) -> None:
        log.stored_id = log.stored_id or entry.log_id

    draw_save_panel(_describe_result(state, log, result) if result else None, link_rows)


def draw_log_share_panel(state: AnalysisState, log: LoadedLog, result: Result | None) -> None:
    """Draw the share panel for `result`, with the buttons that store `log` for a link and delete it."""
    shared = state.add_changes(result) if result else None
    draw_share_panel(shared, _describe_reproduction(state) if result else Reproduction())
    with display_input_errors():
        if log.stored_id:
            _draw_stored_log(log)
        elif not log.sample_name:
            st.caption(
                f"A link needs the log to be stored on {server.current.describe_host()}. It is kept with this answer "
                "under Saved analyses, until you delete it."
            )
            if st.button("Store the log and make a link", disabled=not result, icon=":material/link:") and result:
                log.stored_id = save_result(_describe_result(state, log, result), store_rows=True).log_id
                st.rerun()


def _draw_stored_log(log: LoadedLog) -> None:
    st.caption(
        f"The log is stored on {server.current.describe_host()}. Whoever opens its link can see its rows. "
        "The report does not hold the link."
    )
    entry, button_area = saved_store.find_log_entry(log.stored_id), st.container()
    if entry is None or not get_visitor().can_change(entry):
        return
    confirmation_area = st.container()
    with button_area:
        is_deleted = draw_delete_button(entry, confirmation_area, "Delete the stored log")
    if is_deleted:
        log.stored_id = ""
        for key in log.result_keys:
            server.current.jobs.evict_result(key)
        st.toast("The stored log is deleted, and its links no longer open. This tab keeps it until you close it.")
        st.rerun()


def _describe_reproduction(state: AnalysisState) -> Reproduction:
    query = state.to_query()
    return Reproduction(navigation.build_link(query) if "v" in query else "", link_grants_access="log" in query)


def _describe_result(state: AnalysisState, log: LoadedLog, result: Result) -> SaveableResult:
    return SaveableResult(
        result,
        f"{ANALYSIS_DESCRIPTIONS[state.analysis].label}: {log.name}",
        _describe_reproduction(state),
        rows=None if log.sample_name else log.source,
        build_rows_link=lambda log_id: navigation.build_link(state.build_query({"log": log_id})),
        previous_id=state.rerun.entry.id if state.rerun else "",
    )
