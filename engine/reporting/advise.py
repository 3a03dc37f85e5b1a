"""The text of exploration plans for a user's log."""

import math
from typing import cast

import pandas as pd

from slatelab.engine.analyses.decisions.advise import AdviseFindings
from slatelab.engine.analyses.decisions.exploration import select_recommended_plan
from slatelab.engine.analyses.decisions.ranking.planning import ASSUMED_CORRELATION
from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.rankings import describe_click_model
from slatelab.engine.reporting.reporter import Messages, Reporter
from slatelab.engine.reporting.screening_study import format_days
from slatelab.engine.text import capitalize_first, format_list, format_percent
from slatelab.scenarios.advise import AdviseSettings

METHOD_LABELS = {
    "none": "No exploration",
    "adjacent_swaps": "Adjacent swaps",
    "epsilon_greedy": "ε-greedy",
    "softmax": "Softmax",
}
COST_FORMAT = MetricFormat("Cost", "The share of clicks that is lost, against no exploration.", ".2%")
_METRICS = {
    "level": MetricFormat("Level", "The share of requests that are randomized, or the softmax temperature.", ".3g"),
    "cost": COST_FORMAT,
    "requests": MetricFormat("Requests needed", "To detect the uplift with the stated power.", ",.0f"),
    "days": MetricFormat("Days", "To log that many requests.", ",.1f"),
}


def describe_exploration(method: str, level: float) -> str:
    """An instruction to explore by `method` at `level`."""
    share = "every request" if level == 1 else f"{format_percent(level)} of requests"
    return {
        "none": "keep sorting by the score",
        "adjacent_swaps": f"swap neighbors at random in {share}",
        "epsilon_greedy": f"serve random items in {share}",
        "softmax": f"draw by softmax at temperature {level:g}",
    }[method]


def _describe_plan(uplift: float, method: str, level: float, cost: float, requests: float, days: float) -> str:
    duration = "" if math.isnan(days) else f" ({format_days(days)})"
    price = "no cost" if method == "none" else f"a cost of {COST_FORMAT.format_value(cost)} of clicks"
    return (
        f"{describe_exploration(method, level)}: about {requests:,.0f} requests{duration} then detect a "
        f"{format_percent(uplift)} uplift, at {price}."
    )


def _build_headline(result: Result[AdviseFindings]) -> str:
    uplift = cast(AdviseSettings, result.scenario).uplift
    if best := select_recommended_plan(result.tables["plans"]):
        return capitalize_first(_describe_plan(uplift, **best))
    return f"None of these ways to explore would detect a {format_percent(uplift)} uplift: aim at a larger one."


def _build_tables(result: Result[AdviseFindings]) -> dict[str, pd.DataFrame]:
    plans = result.tables["plans"]
    return {"plans": plans.assign(plan=list(map(describe_exploration, plans["method"], plans["level"], strict=True)))}


def _build_source(result: Result[AdviseFindings]) -> dict[str, str]:
    findings, power = result.findings, format_percent(cast(AdviseSettings, result.scenario).power)
    if not (model := findings.click_model):
        return {
            "Plans for": f"Single decisions among {findings.action_count:,} actions, at {power} power.",
            "Cost": "At most: it takes a random action to earn nothing.",
            "What to log": "Each decision's propensity.",
        }
    assumed = f"a candidate whose scores have the correlation {ASSUMED_CORRELATION} with the logging policy's"
    candidates = (
        f"a candidate that differs from the logging policy as much as {format_list(findings.target_names, 'or')}"
    )
    entries = {"Plans for": f"{capitalize_first(candidates if findings.target_names else assumed)}, at {power} power."}
    entries |= describe_click_model(model)
    if not model.sources:
        entries["Position bias"] += (
            " The plans take it to explain most of the fall in the click rate, and so are rough."
        )
    return entries | {"What to log": WHAT_TO_LOG}


WHAT_TO_LOG = (
    "For every item, the logging policy's score before any randomization, or at least its rank; and for every request, "
    "whether it was randomized."
)
MESSAGES: Messages = {
    "plan": lambda labels, **plan: f"To get an answer, {_describe_plan(**plan)} What to log: {WHAT_TO_LOG.lower()}",
    "for_slates": (
        "A ranker that sorts by a score can be judged without exploring: log that score and the candidates' scores for "
        "every item. Advise (slatelab advise --log) compares ways to explore on this log."
    ),
    "no_traffic": "The log has no dates. Set Traffic ('traffic') to see how many days each plan takes.",
}

REPORTER = Reporter(
    lambda result: Labels(METHOD_LABELS, _METRICS), _build_headline, _build_tables, build_source=_build_source
)
