from functools import cache, partial
from itertools import permutations

import numpy as np
import pytest

from slatelab.engine.environments.sessions.rollout import roll_out_batch
from slatelab.engine.environments.sessions.slate import SlateEnvironment
from slatelab.engine.environments.sessions.two_item import build_two_item_policy, compute_exact_return
from slatelab.engine.policies.sessions.heuristics import score_greedy
from slatelab.engine.policies.sessions.linear import PATIENCE_LEVELS, POLICY_FILE_NAME, LinearScorer, load_scorer
from slatelab.engine.policies.sessions.reinforce import BASELINE_LEVELS, TrainingTask, estimate_gradient
from slatelab.engine.runtime.batches import Batch
from slatelab.scenarios import load

GRID = [
    pytest.param(e, g, marks=pytest.mark.long)
    for e in (0.1, 0.3, 0.55, 0.8, 1.2, 1.65, 1.9)
    for g in (0.8, 0.9, 0.97, 1)
]
SMALL_CATALOG = [(0.6, -0.25, 1.0), (0.5, -0.1, 1.0), (0.3, 0.0, 1.2), (0.2, 0.1, 1.0), (0.1, 0.2, 1.5)]


def compute_trained_return(result, environment):
    """If all users start alike and only clicks are random, one user's expected return is exact."""
    policy = load_scorer("saved", result.files[POLICY_FILE_NAME])
    return roll_out_batch(environment, [policy], Batch(0, "test", 0, 1)).expected_return[0, 0]


def solve_slates_of_two(model, steps):
    """Dynamic programming over all ordered pairs, with attention 1 and 0.5."""

    @cache
    def compute_value(step, p):
        if p <= 1e-9 or step == steps:
            return 0.0
        returns = []
        for (a, e, v), (b, f, w) in permutations(SMALL_CATALOG, 2):
            x, y = a * (0.4 + 0.6 * p), b * (0.4 + 0.6 * p)
            odds = x / (1 - x), 0.5 * y / (1 - y)
            rewards = {
                "logit": (odds[0] * v + odds[1] * w) / (1 + sum(odds)),
                "cascade": x * v + (1 - x) * 0.5 * y * w,
                "position": x * v + 0.5 * y * w,
            }
            returns.append(
                rewards[model] + 0.98 * compute_value(step + 1, round(min(1, p + (e + 0.5 * f) / 1.5) * 60) / 60)
            )
        return max(returns)

    return compute_value(0, 0.7)


@pytest.mark.parametrize(("erosion", "gamma"), [(0.1, 0.8), (2, 1), *GRID])
def test_training_reaches_the_two_item_optimum(run_preset, erosion, gamma):
    result = run_preset("session", erosion=erosion, gamma=gamma, policies="trained", runs=100)
    optimum = compute_exact_return(result.scenario, build_two_item_policy(result.scenario, "optimal"))
    assert (
        0.995
        <= compute_trained_return(result, SlateEnvironment.from_two_item_scenario(result.scenario)) / optimum
        <= 1 + 1e-9
    )
    assert result.tables["learning"].query("subject == 'optimal'")["value"].iloc[0] == pytest.approx(optimum)


@pytest.mark.parametrize("model", ["logit", "cascade", "position"])
def test_training_reaches_the_optimum_of_a_small_slate_environment(run_preset, minimal_slate_settings, model):
    items = [
        {"name": "x", "appeal": appeal, "effect": effect, "value": value} for appeal, effect, value in SMALL_CATALOG
    ]
    settings = minimal_slate_settings | {
        "items": items,
        "slate_size": 2,
        "attention": 0.5,
        "erosion": 1,
        "max_steps": 12,
    }
    result = run_preset("slate", **settings, choice_model=model, policies="trained", runs=100)
    ratio = compute_trained_return(result, SlateEnvironment.from_scenario(result.scenario)) / solve_slates_of_two(
        model, 12
    )
    assert 0.99 <= ratio <= 1 + 1e-9


@pytest.mark.parametrize("model", ["logit", "cascade", "position"])
def test_trained_policy_beats_heuristics_on_the_slate_preset(run_preset, get_difference, model):
    result = run_preset("slate", choice_model=model, runs=8000)
    for heuristic in ("greedy", "demote", "lookahead", "random"):
        assert get_difference(result, "trained", heuristic)["low"] > 0
    assert (result.findings.winner, result.findings.tied) == ("trained", [])
    variance = result.tables["gradient_variance"].mean()
    assert variance["with_baseline"] < variance["without_baseline"] / 20


@pytest.mark.parametrize("objective", ["session", pytest.param("lifetime", marks=pytest.mark.long)])
def test_trained_policy_beats_every_demotion_without_reading_patience(run_preset, get_difference, objective):
    proposals = [(demotion, cap) for demotion in (0, 0.2, 0.3, 0.4, 0.5, 0.7, 1) for cap in (None, 1)] + [
        (0, 0),
        (0.3, 2),
    ]
    attached = {
        f"{demotion}, {cap}": partial(score_greedy, demotion=demotion, bait_cap=cap) for demotion, cap in proposals
    }
    result = run_preset("slate", attached, policies="trained", reads_patience=False, objective=objective, runs=6000)
    assert all(get_difference(result, "trained", name)["low"] > 0 for name in attached)


def test_lifetime_objective_preserves_end_patience(run_preset):
    settings = {"policies": "trained", "max_steps": 8, "rounds": 50, "runs": 4000}
    session, lifetime = (run_preset("slate", **settings, objective=objective) for objective in ("session", "lifetime"))
    for metric in ("end_patience", "lifetime_value"):
        assert lifetime.estimate("trained", metric).low > session.estimate("trained", metric).high
    assert session.estimate("trained", "return").value > lifetime.estimate("trained", "return").value


def test_gradient_is_unbiased_with_any_baseline():
    scenario = load("session", max_steps=2, gamma=0.9, erosion=2)
    scorer = LinearScorer(np.zeros((2, PATIENCE_LEVELS, 4)), np.ones(4))
    baseline = np.random.default_rng(0).random((1, 2, BASELINE_LEVELS))
    sums = estimate_gradient(
        TrainingTask(SlateEnvironment.from_two_item_scenario(scenario)),
        (scorer, baseline, Batch(0, "test", 0, 100_000)),
    )
    # Both items are equally likely, so the gradient in clickbait's score is a quarter of the gap between their values.
    gap = 0.4 * (0.4 + 0.6 * 0.7) + 0.9 * 0.65 * 0.6 * (-0.36 - 0.05)
    for gradient in (sums.gradient, sums.raw_gradient):
        assert gradient[0, :, 2].sum() / 200_000 == pytest.approx(gap / 4, abs=0.004)
