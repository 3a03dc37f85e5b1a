"""The recommended uplift on long sessions whose true values are known exactly.

`pytest -m long -s` on this file prints the figures in docs/validation.md.
"""

import numpy as np
import pandas as pd
import pytest

from slatelab.engine.ope.evaluator import evaluate_policy
from slatelab.engine.ope.feedback import LoggedFeedback

# Options of `session_logs.SessionConfig`, and the minimum power.
WATCH_TIME = {
    "default": ({}, 0.9),
    "median of 25 steps": ({"median_length": 25}, 0.9),
    "50% to 40%": ({"logging_share": 0.5, "target_share": 0.4}, 0.9),
    "10% to 5%": ({"logging_share": 0.1, "target_share": 0.05}, 0.9),
    "20% to 30%": ({"target_share": 0.3}, 0.8),
    "30% to 10%": ({"logging_share": 0.3, "target_share": 0.1}, 0.85),
    "20% to 0%": ({"target_share": 0.0}, 0.7),
    "no effect": ({"watch_boost": 0, "exit_probability": 0}, 0),
    "2,000 sessions": ({"session_count": 2000}, 0),
    "100,000 sessions": ({"session_count": 100_000}, 0.9),
    "100,000 sessions, 30% to 0%": ({"session_count": 100_000, "logging_share": 0.3, "target_share": 0.0}, 0),
    "100,000 sessions, 20% to 0%": ({"session_count": 100_000, "target_share": 0.0}, 0.9),
}
# A model of `markov_sessions`, its options, and the minimum power.
HIDDEN_STATE = {
    "state-dependent propensities": ("moods", {}, 0.9),
    "the same, 100,000 sessions": ("moods", {"session_count": 100_000}, 0.9),
    "four types": ("moods", {"type_count": 4}, 0.9),
    "delayed harm": ("delayed_harm", {}, 0.9),
    "a limit of 8 items": ("tolerance", {}, 0.9),
    "a limit of 20 items": ("tolerance", {"limit": 20, "stay": 0.995, "session_count": 5000}, 0),
    "three in a row": ("streak", {"share": 0.4}, 0),
    "ten in a row": ("flow", {"share": 0.5}, 0),
    "heavy tails": ("immediate_harm", {"sigma": (2,)}, 0),
    "heavy tail in one type, no effect": ("harmless", {"sigma": (2.5, 0.5)}, 0),
    "rare heavy rewards in one type, no effect": ("harmless", {"sigma": (2.5, 0.5), "reward_rate": 0.005}, 0),
    "rare rewards": ("immediate_harm", {"reward_rate": 0.001}, 0),
    "200 users": ("immediate_harm", {"sessions_per_user": 50}, 0.9),
    "50% to 0%, ten in a row": ("flow", {"share": 0.5, "cut": 1}, 0),
    "50% to 10%": ("immediate_harm", {"share": 0.5, "cut": 0.8}, 0),
    "40% to 16%, a limit of 8 items": ("tolerance", {"share": 0.4, "cut": 0.6}, 0),
}


def evaluate_sessions(log, target):
    cluster = log["user_id"].to_numpy() if "user_id" in log else None
    weight = np.asarray(target / log["propensity"])
    step = log["step"].to_numpy() - 1
    return evaluate_policy(
        LoggedFeedback(log["reward"].to_numpy(), weight, "sequential", step=step, cluster=cluster), ()
    )


def summarize_runs(evaluations, true_uplifts):
    value, low, high = np.array([each.uplift for each in evaluations]).T
    trusted, truth = np.array([each.trusted for each in evaluations]), np.asarray(true_uplifts)
    covered = (low <= truth + 1e-9) & (truth - 1e-9 <= high)
    return pd.Series(
        {
            "truth": truth.mean(),
            "estimate": value.mean(),
            "half-width": np.median(high - low) / 2,
            "dq": np.mean([each.estimator == "dq" for each in evaluations]),
            "trusted": trusted.mean(),
            "coverage": covered.mean(),
            "trusted and missed": (trusted & ~covered).mean(),
            "power": (trusted & np.where(truth > -1e-9, low > 0, high < 0)).mean(),
        }
    )


def measure_watch_time(session_logs, options, runs):
    config, evaluations, true_uplifts = session_logs.SessionConfig(**options), [], []
    for seed in range(runs):
        log, true_uplift = session_logs.generate_session_log(config, seed)
        is_clickbait = log["action"] == "clickbait"
        evaluations.append(evaluate_sessions(log, np.where(is_clickbait, config.target_share, 1 - config.target_share)))
        true_uplifts.append(true_uplift)
    return summarize_runs(evaluations, true_uplifts)


def measure_hidden_state(model, runs):
    logs = map(model.generate_log, range(runs))
    return summarize_runs([evaluate_sessions(log, log["target_propensity"]) for log in logs], model.compute_uplift())


def check_metrics(name, metrics, min_power, tolerance=0.0):
    print(name, metrics.round(3).to_dict())
    assert metrics["trusted and missed"] <= 0.1 + tolerance
    assert metrics["coverage"] >= 0.9 - tolerance or metrics["trusted"] < 0.5
    assert metrics["power"] >= min_power - tolerance


@pytest.mark.long
@pytest.mark.parametrize("name", WATCH_TIME)
def test_interval_covers_and_finds_the_effect_on_watch_time(request, session_logs, name):
    if name == "100,000 sessions, 20% to 0%":
        request.applymarker(pytest.mark.xfail(reason="The bias exceeds its margin, and coverage is 88%.", strict=True))
    options, min_power = WATCH_TIME[name]
    runs = 50 if options.get("session_count", 0) > 10_000 else 200
    check_metrics(name, measure_watch_time(session_logs, options, runs), min_power)


@pytest.mark.long
@pytest.mark.parametrize("name", HIDDEN_STATE)
def test_trusted_interval_covers_under_a_hidden_state(markov_sessions, name):
    model, options, min_power = HIDDEN_STATE[name]
    sessions = getattr(markov_sessions, f"create_{model}")(**options)
    check_metrics(name, measure_hidden_state(sessions, 25 if sessions.session_count > 10_000 else 100), min_power)


def test_interval_covers_and_finds_the_effect_on_a_few_logs(session_logs):
    metrics = measure_watch_time(session_logs, {}, 20)
    check_metrics("default", metrics, 0.9, tolerance=0.1)
    assert metrics["dq"] == 1


def test_interval_shrinks_as_the_log_grows(session_logs):
    small, large = (measure_watch_time(session_logs, {"session_count": count}, 3) for count in (4000, 36_000))
    assert large["half-width"] < 0.5 * small["half-width"]


def test_distant_target_policy_is_not_trusted(markov_sessions):
    log = markov_sessions.create_flow(share=0.5, cut=1, session_count=3000).generate_log(0)
    evaluation = evaluate_sessions(log, log["target_propensity"])
    assert not evaluation.trusted
    assert "estimators.distant_target" in [each.code for each in evaluation.diagnostics]
