"""The off-policy study's tab on rankers that sort by a score."""

import altair as alt

from slatelab.dashboard.charts.marks import build_curve_chart
from slatelab.dashboard.charts.style import LOG_SCALE
from slatelab.dashboard.charts.view import Card
from slatelab.engine.core.result import Result
from slatelab.engine.studies.ope.rankings import SHUFFLED_SHARES

# By metric: the card's title, the axis's title and the caption.
_CARDS = {
    "bias": (
        "Bias against exploration",
        "Bias (clicks a slate)",
        "Taking the click rate for position bias credits the position with the relevance of the items shown there.",
    ),
    "variance": (
        "Variance against exploration",
        "Variance (clicks², log scale)",
        "Near ties in today's score show position bias for free. IPS needs the candidate's own order to come up.",
    ),
    "coverage": ("Coverage against exploration", "", "The share of logs whose 95% interval holds the true value."),
    "rmse": ("Error against exploration", "Typical error (clicks, log scale)", "Bias and variance together."),
}


def build_ranking_cards(result: Result) -> list[Card]:
    """Accuracy against the share of shuffled requests, from the `result` of `run_ranking_experiment`."""
    x = alt.X("exploration:Q", scale=LOG_SCALE).axis(
        title="Requests shuffled (log scale)", format="~%", values=list(SHUFFLED_SHARES)
    )
    tooltip = alt.Tooltip("exploration:Q", title="Requests shuffled", format=".0%")
    return [
        Card(title, build_curve_chart(result, metric, x, tooltip, y_title), result.select_rows(metric), caption)
        for metric, (title, y_title, caption) in _CARDS.items()
    ]
