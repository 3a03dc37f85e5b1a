"""The view of `evaluate`. Estimates that are not trusted appear only in the overlap checks."""

from collections.abc import Iterable

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.candidates import (
    build_answer_cards,
    build_breakdown_card,
    build_interval_chart,
    color_by_candidate,
    select_trusted,
)
from slatelab.dashboard.charts.forest import build_change_tile
from slatelab.dashboard.charts.style import (
    HEIGHT,
    LINE_WIDTH,
    add_line_widths,
    add_subject_labels,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.labels import MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.ope.overlap import MAX_ESTIMATE_SHARE, MAX_WEIGHT_SHARE, MIN_EFFECTIVE_SIZE, MIN_REWARDED
from slatelab.engine.reporting.decisions import LOGGING_LABEL
from slatelab.engine.stats.intervals import Estimate

_MAX_ESTIMATOR_CHARTS = 6


def _build_overlap_cards(result: Result) -> list[Card]:
    candidates = add_subject_labels(result.tables["candidates"], result.labels)
    checks = pd.DataFrame(
        {
            "Candidate": candidates["name"],
            "Trusted": candidates["trusted"].map({True: "yes", False: "no"}),
            "Effective sample": candidates["effective"].map("{:,.0f}".format),
            "Mean weight": candidates["mean_weight"].map("{:,.3f}".format),
            "Top weight": candidates["weight_share"].map("{:.2%}".format),
            "Top reward": candidates["top_share"].map("{:.2%}".format),
            "Rewarded": candidates["rewarded"].map("{:,}".format),
        }
    )
    caption = (
        f"Trust takes an effective sample of {MIN_EFFECTIVE_SIZE}, a mean weight near 1, no row with over "
        f"{MAX_WEIGHT_SHARE:.0%} of the weight (top weight) or {MAX_ESTIMATE_SHARE:.0%} of the estimate "
        f"(top reward), and {MIN_REWARDED} rewarded rows."
    )
    basis = pd.DataFrame(
        [fact for fact in result.source.items() if fact[0] != "Estimator"], columns=["About", "This answer"]
    )
    return [
        Card("Checks", None, checks, caption, wide=True),
        *([_build_weight_card(result)] if "weights" in result.tables else []),
        Card("What it rests on", None, basis, wide=True),
    ]


def _build_weight_card(result: Result) -> Card:
    table = result.tables["weights"]
    frame = add_line_widths(add_subject_labels(table, result.labels), "weight_share")
    chart = (
        alt.Chart(frame, height=HEIGHT)
        .mark_line(point=True, interpolate="step-after")
        .encode(
            x=alt.X(
                "weight:Q",
                scale=alt.Scale(type="log", base=2),
                axis=alt.Axis(title="A row's weight (log scale)", format=",.2~r"),
            ),
            y=alt.Y("weight_share:Q", axis=alt.Axis(title="Share of all weight, up to here", format="%")),
            color=color_by_candidate(frame, result),
            strokeWidth=LINE_WIDTH,
            tooltip=[
                alt.Tooltip("name:N", title="Candidate"),
                alt.Tooltip("weight:Q", title="Weights up to about", format=",.2~r"),
                alt.Tooltip("row_share:Q", title="Share of the log", format=".2%"),
                alt.Tooltip("weight_share:Q", title="Share of all weight", format=".1%"),
            ],
        )
    )
    caption = (
        "A weight is the candidate's probability over the logging policy's. The further right a line climbs, the fewer "
        "rows the estimate rests on."
    )
    return Card("Where the weight lies", chart, table, caption, wide=True)


def _build_estimator_cards(result: Result) -> list[Card]:
    table = select_trusted(result, result.tables["estimators"])
    if table.empty:
        note = "No estimator can be relied on for this log. The summary's download has their values."
        return [Card.from_message("Other estimators", note)]
    metric, cards = result.labels.get_format("recommended"), []
    caption = "With the usual intervals, which can be too narrow. They leave out any bias, such as a model's."
    for subject in table["subject"].unique()[:_MAX_ESTIMATOR_CHARTS]:
        rows = table[table["subject"] == subject]
        recommended = {"subject": subject, "method": "Recommended", **result.estimate(subject, "recommended")._asdict()}
        others = rows.assign(method=[result.labels.get_format(name).label for name in rows["estimator"]])
        frame = add_subject_labels(pd.concat([pd.DataFrame([recommended]), others[list(recommended)]]), result.labels)
        cards.append(
            Card(
                result.labels.get_label(subject),
                build_interval_chart(frame, metric, result, row="method"),
                rows,
                caption,
            )
        )
    return [*cards, build_glossary_card(map(result.labels.get_format, table["estimator"].unique()))]


def build_glossary_card(estimators: Iterable[MetricFormat]) -> Card:
    """A table of the label and help of each of `estimators`."""
    table = pd.DataFrame([(each.label, each.help) for each in estimators], columns=["Estimator", "What it does"])
    return Card("What the estimators are", None, table, wide=True)


def _build_tiles(result: Result) -> list[Tile]:
    best = result.tables["candidates"].iloc[0]
    subject, metric = best["subject"], result.labels.get_format("recommended")

    def build_value_tile(name: str, estimate: Estimate, help: str) -> Tile:
        return Tile(name, metric.format_value(estimate.value), metric.format_interval(estimate), help)

    logging_help = f"The policy that wrote the log, usually today's ranker. This is its {metric.label} in the log."
    logging_tile = build_value_tile(LOGGING_LABEL, result.estimate(subject, "logger"), logging_help)
    size_tile = Tile(
        "Effective sample",
        f"{max(best['effective'], best['mean_weight'] > 0):,.0f}",
        f"{MIN_EFFECTIVE_SIZE} or more needed",
        "How large an A/B test of this candidate would say as much as the log does.",
    )
    if not best["trusted"]:
        help = "Below 1, the log lacks some of what the candidate does. Above 1, a probability may be wrong."
        weight_tile = Tile("Mean weight", f"{best['mean_weight']:,.2f}", "Should be near 1", help)
        return [
            Tile("Verdict", "Cannot tell", "See the reasons above", best["reasons"]),
            logging_tile,
            size_tile,
            weight_tile,
        ]
    best_tile = build_value_tile(result.labels.get_label(subject), result.estimate(subject, "recommended"), best["why"])
    return [build_change_tile(result, subject), best_tile, logging_tile, size_tile]


def _build_breakdown_cards(result: Result) -> list[Card]:
    if breakdowns := [by for by in ("segment", "position", "day") if f"{by}s" in result.tables]:
        return [build_breakdown_card(result, by) for by in breakdowns]
    note = "Choose a column to break down by, or add a column of dates."
    return [Card.from_message("Nothing to break down by", note)]


_METHOD = r"""
Each logged reward $r$ gets the weight $w = \pi(a \mid x) / \mu(a \mid x)$: how much likelier the target policy $\pi$ (a
candidate) is than the logging policy $\mu$ to take the logged action. The estimate is the weighted mean $\sum w r /
\sum w$. Where a reward model $q$ narrows the interval, it is the model's value of the candidate plus the weighted mean
of the model's errors $r - q$. In slates and sessions the weights multiply down the list or along the session. In long
sessions that product is too noisy, and **differences-in-Q** adds up what each choice, and each pair of choices, does to
the rest of its session.

**The interval** is a score interval, like Wilson's: it allows for rare rewards and heavy weights that the log happened
not to see, and widens for heavy-tailed rewards. Rows of one user count as one cluster. Uplifts and differences are
paired, on the same rows.

**An estimate is trusted** when the log is worth at least 100 rows of the candidate's own, its weights average 1, no
row holds over 5% of the weight or 40% of the estimate, 10 rows have a reward, and the candidate keeps to actions that
the log holds. The logging policy's probabilities must also fit the log within days and within actions.

**A candidate is better** when its uplift's lower bound is above 0 and it harms no guardrail. Among $m$ candidates that
bound is at the level $2.5\% / m$, so that picking the best of many does not make a false winner. For a reward to keep
low, the upper bound must be below 0.
"""

VIEW = View(
    "Which candidate would do better than what runs today?",
    _build_tiles,
    (
        Section("Answer", build_answer_cards),
        Section("Breakdown", _build_breakdown_cards),
        Section("Can it be trusted?", _build_overlap_cards),
        Section("Other estimators", _build_estimator_cards),
    ),
    _METHOD,
)
