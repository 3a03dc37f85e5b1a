import numpy as np
import pytest

from slatelab.engine.environments.sessions.two_item import PiecewiseLinear, build_two_item_policy, compute_exact_return
from slatelab.engine.environments.sessions.two_item_rollout import log_sessions
from slatelab.engine.ope.feedback import EstimatorOptions, LoggedFeedback
from slatelab.engine.policies.off_policy.selection import (
    Assessor,
    estimate_required_episodes,
)
from slatelab.engine.policies.off_policy.shortlist import PolicyChoices, rank_candidates, select_shortlist
from slatelab.engine.policies.off_policy.training_log import FeedbackBuilder, TrainingLog, fit_advantage_model
from slatelab.scenarios import load


def draw_arm_feedback(rates, row_count, rng):
    """A uniform log, and for each action the candidate that always takes it."""
    action = rng.integers(len(rates), size=row_count)
    reward = (rng.random(row_count) < np.array(rates)[action]).astype(float)
    count = float(len(rates))
    return action, [LoggedFeedback(reward, count * (action == arm), weight_bound=count) for arm in range(len(rates))]


def test_candidates_get_their_verdicts_ranks_and_shortlist():
    rng = np.random.default_rng(0)
    action, (good, best, bad, _) = draw_arm_feedback([0.4, 0.5, 0.1, 0.2], 8000, rng)
    hides = {"hides": (rng.random(8000) < np.where(action == 1, 0.2, 0.05)).astype(float)}
    sparse = LoggedFeedback(good.reward, 400.0 * (np.cumsum(good.reward) * good.reward % 120 == 1))
    copy = LoggedFeedback(good.reward, np.ones(8000))
    assessments = [
        Assessor(5, guardrail_directions={"hides": -1}).screen_candidate(each, hides)
        for each in (sparse, bad, best, copy, good)
    ]
    assert [each.verdict for each in assessments] == ["unjudged", "worse", "breach", "no_gain", "better"]
    assert rank_candidates(assessments) == [2, 4, 3, 1, 0]
    assert select_shortlist(assessments, 3, lambda index: PolicyChoices(good.weight, copy.weight)) == ([4], {})


def test_lower_bound_falls_with_the_number_of_candidates():
    _, (candidate, _) = draw_arm_feedback([0.33, 0.3], 8000, np.random.default_rng(1))
    alone, among_many = (Assessor(size).screen_candidate(candidate) for size in (1, 100))
    assert among_many.bound < 0 < alone.uplift.low == pytest.approx(alone.bound)
    assert (alone.verdict, among_many.verdict) == ("better", "promising")


@pytest.mark.parametrize("log_count", [150, pytest.param(3000, marks=pytest.mark.long)])
def test_false_winner_rate_is_controlled_among_equal_candidates(log_count):
    """Candidates that share no row are the worst case for picking the best."""
    rng, winner_count, uncorrected_count = np.random.default_rng(2), 0, 0
    for _ in range(log_count):
        assessments = [Assessor(12).screen_candidate(each) for each in draw_arm_feedback([0.3] * 12, 3000, rng)[1]]
        winner_count += any(each.verdict == "better" for each in assessments)
        uncorrected_count += any(each.uplift.low > 0 for each in assessments)
    assert winner_count / log_count <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / log_count)
    assert uncorrected_count / log_count > 0.15


def test_required_episodes_give_the_requested_power():
    rng, rates = np.random.default_rng(3), [0.33, 0.29, 0.29, 0.29]
    pilot = [Assessor(4).screen_candidate(each) for each in draw_arm_feedback(rates, 2000, rng)[1]]
    row_count = round(estimate_required_episodes(0.03, 0.3 * 0.7, pilot, power=0.8))
    is_detected = [
        Assessor(4).screen_candidate(draw_arm_feedback(rates, row_count, rng)[1][0]).verdict == "better"
        for _ in range(300)
    ]
    assert np.mean(is_detected) == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize("clickbait_rate", [0.2, 0.8])
def test_session_policy_interval_covers_its_exact_return(clickbait_rate):
    scenario, rng = load("session", erosion=1.5, max_steps=6), np.random.default_rng(4)

    def draw_training_log(episodes):
        log = log_sessions(scenario, build_two_item_policy(scenario, "random"), episodes, rng)
        design = np.column_stack([np.ones(len(log.step)), log.patience]).astype(np.float32)
        columns = np.arange(len(design)), log.action, log.reward, log.propensity
        return TrainingLog(design, np.array([-1, 0]), 2, *columns, "sequential", log.step, gamma=scenario.gamma)

    theta = np.float32([[np.log(1 - clickbait_rate), 0], [np.log(clickbait_rate), 0]])
    feedback = FeedbackBuilder(draw_training_log(20_000), fit_advantage_model(draw_training_log(2000))).build_feedback(
        theta
    )
    evaluation = Assessor(1, EstimatorOptions(gamma=scenario.gamma), ["dr"]).screen_candidate(feedback).evaluation
    truth = compute_exact_return(scenario, (PiecewiseLinear.from_line(clickbait_rate),) * 6)
    for estimate in (evaluation.recommended, evaluation.estimates["dr"]):
        assert estimate.low < truth < estimate.high and estimate.margin < 0.05 * truth
