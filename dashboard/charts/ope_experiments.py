"""The off-policy study's tabs that run their own computation: exploration, adviser, robustness, slates, sessions."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.evaluate import build_glossary_card
from slatelab.dashboard.charts.marks import build_curve_chart, build_dot_plot, build_reference_line
from slatelab.dashboard.charts.style import (
    BLUE,
    GRAY,
    HEIGHT,
    LOG_SCALE,
    SHORT_HEIGHT,
    SUBJECT_AXIS,
    add_subject_labels,
    build_estimate_tooltips,
    build_number_tooltips,
    color_by_subject,
    compute_log_ticks,
)
from slatelab.dashboard.charts.view import Card
from slatelab.engine.core.result import Result
from slatelab.engine.ope.estimators import ESTIMATORS
from slatelab.engine.ope.feedback import FeedbackKind
from slatelab.engine.reporting.estimators import ESTIMATOR_FORMATS
from slatelab.engine.reporting.ope import format_power
from slatelab.engine.studies.ope.accuracy import TARGET_POWER
from slatelab.engine.studies.ope.long_sessions import WITHHELD_SHARES
from slatelab.engine.studies.ope.study import EXPLORATIONS
from slatelab.engine.text import format_percent
from slatelab.scenarios.ope import OpeScenario

_EXPLORATION_AXIS = alt.X("exploration:Q", scale=LOG_SCALE).axis(
    title="Exploration (share of visits, log scale)", format="~%", values=list(EXPLORATIONS)
)
_PLAN_TOOLTIPS = [
    alt.Tooltip("exploration:Q", title="Exploration", format=".2~%"),
    alt.Tooltip("cost:Q", title="Share of today's clicks lost", format=".2%"),
    alt.Tooltip("power:Q", title="Power at this log size", format=".1%"),
    alt.Tooltip("detectable:Q", title="Smallest uplift this log size detects", format=".1%"),
    alt.Tooltip("rows_needed:Q", title="Rows needed", format=",.0f"),
    alt.Tooltip("clicks_lost:Q", title="Clicks lost over those rows", format=",.0f"),
]


def build_exploration_cards(result: Result) -> list[Card]:
    """Error and coverage against the exploration rate, from the `result` of `run_exploration_grid`."""
    tooltip = _PLAN_TOOLTIPS[0]
    return [
        Card(
            "Error against exploration",
            build_curve_chart(result, "rmse", _EXPLORATION_AXIS, tooltip, "Typical error (points, log scale)"),
            result.select_rows("rmse"),
            "In points of click rate. The direct method's error is bias, which exploring does not remove.",
        ),
        Card(
            "Coverage against exploration",
            build_curve_chart(result, "coverage", _EXPLORATION_AXIS, tooltip)
            + build_reference_line("y", 0.95, "Promised", ".0%"),
            result.select_rows("coverage"),
            "With little exploration the usual intervals fall below the promised 95%, and give no sign of it.",
        ),
    ]


def build_adviser_cards(result: Result) -> list[Card]:
    """The cost and the power of each plan, from the `result` of `advise`."""
    scenario, plans = cast(OpeScenario, result.scenario), result.tables["plans"]
    if plans["rows_needed"].isna().all():
        return [
            Card.from_message("No plan", "No exploration rate and log size reach the target power at these settings.")
        ]
    frame = plans[plans["exploration"] >= EXPLORATIONS[0]]
    # Transparent points carry the tooltips.
    lines = alt.Chart(frame).mark_line(strokeWidth=3, color=BLUE, point={"opacity": 0, "size": 80})
    lines = lines.encode(order=alt.Order("exploration:Q"), tooltip=_PLAN_TOOLTIPS)
    power = lines.encode(
        x=alt.X("cost:Q", title="Share of today's clicks lost to exploring", axis=alt.Axis(format="~%", tickCount=5)),
        y=alt.Y("power:Q", scale=alt.Scale(domain=[0, 1])).axis(title="Power", format="~%", tickCount=5),
    )
    sizes = compute_log_ticks(scenario.log_size, *frame["rows_needed"])
    rows = lines.encode(
        x=_EXPLORATION_AXIS,
        y=alt.Y("rows_needed:Q", scale=LOG_SCALE).axis(title="Rows needed (log scale)", format="~s", values=sizes),
    )
    return [
        Card(
            "What exploring costs, and what it buys",
            alt.LayerChart(
                layer=[power, build_reference_line("y", TARGET_POWER, "Target power", ".0%")], height=HEIGHT
            ),
            plans,
            f"Exploration rises along the curve, at {scenario.log_size:,} rows. Above the dashed line is enough.",
        ),
        Card(
            f"Rows needed to detect a {format_percent(scenario.uplift)} uplift",
            alt.LayerChart(
                layer=[rows, build_reference_line("y", scenario.log_size, "Log size", ",.0f")], height=HEIGHT
            ),
            plans,
            "The dashed line is your log size.",
        ),
        Card(
            "Plans side by side",
            None,
            _format_plans(scenario, plans[plans["exploration"].isin([*EXPLORATIONS, scenario.exploration])]),
            f"Power and the least uplift are at {scenario.log_size:,} rows. Exploring less costs less each day, but "
            "takes more days.",
            wide=True,
        ),
    ]


def _format_plans(scenario: OpeScenario, plans: pd.DataFrame) -> pd.DataFrame:
    def format_column(name: str, formatter: Callable[[float], str]) -> list[str]:
        return ["none" if math.isnan(value) else formatter(value) for value in plans[name]]

    return pd.DataFrame(
        {
            "Exploration": format_column("exploration", format_percent),
            "Clicks lost": format_column("cost", "{:.1%}".format),
            "Power": format_column("power", format_power),
            "Least uplift detected": format_column("detectable", format_percent),
            f"Rows to detect {format_percent(scenario.uplift)}": format_column("rows_needed", "{:,.0f}".format),
            "Clicks lost over those rows": format_column("clicks_lost", "{:,.0f}".format),
        }
    )


def build_robustness_cards(result: Result) -> list[Card]:
    """The bias in each cell of `run_robustness_grid`'s `result`: four half-width cards on one scale."""
    biases = result.select_rows("bias")
    ends, adjectives, cards = biases[["value", "low", "high"]], {"exact": "right", "wrong": "wrong"}, []
    for (propensities, model), cell in biases.groupby(["propensities", "reward_model"], sort=False):
        cell_result = replace(result, summary=cell, points=())
        chart = build_dot_plot(cell_result, "bias", (min(ends.min().min(), 0), max(ends.max().max(), 0))).properties(
            height=SHORT_HEIGHT
        )
        bias = cell_result.labels.get_format("bias").format_estimate(cell_result.estimate("dr", "bias"), signed=True)
        title = f"Propensities {adjectives[str(propensities)]}, reward model {adjectives[str(model)]}"
        caption = f"Doubly robust's bias, in points of click rate, is {bias}."
        cards.append(
            Card(title, chart + build_reference_line("x", 0, "No bias", "d"), result.summary.loc[cell.index], caption)
        )
    return cards


