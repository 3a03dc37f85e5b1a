"""The differences-in-Q estimator for sessions (Farias, Li, Peng and Zheng 2022), to second order.

With δ = w − 1, a session's weight up to step t is Π_{s ≤ t} (1 + δ_s). Its variance grows exponentially in t. Expanding
the product splits the uplift into terms T_k that multiply k different steps' δ, and whose variance grows as t^k:

    T_k = mean over sessions of Σ_s c_ks G_s,    c_1s = δ_s,    c_ks = δ_s Σ_{u < s} c_(k−1)u,

where G_s is the discounted return from step s on, a Monte Carlo estimate of Q. T_1 is the difference in Q between the
two policies' actions. Since c_ks has the mean 0 given the session so far, both c and G are centered within each step,
which removes most of the variance.

T_2 is often noisier than it is large. If effects multiply, a first-order relative change a in one step's reward R
implies the terms R a^k / k!, whose sums M_k over the steps have little noise. So the estimate is

    T_1 + τ T_2 + (1 − τ) M_2,

where τ rises from 0.6 to 1 as the log grows. T_3, T_4 and M_3 serve to bound the remaining bias.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.ope.feedback import EXPANSION_ORDERS, WeightedRows
from slatelab.engine.ope.intervals import Pair, compute_score_margin
from slatelab.engine.stats.intervals import Estimate

MAX_STEP_DIVERGENCE = 1 / 3  # Of the mean δ² per step. Halving a share of 50% gives 1 / 4, as does removing one of 20%.

_MAX_LATER_TERM_SHARE = 0.25  # For T_3 and T_4, of the larger of T_1 and T_2.
_LATER_TERM_ERRORS = 3  # The standard errors by which they must exceed that share.
_MAX_TERM_RATIO = 0.5  # Of successive terms after T_3.
_MAX_LOG_INFLATION = 100
_MIN_MEASURED_SHARE = 0.6  # Of τ. With less, coverage suffers where effects do not multiply.
_SECOND_ORDER_ERRORS = 2  # The standard errors beyond which T_2 itself raises τ.
_MAX_REMAINDER_SHARE = 0.6  # M_3 is at most this share of each step's first-order change.
_BINS_PER_DOUBLING = 2  # Of the steps that share one a.


def sum_expansion_terms(rows: WeightedRows) -> dict[Hashable, Floats]:
    """The first pass over the block `rows`: the sums by step from which `Expansion` is made."""
    episodes, returns, terms = rows.episodes, rows.returns_to_go, rows.expansion_terms
    reward = episodes.apply_discount(rows.feedback.reward)
    magnitude = np.abs(reward)
    change = magnitude * (terms[0] + episodes.sum_earlier_rows(terms[0]))
    totals: dict[Hashable, Floats] = {
        "G": episodes.sum_by_step(returns),
        "G²": episodes.sum_by_step(returns, returns),
        "δ²": episodes.sum_by_step(terms[0], terms[0]),
        "r": episodes.sum_by_step(reward),
        "|r|": episodes.sum_by_step(magnitude),
        "a|r|": episodes.sum_by_step(change),
        "(a|r|)²": episodes.sum_by_step(change, episodes.weight_rows(change)),
    }
    for first, second in ((0, 0), (0, 1), (1, 1)):
        totals["cc", first + second] = episodes.sum_by_step(terms[first], episodes.weight_rows(terms[second]))
    for order, term in enumerate(terms):
        totals["c", order], totals["cG", order] = episodes.sum_by_step(term), episodes.sum_by_step(term, returns)
    return totals


class Expansion:
    """The terms of one target policy's uplift, from the first pass's `totals`, with the `discount` of each step.

    Attributes:
        terms: T_1 to T_4.
        measured_share: τ.
        predicted_terms: M_2, and the magnitude of M_3.
        step_divergence: The mean of δ² over all steps: the χ² divergence of the target from the logging policy.
        pooled_variance: That of the estimate if G and c are independent within each step.
        variance_inflation: The factor by which the omitted terms would then multiply it, as in importance sampling.
        degenerate_share: The share of the rewards at steps where the expected square of the complete weight exceeds
            the number of sessions. A log then usually lacks the heaviest weights, and its own look harmless.
    """

    def __init__(self, totals: Mapping[Hashable, Any], discount: Floats) -> None:
        counts, self._population_size = totals["rows"], float(totals["population"])
        self._mean_returns = totals["G"] / counts
        sums, products = (np.array([totals[key, order] for order in range(EXPANSION_ORDERS)]) for key in ("c", "cG"))
        self._mean_terms = sums / counts
        self.terms: Floats = (products - sums * self._mean_returns).sum(axis=1) / self._population_size
        self.step_divergence = float(discount @ totals["δ²"] / (discount @ counts))
        return_variance = np.maximum(totals["G²"] / counts - self._mean_returns**2, 0)
        variances = np.array([totals["cc", key] @ return_variance for key in range(3)]) / self._population_size**2
        self.predicted_terms = _predict_terms(totals)
        signal = max(self.predicted_terms[0] ** 2, self.terms[1] ** 2 - _SECOND_ORDER_ERRORS**2 * variances[2])
        self.measured_share = share = max(signal / (signal + variances[2]) if signal else 0.0, _MIN_MEASURED_SHARE)
        self.pooled_variance = float(variances @ (1, 2 * share, share**2))
        divergence, first_order = totals["δ²"] / counts, totals["δ²"] * return_variance
        log_growth = np.log1p(divergence)
        complete = first_order @ np.exp(np.minimum(log_growth.cumsum() - log_growth, _MAX_LOG_INFLATION))
        is_degenerate = log_growth.cumsum() > np.log(np.maximum(counts * totals["episodes"] / totals["population"], 2))
        self.degenerate_share = float(totals["|r|"] @ is_degenerate / (totals["|r|"].sum() or 1))
        truncated = first_order @ (1 + np.append(0, divergence[:-1].cumsum()))
        self.variance_inflation = float(complete / truncated) if truncated else 1.0

    @property
    def uplift(self) -> float:
        return float(self.combine_terms(self.terms) + (1 - self.measured_share) * self.predicted_terms[0])

    def combine_terms(self, by_term: Floats) -> Floats:
        """The first row of `by_term` plus τ × the second: from the influences on the terms to that on `uplift`."""
        combined: Floats = by_term[0] + self.measured_share * by_term[1]
        return combined

    def compute_influences(self, rows: WeightedRows) -> Floats:
        """Each session's influence ψ on each term, for the block `rows`, with the shape (terms, episodes)."""
        episodes = rows.episodes
        advantage = rows.returns_to_go - episodes.broadcast_to_rows(self._mean_returns)
        sums = [
            episodes.sum_by_episode((term - episodes.broadcast_to_rows(means)) * advantage)
            for term, means in zip(rows.expansion_terms, self._mean_terms, strict=True)
        ]
        return episodes.weight_episodes((np.array(sums) - self.terms[:, None]) / self._population_size)

    def sum_influence_moments(self, rows: WeightedRows, influences: Floats) -> dict[Hashable, Any]:
        """The second pass over the block `rows`, from its `influences`."""
        by_cluster = np.array([rows.episodes.sum_by_cluster(each) for each in influences])
        combined = self.combine_terms(by_cluster)
        squares = combined * combined
        return {
            "term variances": (by_cluster * by_cluster).sum(axis=1),
            "uplift moments": np.array([squares.sum(), squares @ combined]),
        }


