"""The differences between two runs of an analysis, on different logs or with different settings."""

import math
from collections.abc import Mapping

from scipy.special import ndtri

from slatelab.engine.core.result import Result
from slatelab.engine.core.run_record import EstimateChange, RunRecord
from slatelab.engine.stats.intervals import Z95, Estimate, subtract_independent
from slatelab.engine.stats.verdict import GAINING_VERDICTS, compute_significance_level
from slatelab.engine.whatif.ranking import rank_subjects
from slatelab.scenarios.registry import ANALYSES

_RELATIVE_TOLERANCE = 1e-9


def compare_estimates(previous: RunRecord, current: RunRecord) -> list[EstimateChange]:
    """The change in each of the analysis's `tracked_metrics`, for the subjects that both runs have.

    The logs count as independent. Logs that share rows are correlated positively, which makes the test conservative.
    A Bonferroni correction keeps the probability of any false significant change under 5%.
    """
    before, after = previous.index_estimates(), current.index_estimates()
    keys = [
        key
        for metric in ANALYSES[current.analysis].tracked_metrics
        for key in after
        if key[1] == metric and key in before and not (math.isnan(before[key].value) and math.isnan(after[key].value))
    ]
    differences = {key: subtract_independent(after[key], before[key]) for key in keys}
    untrusted = previous.list_untrusted_subjects() | current.list_untrusted_subjects()
    testable = {key for key in keys if differences[key].margin > 0 and key[0] not in untrusted}
    widening = -float(ndtri(compute_significance_level(max(len(testable), 1)))) / Z95

    def is_significant(difference: Estimate) -> bool:
        value, low, high = difference
        return abs(value) > widening * (value - low if value > 0 else high - value)

    return [
        EstimateChange(
            *key, before[key], after[key], difference, is_significant(difference) if key in testable else None
        )
        for key, difference in differences.items()
    ]


def find_leader(result: Result) -> str:
    """The best subject of `result` with a verdict of gain, or "". A proven gain ranks before an unproven one."""
    ranked = rank_subjects(result)
    return next((each for verdict in GAINING_VERDICTS for each in ranked if result.verdicts.get(each) == verdict), "")


def list_changed_keys(previous: Mapping[str, object], current: Mapping[str, object]) -> list[str]:
    """The keys that both mappings have, with different values."""
    return [key for key, value in current.items() if key in previous and previous[key] != value]


def has_moved(change: EstimateChange) -> bool:
    """Whether the two values of `change` differ by more than rounding."""
    return not math.isclose(change.previous.value, change.current.value, rel_tol=_RELATIVE_TOLERANCE)
