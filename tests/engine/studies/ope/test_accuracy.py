from types import SimpleNamespace

import numpy as np
import pytest

from slatelab.engine.stats.accumulators import merge_accumulators
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.ope.accuracy import score_evaluations


def accumulate_values(values):
    """The accuracy of an estimator that gives `values`, each ± 1, for a true value of 0."""
    estimates = [Estimate(value, value - 1, value + 1) for value in values]
    logs = [SimpleNamespace(estimates={"ips": estimate}, trusted=True, diagnostics=()) for estimate in estimates]
    return score_evaluations(logs, ["ips"], true_value=0)[0]


def test_metrics_match_numpy_across_batches_and_exclude_undefined_logs():
    defined = np.array([0.5, -0.2, 1.5, 3.0, -2.0])
    accuracy = merge_accumulators(accumulate_values([0.5, np.nan, -0.2]), accumulate_values([1.5, 3.0, np.nan, -2.0]))
    assert {name: estimate.value for name, estimate in accuracy.estimate_metrics("ips").items()} == pytest.approx(
        {
            "bias": defined.mean(),
            "variance": defined.var(ddof=1),
            "rmse": np.sqrt(np.mean(defined**2)),
            "coverage": 2 / 7,
            "width": 2,
        }
    )
    assert accuracy.count_undefined("ips") == 2


def test_metric_intervals_cover_their_true_values():
    rng, true_values = np.random.default_rng(0), {"bias": 3, "variance": 4, "rmse": np.sqrt(13)}
    trials = [accumulate_values(rng.normal(3, 2, 200)).estimate_metrics("ips") for _ in range(400)]
    for name, true_value in true_values.items():
        assert 0.91 < np.mean([trial[name].low <= true_value <= trial[name].high for trial in trials]) < 0.985
