"""The HTML report: one file with no scripts and no outside resources, so that it opens offline and in a mail client."""

from collections.abc import Iterator, Mapping
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import pandas as pd
import vl_convert

from slatelab.dashboard.charts.style import HEIGHT, TALL_HEIGHT
from slatelab.dashboard.charts.view import Card, build_vega_lite_spec, get_view, list_presentations, list_ready_sections
from slatelab.dashboard.export import to_html_table
from slatelab.engine.core.result import SUMMARY_COLUMNS, Result
from slatelab.engine.reporting.references import replace_names_with_labels
from slatelab.engine.reporting.run_changes import format_changes_title
from slatelab.engine.stats.intervals import Estimate
from slatelab.scenarios.base import SAMPLING_GROUP, Scenario
from slatelab.scenarios.settings import Setting, describe_settings

_LEAD_WIDTH, _LEAD_HEIGHT = 520, 240  # The first chart shares the first screen with the decision and its assumptions.
_MAX_ASSUMPTIONS = 9
_MAX_ASSUMPTION_LENGTH = 130
_CHART_CONFIG = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": {"gridColor": "#e8eaee", "domain": False, "tickColor": "#e8eaee", "labelFontSize": 11},
}


def render_report(
    result: Result,
    link: str = "",
    note: str = "",
    section_results: Mapping[str, Result] = {},
    *,
    instructions: str = "",
) -> str:
    """The HTML report of a described `result`.

    Args:
        link: The URL that reproduces the result, if there is one.
        note: The user's own text.
        section_results: By title, the results of sections that have their own computation.
        instructions: The steps to reproduce the result that `link` does not cover.
    """
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    specs, values = describe_settings(type(result.scenario)), result.scenario.model_dump(mode="json")
    sorted_specs = sorted(specs.items(), key=lambda entry: (entry[1].group == SAMPLING_GROUP, bool(entry[1].group)))
    blocks = [_build_block(presentation, section_results) for presentation in list_presentations(result)]
    cards = [card for _, _, section_cards in blocks[0]["sections"] for card in section_cards]
    messages = {
        replace_names_with_labels(text, type(result.scenario)): severity
        for text, severity in result.classify_warnings().items()
    }
    html: str = template.render(
        title=values.get("title") or get_view(result.kind).question,
        result=result,
        note=note,
        link=link,
        instructions=instructions,
        blocks=blocks,
        lead_card=next((card for card in cards if card.chart is not None), None),
        messages=messages,
        changes=(changes := result.since_last_run),
        changes_title=changes and format_changes_title(changes),
        changes_table=changes and pd.DataFrame(changes.table),
        assumptions=_list_assumptions(result),
        source={label: replace_names_with_labels(text, type(result.scenario)) for label, text in result.source.items()},
        numbers=_format_summary(result),
        settings=[(spec.title, _format_setting(spec, values[name])) for name, spec in sorted_specs],
        version=version("slatelab"),
        today=date.today().isoformat(),
        svg=_render_svg,
        table=to_html_table,
    )
    return html


def render_png(card: Card) -> bytes:
    """The chart of `card` as a PNG image, with its title."""
    return vl_convert.vegalite_to_png(_build_inline_spec(card, titled=True), scale=2, allowed_base_urls=[])


def _render_svg(card: Card, is_lead: bool) -> str:
    spec = _build_inline_spec(card, titled=False)
    if is_lead and "width" in spec:
        spec |= {"width": _LEAD_WIDTH} | (
            {"height": _LEAD_HEIGHT} if spec.get("height") in (HEIGHT, TALL_HEIGHT) else {}
        )
    # Vega escapes every text that it draws.
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])


def _build_inline_spec(card: Card, titled: bool) -> dict[str, Any]:
    spec, datasets = build_vega_lite_spec(card.to_standalone_chart(titled))
    rows = spec.get("datasets", {}) | {name: alt.to_values(frame)["values"] for name, frame in datasets.items()}
    return spec | {"datasets": rows, "config": _CHART_CONFIG | spec.get("config", {}), "background": "white"}


def _build_block(result: Result, section_results: Mapping[str, Result]) -> dict[str, Any]:
    view, ready_sections = get_view(result.kind), list_ready_sections(result)

    def list_sections() -> Iterator[tuple[str, str, list[Card]]]:
        for section in view.sections:
            if section in ready_sections:
                yield section.title, "", section.build_cards(result)
            elif section_result := section_results.get(section.title):
                yield (
                    section.title,
                    " ".join([section_result.headline, *section_result.details]),
                    section.build_cards(section_result),
                )

    return {
        "headline": result.headline,
        "details": replace_names_with_labels(" ".join(result.details), type(result.scenario)),
        "tiles": view.build_tiles(result),
        "tiles_title": view.build_tiles_title(result),
        "sections": [s for s in list_sections() if s[2]],
    }


def _list_assumptions(result: Result) -> list[tuple[str, str]]:
    """The few inputs that fit beside the first chart, by label. The end of the report has them all."""
    scenario = result.scenario
    if isinstance(scenario, Scenario):
        specs, values = describe_settings(type(scenario)), scenario.dump_settings()
        single = [name for name, spec in specs.items() if spec.numeric or spec.kind == "choice"]

        def rank_setting(name: str) -> tuple[bool, ...]:
            is_default = values[name] == type(scenario).model_fields[name].default
            return specs[name].group == SAMPLING_GROUP, is_default, bool(specs[name].group), not specs[name].assumption

        entries = [
            (specs[name].title, specs[name].format_value(values[name])) for name in sorted(single, key=rank_setting)
        ]
    else:
        entries = [(label, replace_names_with_labels(text, type(scenario))) for label, text in result.source.items()]
    return [entry for entry in entries if len(entry[1]) <= _MAX_ASSUMPTION_LENGTH and entry[0] != "Column roles"][
        :_MAX_ASSUMPTIONS
    ]


def _format_setting(spec: Setting, value: Any) -> str | pd.DataFrame:
    return pd.DataFrame(spec.format_rows(value)) if spec.row and value else spec.format_value(value)


def _format_summary(result: Result) -> pd.DataFrame:
    """The summary with labels and formatted numbers."""
    summary, labels = result.summary, result.labels
    rows = summary[SUMMARY_COLUMNS[1:]].itertuples(index=False)
    table = summary.drop(columns=SUMMARY_COLUMNS)
    table["For"] = summary["subject"].map(labels.get_label)
    table["Metric"] = [labels.get_format(name).label for name in summary["metric"]]
    table["Value (95% interval)"] = [
        labels.get_format(name).format_estimate(Estimate(*numbers)) for name, *numbers in rows
    ]
    return table
