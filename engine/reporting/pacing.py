"""The text of the pacing study and its grids, and the labels and sentences that replays share with it."""

import math
from collections.abc import Iterator
from typing import Any, cast

import pandas as pd

from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.auction_terms import STUDY_TERMS, AuctionTerms, get_terms
from slatelab.engine.reporting.reporter import Messages, Reporter, merge_point_labels
from slatelab.engine.studies.pacing.budget_change import BudgetChange
from slatelab.engine.studies.pacing.grids import BudgetGridFindings
from slatelab.engine.studies.pacing.outcomes import FlightConditions, SubjectMeans, group_by_subject
from slatelab.engine.studies.pacing.study import PacingFindings
from slatelab.engine.text import format_count, format_list, format_money
from slatelab.scenarios.pacing import CONTROLLER_LABELS, PacingScenario

_MIN_REPORTED_OVERSPEND = 0.01  # As a share of the budget.
_MIN_LEAD = 0.001  # As a share of the conversions. A smaller lead is no reason to change controllers.

_PRESET_LABELS = {
    "pacing": "Calm",
    "pacing-late-spend": "Late reports",
    "pacing-cold-start": "Cold start",
    "pacing-spike": "Traffic spike",
    "pacing-price-shift": "Price shift",
}
_BIDDER_LABELS = {
    "actual": "Your bidder",
    "allocated": "Best split",
    "reallocated": "Today's budget, moved",
    "shaded": "Better shading",
}
_CAUSES = {
    "none": "",
    "no_pacing": "it buys all that it can from the start",
    "high_initial_bids": "its first bids are too high",
    "traffic_spike": "the spike takes money that later hours needed",
    "price_drop": "prices fall, so the same bids win more",
    "fixed_bids_too_high": "its λ stays put when the market is busier or cheaper than expected",
    "delayed_feedback": "it steers by spend that is out of date",
    "poor_tuning": "it corrects too slowly or too sharply",
    "delayed_budget_stop": "it bids on for {delay} minutes before the stop sees the spend",
    "delayed_cap_stop": "the cap stop sees its spend {delay} minutes late",
    "above_cap": "its bids are cut whenever reports show it above the cap",
    "binding_cap": "more would break the cap on cost per {singular}",
    "surplus_budget": "the budget is more than everything on offer costs",
    "low_initial_bids": "its first bids are too low",
    "price_rise": "prices rise, so the same bids win less",
    "traffic_drop": "traffic falls short of the forecast",
    "fixed_bids_too_low": "its λ stays put when the market is quieter or dearer than expected",
    "late_shortfall": "the last hours bring less than it planned for",
}

MESSAGES: Messages = {
    "first_price_bound": (
        "Under first price, hindsight pays exactly the price to beat. That is a bound which no bidder reaches: "
        "compare the controllers with each other."
    ),
    "surplus_budget": lambda labels, unspent, has_cap: (
        f"Even hindsight leaves {unspent:.0%} of the budget unspent: the market offers no more"
        f"{' within the cap on cost per conversion' * has_cap}."
    ),
    "few_wins": (
        "The budget buys only about {win_count:,.0f} simulated auctions, so luck counts for more than it would with "
        "single impressions. Simulate more auctions a day."
    ),
}


def _build_metric_formats(terms: AuctionTerms) -> dict[str, MetricFormat]:
    plural, singular, prefix = terms.plural, terms.singular, terms.currency_prefix
    return {
        "value": MetricFormat(
            f"{terms.title} won", f"Expected {plural}, bought within the budget and the cap.", ",.1f"
        ),
        "share_of_optimum": MetricFormat(
            "Share of the optimum", f"{terms.title} won, against the most that hindsight could buy.", ".2%"
        ),
        "budget_used": MetricFormat("Budget used", "Spend as a share of the budget.", ".1%"),
        "overspend": MetricFormat("Overspend", "Spend beyond the budget, as a share of it.", ".2%"),
        "unspent": MetricFormat("Unspent", "The share of the budget that is left at the end.", ".2%"),
        "overspend_rate": MetricFormat("Days over by 1%", "How often spend passes the budget by 1% or more.", ".1%"),
        "cap_breach_rate": MetricFormat(
            "Cap broken", f"The share of flights that end above the cap on cost per {singular}.", ".1%"
        ),
        "run_out_hour": MetricFormat(
            "Budget lasts (hours)", "From the start of the flight; all of it if money is left.", ".1f"
        ),
        "win_rate": MetricFormat("Win rate", "The share of all auctions that were won.", ".1%"),
        "cpm": MetricFormat("CPM paid", "Spend per 1,000 impressions won.", ",.2f", prefix),
        "cpa": MetricFormat(f"Cost per {singular}", f"All spend, divided by all {plural} won.", ",.2f", prefix),
        "spend": MetricFormat("Spend", "All that was paid, within the budget or beyond it.", ",.2f", prefix),
        "clicks": MetricFormat("Logged clicks won", "The log's clicks on the auctions that were won.", ",.0f"),
        "extra_value": MetricFormat(f"Extra {plural}", "What the added budget buys.", ",.1f"),
        "extra_cpa": MetricFormat(
            f"Cost per extra {singular}", f"Added spend, divided by added {plural}.", ",.2f", prefix
        ),
        "saving": MetricFormat("Saving", f"The spend that is not needed for the same {plural}.", ",.2f", prefix),
        "extrapolated": MetricFormat("Extrapolated", "The share that rests on prices beyond the bids seen.", ".0%"),
    }


