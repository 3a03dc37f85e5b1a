"""The view of `screen`."""

import math
from dataclasses import replace
from typing import cast

import pandas as pd

from slatelab.dashboard.charts.forest import (
    DIRECTION_CAPTIONS,
    MULTIPLICITY_CAPTION,
    add_verdict_labels,
    build_change_tile,
    build_forest_plot,
    get_change_label,
    is_reward_minimized,
    select_top_candidates,
)
from slatelab.dashboard.charts.position_bias import build_position_bias_card
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.labels import MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.screen import get_planned_row, select_leading_plan
from slatelab.engine.reporting.screening_study import format_days
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.text import format_percent
from slatelab.scenarios.screening import ScreenSettings

_METHOD = r"""
1. **Train.** The log is split, by user where it names them. On one part each candidate learns a softmax policy by
   off-policy policy gradient, with its own features, objective, penalty and cap on the importance weights.
2. **Screen.** On the other part, each candidate and each of yours gets the doubly robust estimate (normalised IPS
   where that cannot be had). Sessions are scored by their whole return.
3. **Shortlist.** Set aside are those that the log cannot judge, that show no gain, or whose 95% interval shows harm to
   a guardrail. The rest are ranked by the lower end of their uplift's 95% interval. One that nearly always chooses like
   a better one is **merged** with it, and takes no arm.
4. **Allow for luck.** Among $m$ candidates, one is called **better** only if its lower bound at the level $2.5\% / m$
   is above 0. The leader's own estimate is flattered by having won; that bound is not.
5. **Plan.** Each arm gets $n = (c + z_\text{power})^2 (v_0 + v_1) / \delta^2$ users, where $\delta$ is the uplift to
   detect, $v$ is the variance of a user's reward, and $c$ is the critical value of a test with that many arms that is
   read every day. A test that is read once has Dunnett's lower value.

On a ranker's log without propensities, the candidates are linear **scorers** of the items' features, and training and
screening both correct for position bias through a click model.

The shortlisted trained policies are JSON files under **Share**. Each can be a candidate on a later log.
"""

_ESTIMATE_COLUMNS = ["value", "low", "high"]
_INTEGER_FORMAT = MetricFormat("", format=",.0f")


def _build_tiles(result: Result) -> list[Tile]:
    candidates, findings = result.tables["candidates"], result.findings
    counts, shortlist_size = candidates["verdict"].value_counts(), int(candidates["shortlisted"].sum())
    tiles = [
        Tile(
            "Shortlisted",
            f"{shortlist_size} of {len(candidates)}",
            f"{counts['unjudged']} cannot be judged"
            if "unjudged" in counts
            else f"{counts.get('better', 0)} shown to be better",
            "Candidates that nearly always choose alike share one place on the shortlist.",
        )
    ]
    if result.verdicts[findings.leader] != "unjudged":
        tiles.insert(0, _build_leader_tile(result))
    plans = {each["uplift"]: each for each in (select_leading_plan(result), get_planned_row(result))}
    tiles += [_build_plan_tile(result, plan) for plan in plans.values() if shortlist_size]
    if not counts.get("better"):
        metric, plan = result.labels.get_format("rows_needed"), get_planned_row(result)
        note = f"for a {format_percent(plan['uplift'])} gain"
        tiles.append(Tile(metric.label, _INTEGER_FORMAT.format_value(plan["rows_needed"]), note, metric.help))
    return tiles


def _build_leader_tile(result: Result) -> Tile:
    leader, gain_bound = result.findings.leader, result.findings.gain_bound
    tile = build_change_tile(result, leader)
    help = f"Of {leader}. Its 95% interval is {tile.note}. The best of many is partly lucky, so expect less."
    return replace(
        tile, note=f"a gain of at least {format_percent(gain_bound)}" if gain_bound else tile.note, help=help
    )


def _build_plan_tile(result: Result, plan: pd.Series[float]) -> Tile:
    label, per_arm = f"Test for a {format_percent(plan['uplift'])} gain", result.labels.get_format("users_per_arm")
    size, unit = _INTEGER_FORMAT.format_value(plan["users_per_arm"]), per_arm.label.lower()
    help = f"{per_arm.help} It has {plan['arms']:.0f} arms, with the control."
    if not math.isfinite(plan["days"]):
        return Tile(label, size, unit, help)
    return Tile(label, format_days(plan["days"]), f"{size} {unit}", help)


def _build_shortlist_cards(result: Result) -> list[Card]:
    candidates, metric = result.tables["candidates"], result.labels.get_format("recommended")
    shown, is_minimized = select_top_candidates(candidates), is_reward_minimized(result)
    forest = Card(
        ("Change from the logging policy" if is_minimized else "Uplift over the logging policy")
        + (f": {len(shown)} of {len(candidates)} candidates" if len(shown) < len(candidates) else ""),
        build_forest_plot(shown, f"Change in {metric.label}", metric.format),
        candidates,
        f"{DIRECTION_CAPTIONS[-1]} " * is_minimized
        + f"Stars mark the shortlist, and each line is a 95% interval. {MULTIPLICITY_CAPTION}",
        wide=True,
    )
    shortlist = candidates[candidates["shortlisted"]]
    if shortlist["own"].all():
        return [forest]
    table = pd.DataFrame({"Candidate": shortlist["name"], "What it does": shortlist["description"]})
    caption = (
        "A percentage is a feature's share of the variation in the score within a request."
        if result.findings.click_model
        else "The items that each shows most, and the conditions under which it shows them most often."
    )
    return [forest, Card("What the shortlist shows to whom", None, table, caption, wide=True)]


