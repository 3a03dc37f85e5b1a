"""Logged feedback: the input of the estimators.

A log holds n episodes (a single decision, a slate or a session), each of rows t = 0, 1, … A row has a reward r and an
importance weight w = π(a) / μ(a): the target policy's probability of the logged action over the logging policy's. A
reward model q predicts the return from that row on, and v = Σ_a π(a) q(a) is its value of the target policy there. The
episodes of one user form a cluster, and clusters are independent.

In a sampled log an episode was kept with a probability proportional to 1 / s, for its sample weight s. Every mean is
then weighted by s, and so a variance by s².
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Array, Floats, Ints

type FeedbackKind = Literal["one_step", "slate", "sequential"]
# A row's importance weight: the product up to that row, the product over its episode, its marginal weight, or the
# expansion of the first in `differences_in_q`.
type Weighting = Literal["prefix", "whole", "marginal", "expansion"]

EXPANSION_ORDERS = 4  # The terms of that expansion that are computed. Its weights have the first two.

MAX_WEIGHT = 1e30  # Weights are capped so that their powers stay finite. No estimate near the cap is trusted.
_MAX_EXPANDED_WEIGHT = 1e10  # The same for one step of an expansion, which multiplies several.


def compute_weight(target: Floats | float, propensity: Floats) -> Floats:
    """The importance weight `target` / `propensity`, which stays finite."""
    return target / np.maximum(propensity, 1 / MAX_WEIGHT)


@dataclass(frozen=True, eq=False)
class LoggedFeedback:
    """A log, or a block of whole episodes and clusters, for one target policy. Arrays have the shape (rows,)."""

    reward: Floats
    weight: Floats | None  # Conditional on earlier rows. Optional for slates with a marginal or episode weight.
    kind: FeedbackKind = "one_step"
    predicted_reward: Floats | None = None  # q of the logged action
    expected_reward: Floats | None = None  # v
    step: Ints | None = None  # t. Rows are in order, and each 0 starts an episode.
    marginal_weight: Floats | None = None  # For this item in this position, whatever else is shown.
    episode_weight: Floats | None = None  # For the whole episode, on each of its rows. By default the product of w.
    cluster: Ints | None = None  # Ids from 0, which may be hashes.
    weight_bound: float = math.inf  # The largest weight that any episode could have had.
    unsupported_share: float = 0.0  # The mean of π over the actions that μ never takes.
    frequency: Floats | None = None  # The count (1 or more) of each distinct row. Excludes `step` and `cluster`.
    sample_weight: Floats | None = None  # s: positive, and constant within an episode. Its scale has no effect.

    def __post_init__(self) -> None:
        if self.frequency is not None and (self.step is not None or self.cluster is not None):
            raise ValueError("'frequency' cannot be combined with 'step' or 'cluster'.")

    @property
    def weightings(self) -> tuple[Weighting, ...]:
        """The weightings for which this log has the weights, from the weakest assumption to the strongest."""
        availability: dict[Weighting, bool] = {
            "whole": self.weight is not None or self.episode_weight is not None,
            "prefix": self.weight is not None,
            "marginal": self.marginal_weight is not None,
            "expansion": self.kind == "sequential" and self.weight is not None and self.step is not None,
        }
        return tuple(name for name, is_available in availability.items() if is_available)


@dataclass(frozen=True)
class EstimatorOptions:
    """The hyperparameters of the estimators, and the constraints on which one is recommended."""

    level: float = 0.95  # The confidence level.
    gamma: float = 1.0  # The discount factor per step.
    clip: float | None = None  # The three thresholds are tuned when None.
    switch: float | None = None
    shrink: float | None = None
    reward_range: tuple[float, float] | None = None  # Of one row. By default the observed range.
    is_range_observed: bool = False  # Whether `reward_range` is that of a larger log, and so no bound on the tails.
    weighting: Weighting | None = None  # Of the recommended estimate for slates. By default the first that is trusted.
    recommend_model: bool = True  # Whether the recommended estimate may use the reward model.
    always_model: bool = False  # Whether it must, so that all candidates share one estimator.


class EpisodeIndex:
    """Aggregates rows into steps, episodes and clusters. Without steps, every row is an episode.

    Attributes:
        count: The number of episodes, with their frequencies.
        population_size: The number of episodes that they stand for: Σ s, or `count` without sample weights.
        sample_weight: s, of shape (episodes,), or None.
        first: The first row of each episode.
        last: The last row of each episode.
    """

    def __init__(self, feedback: LoggedFeedback, gamma: float) -> None:
        self.step = step = feedback.step
        self.gamma = gamma
        self.count = row_count = len(feedback.reward)
        self.frequency = feedback.frequency
        self.first: Ints | slice = slice(None)
        self.last: Ints | slice = slice(None)
        if step is not None:
            self.first = first = np.flatnonzero(step == 0)
            self.last = np.append(first[1:], row_count) - 1
            self.count = len(first)
            self._discount = (gamma ** np.arange(step.max() + 1))[step]
        self._cluster_ids = feedback.cluster
        self._stored_count = self.count
        if self.frequency is not None:
            self.count = int(self.frequency.sum())
        self._row_sample_weight = feedback.sample_weight
        self.sample_weight = None if feedback.sample_weight is None else feedback.sample_weight[self.first]
        self.population_size = self.count if self.sample_weight is None else self.sum_values(self.sample_weight)

    def weight_episodes(self, per_episode: Floats) -> Floats:
        """s × `per_episode`, of shape (episodes,)."""
        return per_episode if self.sample_weight is None else per_episode * self.sample_weight

    def weight_rows(self, per_row: Floats) -> Floats:
        """s × `per_row`, of shape (rows,)."""
        return per_row if self._row_sample_weight is None else per_row * self._row_sample_weight

    def apply_frequency(self, values: Array) -> Array:
        """Multiply the last axis of `values` by the row frequencies, so that a sum counts every repeated row."""
        return values if self.frequency is None else values * self.frequency

    def sum_values(self, values: Array) -> float:
        """Σ values over all episodes or clusters, repeated rows included."""
        if self.frequency is None and values.dtype == bool:
            return float(np.count_nonzero(values))  # Several times as fast as sum().
        return float(self.apply_frequency(values).sum())

    def sum_products(self, first: Floats, second: Floats) -> float:
        """Σ first × second over all episodes or clusters, repeated rows included."""
        return float(self.apply_frequency(first) @ second)

    def sum_by_step(self, weight: Floats, values: Floats | None = None) -> Array:
        """Σ s × `weight` × `values` at each step, from shape (rows,) to (steps,)."""
        weight = self.weight_rows(weight)
        if self.step is None:
            return np.array([self.sum_values(weight) if values is None else self.sum_products(weight, values)])
        return np.bincount(self.step, weight if values is None else weight * values)

    def sum_by_final_step(self, weight: Floats) -> Array:
        """Σ s × `weight` at the last row of the episodes that end at each step, from shape (rows,) to (steps,)."""
        if self.step is None:
            return self.sum_by_step(weight)
        return np.bincount(self.step[self.last], self.weight_episodes(weight[self.last]))

    def broadcast_to_rows(self, per_step: Floats) -> Floats:
        """Each row's entry of `per_step`, from shape (steps,) to one that broadcasts to (rows,)."""
        return per_step if self.step is None else per_step[self.step]

    def sum_by_episode(self, values: Floats) -> Floats:
        """Σ_t `values`, from shape (rows,) to (episodes,)."""
        return values if self.step is None else np.add.reduceat(values, self.first)  # type: ignore[arg-type]

    def apply_discount(self, values: Floats) -> Floats:
        """γ^t `values`, of shape (rows,)."""
        return values if self.step is None else values * self._discount

    def sum_discounted(self, values: Floats) -> Floats:
        """Σ_t γ^t `values`, from shape (rows,) to (episodes,)."""
        return self.sum_by_episode(self.apply_discount(values))

    def sum_earlier_rows(self, values: Floats) -> Floats:
        """For each row, Σ `values` over the rows before it in its episode."""
        increments = np.append(0.0, values[:-1])
        # Subtracting each episode's total at its end keeps the running sum, and so its rounding error, small.
        increments[np.arange(len(values))[self.first][1:]] -= self.sum_by_episode(values)[:-1]
        sums: Floats = increments.cumsum()
        return sums - self.broadcast_episodes(sums[self.first])

    def sum_after_end(self, weight: Floats, per_step: Floats) -> Floats | float:
        """Each episode's last `weight` (rows,) × Σ `per_step` (steps,) over the steps after its end."""
        if self.step is None:
            return 0.0
        later_sums: Floats = np.append(np.cumsum(per_step[:0:-1])[::-1], 0.0)
        return weight[self.last] * later_sums[self.step[self.last]]

    def sum_by_cluster(self, per_episode: Floats) -> Array:
        """Σ `per_episode`, from shape (episodes,) to (clusters,)."""
        return per_episode if self._cluster_ids is None else np.bincount(self._cluster_codes, per_episode)

    @cached_property
    def _cluster_codes(self) -> Ints:
        assert self._cluster_ids is not None
        ids = self._cluster_ids[self.first]
        return ids if ids.max(initial=0) <= 2 * len(ids) else pd.factorize(ids)[0]

    @cached_property
    def episode_sizes(self) -> Floats:
        """Each stored episode's sample weight, or 1, whatever its frequency."""
        return np.ones(self._stored_count) if self.sample_weight is None else self.sample_weight

    @cached_property
    def cluster_sizes(self) -> Floats:
        return self.sum_by_cluster(self.episode_sizes)

    def compute_cumulative_product(self, weight: Floats) -> Floats:
        """Π_{s ≤ t} `weight` within each episode, capped at MAX_WEIGHT, by a parallel prefix scan."""
        product = np.minimum(weight, MAX_WEIGHT, dtype=float)
        offset = 1
        while self.step is not None and (in_episode := self.step[offset:] >= offset).any():
            product[offset:] *= np.where(in_episode, product[:-offset], 1.0)
            np.minimum(product, MAX_WEIGHT, out=product)
            offset *= 2
        return product

    def broadcast_episodes(self, per_episode: Floats) -> Floats:
        """Each row's entry of `per_episode`, from shape (episodes,) to (rows,)."""
        return per_episode if self.step is None else np.repeat(per_episode, self.step[self.last] + 1)

    def shift_to_next_row(self, values: Floats) -> Floats | float:
        """For each row, `values` at the next row, or 0 at the end of an episode."""
        return 0.0 if self.step is None else np.append(values[1:] * (self.step[1:] > 0), 0.0)


