"""The text of an A/B test's read-out."""

import math
from typing import cast

import pandas as pd

from slatelab.engine.analyses.experiments.analysis import ExperimentFindings, OutcomeSummary
from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.reporter import Messages, Reporter
from slatelab.engine.stats.power import MIN_USERS_PER_ARM
from slatelab.engine.stats.verdict import orient_estimate
from slatelab.engine.text import format_count, format_list, format_percent, quote_label
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.experiment import ExperimentSettings
from slatelab.scenarios.values import round_significant

type ExperimentResult = Result[ExperimentFindings]

RELATIVE_FORMAT = MetricFormat("Relative change", "As a share of the control's value.", ".1%")
VERDICT_LABELS = {
    "better": "Better",
    "promising": "Undecided",
    "no_gain": "Undecided",
    "worse": "Worse",
    "breach": "Harms a guardrail",
    "unjudged": "No verdict",
}
_MAX_PLANNED_DAYS = 365
_FIXED_FORMATS = {
    "users": MetricFormat("Users", format=",.0f"),
    "relative_uplift": RELATIVE_FORMAT,
    "total_relative_uplift": MetricFormat("Change in the total per user", format=".1%"),
    "denominator_relative_uplift": MetricFormat("Change in activity per user", format=".1%"),
    "predicted_relative_uplift": MetricFormat("Predicted change", "The offline estimate.", ".1%"),
    "relative_prediction_error": MetricFormat("Measured minus predicted", format=".1%"),
    "srm_p_value": MetricFormat("Sample ratio p-value", "Below 0.001, the arms' sizes contradict the split.", ".2g"),
    "trusted": MetricFormat("Trusted", "1 if the test passed its checks.", ".0f"),
}


def _build_outcome_format(result: ExperimentResult, outcome: OutcomeSummary, metric: str) -> MetricFormat:
    """A label such as "click rate" or "revenue per user", with three digits of the control's mean or of its margin."""
    mean = result.estimate(result.findings.control, metric)
    sizes = [size for size in (abs(mean.value), 100 * mean.margin) if size > 0]
    decimals = min(max(2 - math.floor(math.log10(min(sizes, default=1))), 0), 12)
    if outcome.is_rate:
        return MetricFormat(f"{outcome.column} rate", format=f".{max(decimals - 2, 1)}%")
    denominator = result.log.roles.get("denominator") if result.log else ""
    unit = denominator if outcome.per == "denominator" else outcome.per
    return MetricFormat(f"{outcome.column} per {unit}", format=f",.{decimals}f")


def _build_labels(result: ExperimentResult) -> Labels:
    reward, *guardrails = result.findings.outcomes
    mean = _build_outcome_format(result, reward, "mean")
    changes = {"uplift": "Change", "predicted_uplift": "Predicted change", "prediction_error": "Error in the change"}
    metrics = {"mean": mean, **_FIXED_FORMATS}
    metrics |= {name: MetricFormat(f"{label} in {mean.label}", format=mean.format) for name, label in changes.items()}
    for outcome in guardrails:
        name = f"guardrail_{outcome.column}"
        metrics[name] = level = _build_outcome_format(result, outcome, name)
        metrics[f"{name}_uplift"] = MetricFormat(f"Change in {level.label}", format=level.format)
        metrics[f"{name}_relative_uplift"] = MetricFormat(f"Relative change in {level.label}", format=".1%")
    return Labels({}, metrics)


def format_effect(result: ExperimentResult, arm: str, prefix: str = "") -> tuple[str, str]:
    """The change in `arm` and its interval, relative unless the control is at 0. `prefix` starts the metric."""
    is_relative = not math.isnan(result.estimate(arm, f"{prefix}relative_uplift").value)
    name = f"{prefix}{'relative_' * is_relative}uplift"
    estimate, metric = result.estimate(arm, name), result.labels.get_format(name)
    if is_relative and estimate.margin < 0.003:
        metric = MetricFormat("", format=".2%")
    return metric.format_value(estimate.value, signed=True), metric.format_interval(estimate, signed=True)


def _describe_effect(result: ExperimentResult, arm: str, prefix: str = "") -> str:
    value, interval = format_effect(result, arm, prefix)
    label = result.labels.get_format(prefix.removesuffix("_") or "mean").label
    verb = "lowers" if value.startswith("−") else "raises"
    change = (
        f"{verb} {label} by {value[1:]}"
        if result.estimate(arm, f"{prefix}uplift").excludes_zero
        else f"changes {label} by {value}"
    )
    return f"{change} ({interval})" if interval else change


def format_p_value(p_value: float) -> str:
    """As in "p = 0.52", "p = 0.0004" and "p < 0.0001"."""
    return f"p = {p_value:.2g}" if p_value >= 0.0001 else "p < 0.0001"


