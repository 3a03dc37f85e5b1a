"""A screen's shortlist has distinct candidates, and its plan has the stated power in `experiment`."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import experiment, load_policy, screen
from slatelab.engine.datasets.decisions import SCREEN_SAMPLES


def test_copies_of_one_trained_policy_take_one_arm():
    """One e-mail is best for everyone, whatever the features."""
    rng, row_count = np.random.default_rng(0), 12_000
    action = rng.choice(["none", "mens", "womens"], row_count)
    columns = {"recency": rng.integers(12, size=row_count), "history": rng.normal(size=row_count), "action": action}
    reward = (rng.random(row_count) < np.where(action == "mens", 0.3, 0.1)) * 1
    result = screen(pd.DataFrame(columns | {"reward": reward, "propensity": 1 / 3}), candidates=20, workers=0)
    table = result.tables["candidates"].set_index("name")
    assert len(result.files) == 1 and result.estimate("plan", "arms").value == 2
    assert set(table["merged_into"].iloc[1:]) == {result.findings.leader}
    assert table["description"].iloc[0] == "Shows “mens” to nearly everyone."


def test_own_candidates_merge_only_if_they_make_the_same_change():
    """The logging policy nearly always shows item 0, which is worst. Each candidate changes a tenth of its choices."""
    rng, row_count = np.random.default_rng(0), 40_000
    propensities, group = np.array([0.9, 0.05, 0.05]), rng.random(row_count)
    action = rng.choice(3, row_count, p=propensities)
    log = pd.DataFrame({"action": action, "propensity": propensities[action]})
    log["reward"] = (rng.random(row_count) < np.where(action, 0.6, 0.1)) * 1
    for name, (low, high) in {"first": (0, 0.04), "nearly_first": (0, 0.043), "second": (0.5, 0.54)}.items():
        log[name] = np.where((low <= group) & (group < high), action == 1, log["propensity"])
    result = screen(log, target=["first", "nearly_first", "second"], candidates=0, workers=0)
    assert [set(pair) for pair in result.findings.merged.items()] == [{"first", "nearly_first"}]
    assert result.estimate("second", "shortlisted").value and result.estimate("plan", "arms").value == 3


def test_shortlisted_scorers_disagree_on_the_top_item():
    log = SCREEN_SAMPLES["Sorted results"]()[0]
    result = screen(log, workers=0)
    tops = [load_policy(text).score_items(log).groupby(log["request_id"]).idxmax() for text in result.files.values()]
    assert result.findings.merged and max((first == second).mean() for first, second in combinations(tops, 2)) < 0.8


def draw_visits(rng, user_count, day_count, uplifts):
    """Users arrive evenly. Each has their own click rate, and three visits on average."""
    arm, user = (
        rng.integers(len(uplifts), size=user_count),
        np.repeat(np.arange(user_count), rng.geometric(1 / 3, user_count)),
    )
    rate = rng.beta(2, 8, user_count) * (1 + np.array(uplifts)[arm])
    day = np.datetime64("2026-03-02") + user * day_count // user_count
    return pd.DataFrame(
        {"user_id": user, "date": day, "arm": arm[user], "reward": (rng.random(len(user)) < rate[user]) * 1}
    )


@pytest.fixture(scope="module")
def planned():
    """Items 0 and 1 gain half over the mean, which is that of `draw_visits`."""
    rng = np.random.default_rng(0)
    log = draw_visits(rng, 10_000, 50, [0.5]).drop(columns="arm")
    action = rng.integers(4, size=len(log))
    log = log.assign(
        action=action, reward=log["reward"] * ((action < 2) | (rng.random(len(log)) < 1 / 3)), propensity=0.25
    )
    targets = {"first": (action == 0) * 1.0, "second": (action == 1) * 1.0}
    return screen(log.assign(**targets), target=list(targets), candidates=0, features=(), uplift=0.25, workers=0)


def test_plan_for_the_least_gain_is_shorter_and_leads_the_headline(planned):
    plan = planned.summary[planned.summary["subject"] == "plan"].set_index("metric")["value"]
    bound = planned.estimate(planned.findings.leader, "bound").value / planned.estimate("logger", "value").value
    assert bound - 0.01 < plan["bound_uplift"] <= bound < 0.5
    assert plan["bound_users_per_arm"] < plan["users_per_arm"] > plan["fixed_users_per_arm"]
    assert f"for at least {math.ceil(plan['bound_days'])} days" in planned.headline


def read_planned_test(planned, prefix, seed, **settings):
    """A test of the size in the metrics with this `prefix`, in which arm 1 has the planned uplift."""
    size, days = (planned.estimate("plan", f"{prefix}{metric}").value for metric in ("users_per_arm", "days"))
    log = draw_visits(np.random.default_rng(seed), 3 * int(size), math.ceil(days), [0, 0.25, 0])
    roles = {"arm": "arm", "reward": "reward", "unit": "user_id", "time": "date"}
    return experiment(log, columns=roles, control="0", workers=0, **settings)


def test_planned_uplift_clears_the_read_outs_margin_by_the_powers_quantile(planned):
    daily, fixed = (
        np.mean([read_planned_test(planned, "", seed, **settings).estimate("1", "uplift").margin for seed in range(3)])
        for settings in ({}, {"sequential": False})
    )
    standard_error = fixed / 2.212  # Dunnett's table, for two comparisons.
    assert (0.25 * 0.2 - daily) / standard_error == pytest.approx(0.8416, abs=0.1)


@pytest.mark.long
@pytest.mark.parametrize(("prefix", "settings"), [("", {}), ("fixed_", {"sequential": False})])
def test_plan_has_its_power_in_the_read_out(planned, prefix, settings):
    verdicts = [read_planned_test(planned, prefix, seed, **settings).verdicts["1"] for seed in range(1000)]
    assert verdicts.count("better") / 1000 == pytest.approx(0.8, abs=0.04)
