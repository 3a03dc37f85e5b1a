"""The text of the session studies. Each sentence claims only what the paired confidence intervals support."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.reporter import Messages, Reporter
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.sessions.summary import ZERO_TOLERANCE, Lead, Payback, SessionFindings
from slatelab.engine.text import format_list, format_percent, quote_label
from slatelab.scenarios.calibrated import CalibratedScenario, get_parameter_setting
from slatelab.scenarios.choc_kale import CHOC_KALE_LABELS
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.session import POLICY_LABELS
from slatelab.scenarios.slate import SlateScenario
from slatelab.scenarios.values import round_significant

MESSAGES: Messages = {
    "unknown_topic": lambda labels, topic, segment: (
        f"No item has the topic {quote_value(topic)}, the favourite of segment {quote_value(segment)}."
    ),
    "catalog_truncated": "The catalog is so small that it holds only {item_count} of the item types.",
    "only_reordering": "There are no more candidates than positions, so policies can only change their order.",
    "unfitted_item_types": lambda labels, item_types: (
        f"The log had no item type {format_list(item_types, 'or', 6, quote_label)}, so those numbers carry no margin "
        "of error."
    ),
    "nothing_demoted": "No item type is demoted. Choose one under Item types to demote (--set demote=NAME).",
    "logged_shares_inexact": (
        "As logged keeps to the feed's shares only with one item a step, chosen from the whole catalog."
    ),
    "retention_assumed": (
        "Value over the days rests on assumed chances of coming back. Give the log users and dates to fit them."
    ),
}

_GENERIC_PROPOSAL_LABEL = "The proposal"
_PERCENT_FORMAT = MetricFormat("", format=".1%")
_SESSION_FORMATS = {
    "return": MetricFormat("Discounted value", "The value of a session's clicks, with later steps weighed down by γ."),
    "clicks": MetricFormat("Clicks", "Clicks in one session."),
    "length": MetricFormat("Session length", "Steps before the user leaves or the session ends.", ",.1f"),
    "churn_rate": MetricFormat(
        "Patience ran out", "Churn: the share of sessions that end because the user has no patience left.", ".1%"
    ),
    "end_patience": MetricFormat("Ending patience", "Patience when the session ends, from 0 to 1."),
}
_CHOC_KALE_FORMATS = {"return": MetricFormat("Total engagement", "The plain sum of a session's rewards.", ",.0f")}


def _build_slate_labels(result: Result) -> Labels:
    scenario = cast(SlateScenario, result.scenario)
    formats = _SESSION_FORMATS | {
        "value": MetricFormat("Session value", "The value of a session's clicks, not discounted."),
        "click_rate": MetricFormat("Opening click rate", "Clicks per position, at the first step.", ".1%"),
        "next_day": MetricFormat("Back next day", "The share of users who return the day after a session.", ".1%"),
        "lifetime_value": MetricFormat(
            f"{scenario.days}-day value",
            "Value per user over all the days, not discounted.",
            generic_label="Lifetime value",
        ),
        "click_rate_change": MetricFormat(
            "Clicks at first", "At the first step, the change as a share of today's clicks.", ".1%"
        ),
        "lifetime_gain": MetricFormat(
            f"{scenario.days}-day gain in value",
            "The value of a user's clicks over all the days, less that under today's policy.",
            generic_label="Lifetime gain in value",
        ),
        "payback_day": MetricFormat("Payback day", "From this day on, its value so far is ahead of today's.", ".0f"),
    }
    # Values get more decimals if a click is worth less than 1.
    click_value = max(item_type.value for item_type in scenario.items)
    decimals = 2 + max(0, math.ceil(-math.log10(max(click_value, 1e-6)))) if click_value else 2
    for metric in ("return", "value", "lifetime_value", "lifetime_gain"):
        formats[metric] = replace(formats[metric], format=f",.{decimals}f")
    subjects = POLICY_LABELS | {"demote": _get_proposal_label(scenario)}
    return Labels(subjects, formats, generic_subjects={"demote": _GENERIC_PROPOSAL_LABEL})


def _build_ranking_headline(result: Result[SessionFindings]) -> str:
    findings, get_label = result.findings, result.labels.get_label
    metric, winners = result.labels.get_format(result.primary_metric), [findings.winner, *findings.tied]
    names = format_list(winners, "or", max_count=3, format_item=get_label)
    amount = metric.format_value(result.estimate(findings.winner, result.primary_metric).value)
    earnings = f"{amount} per user in {metric.label.lower()}"
    if lead := findings.lead:
        gain, _ = format_lead(result, lead)
        if alternative := find_blind_alternative(result):
            name, share = get_label(alternative[0]), _PERCENT_FORMAT.format_value(alternative[1].value)
            return (
                f"Choose {name}: it earns {share} more {metric.label.lower()} than {get_label(lead.rival)}, and "
                f"{get_label(findings.winner)} earns {gain} more only by reading users' hidden patience."
            )
        earnings = (
            f"{gain} more {metric.label.lower()} than {get_label(lead.rival)}{_describe_churn(result, lead.rival)}"
        )
    if not findings.tied:
        verb = "Keep" if findings.winner == result.metadata.control_subject else "Choose"
        return f"{verb} {names}: it earns {earnings}." if lead else f"{names} earns {earnings}."
    relation = "tie" if findings.is_exact_tie else "cannot be told apart"
    return f"Choose {names}: they {relation}, at {earnings}."


def format_lead(result: Result, lead: Lead) -> tuple[str, str]:
    """`lead` and its interval: as a percentage, or per user where the rival earns too little for one."""
    if math.isnan(lead.ratio.value) or lead.ratio.low < 1:
        gain, gain_format = lead.difference, result.labels.get_format(result.primary_metric)
    else:
        gain = Estimate(*(end - 1 for end in lead.ratio))
        gain_format = _PERCENT_FORMAT if gain.low >= 0.001 else MetricFormat("", format=".3%")
    return gain_format.format_value(gain.value), gain_format.format_interval(gain)


def _build_ranking_details(result: Result[SessionFindings]) -> list[str]:
    return [*_describe_alternative_winners(result), *_describe_peeking(result), *_describe_optimality(result)]


def _find_best_blind_policy(result: Result[SessionFindings]) -> str | None:
    """If the winner reads the true patience, the best policy that does not, or "" if all do. Otherwise None."""
    peeks, winner = result.tables["policies"].set_index("subject")["peeks"].to_dict(), result.findings.winner
    if not peeks[winner] or winner in result.metadata.oracle_subjects:
        return None
    blind = [str(subject) for subject, reads_patience in peeks.items() if not reads_patience]
    return max(blind, key=lambda subject: result.estimate(subject, result.primary_metric).value, default="")


def find_blind_alternative(result: Result[SessionFindings]) -> tuple[str, Estimate] | None:
    """For a sole winner that no product could run: the best policy that one could, if it beats the winner's rival too.

    It comes with its paired gain, as a share of that rival's mean.
    """
    best, lead = _find_best_blind_policy(result), result.findings.lead
    if not best or not lead or result.findings.tied or best == lead.rival or not lead.ratio.low >= 1:
        return None
    differences = result.tables["differences"].set_index(["subject", "other"])
    gain = Estimate(
        *differences.loc[[(best, lead.rival)]].iloc[0] / result.estimate(lead.rival, result.primary_metric).value
    )
    return (best, gain) if gain.low > 0 else None


def _describe_peeking(result: Result[SessionFindings]) -> Iterator[str]:
    if (best := _find_best_blind_policy(result)) is not None and not find_blind_alternative(result):
        winner, get_label = result.findings.winner, result.labels.get_label
        alternative = f"; the best policy that does not is {get_label(best)}" * bool(best)
        yield f"{get_label(winner)} reads each user's true patience, which a real product can only guess{alternative}."


def _describe_churn(result: Result[SessionFindings], rival: str) -> str:
    """A clause on the churn rate of `rival`, if that is the control policy and the rate is at least 20%."""
    churn = result.estimates.get((rival, "churn_rate"))
    if rival != result.metadata.control_subject or churn is None or churn.value < 0.2:
        return ""
    if churn.value > 1 - ZERO_TOLERANCE:
        return f", which loses every user after step {result.findings.control_last_step}"
    return f", under which {min(churn.value, 0.99):.0%} of users run out of patience"


def _describe_optimality(result: Result[SessionFindings]) -> Iterator[str]:
    winner, ratio = result.labels.get_label(result.findings.winner), result.findings.optimal_ratio
    if ratio and ratio.low >= 0.999:
        yield f"{winner} is within 0.1% of the best possible."
    elif ratio and result.findings.is_below_optimal:
        yield f"{winner} reaches {min(ratio.value, 0.999):.1%} of the best possible."


def _describe_alternative_winners(result: Result[SessionFindings]) -> Iterator[str]:
    for metric, leader in result.findings.alternative_winners.items():
        metric_format = result.labels.get_format(metric)
        values = (result.estimate(subject, metric).value for subject in (leader, result.findings.winner))
        yield (
            f"Judging by {metric_format.label.lower()} names another winner: {result.labels.get_label(leader)}, "
            f"with {' against '.join(map(metric_format.format_value, values))}."
        )


def is_about_proposal(result: Result[SessionFindings]) -> bool:
    """Whether `result` judges only the proposal against the control, counting attached policies, and over the days."""
    is_pair = result.findings.payback is not None and result.summary["subject"].nunique() == 2
    return is_pair and cast(SlateScenario, result.scenario).objective == "lifetime"


def _build_slate_headline(result: Result[SessionFindings]) -> str:
    if not is_about_proposal(result):
        return _build_ranking_headline(result)
    decision, outcome = _describe_payback(result)
    return f"{decision}: {_describe_proposal(result)} {outcome}."


def _build_slate_details(result: Result[SessionFindings]) -> list[str]:
    if (payback := result.findings.payback) is None:
        return _build_ranking_details(result)
    if is_about_proposal(result):
        return [f"It {_describe_click_rate_change(payback)}."] * (not _has_no_effect(payback))
    return [
        *_build_ranking_details(result),
        f"Counting who comes back, {_describe_proposal(result)} {_describe_payback(result)[1]}.",
    ]


def _has_no_effect(payback: Payback) -> bool:
    ends = (*payback.lifetime_gain, *np.nan_to_num(payback.click_rate_change))
    return all(abs(end) <= ZERO_TOLERANCE for end in ends)


def _describe_payback(result: Result[SessionFindings]) -> tuple[str, str]:
    """The decision on the proposal, and what the proposal does as a predicate."""
    payback, day_count = cast(Payback, result.findings.payback), cast(SlateScenario, result.scenario).days
    gain, day, period = payback.lifetime_gain, payback.day, f"{day_count} days" if day_count > 1 else "one day"
    if _has_no_effect(payback):
        return "Nothing to decide", "changes neither the click rate nor the value"
    if day is None and not gain.high < -ZERO_TOLERANCE:
        return "Too close to call", f"makes no clear difference to the value over {period}"
    if payback.lifetime_change.excludes_zero:
        amount = f"{_PERCENT_FORMAT.format_value(abs(payback.lifetime_change.value))} in value"
    else:
        amount = f"{result.labels.get_format('lifetime_gain').format_value(abs(gain.value))} in value per user"
    if day is None:
        return "Do not go ahead", f"loses {amount} over {period}"
    timing = "is ahead from day 1" if day.value == 1 else f"pays back on day {day.value:.0f}"
    return "Go ahead", f"gains {amount} over {period}, and {timing}"


def _describe_click_rate_change(payback: Payback) -> str:
    change, (before, after) = payback.click_rate_change, payback.click_rates
    if not change.excludes_zero:
        return "has no clear effect on the click rate at first"
    format_rate = MetricFormat("", format=".1%" if abs(after - before) >= 0.005 else ".2%").format_value
    verb = "lowers" if change.value < 0 else "raises"
    return f"{verb} the click rate from {format_rate(before)} to {format_rate(after)} at first"


def format_demoted_types(scenario: object) -> str:
    """What the proposal in `scenario` demotes, within a sentence: the names of fitted types, or else "clickbait"."""
    if not isinstance(scenario, CalibratedScenario):
        return "clickbait"
    return format_list(scenario.demoted_types, max_count=3, format_item=str) if scenario.demoted_types else "nothing"


def _get_proposal_label(scenario: SlateScenario) -> str:
    """The label of the subject "demote", which says whether it demotes more or less than the control policy."""
    current, proposed = _get_current_demotion(scenario), scenario.demotion
    if isinstance(scenario, CalibratedScenario):
        return f"Demote {format_demoted_types(scenario)}"
    if current == 0:
        return POLICY_LABELS["demote"]
    if proposed > current or (proposed == current and _has_binding_cap(scenario)):
        return "Demote more"
    return "Demote less" if proposed < current and not _has_binding_cap(scenario) else _GENERIC_PROPOSAL_LABEL


def _describe_proposal(result: Result[SessionFindings]) -> str:
    """The subject of a sentence, as in "reducing the cut in clickbait's score from today's 50% to 30%"."""
    if isinstance(scenario := cast(SlateScenario, result.scenario), CalibratedScenario):
        return _describe_fitted_proposal(result, scenario)
    current, proposed = _get_current_demotion(scenario), scenario.demotion
    cap = f"at {scenario.bait_cap} per slate" if _has_binding_cap(scenario) else ""
    if current == proposed == 0:
        return f"capping clickbait {cap}" if cap else "leaving clickbait's score uncut"
    if current == proposed:
        change = f"keeping today's {format_percent(current)} cut in clickbait's score"
    elif current == 0:
        change = f"demoting clickbait by {format_percent(proposed)} (today: 0%)"
    else:
        verb = "raising" if proposed > current else "reducing"
        change = (
            f"{verb} the cut in clickbait's score from today's {format_percent(current)} to {format_percent(proposed)}"
        )
    return f"{change}, with a cap {cap}," if cap else change


def _get_current_demotion(scenario: SlateScenario) -> float:
    """`demotion_today` applies only to "greedy". Against a logged feed, `demotion` is the whole change."""
    return scenario.demotion_today if scenario.control_policy == "greedy" else 0.0


def _has_binding_cap(scenario: SlateScenario) -> bool:
    return scenario.bait_cap is not None and scenario.bait_cap < scenario.slate_size


def _describe_fitted_proposal(result: Result[SessionFindings], scenario: CalibratedScenario) -> str:
    """As in "demoting “Gossip” from 30% to 18% of the feed"."""
    if not (demoted := scenario.demoted_types):
        return "demoting nothing"
    before, after = (f"{result.findings.clickbait_shares[name]:.0%}" for name in (scenario.control_policy, "demote"))
    proposal = f"demoting {format_list(demoted, max_count=4, format_item=quote_label)}"
    return proposal + f" from {before} to {after} of the feed" * (before != after)


def _build_calibrated_tables(result: Result) -> dict[str, pd.DataFrame]:
    """The table `inputs`, with each parameter's `label` and its current value as `shown`."""
    labels, values = [], []
    for name, _, value in cast(CalibratedScenario, result.scenario).list_inputs():
        spec = get_parameter_setting(name)
        labels.append(spec.label)
        values.append(spec.format_value(round_significant(value, 3) if isinstance(value, float) else value))
    table = result.tables["inputs"].assign(label=labels, shown=values)
    return {"inputs": table[["setting", "item", "label", "shown", "mark", "fitted", "margin"]]}


TWO_ITEM_REPORTER = Reporter(
    lambda result: Labels(POLICY_LABELS, _SESSION_FORMATS),
    _build_ranking_headline,
    build_details=_build_ranking_details,
)
CHOC_KALE_REPORTER = Reporter(
    lambda result: Labels(CHOC_KALE_LABELS, _CHOC_KALE_FORMATS),
    _build_ranking_headline,
    build_details=_build_ranking_details,
)
SLATE_REPORTER = Reporter(_build_slate_labels, _build_slate_headline, build_details=_build_slate_details)
CALIBRATED_REPORTER = Reporter(
    _build_slate_labels,
    _build_slate_headline,
    _build_calibrated_tables,
    build_details=_build_slate_details,
    basis=(
        "Simulated from a model fitted to your log, taking its serving as random. Intervals include the fit's "
        "uncertainty, but not that of the model's form or of the inputs marked as assumed."
    ),
)
