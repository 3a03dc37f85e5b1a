"""The text of the off-policy study, of its adviser and of its grids and experiments."""

import math
from dataclasses import replace
from typing import cast

from slatelab.engine.core.labels import SHARE_FORMAT, Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.ope.estimators import ESTIMATORS
from slatelab.engine.ope.feedback import FeedbackKind
from slatelab.engine.reporting.estimators import ESTIMATOR_FORMATS
from slatelab.engine.reporting.reporter import Messages, Reporter, format_diagnostic
from slatelab.engine.studies.ope.accuracy import MIN_TRUSTED_SHARE, RECOMMENDED, TARGET_POWER
from slatelab.engine.studies.ope.adviser import AdviceFindings, Plan
from slatelab.engine.studies.ope.episodes import SequentialOpeFindings, SlateFindings
from slatelab.engine.studies.ope.study import EXPLORATIONS, OpeFindings
from slatelab.engine.text import capitalize_first, format_percent
from slatelab.scenarios.ope import MAX_LOG_SIZE, OpeScenario

_POWER_TOLERANCE = 0.02  # A plan's own power is stated if it exceeds the target by more than this.

_METRIC_FORMATS = {
    "bias": MetricFormat("Bias", "The estimate minus the truth, on average over the logs.", ".4f"),
    "variance": MetricFormat("Variance", "How much the estimate changes from one log to the next.", ".3g"),
    "rmse": MetricFormat("Typical error (RMSE)", "The root of the mean squared distance from the truth.", ".4f"),
    "coverage": MetricFormat(
        "Coverage", "The share of logs whose 95% interval holds the truth. It should be 95% or more.", ".1%"
    ),
    "width": MetricFormat("Interval width", "The mean width of the 95% interval.", ".4f"),
    "trusted_rate": MetricFormat("Logs trusted", "The share of logs that pass every check of trust.", ".1%"),
    "detection_rate": MetricFormat(
        "Power to detect the uplift",
        "If the new ranker beats today's by exactly the uplift to detect: the share of logs that are trusted and "
        "whose 95% interval for the gain is above zero.",
        ".1%",
    ),
}

# One-step values are click rates, whose errors are shown in percentage points. Slates and sessions count clicks.
_POINT_FORMATS = {
    name: replace(_METRIC_FORMATS[name], label=label, format=",.2f", scale=scale)
    for name, label, scale in (
        ("bias", "Bias (points)", 100),
        ("variance", "Variance (points²)", 100**2),
        ("rmse", "Typical error (points)", 100),
        ("width", "Interval width (points)", 100),
    )
}

_ADVICE_LABELS = Labels(
    {"advice": "Advice"},
    {
        "least_exploration": MetricFormat("Least exploration (share of visits)", "At this log size.", ".3g"),
        "least_log_size": MetricFormat("Least log size", "At this rate of exploration.", ",.0f"),
        "detection_rate": replace(_METRIC_FORMATS["detection_rate"], label="Power today"),
    },
)

MESSAGES: Messages = {
    "wrong_propensities": "These logs record wrong propensities, so estimators that rely on them alone are biased.",
    "undefined_estimator": lambda labels, estimator, undefined_count, log_count, undefined_metrics: (
        f"{labels.get_label(estimator)} is undefined on {undefined_count:,} of {log_count:,} logs, where no row shows "
        "a choice of the new ranker. They count as misses in its coverage, and are left out of its other figures."
    ),
}


def format_power(power: float) -> str:
    """`power` as a whole percentage. One below `TARGET_POWER` is never rounded up to it."""
    return SHARE_FORMAT.format_value(min(power, TARGET_POWER - 0.01) if power < TARGET_POWER else power)


def _build_labels(kind: FeedbackKind, **policy_labels: str) -> Labels:
    subjects = {RECOMMENDED: "Recommended"} | {name: ESTIMATOR_FORMATS[name].label for name in ESTIMATORS[kind]}
    return Labels(subjects | policy_labels, _METRIC_FORMATS | (_POINT_FORMATS if kind == "one_step" else {}))


