"""Bounded maximum likelihood and its covariance, from the scores of independent observations.

The sum of the scores' outer products approximates the negative Hessian (Berndt, Hall, Hall and Hausman 1974). Far from
the optimum, or under a misspecified model, it is a poor approximation, so the latest steps correct it as in BFGS.

Each evaluation is a pass over the log, and on the logs of benchmarks/calibration.py, `scipy.optimize` needs more.
L-BFGS-B, scaled by that matrix's diagonal, takes 70% more. SLSQP, preconditioned with the whole matrix, stops early
under a hard threshold, and with restarts to prevent that it takes about 10% more passes and CPU time.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Bools, Floats, Ints

PROBABILITY_MARGIN = 1e-6  # Keeps a fitted probability away from 0 and 1.

_MAX_ITERATIONS = 60
_MIN_CLUSTERS_PER_PARAMETER = 5
_BFGS_MEMORY = 6  # Steps.
_STALL_WINDOW = 3  # Steps.
_MIN_STEP_SIZE = 1e-3


class LogLikelihood(NamedTuple):
    """A log-likelihood at one point. Those of independent observations add under `merge_accumulators`."""

    value: float
    gradient: Floats  # (parameters,)
    information: Floats  # (parameters, parameters)

    @classmethod
    def from_scores(cls, value: float, scores: Floats) -> LogLikelihood:
        """From the total `value`, and the `scores` of shape (observations, parameters)."""
        return cls(value, scores.sum(axis=0), scores.T @ scores)


class ClusterProducts(NamedTuple):
    """C, the sum of the outer products of each cluster's total score. Those of disjoint clusters add."""

    products: Floats  # (parameters, parameters)
    cluster_count: int

    @classmethod
    def from_scores(cls, chunks: Iterable[tuple[Floats, Ints]]) -> ClusterProducts:
        """From nonempty `chunks`: scores of shape (observations, parameters), and their cluster ids from 0 up.

        A cluster's observations are contiguous, and may continue in the next chunk.
        """
        products, cluster_count, last_total, last_cluster = np.zeros(()), 0, np.zeros(0), -1
        for scores, cluster in chunks:
            totals = np.add.reduceat(scores, np.flatnonzero(np.diff(cluster, prepend=-1)))
            if cluster[0] == last_cluster:
                totals[0] += last_total
                products, cluster_count = products - np.outer(last_total, last_total), cluster_count - 1
            products, cluster_count = products + totals.T @ totals, cluster_count + len(totals)
            last_total, last_cluster = totals[-1], cluster[-1]
        return cls(products, cluster_count)


class ParameterBounds(NamedTuple):
    """Arrays of shape (parameters,). A parameter whose bounds are equal is fixed."""

    low: Floats
    high: Floats

    @property
    def is_free(self) -> Bools:
        return self.low < self.high

    @property
    def prior_information(self) -> Floats:
        """The inverse variance of a uniform prior, which confines an unidentified parameter to its range."""
        return np.diag(12 / np.where(self.is_free, self.high - self.low, 1) ** 2)

    def replace_range(self, index: int, low: float, high: float) -> ParameterBounds:
        """A copy in which the parameter at `index` ranges from `low` to `high`."""
        lows, highs = self.low.copy(), self.high.copy()
        lows[index], highs[index] = low, high
        return ParameterBounds(lows, highs)


class Iterate(NamedTuple):
    """A point of shape (parameters,), and the log-likelihood there."""

    point: Floats
    log_likelihood: LogLikelihood


