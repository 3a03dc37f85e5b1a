"""Fitted Q evaluation: the reward model for slates and sessions.

From the last step back, q_t(x, a) = φ(x)·(β_t + β_ta) is a ridge regression of r + γ v′, where v′ is the next row's
Σ_a π(a) q(x, a), or 0 at the end. Each target policy therefore has its own q. No row is predicted by a model that saw
its fold.
"""

from collections.abc import Sequence

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.models.cross_fitting import FOLD_COUNT
from slatelab.engine.models.reward import ActionProbabilities, compute_row_products
from slatelab.engine.models.ridge import ACTION_PENALTY, solve_ridge

_SHARED_PENALTY = 1.0


def cross_fit_q_values(
    design: Floats,
    action: Ints,
    reward: Floats,
    step: Ints,
    fold: Ints,
    targets: Sequence[ActionProbabilities],
    action_count: int,
    gamma: float,
) -> tuple[Floats, Floats]:
    """q of the logged action, and v, each of shape (targets, rows).

    Args:
        design: φ(x), of shape (rows, terms). Its first column is 1.
        action: Shape (rows,), below `action_count`.
        reward: Shape (rows,).
        step: Shape (rows,). Rows are in episode order, and each 0 starts an episode.
        fold: Shape (rows,), constant within an episode.
        targets: Each with its probability of every action.
        gamma: The discount per step.
    """
    predicted, expected = np.empty((2, len(targets), len(step)))
    has_next_step = np.append(step[1:] > 0, False)
    next_values: Floats = np.zeros((FOLD_COUNT, 0, len(targets)))  # Each fold's v at the rows of the next step.
    for rows in reversed(np.split(np.argsort(step, kind="stable"), np.cumsum(np.bincount(step))[:-1])):
        step_design, returns = design[rows], np.tile(reward[rows, None], (FOLD_COUNT, 1, len(targets)))
        returns[:, has_next_step[rows]] += gamma * next_values
        step_targets, next_values = [target.select_rows(rows) for target in targets], np.empty(returns.shape)
        for fold_index in range(FOLD_COUNT):
            held_out = fold[rows] == fold_index
            slopes = _fit_step(
                step_design[~held_out], action[rows[~held_out]], returns[fold_index, ~held_out], action_count
            )
            for index, target in enumerate(step_targets):
                target_slopes, logged_slopes = slopes[..., index], slopes[action[rows[held_out]], :, index]
                next_values[fold_index, :, index] = compute_row_products(
                    step_design, target.compute_expectation(target_slopes)
                )
                predicted[index, rows[held_out]] = compute_row_products(step_design[held_out], logged_slopes)
            expected[:, rows[held_out]] = next_values[fold_index, held_out].T
    return predicted, expected


def _fit_step(design: Floats, action: Ints, returns: Floats, action_count: int) -> Floats:
    """Slopes of shape (actions, terms, targets): those that all actions share, plus each action's on the residuals."""
    from scipy.sparse import csr_array

    row_count, term_count = design.shape
    mean = returns.sum(axis=0) / max(row_count, 1)
    shared = solve_ridge(design.T @ design, design.T @ (returns - mean), _SHARED_PENALTY)
    shared[0] += mean
    columns, row_starts = action[:, None] * term_count + np.arange(term_count), np.arange(row_count + 1) * term_count
    by_action = csr_array((design.ravel(), columns.ravel(), row_starts), (row_count, action_count * term_count)).T
    grams = (by_action @ design).reshape(action_count, term_count, term_count)
    moments = (by_action @ (returns - design @ shared)).reshape(action_count, term_count, -1)
    return shared + solve_ridge(grams, moments, ACTION_PENALTY)
