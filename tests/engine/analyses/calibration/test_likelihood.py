import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from slatelab.engine.analyses.calibration.days import Calendar, UserDays
from slatelab.engine.analyses.calibration.likelihood import compute_scores, predict_outcomes
from slatelab.engine.analyses.calibration.optimizer import (
    ClusterProducts,
    LogLikelihood,
    ParameterBounds,
    compute_covariance,
    maximize_likelihood,
)
from slatelab.engine.analyses.calibration.sessions import Sessions
from slatelab.engine.environments.sessions.dynamics import (
    apply_effect,
    compute_churn_probability,
    compute_leave_probability,
    compute_mood,
)

MAX_STEPS, NODE_COUNT = 6, 16


def draw_random_case(seed):
    rng = np.random.default_rng(seed)
    offsets = np.concatenate([[0], np.cumsum(rng.integers(1, MAX_STEPS + 1, 12))])
    item_type, click = rng.integers(3, size=offsets[-1], dtype=np.uint8), rng.random(offsets[-1]) < 0.5
    low, high = [0.5, 0.01, 0.1, -3, 0.01, *[0.1, -0.5] * 3], [0.95, 0.25, 0.9, -1, 0.3, *[0.9, 0.3] * 3]
    return rng.uniform(low, high), Sessions(item_type, click, offsets, np.arange(12), MAX_STEPS)


def compute_reference_log_likelihood(theta, sessions):
    """A direct evaluation of the simulator's formulas."""
    start, spread, floor, softness, leave_rate = theta[0], theta[1] ** 0.5, theta[2], np.exp(theta[3]), theta[4]
    total = 0.0
    for offset, length in zip(sessions.offsets, sessions.session_lengths, strict=False):
        patience = np.minimum(start * (1 + spread * ((2 * np.arange(NODE_COUNT) + 1) / NODE_COUNT - 1)), 1)
        likelihood = np.ones(NODE_COUNT)
        for step in range(length):
            appeal, effect = theta[5:].reshape(-1, 2)[sessions.item_type[offset + step]]
            click_probability = appeal * compute_mood(patience, floor)
            likelihood *= click_probability if sessions.click[offset + step] else 1 - click_probability
            patience = apply_effect(patience, start * effect)
            hazard = compute_leave_probability(compute_churn_probability(patience, start * softness), leave_rate)
            likelihood *= 1 - hazard if step < length - 1 else hazard if length < MAX_STEPS else 1
        total += np.log(likelihood.mean())
    return total


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 10_000))
def test_likelihood_matches_the_simulator_and_its_gradient_matches_finite_differences(seed):
    theta, sessions = draw_random_case(seed)
    value, gradient = compute_scores(theta, sessions, NODE_COUNT)
    assert value == pytest.approx(compute_reference_log_likelihood(theta, sessions), rel=1e-6)
    perturbations = 1e-7 * np.eye(theta.size)
    differences = [
        (compute_scores(theta + d, sessions, NODE_COUNT)[0] - compute_scores(theta - d, sessions, NODE_COUNT)[0]) / 2e-7
        for d in perturbations
    ]
    assert gradient.sum(axis=0) == pytest.approx(differences, rel=1e-4, abs=1e-4)


def test_predictions_multiply_to_the_likelihood():
    theta, sessions = draw_random_case(1)
    predictions = predict_outcomes(theta, sessions, NODE_COUNT)
    last = np.isin(np.arange(sessions.item_type.size), sessions.offsets[1:] - 1)
    clicks = np.where(sessions.click, predictions.click_probability, 1 - predictions.click_probability)
    survival = np.where(last, predictions.leave_probability, 1 - predictions.leave_probability)[
        sessions.row_steps < MAX_STEPS - 1
    ]
    assert np.log(clicks).sum() + np.log(survival).sum() == pytest.approx(
        compute_scores(theta, sessions, NODE_COUNT)[0]
    )


def test_optimizer_matches_a_reference_solver_at_an_active_bound():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3)) + rng.normal(size=(2000, 1))
    y = rng.poisson(np.exp(x @ [0.5, -0.3, 0.2]))

    def evaluate(point):
        rate = np.exp(x @ point)
        return LogLikelihood.from_scores(y @ np.log(rate) - rate.sum(), (y - rate)[:, None] * x)

    bounds = ParameterBounds(np.array([-1.0, 0, -1]), np.ones(3))
    expected = minimize(lambda point: -evaluate(point).value, np.zeros(3), bounds=list(zip(*bounds, strict=True))).x
    assert expected[1] == 0
    assert maximize_likelihood(evaluate, np.full(3, 0.1), bounds, tolerance=1e-6).point == pytest.approx(
        expected, abs=1e-4
    )


def test_duplicating_rows_within_users_does_not_shrink_the_covariance():
    scores, bounds = (
        np.random.default_rng(0).normal(size=(500, 2)),
        ParameterBounds(np.full(2, -99.0), np.full(2, 99.0)),
    )
    repeated = np.repeat(scores, 3, axis=0)
    chunks = (np.split(each, [700, 701, 900]) for each in (repeated, np.repeat(np.arange(500), 3)))
    clustered = ClusterProducts.from_scores(zip(*chunks, strict=True))
    assert clustered.cluster_count == 500 and clustered.products == pytest.approx(9 * scores.T @ scores)
    assert compute_covariance(repeated.T @ repeated, bounds, clustered) == pytest.approx(
        compute_covariance(scores.T @ scores, bounds), rel=1e-3
    )


def test_user_days_count_only_transitions_that_the_log_covers():
    # The log covers days 0 to 4, and 7. User 0 has two sessions on day 0.
    user, day = np.array([0, 0, 0, 0, 1, 1, 2, 2]), np.array([0.5, 0.1, 1, 4, 2, 7, 3, 4])
    days = UserDays.from_sessions(user, day, Calendar(0, np.array([0.0, 1, 2, 3, 4, 7])))
    assert days.last_session.tolist() == [0, 2, 3, 4, 5, 6, 7]
    assert days.is_observed.tolist() == [1, 1, 0, 1, 0, 1, 0]
    assert days.returned.tolist() == [1, 0, 0, 0, 0, 1, 0]
    assert days.reactivated.tolist() == [0, 1, 0, 0, 0, 0, 0]
    assert days.inactive_days.tolist() == [0, 1, 0, 1, 0, 0, 0]


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME redirects the kernel cache only on Linux.")
def test_freshly_compiled_and_cached_kernels_agree_to_the_bit(tmp_path):
    script = (
        "from slatelab.engine import calibrate, sample;"
        "print(calibrate(sample('calibrate'), workers=0).tables['clicks']['fitted'].tolist())"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    compiled, cached = (subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in range(2))
    assert compiled == cached
