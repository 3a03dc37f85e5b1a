"""Widgets that are generated from a settings model.

Numbers reach the server as entered, and are validated there. Streamlit's own constraints are not used:
they clamp numbers and strip characters without a message.
"""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from slatelab.dashboard.components.markdown import escape_label, escape_markdown, format_message
from slatelab.dashboard.components.table_editor import draw_table_editor, draw_table_popover
from slatelab.scenarios.base import SAMPLING_GROUP
from slatelab.scenarios.settings import MAIN_GROUP, Setting, Settings, describe_settings
from slatelab.scenarios.sweeps import RATIO_FROM_ZERO
from slatelab.scenarios.values import format_typed, mark_percent, parse_number

_MAX_ENTRIES_ON_A_LINE = 8
_ROUND_STEPS = (1, 1.5, 2, 3, 5, 7)


def draw_setting_widgets(
    model: type[Settings],
    initial: Mapping[str, Any],
    key: str,
    *,
    exact: bool = False,
    lazy: bool = False,
    badges: Mapping[str, str] = {},
    custom_widgets: Mapping[str, Callable[[Any, dict[str, Any]], Any]] = {},
    revisions: Mapping[str, int] = {},
    form_cells: Mapping[str, DeltaGenerator | None] = {},
) -> dict[str, Any]:
    """Draw the main settings and an expander per group, and return their values. An invalid one has its error below it.

    Args:
        model: The settings to draw.
        initial: The widgets' starting values, as plain data. They must not change while `key` stays the same.
        key: The prefix of the widgets' keys.
        exact: Use text fields instead of sliders, which also allows values outside a slider's range.
        lazy: Draw an expander's widgets only once it has been opened.
        badges: Text to show beside a setting's label, by setting.
        custom_widgets: By setting, a function of (initial value, widget options) that draws it.
        revisions: By setting, a number to increment along with a change to its `initial` value, to reset its widget.
        form_cells: Where to draw some settings in place of their group: as text fields, and tables at full width.
            None if the form has not been opened.
    """
    specs, values = describe_settings(model), dict(initial)
    error_areas: dict[str, DeltaGenerator] = {}

    def draw_setting(name: str) -> None:
        spec = specs[name]
        is_slider = _fits_slider(spec, initial.get(name)) and not exact and name not in form_cells
        title = spec.title if is_slider or name in custom_widgets else spec.typed_title
        widget = {
            "label": escape_label(f"{title} · {badges[name]}" if name in badges else title),
            "key": f"{key}:{name}:{revisions[name]}" if name in revisions else f"{key}:{name}",
            "help": escape_markdown(spec.help),
        }
        draw_table = draw_table_editor if name in form_cells else draw_table_popover
        draw_default = draw_slider if is_slider else draw_table if spec.kind == "table" else _draw_field
        values[name] = (custom_widgets.get(name) or partial(draw_default, spec))(initial.get(name), widget)
        if not is_slider and name not in custom_widgets:
            error_areas[name] = st.empty()

    for name, cell in form_cells.items():
        if cell is not None:
            with cell:
                draw_setting(name)
    for group, names in _group_settings(specs, form_cells).items():
        expander_key = f"{key}:fold:{group}"
        on_change: Literal["rerun", "ignore"] = "rerun" if lazy else "ignore"
        with st.container() if group == MAIN_GROUP else st.expander(group, key=expander_key, on_change=on_change):
            if group == MAIN_GROUP or not lazy or was_ever_opened(expander_key):
                for name in names:
                    draw_setting(name)
    values = {name: values.get(name) for name in specs}
    _draw_field_errors(model, values, error_areas)
    return values


def _group_settings(specs: Mapping[str, Setting], omitted: Collection[str]) -> dict[str, list[str]]:
    """The names of the settings that have a widget, by group: the main one first, and sampling last."""
    groups: dict[str, list[str]] = {MAIN_GROUP: []}
    for name, spec in specs.items():
        if name not in omitted and not spec.hints.get("fixed"):
            groups.setdefault(spec.group, []).append(name)
    return dict(sorted(groups.items(), key=lambda entry: entry[0] == SAMPLING_GROUP))


