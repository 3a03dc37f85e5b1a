"""A study page's sidebar: the model switch, presets, settings, a saved policy and the scenario file."""

from collections.abc import Mapping
from dataclasses import dataclass

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from slatelab.dashboard.components.case_form import draw_case_form
from slatelab.dashboard.components.files import draw_file_uploader
from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.dashboard.components.settings import draw_setting_widgets, was_ever_opened
from slatelab.dashboard.state.study import (
    PageState,
    activate_study,
    get_study_states,
    open_scenario,
    reset_study,
    select_preset,
)
from slatelab.engine.core.runner import Attachments
from slatelab.scenarios import InputError, list_presets
from slatelab.scenarios.registry import STUDIES
from slatelab.scenarios.serialization import from_document, parse_toml
from slatelab.scenarios.settings import describe_settings

_STATE_KEY = "saved_policy"


@dataclass(frozen=True)
class SavedPolicy:
    """A policy file that the user added. The browser tab keeps it until it is removed."""

    file_name: str
    content: bytes

    def to_attachments(self) -> Attachments:
        """The policy as keyword arguments of a study."""
        return {"policies": {"Saved policy": self.content}}


def draw_policy_uploader() -> SavedPolicy | None:
    """Draw the uploader, or the loaded policy with a button that removes it."""
    policy: SavedPolicy | None = st.session_state.get(_STATE_KEY)
    if policy is None:
        with st.expander("Add a saved policy", key="policy-fold", on_change="rerun"):
            if not was_ever_opened("policy-fold"):
                return None
            help = "It runs beside the others. A link does not carry it."
            file = draw_file_uploader("A file from the Training tab", ["json"], help=help, max_upload_size=2)
        if file is not None:  # Copied, since Streamlit discards an uploader's file on a page switch.
            st.session_state[_STATE_KEY] = SavedPolicy(file.name, file.getvalue())
            st.rerun()
        return None
    with st.container(border=True):
        st.markdown(f"Saved policy: **{escape_markdown(policy.file_name)}**")
        st.caption("It runs beside the others. The address bar does not carry it.")
        st.button("Remove the policy", icon=":material/close:", on_click=st.session_state.pop, args=[_STATE_KEY, None])
    return policy


def draw_settings(state: PageState, models: Mapping[str, str], form_area: DeltaGenerator) -> None:
    """Draw the settings into `state.current`. `models` maps the page's studies to their labels in the model switch.

    Those that describe the user's own case go into `form_area`.
    The actions are applied after the settings are read, not in callbacks: one rerun may carry an edit and a click.
    """
    model, study = type(state.scenario), state.scenario.study
    selected_study = _draw_model_switch(state, models) if models else study
    with st.container(horizontal=True, wrap=False):
        selected_preset = _draw_preset_menu(STUDIES[study].page)
        is_reset = st.button(
            "Reset",
            help="Back to the defaults. The browser's Back button undoes it.",
            disabled=study not in list_presets(),  # A fitted scenario has no defaults.
        )
    preset_note = st.empty()
    is_exact = st.session_state.get("is_exact", False)
    with form_area:
        form_cells = draw_case_form(state.scenario)
    state.current.settings = draw_setting_widgets(
        model,
        state.initial.settings,
        state.key,
        exact=is_exact,
        lazy=True,
        badges=state.scenario.get_badges(),
        form_cells=form_cells,
    )
    if names := state.list_custom_settings():
        labels = ", ".join(describe_settings(model)[name].label for name in names)
        preset_note.caption(escape_markdown(f"Your values, kept in this preset: {labels}."))
    st.session_state["is_exact"] = st.toggle(
        "Type exact values",
        is_exact,
        key=f"{state.key}:exact",
        help="Number fields in place of sliders, which also reach past the sliders' ranges.",
    )
    if selected_preset:
        select_preset(selected_preset)
    elif is_reset:
        reset_study(study)
    elif selected_study != study:
        activate_study(selected_study)
    elif st.session_state["is_exact"] != is_exact:
        state.recreate_widgets()
    else:
        return
    st.rerun()


def draw_scenario_uploader(state: PageState) -> None:
    """Draw the uploader for a scenario file, which then replaces `state`."""
    with st.expander("Open a scenario file", key="scenario-fold", on_change="rerun"):
        if not was_ever_opened("scenario-fold"):
            return
        file = draw_file_uploader("A TOML file from Share", ["toml"], key=f"{state.key}:file", max_upload_size=1)
        try:
            if file is not None:
                open_scenario(from_document(parse_toml(file.getvalue())))
        except InputError as error:
            st.error(escape_markdown(str(error)), icon=":material/error:")


def _draw_model_switch(state: PageState, models: Mapping[str, str]) -> str:
    """Offer the first two models always, and each other one once this tab has opened it."""
    studies = [study for index, study in enumerate(models) if index < 2 or study in get_study_states()]
    return st.pills(
        "Model",
        studies,
        default=state.scenario.study,
        required=True,
        format_func=models.__getitem__,
        key=f"{state.key}:model",
        width="stretch",
        wrap=True,
    )


def _draw_preset_menu(page: str) -> str | None:
    options = {name: preset for name, preset in list_presets().items() if STUDIES[preset.study].page == page}
    return st.menu_button(
        "Start from a preset",
        sorted(options, key=lambda name: (not options[name].question, options[name].order)),
        format_func=lambda name: escape_markdown(options[name].question or name),
        key="preset",
        width="stretch",
    )
