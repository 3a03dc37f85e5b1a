"""Fitted Q evaluation, the reward model of slates and sessions."""

import numpy as np
import pandas as pd
import pytest

from slatelab.engine.analyses.decisions import fitting

STEPS, CLICKBAIT_RATE = 4, 0.3
SLATE_COLUMNS = {"episode": "slate_id", "step": "position"}


def generate_sessions(count=3000, seed=0):
    """A step earns the user's patience x0, plus 0.5 for clickbait, which costs 0.4 of it. Logging is uniform."""
    rng = np.random.default_rng(seed)
    clickbait = rng.integers(2, size=(count, STEPS))
    patience = rng.normal(1, 0.5, (count, 1)) - 0.4 * (clickbait.cumsum(axis=1) - clickbait)
    episode, step = np.indices(clickbait.shape).reshape(2, -1)
    reward = patience + 0.5 * clickbait + rng.normal(0, 0.2, clickbait.shape)
    log = {
        "episode": episode,
        "step": step,
        "x0": patience.ravel(),
        "action": clickbait.ravel(),
        "reward": reward.ravel(),
    }
    return pd.DataFrame(log | {"propensity": 0.5, "target_prob_0": 1 - CLICKBAIT_RATE, "target_prob_1": CLICKBAIT_RATE})


def compute_exact_return(clickbait, gamma=1.0):
    return sum(gamma**step * (1 + 0.5 * clickbait - 0.4 * clickbait * step) for step in range(STEPS))


def test_each_target_gets_a_model_of_its_return(evaluate):
    log = generate_sessions().assign(calm_action=0)
    result = evaluate(log, target=["target", "calm_action", "uniform"], gamma=0.9)
    for name, clickbait in {"target": CLICKBAIT_RATE, "calm_action": 0, "uniform": 0.5}.items():
        for metric in ("dm", "dr", "sndr"):
            assert result.estimate(name, metric).value == pytest.approx(compute_exact_return(clickbait, 0.9), abs=0.08)


def test_only_declared_features_narrow_the_recommended_interval(evaluate):
    log = generate_sessions().rename(columns=SLATE_COLUMNS)
    inferred, declared = (evaluate(log, browsing="top_down", features=features) for features in (None, ["x0"]))
    assert [each.tables["candidates"]["estimator"][0] for each in (inferred, declared)] == ["snrips", "sncascade_dr"]
    wide, narrow = (each.estimate("target", "recommended") for each in (inferred, declared))
    assert narrow.low < compute_exact_return(CLICKBAIT_RATE) < narrow.high
    assert narrow.margin < wide.margin


def test_no_row_is_predicted_from_its_reward(evaluate):
    """With a feature for every few rows, a model that saw them would explain much of pure noise."""
    rng = np.random.default_rng(1)
    log = generate_sessions(150).assign(
        reward=rng.normal(size=600), **{f"x{i}": rng.normal(size=600) for i in range(40)}
    )
    result = evaluate(log)
    assert result.estimate("target", "dr").margin > result.estimate("target", "pdis").margin


def test_result_is_independent_of_row_order(evaluate):
    log = generate_sessions(300)
    pd.testing.assert_frame_equal(evaluate(log).summary, evaluate(log.sample(frac=1, random_state=0)).summary)


def test_log_above_the_size_limit_is_evaluated_without_a_model(evaluate, monkeypatch):
    monkeypatch.setattr(fitting, "_MAX_FITTED_Q_CELLS", 100)
    result = evaluate(generate_sessions(300))
    assert "dr" not in set(result.summary["metric"])
    assert result.findings.reward_model.kind == "log_too_large"