def _draw_field_errors(model: type[Settings], values: Mapping[str, Any], areas: Mapping[str, DeltaGenerator]) -> None:
    errors = model.find_errors(values)
    for name in areas.keys() & dict(errors):
        text = " ".join(message for setting, message in errors if setting == name)
        areas[name].markdown(f":small[:red[{format_message(text, model)}]]")


def was_ever_opened(key: str) -> bool:
    """Whether the expander or popover `key` has been open. Drawing its widgets only from then on keeps a page fast."""
    opened_keys: set[str] = st.session_state.setdefault("opened", set())
    if st.session_state.get(key):
        opened_keys.add(key)
    return key in opened_keys


def _fits_slider(spec: Setting, value: Any) -> bool:
    return spec.numeric and spec.typical_range is not None and not spec.optional and isinstance(value, int | float)


def _draw_field(spec: Setting, initial: Any, widget: dict[str, Any]) -> Any:
    if spec.kind == "bool" and not spec.optional:
        return st.toggle(value=bool(initial), **widget)
    if spec.kind in ("choice", "bool"):
        options = [None] * spec.optional + list(spec.options or (False, True))
        widget = widget | {"placeholder": spec.format_value(None)}  # Streamlit takes the option None for no selection.
        return st.selectbox(options=options, index=options.index(initial), format_func=spec.format_value, **widget)
    if spec.kind == "choices":
        selected = st.pills(
            options=spec.options, selection_mode="multi", default=initial, format_func=spec.format_value, **widget
        )
        ordered = [option for option in spec.options if option in selected]
        return initial if set(selected) == set(initial or ()) else ordered or (None if spec.optional else [])
    return _draw_text_field(spec, initial, widget)


def _draw_text_field(spec: Setting, initial: Any, widget: dict[str, Any]) -> Any:
    """Numbers are typed as text too: `st.number_input` drops characters, which turns 0,5 into 5."""
    entries = initial if isinstance(initial, list | tuple) else [] if initial is None else [initial]
    initial_text = ", ".join(format_typed(entry, spec.share) for entry in entries)
    placeholder = spec.format_value(None) if spec.optional else ""
    is_long = len(entries) > _MAX_ENTRIES_ON_A_LINE or "\n" in initial_text
    draw_input = partial(st.text_area, height="content") if is_long else st.text_input
    text = draw_input(value=initial_text, placeholder=placeholder, **widget)
    if text == initial_text:
        return initial
    if spec.optional and not text.strip():
        return None
    return _parse_number(spec, mark_percent(text) if spec.share else text) if spec.numeric else text


def _parse_number(spec: Setting, text: str) -> float | str:
    """The number in `text` if `spec` allows it, so that a slider can start there; else `text`, for validation."""
    with suppress(ValueError, OverflowError):
        number = float(parse_number(text, spec.accepts_percent))
        if (allowed := spec.clamp_value(number)) == number:
            return allowed
    return text


def draw_slider(spec: Setting, initial: float, widget: dict[str, Any]) -> Any:
    """Draw a slider over the typical range of `spec`, starting at `initial`. `widget` holds its label, key and help."""
    assert spec.typical_range is not None
    number_type: Any = int if spec.kind == "int" else float
    low, high = spec.typical_range
    if spec.log_scale:
        stops = sorted({number_type(stop) for stop in (low, *_list_round_numbers(low, high), high, initial)})
        return st.select_slider(options=stops, value=number_type(initial), format_func=spec.format_value, **widget)
    step = spec.step or 10 ** math.floor(math.log10((high - low) / 20))
    bounds = number_type(min(low, initial)), number_type(max(high, initial))
    number_format = "percent" if spec.share else "localized" if high >= 1000 else "%d" if number_type is int else "%g"
    return st.slider(
        min_value=bounds[0],
        max_value=bounds[1],
        value=number_type(initial),
        step=number_type(step) or 1,
        format=number_format,
        **widget,
    )


def _list_round_numbers(low: float, high: float) -> list[float]:
    low = low or high / RATIO_FROM_ZERO
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [stop for power in powers for step in _ROUND_STEPS if low <= (stop := float(f"{step}e{power}")) <= high]
