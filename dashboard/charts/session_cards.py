"""The cards that all session studies share."""

from typing import Any

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.marks import build_dot_plot
from slatelab.dashboard.charts.style import (
    GREEN,
    HEIGHT,
    LINE_WIDTH,
    RED,
    SUBJECT_AXIS,
    add_line_widths,
    add_subject_labels,
    build_number_tooltips,
    color_by_subject,
)
from slatelab.dashboard.charts.view import Card
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.sessions import format_demoted_types

_POLICY_TOOLTIP = alt.Tooltip("name:N", title="Policy")
_MIDPOINT_COLOR = "#C9C3A8"


def get_value_format(result: Result) -> str:
    """The d3 format of click value in `result`."""
    return result.labels.get_format("return").format


def build_line_chart(
    result: Result, frame: pd.DataFrame, x: str, y: str, title: str, format: str, x_title: str = "", **scale: Any
) -> alt.Chart:
    """One line per policy.

    Args:
        result: Supplies the policies' labels.
        frame: Has the columns `subject`, `x` and `y`.
        x: A column of integers, such as steps or days.
        y: The column to plot.
        title: Of the y axis.
        format: The d3 format of `y`.
        x_title: By default `x`, capitalized.
        scale: Options for the y axis's `alt.Scale`.
    """
    frame = add_line_widths(add_subject_labels(frame[["subject", x, y]].dropna(), result.labels), y)
    x_title = x_title or x.capitalize()
    ticks = "~%" if format.endswith("%") else ",~f"
    point = alt.OverlayMarkDef(size=18 if frame[x].nunique() <= 40 else 0)
    return alt.Chart(frame, height=HEIGHT, mark=alt.MarkDef("line", point=point)).encode(
        x=alt.X(
            f"{x}:Q", title=x_title, axis=alt.Axis(format=",d", tickMinStep=1), scale=alt.Scale(nice=False, zero=False)
        ),
        y=alt.Y(f"{y}:Q", title=title, axis=alt.Axis(format=ticks), scale=alt.Scale(**scale)),
        color=color_by_subject(frame, result.labels),
        strokeWidth=LINE_WIDTH,
        tooltip=[
            _POLICY_TOOLTIP,
            alt.Tooltip(f"{x}:Q", title=x_title),
            alt.Tooltip(f"{y}:Q", title=title, format=format),
        ],
    )


def _build_step_card(
    result: Result, column: str, heading: str, title: str, format: str, caption: str, **scale: Any
) -> Card:
    frame = result.tables["steps"][["subject", "step", column]]
    return Card(
        heading, build_line_chart(result, frame, "step", column, title, format, **scale), frame, caption, overlay=True
    )


def build_survival_card(result: Result) -> Card:
    """The share of users present in `result`, by step."""
    caption = "A line that falls is a policy whose users leave, for lack of patience or otherwise."
    return _build_step_card(result, "present", "Who is still there", "Share of users", ".1%", caption, domain=[0, 1])


def build_cumulative_value_card(result: Result) -> Card:
    """The undiscounted value per user in `result`, up to each step."""
    caption = "Not discounted. Where lines cross, the early lead is lost."
    heading, title = "Value as the session goes on", "Value so far, per user"
    return _build_step_card(result, "value_so_far", heading, title, get_value_format(result), caption)


def build_patience_card(result: Result) -> Card:
    """The mean patience in `result`, by step."""
    caption = "After each step, among the users who took it."
    return _build_step_card(result, "patience", "Patience by step", "Mean patience", ".2f", caption, domain=[0, 1])


def build_clickbait_card(result: Result) -> Card:
    """Clickbait's share of the items served in `result`, by step."""
    caption = "Among the users who are still there."
    return _build_step_card(result, "bait", "What is served", get_share_title(result), ".0%", caption, domain=[0, 1])


def get_share_title(result: Result) -> str:
    """The title of the share of what the proposal in `result` demotes."""
    return f"Share of {format_demoted_types(result.scenario)}"


