"""What identifies position bias: pairs of slots whose items are equally relevant, whatever their positions.

    shuffles    neighbors in a request whose order was drawn uniformly
    near_ties   neighbors in a sorted request, extrapolated to a gap of 0 in the logging policy's score (a regression
                discontinuity)
    swaps       neighbors in a request that was randomized in any other way. Its gaps have both signs.
    repeats     one query and item in two requests (intervention harvesting: Fang et al. 2019)

A pair with the expected clicks μ₁ and μ₂ has the residual (μ₂ c₁ − μ₁ c₂) / N, whose mean is 0 at the true position
bias. It counts clicks, because odds would not average over relevance that the model cannot see. N is about μ₁ + μ₂, and
is symmetric in the two items, so that errors in their relevance cancel.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
from scipy import sparse

from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.ope.ranking.click_models import SlatePrediction
from slatelab.engine.ope.ranking.design import Design
from slatelab.engine.ope.ranking.requests import sum_by_bucket

type PairSource = Literal["shuffles", "swaps", "near_ties", "repeats"]
PAIR_SOURCES: tuple[PairSource, ...] = get_args(PairSource.__value__)

_BANDWIDTH_QUANTILE, _BANDWIDTH_FACTOR = 0.9, 1.5  # Of the gaps, in a log with the reference number of clicks.
_REFERENCE_CLICKS = 10_000
_NEAR_GAP_SHARE, _MIN_NEAR_SHARE = (
    0.2,
    0.02,
)  # Scores have near ties if so many gaps are below this share of the median.
_MAX_INVERSION_ERROR = 0.05  # In a shuffle, half of all neighbors are out of order.
_MIN_SHUFFLE_LENGTH = 3  # Two items out of order say nothing about why.


class Pairs(NamedTuple):
    """Pairs of slots. Arrays have one row per pair."""

    first: Ints
    second: Ints
    weight: Floats
    gaps: Floats  # Shape (pairs, terms): the items are equally relevant where these are 0.
    is_same_item: bool = False  # Otherwise the model allows for the difference in relevance that it can see.

    def compute_instruments(self, regressors: Floats, information: Floats) -> Floats:
        """The pairs' differences in `regressors` (slots, terms), net of the gaps and times the weight.

        `information` weights the pairs in the regression on the gaps.
        """
        differences: Floats = regressors[self.first] - regressors[self.second]
        weighted_gaps = self.gaps.T * (self.weight * information)
        differences -= self.gaps @ (np.linalg.pinv(weighted_gaps @ self.gaps) @ (weighted_gaps @ differences))
        differences *= self.weight[:, None]
        return differences

    def compute_moments(self, design: Design, slates: SlatePrediction) -> tuple[Floats, Floats]:
        """Each slot's share of Σ instrument × residual over the pairs, and minus that sum's derivative by its log μ.

        `slates` is a model's prediction for `design`, and both results have the shape (slots, position terms).
        """
        slots = np.column_stack([self.first, self.second])
        relevance, examination = slates.relevance[slots], slates.examination[slots]
        mean_relevance = (relevance[:, 0] + relevance[:, 1]) / 2
        clicks = examination * (mean_relevance[:, None] if self.is_same_item else relevance)
        normalizer = (examination[:, 0] + examination[:, 1]) * mean_relevance
        factors = clicks[:, ::-1] * design.requests.slot_weight[slots] / np.column_stack([normalizer, -normalizer])
        instruments = self.compute_instruments(design.position_terms, factors[:, 0] * clicks[:, 0])

        def distribute_instruments(shares: Floats) -> Floats:
            layout = (shares.ravel(), slots.ravel(), 2 * np.arange(len(slots) + 1))
            return np.asarray(sparse.csc_array(layout, (len(slates.relevance), len(slots))) @ instruments)

        scores = distribute_instruments(factors * (design.requests.click[slots] - clicks))
        return scores, distribute_instruments(factors * clicks)


class _Neighbors(NamedTuple):
    """Every slot with the one below it."""

    upper: Ints
    request: Ints
    gap: Floats  # In the logging policy's normal scores; 0 without those.
    is_declared: Bools  # Whether the log says that the request was randomized.
    is_unsorted: Bools  # Whether any gap of the request is negative.

    @classmethod
    def from_design(cls, design: Design) -> Self:
        requests = design.requests
        upper = np.flatnonzero(requests.step[requests.slots[1:]] > 0)
        rows, score = requests.slots[upper], design.logger_score
        request, gap = requests.request[rows], np.zeros(len(rows)) if score is None else score[rows] - score[rows + 1]
        return cls(upper, request, gap, requests.is_randomized[rows], np.bincount(request, gap < 0)[request] > 0)

    def look_shuffled(self, is_selected: Bools) -> bool:
        """Whether half of the selected neighbors with unequal scores are out of order."""
        gaps = self.gap[is_selected & (self.gap != 0)]
        return bool(len(gaps) and abs(np.mean(gaps < 0) - 0.5) < _MAX_INVERSION_ERROR + 1 / len(gaps) ** 0.5)


@dataclass(frozen=True)
class PairFinder:
    """Finds the pairs of any partition of a log."""

    sources: tuple[PairSource, ...]
    bandwidth: float  # The largest gap of a near tie.
    is_declared_shuffled: bool  # Whether the requests that the log marks as randomized are uniform shuffles.
    is_unsorted_shuffled: bool  # The same for the other requests that are out of order.
    unexplained_share: float  # Of the requests: those that are out of order for no known reason.

    @classmethod
    def fit(cls, design: Design, click_count: float) -> Self:
        """With every source, from the sample `design` of a log that has `click_count` clicks."""
        neighbors = _Neighbors.from_design(design)
        is_undeclared = neighbors.is_unsorted & ~neighbors.is_declared
        is_long = np.diff(design.requests.slot_bounds)[neighbors.request] >= _MIN_SHUFFLE_LENGTH
        is_unsorted_shuffled = neighbors.look_shuffled(is_undeclared & is_long)
        gaps = np.abs(neighbors.gap[neighbors.is_declared | ~neighbors.is_unsorted])
        median, scale = np.quantile(gaps[gaps > 0], (0.5, _BANDWIDTH_QUANTILE)).tolist() if gaps.any() else (0.0, 1.0)
        has_near_ties = np.count_nonzero(gaps < _NEAR_GAP_SHARE * median) > _MIN_NEAR_SHARE * len(gaps)
        unexplained_count = len(np.unique(neighbors.request[is_undeclared])) * (not is_unsorted_shuffled)
        return cls(
            tuple(source for source in PAIR_SOURCES if has_near_ties or source != "near_ties"),
            # The bias of the extrapolation must shrink with its standard error.
            _BANDWIDTH_FACTOR * scale * (_REFERENCE_CLICKS / max(click_count, _REFERENCE_CLICKS / 4)) ** 0.25,
            design.logger_score is None or neighbors.look_shuffled(neighbors.is_declared),
            is_unsorted_shuffled,
            unexplained_count / (len(design.requests.slot_bounds) - 1),
        )

    def select_sources(self, sources: Iterable[PairSource]) -> Self:
        """This finder for `sources` alone."""
        return replace(self, sources=tuple(sources))

    def find_pairs(self, design: Design) -> dict[PairSource, Pairs]:
        """The pairs of `design`, by source. A source without any is left out."""
        pairs: dict[PairSource, Pairs] = {}
        if set(self.sources) - {"repeats"}:
            neighbors = _Neighbors.from_design(design)
            is_undeclared = neighbors.is_unsorted & ~neighbors.is_declared
            is_shuffled = neighbors.is_declared & self.is_declared_shuffled | is_undeclared & self.is_unsorted_shuffled
            upper = neighbors.upper[is_shuffled]
            pairs["shuffles"] = Pairs(upper, upper + 1, np.ones(len(upper)), np.empty((len(upper), 0)))
            pairs["near_ties"] = self._select_near(neighbors, ~(neighbors.is_declared | is_undeclared))
            # Scores that are ranks have a gap of their own at each position.
            swaps = self._select_near(neighbors, neighbors.is_declared & ~is_shuffled)
            by_position = swaps.gaps[:, :1] * design.position_terms[swaps.second]
            pairs["swaps"] = swaps._replace(gaps=np.hstack([swaps.gaps, by_position]))
        if "repeats" in self.sources:
            pairs["repeats"] = _find_repeats(design)
        return {source: pairs[source] for source in self.sources if len(pairs[source].first)}

    def _select_near(self, neighbors: _Neighbors, is_eligible: Bools) -> Pairs:
        """With a triangular kernel. A gap also counts against its request's range, as queries differ in scale."""
        distance, request = np.abs(neighbors.gap), neighbors.request
        is_near = is_eligible & (distance < self.bandwidth)
        spread = np.bincount(request, distance)[request[is_near]]
        upper, gap = neighbors.upper[is_near], neighbors.gap[is_near]
        gaps = np.column_stack([gap, gap / np.maximum(spread, 1e-12)])
        return Pairs(upper, upper + 1, 1 - distance[is_near] / self.bandwidth, gaps)


