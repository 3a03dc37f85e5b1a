"""The text that `evaluate` and `screen` share: the formats of outcomes, and messages about a decision log."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from slatelab.engine.analyses.decisions.findings import OutcomeSummary
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.data.names import normalize_header
from slatelab.engine.data.roles import CLICK_NAMES
from slatelab.engine.ope.feedback import FeedbackKind
from slatelab.engine.reporting.estimators import EPISODE_NOUNS, describe_selection, format_reasons
from slatelab.engine.reporting.reporter import Messages
from slatelab.engine.stats.verdict import Verdict
from slatelab.engine.text import format_count, format_list, quote_label
from slatelab.scenarios.errors import quote_value

VERDICT_LABELS: dict[Verdict, str] = {
    "better": "Better",
    "promising": "Promising, unproven",
    "no_gain": "No gain seen",
    "worse": "Worse",
    "breach": "Breaks a guardrail",
    "unjudged": "Cannot be judged",
    "moved": "Moved",
}
# The same verdicts where nothing is shortlisted, so that the sign of an insignificant difference does not matter.
COMPARISON_LABELS: dict[Verdict, str] = {
    "better": "better",
    "promising": "too close to call",
    "no_gain": "too close to call",
    "worse": "worse",
    "breach": "breaks a guardrail",
    "unjudged": "cannot tell",
    "moved": "moved",
}
LOGGING_LABEL = "Logging policy"

_FEATURE_ADVICE = "Name the columns that were known before the action was chosen under Context features ('features')."


def build_outcome_format(outcome: OutcomeSummary, kind: FeedbackKind) -> MetricFormat:
    """A label such as "click rate" or "revenue per session", with three digits of the mean or enough for its error."""
    column, mean = outcome.column, outcome.mean
    is_rate = outcome.value_range == (0, 1) and math.isclose(outcome.variance, mean * (1 - mean), abs_tol=1e-12)
    amount = "clicks" if normalize_header(column) in map(normalize_header, CLICK_NAMES) else column
    label = f"{column} rate" if is_rate and kind == "one_step" else f"{amount} per {EPISODE_NOUNS[kind]}"
    standard_error = math.sqrt(outcome.variance / outcome.episode_count)
    magnitude = min(max(abs(mean), standard_error) or 1.0, 200 * standard_error or math.inf)
    decimals = min(max(2 - math.floor(math.log10(magnitude)), 0), 12)
    number_format = f".{max(decimals - 2, 1 + (magnitude < 0.1))}%" if is_rate else f",.{decimals}f"
    return MetricFormat(label, format=number_format)


def build_change_format(metric: MetricFormat) -> MetricFormat:
    """The format of a difference in `metric`."""
    return replace(metric, label=f"Change in {metric.label}")


def build_uplift_format(reward: MetricFormat) -> MetricFormat:
    """The format of the metric `uplift`, from that of the `reward`."""
    return MetricFormat("Uplift over the logging policy", f"The change in {reward.label}.", reward.format)


def build_logging_format(reward: MetricFormat) -> MetricFormat:
    """The format of the logging policy's value, from that of the `reward`."""
    return MetricFormat(LOGGING_LABEL, "What the policy that made the log earned.", reward.format)


def format_nested_reasons(reasons: Sequence[Mapping[str, Any]]) -> str:
    """The parameter `reasons` of a diagnostic from `create_untrusted_diagnostic`, as one paragraph."""
    return format_reasons(Diagnostic(**reason) for reason in reasons)


def insert_columns(table: pd.DataFrame, **columns: tuple[str, Sequence[str]]) -> pd.DataFrame:
    """A copy of `table` with further `columns`, each given as (the column that it follows, its values)."""
    table = table.copy()
    for name, (previous, values) in columns.items():
        table.insert(list(table).index(previous) + 1, name, list(values))
    return table


def format_day(day: float, has_dates: bool) -> str:
    """`day` as a date, with the time if it has one, or as a number of days from the user's own origin."""
    if not has_dates:
        return f"day {day:g}"
    return str(np.datetime64(round(day * 1440), "m")).replace("T", " ").removesuffix(" 00:00")


