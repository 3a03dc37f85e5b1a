"""Sample weights, against the log before sampling and by coverage."""

from dataclasses import astuple, replace
from functools import partial

import numpy as np
import pytest

from slatelab.engine.ope.evaluator import OffPolicyEvaluator, evaluate_policies, evaluate_policy
from slatelab.engine.ope.feedback import EstimatorOptions, LoggedFeedback
from tests.engine.ope.test_coverage import create_bandit, create_sessions, create_slates, measure_coverage

ROW_FIELDS = ("reward", "weight", "predicted_reward", "expected_reward", "marginal_weight", "step", "cluster")


def get_episode_indices(log):
    return np.arange(len(log.reward)) if log.step is None else np.cumsum(log.step == 0) - 1


def select_rows(log, rows):
    names = (*ROW_FIELDS, "sample_weight")
    return replace(log, **{name: column[rows] for name in names if (column := getattr(log, name)) is not None})


def draw_log(kind, is_clustered):
    rng = np.random.default_rng(0)
    step = None if kind == "one_step" else np.concatenate([np.arange(size) for size in rng.integers(1, 5, 400)])
    reward, weight, predicted, expected, marginal = rng.uniform(0.2, 1.8, (5, 400 if step is None else len(step)))
    log = LoggedFeedback(reward**3, weight, kind, predicted, expected, step, marginal, weight_bound=20.0)
    episode = get_episode_indices(log)
    return replace(log, cluster=episode // 4 if is_clustered else None, sample_weight=1.0 + episode % 3)


def list_numbers(evaluation):
    estimates = (*evaluation.estimates.values(), evaluation.recommended, evaluation.uplift, evaluation.logging_value)
    return [*np.ravel(estimates), *astuple(evaluation.overlap), *evaluation.thresholds.values()]


@pytest.fixture(
    params=[(kind, flag) for kind in ("one_step", "slate", "sequential") for flag in (False, True)], ids=str
)
def log(request):
    return draw_log(*request.param)


def test_equal_sample_weights_have_no_effect(log):
    expected = list_numbers(evaluate_policy(replace(log, sample_weight=None)))
    for scale in (1.0, 7.0):
        weighted = replace(log, sample_weight=np.full(len(log.reward), scale))
        assert list_numbers(evaluate_policy(weighted)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_scale_of_sample_weights_has_no_effect(log, scale):
    scaled = evaluate_policy(replace(log, sample_weight=scale * log.sample_weight))
    assert list_numbers(scaled) == pytest.approx(list_numbers(evaluate_policy(log)), rel=1e-9)


def test_point_estimates_equal_those_of_repeated_episodes(log):
    rows = np.concatenate([np.flatnonzero(log.sample_weight > copy) for copy in range(3)])
    options = EstimatorOptions(weighting="whole")
    repeated = evaluate_policies([replace(select_rows(log, rows), sample_weight=None)], options=options)
    weighted = evaluate_policies([log], options=options)
    (expected,), (actual,) = repeated.evaluations, weighted.evaluations
    for name in expected.estimates.keys() - {"clipped_ips", "switch_dr", "shrunk_dr", "dq"}:  # Tuned by variance.
        assert actual.estimates[name].value == pytest.approx(expected.estimates[name].value)
    assert actual.logging_value.value == pytest.approx(expected.logging_value.value)
    assert actual.mean_weight == pytest.approx(expected.mean_weight)
    assert (weighted.episode_count, weighted.variance) == (400, pytest.approx(repeated.variance))


def test_partitions_do_not_change_the_result(log):
    evaluator, is_first = OffPolicyEvaluator(), get_episode_indices(log) < 100
    for accumulate in (evaluator.accumulate_sums, evaluator.accumulate_variance):
        for rows in (is_first, ~is_first):
            accumulate(evaluator.prepare_rows([select_rows(log, rows)]))
    assert list_numbers(evaluator.finalize().evaluations[0]) == pytest.approx(list_numbers(evaluate_policy(log)))


def thin_log(log, rng, by_reward=True):
    """Keep one in ten of the episodes without a reward, or of a random half of all episodes."""
    episode = get_episode_indices(log)
    is_thinned = np.bincount(episode, log.reward) == 0 if by_reward else rng.random(episode[-1] + 1) < 0.5
    sample_weight = np.where(is_thinned, 10.0, 1.0)
    is_kept = rng.random(len(sample_weight)) * sample_weight < 1
    return select_rows(replace(log, sample_weight=sample_weight[episode]), is_kept[episode])


def test_thinned_clicks_remain_a_rate_and_lose_little_precision():
    rng = np.random.default_rng(0)
    log = create_bandit(rng, rate=0.02, rows=100_000)[0]()
    full, thinned = evaluate_policy(log), evaluate_policies([thin_log(log, rng)])
    (evaluation,) = thinned.evaluations
    rate = evaluation.logging_value.value
    assert thinned.variance == pytest.approx(rate * (1 - rate), abs=1e-12)
    assert evaluation.trusted
    assert evaluation.ess < thinned.episode_count < 15_000
    assert evaluation.uplift.value == pytest.approx(full.uplift.value, abs=full.uplift.margin)
    assert full.uplift.margin < evaluation.uplift.margin < 1.3 * full.uplift.margin


THINNED_PROBLEMS = {
    "3% clicks": (partial(create_bandit, rate=0.03, rows=20_000), True),
    "50% clicks, exact model": (partial(create_bandit, rows=10_000, model=True), True),
    "revenue": (partial(create_bandit, rate=0.05, skew=1.0, rows=20_000), True),
    "users": (partial(create_bandit, rate=0.01, rows=40_000, users=2000), True),
    "slates": (partial(create_slates, rate=0.2, count=8000), True),
    "sessions": (create_sessions, True),
    "strata": (partial(create_bandit, rate=0.03, rows=20_000), False),
    "strata, 20 clicks": (partial(create_bandit, rate=0.004, rows=10_000, logging_share=0.9), False),
}


@pytest.mark.parametrize("name", THINNED_PROBLEMS)
@pytest.mark.parametrize("runs", [60, pytest.param(1000, marks=pytest.mark.long)])
def test_interval_covers_on_thinned_logs(name, runs):
    create_problem, by_reward = THINNED_PROBLEMS[name]

    def create_thinned_problem(rng):
        draw_feedback, *values = create_problem(rng)
        return lambda: thin_log(draw_feedback(), rng, by_reward), *values

    metrics = measure_coverage(create_thinned_problem, runs)
    print(name, metrics.round(3).to_dict())
    assert min(metrics["coverage"], metrics["uplift coverage"]) >= (0.92 if runs > 60 else 0.88)
    assert metrics["width / needed"] <= 1.5
