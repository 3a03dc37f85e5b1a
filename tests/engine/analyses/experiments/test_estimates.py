"""The estimates of `experiment` against SciPy, tea-tasting and direct computation."""

import numpy as np
import pandas as pd
import pytest
import tea_tasting as tt
from ab_tests import DAY, START, generate_events, generate_users
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from slatelab.engine import experiment
from slatelab.engine.analyses.experiments.decision import create_boundary
from slatelab.engine.stats.sequential import compute_sequential_critical_value


def split_rewards(log):
    return [log.loc[log["arm"] == arm, "reward"] for arm in sorted(set(log["arm"]) - {"control"})], log.loc[
        log["arm"] == "control", "reward"
    ]


@pytest.mark.parametrize("kind", ["binary", "revenue", "normal"])
def test_fixed_horizon_interval_equals_scipy(kind):
    log = generate_users(1, uplifts=[0.1], kind=kind)
    (treated,), control = split_rewards(log)
    result = experiment(log, sequential=False)
    tests = [stats.ttest_ind(treated, control, equal_var=pooled).confidence_interval() for pooled in (False, True)]
    assert result.estimate("b", "uplift") == pytest.approx((treated.mean() - control.mean(), *min(tests)), rel=1e-9)
    expected_mean = stats.ttest_1samp(control, 0).confidence_interval()
    assert result.estimate("control", "mean") == pytest.approx((control.mean(), *expected_mean))
    assert result.estimate("b", "srm_p_value").value == pytest.approx(stats.chisquare([len(treated), len(control)])[1])


def test_several_arms_get_the_intervals_of_dunnett():
    log = generate_users(2, 12_000, uplifts=[0, 0, 0], kind="normal")
    arms, control = split_rewards(log)
    low, high = stats.dunnett(*arms, control=control, rng=0).confidence_interval()
    result = experiment(log, sequential=False)
    assert [result.estimate(arm, "uplift").margin for arm in "bcd"] == pytest.approx((high - low) / 2, rel=0.03)


def test_critical_value_for_a_large_control_equals_scipy():
    rng = np.random.default_rng(0)
    samples = [stats.zscore(rng.normal(size=size), ddof=1) for size in (1000, 1000, 1000, 17_000)]
    margin = stats.dunnett(*samples[:3], control=samples[3], rng=0).confidence_interval().high[0]
    critical_value = create_boundary([0.05, 0.05, 0.05, 0.85], 3, False).compute_critical_value(1)
    assert critical_value == pytest.approx(margin / np.sqrt(1 / 1000 + 1 / 17_000), rel=2e-3)


@pytest.mark.parametrize("covariate", [None, "before"])
def test_rate_over_events_equals_tea_tasting_on_users_totals(covariate):
    log = generate_events(3, uplift=0.2)
    users = log.groupby(["user_id", "arm"]).agg(
        click=("click", "sum"), views=("click", "size"), before=("before", "max")
    )
    metrics = [tt.RatioOfMeans("click", "views", covariate, equal_var=pooled) for pooled in (False, True)]
    results = [metric.analyze(users.reset_index(), "control", "b", "arm") for metric in metrics]
    expected = min(results, key=lambda each: each.effect_size_ci_lower)
    columns = {"covariate": covariate or "none"}
    by_events = experiment(log, sequential=False, columns=columns)
    by_totals = experiment(users.reset_index(), columns=columns | {"denominator": "views"})
    for result in (by_events, by_totals):
        assert result.estimate("b", "uplift") == pytest.approx(expected[2:5])
        assert result.estimate("b", "relative_uplift") == pytest.approx(expected[5:8])


def test_clustering_widens_the_interval_as_a_bootstrap_of_users_does():
    log = generate_events(4)
    totals = log.groupby(["arm", "user_id"])["click"].agg(["sum", "size"])
    rng, rates = np.random.default_rng(0), []
    for arm in ("b", "control"):
        users = totals.loc[arm].to_numpy()
        sums = users[rng.integers(len(users), size=(2000, len(users)))].sum(axis=1)
        rates.append(sums[:, 0] / sums[:, 1])
    margin = experiment(log, sequential=False).estimate("b", "uplift").margin
    assert margin == pytest.approx(1.96 * np.std(rates[0] - rates[1]), rel=0.06)
    assert margin > 1.4 * experiment(log, sequential=False, columns={"unit": "none"}).estimate("b", "uplift").margin


def test_covariate_narrows_the_interval_by_its_correlation_and_may_have_gaps():
    log = generate_users(5, kind="normal")
    plain = experiment(log).estimate("b", "uplift").margin
    adjusted = experiment(log, columns={"covariate": "before"}).estimate("b", "uplift").margin
    assert adjusted / plain == pytest.approx(np.sqrt(1 - log["reward"].corr(log["before"]) ** 2), rel=0.01)
    log.loc[::2, "before"] = np.nan
    assert adjusted < experiment(log, columns={"covariate": "before"}).estimate("b", "uplift").margin < 0.85 * plain


