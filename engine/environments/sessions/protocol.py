"""The interface between a session environment and the policies, training and Gymnasium wrapper that use it.

An environment advances many users by one step at a time. Its arrays have users on the last axis, where loops
vectorize. A policy receives them transposed, with one row per user.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.jit import compile_kernel

type RngFactory = Callable[[int], np.random.Generator]  # From one of the `*_STREAM` indices in `dynamics`.

# The rows of a step's statistics: 1 if the user took the step, the slate's share of clickbait, the number and value of
# the clicks, and the patience after the step.
PRESENT, BAIT, CLICKS, VALUE, PATIENCE = range(5)
STEP_STATISTIC_COUNT = 5


@dataclass(frozen=True)
class Observation:
    """A policy's input at one step. The field names are a released interface."""

    step: int  # From 0.
    steps: int  # The maximum session length.
    slate_size: int
    rng: np.random.Generator  # For a stochastic policy. It is derived from the scenario's seed.

    # (users, candidates)
    item: Ints  # The index in the catalog.
    appeal: Floats
    interest: Floats  # The appeal to this user now, after taste and boredom.
    effect: Floats  # On patience, after erosion and before the user's tolerance.
    value: Floats
    topic: Ints
    clickbait: Bools

    # (users,)
    patience: Floats  # The true value if `reads_patience` is set, else an estimate from the items shown.
    segment: Ints
    clicks: Floats  # Cumulative.
    clickbait_seen: Floats  # Cumulative, in whole slates.
    present: Bools  # Scores for users who have left are ignored.


type Policy = Callable[[Observation], Floats]  # Returns scores of shape (users, candidates). The highest are shown.


class Items(NamedTuple):
    """A catalog, of shape (items,), or the candidates of many users, of shape (candidates, users)."""

    item: Ints
    appeal: Floats
    effect: Floats  # After erosion.
    value: Floats
    topic: Ints
    clickbait: Bools

    def select_items(self, indices: Ints) -> Items:
        """The items of this catalog at `indices`, of shape (candidates, users), which must all be valid."""
        items = Items._make(np.empty(indices.shape, column.dtype) for column in self)
        _gather_items(self, indices, items)
        return items

    def to_observation_fields(self, interest: Floats) -> dict[str, Any]:
        """These candidates and their `interest` as Observation fields, read-only because all policies share them."""
        fields = {name: column.T for name, column in (self._asdict() | {"interest": interest}).items()}
        for column in fields.values():
            column.flags.writeable = False
        return fields


@compile_kernel(allocates=False)
def _gather_items(catalog: Items, indices: Ints, items: Items) -> None:
    for row in range(len(indices)):
        item, appeal, effect = items.item[row], items.appeal[row], items.effect[row]
        value, topic, clickbait = items.value[row], items.topic[row], items.clickbait[row]
        for user in range(item.size):
            item[user] = index = np.uint32(indices[row, user])
            appeal[user], effect[user], value[user] = catalog.appeal[index], catalog.effect[index], catalog.value[index]
            topic[user], clickbait[user] = catalog.topic[index], catalog.clickbait[index]


class UserState(NamedTuple):
    """The state of many users under one policy, in arrays of shape (users,) that an environment updates in place."""

    segment: Ints
    patience: Floats
    estimated_patience: Floats  # From the items shown alone.
    present: Bools
    churned: Bools
    clicks: Floats
    clickbait_seen: Floats
    latent: Floats  # (variables, users): the environment's other hidden state, such as boredom by topic.

    @classmethod
    def create_initial(
        cls, segment: Ints, patience: Floats, prior_patience: float, present: Bools, latent: Floats
    ) -> UserState:
        """The state before the first step, in which every user's patience is estimated as `prior_patience`."""
        clicks, clickbait_seen = np.zeros((2, patience.size))
        estimated_patience = np.full(patience.size, prior_patience)
        return cls(segment, patience, estimated_patience, present, ~present, clicks, clickbait_seen, latent)

    def to_observation_fields(self, reads_patience: bool) -> dict[str, Any]:
        """Observation fields, as copies that a policy may keep. Patience is the true value if `reads_patience`."""
        fields = {name: getattr(self, name).copy() for name in ("segment", "clicks", "clickbait_seen", "present")}
        return fields | {"patience": np.maximum(self.patience if reads_patience else self.estimated_patience, 0)}


class Environment(Protocol):
    """A vectorized session model. Its step inputs are named tuples of arrays, private to each implementation."""

    @property
    def max_steps(self) -> int: ...

    @property
    def slate_size(self) -> int: ...

    @property
    def gamma(self) -> float: ...

    def reveal_patience(self) -> Environment:
        """A copy in which policies observe the true patience."""

    def sample_users(self, create_rng: RngFactory, user_count: int) -> UserState:
        """`user_count` users at the start of a session."""

    def sample_step_inputs(self, create_rng: RngFactory, user_count: int) -> Iterator[Any]:
        """Each step's candidates and random draws for `user_count` users. They do not depend on the policy."""

    def build_observation(self, users: UserState, inputs: Any, step: int, rng: np.random.Generator) -> Observation:
        """What a policy observes of `users` and the candidates in `inputs` at `step`. `rng` is for the policy."""

    def apply_slates(
        self, users: UserState, inputs: Any, observation: Observation, slates: Ints
    ) -> tuple[Floats, Floats]:
        """Take one step.

        Args:
            users: Updated in place.
            inputs: This step's entry of `sample_step_inputs`.
            observation: This step's result of `build_observation`.
            slates: (users, positions) indices of candidates, or EMPTY_SLOT.

        Returns:
            The statistics, of shape (STEP_STATISTIC_COUNT, users), and the expected click value, of shape (users,).
        """
