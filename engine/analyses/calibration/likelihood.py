"""The likelihood of a logged session under the model in `environments.sessions.dynamics`, and its gradient.

A session starts at a latent patience p₀ = min(1, m + s x), with x uniform on [−1, 1]. Given p₀, the items shown
determine all later patience, so the session's likelihood is one integral:

    L = ∫ Πₜ P(clickₜ | pₜ) P(stayed or left after t | pₜ₊₁) dx / 2

It is evaluated by the midpoint rule. A censored session has no leaving term at its last step. The serving policy needs
no term, provided that it depended only on randomness and on what the log records.

The parameter vector is θ = (m, s², mood floor, log softness, leave rate, then appeal and effect per item type). It has
s² because the likelihood is flat in s at 0. Outside the kernels, s, softness and the effects are in units of m.
Sessions identify those ratios well, but m itself only where patience reaches its cap.
"""

import math
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.calibration.sessions import Sessions
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.environments.sessions.dynamics import apply_effect, compute_leave_probability, compute_mood
from slatelab.engine.jit import compile_kernel

# Indices in θ.
INITIAL_PATIENCE, SPREAD_SQUARED, MOOD_FLOOR, LOG_SOFTNESS, LEAVE_RATE, ITEM_OFFSET = range(6)
APPEALS, EFFECTS = slice(ITEM_OFFSET, None, 2), slice(ITEM_OFFSET + 1, None, 2)

# Odds and weights are clipped far beyond where it matters, so that their products neither overflow nor are subnormal.
_MAX_EXPONENT, _MAX_ODDS, _MIN_WEIGHT = 300.0, 1e80, 1e-80


class Predictions(NamedTuple):
    """The model's one-step-ahead predictions for each row, given the session's earlier rows."""

    click_probability: Floats
    mood: Floats  # The click probability over the item's appeal.
    leave_probability: Floats  # Given this row's click too.
    end_patience: Floats  # Per session: the posterior mean of max(p, 0) at its end.


class _Workspace(NamedTuple):
    """Buffers for one session at each quadrature node, which are reused between sessions."""

    nodes: Floats  # (nodes,): x
    initial_odds: Floats  # (nodes,): exp(−s x / softness)
    posterior: Floats  # (nodes,): the weight of each x.
    adjoint: Floats  # (nodes,): the derivative of all later terms with respect to the current patience.
    patience: Floats  # (steps + 1, nodes): before each step.
    churn: Floats  # (steps, nodes): the churn probability after each step.
    evidence: Floats  # (2, steps): the probabilities of the observed click outcome, and of staying or leaving.

    @classmethod
    def from_parameters(cls, theta: Floats, max_steps: int, node_count: int) -> _Workspace:
        nodes = (2 * np.arange(node_count) + 1) / node_count - 1
        offsets = math.sqrt(theta[SPREAD_SQUARED]) * nodes
        patience, churn = np.empty((max_steps + 1, node_count)), np.empty((max_steps, node_count))
        patience[0] = np.minimum(theta[INITIAL_PATIENCE] + offsets, 1)
        odds = np.exp(np.clip(-offsets / math.exp(theta[LOG_SOFTNESS]), -_MAX_EXPONENT / 2, _MAX_EXPONENT / 2))
        return cls(nodes, odds, np.empty(node_count), np.empty(node_count), patience, churn, np.empty((2, max_steps)))


def compute_scores(theta: Floats, sessions: Sessions, node_count: int) -> tuple[float, Floats]:
    """Σ log L of `sessions` at `theta` on `node_count` nodes, and ∂ log L / ∂θ, of shape (sessions, parameters)."""
    theta, jacobian = convert_to_absolute_units(theta)
    scores = np.zeros((sessions.session_count, theta.size))
    workspace = _Workspace.from_parameters(theta, sessions.max_steps, node_count)
    return _fill_scores(theta, sessions, workspace, scores), scores @ jacobian


