"""Training a LinearScorer by REINFORCE (Williams 1992), on sessions sampled from its Plackett-Luce policy:

    g = Σₜ γᵗ (Gₜ − baselineₜ) ∇ log P(slateₜ),    Gₜ = the reward to go

The baseline is a learned table b(segment, t, pₜ) plus a control variate. Each user is simulated twice, with the same
candidates and draws but independent actions, and one rollout's residual G − b cannot depend on the other's actions.
The table may read the true patience even if the policy may not, since only training uses it. Rewards are expected
values, because the simulator knows the click probabilities. None of this adds bias.
"""

from collections.abc import Mapping, Sequence
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.environments.sessions.dynamics import POLICY_STREAM
from slatelab.engine.environments.sessions.protocol import Environment, Observation, Policy, UserState
from slatelab.engine.environments.sessions.retention import RetentionModel, compute_segment_means
from slatelab.engine.environments.sessions.rollout import roll_out_batch
from slatelab.engine.jit import compile_kernel
from slatelab.engine.policies.sessions.linear import (
    FEATURES,
    PATIENCE_LEVELS,
    LinearScorer,
    extract_features,
    locate_level,
    sum_features,
)
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.plackett_luce import Adam, sample_with_gradient
from slatelab.scenarios.session import SESSIONS_PER_ROUND, LearningScenario

BASELINE_LEVELS = 41

_USERS_PER_ROUND = SESSIONS_PER_ROUND // 2  # Each user is simulated twice.
_VALIDATION_INTERVALS = 20
_VALIDATION_USERS = 2048
# The checkpoints in one task share the cost of sampling candidates. This limit on their total steps × slate size keeps
# a task short enough to cancel.
_MAX_POSITIONS_PER_TASK = 512
_BASELINE_DECAY = 0.6  # Per round, because the baseline must track a changing policy.
# For each component of the weight table: the axes over which it is constant, and its share of the learning rate.
_COMPONENT_RATES = {(0, 1): 1.0, (0,): 0.15, (1,): 0.15, (): 0.1}
_INITIAL_WEIGHT_DECAY = 0.1


class TrainingTask(NamedTuple):
    """An environment and the objective to maximize in it."""

    environment: Environment
    segment_count: int = 1
    retention: RetentionModel | None = None  # If given, the objective is lifetime value instead of the return.

    @property
    def gamma(self) -> float:
        return self.environment.gamma if self.retention is None else 1.0


class TrainingResult(NamedTuple):
    """A trained policy, and the history of its training."""

    scorer: LinearScorer  # The checkpoint with the best validation objective.
    validation_rounds: list[int]
    learning_curve: list[float]  # The objective at each of those rounds, on the same users.
    reference_objectives: dict[str, float]  # Of other policies, on those users.
    gradient_variances: Floats  # (rounds, 2): per session and summed over weights, with and without the baseline.
    visits: Floats  # (steps, patience levels), in the second half of training.


class GradientSums(NamedTuple):
    """Sums over the sessions of one round."""

    gradient: Floats  # In the shape of the scorer's weights.
    raw_gradient: Floats  # Without the baseline.
    squared_norms: Floats  # Σ |g|², with and without the baseline.
    visits: Floats  # (steps, levels of the observed patience)
    return_sums: Floats  # Σ G, in the shape of the baseline table: (segments, steps, BASELINE_LEVELS)
    return_counts: Floats  # The number of terms in each of those sums.


class _Episodes(NamedTuple):
    """Arrays have the shape (steps, users), unless noted."""

    present: Bools
    observed_patience: Floats
    baseline_index: Ints  # In the flattened baseline table.
    log_gradients: Floats  # (steps, features, users): ∂ log P / ∂W in each user's state.
    reward_to_go: Floats


