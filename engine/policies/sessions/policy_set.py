"""The policies of one run: built-in, trained, and attached by the user as functions or policy files."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Floats
from slatelab.engine.core.result import build_subject_frame
from slatelab.engine.environments.sessions.protocol import Environment, Observation, Policy
from slatelab.engine.policies.sessions.linear import POLICY_FILE_NAME, LinearScorer, load_scorer
from slatelab.engine.policies.sessions.reinforce import (
    TrainingResult,
    TrainingTask,
    sample_first_observation,
    train_policy,
)
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.plackett_luce import select_top_slates
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.session import POLICY_LABELS, LearningScenario

_MAX_ATTACHED_POLICIES = 20
_SAMPLES_PER_CELL = 48  # Candidate sets per step and patience level, in the table `served`.
_MIN_VISITS = 20  # A cell with fewer visits in training is effectively untrained.


@dataclass(frozen=True)
class PolicySet:
    """The policies by subject, and the tables and files that their training adds to the Result."""

    policies: dict[str, Policy]
    reads_patience: list[bool | None]  # Per policy. None for a user's function that is allowed to.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


def build_policy_set(
    scenario: LearningScenario,
    task: TrainingTask,
    built_in: Mapping[str, Policy],
    attached: Any,
    context: ExecutionContext,
) -> PolicySet:
    """The policies that `scenario` lists, in its order, followed by the attached ones.

    Args:
        scenario: If it lists "trained", that policy is trained first.
        task: The environment and objective of training.
        built_in: The study's other policies, by name.
        attached: The unvalidated argument of `run(scenario, policies=...)`, or None.
        context: Where training runs.
    """
    user_policies = {} if attached is None else _validate_attached_policies(attached, scenario.policies)
    available, tables, files = dict(built_in), {}, {}
    if "trained" in scenario.policies:
        references = {name: built_in[name] for name in ("greedy", "optimal") if name in built_in}
        training = train_policy(task, scenario, context, references)
        available["trained"] = training.scorer
        mapped: dict[str, Policy] = {name: available[name] for name in ("trained", "optimal") if name in available}
        served = _tabulate_bait_shares(task.environment, mapped, training.visits)
        tables = _tabulate_training(training) | {"served": served}
        files = {POLICY_FILE_NAME: training.scorer.to_json()}
    policies = {name: available[name] for name in scenario.policies} | user_policies
    reads_patience = [_reads_patience(name, policy, scenario.reads_patience) for name, policy in policies.items()]
    return PolicySet(policies, reads_patience, tables, files)


@dataclass(frozen=True)
class _ValidatedPolicy:
    """A user's function, whose scores are validated before they reach the kernels."""

    name: str
    function: Policy

    def __call__(self, observation: Observation) -> Floats:
        scores, shape = np.asarray(self.function(observation)), observation.appeal.shape
        if scores.shape != shape or scores.dtype.kind not in "biuf":
            raise InputError(
                f"Policy {quote_value(self.name)} should return one number per user and candidate, of shape {shape}, "
                f"but it returned {scores.dtype.name} of shape {scores.shape}."
            )
        if np.isnan(scores).any() and np.isnan(scores[observation.present]).any():
            raise InputError(f"Policy {quote_value(self.name)} returned NaN at step {observation.step}.")
        return scores


def _validate_attached_policies(policies: Any, built_in_names: tuple[str, ...]) -> dict[str, Policy]:
    if not isinstance(policies, Mapping):
        raise InputError("'policies' should map names to functions or saved policies. Built-in ones go to load().")
    if len(policies) > _MAX_ATTACHED_POLICIES:
        raise InputError(
            f"There are {len(policies):,} policies of your own, and the limit is {_MAX_ATTACHED_POLICIES}."
        )
    reserved_names = {"optimal", *built_in_names, *(POLICY_LABELS[name] for name in built_in_names)}
    for name in policies:
        if not isinstance(name, str) or not name or name in reserved_names:
            raise InputError(
                f"A policy of your own cannot be named {quote_value(name)}: give it a name that is not in use."
            )
    return {
        name: _ValidatedPolicy(name, source) if callable(source) else load_scorer(name, source)
        for name, source in policies.items()
    }


def _reads_patience(name: str, policy: Policy, is_allowed: bool) -> bool | None:
    if isinstance(policy, LinearScorer):
        return is_allowed
    if isinstance(policy, _ValidatedPolicy):
        return None if is_allowed else False
    return name == "optimal" or (name == "lookahead" and is_allowed)


def _tabulate_bait_shares(environment: Environment, policies: Mapping[str, Policy], visits: Floats) -> pd.DataFrame:
    """The share of clickbait that each policy serves by step and patience, on the same candidate sets.

    `visits` has the shape (steps, patience levels), and counts the states that training reached.
    """
    step_count, level_count = visits.shape
    patience = np.linspace(0, 1, level_count)
    observation = sample_first_observation(environment, Batch(0, "map", 0, level_count * _SAMPLES_PER_CELL))
    observation = replace(observation, patience=patience.repeat(_SAMPLES_PER_CELL))
    frames = []
    for name, policy in policies.items():
        shares = np.empty(visits.shape)
        for step in range(step_count):
            slates = select_top_slates(policy(replace(observation, step=step)), environment.slate_size)
            is_bait = np.take_along_axis(observation.clickbait, slates, axis=1)
            shares[step] = is_bait.reshape(level_count, -1).mean(axis=1)
        steps, levels = np.nonzero(visits >= (_MIN_VISITS if name == "trained" else 0))
        columns = {"step": steps + 1, "patience": patience[levels].round(6), "bait": shares[steps, levels]}
        frames.append(pd.DataFrame({"subject": name} | columns))
    return pd.concat(frames, ignore_index=True)


def _tabulate_training(training: TrainingResult) -> dict[str, pd.DataFrame]:
    rounds = np.array(training.validation_rounds)
    references = {name: [value] * rounds.size for name, value in training.reference_objectives.items()}
    curves = {"trained": training.learning_curve} | references
    with_baseline, without_baseline = training.gradient_variances.T
    variances = {"with_baseline": with_baseline, "without_baseline": without_baseline}
    return {
        "learning": build_subject_frame(list(curves), round=rounds, value=np.array([*curves.values()])),
        "gradient_variance": pd.DataFrame({"round": np.arange(1, with_baseline.size + 1)} | variances),
    }