def describe_moves(columns: list[str], signs: list[int], max_count: int = 12) -> str:
    """As in "raises 'a', and lowers 'b'", for `columns` with these `signs`, naming up to `max_count` of each."""
    moved = {
        verb: [column for column, each in zip(columns, signs, strict=True) if each == sign]
        for verb, sign in (("raises", 1), ("lowers", -1))
    }
    return ", and ".join(f"{verb} {format_list(names, max_count=max_count)}" for verb, names in moved.items() if names)


def _advise_on_direction(column: str) -> str:
    return (
        f"Say which way is better under Outcomes to keep low or high (--set lower_is_better={column}, or "
        "higher_is_better), and the answer will allow for it."
    )


def _describe_wrong_propensities(
    labels: Labels,
    action: str | None,
    ratio: float,
    start: float | None = None,
    end: float | None = None,
    has_dates: bool = True,
) -> str:
    period = "" if start is None else f"from {format_day(start, has_dates)} "
    period += "" if start is None else "on " if end is None else f"until {format_day(end, has_dates)} "
    choice = "the candidate's choices were made" if action is None else f"{quote_value(action)} was chosen"
    cause = (
        "They may have gone stale while the logging policy changed"
        if period
        else "Check that they are those of the logged action, after every filter and rule"
    )
    return f"The propensities are wrong: {period}{choice} {ratio:.3g} times as often as they say. {cause}."


def format_window(days: float) -> str:
    """A reward window of `days`, in days, hours or minutes."""
    scale, unit = (1, "day") if days >= 1 else (24, "hour") if 24 * days >= 1 else (1440, "minute")
    return f"{scale * days:.3g} {unit}{'s' * (scale * days != 1)}"


def _describe_reward_window(labels: Labels, days: float, open_count: int, late_count: int) -> str:
    late = f" {format_count(late_count, 'reward')} came later than that and counted as none, which favors fast rewards."
    return (
        f"Rewards are given {format_window(days)} to arrive. That had not passed at export for "
        f"{format_count(open_count, 'row')}, "
        f"which {'was' if open_count == 1 else 'were'} left out.{late * bool(late_count)}"
    )


def _describe_screened_rows(labels: Labels, name: str, share: float | None) -> str:
    if share is None:
        return (
            f"{quote_label(name)} may have been trained on this log: its file has no record of its rows, or the log "
            "lacks the columns of that record. In case that flatters its estimate, its interval is widened."
        )
    rows = f"the rows on which {quote_label(name)} was trained and chosen"
    if share == 1:
        finding = f"This log repeats all of {rows}. That flatters its estimate"
    else:
        amount = f"About {100 * share:.2g}%" if share < 0.99 else "Nearly all"
        finding = f"{amount} of {rows} have an equal row in this log. Unless that is chance, it flatters the estimate"
    return f"{finding}, so its interval is widened. For a fair answer, use a log with only later dates."


