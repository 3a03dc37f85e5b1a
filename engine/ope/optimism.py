"""Intervals for a policy that was fitted to the rows on which it is evaluated, which flatters its estimates."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from slatelab.engine.ope.evaluator import PolicyComparison
from slatelab.engine.stats.intervals import Z95, Estimate


def allow_for_optimism(estimate: Estimate, optimism: float, direction: int) -> Estimate:
    """`estimate` with its unfavorable end under `direction` moved by `optimism` of its standard errors."""
    if not optimism:
        return estimate
    shift = optimism * estimate.margin / Z95
    return (
        estimate._replace(low=estimate.low - shift) if direction > 0 else estimate._replace(high=estimate.high + shift)
    )


def widen_intervals(comparison: PolicyComparison, optimism: Mapping[int, float], direction: int) -> PolicyComparison:
    """`comparison` with `allow_for_optimism` under `direction`, for the policy at each index in `optimism`."""
    evaluations, minimum = list(comparison.evaluations), 0 if comparison.reward_range[0] >= 0 else -np.inf
    for index, size in optimism.items():
        each = evaluations[index]
        value, uplift = (allow_for_optimism(estimate, size, direction) for estimate in (each.recommended, each.uplift))
        evaluations[index] = replace(each, recommended=value.clip(minimum, np.inf), uplift=uplift)

    def estimate_difference(first: int, second: int) -> Estimate:
        difference = comparison.estimate_difference(first, second)
        _, low, high = zip(
            allow_for_optimism(difference, optimism.get(first, 0), direction),
            allow_for_optimism(difference, optimism.get(second, 0), -direction),
            strict=True,
        )
        return Estimate(difference.value, min(low), max(high))

    return (
        replace(comparison, evaluations=evaluations, estimate_difference=estimate_difference)
        if optimism
        else comparison
    )