def _build_guardrail_cards(result: Result) -> list[Card]:
    """A forest plot for each guardrail, and for the next step of sessions."""
    shown, cards = (
        select_top_candidates(result.tables["candidates"], 10).drop(columns=[*_ESTIMATE_COLUMNS, "bound"]),
        [],
    )
    for name, rows in result.tables["checks"].groupby("metric", sort=False):
        metric, direction = result.labels.get_format(str(name)), result.metadata.get_spec(str(name)).direction
        frame = shown.merge(rows.rename(columns={"subject": "name"}), on="name")
        caption = (
            f"A candidate is set aside if its whole interval lies {'left' if direction > 0 else 'right'} of the "
            "dashed line. One that crosses it may still do harm: watch this in the test."
        )
        if not direction:
            caption = f"{DIRECTION_CAPTIONS[0]} Until you say, it sets no candidate aside."
        if name == "next_step_uplift":
            caption = "What a click-rate dashboard would suggest. The verdicts come from whole sessions, not from this."
        cards.append(
            Card(
                metric.label,
                build_forest_plot(frame, metric.label, metric.format, direction),
                rows,
                caption,
                wide=True,
            )
        )
    return cards


def _build_source_card(result: Result) -> Card:
    facts = pd.DataFrame(result.source.items(), columns=["About", "This screen"])
    caption = "Every feature must have been known before the action was chosen." if "Features" in result.source else ""
    return Card("What it rests on", None, facts, caption, wide=True)


def _build_check_cards(result: Result) -> list[Card]:
    bias_cards = [build_position_bias_card(result)] if "position_bias" in result.tables else []
    return [*_build_guardrail_cards(result), *bias_cards, _build_source_card(result)]


def _build_plan_cards(result: Result) -> list[Card]:
    plans, settings = result.tables["plans"], cast(ScreenSettings, result.scenario)
    marks = {result.findings.gain_bound: " (lower bound)", settings.uplift: " (your setting)"}
    per_arm, fixed_per_arm = (result.labels.get_format(name).label for name in ("users_per_arm", "fixed_users_per_arm"))
    table = pd.DataFrame(
        {
            "Gain to detect": [format_percent(uplift) + marks.get(uplift, "") for uplift in plans["uplift"]],
            per_arm: plans["users_per_arm"].map(_INTEGER_FORMAT.format_value),
            "Length": plans["days"].map(format_days),
            fixed_per_arm: plans["fixed_users_per_arm"].map(_INTEGER_FORMAT.format_value),
            "Length, read once": plans["fixed_days"].map(format_days),
            "Rows for the screen alone": plans["rows_needed"].map(_INTEGER_FORMAT.format_value),
        }
    )
    is_undated = plans["days"].isna().all()
    tested = "The shortlist" if result.tables["candidates"]["shortlisted"].any() else "One candidate"
    caption = (
        f"At {format_percent(settings.power)} power and {format_percent(settings.significance)} significance over all "
        f"{get_planned_row(result)['arms']:.0f} arms. The first size lets you read the test every day"
        f"{', for any length from a week to a quarter' * int(is_undated)}. The second holds only if you read it once, "
        "at its end. Where users return, go by the length, in whole weeks."
    )
    table = table.drop(columns=["Length", "Length, read once"] * int(is_undated))
    return [Card(f"{tested} against a control", None, table, caption, wide=True)]


def _build_candidate_cards(result: Result) -> list[Card]:
    candidates, metric = add_verdict_labels(result.tables["candidates"]), result.labels.get_format("uplift")
    bound_label = result.labels.get_format("bound").label
    table = pd.DataFrame(
        {
            "Candidate": candidates["label"],
            "Verdict": candidates["verdict_label"],
            f"{get_change_label(result)} (95% interval)": [
                metric.format_change(Estimate(*row)) for row in candidates[_ESTIMATE_COLUMNS].to_numpy()
            ],
            bound_label: [metric.format_change(Estimate(bound)) for bound in candidates["bound"]],
            "Why set aside": candidates["reasons"],
            "What it does": candidates["description"],
        }
    )
    caption = f"{bound_label} is a bound that allows for picking the best of many."
    return [Card("Every candidate", None, table, caption, wide=True)]


VIEW = View(
    "Which candidates deserve an A/B test?",
    _build_tiles,
    (
        Section("Shortlist", _build_shortlist_cards),
        Section("Test plan", _build_plan_cards),
        Section("Checks", _build_check_cards),
        Section("Every candidate", _build_candidate_cards),
    ),
    _METHOD,
)
