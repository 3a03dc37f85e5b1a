"""The view of the marketplace study."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from slatelab.dashboard.charts.marks import build_reference_line
from slatelab.dashboard.charts.style import (
    GRAY,
    GREEN,
    HEIGHT,
    OLIVE,
    RED,
    SHORT_HEIGHT,
    SUBJECT_AXIS,
    VIOLET,
    add_subject_labels,
    build_interval_tooltips,
    build_metric_axis,
    build_number_tooltips,
    color_by_label,
    color_by_subject,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.marketplace import format_lift
from slatelab.engine.reporting.pacing import format_conversions
from slatelab.engine.studies.marketplace.study import LEVEL_METRICS
from slatelab.engine.text import format_money

_METHOD = r"""
Each campaign has a daily budget, an audience, and a value $w$ for a conversion. In an auction that would bring it $v$
conversions it bids $\min(1 / \lambda, w)\,v$, where its own pacer sets $\lambda$ from its spend so far. Every simulated
day is played four times, on the same auctions:

- **Today** is the control.
- **Launch** applies the change to all users, and every pacer reacts. This is the true effect.
- **User split** applies it to half of the users. Both halves draw on the same budgets, so what one half spends more,
  pacers take from both.
- **Budget split** also gives each half its own half of every budget, with its own pacer.