def test_covariate_from_during_the_test_does_not_hide_the_effect():
    log = generate_users(6, uplifts=[0.2], kind="normal")
    result = experiment(log.assign(before=log["reward"] * 0.9), columns={"covariate": "before"})
    assert result.estimate("b", "uplift") == experiment(log).estimate("b", "uplift")
    assert any("'before' differs between the arms" in warning for warning in result.warnings)


def test_sequential_boundary_is_where_the_mixture_likelihood_ratio_reaches_one_over_alpha():
    ratio = 8.212 * 7 / 14  # The prior's variance over the estimate's.
    z = compute_sequential_critical_value(7, 0.05)
    mixture, _ = integrate.quad(lambda mean: stats.norm.pdf(z, mean) * stats.norm.pdf(mean, 0, ratio**0.5), -30, 30)
    assert mixture / stats.norm.pdf(z) == pytest.approx(20, rel=1e-3)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 8), st.sampled_from(["row", "user"]))
def test_each_day_of_the_chart_is_the_read_out_of_the_log_up_to_that_day(seed, day, per):
    log, options = generate_events(seed, 500, uplift=0.1, day_count=9), {"per": per}
    earlier = experiment(log[log["time"] < START + day * DAY], **options)
    row = experiment(log, **options).tables["days"].set_index("day").loc[day]
    assert row[["value", "low", "high"]].tolist() == pytest.approx(earlier.estimate("b", "uplift"))
    assert (row["users"], row["date"]) == (earlier.estimate("b", "users").value, str(START + (day - 1) * DAY))


def test_long_log_gives_the_numbers_of_a_short_one(monkeypatch):
    log, columns = generate_events(7, uplift=0.1), {"covariate": "before"}
    log["user_id"] = "u" + log["user_id"].astype(str)
    expected = experiment(log, columns=columns).summary
    monkeypatch.setattr("slatelab.engine.data.log.MAX_SHORT_ROWS", 100)
    monkeypatch.setattr("slatelab.engine.data.long_columns.CHUNK_ROWS", 3000)
    monkeypatch.setattr("slatelab.engine.data.partitions._MIN_PARTITION_ROWS", 1000)
    pd.testing.assert_frame_equal(experiment(log, columns=columns, workers=0).summary, expected, rtol=1e-9)


@pytest.mark.parametrize("offset", [-50, None])
def test_mean_at_or_below_zero_keeps_the_sign_of_the_change(offset):
    log = generate_users(8, uplifts=[0.2], kind="normal")
    log["reward"] += -log.loc[log["arm"] == "control", "reward"].mean() if offset is None else offset
    result = experiment(log)
    assert result.findings.decision == "ship"
    assert not result.estimate("b", "relative_uplift").low <= 0


def count_false_alarms(generate, test_count, **options):
    """The A/A tests in which any arm's interval is clear of 0 on any day."""
    tables = (experiment(generate(seed), **options).tables["days"] for seed in range(test_count))
    return sum(((days["low"] > 0) | (days["high"] < 0)).any() for days in tables)


AA_DESIGNS = {
    "users": (lambda seed: generate_users(seed, 5600), {}),
    "events": (generate_events, {"columns": {"covariate": "before"}}),
    "revenue": (lambda seed: generate_users(seed, 5600, kind="revenue", rate=0.05), {}),
    "rare_unequal": (
        lambda seed: generate_users(seed, 28_000, shares=[0.9, 0.1], rate=0.005),
        {"split": "control=9,b=1"},
    ),
    "three_arms": (lambda seed: generate_users(seed, 5600, uplifts=[0, 0]), {}),
}


@pytest.mark.long
@pytest.mark.parametrize("design", AA_DESIGNS)
def test_daily_reading_of_a_thousand_aa_tests_gives_under_five_percent_false_alarms(design):
    generate, options = AA_DESIGNS[design]
    assert count_false_alarms(generate, 1000, **options) < 50


def test_daily_reading_of_random_walks_gives_false_alarms_only_at_a_fixed_horizon():
    days = np.arange(1, 29)
    z = np.abs(np.random.default_rng(0).normal(size=(20_000, 28)).cumsum(axis=1)) / np.sqrt(days)
    sequential, fixed = (create_boundary([0.5, 0.5], 0, is_sequential) for is_sequential in (True, False))
    assert (z > [sequential.compute_critical_value(day) for day in days]).any(axis=1).mean() < 0.05
    assert (z > fixed.compute_critical_value(28)).any(axis=1).mean() > 0.2
