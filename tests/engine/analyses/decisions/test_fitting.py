"""The reward and propensity models of one-step logs, and the leakage check on their features."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from slatelab.scenarios import InputError


def get_direct_estimate(result):
    return result.estimate("target", "dm").value


def test_reward_model_learns_the_best_action_by_context(evaluate, generate_log):
    log = generate_log(8000)
    as_text = log.assign(x0=np.where(log["x0"] > 0, "phone", "desk"))
    assert get_direct_estimate(evaluate(log, target="best_action")) == pytest.approx(0.6, abs=0.04)
    assert get_direct_estimate(evaluate(as_text, target="best_action")) == pytest.approx(0.6, abs=0.03)
    assert get_direct_estimate(evaluate(log, target="best_action", features=[])) == pytest.approx(0.4, abs=0.03)


def test_reward_model_learns_feature_interactions(evaluate, generate_log):
    log = generate_log(12_000)
    log["x1"] = np.random.default_rng(1).choice([-1.0, 1.0, np.nan], len(log), p=[0.5, 0.45, 0.05])
    log["x0"] *= log["x1"].fillna(1)
    # The truth is 0.6, and a model without interactions gives 0.4. Over seeds the trees reach 0.49 to 0.55.
    assert 0.47 < get_direct_estimate(evaluate(log, target="best_action")) < 0.62


def test_predictive_model_narrows_the_interval(evaluate, generate_log):
    log = generate_log().assign(reward=lambda log: log["reward"] + 5 * log["x0"])
    plain, modeled = (evaluate(log, target="best_action", features=names) for names in ([], ["x0"]))
    assert modeled.tables["candidates"]["estimator"][0] == "sndr"
    assert modeled.estimate("target", "uplift").margin < plain.estimate("target", "uplift").margin / 3
    assert modeled.estimate("target", "uplift").low < 0.3 < modeled.estimate("target", "uplift").high


@pytest.mark.parametrize(("name", "noise"), [("col_17", 0), ("user_age", 1.5)])
def test_outcome_column_is_excluded_from_the_model(evaluate, generate_log, name, noise):
    log = generate_log().drop(columns="x0")
    leak = log["reward"] + noise * np.random.default_rng(1).normal(size=len(log))
    clean, leaky = (evaluate(frame, target="best_action") for frame in (log, log.assign(**{name: leak})))
    for metric in ("dm", "recommended"):
        assert leaky.estimate("target", metric) == clean.estimate("target", metric)


def test_recommended_estimate_uses_a_feature_only_once_declared(evaluate, generate_log):
    log = generate_log().assign(reward=lambda log: log["reward"] + 0.3 * log["x0"])
    inferred, declared = (evaluate(log, target="best_action", features=names) for names in (None, ["x0"]))
    assert [result.tables["candidates"]["estimator"][0] for result in (inferred, declared)] == ["snips", "sndr"]
    assert inferred.estimate("target", "dm") == declared.estimate("target", "dm")


def test_declared_feature_that_follows_from_the_action_is_left_out(evaluate, null_logs, get_diagnostics):
    log, _ = null_logs.generate_leaking_log(np.random.default_rng(0))
    result = evaluate(log, features=["user_time_on_page"])
    assert get_diagnostics(result)["decisions.leaking_features"] == {"columns": ["user_time_on_page"]}
    assert result.verdicts["target"] != "better"


def test_no_row_is_predicted_by_a_model_that_saw_it(evaluate):
    """With an action per row, a model that saw the row would have no residual, and DR would equal the direct method."""
    rewards = np.arange(200) % 2
    log = pd.DataFrame({"action": np.arange(200), "reward": rewards, "propensity": 0.5})
    result = evaluate(log.assign(target_action=np.where(rewards, log["action"], (log["action"] + 2) % 200)))
    assert get_direct_estimate(result) == pytest.approx(0.5, abs=0.02)


def test_estimated_propensities_remove_logging_bias_and_are_reported(evaluate, generate_log, get_diagnostics):
    log = generate_log(20_000)
    log = log[(log["best_prob"] == 1) | (np.arange(len(log)) % 3 == 0)].drop(columns="propensity")
    assert log["reward"].mean() == pytest.approx(0.4, abs=0.02)
    result = evaluate(log, target="uniform", estimate_propensities=True)
    assert result.estimate("target", "recommended").value == pytest.approx(0.3, abs=0.02)
    assert "decisions.estimated_propensities" in get_diagnostics(result)
    winner = evaluate(log, target="best_action", estimate_propensities=True)
    assert winner.estimate("target", "uplift").low > 0 and winner.verdicts == {"target": "promising"}
    with pytest.raises(InputError, match="no features and no time"):
        evaluate(log[["action", "reward"]], target="uniform", estimate_propensities=True)


def test_estimated_propensities_follow_a_drift_in_time(evaluate, null_logs):
    log, _ = null_logs.generate_stale_propensity_log(np.random.default_rng(0))
    _, low, high = evaluate(log.drop(columns="propensity"), estimate_propensities=True).estimate("target", "uplift")
    assert low < 0 < high


def test_memory_does_not_grow_with_rows_times_actions(evaluate, generate_log):
    log = generate_log(6000).assign(action=np.arange(6000) % 5000, propensity=1 / 5000)
    evaluate(generate_log(1600), target="uniform")  # Imports.
    tracemalloc.start()
    result = evaluate(log, target="uniform")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.findings.reward_model.kind == "cross_fitted"
    assert peak < 6000 * 5000 / 2  # A sixteenth of such a table.


def test_result_is_independent_of_column_order(evaluate, generate_log):
    log = generate_log(600).assign(x1=np.random.default_rng(1).normal(size=600))
    forward, backward = (evaluate(each, target="best_action") for each in (log, log[log.columns[::-1]]))
    assert forward.summary.equals(backward.summary)
