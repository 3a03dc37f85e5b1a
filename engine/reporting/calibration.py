"""The text of a calibration: its verdict, the names of its checks, and what it assumes."""

import math
from functools import partial
from typing import Any

import pandas as pd

from slatelab.engine.analyses.calibration.goodness_of_fit import BIN_COUNT, Grouping, Outcome
from slatelab.engine.analyses.calibration.summary import MIN_CONCLUSIVE_SESSIONS, CalibrationFindings
from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.data.questions import Answer
from slatelab.engine.reporting.reporter import Messages, Reporter
from slatelab.engine.text import format_list, quote_label
from slatelab.scenarios.calibrated import get_parameter_setting
from slatelab.scenarios.errors import quote_value

_PARAMETER_FORMATS = {
    **dict.fromkeys(("appeal", "effect", "patience_spread", "softness"), ".3f"),
    "patience": ".2f",
    **dict.fromkeys(("mood_floor", "leave_rate", "return_unhappy", "return_happy", "comeback"), ".1%"),
}
_PARAMETER_HELP = {  # Where the setting's help does not stand alone.
    "patience_spread": "Sessions start anywhere within this much of the mean patience.",
    "softness": "At 0, users give up just when patience runs out. Above 0, some do so sooner.",
    "return_unhappy": "The chance of coming back next day, from no patience.",
}
_OTHER_FORMATS = {
    "click_rate": MetricFormat("Click rate in the log", "Clicks per item shown.", ".1%"),
    "sessions": MetricFormat("Sessions", "In the log.", ",.0f"),
    "good_fit": MetricFormat("Good fit", "1 if the model describes the log, and 0 if the fit is poor.", ".0f"),
    "separable": MetricFormat("Effects told apart", "1 if serving varied enough, and 0 if not.", ".0f"),
}
_GROUPING_LABELS = {
    "step": "step",
    "item_type": "item type",
    "repetition": "repetition",
    "previous_click": "the last click",
    "click_surplus": "clicks so far",
    "leave_probability": "fitted chance",
    "last_item": "the last item",
    "end_patience": "ending patience",
    "history": "earlier sessions",
}


def _build_labels(result: Result) -> Labels:
    formats = {}
    for name, number_format in _PARAMETER_FORMATS.items():
        spec = get_parameter_setting(name)
        formats[name] = MetricFormat(spec.label, _PARAMETER_HELP.get(name, spec.help), number_format)
    return Labels(metrics=formats | _OTHER_FORMATS)


def rank_item_types(result: Result[CalibrationFindings]) -> list[str]:
    """The item types of `result`, from the one that lowers patience most to the one that lowers it least."""
    return sorted(result.findings.item_types, key=lambda name: result.estimate(name, "effect").value)


def count_exhausting_items(result: Result[CalibrationFindings]) -> int | None:
    """How many items in a row of the worst type use up the starting patience. None unless it clearly lowers it.

    That is easier to interpret than an effect on a latent scale.
    """
    effect = result.estimate(rank_item_types(result)[0], "effect")
    return math.ceil(result.findings.initial_patience / -effect.value) if effect.high < 0 else None


def _build_headline(result: Result[CalibrationFindings]) -> str:
    findings = result.findings
    if not findings.is_identified:
        cause = "sessions got the same item types in the same order"
        if len(findings.item_types) == 1:
            cause = f"every item was {quote_label(findings.item_types[0])}"
        return f"This log cannot tell the item types' effects apart, because serving never varied: {cause}."
    if findings.is_poor_fit:
        return (
            f"Estimate a demotion directly from the log: the fit is poor on these {findings.session_count:,} sessions, "
            "so nothing is simulated."
        )
    worst = quote_label(rank_item_types(result)[0])
    if (item_count := count_exhausting_items(result)) is None:
        return "There is no case for demoting an item type: none clearly wears on your users' patience."
    return f"{worst} is the type to consider demoting: about {item_count:,} in a row use up a user's patience."


def _build_details(result: Result[CalibrationFindings]) -> list[str]:
    findings = result.findings
    if findings.is_poor_fit or not findings.is_identified:
        return []
    worst, *_, best = rank_item_types(result)
    effects = [result.estimate(name, "effect") for name in (worst, best)]
    metric = MetricFormat("", format=".3f" if min(effect.margin for effect in effects) > 0.001 else ".4f")
    worst_effect, best_effect = (metric.format_estimate(effect, signed=True) for effect in effects)
    sessions = f"these {findings.session_count:,} sessions"
    verdict = (
        f"fits {sessions} well" if findings.session_count >= MIN_CONCLUSIVE_SESSIONS else f"agrees with {sessions}"
    )
    return [
        f"The session model {verdict}.",
        f"Patience starts at {findings.initial_patience:.2g} and runs out at 0: each {quote_label(worst)} item moves "
        f"it by {worst_effect}, and each {quote_label(best)} item by {best_effect}.",
    ]


def _build_source(result: Result[CalibrationFindings]) -> dict[str, str]:
    findings = result.findings
    patience = "" if findings.is_patience_fitted else f"Patience starts at {findings.initial_patience:g}. "
    return {
        "Assumes": f"{patience}Sessions are cut off after {findings.max_steps} steps. "
        "What was served depended on nothing about the user that the log does not show."
    }


