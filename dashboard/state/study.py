"""A browser tab's input for each study, which outlives its widgets."""

from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal, get_args

import streamlit as st

from slatelab.dashboard.state import navigation, server
from slatelab.scenarios import InputError, Scenario, list_presets, load
from slatelab.scenarios.errors import format_unknown_name
from slatelab.scenarios.links import VIEW_PARAMETER, add_display_parameter
from slatelab.scenarios.loading import find_preset_by_title, get_preset
from slatelab.scenarios.registry import STUDIES, get_scenario_model
from slatelab.scenarios.serialization import from_query, to_query

type Mode = Literal["Answer", "Sweep", "Sensitivity", "Compare"]

_MODES: dict[str, Mode] = {mode.lower(): mode for mode in get_args(Mode.__value__)}  # By their names in links.
PRESET_PARAMETER = "preset"  # `?preset=NAME` applies a preset to the tab's own settings.

_key_counter = count()


@dataclass
class Inputs:
    """Widget values as entered. They need not be valid."""

    settings: dict[str, Any]
    title: str
    mode: Mode
    sweep: dict[str, Any]


@dataclass
class PageState:
    """One study's state. Widgets start at `initial`, are identified by `key`, and write to `current`."""

    scenario: Scenario  # The last valid input, which the address bar holds.
    baseline: Scenario | None
    current: Inputs
    initial: Inputs = field(init=False)
    key: str = field(init=False)
    preset: str | None = None  # The preset that was applied last.
    overridden: dict[str, Any] = field(default_factory=dict)  # The values that `preset` replaced, by setting.

    def __post_init__(self) -> None:
        self.recreate_widgets()

    def recreate_widgets(self) -> None:
        """Give the widgets new keys, so that they start at `current`."""
        self.initial = replace(self.current)
        self.key = f"state{next(_key_counter)}"

    def to_query(self, scenario: Scenario | None = None) -> dict[str, str]:
        """The query of a link to `scenario`, by default this state's, in the current mode."""
        scenario, mode = scenario or self.scenario, self.current.mode
        return add_display_parameter(to_query(scenario), VIEW_PARAMETER, mode.lower() * (mode != _infer_mode(scenario)))

    def apply_preset(self, name: str) -> None:
        """Set the settings that preset `name` specifies, after undoing the previous preset. Other input is kept."""
        settings, preset = dict(self.current.settings), get_preset(name)
        if self.preset:
            applied = load(self.preset).dump_settings()
            settings |= {key: value for key, value in self.overridden.items() if settings[key] == applied[key]}
        overrides = _get_overrides(name)
        self.preset, self.overridden = name, {key: settings[key] for key in overrides}
        self.current.settings = settings | overrides
        if not self.current.title or find_preset_by_title(self.current.title):
            self.current.title = preset.document.get("title", "")
        if preset.tab:
            self.current.mode = "Answer"
            navigation.select_tab(preset.tab)

    def list_custom_settings(self) -> list[str]:
        """The names of the settings that differ from the applied preset's, and did when the widgets were created."""
        expected = load(self.preset).dump_settings() if self.preset else {}
        initial, current = self.initial.settings, self.current.settings
        return [name for name, value in expected.items() if value not in (initial[name], current[name])]


def get_page_state(default_study: str) -> PageState:
    """The active state of the page that starts with `default_study`. An invalid link raises InputError."""
    page = STUDIES[default_study].page
    is_navigation = navigation.is_navigation_pending()
    if is_navigation:
        _apply_query(navigation.read_query(), page)
    state = get_active_state(page) or activate_study(default_study)
    if is_navigation:
        state.recreate_widgets()
        navigation.finish_navigation()
    return state


def get_study_states() -> dict[str, PageState]:
    """The state of each study that this tab has opened, by study name."""
    states: dict[str, PageState] = st.session_state.setdefault("study_states", {})
    return states


def activate_study(study: str) -> PageState:
    """Show `study` on its page as the user left it, or at its defaults if it has no state yet."""
    state = get_study_states().get(study)
    return _activate_state(state) if state else reset_study(study)


def reset_study(study: str) -> PageState:
    """Show `study` at its defaults, without a title, sweep or baseline."""
    return set_scenario(get_scenario_model(study).create({}))


def select_preset(name: str) -> PageState:
    """Show the study of preset `name`, with the preset applied to that study's state."""
    state = activate_study(get_preset(name).study)
    state.apply_preset(name)
    state.recreate_widgets()
    return state


def set_scenario(scenario: Scenario) -> PageState:
    """Replace the whole state of the scenario's study."""
    baseline = None if scenario.baseline is None else scenario.get_baseline_scenario()
    inputs = Inputs(scenario.dump_settings(), scenario.title, _infer_mode(scenario), dict(scenario.sweep))
    state = PageState(scenario, baseline, inputs)
    name = find_preset_by_title(scenario.title)
    if name and (preset := list_presets()[name]).study == scenario.study:
        defaults, previous = type(scenario).create({}).dump_settings(), get_study_states().get(scenario.study)
        state.preset, state.overridden = name, {key: defaults[key] for key in _get_overrides(name)}
        if preset.tab and not navigation.get_selected_tab() and not (previous and previous.preset == name):
            navigation.select_tab(preset.tab)
    return _activate_state(state)


def open_scenario(scenario: Scenario) -> None:
    """Switch to the scenario's page and show it there."""
    get_study_states().pop(scenario.study, None)  # Its page then reads the whole state from the query string.
    _switch_page(scenario.study, to_query(scenario))


def _switch_page(study: str, query: dict[str, str]) -> None:
    navigation.start_navigation()
    st.switch_page(server.get_page_script(STUDIES[study].page), query_params=query)


def _apply_query(query: list[tuple[str, str]], page: str) -> None:
    state, view = get_active_state(page), dict(query).get(VIEW_PARAMETER)
    if view is not None and view.lower() not in _MODES:
        raise InputError(format_unknown_name("view", view, _MODES))
    settings = [(name, text) for name, text in query if name != VIEW_PARAMETER]
    if not settings:
        return
    if [name for name, _ in settings] == [PRESET_PARAMETER]:
        preset, tab = settings[0][1], navigation.get_selected_tab()
        _follow_link(get_preset(preset).study, page)
        state = select_preset(preset)
        navigation.select_tab(tab or navigation.get_selected_tab())
    elif state and sorted(settings) == sorted(to_query(state.scenario).items()):
        state.current.mode = _infer_mode(state.scenario)
    else:
        _follow_link((scenario := from_query(settings)).study, page)
        state = set_scenario(scenario)
    if view:
        state.current.mode = _MODES[view.lower()]


def _follow_link(study: str, page: str) -> None:
    """Open the query string on the page of `study`, unless that is `page`."""
    if STUDIES[study].page != page:
        _switch_page(study, st.query_params.to_dict())


def _infer_mode(scenario: Scenario) -> Mode:
    """The mode in which a link to `scenario` opens if it names none."""
    return "Sweep" if scenario.sweep else "Answer" if scenario.baseline is None else "Compare"


def _get_overrides(preset: str) -> dict[str, Any]:
    return {name: value for name, value in load(preset).dump_settings().items() if name in get_preset(preset).document}


def get_active_state(page: str) -> PageState | None:
    """The state that `page` shows, if any. Unlike `get_page_state`, it does not read the query string."""
    return get_study_states().get(st.session_state.get(f"active_study:{page}", ""))


def _activate_state(state: PageState) -> PageState:
    study = state.scenario.study
    state.recreate_widgets()
    get_study_states()[study] = state
    st.session_state[f"active_study:{STUDIES[study].page}"] = study
    return state
