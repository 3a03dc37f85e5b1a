"""The text of `screen`. No candidate is called better on less than its corrected lower bound."""

import math
from dataclasses import replace
from typing import cast

import pandas as pd

from slatelab.engine.analyses.decisions.experiment_plans import get_plan
from slatelab.engine.analyses.decisions.screen import ScreenFindings
from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.decision_headlines import (
    ask_about_outcomes,
    qualify_direction,
    state_conditions,
    state_no_answer,
)
from slatelab.engine.reporting.decisions import (
    LOGGING_LABEL,
    build_change_format,
    build_logging_format,
    build_outcome_format,
    build_uplift_format,
    format_nested_reasons,
    insert_columns,
)
from slatelab.engine.reporting.estimators import EPISODE_NOUNS, format_reasons
from slatelab.engine.reporting.policy_descriptions import describe_policy
from slatelab.engine.reporting.rankings import describe_click_model
from slatelab.engine.reporting.reporter import Messages, Reporter
from slatelab.engine.reporting.screening_study import format_days
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.verdict import orient_estimate
from slatelab.engine.text import format_count, format_list, format_percent, quote_label
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.screening import ScreenSettings

_LONG_TEST_DAYS = 28
_UNDEFINED_CAUSE = "is undefined, since the logging policy's reward averages 0 or never varies."


def get_planned_row(result: Result) -> pd.Series[float]:
    """The row of the table `plans` for the uplift that the settings of `result` ask to detect."""
    return get_plan(result.tables["plans"], cast(ScreenSettings, result.scenario).uplift)


def select_leading_plan(result: Result[ScreenFindings]) -> pd.Series[float]:
    """The plan for the leader's least gain if that is above the uplift to detect, and otherwise `get_planned_row`."""
    uplift = max(cast(ScreenSettings, result.scenario).uplift, result.findings.gain_bound or 0)
    return get_plan(result.tables["plans"], uplift)


def _get_user_noun(findings: ScreenFindings) -> str:
    return "users" if findings.log.cluster_column else f"{EPISODE_NOUNS[findings.log.kind]}s"


def _build_labels(result: Result[ScreenFindings]) -> Labels:
    log, integer = result.findings.log, ",.0f"
    reward = build_outcome_format(log.reward, log.kind)
    per_arm = f"{_get_user_noun(result.findings).capitalize()} per arm"
    metrics = {
        "recommended": replace(reward, help="Estimated on the rows that no training saw."),
        "uplift": build_uplift_format(reward),
        "bound": MetricFormat(
            "At least" if log.direction > 0 else "At worst",
            "A bound on the uplift that allows for picking the best of many.",
            reward.format,
        ),
        "trusted": MetricFormat("Trusted", "1 if the log can judge this candidate, and 0 if not.", integer),
        "better": MetricFormat("Shown to be better", "1 if that bound is above 0 and no guardrail breaks.", integer),
        "shortlisted": MetricFormat("Shortlisted", "1 if it goes on to the test.", integer),
        "next_step_uplift": MetricFormat("Uplift on the next step", "What single steps would have suggested.", ".3g"),
        "value": build_logging_format(reward),
        "arms": MetricFormat("Arms", "The shortlist and the control.", integer),
        "users_per_arm": MetricFormat(per_arm, "For a test that may be read every day.", integer),
        "days": MetricFormat("Days", "Until every arm is full.", ",.1f"),
        "fixed_users_per_arm": MetricFormat(
            f"{per_arm}, read once", "For a test that is read only at its end.", integer
        ),
        "fixed_days": MetricFormat("Days, read once", "For a test that is read only at its end.", ",.1f"),
        "bound_uplift": MetricFormat(
            "Lower bound of the gain", "The leader's bound, as a share of the logging policy's value.", ".1%"
        ),
        "bound_users_per_arm": MetricFormat(f"{per_arm} for the lower bound", format=integer),
        "bound_days": MetricFormat("Days for the lower bound", format=",.1f"),
        "rows_needed": MetricFormat("Rows needed", "For the screen to show the uplift to detect.", integer),
    }
    for guardrail in log.guardrails:
        metrics[f"guardrail_{guardrail.column}_uplift"] = build_change_format(build_outcome_format(guardrail, log.kind))
    return Labels({"logger": LOGGING_LABEL, "plan": "The plan"}, metrics)


def _build_tables(result: Result[ScreenFindings]) -> dict[str, pd.DataFrame]:
    findings, table = result.findings, result.tables["candidates"]
    recipes, descriptions, reasons = [], [], []
    for name in table["name"]:
        hyperparameters, candidate = findings.hyperparameters.get(name), findings.candidates[name]
        recipes.append(hyperparameters.format_recipe(findings.features) if hyperparameters else "Your own")
        descriptions.append(describe_policy(each) if (each := findings.descriptions.get(name)) else "Your own.")
        sentences = [format_reasons(candidate.overlap_failures), *(f"Worse on {each}." for each in candidate.breached)]
        sentences += [f"Nearly always chooses like {findings.merged[name]}."] if name in findings.merged else []
        reasons.append(" ".join(filter(None, sentences)))
    columns = {"recipe": ("own", recipes), "description": ("own", descriptions), "reasons": ("ess", reasons)}
    return {"candidates": insert_columns(table, **columns)}


