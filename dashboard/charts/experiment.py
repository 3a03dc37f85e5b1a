"""The view of an A/B test's read-out."""

import math

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.marks import build_band_layers, build_point_range_layers, build_reference_line
from slatelab.dashboard.charts.style import (
    BLUE,
    GRAY,
    HEIGHT,
    SUBJECT_AXIS,
    add_line_widths,
    add_subject_labels,
    build_estimate_tooltips,
    color_by_label,
    color_by_subject,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.reporting.experiment import (
    RELATIVE_FORMAT,
    VERDICT_LABELS,
    ExperimentResult,
    format_effect,
    format_p_value,
    format_time_left,
    judge_prediction,
)
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.text import capitalize_first, format_count

_ROW_HEIGHT, _FRAME_HEIGHT = 34, 110


def _select_scale(result: ExperimentResult) -> tuple[str, alt.Axis, str]:
    """The prefix of the metrics to chart, their axis and their format: relative unless the control is at 0."""
    label = result.labels.get_format("mean").label
    if result.select_rows("relative_uplift")["value"].notna().all():
        return "relative_", alt.Axis(title=f"Change in {label}", format="+~%", tickCount=6), "+.1%"
    return "", alt.Axis(title=f"Change in {label}", format="+,~r", tickCount=6), "+.3~r"


def _build_tiles(result: ExperimentResult) -> list[Tile]:
    findings, mean = result.findings, result.labels.get_format("mean")
    if findings.decision == "untrusted":
        users = result.select_rows("users").set_index("subject")["value"]
        return [
            Tile(f"Users in {arm}", f"{count:,.0f}", f"{count / users.sum():.1%} of all")
            for arm, count in users.tail(4).items()
        ]
    arm_value, control_value = (result.estimate(each, "mean").value for each in (findings.arm, findings.control))
    duration = f"over {format_count(findings.day_count, 'day')}" if findings.day_count else ""
    tiles = [
        Tile(f"Change in {mean.label}", *format_effect(result, findings.arm), result.source["Intervals"]),
        Tile(
            f"{capitalize_first(mean.label)}, {findings.arm}",
            mean.format_value(arm_value),
            f"{findings.control}: {mean.format_value(control_value)}{', unadjusted' * findings.uses_covariate}",
        ),
        Tile("Users", f"{result.select_rows('users')['value'].sum():,.0f}", duration),
    ]
    if time_left := format_time_left(result):
        qualifier, _, amount = time_left.replace(" more", "").partition(" ")
        return [Tile("Still needed", "> " * (qualifier == "over") + amount, "if the estimate holds"), *tiles]
    if findings.arm in findings.predicted_subjects:
        tiles.insert(1, Tile("Predicted offline", *format_effect(result, findings.arm, "predicted_")))
    return tiles


def _explain_interval(result: ExperimentResult, subject: str) -> str:
    is_trusted = result.findings.decision != "untrusted"
    return f"{subject} {'is a real effect' if is_trusted else 'proves nothing, because the test is not trusted'}."


def _build_days_card(result: ExperimentResult) -> Card:
    days, (prefix, axis, tooltip_format) = result.tables["days"], _select_scale(result)
    frame = days[["subject", "day", "date"]].assign(**{name: days[prefix + name] for name in Estimate._fields})
    frame = add_line_widths(add_subject_labels(frame, result.labels))
    # The first days' intervals are so wide that they would flatten the rest.
    settled = frame.loc[frame["day"] >= frame["day"].max() / 4, list(Estimate._fields)].stack().dropna()
    low, high = min([0, *settled]), max([0, *settled])
    scale = alt.Scale(domain=[low - (high - low) / 8, high + (high - low) / 8], clamp=True, nice=False)
    x_axis = alt.Axis(title="Day of the test", format="d", tickMinStep=1, tickCount=min(int(frame["day"].max()), 10))
    color = color_by_subject(frame, result.labels, legend=len(result.verdicts) > 1)
    base = alt.Chart(frame).encode(x=alt.X("day:Q", axis=x_axis, scale=alt.Scale(zero=False, nice=False)), color=color)
    tooltips = [alt.Tooltip("name:N", title="Arm"), alt.Tooltip("date:N", title="Up to")]
    layers = build_band_layers(
        base, [*tooltips, *build_estimate_tooltips("Change", tooltip_format)], axis=axis, scale=scale
    )
    chart = alt.LayerChart(layer=[*layers, build_reference_line("y", 0, "The control")], height=HEIGHT)
    when = "on any day" if result.findings.is_sequential else "on the last day"
    caption = (
        f"Each point uses all the data up to that day. {_explain_interval(result, f'A band that is clear of 0 {when}')}"
    )
    return Card("The effect over the days", chart, days, caption, wide=True)


def _build_interval_card(result: ExperimentResult, title: str, metrics: dict[str, str], caption: str) -> Card:
    """Each arm's intervals. `metrics` maps the label of each to the start of its metric's name."""
    prefix, axis, tooltip_format = _select_scale(result)
    frame = pd.concat(
        result.select_rows(f"{start}{prefix}uplift").assign(source=label) for label, start in metrics.items()
    )
    frame = add_subject_labels(frame, result.labels)
    tooltips = [alt.Tooltip("name:N", title="Arm"), *build_estimate_tooltips("Change", tooltip_format)]
    base = alt.Chart(frame).encode(
        y=SUBJECT_AXIS, tooltip=tooltips, color=color_by_subject(frame, result.labels, False)
    )
    if len(metrics) > 1:
        color = color_by_label("source", dict(zip(metrics, (GRAY, BLUE), strict=True)))
        base = base.encode(color=color, yOffset=alt.YOffset("source:N", sort=list(metrics)))
    layers = build_point_range_layers(base, "x", axis=axis, scale=alt.Scale(padding=12, nice=False))
    height = _FRAME_HEIGHT + _ROW_HEIGHT * len(frame)
    chart = alt.LayerChart(layer=[*layers, build_reference_line("x", 0, "The control")], height=height)
    return Card(title, chart, frame.drop(columns="name"), caption, wide=True)


def _format_with_interval(result: ExperimentResult, arm: str, prefix: str = "") -> str:
    value, interval = format_effect(result, arm, prefix)
    return f"{value} ({interval})" if interval else value


def _build_arm_table(result: ExperimentResult) -> Card:
    findings, mean = result.findings, result.labels.get_format("mean")
    rows = [
        {
            "Arm": arm,
            "Verdict": VERDICT_LABELS[result.verdicts[arm]] if arm in result.verdicts else "Control",
            "Users": f"{result.estimate(arm, 'users').value:,.0f}",
            capitalize_first(mean.label): mean.format_value(result.estimate(arm, "mean").value),
            "Change": _format_with_interval(result, arm) if arm in result.verdicts else "",
        }
        for arm in (*result.verdicts, findings.control)
    ]
    return Card("Every arm", None, pd.DataFrame(rows), wide=True)


def _build_effect_cards(result: ExperimentResult) -> list[Card]:
    if (result.findings.day_count or 1) > 1:
        return [_build_days_card(result), _build_arm_table(result)]
    caption = _explain_interval(result, "A line that is clear of 0")
    return [_build_interval_card(result, "The effect", {"Measured": ""}, caption), _build_arm_table(result)]


def _build_guardrail_cards(result: ExperimentResult) -> list[Card]:
    findings, rows = result.findings, []

    def judge_guardrail(arm: str, column: str) -> str:
        if result.verdicts[arm] == "unjudged":
            return VERDICT_LABELS["unjudged"]
        return "Worse" if column in findings.breached[arm] else "No harm shown"

    for outcome in findings.outcomes[1:]:
        name = f"guardrail_{outcome.column}"
        metric = result.labels.get_format(name)
        rows += [
            {
                "Guardrail": f"{metric.label} (keep {'high' if outcome.direction > 0 else 'low'})",
                "Arm": arm,
                "Verdict": judge_guardrail(arm, outcome.column),
                "Control's": metric.format_value(result.estimate(findings.control, name).value),
                "Arm's": metric.format_value(result.estimate(arm, name).value),
                "Change": _format_with_interval(result, arm, f"{name}_"),
            }
            for arm in result.verdicts
        ]
    if not rows:
        return [Card.from_message("Guardrails", "None are set. Name the outcomes that an arm must not harm.")]
    caption = "“No harm shown” is not proof of no harm: the interval says how much there could be."
    return [Card("Guardrails", None, pd.DataFrame(rows), caption, wide=True)]


def _build_prediction_cards(result: ExperimentResult) -> list[Card]:
    rows = []
    for arm, subject in result.findings.predicted_subjects.items():
        error, metric = result.estimate(arm, "relative_prediction_error"), RELATIVE_FORMAT
        if math.isnan(error.value):
            error, metric = result.estimate(arm, "prediction_error"), result.labels.get_format("prediction_error")
        rows.append(
            {
                "Arm": arm if arm == subject else f"{arm} ({subject})",
                "Predicted": _format_with_interval(result, arm, "predicted_"),
                "Measured": _format_with_interval(result, arm),
                "Measured minus predicted": metric.format_change(error),
                "The prediction was": judge_prediction(result, arm),
            }
        )
    caption = "The prediction was wrong only if the interval of the difference is clear of 0."
    metrics = {"Predicted offline": "predicted_", "Measured in the test": ""}
    return [
        _build_interval_card(result, "Predicted against measured", metrics, ""),
        Card("Was the prediction right?", None, pd.DataFrame(rows), caption, wide=True),
    ]


def _build_basis_cards(result: ExperimentResult) -> list[Card]:
    p_value = result.estimate(result.findings.arm, "srm_p_value").value
    entries = result.source | {"Sample ratio": f"{format_p_value(p_value)}. Below 0.001, the test is not trusted."}
    return [Card("What it rests on", None, pd.DataFrame(entries.items(), columns=["About", "This test"]), wide=True)]


_METHOD = r"""
Each arm's mean is compared with the control's in a t interval. Users, not rows, are the independent units: a rate over
rows gets its variance from the delta method. A covariate is regressed out first (CUPED).

On a log with dates, the interval after $d$ days spans $c$ standard errors on each side, where
$c^2 = (1 + 1/r)\log\big((1 + r)/\alpha^2\big)$, $r$ is proportional to $d$, and $\alpha$ is 5% divided by the number of
arms. This confidence sequence may be read every day, and is about 1.55 times as wide as a fixed-horizon interval.

- **Ship** the best arm whose interval is clear of 0, if it harms no guardrail and does not lower the total per user.
- **Do not ship** once every arm is worse, harms a guardrail, or cannot reach the smallest gain worth waiting for.
- **Keep running** otherwise, for as long as gives an 80% chance of one of those answers if the estimate holds.
"""

VIEW = View(
    "Did the A/B test win?",
    _build_tiles,
    (
        Section("Effect", _build_effect_cards),
        Section("Guardrails", _build_guardrail_cards),
        Section("Prediction", _build_prediction_cards, applies_to=lambda settings: bool(settings.predictions)),
        Section("Basis", _build_basis_cards),
    ),
    _METHOD,
)
