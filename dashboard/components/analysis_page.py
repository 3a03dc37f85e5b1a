"""The steps of the "Your data" page once it has a log: confirm the columns, read the result."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

import streamlit as st

from slatelab.dashboard.components.changes import draw_changes
from slatelab.dashboard.components.column_table import draw_column_table
from slatelab.dashboard.components.files import draw_file_uploader, start_download
from slatelab.dashboard.components.join_form import draw_join_form, toggle_join_form
from slatelab.dashboard.components.log_settings import draw_log_settings
from slatelab.dashboard.components.markdown import escape_label, escape_markdown
from slatelab.dashboard.components.policy_picker import POLICIES_SETTING, draw_policy_picker
from slatelab.dashboard.components.prediction_picker import PREDICTIONS_SETTING, draw_prediction_picker
from slatelab.dashboard.components.progress import wait_for_result
from slatelab.dashboard.components.questions import display_input_errors, draw_direction_questions, draw_input_error
from slatelab.dashboard.components.result import draw_preview, draw_result, draw_stale_result
from slatelab.dashboard.components.settings import was_ever_opened
from slatelab.dashboard.export import SETTINGS_FILE_NAME
from slatelab.dashboard.state import server
from slatelab.dashboard.state.analysis import AnalysisState
from slatelab.dashboard.state.analysis_descriptions import ANALYSIS_DESCRIPTIONS
from slatelab.dashboard.state.analysis_session import rerun_with_state
from slatelab.dashboard.state.column_uses import TARGET_SETTING, Proposals, get_displayed_roles
from slatelab.dashboard.state.loaded_log import LoadedLog
from slatelab.dashboard.state.requests import JobRequest
from slatelab.dashboard.state.study import open_scenario
from slatelab.engine.analyses.protocol import get_analysis, run_analysis
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.reporter import format_diagnostic
from slatelab.engine.text import format_count, format_list, quote_label
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import MAX_CANDIDATES
from slatelab.scenarios.serialization import from_document, parse_toml
from slatelab.scenarios.settings_file import format_settings_file

_PREVIEW_WIDTH_PIXELS = 1100


def draw_analysis_selector(state: AnalysisState) -> str:
    """Draw the switch between analyses, starting at that of `state`, and return the selected one.

    Once there is a log, it makes room for the answer and moves to the sidebar.
    """
    names = list(ANALYSIS_DESCRIPTIONS)
    get_label = {name: description.label for name, description in ANALYSIS_DESCRIPTIONS.items()}.__getitem__
    if state.log:
        return st.sidebar.selectbox("Analysis", names, names.index(state.analysis), get_label, f"{state.key}:menu")
    return st.pills(
        "Analysis",
        names,
        default=state.analysis,
        required=True,
        format_func=get_label,
        key=f"{state.key}:analysis",
        label_visibility="collapsed",
        wrap=True,
    )


def follow_analysis_selector(state: AnalysisState, selected_analysis: str) -> None:
    """Rerun the page for `selected_analysis`, unless that is the analysis of `state`."""
    if selected_analysis != state.analysis:
        rerun_with_state(state.switch_analysis(selected_analysis))


def draw_log_setup(state: AnalysisState, log: LoadedLog, selected_analysis: str) -> None:
    """Draw everything that says what `log` means: its settings, the candidates, Confirm and the table of columns.

    The click that leaves for another log or for `selected_analysis` may also commit a text field, so the settings are
    recorded in `state` before any such click is handled.
    """
    toolbar, notice_area = st.container(horizontal=True, vertical_alignment="center"), st.container()
    action_row = st.container(horizontal=True, vertical_alignment="bottom", key="log-actions")
    with st.sidebar:
        draw_log_settings(state, log.column_names, action_row)
    follow_analysis_selector(state, selected_analysis)
    with toolbar:
        _draw_toolbar(state, log)
    with notice_area:
        if log.join_draft:
            draw_join_form(state, log, log.join_draft)
        if state.notice:
            st.caption(f":material/info: {escape_markdown(state.notice)}")
    with action_row:
        if PREDICTIONS_SETTING in state.values:
            draw_prediction_picker(state)
        if POLICIES_SETTING in state.values:
            draw_policy_picker(state)
        if not state.is_confirmed:
            _draw_confirmation(state)
    # Its key changes with the confirmation, which thus collapses it.
    key = f"{state.key}:columns:{state.is_confirmed}"
    style: Literal["compact", "default"] = "compact" if state.is_confirmed else "default"
    with st.expander("Columns and their roles", not state.is_confirmed, key=key, type=style, on_change="rerun"):
        if not state.is_confirmed or was_ever_opened(key):
            with display_input_errors():
                draw_column_table(state, log)


def draw_analysis(state: AnalysisState, log: LoadedLog) -> Result | None:
    """Draw the result of analyzing `log`, or the questions that it raises. Invalid settings dim the last one."""
    model, is_stale = get_analysis(state.analysis).settings, False
    try:
        state.valid_values = model.create(state.values).model_dump(mode="json")
    except InputError as error:
        draw_input_error(error, state)
        is_stale = True
    if not state.valid_values:
        return None
    settings = model.create(state.valid_values)
    key = (state.analysis, log.cache_token, settings.model_dump_json())
    log.result_keys.add(key)
    if is_stale:
        if last_result := server.current.jobs.get_cached_result(key):
            draw_stale_result(_omit_commands(last_result))
        return None
    request = JobRequest(key, partial(run_analysis, state.analysis, log.source, settings))
    slot = f"{state.analysis}:{log.cache_token}"
    if result := wait_for_result(slot, request, draw_preview, partial(draw_input_error, state=state)):
        draw_result(
            _omit_commands(result),
            draw_next_step=partial(_draw_next_step, state, result),
            draw_questions=partial(draw_direction_questions, state, result),
        )
    return result


def _draw_toolbar(state: AnalysisState, log: LoadedLog) -> None:
    size = f"{format_count(log.row_count, 'row')}, {format_count(len(log.column_names), 'column')}"
    st.markdown(f":material/table: **{escape_markdown(log.name)}** :gray[{size}]", width="stretch")
    with st.popover("First rows", type="tertiary", key=(key := f"{state.key}:rows"), on_change="rerun"):
        if was_ever_opened(key):
            st.dataframe(log.preview, hide_index=True, placeholder="", width=_PREVIEW_WIDTH_PIXELS)
    with st.popover("Settings file", type="tertiary"):
        _draw_settings_download(state)
        _draw_settings_uploader(state)
    if not log.sample_name:
        st.button(
            "Join another file", on_click=toggle_join_form, args=[log], type="tertiary", icon=":material/join_left:"
        )
    if st.button("Use another log", type="tertiary", icon=":material/undo:"):
        rerun_with_state(state.remove_log())


def _draw_confirmation(state: AnalysisState) -> None:
    proposals: Proposals = {}
    with suppress(InputError):  # The table shows it.
        proposals = state.propose_roles()
    suggested = proposals[TARGET_SETTING].columns if TARGET_SETTING in proposals else ()
    if 0 < len(suggested) <= MAX_CANDIDATES and not state.values[TARGET_SETTING]:
        st.button(
            escape_label(f"Use {format_list(suggested, max_count=3, format_item=partial(quote_value, max_length=20))}"),
            help="These columns look like candidates.",
            on_click=state.update_values,
            args=[{TARGET_SETTING: list(suggested)}],
            icon=":material/add:",
        )
    if st.button("Confirm and get the answer", type="primary"):
        state.confirm_columns(proposals)
        st.rerun()


def _draw_settings_uploader(state: AnalysisState) -> None:
    """Each accepted file gets a new uploader, so that it is applied once."""
    key = f"{state.key}:settings-file:{st.session_state.setdefault('settings_file_count', 0)}"
    if file := draw_file_uploader(f"Load a {SETTINGS_FILE_NAME}", ["json"], key=key, max_upload_size=1):
        with display_input_errors():
            state.load_settings_file(file.getvalue())
            st.session_state["settings_file_count"] += 1
            st.rerun()


def _draw_settings_download(state: AnalysisState) -> None:
    if st.button(f"Download {SETTINGS_FILE_NAME}", icon=":material/download:"):
        with display_input_errors():
            settings = get_analysis(state.analysis).settings.create(state.values)
            roles = get_displayed_roles(state.propose_roles())
            start_download(SETTINGS_FILE_NAME, format_settings_file(settings, roles))
    st.caption(
        f"The roles and settings, without any rows: for the next export, or for `slatelab {state.analysis} --settings`."
    )


def _omit_commands(result: Result) -> Result:
    """`result` without the note that gives the command for which the page has a button."""
    commands = [format_diagnostic(each) for each in result.diagnostics if each.code == "calibration.direct_estimate"]
    return replace(result, warnings=[each for each in result.warnings if each not in commands]) if commands else result


def _draw_next_step(state: AnalysisState, result: Result) -> None:
    """What a rerun changed. After a calibration: the fitted scenario or, if the fit is poor, a direct estimate."""
    if changes := state.add_changes(result).since_last_run:
        draw_changes(changes)
    if toml := result.files.get("scenario.toml"):
        if st.button("Simulate a demotion with the fitted model", type="primary", icon=":material/timeline:"):
            open_scenario(from_document(parse_toml(toml.encode())))
    elif values := getattr(result.findings, "evaluate_settings", None):
        label = f"Estimate the effect of demoting {format_list(values['demote'], max_count=3, format_item=quote_label)}"
        if st.button(escape_label(label), type="primary", icon=":material/trending_down:"):
            rerun_with_state(state.open_evaluation(values))