def _list_harmful(result: Result[ScreenFindings]) -> list[str]:
    """The candidates that seem to gain and break a guardrail."""
    table = result.tables["candidates"]
    return list(table["name"][(table["verdict"] == "breach") & (result.findings.log.direction * table["value"] > 0)])


def _build_headline(result: Result[ScreenFindings]) -> str:
    findings, table = result.findings, result.tables["candidates"]
    leader, count, shortlist_size = findings.leader, len(table), int(table["shortlisted"].sum())
    if result.verdicts[leader] == "unjudged":
        subjects = f"any of the {count} candidates" if count > 1 else quote_label(leader)
        return state_no_answer("judge", subjects, findings.log, findings.candidates[leader].overlap_failures[0])
    if not shortlist_size:
        if not (harmful := _list_harmful(result)):
            return "Nothing deserves a test: no candidate that this log can judge shows a gain."
        breached = dict.fromkeys(column for each in harmful for column in findings.candidates[each].breached)
        return (
            f"Nothing deserves a test: {len(harmful)} of {format_count(count, 'candidate')} seemed to gain, at the "
            f"cost of {format_list(breached, 'or', 3)}."
        )
    question = ask_about_outcomes(result)
    describe_leader = _describe_proven_leader if result.verdicts[leader] == "better" else _describe_unproven_leader
    answer = describe_leader(result, shortlist_size, is_brief=bool(question))
    if question:
        return f"{answer}, but {'the shortlist ' * (shortlist_size > 1)}{question}"
    return f"{answer}{qualify_direction(result)}."


def _describe_proven_leader(result: Result[ScreenFindings], shortlist_size: int, is_brief: bool) -> str:
    findings, metric, days = (
        result.findings,
        result.labels.get_format("recommended"),
        select_leading_plan(result)["days"],
    )
    bound = metric.format_change(orient_estimate(result.estimate(findings.leader, "bound"), findings.log.direction))
    gain = format_percent(findings.gain_bound) if findings.gain_bound else bound.removeprefix("+")
    name, finding = quote_label(findings.leader), f"improves {metric.label} by {gain} or more"
    duration = "" if is_brief or not math.isfinite(days) else f" for at least {format_days(days)}"
    if shortlist_size == 1:
        return f"Test {name}{duration}: it {finding}"
    return f"Test {shortlist_size} of the {len(result.verdicts)} candidates{duration}: the best, {name}, {finding}"


def _describe_unproven_leader(result: Result[ScreenFindings], shortlist_size: int, is_brief: bool) -> str:
    leader, metric = result.findings.leader, result.labels.get_format("recommended")
    subject = (
        f"the best of {shortlist_size} shortlisted, {quote_label(leader)},"
        if shortlist_size > 1
        else quote_label(leader)
    )
    change = metric.format_change(Estimate(result.estimate(leader, "uplift").value))
    is_estimated = cast(ScreenSettings, result.scenario).estimate_propensities
    doubt = ", which rests on estimated propensities" if is_estimated else ", which could be luck"
    return f"Nothing is shown to be better: {subject} changes {metric.label} by {change}{doubt * (not is_brief)}"


def _build_details(result: Result[ScreenFindings]) -> list[str]:
    findings, table = result.findings, result.tables["candidates"]
    leader, sentences = findings.leader, []
    if table["shortlisted"].any():
        if description := findings.descriptions.get(leader):
            text = describe_policy(description, 2 if len(description.audiences) == 2 else 1)
            sentences.append(f"{leader} {text[0].lower()}{text[1:]}")
        sentences += _describe_experiments(result)
        if merged_count := len(findings.merged):
            sentences.append(f"Merged into the shortlist: {format_count(merged_count, 'near-identical candidate')}.")
    elif _list_harmful(result):
        reward = quote_value(findings.log.reward.column)
        advice = f"Training aims at {reward} alone: try a reward that counts that cost too."
        return [advice * bool(findings.hyperparameters), *state_conditions(result)]
    if result.verdicts[leader] == "unjudged" and leader in findings.hyperparameters:
        sentences.append(f"Take {leader}. {format_reasons(findings.candidates[leader].overlap_failures[:1])}")
    if result.verdicts[leader] != "better":
        sentences.insert(len(sentences) * (result.verdicts[leader] == "unjudged"), _describe_required_rows(result))
    return [*sentences, *state_conditions(result)]


