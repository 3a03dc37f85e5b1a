from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from slatelab.engine.environments.sessions.two_item import add_exploration, build_two_item_policy, compute_exact_return
from slatelab.engine.environments.sessions.two_item_rollout import log_sessions, sample_blocks
from slatelab.engine.runtime.batches import Batch
from slatelab.scenarios import load

POLICIES = ("greedy", "lookahead", "quality", "optimal")
EXPECTED_CLICKS = {0.25: (8.40, 8.40, 10.52, 15.04), 0.5: (4.29, 8.90, 10.52, 13.69), 1.0: (2.24, 10.68, 10.52, 12.37)}


def draw_fractions(*typical):
    return st.sampled_from([0.0, 1.0, *typical]) | st.floats(0, 1)


SETTINGS = st.fixed_dictionaries(
    {
        "erosion": draw_fractions(0.8, 2.0, 10.0),
        "gamma": draw_fractions(0.9),
        "patience": draw_fractions(0.7, 0.18),
        "max_steps": st.integers(1, 10),
        "mood_floor": draw_fractions(0.4),
        "bait_appeal": draw_fractions(0.85),
        "quality_appeal": draw_fractions(0.45),
        "recovery": draw_fractions(0.05),
    }
)


def build_brute_force_value(scenario):
    """The optimal value function, by exhaustive search over sequences of items."""

    @cache
    def compute_value(step, patience):
        if patience <= 1e-9 or step == scenario.max_steps:
            return 0.0
        items = (
            (scenario.bait_appeal, -scenario.bait_harm * scenario.erosion),
            (scenario.quality_appeal, scenario.recovery),
        )
        mood = scenario.mood_floor + (1 - scenario.mood_floor) * patience
        return max(
            appeal * mood + scenario.gamma * compute_value(step + 1, min(1, patience + effect))
            for appeal, effect in items
        )

    return compute_value


@pytest.mark.parametrize("erosion", EXPECTED_CLICKS)
def test_solver_and_simulator_match_reference_clicks(run_preset, is_consistent, erosion):
    result = run_preset("session", erosion=erosion, gamma=1)
    for policy, clicks in zip(POLICIES, EXPECTED_CLICKS[erosion], strict=True):
        exact = compute_exact_return(result.scenario, build_two_item_policy(result.scenario, policy))
        assert exact == pytest.approx(clicks, abs=0.005)
        assert is_consistent(result.estimate(policy, "clicks"), exact)


@settings(max_examples=150)
@given(SETTINGS)
def test_optimal_policy_matches_exhaustive_search(values):
    scenario = load("session", **values)
    optimum = compute_exact_return(scenario, build_two_item_policy(scenario, "optimal"))
    assert optimum == pytest.approx(build_brute_force_value(scenario)(0, scenario.patience), abs=1e-7)


@settings(max_examples=50)
@given(values=SETTINGS, spread=st.floats(0, 0.5))
def test_simulator_matches_solver_and_no_policy_beats_optimal(run_preset, values, spread):
    result = run_preset("session", **values, patience_spread=spread, runs=20_001)
    exact = {
        policy: compute_exact_return(result.scenario, build_two_item_policy(result.scenario, policy))
        for policy in POLICIES
    }
    for policy in POLICIES:
        assert exact[policy] <= exact["optimal"] + 1e-9
        estimate = result.estimate(policy, "return")
        assert estimate.value == pytest.approx(exact[policy], abs=2.3 * estimate.margin + 1e-3)


def test_optimum_under_a_spread_is_the_mean_over_initial_patience():
    scenario = load("session", patience=0.6, patience_spread=0.5, erosion=1.3, max_steps=7)
    compute_value, starts = build_brute_force_value(scenario), 0.1 + (np.arange(1000) + 0.5) / 1000
    expected = np.mean([compute_value(0, min(start, 1)) for start in starts])
    assert compute_exact_return(scenario, build_two_item_policy(scenario, "optimal")) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize(("runs", "batch_count"), [(3, 1000), (23, 1000), (50_000, 1)])