def predict_outcomes(theta: Floats, sessions: Sessions, node_count: int) -> Predictions:
    """The predictions for `sessions` at `theta`, on `node_count` quadrature nodes."""
    theta, _ = convert_to_absolute_units(theta)
    predictions = Predictions._make([*np.empty((3, sessions.click.size)), np.zeros(sessions.session_count)])
    _fill_predictions(theta, sessions, _Workspace.from_parameters(theta, sessions.max_steps, node_count), predictions)
    return predictions


def convert_to_absolute_units(theta: Floats) -> tuple[Floats, Floats]:
    """`theta` converted from units of m to units of patience, and the Jacobian of that conversion."""
    unit, power = theta[INITIAL_PATIENCE], np.zeros(theta.size)
    power[SPREAD_SQUARED], power[EFFECTS] = 2, 1
    converted, jacobian = theta * unit**power, np.diag(unit**power)
    jacobian[:, INITIAL_PATIENCE] += power * converted / unit
    converted[LOG_SOFTNESS] += math.log(unit)
    jacobian[LOG_SOFTNESS, INITIAL_PATIENCE] = 1 / unit
    return converted, jacobian


# The passes are inlined, so that each entry point has one copy of them. As separate fastmath functions they would be
# optimized again in each caller, and the last bits of a result would depend on whether the kernels came from the cache.
@compile_kernel(fastmath=True)
def _fill_scores(theta: Floats, sessions: Sessions, workspace: _Workspace, scores: Floats) -> float:
    log_likelihood = 0.0
    for session in range(sessions.user.size):
        rows = slice(sessions.offsets[session], sessions.offsets[session + 1])
        item_type, click = sessions.item_type[rows], sessions.click[rows]
        log_likelihood += _run_forward_pass(theta, item_type, click, sessions.max_steps, workspace)
        _run_backward_pass(theta, item_type, click, sessions.max_steps, workspace, scores[session])
    return log_likelihood


@compile_kernel(fastmath=True)
def _fill_predictions(theta: Floats, sessions: Sessions, workspace: _Workspace, output: Predictions) -> None:
    for session in range(sessions.user.size):
        start, stop = sessions.offsets[session], sessions.offsets[session + 1]
        item_type, click = sessions.item_type[start:stop], sessions.click[start:stop]
        _run_forward_pass(theta, item_type, click, sessions.max_steps, workspace)
        for step, row in enumerate(range(start, stop)):
            click_evidence, leave_evidence = workspace.evidence[0, step], min(workspace.evidence[1, step], 1.0)
            output.click_probability[row] = click_evidence if click[step] else 1 - click_evidence
            output.mood[row] = output.click_probability[row] / theta[ITEM_OFFSET + 2 * item_type[step]]
            output.leave_probability[row] = leave_evidence if row == stop - 1 else 1 - leave_evidence
        for node in range(workspace.nodes.size):
            output.end_patience[session] += workspace.posterior[node] * max(workspace.patience[stop - start, node], 0.0)


@compile_kernel(inline="always")
def _run_forward_pass(theta: Floats, item_type: Ints, click: Bools, max_steps: int, workspace: _Workspace) -> float:
    """Filter one session by Bayes' rule, filling `workspace`, and return log L."""
    _, initial_odds, posterior, _, patience, churn, evidence = workspace
    floor, sharpness, leave_rate = theta[MOOD_FLOOR], math.exp(-theta[LOG_SOFTNESS]), theta[LEAVE_RATE]
    posterior[:] = 1 / posterior.size
    uncapped, ceiling, product, log_product = theta[INITIAL_PATIENCE], 1.0, 1.0, 0.0
    for step in range(item_type.size):
        appeal, effect = theta[ITEM_OFFSET + 2 * item_type[step]], theta[ITEM_OFFSET + 2 * item_type[step] + 1]
        intercept, slope = (0.0, appeal) if click[step] else (1.0, -appeal)
        # The probability of the observed staying or leaving, given that the user churned and given that they did not.
        given_churn = 0.0 if step < item_type.size - 1 else 1.0
        given_no_churn = 1 - leave_rate if step < item_type.size - 1 else leave_rate if step < max_steps - 1 else 1.0
        # Patience is min(uncapped + s x, ceiling), so the churn odds need two exponentials per step, not one per node.
        uncapped, ceiling = uncapped + effect, apply_effect(ceiling, effect)
        center_odds, min_odds = _clipped_exp(-uncapped * sharpness), _clipped_exp(-ceiling * sharpness)
        click_evidence, joint_evidence = 0.0, 0.0
        for node in range(posterior.size):
            weight = posterior[node] * (intercept + slope * compute_mood(patience[step, node], floor))
            click_evidence += weight
            odds = min(max(center_odds * initial_odds[node], min_odds), _MAX_ODDS)
            no_churn = 1 / (1 + odds)
            churn[step, node] = odds * no_churn
            posterior[node] = weight * (given_no_churn + given_churn * odds) * no_churn
            joint_evidence += posterior[node]
        before, after = patience[step], patience[step + 1]
        for node in range(posterior.size):
            posterior[node] = max(posterior[node] / joint_evidence, _MIN_WEIGHT)
            after[node] = apply_effect(before[node], effect)
        evidence[0, step], evidence[1, step] = click_evidence, joint_evidence / click_evidence
        product *= joint_evidence
        if product < _MIN_WEIGHT:
            product, log_product = 1.0, log_product + math.log(product)
    return log_product + math.log(product)


