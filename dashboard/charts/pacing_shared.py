"""The cards and tiles that the pacing study and the replay share: time series, scores and budget curves."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from slatelab.dashboard.charts.marks import build_reference_line
from slatelab.dashboard.charts.style import (
    GRAY,
    HEIGHT,
    LINE_WIDTH,
    add_line_widths,
    add_subject_labels,
    build_metric_axis,
    color_by_subject,
    compute_log_ticks,
)
from slatelab.dashboard.charts.view import Card, Tile
from slatelab.engine.core.labels import Labels
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.auction_terms import AuctionTerms, get_terms
from slatelab.engine.reporting.pacing import format_conversions
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.pacing.budget_change import BudgetChange
from slatelab.scenarios.values import round_significant

CONTROLLERS_METHOD = r"""
Each auction has a value $v$ (such as expected conversions) and a price to beat $p$. A controller bids $v / \lambda$,
where $\lambda$ is the budget's **shadow price**: the value that the last unit of money buys. With a cap on cost per
unit of value it bids $v / \max(\lambda, \mu)$, where $\mu$ is the cap's own multiplier.

- **No pacing** bids to win until the money is gone.
- **Throttling** bids to win too, but enters only a share of the auctions.
- **Fixed λ** never moves from the λ that it starts with.
- **PID** raises λ when reported spend is ahead of the plan, and lowers it when behind.
- **Adaptive** learns from its own wins how spend answers to λ, allows for spend that is not yet reported, and plans
  what is left of the budget over the traffic still to come. It needs no tuning and no starting λ.
- **Hindsight** knows every price beforehand: $\max \sum v x$ subject to $\sum p x \le$ budget and the cap, with
  $0 \le x \le 1$. Nobody can ship it; it is the upper bound.
