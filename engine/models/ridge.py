"""Ridge regression, and a cross-fitted linear reward model that is fast enough to refit on thousands of logs.

In that model each action has a ridge regression of the reward, shrunk towards the mean reward of all actions. Row i
is in fold i mod 3 and is predicted by the model of the other two folds, so no prediction has seen its own reward
(Chernozhukov et al. 2018, "Double/debiased machine learning"). In the simulations the true reward is neither linear nor
determined by the features, so the model is useful and misspecified, like a real one.
"""

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.jit import compile_kernel
from slatelab.scenarios.ope import FOLDS

ACTION_PENALTY = 20.0  # An action needs about this many rows before they outweigh the prior.
_PENALTY_GRID = 10.0 ** np.arange(0, 6.5, 0.5)


def solve_ridge(gram: Floats, moment: Floats, penalty: float) -> Floats:
    """The coefficients (XᵀX + penalty I)⁻¹ Xᵀy. Leading axes hold independent regressions.

    Args:
        gram: XᵀX, of shape (..., terms, terms).
        moment: Xᵀy, of shape (..., terms, targets), or (terms,) for a single regression.
        penalty: The weight of the squared coefficients, in rows.
    """
    return np.linalg.solve(gram + penalty * np.eye(gram.shape[-1]), moment)


def fit_ridge(design: Floats, target: Floats, *, free_intercept: bool = False) -> Floats:
    """The coefficients, of shape (terms,), at the penalty with the least leave-one-out squared error.

    A row's leave-one-out residual is its residual over 1 − its leverage.

    Args:
        design: Shape (rows, terms), with at least two rows.
        target: Shape (rows,).
        free_intercept: Whether the first column, which must then be 1, is exempt from the penalty.
    """
    design_mean, target_mean = (design.mean(axis=0), target.mean()) if free_intercept else (0.0, 0.0)
    design, target = design - design_mean, target - target_mean
    gram, moment = design.T @ design, design.T @ target
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    rotated, inverses = design @ eigenvectors, 1 / (eigenvalues[:, None] + _PENALTY_GRID)
    residuals = target[:, None] - rotated @ ((eigenvectors.T @ moment)[:, None] * inverses)
    leverages = np.square(rotated, out=rotated) @ inverses + free_intercept / len(target)
    errors = np.square(residuals / (1 - leverages)).sum(axis=0)
    coefficients = solve_ridge(gram, moment, _PENALTY_GRID[np.argmin(errors)])
    coefficients[0] += target_mean - np.sum(design_mean * coefficients)
    return coefficients


def cross_fit_coefficients(
    design: Floats, context: Ints, action: Ints, reward: Floats, action_count: int, sample_weight: Floats | None = None
) -> Floats:
    """Each fold's coefficients, fitted on the other folds, of shape (folds, terms, actions).

    Args:
        design: Shape (contexts, terms). Its first column is 1.
        context: Each row's index into `design`, of shape (rows,).
        action: Each row's action, of shape (rows,), below `action_count`.
        reward: Shape (rows,).
        sample_weight: Each row's weight in the squared error, of shape (rows,). By default 1.
    """
    return _solve_folds(*_sum_by_fold(design, context, action, reward, action_count, sample_weight))


def cross_fit_rewards(features: Floats, context: Ints, action: Ints, reward: Floats, action_count: int) -> Floats:
    """Predicted click probabilities of shape (folds, contexts, actions). Row i must read fold i mod `FOLDS`.

    `features` has the shape (contexts, features). The other arguments are those of `cross_fit_coefficients`.
    """
    design = _add_intercept(features)
    return _predict_probabilities(design, cross_fit_coefficients(design, context, action, reward, action_count))


def cross_fit_rewards_from_counts(features: Floats, visits: Ints, clicks: Ints) -> Floats:
    """`cross_fit_rewards` for a log given as the counts `visits` and `clicks`, of shape (folds, contexts, actions)."""
    design = _add_intercept(features)
    term_count = design.shape[1]
    outer_products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    grams = np.array([fold.T @ outer_products for fold in visits]).reshape(FOLDS, -1, term_count, term_count)
    return _predict_probabilities(design, _solve_folds(grams, np.array([fold.T @ design for fold in clicks])))


@compile_kernel(fastmath={"reassoc", "contract"})
def gather_predictions(predictions: Floats, target: Floats, context: Ints, action: Ints) -> tuple[Floats, Floats]:
    """For each row, q̂(x, a) of the logged action and Σ_a π(a | x) q̂(x, a).

    Args:
        predictions: q̂, of shape (folds, contexts, actions) for any number of folds. Row i reads fold i mod folds.
        target: π, of shape (contexts, actions).
        context: Shape (rows,).
        action: Shape (rows,).
    """
    logged, expected = np.empty(len(context)), np.empty(len(context))
    fold = 0
    for row in range(len(context)):
        x, total = np.uint64(context[row]), 0.0
        for a in range(target.shape[1]):
            total += target[x, a] * predictions[fold, x, a]
        logged[row], expected[row] = predictions[fold, x, np.uint64(action[row])], total
        fold = fold + 1 if fold + 1 < len(predictions) else 0
    return logged, expected


def _add_intercept(features: Floats) -> Floats:
    return np.column_stack([np.ones(len(features)), features])


def _predict_probabilities(design: Floats, coefficients: Floats) -> Floats:
    predictions: Floats = design @ coefficients
    return predictions.clip(0, 1, out=predictions)


def _solve_folds(grams: Floats, moments: Floats) -> Floats:
    """Each fold's coefficients, from the other folds' Σ x xᵀ (`grams`) and Σ x r (`moments`)."""
    grams, moments = grams.sum(axis=0) - grams, moments.sum(axis=0) - moments
    means = moments[..., 0].sum(axis=1) / np.maximum(grams[..., 0, 0].sum(axis=1), 1)
    moments[..., 0] += ACTION_PENALTY * means[:, None]
    return solve_ridge(grams, moments[..., None], ACTION_PENALTY)[..., 0].transpose(0, 2, 1)


@compile_kernel(fastmath={"contract"})
def _sum_by_fold(
    design: Floats, context: Ints, action: Ints, reward: Floats, action_count: int, sample_weight: Floats | None
) -> tuple[Floats, Floats]:
    """Σ x xᵀ and Σ x r for each fold and action."""
    term_count = design.shape[1]
    grams = np.zeros((FOLDS, action_count, term_count, term_count))
    moments = np.zeros((FOLDS, action_count, term_count))
    for row in range(len(context)):
        fold, x, a = row % FOLDS, np.uint64(context[row]), np.uint64(action[row])
        for i in range(term_count):
            value = design[x, i] if sample_weight is None else design[x, i] * design.dtype.type(sample_weight[row])
            moments[fold, a, i] += value * reward[row]
            for j in range(term_count):
                grams[fold, a, i, j] += value * design[x, j]
    return grams, moments
