"""Draw a Result: its headline, tiles and charts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import streamlit as st

from slatelab.dashboard.charts.view import (
    Card,
    Section,
    Tile,
    build_vega_lite_spec,
    get_view,
    group_tabs,
    list_ready_sections,
)
from slatelab.dashboard.components.markdown import escape_label, escape_markdown, format_message
from slatelab.dashboard.components.notes import draw_alerts, draw_routine_notes
from slatelab.dashboard.components.progress import SKELETON_HEIGHT_PIXELS, wait_for_result
from slatelab.dashboard.components.tabs import draw_tabs, find_selected_section
from slatelab.dashboard.export import sanitize_file_name, to_csv, to_html_table
from slatelab.dashboard.report import render_png
from slatelab.dashboard.state.requests import create_section_request
from slatelab.engine.core.result import Result
from slatelab.scenarios.settings import Settings

# By section title: a function that draws the tab instead of its cards, for tabs that have widgets.
type TabRenderers = Mapping[str, Callable[[Result], None]]

_MAX_STATIC_TABLE_ROWS = 45  # A longer one scrolls, and can be sorted.
# The padding of Streamlit's chart theme leaves little space for the data.
_COMPACT_CHART_CONFIG = {
    "padding": {"bottom": 2, "top": 4, "right": 12},
    "axis": {"titlePadding": 8, "labelPadding": 6},
    "axisX": {"titlePadding": 8, "labelPadding": 6},
    "axisXDiscrete": {"labelFlush": False},
    "axisYDiscrete": {"labelFlush": False},
    "legend": {"padding": 0, "offset": 10, "labelFontSize": 13, "rowPadding": 3},
}


def draw_result(
    result: Result,
    tab_renderers: Mapping[str, Callable[[Result], None]] = {},
    draw_next_step: Callable[[], None] = lambda: None,
    draw_questions: Callable[[], None] = lambda: None,
    final_settings: Settings | None = None,
) -> None:
    """Draw all of `result`.

    Args:
        tab_renderers: They replace some tabs' cards.
        draw_next_step: May add a button below the warnings.
        draw_questions: May add buttons between the headline and the warnings.
        final_settings: If `result` is a first answer, the settings of the one that will replace it.
    """
    _draw_summary(result, draw_questions, draw_next_step)
    section, container = draw_tabs(group_tabs(result.kind, final_settings or result.scenario))
    with container:
        if final_settings and section not in list_ready_sections(result):
            st.skeleton(height=SKELETON_HEIGHT_PIXELS)
        else:
            _draw_section(section, result, tab_renderers)
    if method := get_view(result.kind).method:
        expander = st.expander("How this is computed", key="method", on_change="rerun")
        if expander.open:  # Its formulas are thousands of elements, even while they are hidden.
            expander.markdown(method)


def draw_preview(result: Result) -> None:
    """Draw a partial or previous `result`, without the elements that would start another job."""
    _draw_summary(result)
    ready_sections = list_ready_sections(result)
    section = find_selected_section(ready_sections) or ready_sections[0]
    draw_cards(section.build_cards(result), with_downloads=False)


def draw_stale_result(result: Result) -> None:
    """Draw `result`, dimmed, below an error in the settings that have replaced its own."""
    st.markdown(":orange[:material/history: **Out of date.**] The answer below is for your last valid settings.")
    with st.container(key="earlier-result"):
        draw_preview(result)


def _draw_summary(
    result: Result, draw_questions: Callable[[], None] = lambda: None, draw_next_step: Callable[[], None] = lambda: None
) -> None:
    """Draw all that is above the tabs. Its containers are always there, so the charts below keep their identity."""
    view, model, messages = get_view(result.kind), type(result.scenario), result.classify_warnings()
    with st.container():
        draw_headline(result.headline, result.details, model)
        draw_questions()
        draw_alerts(messages, model)
        draw_next_step()
        draw_tiles(view.build_tiles(result), view.build_tiles_title(result))
        draw_routine_notes(messages | ({result.basis: "info"} if result.basis else {}), model)


def draw_headline(headline: str, details: Sequence[str], model: type[Settings] | None = None) -> None:
    """Draw `headline`, and `details` below it in ordinary type. `model` has the settings that they name."""
    with st.container(gap="xxsmall"):
        st.markdown(f"#### {format_message(headline, model)}", anchors=False)
        if details:
            st.markdown(format_message(" ".join(details), model))


def draw_tiles(tiles: list[Tile], title: str) -> None:
    """Draw `tiles` in a row, under `title` if it is not empty."""
    if title:
        st.markdown(f":small[{escape_markdown(title)}]")
    if tiles:
        with st.container(horizontal=True):
            for tile in tiles:
                st.metric(
                    escape_label(tile.label),
                    escape_markdown(tile.value),
                    escape_markdown(tile.note) or None,
                    delta_color="off",
                    delta_arrow="off",
                    help=escape_markdown(tile.help) or None,
                    border=True,
                    height="stretch",
                )


def draw_cards(cards: list[Card], with_downloads: bool = True) -> None:
    """Draw `cards` two to a row, and a wide one alone."""
    pending = list(cards)
    while pending:
        row = [pending.pop(0)]
        if not row[0].wide and pending and not pending[0].wide:
            row.append(pending.pop(0))
        for card, column in zip(row, st.columns(len(row), border=True), strict=True):
            with column:
                _draw_card(card, with_downloads)


def _draw_finding(result: Result) -> None:
    """Draw the text of a tab's own `result` in ordinary type: a page has one headline."""
    model, messages = type(result.scenario), result.classify_warnings()
    st.markdown(format_message(" ".join([result.headline, *result.details]), model))
    draw_alerts(messages, model)
    draw_routine_notes(messages, model)


def _draw_section(section: Section, result: Result, tab_renderers: TabRenderers) -> None:
    if section.compute is not None:

        def draw_partial(partial_result: Result) -> None:
            _draw_finding(partial_result)
            draw_cards(section.build_cards(partial_result), with_downloads=False)

        section_result = wait_for_result(
            f"section:{section.title}", create_section_request(section, result.scenario), draw_partial
        )
        if section_result is None:
            return
        _draw_finding(section_result)
        result = section_result
    if section.title in tab_renderers:
        tab_renderers[section.title](result)
    else:
        draw_cards(section.build_cards(result))


def _draw_card(card: Card, with_downloads: bool) -> None:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        st.markdown(f"**{escape_markdown(card.title)}**", width="stretch")
        if with_downloads and len(card.data):
            _draw_download_button(card, "CSV", partial(to_csv, card.data), "text/csv")
        if with_downloads and card.chart is not None:
            _draw_download_button(card, "PNG", partial(render_png, card), "image/png")
    if card.chart is not None:
        spec, datasets = build_vega_lite_spec(card.chart)
        spec |= {
            "datasets": spec.get("datasets", {}) | datasets,
            "config": _COMPACT_CHART_CONFIG | spec.get("config", {}),
        }
        st.vega_lite_chart(spec=spec, width="stretch", alt=card.title)
    elif len(card.data) > _MAX_STATIC_TABLE_ROWS:
        st.dataframe(card.data, hide_index=True, alt=card.title)
    elif len(card.data):
        st.html(to_html_table(card.data))
    if card.caption:
        st.caption(format_message(card.caption))


def _draw_download_button(card: Card, file_type: str, get_content: Callable[[], str | bytes], mime: str) -> None:
    name = f"{sanitize_file_name(card.title.lower())}.{file_type.lower()}"
    key = f"download-{file_type}:{card.title}"
    st.download_button(file_type, get_content, name, mime, key=key, on_click="ignore", type="tertiary")
