"""The sizes, colors, legends, axes and tooltips that every study's charts share.

Charts write `x=alt.X("value:Q")` and never `x="value:Q"`: Altair takes 6 ms to resolve each bare string.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from slatelab.engine.arrays import Floats
from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.stats.intervals import Estimate

HEIGHT = 320  # On a page it includes the axes and the legend.
TALL_HEIGHT = HEIGHT + 40  # For a legend of two rows.
LINE_WIDTH = alt.StrokeWidth("line_width:Q", scale=None, legend=None)
SHORT_HEIGHT = HEIGHT - 130

# After Okabe and Ito's color-blind-safe palette, with mid tones that show on both light and dark pages.
RED, BLUE, GREEN, ORANGE, PINK, SKY = "#D55E00", "#2B83C6", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
VIOLET, OLIVE, GRAY = "#8E6BD0", "#A39B2E", "#8A8F98"
_PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, VIOLET, OLIVE)

# One subject has one color everywhere. Gray is for oracle baselines and reference lines.
_SUBJECTS_BY_COLOR = {
    RED: ("greedy", "asap", "ips"),
    BLUE: ("lookahead", "pid", "snips", "tis"),
    GREEN: ("quality", "adaptive", "dr", "dq"),
    ORANGE: ("fixed", "dm", "pdis"),
    OLIVE: ("logged",),
    VIOLET: ("demote",),
    PINK: ("trained", "throttle", "recommended"),
    SKY: ("random", "sndr", "snpdis"),
    GRAY: ("optimal", "hindsight", "logger", "actual"),
}
_SUBJECT_COLORS = {subject: color for color, subjects in _SUBJECTS_BY_COLOR.items() for subject in subjects}
SUBJECT_AXIS = alt.Y("name:N", sort=None, title=None, axis=alt.Axis(labelLimit=200))
# The ticks in each decade, by how many decades an axis spans.
_MANTISSAS = {
    0.5: (1, 1.1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9),
    1.2: (1, 1.5, 2, 3, 5, 7),
    2.5: (1, 2, 5),
    4: (1, 3),
    math.inf: (1,),
}
LOG_SCALE = alt.Scale(type="log", nice=False, padding=10)


def assign_colors(subjects: Iterable[str]) -> dict[str, str]:
    """The color of each of `subjects`. Those without a fixed color take the unused ones."""
    names = list(dict.fromkeys(subjects))
    used_colors = {_SUBJECT_COLORS.get(name) for name in names}
    unused_colors = cycle([color for color in _PALETTE if color not in used_colors] or _PALETTE)
    return {name: _SUBJECT_COLORS.get(name) or next(unused_colors) for name in names}


def add_subject_labels(frame: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    """`frame` with a `name` column, which holds the label of its `subject`."""
    return frame.assign(name=[labels.get_label(subject) for subject in frame["subject"]])


def scale_columns(frame: pd.DataFrame, metric: MetricFormat, columns: Iterable[str] = Estimate._fields) -> pd.DataFrame:
    """`frame` with `columns` in the unit that the label of `metric` names."""
    return frame if metric.scale == 1 else frame.assign(**{name: frame[name] * metric.scale for name in columns})


def color_by_subject(frame: pd.DataFrame, labels: Labels, legend: bool = True) -> alt.Color:
    """The color encoding for a `frame` from `add_subject_labels`."""
    palette = assign_colors(frame["subject"].unique())
    scale = alt.Scale(domain=[labels.get_label(subject) for subject in palette], range=list(palette.values()))
    return alt.Color("name:N", scale=scale, legend=build_legend(map(labels.get_label, palette)) if legend else None)


def add_line_widths(frame: pd.DataFrame, field: str = "value") -> pd.DataFrame:
    """`frame` with a column for LINE_WIDTH. A line of `field` that a later line would hide is drawn wider."""
    names, values = frame["name"].to_numpy(), frame[field].to_numpy(float)
    lines = {name: values[names == name] for name in dict.fromkeys(names)}
    tolerance = 0.01 * np.ptp(np.nan_to_num(values)) if len(values) else 0
    widths: dict[str, float] = {}
    for name, line in reversed(lines.items()):
        covering_widths = [w for other, w in widths.items() if _lines_overlap(lines[other], line, tolerance)]
        widths[name] = max(covering_widths) + 2.5 if covering_widths else 2
    return frame.assign(line_width=[widths[name] for name in names])


def _lines_overlap(first: Floats, second: Floats, tolerance: float) -> bool:
    return len(first) == len(second) and bool(np.mean(np.abs(first - second) <= tolerance) > 0.8)


def color_by_label(field: str, palette: Mapping[str, str]) -> alt.Color:
    """The color encoding for a `field` that holds the keys of `palette`."""
    scale = alt.Scale(domain=list(palette), range=list(palette.values()))
    return alt.Color(f"{field}:N", scale=scale, legend=build_legend(palette))


def build_legend(labels: Iterable[str]) -> alt.Legend:
    """A legend for `labels` below the chart, in as many columns as fit its container."""
    column_width = 30 + min(6.2 * max(map(len, labels), default=0), 200)
    # Naming `width` has Vega count again when the card is resized, as by closing the sidebar or turning a phone.
    columns = alt.ExprRef(f"max(1, floor(((containerSize()[0] || 440) - 50 + 0 * width) / {column_width:.0f}))")
    return alt.Legend(orient="bottom", title=None, columns=columns, labelLimit=200, symbolOpacity=1)


def compute_log_ticks(*values: float) -> list[float]:
    """A few round ticks for a log scale that spans `values`. By default Vega draws ten grid lines per decade."""
    decades = [math.log10(value) for value in values if value > 0] or [0]
    span = max(decades) - min(decades)
    mantissas = next(mantissas for max_span, mantissas in _MANTISSAS.items() if span < max_span)
    return [
        mantissa * 10.0**power
        for power in range(math.floor(min(decades)), math.ceil(max(decades)) + 1)
        for mantissa in mantissas
    ]


def get_number_format(metric: MetricFormat) -> str:
    """The d3 format of a value of `metric`. There, `$` stands for the currency of the chart's locale."""
    return f"{'$' * bool(metric.prefix)}{metric.format}"