def _find_repeats(design: Design) -> Pairs:
    """Each slot with the next one of its query and item, in a random order."""
    requests = design.requests
    context = requests.context[requests.slots]
    order = np.lexsort((requests.noise[requests.slots], context))
    first, second = order[:-1], order[1:]
    is_pair = (context[first] == context[second]) & (design.log_rank[first] != design.log_rank[second])
    count = np.count_nonzero(is_pair)
    return Pairs(first[is_pair], second[is_pair], np.ones(count), np.empty((count, 0)), is_same_item=True)


def measure_imbalance(
    design: Design, pairs: Pairs, values: Floats, importance: Floats | None = None
) -> tuple[Floats, Floats]:
    """How much each column of `values` falls per unit of log position within `pairs`, and the standard errors.

    For anything that was known before the ranking, that is 0 if the pairs are what they should be.

    Args:
        design: The requests of `pairs`.
        pairs: From one source.
        values: Of shape (slots, columns).
        importance: Each slot's weight, by default 1 over its position.
    """
    variance = np.exp(design.log_rank) if importance is None else 1 / importance
    information = 1 / (variance[pairs.first] + variance[pairs.second])
    factor = pairs.compute_instruments(design.log_rank[:, None], information)[:, 0] * information
    scale = factor @ (design.log_rank[pairs.second] - design.log_rank[pairs.first]) or np.inf
    halves = (values[pairs.first] - values[pairs.second]) * (factor / (2 * scale))[:, None]
    context = design.requests.context[design.requests.slots]
    sums = sum_by_bucket(context[pairs.first], halves) + sum_by_bucket(context[pairs.second], halves)
    # A pair's two halves mostly fall into different buckets, which would halve its variance.
    return np.sum(sums, axis=0), np.sqrt(2 * np.sum(np.square(sums), axis=0))
