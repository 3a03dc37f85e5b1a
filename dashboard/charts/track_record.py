"""The chart of predicted against measured uplift, across saved read-outs of A/B tests."""

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.style import BLUE, GRAY, ORANGE, TALL_HEIGHT, build_number_tooltips, color_by_label
from slatelab.dashboard.charts.view import Card
from slatelab.engine.whatif.track_record import TestedPrediction

_TITLES = {"predicted": "Predicted offline", "measured": "Measured in the test"}
_AGREEMENT_COLORS = {"Held": BLUE, "Differs by more than chance": ORANGE}
_CAPTION = (
    "One dot per arm, with both 95% intervals. On the dashed line, the test measured what was predicted. Each "
    "prediction counts once, in its latest read-out, and untrusted tests are left out."
)


def build_track_record_card(tested: list[TestedPrediction]) -> Card:
    """The card for `tested`, which is not empty."""
    held, differs = _AGREEMENT_COLORS
    number_columns = [f"{name}{suffix}" for name in _TITLES for suffix in ("", "_low", "_high")]
    frame = pd.DataFrame(
        [
            (each.test, each.arm, held if each.is_consistent else differs, *each.predicted, *each.measured)
            for each in tested
        ],
        columns=["test", "arm", "agreement", *number_columns],
    )
    numbers = frame[number_columns].to_numpy()
    diagonal = pd.DataFrame(dict.fromkeys(_TITLES, (min(numbers.min(), 0), max(numbers.max(), 0))))
    scale, axis = alt.Scale(nice=False, padding=12), alt.Axis(format="+~%", tickCount=6)
    x = alt.X("predicted:Q", title=f"{_TITLES['predicted']} (relative uplift)", scale=scale, axis=axis)
    y = alt.Y("measured:Q", title=_TITLES["measured"], scale=scale, axis=axis)
    tooltips = [alt.Tooltip("test:N", title="Test"), alt.Tooltip("arm:N", title="Arm")]
    arms = alt.Chart(frame).encode(
        x=x,
        y=y,
        color=color_by_label("agreement", _AGREEMENT_COLORS),
        tooltip=[*tooltips, *build_number_tooltips(_TITLES, "+.1%")],
    )
    layers = [
        alt.Chart(diagonal).mark_line(color=GRAY, strokeDash=[4, 4]).encode(x=x, y=y),
        arms.mark_rule(opacity=0.6, strokeWidth=2).encode(x=alt.X("predicted_low:Q"), x2=alt.X2("predicted_high:Q")),
        arms.mark_rule(opacity=0.6, strokeWidth=2).encode(y=alt.Y("measured_low:Q"), y2=alt.Y2("measured_high:Q")),
        arms.mark_point(filled=True, size=110, opacity=1),
    ]
    return Card("Predicted against measured", alt.LayerChart(layer=layers, height=TALL_HEIGHT), frame, _CAPTION, True)
