"""The regressors of a click model: terms for an item's relevance, and for the examination of its position."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from slatelab.engine.arrays import Floats
from slatelab.engine.ope.ranking.requests import RankedRequests

_QUANTILE_COUNT = 128
_FREE_POSITIONS = 12  # Each has its own examination probability. Those below are interpolated between knots.
_KNOT_GROWTH = 1.3
_MIN_KNOT_CLICKS = 5
_MIN_SPREAD = 0.05


class NormalScores(NamedTuple):
    """Maps a score to the normal quantile of its rank, so that neither its scale nor its skew matters."""

    values: Floats
    quantiles: Floats

    @classmethod
    def fit(cls, scores: Floats) -> Self:
        """From a sample of `scores`. The knots are evenly spaced in the normal quantile."""
        ordered, count = np.sort(scores), len(scores)
        quantiles = ndtri((np.arange(count) + 0.5) / count)
        grid = np.linspace(quantiles[0], quantiles[-1], _QUANTILE_COUNT)
        values = np.unique(ordered[np.searchsorted(quantiles, grid).clip(max=count - 1)])
        ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
        return cls(values, ndtri(ranks / (2 * count)))

    def transform_scores(self, scores: Floats) -> Floats:
        """The normal quantile of each of `scores`."""
        return np.interp(scores, self.values, self.quantiles)


@dataclass(frozen=True, eq=False)
class Design:
    """Requests with their regressors."""

    requests: RankedRequests
    relevance_terms: Floats  # Shape (rows, terms). The first is the intercept.
    position_terms: Floats  # Shape (slots, knots − 1). All are 0 at the top position.
    log_rank: Floats  # Of each slot's position among the log's positions: 0 at the top.
    scores: Floats  # As normal scores, with the logging policy's first if it has any. Shape (rows, rankers).

    @cached_property
    def slot_terms(self) -> Floats:
        """The relevance terms of the shown items."""
        slots = self.requests.slots
        return self.relevance_terms if len(slots) == len(self.relevance_terms) else self.relevance_terms[slots]

    @property
    def logger_score(self) -> Floats | None:
        return None if self.requests.logger_score is None else self.scores[:, 0]


@dataclass(frozen=True, eq=False)
class DesignEncoder:
    """Builds a Design. No term depends on an item's id, so the size of the catalog does not matter."""

    score_maps: list[NormalScores]  # Of the logging policy if it has scores, and then of each target ranker.
    positions: Floats  # The distinct positions, in order.
    knots: Floats  # Some of them, starting with the first.

    @classmethod
    def fit(cls, requests: RankedRequests) -> Self:
        """From a sample of `requests`."""
        positions, index = np.unique(requests.position[requests.slots], return_inverse=True)
        clicks, knots = np.cumsum(np.bincount(index, requests.click)), [0]
        for rank in range(1, len(positions)):
            is_due = rank < _FREE_POSITIONS or rank >= _KNOT_GROWTH * knots[-1] or rank == len(positions) - 1
            if is_due and clicks[rank] - clicks[knots[-1]] >= _MIN_KNOT_CLICKS:
                knots.append(rank)
        score_maps = [NormalScores.fit(column) for column in _list_scores(requests)]
        return cls(score_maps, positions, positions[knots if len(knots) > 1 else [0, -1]])

    def encode_positions(self, positions: Floats) -> Floats:
        """The weight of each knot but the first in the linear interpolation at `positions`."""
        distinct, index = np.unique(positions, return_inverse=True)
        weights = [np.interp(distinct, self.knots, unit) for unit in np.eye(len(self.knots))[1:]]
        return np.column_stack(weights)[index]

    def encode_requests(self, requests: RankedRequests) -> Design:
        """Relevance gets the features, and of each score its value, its square and its standing within the request."""
        pairs = zip(self.score_maps, _list_scores(requests), strict=True)
        scores = np.column_stack([np.empty((len(requests.step), 0)), *(each.transform_scores(x) for each, x in pairs)])
        mean = requests.average_within_requests(scores)
        spread = np.sqrt(requests.average_within_requests(np.square(scores - mean)) + _MIN_SPREAD**2)
        consensus = scores.sum(axis=1) / max(scores.shape[1], 1)
        terms = [
            scores,
            (scores * scores - 1) / 2,
            consensus * consensus / 2,
            mean,
            (scores - mean) / spread,
            requests.features,
        ]
        positions = requests.position[requests.slots]
        return Design(
            requests,
            np.column_stack([np.ones(len(scores)), *terms]),
            self.encode_positions(positions),
            np.log1p(np.searchsorted(self.positions, positions)),
            scores,
        )


def _list_scores(requests: RankedRequests) -> list[Floats]:
    return [*([] if requests.logger_score is None else [requests.logger_score]), *requests.scores.T]
