"""The long-term-satisfaction model of RecSim (Ie et al. 2019), implemented from its formulas as an external check.

Each step samples 10 candidates with a clickbait score c ~ U(0, 1), and the user consumes the top-ranked one:

    s = sigmoid(sensitivity × x),    reward = exp(N(s (4 + c), 1)),    x ← 0.7 x − 2 (c − 0.5) + N(0, 0.05²)

The exposure x starts at U(−0.5, 0.5) / 0.3. Policies observe it as patience, with ±1 / 0.3 mapped to 0 and 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.environments.sessions.dynamics import CANDIDATE_STREAM, CLICK_STREAM, START_STREAM
from slatelab.engine.environments.sessions.protocol import (
    BAIT,
    CLICKS,
    PATIENCE,
    PRESENT,
    STEP_STATISTIC_COUNT,
    VALUE,
    Items,
    Observation,
    RngFactory,
    UserState,
)
from slatelab.engine.stats.plackett_luce import EMPTY_SLOT
from slatelab.scenarios.choc_kale import ChocKaleScenario

MAX_MEAN_REWARD = np.exp(5.5)  # Per step, at s = c = 1.

_CANDIDATE_COUNT = 10
_MEMORY_DISCOUNT = 0.7
_INNOVATION_STD = 0.05


class _StepInputs(NamedTuple):
    candidates: Items
    noise: Floats  # (2, users): standard normal draws for the reward and for the exposure.


@dataclass(frozen=True)
class ChocKaleEnvironment:
    """An `Environment` in which no user leaves early. The exposure is the only row of `UserState.latent`."""

    scenario: ChocKaleScenario
    slate_size = 1
    gamma = 1.0

    @property
    def max_steps(self) -> int:
        return self.scenario.max_steps

    def reveal_patience(self) -> ChocKaleEnvironment:
        """A copy with `reads_patience` set."""
        return ChocKaleEnvironment(self.scenario.without_what_ifs(reads_patience=True))

    def sample_users(self, create_rng: RngFactory, user_count: int) -> UserState:
        """Draw the initial exposure of `user_count` users."""
        exposure = create_rng(START_STREAM).uniform(-0.5, 0.5, (1, user_count)) / (1 - _MEMORY_DISCOUNT)
        segment, present = np.zeros(user_count, int), np.ones(user_count, bool)
        return UserState.create_initial(segment, _to_patience(exposure[0]), 0.5, present, exposure)

    def sample_step_inputs(self, create_rng: RngFactory, user_count: int) -> Iterator[_StepInputs]:
        """Each step's inputs for `user_count` users. A candidate's appeal is its clickbait score."""
        candidate_rng, noise_rng = create_rng(CANDIDATE_STREAM), create_rng(CLICK_STREAM)
        shape = (_CANDIDATE_COUNT, user_count)
        item, value, topic = np.indices(shape)[0], np.ones(shape), np.zeros(shape, int)
        for _ in range(self.max_steps):
            bait_score = candidate_rng.random(shape)
            candidates = Items(item, bait_score, 1 - 2 * bait_score, value, topic, bait_score > 0.5)
            yield _StepInputs(candidates, noise_rng.standard_normal((2, user_count)))

    def build_observation(
        self, users: UserState, inputs: _StepInputs, step: int, rng: np.random.Generator
    ) -> Observation:
        """See `Environment.build_observation`."""
        item_fields = inputs.candidates.to_observation_fields(inputs.candidates.appeal)
        user_fields = users.to_observation_fields(self.scenario.reads_patience)
        return Observation(step, self.max_steps, 1, rng, **item_fields, **user_fields)

    def apply_slates(
        self, users: UserState, inputs: _StepInputs, observation: Observation, slates: Ints
    ) -> tuple[Floats, Floats]:
        """See `Environment.apply_slates`."""
        item, exposure = slates[:, 0], users.latent[0]
        bait_score, is_shown = inputs.candidates.appeal[item, np.arange(item.size)], item != EMPTY_SLOT
        log_mean = expit(self.scenario.sensitivity * exposure) * (4 + bait_score)
        effect = (1 - 2 * bait_score) * is_shown
        exposure[:] = _MEMORY_DISCOUNT * exposure + effect + _INNOVATION_STD * inputs.noise[1]
        users.patience[:] = _to_patience(exposure)
        users.estimated_patience[:] = _MEMORY_DISCOUNT * (users.estimated_patience - 0.5) + _to_patience(effect)
        statistics = np.empty((STEP_STATISTIC_COUNT, item.size))
        statistics[PRESENT], statistics[CLICKS], statistics[BAIT] = 1, is_shown, effect < 0
        statistics[VALUE], statistics[PATIENCE] = np.exp(log_mean + inputs.noise[0]) * is_shown, users.patience
        users.clicks[:] += statistics[CLICKS]
        users.clickbait_seen[:] += statistics[BAIT]
        return statistics, np.exp(log_mean + 0.5) * is_shown


def _to_patience(exposure: Floats) -> Floats:
    return np.clip(0.5 + exposure * (1 - _MEMORY_DISCOUNT) / 2, 0, 1)