def train_policy(
    task: TrainingTask, scenario: LearningScenario, context: ExecutionContext, references: Mapping[str, Policy]
) -> TrainingResult:
    """Take one gradient step per round, and then validate the deterministic form of evenly spaced checkpoints.

    Args:
        task: The environment and objective.
        scenario: Supplies `rounds`, `learning_rate` and `seed`.
        context: Where batches run and progress is reported.
        references: Policies to evaluate on the validation users. They always observe the true patience.
    """
    environment, round_count = task.environment, scenario.rounds
    shape = (environment.max_steps, PATIENCE_LEVELS)
    scorer = LinearScorer(np.zeros((*shape, len(FEATURES))), _compute_feature_scales(environment, scenario.seed))
    optimizer, baseline = _FactoredAdam(scenario.learning_rate), _BaselineTable(task)
    validation_rounds = {round(round_count * i / _VALIDATION_INTERVALS) for i in range(_VALIDATION_INTERVALS + 1)}
    validation_batch = Batch(scenario.seed, "checks", 0, _VALIDATION_USERS)
    checkpoints, variances, visits = {}, [], np.zeros(shape)
    for round_index in range(round_count + 1):
        context.report_progress(round_index / round_count, f"Training: round {round_index} of {round_count}")
        job = scorer, baseline.values, Batch(scenario.seed, "training", round_index, _USERS_PER_ROUND)
        (sums,) = context.map(estimate_gradient, task, [job])
        baseline.update_values(sums)
        if 2 * round_index >= round_count:
            visits += sums.visits
        if round_index:  # Round 0 only initializes the baseline.
            variances.append(_compute_gradient_variances(sums))
            weights = optimizer.update_weights(scorer.weights, sums.gradient, 1 - (round_index - 1) / round_count)
            scorer = LinearScorer(weights, scorer.scales)
        if round_index in validation_rounds:
            checkpoints[round_index] = scorer
    scorers = list(checkpoints.values())
    group_size = max(1, _MAX_POSITIONS_PER_TASK // (environment.max_steps * environment.slate_size))
    jobs = [(group, validation_batch) for group in batched(scorers, group_size, strict=False)]
    curve = list(chain.from_iterable(context.map(_evaluate_objectives, task, jobs)))
    best_scorer, _ = max(reversed([*zip(scorers, curve, strict=True)]), key=lambda checkpoint: checkpoint[1])
    revealed_task = task._replace(environment=environment.reveal_patience())
    (objectives,) = context.map(_evaluate_objectives, revealed_task, [(list(references.values()), validation_batch)])
    reference_objectives = dict(zip(references, objectives, strict=True))
    return TrainingResult(best_scorer, list(checkpoints), curve, reference_objectives, np.array(variances), visits)


def estimate_gradient(task: TrainingTask, job: tuple[LinearScorer, Floats, Batch]) -> GradientSums:
    """Sum the gradient of `task` over two sessions per user. `job` is the policy, the baseline table and the users."""
    scorer, baseline, batch = job
    episodes = _sample_episodes(task, scorer, batch)
    residuals = (episodes.reward_to_go - baseline.take(episodes.baseline_index)) * episodes.present
    shapes = (scorer.weights.shape, scorer.weights.shape, 2, scorer.weights.shape[:2], baseline.shape, baseline.shape)
    sums = GradientSums._make(map(np.zeros, shapes))
    _accumulate_gradient(episodes, residuals - np.roll(residuals, batch.runs, axis=1), task.gamma, sums)
    return sums


def sample_first_observation(environment: Environment, batch: Batch) -> Observation:
    """The observation at step 0 of `environment`, for the users of `batch`."""
    users = environment.sample_users(batch.create_rng, batch.runs)
    inputs = next(environment.sample_step_inputs(batch.create_rng, batch.runs))
    return environment.build_observation(users, inputs, 0, batch.create_rng())


def _sample_episodes(task: TrainingTask, scorer: LinearScorer, batch: Batch) -> _Episodes:
    """The first session of every user of `batch`, followed by the second."""
    environment, step_count, rng = task.environment, task.environment.max_steps, batch.create_rng(POLICY_STREAM)
    users = _duplicate_users(environment.sample_users(batch.create_rng, batch.runs))
    rewards, observed_patience, true_patience = np.zeros((3, step_count, 2 * batch.runs))
    present, log_gradients = np.zeros(rewards.shape, bool), np.zeros((step_count, len(FEATURES), 2 * batch.runs))
    for step, inputs in enumerate(map(_duplicate_users, environment.sample_step_inputs(batch.create_rng, batch.runs))):
        if not users.present.any():
            break
        observation = environment.build_observation(users, inputs, step, rng)
        present[step], true_patience[step] = users.present, users.patience
        observed_patience[step] = observation.patience
        slates, score_gradient = sample_with_gradient(scorer(observation), environment.slate_size, rng)
        log_gradients[step] = sum_features(observation, score_gradient)
        rewards[step] = environment.apply_slates(users, inputs, observation, slates)[1]
    if task.retention is not None:
        _shape_lifetime_rewards(rewards, users, task.retention)
    for step in range(step_count - 2, -1, -1):
        rewards[step] += task.gamma * rewards[step + 1]
    level = np.rint(np.maximum(true_patience, 0) * (BASELINE_LEVELS - 1)).astype(int)
    baseline_index = (users.segment * step_count + np.arange(step_count)[:, None]) * BASELINE_LEVELS + level
    return _Episodes(present, observed_patience, baseline_index, log_gradients / scorer.scales[:, None], rewards)


def _duplicate_users(arrays: Any) -> Any:
    """`arrays`, or each array in these nested named tuples, twice along the last axis."""
    if isinstance(arrays, np.ndarray):
        return np.concatenate((arrays, arrays), axis=-1)
    return arrays._make(map(_duplicate_users, arrays))


def _shape_lifetime_rewards(rewards: Floats, users: UserState, retention: RetentionModel) -> None:
    """Change `rewards` in place, so that their gradient is that of the lifetime value v D(r).

    By the product rule, a unit of session value v is worth D, and a unit of return probability r is worth v D′.
    """
    probability = retention.predict_return(users.patience)
    sessions, derivative = retention.compute_expected_sessions(compute_segment_means(probability, users.segment))
    terminal_reward = compute_segment_means(rewards.sum(axis=0), users.segment) * derivative * probability
    rewards *= sessions
    rewards[-1] += terminal_reward


@compile_kernel(allocates=False, fastmath={"reassoc", "contract"})
def _accumulate_gradient(episodes: _Episodes, advantages: Floats, gamma: float, sums: GradientSums) -> None:
    present, observed_patience, baseline_index, log_gradients, reward_to_go = episodes
    gradient, raw_gradient, squared_norms, visits, return_sums, return_counts = sums
    flat_sums, flat_counts = return_sums.reshape(-1), return_counts.reshape(-1)
    squared_norm, raw_squared_norm = 0.0, 0.0
    for step in range(len(present)):
        discount = gamma**step
        for user in range(present.shape[1]):
            if not present[step, user]:
                continue
            flat_sums[baseline_index[step, user]] += reward_to_go[step, user]
            flat_counts[baseline_index[step, user]] += 1
            advantage, raw_return = discount * advantages[step, user], discount * reward_to_go[step, user]
            lower, fraction = locate_level(observed_patience[step, user], visits.shape[1])
            for level, weight in ((lower, 1 - fraction), (lower + 1, fraction)):
                visits[step, level] += weight
                for feature in range(log_gradients.shape[1]):
                    derivative = weight * log_gradients[step, feature, user]
                    gradient[step, level, feature] += advantage * derivative
                    raw_gradient[step, level, feature] += raw_return * derivative
                    # A session uses each weight at most once, so its |g|² is the sum of these squares.
                    squared_norm += (advantage * derivative) ** 2
                    raw_squared_norm += (raw_return * derivative) ** 2
    squared_norms[0] += squared_norm
    squared_norms[1] += raw_squared_norm


class _FactoredAdam:
    """Adam on a table that is the sum of four components: constant, by step, by patience, and by both.

    Each has a separate Adam state, so general patterns are learned early and from all sessions, and exceptions later.
    """

    def __init__(self, learning_rate: float) -> None:
        self._optimizers = {
            axes: Adam(learning_rate * share, beta1=0.8, beta2=0.9) for axes, share in _COMPONENT_RATES.items()
        }

    def update_weights(self, weights: Floats, gradient: Floats, remaining_share: float) -> Floats:
        """`weights` after one ascent step along `gradient`, with `remaining_share` of the rounds to go.

        In the first half of training, a decreasing weight decay prevents premature convergence. In the second half,
        the step size is annealed to reduce noise.
        """
        update = sum(
            adam.compute_update(gradient.sum(axis=axes, keepdims=True)) for axes, adam in self._optimizers.items()
        )
        weight_decay = _INITIAL_WEIGHT_DECAY * max(0, 2 * remaining_share - 1)
        return np.asarray(weights * (1 - weight_decay) + update * min(1, 2 * remaining_share))


class _BaselineTable:
    """The moving average of the reward to go by segment, step and patience. Sparse cells shrink to the step's mean."""

    def __init__(self, task: TrainingTask) -> None:
        shape = (task.segment_count, task.environment.max_steps, BASELINE_LEVELS)
        self.values, self._sums, self._counts = np.zeros((3, *shape))

    def update_values(self, sums: GradientSums) -> None:
        self._sums = _BASELINE_DECAY * self._sums + sums.return_sums
        self._counts = _BASELINE_DECAY * self._counts + sums.return_counts
        step_mean = self._sums.sum(axis=2, keepdims=True) / (self._counts.sum(axis=2, keepdims=True) + 1e-9)
        self.values = (self._sums + 0.01 * step_mean) / (self._counts + 0.01)


def _compute_feature_scales(environment: Environment, seed: int) -> Floats:
    """Each feature's standard deviation among a user's candidates, so that one learning rate suits any units."""
    features = extract_features(sample_first_observation(environment, Batch(seed, "scales", 0, 256)))
    deviations = np.sqrt(features.var(axis=1).mean(axis=1))
    return np.where(deviations > 1e-9, deviations, 1.0)


def _compute_gradient_variances(sums: GradientSums) -> Floats:
    squared_sums = np.array([np.sum(gradient**2) for gradient in (sums.gradient, sums.raw_gradient)])
    return np.maximum(sums.squared_norms - squared_sums / SESSIONS_PER_ROUND, 0) / (SESSIONS_PER_ROUND - 1)


def _evaluate_objectives(task: TrainingTask, job: tuple[Sequence[Policy], Batch]) -> list[float]:
    """The objective of `task` for each policy in `job`."""
    rollout, retention = roll_out_batch(task.environment, *job), task.retention
    if retention is None:
        return list(rollout.expected_return.mean(axis=1))
    probabilities = retention.predict_return(rollout.trajectories.end_patience)
    return [
        np.mean(value * retention.compute_expected_sessions(compute_segment_means(probability, rollout.segment))[0])
        for value, probability in zip(rollout.expected_value, probabilities, strict=True)
    ]
