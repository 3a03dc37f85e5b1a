"""The text of `evaluate`. An estimate that is not trusted is never stated as a finding."""

from dataclasses import replace
from typing import cast

import pandas as pd

from slatelab.engine.analyses.decisions.demotion import DemotionSummary
from slatelab.engine.analyses.decisions.evaluation import EvaluateFindings
from slatelab.engine.analyses.decisions.fitting import RewardModelInfo
from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.ope.estimators import ESTIMATORS
from slatelab.engine.reporting.decision_headlines import (
    ask_about_outcomes,
    qualify_direction,
    state_conditions,
    state_no_answer,
)
from slatelab.engine.reporting.decisions import (
    COMPARISON_LABELS,
    build_change_format,
    build_logging_format,
    build_outcome_format,
    build_uplift_format,
    format_day,
    format_nested_reasons,
    insert_columns,
)
from slatelab.engine.reporting.estimators import EPISODE_NOUNS, ESTIMATOR_FORMATS, describe_selection, format_reasons
from slatelab.engine.reporting.reporter import Messages, Reporter
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.verdict import orient_estimate
from slatelab.engine.text import capitalize_first, format_list, format_percent, quote_label
from slatelab.scenarios.evaluate import UNIFORM, EvaluateSettings

_UNIFORM_LABEL, _SINGLE_TARGET_LABEL = "Uniform random", "The target policy"
_DEMOTION_PREFIX = "Demoting "
_RELATIVE_FORMAT = MetricFormat("", format=".1%")
_GENERIC_TARGET_NAMES = ("target", "target_propensity", "target_action", "target_score")
_KIND_LABELS = {"one_step": "One decision per row", "slate": "Slates", "sequential": "Sessions"}


def _build_labels(result: Result[EvaluateFindings]) -> Labels:
    log, names = result.findings.log, result.findings.target_names
    reward, noun = build_outcome_format(log.reward, log.kind), EPISODE_NOUNS[log.kind]
    metrics = {
        "recommended": replace(reward, help="The estimate to act on, if it is trusted."),
        "uplift": build_uplift_format(reward),
        "trusted": MetricFormat("Trusted", "1 if the log can evaluate this candidate, and 0 if not.", ".0f"),
        "logger": build_logging_format(reward),
        "ess": MetricFormat("Effective sample size", f"How many equal {noun}s the weighted ones are worth.", ",.0f"),
        "mean_weight": MetricFormat("Mean weight", "Should be close to 1.", ",.3f"),
        "max_weight": MetricFormat("Largest weight", f"How many {noun}s the heaviest one counts for.", ",.1f"),
        **{name: replace(ESTIMATOR_FORMATS[name], format=reward.format) for name in ESTIMATORS[log.kind]},
    }
    for guardrail in log.guardrails:
        metrics[f"guardrail_{guardrail.column}"] = metric = build_outcome_format(guardrail, log.kind)
        metrics[f"guardrail_{guardrail.column}_uplift"] = build_change_format(metric)
    special = {UNIFORM: _UNIFORM_LABEL} | dict.fromkeys(_GENERIC_TARGET_NAMES * (len(names) == 1), _SINGLE_TARGET_LABEL)
    subjects = {subject: special.get(name, name) for subject, name in names.items()}
    generic = {}
    if demotion := result.findings.demotion:
        subject = next(subject for subject, name in names.items() if name == demotion.policy_name)
        subjects[subject] = f"{_DEMOTION_PREFIX}{_format_types(demotion)} by {format_percent(demotion.cut)}"
        generic[subject] = "The demotion"
    return Labels(subjects, metrics, generic)


def _format_inline(labels: Labels, subject: str) -> str:
    """The label of `subject` within a sentence. A column's name is quoted, and keeps its case."""
    label = labels.get_label(subject)
    is_phrase = label in (_UNIFORM_LABEL, _SINGLE_TARGET_LABEL) or label.startswith(_DEMOTION_PREFIX)
    return label[0].lower() + label[1:] if is_phrase else quote_label(label)


