"""The text of a replay of a user's auction log."""

import math
from collections.abc import Callable

from slatelab.engine.analyses.auctions.analysis import ReplayFindings
from slatelab.engine.core.labels import Labels
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.auction_terms import get_terms
from slatelab.engine.reporting.pacing import (
    build_cause_tables,
    build_pacing_labels,
    describe_budget_change,
    describe_violations,
    format_conversions,
)
from slatelab.engine.reporting.reporter import Messages, Reporter
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.text import capitalize_first, format_list, format_money, quote_label
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.pacing import MAX_ALLOCATED_CAMPAIGNS, UNIT_LABELS

_MIN_EFFECT_SHARE = 0.001  # A smaller share of today's value or spend is reported as nothing.


def _describe_default_budget(labels: Labels, budget: float) -> str:
    amount = format_money(budget, labels.get_format("spend").prefix.strip())
    return (
        f"No budget was given, so it is an eighth of what all auctions cost: {amount}. "
        "The log is taken to hold every auction, the lost ones too."
    )


def _describe_extrapolation(change_share: float, extrapolated: float) -> str:
    """`change_share` is of the headline's change, and `extrapolated` of what hindsight buys."""
    change = f"{change_share:.0%} of the budget's effect is extrapolated beyond the bids in the log. "
    clause = f", and {extrapolated:.0%} of what hindsight buys is extrapolated" * (extrapolated >= 0.005)
    return f"{change * (change_share >= 0.005)}The controllers ran on those prices too{clause}."


MESSAGES: Messages = {
    "numeric_times": lambda labels, column: (
        f"Column {quote_value(column)} holds plain numbers, so its range was taken to be one day."
    ),
    "unit": lambda labels, unit, columns: (
        f"Amounts in {format_list(columns.values())} were read as {UNIT_LABELS[unit]}. If that is wrong, set "
        f"{format_list(f'{role}_unit' for role in columns)}."
    ),
    "winning_labels": lambda labels, column, names: (
        f"In column {quote_value(column)}, {format_list(names, 'or')} was read as a win, because of the prices paid."
    ),
    "click_total": lambda labels, predicted, observed: (
        f"The values predict {format_conversions(predicted)} where the log has {observed:,.0f} clicks. If they are "
        "meant to predict clicks, every amount and cost of value here is off by that factor. If not, say what they "
        "count with the setting 'value_name'."
    ),
    "click_ranking": (
        "The values and the clicks disagree about which auctions are best: those of highest value hold "
        "{predicted_share:.0%} of the value and {observed_share:.0%} of the clicks. The results follow the values."
    ),
    "assumed_rule": lambda labels, has_bids: (
        f"{'Wins cost less than their bids, so these' if has_bids else 'These'} were taken to be second-price "
        "auctions. If the winner pays its own bid, and the price is only the minimum bid to win, change the "
        "setting 'auction' to 'first'."
    ),
    "rule_by_label": lambda labels, column: (
        f"The payments show that column {quote_value(column)} tells first-price from second-price auctions."
    ),
    "unlabeled_mix": (
        "{share:.0%} of wins cost their own bid, and no column says which lost auctions were first-price, so they were "
        "taken to be in the same proportion. Add a column 'auction_type'. Soft floors look the same, and are not "
        "modeled."
    ),
    "contradicted_rule": (
        "Among auctions that were given one rule, some wins cost their own bid and others less. If the log mixes "
        "first and second price, clear the setting 'auction', or correct the column of auction types."
    ),
    "min_bid_prices": lambda labels, column: (
        f"In first-price auctions, column {quote_value(column)} was read as the minimum bid to win, and a win as "
        "costing its bid."
    ),
    "fee": (
        "A first-price win costs {rate:.1%} of its bid, as under a fee. Budgets and results count that cost, and not "
        "the bid."
    ),
    "win_curve": lambda labels, share, extrapolated, change_share: (
        f"The price to beat is unknown in {share:.0%} of auctions, so it was estimated from which bids won. "
        f"{_describe_extrapolation(change_share, extrapolated)}"
    ),
    "untried_bids": (
        "This budget needs bids unlike those that you tried at equal values, so the answer rests on an assumption and "
        "its range is wide. Vary bids at random by 20% or more, or log the exchange's minimum bid to win."
    ),
    "flat_win_curve": (
        "Your higher bids hardly win more often. If your bidder raises its bid where it expects higher prices, the log "
        "understates what more budget buys, and overstates what shading saves. Log the minimum bid to win."
    ),
    "many_campaigns": lambda labels, count: (
        f"The log has {count:,} campaigns, and the best split is found for at most {MAX_ALLOCATED_CAMPAIGNS:,}."
    ),
    "lost_prices_discarded": "Most lost auctions have no price above the bid, so all {count:,} given were set aside.",
    "imputed_prices": lambda labels, share, extrapolated, change_share: (
        f"{share:.0%} of auctions were lost and have no price, so prices were estimated for them. "
        f"{_describe_extrapolation(change_share, extrapolated)}"
    ),
    "zero_prices": "{share:.0%} of prices are 0, which counts as free. If those were lost, give the roles 'bid' and "
    "'won'.",
    "default_budget": _describe_default_budget,
    "surplus_budget": lambda labels, unspent, has_cap: (
        f"Even hindsight leaves {unspent:.0%} of the budget unspent: the log offers no more"
        f"{' within the cap' * has_cap}."
    ),
    "in_sample_forecast": (
        "The log has no day before its first, so that day's own hourly traffic, smoothed, stood in for the "
        "controllers' forecast. Changing the setting 'forecast' to 'past' shows how they do without one."
    ),
    "no_forecast": "Traffic is uneven, and on the first day the controllers had no forecast of it, which costs them.",
}


