"""The view of the screening study."""

from typing import cast

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.forest import MULTIPLICITY_CAPTION, build_forest_plot, select_top_candidates
from slatelab.dashboard.charts.marks import build_band_layers, build_curve_chart, build_dot_plot, build_reference_line
from slatelab.dashboard.charts.style import (
    GRAY,
    GREEN,
    HEIGHT,
    LOG_SCALE,
    SHORT_HEIGHT,
    assign_colors,
    build_estimate_tooltips,
    build_metric_axis,
)
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.labels import SHARE_FORMAT
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.screening_study import format_days, get_recommended_row, get_table_value
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.screening import (
    EXPLORATION_RATES,
    LOG_SIZES,
    MIN_GAIN_SHARE,
    MIN_RELIABLE_RATE,
    run_exploration_grid,
    run_log_size_grid,
)
from slatelab.engine.text import format_count, format_points
from slatelab.scenarios.screening import ScreeningScenario

_METHOD = r"""
Each funnel has new visitors and items, whose true click rates are known. Steps 1 to 3 are the code that runs on your
own log.

1. **Train.** Today's ranker writes a log. On one part of it, each candidate learns a softmax policy by off-policy
   policy gradient, with its own features, objective, penalty and cap on the importance weights.
2. **Screen.** On the other part, each is scored by the doubly robust estimate. Those that the log cannot judge, and
   those that show no gain, are set aside. The rest are ranked by the lower end of their uplift's 95% interval,
   and one that nearly always chooses like a better one is merged with it.
3. **Plan.** Each arm gets $n = (c + z_\text{power})^2 (v_0 + v_1) / \delta^2$ users, where $\delta$ is the uplift to
   detect, $v$ is the variance of a click, and $c$ is the critical value of a test with that many arms that is read
   every day.
4. **Test and ship.** The arm with the most clicks ships if it beats the control significantly. Otherwise today's ranker
   stays.

The other shortlists take the top of the same candidates by **IPS** (importance weights alone), by the **direct
method** (the reward model alone) and by **chance**. Tastes here are close to linear, like the reward model, which
flatters the direct method: on your own log nothing tells you when it is wrong.
"""

_SIZE_RULE = (
    f"Recommended is the shortest list that holds the best idea in {MIN_RELIABLE_RATE:.0%} of tries or, if none does, "
    f"{MIN_GAIN_SHARE:.0%} of the gain that the longest holds."
)
_ESTIMATE_CAPTIONS = {
    "dr": "Near the line means right. Errors are shared, so the order is better than any one estimate.",
    "ips": "The logged clicks, reweighted: right on average, and noisy.",
    "dm": "Steady, but off the line wherever the reward model is wrong.",
}


def _build_tiles(result: Result) -> list[Tile]:
    gain, regret = (result.estimate("dr", name).value for name in ("gain", "regret"))
    gain_tile = Tile(
        "Click rate gained",
        format_points(gain),
        f"of {format_points(gain + regret)} on offer",
        f"{result.labels.get_format('gain').help} This is for the shortlist in your settings.",
    )
    if (row := get_recommended_row(result)) is None:
        false_calls = result.labels.get_format("false_call_rate")
        rate = false_calls.format_value(result.estimate("dr", "false_call_rate").value)
        return [
            Tile("Recommended shortlist", "None"),
            gain_tile,
            Tile(false_calls.label, rate, "of tries", false_calls.help),
        ]
    scenario, found = cast(ScreeningScenario, result.scenario), result.labels.get_format("best_found_rate")
    rate_interval = found.format_interval(Estimate(row["best_found_rate"], row["low"], row["high"]))
    all_days = format_days(get_table_value(result, "testing_everything", "test_users") / scenario.traffic)
    # A short test is no saving if it lacks the best idea.
    is_saving = row["best_found_rate"] >= MIN_RELIABLE_RATE
    return [
        Tile("Recommended shortlist", format_count(int(row["size"]), "idea"), f"of {scenario.candidates}", _SIZE_RULE),
        Tile(found.label, f"{found.format_value(row['best_found_rate'])} of tries", rate_interval, found.help),
        Tile(
            "Live test",
            format_days(row["days"]),
            f"all ideas: {all_days}" if is_saving else f"misses the best in {1 - row['best_found_rate']:.0%}",
            f"At {scenario.traffic:,} users a day, on average over the tries that send a candidate to a test.",
        ),
        gain_tile,
    ]


