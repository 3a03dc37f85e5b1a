"""The first step of the "Your data" page: upload a log or select a sample."""

import inspect
from functools import partial

import streamlit as st

from slatelab.dashboard.components.column_table import draw_role_reference
from slatelab.dashboard.components.files import draw_file_uploader
from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.dashboard.components.questions import display_input_errors
from slatelab.dashboard.export import sanitize_file_name
from slatelab.dashboard.state.analysis import AnalysisState, create_sample_state
from slatelab.dashboard.state.analysis_descriptions import ANALYSIS_DESCRIPTIONS
from slatelab.dashboard.state.analysis_session import rerun_with_state, set_analysis_state
from slatelab.dashboard.state.loaded_log import get_template, load_log
from slatelab.dashboard.state.rerun import Rerun
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.data import Upload
from slatelab.engine.data.constraints import FORMATS
from slatelab.engine.text import capitalize_first


def draw_log_selector(state: AnalysisState) -> None:
    """Draw the uploader, the samples and the column reference for the analysis of `state`."""
    analysis = get_analysis(state.analysis)
    description = ANALYSIS_DESCRIPTIONS[state.analysis]
    st.markdown(f"{description.needs} tells you {description.gives}.")
    upload_column, sample_column = st.columns(2, border=True)
    with upload_column:
        st.subheader("Upload the new log" if state.rerun else "Upload a log", anchor=False)
        file = draw_file_uploader(FORMATS, key=f"{state.key}:file")
        st.caption("It stays with this browser tab, and is not stored unless you ask for that.")
        if state.previous_columns:
            st.caption("A corrected file keeps your column roles and settings.")
        if file is not None:
            with display_input_errors(), st.spinner("Reading the file"):
                rerun_with_state(state.replace_log(load_log(Upload(file.name, file.getvalue()))))
    with sample_column:
        if state.rerun:
            _draw_previous_run(state.rerun)
        else:
            st.subheader("Or try a sample", anchor=False)
            for name, generate in analysis.samples.items():
                _draw_sample_row(state.analysis, name, generate.__doc__ if inspect.isfunction(generate) else None)
    with st.expander("Which columns does it read?"):
        draw_role_reference(analysis.roles)
        st.caption("Columns may have any names: after uploading, you check the role that is proposed for each.")


def _draw_previous_run(rerun: Rerun) -> None:
    st.subheader("Last time", anchor=False)
    st.markdown(f"**{escape_markdown(rerun.entry.title)}**  \n{escape_markdown(rerun.entry.headline)}")
    st.caption("The new log gets the same column roles and settings, and the answer says what changed.")
    if st.button("Start without them", type="tertiary", icon=":material/undo:"):
        rerun_with_state(AnalysisState(rerun.record.analysis))


def _draw_sample_row(analysis: str, name: str, description: str | None) -> None:
    with st.container(gap=None):
        with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
            st.button(
                f"**{escape_markdown(capitalize_first(name))}**",
                key=f"sample:{name}",
                on_click=lambda: set_analysis_state(create_sample_state(analysis, name)),
                type="tertiary",
                icon=":material/play_circle:",
            )
            st.download_button(
                "Template",
                partial(get_template, analysis, name),
                f"template-{sanitize_file_name(name.lower())}.csv",
                "text/csv",
                key=f"template:{name}",
                help="The sample's header and first rows, to show what to log.",
                on_click="ignore",
                type="tertiary",
                icon=":material/download:",
            )
        if description:
            st.caption(escape_markdown(description.splitlines()[0]))
