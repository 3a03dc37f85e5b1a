import numpy as np
import pytest

from slatelab.engine.environments.sessions.retention import RetentionModel
from slatelab.engine.environments.sessions.rollout import roll_out_batch
from slatelab.engine.environments.sessions.slate import SlateEnvironment
from slatelab.engine.policies.sessions.heuristics import score_greedy
from slatelab.engine.runtime.batches import Batch

SETTINGS = {"policies": "greedy", "max_steps": 5, "erosion": 3, "return_unhappy": 0.4, "comeback": 0.1, "days": 12}


def test_closed_form_matches_simulating_every_day(run_preset):
    result = run_preset("slate", **SETTINGS, runs=40_000)
    scenario, rng = result.scenario, np.random.default_rng(0)
    value, active_by_day = 0.0, np.zeros(12)
    for segment in scenario.segments:
        environment, active = (
            SlateEnvironment.from_scenario(scenario.without_what_ifs(segments=[segment])),
            np.ones(8000, bool),
        )
        for day in range(12):
            rollout = roll_out_batch(environment, [score_greedy], Batch(1, segment.name, day, 8000))
            value += segment.share * (rollout.value[0] * active).mean()
            active_by_day[day] += segment.share * active.mean()
            active = rng.random(8000) < np.where(active, 0.4 + 0.52 * rollout.trajectories.end_patience[0], 0.1)
    assert result.estimate("greedy", "lifetime_value").value == pytest.approx(value, rel=0.02)
    assert result.tables["retention"]["value"].to_numpy() == pytest.approx(active_by_day, abs=0.012)


def test_pseudo_values_are_unbiased_and_their_intervals_have_nominal_coverage():
    model, rng = RetentionModel(30, 0, 1, 0), np.random.default_rng(0)
    expected = sum(
        0.5 * value * (1 - probability**30) / (1 - probability) for value, probability in ((1, 0.8), (2, 0.9))
    )
    means, covered = [], 0
    for _ in range(400):
        segment = rng.integers(2, size=200)
        probability = 0.8 + 0.1 * segment + rng.uniform(-0.1, 0.1, (1, 200))
        *_, (_, values) = model.iterate_pseudo_values(
            rng.poisson(1 + segment, (1, 200)).astype(float), probability, segment
        )
        means.append(values.mean())
        covered += abs(values.mean() - expected) < 1.97 * values.std(ddof=1) / np.sqrt(200)
    assert np.mean(means) == pytest.approx(expected, rel=0.015)
    assert 0.92 <= covered / 400 <= 0.98


def test_derivative_of_expected_sessions_matches_finite_differences():
    sessions, derivative = RetentionModel(30, 0, 1, 0.05).compute_expected_sessions(
        np.array([0.9 - 1e-6, 0.9, 0.9 + 1e-6])
    )
    assert derivative[1] == pytest.approx((sessions[2] - sessions[0]) / 2e-6, rel=1e-6)