def get_tick_format(metric: MetricFormat) -> str:
    """The d3 format of an axis tick of `metric`, with only the digits that it needs."""
    return "~%" if metric.format.endswith("%") else f"{'$' * bool(metric.prefix)},~f"


def build_metric_axis(metric: MetricFormat, **options: Any) -> alt.Axis:
    """An axis for `metric`. `options` go to `alt.Axis`."""
    return alt.Axis(title=metric.label, format=get_tick_format(metric), **options)


def build_change_axis(title: str, format: str, **options: Any) -> alt.Axis:
    """An axis for a difference of values in `format`. A difference of percentages is shown in percentage points."""
    if format.endswith("%"):
        return alt.Axis(title=f"{title} (points)", labelExpr="format(100 * datum.value, ',~f')", **options)
    return alt.Axis(title=title, format=",~f", **options)


def build_interval_tooltips(metric: MetricFormat) -> list[alt.Tooltip]:
    """Tooltips of `metric`, for a frame with the columns `name`, `value`, `low` and `high`."""
    return [alt.Tooltip("name:N", title="Name"), *build_estimate_tooltips(metric.label, get_number_format(metric))]


def build_estimate_tooltips(title: str, format: str, field: str = "value") -> list[alt.Tooltip]:
    """Tooltips for the column `field`, labeled `title`, and for its interval, all in `format`."""
    return build_number_tooltips({field: title, "low": "95% interval from", "high": "to"}, format)


def build_number_tooltips(titles: Mapping[str, str], format: str) -> list[alt.Tooltip]:
    """One tooltip in `format` for each column in `titles`, which maps columns to labels."""
    return [alt.Tooltip(f"{field}:Q", title=title, format=format) for field, title in titles.items()]
