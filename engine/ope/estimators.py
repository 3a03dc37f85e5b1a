"""The estimators and their weight transforms. Each is a case of one formula, in the notation of `feedback`:

    value = mean(v_0) + Σ_t γ^t Σ_i W_it y_it / D_t

W is a weighting of the rows, optionally transformed with a threshold λ. With a reward model y is its error, and
otherwise y is the reward and v is 0. D_t is n, or if self-normalized Σ_i W_it, in which an episode that has ended keeps
its last weight (Thomas and Brunskill 2016, arXiv:1604.00923). The estimator in `differences_in_q` has weights of this
form, and centers its terms within each step in place of dividing them.

Thresholds minimize the estimated mean squared error (Su et al. 2020, arXiv:1907.09623). Rows are binned by weight, so
that one pass over the log serves every threshold.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.ope.feedback import FeedbackKind, LoggedFeedback, Weighting


def clip_weights(weight: Floats, threshold: Floats | float) -> Floats:
    """min(w, λ) (Ionides 2008)."""
    return np.minimum(weight, threshold)


def switch_weights(weight: Floats, threshold: Floats | float) -> Floats:
    """w if w ≤ λ, else 0, which leaves that row to the model (Wang, Agarwal and Dudík 2017, arXiv:1612.01205)."""
    return weight * (weight <= threshold)


def shrink_weights(weight: Floats, threshold: Floats | float) -> Floats:
    """λ w / (w² + λ) (Su, Dimakopoulou, Krishnamurthy and Dudík 2020, arXiv:1907.09623)."""
    return threshold * weight / (weight * weight + threshold)


# By the name of the setting that holds the threshold.
WEIGHT_TRANSFORMS: dict[str, Callable[[Floats, Floats | float], Floats]] = {
    "clip": clip_weights,
    "switch": switch_weights,
    "shrink": shrink_weights,
}


@dataclass(frozen=True)
class Estimator:
    """The choice of W, y and D_t in the module's formula."""

    weighting: Weighting | None = "prefix"  # None for the direct method.
    uses_model: bool = False
    self_normalized: bool = False
    weight_transform: str = ""  # A key of WEIGHT_TRANSFORMS.


def _create_pair(name: str, weighting: Weighting = "prefix", uses_model: bool = False) -> dict[str, Estimator]:
    """The estimator `name` and its self-normalized form."""
    return {name: Estimator(weighting, uses_model), f"sn{name}": Estimator(weighting, uses_model, self_normalized=True)}


DIFFERENCES_IN_Q = "dq"
_MODEL_BASED = {"dm": Estimator(None, uses_model=True), **_create_pair("dr", uses_model=True)}

ESTIMATORS: dict[FeedbackKind, dict[str, Estimator]] = {
    "one_step": {
        **_create_pair("ips"),
        **_MODEL_BASED,
        "clipped_ips": Estimator(weight_transform="clip"),
        "switch_dr": Estimator(uses_model=True, weight_transform="switch"),
        "shrunk_dr": Estimator(uses_model=True, weight_transform="shrink"),
    },
    "slate": {
        **_create_pair("sips", "whole"),
        **_create_pair("iips", "marginal"),
        **_create_pair("rips"),
        **_create_pair("cascade_dr", uses_model=True),
    },
    "sequential": {
        **_create_pair("tis", "whole"),
        **_create_pair("pdis"),
        **_MODEL_BASED,
        DIFFERENCES_IN_Q: Estimator("expansion", self_normalized=True),
    },
}


def get_applicable_estimators(feedback: LoggedFeedback) -> dict[str, Estimator]:
    """The estimators for which `feedback` has the weights and predictions, by name."""
    weightings = (None, *feedback.weightings)
    return {
        name: estimator
        for name, estimator in ESTIMATORS[feedback.kind].items()
        if estimator.weighting in weightings and (feedback.predicted_reward is not None or not estimator.uses_model)
    }


_BINS_PER_DOUBLING = 2
# Bin b holds the weights in (BIN_EDGES[b − 1], BIN_EDGES[b]]. The two outer bins are unbounded.
BIN_EDGES = 2.0 ** np.arange(-8, 32, 1 / _BINS_PER_DOUBLING)


def assign_weight_bins(weight: Floats) -> Ints:
    """The bin index of each `weight`."""
    bins: Floats = weight.clip(BIN_EDGES[0], BIN_EDGES[-1])
    np.log2(bins, out=bins)
    bins -= math.log2(BIN_EDGES[0])
    bins *= _BINS_PER_DOUBLING
    return np.ceil(bins, out=bins).astype(np.intp)


def sum_by_bin(bins: Ints, values: Floats | None = None) -> Array:
    """Σ `values` in each weight bin, or by default the row count. `bins` is from `assign_weight_bins`."""
    return np.bincount(bins, values, minlength=len(BIN_EDGES))


def tune_threshold(
    transform: str, counts: Floats, weight_sums: Floats, term_sums: Floats, square_sums: Floats
) -> float:
    """The λ that minimizes bias² + variance.

    The transform retains a share k(w) of each term w y, so its bias is estimated as Σ (1 − k) w y / n.

    Args:
        transform: A key of WEIGHT_TRANSFORMS.
        counts: The rows in each weight bin. Like the sums, it has the shape of BIN_EDGES.
        weight_sums: Σ w.
        term_sums: Σ w y.
        square_sums: Σ (w y)².
    """
    occupied = weight_sums > 0
    if not occupied.any():
        return 1.0
    mean_weight = weight_sums[occupied] / counts[occupied]
    thresholds = np.append(
        BIN_EDGES[(BIN_EDGES >= 1) & (BIN_EDGES[occupied][-1] > BIN_EDGES)], max(1.0, BIN_EDGES[occupied][-1])
    )
    if transform == "shrink":  # Its λ is on the scale of w², and has no effect only when far above that.
        thresholds = np.append(thresholds, thresholds[-1] * 2.0 ** np.arange(1, 5)) ** 2
    retained = WEIGHT_TRANSFORMS[transform](mean_weight, thresholds[:, None]) / mean_weight
    variance = retained**2 @ square_sums[occupied] - (retained @ term_sums[occupied]) ** 2 / counts.sum()
    return float(thresholds[np.argmin(((1 - retained) @ term_sums[occupied]) ** 2 + variance)])