def _predict_terms(totals: Mapping[Hashable, Any]) -> Pair:
    """M_2 and |M_3|, with each a net of its noise. The errors of nearby steps are taken to be fully correlated."""
    bins = (_BINS_PER_DOUBLING * np.log2(1 + np.arange(len(totals["r"])))).astype(int)
    by_step = totals["r"], totals["|r|"], totals["a|r|"], np.sqrt(totals["(a|r|)²"])
    reward, magnitude, change, error = (np.bincount(bins, each) / totals["population"] for each in by_step)
    relative = np.sqrt(np.maximum(change**2 - error**2, 0)) / np.where(magnitude > 0, magnitude, 1)
    third = magnitude @ (relative * np.minimum(relative**2 / 6, _MAX_REMAINDER_SHARE))
    return float(reward @ relative**2 / 2), float(third)


@dataclass(frozen=True)
class ExpansionInterval:
    """A differences-in-Q estimate of an uplift, with its two kinds of margin and its own failed checks."""

    value: float
    sampling_margins: Pair
    bias_margins: Pair  # For the terms after T_2.
    diagnostics: tuple[Diagnostic, ...]

    @property
    def estimate(self) -> Estimate:
        below, above = np.add(self.sampling_margins, self.bias_margins).tolist()
        return Estimate(self.value, self.value - below, self.value + above)


