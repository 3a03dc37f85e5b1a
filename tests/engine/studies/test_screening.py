import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.dashboard.charts.screening_study import VIEW
from slatelab.engine import run
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.reporting.sampling import describe_draft
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.screening import recommend_shortlist_size, run_exploration_grid, run_log_size_grid
from slatelab.engine.studies.screening_trial import TEST_ALL, Selection, Trial
from slatelab.scenarios import load


def get_value(result, subject, metric):
    return result.estimate(subject, metric).value


@pytest.mark.parametrize("runs", [10, pytest.param(400, marks=pytest.mark.long)])
def test_default_shortlist_holds_the_best_candidate_far_more_often_than_random(runs):
    result = run(load("screening", runs=runs), workers=0)
    best_rate = get_value(result, "dr", "best_found_rate")
    assert best_rate >= 0.9 and best_rate >= 3 * get_value(result, "random", "best_found_rate")
    assert get_value(result, "dr", "regret") < get_value(result, "random", "regret") / 3
    assert (
        get_value(result, "dr", "rank_correlation") > 0.9 > 0.15 > abs(get_value(result, "random", "rank_correlation"))
    )
    assert best_rate * (1 - 6 / 101) < get_value(result, "dr", "traffic_saved") < best_rate
    sizes, size = result.tables["shortlist_sizes"].set_index("size"), result.findings.recommended_size
    assert sizes["best_found_rate"][5] == pytest.approx(best_rate)
    assert sizes["test_users"][5] == pytest.approx(get_value(result, "dr", "test_users"))
    assert list(sizes["best_found_rate"] >= 0.9) == list(sizes.index >= size)
    assert result.headline.startswith(f"Shortlist {size} of the 100 ideas")
    logging_value, best = result.tables["worlds"]["value"][:2]
    assert 0.3 < logging_value < best < 0.45
    true_values = result.tables["first_funnel"]["truth"]
    assert true_values.nunique() == 100 and true_values.min() < logging_value


@pytest.mark.parametrize("runs", [40, pytest.param(2000, marks=pytest.mark.long)])
def test_equal_policies_give_few_false_winners_and_no_regret(runs):
    result = run(load("screening", spread=0, candidates=20, log_size=8000, runs=runs), workers=0)
    assert get_value(result, "dr", "false_call_rate") <= 0.05
    assert get_value(result, "dr", "worse_rate") == get_value(result, "dr", "regret") == 0


def test_first_answer_trains_the_first_candidates_and_says_so():
    scenario = load("screening")
    draft = scenario.create_draft(0.08)
    assert draft.total_seconds < 0.15
    assert "4 of 40 simulated funnels and 10 of 100 candidates" in describe_draft(draft, scenario)
    few, more = (run(draft.replace(candidates=count, runs=1), workers=0) for count in (10, 12))
    true_values = [each.tables["first_funnel"].set_index("name")["truth"] for each in (few, more)]
    assert true_values[0].to_numpy() == pytest.approx(true_values[1][true_values[0].index].to_numpy(), abs=1e-4)


def test_nothing_is_shortlisted_without_exploration():
    result = run(load("screening", exploration=0, candidates=10, log_size=5000, runs=3), workers=0)
    assert get_value(result, "dr", "test_users") == get_value(result, "dr", "gain") == 0
    assert not result.tables["first_funnel"]["shortlisted"].any()


def test_failed_screen_reports_its_loss_and_no_saving():
    result = run(load("screening", log_size=2000, runs=6), workers=0)
    assert get_value(result, "dr", "test_users") > 0
    assert get_value(result, "dr", "best_found_rate") == get_value(result, "dr", "traffic_saved") == 0
    assert result.headline == (
        "The screen fails on this log: even the longest shortlist holds the best idea in 0% of tries, so test at most "
        "1 of the 100 ideas."
    )
    assert (
        result.details[-1] == "What ships from it gains 0.28 points of click rate; testing every idea gains 4.6 points."
    )
    assert VIEW.build_tiles(result)[2].note == "misses the best in 100%"


@pytest.mark.parametrize(
    ("shortlist", "logging_value", "user_count", "expected"),
    [([2], 0.3, 250, 0.75), ([0, 1], 0.3, 400, 0), ([], 0.3, 0, 0), ([], 0.5, 0, 1)],
    ids=["best shortlisted", "best discarded", "empty shortlist", "no candidate beats today"],
)
def test_traffic_is_saved_only_if_no_better_candidate_is_discarded(shortlist, logging_value, user_count, expected):
    true_values = np.array([0.2, 0.35, 0.4])
    selections = {
        "dr": Selection(true_values, shortlist, user_count, logging_value),
        TEST_ALL: Selection(true_values, [0, 1, 2], 1000, logging_value),
    }
    assert Trial([], true_values, logging_value, selections).traffic_saved == expected


@pytest.mark.parametrize(
    ("rates", "gains", "expected"),
    [([0.5, 0.9, 1], [3, 3, 3], 2), ([0.2, 0.3, 0.8], [1, 1.95, 2], 2), ([0, 0, 0], [0, 0, 0], None)],
    ids=["first reliable size", "none is reliable", "no gain"],
)
def test_recommended_size_is_the_smallest_that_holds_the_best_or_its_gain(rates, gains, expected):
    sizes = pd.DataFrame({"size": [1, 2, 3], "best_found_rate": rates, "best_gain": gains})
    assert recommend_shortlist_size(sizes) == expected


@pytest.mark.parametrize(("run_grid", "name"), [(run_exploration_grid, "exploration"), (run_log_size_grid, "log_size")])
def test_rank_correlation_rises_with_exploration_and_log_size(run_grid, name):
    result = describe_result(run_grid(load("screening", candidates=10, log_size=10_000, runs=6), ExecutionContext()))
    summary = result.summary
    assert [getattr(point.scenario, name) for point in result.points] == list(summary[name].unique())
    correlations = summary[(summary["subject"] == "dr") & (summary["metric"] == "rank_correlation")]
    assert correlations[name].is_monotonic_increasing
    assert correlations["value"].iloc[-1] > correlations["value"].iloc[0] + 0.15


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    exploration=st.sampled_from([0, 1e-9, 0.3, 1]),
    log_size=st.sampled_from([100, 3000]),
    click_rate=st.sampled_from([0.001, 0.95]),
    candidates=st.sampled_from([1, 4]),
    shortlist=st.sampled_from([1, 20]),
    holdout=st.sampled_from([0.1, 0.9]),
    uplift=st.sampled_from([0.001, 1]),
    spread=st.sampled_from([0, 4]),
    actions=st.sampled_from([2, 100]),
    features=st.sampled_from([1, 30]),
    runs=st.integers(1, 2),
)
def test_extreme_settings_give_finite_numbers_within_bounds(**changes):
    result = run(load("screening", **changes), workers=0)
    values = result.summary.set_index("metric")["value"]
    assert np.isfinite(values).all()
    saved = result.estimate("dr", "traffic_saved")
    assert 0 <= saved.low <= saved.value <= saved.high <= 1
    limits = result.summary.set_index("metric")[["low", "high"]]
    assert not (limits.loc[["regret", "test_users"]] < 0).any(axis=None)
    assert not (limits.loc["rank_correlation"].abs() > 1).any(axis=None)
    assert ("saves" in " ".join(result.details)) <= (get_value(result, "dr", "best_found_rate") >= 0.9)
    assert (values["regret"] >= 0).all() and values["rank_correlation"].between(-1, 1).all()
    assert "nan" not in " ".join([result.headline, *result.details]) and len(result.headline.split()) <= 30