def _format_types(demotion: DemotionSummary) -> str:
    """A type that is only a number, such as a flag's 1, follows the name of its column."""
    names = format_list(demotion.types, max_count=3, format_item=str)
    return names if any(map(str.isalpha, "".join(demotion.types))) else f"{demotion.column} {names}"


def _answer_demotion(result: Result[EvaluateFindings], subject: str, demotion: DemotionSummary) -> str:
    """Whether to demote, by the trusted verdict on `subject`, the only candidate. It has no full stop."""
    types, verdict = _format_types(demotion), result.verdicts[subject]
    uplift = result.estimate(subject, "uplift")
    is_estimated = cast(EvaluateSettings, result.scenario).estimate_propensities
    is_gain = orient_estimate(uplift, result.findings.log.direction).low > 0
    answers = {
        "better": f"Yes, demote {types}",
        "worse": f"No, keep {types}",
        "breach": f"Demoting {types} has a cost",
        **({"promising": f"Yes, demote {types}"} if is_gain and is_estimated else {}),
    }
    answer = answers.get(verdict, f"Demoting {types} is too close to call") + ", if serving was random" * is_estimated
    return f"{answer}: a {format_percent(demotion.cut)} cut changes {_describe_change(result, subject)}"


def _describe_change(result: Result, subject: str) -> str:
    """As in "click rate by +1.2 points (+0.8 to +1.6), or +10.0%". It is shorter if a caveat follows it."""
    metric, uplift = result.labels.get_format("recommended"), result.estimate(subject, "uplift")
    if ask_about_outcomes(result) or result.findings.candidates[subject].breached:
        return f"{metric.label} by {metric.format_change(Estimate(uplift.value))}"
    baseline = result.estimate(subject, "logger").value
    is_relative = uplift.excludes_zero and baseline > abs(uplift.value) and result.verdicts[subject] != "promising"
    relative = f", or {_RELATIVE_FORMAT.format_value(uplift.value / baseline, signed=True)}" if is_relative else ""
    return f"{metric.label} by {metric.format_change(uplift)}{relative}"


def _format_period(period_days: int) -> str:
    return {1: "day", 7: "week"}.get(period_days, f"{period_days // 7} weeks")


def _format_group(findings: EvaluateFindings, breakdown: str, group: int) -> str:
    if breakdown == "day":
        calendar = findings.calendar
        return format_day(calendar.first_day + group * calendar.period_days, calendar.has_dates)
    if not (grouping := findings.groupings.get(breakdown)):
        return str(group + 1)  # A position in a slate.
    if edges := grouping.edges:
        return [*(f"up to {edge:.6g}" for edge in edges), f"above {edges[-1]:.6g}", "(empty)"][group]
    return [*grouping.labels, "(all others)", "(empty)"][group]


def _build_tables(result: Result[EvaluateFindings]) -> dict[str, pd.DataFrame]:
    findings, candidates = result.findings, result.findings.candidates.values()
    tables = {
        name: table.assign(verdict=table["verdict"].map(COMPARISON_LABELS))
        for name, table in result.tables.items()
        if "verdict" in table
    }
    for breakdown in ("segment", "position", "day"):
        if (table := tables.get(f"{breakdown}s")) is not None:
            table[breakdown] = [_format_group(findings, breakdown, group) for group in table[breakdown].tolist()]
    tables["candidates"] = insert_columns(
        tables["candidates"],
        worse_on=("verdict", [", ".join(each.breached) * (each.reward_verdict != "unjudged") for each in candidates]),
        reasons=("trusted", [format_reasons(each.overlap_failures) for each in candidates]),
        why=("estimator", [describe_selection(each.estimator, each.selection_reason) for each in candidates]),
    )
    return tables


def _list_trusted(result: Result) -> list[str]:
    return [subject for subject, verdict in result.verdicts.items() if verdict != "unjudged"]


