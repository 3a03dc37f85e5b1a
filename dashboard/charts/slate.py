"""The views of the slate study, and of its calibrated form, which adds the sources of its parameters."""

from dataclasses import replace
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from slatelab.dashboard.charts import session_cards
from slatelab.dashboard.charts.marks import build_point_range_layers, build_reference_line
from slatelab.dashboard.charts.session_training import TRAINING_SECTION
from slatelab.dashboard.charts.session_trajectory import TRAJECTORY_SECTION
from slatelab.dashboard.charts.sessions import build_ranking_tiles
from slatelab.dashboard.charts.style import (
    BLUE,
    GRAY,
    HEIGHT,
    SUBJECT_AXIS,
    VIOLET,
    add_subject_labels,
    build_estimate_tooltips,
    build_interval_tooltips,
    build_metric_axis,
    color_by_label,
    color_by_subject,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.labels import RATE_FORMAT
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.sessions import is_about_proposal
from slatelab.scenarios.calibrated import FITTED, get_parameter_setting
from slatelab.scenarios.settings import Setting
from slatelab.scenarios.values import round_significant

_METHOD = r"""
Each step draws candidates from the catalog, and a policy ranks a slate of them. Shown alone, an item is clicked with
probability $\text{appeal} \times \text{taste} \times \text{freshness} \times (f + (1 - f)\,p)$, where $p$ is the user's
patience. The choice model turns those into clicks on the slate. Clicked or not, the items' effects then move $p$, each
by its share of attention, and the user gives up with probability $\text{sigmoid}(-p / \text{gradual leaving})$.

The patience at the end of a session sets the chance $r$ of coming back the next day. With a chance $c$ of coming back
after a day away, the share who are active follows $a_{d+1} = r\,a_d + c\,(1 - a_d)$ in each segment, and **lifetime
value** is the value of a session times $\sum_d a_d$. The **discounted value** is $\sum_t \gamma^t\,\text{value}_t$
within one session. "Judge by" says which of the two decides the headline.

POLICIES
- **Lookahead** adds $\gamma \times \text{price of patience} \times \max(0,\ p + \text{the item's effect})$.
- **Trained** is learned by REINFORCE, and judged on users whom it has never met.

All policies meet the same users with the same luck, so their differences are measured pair by pair. The
Sensitivity view shows what doubt about the settings adds to the intervals.
"""
_GREEDY_POLICIES = """\
- **Greedy CTR** is today's policy: it ranks by the chance of a click × its value.
- **Demote clickbait** is the same, with the proposed cut and cap in place of today's cut. If there is a cut today, it
  is named **Demote more** or **Demote less**. Clickbait is whatever lowers patience."""


_DETAIL_TAB = "In detail"
_SEGMENT_AXIS = alt.Axis(labelLimit=120, grid=True, tickBand="extent")
_CALIBRATED_METHOD = """
This scenario was **fitted to a log**, so its intervals also cover the fit's errors. The same users meet the same
policies in 32 or more worlds drawn from the fit, and the spread between those worlds is added to every interval. An
input that you change counts as assumed, and keeps its margin of error.
"""
_LOGGED_POLICIES = """\
- **As logged** is today's feed: it serves each item type at random, as often as your log did.
- **Demote** is the same, with lower odds for the types under **Item types to demote**.
- **Greedy CTR** always serves the type with the highest chance of a click × its value."""
_UNCERTAINTY_SOURCES = {"fit": "The fit", "chance": "Chance in the simulation"}


def _has_proposal(scenario: Any) -> bool:
    return bool(scenario.has_proposal)


def _lists_only_proposal(scenario: Any) -> bool:
    return _has_proposal(scenario) and len(scenario.policies) == 2


def _build_tiles(result: Result) -> list[Tile]:
    if not is_about_proposal(result):
        return build_ranking_tiles(result)
    metrics = set(result.summary["metric"])
    names = ("lifetime_gain", "payback_day", "click_rate_change")
    return [_build_proposal_tile(result, name, name in metrics) for name in names]


def _build_proposal_tile(result: Result, name: str, is_defined: bool) -> Tile:
    metric, is_day = result.labels.get_format(name), name == "payback_day"
    if not is_defined:
        return Tile(metric.label, "None" if is_day else "undefined", "not clearly ahead" * is_day, metric.help)
    estimate, signed = result.estimate("demote", name), not is_day
    value = "Day " * is_day + metric.format_value(estimate.value, signed) + " per user" * (name == "lifetime_gain")
    note, change = metric.format_interval(estimate, signed), result.findings.payback.lifetime_change
    if name == "lifetime_gain" and change.excludes_zero:
        note = RATE_FORMAT.format_estimate(change, signed=True)
    return Tile(metric.label, value, note, metric.help)


def _build_payback_card(result: Result) -> Card:
    table, title = result.tables["payback"], "Gain per user so far"
    day = alt.X("day:Q", title="Day", axis=alt.Axis(tickMinStep=1), scale=alt.Scale(nice=False, zero=False))
    base = alt.Chart(table).encode(x=day)
    band = base.mark_area(color=VIOLET, opacity=0.25).encode(y=alt.Y("low:Q", title=title), y2=alt.Y2("high:Q"))
    tooltips = build_estimate_tooltips(title, "+,.3r")
    line = base.mark_line(color=VIOLET, point=alt.OverlayMarkDef(color=VIOLET, size=18))
    line = line.encode(y=alt.Y("value:Q"), tooltip=[alt.Tooltip("day:Q", title="Day"), *tooltips])
    zero = build_reference_line("y", 0, "Today's policy")
    caption = (
        "The proposal against today's policy, with the 95% interval. It has paid back once the line stays above 0."
    )
    return Card("When the proposal pays back", alt.LayerChart(layer=[band, zero, line], height=HEIGHT), table, caption)


def _build_retention_card(result: Result) -> Card:
    table = result.tables["retention"]
    chart = session_cards.build_line_chart(result, table, "day", "value", "Share of users active", ".1%", domain=[0, 1])
    return Card("Who comes back", chart, table, "Of the users who had a session on day 1.", overlay=True)


def _build_lifetime_card(result: Result) -> Card:
    table = result.tables["lifetime"]
    chart = session_cards.build_line_chart(
        result, table, "day", "value", "Value so far, per user", session_cards.get_value_format(result)
    )
    return Card("Value over the days", chart, table, "Not discounted.", overlay=True)


def _build_segment_card(result: Result, metric_name: str) -> Card:
    table, metric = result.tables["segments"].query("metric == @metric_name"), result.labels.get_format(metric_name)
    frame = add_subject_labels(table.drop(columns="metric"), result.labels)
    base = alt.Chart(frame).encode(
        y=alt.Y("segment:N", sort=list(frame["segment"].unique()), title=None, axis=_SEGMENT_AXIS),
        yOffset=alt.YOffset("name:N", sort=list(frame["name"].unique()), scale=alt.Scale(paddingOuter=1)),
        color=color_by_subject(frame, result.labels),
        tooltip=[alt.Tooltip("segment:N", title="Segment"), *build_interval_tooltips(metric)],
    )
    scale = alt.Scale(zero=False, nice=False, padding=12)
    marks = build_point_range_layers(base, "x", small=True, axis=build_metric_axis(metric, tickCount=4), scale=scale)
    chart = alt.LayerChart(layer=marks, height=max(HEIGHT, 130 + 14 * len(frame)))
    return Card(f"{metric.label}, by segment", chart, table, "Lines are 95% intervals.")


def _build_overview_cards(result: Result) -> list[Card]:
    summary = session_cards.build_summary_card(
        result, tuple(dict.fromkeys((result.primary_metric, "return", "lifetime_value", "click_rate", "churn_rate")))
    )
    first = _build_payback_card(result) if _lists_only_proposal(result.scenario) else _build_lifetime_card(result)
    return [first, _build_retention_card(result), summary]


def _build_session_cards(result: Result) -> list[Card]:
    builders = [
        session_cards.build_survival_card,
        session_cards.build_patience_card,
        session_cards.build_clickbait_card,
        session_cards.build_cumulative_value_card,
    ]
    return [replace(build(result), overlay=build is session_cards.build_survival_card) for build in builders]


def _build_proposal_cards(result: Result) -> list[Card]:
    first = _build_lifetime_card(result) if _lists_only_proposal(result.scenario) else _build_payback_card(result)
    return [
        first,
        session_cards.build_means_card(result, "click_rate"),
        session_cards.build_means_card(result, "value"),
        session_cards.build_means_card(result, "next_day"),
    ]


def _build_segment_cards(result: Result) -> list[Card]:
    return [_build_segment_card(result, metric) for metric in ("return", "lifetime_value", "clicks", "churn_rate")]


VIEW = View(
    "Which ranking earns the most?",
    _build_tiles,
    (
        Section("Overview", _build_overview_cards),
        Section("The proposal", _build_proposal_cards, applies_to=_has_proposal),
        Section("Within a session", _build_session_cards, tab=_DETAIL_TAB),
        Section(
            "Segments", _build_segment_cards, applies_to=lambda scenario: len(scenario.segments) > 1, tab=_DETAIL_TAB
        ),
        replace(TRAJECTORY_SECTION, tab=_DETAIL_TAB),
        replace(TRAINING_SECTION, tab=_DETAIL_TAB),
    ),
    _METHOD.replace("POLICIES", _GREEDY_POLICIES),
)


def _build_margins_card(result: Result) -> Card:
    table, metric = result.tables["doubt"], result.labels.get_format(result.primary_metric)
    frame = add_subject_labels(
        table.rename(columns=_UNCERTAINTY_SOURCES).melt(
            "subject", list(_UNCERTAINTY_SOURCES.values()), "source", "size"
        ),
        result.labels,
    )
    order, title = list(_UNCERTAINTY_SOURCES.values()), f"95% margin on {metric.label.lower()} (±)"
    chart = alt.Chart(frame, height=HEIGHT, mark="bar").encode(
        x=alt.X("size:Q", title=title, axis=alt.Axis(tickCount=6)),
        y=SUBJECT_AXIS,
        yOffset=alt.YOffset("source:N", sort=order),
        color=color_by_label("source", {_UNCERTAINTY_SOURCES["fit"]: BLUE, _UNCERTAINTY_SOURCES["chance"]: GRAY}),
        tooltip=[
            alt.Tooltip("name:N", title="Policy"),
            alt.Tooltip("source:N", title="From"),
            alt.Tooltip("size:Q", title=title, format=".3~r"),
        ],
    )
    caption = "More simulated users shrink only the grey bars. The blue ones need a larger log."
    return Card("Where the uncertainty comes from", chart, table, caption, wide=True)


def _format_with_margin(spec: Setting, value: float, margin: float) -> str:
    text = spec.format_value(round_significant(value, 3))
    return f"{text} ± {spec.format_value(round_significant(margin, 2))}" if margin else text


def _build_input_cards(result: Result) -> list[Card]:
    inputs = result.tables["inputs"].sort_values("mark", key=lambda mark: mark != FITTED, kind="stable")
    fitted_values = [
        "" if np.isnan(value) else _format_with_margin(get_parameter_setting(name), value, margin)
        for name, value, margin in zip(inputs["setting"], inputs["fitted"], inputs["margin"], strict=True)
    ]
    table = pd.DataFrame(
        {
            "Input": inputs["label"],
            "Item type": inputs["item"],
            "Value": inputs["shown"],
            "Source": inputs["mark"].str.capitalize(),
            "The log gave (95% margin)": fitted_values,
        }
    )
    caption = "No interval covers an input that the log never spoke to: try those in the Sensitivity view."
    return [_build_margins_card(result), Card("Fitted and assumed inputs", None, table, caption, wide=True)]


CALIBRATED_VIEW = replace(
    VIEW,
    question="Which ranking earns the most with your users?",
    sections=(VIEW.sections[0], Section("Fitted or assumed", _build_input_cards), *VIEW.sections[1:]),
    method=_METHOD.replace("POLICIES", _LOGGED_POLICIES) + _CALIBRATED_METHOD,
)
