"""The query string: an input after a navigation, and an output in every other script run.

Each rerun request carries the browser's query string, which lags behind the server's by the network latency. Its
content therefore cannot tell a new link from a stale copy, and only a navigation event makes a page read it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlencode

import streamlit as st

from slatelab.dashboard import streamlit_compat
from slatelab.dashboard.state import server
from slatelab.scenarios.links import TAB_PARAMETER, add_display_parameter, remove_trackers


@dataclass
class _NavigationState:
    handled_page: str | None = None  # None until a navigation is handled, so an interrupted run does not lose it.
    has_written_query: bool = False  # Since the last navigation.
    tabs: dict[str, str] = field(default_factory=dict)  # The slug of the selected tab, by page.


def is_navigation_pending() -> bool:
    """Whether a page load, a page switch or the Back or Forward button awaits `finish_navigation`."""
    state = _get_state()
    if streamlit_compat.is_history_navigation() or st.session_state[server.IS_NEW_PAGE]:
        state.handled_page = None
    return bool(state.handled_page != st.session_state["page"])


def start_navigation() -> None:
    """Make the next script run read its query string, even if it is of the same page."""
    _get_state().handled_page = None


def finish_navigation() -> None:
    """Record that the current page has consumed its query string."""
    state = _get_state()
    state.handled_page, state.has_written_query = st.session_state["page"], False


def read_query() -> list[tuple[str, str]]:
    """After a navigation: select the link's tab, and return its other (name, value) pairs, without a tracker's.

    Repeated names are kept. An empty query string leaves the page's tab as it was.
    """
    pairs = remove_trackers((name, value) for name in st.query_params for value in st.query_params.get_all(name))
    if pairs:
        select_tab(dict(pairs).get(TAB_PARAMETER, ""))
    return [(name, value) for name, value in pairs if name != TAB_PARAMETER]


def write_query(query: Mapping[str, str]) -> None:
    """Set the address bar to `query` and the selected tab.

    After the first write it is always sent, since an earlier one may still be in flight.
    """
    state, query = _get_state(), _add_tab(query)
    if state.has_written_query or st.query_params.to_dict() != query:
        state.has_written_query = True
        st.query_params.from_dict(query)


def build_link(query: Mapping[str, str]) -> str:
    """The URL of this page with `query` and the selected tab."""
    return f"{get_base_url()}/{st.session_state['page']}?{urlencode(_add_tab(query), safe=',:')}"


def select_tab(title: str) -> None:
    """Open the tab or section `title` when this page next draws a result; the first one if `title` is empty."""
    _get_state().tabs[st.session_state["page"]] = _to_slug(title)


def is_tab_selected(title: str) -> bool:
    """Whether `title` is that of the tab or section that was selected on this page."""
    return bool(title) and _to_slug(title) == get_selected_tab()


def get_selected_tab() -> str:
    """The selected tab of this page as a link names it, such as "bad-days". Empty if none was selected."""
    return _get_state().tabs.get(st.session_state["page"], "")


def _to_slug(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.lower()))


def _add_tab(query: Mapping[str, str]) -> dict[str, str]:
    return add_display_parameter(query, TAB_PARAMETER, get_selected_tab())


def get_base_url() -> str:
    """The dashboard's URL as this browser knows it."""
    return server.current.public_url or (st.context.url or "").removesuffix(st.session_state["page"]).rstrip("/")


def _get_state() -> _NavigationState:
    state: _NavigationState = st.session_state.setdefault("navigation", _NavigationState())
    return state
