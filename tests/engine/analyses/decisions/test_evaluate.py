"""`evaluate` on one-step logs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from slatelab.engine import screen
from slatelab.engine.data import partitions
from slatelab.engine.datasets.decisions import EVALUATE_SAMPLES
from slatelab.scenarios.errors import InputError


def covers_value(estimate, truth):
    return estimate.low <= truth <= estimate.high


def test_estimate_is_the_same_for_every_form_of_a_target(evaluate, generate_log):
    log = generate_log().drop(columns="x0")
    family = pd.get_dummies(pd.Categorical(log["best_action"], range(4)), prefix="target_prob", dtype=float)
    named = log.assign(action="item " + log["action"].astype(str), pick="Item " + log["best_action"].astype(str))
    results = [
        evaluate(log, target="best_prob"),
        evaluate(log, target="best_action"),
        evaluate(log.rename(columns={"best_prob": "mine"}), target="mine"),
        evaluate(log.rename(columns={"best_action": "mine"}), target="mine"),
        evaluate(named, target="pick"),
        evaluate(log.join(family)),
        evaluate(log.join(family.add_prefix("my_")), target="my_target"),
        evaluate(log, columns={"target_propensity": "best_prob"}),
    ]
    exact = log.loc[log["best_prob"] == 1, "reward"].mean()
    assert [result.estimate("target", "snips").value for result in results] == pytest.approx([exact] * len(results))
    assert covers_value(results[0].estimate("target", "uplift"), 0.3)


def test_candidates_are_ranked_and_compared_in_pairs(evaluate, generate_log):
    log = generate_log()
    log["twin_prob"] = 0.999 * log["best_prob"] + 0.001 * (log["action"] == 3)
    log["blind_prob"] = log["best_prob"] / 2
    result = evaluate(log, target=["uniform", "blind_prob", "twin_prob", "best_prob"], features=[])
    assert list(result.tables["candidates"]["subject"]) == ["best_prob", "twin_prob", "uniform", "blind_prob"]
    pairs = result.tables["comparisons"].set_index(["subject", "against"])
    assert pairs.loc[("best_prob", "uniform"), "verdict"] == "better"
    assert pairs.loc[("uniform", "blind_prob"), "verdict"] == "cannot tell"
    difference = pairs.loc["best_prob", "twin_prob"]
    assert difference["low"] < 0.0004 < difference["high"] < 0.002  # Unpaired, the margin would be 0.04.
    assert result.estimate("uniform", "uplift") == pytest.approx((0, 0, 0), abs=1e-6)


def test_highest_reward_does_not_win_if_it_breaches_guardrails(evaluate):
    log, overrides = EVALUATE_SAMPLES["Three rankers"]()
    result = evaluate(log, **overrides, features=[])
    assert result.verdicts == {"personalised": "better", "most_clicked": "breach", "more_sport": "worse"}
    assert result.findings.candidates["most_clicked"].breached == ["dwell_seconds", "hides"]
    assert covers_value(result.estimate("most_clicked", "guardrail_hides"), 0.05)
    flipped = evaluate(log, **overrides, features=[], guardrails=["hides"], lower_is_better=[])
    assert flipped.verdicts["most_clicked"] == "better"


def test_lead_that_does_not_survive_the_correction_for_many_candidates_is_not_better(evaluate, get_diagnostics):
    index = np.arange(4000)
    action = index % 2
    log = pd.DataFrame({"action": action, "reward": index // 2 % 200 < np.where(action, 60, 66), "propensity": 0.5})
    rivals = {f"rival_{number}_prob": 0.5 for number in range(19)}
    log = log.assign(leader_prob=1.0 - action, **rivals)
    alone, among_many = (evaluate(log, target=["leader_prob", *names]) for names in ([], rivals))
    assert among_many.estimate("leader_prob", "uplift") == pytest.approx(alone.estimate("target", "uplift"))
    assert (alone.verdicts["target"], among_many.verdicts["leader_prob"]) == ("better", "promising")
    assert among_many.tables["candidates"]["verdict"][0] == "too close to call" and "beats" not in among_many.headline
    assert get_diagnostics(among_many)["evaluate.multiple_comparisons"] == {"candidate_count": 20}
    assert screen(log, target=["leader_prob", *rivals], candidates=0, workers=0).verdicts == among_many.verdicts


def test_wording_snapshot(evaluate):
    log, overrides = EVALUATE_SAMPLES["Three rankers"]()
    result = evaluate(log, **overrides, features=[])
    assert result.headline == (
        "Take “personalised” to a live test: it beats the logging policy, changing click rate by +3.4 points (+2.5 to "
        "+4.4), or +28.7%."
    )
    assert result.details == [
        "“most_clicked” earns more, but is worse on 'dwell_seconds' and 'hides'.",
        "“personalised” is clearly ahead of “more_sport”.",
    ]
    assert result.warnings == [
        "Guardrail: “most_clicked” is worse than the logging policy on 'dwell_seconds' and 'hides'.",
        "Guardrail: “more_sport” is worse than the logging policy on 'dwell_seconds'.",
    ]
    assert result.source["Read as"] == "One decision per row; 30,000 rows evaluated"


def test_duplicating_rows_within_clusters_leaves_intervals_unchanged(evaluate, generate_log):
    log = generate_log(1500).assign(user_id=np.arange(1500))
    once, repeated = (evaluate(pd.concat([log] * times), target="best_prob") for times in (1, 10))
    for metric in ("recommended", "uplift", "ips"):
        assert repeated.estimate("target", metric) == pytest.approx(once.estimate("target", metric), rel=0.01)


def test_breakdowns_and_date_filter_equal_evaluating_the_subset(evaluate, generate_log):
    log = generate_log(6000)
    log["date"] = np.datetime64("2026-03-01") + np.arange(6000) % 3
    log["country"], log["position"] = np.where(log["x0"] > 0, "DE", "FR"), np.arange(6000) % 2
    result = evaluate(log, target="best_prob", segment="country")
    for breakdown, column, name in [
        ("day", "date", "2026-03-02"),
        ("segment", "country", "FR"),
        ("position", "position", "1"),
    ]:
        subset = evaluate(log[log[column].astype(str) == name], target="best_prob").estimate("target", "uplift")
        row = result.tables[f"{breakdown}s"].set_index(breakdown).loc[name]
        assert tuple(row[["uplift", "uplift_low", "uplift_high"]]) == pytest.approx(subset)
    filtered = evaluate(log, target="best_action", date_from="2026-03-02", date_to="2026-03-02", features=[])
    subset = evaluate(log[log["date"] == "2026-03-02"], target="best_action", features=[])
    pd.testing.assert_frame_equal(filtered.summary, subset.summary)
    assert len(evaluate(log, target="best_prob", segment="x0").tables["segments"]) == 5


def test_decisive_day_is_reported(evaluate, generate_log, get_diagnostics):
    log = generate_log(20_000).assign(date=np.datetime64("2026-03-01") + np.arange(20_000) % 10)
    assert "evaluate.decisive_period" not in get_diagnostics(evaluate(log, target="best_prob"))
    baseline_reward = np.random.default_rng(0).random(len(log)) < 0.2
    log["reward"] = np.where(log["date"] == "2026-03-04", log["best_prob"], baseline_reward)
    decisive = get_diagnostics(evaluate(log, target="best_prob"))["evaluate.decisive_period"]
    assert np.datetime64(decisive["day"], "D") == np.datetime64("2026-03-04")


def test_deterministic_logging_gets_bounds_and_an_exploration_plan(evaluate, generate_log, get_diagnostics):
    log = generate_log().query("action == 0").assign(propensity=1)
    result = evaluate(log, target="best_action", actions=4, features=[])
    agrees = log["best_prob"] == 1
    known = (log["reward"] * agrees).mean()
    _, low, high = result.estimate("target", "recommended")
    assert low <= known and high >= known + (~agrees).mean() - 0.01  # Any reward where they differ.
    assert result.verdicts == {"target": "unjudged"} and result.findings.log.is_deterministic
    assert get_diagnostics(result)["evaluate.exploration_plan"]["exploration"] == 0.05
    assert result.tables["exploration"]["rows"].is_monotonic_decreasing


def test_unsupported_actions_make_the_estimate_untrusted(evaluate, generate_log):
    result = evaluate(generate_log(), target="uniform", actions=5, features=[])
    assert not result.estimate("target", "trusted").value
    failures = {each.code: each.parameters for each in result.findings.candidates["target"].overlap_failures}
    assert failures["estimators.unsupported_actions"]["share"] == pytest.approx(0.2)


def test_observed_reward_range_is_reported_and_a_wider_one_widens_the_interval(evaluate, generate_log, get_diagnostics):
    log = generate_log().assign(reward=lambda log: log["reward"] * (20 + log["x0"]))
    observed, stated = (evaluate(log, target="best_prob", reward_range=bounds) for bounds in (None, (0, 500)))
    assert get_diagnostics(observed)["decisions.observed_range"] == {"low": 0, "high": log["reward"].max()}
    assert "decisions.observed_range" not in get_diagnostics(stated)
    assert stated.estimate("target", "recommended").high > observed.estimate("target", "recommended").high + 1


@pytest.mark.parametrize("sample", EVALUATE_SAMPLES)
def test_result_is_independent_of_row_order_and_partition_size(evaluate, monkeypatch, sample):
    log, overrides = EVALUATE_SAMPLES[sample]()
    whole = evaluate(log, **overrides)
    monkeypatch.setattr(partitions, "_MIN_PARTITION_ROWS", 3000)
    partitioned = evaluate(log.sample(frac=1, random_state=0), **overrides)
    pd.testing.assert_frame_equal(partitioned.summary, whole.summary, rtol=1e-6)
    assert whole.tables["candidates"]["trusted"].all()


def test_result_is_independent_of_chunk_size(evaluate, generate_log, monkeypatch):
    log = generate_log(5000)
    whole = evaluate(log, target=["best_action", "uniform"])
    monkeypatch.setattr("slatelab.engine.analyses.decisions.fitting._CHUNK_CELLS", 1)
    pd.testing.assert_frame_equal(evaluate(log, target=["best_action", "uniform"]).summary, whole.summary)


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        ({}, {"target": []}, "No candidate was found"),
        ({}, {"target": ["best_prob", "Best Prob"]}, "names 'best_prob' twice"),
        ({}, {"target": "bets_prob"}, "Did you mean 'best_prob'"),
        ({}, {"columns": {"propensity": "none"}}, "estimate_propensities"),
        ({"best_prob": 1.5}, {}, r"'best_prob' is outside \[0, 1\] in 100 rows"),
        ({"best_prob": "high"}, {}, "neither probabilities nor any action"),
        (
            {"action": [0, 1] * 50, "mine": [0, 1] * 50, "propensity": 0.5},
            {"target": "mine"},
            "probabilities or actions",
        ),
        ({"q_hat_0": 0.5, "q_hat_1": 0.5}, {"target": "uniform"}, "has no column among"),
        ({}, {"target": "uniform", "actions": 3}, "the log names 4 actions"),
        ({}, {"target": "uniform", "features": ["reward"]}, "not known before the action"),
        ({}, {"reward_range": [0, 0.5]}, "outside the setting 'reward_range'"),
        ({}, {"reward_range": [1, 0]}, "the lower first"),
        ({}, {"date_to": "2026-01-01"}, "needs a column of dates"),
        ({}, {"date_to": "March"}, "should be a day"),
        ({}, {"date_from": "2026-02-01", "date_to": "2026-01-01"}, "before the setting 'date_from'"),
        ({"date": "2026-03-01"}, {"date_to": "2026-01-01", "target": "uniform"}, "No row of the log"),
    ],
)
def test_invalid_input_raises_with_its_cause(evaluate, generate_log, change, overrides, message):
    with pytest.raises(InputError, match=message):
        evaluate(generate_log(100).assign(**change), **{"target": "best_prob"} | overrides)


ROW = st.tuples(
    st.integers(0, 2),
    st.sampled_from([0, 0, 1, 1, -3.5, 1e-200, 1e100]),
    st.sampled_from([1, 0.5, 1e-3, 1e-300]),
    st.sampled_from([0, 1e-300, 0.25, 0.999]),
    st.integers(0, 3),
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=150, derandomize=True, deadline=None, phases=[Phase.generate])
@given(st.lists(ROW, min_size=1, max_size=12), st.sampled_from(["row", "unit", "episode", "slate_id", "day"]))
def test_small_logs_give_finite_untrusted_estimates(evaluate, rows, grouping):
    log = pd.DataFrame(rows, columns=["action", "reward", "propensity", "my_prob", grouping])
    log["position" if grouping == "slate_id" else "step"] = np.arange(len(log))
    result = evaluate(log, target=["my_prob", "uniform"], sentinel="keep")
    for subject in ("my_prob", "uniform"):
        assert not result.estimate(subject, "trusted").value
        for metric in ("recommended", "uplift"):
            value, low, high = result.estimate(subject, metric)
            assert -np.inf < low <= value <= high < np.inf
