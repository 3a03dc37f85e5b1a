"""The AnalysisState of a browser tab, and how a navigation changes it."""

from typing import NoReturn

import streamlit as st

from slatelab.dashboard.state import log_store, navigation
from slatelab.dashboard.state.analysis import AnalysisState, parse_analysis_query
from slatelab.dashboard.state.analysis_descriptions import ANALYSIS_DESCRIPTIONS
from slatelab.scenarios.errors import InputError

_CURRENT = "analysis_state"
# The state of an upload that a link in the browser's history displaced. No link could open that upload again.
_SUSPENDED = "suspended_analysis_state"


def get_analysis_state() -> tuple[AnalysisState, str]:
    """The tab's state, updated from the query string after a navigation; and the message if its link cannot open."""
    state: AnalysisState = st.session_state.get(_CURRENT) or AnalysisState()
    suspended: AnalysisState | None = st.session_state.get(_SUSPENDED)
    link_error = ""
    if navigation.is_navigation_pending():
        query = dict(navigation.read_query())
        try:
            state, suspended = apply_query(state, suspended, query)
        except InputError as error:
            link_error = str(error)
            is_known = query.get("analysis") in ANALYSIS_DESCRIPTIONS
            state = state.switch_analysis(query["analysis"]) if is_known and not state.log else state.recreate_widgets()
    if state.log and state.log.stored_id and not log_store.has_log(state.log.stored_id):
        state, link_error = AnalysisState(state.analysis), log_store.MISSING_LOG_MESSAGE
    set_analysis_state(state, suspended)
    navigation.finish_navigation()
    return state, link_error


def set_analysis_state(state: AnalysisState, suspended: AnalysisState | None = None) -> None:
    """Make `state` the tab's, and free every log of the tab but those of `state` and `suspended`."""
    for key, kept in ((_CURRENT, state), (_SUSPENDED, suspended)):
        previous: AnalysisState | None = st.session_state.get(key)
        if previous and previous.log and not any(each and each.log is previous.log for each in (state, suspended)):
            previous.log.release_data()
        st.session_state[key] = kept


def rerun_with_state(state: AnalysisState) -> NoReturn:
    """Make `state` the tab's, and run the page again."""
    set_analysis_state(state)
    st.rerun()


def apply_query(
    state: AnalysisState, suspended: AnalysisState | None, query: dict[str, str]
) -> tuple[AnalysisState, AnalysisState | None]:
    """The current and the suspended state after a navigation to `query`. An invalid link raises InputError."""
    if not query or query == state.to_query():
        return state.recreate_widgets(), suspended
    linked, resumed = parse_analysis_query(query), suspended or state
    if linked.log or (linked.rerun and query != resumed.to_query()):
        return linked, state if state.log and not state.log.has_link else suspended
    return resumed.switch_analysis(linked.analysis) if resumed.log or not resumed.rerun else linked, None
