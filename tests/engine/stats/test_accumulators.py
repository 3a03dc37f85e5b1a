from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from slatelab.engine.stats.accumulators import FirstRuns, Histogram, Moments, merge_accumulators
from slatelab.engine.stats.intervals import compute_wilson_interval


@given(st.integers(0, 2**32), st.lists(st.integers(1, 2500), min_size=2, max_size=5), st.sampled_from([0, 1e9]))
def test_merged_moments_are_those_of_all_runs(seed, sizes, offset):
    parts = [offset + np.random.default_rng([seed, index]).normal(size=(3, size)) for index, size in enumerate(sizes)]
    merged, whole = reduce(merge_accumulators, map(Moments.from_values, parts)), np.hstack(parts)
    np.testing.assert_allclose(merged.mean, whole.mean(axis=1), rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(merged.covariance, np.cov(whole), atol=1e-5)


def test_intervals_match_scipy():
    values = np.random.default_rng(0).normal(size=(2, 20)).cumsum(axis=0)
    moments = Moments.from_values(values)
    assert moments.estimate_mean(0)[1:] == pytest.approx(stats.ttest_1samp(values[0], 0).confidence_interval())
    assert moments.estimate_difference(0, 1)[1:] == pytest.approx(stats.ttest_rel(*values).confidence_interval())
    for hits in (0, 7, 50):
        assert compute_wilson_interval(hits / 50, 50)[1:] == pytest.approx(
            stats.binomtest(hits, 50).proportion_ci(method="wilson")
        )


def test_a_ratios_interval_covers_the_truth():
    rng = np.random.default_rng(0)
    ratios = [
        Moments.from_values(rng.normal([[6], [3]], 1, (2, 200)) + rng.normal(size=200)).estimate_ratio(0, 1)
        for _ in range(1000)
    ]
    assert np.mean([ratio.low < 2 < ratio.high for ratio in ratios]) == pytest.approx(0.95, abs=0.02)


def test_constant_has_zero_variance_and_one_run_no_interval():
    assert Moments.from_values(np.full((1, 5000), 0.1)).estimate_mean() == (0.1, 0.1, 0.1)
    assert np.isnan(Moments.from_values(np.ones((1, 1))).estimate_mean().low)


def test_counts_do_not_overflow():
    huge = Moments(2**40, np.array([1.0]), np.zeros((1, 1)))
    assert huge.merge(Moments(2**40, np.array([3.0]), np.zeros((1, 1)))).covariance[0, 0] == pytest.approx(1)


def test_a_histogram_matches_numpy_and_keeps_outliers_at_its_ends():
    values = np.random.default_rng(0).normal(size=(1, 5000))
    halves = [Histogram.from_values(half, -1, 1, 8) for half in np.hsplit(values, 2)]
    assert merge_accumulators(*halves).counts[0].tolist() == np.histogram(values.clip(-1, 1), 8, (-1, 1))[0].tolist()


def test_first_runs_stay_bounded_inside_a_nested_accumulator():
    accumulators = [{"seen": 3, "first": FirstRuns.from_values(np.arange(start, start + 3), 4)} for start in (0, 3, 6)]
    merged = reduce(merge_accumulators, accumulators, None)
    assert (merged["seen"], merged["first"].values.tolist()) == (9, [0, 1, 2, 3])
