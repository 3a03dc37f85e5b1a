"""The text of the screening study and of its grids."""

import math
from typing import cast

import pandas as pd

from slatelab.engine.core.labels import RATE_FORMAT, SHARE_FORMAT, Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.reporter import Reporter
from slatelab.engine.studies.screening import MIN_RELIABLE_RATE, ScreeningFindings
from slatelab.engine.studies.screening_trial import TEST_ALL
from slatelab.engine.text import format_count, format_percent, format_points
from slatelab.scenarios.screening import ScreeningScenario

_FAILURE_RATE = 0.5  # Of `best_found_rate`.

_LABELS = Labels(
    {"dr": "Doubly robust", "ips": "IPS", "dm": "Direct method", "random": "Chance", TEST_ALL: "Test everything"},
    {
        "best_found_rate": MetricFormat(
            "Best idea shortlisted",
            "How often the shortlist holds a candidate whose true click rate is within 1% of the best candidate's.",
            ".0%",
        ),
        "regret": MetricFormat(
            "Click rate left behind (points)",
            "Regret: the best true click rate on offer, today's included, less that of what ships.",
            scale=100,
        ),
        "rank_correlation": MetricFormat(
            "Rank correlation",
            "How well the offline order matches the true one (Spearman): 1 is perfect, and 0 tells nothing.",
        ),
        "gain": MetricFormat(
            "Click rate gained (points)", "The true click rate of what ships, less today's.", scale=100
        ),
        "worse_rate": MetricFormat(
            "Ships something worse", "How often what ships is worse than today's ranker.", ".0%"
        ),
        "test_users": MetricFormat("Users in the live test", "Over all its arms, the control included.", ",.0f"),
        "traffic_saved": MetricFormat(
            "Live traffic saved",
            "Against a test with an arm for every candidate, at the same power. A screen that discards the best idea "
            "counts as saving nothing.",
            ".0%",
        ),
        "false_call_rate": MetricFormat(
            "False calls", "How often the screen calls any candidate better than today's ranker that is not.", ".0%"
        ),
    },
)


def is_reliable(result: Result) -> bool:
    """Whether the screen of `result` keeps the best candidate often enough for its smaller test to be a saving."""
    return result.estimate("dr", "best_found_rate").value >= MIN_RELIABLE_RATE


def get_table_value(result: Result, table: str, metric: str) -> float:
    """The value of `metric` in the `table` "worlds" or "testing_everything" of `result`."""
    return float(result.tables[table].set_index("metric")["value"][metric])


def format_days(days: float) -> str:
    """`days` rounded up to whole days."""
    if 3 * 365 < days < math.inf:
        return "over 3 years"
    if math.isinf(days):
        return "too few users"
    return "undefined" if math.isnan(days) else "1 day" if days <= 1 else f"{math.ceil(days):,} days"


def _build_tables(result: Result[ScreeningFindings]) -> dict[str, pd.DataFrame]:
    table = result.tables["first_funnel"].copy()
    recipes = [result.findings.hyperparameters[name].format_recipe() for name in table["name"]]
    table.insert(list(table).index("true_uplift"), "recipe", recipes)
    return {"first_funnel": table}


def get_recommended_row(result: Result[ScreeningFindings]) -> pd.Series[float] | None:
    """The row of the table `shortlist_sizes` for the recommended size, if any shortlist is worth its test."""
    size = result.findings.recommended_size
    return result.tables["shortlist_sizes"].iloc[size - 1] if size and _has_gain(result) else None


def _has_gain(result: Result) -> bool:
    return get_table_value(result, "worlds", "best") > get_table_value(result, "worlds", "today")


def _build_headline(result: Result[ScreeningFindings]) -> str:
    if not _has_gain(result):
        best, today = (RATE_FORMAT.format_value(get_table_value(result, "worlds", each)) for each in ("best", "today"))
        return f"There is little to find: the best idea averages a click rate of {best}, and today's ranker {today}."
    if (row := get_recommended_row(result)) is None:
        return "The screen finds nothing to test in this log: it cannot judge the ideas, or sees no gain."
    shortlist = f"{row['size']:.0f} of the {format_count(cast(ScreeningScenario, result.scenario).candidates, 'idea')}"
    rate = SHARE_FORMAT.format_value(row["best_found_rate"])
    if row["best_found_rate"] >= MIN_RELIABLE_RATE:
        return (
            f"Shortlist {shortlist}: that holds the best one in {rate} of tries, and its live test takes "
            f"{format_days(row['days'])}."
        )
    conclusion = "fails" if row["best_found_rate"] < _FAILURE_RATE else "is not reliable"
    max_rate = SHARE_FORMAT.format_value(result.tables["shortlist_sizes"]["best_found_rate"].max())
    return (
        f"The screen {conclusion} on this log: even the longest shortlist holds the best idea in {max_rate} of tries, "
        f"so test at most {shortlist}."
    )


def _build_details(result: Result[ScreeningFindings]) -> list[str]:
    scenario, format_share = cast(ScreeningScenario, result.scenario), SHARE_FORMAT.format_value
    if get_recommended_row(result) is None:
        false_calls = SHARE_FORMAT.format_estimate(result.estimate("dr", "false_call_rate"))
        return [f"The screen wrongly calls an idea better in {false_calls} of tries."]
    rate, random_rate = (result.estimate(method, "best_found_rate") for method in ("dr", "random"))
    finding = (
        f"For comparison, the size that is set now, {min(scenario.shortlist, scenario.candidates)}, holds the best "
        f"idea or one within 1% of it in {format_share(rate.value)} of tries, against "
        f"{format_share(random_rate.value)} by chance."
    )
    if not is_reliable(result):
        gain, full_gain = result.estimate("dr", "gain").value, get_table_value(result, "testing_everything", "gain")
        gains = f"{format_points(gain)} of click rate; testing every idea gains {format_points(full_gain)}"
        return [finding, f"What ships from it gains {gains}."]
    saved = result.estimate("dr", "traffic_saved").value
    return [
        finding,
        f"That size saves {format_share(saved)} of the live traffic of testing them all." * (saved > 0.005),
    ]


def _build_grid_headline(result: Result) -> str:
    def format_point(point: Result) -> str:
        scenario = cast(ScreeningScenario, point.scenario)
        if "exploration" in result.summary:
            return f"{format_percent(scenario.exploration)} exploration"
        return f"{scenario.log_size:,} rows"

    threshold = SHARE_FORMAT.format_value(MIN_RELIABLE_RATE)
    condition = f"the doubly robust shortlist holds the best idea in {threshold} or more of tries"
    if reliable := list(filter(is_reliable, result.points)):
        return f"Of the values tried, it takes {format_point(reliable[0])} before {condition}."
    return f"Up to {format_point(result.points[-1])}, there is no point at which {condition}."


REPORTER = Reporter(lambda result: _LABELS, _build_headline, _build_tables, build_details=_build_details)
GRID_REPORTER = Reporter(lambda result: _LABELS, _build_grid_headline)
