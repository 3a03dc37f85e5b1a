"""The view of `evaluate` on a ranking log, and the charts of its position bias and of the items that move."""

from dataclasses import replace

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.advise import build_plan_table_card
from slatelab.dashboard.charts.candidates import build_answer_cards, build_breakdown_card
from slatelab.dashboard.charts.evaluate import VIEW as EVALUATE_VIEW
from slatelab.dashboard.charts.position_bias import build_position_bias_card
from slatelab.dashboard.charts.style import GREEN, RED, build_change_axis, build_number_tooltips, color_by_label
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.evaluate_rankings import describe_break_even
from slatelab.engine.reporting.rankings import SOURCE_LABELS, describe_status
from slatelab.engine.text import capitalize_first

_MAX_MOVE_CHARTS = 6
_ROW_HEIGHT = 20
_DIRECTION_COLORS = {"Moves up": GREEN, "Moves down": RED}


def _build_tiles(result: Result) -> list[Tile]:
    (subject, verdict), tiles = next(iter(result.verdicts.items())), EVALUATE_VIEW.build_tiles(result)
    if verdict == "unjudged":
        model = result.findings.click_model
        status = "Identified" if model.sources else "Unknown"
        return [*tiles[:2], Tile("Position bias", status, "", result.source["Position bias"])]
    if relative := result.estimates.get((subject, "relative_uplift")):
        metric = result.labels.get_format("relative_uplift")
        value, interval = (
            metric.format_value(relative.value, signed=True),
            metric.format_interval(relative, signed=True),
        )
        tiles[0] = Tile(tiles[0].label, value, interval, f"{metric.help} It is {tiles[0].value} ({tiles[0].note}).")
    metric, share = result.labels.get_format("unobserved_share"), result.estimate(subject, "unobserved_share").value
    note = "of its value" if share else "only shown items move"
    help = " ".join(filter(None, [metric.help, capitalize_first(describe_break_even(result, subject))]))
    return [*tiles[:3], Tile("On unshown items", metric.format_value(share), note, help)]


def _build_answer_cards(result: Result) -> list[Card]:
    tables = dict(result.tables)
    plans = tables.pop("exploration", None)
    return [
        *([] if plans is None else [build_plan_table_card(plans, "What it would take to detect a 10% uplift")]),
        *build_answer_cards(replace(result, tables=tables)),
        *([build_breakdown_card(result, "segment")] if "segments" in tables else []),
    ]


def _build_move_card(label: str, moves: pd.DataFrame) -> Card:
    frame = moves.assign(direction=[list(_DIRECTION_COLORS)[int(change < 0)] for change in moves["change"]])
    chart: alt.Chart = alt.Chart(frame, height=120 + _ROW_HEIGHT * len(frame)).mark_bar()
    chart = chart.encode(
        y=alt.Y("item:N", sort=None, title=None, axis=alt.Axis(labelLimit=160, labelOverlap=False)),
        x=alt.X("change:Q", axis=build_change_axis("Change in its share of attention", ".2%", tickCount=5)),
        color=color_by_label("direction", _DIRECTION_COLORS),
        tooltip=[
            alt.Tooltip("item:N", title="Item"),
            *build_number_tooltips({"logger_share": "Share of attention today", "share": "With the candidate"}, ".2%"),
            *build_number_tooltips(
                {"logger_position": "Mean position today", "position": "With the candidate "}, ".1f"
            ),
        ],
    )
    return Card(
        f"What {label} moves", chart, moves, "The items that gain and lose most. A higher position gets more attention."
    )


def _build_move_cards(result: Result) -> list[Card]:
    if "moves" not in result.tables:
        return [Card.from_message("Nothing moves", "Every candidate gives each item the attention that it gets today.")]
    by_subject = list(result.tables["moves"].groupby("subject", sort=False))[:_MAX_MOVE_CHARTS]
    return [_build_move_card(result.labels.get_label(str(subject)), moves) for subject, moves in by_subject]


def _build_bias_cards(result: Result) -> list[Card]:
    evidence = pd.DataFrame(
        [
            (
                capitalize_first(SOURCE_LABELS[source]),
                f"{check.pair_share:,.2f}",
                capitalize_first(describe_status(source, check.status)),
            )
            for source, check in result.findings.click_model.checks.items()
        ],
        columns=["Evidence", "Pairs per request", "Use"],
    )
    caption = "Each compares items that are equally relevant and were shown at different positions."
    basis = pd.DataFrame(result.source.items(), columns=["About", "This answer"])
    return [
        build_position_bias_card(result),
        Card("What identifies it", None, evidence, caption, wide=True),
        Card("What it rests on", None, basis, wide=True),
    ]


_METHOD = r"""
A **click model** says that the item at position $k$ is clicked with probability $e_k r$: it must be examined, and be
relevant. In the position-based model $e_k$ depends on the position alone. In the cascade model it also falls with the
relevance of the items above. The one that predicts held-out requests better is used.

**Position bias** cannot be read off the click rate, because the logging policy puts better items first. It comes from
pairs of equally relevant items at different positions: neighbors whose scores nearly tie, randomized requests, and one
query and item at several positions.

**The estimate** is doubly robust: the model's clicks for the candidate's order, plus the model's error on each shown
item, weighted by how much more often the candidate would have it examined. Items that the logging policy does not show
rest on the model alone.

**The interval** includes the error of the position bias. It allows for a further 15% error on unshown items and, in a
cascade, 10% in how many clicks an item takes from those below. A candidate is better when its lower bound is above 0,
allowing for the number of candidates.
"""

VIEW = View(
    EVALUATE_VIEW.question,
    _build_tiles,
    (
        Section("Answer", _build_answer_cards),
        Section("What moves", _build_move_cards),
        Section("Position bias", _build_bias_cards),
    ),
    _METHOD,
)
