"""The section on the trained session policy: its learning curve and what it serves."""

import math

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.session_cards import (
    build_line_chart,
    color_by_bait_share,
    get_share_title,
)
from slatelab.dashboard.charts.style import (
    GRAY,
    HEIGHT,
    PINK,
    color_by_label,
)
from slatelab.dashboard.charts.view import Card, Section
from slatelab.engine.core.result import Result

_MAX_MAP_COLUMNS = 100
_MAX_VARIANCE_POINTS = 500


def build_training_cards(result: Result) -> list[Card]:
    """The learning curve in `result`, and what the trained and optimal policies serve in each state."""
    maps = [_build_policy_map_card(result, subject) for subject in result.tables["served"]["subject"].unique()]
    return [_build_learning_curve_card(result, wide=len(maps) != 1), *maps]


def build_gradient_variance_card(result: Result) -> Card:
    """The variance of the policy gradient in `result`, by round, with and without the baseline."""
    table = result.tables["gradient_variance"]
    names = {"with_baseline": "With the baseline", "without_baseline": "Without"}
    subsampled = table.iloc[:: math.ceil(len(table) / _MAX_VARIANCE_POINTS)].rename(columns=names)
    frame = subsampled.melt("round", var_name="kind", value_name="variance")
    frame = frame[frame["variance"] > 1e-6 * frame["variance"].median()]  # A log scale cannot show a variance of 0.
    chart = alt.Chart(frame, height=HEIGHT, mark="line").encode(
        x=alt.X("round:Q", title="Training round"),
        y=alt.Y("variance:Q", title="Variance (log scale)", scale=alt.Scale(type="log"), axis=alt.Axis(format="~g")),
        color=color_by_label("kind", dict(zip(names.values(), (PINK, GRAY), strict=True))),
        tooltip=[
            alt.Tooltip("kind:N", title="Gradient"),
            alt.Tooltip("round:Q", title="Round"),
            alt.Tooltip("variance:Q", title="Variance", format=".3g"),
        ],
    )
    caption = "How much one session's gradient varies, summed over the weights. Ten times less needs ten times fewer "
    caption += "sessions. The baseline is what a session was expected to earn, and taking it off adds no bias."
    return Card("Noise in the gradient", chart, table, caption, wide=True)


def _build_learning_curve_card(result: Result, wide: bool) -> Card:
    table, metric = result.tables["learning"], result.labels.get_format(result.primary_metric)
    chart = build_line_chart(result, table, "round", "value", metric.label, metric.format, "Training round", zero=False)
    caption = "The policy as it would ship, checked on one fixed set of users. The best check is kept, and all other "
    return Card("Learning curve", chart, table, caption + "figures come from fresh users.", wide)


def _build_policy_map_card(result: Result, subject: str) -> Card:
    table = result.tables["served"].query("subject == @subject").drop(columns="subject")
    width = math.ceil(table["step"].max() / _MAX_MAP_COLUMNS)
    cells: pd.DataFrame = table[(table["step"] - 1) % width == 0]
    frame = cells.assign(
        left=cells["step"] - 0.5,
        right=cells["step"] + width - 0.5,
        bottom=(cells["patience"] - 0.025).clip(lower=0),
        top=(cells["patience"] + 0.025).clip(upper=1),
    )
    chart = alt.Chart(frame, height=HEIGHT, mark="rect").encode(
        x=alt.X("left:Q", title="Step", scale=alt.Scale(nice=False, zero=False), axis=alt.Axis(tickMinStep=1)),
        x2=alt.X2("right:Q"),
        y=alt.Y("bottom:Q", title="Patience", scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(grid=False)),
        y2=alt.Y2("top:Q"),
        color=color_by_bait_share(get_share_title(result)),
        tooltip=[
            alt.Tooltip("step:Q", title="Step"),
            alt.Tooltip("patience:Q", title="Patience", format=".2f"),
            alt.Tooltip("bait:Q", title=get_share_title(result), format=".0%"),
        ],
    )
    if subject != "trained":
        return Card("What the optimal policy serves", chart, table, "Solved exactly.")
    caption = "Blank where it hardly ever finds itself."
    if not getattr(result.scenario, "reads_patience", True):
        caption += " Patience is the policy's own guess, from what the user was shown."
    return Card("What the trained policy serves", chart, table, caption)


TRAINING_SECTION = Section(
    "Training",
    lambda result: [*build_training_cards(result), build_gradient_variance_card(result)],
    applies_to=lambda scenario: "trained" in scenario.policies,
)
