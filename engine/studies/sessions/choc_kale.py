"""The study of policies in RecSim's long-term-satisfaction model, whose results can be checked against RecSim's."""

from typing import Any, NamedTuple

from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata
from slatelab.engine.core.study import AggregateResult, BatchResult, Study
from slatelab.engine.environments.sessions.choc_kale import MAX_MEAN_REWARD, ChocKaleEnvironment
from slatelab.engine.environments.sessions.protocol import Policy
from slatelab.engine.environments.sessions.rollout import roll_out_batch
from slatelab.engine.policies.sessions.heuristics import score_greedy, score_quality, score_random
from slatelab.engine.policies.sessions.policy_set import PolicySet, build_policy_set
from slatelab.engine.policies.sessions.reinforce import TrainingTask
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.sessions.summary import SessionAccumulator, summarize_sessions
from slatelab.scenarios.choc_kale import ChocKaleScenario

_METADATA = ResultMetadata({"return": MetricSpec()}, control_subject="greedy")
_BUILT_IN_POLICIES: dict[str, Policy] = {"greedy": score_greedy, "quality": score_quality, "random": score_random}


class _Model(NamedTuple):
    environment: ChocKaleEnvironment
    policy_set: PolicySet


def _prepare_model(scenario: ChocKaleScenario, context: ExecutionContext, policies: Any = None) -> _Model:
    environment = ChocKaleEnvironment(scenario)
    return _Model(
        environment, build_policy_set(scenario, TrainingTask(environment), _BUILT_IN_POLICIES, policies, context)
    )


def _simulate_batch(model: _Model, batch: Batch) -> BatchResult[SessionAccumulator]:
    environment, policies = model.environment, model.policy_set.policies
    trajectories = roll_out_batch(environment, list(policies.values()), batch).trajectories
    accumulator = SessionAccumulator.from_trajectories(trajectories, MAX_MEAN_REWARD * (environment.max_steps + 10))
    return BatchResult(tuple(policies), {"return": trajectories.discounted_return}, accumulator)


def _summarize_runs(model: _Model, aggregate: AggregateResult[SessionAccumulator]) -> Result:
    return summarize_sessions(model.environment.scenario, aggregate, aggregate.accumulator, model.policy_set, _METADATA)


STUDY: Study[ChocKaleScenario, _Model, SessionAccumulator] = Study(
    _prepare_model, _simulate_batch, _summarize_runs, lambda scenario: 4096, ("policies",)
)