def _build_study_headline(result: Result[OpeFindings]) -> str:
    """The conclusion on the power to detect the scenario's uplift, and what would change it."""
    scenario, findings = cast(OpeScenario, result.scenario), result.findings
    uplift = f"a {format_percent(scenario.uplift)} uplift"
    match findings.conclusion:
        case "no_support":
            share = format_percent(findings.unsupported_share)
            return f"This log cannot answer: with no exploration, {share} of the new ranker's choices are never seen."
        case "impossible_uplift":
            return _describe_max_uplift(scenario, findings.max_uplift)
        case "sufficient":
            return f"Yes: {_describe_power(result)}."
        case "undercoverage":
            coverage = SHARE_FORMAT.format_value(result.estimate(findings.lead_estimator, "coverage").value)
            label = result.labels.get_label(findings.lead_estimator)
            return f"Not with this estimator ({label}): its 95% interval holds the truth in only {coverage} of logs."
    answer = "No" if findings.conclusion == "low_power" else "Not reliably"
    if scenario.propensities == "wrong" and math.isnan(findings.min_log_size):
        return f"{answer}: correct the logged propensities first, because no number of rows detects {uplift} with them."
    if math.isnan(findings.min_log_size):
        rate = format_percent(scenario.exploration)
        return f"{answer}: explore more, because at {rate} no allowed log size detects {uplift}."
    return (
        f"{answer}: log {findings.min_log_size:,.0f} rows in place of {scenario.log_size:,}, or explore more, to "
        f"detect {uplift} over today's ranker."
    )


def _describe_power(result: Result[OpeFindings]) -> str:
    scenario = cast(OpeScenario, result.scenario)
    return (
        f"with {scenario.log_size:,} rows at {format_percent(scenario.exploration)} exploration, "
        f"{format_power(result.findings.power)} of logs detect a {format_percent(scenario.uplift)} uplift over "
        "today's ranker"
    )


def _build_study_details(result: Result[OpeFindings]) -> list[str]:
    match result.findings.conclusion:
        case "no_support":
            return ["Today's ranker only ever shows its own pick, so no estimator and no number of rows can help."]
        case "impossible_uplift" | "sufficient":
            return []
        case "undercoverage":
            return [f"The log itself is sufficient: {_describe_power(result)}."]
    sentences = [f"{capitalize_first(_describe_power(result))}, and the target is {format_percent(TARGET_POWER)}."]
    if example := result.findings.untrusted_example:
        sentences.append(f"Most logs cannot be trusted. For example: {format_diagnostic(example)}")
    return sentences


def _describe_min_log_size(scenario: OpeScenario, min_log_size: float) -> str:
    """The log size that reaches the target power at the scenario's exploration rate, or why there is none (NaN)."""
    prefix = f"At today's {format_percent(scenario.exploration)} exploration,"
    if not math.isnan(min_log_size):
        return f"{prefix} it takes {min_log_size:,.0f} rows."
    if scenario.exploration == 0:
        return "Without exploration, a log never shows what the new ranker would change."
    if scenario.propensities == "wrong":
        return "More rows do not help while the logged propensities are wrong."
    return f"{prefix} no allowed log size is enough."


def _describe_max_uplift(scenario: OpeScenario, max_uplift: float) -> str:
    return (
        f"A {format_percent(scenario.uplift)} uplift is impossible here: the "
        f"new ranker would gain {format_percent(max_uplift)} even if visitors clicked every item that differs from "
        "today's pick."
    )


def _build_advice_headline(result: Result[AdviceFindings]) -> str:
    scenario, findings = cast(OpeScenario, result.scenario), result.findings
    if scenario.uplift > findings.max_uplift:
        return _describe_max_uplift(scenario, findings.max_uplift)
    goal = f"detect a {format_percent(scenario.uplift)} uplift in {format_percent(TARGET_POWER)} of logs"
    rows = f"of {scenario.log_size:,} rows"
    if plan := findings.min_exploration_plan:
        price = f"{format_percent(plan.cost)} of today's clicks" if plan.cost > 1e-9 * plan.exploration else "no clicks"
        return f"Explore on {format_percent(plan.exploration)} of visits to {goal} {rows}, which costs {price}."
    if plan := findings.shortest_plan:
        return (
            f"No rate of exploration can {goal} {rows}: it takes at least {plan.log_size:,.0f} rows, "
            f"at {format_percent(plan.exploration)} exploration."
        )
    return f"No rate of exploration can {goal} of up to {MAX_LOG_SIZE:,} rows."