def format_time_left(result: ExperimentResult) -> str:
    """How much more a test that keeps running needs, such as "about 12 more days". Empty if that is unknown."""
    findings = result.findings
    if math.isnan(findings.growth):
        return ""
    if findings.day_count is None:
        users = result.select_rows("users")["value"].sum() * (findings.growth - 1)
        return f"about {round_significant(math.ceil(users), 2):,.0f} more users"
    days = math.ceil(findings.day_count * (findings.growth - 1))
    if days > _MAX_PLANNED_DAYS:
        return f"over {_MAX_PLANNED_DAYS} more days"
    return f"about {format_count(int(round_significant(days, 2)), 'more day')}"


def _describe_breach(result: ExperimentResult, arm: str) -> str:
    column = result.findings.breached[arm][0]
    if column != result.findings.outcomes[0].column:
        return f"{_describe_effect(result, arm, f'guardrail_{column}_')}, which breaks a guardrail"
    total = RELATIVE_FORMAT.format_estimate(result.estimate(arm, "total_relative_uplift"), signed=True)
    return f"changes the total {column} per user by {total}"


def _build_headline(result: ExperimentResult) -> str:
    findings, arm = result.findings, result.findings.arm
    name, effect = quote_label(arm), _describe_effect(result, arm)
    match findings.decision, result.verdicts[arm]:
        case "untrusted", _:
            failure = next(each for each in result.diagnostics if each.severity == "untrusted")
            return f"Do not trust this test: {_CAUSES[failure.code].format(**failure.parameters)}."
        case "ship", _:
            risen = [each.column for each in findings.outcomes if _has_assumed_gain(result, arm, each)]
            condition = f", if more {format_list(risen, format_item=str)} is good" * bool(risen)
            return f"Ship {name}{condition}: it {effect}."
        case "keep_running", "unjudged":
            has_users = (
                min(result.estimate(each, "users").value for each in (arm, findings.control)) >= MIN_USERS_PER_ARM
            )
            cause = "does not vary yet" if has_users else f"needs {MIN_USERS_PER_ARM} users in each arm"
            return f"Keep running: it is too early to compare {result.labels.get_format('mean').label}, which {cause}."
        case "keep_running", _:
            duration = f" for {time_left}" if (time_left := format_time_left(result)) else ""
            return f"Keep running{duration}: {name} {effect}, which is not yet decisive."
    subject = f"Do not ship {name}: it" if len(result.verdicts) == 1 else f"Do not ship any arm: the best, {name},"
    if result.verdicts[arm] == "breach":
        return f"{subject} {_describe_breach(result, arm)}."
    if result.verdicts[arm] == "worse":
        return f"{subject} {effect}."
    min_gain = format_percent(cast(ExperimentSettings, result.scenario).uplift)
    return f"{subject} {effect}, which shows no gain and rules out one of {min_gain}."


def _has_assumed_gain(result: ExperimentResult, arm: str, outcome: OutcomeSummary) -> bool:
    return outcome.is_direction_assumed and result.estimate(arm, f"guardrail_{outcome.column}_uplift").low > 0


def _build_details(result: ExperimentResult) -> list[str]:
    findings, arm = result.findings, result.findings.arm
    if findings.decision == "untrusted":
        return ["The numbers below may be biased either way. Find the cause, then run the test again."]
    sentences = [_describe_guardrails(result, arm)] * (findings.decision == "ship")
    if findings.uses_covariate:
        sentences.append(
            "The change allows for how the arms' users differed before the test, and the plain means do not."
        )
    activity = result.estimates.get((arm, "denominator_relative_uplift"))
    if activity and activity.excludes_zero:
        total = RELATIVE_FORMAT.format_estimate(result.estimate(arm, "total_relative_uplift"), signed=True)
        sentences.append(
            f"Its users' activity changed by {RELATIVE_FORMAT.format_value(activity.value, signed=True)}, and their "
            f"total {findings.outcomes[0].column} by {total}."
        )
    if findings.decision == "keep_running" and not findings.is_sequential:
        sentences.append("These intervals allow for one look only, so fix the new length before you look again.")
    others = {other: verdict for other, verdict in result.verdicts.items() if other != arm}
    if rivals := [other for other, verdict in others.items() if verdict == "better"]:
        sentences.append(f"{format_list(rivals, format_item=quote_label)} also beat the control.")
    breaches = [
        f"Do not ship {quote_label(each)}: it {_describe_breach(result, each)}."
        for each in others
        if others[each] == "breach"
    ]
    return [*sentences, *breaches[:1], describe_prediction(result, arm)]


def _describe_guardrails(result: ExperimentResult, arm: str) -> str:
    """No harm shown is not no harm, so this gives the largest that the intervals leave open."""
    outcomes = result.findings.outcomes[1:]
    harms = {
        each.column: -orient_estimate(
            result.estimate(arm, f"guardrail_{each.column}_relative_uplift"), each.direction
        ).low
        for each in outcomes
    }
    if not (possible := {column: harm for column, harm in harms.items() if harm > 0}):
        return "It harms no guardrail." * bool(outcomes)
    column = max(possible, key=possible.__getitem__)
    return f"It shows no harm to a guardrail; at worst, {column} could be {possible[column]:.1%} worse."