def test_initial_patience_is_an_independent_uniform_sample(runs, batch_count):
    scenario = load("session", patience=0.5, patience_spread=0.3, max_steps=1)
    batches = (sample_blocks(scenario, Batch(0, "test", index, runs)) for index in range(batch_count))
    patience = np.array([np.concatenate([block.patience for block in blocks]) for blocks in batches])
    for values in (patience[:, :20], patience[:, 20:]) if runs > 20 else (patience,):
        assert stats.kstest(values.ravel(), stats.uniform(0.2, 0.6).cdf).pvalue > 0.01
        if batch_count > 1:
            assert values.mean(axis=1).var() == pytest.approx(0.6**2 / 12 / values.shape[1], rel=0.15)


def test_rounding_error_does_not_retain_a_user(run_preset):
    # 0.9 − 5 × 0.18 is 1.7e-16 in floating point.
    result = run_preset("session", patience=0.9, erosion=1, policies="greedy", runs=10)
    assert result.estimate("greedy", "length").value == 5


def test_slate_environment_reproduces_the_fast_kernel(run_preset):
    def score_lookahead(obs):
        patience = obs.patience[:, None]
        return obs.appeal * (0.4 + 0.6 * patience) + 1.35 * np.maximum(patience + obs.effect, 0)

    result = run_preset(
        "session", {"attached": score_lookahead}, policies="lookahead", patience_spread=0.4, runs=17_001
    )
    for table in (result.summary, *(result.tables[name] for name in ("steps", "race", "racers", "returns"))):
        expected, actual = (
            table[table["subject"] == name].select_dtypes("number") for name in ("lookahead", "attached")
        )
        np.testing.assert_allclose(expected, actual, atol=1e-9)


@settings(max_examples=20)
@given(SETTINGS, st.sampled_from([0.01, 0.3, 0.5]), st.sampled_from(POLICIES))
def test_cohorts_match_a_simulation_of_each_user(run_preset, values, spread, name):
    values = values | {"patience_spread": spread, "max_steps": 3 * values["max_steps"], "runs": 5000}
    policy = build_two_item_policy(load("session", **values), name)

    def score_items(obs):
        return obs.clickbait * (2 * policy[obs.step](obs.patience) - 1)[:, None]

    result = run_preset("session", {"attached": score_items}, policies=name, **values)
    for table in (result.summary, *(result.tables[key] for key in ("steps", "race", "racers"))):
        expected, actual = (table[table["subject"] == key].select_dtypes("number") for key in ("attached", name))
        np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_two_item_model_is_a_special_case_of_the_slate_study(run_preset, is_consistent, minimal_slate_settings):
    items = [{"name": "Quality", "appeal": 0.45, "effect": 0.05}, {"name": "Bait", "appeal": 0.85, "effect": -0.18}]
    result = run_preset(
        "slate", **minimal_slate_settings, items=items, slate_size=1, erosion=0.5, gamma=1, policies=POLICIES[:3]
    )
    for policy in POLICIES[:3]:
        two_item = load("session", erosion=0.5, gamma=1)
        assert is_consistent(
            result.estimate(policy, "clicks"), compute_exact_return(two_item, build_two_item_policy(two_item, policy))
        )


def test_clicks_at_different_steps_are_independent(run_preset):
    result = run_preset("session", policies="quality", patience=1, gamma=1, runs=400_000)
    variance = (result.estimate("quality", "clicks").margin / 1.96) ** 2 * result.runs
    assert variance == pytest.approx(24 * 0.45 * 0.55, rel=0.01)


def test_importance_sampling_on_a_log_recovers_the_target_value():
    scenario = load("session", max_steps=4, patience=0.35, patience_spread=0.2)
    logging_policy, target_policy = (
        add_exploration(build_two_item_policy(scenario, "quality"), 0.8),
        build_two_item_policy(scenario, "optimal"),
    )
    log = log_sessions(scenario, logging_policy, 200_000, np.random.default_rng(0))
    weights = np.ones(200_000)
    np.multiply.at(weights, log.episode, log.compute_action_probabilities(target_policy) / log.propensity)
    assert log.reward.sum() / 200_000 == pytest.approx(
        compute_exact_return(scenario, logging_policy, gamma=1), rel=0.005
    )
    assert weights[log.episode] @ log.reward / 200_000 == pytest.approx(
        compute_exact_return(scenario, target_policy, 1), rel=0.03
    )
