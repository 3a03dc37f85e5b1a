"""The forest plot of candidates' uplifts, which the screening study and `screen` share."""

import math

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.marks import build_point_range_layers, build_reference_line
from slatelab.dashboard.charts.style import (
    BLUE,
    GRAY,
    GREEN,
    OLIVE,
    ORANGE,
    RED,
    build_change_axis,
    build_number_tooltips,
    color_by_label,
)
from slatelab.dashboard.charts.view import Tile
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.decisions import COMPARISON_LABELS, VERDICT_LABELS
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.verdict import Verdict, decide_verdict

MULTIPLICITY_CAPTION = (
    "“Better” also allows for the luck of picking from many, so a line clear of 0 can still be unproven."
)
DIRECTION_CAPTIONS = {1: "Higher is better.", -1: "Lower is better.", 0: "Which way is better is not known."}
_MAX_EXCESS, _CLIPPED_EXCESS = 0.5, 0.2  # Of an axis beyond the rows that set its scale, as shares of their span.
_ROW_HEIGHT, _FRAME_HEIGHT = 22, 130
_VERDICT_COLORS = {
    "better": GREEN,
    "promising": BLUE,
    "no_gain": OLIVE,
    "worse": RED,
    "breach": ORANGE,
    "unjudged": GRAY,
}
_COMPARISON_COLORS: dict[Verdict, str] = {"better": GREEN, "promising": GRAY, "worse": RED, "moved": BLUE}
_TOOLTIP_TITLES = {
    "value": "Change",
    "low": "95% interval from",
    "high": "to",
    "bound": "Bound, allowing for luck",
    "true_uplift": "True change",
}


def is_reward_minimized(result: Result) -> bool:
    """Whether less of the reward is better in `result`, of `evaluate` or `screen`."""
    return result.metadata.get_spec("uplift").direction < 0


def get_change_label(result: Result) -> str:
    """What `result` calls a difference from the logging policy. "Uplift" would present a rise as a gain."""
    return "Change" if is_reward_minimized(result) else "Uplift"


def build_change_tile(result: Result, subject: str) -> Tile:
    """The uplift of `subject` in `result`, of `evaluate` or `screen`."""
    metric = result.labels.get_format("recommended")
    change, _, interval = metric.format_change(result.estimate(subject, "uplift")).partition(" (")
    help = "From the logging policy, with its 95% interval."
    return Tile(f"Change in {metric.label}", change, interval.removesuffix(")"), help)


def select_top_candidates(candidates: pd.DataFrame, max_count: int = 12) -> pd.DataFrame:
    """The shortlist, the user's policies and the best unmerged other `candidates` up to `max_count` rows, in order."""
    is_required = candidates["shortlisted"] | candidates.get("own", False)
    is_optional = ~is_required & (candidates["merged_into"] == "")
    return candidates[is_required | (is_optional & (is_optional.cumsum() <= max_count - is_required.sum()))]


def add_verdict_labels(candidates: pd.DataFrame) -> pd.DataFrame:
    """`candidates` with the columns `label`, which stars the shortlist, and `verdict_label`."""
    stars = candidates["shortlisted"].map({True: "★ ", False: ""})
    return candidates.assign(label=stars + candidates["name"], verdict_label=candidates["verdict"].map(VERDICT_LABELS))


def _color_by_verdict(candidates: pd.DataFrame) -> alt.Color:
    present = [each for each in VERDICT_LABELS if each in set(candidates["verdict"])]
    return color_by_label("verdict_label", {VERDICT_LABELS[each]: _VERDICT_COLORS[each] for each in present})


def build_focused_layers(
    base: alt.Chart, frame: pd.DataFrame, is_focus: pd.Series[bool], title: str, format: str
) -> list[alt.Chart]:
    """The intervals of the changes in `frame`, which is the data of `base`, on an axis with `title` and `format`.

    The axis reaches only a little beyond 0 and the rows that `is_focus` marks. An estimate beyond it is drawn
    at the edge, with its value as text.
    """
    focus = frame[is_focus] if is_focus.any() else frame
    low, high = min(focus["low"].min(), 0), max(focus["high"].max(), 0)
    span = high - low or math.inf
    below, above = (
        excess if excess <= _MAX_EXCESS * span else _CLIPPED_EXCESS * span
        for excess in (low - min(frame["low"].min(), 0), max(frame["high"].max(), 0) - high)
    )
    domain = [low - below, high + above]
    scale = alt.Scale(domain=domain, clamp=True, padding=12, nice=False)
    layers = build_point_range_layers(base, "x", axis=build_change_axis(title, format, tickCount=6), scale=scale)
    text = f"replace(format(datum.value, '+{format.lstrip('+')}'), '%', ' points') + ', off the scale'"
    for sign, edge in zip((-1, 1), domain, strict=True):
        if (sign * (frame["value"] - edge) > 0).any():
            labels = base.transform_filter(f"{sign} * (datum.value - ({edge})) > 0").transform_calculate(text=text)
            labels = labels.mark_text(align="left" if sign < 0 else "right", dx=-10 * sign, dy=-8)
            layers.append(labels.encode(x="value:Q", text="text:N"))
    return layers


def build_forest_plot(
    candidates: pd.DataFrame, title: str, format: str, direction: int | None = None
) -> alt.LayerChart:
    """The uplift of each of `candidates` with its interval, and a tick for any `true_uplift`.

    Args:
        title: Of the axis.
        format: Of the numbers, in d3-format.
        direction: If given, rows are colored by their own intervals and not by their verdicts. It is 1 if higher is
            better, −1 if lower is, and 0 if that is unknown.
    """
    numbers = {column: name for column, name in _TOOLTIP_TITLES.items() if column in candidates}
    texts = [column for column in ("description",) if column in candidates]
    frame = add_verdict_labels(candidates)[["label", "verdict_label", *texts, *numbers]]
    color = _color_by_verdict(candidates)
    if direction is not None:
        estimates = candidates[list(Estimate._fields)].to_numpy()
        labels = [COMPARISON_LABELS[decide_verdict(Estimate(*row), direction=direction)] for row in estimates]
        colors = {COMPARISON_LABELS[verdict]: color for verdict, color in _COMPARISON_COLORS.items()}
        frame = frame.assign(verdict_label=labels)
        color = color_by_label("verdict_label", {label: color for label, color in colors.items() if label in labels})
    tooltips = [
        alt.Tooltip("label:N", title="Candidate"),
        alt.Tooltip("verdict_label:N", title="Verdict"),
        *build_number_tooltips(numbers, format),
        *(alt.Tooltip(f"{column}:N", title="What it does") for column in texts),
    ]
    names = alt.Y(
        "label:N",
        sort=None,
        title=None,
        axis=alt.Axis(labelLimit=200, labelOverlap=False, labelFlush=False, labelPadding=8),
    )
    rows = alt.Chart(frame).encode(y=names, tooltip=tooltips)
    is_focus = ~candidates["verdict"].isin(["worse", "unjudged"])
    marks = build_focused_layers(rows.encode(color=color), candidates, is_focus, title, format)
    layers = [*marks, build_reference_line("x", 0, "What runs today", format)]
    if "true_uplift" in candidates:
        layers.append(rows.mark_tick(color=GRAY, thickness=3, size=15, opacity=1).encode(x=alt.X("true_uplift:Q")))
    # On a phone each verdict takes a line of the legend.
    line_count = max(len(frame), 3) + frame["verdict_label"].nunique()
    return alt.LayerChart(layer=layers, height=_FRAME_HEIGHT + _ROW_HEIGHT * line_count)