def _build_size_card(result: Result) -> Card:
    sizes, metric = result.tables["shortlist_sizes"], result.labels.get_format("best_found_rate")
    frame = sizes.rename(columns={"best_found_rate": "value"}).assign(line_width=2)
    axis = alt.Axis(title="Ideas on the shortlist", values=sizes["size"].tolist(), format="d", labelOverlap=True)
    base = alt.Chart(frame).encode(
        x=alt.X("size:Q", axis=axis, scale=alt.Scale(zero=False, nice=False, padding=12)),
        color=alt.value(assign_colors(["dr"])["dr"]),
    )
    tooltips = [
        alt.Tooltip("size:Q", title="Shortlist"),
        *build_estimate_tooltips(metric.label, metric.format),
        alt.Tooltip("days:Q", title="Days of testing", format=",.1f"),
    ]
    layers = build_band_layers(
        base, tooltips, axis=build_metric_axis(metric, tickCount=5), scale=alt.Scale(domain=[0, 1])
    )
    layers.append(build_reference_line("y", MIN_RELIABLE_RATE, "Reliable from", metric.format))
    caption = f"{_SIZE_RULE} The band is a 95% interval."
    return Card("How often each size holds the best idea", alt.LayerChart(layer=layers, height=HEIGHT), sizes, caption)


def _build_duration_card(result: Result) -> Card:
    sizes = result.tables["shortlist_sizes"]
    frame = sizes[["size", "days"]].assign(is_recommended=sizes["size"] == result.findings.recommended_size)
    bars: alt.Chart = alt.Chart(frame, height=HEIGHT).mark_bar()
    bars = bars.encode(
        x=alt.X("size:O", axis=alt.Axis(title="Ideas on the shortlist", labelAngle=0, labelOverlap=True)),
        y=alt.Y("days:Q", axis=alt.Axis(title="Days of live testing", tickCount=5)),
        color=alt.Color("is_recommended:N", scale=alt.Scale(domain=[True, False], range=[GREEN, GRAY]), legend=None),
        tooltip=[alt.Tooltip("size:O", title="Shortlist"), alt.Tooltip("days:Q", title="Days", format=",.1f")],
    )
    return Card(
        "What each size costs", bars, sizes, "Each idea takes an arm of the test. The recommended size is green."
    )


def _build_size_cards(result: Result) -> list[Card]:
    shown = select_top_candidates(result.tables["first_funnel"])
    example = Card(
        f"One screen: {len(shown)} of {len(result.tables['first_funnel'])} candidates",
        build_forest_plot(shown, "Change in click rate", ".2%"),
        result.tables["first_funnel"],
        "Stars mark the shortlist, and the dashed line is today's ranker. The grey ticks are the truth, which only a "
        f"simulation can know. {MULTIPLICITY_CAPTION}",
        wide=True,
    )
    return [_build_size_card(result), _build_duration_card(result), example]


def _build_zero_based_plot(result: Result, metric: str, min_upper_limit: float = 0.001) -> alt.LayerChart:
    limits = result.select_rows(metric)[["value", "low", "high"]]
    return build_dot_plot(
        result, metric, (min(0, limits.min().min()), max(min_upper_limit, limits.max().max()))
    ).properties(height=SHORT_HEIGHT)


