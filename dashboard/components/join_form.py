"""The form that joins another file to the log: upload it, select the keys, and see what would match."""

import streamlit as st

from slatelab.dashboard.components.files import draw_file_uploader
from slatelab.dashboard.components.markdown import escape_label
from slatelab.dashboard.components.questions import display_input_errors, draw_diagnostics
from slatelab.dashboard.state.analysis import AnalysisState
from slatelab.dashboard.state.analysis_session import rerun_with_state
from slatelab.dashboard.state.join_draft import JoinDraft
from slatelab.dashboard.state.loaded_log import LoadedLog, load_log
from slatelab.engine.data import JoinedSource, Source, Upload

_MAX_KEY_COUNT = 3


def toggle_join_form(log: LoadedLog) -> None:
    """Open the form of `log`, or close it and free its file."""
    log.join_draft = None if log.join_draft else JoinDraft(log.source)


def draw_join_form(state: AnalysisState, log: LoadedLog, draft: JoinDraft) -> None:
    """Draw the form for `draft`. Its Join button replaces `log` in `state`."""
    source = None
    with st.container(border=True):
        with display_input_errors():
            if draft.upload is None:
                label = "A file to join to the log, such as its clicks or a ranker's scores"
                if file := draw_file_uploader(label, key=f"{state.key}:join-file"):
                    draft.add_upload(Upload(file.name, file.getvalue()))
                    st.rerun()
            else:
                source = _draw_options(draft, draft.upload, log.column_names, f"{state.key}:join")
        with st.container(horizontal=True):
            if st.button("Join", type="primary", disabled=source is None) and source:
                _replace_source(state, source)
            st.button("Cancel", on_click=toggle_join_form, args=[log])
            if isinstance(log.source, JoinedSource) and st.button("Undo the last join", type="tertiary"):
                earlier_joins = log.source.joins[:-1]
                _replace_source(state, JoinedSource(log.source.log, earlier_joins) if earlier_joins else log.source.log)


def _draw_options(draft: JoinDraft, upload: Upload, log_columns: list[str], key: str) -> JoinedSource | None:
    """The joined source, once the keys are selected. Keys that cannot be used raise InputError."""
    keys: dict[str, str] = {}
    for index in range(_MAX_KEY_COUNT):
        if index and not st.checkbox("And match on another pair of columns", key=f"{key}:more:{index}"):
            break
        suggestion = draft.suggested_keys[0] if draft.suggested_keys and not index else (None, None)
        labels = "Match the log's column", escape_label(f"to this column of {upload.name}")
        log_key, other_key = (
            cell.selectbox(label, options, options.index(initial) if initial else None, key=f"{key}:{index}:{label}")
            for cell, label, options, initial in zip(
                st.columns(2), labels, (log_columns, draft.column_names), suggestion, strict=True
            )
        )
        if log_key is None or other_key is None:
            return None
        keys[log_key] = other_key
    with st.container(horizontal=True, gap="large"):
        fill_with_zero = st.checkbox(
            "Numbers are 0 in rows without a match",
            key=f"{key}:zero",
            help="For a file that lists only the rows with a click or a purchase. Otherwise those cells stay empty.",
        )
        keep_first = st.checkbox(
            "Keep only a row's first match",
            key=f"{key}:first",
            help="Otherwise a row with several matches is repeated for each.",
        )
    source, diagnostics = draft.create_source(keys, fill_with_zero, keep_first)
    draw_diagnostics(diagnostics)
    return source


def _replace_source(state: AnalysisState, source: Source) -> None:
    with display_input_errors():
        rerun_with_state(state.replace_log(load_log(source)))