def compute_expansion_interval(
    expansion: Expansion, totals: Mapping[Hashable, Any], z: float, sampling_efficiency: float
) -> ExpansionInterval:
    """The interval around `expansion.uplift`.

    Its sampling margins are those of `intervals`, with the influences' third moment over their second as J. That is
    one reward's influence if rewards are rare, and 0 if the influences are symmetric.

    Args:
        expansion: The result of the first pass.
        totals: The merged results of `Expansion.sum_influence_moments`.
        z: The critical value.
        sampling_efficiency: That of `WeightDiagnostics`.
    """
    squares, cubes = totals["uplift moments"].tolist()
    variance = max(squares, expansion.pooled_variance / sampling_efficiency)
    skew = cubes / squares if squares else 0.0
    below, above = (compute_score_margin(variance, math.inf, max(jump, 0.0), math.inf, z) for jump in (-skew, skew))
    errors = np.sqrt(totals["term variances"])
    return ExpansionInterval(
        expansion.uplift,
        (below, above),
        _compute_bias_margins(expansion, errors),
        _diagnose_convergence(expansion, errors),
    )


def _compute_bias_margins(expansion: Expansion, errors: Floats) -> Pair:
    """The largest of three extrapolations of the terms after T_2, each net of the noise in their standard `errors`.

    M_3 and T_2² / T_1, which is T_3 if the terms fall geometrically, are allowed on both sides. T_3 itself is noisier,
    and is allowed on its own side, with the geometric series that would follow it. So is the part of T_2 that τ omits.
    M_3 counts only as far as T_3 and T_4 leave room for it, so that it vanishes in a long log where they are small.
    """
    terms, (predicted_second, predicted_third) = expansion.terms, expansion.predicted_terms
    first, second, third, fourth = np.abs(terms).tolist()
    predicted_third = min(predicted_third, (third + fourth + errors[2:].sum()) / (1 - _MAX_TERM_RATIO))
    second_square = max(second**2 - errors[1] ** 2, 0.0)
    geometric = second_square / max(first, math.sqrt(second_square)) if second_square else 0.0
    if measured := max(third - errors[2], 0.0):
        measured /= 1 - min(measured / max(second, measured), _MAX_TERM_RATIO)
    margins = np.full(2, max(geometric, predicted_third))
    margins[int(terms[2] > 0)] = max(margins[0], measured)
    excess = terms[1] - predicted_second
    margins[int(excess > 0)] += (1 - expansion.measured_share) * max(abs(excess) - errors[1], 0.0)
    return float(margins[0]), float(margins[1])


def _diagnose_convergence(expansion: Expansion, errors: Floats) -> tuple[Diagnostic, ...]:
    """The reason, if there is one, to doubt that the first terms of `expansion`, with these `errors`, suffice."""
    if expansion.step_divergence > MAX_STEP_DIVERGENCE:
        return (Diagnostic("estimators.distant_target", "untrusted", {"divergence": expansion.step_divergence}),)
    sizes = np.abs(expansion.terms)
    if (sizes - _LATER_TERM_ERRORS * errors)[2:].max() > _MAX_LATER_TERM_SHARE * sizes[:2].max():
        return (Diagnostic("estimators.slow_convergence", "untrusted"),)
    return ()
