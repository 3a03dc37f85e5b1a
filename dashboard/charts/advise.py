"""The view of exploration plans for a user's log."""

import math

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.style import (
    BLUE,
    GRAY,
    GREEN,
    HEIGHT,
    LOG_SCALE,
    ORANGE,
    color_by_label,
    compute_log_ticks,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.analyses.decisions.exploration import select_recommended_plan
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.advise import COST_FORMAT, METHOD_LABELS, describe_exploration
from slatelab.engine.reporting.screening_study import format_days
from slatelab.engine.text import capitalize_first, format_percent

_METHOD_COLORS = {"none": GRAY, "adjacent_swaps": BLUE, "epsilon_greedy": ORANGE, "softmax": GREEN}


def _list_plan_names(plans: pd.DataFrame) -> list[str]:
    return [capitalize_first(describe_exploration(*plan)) for plan in zip(plans["method"], plans["level"], strict=True)]


def _build_tiles(result: Result) -> list[Tile]:
    if not (best := select_recommended_plan(result.tables["plans"])):
        return []
    levels = {"none": "near ties are enough", "softmax": f"temperature {best['level']:g}"}
    tiles = [
        Tile(
            "Method",
            METHOD_LABELS[best["method"]],
            levels.get(best["method"], f"{format_percent(best['level'])} of requests"),
        ),
        Tile("Clicks lost", COST_FORMAT.format_value(best["cost"]), "while it runs", COST_FORMAT.help),
        Tile("Requests needed", f"{best['requests']:,.0f}", "", result.labels.get_format("requests").help),
    ]
    daily = f"at {result.findings.daily_requests:,.0f} a day"
    return tiles + [Tile("Time needed", format_days(best["days"]), daily)] * (not math.isnan(best["days"]))


def build_plan_table_card(plans: pd.DataFrame, title: str) -> Card:
    """A table of `plans`, under `title`."""
    is_possible = plans["requests"].notna()
    table = pd.DataFrame(
        {
            "Plan": (plans["preference"].eq(0) & is_possible).map({True: "★ ", False: ""}) + _list_plan_names(plans),
            "Clicks lost": plans["cost"].map(COST_FORMAT.format_value),
            "Requests needed": plans["requests"].map("{:,.0f}".format).where(is_possible, "never enough"),
        }
    )
    if plans["days"].notna().any():
        table["Time needed"] = plans["days"].map(format_days).where(is_possible, "–")
    caption = "The star marks the cheapest plan that takes at most four weeks, or three times as long as the quickest."
    return Card(title, None, table, caption, wide=True)


def _build_trade_off_card(plans: pd.DataFrame) -> Card:
    time, title = ("days", "Days") if plans["days"].notna().any() else ("requests", "Requests")
    frame = plans.assign(name=plans["method"].map(METHOD_LABELS), plan=_list_plan_names(plans))
    chart: alt.Chart = alt.Chart(frame, height=HEIGHT).mark_line(point=alt.OverlayMarkDef(size=90))
    chart = chart.encode(
        x=alt.X(
            "cost:Q",
            axis=alt.Axis(title="Share of clicks lost", format="~%", tickCount=8),
            scale=alt.Scale(padding=12, nice=False),
        ),
        y=alt.Y(f"{time}:Q", scale=LOG_SCALE).axis(
            title=f"{title} needed (log scale)", format=",~r", values=compute_log_ticks(*frame[time])
        ),
        color=color_by_label("name", {METHOD_LABELS[each]: _METHOD_COLORS[each] for each in frame["method"].unique()}),
        tooltip=[
            alt.Tooltip("plan:N", title="Plan"),
            alt.Tooltip("cost:Q", title="Clicks lost", format=COST_FORMAT.format),
            alt.Tooltip(f"{time}:Q", title=f"{title} needed", format=",.2~r"),
        ],
    )
    return Card("Cost against time", chart, plans, "Lower and further left is better.", wide=True)


def _build_cards(result: Result) -> list[Card]:
    plans = result.tables["plans"]
    possible, basis = (
        plans.dropna(subset="requests"),
        pd.DataFrame(result.source.items(), columns=["About", "These plans"]),
    )
    return [
        *([_build_trade_off_card(possible)] if len(possible) else []),
        build_plan_table_card(plans, "Every plan"),
        Card("What it rests on", None, basis, wide=True),
    ]


_METHOD = """
For slates, the log's own requests are served again in simulation under each plan, to users who click as the fitted
click model says. The cost is the loss in their expected clicks. The requests needed follow from the variance that
`evaluate` has on that simulated log, for the candidate that is hardest to judge.

- **Adjacent swaps:** in a randomized request, every other pair of neighbors swaps with probability one half.
- **ε-greedy:** a randomized request shows a uniform draw of its items.
- **Softmax:** each next item is drawn with odds exp(score / temperature).

For single decisions only ε-greedy applies, and its size comes from the variance of the importance weights.
"""

VIEW = View("How should we explore?", _build_tiles, (Section("Plans", _build_cards),), _METHOD)
