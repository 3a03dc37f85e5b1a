"""The test that logged propensities and the actions taken agree within groups of rows.

In any group that is fixed before the action is chosen, such as a day or a country, E[1{A = a} / μ] is the share of
rows on which action a was available. So it is at most 1. A higher mean shows that the propensities are wrong there, or
that the group follows from the action. A lower mean shows nothing, because actions come and go.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from slatelab.engine.arrays import Floats, Ints

_SIGNIFICANCE = 5e-4  # Of one table, over all its cells.
_CLUSTER_BUCKETS = 2**12  # Merging independent clusters leaves the variance of their total unchanged.


class Excess(NamedTuple):
    """The cells of a table in which an action was taken significantly more often than its propensities say."""

    share: float  # Of all rows, or of a uniform policy's choices, that the excess misplaces.
    group: int  # With `action` and `ratio`, the cell that misplaces most.
    action: int
    ratio: float  # Of the observed to the expected frequency.


class BalanceAccumulator:
    """Sums by group and action, in a table of the shape (`group_count`, `action_count`).

    The effect of clusters is measured on `probe_action`, which should be frequent.
    """

    def __init__(self, group_count: int, action_count: int, probe_action: int = 0) -> None:
        self._shape = group_count, action_count
        self._cells = np.zeros((3, *self._shape))  # Σ s, Σ s / μ and the variance of that, for sample weights s.
        self._probe_action = probe_action
        self._probe_sums, self._probe_squares = np.zeros((2, _CLUSTER_BUCKETS)), 0.0

    def add_rows(
        self, group: Ints, action: Ints, inverse_propensity: Floats, cluster: Ints | None, sample_weight: Floats | None
    ) -> None:
        """Add rows with these codes of a `group`, an `action` and a `cluster`. Arrays have the shape (rows,).

        A policy's importance weights also average at most 1, and can be the `inverse_propensity` of one action.
        """
        weight = np.ones(len(action)) if sample_weight is None else sample_weight
        inverse = weight * inverse_propensity
        cell = group.astype(np.intp) * self._shape[1] + action
        # Thinning adds the variance that a weight above 1 stands for.
        variance = inverse * (inverse - (1 if sample_weight is None else weight.min()))
        for sums, values in zip(self._cells, (weight, inverse, variance), strict=True):
            sums += np.bincount(cell, values, sums.size).reshape(self._shape)
        if cluster is not None:
            bucket = cluster & (_CLUSTER_BUCKETS - 1)
            deviation = inverse * (action == self._probe_action) - weight
            for sums, values in zip(self._probe_sums, (deviation, weight), strict=True):
                sums += np.bincount(bucket, values, _CLUSTER_BUCKETS)
            self._probe_squares += float(deviation @ deviation)

    def merge(self, other: BalanceAccumulator) -> None:
        """Add the rows of `other`, which has the same shape."""
        self._cells += other._cells
        self._probe_sums += other._probe_sums
        self._probe_squares += other._probe_squares

    @property
    def design_effect(self) -> float:
        """How much clusters add to the variances, as when each user keeps one random action."""
        deviations, sizes = self._probe_sums
        if not self._probe_squares:
            return 1.0
        centered = deviations - sizes * deviations.sum() / sizes.sum()
        return max(1.0, float(centered @ centered) / self._probe_squares)

    def find_excess(self, merged_groups: int = 1, is_relative: bool = False) -> Excess | None:
        """The excess, or None if there is none.

        Args:
            merged_groups: Each run of this many consecutive groups is one.
            is_relative: Whether to leave out an action's excess over all rows, and so find only differences.
        """
        counts, totals, variances = np.add.reduceat(self._cells, np.arange(0, self._shape[0], merged_groups), axis=1)
        sizes = counts.sum(axis=1, keepdims=True)
        if not sizes.any():
            return None
        expected = sizes * np.maximum(totals.sum(axis=0) / sizes.sum() if is_relative else 1, 1)
        threshold = -ndtri(_SIGNIFICANCE / max(int(np.count_nonzero(counts)), 1))
        margin = threshold * np.sqrt(np.maximum(variances, 0) * self.design_effect)
        # Propensities of 1 have no variance, and rounding must not count as an excess.
        is_excess = totals - expected > np.maximum(margin, 1e-3 * expected)
        if not is_excess.any():
            return None
        ratio = np.where(is_excess, totals / np.where(expected > 0, expected, 1), 1.0)
        misplaced = np.maximum(counts, sizes / np.count_nonzero(counts.sum(axis=0))) * (1 - 1 / ratio) / sizes.sum()
        group, action = np.unravel_index(misplaced.argmax(), misplaced.shape)
        return Excess(float(misplaced.sum()), int(group), int(action), float(ratio[group, action]))
