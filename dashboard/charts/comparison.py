"""The tiles and charts of comparisons with a baseline."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.marks import build_point_range_layers, build_reference_line
from slatelab.dashboard.charts.style import (
    SUBJECT_AXIS,
    add_subject_labels,
    build_change_axis,
    build_interval_tooltips,
    build_legend,
    color_by_subject,
    scale_columns,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View, list_ready_sections
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.comparison import format_subjects, get_change, select_leading_row
from slatelab.engine.whatif.focus import get_value_metric


def _build_tiles(result: Result) -> list[Tile]:
    if result.tables["changes"].empty or (row := select_leading_row(result)) is None:
        return []
    metric, get_label = result.labels.get_format(row.metric), result.labels.get_label
    change, _, interval = metric.format_change(get_change(row)).partition(" (")
    return [
        Tile(f"{metric.label}, baseline", metric.format_value(row.baseline), get_label(row.baseline_subject)),
        Tile(f"{metric.label}, now", metric.format_value(row.current), get_label(row.subject)),
        Tile("Change", change, interval.removesuffix(")"), "Now minus baseline, with its 95% interval."),
    ]


def _build_comparison_cards(result: Result) -> list[Card]:
    changes = result.tables["changes"]
    if changes.empty:
        return []
    titles = {"label": "Setting", "baseline": "Baseline", "current": "Now"}
    changed = Card("What changed", None, changes[list(titles)].rename(columns=titles))
    return [changed, _build_difference_chart(result), *_build_overlay_cards(result), _build_difference_table(result)]


def _build_difference_chart(result: Result) -> Card:
    data = result.tables["against_baseline"]
    data = data[data["metric"] == (name := get_value_metric(result))]
    metric = result.labels.get_format(name)
    frame = scale_columns(add_subject_labels(data, result.labels), metric)
    change = replace(metric, label=f"Change in “{metric.label}”")
    base = alt.Chart(frame).encode(
        y=SUBJECT_AXIS,
        color=color_by_subject(frame, result.labels, legend=False),
        tooltip=build_interval_tooltips(change),
    )
    marks = build_point_range_layers(
        base, "x", axis=build_change_axis(change.label, metric.format), scale=alt.Scale(padding=12)
    )
    chart = alt.LayerChart(layer=[build_reference_line("x", 0, "No change"), *marks], height=70 + 34 * len(frame))
    caption = "Now minus baseline, with 95% intervals."
    for row in data[data["subject"] != data["baseline_subject"]].itertuples():
        caption += f" It shows {format_subjects(row, result.labels)}."
    return Card("The difference it makes", chart, data, caption)


def _build_difference_table(result: Result) -> Card:
    def format_row(row: Any) -> tuple[str, ...]:
        metric, subjects = result.labels.get_format(row.metric), format_subjects(row, result.labels)
        change = metric.format_change(get_change(row))
        return metric.label, subjects, change, metric.format_value(row.baseline), metric.format_value(row.current)

    differences = result.tables["against_baseline"].query("value != 0")
    rows = [format_row(row) for _, group in differences.groupby("metric", sort=False) for row in group.itertuples()]
    table = pd.DataFrame(rows, columns=["Metric", "For", "Change (95% interval)", "Baseline", "Now"])
    return Card("Every difference", None, table, "What did not change at all is left out.", wide=True)


def _build_overlay_cards(result: Result) -> Iterator[Card]:
    before, now = (_collect_overlay_cards(result.parts[side]) for side in ("baseline", "current"))
    for title, card in now.items():
        if title in before and len(before[title].data) and len(card.data):
            _unify_colors(before[title].chart, card.chart)
            chart = alt.layer(*_to_dotted_lines(before[title].chart), card.chart)
            data = pd.concat([before[title].data.assign(scenario="baseline"), card.data.assign(scenario="now")])
            yield Card(
                f"{title}, against the baseline",
                chart,
                data,
                "Solid lines are for your settings now, and dotted ones for the baseline.",
                card.wide,
            )


def _collect_overlay_cards(result: Result) -> dict[str, Any]:
    return {
        card.title: card
        for section in list_ready_sections(result)
        for card in section.build_cards(result)
        if card.overlay
    }


def _unify_colors(*charts: Any) -> None:
    """Give `charts` one color scale, in place. Layered as they are, all would take the colors of the first."""
    channels = [channel for chart in charts for channel in _find_color_channels(chart)]
    palette: dict[str, str] = {}
    for channel in channels:
        palette |= zip(channel["scale"]["domain"], channel["scale"]["range"], strict=True)
    for channel in channels:
        channel["scale"] = alt.Scale(domain=list(palette), range=list(palette.values()))
        channel["legend"] = build_legend(palette)


def _find_color_channels(chart: Any) -> Iterator[Any]:
    """The color encodings of `chart` and its layers that have an explicit scale."""
    channel = getattr(chart.encoding, "color", None)
    if isinstance(channel, alt.Color) and isinstance(channel["scale"], alt.Scale):
        yield channel
    for layer in chart.layer if isinstance(chart, alt.LayerChart) else ():
        yield from _find_color_channels(layer)


def _to_dotted_lines(chart: Any) -> Iterator[Any]:
    """The chart with only its lines, dotted. Bands and bars on top of each other could not be told apart."""
    if isinstance(chart, alt.LayerChart):
        copy = chart.copy(deep=False)
        copy.layer = [faded for layer in chart.layer for faded in _to_dotted_lines(layer)]
        if copy.layer:
            yield copy
        return
    mark = {"type": chart.mark} if isinstance(chart.mark, str) else chart.mark.to_dict()
    if mark["type"] == "line":
        copy = chart.copy(deep=False)
        copy.mark = alt.MarkDef(**mark | {"strokeDash": [2, 3], "opacity": 0.75, "point": False})
        yield copy


VIEW = View(
    "What changed against the baseline?",
    _build_tiles,
    (Section("Comparison", _build_comparison_cards),),
    "Both scenarios run on the same random draws, and each difference is taken run by run. That is why its interval is "
    "often narrower than either scenario's own.",
)
