"""The marks for estimates: points with intervals, lines with bands, and reference lines."""

from dataclasses import replace
from typing import Any, Literal, cast

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.style import (
    GRAY,
    HEIGHT,
    LINE_WIDTH,
    LOG_SCALE,
    SUBJECT_AXIS,
    TALL_HEIGHT,
    add_line_widths,
    add_subject_labels,
    build_interval_tooltips,
    build_metric_axis,
    color_by_subject,
    compute_log_ticks,
    scale_columns,
)
from slatelab.engine.core.labels import MetricFormat
from slatelab.engine.core.result import Result


def build_reference_line(channel: Literal["x", "y"], value: float, description: str, format: str = ",~r") -> alt.Chart:
    """A dashed reference line across the chart, at `value` on the x or y axis."""
    line = alt.Chart(pd.DataFrame({"at": [value]})).mark_rule(color=GRAY, strokeDash=[5, 4], strokeWidth=1.5)
    position: dict[str, Any] = {channel: alt.X("at:Q") if channel == "x" else alt.Y("at:Q")}
    return cast(alt.Chart, line.encode(tooltip=alt.Tooltip("at:Q", title=description, format=format), **position))


def build_point_range_layers(
    base: alt.Chart, channel: Literal["x", "y"], small: bool = False, field: str = "value", **options: Any
) -> list[alt.Chart]:
    """Each row's interval from `low` to `high`, and a dot at its estimate. `options` are the channel's: axis, scale."""
    position, end = (alt.X, alt.X2) if channel == "x" else (alt.Y, alt.Y2)
    span: dict[str, Any] = {channel: position("low:Q", **options), f"{channel}2": end("high:Q")}
    dot: dict[str, Any] = {channel: position(f"{field}:Q")}
    return [
        base.mark_rule(strokeWidth=2 if small else 3).encode(**span),
        base.mark_circle(size=60 if small else 110, opacity=1).encode(**dot),
    ]


def build_band_layers(base: alt.Chart, tooltips: list[alt.Tooltip], **options: Any) -> list[alt.Chart]:
    """Each subject's band from `low` to `high`, and a line through its estimates. `options` are those of the y axis."""
    return [
        base.mark_area(opacity=0.15).encode(y=alt.Y("low:Q", **options), y2=alt.Y2("high:Q")),
        base.mark_line(point=True).encode(y=alt.Y("value:Q"), strokeWidth=LINE_WIDTH, tooltip=tooltips),
    ]


def build_dot_plot(result: Result, metric_name: str, domain: tuple[float, float] | None = None) -> alt.LayerChart:
    """Each subject's value and 95% interval of `metric_name` in the summary, on an axis over `domain`."""
    frame, metric = _prepare_metric_rows(result, metric_name)
    color = color_by_subject(frame, result.labels, legend=False)
    base = alt.Chart(frame).encode(y=SUBJECT_AXIS, color=color, tooltip=build_interval_tooltips(metric))
    scaled_domain = [end * metric.scale for end in domain] if domain else alt.Undefined
    scale = alt.Scale(domain=scaled_domain, zero=False, nice=False, padding=12)
    layers = build_point_range_layers(base, "x", axis=build_metric_axis(metric, tickCount=5), scale=scale)
    return alt.LayerChart(layer=layers, height=HEIGHT)


def build_curve_chart(
    result: Result, metric_name: str, x: alt.X, x_tooltip: alt.Tooltip, title: str = ""
) -> alt.LayerChart:
    """Each subject's `metric_name` along the summary column that `x` encodes. Errors are on a log scale."""
    frame, metric = _prepare_metric_rows(result, metric_name)
    titled = replace(metric, label=title or metric.label)
    is_proportion = result.metadata.get_spec(metric_name).binary
    axis, scale = (
        build_metric_axis(titled, tickCount=5),
        alt.Scale(domain=[0, 1]) if is_proportion else alt.Scale(zero=False),
    )
    if metric_name in ("rmse", "variance"):
        frame = frame[frame["value"] > 1e-9]
        axis, scale = build_metric_axis(titled, values=compute_log_ticks(*frame["value"])), LOG_SCALE
    color = color_by_subject(frame, result.labels, legend=frame["subject"].nunique() > 1)
    base = alt.Chart(add_line_widths(frame)).encode(x=x, color=color)
    layers = build_band_layers(base, [x_tooltip, *build_interval_tooltips(metric)], axis=axis, scale=scale)
    return alt.LayerChart(layer=layers, height=TALL_HEIGHT)


def _prepare_metric_rows(result: Result, metric_name: str) -> tuple[pd.DataFrame, MetricFormat]:
    metric = result.labels.get_format(metric_name)
    return scale_columns(add_subject_labels(result.select_rows(metric_name), result.labels), metric), metric
