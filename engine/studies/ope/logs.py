"""A scenario's bandit problem, and its simulated logs as input for the estimators.

A long log is drawn as a count per distinct row, so that time and memory do not grow with `log_size`. Rows are
independent, so these counts are sufficient statistics: the evaluation equals that of the expanded log.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.environments.bandit import (
    BanditEnvironment,
    BanditLog,
    EpsilonGreedyPolicy,
    create_bandit_environment,
    draw_greedy_actions,
    draw_log,
)
from slatelab.engine.models.ridge import cross_fit_rewards, cross_fit_rewards_from_counts, gather_predictions
from slatelab.engine.ope.evaluator import OffPolicyEvaluator, PolicyEvaluation
from slatelab.engine.ope.feedback import LoggedFeedback
from slatelab.engine.runtime.batches import Batch
from slatelab.scenarios.ope import FOLDS, OpeScenario

_RECORDED_SHARE = 0.5  # Of the exploration, when propensities are wrong.
_BLOCK_CELLS = 50_000  # Contexts × actions in one block.


@dataclass(frozen=True)
class BanditProblem:
    """An environment with a logging policy (today's ranker) and a target policy (the new ranker)."""

    scenario: OpeScenario
    environment: BanditEnvironment
    logging_policy: EpsilonGreedyPolicy
    logged_propensities: Floats  # The propensities that the log records, as contexts × actions.
    target_probabilities: Floats  # Of the same shape.
    max_target_probability: float
    unsupported_share: float  # The target policy's probability of actions that the logging policy never takes.
    target_value: float  # The true click rate.
    logging_value: float


def build_problem(scenario: OpeScenario) -> BanditProblem:
    """The problem of `scenario`, which depends on its setting `world` and not on `seed`."""
    batch = Batch(scenario.world, "world", index=0, runs=1)
    environment = create_bandit_environment(scenario, batch.create_rng(), scenario.contexts)
    picks = draw_greedy_actions(environment.appeal, scenario.new_skill, batch.create_rng(1))
    target = EpsilonGreedyPolicy(picks, scenario.new_exploration, scenario.actions).action_probabilities
    logging_policy = environment.get_logging_policy(scenario.exploration)
    recorded_policy = environment.get_logging_policy(scenario.exploration * get_recorded_share(scenario))
    logging_probabilities = logging_policy.action_probabilities
    return BanditProblem(
        scenario,
        environment,
        logging_policy,
        recorded_policy.action_probabilities,
        target,
        max_target_probability=float(target.max()),
        unsupported_share=float(target[logging_probabilities == 0].sum() / scenario.contexts),
        target_value=environment.compute_value(target),
        logging_value=environment.compute_value(logging_probabilities),
    )


def get_recorded_share(scenario: OpeScenario) -> float:
    """The share of the exploration rate that the logged propensities of `scenario` record."""
    return _RECORDED_SHARE if scenario.propensities == "wrong" else 1.0


def draw_feedback(problem: BanditProblem, rng: np.random.Generator) -> LoggedFeedback:
    """Draw one log of `problem`, with `log_size` rows, from `rng`."""
    return build_feedback(
        problem, draw_log(problem.environment, problem.logging_policy, problem.scenario.log_size, rng)
    )


def build_feedback(problem: BanditProblem, log: BanditLog) -> LoggedFeedback:
    """`log` with the importance weights of `problem` and the predictions of its reward model."""
    cells = log.context * problem.scenario.actions + log.action
    propensity = problem.logged_propensities.take(cells)
    predicted, expected = gather_predictions(
        predict_rewards(problem, log), problem.target_probabilities, log.context, log.action
    )
    return LoggedFeedback(
        log.reward,
        problem.target_probabilities.take(cells) / propensity,
        predicted_reward=predicted,
        expected_reward=expected,
        weight_bound=problem.max_target_probability / float(propensity.min()),
        unsupported_share=problem.unsupported_share,
    )


def predict_rewards(problem: BanditProblem, log: BanditLog) -> Floats:
    """The reward model of `problem`, fitted on `log` if it is not fixed, as folds × contexts × actions."""
    if problem.scenario.reward_model != "fitted":
        return get_fixed_predictions(problem)
    return cross_fit_rewards(
        problem.environment.features, log.context, log.action, log.reward, problem.target_probabilities.shape[1]
    )


def get_fixed_predictions(problem: BanditProblem) -> Floats:
    """The "exact" or "wrong" reward model of `problem`, as one fold. The wrong one is shifted by one action."""
    return np.roll(problem.environment.rewards, int(problem.scenario.reward_model == "wrong"), axis=1)[None]


class LogCounts(NamedTuple):
    """Both arrays have the shape folds × contexts × actions."""

    visits: Ints
    clicks: Ints


def draw_counts(problem: BanditProblem, rng: np.random.Generator) -> LogCounts:
    """Draw one log of `problem` from `rng`, with `log_size` rows and row i in fold i mod `FOLDS`."""
    scenario = problem.scenario
    fold_sizes = [len(range(fold, scenario.log_size, FOLDS)) for fold in range(FOLDS)]
    context_visits = rng.multinomial(fold_sizes, np.full(scenario.contexts, 1 / scenario.contexts))
    explored = rng.binomial(context_visits, scenario.exploration)
    visits = rng.multinomial(explored, np.full(scenario.actions, 1 / scenario.actions))
    visits[:, np.arange(scenario.contexts), problem.logging_policy.picks] += context_visits - explored
    return LogCounts(visits, rng.binomial(visits, problem.environment.rewards))


def evaluate_counts(problem: BanditProblem, counts: LogCounts, estimators: Collection[str]) -> PolicyEvaluation:
    """Evaluate the target policy of `problem` with `estimators` on the log `counts`, block by block."""
    is_fitted = problem.scenario.reward_model == "fitted"
    predictions = (
        cross_fit_rewards_from_counts(problem.environment.features, *counts)
        if is_fitted
        else get_fixed_predictions(problem)
    )
    evaluator = OffPolicyEvaluator(estimators)
    for run_pass in (evaluator.accumulate_sums, evaluator.accumulate_variance):
        for block in _iterate_blocks(problem, counts, np.broadcast_to(predictions, counts.visits.shape)):
            run_pass(evaluator.prepare_rows([block]))
    return evaluator.finalize().evaluations[0]


def _iterate_blocks(problem: BanditProblem, counts: LogCounts, predictions: Floats) -> Iterator[LoggedFeedback]:
    """Yield the distinct rows that occur, by fold and range of contexts."""
    action_count = problem.scenario.actions
    block_size = _BLOCK_CELLS // action_count
    for fold in range(FOLDS):
        for start in range(0, problem.scenario.contexts, block_size):
            contexts = slice(start, start + block_size)
            clicks, target = counts.clicks[fold, contexts], problem.target_probabilities[contexts]
            frequencies = np.stack([counts.visits[fold, contexts] - clicks, clicks]).reshape(2, -1)
            reward, cells = frequencies.nonzero()
            if not cells.size:
                continue
            propensity, predicted = problem.logged_propensities[contexts].take(cells), predictions[fold, contexts]
            yield LoggedFeedback(
                reward.astype(float),
                target.take(cells) / propensity,
                predicted_reward=predicted.take(cells),
                expected_reward=np.einsum("xa,xa->x", target, predicted).take(cells // action_count),
                weight_bound=problem.max_target_probability / float(propensity.min()),
                unsupported_share=problem.unsupported_share,
                frequency=frequencies[reward, cells].astype(float),
            )
