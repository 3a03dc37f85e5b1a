"""Simulated ranking logs: a ranker that may explore, and users who follow a click model."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.ope.ranking.click_models import compute_examination
from slatelab.engine.ope.ranking.requests import RankedRequests

type ExplorationMethod = Literal["none", "epsilon_greedy", "adjacent_swaps", "softmax"]


class Exploration(NamedTuple):
    """How a ranker departs from sorting by its score.

    epsilon_greedy   the share `level` of requests shows a uniform draw of their items, in a uniform order
    adjacent_swaps   in the share `level` of requests, every other pair of shown neighbors swaps with probability 1/2
    softmax          every request draws each next item with odds exp(score / `level`)
    """

    method: ExplorationMethod = "none"
    level: float = 0.0


class RankingEnvironment(NamedTuple):
    """Requests with a logging policy's scores, and how users would click on them."""

    requests: RankedRequests
    relevance: Floats  # Of each row.
    theta: Floats  # Of each slot.
    satisfaction: float  # As in `ClickModel`. Above 0, users read from the top without skipping.

    def select_first(self, max_slots: int) -> RankingEnvironment:
        """The first requests, as in `RankedRequests.select_first` with `max_slots`."""
        requests = self.requests.select_first(max_slots)
        relevance, theta = self.relevance[: len(requests.step)], self.theta[: len(requests.slots)]
        return RankingEnvironment(requests, relevance, theta, self.satisfaction)

    def compute_value(self, chosen: Ints) -> float:
        """The expected clicks per request, with the rows `chosen` in the slots."""
        relevance = self.relevance[chosen]
        examination = compute_examination(self.requests, np.log(self.theta), relevance, self.satisfaction)
        return float(relevance @ examination) / (len(self.requests.slot_bounds) - 1)

    def draw_log(self, exploration: Exploration, rng: np.random.Generator) -> tuple[RankedRequests, float]:
        """The requests as logged under `exploration`, and the expected clicks per request of that logging policy."""
        requests, (method, level) = self.requests, exploration
        assert requests.logger_score is not None
        share = {"none": 0.0, "softmax": 1.0}.get(method, level)
        is_randomized = (rng.random(len(requests.row_bounds) - 1) < share)[requests.request]
        scores = np.where(is_randomized & (method == "epsilon_greedy"), 0.0, requests.logger_score)
        drawn = replace(requests, noise=rng.random(len(scores)))
        order = drawn.rank_items(scores, level * (method == "softmax"), requests.row_bounds)
        if method == "adjacent_swaps":
            upper = requests.slots[:-1][requests.step[requests.slots[1:]] > 0]
            parity = rng.integers(2, size=len(requests.row_bounds))[requests.request[upper]]
            upper = upper[is_randomized[upper] & (requests.step[upper] % 2 == parity) & (rng.random(len(upper)) < 0.5)]
            order[upper], order[upper + 1] = order[upper + 1], order[upper]
        reward = np.zeros(len(order))
        reward[requests.slots] = self._draw_clicks(self.relevance[order[requests.slots]], rng)
        log = replace(requests.select_rows(order), step=requests.step, position=requests.position)
        return replace(log, reward=reward, is_randomized=is_randomized), self.compute_value(order[requests.slots])

    def _draw_clicks(self, relevance: Floats, rng: np.random.Generator) -> Floats:
        requests, count = self.requests, len(relevance)
        if not self.satisfaction:
            return (rng.random(count) < self.theta * relevance).astype(float)
        depth = rng.random(len(requests.slot_bounds) - 1)[requests.request[requests.slots]]
        is_attracted = (depth < self.theta) & (rng.random(count) < relevance)
        is_satisfied = is_attracted & (rng.random(count) < self.satisfaction)
        return np.where(requests.sum_above(is_satisfied.astype(float)), 0.0, is_attracted)


def create_ranking_environment(
    logit: Floats, scores: Floats, slate_size: int, rng: np.random.Generator
) -> RankingEnvironment:
    """Requests whose users examine a position with the probability 1 / position^0.8. A row's context is its index.

    Args:
        logit: Of each item's relevance, with the shape (requests, items).
        scores: Of shape (requests × items, rankers). The first ranker is the logging policy.
        slate_size: The number of items shown.
        rng: Breaks ties.
    """
    (request_count, item_count), row_count = logit.shape, logit.size
    step = np.tile(np.arange(item_count), request_count)
    requests = RankedRequests(
        step=step,
        position=np.where(step < slate_size, step + 1.0, np.nan),
        reward=np.zeros(row_count),
        scores=scores[:, 1:],
        logger_score=scores[:, 0],
        features=np.empty((row_count, 0)),
        context=np.arange(row_count),
        cluster=np.arange(request_count).repeat(item_count),
        noise=rng.random(row_count),
        is_randomized=np.zeros(row_count, bool),
        sample_weight=np.ones(row_count),
    )
    return RankingEnvironment(requests, expit(logit.ravel()), requests.position[requests.slots] ** -0.8, 0.0)
