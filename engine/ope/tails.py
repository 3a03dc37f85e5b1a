"""The allowance for heavy-tailed rewards, of whose largest values a log holds too few to show their mean.

An estimate weights each episode's return by c = u / n, and a difference of two estimates by c = (u − u') / n. The
episodes with c > 0 and those with c < 0 can have different tails: a target policy looks better than it is when the log
missed the large returns of the actions that it avoids. So each group gets its own generalized Pareto fit, weighted by
|c|, on its largest returns. The returns are fitted rather than the terms c × return, because the overlap checks already
cover heavy weights. A shape k then adds this standard error on the side where missed returns would move the estimate:

    factor(k, m) × Σ |c| (return − threshold) / √m,    for the effective number m of fitted returns.

The factor is calibrated by simulation, on lognormal and Pareto rewards, for at most 5% false winners.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.ope.intervals import Pair
from slatelab.engine.stats.intervals import Bounds, Estimate
from slatelab.engine.stats.pareto import fit_pareto_shape

SIDE_SIGNS = (-1, 1)  # A side's returns are multiplied by its sign, so that its tail is the upper one.

_MAX_STORED = 1024  # Episodes per side.
_MIN_FITTED, _MAX_FITTED = 5, 256  # In effective episodes.
_MIN_TIES_AT_BOUND = 3  # An extreme that occurs this often is a bound, such as 1 for clicks or a cap on revenue.
_EXTREME_SHAPE = 1.2  # From here the factor grows as k^1.5.
_MIN_REPORTED_WIDENING = 1.25
_RELATIVE_TOLERANCE = 1e-9  # Weights that differ by less than this share are equal.


class _Calibration(NamedTuple):
    """The parameters of factor(k, m). A fit to few returns often understates k, which the corrections offset."""

    ramp: Pair  # The shapes between which the factor rises from 0 to `height`.
    height: float
    shape_correction: float = 0.0  # k is raised by this / m.
    factor_correction: float = 0.0  # The factor is multiplied by 1 + this / m.

    def compute_factor(self, shape: float, size: float) -> float:
        shape += self.shape_correction / size
        factor = float(np.interp(shape, self.ramp, (0, self.height))) * math.pow(max(shape / _EXTREME_SHAPE, 1), 1.5)
        return factor * (1 + self.factor_correction / size)


# The score interval already allows for missed returns where c > 0. A paired interval carries less of that allowance
# for the estimate that is subtracted.
_ADDED = _Calibration((0.5, 0.6), 12.0)
_SUBTRACTED = _Calibration((0.38, 0.63), 10.0, shape_correction=4, factor_correction=30)


@dataclass(frozen=True)
class Maximum:
    """The largest of some values, and how often it occurs. Adding two merges them."""

    value: float
    count: float

    def __add__(self, other: Self) -> Maximum:
        value = max(self.value, other.value)
        return Maximum(value, sum(each.count for each in (self, other) if each.value == value))

    @property
    def is_bound(self) -> bool:
        """Whether no larger value is expected: it is a tie, or the values never exceed 0."""
        return self.count >= _MIN_TIES_AT_BOUND or self.value <= 0


@dataclass(frozen=True, eq=False)
class TailSample:
    """The episodes with the largest values on one side. Adding two merges them."""

    values: Floats  # In descending order. Which of the ties at the last value are kept depends on the partitioning.
    weights: Floats  # s × u, of shape (estimates, values).

    @classmethod
    def from_block(cls, values: Floats, weights: Floats, minimum: float, frequency: Floats | None) -> Self:
        """From one block's `values` (episodes,) above the log's `minimum`, with their `weights` and `frequency`."""
        indices = _find_largest(values, minimum)
        if frequency is not None:
            indices = np.repeat(indices, np.minimum(frequency[indices], _MAX_STORED).astype(int))[:_MAX_STORED]
        return cls(values[indices], weights[:, indices])

    def __add__(self, other: Self) -> TailSample:
        values = np.concatenate([self.values, other.values])
        indices = _find_largest(values, -math.inf)
        return TailSample(values[indices], np.hstack([self.weights, other.weights])[:, indices])


def _find_largest(values: Floats, minimum: float) -> Ints:
    """The indices of the `_MAX_STORED` largest `values` above `minimum`, in descending order."""
    cutoff = np.nextafter(minimum, math.inf)
    if stride := math.isqrt(len(values) // _MAX_STORED):  # The cutoff of a subsample leaves few values to sort.
        cutoff = max(cutoff, np.sort(values[::stride])[-_MAX_STORED])
    indices = np.flatnonzero(values >= cutoff)
    return indices[np.argsort(-values[indices])[:_MAX_STORED]]


class TailMargin(NamedTuple):
    """A margin for missed returns, and the shape k that it follows from."""

    margin: float = 0.0
    shape: float = 0.0


def _compute_tail_margin(
    values: Floats, coefficients: Floats, calibration: _Calibration, bound: float, z: float
) -> TailMargin:
    """The margin for the missed values of one group of episodes.

    Args:
        values: In descending order.
        coefficients: c, of the same shape. The group is the episodes with c > 0.
        calibration: That of the group's sign.
        bound: The stated maximum of a value, or infinity.
        z: The critical value.
    """
    values, weights = values[coefficients > 0], coefficients[coefficients > 0]
    if len(values) <= _MIN_FITTED:
        return TailMargin()
    # The threshold is the last distinct value before the effective size passes the maximum.
    ends = np.flatnonzero(np.append(values[1:] < values[:-1], True))
    relative = np.maximum(weights / weights.max(), 1e-100)  # So that the squares do not underflow.
    sizes = (np.cumsum(relative) ** 2 / np.cumsum(relative**2))[ends]
    distinct_count = np.searchsorted(np.maximum.accumulate(sizes), _MAX_FITTED + 0.5)
    if distinct_count < 2 or (size := float(sizes[distinct_count - 2])) < _MIN_FITTED - 0.5:
        return TailMargin()
    threshold, count = values[ends[distinct_count - 1]], ends[distinct_count - 2] + 1
    excesses, weights = values[:count] - threshold, weights[:count]
    shape = fit_pareto_shape(excesses, weights)
    margin = z * calibration.compute_factor(shape, size) * (weights @ excesses) / math.sqrt(size)
    # As in the score interval, the log can have missed about z² episodes, each at most at the bound.
    return TailMargin(float(min(margin, z**2 * weights.sum() / size * (bound - threshold))), shape)


@dataclass(frozen=True)
class TailModel:
    """Widens the intervals on one log for the tails of its returns."""

    samples: dict[int, TailSample]  # By side, for those without a bound.
    population_size: float
    bounds: Bounds  # Of an episode's return: infinite unless stated.
    z: float

    def widen_estimate(
        self, estimate: Estimate, limits: Pair, row: int, other_row: int | None = None
    ) -> tuple[Estimate, float | None]:
        """`estimate` with the tail margins added in quadrature, and the shape k if that widens it noticeably.

        Args:
            estimate: A value, or a difference of two.
            limits: Its minimum and maximum.
            row: The index of its weights in `TailSample.weights`.
            other_row: That of the value that is subtracted, if any.
        """
        if not self.samples:
            return estimate, None
        tails: tuple[list[TailMargin], list[TailMargin]] = [], []
        for side, sample in self.samples.items():
            is_complete = sample.values > sample.values[-1:]
            weights = sample.weights[row, is_complete]
            differences = weights if other_row is None else weights - sample.weights[other_row, is_complete]
            coefficients = differences * (np.abs(differences) > _RELATIVE_TOLERANCE * weights) / self.population_size
            values, bound = sample.values[is_complete], SIDE_SIGNS[side] * self.bounds[side]
            tails[side].append(_compute_tail_margin(values, coefficients, _ADDED, bound, self.z))
            tails[1 - side].append(_compute_tail_margin(values, -coefficients, _SUBTRACTED, bound, self.z))
        ends, shapes = [estimate.low, estimate.high], []
        for side, sign in enumerate(SIDE_SIGNS):
            if any(tail.margin for tail in tails[side]):
                margin = abs(ends[side] - estimate.value)
                widened = math.hypot(margin, *(tail.margin for tail in tails[side]))
                ends[side] = min(max(estimate.value + sign * widened, limits[0]), limits[1])
                if abs(ends[side] - estimate.value) > _MIN_REPORTED_WIDENING * margin:
                    shapes.append(max(tails[side]).shape)
        return Estimate(estimate.value, *ends), max(shapes, default=None)
