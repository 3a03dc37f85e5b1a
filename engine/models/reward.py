"""Reward models q(x, a) for one-step logs. No row is predicted by a model that saw its reward.

None of them builds an array of rows × actions, unless the target policy's probabilities already are one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.models.cross_fitting import FOLD_COUNT, TrainingSample, iterate_fold_chunks, limit_to_one_thread
from slatelab.engine.models.features import FeatureEncoder, QuantileBinner
from slatelab.engine.models.ridge import fit_ridge

_PRIOR_ROWS = 20  # An action's mean is shrunk to the overall mean as if by this many rows.
_MAX_SLOPE_ACTIONS = 100  # The most frequent actions get their own slopes, if they have `_MIN_SLOPE_ROWS` rows.
_MIN_SLOPE_ROWS = 20
_MIN_TREE_ROWS = 1000
_MAX_TREE_ACTIONS = 250
_MIN_TREE_GAIN = 0.01  # The share of the linear model's squared error that the trees must remove.
_MAX_DRAWS = 10

# q of each logged action, and for each target policy Σ_a π(a) q(x, a). Every array has the shape (rows,).
type RewardPredictions = tuple[Floats, list[Floats]]


class ActionProbabilities(NamedTuple):
    """A target policy's probabilities on some rows. A first axis of length 1 applies to every row."""

    logged: Floats  # Of the logged action, of shape (rows,).
    actions: Ints | None = None  # The k actions that it may take, of shape (rows, k), if the log gives them.
    probabilities: Floats | None = None  # Of those, of shape (rows, k).

    def select_rows(self, rows: Ints) -> ActionProbabilities:
        """The probabilities at the indices `rows`."""
        actions, probabilities = (array if array is None or len(array) == 1 else array[rows] for array in self[1:])
        return ActionProbabilities(self.logged[rows], cast(Ints, actions), cast(Floats, probabilities))

    def compute_expectation(self, by_action: Floats) -> Any:
        """Σ_a π(a) × `by_action[a]`, for each row or once for all."""
        assert self.actions is not None and self.probabilities is not None
        if len(self.actions) == 1:
            return self.probabilities @ by_action[self.actions[0]]
        return by_action[self.actions[:, 0]]  # A deterministic policy, with one action per row.


class ActionMeanModel:
    """The model without features: each action's mean reward, leaving out the predicted row."""

    def __init__(self, counts: Floats, totals: Floats) -> None:
        """`counts` and `totals` are the number of rows and the sum of rewards, of shape (actions,)."""
        self._counts = counts + _PRIOR_ROWS
        self._totals = totals + _PRIOR_ROWS * totals.sum() / max(float(counts.sum()), 1)

    def predict(
        self, action: Ints, reward: Floats, targets: Sequence[ActionProbabilities], sample_weight: Floats | float = 1.0
    ) -> RewardPredictions:
        """The predictions for `targets` on rows with this logged `action`, `reward` and `sample_weight`."""
        means = self._totals / self._counts
        # A row that a date filter leaves out is not among the counts.
        predicted = (self._totals[action] - sample_weight * reward) / np.maximum(
            self._counts[action] - sample_weight, 1
        )
        correction = predicted - means[action]
        return predicted, [target.compute_expectation(means) + target.logged * correction for target in targets]


