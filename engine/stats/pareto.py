"""The shape of a generalized Pareto distribution, P(X > x) = (1 + k x / σ)^(−1 / k).

The tail is bounded for k < 0 and exponential at 0. The variance is infinite from k = 0.5, and the mean from k = 1.
"""

import numpy as np

from slatelab.engine.arrays import Floats

_GRID_SIZE = 40
_GRID_OFFSETS = (1 - np.sqrt(_GRID_SIZE / (np.arange(_GRID_SIZE) + 0.5))) / 3


def fit_pareto_shape(excesses: Floats, weights: Floats) -> float:
    """k by the method of Zhang and Stephens (2009): the posterior mean of θ = −k / σ on a grid, then k given θ.

    Args:
        excesses: The values minus the threshold: positive, and in descending order.
        weights: Positive, and of the same shape. The likelihood is scaled to their effective sample size.
    """
    shares, scaled = weights / weights.sum(), excesses / excesses[0]
    lower_quartile = scaled[np.searchsorted(np.cumsum(shares), 0.75 + 1e-9)]
    thetas = 1 + _GRID_OFFSETS / max(lower_quartile, 1e-100)  # The floor prevents overflow.
    thetas = thetas[thetas != 0]  # The exponential limit, where the formula is 0 / 0.
    shapes = np.log1p(-np.outer(thetas, scaled)) @ shares
    log_likelihoods = (np.log(-thetas / shapes) - shapes - 1) / (shares @ shares)
    theta = np.average(thetas, weights=np.exp(log_likelihoods - log_likelihoods.max()))
    return float(np.log1p(-theta * scaled) @ shares)
