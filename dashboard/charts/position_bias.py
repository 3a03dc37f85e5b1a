"""The chart of examination by position, which `evaluate` and `screen` share."""

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.marks import build_band_layers
from slatelab.dashboard.charts.style import BLUE, GRAY, HEIGHT, build_estimate_tooltips, color_by_label
from slatelab.dashboard.charts.view import Card
from slatelab.engine.core.result import Result

_EXAMINATION, _CLICK_RATE = "Examination (position bias)", "Raw click rate"


def build_position_bias_card(result: Result) -> Card:
    """From the table `position_bias` of `result`."""
    table = result.tables["position_bias"]
    curves = [
        table[["position", "low", "high"]].assign(value=table["examination"], name=_EXAMINATION),
        table[["position"]].assign(value=table["relative_click_rate"], name=_CLICK_RATE),
    ]
    frame = pd.concat(curves).dropna(subset="value").assign(line_width=2)
    colors = {name: color for name, color in ((_EXAMINATION, BLUE), (_CLICK_RATE, GRAY)) if name in set(frame["name"])}
    axis = alt.Axis(title="Position", format="~f", values=table["position"].tolist(), labelOverlap=True)
    base = alt.Chart(frame).encode(
        x=alt.X("position:Q", axis=axis, scale=alt.Scale(zero=False, nice=False, padding=12)),
        color=color_by_label("name", colors),
    )
    tooltips = [alt.Tooltip("name:N", title="Curve"), alt.Tooltip("position:Q", title="Position")]
    layers = build_band_layers(
        base,
        [*tooltips, *build_estimate_tooltips("Of the top position's", ".0%")],
        axis=alt.Axis(title="Relative to the top position", format="%"),
    )
    caption = (
        "The click rate mixes position with relevance, because better items come first. The band is a 95% interval."
        if _EXAMINATION in colors
        else "Nothing in this log says how much of this fall is due to position, and how much to relevance."
    )
    return Card(
        "Examination and click rate by position", alt.LayerChart(layer=layers, height=HEIGHT), table, caption, wide=True
    )