def _build_tables(result: Result[CalibrationFindings]) -> dict[str, pd.DataFrame]:
    """The tables of checks, with the names of the check and of the group as their first columns."""
    describe_group = partial(_describe_group, item_types=result.findings.item_types)
    tables = {}
    for name, group_column in (("checks", "where"), ("worst_check", "group")):
        if (table := result.tables.get(name)) is not None:
            text_columns = {
                "check": list(map(_describe_check, table["outcome"], table["grouping"], strict=True)),
                group_column: list(map(describe_group, table["grouping"], table["group_index"], strict=True)),
            }
            tables[name] = table.assign(**text_columns)[list(dict.fromkeys([*text_columns, *table.columns]))]
    return tables


def _describe_check(outcome: Outcome, grouping: Grouping) -> str:
    return f"{outcome} by {_GROUPING_LABELS[grouping]}"


def _describe_group(grouping: Grouping, index: int, item_types: list[str]) -> str:
    match grouping:
        case "step":
            return f"at step {index + 1}"
        case "item_type":
            mood = (index % BIN_COUNT + 0.5) / BIN_COUNT
            return f"on “{item_types[index // BIN_COUNT]}” at about {mood:.0%} of its appeal"
        case "repetition":
            return f"on “{item_types[index // 2]}” {('after another type', 'shown again')[index % 2]}"
        case "previous_click":
            return ("at step 1", "after no click", "after a click")[index]
        case "click_surplus":
            amount = ("far fewer", "fewer", "about as many", "more", "far more")[index]
            return f"after {amount} clicks {'as' if index == 2 else 'than'} expected"
        case "last_item":
            return f"after {('passing', 'clicking')[index % 2]} “{item_types[index // 2]}”"
        case "leave_probability" | "end_patience":
            quantity = "a fitted chance" if grouping == "leave_probability" else "an ending patience"
            return f"at {quantity} of {index / BIN_COUNT:g} to {(index + 1) / BIN_COUNT:g}"
        case "history":
            feed = ("a harsher feed than usual", "a usual feed", "a gentler feed than usual")[index]
            return f"for users who had {feed} before"


def _describe_misfit(
    verdict: str,
    labels: Labels,
    outcome: Outcome,
    grouping: Grouping,
    group_index: int,
    item_types: list[str],
    observed: float,
    fitted: float,
) -> str:
    return (
        f"The fit is {verdict} on {_describe_check(outcome, grouping)}: "
        f"{_describe_group(grouping, group_index, item_types)}, the log has {observed:.1%} and the fit {fitted:.1%}. "
        "The intervals do not allow for such a misfit."
    )


def _describe_direct_estimate(labels: Labels, values: dict[str, Any]) -> str:
    answer = Answer("", values["columns"], {name: value for name, value in values.items() if name != "columns"})
    return f"No scenario was written. For the direct estimate, run: slatelab evaluate LOG {answer.format_options()}"


def _format_item_types(item_types: list[str]) -> str:
    return format_list(item_types, max_count=6, format_item=quote_label)


MESSAGES: Messages = {
    "ordered_by_time": lambda labels, column: (
        f"There is no step, so the rows of a session were ordered by {quote_value(column)}."
    ),
    "unseen_rows": lambda labels, column, row_count: (
        f"Rows with a code in {quote_value(column)} were left out as never seen: {row_count:,} of them."
    ),
    "truncated": "Sessions were cut off after {max_steps} steps, which leaves {row_count:,} later rows out of the fit.",
    "day_numbers": lambda labels, column: f"Column {quote_value(column)} holds plain numbers, which were read as days.",
    "day_boundary": (
        "Midnight is busy on the log's clock, so days are taken to change at {hour:02}:00. To choose, set "
        "“Days change at” ('day_starts')."
    ),
    "too_few_days": (
        "Next-day return is assumed, not fitted: the log has too few sessions whose next day it also covers."
    ),
    "no_returns": "Next-day return is assumed, not fitted: no user in the log has sessions on two days in a row.",
    "not_identified": (
        "When serving never varies, an item's effect cannot be told apart from that of the steps going by, so no "
        "scenario was written. Log a few thousand sessions in which a coin picks the item type for one step in ten or "
        "more."
    ),
    "poor_fit": partial(_describe_misfit, "poor"),
    "direct_estimate": _describe_direct_estimate,
    "inexact_fit": partial(_describe_misfit, "close, but not exact,"),
    "history_unchecked": (
        "Trust this fit only if the serving was random. Checking that, and that harm ends with the session, takes "
        "a User, a Time and several sessions per user."
    ),
    "history_dependence": (
        "What users were shown in earlier sessions predicts what they do now. Either your ranker serves different "
        "users differently, which fakes effects, or harm builds up over days, which the model lacks. Fit again on "
        "traffic that was served at random. If this stays, only a long live test can measure the harm."
    ),
    "no_patience_evidence": (
        "The fit is poor evidence of patience: rates of clicking and leaving that never change explain this log "
        "just as well, so the fitted effects may be noise."
    ),
    "confounded_types": lambda labels, item_types: (
        f"The serving of {_format_item_types(item_types)} never varied between sessions, so its effect cannot be told "
        "apart from that of the steps at which it was shown, and rests on the model's form alone."
    ),
    "rare_types": lambda labels, item_types, min_rows: (
        f"Fewer than {min_rows} rows show {_format_item_types(item_types)}. Merge rare item types into larger ones."
    ),
    "mostly_censored": "Hardly any session ends before step {max_steps}, so the log says little about leaving.",
    "few_sessions": "With only {session_count} sessions, a wrong model could pass the checks unnoticed.",
}

REPORTER = Reporter(
    _build_labels, _build_headline, _build_tables, build_source=_build_source, build_details=_build_details
)