def _build_advice_details(result: Result[AdviceFindings]) -> list[str]:
    scenario, findings = cast(OpeScenario, result.scenario), result.findings
    if scenario.uplift > findings.max_uplift:
        return []
    return [
        _describe_excess_power(findings.min_exploration_plan or findings.shortest_plan),
        _describe_min_log_size(scenario, result.estimate("advice", "least_log_size").value),
        _describe_excess_power(findings.min_log_size_plan),
    ]


def _describe_excess_power(plan: Plan | None) -> str:
    """The overlap checks count whole rows, so where they limit the power it rises in steps and can skip the target."""
    if plan is None or plan.power <= TARGET_POWER + _POWER_TOLERANCE:
        return ""
    return f"That plan's power is {format_power(plan.power)}."


def _build_exploration_headline(result: Result) -> str:
    scenario = cast(OpeScenario, result.scenario)
    powers = {rate: point.findings.power for rate, point in zip(EXPLORATIONS, result.points, strict=False)}
    min_exploration = next((rate for rate, power in powers.items() if power >= TARGET_POWER), None)
    goal = (
        f"{format_percent(TARGET_POWER)} or more of logs of {scenario.log_size:,} rows detect a "
        f"{format_percent(scenario.uplift)} uplift"
    )
    if min_exploration is None:
        return f"Of the rates tried, up to {format_percent(max(powers))}, there is none at which {goal}."
    return f"Of the rates tried, {format_percent(min_exploration)} is the least at which {goal}."


def _build_robustness_headline(result: Result) -> str:
    if cast(OpeScenario, result.scenario).exploration == 0:
        return "With no exploration, right propensities do not help: only a right model can reach unseen items."
    return "IPS needs right propensities, and the direct method a right model. Doubly robust needs either one."


def _build_slate_headline(result: Result[SlateFindings]) -> str:
    size = result.findings.max_trusted_size
    answer = f"can judge the new ranker on slates up to size {size}" if size else "cannot judge the new ranker"
    return (
        f"A log of {cast(OpeScenario, result.scenario).sequences:,} slates {answer}. Weights multiply down a slate; "
        "weighting each item alone avoids that, at the price of a bias."
    )


def _build_session_headline(result: Result[SequentialOpeFindings]) -> str:
    findings = result.findings
    win_rates = {method: SHARE_FORMAT.format_value(rate.value) for method, rate in findings.greedy_win_rates.items()}
    opening = f"Judged one step at a time, clickbait wins in {win_rates['one_step']} of logs"
    if findings.trusted_share < MIN_TRUSTED_SHARE:
        trusted_share = SHARE_FORMAT.format_value(findings.trusted_share)
        return f"{opening}, and whole sessions cannot settle it: only {trusted_share} of logs are trusted."
    return f"{opening}; judged over whole sessions, in {win_rates['sequential']}."


def _build_session_details(result: Result[SequentialOpeFindings]) -> list[str]:
    values, horizon = result.findings.true_values, cast(OpeScenario, result.scenario).horizon
    return [
        f"Over {horizon}-step sessions, clickbait truly earns {values['greedy']:.2f} clicks and quality "
        f"{values['quality']:.2f}."
    ]


_ONE_STEP_LABELS = _build_labels("one_step")

REPORTER = Reporter(lambda result: _ONE_STEP_LABELS, _build_study_headline, build_details=_build_study_details)
ADVICE_REPORTER = Reporter(lambda result: _ADVICE_LABELS, _build_advice_headline, build_details=_build_advice_details)
EXPLORATION_REPORTER = Reporter(lambda result: _ONE_STEP_LABELS, _build_exploration_headline)
ROBUSTNESS_REPORTER = Reporter(lambda result: _ONE_STEP_LABELS, _build_robustness_headline)
SLATE_REPORTER = Reporter(lambda result: _build_labels("slate"), _build_slate_headline)
SESSION_REPORTER = Reporter(
    lambda result: _build_labels("sequential", greedy="Clickbait (greedy)", quality="Quality first"),
    _build_session_headline,
    build_details=_build_session_details,
)
