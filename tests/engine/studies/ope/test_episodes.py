import numpy as np
import pytest

from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.ope.episodes import (
    compute_slate_value,
    draw_slots,
    run_session_experiment,
    run_slate_experiment,
)
from slatelab.engine.studies.ope.logs import build_problem
from slatelab.scenarios import load


def index_summary(result):
    return result.summary.set_index(["subject", "metric", "length"]).sort_index()


def test_exact_slate_value_equals_the_mean_of_its_logs():
    problem = build_problem(load("ope", sequences=100_000, slate_size=5))
    clicks = sum(slot.reward for slot in draw_slots(problem, np.random.default_rng(0)))
    assert clicks.mean() == pytest.approx(
        compute_slate_value(problem.logging_value, 5), abs=4 * clicks.std() / np.sqrt(100_000)
    )


def test_slate_estimators_trade_bias_for_variance():
    result = run_slate_experiment(load("ope", slate_size=4, runs=160), ExecutionContext())
    rows = index_summary(result)
    for unbiased in ("sips", "rips", "cascade_dr"):
        bias = rows.loc[unbiased, "bias"]
        assert (bias["value"].abs() < bias["high"] - bias["low"]).all()
    assert rows.loc[("iips", "bias", 4), "low"] > 0.05
    variances = [rows.loc[(name, "variance", 4), "value"] for name in ("iips", "rips", "sips")]
    assert variances == sorted(variances)
    assert rows.loc["sips", "rmse"]["value"].is_monotonic_increasing


def test_one_step_evaluation_prefers_clickbait_and_sequential_evaluation_does_not():
    result = run_session_experiment(load("ope", runs=60), ExecutionContext())
    assert [rate.value for rate in result.findings.greedy_win_rates.values()] == [1, 0]
    values = result.tables["values"].set_index(["method", "subject"])
    assert values.loc["one_step", "greedy"]["low"] > values.loc["one_step", "quality"]["high"]
    assert values.loc["sequential", "greedy"]["high"] < values.loc["sequential", "quality"]["low"]
    # By hand: patience goes 0.7, 0.43, 0.16 under clickbait, and 0.7, 0.75, … 0.95 under quality.
    true_values = [0.85 * (3 * 0.4 + 0.6 * 1.29), 0.45 * (6 * 0.4 + 0.6 * 4.95)]
    assert list(values.loc["sequential"]["truth"]) == pytest.approx(true_values)
    assert list(values.loc["sequential"]["value"]) == pytest.approx(true_values, abs=0.04)
    variances = index_summary(result).loc["tis", "variance"]["value"]
    assert variances.is_monotonic_increasing
    assert variances[10] > 100 * variances[1]


def test_short_logs_of_sequences_are_not_trusted():
    scenario = load("ope", sequences=10, sequence_exploration=0.01, runs=1)
    slates = describe_result(run_slate_experiment(scenario, ExecutionContext()))
    sessions = describe_result(run_session_experiment(scenario, ExecutionContext()))
    assert (slates.findings.max_trusted_size, sessions.findings.trusted_share) == (0, 0)
    assert slates.headline.startswith("A log of 10 slates cannot judge the new ranker.")
    assert sessions.headline.endswith("whole sessions cannot settle it: only 0% of logs are trusted.")