def build_slate_cards(result: Result) -> list[Card]:
    """Accuracy against the slate size, from the `result` of `run_slate_experiment`."""
    x_title = "Items in a slate"
    return [
        _build_length_card(
            result,
            "rmse",
            x_title,
            "Error as slates grow",
            "Whole-slate weights assume nothing and grow noisy fastest. Item IPS is steady, but biased here.",
            "Typical error (clicks, log scale)",
        ),
        _build_length_card(
            result,
            "coverage",
            x_title,
            "Coverage as slates grow",
            "The usual intervals fail on long slates. The recommended one widens, and is marked as not trusted.",
        ),
        _build_length_card(
            result,
            "bias",
            x_title,
            "Bias as slates grow",
            "Item IPS ignores that a click near the top takes attention from the items below.",
            "Bias (clicks a slate)",
        ),
        _build_length_card(
            result, "trusted_rate", x_title, "Logs that can be trusted", "More slates or exploration help."
        ),
        _build_estimator_glossary(result.summary, "slate"),
    ]


def build_session_cards(result: Result) -> list[Card]:
    """Each method's estimates, and accuracy against the session length, from `run_session_experiment`'s `result`."""
    x_title, long_sessions = "Steps in a session", replace(result, summary=result.tables["long_sessions"])
    return [
        _build_method_card(
            result,
            "one_step",
            "Judged one step at a time",
            "Each row is taken as a visit of its own, so the users whom clickbait drives away are never counted.",
        ),
        _build_method_card(
            result,
            "sequential",
            "Judged over whole sessions",
            "Each click is weighted by the steps that led to it, so what a policy does to its users counts.",
        ),
        _build_length_card(
            result,
            "variance",
            x_title,
            "Variance as sessions grow",
            "For the policy that puts quality first. Each step multiplies the weights, so variance grows by a factor.",
            "Variance (clicks², log scale)",
        ),
        _build_length_card(
            result,
            "trusted_rate",
            x_title,
            "Logs that can be trusted",
            "Few logged sessions follow a policy from start to end. Past that length, test it live or in a simulator.",
        ),
        *_build_long_session_cards(long_sessions),
        _build_estimator_glossary(pd.concat([result.summary, long_sessions.summary]), "sequential"),
    ]


