"""The view of the pacing study."""

from typing import cast

import altair as alt

from slatelab.dashboard.charts import pacing_shared
from slatelab.dashboard.charts.style import (
    GREEN,
    HEIGHT,
    RED,
    SKY,
    SUBJECT_AXIS,
    add_subject_labels,
    build_estimate_tooltips,
    build_metric_axis,
    build_number_tooltips,
    color_by_subject,
    get_number_format,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.pacing import format_flight_time, format_frequency
from slatelab.engine.studies.pacing.grids import (
    BUDGET_MULTIPLES,
    DISTURBANCE_PRESETS,
    BudgetGridFindings,
    run_budget_grid,
    run_disturbance_grid,
)
from slatelab.engine.studies.pacing.study import PacingFindings
from slatelab.engine.text import format_money
from slatelab.scenarios.pacing import PacingScenario

_METHOD = rf"""{pacing_shared.CONTROLLERS_METHOD}
Values and prices are jointly lognormal. Fixed λ and PID start from the λ that is right for an average day. All
controllers play the same days. The default traffic curve is that of one region in Avito's BAT benchmark.
"""
_NEUTRAL = "#D9D9D9"
_SCOREBOARD_METRICS = ("value", "share_of_optimum", "budget_used", "run_out_hour", "win_rate", "cpm", "cpa")


def _get_scenario(result: Result) -> PacingScenario:
    return cast(PacingScenario, result.scenario)


def _build_tiles(result: Result[PacingFindings]) -> list[Tile]:
    days, subject = _get_scenario(result).days, result.findings.featured_controller
    hours, overspend_rate, breach_rate = (
        result.estimate(subject, metric).value for metric in ("run_out_hour", "overspend_rate", "cap_breach_rate")
    )
    note = f"over {format_frequency(overspend_rate, days)}" if overspend_rate else "never over budget"
    help = "On average. A day counts as over if it passes the budget by 1%."
    if breach_rate:
        note = f"cap broken {format_frequency(breach_rate, days)}" + f"; {note}" * bool(overspend_rate)
        help += " The cap counts as broken if cost per conversion ends above it by any amount."
    duration_tile = Tile("Budget lasts until", format_flight_time(hours, days), note, help)
    conversions, share, change = pacing_shared.build_outcome_tiles(result, subject)
    return [conversions, change, share, duration_tile]


def _build_overview_cards(result: Result) -> list[Card]:
    has_cap = _get_scenario(result).cpa_cap is not None
    return [
        _build_spend_fan_card(result),
        _build_box_plot_card(result),
        pacing_shared.build_scoreboard_card(result, _SCOREBOARD_METRICS + ("cap_breach_rate",) * has_cap),
        pacing_shared.build_causes_card(result),
    ]


def _build_spend_fan_card(result: Result) -> Card:
    frame = result.tables["spend"][["subject", "hour", "planned", "low", "median", "high"]]
    title, axis = "Spend so far", pacing_shared.MONEY_AXIS
    line = pacing_shared.build_time_series(frame, result.labels, "median", title, "$,.0f", axis=axis)
    band = alt.Chart(line.data).mark_area(opacity=0.18, clip=True)
    band = band.encode(
        x=line.encoding.x, color=line.encoding.color, y=alt.Y("low:Q", title=title, axis=axis), y2=alt.Y2("high:Q")
    )
    layers = [band, line, *pacing_shared.build_plan_layers(frame, _get_scenario(result).budget)]
    caption = "Lines are median days, and bands hold 90% of days. A well-paced line lies on the dashed plan."
    return Card("Spend against the plan", alt.LayerChart(layer=layers, height=HEIGHT), frame, caption, overlay=True)


def _build_box_plot_card(result: Result) -> Card:
    metric, title = "value", "Conversions won, from day to day"
    metric_format, table = result.labels.get_format(metric), result.tables["spread"]
    frame = add_subject_labels(table[table["metric"] == metric].drop(columns="metric"), result.labels)
    titles = {"low": "5% of days are below", "median": "Median", "high": "5% of days are above"}
    base = alt.Chart(frame).encode(
        y=SUBJECT_AXIS,
        color=color_by_subject(frame, result.labels, legend=False),
        tooltip=build_number_tooltips(titles, get_number_format(metric_format)),
    )
    axis, scale = build_metric_axis(metric_format, tickCount=6), alt.Scale(zero=False, nice=False, padding=12)
    layers = [
        base.mark_rule(strokeWidth=2).encode(x=alt.X("low:Q", axis=axis, scale=scale), x2=alt.X2("high:Q")),
        base.mark_bar(size=18, opacity=0.5).encode(x=alt.X("lower:Q"), x2=alt.X2("upper:Q")),
        base.mark_tick(thickness=3, size=26, opacity=1).encode(x=alt.X("median:Q")),
    ]
    caption = "The tick is the median day, the box holds half of all days, and the line 90%."
    return Card(title, alt.LayerChart(layer=layers, height=HEIGHT), frame, caption)


def _build_budget_cards(result: Result[BudgetGridFindings]) -> list[Card]:
    scenario, table = _get_scenario(result), result.tables["budgets"]
    values, costs = (table[table["metric"] == metric] for metric in ("value", "extra_cpa"))
    value_caption = "Dashed: your budget. A curve flattens because the bargains are bought first."
    cost_caption = "Stop adding budget where this passes what a conversion is worth to you."
    cost_title, has_gaps = f"The next {format_money(scenario.extra)}", len(costs) < table["budget"].nunique()
    return [
        pacing_shared.build_value_curve_card(values, result, scenario.budget, value_caption),
        pacing_shared.build_cost_curve_card(costs, result, scenario.budget, cost_title, cost_caption, has_gaps),
        pacing_shared.build_budget_table_card(result, result.findings.featured_controller, scenario.budget),
    ]


def _build_disturbance_cards(result: Result) -> list[Card]:
    share_caption = (
        "Late reports: 60 minutes. Cold start: first bids 4 times too high. "
        "Spike: traffic triples for two hours. Price shift: prices rise 50%."
    )
    budget_caption = "Red is overspend, and blue is money left."
    cards = [
        _build_heatmap_card(result, "share_of_optimum", {0.5: RED, 0.95: _NEUTRAL, 1: GREEN}, share_caption),
        _build_heatmap_card(result, "budget_used", {0.7: SKY, 1: _NEUTRAL, 1.1: RED}, budget_caption),
    ]
    if _get_scenario(result).cpa_cap is not None:
        cap_caption = result.labels.get_format("cap_breach_rate").help
        cards.append(_build_heatmap_card(result, "cap_breach_rate", {0: _NEUTRAL, 1: RED}, cap_caption))
    return cards


def _build_heatmap_card(result: Result, metric: str, color_stops: dict[float, str], caption: str) -> Card:
    table, title = result.tables["days"], result.labels.get_format(metric).label
    rows = table[(table["metric"] == metric) & (table["subject"] != "hindsight")]
    frame = add_subject_labels(rows[["subject", "day", "value", "low", "high"]], result.labels)
    wrapped_axis = alt.Axis(
        orient="top", labelAngle=0, labelOverlap=False, labelExpr="split(datum.label, ' ')", labelPadding=18
    )
    base = alt.Chart(frame).encode(
        x=alt.X("day:N", sort=None, title=None, axis=wrapped_axis),
        y=SUBJECT_AXIS,
        tooltip=build_estimate_tooltips(title, ".2%"),
    )
    scale = alt.Scale(domain=list(color_stops), range=list(color_stops.values()), clamp=True)
    cells = base.mark_rect().encode(color=alt.Color("value:Q", legend=None, scale=scale))
    numbers = base.mark_text(color="black", fontSize=13).encode(text=alt.Text("value:Q", format=".1%"))
    return Card(title, alt.LayerChart(layer=[cells, numbers], height=HEIGHT), frame, caption, wide=True)


def _build_first_flight_cards(result: Result) -> list[Card]:
    return pacing_shared.build_flight_cards(result.tables["first_flight"], result, _get_scenario(result).budget)


VIEW = View(
    "How should a budget be paced?",
    _build_tiles,
    (
        Section("Overview", _build_overview_cards),
        Section("More or less budget", _build_budget_cards, run_budget_grid, len(BUDGET_MULTIPLES)),
        Section("Bad days", _build_disturbance_cards, run_disturbance_grid, 1.5 * len(DISTURBANCE_PRESETS)),
        Section("One day in detail", _build_first_flight_cards),
    ),
    _METHOD,
)
