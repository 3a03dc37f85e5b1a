"""The share panel: the link, the report and the files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import streamlit as st

from slatelab.dashboard.charts.view import get_view
from slatelab.dashboard.components.files import start_download
from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.dashboard.export import sanitize_file_name, to_csv
from slatelab.dashboard.report import render_report
from slatelab.dashboard.state import server
from slatelab.dashboard.state.requests import create_section_request
from slatelab.engine.core.result import Result
from slatelab.scenarios import Scenario, to_toml

_REPORT_FILE_NAME = "slatelab-report.html"
_SCENARIO_FILE_NAME = "scenario.toml"


@dataclass(frozen=True)
class Reproduction:
    """What another person needs to get the same result."""

    link: str = ""  # Empty if no link reproduces the result.
    instructions: str = ""  # The steps that `link` does not cover.
    scenario: Scenario | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # Inputs besides `scenario`, by file name.
    link_grants_access: bool = False  # Whether `link` opens a stored log. A report never holds such a link.


def draw_share_panel(result: Result | None, reproduction: Reproduction) -> None:
    """Draw the ways to share `result`. A link to a local server reaches nobody else, so there the report is first."""
    if server.current.is_shared:
        _draw_link(reproduction, "Anyone with access to this server gets the same numbers from this link.")
    _draw_report_form(result, reproduction)
    if not server.current.is_shared:
        caption = "Slatelab is running on your computer, so this link reaches nobody else: send the report."
        suffix = " Someone who has Slatelab too can open it there." if reproduction.scenario else ""
        _draw_link(reproduction, caption + suffix)
    files = {name: text.encode() for name, text in (result.files if result else {}).items()} | dict(reproduction.files)
    with st.container(horizontal=True):
        if result:
            _draw_file_button("summary.csv", partial(to_csv, result.summary))
        for name, content in files.items():
            _draw_file_button(sanitize_file_name(name), partial(bytes, content))
        if reproduction.scenario:
            _draw_scenario_button(reproduction.scenario)


def _draw_link(reproduction: Reproduction, caption: str) -> None:
    if reproduction.link:
        st.markdown("**Copy the link**")
        st.code(reproduction.link, language=None)
        st.caption(caption)
    if reproduction.instructions:
        st.caption(escape_markdown(reproduction.instructions))


def _draw_file_button(name: str, get_content: Callable[[], str | bytes]) -> None:
    st.download_button(escape_markdown(name), get_content, name, on_click="ignore", icon=":material/download:")


@st.fragment
def _draw_scenario_button(scenario: Scenario) -> None:
    if st.button(_SCENARIO_FILE_NAME, icon=":material/download:"):
        start_download(_SCENARIO_FILE_NAME, to_toml(scenario))


@st.fragment
def _draw_report_form(result: Result | None, reproduction: Reproduction) -> None:
    page = st.session_state["page"]
    note = st.text_area("Your note for the report", max_chars=5000, key=f"note:{page}", persist_state="session")
    with st.container(horizontal=True, vertical_alignment="center"):
        is_clicked = st.button(
            "Make the report",
            help="Downloads one file with the answer, the charts and the settings. It opens offline.",
            icon=":material/description:",
            type="primary",
            disabled=result is None,
        )
        if is_clicked and result:
            with st.spinner("Drawing the charts"):
                html = render_shared_report(result, reproduction, note)
            st.caption(f"Downloaded as {_REPORT_FILE_NAME}")
            start_download(_REPORT_FILE_NAME, html)


def collect_section_results(result: Result) -> dict[str, Result]:
    """By title, the results of the sections of `result` that have their own computation and have been opened."""
    return {
        section.title: cached
        for section in get_view(result.kind).sections
        if section.compute
        and (cached := server.current.jobs.get_cached_result(create_section_request(section, result.scenario).key))
    }


def render_shared_report(result: Result, reproduction: Reproduction, note: str = "") -> str:
    """The report of `result` with the user's `note`. It holds no link that opens a stored log."""
    if reproduction.scenario:
        result = replace(result, scenario=result.scenario.replace(title=reproduction.scenario.title))
    link = "" if reproduction.link_grants_access else reproduction.link
    return render_report(result, link, note, collect_section_results(result), instructions=reproduction.instructions)