def _build_long_session_cards(result: Result) -> list[Card]:
    """Bias, variance and coverage against exploration, from a `result` whose summary is the table `long_sessions`."""
    x = alt.X("exploration:Q", scale=LOG_SCALE).axis(
        title="Exploration (share of clickbait withheld, log scale)", format="~%", values=list(WITHHELD_SHARES)
    )

    def build_card(metric: str, title: str, y_title: str, caption: str) -> Card:
        chart = build_curve_chart(result, metric, x, _PLAN_TOOLTIPS[0], y_title)
        return Card(f"Long sessions: {title}", chart, result.select_rows(metric), caption)

    return [
        build_card(
            "variance",
            "variance against exploration",
            "Variance (minutes², log scale)",
            "Watch time without any clickbait, over sessions of about 20 videos. Differences-in-Q multiplies at most "
            "two steps' weights, and importance sampling all of them.",
        ),
        build_card(
            "bias",
            "bias against exploration",
            "Bias (minutes a session)",
            "Differences-in-Q leaves out the joint effects of three or more steps. Per-step IPS is unbiased, but only "
            "through rare, huge weights, so most logs come out low.",
        ),
        build_card(
            "coverage",
            "coverage against exploration",
            "",
            "The recommended interval allows for bias and for the weights that a log lacks.",
        ),
        build_card(
            "trusted_rate",
            "logs that can be trusted",
            "",
            "With little exploration the target is too far from the logging policy for either method.",
        ),
    ]


def _build_length_card(result: Result, metric: str, x_title: str, title: str, caption: str, y_title: str = "") -> Card:
    data = result.select_rows(metric)
    axis = alt.Axis(format="d", values=data["length"].unique().tolist())
    x = alt.X("length:Q", title=x_title, scale=alt.Scale(zero=False, nice=False), axis=axis)
    chart = build_curve_chart(result, metric, x, alt.Tooltip("length:Q", title=x_title), y_title)
    return Card(
        title,
        chart + build_reference_line("y", 0.95, "Promised", ".0%") if metric == "coverage" else chart,
        data,
        caption,
    )


def _build_method_card(result: Result, method: str, title: str, caption: str) -> Card:
    values = add_subject_labels(result.tables["values"], result.labels)
    frame = values[values["method"] == method]
    scale = alt.Scale(domain=[0, 1.05 * values[["value", "truth"]].max().max()])
    base = alt.Chart(frame).encode(
        y=SUBJECT_AXIS,
        tooltip=[
            alt.Tooltip("name:N", title="Policy"),
            *build_estimate_tooltips("Mean estimate", ".2f"),
            *build_number_tooltips({"truth": "The truth"}, ".2f"),
        ],
    )
    bars = base.mark_bar(size=26).encode(
        x=alt.X("value:Q", title="Estimated clicks a session", scale=scale),
        color=color_by_subject(frame, result.labels, legend=False),
    )
    truth_ticks = base.mark_tick(color=GRAY, thickness=4, size=40, opacity=1).encode(x=alt.X("truth:Q"))
    return Card(
        title,
        alt.LayerChart(layer=[bars, truth_ticks], height=SHORT_HEIGHT),
        frame,
        f"The grey marks are the truth. {caption}",
    )


def _build_estimator_glossary(summary: pd.DataFrame, kind: FeedbackKind) -> Card:
    estimators = ESTIMATORS[kind]
    return build_glossary_card(ESTIMATOR_FORMATS[name] for name in summary["subject"].unique() if name in estimators)