def format_conversions(value: float) -> str:
    """The number of conversions `value`, with at least three significant digits."""
    size = abs(value)
    return f"{value:,.0f}" if size >= 100 or size == 0 else f"{value:.1f}" if size >= 10 else f"{value:.3g}"


def format_frequency(rate: float, flight_days: float) -> str:
    """As in "on 55% of days". A `rate` strictly between 0 and 1 is never rounded to 0% or 100%."""
    share = "under 1%" if 0 < rate < 0.01 else "over 99%" if 0.99 < rate < 1 else f"{rate:.0%}"
    return f"in {share} of flights" if flight_days > 1 else f"on {share} of days"


def format_flight_time(hours: float, flight_days: float) -> str:
    """The time `hours` after the start of a flight, as in "14:05", or "day 2, 14:05" if `flight_days` exceeds 1."""
    day, minute = divmod(round(60 * hours), 1440)
    time = f"{minute // 60:02d}:{minute % 60:02d}"
    return f"day {day + 1}, {time}" if flight_days > 1 else "24:00" if day else time


def build_pacing_labels(result: Result) -> Labels:
    """The labels of a simulated or replayed `result`."""
    scenario = result.scenario
    is_first_price = (
        scenario.auction == "first" if isinstance(scenario, PacingScenario) else result.findings.first_price_share
    )
    hindsight_label = "Hindsight (bound)" if is_first_price else "Hindsight"
    subjects = {**CONTROLLER_LABELS, "hindsight": hindsight_label, **_BIDDER_LABELS}
    return Labels(subjects, _build_metric_formats(get_terms(result)))


def describe_budget_change(change: BudgetChange, terms: AuctionTerms = STUDY_TERMS) -> str:
    """`change` as a clause in `terms`: "+$5,000 buys 210 more conversions (205 to 215), at $23.81 each"."""
    is_cut, gain = change.extra < 0, change.gain
    opening = f"{'−' if is_cut else '+'}{terms.format_money(change.extra)}"
    if not change.is_significant:
        unused = f"{'even the smaller' if is_cut else 'the present'} budget is not used up"
        reason = f"the change in {terms.plural} cannot be told from 0" if change.is_binding else unused
        return f"{opening} {'loses' if is_cut else 'buys'} nothing: {reason}"
    low, high = sorted((abs(gain.low), abs(gain.high)))
    interval = f" ({format_conversions(low)} to {format_conversions(high)})" if gain.margin > 0 else ""
    magnitude = format_conversions(abs(gain.value))
    if gain.value < 0:
        price = f", which cost {terms.format_money(change.price.value)} each" if change.has_price else ""
        return f"{opening} loses {magnitude} {terms.plural}{interval}{price}"
    text = f"{opening} buys {magnitude} more {terms.plural}{interval}"
    if not change.has_price:
        return text
    unspent = f", though only {terms.format_money(change.cost)} of it gets spent" * (change.cost < 0.9 * change.extra)
    return f"{text}, at {terms.format_money(change.price.value)} each{unspent}"


def describe_violations(result: Result) -> str:
    """A sentence, with a leading space, for each constraint that is violated in a simulated or replayed `result`."""
    means = group_by_subject({key: estimate.value for key, estimate in result.estimates.items()})
    arguments = means, result.findings.conditions, result.labels, get_terms(result)
    return _describe_overspend(*arguments) + _describe_cap_breaches(*arguments)


