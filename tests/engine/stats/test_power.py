import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from slatelab.engine.stats.power import (
    ControlArm,
    ExperimentGoal,
    Traffic,
    compute_dunnett_critical_value,
    compute_off_policy_sample_size,
    estimate_lasting_share,
    plan_fixed_experiment,
    plan_sequential_experiment,
)
from slatelab.engine.stats.sequential import compute_sequential_critical_value
from slatelab.engine.studies.screening_trial import simulate_experiment


def create_click_control(rate):
    return ControlArm(rate, rate * (1 - rate), 1000, is_binary=True)


@pytest.mark.parametrize(("candidate_count", "expected"), [(1, 1.96), (2, 2.21), (5, 2.51), (9, 2.69)])
def test_critical_values_match_dunnetts_table(candidate_count, expected):
    assert compute_dunnett_critical_value(candidate_count, 0.05) == pytest.approx(expected, abs=0.006)


def test_one_candidate_needs_the_textbook_sample_size():
    # (1.96 + 0.8416)² × (0.1 × 0.9 + 0.12 × 0.88) / 0.02²
    assert plan_fixed_experiment(create_click_control(0.1), 1, ExperimentGoal(0.2, 0.8, 0.05)).users_per_arm == 3839


@pytest.mark.parametrize(
    ("rate", "candidate_count", "uplift", "power", "significance"),
    [(0.31, 5, 0.05, 0.8, 0.05), (0.004, 3, 0.5, 0.9, 0.1), (0.3, 20, 0.5, 0.6, 0.01)],
)
def test_experiment_has_its_planned_power(rate, candidate_count, uplift, power, significance):
    plan, rng = (
        plan_fixed_experiment(create_click_control(rate), candidate_count, ExperimentGoal(uplift, power, significance)),
        np.random.default_rng(0),
    )
    rates = np.append(np.full(candidate_count, rate), rate * (1 + uplift))
    assert np.mean([simulate_experiment(rates, plan, rng) == candidate_count for _ in range(4000)]) == pytest.approx(
        power, abs=0.03
    )


def test_equal_arms_ship_a_candidate_at_half_the_two_sided_significance():
    plan, rng = (
        plan_fixed_experiment(create_click_control(0.3), 10, ExperimentGoal(0.05, 0.8, 0.1)),
        np.random.default_rng(0),
    )
    assert np.mean([simulate_experiment(np.full(11, 0.3), plan, rng) > 0 for _ in range(6000)]) == pytest.approx(
        0.05, abs=0.01
    )


def test_power_holds_for_skewed_clustered_rewards():
    rng = np.random.default_rng(1)

    def draw_visits(user_count, uplift=0.0):
        cluster = np.repeat(np.arange(user_count), rng.geometric(0.4, user_count))
        buys = rng.random(len(cluster)) < (0.5 * rng.beta(1, 2, user_count) * (1 + uplift))[cluster]
        return buys * rng.exponential(20, len(cluster)), cluster

    plan, detections = (
        plan_fixed_experiment(ControlArm.from_returns(*draw_visits(200_000)), 2, ExperimentGoal(0.3, 0.8, 0.05)),
        [],
    )
    for _ in range(2000):
        control, arm = (ControlArm.from_returns(*draw_visits(int(plan.users_per_arm), uplift)) for uplift in (0, 0.3))
        detections.append(
            arm.value - control.value
            > plan.critical_value * math.sqrt((arm.variance + control.variance) / arm.user_count)
        )
    assert np.mean(detections) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("reward", [[0.0, 0.0], [1.0, 1.0], [0.1, 0.1, 0.1], [-1.0, 1.0]])
def test_sample_size_is_undefined_without_a_mean_or_a_variance(reward):
    control, goal = ControlArm.from_returns(np.array(reward)), ExperimentGoal(0.05, 0.8, 0.05)
    assert math.isnan(plan_fixed_experiment(control, 1, goal).users_per_arm)
    assert math.isnan(plan_sequential_experiment(control, 1, goal, Traffic(1000)).users_per_arm)


