"""The cards that compare the candidates of `evaluate`, whichever estimator judged them."""

from dataclasses import replace

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.forest import (
    DIRECTION_CAPTIONS,
    MULTIPLICITY_CAPTION,
    build_focused_layers,
    get_change_label,
    is_reward_minimized,
)
from slatelab.dashboard.charts.marks import build_point_range_layers, build_reference_line
from slatelab.dashboard.charts.style import (
    HEIGHT,
    add_subject_labels,
    assign_colors,
    build_change_axis,
    build_interval_tooltips,
    build_legend,
    build_metric_axis,
)
from slatelab.dashboard.charts.view import Card
from slatelab.engine.core.labels import MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.decisions import COMPARISON_LABELS, LOGGING_LABEL
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.text import capitalize_first

_ROW_HEIGHT = 28
_MAX_BREAKDOWN_CANDIDATES = 6
_HIDDEN = "–"  # In place of an estimate that is not trusted.


def select_trusted(result: Result, frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of `frame` whose subject has a trusted estimate."""
    candidates = result.tables["candidates"]
    return frame[frame["subject"].isin(candidates.loc[candidates["trusted"], "subject"])]


def _build_signed_format(metric: MetricFormat) -> MetricFormat:
    return replace(metric, label=f"Change in {metric.label}", format=f"+{metric.format}")


def color_by_candidate(frame: pd.DataFrame, result: Result, has_legend: bool = True) -> alt.Color:
    """The color of a `frame` with subject labels. A candidate keeps its color in charts that omit others."""
    palette = assign_colors(sorted(result.tables["candidates"]["subject"]))
    subjects = list(dict.fromkeys(frame["subject"]))
    scale = alt.Scale(
        domain=[result.labels.get_label(each) for each in subjects], range=[palette[each] for each in subjects]
    )
    return alt.Color(
        "name:N", scale=scale, legend=build_legend(map(result.labels.get_label, subjects)) if has_legend else None
    )


def _create_row_chart(frame: pd.DataFrame, metric: MetricFormat, result: Result, row: str) -> alt.Chart:
    chart: alt.Chart = alt.Chart(frame)
    axis = alt.Axis(labelLimit=200, labelPadding=8, labels=len(frame) > 1 or len(result.verdicts) > 1)
    return chart.encode(
        y=alt.Y(f"{row}:N", scale=alt.Scale(domain=list(frame[row])), title=None, axis=axis),
        color=color_by_candidate(frame, result, has_legend=False),
        tooltip=build_interval_tooltips(metric),
    )


def _compute_height(frame: pd.DataFrame) -> int:
    return max(160, 80 + _ROW_HEIGHT * len(frame))


def build_interval_chart(frame: pd.DataFrame, metric: MetricFormat, result: Result, row: str) -> alt.LayerChart:
    """A value of `metric` and its interval for each entry in the column `row` of a `frame` with subject labels."""
    axis = build_metric_axis(replace(metric, label=capitalize_first(metric.label)), tickCount=5)
    base, scale = _create_row_chart(frame, metric, result, row), alt.Scale(zero=False, padding=12)
    layers = build_point_range_layers(base, "x", axis=axis, scale=scale)
    return alt.LayerChart(layer=layers, height=_compute_height(frame))


def _build_change_chart(rows: pd.DataFrame, metric: MetricFormat, result: Result) -> alt.LayerChart:
    """The uplift in `metric` of each of `rows`. Candidates that lose to the logging policy do not set the scale."""
    frame = add_subject_labels(_use_uplift_as_value(rows)[["subject", *Estimate._fields]], result.labels)
    metric, is_focus = _build_signed_format(metric), frame["subject"].map(result.verdicts) != "worse"
    marks = build_focused_layers(
        _create_row_chart(frame, metric, result, "name"), frame, is_focus, metric.label, metric.format
    )
    return alt.LayerChart(layer=[build_reference_line("x", 0, LOGGING_LABEL), *marks], height=_compute_height(frame))


def _use_uplift_as_value(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(value=frame["uplift"], low=frame["uplift_low"], high=frame["uplift_high"])


def _build_ranking_card(result: Result) -> Card:
    metric, frame = (
        result.labels.get_format("recommended"),
        add_subject_labels(result.tables["candidates"], result.labels),
    )
    rows = [
        (
            row["name"],
            metric.format_estimate(Estimate(row["value"], row["low"], row["high"])) if row["trusted"] else _HIDDEN,
            metric.format_change(Estimate(row["uplift"], row["uplift_low"], row["uplift_high"]))
            if row["trusted"]
            else _HIDDEN,
            row["verdict"],
        )
        for row in frame.to_dict("records")
    ]
    table = pd.DataFrame(rows, columns=["Candidate", f"Estimated {metric.label}", get_change_label(result), "Verdict"])
    if (guardrails := result.tables.get("guardrails")) is not None:
        if guardrails["direction"].any():
            table["Worse on a guardrail"] = frame["worse_on"].replace("", "no").where(frame["trusted"], _HIDDEN)
        if len(moved := guardrails[guardrails["verdict"] == COMPARISON_LABELS["moved"]]):
            columns_by_subject = moved.groupby("subject")["guardrail"].agg(", ".join)
            table["Also moves"] = frame["subject"].map(columns_by_subject).fillna(_HIDDEN)
    return Card("Candidates, ranked", None, table, frame["why"].iloc[0] if frame["trusted"].any() else "", wide=True)


def _build_pairs_card(result: Result) -> Card:
    metric, label = result.labels.get_format("recommended"), result.labels.get_label
    rows = [
        (
            label(row["subject"]),
            label(row["against"]),
            _HIDDEN
            if row["verdict"] == COMPARISON_LABELS["unjudged"]
            else metric.format_change(Estimate(row["value"], row["low"], row["high"])),
            row["verdict"],
        )
        for row in result.tables["comparisons"].to_dict("records")
    ]
    table = pd.DataFrame(rows, columns=["Candidate", "Against", "Difference", "Verdict"])
    return Card("Head to head", None, table, "Each pair is compared on the same rows.", wide=True)


def _build_exploration_card(result: Result) -> Card:
    plan, metric = result.tables["exploration"], result.labels.get_format("recommended")
    table = pd.DataFrame(
        {
            "Requests chosen at random": [f"{share:.0%}" for share in plan["exploration"]],
            "Rows to log": [f"{rows:,}" for rows in plan["rows"]],
            f"Change in {metric.label}, at worst": [metric.format_change(Estimate(-cost)) for cost in plan["cost"]],
        }
    )
    caption = "Rows to detect a 10% uplift four times in five. Exploring among fewer actions needs fewer in proportion."
    return Card("What it would take to answer", None, table, caption, wide=True)


def build_answer_cards(result: Result) -> list[Card]:
    """The uplifts, guardrails and ranking of the candidates in `result`."""
    cards = []
    if len(trusted := select_trusted(result, result.tables["candidates"])):
        is_minimized = is_reward_minimized(result)
        cards.append(
            Card(
                "Change from the logging policy" if is_minimized else "Uplift over the logging policy",
                _build_change_chart(trusted, result.labels.get_format("recommended"), result),
                _use_uplift_as_value(trusted)[["subject", *Estimate._fields]],
                f"{DIRECTION_CAPTIONS[-1]} " * is_minimized
                + "Lines are 95% intervals. One that crosses zero is too close to call."
                + f" {MULTIPLICITY_CAPTION}" * (len(result.verdicts) > 1),
                wide="guardrails" not in result.tables,
            )
        )
    cards += _build_guardrail_cards(result)
    if len(cards) != 1 or len(result.verdicts) > 1:  # Otherwise the tiles say the same.
        cards.append(_build_ranking_card(result))
    if "exploration" in result.tables:
        cards.insert(0, _build_exploration_card(result))
    if "comparisons" in result.tables and len(trusted) > 1:
        cards.append(_build_pairs_card(result))
    return cards


def _build_guardrail_cards(result: Result) -> list[Card]:
    if "guardrails" not in result.tables:
        return []
    cards = []
    for column, rows in select_trusted(result, result.tables["guardrails"]).groupby("guardrail", sort=False):
        metric = result.labels.get_format(f"guardrail_{column}")
        logging_value = metric.format_value(rows["logger"].iloc[0])
        direction = rows["direction"].iloc[0]
        caption = f"{DIRECTION_CAPTIONS[direction]} Under the logging policy it is {logging_value}."
        chart = _build_change_chart(rows, metric, result)
        cards.append(Card(f"{'Guardrail' if direction else 'Also moved'}: {column}", chart, rows, caption))
    return cards


def build_breakdown_card(result: Result, breakdown: str) -> Card:
    """The uplifts of `result` within each "segment", "position" or "day", as `breakdown` says."""
    leaders = result.tables["candidates"]["subject"][:_MAX_BREAKDOWN_CANDIDATES]
    table = select_trusted(result, result.tables[f"{breakdown}s"])
    table = table[table["subject"].isin(leaders)]
    name = str(getattr(result.scenario, "segment", breakdown)) if breakdown == "segment" else breakdown
    rows, title = table[table["trusted"]], f"{get_change_label(result)} by {name}"
    if rows.empty:
        return Card.from_message(title, f"No single {breakdown} has enough data for an estimate to trust.")
    frame = add_subject_labels(_use_uplift_as_value(rows), result.labels)[
        ["subject", "name", breakdown, "count", *Estimate._fields]
    ]
    metric, groups = (
        _build_signed_format(result.labels.get_format("recommended")),
        list(dict.fromkeys(table[breakdown])),
    )
    is_rotated = len(groups) * max(map(len, groups)) > 90
    base = alt.Chart(frame).encode(
        x=alt.X(
            f"{breakdown}:N",
            scale=alt.Scale(domain=groups),
            axis=alt.Axis(title=breakdown.capitalize(), labelAngle=-40 * is_rotated, labelOverlap=True, labelLimit=120),
        ),
        xOffset=alt.XOffset("name:N", scale=alt.Scale(domain=list(dict.fromkeys(frame["name"])), paddingOuter=1)),
        color=color_by_candidate(frame, result),
        tooltip=[
            alt.Tooltip(f"{breakdown}:N", title=breakdown.capitalize()),
            *build_interval_tooltips(metric),
            alt.Tooltip("count:Q", title="Logged", format=",.0f"),
        ],
    )
    marks = build_point_range_layers(base, "y", small=True, axis=build_change_axis(metric.label, metric.format))
    chart = alt.LayerChart(layer=[build_reference_line("y", 0, LOGGING_LABEL), *marks], height=HEIGHT)
    caption = "Lines are 95% intervals, so about one in twenty misses by chance."
    if omitted_count := len(table) - len(rows):
        caption += f" Left out for lack of data: {omitted_count} of {len(table)}."
    return Card(title, chart, rows, caption, wide=True)
