"""The estimators and their intervals, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine.ope.estimators import ESTIMATORS
from slatelab.engine.ope.evaluator import evaluate_policy
from slatelab.engine.ope.feedback import EstimatorOptions, LoggedFeedback
from slatelab.engine.ope.ranking.values import CLICK_MODEL_DR
from slatelab.engine.reporting.estimators import ESTIMATOR_FORMATS
from slatelab.engine.reporting.reporter import format_diagnostic
from slatelab.engine.stats.intervals import compute_wilson_interval


def draw_ragged_log(seed, episodes=30):
    rng = np.random.default_rng(seed)
    step = np.concatenate([np.arange(length) for length in rng.integers(1, 6, episodes)])
    reward, weight, predicted, expected = rng.uniform(0.2, 1.8, (4, len(step)))
    return LoggedFeedback(reward, weight, "sequential", predicted, expected, step)


def select_rows(log, rows):
    names = ("reward", "weight", "predicted_reward", "expected_reward", "step")
    return replace(log, **{name: getattr(log, name)[rows] for name in names})


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0.0, 0.7, 1.0]))
def test_ended_episode_equals_one_padded_with_zero_rewards(seed, gamma):
    log = draw_ragged_log(seed)
    cells = (np.cumsum(log.step == 0) - 1) * 5 + log.step

    def pad_rows(values, fill_value):
        full = np.full(30 * 5, fill_value)
        full[cells] = values
        return full

    columns = [pad_rows(log.reward, 0.0), pad_rows(log.weight, 1.0), "sequential"]
    full = LoggedFeedback(
        *columns, pad_rows(log.predicted_reward, 0.0), pad_rows(log.expected_reward, 0.0), np.tile(np.arange(5), 30)
    )
    short, long = (
        evaluate_policy(feedback, options=EstimatorOptions(gamma=gamma)).estimates for feedback in (log, full)
    )
    for name in short.keys() - {"dq"}:  # It centers each step on the episodes that reach it.
        assert short[name] == pytest.approx(long[name])


def test_wald_standard_errors_match_the_jackknife():
    log = draw_ragged_log(0, episodes=300)
    episode = np.cumsum(log.step == 0) - 1
    leave_one_out = [evaluate_policy(select_rows(log, episode != index)).estimates for index in range(300)]
    for name, estimate in evaluate_policy(log).estimates.items():
        error = np.std([estimates[name].value for estimates in leave_one_out]) * np.sqrt(299)
        assert estimate.margin == pytest.approx(1.968 * error, rel=0.06)


@pytest.mark.parametrize("clicks", [0, 5, 300, 1000])
def test_score_interval_equals_wilson_for_equal_weights_and_clicks(clicks):
    log = LoggedFeedback((np.arange(1000) < clicks) * 1.0, np.ones(1000))
    assert evaluate_policy(log).recommended == pytest.approx(compute_wilson_interval(clicks / 1000, 1000), abs=1e-4)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([-1e6, -1.0, 1e-6, 40.0]), st.sampled_from([0.0, 3.0]))
def test_recommended_estimate_is_affine_equivariant(seed, scale, shift):
    rng = np.random.default_rng(seed)
    reward, weight = rng.lognormal(size=(2, 400)) / 1.65
    plain, rescaled = (evaluate_policy(LoggedFeedback(values, weight)) for values in (reward, scale * (reward + shift)))
    assert sorted(rescaled.recommended) == pytest.approx(
        sorted(scale * (np.array(plain.recommended) + shift)), rel=1e-6
    )
    assert sorted(rescaled.uplift) == pytest.approx(sorted(scale * np.array(plain.uplift)), rel=1e-6)


def test_tuned_threshold_transforms_weights_only_if_that_lowers_the_error():
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(100):
        weight = rng.lognormal(-2, 2, 1000)
        log = LoggedFeedback(
            rng.normal(size=1000), weight, predicted_reward=np.zeros(1000), expected_reward=np.zeros(1000)
        )
        errors.append([evaluate_policy(log).estimates[name].value for name in ("dr", "switch_dr", "shrunk_dr")])
    plain, *transformed = np.mean(np.square(errors), axis=0)
    assert max(transformed) < 0.7 * plain
    informative = evaluate_policy(LoggedFeedback(np.ones(10_000), np.tile([0.0, 0, 0, 4], 2500)))
    assert informative.estimates["clipped_ips"].value == pytest.approx(1)


ONES = np.ones(4000)
CLICKS = np.arange(4000) % 2 * 1.0


@pytest.mark.parametrize(
    ("feedback", "code", "message"),
    [
        (LoggedFeedback(CLICKS[:80], ONES[:80]), "low_effective_size", "80 rows are worth about 80"),
        (LoggedFeedback(CLICKS, 0.95 * ONES), "mean_weight", "weights average 0.95"),
        (LoggedFeedback(CLICKS, 1.05 * ONES), "mean_weight", "weights average 1.05"),
        (LoggedFeedback(CLICKS, np.append(240, 0.94 * ONES[1:])), "dominant_weight", "holds 6% of all the weight"),
        (LoggedFeedback((np.arange(4000) < 9) * 1.0, ONES), "few_rewards", "9 had a reward"),
        (LoggedFeedback(np.append(2000, CLICKS[1:]), ONES), "dominant_reward", "makes up 50% of the estimate"),
        (LoggedFeedback(CLICKS, ONES, cluster=np.arange(4000) // 200), "few_clusters", "20 independent units"),
        (LoggedFeedback(CLICKS, ONES, unsupported_share=0.05), "unsupported_actions", "5% of its choices"),
        (LoggedFeedback(CLICKS, 0 * ONES), "no_overlap", "No row in the log"),
    ],
)
def test_each_failed_overlap_check_gives_one_diagnostic(feedback, code, message):
    evaluation = evaluate_policy(feedback)
    (diagnostic,) = evaluation.diagnostics
    assert (diagnostic.code, diagnostic.severity, evaluation.trusted) == (f"estimators.{code}", "untrusted", False)
    assert message in format_diagnostic(diagnostic)


def test_log_with_full_overlap_is_trusted():
    evaluation = evaluate_policy(LoggedFeedback(CLICKS, ONES))
    assert (evaluation.diagnostics, evaluation.trusted) == ((), True)


@pytest.mark.parametrize(
    ("predictions", "always_model", "expected"),
    [
        (None, False, ("snips", "no_model")),
        (CLICKS, False, ("sndr", "model_narrower")),
        (1 - CLICKS, False, ("snips", "model_not_narrower")),
        (1 - CLICKS, True, ("sndr", "model_required")),
    ],
)
def test_reward_model_is_selected_if_required_or_narrower(predictions, always_model, expected):
    feedback = LoggedFeedback(CLICKS, ONES, predicted_reward=predictions, expected_reward=ONES / 2)
    evaluation = evaluate_policy(feedback, options=EstimatorOptions(always_model=always_model))
    assert (evaluation.estimator, evaluation.selection_reason) == expected


def test_every_estimator_has_a_label():
    assert {CLICK_MODEL_DR, *(name for each in ESTIMATORS.values() for name in each)} == set(ESTIMATOR_FORMATS)


def test_frequency_with_clusters_is_rejected():
    with pytest.raises(ValueError, match="'frequency' cannot be combined"):
        LoggedFeedback(np.ones(2), np.ones(2), cluster=np.arange(2), frequency=np.ones(2))
