"""Offline estimates against the effects that A/B tests then measured, over many tests."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from slatelab.engine.core.run_record import RunRecord
from slatelab.engine.stats.intervals import Estimate, subtract_independent


class TestedPrediction(NamedTuple):
    """The relative uplift of one arm of one test."""

    test: str
    arm: str
    predicted: Estimate
    measured: Estimate

    @property
    def is_consistent(self) -> bool:
        """Whether the 95% interval of the difference includes 0."""
        return not subtract_independent(self.measured, self.predicted).excludes_zero


def list_tested_predictions(records: Iterable[tuple[str, RunRecord]]) -> list[TestedPrediction]:
    """The trusted arms that have a prediction, among (title, record) pairs of `experiment` with the newest first.

    A test is read many times, so each prediction counts only in its newest read-out, even if that is untrusted.
    """
    seen: set[tuple[str, float]] = set()
    tested = []
    for title, record in records:
        estimates, untrusted = record.index_estimates(), record.list_untrusted_subjects()
        for (arm, metric), predicted in estimates.items():
            if metric == "predicted_relative_uplift" and (arm, predicted.value) not in seen:
                seen.add((arm, predicted.value))
                measured = estimates[arm, "relative_uplift"]
                if arm not in untrusted and all(map(math.isfinite, (*predicted, *measured))):
                    tested.append(TestedPrediction(title, record.subjects[arm], predicted, measured))
    return tested


def compute_realized_share(tested: list[TestedPrediction]) -> float:
    """The least-squares slope of measured on predicted uplifts through the origin. NaN if every prediction is 0."""
    sum_of_squares = sum(each.predicted.value**2 for each in tested)
    return sum(each.predicted.value * each.measured.value for each in tested) / (sum_of_squares or math.nan)