class CrossFittedRewardModel:
    """One `_RewardModel` per fold, each fitted on the other folds."""

    def __init__(self, sample: TrainingSample, action_count: int, seed: int, row_count: int) -> None:
        """`row_count` is the number of rows that will be predicted, which may exceed that of `sample`."""
        with limit_to_one_thread():
            self._models = [_RewardModel(sample.exclude_fold(fold), action_count, seed) for fold in range(FOLD_COUNT)]
        self._seed = seed
        self._draw_count = max(2, min(_MAX_DRAWS, 5 * 10**5 // row_count))  # A long log averages the draws anyway.

    def predict(
        self, values: Floats, fold: Ints, action: Ints, targets: Sequence[ActionProbabilities], start_row: int
    ) -> RewardPredictions:
        """The predictions for `targets` on rows with feature `values` (rows, columns), `fold` and logged `action`.

        `start_row` is the index of the first of them, which seeds the draws from a policy with many actions.
        """
        rng = np.random.default_rng([self._seed, start_row])
        predicted, expected = np.empty(len(fold)), np.empty((len(targets), len(fold)))
        for model, rows in iterate_fold_chunks(self._models, fold):
            with limit_to_one_thread():
                predicted[rows] = model.predict_logged(values[rows], action[rows])
                for index, target in enumerate(targets):
                    expected[index, rows] = model.predict_expected(
                        values[rows], target.select_rows(rows), self._draw_count, rng
                    )
        return predicted, list(expected)


class _RewardModel:
    """q(x, a) = φ(x)·(β + β_a) + trees(x, a). Boosted trees fit the ridge regressions' residuals, if that helps."""

    def __init__(self, sample: TrainingSample, action_count: int, seed: int) -> None:
        self._encoder, self._binner = FeatureEncoder.from_matrix(sample.features), QuantileBinner(sample.features)
        counts = np.bincount(sample.action, minlength=action_count)
        self._action_ranks = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), _MAX_TREE_ACTIONS)
        self._slope_index = np.minimum(self._action_ranks, _MAX_SLOPE_ACTIONS)  # Rare actions share the last row.
        design = self._encoder.encode_matrix(sample.features.values)
        self._slopes, self._offsets = self._fit_linear(design, sample, counts)
        self._trees = self._fit_trees(sample, sample.reward - self._predict_linear(design, sample.action), seed)

    def predict_logged(self, values: Floats, action: Ints) -> Floats:
        """q of one `action` for each row of feature `values`."""
        linear = self._predict_linear(self._encoder.encode_matrix(values), action)
        return linear if self._trees is None else linear + self._predict_trees(self._binner.assign_bins(values), action)

    def predict_expected(
        self, values: Floats, target: ActionProbabilities, draw_count: int, rng: np.random.Generator
    ) -> Floats:
        """Σ_a π(a) q(x, a). Above `draw_count` actions the trees' part is an unbiased mean over draws from π."""
        assert target.actions is not None and target.probabilities is not None
        actions, probabilities = target.actions, target.probabilities
        if len(actions) == len(probabilities) == 1:  # The same for all rows, over possibly very many actions.
            slopes = np.bincount(self._slope_index[actions[0]], probabilities[0], len(self._slopes)) @ self._slopes
        else:
            slopes = target._replace(actions=self._slope_index[actions]).compute_expectation(self._slopes)
        design = self._encoder.encode_matrix(values)
        expected: Floats = compute_row_products(design, slopes) + target.compute_expectation(self._offsets)
        if self._trees is None:
            return expected
        if actions.shape[1] > draw_count:
            actions = actions[0][_sample_systematically(probabilities, len(values), draw_count, rng)]
            probabilities = np.full((1, draw_count), 1 / draw_count)
        bins = self._binner.assign_bins(values)
        for action, probability in zip(actions.T, probabilities.T, strict=True):
            expected += probability * self._predict_trees(bins, np.broadcast_to(action, len(values)))
        return expected

    def _predict_linear(self, design: Floats, action: Ints) -> Floats:
        return compute_row_products(design, self._slopes[self._slope_index[action]]) + self._offsets[action]

    def _predict_trees(self, bins: Floats, action: Ints) -> Floats:
        return cast(Floats, self._residual_scale * self._trees.predict(self._append_action(bins, action)))

    def _append_action(self, bins: Floats, action: Ints) -> Floats:
        return np.column_stack([bins, self._action_ranks[action]])

    def _fit_linear(self, design: Floats, sample: TrainingSample, counts: Ints) -> tuple[Floats, Floats]:
        shared = fit_ridge(design, sample.reward, free_intercept=True)
        slopes = np.tile(shared, (min(len(counts), _MAX_SLOPE_ACTIONS + 1), 1))
        residual = sample.reward - design @ shared
        offsets = np.bincount(sample.action, residual, len(counts)) / (counts + _PRIOR_ROWS)
        residual -= offsets[sample.action]
        for action in np.flatnonzero((self._action_ranks < _MAX_SLOPE_ACTIONS) & (counts >= _MIN_SLOPE_ROWS)):
            rows = sample.action == action
            slopes[self._slope_index[action]] += fit_ridge(design[rows], residual[rows])
        return slopes, offsets

    def _fit_trees(self, sample: TrainingSample, residual: Floats, seed: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingRegressor

        if len(residual) < _MIN_TREE_ROWS or not residual.std():
            return None
        self._residual_scale = residual.std()  # The tolerance of early stopping is in the units of the target.
        inputs = self._append_action(self._binner.assign_bins(sample.features.values), sample.action)
        trees = HistGradientBoostingRegressor(
            learning_rate=0.2,
            max_iter=50,
            max_leaf_nodes=16,
            min_samples_leaf=30,
            categorical_features=np.append(sample.features.categorical, True),
            early_stopping=True,
            validation_fraction=0.2,
            n_iter_no_change=4,
            tol=1e-4,
            random_state=seed,
        ).fit(inputs, residual / self._residual_scale)
        return trees if trees.validation_score_[-1] > (1 - _MIN_TREE_GAIN) * trees.validation_score_[0] else None


def compute_row_products(design: Floats, slopes: Floats) -> Floats:
    """The dot product of each row of `design` (rows, terms) with its row of `slopes`, which is broadcast to that."""
    return cast(Floats, np.einsum("ij,ij->i", design, np.broadcast_to(slopes, design.shape)))


def _sample_systematically(probabilities: Floats, row_count: int, draw_count: int, rng: np.random.Generator) -> Ints:
    """Column indices of shape (rows, draws), evenly spaced through each row's distribution from a random start."""
    points = (rng.random((row_count, 1)) + np.arange(draw_count)) / draw_count
    cumulative = probabilities.cumsum(axis=1)[:, :-1]
    if len(cumulative) == 1:
        return np.searchsorted(cumulative[0], points)
    return np.column_stack([(cumulative < point[:, None]).sum(axis=1) for point in points.T])
