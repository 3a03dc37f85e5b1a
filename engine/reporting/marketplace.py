"""The text of the marketplace study."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import pandas as pd

from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.reporter import Messages, Reporter
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.marketplace.campaigns import BOUND_BUDGET_USE
from slatelab.engine.studies.marketplace.study import TESTS, MarketplaceFindings
from slatelab.engine.text import format_list, format_money, format_percent, quote_label
from slatelab.scenarios.marketplace import AUCTION_LABELS, MarketplaceScenario
from slatelab.scenarios.pacing import CONTROLLER_LABELS

MESSAGES: Messages = {
    "no_sales": (
        "A lift is undefined, because today's market has no revenue or no conversions: its reserve is above every "
        "bid, or campaigns never compete for the same users."
    ),
    "single_slot": "With one ad slot, generalized second price is second price. Add slots to tell them apart.",
    "no_shading": (
        "Campaigns with budget to spare bid their full value under every rule. Advertisers who shade their bids by "
        "hand would take back part of this change in revenue."
    ),
    "few_auctions": (
        "There are only {auction_count:,.3g} simulated auctions a day per campaign, so luck disturbs the pacers more "
        "than it would with single impressions. Simulate more auctions a day."
    ),
}

# By whether each of TESTS is biased.
_TEST_ADVICE: dict[tuple[bool, ...], str] = {
    (False, False): "either A/B test tells the truth",
    (True, False): "test it by splitting budgets, not users",
    (False, True): "test it by splitting users, not budgets",
    (True, True): "trust neither A/B test",
}
_LIFT_FORMAT = MetricFormat("Lift", format=".1%")
_LEVEL_FORMATS = {
    "revenue": MetricFormat("Revenue a day", "What all campaigns pay.", ",.0f", "$"),
    "conversions": MetricFormat("Conversions a day", "Expected conversions of all campaigns.", ",.0f"),
    "budget_used": MetricFormat("Budgets used", "All spend, as a share of all budgets.", ".1%"),
    "bound_share": MetricFormat(
        "Budget-bound spend", f"From campaigns that use {BOUND_BUDGET_USE:.0%} of their budget or more.", ".0%"
    ),
}
_SURPLUS_HELP = "A campaign gains if the value of its conversions, less its spend, clearly rises."
_LABELS = Labels(
    {"launch": "Launch", "user_split": "User split", "budget_split": "Budget split"},
    {
        "revenue_lift": MetricFormat("Revenue lift", "The change in revenue, as a share of the control's.", ".1%"),
        "conversion_lift": MetricFormat(
            "Conversion lift", "The change in conversions, as a share of the control's.", ".1%"
        ),
        "revenue_bias": MetricFormat("Bias in revenue lift", "A test's revenue lift less the launch's.", ".1%"),
        "conversion_bias": MetricFormat("Bias in conversion lift", "The same for conversions.", ".1%"),
        **_LEVEL_FORMATS,
        **{
            f"control_{metric}": replace(metric_format, label=f"{metric_format.label}, today")
            for metric, metric_format in _LEVEL_FORMATS.items()
        },
        "winners": MetricFormat("Campaigns that gain", _SURPLUS_HELP, ".0f"),
        "losers": MetricFormat("Campaigns that lose", "The same, if it clearly falls.", ".0f"),
    },
)


def format_lift(value: float, low: float = math.nan, high: float = math.nan) -> str:
    """As in "+5.6%", with any interval from `low` to `high`. What rounds to 0 has no sign."""
    estimate = Estimate(*(round(number, 3) for number in (value, low, high)))
    return _LIFT_FORMAT.format_estimate(estimate, signed=True).replace("+0.0%", "0.0%")


def _describe_changes(result: Result[MarketplaceFindings]) -> Iterator[str]:
    scenario, pacer = cast(MarketplaceScenario, result.scenario), result.findings.treatment_pacer
    control, treatment = scenario.control_rules, scenario.treatment_rules
    if (change := treatment.bid_multiplier - 1) != 0:
        yield f"{format_percent(abs(change))} {'higher' if change > 0 else 'lower'} bids"
    if treatment.reserve != control.reserve:
        yield f"a {format_money(treatment.reserve)} reserve" if treatment.reserve else "no reserve"
    if treatment.auction != control.auction:
        yield AUCTION_LABELS[treatment.auction].lower()
    if pacer != control.pacer:
        yield f"the pacer {quote_label(CONTROLLER_LABELS.get(pacer, pacer))}"


def _build_headline(result: Result[MarketplaceFindings]) -> str:
    changes = format_list(_describe_changes(result), format_item=str)
    if not changes:
        return "Nothing differs from today's market yet: change the bids, the reserve, the auction rule or the pacer."
    revenue, conversions = (result.estimate("launch", metric).value for metric in ("revenue_lift", "conversion_lift"))
    if math.isnan(revenue):
        amount = format_money(result.estimate("launch", "revenue").value)
        return f"Today's market earns nothing; with {changes}, it earns {amount} a day."
    advice = _TEST_ADVICE[tuple(test in result.findings.biased_tests for test in TESTS)]
    return (
        f"Launching {changes} moves revenue by {format_lift(revenue)} and conversions by {format_lift(conversions)}; "
        f"{advice}."
    )


def _build_details(result: Result[MarketplaceFindings]) -> list[str]:
    if not any(_describe_changes(result)) or math.isnan(result.estimate("launch", "revenue_lift").value):
        return []
    user_split, budget_split = (
        f"{'wrongly shows' if test in result.findings.biased_tests else 'shows'} "
        f"{format_lift(result.estimate(test, 'revenue_lift').value)}"
        for test in TESTS
    )
    winners, losers = (result.estimate("launch", metric).value for metric in ("winners", "losers"))
    return [
        f"An A/B test that splits users {user_split} revenue, and one that splits budgets {budget_split}.",
        f"Of the campaigns, {winners:.0f} gain and {losers:.0f} lose: weigh that before you launch." * bool(losers),
    ]


def _build_campaign_tables(result: Result) -> dict[str, pd.DataFrame]:
    """The tables with each campaign's `name`."""
    scenario = cast(MarketplaceScenario, result.scenario)
    names = [row.name for row in scenario.custom_campaigns]
    names += [f"Campaign {number}" for number in range(len(names) + 1, scenario.campaigns + 1)]
    tables = {name: result.tables[name].copy() for name in ("campaigns", "trajectories")}
    for table in tables.values():
        table.insert(list(table).index("campaign") + 1, "name", [names[number - 1] for number in table["campaign"]])
    return tables


REPORTER = Reporter(lambda result: _LABELS, _build_headline, _build_campaign_tables, build_details=_build_details)
