"""The view of a calibration: the fitted parameters, observed against fitted rates, and the checks."""

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.marks import build_dot_plot, build_point_range_layers
from slatelab.dashboard.charts.style import (
    BLUE,
    GRAY,
    HEIGHT,
    ORANGE,
    add_subject_labels,
    build_estimate_tooltips,
    build_number_tooltips,
    color_by_label,
    color_by_subject,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.analyses.calibration.summary import USERS_SUBJECT, CalibrationFindings
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.calibration import count_exhausting_items, rank_item_types
from slatelab.engine.text import format_count

_METHOD = r"""
A user starts a session with a hidden patience $p$. An item of a type with appeal $a$ and effect $e$ is clicked with
probability $a\,(f + (1 - f)\,p)$. Clicked or not, it moves patience to $\min(1,\ p + e)$. The user then gives up with
probability $\text{sigmoid}(-p / \text{gradual leaving})$, or else leaves for other reasons at a steady rate. The
chance of coming back the next day is linear in the patience at the end.

All of these are fitted by **maximum likelihood**, averaging over each session's unknown starting patience. A session
that reaches the longest length counts as cut off, not as leaving. Patience has no natural unit, so its mean at the
start is **assumed** to be 0.7, unless you set it or the log clearly says otherwise. Intervals allow for users with
many sessions.

The charts show a fit to the other sessions against those held out. The verdict tests the final fit on all sessions: it
is **poor** if, in any check, it misplaces more events than chance explains and more than is tolerated.
"""
_SERIES_COLORS = {"Observed": BLUE, "Fitted": ORANGE}
_MAX_GROUPS = 12
_PERCENT_AXIS = alt.Axis(format="~%")
_RATE_TOOLTIPS = [
    *build_estimate_tooltips("Observed", ".1%", "observed"),
    *build_number_tooltips({"fitted": "Fitted"}, ".1%"),
]
_MIN_GROUP_ROWS = 30  # The rate of a smaller group is mostly noise, and would stretch the axis.


def _build_tiles(result: Result[CalibrationFindings]) -> list[Tile]:
    findings, checks = result.findings, result.tables["checks"]
    holdout_count = result.tables["survival"]["rows"].iloc[0]
    sessions = Tile("Sessions", f"{findings.session_count:,}", f"{holdout_count:,.0f} held out")
    if not findings.is_identified:
        return [Tile("Serving", "Never varied", help="Effects show only where serving varied."), sessions]
    passed = f"{len(checks) - checks['fails'].sum()} of {len(checks)} checks passed"
    if findings.is_poor_fit:
        return [Tile("Fit", "Poor", passed), sessions]
    (worst, *_, best), metric = rank_item_types(result), result.labels.get_format("effect")

    def format_effect(item_type: str) -> str:
        return f"{metric.format_value(result.estimate(item_type, 'effect').value, signed=True)} patience each"

    worst_tile = Tile("Wears patience most", worst, format_effect(worst), metric.help)
    if item_count := count_exhausting_items(result):
        label, help = f"{worst}: patience lasts", "Shown one after another, from the mean starting patience."
        worst_tile = Tile(label, format_count(item_count, "item"), format_effect(worst), help)
    best_tile = Tile("Wears it least", best, format_effect(best), metric.help)
    return [worst_tile, best_tile, Tile("Fit", "Good", passed), sessions]


def _build_fit_chart(table: pd.DataFrame, x: str, x_title: str, y_title: str) -> alt.LayerChart:
    """Observed rates as dots with their intervals, and the fitted ones as a line."""
    x_encoding = alt.X(f"{x}:Q", title=x_title, axis=alt.Axis(tickMinStep=1 if x == "step" else 0.1, format="~f"))
    base = alt.Chart(_drop_sparse_groups(table)).encode(
        x=x_encoding.scale(nice=False, zero=False, padding=10),
        tooltip=[alt.Tooltip(f"{x}:Q", title=x_title), *_RATE_TOOLTIPS],
    )
    observed, fitted = _split_series(base)
    layers = [
        fitted.mark_line(strokeWidth=2.5).encode(y=alt.Y("fitted:Q", title=y_title, axis=_PERCENT_AXIS)),
        *build_point_range_layers(observed, "y", small=True, field="observed"),
    ]
    return alt.LayerChart(layer=layers, height=HEIGHT)


def _drop_sparse_groups(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["rows"] >= min(_MIN_GROUP_ROWS, table["rows"].max())]


def _build_item_type_card(result: Result) -> Card:
    table = result.tables["clicks_by_type"]
    frame = add_subject_labels(_drop_sparse_groups(table), result.labels)
    base = alt.Chart(frame).encode(x=alt.X("fitted:Q", title="Fitted click rate", axis=_PERCENT_AXIS).scale(zero=False))
    diagonal = base.mark_line(color=GRAY, strokeDash=[4, 4]).encode(y=alt.Y("fitted:Q"))
    marks = base.encode(
        color=color_by_subject(frame, result.labels, legend=frame["subject"].nunique() <= 9),
        tooltip=[alt.Tooltip("name:N", title="Item type"), *_RATE_TOOLTIPS],
    )
    y_options = {"title": "Observed click rate", "axis": _PERCENT_AXIS, "scale": alt.Scale(zero=False)}
    observed = build_point_range_layers(marks, "y", True, "observed", **y_options)
    caption = "Each type at several levels of patience. In a good fit, the dots lie on the dashed line."
    return Card("Clicks by item type", alt.LayerChart(layer=[*observed, diagonal], height=HEIGHT), table, caption)


def _build_worst_check_card(table: pd.DataFrame) -> Card:
    frame = _drop_sparse_groups(table)
    frame = frame.loc[(frame["observed"] - frame["fitted"]).abs().nlargest(_MAX_GROUPS).index.sort_values()]
    groups = alt.Y("group:N", sort=None, title=None, axis=alt.Axis(labelLimit=240))
    observed, fitted = _split_series(alt.Chart(frame).encode(y=groups, tooltip=_RATE_TOOLTIPS))
    x_options = {"title": "Rate", "axis": _PERCENT_AXIS, "scale": alt.Scale(zero=False)}
    ticks = fitted.mark_tick(thickness=3, size=20, opacity=1).encode(x=alt.X("fitted:Q"))
    marks = [*build_point_range_layers(observed, "x", True, "observed", **x_options), ticks]
    caption = "On all sessions. In a good fit, each tick would lie on its line, the 95% interval."
    chart = alt.LayerChart(layer=marks, height=120 + 28 * len(frame))
    return Card(f"Where the fit fails: {table['check'].iloc[0]}", chart, table, caption, wide=True)


def _split_series(base: alt.Chart) -> list[alt.Chart]:
    """`base` in the color of the observed series, and in that of the fitted series."""
    color = color_by_label("series", _SERIES_COLORS)
    return [base.transform_calculate(series=f"'{series}'").encode(color=color) for series in _SERIES_COLORS]


def _build_holdout_cards(result: Result) -> list[Card]:
    def build_rate_card(title: str, name: str, x: str, x_title: str, y_title: str, caption: str) -> Card:
        return Card(title, _build_fit_chart(result.tables[name], x, x_title, y_title), result.tables[name], caption)

    holdout_caption = (
        "On sessions that this fit has not seen. In a good fit, the line runs through most of the 95% intervals."
    )
    cards = [
        *(_build_misfit_cards(result) if not result.findings.is_poor_fit else []),
        build_rate_card("Who is still there", "survival", "step", "Step", "Share of sessions", holdout_caption),
        build_rate_card(
            "Clicks by step", "clicks", "step", "Step", "Click rate", "Among the users who are still there."
        ),
        _build_item_type_card(result),
    ]
    if "returning" in result.tables:
        caption = "Patience is inferred from what the user was shown and did."
        cards.append(
            build_rate_card("Who comes back", "returning", "patience", "Ending patience", "Back next day", caption)
        )
    return cards


def _build_misfit_cards(result: Result) -> list[Card]:
    return [_build_worst_check_card(result.tables["worst_check"])] if "worst_check" in result.tables else []


def _build_answer_cards(result: Result[CalibrationFindings]) -> list[Card]:
    """The fitted parameters. Those of a poor fit would mislead, so it shows where the fit fails, or the plain rates."""
    if result.findings.is_poor_fit or not result.findings.is_identified:
        rates, caption = result.select_rows("click_rate"), "As logged: no model is behind these."
        rates_card = Card("Click rate in the log", build_dot_plot(result, "click_rate"), rates, caption)
        return (_build_misfit_cards(result) if result.findings.is_identified else []) or [rates_card]
    cards = []
    for name in ("effect", "appeal"):
        metric, rows = result.labels.get_format(name), result.select_rows(name)
        chart = build_dot_plot(result, name).properties(height=max(HEIGHT, 60 + 16 * len(rows)))
        cards.append(Card(metric.label, chart, rows, f"{metric.help} Bars are 95% intervals."))
    user_parameters = [
        (metric.label, metric.format_estimate(estimate), metric.help)
        for (subject, name), estimate in result.estimates.items()
        if subject == USERS_SUBJECT and (metric := result.labels.get_format(name))
    ]
    table = pd.DataFrame(user_parameters, columns=["Input", "Fitted (95% interval)", "What it means"])
    return [*cards, Card("Users", None, table, result.source.get("Assumes", ""), wide=True)]


def _build_check_cards(result: Result) -> list[Card]:
    checks = result.tables["checks"]
    table = pd.DataFrame(
        {
            "Check": checks["check"].str.capitalize(),
            "Verdict": checks["fails"].map({True: "Poor", False: "Passed"}),
            "Misplaced": checks["misfit"].map("{:.1%}".format),
            "Tolerated": checks["tolerated"].map("{:.0%}".format),
            "Furthest off": checks["where"],
            "Observed there": checks["observed"].map("{:.1%}".format),
            "Fitted there": checks["fitted"].map("{:.1%}".format),
        }
    )
    caption = (
        "Each check sorts all rows into groups, and counts the events that the fit puts in the wrong group. "
        "It fails if that share is above what is tolerated and chance cannot explain it."
    )
    return [Card("Does the model describe the log?", None, table, caption, wide=True)]


VIEW = View(
    "How do your users respond to what they are shown?",
    _build_tiles,
    (
        Section("Answer", _build_answer_cards),
        Section("Observed against fitted", _build_holdout_cards),
        Section("Checks", _build_check_cards),
    ),
    _METHOD,
)
