"""The view of a replay of a user's auction log."""

import math
from collections.abc import Callable

import pandas as pd

from slatelab.dashboard.charts import pacing_shared
from slatelab.dashboard.charts.replay_campaigns import (
    build_allocation_card,
    build_marginal_cost_card,
    build_shading_cards,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View, localize_currency
from slatelab.engine.analyses.auctions.analysis import ReplayFindings
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.auction_terms import get_terms
from slatelab.engine.reporting.pacing import format_conversions
from slatelab.engine.reporting.replay import format_reallocation, format_saving
from slatelab.engine.stats.intervals import Estimate

_METHOD = rf"""{pacing_shared.CONTROLLERS_METHOD}
The log's rows are played in the order of time, and what is won is the sum of its value column. A second-price win
costs the price to beat. A first-price win costs its bid, which the controllers shade. Fixed λ and PID watch the first
interval, and start from the λ that was best for it. Traffic is
forecast from earlier days; for the first day, its own smoothed hourly counts stand in.

**A bidder's own log** has no price where it lost. Those prices are drawn from a Kaplan-Meier estimate for auctions of
the same campaign, day and value. Beyond the bids in the log, they are *extrapolated* with a lognormal tail. For
another budget, your own bids are scaled, per campaign and day, until they spend it. Ranges allow for chance, and for
a tail half or twice as wide.

**First-price payments** show no price to beat. There a *win curve*, the probability that a bid wins at a given value,
is fitted to wins and losses. **Better shading** is the best bid for each value, chosen on half of the auctions and
scored on the rest.

**The best split** gives each unit of money to the campaign whose *marginal cost*, that of its next unit of value, is
lowest. Each campaign scales all its bids by one factor.
"""
_SCOREBOARD_METRICS = (
    *("value", "share_of_optimum", "spend", "run_out_hour"),
    *("win_rate", "clicks", "cpa", "cap_breach_rate"),
)
_MAX_TABLE_ROWS = 1000


def _build_tiles(result: Result[ReplayFindings]) -> list[Tile]:
    query, terms = result.findings.query, get_terms(result)
    bidder_tile, optimum_tile, change_tile = pacing_shared.build_outcome_tiles(result, query.subject)
    if query.subject != "actual":
        return [change_tile, bidder_tile, optimum_tile]
    if change := result.findings.allocated_change:
        change_tile = pacing_shared.build_change_tile(change, terms)
    if gain := result.estimates.get(("reallocated", "extra_value")):
        help = "Today's total, split across campaigns at equal marginal cost."
        text, note = format_reallocation(result), _format_range(gain, format_conversions)
        optimum_tile = Tile("Moving today's budget gains", text or "Nothing", note if text else "no clear change", help)
    if saving := result.estimates.get(("shaded", "saving")):
        help = f"At the same {terms.plural}, with the best bid for each value in first-price auctions."
        text, note = format_saving(result), _format_range(saving, terms.format_money)
        last_tile = Tile("Better shading saves", text or "Nothing", note if text else "no clear change", help)
    else:
        metric_format = result.labels.get_format("extrapolated")
        share = metric_format.format_value(result.estimate("allocated" if change else "actual", "extrapolated").value)
        has_limit = math.isfinite(query.max_budget)
        note = f"no answer past {terms.format_money(query.max_budget)}" if has_limit else "every price is known"
        last_tile = Tile(metric_format.label, share, note, metric_format.help)
    return [change_tile, bidder_tile, optimum_tile, last_tile]


def _format_range(estimate: Estimate, format_amount: Callable[[float], str]) -> str:
    return f"{format_amount(estimate.low)} to {format_amount(estimate.high)}" if estimate.margin > 0 else ""


def _build_budget_cards(result: Result[ReplayFindings]) -> list[Card]:
    query, table, singular = result.findings.query, result.tables["budgets"], get_terms(result).singular
    values, costs = (table[table["metric"] == metric] for metric in ("value", "extra_cpa"))
    # A cut comes from the dearest campaign and a raise goes to the cheapest, so their costs form no single curve.
    costs = costs[(costs["subject"] != "allocated") | (costs["budget"] > query.baseline)]
    values = values.assign(low=values["low"].fillna(values["value"]), high=values["high"].fillna(values["value"]))
    value_caption = f"Dashed: {'what your bidder spent' if query.subject == 'actual' else 'your budget'}."
    cost_caption = f"The average over all that is gained or lost. Compare it with what each {singular} is worth to you."
    cost_title, has_gaps = (
        f"What the change costs per {singular}",
        len(costs[costs["subject"] == query.subject]) < len(result.tables["budget_changes"]),
    )
    return [
        pacing_shared.build_value_curve_card(values, result, query.baseline, value_caption),
        pacing_shared.build_cost_curve_card(costs, result, query.baseline, cost_title, cost_caption, has_gaps),
        *([build_allocation_card(result)] if "allocation" in result.tables else []),
        pacing_shared.build_budget_table_card(result, query.subject, query.baseline),
    ]


def _build_controller_cards(result: Result[ReplayFindings]) -> list[Card]:
    spend, spend_rate, *_ = pacing_shared.build_flight_cards(
        result.tables["flight"], result, result.findings.query.budget
    )
    return [
        pacing_shared.build_scoreboard_card(result, _SCOREBOARD_METRICS),
        spend,
        spend_rate,
        pacing_shared.build_causes_card(result),
    ]


def _build_campaign_cards(result: Result) -> list[Card]:
    marginal_costs = [build_marginal_cost_card(result)] if "allocation" in result.tables else []
    return [*marginal_costs, *build_shading_cards(result), _build_spend_table_card(result)]


def _build_spend_table_card(result: Result) -> Card:
    groups, terms = result.tables["campaigns"], get_terms(result)
    rows = groups.nlargest(_MAX_TABLE_ROWS, "spend").sort_index()
    table = pd.DataFrame({"Campaign": rows["campaign"], "Day": rows["day"]}).loc[:, lambda keys: (keys != "").any()]
    table["Auctions"] = rows["auctions"].map("{:,}".format)
    table["Spend"], table[terms.title] = rows["spend"].map(terms.format_money), rows["value"].map(format_conversions)
    caption = f"The {_MAX_TABLE_ROWS:,} rows of most spend, of {len(groups):,}." if len(groups) > len(rows) else ""
    if "extra_spend" not in rows:
        return Card("Where hindsight spends the budget", None, table, caption, wide=True)
    costs, gains = rows["extra_spend"], rows["extra_value"]
    table = table.assign(**pacing_shared.format_changes(costs, gains, (costs / gains).where(costs * gains > 0), terms))
    caption = f"Here every row's spend changes in the same proportion. {caption}".strip()
    return Card("What you spent, and what the changed budget buys", None, table, caption, wide=True)


VIEW = View(
    "What would another budget or pacer have bought?",
    _build_tiles,
    (
        Section("More or less budget", localize_currency(_build_budget_cards)),
        Section("Campaigns and bids", localize_currency(_build_campaign_cards)),
        Section("Controllers", localize_currency(_build_controller_cards)),
    ),
    _METHOD,
)
