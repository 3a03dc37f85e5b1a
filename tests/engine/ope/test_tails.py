"""Heavy-tailed revenue. `pytest -m long -s` on this file prints the figures in docs/validation.md."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import evaluate
from slatelab.engine.ope.evaluator import OffPolicyEvaluator, evaluate_policies, evaluate_policy
from slatelab.engine.ope.feedback import EstimatorOptions, LoggedFeedback
from slatelab.engine.policies.off_policy.selection import Assessor
from slatelab.engine.reporting.reporter import format_diagnostic


def draw_amounts(rng, count, sigma, alpha):
    """Mean 100: Pareto with the index `alpha` if that is given, and otherwise lognormal with the shape `sigma`."""
    if alpha:
        return 100 * (1 + rng.pareto(alpha, count)) * (alpha - 1) / alpha
    return 100 * rng.lognormal(-(sigma**2) / 2, sigma, count)


def draw_log(seed, sigma=2.5, alpha=None, other_sigma=0.5, rows=10_000, rate=0.03, gain=1.0, heavy_share=0.05):
    """Two actions, logged equally. The target policy takes the heavy-tailed one with the probability `heavy_share`.

    The other action has `gain` times its purchases, of the same mean amount.
    """
    rng = np.random.default_rng(seed)
    is_heavy = rng.random(rows) < 0.5
    purchases = np.flatnonzero(rng.random(rows) < rate * np.where(is_heavy, 1, gain))
    heavy, other = draw_amounts(rng, len(purchases), sigma, alpha), draw_amounts(rng, len(purchases), other_sigma, None)
    reward = np.bincount(purchases, np.where(is_heavy[purchases], heavy, other), minlength=rows)
    return LoggedFeedback(reward, 2 * np.where(is_heavy, heavy_share, 1 - heavy_share))


def measure_verdict_rate(draw_feedback, runs, direction=1):
    assessor = Assessor(1, direction=direction)
    return np.mean([assessor.screen_candidate(draw_feedback(seed)).verdict == "better" for seed in range(runs)])


NULL_PROBLEMS = {
    "σ 2.5": {},
    "σ 1.5": {"sigma": 1.5},
    "σ 2": {"sigma": 2},
    "σ 3": {"sigma": 3},
    "Pareto 2": {"alpha": 2},
    "Pareto 1.5": {"alpha": 1.5},
    "Pareto 1.2": {"alpha": 1.2},
    "σ 2.5, 2,000 rows": {"rows": 2000},
    "σ 2.5, 50,000 rows": {"rows": 50_000},
    "σ 2.5, 0.5% purchases": {"rate": 0.005},
    "σ 2.5, 100% purchases": {"rate": 1},
    "σ 2.5 in both actions": {"other_sigma": 2.5},
}


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("σ 2.5", 150),
        ("Pareto 1.2", 150),
        *(pytest.param(name, 2000, marks=pytest.mark.long) for name in NULL_PROBLEMS),
    ],
)
def test_equal_means_rarely_give_a_winner(name, runs):
    draw_feedback = partial(draw_log, **NULL_PROBLEMS[name])
    maximized = measure_verdict_rate(draw_feedback, runs)
    minimized = measure_verdict_rate(partial(draw_feedback, heavy_share=0.95), runs, direction=-1)
    print(name, maximized, minimized)
    assert max(maximized, minimized) <= (0.05 if runs == 2000 else 0.08)


# The problem, and the minimum share of logs that show its gain.
GAIN_PROBLEMS = {
    "σ 1, 1.5 times": ({"sigma": 1, "other_sigma": 1, "gain": 1.5}, 0.6),
    "σ 1.25, 2 times": ({"sigma": 1.25, "other_sigma": 1.25, "gain": 2}, 0.5),
    "σ 2, 4 times": ({"sigma": 2, "other_sigma": 2, "gain": 4}, 0.5),
    "σ 2, 2 times": ({"sigma": 2, "other_sigma": 2, "gain": 2}, 0.05),
    "σ 2, 2 times, 200,000 rows": ({"sigma": 2, "other_sigma": 2, "gain": 2, "rows": 200_000}, 0.6),
    "σ 2.5, 3 times": ({"sigma": 0.5, "other_sigma": 2.5, "gain": 3}, 0.6),
}


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("σ 1, 1.5 times", 100),
        ("σ 2, 4 times", 100),
        *(pytest.param(name, 1000, marks=pytest.mark.long) for name in GAIN_PROBLEMS),
    ],
)
def test_real_gain_is_found(name, runs):
    parameters, min_rate = GAIN_PROBLEMS[name]
    rate = measure_verdict_rate(partial(draw_log, **parameters), runs)
    print(name, rate)
    assert rate >= min_rate


def test_heavy_tailed_guardrail_is_rarely_breached_by_chance():
    assessor, breach_count = Assessor(1, guardrail_directions={"refunds": -1, "revenue": 1}), 0
    for seed in range(100):
        log = draw_log(seed)
        guardrails = {"refunds": log.reward, "revenue": -log.reward}
        breached = assessor.screen_candidate(replace(log, reward=np.sign(log.reward)), guardrails).breached
        assert len(breached) in (0, 2)
        breach_count += bool(breached)
    assert breach_count <= 5


@pytest.mark.parametrize("block_count", [2, 37])
def test_partitions_do_not_change_the_interval(block_count):
    log = draw_log(0, rate=0.5)
    log = replace(log, reward=log.reward.round(-1))  # Ties at the last stored value and at the threshold.
    evaluator = OffPolicyEvaluator(())
    blocks = np.array_split(np.random.default_rng(0).permutation(len(log.reward)), block_count)
    for accumulate in (evaluator.accumulate_sums, evaluator.accumulate_variance):
        for rows in blocks:
            accumulate(evaluator.prepare_rows([LoggedFeedback(log.reward[rows], log.weight[rows])]))
    (actual,), expected = evaluator.finalize().evaluations, evaluate_policy(log)
    assert expected.tail_shape > 0.5
    assert (*actual.uplift, actual.tail_shape) == pytest.approx((*expected.uplift, expected.tail_shape), rel=1e-9)


def test_frequencies_equal_repeated_rows():
    log = draw_log(0)
    frequency = np.where(log.reward > 500, 1, 2)
    repeated = LoggedFeedback(np.repeat(log.reward, frequency), np.repeat(log.weight, frequency))
    counted = replace(log, frequency=frequency * 1.0)
    assert evaluate_policy(counted).uplift == pytest.approx(evaluate_policy(repeated).uplift)


def test_difference_of_two_targets_is_widened_and_that_of_copies_is_not():
    log = draw_log(0)
    copy = replace(log, weight=np.full(len(log.reward), 1 + 1e-15))
    comparison = evaluate_policies([log, copy])
    assert comparison.estimate_difference(0, 1) == pytest.approx(comparison.evaluations[0].uplift)
    assert comparison.evaluations[1].tail_shape is None


def test_cap_or_stated_range_narrows_the_interval():
    log = draw_log(0)
    cap = np.sort(log.reward)[-3]
    unbounded, capped = evaluate_policy(log), evaluate_policy(replace(log, reward=np.minimum(log.reward, cap)))
    stated = evaluate_policy(log, options=EstimatorOptions(reward_range=(0, log.reward.max())))
    assert unbounded.tail_shape > 1 and capped.tail_shape is None
    assert unbounded.uplift.low < stated.uplift.low < capped.uplift.low


def test_evaluate_names_the_heavy_tail_and_its_remedy():
    log = draw_log(0)
    columns = {"action": (log.weight < 1) * 1, "reward": log.reward, "target_propensity": log.weight / 2}
    result = evaluate(pd.DataFrame(columns).assign(propensity=0.5))
    (diagnostic,) = (each for each in result.diagnostics if each.code == "estimators.heavy_tail")
    assert "cap 'reward'" in format_diagnostic(diagnostic) and "'reward_range'" in format_diagnostic(diagnostic)


@pytest.mark.filterwarnings("error")
def test_interval_is_finite_and_ordered_for_extreme_rewards_and_weights():
    rng = np.random.default_rng(0)
    for _ in range(100):
        row_count = rng.choice([1, 6, 40, 3000])
        reward = np.exp(rng.uniform(rng.choice([-740, -3]), rng.choice([0, 200]), row_count))
        reward *= rng.choice([[-1, 1], [0, 1], [-1, 0]][rng.integers(3)], row_count)
        weight = np.exp(rng.uniform(rng.choice([-300, -1]), 1, row_count)) * (rng.random(row_count) < 0.9)
        evaluation = evaluate_policy(LoggedFeedback(reward, weight), ())
        for value, low, high in (evaluation.recommended, evaluation.uplift, evaluation.logging_value):
            assert -np.inf < low <= value <= high < np.inf
