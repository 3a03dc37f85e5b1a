"""A study's page: settings in the sidebar; the result, the what-ifs and the share panel in the main area."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import cast

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from slatelab.dashboard import streamlit_compat
from slatelab.dashboard.charts.view import get_view
from slatelab.dashboard.components.case_form import draw_case_summary
from slatelab.dashboard.components.markdown import escape_markdown, format_message
from slatelab.dashboard.components.progress import draw_refinement, request_draft, wait_for_result
from slatelab.dashboard.components.result import TabRenderers, draw_preview, draw_result, draw_stale_result
from slatelab.dashboard.components.save import SaveableResult, draw_save_panel, draw_save_popover
from slatelab.dashboard.components.settings import was_ever_opened
from slatelab.dashboard.components.share import Reproduction, draw_share_panel
from slatelab.dashboard.components.sidebar import (
    SavedPolicy,
    draw_policy_uploader,
    draw_scenario_uploader,
    draw_settings,
)
from slatelab.dashboard.components.what_ifs import draw_baseline_buttons, draw_mode_menu, draw_sweep_inputs
from slatelab.dashboard.state import navigation, requests, server
from slatelab.dashboard.state.study import PageState, get_page_state, reset_study
from slatelab.engine.core.result import Result
from slatelab.engine.core.runner import Attachments
from slatelab.engine.reporting.comparison import describe_as_comparison
from slatelab.engine.reporting.sampling import describe_draft
from slatelab.scenarios import InputError, Scenario

_NO_REPRODUCTION = Reproduction(instructions="There is no link until the error on the page is corrected.")


def draw_study_page(
    default_study: str,
    *,
    models: Mapping[str, str] = {},
    tab_renderers: TabRenderers = {},
    accepts_policy: bool = False,
) -> None:
    """Draw a whole page, which starts with `default_study`.

    `models` maps the page's studies to their labels in the model switch. `tab_renderers` replace the cards of some
    tabs. With `accepts_policy`, the user can add a saved policy to the run.
    """
    try:
        state = get_page_state(default_study)
    except InputError as error:
        _draw_link_error(error, default_study)
        return
    # A page that is still empty gets its title and settings without waiting for the result.
    with nullcontext() if st.session_state[server.IS_NEW_PAGE] else streamlit_compat.batch_messages():
        _draw_page(state, models, tab_renderers, accepts_policy)


def _draw_page(state: PageState, models: Mapping[str, str], tab_renderers: TabRenderers, accepts_policy: bool) -> None:
    with st.container(horizontal=True, vertical_alignment="center", key="page-heading"):
        title_area = st.empty()
        with st.container(horizontal=True, width="content", gap="xsmall"):
            draw_mode_menu(state)
            save_popover = draw_save_popover()
            share_popover = st.popover("Share", icon=":material/share:", key="share", on_change="rerun")
    if was_ever_opened("share"):
        state.current.title = share_popover.text_input(
            "Title", state.initial.title, 200, f"{state.key}:title", placeholder="For the page and the report"
        )
    title = state.current.title or get_view(state.scenario.study).question
    title_area.title(escape_markdown(title), anchor=False)
    form_area, input_area = st.container(key="case-form", gap=None), st.container()
    with st.sidebar:
        draw_settings(state, models, form_area)
        policy = draw_policy_uploader() if accepts_policy else None
        draw_scenario_uploader(state)
    is_stale = False
    try:
        with input_area:
            _update_scenario(state)
    except InputError as error:
        input_area.error(format_message(str(error), type(state.scenario)), icon=":material/error:")
        is_stale = True
    navigation.write_query(state.to_query())
    with form_area:
        draw_case_summary(state.scenario)
    status_area = st.container(key="refinement").empty()
    result = _draw_body(state, policy.to_attachments() if policy else {}, tab_renderers, status_area, is_stale)
    if save_popover:
        with save_popover:
            draw_save_panel(SaveableResult(result, title, _describe_reproduction(state, policy)) if result else None)
    if share_popover.open:
        with share_popover:
            draw_share_panel(result, _NO_REPRODUCTION if is_stale else _describe_reproduction(state, policy))


def _draw_link_error(error: InputError, default_study: str) -> None:
    def load_defaults() -> None:
        reset_study(default_study)
        navigation.finish_navigation()

    st.title("This link cannot be opened", anchor=False)
    st.error(escape_markdown(str(error)), icon=":material/link_off:")
    st.button("Start from the defaults", on_click=load_defaults)


def _update_scenario(state: PageState) -> None:
    """Validate `state.current` into `state.scenario`. Invalid input raises InputError."""
    scenario = type(state.scenario).create(state.current.settings | {"title": state.current.title})
    if state.current.mode == "Compare":
        draw_baseline_buttons(state, scenario)
    sweep = draw_sweep_inputs(state, scenario) if state.current.mode == "Sweep" else {}
    previous, state.scenario = state.scenario, scenario.with_baseline(state.baseline).replace(sweep=sweep)
    if state.scenario.get_badges() != previous.get_badges():
        st.rerun()


def _get_displayed_scenario(state: PageState) -> Scenario:
    """The scenario that the current mode computes: only Compare uses the baseline, and only Sweep the sweep."""
    mode, scenario = state.current.mode, state.scenario
    return scenario.replace(
        baseline=scenario.baseline if mode == "Compare" else None, sweep=scenario.sweep if mode == "Sweep" else {}
    )


def _draw_body(
    state: PageState, attachments: Attachments, tab_renderers: TabRenderers, status_area: DeltaGenerator, is_stale: bool
) -> Result | None:
    """Draw the result of `state.scenario`, and return it if it is final. If `is_stale`, the input has since changed."""
    mode, scenario = state.current.mode, _get_displayed_scenario(state)
    if (mode == "Compare" and scenario.baseline is None) or (mode == "Sweep" and not scenario.sweep):
        return None
    if mode == "Sensitivity":
        request = requests.create_sensitivity_request(scenario, attachments)
    else:
        request = requests.create_simulation_request(scenario, attachments)
    transform: Callable[[Result], Result] = describe_as_comparison if mode == "Compare" else lambda result: result
    slot = f"{scenario.study}:{mode}"
    draft_request = None if is_stale else request_draft(slot, request)
    result = wait_for_result(
        slot, draft_request or request, lambda partial_result: draw_preview(transform(partial_result))
    )
    if result is None:
        return None
    if is_stale:
        draw_stale_result(transform(result))
        return None
    draw_result(transform(result), tab_renderers, final_settings=scenario if draft_request else None)
    if draft_request:
        with status_area.container():
            draw_refinement(slot, request, describe_draft(cast(Scenario, result.scenario), scenario))
        return None
    return result


def _describe_reproduction(state: PageState, policy: SavedPolicy | None) -> Reproduction:
    last_step = " Then choose Sensitivity." if state.current.mode == "Sensitivity" else ""
    if policy:
        instructions = (
            f"This result includes the saved policy '{policy.file_name}', which a link cannot carry. To reproduce it, "
            f"open scenario.toml and add that policy file.{last_step}"
        )
        files = {policy.file_name: policy.content}
        return Reproduction(instructions=instructions, scenario=state.scenario, files=files)
    return Reproduction(navigation.build_link(state.to_query(_get_displayed_scenario(state))), scenario=state.scenario)