def _build_headline(result: Result[EvaluateFindings]) -> str:
    findings, candidates = result.findings, result.findings.candidates
    best = next(iter(_list_trusted(result) or candidates))
    if result.verdicts[best] == "unjudged":
        subjects = (
            f"any of the {len(candidates)} candidates" if len(candidates) > 1 else _format_inline(result.labels, best)
        )
        return state_no_answer("evaluate", subjects, findings.log, candidates[best].overlap_failures[0])
    question, breached = ask_about_outcomes(result), candidates[best].breached
    if findings.demotion and len(candidates) == 1:
        answer = _answer_demotion(result, best, findings.demotion)
    else:
        answer = _answer_comparison(result, best)
    if breached:
        return f"{answer}, and is worse on {format_list(breached, max_count=2)}."
    return f"{answer}, but {question}" if question else f"{answer}{qualify_direction(result)}."


def _answer_comparison(result: Result[EvaluateFindings], best: str) -> str:
    """What to do about `best`, the first trusted candidate, without a full stop."""
    change, uplift = _describe_change(result, best), result.estimate(best, "uplift")
    name, verdict, count = _format_inline(result.labels, best), result.verdicts[best], len(_list_trusted(result))
    is_gain = orient_estimate(uplift, result.findings.log.direction).low > 0
    if verdict == "better":
        return f"Take {name} to a live test: it beats the logging policy, changing {change}"
    if verdict == "breach":
        return f"Do not ship {name}: it changes {change}"
    ranked_name = f"{name}, the best of {count}," if count > 1 else name
    if verdict == "worse":
        return f"Keep the logging policy: {ranked_name} loses to it, changing {change}"
    if is_gain and cast(EvaluateSettings, result.scenario).estimate_propensities:
        return f"Only a live test can confirm that {name} is better: with estimated propensities, it changes {change}"
    if is_gain:
        return f"Too close to call, allowing for the luck of picking it: {ranked_name} changes {change}"
    return f"Too close to call: against the logging policy, {ranked_name} changes {change}"


def _build_details(result: Result[EvaluateFindings]) -> list[str]:
    findings, labels, candidates = result.findings, result.labels, result.findings.candidates
    if not (trusted := _list_trusted(result)):
        return []
    (best, *others), sentences = trusted, []
    values = {each: findings.log.direction * result.estimate(each, "recommended").value for each in trusted}
    harmful = [subject for subject in others if values[subject] > values[best] and candidates[subject].breached]
    if harmful:
        verbs = ("earns more", "earns about as much") if findings.log.direction > 0 else ("does better", "does as well")
        verb = verbs[not _differs_significantly(result, best, harmful[0])]
        guardrails = format_list(candidates[harmful[0]].breached)
        sentences.append(
            f"{capitalize_first(_format_inline(labels, harmful[0]))} {verb}, but is worse on {guardrails}."
        )
    if (rival := next((subject for subject in others if subject not in harmful), None)) is not None:
        outcome = (
            "is clearly ahead of" if _differs_significantly(result, best, rival) else "is too close to call against"
        )
        if values[best] >= values[rival] or not _differs_significantly(result, best, rival):
            sentences.append(
                f"{capitalize_first(_format_inline(labels, best))} {outcome} {_format_inline(labels, rival)}."
            )
    if any(diagnostic.code == "evaluate.decisive_period" for diagnostic in result.diagnostics):
        sentences.append(f"One {_format_period(findings.calendar.period_days)} decides this.")
    return [*sentences, *state_conditions(result)]


def _differs_significantly(result: Result, subject: str, rival: str) -> bool:
    """By the table `comparisons`, in which `subject` ranks above `rival`."""
    pairs = result.tables["comparisons"]
    (verdict,) = pairs["verdict"][(pairs["subject"] == subject) & (pairs["against"] == rival)]
    return verdict in (COMPARISON_LABELS["better"], COMPARISON_LABELS["worse"])


