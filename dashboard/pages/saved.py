"""Saved analyses: their list, or the one that the link names."""

import streamlit as st

from slatelab.dashboard.components.questions import display_input_errors
from slatelab.dashboard.components.saved_entry import draw_saved_entry
from slatelab.dashboard.components.saved_list import draw_saved_list
from slatelab.dashboard.state import navigation, saved_store
from slatelab.dashboard.state.saved_store import ID_PARAMETER
from slatelab.dashboard.state.visitor import get_visitor
from slatelab.scenarios.links import VERSION_PARAMETER

# Unlike a page of settings, this one never changes its id, so the query string is never stale.
entry_id = st.query_params.get(ID_PARAMETER, "").partition("?")[0]
if navigation.is_navigation_pending() or entry_id != st.session_state.get("saved_id"):
    navigation.read_query()
    navigation.finish_navigation()
st.session_state["saved_id"] = entry_id

with display_input_errors():
    if entry := saved_store.find_entry(entry_id):
        draw_saved_entry(entry, get_visitor())
        navigation.write_query({ID_PARAMETER: entry.id, VERSION_PARAMETER: "1"})
    else:
        if entry_id:
            st.error(saved_store.MISSING_ENTRY_MESSAGE, icon=":material/link_off:")
        draw_saved_list(get_visitor())