def build_returns_card(result: Result) -> Card:
    """The distribution of the return over users in `result`."""
    table, title = result.tables["returns"], result.labels.get_format("return").label
    # A step line needs a last point to close its last bin.
    end_points = table.groupby("subject", sort=False).tail(1).assign(start=lambda last: last["end"], share=0.0)
    frame = add_subject_labels(pd.concat([table, end_points]), result.labels)
    mark = alt.MarkDef(
        "area", interpolate="step-after", fillOpacity=0.12 if table["subject"].nunique() <= 3 else 0, strokeWidth=1.5
    )
    color = color_by_subject(frame, result.labels)
    chart = alt.Chart(frame, height=HEIGHT, mark=mark).encode(
        x=alt.X("start:Q", title=f"{title} of one user", scale=alt.Scale(nice=False)),
        y=alt.Y("share:Q", title="Share of users", axis=alt.Axis(format="~%"), stack=None),
        color=color,
        stroke=alt.Stroke("name:N", scale=color["scale"], legend=None),
        tooltip=_build_bin_tooltips(),
    )
    return Card(f"{title}, user by user", chart, table, "The further right, the better.")


def build_end_patience_card(result: Result) -> Card:
    """The distribution of the final patience over users in `result`."""
    table = result.tables["end_patience"]
    frame = add_subject_labels(table[table["share"] > 0], result.labels).assign(
        middle=lambda bins: (bins["start"] + bins["end"]) / 2
    )
    chart = alt.Chart(frame, height=HEIGHT, mark=alt.MarkDef("circle", opacity=0.8)).encode(
        x=alt.X("middle:Q", title="Patience when the session ends", scale=alt.Scale(domain=[0, 1], padding=8)),
        y=SUBJECT_AXIS,
        size=alt.Size("share:Q", scale=alt.Scale(domain=[0, 1], range=[0, 900]), legend=None),
        color=color_by_subject(frame, result.labels, legend=False),
        tooltip=_build_bin_tooltips(),
    )
    caption = "Larger dots hold more users. Patience left at the end adds nothing to one session's value, so a policy "
    return Card("Ending patience", chart, table, caption + "that maximises that value spends it in the last steps.")


def build_means_card(result: Result, metric_name: str) -> Card:
    """Each policy's mean of `metric_name` in `result`, with its confidence interval."""
    metric = result.labels.get_format(metric_name)
    rows = result.select_rows(metric_name)
    return Card(metric.label, build_dot_plot(result, metric_name), rows, f"{metric.help} Bars are 95% intervals.")


def build_summary_card(result: Result, metrics: tuple[str, ...]) -> Card:
    """A table of each policy's means of `metrics` in `result`, and whether it reads the true patience."""
    formats = {metric: result.labels.get_format(metric) for metric in metrics}
    rows = [
        {"Policy": result.labels.get_label(subject)}
        | {spec.label: spec.format_estimate(result.estimate(subject, metric)) for metric, spec in formats.items()}
        | {"Reads patience": {True: "Yes, it peeks", False: "No"}.get(reads_patience, "It may")}
        for subject, reads_patience in result.tables["policies"].itertuples(index=False)
    ]
    table, caption = pd.DataFrame(rows), "Means per user, with 95% intervals."
    if (table["Reads patience"] == "No").all():
        table = table.drop(columns="Reads patience")
    else:
        caption += " A policy that peeks knows what a real product can only guess."
    return Card("All policies", None, table, caption, wide=True)


def _build_bin_tooltips() -> list[alt.Tooltip]:
    edges = build_number_tooltips({"start": "From", "end": "To"}, ",.4~r")
    return [_POLICY_TOOLTIP, *edges, alt.Tooltip("share:Q", title="Share of users", format=".1%")]


def color_by_bait_share(title: str) -> alt.Color:
    """A color scale from quality to clickbait, for a `bait` column of shares."""
    scale = alt.Scale(domain=[0, 0.5, 1], range=[GREEN, _MIDPOINT_COLOR, RED], interpolate="rgb")
    legend = alt.Legend(orient="bottom", format=".0%", values=[0, 0.5, 1], gradientLength=180, titleLimit=300)
    return alt.Color("bait:Q", title=title, scale=scale, legend=legend)