MESSAGES: Messages = {
    "screened_rows": _describe_screened_rows,
    "sessions_ignored": lambda labels, column: (
        f"Each row is judged alone, which leaves out what a choice does to the rest of its {quote_value(column)}, such "
        "as users leaving sooner. To judge whole sessions, choose columns for both Session and Step (--column "
        f"episode={column} --column step=NAME)."
    ),
    "predictions_unused": "The 'q_hat_' columns were not used: that takes a candidate's probability of every action.",
    "binary_target": lambda labels, column, are_actions: (
        f"Column {quote_value(column)} holds only 0 and 1, and was read as "
        f"{'chosen actions' if are_actions else 'probabilities'}. To choose, use the role Candidate's probability or "
        f"Candidate's action in place of Candidates (--column target_propensity={column} or --column "
        f"target_action={column})."
    ),
    "empty_outcomes": lambda labels, columns: f"Empty cells in {format_list(columns)} count as 0.",
    "mixed_currencies": lambda labels, column: (
        f"The log's rows have several currencies, and {quote_value(column)} was added up as it stands."
    ),
    "unknown_direction": lambda labels, columns, signs: (
        f"What is recommended {describe_moves(columns, signs)}. {_advise_on_direction(columns[0])}"
    ),
    "possible_outcomes": lambda labels, columns: (
        f"What is recommended may also move {format_list(columns)}. Is that an outcome to watch? "
        f"{_advise_on_direction(columns[0])}"
    ),
    "omitted_outcomes": lambda labels, columns: (
        f"Too many columns follow from the action to evaluate them all. To see {format_list(columns, 'or')}, choose "
        "it under Guardrails."
    ),
    "clustered": lambda labels, column, design_effect: (
        f"Rows with the same {quote_value(column)} are alike, so they count as one cluster. That multiplies a "
        f"variance by {design_effect:.2g}. If it is no user or account, choose it under "
        "Context features or Columns to ignore."
    ),
    "sentinel": lambda labels, column, code, row_count, is_dropped: (
        f"Column {quote_value(column)} holds {code} in {format_count(row_count, 'row')}, which "
        + ("the estimates leave out." if is_dropped else "counts as no reward.")
    ),
    "anonymous_rows": lambda labels, column, label: (
        f"Rows whose {quote_value(column)} is {'empty' if label is None else f'{quote_value(label)} or empty'} "
        "count as independent. If the same visitors are behind many of them, the intervals are too narrow."
    ),
    "sessions_too_long": lambda labels, column: (
        f"The log explores too little to judge each {quote_value(column)} as a whole, so each row is judged alone. It "
        "shows no sign that a choice changes the rest of its session, but a small effect could have been missed."
    ),
    "reward_direction": lambda labels, column: (
        f"More of {quote_value(column)} is taken to be better. {_advise_on_direction(column)}"
    ),
    "weighted_rows": lambda labels, column: f"Each row counts for as many events as {quote_value(column)} says.",
    "reward_window": _describe_reward_window,
    "wrong_propensities": _describe_wrong_propensities,
    "predicted_target": lambda labels, column: (
        f"Column {quote_value(column)} looks like a model's score or predicted rate, and not like a probability of "
        "choosing the logged action. Give the action that the ranker would pick, or its scores of every item in each "
        "request. If it is such a probability, give it the role 'target_propensity'."
    ),
    "assumed_direction": lambda labels, columns: (
        f"More of {format_list(columns)} is taken to be better. If it is not, name it under Outcomes to keep low "
        "('lower_is_better')."
    ),
    "time_without_dates": lambda labels, column: (
        f"Column {quote_value(column)} holds no dates, so there is no breakdown by day."
    ),
    "unreadable_dates": lambda labels, column: (
        f"Column {quote_value(column)} could not be read as dates, so there is no breakdown by day."
    ),
    "empty_requests": lambda labels, request_count: (
        f"In {format_count(request_count, 'request')} nothing was shown. They are not part of the averages."
    ),
    "read_as_ranks": lambda labels, column, has_sentinels: (
        f"Column {quote_value(column)} was read as ranks: the lowest comes first"
        f"{', and a row without a rank from 1 up comes last' * has_sentinels}."
    ),
    "read_as_scores": lambda labels, column: (
        f"Column {quote_value(column)} holds no ranks, and was read as scores: the highest comes first."
    ),
    "leaking_features": lambda labels, columns: (
        f"Left out of the features: {format_list(columns)}. The values show that this follows from the action or from "
        "the reward, so it cannot have been known beforehand."
    ),
    "omitted_features": lambda labels, columns: (
        f"Training leaves out {format_list(columns)}, which may follow from the action. {_FEATURE_ADVICE}"
    ),
    "estimated_propensities": (
        "The propensities were estimated, not logged, so no candidate is called better. The estimates hold only if "
        "the features include all that the logging policy knew, and the intervals leave out the error of the "
        "propensities."
    ),
    "observed_range": (
        "The intervals assume that no reward lies outside the range seen, {low:,.6g} to {high:,.6g}. If one can, set "
        "the reward range ('reward_range')."
    ),
    "heavy_weights": lambda labels, kind, share: (
        f"Some {EPISODE_NOUNS[kind]}s count for over {share:.0%} of the log each. The interval assumes that the "
        "actions which the logging policy rarely took are not rewarded far more often than the rest."
    ),
    "missing_weight": (
        "The weights fall short of 1 by {share:.2%} more than chance explains, so the interval allows any reward on "
        "that share. Check that the probabilities were not rounded."
    ),
    "browsing_assumed": lambda labels, estimator, reason: describe_selection(estimator, reason),
}
