"""The two-item model, its policies, and their exact values by backward induction.

At step t, a user with patience p is shown clickbait or quality, with appeal a and effect e (see `dynamics`):

    Q_t(p, item) = a × mood(p) + γ V_{t+1}(min(1, p + e)),    V_t(p) = 0 if p ≤ 1e-9 or t = max_steps

A policy gives, for each step, the probability of serving clickbait as a step function of p. Every V_t is then
piecewise linear in p, with jumps, so it is computed for all p at once without a grid.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from slatelab.engine.arrays import Array, Floats
from slatelab.engine.environments.sessions.dynamics import CHURN_THRESHOLD
from slatelab.scenarios.session import SessionScenario

_MERGE_TOLERANCE = 1e-13  # Breakpoints or lines this close differ only by rounding.
_TIE_TOLERANCE = 1e-12  # Clickbait must win by more than rounding. A tie goes to quality.


@dataclass(frozen=True)
class PiecewiseLinear:
    """f(p) = intercept[i] + slope[i] × p for breakpoints[i − 1] < p ≤ breakpoints[i]. The end pieces are unbounded."""

    breakpoints: Floats
    intercept: Floats
    slope: Floats

    @staticmethod
    def from_line(intercept: float, slope: float = 0.0) -> PiecewiseLinear:
        """p ↦ `intercept` + `slope` × p."""
        return PiecewiseLinear(np.empty(0), np.array([float(intercept)]), np.array([float(slope)]))

    def __call__(self, points: Array | float) -> Array:
        piece = self.breakpoints.searchsorted(points)
        return np.asarray(self.intercept[piece] + self.slope[piece] * points)

    def shift_argument(self, offset: float) -> PiecewiseLinear:
        """p ↦ f(p + `offset`)."""
        return PiecewiseLinear(self.breakpoints - offset, self.intercept + self.slope * offset, self.slope)

    def apply_affine(self, scale: float, intercept: float = 0.0, slope: float = 0.0) -> PiecewiseLinear:
        """p ↦ `scale` × f(p) + `intercept` + `slope` × p."""
        return PiecewiseLinear(self.breakpoints, scale * self.intercept + intercept, scale * self.slope + slope)

    def restrict_domain(self, low: float, high: float) -> PiecewiseLinear:
        """0 up to `low`, f from there to `high`, and f(`high`) beyond."""
        first, last = self.breakpoints.searchsorted(low, "right"), self.breakpoints.searchsorted(high)
        breakpoints = np.concatenate(([low], self.breakpoints[first:last], [high]))
        intercept = np.concatenate(([0], self.intercept[first : last + 1], [self(high)]))
        return PiecewiseLinear(breakpoints, intercept, np.concatenate(([0], self.slope[first : last + 1], [0])))

    def compute_mean(self, low: float, high: float) -> float:
        """The mean of f(p) for p uniform between `low` and `high`."""
        if high <= low:
            return float(self(low))
        interior = self.breakpoints[(low < self.breakpoints) & (self.breakpoints < high)]
        edges = np.concatenate(([low], interior, [high]))
        return float(np.average(self((edges[1:] + edges[:-1]) / 2), weights=np.diff(edges) / (high - low)))


type TwoItemPolicy = tuple[PiecewiseLinear, ...]  # Per step: the probability of clickbait, by patience.


class TwoItemModel(NamedTuple):
    """The model's parameters, in a form that kernels accept. `bait_effect` includes erosion."""

    bait_appeal: float
    bait_effect: float
    quality_appeal: float
    quality_effect: float
    mood_floor: float
    gamma: float

    @classmethod
    def from_scenario(cls, scenario: SessionScenario) -> Self:
        """The model that `scenario` describes."""
        bait = scenario.bait_appeal, -scenario.bait_harm * scenario.erosion
        return cls(*bait, scenario.quality_appeal, scenario.recovery, scenario.mood_floor, scenario.gamma)

    def compute_action_values(self, next_value: PiecewiseLinear) -> tuple[PiecewiseLinear, PiecewiseLinear]:
        """Q_t(·, clickbait) and Q_t(·, quality), where `next_value` is V_{t+1}."""
        floor = self.mood_floor
        bait, quality = (
            next_value.shift_argument(effect).apply_affine(self.gamma, appeal * floor, appeal * (1 - floor))
            for appeal, effect in ((self.bait_appeal, self.bait_effect), (self.quality_appeal, self.quality_effect))
        )
        return bait, quality


