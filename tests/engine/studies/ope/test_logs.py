"""Logs given as counts against the same logs row by row, and the reward model that is fitted on them."""

import tracemalloc
from dataclasses import astuple
from typing import get_args

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from slatelab.engine import run
from slatelab.engine.environments.bandit import draw_log
from slatelab.engine.ope.evaluator import evaluate_policy
from slatelab.engine.studies.ope.logs import (
    LogCounts,
    build_feedback,
    build_problem,
    draw_counts,
    evaluate_counts,
    predict_rewards,
)
from slatelab.scenarios import load
from slatelab.scenarios.ope import FOLDS, MAX_LOG_SIZE, EstimatorName

ESTIMATORS = get_args(EstimatorName)[1:]


@pytest.mark.parametrize(
    "settings",
    [
        {"contexts": 20},
        {"contexts": 20, "reward_model": "wrong", "propensities": "wrong"},
        {"contexts": 300, "actions": 400},  # Several blocks per fold.
        {"contexts": 5, "exploration": 0},
    ],
)
def test_counts_give_the_evaluation_of_the_expanded_log(settings):
    problem = build_problem(load("ope", **settings))
    log = draw_log(problem.environment, problem.logging_policy, 20_000, np.random.default_rng(0))
    counts = LogCounts(*np.zeros((2, FOLDS, *problem.target_probabilities.shape), int))
    cells = (np.arange(20_000) % FOLDS, log.context, log.action)
    np.add.at(counts.visits, cells, 1)
    np.add.at(counts.clicks, cells, log.reward.astype(int))
    actual, expected = (
        evaluate_counts(problem, counts, ESTIMATORS),
        evaluate_policy(build_feedback(problem, log), ESTIMATORS),
    )
    for name in ESTIMATORS:
        assert actual.estimates[name] == pytest.approx(expected.estimates[name]), name
    for name in ("recommended", "uplift", "logging_value", "thresholds"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name)), name
    assert astuple(actual.overlap) == pytest.approx(astuple(expected.overlap))
    assert [item.code for item in actual.diagnostics] == [item.code for item in expected.diagnostics]


def test_drawn_counts_follow_the_logging_policy_and_the_click_rates():
    problem = build_problem(load("ope", contexts=3, actions=4, log_size=10**9))
    counts = draw_counts(problem, np.random.default_rng(0))
    expected_visits = 10**9 * problem.logging_policy.action_probabilities / (3 * FOLDS)
    assert counts.visits.sum() == 10**9
    for actual, expected in zip(counts, (expected_visits, expected_visits * problem.environment.rewards), strict=True):
        assert (np.abs(actual - expected) < 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize("log_size", [50_000_000, MAX_LOG_SIZE])
def test_ips_variance_on_long_logs_matches_its_closed_form(log_size):
    scenario = load("ope", log_size=log_size, contexts=10, runs=400, estimators="ips", reward_model="exact")
    problem, result = build_problem(scenario), run(scenario, workers=0)
    square = (
        (problem.target_probabilities**2 / problem.logging_policy.action_probabilities * problem.environment.rewards)
        .sum(axis=1)
        .mean()
    )
    assert result.estimate("ips", "variance").value * log_size == pytest.approx(
        square - problem.target_value**2, rel=0.25
    )
    assert result.estimate("ips", "coverage").value == pytest.approx(0.95, abs=0.04)


def test_memory_does_not_grow_with_log_size():
    scenario = load("ope", log_size=MAX_LOG_SIZE, runs=2)
    run(scenario, workers=0)  # Loads the kernels.
    tracemalloc.start()
    try:
        run(scenario, workers=0)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20e6


def draw_problem_and_log(row_count, **settings):
    problem = build_problem(load("ope", **settings))
    return problem, draw_log(problem.environment, problem.logging_policy, row_count, np.random.default_rng(0))


def test_reward_model_is_ridge_regression_on_the_other_folds():
    problem, log = draw_problem_and_log(900, actions=3, contexts=50, exploration=0.5)
    design = np.column_stack([np.ones(50), problem.environment.features])
    other_folds = np.arange(900) % FOLDS != 1
    rows, mean = other_folds & (log.action == 2), log.reward[other_folds].mean()
    ridge = Ridge(alpha=20, fit_intercept=False).fit(design[log.context[rows]], log.reward[rows] - mean)
    assert predict_rewards(problem, log)[1, :, 2] == pytest.approx((mean + ridge.predict(design)).clip(0, 1))


def test_prediction_does_not_depend_on_the_reward_of_its_row():
    problem, log = draw_problem_and_log(300, contexts=20, exploration=0.5)
    flipped_log = log._replace(reward=np.where(np.arange(300) == 7, 1 - log.reward, log.reward))
    before, after = build_feedback(problem, log), build_feedback(problem, flipped_log)
    assert after.predicted_reward[7] == pytest.approx(before.predicted_reward[7], abs=1e-12)
    assert after.expected_reward[7] == pytest.approx(before.expected_reward[7], abs=1e-12)
    assert after.expected_reward[8] != pytest.approx(before.expected_reward[8], abs=1e-12)


@pytest.mark.parametrize("click_rate", [0.35, 0.07])
def test_greedy_policy_on_the_reward_model_beats_the_incumbent(click_rate):
    problem, log = draw_problem_and_log(50_000, click_rate=click_rate)
    picks = predict_rewards(problem, log)[0].argmax(axis=1)
    assert problem.environment.compute_value(np.eye(10)[picks]) > 1.2 * click_rate
