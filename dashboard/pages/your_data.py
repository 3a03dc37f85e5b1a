"""Your data: the same analyses as the command's, on an uploaded log or a sample."""

import streamlit as st

from slatelab.dashboard.components import analysis_page
from slatelab.dashboard.components.log_selector import draw_log_selector
from slatelab.dashboard.components.log_sharing import draw_log_save_panel, draw_log_share_panel
from slatelab.dashboard.components.markdown import format_message
from slatelab.dashboard.components.save import draw_save_popover
from slatelab.dashboard.state.analysis_descriptions import ANALYSIS_DESCRIPTIONS
from slatelab.dashboard.state.analysis_session import get_analysis_state
from slatelab.dashboard.state.navigation import write_query

state, link_error = get_analysis_state()
heading = st.container(horizontal=True, vertical_alignment="center", key="page-heading")
heading.title(ANALYSIS_DESCRIPTIONS[state.analysis].question, anchor=False)
if link_error:
    st.error(format_message(link_error), icon=":material/link_off:")
selected_analysis = analysis_page.draw_analysis_selector(state)

if state.log is None:
    analysis_page.follow_analysis_selector(state, selected_analysis)
    draw_log_selector(state)
else:
    with heading, st.container(horizontal=True, width="content", gap="xsmall"):
        save_popover, share_popover = draw_save_popover(), st.popover("Share", icon=":material/share:")
    analysis_page.draw_log_setup(state, state.log, selected_analysis)
    result = analysis_page.draw_analysis(state, state.log) if state.is_confirmed else None
    if save_popover:
        with save_popover:
            draw_log_save_panel(state, state.log, result)
    with share_popover:
        draw_log_share_panel(state, state.log, result)
if not link_error:  # A link that failed stays in the address bar, to be checked or retried.
    write_query(state.to_query())
