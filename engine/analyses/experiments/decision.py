"""The level at which a test is read, and what to do next: ship, do not ship, or keep running."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from slatelab.engine.arrays import Floats
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.power import compute_dunnett_critical_value
from slatelab.engine.stats.roots import bisect_predicate
from slatelab.engine.stats.sequential import TIGHTEST_DAY, compute_sequential_critical_value
from slatelab.engine.stats.verdict import Verdict

type Decision = Literal["ship", "do_not_ship", "keep_running", "untrusted"]

SIGNIFICANCE, POWER = 0.05, 0.8
MAX_GROWTH = 10_000  # A test that would have to be this many times as long is given that length.
_MIN_DECAY, _MIN_DECAY_LOOKS = 0.3, 6


class Boundary(NamedTuple):
    """The critical value of each arm's comparison with the control, which holds all of them to SIGNIFICANCE."""

    comparison_count: int
    correlation: float  # The lowest between two comparisons.
    is_sequential: bool

    def compute_critical_value(self, day_count: float) -> float:
        """After `day_count` days: a confidence sequence's under Bonferroni's correction, or else Dunnett's."""
        if self.is_sequential:
            return compute_sequential_critical_value(day_count, SIGNIFICANCE / self.comparison_count)
        return compute_dunnett_critical_value(self.comparison_count, SIGNIFICANCE, self.correlation)


def create_boundary(planned_shares: Sequence[float], control: int, is_sequential: bool) -> Boundary:
    """The Boundary for arms with these `planned_shares`, of which that at the index `control` is the control's."""
    smallest = min(share for index, share in enumerate(planned_shares) if index != control)
    return Boundary(len(planned_shares) - 1, min(smallest / (smallest + planned_shares[control]), 0.5), is_sequential)


def estimate_variance_decay(look_days: Floats, standard_errors: Floats) -> float:
    """The β in variance ∝ days^−β, over the later half of the looks. It is below 1 where the same users return."""
    is_used = (look_days >= look_days[-1] / 2) & (standard_errors > 0)
    if len(look_days) < _MIN_DECAY_LOOKS or is_used.sum() < 2:
        return 1.0
    slope = np.polyfit(np.log(look_days[is_used]), np.log(standard_errors[is_used]), 1)[0]
    return float(np.clip(-2 * slope, _MIN_DECAY, 1))


def estimate_growth(
    gain: Estimate, standard_error: float, min_gain: float, boundary: Boundary, day_count: int, decay: float
) -> float:
    """How many times its present length a test needs to settle an undecided arm, or 1 if waiting is of no use.

    If the estimate is the truth, the arm is then shown to gain, or to gain less than `min_gain`, with the probability
    POWER. An arm that already cannot reach `min_gain` is waited for only if its smaller gain would be shown soon.

    Args:
        gain: The arm's relative gain, with its interval at the critical value of `boundary` after `day_count` days.
        standard_error: Of the absolute gain, which the verdict rests on, as a share of the control's value.
        decay: From `estimate_variance_decay`.
    """

    def solve_growth(distance: float) -> float:
        def is_too_short(log_growth: float) -> bool:
            z_score = boundary.compute_critical_value(day_count * math.exp(log_growth)) + float(ndtri(POWER))
            return z_score * standard_error * math.exp(-decay * log_growth / 2) > distance

        return math.exp(bisect_predicate(is_too_short, 0, math.log(MAX_GROWTH)))

    if gain.high >= min_gain:
        return solve_growth(max(gain.value, min_gain - gain.value))
    growth = solve_growth(gain.value)
    return growth if growth <= (max(2, TIGHTEST_DAY / day_count) if boundary.is_sequential else 1) else 1.0


def decide_test(verdicts: Sequence[Verdict], growths: Sequence[float], is_trusted: bool) -> tuple[Decision, int]:
    """The decision, and the index of the arm that it is about.

    Args:
        verdicts: By arm without the control, from the largest estimated gain down.
        growths: Likewise, from `estimate_growth`. It is NaN for an arm with too little data to say.
        is_trusted: Whether the test passed its validity checks.
    """
    if not is_trusted:
        return "untrusted", 0
    if "better" in verdicts:
        return "ship", verdicts.index("better")
    for index, (verdict, growth) in enumerate(zip(verdicts, growths, strict=True)):
        if verdict not in ("worse", "breach") and growth != 1:
            return "keep_running", index
    return "do_not_ship", 0
