"""The probability that a bid wins, estimated from wins and losses alone.

    P(win) = Φ(s u + δ(u) + γ w + η(w) + α)        u = log bid, w = log value

α is an intercept for each segment, such as a day. δ and η are piecewise linear with Brownian priors, so the curve can
follow floors and other lumps in prices, and the marginal likelihood chooses how rough δ is. η is as flexible as δ, so
only bids that differ at equal values inform the slope s. Where none do, s comes from its lognormal prior. Isotonic
regression makes s u + δ(u) increasing.

The function is also the distribution of the price to beat, from which `censoring` draws.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import isotonic_regression
from scipy.special import log_ndtr, ndtr, ndtri, softmax

from slatelab.engine.arrays import Bools, Floats, Ints

_MIN_KNOTS, _MAX_KNOTS, _OUTCOMES_PER_KNOT = 4, 40, 100
_ROUGHNESS_OPTIONS = (
    0.1,
    0.03,
    0.3,
    0.6,
)  # The standard deviation of δ over one unit of u. The fit starts at the first.
_VALUE_ROUGHNESS = 0.3  # The same for η.
_PRIOR_SLOPE, _PRIOR_LOG_SLOPE_STD = 1.0, 0.7  # 1 / s is the spread of log price, which is near 1 on exchanges.
_LOG_SLOPES = np.linspace(-3.5, 4.5, 4001)  # The grid of the posterior of log s.
_WEAK_PRECISION = 0.04  # Of the priors of α and γ, which only keep a fit finite if every bid won or lost.
_TREND_PRECISION = 1e4  # It holds the trend of δ near 0, so that s is the mean slope where the bids are.
_MIN_SEGMENT_WINS, _MAX_SEGMENTS = 10, 1000  # Other segments share an intercept.
_MAX_ITERATIONS, _INDEX_TOLERANCE = 25, 0.02
_TAIL_SHARE = 0.02  # Of the bids. Too few are this high to locate a wall of prices.
_EXTENSION = 50.0  # In u, beyond the outer knots, over which the curve continues with slope s.


class CurveVariant(NamedTuple):
    """One version of a fit."""

    rng: np.random.Generator | None  # If given, the curve is a draw from the posterior and not its center.
    spread_scale: float  # A factor on the prior's median of 1 / s.


class WinCurve(NamedTuple):
    """A fitted curve. Its probit index is `bid_effects` + `value_effects` + `intercepts`."""

    slope: float  # s.
    bid_knots: Floats  # In u.
    bid_effects: Floats  # Strictly increasing.
    value_knots: Floats
    value_effects: Floats
    segments: Ints  # Those with an intercept of their own, in ascending order.
    intercepts: Floats  # One for each of `segments`, and a last one for all others.

    def draw_log_prices(
        self, log_bids: Floats, log_values: Floats, segments: Ints, won: Bools, rng: np.random.Generator
    ) -> Floats:
        """A price for each auction: at most its bid if it was `won`, and otherwise above it."""
        offsets = np.interp(log_values, self.value_knots, self.value_effects)
        offsets += self.intercepts[_find_intercepts(self.segments, segments)]
        signs, indices = np.where(won, 1, -1), np.interp(log_bids, self.bid_knots, self.bid_effects) + offsets
        draws = signs * ndtri(np.maximum(ndtr(signs * indices) * rng.random(len(won)), 1e-300))
        log_prices = np.interp(draws - offsets, self.bid_effects, self.bid_knots)
        return np.where(won, np.minimum(log_prices, log_bids), np.maximum(log_prices, log_bids))


class _Design:
    """The regressors of some auctions, in the order s, δ, γ, η, α, and the priors of all coefficients but s."""

    def __init__(self, log_bids: Floats, log_values: Floats, segments: Ints, won: Bools) -> None:
        knot_count = min(max(min(int(won.sum()), int((~won).sum())) // _OUTCOMES_PER_KNOT, _MIN_KNOTS), _MAX_KNOTS)
        levels, row_count = np.linspace(0, 1, knot_count), len(won)
        self.bid_knots, self.value_knots = (_select_knots(each, levels) for each in (log_bids, log_values))
        self.bid_center, self.value_center = float(log_bids.mean()), float(log_values.mean())
        self._tail_start = float(np.quantile(log_bids, 1 - _TAIL_SHARE))
        win_counts = np.bincount(segments, won)
        largest = np.argsort(-win_counts, kind="stable")[:_MAX_SEGMENTS]
        self.segments = np.sort(largest[win_counts[largest] >= _MIN_SEGMENT_WINS])
        intercepts = np.ones(row_count), _find_intercepts(self.segments, segments), np.arange(row_count + 1)
        blocks = [
            sparse.csr_array((log_bids - self.bid_center)[:, None]),
            _build_hat_basis(log_bids, self.bid_knots),
            sparse.csr_array((log_values - self.value_center)[:, None]),
            _build_hat_basis(log_values, self.value_knots),
            sparse.csr_array(intercepts, shape=(row_count, len(self.segments) + 1)),
        ]
        self.matrix = sparse.hstack(blocks, format="csr")
        # The slope of the least-squares line through δ at the bids, as a linear function of its values at the knots.
        deviations = log_bids - self.bid_center
        self._trend_weights = blocks[1].T @ deviations / max(float(deviations @ deviations), 1e-9)
        self._splits = np.cumsum([block.shape[1] for block in blocks])[:-1]

    def build_prior_precision(self, roughness: float) -> Floats:
        """With `roughness` as the standard deviation of δ over one unit of u. The entry of s is 0."""
        precision = np.diag(np.append(0, np.full(self.matrix.shape[1] - 1, _WEAK_PRECISION)))
        for knots, start, std in zip(
            (self.bid_knots, self.value_knots), self._splits[[0, 2]], (roughness, _VALUE_ROUGHNESS), strict=True
        ):
            increments = np.diff(np.eye(len(knots)), axis=0) / (std * np.sqrt(np.diff(knots)))[:, None]
            block = slice(start, start + len(knots))
            # The constant term is α's, so the mean over the knots is held near 0.
            precision[block, block] = increments.T @ increments + 1 / len(knots)
        block = slice(*self._splits[:2])
        precision[block, block] += _TREND_PRECISION * np.outer(self._trend_weights, self._trend_weights)
        return precision

    def build_curve(self, coefficients: Floats, variant: CurveVariant) -> WinCurve:
        """A `variant` with narrower prices allows for a wall of them among or above the highest bids."""
        (slope,), bid_terms, (value_slope,), value_terms, intercepts = np.split(coefficients, self._splits)
        knots = np.concatenate([self.bid_knots[:1] - _EXTENSION, self.bid_knots, self.bid_knots[-1:] + _EXTENSION])
        effects = isotonic_regression(slope * (knots - self.bid_center) + np.pad(bid_terms, 1, "edge")).x
        if variant.spread_scale < 1:
            min_steps = _PRIOR_SLOPE / variant.spread_scale * np.diff(knots.clip(self._tail_start))
            effects += np.append(0, np.cumsum((min_steps - np.diff(effects)).clip(0)))
        value_effects = value_slope * (self.value_knots - self.value_center) + value_terms
        return WinCurve(
            float(slope), knots, effects + 1e-6 * knots, self.value_knots, value_effects, self.segments, intercepts
        )


def fit_win_curves(
    log_bids: Floats, log_values: Floats, segments: Ints, won: Bools, variants: Sequence[CurveVariant]
) -> list[WinCurve]:
    """One curve for each of `variants`, from one or more auctions. The other arguments have the shape (auctions,)."""
    design = _Design(log_bids, log_values, segments, won)
    priors = [design.build_prior_precision(roughness) for roughness in _ROUGHNESS_OPTIONS]
    indices, prior, signs = np.full(len(won), ndtri((won.sum() + 0.5) / (len(won) + 1))), priors[0], 2.0 * won - 1
    for iteration in range(_MAX_ITERATIONS):  # Newton's method on the log-likelihood.
        scores = signs * np.exp(-(indices**2) / 2 - log_ndtr(signs * indices)) / np.sqrt(2 * np.pi)
        weights = scores * (scores + indices)
        information = (design.matrix.T @ (design.matrix * weights[:, None])).toarray()
        linear_terms = design.matrix.T @ (weights * indices + scores)
        if iteration == 2:
            prior = max(priors, key=lambda each: _Posterior(information, each).compute_log_evidence(linear_terms))
        posterior = _Posterior(information, prior)
        previous, indices = indices, design.matrix @ posterior.solve_coefficients(linear_terms, CurveVariant(None, 1))
        if iteration >= 2 and np.sqrt(weights @ (indices - previous) ** 2 / weights.sum()) < _INDEX_TOLERANCE:
            break
    return [design.build_curve(posterior.solve_coefficients(linear_terms, variant), variant) for variant in variants]


class _Posterior:
    """The posterior under the log-likelihood b·θ − θ·Hθ / 2, with the `information` H. Given s, it is normal."""

    def __init__(self, information: Floats, prior_precision: Floats) -> None:
        precision, self._prior_precision = information + prior_precision, prior_precision[1:, 1:]
        self._factor = cho_factor(precision[1:, 1:], lower=True)
        self._coupling = cho_solve(self._factor, precision[1:, 0])
        self._slope_precision = max(float(precision[0, 0] - precision[0, 1:] @ self._coupling), 0.0)

    def compute_log_evidence(self, linear_terms: Floats) -> float:
        """The marginal likelihood for the `linear_terms` b, up to a constant."""
        fit = linear_terms[1:] @ cho_solve(self._factor, linear_terms[1:]) / 2
        volume = np.linalg.slogdet(self._prior_precision)[1] / 2 - np.log(np.diag(self._factor[0])).sum()
        return float(fit + volume + np.logaddexp.reduce(self._compute_slope_log_density(linear_terms, 1)))

    def solve_coefficients(self, linear_terms: Floats, variant: CurveVariant) -> Floats:
        """The center of the posterior for the `linear_terms` b, or a draw, as `variant` says.

        A draw of s varies only by the share of its variance that is due to the data. The variants with another
        `spread_scale` cover that of the prior.
        """
        probabilities = softmax(self._compute_slope_log_density(linear_terms, variant.spread_scale))
        log_slope, rest = probabilities @ _LOG_SLOPES, cho_solve(self._factor, linear_terms[1:])
        if variant.rng is not None:
            variance = float(probabilities @ (_LOG_SLOPES - log_slope) ** 2)
            log_slope += np.sqrt(variance * max(1 - variance / _PRIOR_LOG_SLOPE_STD**2, 0)) * variant.rng.normal()
            rest += cho_solve(self._factor, np.tril(self._factor[0]) @ variant.rng.standard_normal(len(rest)))
        return np.append(np.exp(log_slope), rest - self._coupling * np.exp(log_slope))

    def _compute_slope_log_density(self, linear_terms: Floats, spread_scale: float) -> Floats:
        slopes, linear_term = np.exp(_LOG_SLOPES), linear_terms[0] - linear_terms[1:] @ self._coupling
        z_scores = (_LOG_SLOPES - np.log(_PRIOR_SLOPE / spread_scale)) / _PRIOR_LOG_SLOPE_STD
        return np.asarray(linear_term * slopes - self._slope_precision * slopes**2 / 2 - z_scores**2 / 2)


def _find_intercepts(own_segments: Ints, segments: Ints) -> Ints:
    """The index of each of `segments` in the sorted `own_segments`, or the index after those."""
    indices = np.searchsorted(own_segments, segments)
    return np.where(np.append(own_segments, -1)[indices] == segments, indices, len(own_segments))


def _select_knots(points: Floats, levels: Floats) -> Floats:
    """The distinct quantiles of `points` at `levels`, and at least two."""
    knots = np.unique(np.quantile(points, levels).round(4))
    return knots if len(knots) > 1 else knots + np.array([-1e-4, 1e-4])


def _build_hat_basis(points: Floats, knots: Floats) -> sparse.csr_array:
    """The (points, knots) weights of linear interpolation."""
    return sparse.csr_array(BSpline.design_matrix(points.clip(knots[0], knots[-1]), np.pad(knots, 1, "edge"), 1))
