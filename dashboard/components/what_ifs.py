"""The controls of a study's what-ifs: the menu that opens one, a sweep's values, and a comparison's baseline."""

import streamlit as st

from slatelab.dashboard.state.study import Mode, PageState
from slatelab.scenarios import Scenario
from slatelab.scenarios.base import SAMPLING_GROUP
from slatelab.scenarios.settings import MAIN_GROUP, Setting, describe_settings
from slatelab.scenarios.sweeps import can_sweep, suggest_values
from slatelab.scenarios.values import format_typed, mark_percent, parse_sweep

_LINE_POINTS, _GRID_POINTS = 9, 7
_WHAT_IFS: dict[Mode, str] = {
    "Sweep": "try many values of a setting",
    "Sensitivity": "see which assumptions matter",
    "Compare": "set a change against a baseline",
}


def draw_mode_menu(state: PageState) -> None:
    """Draw the menu of what-ifs and, while `state` is in one, the button that leads back to the answer."""

    def select_mode(mode: Mode) -> None:
        state.current.mode = mode

    mode = state.current.mode
    back_area = st.empty()
    if mode != "Answer":
        back_area.button("Back to the answer", on_click=select_mode, args=["Answer"], icon=":material/arrow_back:")
    st.menu_button(
        "What if" if mode == "Answer" else mode,
        list(_WHAT_IFS),
        format_func=lambda name: f"**{name}**: {_WHAT_IFS[name]}",
        key="what-if",
        on_click=lambda: select_mode(st.session_state["what-if"]),
    )


def draw_sweep_inputs(state: PageState, scenario: Scenario) -> dict[str, list[str]]:
    """One or two settings and their values, as typed."""
    specs = {name: spec for name, spec in describe_settings(type(scenario)).items() if can_sweep(spec)}
    names = sorted(specs, key=lambda name: (specs[name].group == SAMPLING_GROUP, not _is_main_slider(specs[name])))
    previous_sweep = state.current.sweep
    first, second = [*previous_sweep, None, None][:2]
    sweep: dict[str, list[str]] = {}
    for label, initial_name in (("Vary", first or names[0]), ("And also", second)):
        options = [""] * bool(sweep) + [name for name in names if name not in sweep]
        left, right = st.columns([2, 3])
        name = left.selectbox(
            label,
            options,
            options.index(initial_name) if initial_name in options else 0,
            lambda name: specs[name].title if name else "Nothing else",
            key=f"{state.key}:{label}",
        )
        if name:
            count = _GRID_POINTS if sweep else _LINE_POINTS
            values = previous_sweep.get(name) or suggest_values(specs[name], getattr(scenario, name), count)
            text = right.text_input(
                "Over these values" + " (%)" * specs[name].share,
                ", ".join(format_typed(value, specs[name].share) for value in values),
                key=f"{state.key}:values:{name}",
                help="Separate them with a comma and a space, or paste a column.",
            )
            sweep[name] = [mark_percent(value) if specs[name].share else value for value in parse_sweep(text)]
    state.current.sweep = sweep
    return sweep


def draw_baseline_buttons(state: PageState, scenario: Scenario) -> None:
    """Pin `scenario` as the baseline, or unpin. A callback would miss an edit that arrives with the click."""
    if state.baseline is None:
        st.markdown("Pin these settings as the baseline. Then change any of them to see what difference it makes.")
        is_pinned, is_unpinned = st.button("Pin as the baseline", type="primary", icon=":material/push_pin:"), False
    else:
        with st.container(horizontal=True):
            is_pinned = st.button("Pin these settings instead", icon=":material/push_pin:")
            is_unpinned = st.button("Unpin")
    if is_pinned or is_unpinned:
        state.baseline = scenario.without_what_ifs() if is_pinned else None
        st.rerun()


def _is_main_slider(spec: Setting) -> bool:
    return spec.group == MAIN_GROUP and spec.typical_range is not None
