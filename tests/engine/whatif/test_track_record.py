"""Predicted against measured uplift, across the records of A/B tests."""

from types import SimpleNamespace

import numpy as np
import pytest

from slatelab.engine.reporting.track_record import describe_track_record
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.whatif.track_record import compute_realized_share, list_tested_predictions


def create_test(title, predicted, measured, is_trusted=True):
    """A (title, record) pair of a test with one arm, whose intervals are ±0.01."""
    values = {"predicted_relative_uplift": predicted, "relative_uplift": measured}
    estimates = {("b", name): Estimate(x, x - 0.01, x + 0.01) for name, x in values.items() if x is not None}
    untrusted = set() if is_trusted else {"b"}
    record = SimpleNamespace(
        index_estimates=lambda: estimates, list_untrusted_subjects=lambda: untrusted, subjects={"b": "B"}
    )
    return title, record


def test_each_prediction_counts_once_and_only_if_its_newest_test_is_trusted():
    newest_first = [
        create_test("week 2", 0.1, 0.09),
        create_test("week 1", 0.1, 0.02),
        create_test("broken in week 2", 0.2, 0.5, is_trusted=False),
        create_test("still fine in week 1", 0.2, 0.2),
        create_test("no prediction", None, 0.3),
        create_test("undefined", 0.3, np.nan),
    ]
    assert [each.test for each in list_tested_predictions(newest_first)] == ["week 2"]


def test_summary_counts_agreements_and_gives_the_least_squares_slope():
    predicted, measured = [0.1, 0.2, -0.3], [0.09, 0.1, -0.1]
    tested = list_tested_predictions(map(create_test, "abc", predicted, measured, strict=True))
    slope = np.linalg.lstsq(np.array(predicted)[:, None], measured)[0][0]
    assert compute_realized_share(tested) == pytest.approx(slope)
    assert "held in 1 of 3 tested arms, and overall the tests measured 42%" in describe_track_record(tested)
    assert "too few" in describe_track_record(tested[:2])
