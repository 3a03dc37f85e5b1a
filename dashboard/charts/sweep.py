"""The tiles and charts of sweeps."""

from typing import Any

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.marks import build_band_layers, build_point_range_layers
from slatelab.dashboard.charts.style import (
    GRAY,
    HEIGHT,
    add_line_widths,
    add_subject_labels,
    build_interval_tooltips,
    build_metric_axis,
    color_by_subject,
    get_number_format,
    get_tick_format,
    scale_columns,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View, localize_currency
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.sweep import describe_break_even, describe_location, get_swept_settings, trace_value
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.whatif.focus import get_value_metric
from slatelab.scenarios.settings import Setting

_MAX_LINE_CHARTS = 9
_HEATMAP_COLORS = ["#F4F7FB", "#4FA3DD"]  # Light enough throughout for black numbers.
_CELL_WIDTH, _MAX_LABELED_CELLS = 42, 120


def _build_tiles(result: Result) -> list[Tile]:
    """The lowest and the highest value of the subject in use, and the distance between them."""
    trace = trace_value(result)
    if trace is None or trace.rows["value"].nunique() == 1:
        return []
    rows, metric, specs = trace.rows.sort_values("value"), trace.metric, get_swept_settings(result)
    tiles = [
        Tile(
            label,
            metric.format_value(row["value"]),
            f"at {' and '.join(spec.format_quantity(row[name]) for name, spec in specs.items())}",
            f"When {describe_location(result, row)}.",
        )
        for label, row in (("Lowest", rows.iloc[0]), ("Highest", rows.iloc[-1]))
    ]
    spread = Estimate(rows["value"].iloc[-1] - rows["value"].iloc[0])
    return [*tiles, Tile("Difference", metric.format_change(spread), "highest minus lowest")]


def _build_tiles_title(result: Result) -> str:
    trace = trace_value(result)
    return f"{trace.metric.label}, for {trace.owner}" if trace and trace.rows["value"].nunique() > 1 else ""


def _build_sweep_cards(result: Result) -> list[Card]:
    value_metric = get_value_metric(result)
    if len(get_swept_settings(result)) == 1:
        moving = [name for name in result.summary["metric"].unique() if _varies_visibly(result, name)]
        metrics = list(dict.fromkeys([value_metric, result.primary_metric, *moving]))[:_MAX_LINE_CHARTS]
        first, *rest = [_build_line_card(result, metric) for metric in metrics]
        return [first, *_build_break_even_table(result), *rest]
    subjects = result.summary.loc[result.summary["metric"] == value_metric, "subject"].unique()
    return [
        _build_winner_map(result),
        *(_build_heatmap(result, subject) for subject in subjects),
        *_build_break_even_table(result),
    ]


def _varies_visibly(result: Result, metric_name: str) -> bool:
    """Whether the sweep changes a metric by enough to show."""
    rows = result.select_rows(metric_name)
    return bool(
        rows["value"].map(result.labels.get_format(metric_name).format_value).groupby(rows["subject"]).nunique().max()
        > 1
    )


def _build_line_card(result: Result, metric_name: str) -> Card:
    ((key, spec),) = get_swept_settings(result).items()
    metric, data = result.labels.get_format(metric_name), result.select_rows(metric_name)
    frame = scale_columns(add_subject_labels(data, result.labels), metric).assign(
        tried=data[key].map(spec.format_value)
    )
    frame = frame.assign(at=data[key] if spec.numeric else frame["tried"])
    if spec.numeric:
        x = _build_numeric_axis(spec, sorted(frame["at"].unique().tolist()))
    else:
        x = alt.X("at:N", title=spec.title, sort=None, axis=alt.Axis(labelAngle=0))
    base = alt.Chart(add_line_widths(frame)).encode(x=x, color=color_by_subject(frame, result.labels))
    tooltips = [alt.Tooltip("tried:N", title=spec.title), *build_interval_tooltips(metric)]
    y: dict[str, Any] = {"axis": build_metric_axis(metric), "scale": alt.Scale(zero=False)}
    if spec.numeric:
        layers = build_band_layers(base, tooltips, **y)
    else:
        layers = build_point_range_layers(base.encode(tooltip=tooltips), "y", **y)
    break_evens = result.tables["break_even"]
    break_evens = break_evens[
        (break_evens["metric"] == metric_name)
        & (break_evens["for_the_lead"] | (result.metadata.get_spec(metric_name).pass_threshold is not None))
    ]
    if not break_evens.empty:
        notes = [describe_break_even(break_even, result, spec) for break_even in break_evens.itertuples()]
        marks = alt.Chart(pd.DataFrame({"at": break_evens["at"], "note": notes})).encode(x=x)
        dashes = marks.mark_rule(color=GRAY, strokeDash=[5, 4], strokeWidth=2)
        layers.append(dashes.encode(tooltip=alt.Tooltip("note:N", title="Break-even")))
    caption = f"{'Bands' if spec.numeric else 'Bars'} are 95% intervals."
    caption += (
        ""
        if break_evens.empty
        else " A dashed line marks a break-even. It can lie beside where the straight segments cross."
    )
    chart = alt.LayerChart(layer=layers, height=HEIGHT)
    return Card(metric.label, chart, data, caption, wide=metric_name == get_value_metric(result))


def _build_numeric_axis(spec: Setting, values: list[float]) -> alt.X:
    scale: dict[str, Any] = {"zero": False, "nice": False, "padding": 10}
    axis: dict[str, Any] = {"format": ".4~%" if spec.share else ",.6~r", "labelOverlap": True, "tickCount": 5}
    if spec.log_scale and values[-1] > 0:  # Like a log scale, but with a place for 0.
        scale |= {"type": "symlog", "constant": min(value for value in values if value > 0) / 2}
        axis["values"] = values
    return alt.X("at:Q", title=spec.title, scale=alt.Scale(**scale), axis=alt.Axis(**axis))


def _build_grid_chart(result: Result, data: pd.DataFrame) -> alt.Chart:
    """The cells of a two-setting sweep. Every planned value has a tick, so a partial result fills in without moving."""
    specs, planned = get_swept_settings(result), getattr(result.scenario, "sweep", {})
    (x_name, x), (y_name, y) = specs.items()
    values = {key: planned.get(key) or list(data[key].unique()) for key in specs}
    ticks = {key: list(map(spec.format_value, sorted(values[key]))) for key, spec in specs.items()}
    frame = data.assign(across=data[x_name].map(x.format_value), up=data[y_name].map(y.format_value))
    return alt.Chart(frame).encode(
        x=alt.X(
            "across:O",
            title=x.title,
            scale=alt.Scale(domain=ticks[x_name]),
            axis=alt.Axis(labelAngle=0, labelOverlap=True),
        ),
        y=alt.Y("up:O", title=y.title, scale=alt.Scale(domain=ticks[y_name][::-1])),
    )


def _build_coordinate_tooltips(result: Result) -> list[alt.Tooltip]:
    specs = get_swept_settings(result).values()
    return [alt.Tooltip(field, title=spec.label) for field, spec in zip(("across:O", "up:O"), specs, strict=True)]


def _build_winner_map(result: Result) -> Card:
    data = result.tables["winners"]
    frame = add_subject_labels(data[data["subject"] != ""], result.labels)
    grid = _build_grid_chart(result, frame).encode(
        tooltip=[*_build_coordinate_tooltips(result), alt.Tooltip("best:N", title="Best")]
    )
    cells = grid.mark_rect().encode(color=color_by_subject(frame, result.labels))
    ties = grid.transform_filter("!datum.clear").mark_text(text="≈", color="black", fontSize=16)
    title = f"Who is best on “{result.labels.get_format(result.primary_metric).label}”"
    caption = "The break-even runs where the colour changes. At ≈, another one is too close to call."
    return Card(title, alt.LayerChart(layer=[cells, ties], height=HEIGHT), data, caption, wide=True)


def _build_heatmap(result: Result, subject: str) -> Card:
    metric, value_rows = result.labels.get_format(name := get_value_metric(result)), result.select_rows(name)
    data, values = (
        value_rows[value_rows["subject"] == subject],
        scale_columns(value_rows, metric)["value"].dropna(),
    )
    scale = alt.Scale(range=_HEATMAP_COLORS, domain=[values.min(), values.max()] if len(values) else [0, 1])
    legend = alt.Legend(orient="bottom", title=metric.label, format=get_tick_format(metric), titleLimit=300)
    grid = _build_grid_chart(result, scale_columns(add_subject_labels(data, result.labels), metric))
    grid = grid.encode(tooltip=[*_build_coordinate_tooltips(result), *build_interval_tooltips(metric)])
    cells = grid.mark_rect().encode(color=alt.Color("value:Q", scale=scale, legend=legend))
    # The numbers are drawn only where they have room.
    has_room = f"{data[next(iter(get_swept_settings(result)))].nunique()} * {_CELL_WIDTH} < width"
    opacity = alt.ExprRef(f"{has_room} && {len(data)} <= {_MAX_LABELED_CELLS} ? 1 : 0")
    numbers = grid.mark_text(color="black", fontSize=11, opacity=opacity)
    numbers = numbers.encode(text=alt.Text("value:Q", format=get_number_format(metric)))
    chart = alt.LayerChart(layer=[cells, numbers], height=HEIGHT)
    return Card(result.labels.get_label(subject), chart, data, wide=True)


def _build_break_even_table(result: Result) -> list[Card]:
    (_, first_spec), *second = get_swept_settings(result).items()
    break_evens = result.tables["break_even"]
    if break_evens.empty:
        return []
    table = pd.DataFrame({spec.label: break_evens[key].map(spec.format_value) for key, spec in second})
    table["Break-even"] = [
        describe_break_even(break_even, result, first_spec) for break_even in break_evens.itertuples()
    ]
    caption = "" if break_evens["refined"].all() else "Where only a range is given, sweep that range to narrow it down."
    return [Card("Where the order changes", None, table, caption, wide=True)]


VIEW = View(
    "Where does the answer flip?",
    _build_tiles,
    (Section("Sweep", localize_currency(_build_sweep_cards)),),
    "Every point runs on the same random draws, so the lines are smoother than their bands suggest. A break-even is "
    "reported only between two points at which the order is clear, and opposite. It is then narrowed down by "
    "bisection: the scenario is run again between those points, on the same draws.",
    _build_tiles_title,
)