def _describe_overspend(means: SubjectMeans, conditions: FlightConditions, labels: Labels, terms: AuctionTerms) -> str:
    def describe_subject(subject: str) -> str:
        amount = terms.format_money(means[subject]["overspend"] * conditions.budget)
        return f"{amount} ({labels.get_label(subject)})"

    subjects = [subject for subject, row in means.items() if row.get("overspend", 0) >= _MIN_REPORTED_OVERSPEND]
    subjects.sort(key=lambda subject: -means[subject]["overspend"])
    return f" The budget is overspent by {format_list(subjects, format_item=describe_subject)}." if subjects else ""


def _describe_cap_breaches(
    means: SubjectMeans, conditions: FlightConditions, labels: Labels, terms: AuctionTerms
) -> str:
    def describe_subject(subject: str) -> str:
        cpa = means[subject].get("cpa", 0)
        cost = f"{terms.format_money(cpa)} per {terms.singular}" if cpa > conditions.cpa_cap else ""
        frequency = _format_breach_frequency(means[subject]["cap_breach_rate"], conditions)
        details = ", ".join(filter(None, [cost, frequency]))
        return labels.get_label(subject) + f" ({details})" * bool(details)

    subjects = [subject for subject, row in means.items() if row.get("cap_breach_rate", 0) > 0]
    if not subjects:
        return ""
    subjects.sort(key=lambda subject: -means[subject].get("cpa", 0))
    offenders = format_list(subjects, format_item=describe_subject)
    return f" The {terms.format_money(conditions.cpa_cap)} cap on cost per {terms.singular} is broken by {offenders}."


def _format_breach_frequency(rate: float, conditions: FlightConditions) -> str:
    return format_frequency(rate, conditions.hours / 24) if conditions.is_averaged else ""


def build_cause_tables(result: Result) -> dict[str, pd.DataFrame]:
    """The table `causes` of a simulated or replayed `result`, with the text columns `finding` and `cause`."""
    table, conditions, terms = result.tables["causes"], result.findings.conditions, get_terms(result)
    findings = [_describe_symptom(row, conditions, terms) for row in table.itertuples()]
    causes = [_CAUSES[code].format(delay=conditions.delay, singular=terms.singular) for code in table["cause_code"]]
    return {"causes": table[["subject"]].assign(finding=findings, cause=causes, **table.drop(columns="subject"))}


def _describe_symptom(row: Any, conditions: FlightConditions, terms: AuctionTerms) -> str:
    match row.symptom:
        case "runs_out":
            return f"Runs out at {format_flight_time(row.amount, conditions.hours / 24)}"
        case "runs_out_sometimes":
            return "Runs out early on some days"
        case "overspends":
            return f"Overspends by {terms.format_money(row.amount)}"
        case "breaks_cap":
            frequency = _format_breach_frequency(row.rate, conditions)
            text = f"Breaks the {terms.format_money(conditions.cpa_cap)} cap {frequency}"
            cost = "" if math.isnan(row.amount) else f", paying {terms.format_money(row.amount)} per {terms.singular}"
            return text.rstrip() + cost
        case "underspends":
            return f"Leaves {terms.format_money(row.amount)} unspent"
    return "Spends the budget, and makes it last"


def _rank_controllers(result: Result[PacingFindings]) -> list[str]:
    """From the most conversions down. The featured controller comes first unless another wins clearly more."""
    values = result.select_rows("value").set_index("subject")["value"].drop("hindsight")
    values[result.findings.featured_controller] *= 1 + _MIN_LEAD
    return list(values.sort_values(ascending=False, kind="stable").index)


def _build_study_headline(result: Result[PacingFindings]) -> str:
    if result.estimate("hindsight", "value").value == 0:
        return "Nothing can be bought in this market within the budget and the cap."
    (best, *others), featured = _rank_controllers(result), result.findings.featured_controller
    budget, cpa = cast(PacingScenario, result.scenario).budget, result.estimates.get((best, "cpa"))
    label = result.labels.get_label(best)
    opening = f"With {label}," if not others else "Do not pace:" if best == "asap" else f"Pace with {label}:"
    outcome = (
        f"{opening} {format_money(budget)} buys {format_conversions(result.estimate(best, 'value').value)} conversions"
    )
    outcome += f" at {format_money(cpa.value)} each" if cpa else ""
    if best == featured:
        return f"{outcome}, and {describe_budget_change(result.findings.budget_change)}."
    featured_value = format_conversions(result.estimate(featured, "value").value)
    return f"{outcome}, against {featured_value} with {result.labels.get_label(featured)}."


