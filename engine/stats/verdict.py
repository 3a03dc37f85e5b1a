"""The one rule that decides what a log says about a candidate policy.

Among m candidates that are no better than the logging policy, the best estimate is biased upwards. A candidate is
therefore "better" only if the lower bound of its uplift at the one-sided level 2.5% / m is above 0 (Bonferroni), which
holds however the candidates are correlated. For one candidate that bound is the end of its 95% interval.

The target is at most 5% false winners. The level 5% / m misses it, because the intervals are approximate far out in
their tails: it gives about 7% among 20 equal candidates.
"""

from typing import Literal

from slatelab.engine.stats.intervals import Estimate

# better: the corrected lower bound is above 0.
# promising: the estimate is above 0, and that bound is not or the propensities are estimates.
# no_gain: the estimate is not above 0.
# worse: the whole 95% interval is below 0.
# breach: it is not worse in the reward, and is worse on a guardrail.
# unjudged: the estimate is not trusted.
# moved: the interval excludes 0, for an outcome whose direction is unknown.
type Verdict = Literal["better", "promising", "no_gain", "worse", "breach", "unjudged", "moved"]

GAINING_VERDICTS = ("better", "promising")

_ONE_SIDED_LEVEL = 0.025
_RELATIVE_TOLERANCE = 1e-9  # A copy of the logging policy differs from it by less than this share of its value.


def compute_significance_level(candidate_count: int) -> float:
    """The one-sided level of each lower bound when `candidate_count` candidates are compared on one log."""
    return _ONE_SIDED_LEVEL / candidate_count


def orient_estimate(difference: Estimate, direction: int) -> Estimate:
    """`difference` as a gain: negated if `direction` is −1, which says that lower is better."""
    return difference if direction >= 0 else Estimate(-difference.value, -difference.high, -difference.low)


def decide_verdict(
    difference: Estimate,
    *,
    lower_bound: float | None = None,
    baseline: float = 0.0,
    direction: int = 1,
    is_trusted: bool = True,
    is_breach: bool = False,
    is_observational: bool = False,
) -> Verdict:
    """The verdict on `difference`, a candidate's value minus that of the policy that it is compared with.

    Args:
        difference: With its 95% interval.
        lower_bound: On the gain, at `compute_significance_level`. By default the end of the 95% interval.
        baseline: The other policy's value, which scales the tolerance for rounding errors.
        direction: 1 if higher is better, −1 if lower is, and 0 if that is unknown.
        is_trusted: Whether the log passes the overlap checks for the estimate.
        is_breach: Whether the candidate is worse on a guardrail.
        is_observational: Whether the propensities are estimates. Confounding could then explain any gain.
    """
    if not is_trusted:
        return "unjudged"
    gain = orient_estimate(difference, direction)
    tolerance = _RELATIVE_TOLERANCE * abs(baseline)
    if not direction:
        return "moved" if gain.high < -tolerance or gain.low > tolerance else "no_gain"
    if gain.high < -tolerance:
        return "worse"
    if is_breach:
        return "breach"
    if not is_observational and (gain.low if lower_bound is None else lower_bound) > tolerance:
        return "better"
    return "promising" if gain.value > tolerance else "no_gain"