def _build_headline(result: Result[ReplayFindings]) -> str:
    """What the change of budget buys, split across campaigns if it can be."""
    findings, terms = result.findings, get_terms(result)
    if findings.query.subject != "actual":
        if _buys_nothing(result):
            return f"Nothing in this log of {_describe_rule(result)} can be bought within the budget and the cap."
        if findings.query.target > findings.total_cost:
            target, total = (terms.format_money(amount) for amount in (findings.query.target, findings.total_cost))
            return f"This log cannot say what {target} would buy: all its auctions together cost {total}."
    decision = describe_budget_change(findings.allocated_change or findings.budget_change, terms)
    rule = f", in {_describe_rule(result)}" if findings.first_price_share in (0, 1) else ""
    return f"{decision}{rule}{_describe_split(result)}."


def _build_details(result: Result[ReplayFindings]) -> list[str]:
    day_count = round(result.findings.conditions.hours / 24)
    period = f" over the log's {day_count} days" if day_count > 1 else ""
    describe_log = _describe_bidder_log if result.findings.query.subject == "actual" else _describe_exchange_log
    mix = f"The log is {_describe_rule(result)}." if 0 < result.findings.first_price_share < 1 else ""
    return [*describe_log(result, period), mix, describe_violations(result).strip()]


def _buys_nothing(result: Result) -> bool:
    return result.estimate("hindsight", "value").value == 0


def _describe_rule(result: Result[ReplayFindings]) -> str:
    """As in "first-price auctions"."""
    if (share := result.findings.first_price_share) in (0, 1):
        return f"{'first' if share else 'second'}-price auctions"
    percent = min(max(round(100 * share), 1), 99)
    return f"a mix of {percent}% first-price and {100 - percent}% second-price auctions"


def _describe_bidder_log(result: Result[ReplayFindings], period: str) -> list[str]:
    """What today's budget bought, and what else it could do."""
    terms = get_terms(result)
    spend, amount = terms.format_money(result.findings.query.baseline), result.estimate("actual", "value").value
    sentences = [f"Your bidder spent {spend} on {format_conversions(amount)} {terms.plural}{period}."]
    if ("reallocated", "extra_value") in result.estimates:
        effect = format_reallocation(result) or "nothing measurable"
        verb = "lose" if effect.startswith("−") else "gain"
        sentences.append(f"Moving that money between campaigns would {verb} {effect.removeprefix('−')}.")
    if ("shaded", "saving") in result.estimates:
        sentences.append(f"Better bid shading would save {format_saving(result) or 'nothing measurable'}.")
    return sentences


def _describe_split(result: Result[ReplayFindings]) -> str:
    """The campaign whose spend changes most, as a clause."""
    if not ((change := result.findings.allocated_change) and change.is_significant):
        return ""
    changes = result.tables["allocation"].set_index("campaign")["extra_spend"] * math.copysign(1, change.extra)
    amount, name = get_terms(result).format_money(changes.max()), quote_label(str(changes.idxmax()))
    part = (
        "all of it" if math.isclose(changes.max(), abs(change.extra), rel_tol=1e-6) else f"the largest part, {amount},"
    )
    return f", if {part} {'goes to' if change.extra > 0 else 'comes from'} {name}"


def format_reallocation(result: Result) -> str:
    """What moving today's budget gains in `result`, or the empty string if that is unclear. It can be a loss."""
    gain, total = result.estimate("reallocated", "extra_value"), result.estimate("actual", "value").value
    return _format_effect(gain, total, lambda amount: f"{format_conversions(amount)} {get_terms(result).plural}")


def format_saving(result: Result) -> str:
    """What better shading saves in `result`, or the empty string if that is unclear."""
    saving, total = result.estimate("shaded", "saving"), result.estimate("actual", "spend").value
    return _format_effect(saving, total, get_terms(result).format_money)


def _format_effect(effect: Estimate, total: float, format_amount: Callable[[float], str]) -> str:
    is_unclear = abs(effect.value) < _MIN_EFFECT_SHARE * total or (effect.margin > 0 and not effect.excludes_zero)
    return "" if is_unclear else "−" * (effect.value < 0) + format_amount(abs(effect.value))


def _describe_exchange_log(result: Result[ReplayFindings], period: str) -> list[str]:
    if _buys_nothing(result):
        return []
    query, total_cost, get_label = result.findings.query, result.findings.total_cost, result.labels.get_label
    controllers = [subject for subject in result.summary["subject"].unique() if subject != "hindsight"]
    best = max((query.subject, *controllers), key=lambda name: result.estimate(name, "value").value)
    share, best_share = (
        result.labels.get_format("share_of_optimum").format_value(result.estimate(name, "share_of_optimum").value)
        for name in (query.subject, best)
    )
    amount, terms = format_conversions(result.estimate(query.subject, "value").value), get_terms(result)
    rival = f" ({get_label(best)}: {best_share})" if share != best_share else ""
    return [
        "If it holds only those that you won, add those that you lost." * (query.target > total_cost),
        f"With {terms.format_money(query.budget)}{period}, {get_label(query.subject)} wins {amount} {terms.plural}, "
        f"{share} of what hindsight could buy{rival}.",
    ]


REPORTER = Reporter(
    build_pacing_labels,
    _build_headline,
    build_cause_tables,
    build_details=_build_details,
    build_source=lambda result: {"Auction rule": capitalize_first(_describe_rule(result))},
)