def _build_method_cards(result: Result) -> list[Card]:
    test_all_regret = get_table_value(result, "testing_everything", "regret")
    return [
        Card(
            "How often the shortlist holds the best idea",
            _build_zero_based_plot(result, "best_found_rate", 1),
            result.select_rows("best_found_rate"),
            "Or one within 1% of it. Lines are 95% intervals. Slatelab screens by doubly robust: the direct method "
            "does well here, where its model is nearly right, but on a real log nothing says when that model is wrong.",
        ),
        Card(
            "Click rate left behind by what ships",
            _build_zero_based_plot(result, "regret"),
            result.select_rows("regret"),
            f"Testing every idea live leaves {format_points(test_all_regret)} behind. After the screen, something "
            f"worse than today's ranker ships in {SHARE_FORMAT.format_estimate(result.estimate('dr', 'worse_rate'))} "
            "of tries.",
        ),
    ]


def _build_estimate_cards(result: Result) -> list[Card]:
    candidates = result.tables["first_funnel"]
    values = candidates[["truth", *_ESTIMATE_CAPTIONS]].to_numpy()
    scale = alt.Scale(domain=[values.min(), values.max()], nice=False, padding=10)
    truth = alt.X("truth:Q", scale=scale).axis(title="True click rate", format="~%", tickCount=5)
    line = alt.Chart(pd.DataFrame({"truth": [values.min(), values.max()]})).mark_line(color=GRAY, strokeDash=[5, 4])

    def build_scatter_card(method: str, color: str) -> Card:
        frame = candidates[["name", "truth", method]].rename(columns={method: "estimate"})
        marks = alt.Chart(frame).mark_circle(size=45, color=color, opacity=0.75)
        marks = marks.encode(
            x=truth,
            y=alt.Y("estimate:Q", scale=scale).axis(title="Estimated click rate", format="~%", tickCount=5),
            tooltip=[
                alt.Tooltip("name:N", title="Candidate"),
                alt.Tooltip("truth:Q", title="True", format=".2%"),
                alt.Tooltip("estimate:Q", title="Estimated", format=".2%"),
            ],
        )
        chart = alt.LayerChart(layer=[marks, line.encode(x=alt.X("truth:Q"), y=alt.Y("truth:Q"))], height=HEIGHT)
        return Card(f"{result.labels.get_label(method)}, in one screen", chart, frame, _ESTIMATE_CAPTIONS[method])

    order = Card(
        "How well each method orders the ideas",
        _build_zero_based_plot(result, "rank_correlation", 1).properties(height=HEIGHT),
        result.select_rows("rank_correlation"),
        "Over all tries: 1 is the true order, and 0 tells nothing.",
    )
    return [
        *(build_scatter_card(method, color) for method, color in assign_colors(_ESTIMATE_CAPTIONS).items()),
        order,
    ]


def _build_grid_cards(result: Result, name: str, title: str, format: str, values: tuple[float, ...]) -> list[Card]:
    x = alt.X(f"{name}:Q", scale=LOG_SCALE).axis(title=f"{title} (log scale)", format=format, values=list(values))
    tooltip = alt.Tooltip(f"{name}:Q", title=title, format=format)
    captions = {
        "best_found_rate": "Doubly robust shortlists nothing when the log cannot judge. The others never check.",
        "regret": "Against the best idea that was trained: with a thin log that is a poorer one too.",
    }
    return [
        Card(
            result.labels.get_format(metric).label,
            build_curve_chart(result, metric, x, tooltip),
            result.select_rows(metric),
            caption,
        )
        for metric, caption in captions.items()
    ]


VIEW = View(
    "Which of a hundred ideas deserve an A/B test?",
    _build_tiles,
    (
        Section("Shortlist size", _build_size_cards),
        Section("Methods", _build_method_cards),
        Section("Estimated and true", _build_estimate_cards),
        Section(
            "Exploration",
            lambda result: _build_grid_cards(result, "exploration", "Exploration", "~%", EXPLORATION_RATES),
            run_exploration_grid,
            relative_cost=len(EXPLORATION_RATES),
            tab="Other logs",
        ),
        Section(
            "Log size",
            lambda result: _build_grid_cards(result, "log_size", "Rows in the log", ",d", LOG_SIZES),
            run_log_size_grid,
            relative_cost=4,
            tab="Other logs",
        ),
    ),
    _METHOD,
)
