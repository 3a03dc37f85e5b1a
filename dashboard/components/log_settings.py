"""The widgets of an analysis's settings, with pickers for those that name columns or dates."""

from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from slatelab.dashboard.components.settings import draw_setting_widgets, draw_slider
from slatelab.dashboard.state.analysis import AnalysisState
from slatelab.dashboard.state.column_uses import TARGET_SETTING, list_column_settings, list_names
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.scenarios.base import LogSettings
from slatelab.scenarios.settings import LIST_KINDS, Setting, describe_settings

_NO_COLUMN = ""
_TARGET_PLACEHOLDER = "The columns of your own rankers"
_BUDGET_SETTINGS = ("budget", "extra")
_SLIDER_WIDTH_PIXELS, _FIELD_WIDTH_PIXELS = 180, 220
_MAX_EAGER_COLUMNS = 1000  # Every picker lists every column, which slows the browser down.


def draw_log_settings(state: AnalysisState, columns: list[str], target_area: DeltaGenerator) -> None:
    """Draw every setting but the roles, and record their values in `state`.

    Args:
        columns: The log's column names.
        target_area: For the user's own question: target policies, types to demote, the control arm or the budget.
    """
    model: type[LogSettings] = get_analysis(state.analysis).settings
    specs = describe_settings(model)
    custom_widgets: dict[str, Any] = {name: _draw_date_picker for name, spec in specs.items() if "date" in spec.hints}
    for name, keywords in list_column_settings(model).items():
        custom_widgets[name] = partial(_draw_column_picker, specs[name], [*keywords, *columns])
    if TARGET_SETTING in custom_widgets:
        draw_picker = custom_widgets[TARGET_SETTING]
        custom_widgets[TARGET_SETTING] = partial(_draw_in_container, target_area, draw_picker, _TARGET_PLACEHOLDER)
    if "demote" in specs:
        draw_picker = partial(_draw_type_picker, state)
        placeholder = "None" if TARGET_SETTING in specs else "Those that wear patience most"
        custom_widgets["demote"] = partial(_draw_in_container, target_area, draw_picker, placeholder)
    if "control" in specs:
        draw_picker = partial(_draw_control_picker, state)
        custom_widgets["control"] = partial(_draw_in_container, target_area, draw_picker, "Automatic")
        custom_widgets["guardrails"] = partial(
            _draw_in_container, target_area, custom_widgets["guardrails"], "Automatic"
        )
    if "cut" in specs:
        custom_widgets["cut"] = partial(_draw_cut_slider, target_area, state, specs["cut"])
    state.values |= draw_setting_widgets(
        model,
        state.initial_values,
        state.key,
        lazy=len(columns) > _MAX_EAGER_COLUMNS,
        custom_widgets=custom_widgets,
        revisions=state.revisions,
        form_cells={
            name: target_area.container(width=_FIELD_WIDTH_PIXELS) for name in _BUDGET_SETTINGS if name in specs
        },
    )


def _draw_column_picker(spec: Setting, options: list[str], initial: Any, widget: dict[str, Any]) -> Any:
    options = list(dict.fromkeys([*options, *list_names(initial)]))
    if spec.kind in LIST_KINDS:
        # An optional list is inferred while it is unset, so the empty list needs its own option.
        widget.setdefault("placeholder", "Automatic")
        selected = st.multiselect(
            options=[_NO_COLUMN, *options] if spec.optional else options,
            default=[_NO_COLUMN] if spec.optional and initial == [] else initial,
            format_func=lambda column: column or "None at all",
            select_all=False,
            wrap=True,
            **widget,
        )
        return [column for column in selected if column] if selected or not spec.optional else None
    st.session_state.setdefault(widget["key"], initial)  # Only a selectbox with index=None can be cleared.
    return st.selectbox(options=options, index=None, placeholder="Choose a column", **widget)


def _draw_in_container(
    container: DeltaGenerator, draw_picker: Callable[..., Any], placeholder: str, initial: Any, widget: dict[str, Any]
) -> Any:
    with container:
        return draw_picker(initial, widget | {"placeholder": placeholder})


def _draw_type_picker(state: AnalysisState, initial: list[str], widget: dict[str, Any]) -> list[str]:
    """A log with too many actions to list still takes their typed names. The choice is recorded in `state` at once."""
    options = list(dict.fromkeys([*state.list_item_types(), *initial]))
    selected = st.multiselect(options=options, default=initial, accept_new_options=True, select_all=False, **widget)
    state.values["demote"] = selected
    return selected


def _draw_control_picker(state: AnalysisState, initial: str | None, widget: dict[str, Any]) -> str | None:
    st.session_state.setdefault(widget["key"], initial)  # Only a selectbox with index=None can be cleared.
    options = list(dict.fromkeys([*state.list_arms(), *list_names(initial)]))
    return st.selectbox(options=options, index=None, width=_FIELD_WIDTH_PIXELS, **widget)


def _draw_cut_slider(
    container: DeltaGenerator, state: AnalysisState, spec: Setting, initial: float, widget: dict[str, Any]
) -> Any:
    """Drawn only beside a demoted type. It starts at the current value, since Streamlit forgets a hidden widget's."""
    if not state.values["demote"]:
        state.initial_values["cut"] = state.values["cut"]
        return state.values["cut"]
    with container:
        return draw_slider(spec, initial, widget | {"width": _SLIDER_WIDTH_PIXELS})


def _draw_date_picker(initial: str | None, widget: dict[str, Any]) -> str | None:
    st.session_state.setdefault(widget["key"], date.fromisoformat(initial[:10]) if initial else None)
    day = st.date_input(
        value=None, min_value=date(1990, 1, 1), max_value=date(2100, 1, 1), format="YYYY-MM-DD", **widget
    )
    return day.isoformat() if day else None
