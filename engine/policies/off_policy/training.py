"""Off-policy policy gradient for many candidates at once, each with its own hyperparameters.

A candidate is a softmax policy π(a | x) ∝ exp(θ_a · x). With the advantage g and its model q from `training_log`, and
the capped weight w = min(π(a) / μ(a), cap), a row's gradient is

    w λ(a) (g − q(a)) ∇ log π(a)  +  Σ_b λ(b) q(b) ∇ π(b).

That is the doubly robust gradient (Dudík, Langford and Li 2011); with q = 0 it is the importance-weighted one. For a
slate of K items λ = K (1 − π)^(K − 1), the top-K correction of Chen et al. (2019, arXiv:1812.02353): once an item is
almost certain to be shown, the gradient moves to the next best. Otherwise λ = 1. In a session g is the logging policy's
return from that step on, weighted for that step alone. That is their first-order approximation, which has low variance
and is biased. The assessment on the held-out rows makes no such approximation.

In a sampled log each row's gradient is multiplied by its sample weight.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.jit import compile_kernel
from slatelab.engine.policies.off_policy.selection import Assessment, Assessor
from slatelab.engine.policies.off_policy.training_log import (
    AdvantageModel,
    FeedbackBuilder,
    TrainingLog,
    fit_advantage_model,
)
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.plackett_luce import Adam, softmax
from slatelab.engine.text import format_count
from slatelab.scenarios.screening import estimate_candidate_seconds

_WEIGHT_CAPS = (1.0, 3.0, 10.0, np.inf)
_MIN_PENALTY, _MAX_PENALTY = 1e-4, 3e-2  # From one that hardly binds to one that keeps a policy near uniform.
_SHORT_SESSION_STEPS = 4
_MAX_NAMED_FEATURES = 3
_MIN_UPDATES, _MAX_UPDATES = 48, 2000
_BATCH_SIZE = 512
_LEARNING_RATE = 0.7
_TASK_SECONDS = 0.1


class Hyperparameters(NamedTuple):
    """How one candidate is trained."""

    objective: Literal["dr", "ips"]
    features: tuple[int, ...]  # The indices of those that it may use.
    penalty: float  # On the squares of its coefficients.
    weight_cap: float  # On the importance weights in training.

    def format_recipe(self, feature_names: Sequence[str] = ()) -> str:
        """The `recipe` field of a saved policy. It names the features if `feature_names` is given and few are used."""
        objective = "Doubly robust" if self.objective == "dr" else "Importance-weighted"
        cap = f"cap {self.weight_cap:g}" if np.isfinite(self.weight_cap) else "no cap"
        return f"{objective}; {format_features(self.features, feature_names)}; penalty {self.penalty:.2g}; {cap}"


def format_features(indices: Sequence[int], names: Sequence[str]) -> str:
    """For a recipe: the features at `indices` of `names` if there are few, and otherwise their number."""
    if len(indices) > 1 and len(indices) == len(names):
        return f"all {format_count(len(indices), 'feature')}"
    if names and 0 < len(indices) <= _MAX_NAMED_FEATURES:
        return ", ".join(names[index] for index in indices)
    return format_count(len(indices), "feature")


def draw_hyperparameters(
    count: int, feature_count: int, rng: np.random.Generator, mean_steps: float = 1
) -> list[Hyperparameters]:
    """A random search (Bergstra and Bengio 2012) of `count` points, of which the first is DR on every feature.

    A longer list starts with a shorter one. Weights multiply along a session, so a log with a high `mean_steps` per
    session can only evaluate policies near the logging policy, and larger penalties are then drawn too.
    """
    max_penalty = _MAX_PENALTY * max(mean_steps / _SHORT_SESSION_STEPS, 1) ** 2

    def draw_point() -> Hyperparameters:
        objective, size, penalty, cap = rng.random(4).tolist()
        features = rng.permutation(feature_count)[: 1 + int(size * feature_count)]
        return Hyperparameters(
            "dr" if objective < 0.5 else "ips",
            tuple(sorted(features.tolist())),
            _MIN_PENALTY * (max_penalty / _MIN_PENALTY) ** penalty,
            _WEIGHT_CAPS[int(cap * len(_WEIGHT_CAPS))],
        )

    first = Hyperparameters("dr", tuple(range(feature_count)), _MIN_PENALTY, np.inf)
    return [draw_point() if index else first for index in range(count)]


class TrainingBatches(NamedTuple):
    """The training rows in the order of their use, each array of shape (updates, batch size). A short log repeats."""

    context: Ints
    action: Ints
    advantage: Floats  # In units of the mean absolute advantage, so that a penalty means the same for any reward.
    propensity: Floats
    slopes: Floats  # Of q, in the same units. Update i reads fold i mod folds, which has seen none of its rows.
    slate_size: int
    sample_weight: Floats | None = None  # Scaled to average 1.


def draw_batches(
    log: TrainingLog, model: AdvantageModel, rng: np.random.Generator, direction: int = 1
) -> TrainingBatches:
    """Shuffle `log` with `rng` into batches that each lie within one fold of `model`.

    If `direction` is −1 the advantages and the model are negated, so that training minimizes the reward.
    """
    fold_count = min(len(model.slopes), log.row_count)
    updates_per_fold = math.ceil(min(max(log.row_count / _BATCH_SIZE, _MIN_UPDATES), _MAX_UPDATES) / fold_count)
    folds = [rng.permutation(np.arange(fold, log.row_count, fold_count)) for fold in range(fold_count)]
    rows = np.hstack([np.resize(fold, (updates_per_fold, _BATCH_SIZE)) for fold in folds]).reshape(-1, _BATCH_SIZE)
    advantage, sample_weight = log.compute_advantages(), log.relative_sample_weight
    scale = direction * (float(np.average(np.abs(advantage), weights=sample_weight)) or 1.0)
    return TrainingBatches(
        log.context[rows],
        log.action[rows],
        (advantage[rows] / scale).astype(np.float32),
        np.maximum(log.propensity[rows], 1e-9).astype(np.float32),
        (model.slopes[:fold_count] / scale).astype(np.float32),
        round(log.row_count / log.episode_index.count) if log.kind == "slate" else 1,
        None if sample_weight is None else sample_weight[rows].astype(np.float32),
    )


def train_policies(
    design: Floats, feature_of_term: Ints, batches: TrainingBatches, candidates: Sequence[Hyperparameters]
) -> Floats:
    """θ for each of `candidates`, of shape (candidates, actions, terms), by Adam with a rate that decays to 0.

    `design` and `feature_of_term` are those of the TrainingLog that `batches` came from.
    """
    is_used = np.array([np.isin(feature_of_term, (-1, *candidate.features)) for candidate in candidates])[:, None]
    penalty, cap = np.array([(each.penalty, each.weight_cap) for each in candidates], np.float32).T.copy()
    uses_model = np.array([candidate.objective == "dr" for candidate in candidates], np.float32)
    theta = np.zeros((len(candidates), *batches.slopes.shape[1:]), np.float32)
    update_count, optimizer = len(batches.context), Adam(_LEARNING_RATE)
    # With many terms, a full step on each would make the scores oscillate.
    step_scale = (is_used / np.sqrt(is_used.sum(axis=2, keepdims=True))).astype(np.float32)
    for update in range(update_count):
        x = design[batches.context[update]]
        terms = np.ascontiguousarray(x.T)
        q = batches.slopes[update % len(batches.slopes)] @ terms
        score_gradient = softmax((theta.reshape(-1, len(terms)) @ terms).reshape(len(candidates), -1, len(x)))
        batch = batches.action[update], batches.advantage[update], batches.propensity[update]
        convert_to_score_gradient(score_gradient, q, *batch, uses_model, cap, batches.slate_size)
        if batches.sample_weight is not None:
            x = x * batches.sample_weight[update, :, None]
        gradient = (score_gradient.reshape(-1, len(x)) @ x).reshape(theta.shape) / len(x)
        step = optimizer.compute_update(gradient - penalty[:, None, None] * theta)
        theta += (1 - update / update_count) * step_scale * step
    return theta


@compile_kernel(fastmath={"reassoc", "contract"})
def convert_to_score_gradient(
    probabilities: Floats,
    q: Floats,
    action: Ints,
    advantage: Floats,
    propensity: Floats,
    uses_model: Floats,
    weight_cap: Floats,
    slate_size: int,
) -> None:
    """Overwrite `probabilities` with each row's gradient with respect to the scores.

    Both terms have the form Σ_b c(b) ∇ log π(b), whose gradient at score b is c(b) − π(b) Σ c. The factor K of λ is
    left out, so that a penalty means the same for any `slate_size` K.

    Args:
        probabilities: π, of shape (candidates, actions, rows).
        q: Shape (actions, rows).
        action, advantage, propensity: Shape (rows,).
        uses_model: 1 for the doubly robust objective and 0 for IPS, of shape (candidates,).
        weight_cap: Shape (candidates,).
    """
    candidate_count, action_count, row_count = probabilities.shape
    one = np.float32(1)
    c, c_sum = np.empty((action_count, row_count), np.float32), np.empty(row_count, np.float32)
    for candidate in range(candidate_count):
        pi, model_weight, cap = probabilities[candidate], uses_model[candidate], weight_cap[candidate]
        for b in range(action_count):
            for row in range(row_count):
                c[b, row] = model_weight * pi[b, row] * q[b, row]
        for row in range(row_count):
            a = np.uint64(action[row])
            c[a, row] += min(pi[a, row] / propensity[row], cap) * (advantage[row] - model_weight * q[a, row])
            c_sum[row] = 0
        for b in range(action_count):
            for _ in range(slate_size - 1):
                for row in range(row_count):
                    c[b, row] *= one - pi[b, row]
            for row in range(row_count):
                c_sum[row] += c[b, row]
        for b in range(action_count):
            for row in range(row_count):
                pi[b, row] = c[b, row] - pi[b, row] * c_sum[row]


class TrainedCandidate(NamedTuple):
    """A trained policy with its assessment on the held-out rows."""

    hyperparameters: Hyperparameters
    theta: Floats  # Shape (actions, terms).
    assessment: Assessment


class _SharedInputs(NamedTuple):
    batches: TrainingBatches
    model: AdvantageModel
    holdout: TrainingLog
    assessor: Assessor


def train_and_assess(
    log: TrainingLog,
    is_held_out: Bools,
    candidates: Sequence[Hyperparameters],
    assessor: Assessor,
    rng: np.random.Generator,
    context: ExecutionContext,
) -> list[TrainedCandidate]:
    """Train `candidates` on the rows of `log` outside the mask `is_held_out`, and assess them on those inside it.

    Training maximizes the reward, or minimizes it if `assessor.direction` is −1. Assessments keep the reward's sign.
    `rng` shuffles the batches, and `context` runs a few candidates per task.
    """
    training_log = log.select_rows(~is_held_out)
    model = fit_advantage_model(training_log)
    batches = draw_batches(training_log, model, rng, assessor.direction)
    return _map_groups(
        _train_group, _SharedInputs(batches, model, log.select_rows(is_held_out), assessor), log, candidates, context
    )


def train_candidates(
    log: TrainingLog,
    candidates: Sequence[Hyperparameters],
    direction: int,
    rng: np.random.Generator,
    context: ExecutionContext,
) -> tuple[list[Floats], AdvantageModel]:
    """The coefficients of `candidates` after training on all of `log`, and the model with which to assess them.

    `direction` is −1 to minimize the reward. `rng` and `context` are as in `train_and_assess`.
    """
    model = fit_advantage_model(log)
    shared = log.design, log.feature_of_term, draw_batches(log, model, rng, direction)
    return _map_groups(
        lambda inputs, group: list(train_policies(*inputs, group)), shared, log, candidates, context
    ), model


def _map_groups[Shared, Output](
    function: Callable[[Shared, Sequence[Hyperparameters]], list[Output]],
    shared: Shared,
    log: TrainingLog,
    candidates: Sequence[Hyperparameters],
    context: ExecutionContext,
) -> list[Output]:
    count = len(candidates)
    seconds = count * estimate_candidate_seconds(log.row_count, log.action_count, log.design.shape[1])
    group_size = math.ceil(count / math.ceil(seconds / _TASK_SECONDS))
    groups = (candidates[start : start + group_size] for start in range(0, count, group_size))
    outputs: list[Output] = []
    for group in context.map(function, shared, groups):
        outputs += group
        context.report_progress(len(outputs) / count, f"{len(outputs)} of {count} candidates trained")
    return outputs


def _train_group(shared: _SharedInputs, candidates: Sequence[Hyperparameters]) -> list[TrainedCandidate]:
    batches, model, holdout, assessor = shared
    thetas = train_policies(holdout.design, holdout.feature_of_term, batches, candidates)
    builder = FeedbackBuilder(holdout, model)
    return [
        TrainedCandidate(candidate, theta, assessor.screen_candidate(builder.build_feedback(theta), holdout.guardrails))
        for candidate, theta in zip(candidates, thetas, strict=True)
    ]


def name_trained_candidates(count: int) -> list[str]:
    """The subject identifiers of `count` trained candidates."""
    return [f"Trained {number}" for number in range(1, count + 1)]
