"""The view of the off-policy study, and the cards on the estimators' accuracy at the scenario's own settings."""

import math
from typing import cast

import altair as alt
import numpy as np
import pandas as pd

from slatelab.dashboard.charts.marks import build_dot_plot, build_point_range_layers, build_reference_line
from slatelab.dashboard.charts.ope_experiments import (
    build_adviser_cards,
    build_exploration_cards,
    build_robustness_cards,
    build_session_cards,
    build_slate_cards,
)
from slatelab.dashboard.charts.ranking_experiment import build_ranking_cards
from slatelab.dashboard.charts.style import (
    BLUE,
    GRAY,
    HEIGHT,
    ORANGE,
    RED,
    SUBJECT_AXIS,
    add_subject_labels,
    build_estimate_tooltips,
    color_by_label,
    color_by_subject,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.labels import RATE_FORMAT, SHARE_FORMAT
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.ope import format_power
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.ope.accuracy import TARGET_POWER
from slatelab.engine.studies.ope.adviser import advise
from slatelab.engine.studies.ope.episodes import run_session_experiment, run_slate_experiment
from slatelab.engine.studies.ope.rankings import run_ranking_experiment
from slatelab.engine.studies.ope.study import EXPLORATIONS, run_exploration_grid, run_robustness_grid
from slatelab.engine.text import format_percent, format_points
from slatelab.scenarios.ope import OpeScenario

_ESTIMATORS_TAB, _HARDER_TAB = "Estimators", "Harder logs"
_RATE_TITLE = "Estimated click rate"
_OUTCOME_COLORS = {"Trusted, holds the truth": BLUE, "Trusted, misses it": RED, "Not trusted": GRAY}

_METHOD = r"""
The world is simulated, so the new ranker's true click rate is known. Today's ranker writes many logs, each estimator
judges the new ranker from each log, and its answers are held against the truth. They come from the same code that
judges your own logs.

A row has a click $r$ and a **weight** $w = \pi(a \mid x) / \mu(a \mid x)$: how much likelier the new ranker $\pi$ is
than the logging policy $\mu$ to show that item. A **reward model** $\hat q$ predicts clicks; each row is predicted by a
model that was fitted without it.

| Estimator | Formula | Right when |
|---|---|---|
| IPS (inverse propensity scoring) | $\text{mean}(w r)$ | the propensities $\mu$ are right |
| IPS, normalised | $\sum w r / \sum w$ | the same, on a long log |
| Direct method | $\text{mean}(\sum_a \pi \hat q)$ | the model is right |
| Doubly robust | direct method $+\ \text{mean}(w (r - \hat q))$ | either one is right |

**Recommended** is normalised IPS, or normalised doubly robust where the model makes it more precise, with an interval
that allows for the heavy rows that the log may have missed. A log is **trusted** when enough of its rows speak for the
new ranker, its weights average 1, and no single row decides the answer.

The **power** supposes that the new ranker beats today's ranker, without its exploration, by exactly the uplift to
detect. It is the share of 10,000 further logs that are trusted and whose paired 95% interval for the gain is above
zero. It uses normalised IPS, so it does not count on a reward model. The headline and the adviser both use it.
"""


def _get_true_value(result: Result) -> float:
    """The new ranker's true click rate."""
    return float(result.tables["truth"]["click_rate"].iloc[0])


def _build_accuracy_cards(result: Result) -> list[Card]:
    return [_build_distribution_card(result), _build_error_card(result)]


def _build_interval_cards(result: Result) -> list[Card]:
    coverage = build_dot_plot(result, "coverage", (0, 1)) + build_reference_line("x", 0.95, "Promised", ".0%")
    return [
        Card(
            "How often the 95% interval holds the truth",
            coverage,
            result.select_rows("coverage"),
            "An estimator whose whole bar is left of the dashed line is surer than it should be.",
        ),
        _build_weight_card(result),
        Card(
            "All figures", None, _tabulate_metrics(result), "With their 95% intervals, in points of click rate.", True
        ),
    ]


def _build_first_logs_card(result: Result) -> Card:
    subject, true_value = result.findings.lead_estimator, _get_true_value(result)
    logs = result.tables["first_logs"]
    frame = logs.loc[logs["subject"] == subject, ["log", "value", "low", "high", "trusted"]]
    holds, misses, untrusted = _OUTCOME_COLORS
    covered = (frame["low"] <= true_value) & (true_value <= frame["high"])
    frame = frame.assign(verdict=np.select([~frame["trusted"], covered], [untrusted, holds], misses))
    base = alt.Chart(frame).encode(
        x=alt.X("log:Q", title="Simulated log", scale=alt.Scale(domain=[0, len(frame) + 1], nice=False)).axis(
            format="d", tickMinStep=1, grid=False
        ),
        color=color_by_label("verdict", _OUTCOME_COLORS),
        tooltip=[alt.Tooltip("verdict:N", title="Verdict"), *build_estimate_tooltips("Estimate", ".2%")],
    )
    rate = alt.Axis(title=_RATE_TITLE, format="~%")
    marks = build_point_range_layers(base, "y", small=True, axis=rate, scale=alt.Scale(zero=False))
    layers = [*marks, build_reference_line("y", true_value, "The truth", ".2%")]
    title = f"{result.labels.get_label(subject)}: the answer from each of {len(frame)} logs"
    incumbent_rate = cast(OpeScenario, result.scenario).click_rate
    caption = (
        "Your team would see one of these. Each is an estimate with its 95% interval. The dashed line is this "
        f"simulated ranker's true click rate, {RATE_FORMAT.format_value(true_value)}; today's ranker gets "
        f"{RATE_FORMAT.format_value(incumbent_rate)}."
    )
    return Card(title, alt.LayerChart(layer=layers, height=HEIGHT), frame, caption, wide=True)


def _build_distribution_card(result: Result) -> Card:
    frame = add_subject_labels(result.tables["estimates"], result.labels)
    # Each shape is scaled to its own peak, or the narrow direct method would flatten the rest.
    peaks = frame.groupby("subject")["share"].transform("max")
    scaled = frame.assign(thickness=frame["share"] / peaks)
    max_thickness = 0.6 * HEIGHT / max(frame["subject"].nunique(), 3)
    shapes = alt.Chart(scaled).mark_rule()
    shapes = shapes.encode(
        x=alt.X("from:Q", scale=alt.Scale(zero=False), axis=alt.Axis(title=_RATE_TITLE, format="~%", tickCount=5)),
        x2=alt.X2("to:Q"),
        y=SUBJECT_AXIS,
        strokeWidth=alt.StrokeWidth(
            "thickness:Q", scale=alt.Scale(domain=[0, 1], range=[1, max_thickness]), legend=None
        ),
        color=color_by_subject(frame, result.labels, legend=False),
        tooltip=[
            alt.Tooltip("name:N", title="Estimator"),
            alt.Tooltip("from:Q", title="Estimates from", format=".2%"),
            alt.Tooltip("to:Q", title="to", format=".2%"),
            alt.Tooltip("share:Q", title="Share of logs", format=".1%"),
        ],
    )
    chart = alt.LayerChart(
        layer=[shapes, build_reference_line("x", _get_true_value(result), "The truth", ".2%")], height=HEIGHT
    )
    caption = (
        "Thicker where more logs land. A good estimator is narrow and centred on the dashed truth. IPS reweights the "
        "logged clicks, the direct method predicts them, and doubly robust does both."
    )
    return Card("Where each estimator lands", chart, frame, caption)


def _build_error_card(result: Result) -> Card:
    summary = result.summary
    rows = add_subject_labels(summary[summary["metric"].isin(["bias", "variance"])], result.labels)
    is_bias = rows["metric"] == "bias"
    frame = pd.DataFrame(
        {
            "name": rows["name"],
            "source": np.where(is_bias, "Bias²", "Variance"),
            "squared_points": 1e4 * rows["value"] ** np.where(is_bias, 2, 1),
        }
    )
    bars = alt.Chart(frame, height=HEIGHT).mark_bar()
    chart = bars.encode(
        x=alt.X("squared_points:Q", title="Mean squared error (points²)", axis=alt.Axis(format=",~f", tickCount=5)),
        y=SUBJECT_AXIS,
        color=color_by_label("source", {"Bias²": ORANGE, "Variance": BLUE}),
        tooltip=[
            alt.Tooltip("name:N", title="Estimator"),
            alt.Tooltip("source:N", title="Source"),
            alt.Tooltip("squared_points:Q", title="Points²", format=",.3~r"),
        ],
    )
    caption = "Variance is noise, which a longer log removes. Bias is a lean to one side, which it does not."
    return Card("Where the error comes from", chart, frame, caption)


def _build_weight_card(result: Result) -> Card:
    weights = result.tables["weights"]
    kinds = {"share_of_rows": "Share of the log's rows", "share_of_choices": "Share of the new ranker's choices"}
    frame = weights.rename(columns=kinds).melt("weight", var_name="kind", value_name="share")
    bars = alt.Chart(frame, height=HEIGHT).mark_bar()
    chart = bars.encode(
        x=alt.X("weight:O", title="A row's weight", axis=alt.Axis(format=",.3~r", labelAngle=0)),
        xOffset=alt.XOffset("kind:N", sort=None),
        y=alt.Y("share:Q", title="Share", axis=alt.Axis(format="~%")),
        color=color_by_label("kind", dict(zip(kinds.values(), (GRAY, BLUE), strict=True))),
        tooltip=[
            alt.Tooltip("weight:Q", title="Weight", format=",.3~r"),
            alt.Tooltip("kind:N", title="What"),
            alt.Tooltip("share:Q", title="Share", format=".2%"),
        ],
    )
    caption = (
        "A row's weight is how much likelier the new ranker is than today's to show its item. "
        "Trouble starts when a few heavy rows must speak for most of the new ranker's choices."
    )
    return Card("The distribution of weights", chart, weights, caption)


def _tabulate_metrics(result: Result) -> pd.DataFrame:
    rows: dict[str, dict[str, str]] = {}
    for subject, name, *estimate in result.summary.itertuples(index=False):
        if not name.endswith("_rate"):
            metric = result.labels.get_format(name)
            row = rows.setdefault(subject, {"Estimator": result.labels.get_label(subject)})
            row[metric.label] = metric.format_estimate(Estimate(*estimate))
    return pd.DataFrame(rows.values())


def _build_tiles(result: Result) -> list[Tile]:
    scenario, subject = cast(OpeScenario, result.scenario), result.findings.lead_estimator
    error, min_log_size = result.estimate(subject, "rmse"), result.findings.min_log_size
    trusted, power = (Estimate(*result.tables[name].iloc[0]) for name in ("trusted", "power"))
    label, metric = result.labels.get_label(subject), result.labels.get_format
    rows_needed = Tile(
        "Log size needed",
        f"{min_log_size:,.0f} rows",
        f"at {format_percent(scenario.exploration)} exploration",
        f"For {format_percent(TARGET_POWER)} power. Adviser shows what more exploration would save.",
    )
    return [rows_needed] * (not math.isnan(min_log_size)) + [
        Tile(
            f"Power at {format_percent(scenario.uplift)} uplift",
            format_power(power.value),
            f"the target is {format_percent(TARGET_POWER)}",
            metric("detection_rate").help,
        ),
        Tile(
            "Typical error",
            format_points(error.value),
            "of click rate",
            f"{label}. {metric('rmse').help}",
        ),
        Tile(
            "Logs trusted",
            SHARE_FORMAT.format_value(trusted.value),
            SHARE_FORMAT.format_interval(trusted),
            metric("trusted_rate").help,
        ),
    ]


VIEW = View(
    "Can a log judge a policy that never ran?",
    _build_tiles,
    (
        Section("Estimates", lambda result: [_build_first_logs_card(result)]),
        Section("Adviser", build_adviser_cards, advise, relative_cost=0),
        Section("Accuracy", _build_accuracy_cards, tab=_ESTIMATORS_TAB),
        Section("Intervals", _build_interval_cards, tab=_ESTIMATORS_TAB),
        Section("Exploration", build_exploration_cards, run_exploration_grid, len(EXPLORATIONS), tab=_ESTIMATORS_TAB),
        Section("Double robustness", build_robustness_cards, run_robustness_grid, relative_cost=4, tab=_ESTIMATORS_TAB),
        Section("Slates", build_slate_cards, run_slate_experiment, relative_cost=5, tab=_HARDER_TAB),
        Section("Position bias", build_ranking_cards, run_ranking_experiment, relative_cost=50, tab=_HARDER_TAB),
        Section("Sessions", build_session_cards, run_session_experiment, relative_cost=10, tab=_HARDER_TAB),
    ),
    _METHOD,
)

ADVICE_VIEW = View("How much should we explore?", lambda result: [], (Section("Adviser", build_adviser_cards),))