def compute_daily_power(rate, uplift, users_per_arm, candidate_count, day_count):
    treated = rate * (1 + uplift)
    error = math.sqrt((rate * (1 - rate) + treated * (1 - treated)) / users_per_arm)
    return norm.cdf(abs(treated - rate) / error - compute_sequential_critical_value(day_count, 0.05 / candidate_count))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    rate=st.floats(0.01, 0.4),
    uplift=st.floats(0.01, 0.3) | st.floats(-0.3, -0.01),
    candidate_count=st.integers(1, 20),
    daily_users=st.integers(1, 7).flatmap(lambda digits: st.integers(10 ** (digits - 1), 10**digits)),
)
def test_sequential_plan_is_the_smallest_with_its_power_on_its_last_day(rate, uplift, candidate_count, daily_users):
    goal = ExperimentGoal(uplift, 0.8, 0.05)
    size = plan_sequential_experiment(
        create_click_control(rate), candidate_count, goal, Traffic(daily_users)
    ).users_per_arm

    def compute_power(count):
        day_count = math.ceil(count * (candidate_count + 1) / daily_users)
        return compute_daily_power(rate, uplift, count, candidate_count, day_count)

    assert compute_power(size) >= 0.8 > max(map(compute_power, np.linspace(size / 2, size - 1, 20).astype(int)))


def draw_returning_users(rng, day_count, stay_days):
    """20,000 users visit on every fifth day on average. Each keeps their click rate for `stay_days`."""
    user, day = rng.integers(20_000, size=4000 * day_count), rng.integers(day_count, size=4000 * day_count)
    user += 20_000 * (day // stay_days)
    return (rng.random(len(user)) < rng.beta(1, 3, user.max() + 1)[user]) * 1.0, user, day


@pytest.mark.parametrize("stay_days", [1, 1000])
def test_short_log_predicts_the_variance_of_a_longer_test_with_returning_users(stay_days):
    rng = np.random.default_rng(0)
    returns, user, day = draw_returning_users(rng, 14, stay_days)
    control = ControlArm.from_returns(returns, user)
    traffic = Traffic(control.user_count / 14, 14, estimate_lasting_share(returns, user, day))
    longer = ControlArm.from_returns(*draw_returning_users(rng, 56, stay_days)[:2])
    assert control.variance / traffic.count_users(56) == pytest.approx(longer.variance / longer.user_count, rel=0.05)
    assert traffic.compute_days(traffic.count_users(56)) == pytest.approx(56)


def test_audience_that_is_too_small_gives_a_size_and_no_duration():
    traffic, goal = Traffic(100, 14, 0.3), ExperimentGoal(0.05, 0.8, 0.05)
    plan = plan_sequential_experiment(create_click_control(0.1), 1, goal, traffic)
    assert plan.users_per_arm > 100_000 and traffic.compute_days(plan.user_count) == math.inf


def test_sequential_plan_without_traffic_holds_from_a_week_to_a_quarter():
    plan = plan_sequential_experiment(create_click_control(0.1), 3, ExperimentGoal(0.1, 0.8, 0.05), Traffic(math.nan))
    powers = [compute_daily_power(0.1, 0.1, plan.users_per_arm, 3, day_count) for day_count in range(7, 93)]
    assert 0.8 <= min(powers) < 0.801 and max(powers) < 0.86


@pytest.mark.parametrize(("effect", "expected"), [(0.03, 7.8489 * 3 * 0.21 / 0.03**2), (0.5, 400), (0, 400)])
def test_off_policy_sample_size_follows_the_formula_above_the_minimum_effective_size(effect, expected):
    size = compute_off_policy_sample_size(effect, 0.21, 4, power=0.8, min_effective_size=100)
    assert size == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("design", ["rows", "rows within users", "users"])
def test_control_arm_of_a_sampled_log_describes_the_full_log(design):
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(20_000), 20)
    clicks = (rng.random(len(user)) < rng.beta(1, 5, 20_000)[user]) * 1.0
    if design == "users":
        sample_weight = np.where(np.bincount(user, clicks) < 3, 4.0, 1.0)[user]
        is_kept = rng.random(20_000)[user] * sample_weight < 1
    else:
        sample_weight = np.where(clicks, 1.0, 4.0)
        is_kept = rng.random(len(user)) * sample_weight < 1
    full_cluster, kept_cluster = (None, None) if design == "rows" else (user, user[is_kept])
    sampled = ControlArm.from_returns(clicks[is_kept], kept_cluster, sample_weight[is_kept])
    assert sampled == pytest.approx(ControlArm.from_returns(clicks, full_cluster), rel=0.03)
