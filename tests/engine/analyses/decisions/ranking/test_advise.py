"""`advise` on a log, against logs that carry out its plans."""

import json

import numpy as np
import pytest

from slatelab.engine import advise, sample
from slatelab.scenarios import InputError, load


@pytest.fixture(scope="module")
def plans(ranking_cases):
    log = ranking_cases.generate_synthetic_log(6000, 0)[0]
    return advise(log=log, target="score_better", uplift=0.08, traffic=1000, workers=0).tables["plans"]


@pytest.mark.parametrize("method", ["adjacent_swaps", "epsilon_greedy", "softmax"])
def test_plan_has_its_stated_cost_and_finds_the_uplift(evaluate, ranking_cases, plans, method):
    """At three times its size, one log must succeed. benchmarks/rankings.py measures the power itself."""
    plan = plans[plans["method"] == method].iloc[-1]
    truth = ranking_cases.generate_synthetic_log(10_000, 1, method=method, level=plan["level"])[1]
    assert plan["cost"] == pytest.approx(
        1 - truth["logger"] / ranking_cases.generate_synthetic_log(10_000, 1)[1]["logger"], rel=0.35
    )
    log = ranking_cases.generate_synthetic_log(3 * int(plan["requests"]), 2, method=method, level=plan["level"])[0]
    assert evaluate(log, target="score_better").verdicts == {"target": "better"}


def test_more_exploration_costs_more_and_takes_fewer_days(plans):
    assert plans["days"].tolist() == pytest.approx(plans["requests"] / 1000)
    for _, rows in plans.groupby("method"):
        assert rows["cost"].is_monotonic_increasing and rows["days"].iloc[-1] <= rows["days"].iloc[0]
    assert plans.loc[plans["preference"] == 0, "method"].tolist() == ["none"]


def test_command_plans_for_single_decisions_from_their_rates(call_command, tmp_path, generate_log):
    log = generate_log().assign(propensity=1.0)
    log.to_csv(tmp_path / "log.csv", index=False)
    output = call_command("advise", "--log", "log.csv", "--target", "best_action", "--format", "json", check=True)
    plan = next(row for row in json.loads(output.stdout)["plans"] if row["level"] == 0.1)
    variance = log["reward"].var() * np.mean(log["action"] != log["best_action"]) * 4 / 0.1
    assert plan["requests"] == pytest.approx(variance * (2.8 / (0.05 * log["reward"].mean())) ** 2, rel=0.05)


def test_advice_names_what_it_cannot_plan_for(sorted_log):
    with pytest.raises(InputError, match="100 clicks or more"):
        advise(log=sorted_log.head(400), workers=0)
    with pytest.raises(InputError, match="slates and single decisions"):
        advise(log=sample("evaluate", "sessions"), workers=0)
    with pytest.raises(InputError, match="or for a log"):
        advise(load("ope"), log=sorted_log)
