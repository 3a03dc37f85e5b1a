"""The two-item study: the cost of maximizing immediate clicks.

Policies that are thresholds on patience run in the fast kernel. All others (trained, attached, or unable to read
patience) run in the equivalent slate environment, on the same draws.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.core.result import Result
from slatelab.engine.core.study import AggregateResult, BatchResult, Study
from slatelab.engine.environments.sessions.dynamics import POLICY_STREAM
from slatelab.engine.environments.sessions.protocol import Observation, Policy
from slatelab.engine.environments.sessions.rollout import Trajectories, roll_out_policies
from slatelab.engine.environments.sessions.slate import SlateEnvironment, StepInputs
from slatelab.engine.environments.sessions.two_item import TwoItemModel, TwoItemPolicy, build_two_item_policy
from slatelab.engine.environments.sessions.two_item_rollout import (
    UserBlock,
    extract_thresholds,
    roll_out_block,
    sample_blocks,
)
from slatelab.engine.policies.sessions.heuristics import build_lookahead_policy
from slatelab.engine.policies.sessions.policy_set import PolicySet, build_policy_set
from slatelab.engine.policies.sessions.reinforce import TrainingTask
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.sessions.summary import (
    SESSION_METADATA,
    SessionAccumulator,
    compute_annuity_factor,
    summarize_sessions,
)
from slatelab.scenarios.session import SessionScenario


class _Model(NamedTuple):
    scenario: SessionScenario
    policy_set: PolicySet
    threshold_rows: Ints  # The indices of the policies that are thresholds on patience.
    thresholds: Floats
    environment: SlateEnvironment  # For the other policies.


def _prepare_model(scenario: SessionScenario, context: ExecutionContext, policies: Any = None) -> _Model:
    names = {*scenario.policies, *(("greedy", "optimal") if "trained" in scenario.policies else ())} - {"trained"}
    if not scenario.reads_patience:
        names.discard("lookahead")
    exact = {name: build_two_item_policy(scenario, name) for name in names}
    built_in = {"lookahead": build_lookahead_policy(scenario)}
    built_in |= {name: partial(_score_two_items, policy) for name, policy in exact.items()}
    environment = SlateEnvironment.from_two_item_scenario(scenario)
    policy_set = build_policy_set(scenario, TrainingTask(environment), built_in, policies, context)
    exact_by_row = {row: exact[name] for row, name in enumerate(scenario.policies) if name in exact}
    thresholds = extract_thresholds([*exact_by_row.values()], scenario.max_steps)
    return _Model(scenario, policy_set, np.array([*exact_by_row], int), thresholds, environment)


def _simulate_batch(model: _Model, batch: Batch) -> BatchResult[SessionAccumulator]:
    scenario, policies = model.scenario, model.policy_set.policies
    trajectories = Trajectories.create_empty(len(policies), scenario.max_steps, batch.runs)
    others = {row: policy for row, policy in enumerate(policies.values()) if row not in model.threshold_rows}
    dynamics, rngs = TwoItemModel.from_scenario(scenario), [batch.create_rng(POLICY_STREAM) for _ in others]
    for block in sample_blocks(scenario, batch):
        roll_out_block(dynamics, model.thresholds, model.threshold_rows, block, trajectories)
        if others:
            block_trajectories = _roll_out_in_environment(model.environment, list(others.values()), block, rngs)
            trajectories.write_block(list(others), block.offset, block_trajectories)
    max_return = compute_annuity_factor(scenario.gamma, scenario.max_steps)
    accumulator = SessionAccumulator.from_trajectories(trajectories, max_return, scenario.gamma in (0, 1))
    return BatchResult(tuple(policies), trajectories.get_outcomes(), accumulator)


def _summarize_runs(model: _Model, aggregate: AggregateResult[SessionAccumulator]) -> Result:
    return summarize_sessions(model.scenario, aggregate, aggregate.accumulator, model.policy_set, SESSION_METADATA)


def _get_batch_size(scenario: SessionScenario) -> int:
    return 2**17 if scenario.max_steps <= 64 else 2**15


def _score_two_items(policy: TwoItemPolicy, observation: Observation) -> Floats:
    """Adapt a deterministic `policy` to `Policy`: clickbait scores ±1, and quality 0."""
    return np.asarray(observation.clickbait * (2 * policy[observation.step](observation.patience) - 1)[:, None])


def _roll_out_in_environment(
    environment: SlateEnvironment, policies: list[Policy], block: UserBlock, rngs: list[np.random.Generator]
) -> Trajectories:
    user_count = block.patience.size
    users = environment.create_users(np.zeros(user_count, int), block.patience)
    candidates = environment.catalog.select_items(np.indices((2, user_count), np.int32)[0])
    # With a hard threshold the leave draws have no effect, so the click draws fill that field too.
    step_inputs = (StepInputs(candidates, draws[None], draws) for draws in block.combine_bits())
    return roll_out_policies(environment, policies, users, step_inputs, rngs).trajectories


STUDY = Study(_prepare_model, _simulate_batch, _summarize_runs, _get_batch_size, ("policies",))
