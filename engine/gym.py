"""The slate environment behind the Gymnasium interface. It requires the `gym` extra."""

from collections.abc import Iterator
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from slatelab.engine.arrays import Array
from slatelab.engine.environments.sessions.protocol import CLICKS, VALUE
from slatelab.engine.environments.sessions.retention import RetentionModel
from slatelab.engine.environments.sessions.slate import SlateEnvironment, StepInputs
from slatelab.engine.stats.plackett_luce import select_top_slates
from slatelab.scenarios import InputError, load
from slatelab.scenarios.slate import SlateScenario

type GymObservation = dict[str, Any]


class SlateEnv(gymnasium.Env[GymObservation, Array]):
    """One episode is one user's session, on the same dynamics as `run`.

    Action: a score per candidate; the highest `slate_size` are shown, in that order.
    Observation: the fields of `protocol.Observation` for this one user.
    Reward: the value of the step's clicks, not discounted.
    End: the user leaves or the last step is taken. Both count as terminated, since the step is observed.
    Info: the step's `clicks`, whether the user has `churned`, and the `return_chance` if the session ended now.
    """

    def __init__(self, scenario: SlateScenario | None = None) -> None:
        scenario = scenario or cast(SlateScenario, load("slate"))
        if not isinstance(scenario, SlateScenario):
            raise InputError("SlateEnv takes a scenario of the slate world, such as load('slate').")
        self._environment = SlateEnvironment.from_scenario(scenario)
        self._retention = RetentionModel.from_scenario(scenario)
        catalog, shape = self._environment.catalog, (scenario.candidate_count,)
        self.action_space = Box(-1, 1, shape)
        self.observation_space = Dict(
            item=Box(0, scenario.item_count, shape, np.int64),
            appeal=Box(0, 1, shape, np.float64),
            interest=Box(0, 1, shape, np.float64),
            effect=Box(min(float(catalog.effect.min()), -1), max(float(catalog.effect.max()), 1), shape, np.float64),
            value=Box(0, max(float(catalog.value.max()), 1), shape, np.float64),
            topic=Box(0, len(scenario.items), shape, np.int64),
            clickbait=Box(0, 1, shape, np.int8),
            patience=Box(0, 1, (1,), np.float64),
            clicks=Box(0, scenario.max_steps * scenario.slate_size, (1,), np.float64),
            clickbait_seen=Box(0, scenario.max_steps + 1, (1,), np.float64),
            segment=Discrete(len(scenario.segments)),
            step=Discrete(scenario.max_steps + 1),
        )
        self._is_running = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[GymObservation, dict[str, Any]]:
        """Start a new user's session. `seed` reseeds all draws, and `options` is ignored."""
        super().reset(seed=seed)
        self._users = self._environment.sample_users(lambda stream: self.np_random, 1)
        self._step_inputs: Iterator[StepInputs] = self._environment.sample_step_inputs(lambda stream: self.np_random, 1)
        self._inputs, self._step, self._is_running = next(self._step_inputs), 0, True
        return self._update_observation(), {}

    def step(self, action: Array) -> tuple[GymObservation, float, bool, bool, dict[str, Any]]:
        """Show the slate that the scores in `action`, of shape (candidates,), select."""
        if not self._is_running:
            raise gymnasium.error.ResetNeeded("There is no session under way: call reset().")
        scores = np.asarray(action, float)
        if scores.shape != self.action_space.shape or np.isnan(scores).any():
            raise InputError(f"An action is one score per candidate, of shape {self.action_space.shape}, and no NaN.")
        slates = select_top_slates(scores[None], self._environment.slate_size)
        statistics, _ = self._environment.apply_slates(self._users, self._inputs, self._observation, slates)
        self._inputs, self._step = next(self._step_inputs, self._inputs), self._step + 1
        self._is_running = bool(self._users.present[0]) and self._step < self._environment.max_steps
        info = {
            "clicks": int(statistics[CLICKS, 0]),
            "churned": bool(self._users.churned[0]),
            "return_chance": float(self._retention.predict_return(self._users.patience)[0]),
        }
        return self._update_observation(), float(statistics[VALUE, 0]), not self._is_running, False, info

    def _update_observation(self) -> GymObservation:
        self._observation = self._environment.build_observation(self._users, self._inputs, self._step, self.np_random)
        spaces: Any = self.observation_space
        fields = {name: np.array(getattr(self._observation, name), space.dtype) for name, space in spaces.items()}
        # Indexing with () converts a 0-dimensional array to the scalar that a Discrete space requires.
        return {name: values.reshape(spaces[name].shape)[()] for name, values in fields.items()}


gymnasium.register("slatelab/Slate-v0", f"{__name__}:SlateEnv")
