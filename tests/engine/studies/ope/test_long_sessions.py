"""Differences-in-Q beside importance sampling on simulated long sessions."""

import numpy as np
import pytest

from slatelab.engine.environments.sessions.watch_time import compute_watch_time, draw_watch_time_log
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.studies.ope.long_sessions import simulate_long_sessions
from slatelab.scenarios import load


def test_exact_watch_time_is_the_mean_of_a_long_log():
    shares, mean_watch_times = np.array([0.3, 0.5, 0.2]), np.array([3.0, 1.0, 2.0])
    log = draw_watch_time_log(shares, mean_watch_times, 50_000, np.random.default_rng(0))
    assert log.watch_time.sum() / 50_000 == pytest.approx(compute_watch_time(shares, mean_watch_times), rel=0.015)


def test_variance_falls_with_exploration_and_is_lowest_for_differences_in_q():
    by_rate = simulate_long_sessions(load("ope", sequences=1000), Batch(0, "test", 0, 16))
    variances = {
        name: [each.estimate_metrics(name)["variance"].value for each in by_rate.values()] for name in ("dq", "pdis")
    }
    assert variances["dq"][0] > 10 * variances["dq"][-1]
    assert variances["pdis"][2] > 3 * variances["dq"][2]
