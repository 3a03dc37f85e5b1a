"""The recommended interval on simulated logs whose true values are known exactly.

`pytest -m long -s` on this file prints the figures in docs/validation.md.
"""

from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from slatelab.engine.ope.evaluator import evaluate_policy
from slatelab.engine.ope.feedback import LoggedFeedback


def build_epsilon_greedy(scores, exploration):
    actions = scores.shape[-1]
    return (1 - exploration) * np.eye(actions)[scores.argmax(-1)] + exploration / actions


def compute_softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


def draw_actions(rng, probabilities):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)


def create_bandit(
    rng,
    exploration=0.5,
    rate=0.5,
    rows=2000,
    skew=0.0,
    users=0,
    model=False,
    noise=1.0,
    logging_share=0.0,
    inverse_temperature=0.0,
):
    """200 contexts, 10 actions, logged ε-greedily on a noisy score. The target is 90% greedy on the true logits."""
    logits = rng.normal(size=(200, 10))
    score = logits + noise * rng.normal(size=logits.shape)
    logging_policy = (
        compute_softmax(inverse_temperature * score)
        if inverse_temperature
        else build_epsilon_greedy(score, exploration)
    )
    target = logging_share * logging_policy + (1 - logging_share) * build_epsilon_greedy(logits, 0.1)
    clicks = 1 / (1 + np.exp(-logits))
    clicks *= min(1, rate / (logging_policy * clicks).sum(1).mean())

    def draw_feedback():
        cluster, click_multiplier, context = None, 1.0, rng.integers(200, size=rows)
        if users:  # Users differ in how much they are seen, in their context and, widely, in how much they click.
            cluster = np.repeat(np.arange(users), rng.geometric(users / rows, users))
            context = rng.integers(200, size=users)[cluster]
            click_multiplier = 20 * rng.beta(0.3, 5.7, users)[cluster]
        action = draw_actions(rng, logging_policy[context])
        reward = (rng.random(len(context)) < click_multiplier * clicks[context, action]) * 1.0
        if skew:
            reward *= rng.lognormal(-(skew**2) / 2, skew, len(context))
        propensity = logging_policy[context, action]
        predicted, expected = (clicks[context, action], (target * clicks).sum(1)[context]) if model else (None, None)
        weight, bound = target[context, action] / propensity, target.max() / propensity.min()
        return LoggedFeedback(reward, weight, "one_step", predicted, expected, cluster=cluster, weight_bound=bound)

    return draw_feedback, (target * clicks).sum(1).mean(), (logging_policy * clicks).sum(1).mean()


def create_slates(rng, sharpness=0.3, count=4000, competition=False, rate=1.0):
    """Three of five items. Clicks fall with the appeal of the items above or, with competition, of all others."""
    lists = np.array(list(permutations(range(5), 3)))
    appeal = rng.uniform(0.1, 0.6, (20, 5))

    def compute_conditionals(scores):
        shown = np.exp(scores)[:, lists]
        return shown / (np.exp(scores).sum(1)[:, None, None] - shown.cumsum(2) + shown)

    logging_policy, target = (
        compute_conditionals(sharpness * rng.normal(size=appeal.shape)),
        compute_conditionals(6 * appeal),
    )
    shown = appeal[:, lists]
    clicks = rate * shown / (1 + 2 * ((shown.sum(2, keepdims=True) if competition else shown.cumsum(2)) - shown))

    def draw_feedback():
        context = rng.integers(20, size=count)
        cells = context, draw_actions(rng, logging_policy.prod(2)[context])
        reward = (rng.random((count, 3)) < clicks[cells]) * 1.0
        return LoggedFeedback(
            reward.ravel(), (target[cells] / logging_policy[cells]).ravel(), "slate", step=np.tile(range(3), count)
        )

    return draw_feedback, *((policy.prod(2) * clicks.sum(2)).sum(1).mean() for policy in (target, logging_policy))


def create_sessions(rng, logging_policy=0.5, target=0.3, horizon=8, count=4000):
    """Clickbait, served with the given probabilities, is clicked more and uses up one of a user's three lives."""
    clicks = np.array([[0, 0.25, 0.35, 0.45], [0, 0.5, 0.65, 0.8]])  # By action and lives.

    def compute_value(bait_probability):
        future_values = np.zeros(4)
        for _ in range(horizon):
            future_values[1:] = (1 - bait_probability) * (clicks[0] + future_values)[1:] + bait_probability * (
                clicks[1, 1:] + future_values[:-1]
            )
        return future_values[3]

    def draw_feedback():
        bait = (rng.random((count, horizon)) < logging_policy) * 1
        lives = np.maximum(3 - bait.cumsum(1) + bait, 0)
        reward = (rng.random(bait.shape) < clicks[bait, lives]) * 1.0
        weight = np.where(bait, target / logging_policy, (1 - target) / (1 - logging_policy))
        return LoggedFeedback(reward[lives > 0], weight[lives > 0], "sequential", step=np.nonzero(lives)[1])

    return draw_feedback, compute_value(target), compute_value(logging_policy)


