"""Confidence intervals stay within the range of their metric."""

import math

import pytest
from scipy import stats

from slatelab.engine import run
from slatelab.engine.core.labels import MetricFormat
from slatelab.engine.stats.intervals import Estimate, compute_t_interval
from slatelab.scenarios import load

SHARES = {
    "pacing": ["share_of_optimum", "budget_used", "unspent", "overspend", "win_rate", "cap_breach_rate"],
    "session": ["churn_rate", "end_patience"],
    "slate": ["churn_rate", "end_patience", "click_rate", "next_day"],
}
SETTINGS = {
    "pacing": {"auctions": 2000},
    "session": {"policies": "greedy,quality"},
    "slate": {"policies": "greedy,demote"},
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("preset", SHARES)
def test_share_intervals_stay_in_the_unit_interval_with_few_runs(preset, seed):
    result = run(load(preset, runs=2 + seed % 2, seed=seed, **SETTINGS[preset]), workers=0)
    rows = result.summary[result.summary["metric"].isin(SHARES[preset])]
    assert set(rows["metric"]) == set(SHARES[preset])
    assert rows.eval("0 <= low <= value <= high <= 1").all()


def test_share_of_the_optimum_is_clipped_at_one():
    result = run(load("pacing", runs=2, auctions=2000, controllers="fixed"), workers=0)
    assert result.estimate("fixed", "share_of_optimum").high == 1


def test_clipping_changes_only_the_end_that_is_out_of_range():
    low, high = stats.t.interval(0.95, 3, loc=0.9, scale=0.1)
    assert high > 1
    assert compute_t_interval(0.9, 0.04, 4).clip(0, 1) == pytest.approx((0.9, low, 1))
    assert math.isnan(Estimate(0.5).clip(0, 1).low)


def test_value_that_rounds_to_zero_has_no_minus_sign():
    assert [MetricFormat("", format=".1f").format_value(value) for value in (-0.01, -0.1)] == ["0.0", "−0.1"]
