"""The tabs of a result. The selection belongs to the page, so it is in its link and outlives a progress bar."""

from collections.abc import Callable, Iterable, Mapping

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from slatelab.dashboard.charts.view import Section
from slatelab.dashboard.state import navigation

_MENU_WIDTH_PIXELS = 320


def draw_tabs(tabs: Mapping[str, list[Section]]) -> tuple[Section, DeltaGenerator]:
    """Draw `tabs`, whose keys are their titles. Return the selected section, and the container to draw it in."""
    sections = [section for members in tabs.values() for section in members]
    if len(sections) == 1:
        return sections[0], st.container()
    section = find_selected_section(sections)
    if section is None:
        navigation.select_tab("")
        section = sections[0]
    titles, title = list(tabs), section.tab or section.title
    key = f"tabs:{titles}"
    st.session_state[key] = title
    containers = st.tabs(titles, key=key, on_change=_create_callback(key, lambda title: tabs[title][0].title))
    container = containers[titles.index(title)]
    if len(tabs[title]) > 1:
        st.session_state[menu_key := f"tab-menu:{title}"] = section.title
        container.selectbox(
            "Show",
            [member.title for member in tabs[title]],
            key=menu_key,
            on_change=_create_callback(menu_key, str),
            label_visibility="collapsed",
            width=_MENU_WIDTH_PIXELS,
        )
    return section, container


def find_selected_section(sections: Iterable[Section]) -> Section | None:
    """The one of `sections` that is selected on this page, by its own title or by that of its tab."""
    return next((each for each in sections if any(map(navigation.is_tab_selected, (each.title, each.tab)))), None)


def _create_callback(key: str, get_section_title: Callable[[str], str]) -> Callable[[], None]:
    return lambda: navigation.select_tab(get_section_title(st.session_state[key]))
