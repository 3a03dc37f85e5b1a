"""The terms of differences-in-Q against exact values, and its place in the estimators' contract."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine.ope.accumulators import PointEstimates, accumulate_value_sums
from slatelab.engine.ope.estimators import ESTIMATORS
from slatelab.engine.ope.evaluator import OffPolicyEvaluator, evaluate_policies, evaluate_policy
from slatelab.engine.ope.feedback import EpisodeIndex, EstimatorOptions, LoggedFeedback, WeightedRows

HORIZON = 5


def build_feedback(log, **columns):
    weight, step = (log["target_propensity"] / log["propensity"]).to_numpy(), log["step"].to_numpy() - 1
    return LoggedFeedback(log["reward"].to_numpy(), weight, "sequential", step=step, **columns)


@pytest.fixture(scope="module")
def log(markov_sessions):
    return markov_sessions.create_moods(session_count=3000, sessions_per_user=3).generate_log(0)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0.0, 0.8, 1.0]))
def test_terms_are_the_taylor_coefficients_of_the_value_between_the_policies(seed, gamma):
    """The log holds every possible session, with its probability as the sample weight."""
    rng = np.random.default_rng(seed)
    logging_share, target_share = rng.uniform(0.1, 0.9, (2, HORIZON))
    rewards = rng.normal(size=(HORIZON, HORIZON + 1))  # By step and count of action 1. Its third ends the session.
    sessions = {each[: np.searchsorted(np.cumsum(each), 3) + 1] for each in product((0, 1), repeat=HORIZON)}
    sessions = [np.array(each) for each in sorted(sessions)]

    def get_probabilities(share, actions):
        return np.where(actions, share[: len(actions)], 1 - share[: len(actions)])

    def get_rewards(actions):
        return rewards[np.arange(len(actions)), actions.cumsum()]

    def compute_value(share):
        returns = (get_rewards(each) @ gamma ** np.arange(len(each)) for each in sessions)
        return sum(get_probabilities(share, each).prod() * value for each, value in zip(sessions, returns, strict=True))

    mixtures = np.linspace(-1, 1, HORIZON + 1)
    values = [compute_value(logging_share + each * (target_share - logging_share)) for each in mixtures]
    feedback = LoggedFeedback(
        np.concatenate([get_rewards(each) for each in sessions]),
        np.concatenate([get_probabilities(target_share, x) / get_probabilities(logging_share, x) for x in sessions]),
        "sequential",
        step=np.concatenate([np.arange(len(each)) for each in sessions]),
        sample_weight=np.concatenate([np.full(len(x), get_probabilities(logging_share, x).prod()) for x in sessions]),
    )
    estimators = {"dq": ESTIMATORS["sequential"]["dq"]}
    sums = accumulate_value_sums(WeightedRows(feedback, EpisodeIndex(feedback, gamma)), estimators.values())
    terms = PointEstimates(sums, estimators, EstimatorOptions(gamma=gamma)).expansion.terms
    assert terms == pytest.approx(np.polynomial.polynomial.polyfit(mixtures, values, HORIZON)[1:5], abs=1e-9)


def test_blocks_give_the_result_of_the_whole_log(log):
    whole = evaluate_policy(build_feedback(log, cluster=log["user_id"].to_numpy()))
    evaluator = OffPolicyEvaluator()
    parts = (part for _, part in log.groupby(log["user_id"] % 3))
    blocks = [evaluator.prepare_rows([build_feedback(part, cluster=part["user_id"].to_numpy())]) for part in parts]
    for accumulate in (evaluator.accumulate_sums, evaluator.accumulate_variance):
        for block in blocks:
            accumulate(block)
    (merged,) = evaluator.finalize().evaluations
    assert whole.estimator == merged.estimator == "dq"
    assert [*merged.uplift, *merged.recommended] == pytest.approx([*whole.uplift, *whole.recommended], rel=1e-9)


def test_copies_of_a_session_in_one_cluster_do_not_narrow_the_interval(log):
    feedback = build_feedback(log)
    reward, weight, step, cluster = (
        np.tile(each, 4) for each in (feedback.reward, feedback.weight, feedback.step, log["episode"].to_numpy())
    )
    copies = LoggedFeedback(reward, weight, "sequential", step=step)
    evaluations = map(evaluate_policy, (feedback, copies, replace(copies, cluster=cluster)))
    single, unclustered, clustered = (each.estimates["dq"].margin for each in evaluations)
    assert unclustered < 0.6 * single and clustered == pytest.approx(single, rel=0.1)


def test_negated_rewards_mirror_the_interval(log):
    feedback = build_feedback(log)
    value, low, high = evaluate_policy(replace(feedback, reward=-feedback.reward)).uplift
    assert evaluate_policy(feedback).uplift == pytest.approx((-value, -high, -low))


def test_differences_are_paired_with_other_estimators(log):
    feedback = build_feedback(log)
    comparison = evaluate_policies([feedback, replace(feedback, weight=np.ones(len(log)))])
    demotion, copy = comparison.evaluations
    assert (demotion.estimator, copy.estimator) == ("dq", "snpdis")
    assert copy.estimates["dq"].value == copy.logging_value.value
    assert comparison.estimate_difference(0, -1) == demotion.uplift
    difference = comparison.estimate_difference(0, 1)
    assert difference.value == pytest.approx(demotion.uplift.value) and difference.low > 0


def test_short_sessions_keep_importance_sampling(log):
    assert evaluate_policy(build_feedback(log[log["step"] <= 4])).estimator == "snpdis"


def test_wrong_propensities_are_not_trusted(log):
    feedback = build_feedback(log)
    assert not evaluate_policy(replace(feedback, weight=1.02 * feedback.weight)).trusted


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([1, 3, 400]), st.sampled_from([0.01, 0.3, 3, 30]), st.booleans())
def test_any_weights_give_ordered_finite_intervals(seed, session_count, sigma, has_zero_weights):
    rng = np.random.default_rng(seed)
    step = np.concatenate([np.arange(length) for length in rng.geometric(0.08, session_count)])
    weight = rng.lognormal(-(sigma**2) / 2 * rng.integers(2), sigma, len(step))
    weight *= rng.random(len(step)) >= 0.5 * has_zero_weights
    evaluation = evaluate_policy(LoggedFeedback(rng.normal(1, 2, len(step)), weight, "sequential", step=step))
    for value, low, high in (evaluation.uplift, evaluation.recommended):
        assert -np.inf < low <= value <= high < np.inf


def test_importance_sampling_is_not_trusted_where_the_log_lacks_its_heaviest_weights():
    """Each step's weight is 4 or 1 / 4, yet no session's product leaves the range from 0.4 to 1.6."""
    session, step = np.divmod(np.arange(2000 * 20), 20)
    products = np.where((session + step) % 2, 1.6, 0.4)
    weight = products / np.where(step > 0, np.roll(products, 1), 1)
    reward = np.random.default_rng(0).random(len(step))
    evaluation = evaluate_policy(LoggedFeedback(reward, weight, "sequential", step=step))
    assert [each.code for each in evaluation.diagnostics] == ["estimators.weight_growth", "estimators.distant_target"]
