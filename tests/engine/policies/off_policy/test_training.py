from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from slatelab.engine.policies.off_policy.selection import Assessor
from slatelab.engine.policies.off_policy.training import (
    Hyperparameters,
    convert_to_score_gradient,
    draw_batches,
    draw_hyperparameters,
    train_and_assess,
    train_policies,
)
from slatelab.engine.policies.off_policy.training_log import FeedbackBuilder, TrainingLog, fit_advantage_model
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.plackett_luce import compute_position_probabilities, sample_slates

INTERCEPT_ONLY = np.ones((1, 1), np.float32), np.array([-1])


def compute_gradient(scores, q, action, advantage, propensity, uses_model, cap, size):
    probabilities = np.ascontiguousarray(softmax(scores, axis=1).T[None], np.float32)
    q, advantage, propensity = (np.ascontiguousarray(each, np.float32) for each in (q.T, advantage, propensity))
    convert_to_score_gradient(
        probabilities, q, action, advantage, propensity, np.float32([uses_model]), np.float32([cap]), size
    )
    return probabilities[0].T


@pytest.fixture
def batch():
    rng = np.random.default_rng(0)
    scores, q = rng.normal(size=(2, 20, 4))
    return scores, q, rng.integers(4, size=20), rng.normal(size=20), rng.uniform(0.05, 1, 20)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("uses_model", [0, 1])
def test_score_gradient_matches_finite_differences(batch, uses_model, size):
    scores, q, action, advantage, propensity = batch
    cells = np.arange(20), action

    def compute_objective(scores):
        shown = (1 - (1 - softmax(scores, axis=1)) ** size) / size
        return uses_model * (shown * q).sum(axis=1) + shown[cells] / propensity * (advantage - uses_model * q[cells])

    slopes = np.column_stack(
        [(compute_objective(scores + 1e-6 * e) - compute_objective(scores - 1e-6 * e)) / 2e-6 for e in np.eye(4)]
    )
    np.testing.assert_allclose(compute_gradient(*batch, uses_model, np.inf, size), slopes, atol=1e-5)


def test_weight_cap_limits_the_reinforce_gradient(batch):
    scores, _, action, advantage, propensity = batch
    weight = softmax(scores, axis=1)[np.arange(20), action] / propensity
    assert weight.min() < 1 < weight.max()
    expected = (np.minimum(weight, 1) * advantage)[:, None] * (
        np.eye(scores.shape[1])[action] - softmax(scores, axis=1)
    )
    np.testing.assert_allclose(compute_gradient(*batch, 0, 1.0, 1), expected, atol=1e-5)


def generate_contextual_log(row_count=6000):
    """The first feature says which of two items is best, and the second is noise. Logging favors a mediocre third."""
    rng = np.random.default_rng(1)
    design = np.column_stack([np.ones(row_count), rng.choice([-1, 1], row_count), rng.normal(size=row_count)]).astype(
        np.float32
    )
    probabilities = np.array([0.1, 0.1, 0.8])
    action = rng.choice(3, row_count, p=probabilities)
    rate = np.where(action == 2, 0.3, np.where(action == (design[:, 1] > 0), 0.6, 0.1))
    reward = (rng.random(row_count) < rate).astype(float)
    return TrainingLog(design, np.arange(-1, 2), 3, np.arange(row_count), action, reward, probabilities[action])


def train_on_log(log, *candidates):
    batches = draw_batches(log, fit_advantage_model(log), np.random.default_rng(0))
    return train_policies(log.design, log.feature_of_term, batches, candidates)


@pytest.mark.parametrize("objective", ["dr", "ips"])
def test_policy_learns_the_best_action_by_context_despite_logging_bias(objective):
    (theta,) = train_on_log(generate_contextual_log(), Hyperparameters(objective, (0, 1), 1e-4, np.inf))
    probabilities = softmax(np.array([[1, -1, 0], [1, 1, 0]]) @ theta.T, axis=1)
    assert probabilities[0, 0] > 0.95 and probabilities[1, 1] > 0.95


def test_hyperparameters_limit_the_features_and_the_coefficient_norm():
    weak, strong, restricted = train_on_log(
        generate_contextual_log(),
        Hyperparameters("dr", (0, 1), 1e-4, 3),
        Hyperparameters("dr", (0, 1), 0.1, 3),
        Hyperparameters("dr", (1,), 1e-4, 3),
    )
    assert np.linalg.norm(strong) < np.linalg.norm(weak) / 2
    assert not restricted[:, 1].any() and restricted[:, 2].any()


def test_training_is_independent_of_reward_units():
    log, hyperparameters = generate_contextual_log(), Hyperparameters("dr", (0, 1), 1e-2, 3)
    in_cents = replace(log, reward=100 * log.reward - 7)
    np.testing.assert_allclose(train_on_log(in_cents, hyperparameters), train_on_log(log, hyperparameters), atol=1e-2)