"""
MONEY_AXIS = alt.Axis(format="$,~f")

_CONTROLLER_TOOLTIP = alt.Tooltip("name:N", title="Controller")
_HOUR_TOOLTIP = alt.Tooltip("hour:Q", title="Hour", format=".1f")
_CURVE_COLUMNS = ["subject", "budget", "value", "low", "high"]


def build_outcome_tiles(result: Result, subject: str) -> list[Tile]:
    """The conversions and the share of the optimum of `subject`, and the budget change in the findings of `result`."""
    labels, estimates, terms = result.labels, result.estimates, get_terms(result)
    share_format, cpa = labels.get_format("share_of_optimum"), estimates.get((subject, "cpa"))
    return [
        Tile(
            f"{labels.get_label(subject)}: {terms.plural}",
            format_conversions(estimates[subject, "value"].value),
            f"at {terms.format_money(cpa.value)} each" if cpa else "",
            labels.get_format("value").help,
        ),
        Tile(
            share_format.label,
            share_format.format_value(estimates[subject, "share_of_optimum"].value),
            f"{labels.get_format('budget_used').format_value(estimates[subject, 'budget_used'].value)} spent",
            share_format.help,
        ),
        build_change_tile(result.findings.budget_change, terms),
    ]


def build_change_tile(change: BudgetChange, terms: AuctionTerms) -> Tile:
    """What `change` buys or loses, in `terms`."""
    is_cut = change.extra < 0
    label = f"−{terms.format_money(change.extra)} loses" if is_cut else f"+{terms.format_money(change.extra)} buys"
    help = f"{terms.title}, at the changed budget. Extra ones cost more than the average: bargains go first."
    if not change.is_significant:
        return Tile(label, "Nothing", "no clear change", help)
    conversions = format_conversions(-change.gain.value if is_cut else change.gain.value).replace("-", "−")
    price = f"at {terms.format_money(change.price.value)} each" if change.has_price else ""
    return Tile(label, f"{conversions} {terms.plural}", price, help)


def build_scoreboard_card(result: Result, metrics: Sequence[str]) -> Card:
    """A table of every subject of `result` by `metrics`. Only the first metric shows its interval."""
    subjects = list(dict.fromkeys(subject for subject, metric in result.estimates if metric in metrics))
    table = {"Controller": [result.labels.get_label(subject) for subject in subjects]}
    for metric in metrics:
        metric_format = result.labels.get_format(metric)
        estimates = [result.estimates.get((subject, metric)) for subject in subjects]
        if metric != metrics[0]:
            estimates = [estimate and Estimate(estimate.value) for estimate in estimates]
        if any(estimates):
            table[metric_format.label] = [metric_format.format_estimate(item) if item else "–" for item in estimates]
    caption = f"{get_terms(result).title} bought beyond the budget or the cap do not count."
    caption += " In brackets: the 95% interval." * bool(result.select_rows(metrics[0])["low"].notna().any())
    return Card("Every controller", None, pd.DataFrame(table), caption, wide=True)


def build_causes_card(result: Result) -> Card:
    """The table `causes` of `result`."""
    frame = add_subject_labels(result.tables["causes"], result.labels)
    table = pd.DataFrame({"Controller": frame["name"], "What happens": frame["finding"], "Because": frame["cause"]})
    caption = "Averages over all days." * (result.runs > 1)
    return Card("Overspend, cap breaches, unspent budget and why", None, table, caption, wide=True)


def build_flight_cards(flight: pd.DataFrame, result: Result, budget: float) -> list[Card]:
    """Cumulative spend, spend rate, λ and win rate over time, from the `tabulate_flight` table `flight` of `result`."""
    labels = result.labels
    return [
        _build_cumulative_spend_card(flight, labels, budget),
        _build_spend_rate_card(flight, labels),
        _build_shadow_price_card(flight, labels, get_terms(result)),
        _build_win_rate_card(flight, labels),
    ]


def _build_cumulative_spend_card(flight: pd.DataFrame, labels: Labels, budget: float) -> Card:
    data = flight[["subject", "hour", "spend", "planned"]]
    lines = build_time_series(data, labels, "spend", "Spend so far", "$,.2f", axis=MONEY_AXIS)
    chart = alt.LayerChart(layer=[lines, *build_plan_layers(data, budget)], height=HEIGHT)
    return Card("Spend so far", chart, data, "Dashed: the plan, which follows forecast traffic.")


def _build_spend_rate_card(flight: pd.DataFrame, labels: Labels) -> Card:
    data = flight[["subject", "hour", "spend_per_hour", "planned_per_hour"]].dropna()
    scale = alt.Scale(domain=[0, 3 * data["planned_per_hour"].max()], nice=False)
    lines = build_time_series(data, labels, "spend_per_hour", "Spend per hour", "$,.2f", axis=MONEY_AXIS, scale=scale)
    chart = alt.LayerChart(layer=[lines, _build_plan_line(data, "planned_per_hour")], height=HEIGHT)
    return Card("Rate of spend", chart, data, "Dashed: the plan. Rates above three times its peak are cut off.")


def _build_shadow_price_card(flight: pd.DataFrame, labels: Labels, terms: AuctionTerms) -> Card:
    optimal = flight.drop_duplicates("hour").assign(subject="hindsight", shadow_price=flight["hindsight_shadow_price"])
    data = pd.concat([flight, optimal])[["subject", "hour", "shadow_price"]].dropna()
    y_options = _build_shadow_price_options(data["shadow_price"])
    title = f"λ ({terms.plural} per {terms.currency or 'unit of money'})"
    chart = build_time_series(data, labels, "shadow_price", title, ".3g", **y_options)
    return Card(
        "λ through the flight", chart.properties(height=HEIGHT), data, "The bid is value / λ, so a higher λ bids less."
    )


def _build_win_rate_card(flight: pd.DataFrame, labels: Labels) -> Card:
    data = flight[["subject", "hour", "win_rate"]].dropna()
    chart = build_time_series(data, labels, "win_rate", "Auctions won", ".1%", axis=alt.Axis(format="~%"))
    return Card("Win rate", chart.properties(height=HEIGHT), data, "It falls to 0 once the budget has run out.")


def build_time_series(
    frame: pd.DataFrame, labels: Labels, column: str, title: str, format: str, **y_options: Any
) -> alt.Chart:
    """One line per subject of `frame`, of `column` against `hour`.

    Args:
        title: Of the y axis and the tooltip.
        format: The d3 format of the tooltip.
        y_options: Passed to `alt.Y`.
    """
    chart: alt.Chart = alt.Chart(add_line_widths(add_subject_labels(frame, labels), column)).mark_line(clip=True)
    return chart.encode(
        x=_build_time_encoding(frame),
        y=alt.Y(f"{column}:Q", title=title, **y_options),
        color=color_by_subject(frame, labels),
        strokeWidth=LINE_WIDTH,
        tooltip=[_CONTROLLER_TOOLTIP, _HOUR_TOOLTIP, alt.Tooltip(f"{column}:Q", title=title, format=format)],
    )


def _build_time_encoding(frame: pd.DataFrame) -> alt.X:
    end = float(frame["hour"].max()) if len(frame) else 24.0
    step = 3 if end <= 24 else 24 * max(1, int(end) // 192) if end > 72 else 12
    axis = alt.Axis(values=list(range(0, int(end) + 1, step)) if end > 6 else alt.Undefined)
    return alt.X("hour:Q", title="Hours from the start", scale=alt.Scale(domain=[0, end], nice=False), axis=axis)


def _build_shadow_price_options(values: pd.Series) -> dict[str, Any]:
    """The log `scale` and `axis` for λ `values`. The domain omits outliers, which would compress the other steps."""
    low, high = (values.quantile(0.02) / 1.3, values.quantile(0.98) * 1.3) if len(values) else (0.1, 10)
    low, high = round_significant(low, 2), round_significant(high, 2)  # A browser recompiles the chart if they change.
    return {
        "scale": alt.Scale(type="log", domain=[low, high], nice=False),
        "axis": alt.Axis(format=".3~r", values=compute_log_ticks(low, high)),
    }


def build_plan_layers(frame: pd.DataFrame, budget: float) -> list[alt.Chart]:
    """A dashed line for the column `planned` of `frame`, and a labeled rule at `budget`."""
    base = alt.Chart(pd.DataFrame({"budget": [budget]})).encode(y=alt.Y("budget:Q"))
    label = base.mark_text(text="Budget", color=GRAY, align="left", x=4, dy=-7)
    return [_build_plan_line(frame, "planned"), base.mark_rule(color=GRAY), label]


def _build_plan_line(frame: pd.DataFrame, column: str) -> alt.Chart:
    chart: alt.Chart = alt.Chart(frame[["hour", column]].drop_duplicates("hour"))
    tooltip = [_HOUR_TOOLTIP, alt.Tooltip(f"{column}:Q", title="Plan", format="$,.2f")]
    line: alt.Chart = chart.mark_line(color=GRAY, strokeDash=[5, 4], strokeWidth=1.5)
    return line.encode(x=alt.X("hour:Q"), y=alt.Y(f"{column}:Q"), tooltip=tooltip)


def build_value_curve_card(rows: pd.DataFrame, result: Result, baseline: float, caption: str) -> Card:
    """Value by budget, from the `value` `rows` of the table `budgets` of `result`, with a rule at `baseline`."""
    labels = result.labels
    title, data = labels.get_format("value").label, add_subject_labels(rows[_CURVE_COLUMNS], labels)
    chart = _build_budget_curve(data, labels, baseline, alt.Axis(title=title, format=",~f"), title, ",.1f")
    return Card(f"{get_terms(result).title} against budget", chart, data, caption)


def build_cost_curve_card(
    rows: pd.DataFrame, result: Result, baseline: float, title: str, caption: str, has_gaps: bool
) -> Card:
    """The same for the `extra_cpa` `rows`. `has_gaps` says that some budget has no price, and therefore no row."""
    labels, plural = result.labels, get_terms(result).plural
    if rows.empty:
        message = f"There is no cost to draw: at none of these budgets does the change buy {plural}."
        return Card.from_message(title, message)
    metric_format, data = labels.get_format("extra_cpa"), add_subject_labels(rows[_CURVE_COLUMNS], labels)
    chart = _build_budget_curve(data, labels, baseline, build_metric_axis(metric_format), metric_format.label, "$,.2f")
    caption += f" No cost is drawn where the change in {plural} cannot be told from 0." * has_gaps
    return Card(title, chart, data, caption)


def _build_budget_curve(
    data: pd.DataFrame, labels: Labels, baseline: float, axis: alt.Axis, title: str, format: str
) -> alt.LayerChart:
    base = alt.Chart(data).encode(
        x=alt.X("budget:Q", title="Budget", axis=alt.Axis(format="$,~f", tickCount=5)),
        color=color_by_subject(data, labels),
    )
    tooltip = [
        _CONTROLLER_TOOLTIP,
        alt.Tooltip("budget:Q", title="Budget", format="$,.0f"),
        alt.Tooltip("value:Q", title=title, format=format),
    ]
    dashes = alt.when(subject="hindsight").then(alt.value([2, 4])).otherwise(alt.value([1, 0]))
    layers = [
        base.mark_area(opacity=0.18).encode(y=alt.Y("low:Q", axis=axis), y2=alt.Y2("high:Q")),
        base.mark_line(point=True).encode(y=alt.Y("value:Q"), strokeDash=dashes, tooltip=tooltip),
        build_reference_line("x", baseline, "Budget now", "$,.0f"),
    ]
    return alt.LayerChart(layer=layers, height=HEIGHT)


def build_budget_table_card(result: Result, subject: str, baseline: float) -> Card:
    """For `subject`, each budget in the table `budgets` of `result` against the `baseline` budget."""
    frame, terms = result.tables["budgets"], get_terms(result)
    values = frame[frame["subject"] == subject].pivot(index="budget", columns="metric", values="value")
    changes = result.tables["budget_changes"].set_index("extra").reindex(values.index - baseline)
    is_noise = changes["is_significant"].eq(False)
    costs, gains = changes["cost"].fillna(0).mask(is_noise, 0), changes["value"].fillna(0)
    table = {
        "Budget": [
            terms.format_money(budget) + " (baseline)" * (budget == baseline) for budget in values.index.tolist()
        ],
        terms.title: values["value"].map(format_conversions).tolist(),
        **format_changes(costs, gains, changes["price"], terms),
    }
    for index in np.flatnonzero(is_noise):
        table[f"Change in {terms.plural}"][index] = "no clear change"
    if "extrapolated" in values:
        table["Extrapolated"] = [f"{share:.0%}" if share else "" for share in values["extrapolated"]]
    return Card(f"What other budgets buy: {result.labels.get_label(subject)}", None, pd.DataFrame(table), wide=True)


def format_changes(costs: pd.Series, gains: pd.Series, prices: pd.Series, terms: AuctionTerms) -> dict[str, list[str]]:
    """Text columns in `terms` for the changes in spend `costs`, in value `gains`, and their `prices`. NaN is blank."""
    return {
        "Change in spend": [_format_signed(cost, terms.format_money) for cost in costs],
        f"Change in {terms.plural}": [_format_signed(gain, format_conversions) for gain in gains],
        "Cost of each": ["" if math.isnan(price) else terms.format_money(price) for price in prices],
    }


def _format_signed(value: float, format_magnitude: Callable[[float], str]) -> str:
    return f"{'−' if value < 0 else '+'}{format_magnitude(abs(value))}" if value else ""
