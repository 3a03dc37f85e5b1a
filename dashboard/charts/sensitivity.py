"""The tiles and charts of sensitivity analyses."""

from textwrap import wrap

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.marks import build_reference_line
from slatelab.dashboard.charts.style import (
    BLUE,
    GRAY,
    ORANGE,
    build_metric_axis,
    color_by_label,
    get_number_format,
    scale_columns,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.labels import MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.sensitivity import get_sensitivity_format, list_sensitivity_tables

_LINE_CHARACTERS = 24  # What fits beside the bars, and under them, on a phone.
_SIDES = {"lower": "Lowered", "higher": "Raised"}


def _build_tiles(result: Result) -> list[Tile]:
    """The value under the user's settings, and the lowest and highest that one changed assumption gives."""
    if not (tables := list_sensitivity_tables(result)):
        return []
    rows, metric = tables[0].sort_values("value"), _get_measure_format(result, tables[0])
    lowest, highest = rows.iloc[0], rows.iloc[-1]
    return [
        Tile("Your settings", metric.format_value(lowest["value"] - lowest["change"])),
        *(
            Tile(label, metric.format_value(row["value"]), help=f"When “{row['label']}” is {row['tried']}.")
            for label, row in (("Lowest case", lowest), ("Highest case", highest))
        ),
    ]


def _build_tiles_title(result: Result) -> str:
    tables = list_sensitivity_tables(result)
    return _get_measure_format(result, tables[0]).label if tables else ""


def _build_sensitivity_cards(result: Result) -> list[Card]:
    tables = list_sensitivity_tables(result)
    return [
        *(_build_tornado_chart(result, table) for table in tables),
        *(_build_variant_table(result, table) for table in tables[:1]),
    ]


def _get_measure_format(result: Result, data: pd.DataFrame) -> MetricFormat:
    return get_sensitivity_format(result, data["subject"].iloc[0], data["metric"].iloc[0])


def _format_winners(result: Result, data: pd.DataFrame) -> list[str]:
    rows = zip(data["winner"], data["clear"], strict=True)
    return [result.labels.get_label(winner) if clear else "too close to call" for winner, clear in rows]


def _build_tornado_chart(result: Result, data: pd.DataFrame) -> Card:
    metric = _get_measure_format(result, data)
    lines = ["|".join(wrap(text, _LINE_CHARACTERS)) for text in data["label"]]
    frame = data.assign(now=data["value"] - data["change"], side=data["side"].map(_SIDES))
    frame = scale_columns(frame, metric, ("value", "now")).assign(best=_format_winners(result, data), lines=lines)
    base = alt.Chart(frame).encode(
        y=alt.Y(
            "lines:N",
            sort=list(dict.fromkeys(lines)),
            title=None,
            axis=alt.Axis(labelExpr="split(datum.label, '|')", labelLimit=160),
        ),
        yOffset=alt.YOffset("side:N", sort=list(_SIDES.values())),
        tooltip=[
            alt.Tooltip("label:N", title="Assumption"),
            alt.Tooltip("tried:N", title="Set to"),
            alt.Tooltip("value:Q", title=metric.label, format=get_number_format(metric)),
            alt.Tooltip("best:N", title="Best there"),
        ],
    )
    axis = build_metric_axis(metric, tickCount=6)
    axis.title = wrap(metric.label, _LINE_CHARACTERS)
    bars = base.mark_bar().encode(
        x=alt.X("value:Q", axis=axis, scale=alt.Scale(zero=False, padding=16)),
        x2=alt.X2("now:Q"),
        color=color_by_label("side", {_SIDES["lower"]: BLUE, _SIDES["higher"]: ORANGE}),
    )
    flip_markers = base.transform_filter("datum.flips").mark_point(
        shape="diamond", size=150, color=GRAY, filled=True, opacity=1
    )
    base_line = build_reference_line("x", frame["now"].iloc[0], "Under your settings", get_number_format(metric))
    chart = alt.LayerChart(
        layer=[bars, base_line, flip_markers.encode(x=alt.X("value:Q"))], height=130 + 38 * frame["label"].nunique()
    )
    caption = "The dashed line is the value under your settings."
    caption += " A diamond marks a change that makes another one the winner." * bool(data["flips"].any())
    return Card(f"What moves {metric.label}", chart, data, caption, wide=True)


def _build_variant_table(result: Result, data: pd.DataFrame) -> Card:
    metric = _get_measure_format(result, data)
    table = {
        "Assumption": data["label"],
        "Set to": data["tried"],
        metric.label: data["value"].map(metric.format_value),
        "Best there": _format_winners(result, data),
        "Winner changes": data["flips"].map({True: "yes", False: "no"}),
    }
    return Card("Each change", None, pd.DataFrame(table), wide=True)


VIEW = View(
    "Which assumptions matter?",
    _build_tiles,
    (Section("Sensitivity", _build_sensitivity_cards),),
    "Each assumption is lowered and raised by a quarter of its value, or as far as it can go, while the others stay as "
    "they are. Tables, such as item types, are not varied: try those in Compare. All runs share their random draws. "
    "The winner counts as changed only when another is clearly ahead.",
    _build_tiles_title,
)
