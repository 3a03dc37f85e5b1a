"""The efficiency of sampling that depends on the reward.

Kish's effective size assumes that weights are unrelated to rewards. A log that keeps every click and one in ten other
rows is far more precise than that size says, because the rows that carry the variance have the small weights. With the
sample weight s, the importance weight u and a return's deviation d from the estimate, the ratio of the two variances is

    efficiency = (Σ u s² / Σ u s) / (Σ u s² d² / Σ u s d²).

It is 1 if s is constant, and near 1 if s is independent of d.
"""

import numpy as np

from slatelab.engine.arrays import Floats
from slatelab.engine.ope.feedback import EpisodeIndex


def sum_sampling_moments(episodes: EpisodeIndex, weight: Floats, deviation: Floats) -> Floats:
    """Σ u sᵏ for k = 0, 1, 2 (columns): over d ≤ 0, over d > 0, and with the factor d² (rows).

    Args:
        episodes: A block with sample weights.
        weight: s × u, of shape (episodes,).
        deviation: d, of the same shape.
    """
    powers = weight / episodes.episode_sizes, weight, weight * episodes.episode_sizes
    is_above = (deviation > 0).astype(float)
    factors = 1 - is_above, is_above, deviation * deviation
    return np.array([[episodes.sum_products(factor, power) for power in powers] for factor in factors])


def compute_sampling_efficiency(moments: Floats | None) -> float:
    """The efficiency from the totals `moments` of `sum_sampling_moments`, which are None without sample weights."""
    if moments is None or not moments[2].all():
        return 1.0
    sides, squares = moments[:2][moments[:2, 0] > 0], moments[2]
    _, total, square_total = sides.sum(axis=0)
    # A few rewards may all have small s by coincidence, so s is taken to vary among them as it does within each side.
    dispersion = square_total / (sides[:, 1] ** 2 / sides[:, 0]).sum()
    return float(square_total / total / max(squares[2] / squares[1], dispersion * squares[1] / squares[0]))
