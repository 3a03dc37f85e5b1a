"""The section that follows one simulated user through a session under each policy."""

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.session_cards import (
    build_line_chart,
    color_by_bait_share,
    get_share_title,
    get_value_format,
)
from slatelab.dashboard.charts.style import (
    add_subject_labels,
)
from slatelab.dashboard.charts.view import Card, Section
from slatelab.engine.core.result import Result


def list_trajectory_users(result: Result) -> list[int]:
    """The traced users of `result`, longest session first, since those show the most."""
    max_length = result.tables["racers"].groupby("user")["length"].max()
    return [int(user) for user in max_length.sort_values(ascending=False, kind="stable").index]


def build_trajectory_cards(result: Result, user: int | None = None) -> list[Card]:
    """The session of one traced `user` under each policy of `result`. By default the user with the longest."""
    user = user or list_trajectory_users(result)[0]
    steps = result.tables["race"].query("user == @user").drop(columns="user")
    outcomes = Card(f"How user {user} fared", None, _tabulate_user_outcomes(result, user), wide=True)
    if steps.empty:
        return [outcomes]
    patience = build_line_chart(result, steps, "step", "patience", "Patience", ".2f", domain=[0, 1])
    value = build_line_chart(result, steps, "step", "value_so_far", "Value so far", get_value_format(result))
    caption = "A dot is a click. A row ends where the user leaves."
    return [
        Card(f"What user {user} was served", _build_served_chart(result, steps), steps, caption, wide=True),
        Card("Their patience", patience, steps[["subject", "step", "patience"]], "After each step."),
        Card("Their value so far", value, steps[["subject", "step", "value_so_far"]], "Not discounted."),
        outcomes,
    ]


def _build_served_chart(result: Result, steps: pd.DataFrame) -> alt.LayerChart:
    frame = add_subject_labels(steps[["subject", "step", "bait", "clicks"]], result.labels)
    base = alt.Chart(frame).encode(
        x=alt.X("step:O", title="Step", axis=alt.Axis(labelAngle=0, labelOverlap=True)),
        y=alt.Y("name:N", sort=list(frame["name"].unique()), title=None, axis=alt.Axis(labelLimit=200)),
        tooltip=[
            alt.Tooltip("name:N", title="Policy"),
            alt.Tooltip("step:O", title="Step"),
            alt.Tooltip("bait:Q", title=get_share_title(result), format=".0%"),
            alt.Tooltip("clicks:Q", title="Clicks"),
        ],
    )
    cells = base.mark_bar(cornerRadius=3).encode(
        color=color_by_bait_share(f"{get_share_title(result)} in what was shown")
    )
    size = alt.ExprRef(f"min(50, pow(0.6 * width / {frame['step'].max()}, 2))")
    clicks = base.mark_circle(color="white", stroke="#333", strokeWidth=0.6, opacity=1, size=size)
    height = 130 + 36 * frame["name"].nunique()
    return alt.LayerChart(layer=[cells, clicks.transform_filter(alt.datum.clicks > 0)], height=height)


def _tabulate_user_outcomes(result: Result, user: int) -> pd.DataFrame:
    rows = add_subject_labels(result.tables["racers"].query("user == @user"), result.labels)
    metric = result.labels.get_format("return")
    columns = {
        "Policy": rows["name"],
        "Clicks": rows["clicks"].map("{:,.0f}".format),
        "Value": rows["value"].map(metric.format_value),
        metric.label: rows["return"].map(metric.format_value),
        "Steps": rows["length"].map("{:,.0f}".format),
        "Churned": rows["churned"].map({True: "Yes", False: "No"}),
    }
    return pd.DataFrame(columns).reset_index(drop=True)


TRAJECTORY_SECTION = Section("One user", build_trajectory_cards)
