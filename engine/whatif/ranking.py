"""Rank a result's subjects on its primary metric."""

import math

from slatelab.engine.core.result import Result
from slatelab.engine.stats.intervals import Estimate

_ROUNDING_DIGITS = 9  # Equal policies differ by rounding.


def rank_subjects(result: Result) -> dict[str, float]:
    """The primary metric of each eligible subject of `result`, signed so that higher is better; the best first."""
    sign = result.metadata.get_spec(result.primary_metric).direction
    ineligible = {*result.metadata.oracle_subjects, *result.metadata.excluded_subjects}
    scores = {
        subject: sign * estimate.value
        for (subject, name), estimate in result.estimates.items()
        if name == result.primary_metric and subject not in ineligible and sign and not math.isnan(estimate.value)
    }
    return dict(sorted(scores.items(), key=lambda entry: -entry[1]))


def find_leaders(result: Result) -> list[str]:
    """The best subject of `result`, followed by those that do not differ from it significantly."""
    scores = rank_subjects(result)
    ranked = [subject for subject in scores if not _fails_threshold(result, subject)] or list(scores)

    def is_tied(subject: str) -> bool:
        lead = estimate_gap(result, ranked[0], subject)
        return result.runs == 1 or lead.value == 0 if math.isnan(lead.margin) else not lead.excludes_zero

    return ranked[:1] + [subject for subject in ranked[1:] if is_tied(subject)]


def select_winner(result: Result) -> str:
    """The subject of `result` to use: the preferred one if it is a leader, else the best, else ""."""
    leaders = find_leaders(result)
    return (
        result.metadata.preferred_subject if result.metadata.preferred_subject in leaders else next(iter(leaders), "")
    )


def estimate_gap(result: Result, first: str, second: str) -> Estimate:
    """`first` − `second` on the primary metric: paired if `result` has the table `differences`, else unpaired."""
    if (paired := result.tables.get("differences")) is not None:
        for subject, rival, *numbers in zip(*(paired[column].tolist() for column in paired), strict=True):
            if (subject, rival) == (first, second):
                return Estimate(*(round(number, _ROUNDING_DIGITS) for number in numbers))
    return subtract_intervals(
        *(result.estimates.get((subject, result.primary_metric), Estimate(math.nan)) for subject in (first, second))
    )


def subtract_intervals(first: Estimate, second: Estimate) -> Estimate:
    """`first` − `second`, with an interval that excludes 0 only if theirs do not overlap."""
    return Estimate(first.value - second.value, first.low - second.high, first.high - second.low)


def _fails_threshold(result: Result, subject: str) -> bool:
    """Whether `subject` is significantly below the pass threshold of another metric, such as coverage."""
    return any(
        result.estimates[subject, name].high < spec.pass_threshold
        for name, spec in result.metadata.metrics.items()
        if spec.pass_threshold is not None and name != result.primary_metric and (subject, name) in result.estimates
    )
