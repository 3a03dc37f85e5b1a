from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine import run
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.ope.logs import build_problem
from slatelab.engine.studies.ope.study import run_exploration_grid, run_robustness_grid
from slatelab.scenarios import load
from slatelab.scenarios.ope import EstimatorName


def run_study(preset="ope", **changes):
    return run(load(preset, **changes), workers=0)


def is_within_error(estimate, true_value):
    """Within about 3.5 standard errors."""
    return abs(estimate.value - true_value) <= 1.8 * estimate.margin


def test_ips_has_no_bias_and_the_variance_of_its_closed_form():
    scenario = load("ope", log_size=1000, runs=1500, exploration=0.5, estimators="ips", reward_model="exact")
    problem, result = build_problem(scenario), run(scenario, workers=0)
    square = (
        (problem.target_probabilities**2 / problem.logging_policy.action_probabilities * problem.environment.rewards)
        .sum(axis=1)
        .mean()
    )
    assert is_within_error(result.estimate("ips", "bias"), 0)
    assert is_within_error(result.estimate("ips", "variance"), (square - problem.target_value**2) / 1000)
    assert is_within_error(result.estimate("ips", "coverage"), 0.95)


def test_fitted_model_biases_the_direct_method_and_improves_doubly_robust():
    result = run_study()
    assert result.estimate("dm", "bias").high < -0.01
    assert is_within_error(result.estimate("dr", "bias"), 0)
    assert result.estimate("dr", "rmse").value < result.estimate("ips", "rmse").value


def test_trusted_log_with_rare_clicks_has_low_power():
    result = run_study(click_rate=0.01, log_size=20_000, runs=60)
    assert (
        result.estimate("recommended", "trusted_rate").value
        > 0.5
        > result.estimate("recommended", "detection_rate").value
    )
    assert result.findings.conclusion == "low_power"


def test_sweep_names_the_points_with_insufficient_power():
    details = run_study(runs=4, sweep={"uplift": [0.02, 0.4]}).details
    assert "“Uplift to detect” is 2%: “Power to detect the uplift” is under 80%" in details[0]


def test_exploration_grid_reports_the_least_rate_with_sufficient_power():
    # At 20% exploration every log is trusted, but the power is only about 60%.
    result = describe_result(run_exploration_grid(load("ope", runs=2), ExecutionContext()))
    assert [point.findings.power >= 0.8 for point in result.points[:7]] == [False] * 6 + [True]
    assert "50% is the least" in result.headline


def test_sufficient_log_with_an_undercovering_estimator_is_flagged():
    result = run_study(uplift=0.4, runs=20, estimators="dm")
    assert (result.findings.conclusion, result.findings.lead_estimator) == ("undercoverage", "dm")
    assert result.headline.startswith("Not with this estimator (Direct method)")


def test_a_sweep_does_not_advise_a_log_that_cannot_be_trusted():
    headline = run_study(runs=30, sweep={"exploration": [0, 0.002]}).headline
    assert "No answer can be relied on where “Exploration” is 0% or 0.2%" in headline and "The lowest" not in headline


def test_doubly_robust_is_unbiased_in_three_cells_of_four():
    summary = run_robustness_grid(load("ope"), ExecutionContext()).summary.query("metric == 'bias'")
    biased = summary[summary["value"].abs() > summary["high"] - summary["low"]]
    assert set(zip(biased["subject"], biased["propensities"], biased["reward_model"], strict=True)) == {
        ("ips", "wrong", "exact"),
        ("ips", "wrong", "wrong"),
        ("dm", "exact", "wrong"),
        ("dm", "wrong", "wrong"),
        ("dr", "wrong", "wrong"),
    }
    assert biased["value"].abs().min() > 0.05