A lift is the treatment's total over the control's, less 1. A test's lift is what it would read on average, without
the noise of assigning users. A campaign gains if $w \times$ conversions $-$ spend rises.
"""
_OUTCOME_COLORS = {"Gains": GREEN, "Loses": RED, "No clear change": GRAY}
_OUTCOME_LABELS = dict(zip(("gains", "loses", "unchanged"), _OUTCOME_COLORS, strict=True))
_BUDGET_COLORS = {"Budget-bound today": VIOLET, "Has budget to spare": OLIVE}
_NAME_TOOLTIP = alt.Tooltip("name:N", title="Campaign")
_MIN_AXIS_LIFT = 0.01  # Keeps a lift of about 0 from being magnified into a long bar.
_MAX_LABELED_CAMPAIGNS = 30


def _build_tiles(result: Result) -> list[Tile]:
    def describe_levels(metric: str) -> tuple[str, str]:
        before, after = (result.estimate("launch", name).value for name in (f"control_{metric}", metric))
        return get_format(metric).format_value(before), get_format(metric).format_value(after)

    get_format = result.labels.get_format
    tiles = [
        Tile(
            f"{title} at launch",
            format_lift(result.estimate("launch", lift_metric).value),
            "{1} a day; today {0}".format(*describe_levels(metric)),
            get_format(lift_metric).help,
        )
        for title, lift_metric, metric in (
            ("Revenue", "revenue_lift", "revenue"),
            ("Conversions", "conversion_lift", "conversions"),
        )
    ]
    used_before, used_after = describe_levels("budget_used")
    winners, losers = (result.estimate("launch", metric).value for metric in ("winners", "losers"))
    return [
        *tiles,
        Tile("Budgets used", used_after, f"{used_before} today", get_format("budget_used").help),
        Tile(
            get_format("winners").label,
            f"{winners:.0f} of {len(result.tables['campaigns'])}",
            f"{losers:.0f} lose{'s' * (losers == 1)}",
            get_format("winners").help,
        ),
    ]


def _build_test_cards(result: Result) -> list[Card]:
    captions = {
        "revenue_lift": "A test tells the truth if its bar ends on the dashed line, which is the launch.",
        "conversion_lift": "In a user split the halves share budgets. In a budget split each has its own.",
    }
    rows = [
        (
            result.labels.get_format(metric).label,
            *(
                result.labels.get_format(metric).format_value(result.estimate("launch", name).value)
                for name in (f"control_{metric}", metric)
            ),
        )
        for metric in LEVEL_METRICS
    ]
    table = pd.DataFrame(rows, columns=["The whole market", "Today", "After launch"])
    cards = [_build_lift_card(result, metric, caption) for metric, caption in captions.items()]
    return [*cards, Card("Today and after launch", None, table, "Means over the simulated days.", wide=True)]


def _build_lift_card(result: Result, metric: str, caption: str) -> Card:
    metric_format, launch = result.labels.get_format(metric), result.estimate("launch", metric).value
    if np.isnan(launch):
        return Card.from_message(metric_format.label, "It is undefined, because today's total is 0.")
    frame = add_subject_labels(result.select_rows(metric), result.labels)
    ends = np.append(frame[["value", "low", "high"]], 0)
    if np.nanmax(np.abs(ends)) < _MIN_AXIS_LIFT:
        ends = np.array([-_MIN_AXIS_LIFT, _MIN_AXIS_LIFT])
    low, high = float(np.nanmin(ends)), float(np.nanmax(ends))
    frame = frame.assign(text=frame["value"].map(format_lift), text_at=high)
    scale = alt.Scale(domain=[low, high + 0.2 * (high - low)], nice=False)
    base = alt.Chart(frame).encode(y=SUBJECT_AXIS, tooltip=build_interval_tooltips(metric_format))
    x = alt.X("value:Q", axis=build_metric_axis(metric_format, tickCount=5), scale=scale)
    layers = [
        base.mark_bar(size=26).encode(x=x, color=color_by_subject(frame, result.labels, legend=False)),
        base.mark_rule(strokeWidth=2, color=GRAY).encode(x=alt.X("low:Q"), x2=alt.X2("high:Q")),
        base.mark_text(align="left", dx=6, color=GRAY, fontSize=13).encode(
            x=alt.X("text_at:Q"), text=alt.Text("text:N")
        ),
        build_reference_line("x", launch, "Launch", ".1%"),
    ]
    title = f"{metric_format.label}: launch against tests"
    data = frame.drop(columns=["text", "text_at"])
    return Card(title, alt.LayerChart(layer=layers, height=SHORT_HEIGHT + 30), data, caption)


def _derive_campaign_changes(result: Result) -> pd.DataFrame:
    """The table `campaigns` with labels and relative changes. A change from 0 is NaN."""
    table = result.tables["campaigns"]
    spend_ratios, conversion_ratios = (
        table[f"launch_{name}"] / table[f"control_{name}"].replace(0, np.nan) for name in ("spend", "conversions")
    )
    return table.assign(
        outcome=table["outcome"].map(_OUTCOME_LABELS),
        budget_state=np.where(table["is_bound"], *_BUDGET_COLORS),
        spend_change=spend_ratios - 1,
        conversion_change=conversion_ratios - 1,
        cpa_change=spend_ratios / conversion_ratios.replace(0, np.nan) - 1,
    )


def _build_campaign_cards(result: Result) -> list[Card]:
    frame = _derive_campaign_changes(result).sort_values("surplus_change", ascending=False)
    return [_build_surplus_card(frame), _build_trade_off_card(frame), _build_campaign_table_card(frame)]


def _build_surplus_card(frame: pd.DataFrame) -> Card:
    data = frame[["campaign", "name", "outcome", "surplus_change", "low", "high"]]
    title, is_labeled = "Change in surplus a day", len(data) <= _MAX_LABELED_CAMPAIGNS
    axis = alt.Axis(labels=is_labeled, ticks=False, labelAngle=0, labelOverlap=False, labelFontSize=9)
    tooltips = build_number_tooltips({"surplus_change": title, "low": "95% interval from", "high": "to"}, "$,.2f")
    chart = alt.Chart(data, height=HEIGHT).mark_bar()
    chart = chart.encode(
        x=alt.X("campaign:N", sort=None, title="Campaign", axis=axis),
        y=alt.Y("surplus_change:Q", title=title, axis=alt.Axis(format="$,~f")),
        color=color_by_label("outcome", _OUTCOME_COLORS),
        tooltip=[_NAME_TOOLTIP, *tooltips],
    )
    return Card(
        "Who gains and who loses", chart, data, "Surplus is the value of a campaign's conversions less its spend."
    )


def _build_trade_off_card(frame: pd.DataFrame) -> Card:
    titles = {"conversion_change": "Change in conversions", "cpa_change": "Change in cost per conversion"}
    data = frame[["name", "budget_state", "control_spend", *titles]].dropna()
    axis, scale = alt.Axis(format="~%", tickCount=5), alt.Scale(padding=20, nice=False)
    points = alt.Chart(data).mark_circle(opacity=0.7)
    points = points.encode(
        x=alt.X("conversion_change:Q", title=titles["conversion_change"], axis=axis, scale=scale),
        y=alt.Y("cpa_change:Q", title=titles["cpa_change"], axis=axis, scale=scale),
        size=alt.Size("control_spend:Q", legend=None, scale=alt.Scale(range=[20, 300])),
        color=color_by_label("budget_state", _BUDGET_COLORS),
        tooltip=[_NAME_TOOLTIP, *build_number_tooltips(titles, "+.1%")],
    )
    layers = [build_reference_line("x", 0, "No change"), build_reference_line("y", 0, "No change"), points]
    caption = "One dot per campaign, sized by today's spend. Down and to the right is better for it."
    return Card("Conversions and their cost", alt.LayerChart(layer=layers, height=HEIGHT), data, caption)


def _build_campaign_table_card(frame: pd.DataFrame) -> Card:
    def format_changes(column: str) -> list[str]:
        return ["–" if np.isnan(change) else format_lift(change) for change in frame[column]]

    table = {
        "Campaign": frame["name"],
        "Outcome": frame["outcome"],
        "Budget": frame["budget"].map(format_money),
        "Used today": frame["control_budget_used"].map("{:.0%}".format),
        "Used after launch": frame["launch_budget_used"].map("{:.0%}".format),
        "Conversions today": frame["control_conversions"].map(format_conversions),
        "Change in conversions": format_changes("conversion_change"),
        "Change in their cost": format_changes("cpa_change"),
    }
    return Card("Every campaign", None, pd.DataFrame(table).sort_index(), "Means over the simulated days.", wide=True)


def _build_trajectory_cards(result: Result) -> list[Card]:
    states = _derive_campaign_changes(result)[["campaign", "budget_state"]]
    table = result.tables["trajectories"].merge(states)
    markets = {"today": table[table["market"] == "control"], "after launch": table[table["market"] == "launch"]}
    rows = (
        ("budget_used", "Budget used", "One line per campaign, on the average day. Dashed: the plan."),
        ("pacing_multiplier", "Pacing multiplier", "The share of its value that a pacer bids. 100% is not held back."),
    )
    return [
        _build_trajectory_card(frame, column, label, market, caption)
        for column, label, caption in rows
        for market, frame in markets.items()
    ]


def _build_trajectory_card(frame: pd.DataFrame, column: str, label: str, market: str, caption: str) -> Card:
    data = frame[["campaign", "name", "budget_state", "hour", column]]
    x = alt.X("hour:Q", title="Hour", scale=alt.Scale(domain=[0, 24]), axis=alt.Axis(values=list(range(0, 25, 3))))
    y = alt.Y(f"{column}:Q", title=label, axis=alt.Axis(format="%"), scale=alt.Scale(domain=[0, 1]))
    lines = alt.Chart(data).mark_line(strokeWidth=1.5, opacity=0.7)
    layers: list[Any] = [
        lines.encode(
            x=x,
            y=y,
            detail=alt.Detail("campaign:N"),
            color=color_by_label("budget_state", _BUDGET_COLORS),
            tooltip=[
                _NAME_TOOLTIP,
                alt.Tooltip("hour:Q", title="Hour"),
                *build_number_tooltips({column: label}, ".1%"),
            ],
        )
    ]
    if column == "budget_used":
        plan = alt.Chart(frame[["hour", "planned"]].drop_duplicates())
        layers.append(plan.mark_line(color=GRAY, strokeDash=[5, 4]).encode(x=alt.X("hour:Q"), y=alt.Y("planned:Q")))
    return Card(f"{label}, {market}", alt.LayerChart(layer=layers, height=HEIGHT), data, caption)


VIEW = View(
    "What does a change do once every campaign reacts?",
    _build_tiles,
    (
        Section("Would a test tell the truth?", _build_test_cards),
        Section("Winners and losers", _build_campaign_cards),
        Section("Pacing", _build_trajectory_cards),
    ),
    _METHOD,
)
