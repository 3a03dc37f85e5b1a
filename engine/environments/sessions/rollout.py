"""Rollouts of several policies in any session environment, on the same users and the same random draws."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.environments.sessions.dynamics import POLICY_STREAM
from slatelab.engine.environments.sessions.protocol import (
    CLICKS,
    PRESENT,
    STEP_STATISTIC_COUNT,
    VALUE,
    Environment,
    Policy,
    UserState,
)
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.stats.plackett_luce import select_top_slates

TRACED_USER_COUNT = 20  # Every step of the first users is recorded.


class Trajectories(NamedTuple):
    """The outcomes of a batch of sessions. The first five fields have the shape (policies, users)."""

    clicks: Array
    discounted_return: Floats
    length: Array
    churned: Array
    end_patience: Floats  # 0 if it was exhausted.
    step_sums: Floats  # (policies, step statistics, steps), summed over users.
    traces: Floats  # (policies, step statistics, steps, traced users)

    @classmethod
    def create_empty(cls, policy_count: int, step_count: int, user_count: int) -> Trajectories:
        """Arrays for these dimensions. The per-user ones are uninitialized."""
        clicks, length, churned = np.empty((3, policy_count, user_count), np.int16)
        discounted_return, end_patience = np.empty((2, policy_count, user_count))
        shape = (policy_count, STEP_STATISTIC_COUNT, step_count)
        traces = np.zeros((*shape, min(TRACED_USER_COUNT, user_count)))
        return cls(clicks, discounted_return, length, churned, end_patience, np.zeros(shape), traces)

    def write_block(self, rows: list[int], user_offset: int, block: Trajectories) -> None:
        """Copy `block` into the policies at `rows`, for the users from `user_offset` on."""
        for target, source in zip(self[:5], block[:5], strict=True):
            target[rows, user_offset : user_offset + source.shape[1]] = source
        self.step_sums[rows] += block.step_sums
        if user_offset == 0:
            self.traces[rows] = block.traces

    def get_outcomes(self) -> dict[str, Array]:
        """The per-user arrays, by metric."""
        return {
            "return": self.discounted_return,
            "clicks": self.clicks,
            "length": self.length,
            "churn_rate": self.churned,
            "end_patience": self.end_patience,
        }


class Rollout(NamedTuple):
    """Trajectories, with further outcomes of shape (policies, users)."""

    trajectories: Trajectories
    segment: Ints  # (users,)
    value: Floats  # Undiscounted.
    first_step_clicks: Floats
    expected_return: Floats  # From click probabilities instead of sampled clicks, which lowers the variance.
    expected_value: Floats


def roll_out_batch(environment: Environment, policies: Sequence[Policy], batch: Batch) -> Rollout:
    """Sample the users of `batch`, and simulate one session per user and policy in `environment`."""
    users = environment.sample_users(batch.create_rng, batch.runs)
    step_inputs = environment.sample_step_inputs(batch.create_rng, batch.runs)
    rngs = [batch.create_rng(POLICY_STREAM) for _ in policies]
    return roll_out_policies(environment, policies, users, step_inputs, rngs)


def roll_out_policies(
    environment: Environment,
    policies: Sequence[Policy],
    initial_users: UserState,
    step_inputs: Iterable[Any],
    rngs: Sequence[np.random.Generator],
) -> Rollout:
    """Simulate one session per user and policy.

    Args:
        environment: The dynamics.
        policies: One row of the result each.
        initial_users: Copied for each policy.
        step_inputs: Each step's candidates and draws, which all policies share.
        rngs: One generator per policy.
    """
    shape = (len(policies), initial_users.patience.size)
    trajectories = Trajectories.create_empty(shape[0], environment.max_steps, shape[1])
    value, first_step_clicks, discounted_return, expected_return, expected_value, length = np.zeros((6, *shape))
    states = [deepcopy(initial_users) for _ in policies]
    for step, inputs in enumerate(step_inputs):
        active_rows = [row for row, users in enumerate(states) if users.present.any()]
        if not active_rows:
            break
        for row in active_rows:
            observation = environment.build_observation(states[row], inputs, step, rngs[row])
            slates = select_top_slates(policies[row](observation), environment.slate_size)
            statistics, expected_reward = environment.apply_slates(states[row], inputs, observation, slates)
            value[row] += statistics[VALUE]
            length[row] += statistics[PRESENT]
            discounted_return[row] += environment.gamma**step * statistics[VALUE]
            expected_return[row] += environment.gamma**step * expected_reward
            expected_value[row] += expected_reward
            trajectories.step_sums[row, :, step] = statistics.sum(axis=1)
            trajectories.traces[row, :, step] = statistics[:, :TRACED_USER_COUNT]
            if step == 0:
                first_step_clicks[row] = statistics[CLICKS]
    trajectories.discounted_return[:], trajectories.length[:] = discounted_return, length
    for row, users in enumerate(states):
        trajectories.clicks[row], trajectories.churned[row] = users.clicks, users.churned
        trajectories.end_patience[row] = np.maximum(users.patience, 0)
    return Rollout(trajectories, initial_users.segment, value, first_step_clicks, expected_return, expected_value)