def test_held_out_rewards_do_not_affect_training():
    log, candidates = generate_contextual_log(), draw_hyperparameters(6, 2, np.random.default_rng(0))
    is_held_out = np.arange(log.row_count) % 2 == 0
    results = [
        train_and_assess(each, is_held_out, candidates, Assessor(6), np.random.default_rng(0), ExecutionContext())
        for each in (log, replace(log, reward=np.where(is_held_out, 1 - log.reward, log.reward)))
    ]
    for first, second in zip(*results, strict=True):
        np.testing.assert_array_equal(first.theta, second.theta)
        assert first.assessment.uplift.value == pytest.approx(-second.assessment.uplift.value, abs=0.05)


def test_direction_minus_one_minimizes_the_reward_and_keeps_its_sign():
    log, candidates = generate_contextual_log(), draw_hyperparameters(1, 2, np.random.default_rng(0))
    is_held_out, assessor = np.arange(log.row_count) % 2 == 0, Assessor(1, direction=-1)
    (trained,) = train_and_assess(log, is_held_out, candidates, assessor, np.random.default_rng(0), ExecutionContext())
    assert trained.assessment.evaluation.recommended.value == pytest.approx(0.1, abs=0.04)
    assert trained.assessment.uplift.high < 0 and trained.assessment.verdict == "better"


@pytest.mark.parametrize("objective", ["dr", "ips"])
def test_sample_weights_undo_sampling_that_favors_the_worse_action(objective):
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=40_000)
    reward = (rng.random(len(action)) < np.where(action, 0.1, 0.2)) * 1.0
    sample_weight = np.where((action == 1) & (reward == 0), 10.0, 1.0)
    log = TrainingLog(*INTERCEPT_ONLY, 2, 0 * action, action, reward, np.full(len(action), 0.5))
    log = replace(log, sample_weight=sample_weight).select_rows(rng.random(len(action)) * sample_weight < 1)
    model, hyperparameters = fit_advantage_model(log), Hyperparameters(objective, (), 1e-2, np.inf)
    np.testing.assert_allclose(model.baseline + model.slopes.mean(axis=0)[:, 0], [0.2, 0.1], atol=0.01)
    theta = train_on_log(log, hyperparameters)
    evaluation = Assessor(1).screen_candidate(FeedbackBuilder(log, model).build_feedback(theta[0])).evaluation
    assert evaluation.trusted and evaluation.uplift.value == pytest.approx(0.045, abs=0.01)
    rescaled = replace(log, sample_weight=1000 * log.sample_weight)
    np.testing.assert_allclose(train_on_log(rescaled, hyperparameters), theta, atol=1e-3)


def test_hyperparameters_are_distinct_and_prefix_stable():
    many, few = (draw_hyperparameters(count, 5, np.random.default_rng(0)) for count in (100, 10))
    assert many[:10] == few and len(set(many)) == 100
    assert len({each.features for each in many}) > 20 and {each.objective for each in many} == {"dr", "ips"}


def generate_slate_log(rates, size, count):
    rng = np.random.default_rng(2)
    scores = np.tile(np.linspace(0, 0.5, len(rates)), (count, 1))
    shown = sample_slates(scores, size, rng)
    reward = (rng.random(shown.shape) < rates[shown]).astype(float).ravel()
    propensity, step = compute_position_probabilities(scores, shown).ravel(), np.tile(np.arange(size), count)
    return TrainingLog(
        *INTERCEPT_ONLY, len(rates), np.zeros(len(step), int), shown.ravel(), reward, propensity, "slate", step
    )


def test_top_k_correction_keeps_the_second_best_item_in_the_slate():
    log, hyperparameters = (
        generate_slate_log(np.array([0.6, 0.4, 0.1, 0.1, 0.1]), 2, 4000),
        Hyperparameters("dr", (), 1e-4, np.inf),
    )
    corrected, plain = (
        softmax(train_on_log(each, hyperparameters)[0, :, 0]) for each in (log, replace(log, kind="one_step"))
    )
    assert plain[1] < 0.05 < 0.2 < corrected[1] < corrected[0]
    assert corrected[2:].sum() < 0.02


def test_slate_weights_are_plackett_luce_and_the_interval_covers_the_truth():
    rates = np.array([0.6, 0.4, 0.1, 0.2, 0.1])
    log, theta = generate_slate_log(rates, 3, 30_000), np.float32([[1.5], [1], [0], [0.5], [-1]])
    feedback = FeedbackBuilder(log, fit_advantage_model(generate_slate_log(rates, 3, 300))).build_feedback(theta)
    scores = np.tile(theta.T.astype(float), (30_000, 1))
    expected = compute_position_probabilities(scores, log.action.reshape(-1, 3)).ravel()
    np.testing.assert_allclose(feedback.weight * log.propensity, expected, rtol=1e-9)
    truth = rates[sample_slates(scores, 3, np.random.default_rng(0))].sum(axis=1).mean()
    estimate = Assessor(1, estimators=["cascade_dr"]).screen_candidate(feedback).evaluation.estimates["cascade_dr"]
    assert estimate.low < truth < estimate.high and estimate.margin < 0.03