def maximize_likelihood(
    evaluate: Callable[[Floats], LogLikelihood], initial: Floats, bounds: ParameterBounds, tolerance: float
) -> Iterate:
    """A local maximum, by quasi-Newton steps with a line search.

    Args:
        evaluate: The log-likelihood at a point of shape (parameters,). It is only called within `bounds`.
        initial: The starting point, which is clipped to `bounds`.
        bounds: The range of each parameter.
        tolerance: In log-likelihood. The search stops when the next step's predicted gain is less, or the total gain of
            the last few steps.
    """
    point = np.clip(initial, *bounds)
    current = Iterate(point, evaluate(point))
    secant_pairs: list[tuple[Floats, Floats]] = []
    values = [-np.inf] * _STALL_WINDOW + [current.log_likelihood.value]
    while len(secant_pairs) < _MAX_ITERATIONS and values[-1] > values[-1 - _STALL_WINDOW] + tolerance:
        _, gradient, information = current.log_likelihood
        curvature = _apply_bfgs_updates(information + bounds.prior_information, secant_pairs[-_BFGS_MEMORY:])
        step = _compute_newton_step(current, curvature, bounds)
        following = _search_line(evaluate, current, step, bounds) if step @ gradient > 2 * tolerance else None
        if following is None:
            break
        secant_pairs.append((following.point - current.point, gradient - following.log_likelihood.gradient))
        current = following
        values.append(current.log_likelihood.value)
    return current


def compute_covariance(information: Floats, bounds: ParameterBounds, clusters: ClusterProducts | None = None) -> Floats:
    """The sandwich I⁻¹ C I⁻¹ of I = `information` and C of `clusters` (Liang and Zeger 1986), or I⁻¹ if they are few.

    Both include the prior information of `bounds`. The rows and columns of fixed parameters are 0.
    """
    mask = np.outer(bounds.is_free, bounds.is_free)
    inverse = np.linalg.inv(information * mask + bounds.prior_information) * mask
    if clusters is None or clusters.cluster_count < _MIN_CLUSTERS_PER_PARAMETER * len(information):
        return np.asarray(inverse)
    return np.asarray(inverse @ (clusters.products + bounds.prior_information) @ inverse)


def _apply_bfgs_updates(curvature: Floats, secant_pairs: list[tuple[Floats, Floats]]) -> Floats:
    """`secant_pairs` are (step, decrease in the gradient). A pair that shows too little curvature is skipped."""
    for step, change in secant_pairs:
        predicted = curvature @ step
        if step @ change > 0.01 * (step @ predicted):
            curvature = curvature + np.outer(change, change) / (step @ change)
            curvature -= np.outer(predicted, predicted) / (step @ predicted)
    return curvature


def _compute_newton_step(current: Iterate, curvature: Floats, bounds: ParameterBounds) -> Floats:
    """Move towards the maximum of the quadratic model, and fix each parameter at the first bound that it reaches."""
    gradient, (min_step, max_step) = current.log_likelihood.gradient, (bound - current.point for bound in bounds)
    is_free = bounds.is_free & np.where(gradient > 0, max_step > 0, min_step < 0)
    step = np.zeros(gradient.size)
    while is_free.any():
        direction = np.zeros(gradient.size)
        direction[is_free] = np.linalg.solve(
            curvature[np.ix_(is_free, is_free)], (gradient - curvature @ step)[is_free]
        )
        slack = np.where(direction > 0, max_step, min_step) - step
        max_sizes = np.divide(slack, direction, out=np.ones(direction.size), where=direction != 0)
        blocking = max_sizes.argmin()
        if max_sizes[blocking] >= 1:
            return step + direction
        step += max_sizes[blocking] * direction
        is_free[blocking] = False
    return step


def _search_line(
    evaluate: Callable[[Floats], LogLikelihood], current: Iterate, step: Floats, bounds: ParameterBounds
) -> Iterate | None:
    """Backtrack along `step` by quadratic interpolation until the Armijo condition holds. None if it never does."""
    size, slope = 1.0, float(step @ current.log_likelihood.gradient)
    while size > _MIN_STEP_SIZE:
        point = np.clip(current.point + size * step, *bounds)
        log_likelihood = evaluate(point)
        gain_ratio = (log_likelihood.value - current.log_likelihood.value) / (size * slope)
        if gain_ratio > 0.01:
            return Iterate(point, log_likelihood)
        size *= max(0.1, 0.5 / (1 - gain_ratio))
    return None