def judge_prediction(result: ExperimentResult, arm: str) -> str:
    """ "too high", "too low" or "consistent". Relative changes are compared, as the two logs' levels may differ."""
    error = result.estimate(arm, "relative_prediction_error")
    error = result.estimate(arm, "prediction_error") if math.isnan(error.value) else error
    return "too high" if error.high < 0 else "too low" if error.low > 0 else "consistent"


def describe_prediction(result: ExperimentResult, arm: str) -> str:
    """Whether the offline estimate for `arm` was right. Empty if it has none."""
    if arm not in result.findings.predicted_subjects:
        return ""
    verdict = judge_prediction(result, arm).replace("consistent", "consistent with the test")
    return f"The offline estimate for {quote_label(arm)}, {format_effect(result, arm, 'predicted_')[0]}, was {verdict}."


def _build_tables(result: ExperimentResult) -> dict[str, pd.DataFrame]:
    findings = result.findings
    verdicts = [(arm, VERDICT_LABELS[each], ", ".join(findings.breached[arm])) for arm, each in result.verdicts.items()]
    tables = {"arms": pd.DataFrame(verdicts, columns=["subject", "verdict", "worse_on"])}
    if (days := result.tables.get("days")) is not None and findings.has_dates:
        tables["days"] = days.assign(date=days["date"].to_numpy().astype("datetime64[D]").astype(str))
    return tables


def _build_source(result: ExperimentResult) -> dict[str, str]:
    findings, (reward, *guardrails) = result.findings, result.findings.outcomes
    validity = "however often you look" if findings.is_sequential else "for one look, at a length fixed beforehand"
    comparisons = f", and corrected for {len(result.verdicts)} arms" * (len(result.verdicts) > 1)
    directions = (f"{each.column} (keep {'high' if each.direction > 0 else 'low'})" for each in guardrails)
    entries = {
        "Control": findings.control,
        "Better is": f"{'Higher' if reward.direction > 0 else 'Lower'} {result.labels.get_format('mean').label}",
        "Intervals": f"95%, valid {validity}{comparisons}.",
        "Guardrails": ", ".join(directions) or "None",
    }
    if findings.uses_covariate:
        entries["CUPED"] = (
            "The reward's change is adjusted for the covariate, so it is not the difference of the means."
        )
    return entries


_CAUSES = {
    "experiment.sample_ratio": "a sample ratio mismatch leaves “{arm}” about {missing_count:,} users short",
    "experiment.crossovers": "users appear in more than one arm, {user_count:,} in all",
    "experiment.split_changed": "the split between the arms changed while it ran",
}
MESSAGES: Messages = {
    "sample_ratio": lambda labels, arm, missing_count, share, planned_share, p_value: (
        f"Sample ratio mismatch: {quote_label(arm)} has {format_percent(share)} of the users, where the split gives "
        f"it {format_percent(planned_share)} ({format_p_value(p_value)}). Users who are "
        "lost to logging or redirects are rarely a random sample. If the arms were not meant to be that size, give "
        "the Planned split ('split')."
    ),
    "crossovers": lambda labels, user_count, location: (
        f"{format_count(user_count, 'user')} in more than one arm, such as the one in {location}. Check that the log "
        "holds one test, and that the user column is what was randomized. If the cause is harmless, turn on Leave "
        "out users in several arms ('drop_crossovers')."
    ),
    "dropped_crossovers": lambda labels, user_count, location: (
        f"Left out: {format_count(user_count, 'user')} in more than one arm, such as the one in {location}."
    ),
    "split_changed": (
        "The arms' shares of new users differ between days, as in a ramp-up, so the arms hold users from different "
        "days. Read only the users who entered while the split was constant."
    ),
    "unbalanced_covariate": lambda labels, column: (
        f"The covariate {quote_value(column)} differs between the arms, so it was not used. Either it was measured "
        "after the test began, or the assignment was not random."
    ),
    "no_times": "The log has no dates, so the intervals hold for one look only. With dates they allow daily checks.",
    "short_test": lambda labels, day_count: (
        f"The test has run for {format_count(day_count, 'day')}, so it has not seen every day of the week."
    ),
    "unpredicted_arms": lambda labels, arms: (
        f"The prediction has no trusted estimate named {format_list(arms, 'or')}. Name each under Candidate in each "
        "arm ('candidates')."
    ),
    "other_outcome": lambda labels, predicted, measured: (
        f"The prediction is for {quote_value(predicted)}, and this test measures {quote_value(measured)}. Their "
        "comparison holds only if those are the same outcome."
    ),
}

REPORTER = Reporter(
    _build_labels, _build_headline, _build_tables, build_source=_build_source, build_details=_build_details
)
