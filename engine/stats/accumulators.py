"""Accumulators: bounded summaries of batches that merge into the summary of all of them.

An accumulator is one of the classes here, any other object with a `merge` method, a number or array (which are added),
or a dict or named tuple of accumulators. Merging returns a new one, so a partial result can be read during a run.
"""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.jit import compile_kernel
from slatelab.engine.stats.intervals import Estimate, compute_t_interval

_CHUNK_RUNS = 1024  # Runs at a time, so that the centered rows stay in the L1 cache.
_COUNTER_COPIES = 4  # Consecutive runs in one bin would otherwise wait for each other's increments.


def merge_accumulators[Accumulator](first: Accumulator, second: Accumulator) -> Accumulator:
    """The accumulator of the runs of `first` followed by those of `second`. `first` may be None."""
    earlier: Any = first
    later: Any = second
    if earlier is None:
        return second
    if hasattr(earlier, "merge"):
        return cast(Accumulator, earlier.merge(later))
    if isinstance(earlier, dict):
        return cast(
            Accumulator, {name: merge_accumulators(accumulator, later[name]) for name, accumulator in earlier.items()}
        )
    if isinstance(earlier, tuple):
        return cast(Accumulator, cast(Any, earlier)._make(map(merge_accumulators, earlier, later, strict=True)))
    return cast(Accumulator, earlier + later)


@dataclass(frozen=True)
class Moments:
    """Means and covariances of several quantities that were measured on the same runs."""

    count: int
    mean: Floats
    scatter: Floats  # Σ (x − mean)(x − mean)ᵀ

    @classmethod
    def from_values(cls, values: Array) -> Self:
        """The moments of `values`, of shape (quantities, runs) and of any numeric type."""
        row_count, run_count = values.shape
        mean, scatter = np.zeros(row_count), np.zeros((row_count, row_count))
        _fill_mean_and_scatter(np.ascontiguousarray(values), mean, scatter, np.empty((row_count, _CHUNK_RUNS)))
        return cls(run_count, mean, scatter)

    def merge(self, other: Self) -> Self:
        """The pairwise update of Chan, Golub and LeVeque (1979)."""
        count, mean_difference = self.count + other.count, other.mean - self.mean
        between = np.outer(mean_difference, mean_difference) * (self.count * other.count / count)
        return type(self)(
            count, self.mean + mean_difference * (other.count / count), self.scatter + other.scatter + between
        )

    @property
    def covariance(self) -> Floats:
        return self.scatter / max(self.count - 1, 1)

    def estimate_mean(self, row: int = 0) -> Estimate:
        """The mean of the quantity in `row`, with its t interval."""
        return compute_t_interval(self.mean[row], self.covariance[row, row], self.count)

    def estimate_difference(self, row: int, other: int) -> Estimate:
        """The mean of `row` − `other`, paired run by run."""
        return self._apply_delta_method(self.mean[row] - self.mean[other], row, other, 1.0, -1.0)

    def estimate_ratio(self, row: int, other: int) -> Estimate:
        """mean(`row`) / mean(`other`), by the delta method. It is undefined if the divisor is 0."""
        divisor = self.mean[other]
        if divisor == 0:
            return Estimate(np.nan)
        ratio = self.mean[row] / divisor
        return self._apply_delta_method(ratio, row, other, 1 / divisor, -ratio / divisor)

    def compute_correlation(self, row: int, other: int) -> float:
        """The Pearson correlation of `row` and `other`, or 0 if either is constant."""
        scale = np.sqrt(self.scatter[row, row] * self.scatter[other, other])
        return float(np.clip(self.scatter[row, other] / scale, -1, 1)) if scale > 0 else 0.0

    def _apply_delta_method(self, value: float, row: int, other: int, slope: float, other_slope: float) -> Estimate:
        cov = self.covariance
        variance = slope**2 * cov[row, row] + 2 * slope * other_slope * cov[row, other]
        return compute_t_interval(value, variance + other_slope**2 * cov[other, other], self.count)