@compile_kernel(inline="always")
def _run_backward_pass(
    theta: Floats, item_type: Ints, click: Bools, max_steps: int, workspace: _Workspace, score: Floats
) -> None:
    """Write ∂ log L / ∂θ to `score`. It is the posterior mean of each node's gradient (Fisher's identity).

    A name d_x holds the derivative with respect to x.
    """
    nodes, _, posterior, adjoint, patience, churn, _ = workspace
    floor, sharpness, leave_rate = theta[MOOD_FLOOR], math.exp(-theta[LOG_SOFTNESS]), theta[LEAVE_RATE]
    last, has_left = item_type.size - 1, 1.0 if item_type.size < max_steps else 0.0
    d_leave_rate, d_softness, d_floor = -last / (1 - leave_rate), 0.0, 0.0
    for node in range(posterior.size):
        final_churn = churn[last, node]
        share = has_left * posterior[node] * (1 - final_churn) / compute_leave_probability(final_churn, leave_rate)
        d_leave_rate += share
        adjoint[node] = -share * (1 - leave_rate) * final_churn * sharpness
        d_softness -= adjoint[node] * patience[last + 1, node]
    for step in range(last, -1, -1):
        appeal_index = ITEM_OFFSET + 2 * item_type[step]
        appeal, no_click, stay_factor = theta[appeal_index], 1.0 - click[step], sharpness if step < last else 0.0
        d_effect, d_appeal = 0.0, 0.0
        for node in range(posterior.size):
            before, after = patience[step, node], patience[step + 1, node]
            d_after = stay_factor * posterior[node] * churn[step, node]
            d_softness -= d_after * after
            d_uncapped = (adjoint[node] + d_after) * (after < 1)  # At the cap, earlier patience has no effect.
            d_effect += d_uncapped
            d_probability = posterior[node] / (appeal * compute_mood(before, floor) - no_click)
            d_appeal += d_probability * compute_mood(before, floor)
            d_floor += d_probability * appeal * (1 - max(before, 0.0))
            adjoint[node] = d_uncapped + d_probability * appeal * (1 - floor) * (before > 0)
        score[appeal_index] += d_appeal
        score[appeal_index + 1] += d_effect
    score[MOOD_FLOOR], score[LOG_SOFTNESS], score[LEAVE_RATE] = d_floor, d_softness, d_leave_rate
    d_initial, d_spread = 0.0, 0.0
    for node in range(posterior.size):
        d_initial += adjoint[node] * (patience[0, node] < 1)
        d_spread += adjoint[node] * (patience[0, node] < 1) * nodes[node]
    score[INITIAL_PATIENCE], score[SPREAD_SQUARED] = d_initial, d_spread / (2 * math.sqrt(theta[SPREAD_SQUARED]))


@compile_kernel(inline="always")
def _clipped_exp(exponent: float) -> float:
    return math.exp(min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT))
