"""The log that policies are trained on: its holdout split, its reward model, and a trained policy's weights on it.

A row has a context x, the action a that the logging policy μ took with probability μ(a | x), and a reward r. An episode
is a single row, a slate or a session, and a cluster is the user whom it belongs to.

A row's advantage g is its reward (in a session, the return from that step on) minus the mean of that at its step. The
model q(x, a) of the advantage is a ridge regression for each action. It never sees a held-out row, so it carries no
information about those into a policy, and its errors on them are out of sample.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np

from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.models.ridge import cross_fit_coefficients
from slatelab.engine.ope.feedback import EpisodeIndex, FeedbackKind, LoggedFeedback
from slatelab.engine.stats.plackett_luce import EMPTY_SLOT, softmax

_CHUNK_CELLS = 2**18  # Rows × actions at a time.


@dataclass(frozen=True, eq=False)
class TrainingLog:
    """A log with encoded contexts. The arrays from `context` on have the shape (rows,)."""

    design: Floats  # Float32 of shape (contexts, terms). The first term is 1.
    feature_of_term: Ints  # The index of the feature that each term encodes, and −1 for the first.
    action_count: int
    context: Ints  # Indices into `design`. Rows may share a context.
    action: Ints
    reward: Floats
    propensity: Floats  # In a slate, given the items above.
    kind: FeedbackKind = "one_step"
    step: Ints | None = None  # Rows are in order, and each 0 starts an episode.
    cluster: Ints | None = None
    gamma: float = 1.0
    guardrails: Mapping[str, Floats] = field(default_factory=dict)
    sample_weight: Floats | None = field(default=None, kw_only=True)  # As in LoggedFeedback.

    @property
    def row_count(self) -> int:
        return len(self.reward)

    def select_rows(self, is_selected: Bools) -> Self:
        """The rows that `is_selected` marks, which must be whole episodes."""
        rows = np.flatnonzero(is_selected)
        names = ("context", "action", "reward", "propensity", "step", "cluster", "sample_weight")
        columns = {name: column[rows] for name in names if (column := getattr(self, name)) is not None}
        return replace(self, **columns, guardrails={name: values[rows] for name, values in self.guardrails.items()})

    def build_feedback(self, weight: Floats | None) -> LoggedFeedback:
        """The feedback of a policy with the importance `weight` on each row."""
        return LoggedFeedback(
            self.reward, weight, self.kind, step=self.step, cluster=self.cluster, sample_weight=self.sample_weight
        )

    @cached_property
    def episode_index(self) -> EpisodeIndex:
        return EpisodeIndex(self.build_feedback(None), self.gamma)

    @cached_property
    def relative_sample_weight(self) -> Floats | None:
        """`sample_weight` scaled to average 1, so that penalties do not depend on its scale."""
        return None if self.sample_weight is None else self.sample_weight / self.sample_weight.mean()

    @cached_property
    def reward_to_go(self) -> Floats:
        """Σ_{s ≥ t} γ^(s − t) r_s within each episode, by a scan that doubles its stride."""
        total, stride = self.reward.copy(), 1
        while self.step is not None and (is_same_episode := self.step[stride:] >= stride).any():
            total[:-stride] += self.gamma**stride * is_same_episode * total[stride:]
            stride *= 2
        return total

    def average_by_step(self, values: Floats) -> Floats:
        """The mean of `values`, of shape (rows,), at each step, weighted by `sample_weight`."""
        return self.episode_index.sum_by_step(values) / self.episode_index.sum_by_step(np.ones(self.row_count))

    def compute_advantages(self) -> Floats:
        """g, of shape (rows,)."""
        returns = self.reward_to_go if self.kind == "sequential" else self.reward
        return returns - self.episode_index.broadcast_to_rows(self.average_by_step(returns))

    def get_items_above(self, rows: Ints) -> Ints:
        """The items above each of `rows` in its slate, of shape (positions, rows) and padded with EMPTY_SLOT."""
        assert self.step is not None
        distance = np.arange(1, self.step[rows].max() + 1)[:, None]
        return np.where(distance <= self.step[rows], self.action[rows - distance], EMPTY_SLOT)


def draw_holdout(
    row_count: int, step: Ints | None, cluster: Ints | None, share: float, rng: np.random.Generator
) -> Bools:
    """A mask of the rows in a random `share` of the clusters, or without `cluster` of the episodes that `step` starts.

    Given two or more of them, each side of the split gets at least one.
    """
    episode = np.arange(row_count) if step is None else np.cumsum(step == 0) - 1
    group = episode if cluster is None else np.unique(cluster, return_inverse=True)[1]
    group_count = int(group.max()) + 1
    is_held_out: Bools = rng.permutation(group_count) < min(max(round(share * group_count), 1), group_count - 1)
    return is_held_out[group]


class AdvantageModel(NamedTuple):
    """q(x, a), and the baseline that turns it into a prediction of the reward from a row on."""

    slopes: Floats  # Shape (folds, actions, terms). Training row i was left out of fold i mod folds.
    baseline: Floats  # The mean reward from each step on, of shape (steps,).


def fit_advantage_model(log: TrainingLog) -> AdvantageModel:
    """Cross-fit the model on all rows of `log`."""
    slopes = cross_fit_coefficients(
        log.design, log.context, log.action, log.compute_advantages(), log.action_count, log.relative_sample_weight
    )
    return AdvantageModel(np.ascontiguousarray(slopes.transpose(0, 2, 1)), log.average_by_step(log.reward_to_go))


class _Chunk(NamedTuple):
    """Consecutive rows, reduced to their distinct states: a context, and in a slate the items above."""

    rows: slice
    terms: Floats  # Shape (terms, states).
    items_above: Ints | None  # In a slate, the items that are no longer available.
    state: Ints  # Of each row.
    cell: Ints  # Each row's flat index into an array of shape (actions, states).


class FeedbackBuilder:
    """Computes the weights and predictions of many policies on one log. What they share is computed once."""

    def __init__(self, log: TrainingLog, model: AdvantageModel) -> None:
        self._log = log
        self._slopes = model.slopes.mean(axis=0)
        self._baseline = model.baseline if log.step is None else model.baseline.take(log.step, mode="clip")
        self._chunks = _build_chunks(log)
        predicted = [(self._slopes @ chunk.terms).take(chunk.cell) for chunk in self._chunks]
        self._predicted = np.concatenate(predicted) + self._baseline
        self._min_propensity = float(log.propensity.min())

    def build_feedback(self, theta: Floats) -> LoggedFeedback:
        """The feedback of the softmax policy with the coefficients `theta`, of shape (actions, terms)."""
        log = self._log
        logged, expected, max_probability = np.empty(log.row_count), np.empty(log.row_count), 0.0
        for chunk in self._chunks:
            probabilities = _compute_probabilities(theta, chunk)
            logged[chunk.rows] = probabilities.take(chunk.cell)
            expected[chunk.rows] = np.einsum("ac,ac->c", probabilities, self._slopes @ chunk.terms).take(chunk.state)
            max_probability = max(max_probability, float(probabilities.max()))
        return replace(
            log.build_feedback(logged / log.propensity),
            predicted_reward=self._predicted,
            expected_reward=expected + self._baseline,
            weight_bound=max_probability / self._min_propensity if log.step is None else np.inf,
        )


def compute_policy_weights(log: TrainingLog, theta: Floats) -> Floats:
    """The importance weight of each row of `log` for the softmax policy with the coefficients `theta`."""
    logged = [_compute_probabilities(theta, chunk).take(chunk.cell) for chunk in _build_chunks(log)]
    return cast(Floats, np.concatenate(logged) / log.propensity)


def _build_chunks(log: TrainingLog) -> list[_Chunk]:
    size = max(_CHUNK_CELLS // log.action_count, 1)
    return [_build_chunk(log, slice(start, start + size)) for start in range(0, log.row_count, size)]


def _build_chunk(log: TrainingLog, rows: slice) -> _Chunk:
    contexts, items_above = log.context[rows], None
    if log.kind == "slate":
        state = np.arange(len(contexts))
        items_above = log.get_items_above(rows.start + state)
    else:
        contexts, state = np.unique(contexts, return_inverse=True)
    cell = log.action[rows].astype(np.intp) * len(contexts) + state
    return _Chunk(rows, np.ascontiguousarray(log.design[contexts].T), items_above, state, cell)


def _compute_probabilities(theta: Floats, chunk: _Chunk) -> Floats:
    """π, of shape (actions, states). In a slate it is over the remaining items."""
    scores = np.matmul(theta, chunk.terms, dtype=np.float64)
    if chunk.items_above is not None:
        position, state = np.nonzero(chunk.items_above != EMPTY_SLOT)
        scores[chunk.items_above[position, state], state] = -np.inf
    return cast(Floats, softmax(scores[None])[0])