def _describe_experiments(result: Result[ScreenFindings]) -> list[str]:
    """The plans for the uplift to detect and for the leader's least gain, with that of the headline first."""
    findings, plan = result.findings, get_planned_row(result)
    if math.isnan(plan["users_per_arm"]):
        return [f"The test's size {_UNDEFINED_CAUSE}"]

    def format_size(plan: pd.Series[float]) -> str:
        duration = f", or {format_days(plan['days'])}" if math.isfinite(plan["days"]) else ""
        duration += ", more than the log's audience has" * math.isinf(plan["days"])
        return f"{plan['users_per_arm']:,.0f} {_get_user_noun(findings)} in each of {plan['arms']:.0f} arms{duration}"

    sentences = [f"Detecting a gain of {format_percent(plan['uplift'])} takes {format_size(plan)}."]
    if (bound := findings.gain_bound) and bound != plan["uplift"]:
        size = format_size(get_plan(result.tables["plans"], bound))
        sentence = f"Confirming its lower bound, a gain of {format_percent(bound)}, takes {size}."
        sentences.insert(int(bound < plan["uplift"]), sentence)
    days, single_days = select_leading_plan(result)[["days", "days_to_test_best"]]
    if days > max(_LONG_TEST_DAYS, single_days):
        sentences.insert(1, f"With only the best candidate, it takes {format_days(single_days)}.")
    return sentences


def _describe_required_rows(result: Result[ScreenFindings]) -> str:
    plan, control = get_planned_row(result), result.findings.control
    uplift, ratio = format_percent(plan["uplift"]), plan["rows_needed"] / plan["rows"]
    if not control.value or not control.variance:
        return f"How much data it would take {_UNDEFINED_CAUSE}"
    if math.isnan(ratio) and result.findings.click_model:
        return "More rows alone will not help: Advise (slatelab advise --log) says how to explore."
    if math.isnan(ratio):
        return "More rows alone will not help: the logging policy must explore more, and log its true probabilities."
    if ratio <= 1:
        return f"The log is long enough that {uplift} better than today would probably have shown."
    return (
        f"To show {uplift} better than today it would take about {plan['rows_needed']:,.0f} rows, "
        f"{float(f'{ratio:.2g}'):,.{0 if ratio >= 10 else 1}f} times as many."
    )


def _build_source(result: Result[ScreenFindings]) -> dict[str, str]:
    findings, log = result.findings, result.findings.log
    noun, entries = EPISODE_NOUNS[log.kind], {"Screened on": format_count(findings.holdout_row_count, "row")}
    if findings.hyperparameters:
        entries["Screened on"] += f" that no training saw, split by {log.cluster_column or noun}"
        entries["Trained on"] = format_count(findings.row_count - findings.holdout_row_count, "row")
        entries["Features"] = format_list(findings.features) or "None"
    entries |= describe_click_model(findings.click_model) if findings.click_model else {}
    if log.guardrails:
        directions = {
            each.column: result.metadata.get_spec(f"guardrail_{each.column}_uplift").direction
            for each in log.guardrails
        }
        entries["Guardrails"] = ", ".join(
            f"{column} {('may move either way', 'must not fall', 'must not rise')[direction]}"
            for column, direction in directions.items()
        )
    if log.cluster_column and ("plan", "arms") in result.estimates:
        episodes_per_user = log.reward.episode_count / findings.control.user_count
        entries["The plan assumes"] = f"Each user in the test brings {episodes_per_user:,.1f} {noun}s, as in the log."
        if not cast(ScreenSettings, result.scenario).traffic:
            entries["The plan assumes"] += " The days allow for users who return, and add less than new ones."
    return entries


MESSAGES: Messages = {
    "training_skipped": "No candidate was trained, and yours were screened on every row: {error}",
    "untrusted": lambda labels, subject, reasons: (
        f"{quote_label(subject)} is set aside: the log cannot judge it. {format_nested_reasons(reasons)}"
    ),
    "guardrail_breach": lambda labels, subject, columns: (
        f"{quote_label(subject)} is set aside: it is worse than the logging policy on the guardrail "
        f"{format_list(columns)}."
    ),
    "myopic_gain": (
        "“{subject}” is rejected: it wins on the next step's {reward_column}, and loses over the whole session."
    ),
    "mostly_untrusted": lambda labels, untrusted_count, trained_count: (
        f"The log cannot judge {untrusted_count} of the {format_count(trained_count, 'trained candidate')}. "
        "They are set aside, which does not show that they are worse."
    ),
    "no_features": "The log has no usable feature, so each trained candidate treats every user alike.",
    "no_traffic": "The log has no dates. Set Traffic for tests ('traffic') to see how long the test takes.",
}

REPORTER = Reporter(
    _build_labels, _build_headline, _build_tables, build_source=_build_source, build_details=_build_details
)