def _describe_reward_model(model: RewardModelInfo) -> str:
    features = format_list(model.features, max_count=8)
    description = {
        "none": "",
        "logged": "The log's q_hat columns.",
        "action_means": "Each action's mean reward.",
        "cross_fitted": f"Cross-fitted on {features}.",
        "fitted_q": f"Cross-fitted on the step{f', the action, {features}' if features else ' and the action'}.",
        "log_too_large": "None: the log is too large to fit one. Give 'q_hat_' columns for doubly robust.",
    }[model.kind]
    return (
        description
        + " The recommended estimate uses it only once context features are named ('features')."
        * model.has_undeclared_features
        + " The features are too many for a log of this size." * model.has_too_many_features
    )


def _build_source(result: Result[EvaluateFindings]) -> dict[str, str]:
    log, best = result.findings.log, next(iter(result.findings.candidates.values()))
    low, high = log.reward.value_range
    origin = "as stated" if cast(EvaluateSettings, result.scenario).reward_range else "the range seen in the log"
    entries = {
        "Read as": f"{_KIND_LABELS[log.kind]}; {log.reward.episode_count:,} {EPISODE_NOUNS[log.kind]}s evaluated",
        "Estimator": describe_selection(best.estimator, best.selection_reason),
        "Reward model": _describe_reward_model(result.findings.reward_model),
        "Better is": f"{'More' if log.direction > 0 else 'Less'} {log.reward.column}",
        "Clustered by": log.cluster_column or "",
        "Assumes": f"Each row's reward lies between {low:,.6g} and {high:,.6g} ({origin}).",
        "Other estimators": "Their intervals are the usual ones, which leave out bias, such as a model's error.",
    }
    return {name: text for name, text in entries.items() if text}


def _describe_decisive_period(
    labels: Labels,
    subject: str,
    rival: str | None,
    day: int,
    period_days: int,
    has_dates: bool,
    difference: list[float],
) -> str:
    period, start = _format_period(period_days), format_day(day, has_dates)
    return (
        f"One {period} decides the winner: without {start if period_days == 1 else f'the {period} from {start}'}, "
        f"{_format_inline(labels, subject)} differs from "
        f"{_format_inline(labels, rival) if rival else 'the logging policy'} by "
        f"{labels.get_format('recommended').format_change(Estimate(*difference))}."
    )


MESSAGES: Messages = {
    "untrusted": lambda labels, subject, reasons: (
        f"The estimate for {_format_inline(labels, subject)} is not trusted. {format_nested_reasons(reasons)}"
    ),
    "guardrail_breach": lambda labels, subject, columns: (
        f"Guardrail: {_format_inline(labels, subject)} is worse than the logging policy on {format_list(columns)}."
    ),
    "constant_reward": "Every reward is the same. Log everything that was shown, and not only what was clicked.",
    "unlogged_actions": lambda labels, actions: (
        f"The log never has the action {format_list(actions, 'or', 5)}. Check for another spelling."
    ),
    "deterministic_logging": (
        "The logging policy is deterministic: every propensity is 1. Where a candidate would have chosen otherwise, no "
        "amount of such a log says what would have happened, so its interval spans every reward there."
    ),
    "exploration_plan": (
        "An exploration plan: on {exploration:.0%} of requests show one of the {action_count:,} actions at random, "
        "and log each propensity. About {row_count:,} rows would then detect a {uplift:.0%} uplift, at a cost of up "
        "to {exploration:.0%} of today's reward."
    ),
    "episode_exploration_plan": (
        "An exploration plan: in {exploration:.0%} of sessions choose at random, and log each propensity."
    ),
    "try_marginal_weights": (
        "Whole slates rarely repeat. If an item's reward does not depend on the other items, marginal probabilities "
        "need far less data: set how people browse a slate (browsing=independent)."
    ),
    "decisive_period": _describe_decisive_period,
    "multiple_comparisons": (
        "The best of {candidate_count} candidates could lead the logging policy by this much through luck alone."
    ),
}

REPORTER = Reporter(
    _build_labels, _build_headline, _build_tables, build_source=_build_source, build_details=_build_details
)
