"""The check for features that leak the action or its reward.

A feature must be known before the action is chosen. One that follows from the action lets a reward model predict the
logged reward, which hides what a target policy would change, and a policy that is trained on it cannot be served.

A column that precedes the action is balanced: within each of its levels, no action is taken more often than its
propensities say. That is weak with many actions, so a column is also tested through f, the mean reward at each of its
levels. Importance weighting cannot move the mean of f: E[(w − 1) f] = 0 for the weights w of every policy.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.data import FeatureMatrix
from slatelab.engine.data.profile import MIN_EVIDENCE
from slatelab.engine.models.features import pool_rare_levels
from slatelab.engine.stats.balance import BalanceAccumulator

_QUANTILE_BINS = 10
_RARE_SHARE, _RARE_SIGNIFICANCE = 0.05, 0.01
_MAX_IMBALANCE = 3.5  # In standard errors.
# The largest share of the reward's variance that a feature can explain, for 0/1 rewards and for others.
_MAX_BINARY_SHARE, _MAX_SHARE = 0.5, 0.9


@dataclass(frozen=True, eq=False)
class LeakageCheck:
    """The rows on which features are checked. Arrays have the shape (rows,)."""

    action: Ints
    reward: Floats
    inverse_propensity: Floats | None  # Without it, only a column that reveals the reward is found.
    weights: Sequence[Floats] = ()  # The importance weights of any policies.
    cluster: Ints | None = None
    sample_weight: Floats | None = None

    def list_leaking_columns(self, features: Iterable[FeatureMatrix], are_declared: bool) -> list[str]:
        """The columns of `features` that follow from the action or the reward.

        Args:
            features: Matrices over these rows, which may be produced one at a time to bound memory.
            are_declared: Whether the user says that they precede the action. Only proof then overrules that, whereas
                an action that some contexts never get is enough to move the mean of f.
        """
        leaking = []
        for values, categorical, names in features if len(self.reward) else ():
            for name, column, is_categorical in zip(names, values.T, categorical, strict=True):
                level = pool_rare_levels(column) if is_categorical else _bin_numbers(column)
                is_event = not (are_declared or is_categorical) and self._is_rare_event(np.nan_to_num(column) != 0)
                if is_event or self._has_excess(level) or self._reveals_reward(level, are_declared):
                    leaking.append(name)
        return leaking

    def _is_rare_event(self, is_set: Bools) -> bool:
        """Whether a number is rarely set, and more often under some action. Weighted, its rows are too few to test."""
        if not 0 < is_set.mean() < _RARE_SHARE:
            return False
        _, action, counts = np.unique(self.action, return_inverse=True, return_counts=True)
        p_values = bdtrc(np.bincount(action, is_set) - 1, counts, is_set.mean())
        return bool(p_values.min() * len(counts) < _RARE_SIGNIFICANCE)

    def _has_excess(self, level: Ints) -> bool:
        if self.inverse_propensity is None:
            return False
        actions, action = np.unique(self.action, return_inverse=True)
        balance = BalanceAccumulator(int(level.max()) + 1, len(actions), int(np.bincount(action).argmax()))
        balance.add_rows(level, action, self.inverse_propensity, self.cluster, self.sample_weight)
        return balance.find_excess(is_relative=True) is not None

    def _reveals_reward(self, level: Ints, is_declared: bool) -> bool:
        reward = self.reward
        if not reward.std():
            return False
        level_counts = np.bincount(level)
        fitted = (np.bincount(level, reward) / np.maximum(level_counts, 1))[level]
        explained_share = float(fitted.var() / reward.var() - np.count_nonzero(level_counts) / len(level))
        is_binary = bool(np.isin(reward, (reward.min(), reward.max())).all())
        if is_declared:
            return is_binary and explained_share > _MAX_SHARE
        if explained_share > (_MAX_BINARY_SHARE if is_binary else _MAX_SHARE):
            return True
        # An outcome such as revenue after a click has a single value wherever there was no reward.
        unrewarded_levels, unrewarded_share = np.unique(level[reward == 0]), np.mean(reward == 0)
        if len(unrewarded_levels) == 1 and np.sum(level != unrewarded_levels[0]) * unrewarded_share >= MIN_EVIDENCE:
            return True
        centered = fitted - np.average(fitted, weights=self.sample_weight)
        return any(self._is_shifted((weight - 1) * centered) for weight in self.weights)

    def _is_shifted(self, shift: Floats) -> bool:
        shift = shift if self.sample_weight is None else shift * self.sample_weight
        totals = shift if self.cluster is None else np.bincount(np.unique(self.cluster, return_inverse=True)[1], shift)
        return bool(abs(shift.sum()) > _MAX_IMBALANCE * np.sqrt(totals @ totals))


def compute_probe_probabilities(action: Ints, reward: Floats) -> list[Floats]:
    """For a LeakageCheck before any target policy exists: two policies' probabilities of each logged `action`.

    They are uniform over the worse and over the better half of the actions, by mean `reward`. A column that describes
    the action or its result is unbalanced under them.
    """
    _, codes, counts = np.unique(action, return_inverse=True, return_counts=True)
    halves = np.array_split(np.argsort(np.bincount(codes, reward) / counts, kind="stable"), 2)
    return [np.isin(codes, half) / len(half) for half in halves if len(half)]


def _bin_numbers(values: Floats) -> Ints:
    """Quantile bins. Empty and zero have their own, because that is how an outcome records that nothing happened."""
    is_present = ~np.isnan(values) & (values != 0)
    edges = np.quantile(values[is_present], np.arange(1, _QUANTILE_BINS) / _QUANTILE_BINS) if is_present.any() else []
    return np.where(is_present, 2 + np.searchsorted(edges, values), values == 0)