# The problem, and the maximum median width of the interval.
LOW_OVERLAP = {
    "ε 0.02": (partial(create_bandit, exploration=0.02), 0.85),
    "ε 0.005": (partial(create_bandit, exploration=0.005), 0.85),
    "ε 0.02, 3% clicks": (partial(create_bandit, exploration=0.02, rate=0.03), 0.85),
    "ε 0.5, 3% clicks": (partial(create_bandit, rate=0.03), 0.07),
    "no exploration": (partial(create_bandit, exploration=1e-12), 0.85),
    "sharp softmax logger": (partial(create_bandit, inverse_temperature=4), 0.85),
    "revenue, ε 0.05": (partial(create_bandit, exploration=0.05, rate=0.1, skew=1.5), np.inf),
    "revenue, 2,000 rows": (partial(create_bandit, rate=0.05, skew=1.5), np.inf),
    "100 users, 1% clicks": (partial(create_bandit, rate=0.01, rows=4000, users=100), np.inf),
    "slates, sharp logger": (partial(create_slates, sharpness=2.5, count=1000, competition=True), np.inf),
    "sessions, 24 steps": (partial(create_sessions, horizon=24, count=2000), np.inf),
    "sessions, far candidate": (
        partial(create_sessions, logging_policy=0.6, target=0.05, horizon=16, count=1000),
        np.inf,
    ),
}
HIGH_OVERLAP = {
    "ε 0.5": (create_bandit, 0.16),
    "ε 0.5, exact model": (partial(create_bandit, model=True), 0.16),
    "candidate near the logger": (partial(create_bandit, rate=0.03, logging_share=0.9, rows=5000), np.inf),
    "softmax logger": (partial(create_bandit, inverse_temperature=0.7, rows=5000), np.inf),
    "revenue, 20,000 rows": (partial(create_bandit, rate=0.1, skew=1.2, rows=20_000), np.inf),
    "2,000 users, 1% clicks": (partial(create_bandit, rate=0.01, rows=40_000, users=2000), np.inf),
    "slates": (create_slates, np.inf),
    "slates with rivalry": (partial(create_slates, competition=True), np.inf),
    "sessions": (create_sessions, np.inf),
}


def measure_coverage(create_problem, runs, seed=0):
    draw_feedback, true_value, logging_value = create_problem(np.random.default_rng(seed))
    with threadpool_limits(1):
        evaluations = [evaluate_policy(draw_feedback(), ()) for _ in range(runs)]
    value, low, high = np.array([evaluation.recommended for evaluation in evaluations]).T
    uplift, uplift_low, uplift_high = np.array([evaluation.uplift for evaluation in evaluations]).T
    trusted, covered = (
        np.array([evaluation.trusted for evaluation in evaluations]),
        (low <= true_value) & (true_value <= high),
    )
    return pd.Series(
        {
            "coverage": covered.mean(),
            "trusted": trusted.mean(),
            "trusted and missed": (trusted & ~covered).mean(),
            "width": np.median(high - low),
            "width / needed": np.median(high - low) / (3.92 * value.std()),
            "uplift coverage": np.mean(
                (uplift_low <= true_value - logging_value) & (true_value - logging_value <= uplift_high)
            ),
            "uplift width / needed": np.median(uplift_high - uplift_low) / (3.92 * uplift.std()),
        }
    )


@pytest.mark.parametrize("name", LOW_OVERLAP | HIGH_OVERLAP)
@pytest.mark.parametrize("runs", [200, pytest.param(2000, marks=pytest.mark.long)])
def test_recommended_interval_covers_and_is_not_too_wide(name, runs):
    create_problem, max_width = (LOW_OVERLAP | HIGH_OVERLAP)[name]
    metrics = measure_coverage(create_problem, runs)
    print(name, metrics.round(3).to_dict())
    tolerance = 0.03 if runs < 2000 else 0
    assert metrics["coverage"] >= 0.93 - tolerance
    assert metrics["uplift coverage"] >= 0.93 - tolerance
    assert metrics["trusted and missed"] <= 0.08 * metrics["trusted"] + 0.01 + tolerance
    assert metrics["width"] <= max_width
    if name in HIGH_OVERLAP:
        assert metrics["trusted"] >= 0.95 - tolerance
        assert metrics["width / needed"] <= 1.5