class WeightedRows:
    """The per-row terms that the estimators share, each computed once."""

    def __init__(self, feedback: LoggedFeedback, episodes: EpisodeIndex) -> None:
        self.feedback = feedback
        self.episodes = episodes
        self._weights: dict[Weighting, Floats] = {}

    def get_weight(self, weighting: Weighting) -> Floats:
        """Each row's importance weight under `weighting`, capped at MAX_WEIGHT."""
        if weighting not in self._weights:
            self._weights[weighting] = self._compute_weight(weighting)
        return self._weights[weighting]

    def get_outcome(self, uses_model: bool) -> Floats:
        """The reward or, if `uses_model`, the temporal-difference error r + γ v' − q, where v' is the next row's."""
        return self._td_errors if uses_model else self.feedback.reward

    @cached_property
    def direct_values(self) -> Floats:
        """The reward model's value of each episode: v at its first row."""
        assert self.feedback.expected_reward is not None
        return self.feedback.expected_reward[self.episodes.first]

    @cached_property
    def returns_to_go(self) -> Floats:
        """G: each row's Σ γ^t r from that row to the end of its episode, where t counts from the episode's start."""
        episodes = self.episodes
        reward = episodes.apply_discount(self.feedback.reward)
        return episodes.broadcast_episodes(episodes.sum_by_episode(reward)) - episodes.sum_earlier_rows(reward)

    @cached_property
    def expansion_terms(self) -> Floats:
        """c of `differences_in_q`, with the shape (EXPANSION_ORDERS, rows)."""
        assert self.feedback.weight is not None
        terms = [np.minimum(self.feedback.weight, _MAX_EXPANDED_WEIGHT) - 1.0]
        while len(terms) < EXPANSION_ORDERS:
            terms.append(terms[0] * self.episodes.sum_earlier_rows(terms[-1]))
        return np.array(terms)

    @cached_property
    def _td_errors(self) -> Floats:
        feedback = self.feedback
        assert feedback.predicted_reward is not None and feedback.expected_reward is not None
        return (
            feedback.reward
            - feedback.predicted_reward
            + self.episodes.gamma * self.episodes.shift_to_next_row(feedback.expected_reward)
        )

    def _compute_weight(self, weighting: Weighting) -> Floats:
        feedback = self.feedback
        if weighting == "whole" and feedback.episode_weight is None:
            return self.episodes.broadcast_episodes(self.get_weight("prefix")[self.episodes.last])
        if weighting == "expansion":
            increments: Floats = self.expansion_terms[0] + self.expansion_terms[1]
            return 1 + increments + self.episodes.sum_earlier_rows(increments)
        weight = {"prefix": feedback.weight, "whole": feedback.episode_weight, "marginal": feedback.marginal_weight}[
            weighting
        ]
        assert weight is not None
        if weighting == "prefix":
            return self.episodes.compute_cumulative_product(weight)
        return np.minimum(weight, MAX_WEIGHT)