def build_two_item_policy(scenario: SessionScenario, name: str) -> TwoItemPolicy:
    """The policy `name` in `scenario`: "greedy", "lookahead", "quality", "optimal" or "random"."""
    model = TwoItemModel.from_scenario(scenario)
    if name == "optimal":
        return tuple(rule for rule, _ in _run_backward_induction(model, [None] * scenario.max_steps))[::-1]
    if name in ("quality", "random"):
        return (PiecewiseLinear.from_line(0.5 if name == "random" else 0),) * scenario.max_steps
    # Both are one-step lookahead policies, on the heuristic value function foresight × max(0, p).
    foresight = {"greedy": 0.0, "lookahead": scenario.foresight}[name]
    heuristic_value = PiecewiseLinear(np.zeros(1), np.zeros(2), np.array([0, foresight]))
    return (_indicate_greater(*model.compute_action_values(heuristic_value)),) * scenario.max_steps


def add_exploration(policy: TwoItemPolicy, exploration: float) -> TwoItemPolicy:
    """The ε-greedy form of `policy`, which serves a uniformly random item with probability `exploration`."""
    return tuple(rule.apply_affine(1 - exploration, exploration / 2) for rule in policy)


def compute_exact_return(scenario: SessionScenario, policy: TwoItemPolicy, gamma: float | None = None) -> float:
    """The expected discounted clicks per user under `policy`. `gamma` overrides the discount of `scenario`."""
    model = TwoItemModel.from_scenario(scenario)._replace(gamma=scenario.gamma if gamma is None else gamma)
    for _, value in _run_backward_induction(model, list(policy)):
        initial_value = value
    center, spread = scenario.patience, scenario.patience_spread
    return initial_value.compute_mean(center - spread, center + spread)


def _run_backward_induction(
    model: TwoItemModel, rules: list[PiecewiseLinear | None]
) -> Iterator[tuple[PiecewiseLinear, PiecewiseLinear]]:
    """Each step's decision rule and V, from the last step to the first. None in `rules` selects the optimal rule."""
    value = PiecewiseLinear.from_line(0)
    for given_rule in reversed(rules):
        bait, quality = model.compute_action_values(value)
        rule = given_rule or _indicate_greater(bait, quality)
        value = _mix_functions(rule, bait, quality).restrict_domain(CHURN_THRESHOLD, 1)
        yield rule, value


def _indicate_greater(first: PiecewiseLinear, second: PiecewiseLinear) -> PiecewiseLinear:
    """1 where `first` > `second` + _TIE_TOLERANCE, and 0 elsewhere."""
    breakpoints, (first, second) = _align_breakpoints(first, second)
    intercept, slope = first.intercept - second.intercept - _TIE_TOLERANCE, first.slope - second.slope
    sloped = np.flatnonzero(np.abs(slope) > _MERGE_TOLERANCE)
    roots = -intercept[sloped] / slope[sloped]
    refined = _merge_breakpoints(breakpoints, roots[(breakpoints.searchsorted(roots) == sloped) & (np.abs(roots) < 2)])
    is_greater = PiecewiseLinear(breakpoints, intercept, slope)(_get_interior_points(refined)) > 0
    return _merge_equal_pieces(refined, is_greater.astype(float), np.zeros(is_greater.size))


def _mix_functions(weight: PiecewiseLinear, first: PiecewiseLinear, second: PiecewiseLinear) -> PiecewiseLinear:
    """`weight` × `first` + (1 − `weight`) × `second`, for a piecewise constant `weight`."""
    breakpoints, (weight, first, second) = _align_breakpoints(weight, first, second)
    share = weight.intercept
    intercept = share * first.intercept + (1 - share) * second.intercept
    return _merge_equal_pieces(breakpoints, intercept, share * first.slope + (1 - share) * second.slope)


def _align_breakpoints(*functions: PiecewiseLinear) -> tuple[Floats, list[PiecewiseLinear]]:
    """The union of the breakpoints of `functions`, and each function represented on it."""
    breakpoints = _merge_breakpoints(*(function.breakpoints for function in functions))
    points, aligned = _get_interior_points(breakpoints), []
    for function in functions:
        piece = function.breakpoints.searchsorted(points)
        aligned.append(PiecewiseLinear(breakpoints, function.intercept[piece], function.slope[piece]))
    return breakpoints, aligned


def _merge_breakpoints(*breakpoints: Floats) -> Floats:
    merged = np.sort(np.concatenate(([-np.inf], *breakpoints)), kind="stable")
    return np.asarray(merged[1:][merged[1:] - merged[:-1] > _MERGE_TOLERANCE])


def _get_interior_points(breakpoints: Floats) -> Floats:
    """One point inside each piece."""
    if not breakpoints.size:
        return np.array([0.5])
    return np.concatenate((breakpoints[:1] - 1, (breakpoints[1:] + breakpoints[:-1]) / 2, breakpoints[-1:] + 1))


def _merge_equal_pieces(breakpoints: Floats, intercept: Floats, slope: Floats) -> PiecewiseLinear:
    is_change = np.abs(intercept[1:] - intercept[:-1]) + np.abs(slope[1:] - slope[:-1]) > _MERGE_TOLERANCE
    is_kept = np.concatenate(([True], is_change))
    return PiecewiseLinear(breakpoints[is_change], intercept[is_kept], slope[is_kept])