def test_low_exploration_breaks_the_wald_interval_but_not_the_recommended_one():
    summary = run_exploration_grid(
        load("ope", log_size=2000, runs=100, estimators="recommended,ips"), ExecutionContext()
    ).summary
    values = summary.set_index(["subject", "metric", "exploration"])["value"].sort_index()
    assert values["ips", "coverage", 0.005] < 0.6
    assert values["recommended", "coverage"].min() > 0.88
    assert values["recommended", "trusted_rate", 0.005] == 0
    assert values["recommended", "trusted_rate", 1.0] > 0.95
    assert values["ips", "rmse", 0.01] > 4 * values["ips", "rmse", 1.0]


def test_log_without_exploration_has_no_support():
    result = run_study(exploration=0, runs=20)
    assert result.findings.conclusion == "no_support"
    assert result.estimate("recommended", "trusted_rate").value == 0
    assert result.estimate("recommended", "coverage").value == 1


def test_wrong_propensities_fail_the_mean_weight_check():
    result = run_study("ope-wrong-propensities", runs=30)
    assert result.estimate("recommended", "trusted_rate").value == 0
    assert result.findings.untrusted_example.code == "estimators.mean_weight"
    assert [diagnostic.code for diagnostic in result.diagnostics] == ["ope.wrong_propensities"]


def test_headline_and_warning_wording():
    result = run_study("ope-wrong-propensities", runs=2)
    assert [result.headline, *result.details, *result.warnings] == [
        "No: correct the logged propensities first, because no number of rows detects a 20% uplift with them.",
        "With 10,000 rows at 50% exploration, 0% of logs detect a 20% uplift over today's ranker, and the target is "
        "80%.",
        "Most logs cannot be trusted. For example: The weights average 1.76 and should average 1: the probabilities "
        "are wrong.",
        "These logs record wrong propensities, so estimators that rely on them alone are biased.",
    ]


def test_estimator_without_overlap_is_reported_as_undefined():
    result = run_study(exploration=0, new_exploration=0, contexts=1, actions=500, runs=5)
    assert np.isnan(result.estimate("snips", "bias").value)
    diagnostic = result.diagnostics[0]
    assert diagnostic.code == "ope.undefined_estimator"
    assert (diagnostic.parameters["estimator"], diagnostic.parameters["undefined_count"]) == ("snips", 5)


def test_weights_average_one():
    weights = run_study(runs=2).tables["weights"]
    assert weights["share_of_rows"].sum() == pytest.approx(1)
    assert weights["weight"] @ weights["share_of_rows"] == pytest.approx(1)


def floats_with_bounds(low, high):
    return st.sampled_from([low, high]) | st.floats(low, high)


@settings(max_examples=80)
@given(
    st.fixed_dictionaries(
        {
            **dict.fromkeys(
                ["exploration", "logger_skill", "new_skill", "new_exploration", "hidden"], floats_with_bounds(0, 1)
            ),
            "click_rate": floats_with_bounds(0.001, 0.95),
            "spread": floats_with_bounds(0, 4),
            "log_size": st.sampled_from([10, 300, 10**15]),
            "uplift": floats_with_bounds(0.001, 1),
            "actions": st.sampled_from([2, 7, 500]),
            "features": st.sampled_from([1, 30]),
            "contexts": st.sampled_from([1, 20]),
            "reward_model": st.sampled_from(["fitted", "exact", "wrong"]),
            "propensities": st.sampled_from(["exact", "wrong"]),
            "estimators": st.lists(st.sampled_from(get_args(EstimatorName)), min_size=1, unique=True),
            "runs": st.sampled_from([1, 4]),
        }
    )
)
def test_any_scenario_gives_finite_numbers_or_says_undefined(values):
    result = run_study(**values)
    numbers = result.summary[["value", "low", "high"]]
    assert not np.isinf(numbers).any(axis=None)
    explained = {metric for item in result.diagnostics for metric in item.parameters.get("undefined_metrics", ())}
    assert set(result.summary.loc[numbers["value"].isna(), "metric"]) <= explained
    assert numbers.notna().all(axis=None) or explained or result.runs == 1
    assert not ((numbers["low"] > numbers["value"]) | (numbers["value"] > numbers["high"])).any()
    assert "nan" not in result.headline