@compile_kernel(allocates=False, fastmath={"reassoc", "contract"})
def _fill_mean_and_scatter(values: Array, mean: Floats, scatter: Floats, centered: Floats) -> None:
    """`mean` and `scatter` start at zero. `centered` is scratch space for one chunk."""
    row_count, run_count = values.shape
    # Sums are taken around the first run, which keeps them small and makes a constant's variance exactly 0.
    for start in range(0, run_count, _CHUNK_RUNS):
        for row in range(row_count):
            source, current = values[row, start : start + _CHUNK_RUNS], centered[row]
            origin, total, squares = np.float64(values[row, 0]), 0.0, 0.0
            for run in range(source.size):
                current[run] = deviation = source[run] - origin
                total += deviation
                squares += deviation * deviation
            mean[row] += total
            scatter[row, row] += squares
            for other in range(row):
                previous, total = centered[other], 0.0
                for run in range(source.size):
                    total += current[run] * previous[run]
                scatter[row, other] += total
    for row in range(row_count - 1, -1, -1):
        for other in range(row + 1):
            scatter[other, row] = scatter[row, other] = scatter[row, other] - mean[row] * mean[other] / run_count
        mean[row] = values[row, 0] + mean[row] / run_count


@dataclass(frozen=True)
class FirstRuns:
    """The values of the first `limit` runs, along the last axis: traces to show, or a sample for quantiles."""

    values: Array
    limit: int

    @classmethod
    def from_values(cls, values: Array, limit: int) -> Self:
        """Keep the first `limit` runs of `values`, of shape (..., runs)."""
        return cls(values[..., :limit].copy(), limit)

    def merge(self, other: Self) -> Self:
        """These runs followed by those of `other`, up to the limit."""
        if self.values.shape[-1] >= self.limit:
            return self
        return self.from_values(np.concatenate([self.values, other.values], axis=-1), self.limit)


@dataclass(frozen=True)
class Histogram:
    """Counts in equal bins from `low` to `high`, one row per quantity. The end bins also hold what lies beyond."""

    low: float
    high: float
    counts: Ints

    @classmethod
    def from_values(cls, values: Array, low: float, high: float, bins: int) -> Self:
        """Count `values`, of shape (quantities, runs), in `bins` equal bins from `low` to `high`."""
        high = high if high > low else low + 1
        counts, bin_indices = np.zeros((len(values), _COUNTER_COPIES, bins), np.int64), np.empty(_CHUNK_RUNS, np.uint32)
        _count_in_bins(np.ascontiguousarray(values), float(low), bins / (high - low), counts, bin_indices)
        return cls(low, high, counts.sum(axis=1))

    def merge(self, other: Self) -> Self:
        """The summed counts of this histogram and `other`, which must have the same bins."""
        return type(self)(self.low, self.high, self.counts + other.counts)

    @property
    def edges(self) -> Floats:
        return np.linspace(self.low, self.high, self.counts.shape[1] + 1)

    @property
    def shares(self) -> Floats:
        return cast(Floats, self.counts / self.counts.sum(axis=1, keepdims=True))


@compile_kernel(allocates=False)
def _count_in_bins(values: Array, low: float, scale: float, counts: Ints, bin_indices: Array) -> None:
    """Add to `counts`, of shape (quantities, _COUNTER_COPIES, bins). `bin_indices` is scratch space for one chunk."""
    bins = counts.shape[2]
    for row in range(len(values)):
        for start in range(0, values.shape[1], _CHUNK_RUNS):
            chunk = values[row, start : start + _CHUNK_RUNS]
            for run in range(chunk.size):  # Separate from the counting, so that this loop is vectorized.
                position = (chunk[run] - low) * scale
                bin_indices[run] = np.int32((position if position < bins - 1 else bins - 1.0) if position > 0 else 0.0)
            for run in range(chunk.size):
                counts[row, run % _COUNTER_COPIES, bin_indices[run]] += 1