def _build_study_details(result: Result[PacingFindings]) -> list[str]:
    if result.estimate("hindsight", "value").value == 0:
        return []
    scenario, get_label = cast(PacingScenario, result.scenario), result.labels.get_label
    best, *others = _rank_controllers(result)

    def format_share(subject: str) -> str:
        return f"{result.estimate(subject, 'share_of_optimum').value:.1%}"

    bound = "a bound that no first-price bidder reaches" if scenario.auction == "first" else "what hindsight could buy"
    ranking = f"{get_label(best)} wins {format_share(best)} of {bound}"
    ranking += f"; {', '.join(f'{get_label(name)} {format_share(name)}' for name in others)}" * bool(others)
    disturbances = format_list(_describe_disturbances(scenario), format_item=str)
    sentences = [
        f"When {disturbances}, {ranking}." if disturbances else f"{ranking}.",
        describe_violations(result).strip(),
    ]
    if best != (featured := result.findings.featured_controller):
        sentences.append(f"With {get_label(featured)}, {describe_budget_change(result.findings.budget_change)}.")
    return sentences


def _describe_disturbances(scenario: PacingScenario) -> Iterator[str]:
    """The answer names these because most of their settings are collapsed on the page."""
    if scenario.delay:
        yield f"spend is reported {format_count(scenario.delay, 'minute')} late"
    if scenario.cold_start != 1:
        yield f"first bids are {scenario.cold_start:g}× what they should be"
    if scenario.spike != 1:
        yield f"traffic is {scenario.spike:g}× the forecast for {format_count(scenario.spike_hours, 'hour')}"
    if scenario.shift != 1:
        direction = "rise" if scenario.shift > 1 else "fall"
        yield f"prices {direction} {100 * abs(scenario.shift - 1):.4g}% at {format_flight_time(scenario.shift_at, 1)}"


def _build_budget_grid_headline(result: Result[BudgetGridFindings]) -> str:
    subject, budget = result.findings.featured_controller, cast(PacingScenario, result.scenario).budget
    conversions = format_conversions(result.points[0].estimate(subject, "value").value)
    headline = f"At {format_money(budget)}, {result.labels.get_label(subject)} wins {conversions} conversions."
    return headline + "".join(f" {describe_budget_change(change)}." for change in result.findings.changes[:1])


def _build_disturbance_tables(result: Result) -> dict[str, pd.DataFrame]:
    return {"days": result.summary.assign(day=result.summary["preset"].map(_PRESET_LABELS))}


def _build_disturbance_headline(result: Result) -> str:
    """The two controllers with the best worst case, and the constraints that the first violates most often."""
    table, get_label = result.tables["days"], result.labels.get_label
    format_share = result.labels.get_format("share_of_optimum").format_value
    shares = table[(table["metric"] == "share_of_optimum") & (table["subject"] != "hindsight")]
    *_, runner_up, best = shares.sort_values("value").drop_duplicates("subject").to_dict("records")
    headline = (
        f"{get_label(best['subject'])} holds up best: on its worst day ({best['day'].lower()}) it wins "
        f"{format_share(best['value'])} of the optimum. "
        f"Next is {get_label(runner_up['subject'])}, with {format_share(runner_up['value'])}."
    )
    for metric, violation in (("overspend_rate", "overspends by 1% or more"), ("cap_breach_rate", "breaks the cap")):
        rows = table[(table["subject"] == best["subject"]) & (table["metric"] == metric) & (table["value"] > 0)]
        for row in rows.nlargest(1, "value").to_dict("records"):
            frequency = format_frequency(row["value"], cast(PacingScenario, result.scenario).days)
            headline += f" {get_label(best['subject'])} {violation} {frequency} ({row['day'].lower()})."
    return headline


REPORTER = Reporter(build_pacing_labels, _build_study_headline, build_cause_tables, build_details=_build_study_details)
BUDGET_GRID_REPORTER = Reporter(merge_point_labels, _build_budget_grid_headline)
DISTURBANCE_GRID_REPORTER = Reporter(merge_point_labels, _build_disturbance_headline, _build_disturbance_tables)
