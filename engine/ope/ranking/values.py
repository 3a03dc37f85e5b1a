"""The doubly robust value of target rankers, as sums over one partition of a log. In the notation of `click_models`:

    value = Σ_slots μ^π + Σ_slots w (c − μ)

μ^π are the clicks that the model predicts for the target's slates. The weights w make the value insensitive to errors
in the relevance of every item that the logging policy shows. Under the position-based model w is θ at the item's new
position over its exposure: θ at its logged position or, in a randomized log, the mean of that over the logging policy's
orders (policy-aware IPS: Oosterhuis and de Rijke 2020). Items without exposure are left to the model.

Another outcome y is modeled as a c + b e, so much per click and per examination, and its errors are weighted likewise.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.ope.accumulators import SumAccumulator
from slatelab.engine.ope.ranking.click_models import SlatePrediction
from slatelab.engine.ope.ranking.design import Design
from slatelab.engine.ope.ranking.fitting import RankingModel, index_exposures
from slatelab.engine.ope.ranking.moments import build_equations
from slatelab.engine.ope.ranking.requests import BUCKET_COUNT, sum_by_bucket, sum_by_group

CLICK_MODEL_DR = "click_model_dr"  # The name of this estimator.
_MIN_EXPOSURE = 0.005  # An item that is examined less often than this is left to the model, in part or in full.


class Outcome(NamedTuple):
    """The reward or a guardrail on the slots of a partition."""

    values: Floats
    rates: tuple[float, float]  # a and b, from `fit_outcome_rates`.


def fit_outcome_rates(model: RankingModel, design: Design, values: Floats) -> tuple[float, float]:
    """a and b for an outcome with these `values` on the slots of the sample `design`, by least squares."""
    regressors = np.column_stack([design.requests.click, model.click_model.predict_logged_slates(design).examination])
    scale = np.sqrt(design.requests.slot_weight)
    per_click, per_examination = np.linalg.lstsq(regressors * scale[:, None], values * scale)[0].tolist()
    return per_click, per_examination


def sum_values(
    model: RankingModel,
    design: Design,
    slates: Iterable[Ints],
    outcomes: Sequence[Outcome],
    groups: Ints | None = None,
    group_count: int = 1,
    refits_model: bool = True,
) -> SumAccumulator:
    """The sums from which `RankerComparison` estimates everything.

    Args:
        model: Fitted to a sample of the log.
        design: One partition.
        slates: For each target ranker, the result of `RankedRequests.rank_items`.
        outcomes: The reward, and then any guardrails.
        groups: Each request's segment, from 0 to `group_count` − 1. A request in the group −1 only informs the model.
        group_count: The same for all partitions.
        refits_model: Whether this partition informs the model's parameters, which takes most of the time.
    """
    request_groups = np.zeros(len(design.requests.slot_bounds) - 1, int) if groups is None else groups
    partition = _Partition(model, design, request_groups, group_count, refits_model)
    sums = partition.sum_equations() if refits_model else SumAccumulator()
    sums.totals["requests"] = partition.sum_by_cell(design.requests.step[design.requests.slots] == 0)
    sums.totals["curvature requests"] = refits_model * sums.totals["requests"].sum()
    sums.totals["logged"] = np.array([partition.sum_by_cell(outcome.values) for outcome in outcomes])
    for index, chosen in enumerate(slates):
        parts = zip(*partition.sum_target(chosen, outcomes), strict=True)
        names = ("value", "gradient", "unobserved", "curvature")
        sums.totals.update({(name, index): np.array(part) for name, part in zip(names, parts, strict=True)})
    return sums


@dataclass(frozen=True, eq=False)
class _Partition:
    model: RankingModel
    design: Design
    request_groups: Ints
    group_count: int
    has_hessian: bool

    @cached_property
    def _relevance(self) -> Floats:
        return self.model.click_model.predict_relevance(self.design)

    @cached_property
    def _logged(self) -> SlatePrediction:
        return self.model.click_model.predict_slates(self.design, self._relevance[self.design.requests.slots])

    @cached_property
    def _row_groups(self) -> tuple[Ints, Floats]:
        """Each row's group, and its sample weight or 0 if it is in none."""
        groups = self.request_groups[self.design.requests.request]
        return groups.clip(min=0), self.design.requests.sample_weight * (groups >= 0)

    @cached_property
    def _slot_groups(self) -> tuple[Ints, Floats, Ints]:
        """As `_row_groups`, and each slot's index among the groups × the buckets."""
        requests = self.design.requests
        groups, weight = self._row_groups[0][requests.slots], self._row_groups[1][requests.slots]
        return groups, weight, groups * BUCKET_COUNT + requests.cluster[requests.slots] % BUCKET_COUNT

    @cached_property
    def _exposure(self) -> tuple[Floats, Floats]:
        """Each row's share that the log cannot correct, and for each slot its θ over its exposure."""
        requests, table = self.design.requests, self.model.exposures
        if table is None:
            return np.isnan(requests.position).astype(float), np.ones(len(requests.slots))
        exposure = table[index_exposures(requests)]
        theta = np.exp(self.design.position_terms @ self.model.click_model.log_examination)
        return (1 - exposure / _MIN_EXPOSURE).clip(min=0), theta / exposure[requests.slots].clip(min=_MIN_EXPOSURE)

    def sum_by_cell(self, values: Floats) -> Floats:
        """Σ `values`, from shape (slots,) to (groups, buckets)."""
        _, weight, cells = self._slot_groups
        return np.bincount(cells, weight * values, self.group_count * BUCKET_COUNT).reshape(self.group_count, -1)

    def sum_equations(self) -> SumAccumulator:
        design, requests = self.design, self.design.requests
        pairs = self.model.pair_finder.find_pairs(design).values()
        *parts, jacobian = build_equations(self.model.click_model, design, self._logged, pairs)
        scores = np.hstack(parts)
        return SumAccumulator(
            {
                "jacobian": jacobian,
                "scores": sum_by_bucket(requests.cluster[requests.slots], scores),
                "context scores": sum_by_bucket(requests.context[requests.slots], scores),
                "score products": scores.T @ scores,
            }
        )

    def sum_target(self, chosen: Ints, outcomes: Sequence[Outcome]) -> Iterable[tuple[Floats, ...]]:
        """For each outcome: its value by group and bucket, gradient and unobserved part by group, and Hessian."""
        model, design, logged, requests = self.model.click_model, self.design, self._logged, self.design.requests
        slots, (unobserved, exposure_ratio), (groups, group_weight, _) = (
            requests.slots,
            self._exposure,
            self._slot_groups,
        )
        target = model.predict_slates(design, self._relevance[chosen])
        # The value's derivative by each row's relevance, and the examination that the target gives it.
        derivative, examination = np.zeros((2, len(requests.step)))
        derivative[chosen] = target_derivative = model.differentiate_value(requests, target, 1.0)
        examination[chosen] = target.examination
        inverse = 1 / logged.examination.clip(min=_MIN_EXPOSURE)
        click_weight = model.solve_weights(requests, logged.relevance, derivative[slots] * exposure_ratio, inverse)
        weight = examination[slots] * exposure_ratio * inverse
        derivative[slots] -= model.differentiate_value(requests, logged, click_weight)
        derivative *= self._relevance * (1 - self._relevance) * self._row_groups[1]
        beta_gradient = sum_by_group(self._row_groups[0], self.group_count, derivative, design.relevance_terms)
        by_satisfaction = target.clicks * model.differentiate_by_satisfaction(requests, target.relevance)
        by_satisfaction -= (
            click_weight * logged.clicks * model.differentiate_by_satisfaction(requests, logged.relevance)
        )
        click_gradient = np.column_stack(
            [beta_gradient, np.bincount(groups, group_weight * by_satisfaction, self.group_count)]
        )
        term_count = design.position_terms.shape[1]
        hessian = self._compute_hessian(chosen, target) if self.has_hessian else np.zeros((term_count, term_count))
        for values, (per_click, per_examination) in outcomes:
            errors = np.zeros(len(requests.step))
            errors[slots] = (values - per_click * logged.clicks - per_examination * logged.examination) * inverse
            errors[slots] *= exposure_ratio
            direct = target.examination * (per_click * target.relevance + per_examination + errors[chosen])
            # In a cascade, an error in one item's relevance also changes what the items below it get.
            indirect_weight = per_click * (click_weight - weight)
            by_log_theta = direct - weight * values - indirect_weight * logged.clicks
            tau_gradient = sum_by_group(groups, self.group_count, group_weight * by_log_theta, design.position_terms)
            modeled = per_click * target_derivative * target.relevance + per_examination * target.examination
            yield (
                self.sum_by_cell(direct + indirect_weight * (requests.click - logged.clicks)),
                np.hstack([tau_gradient, per_click * click_gradient]),
                np.bincount(groups, group_weight * modeled * unobserved[chosen], self.group_count),
                hessian * (requests.slot_weight @ values) / (requests.slot_weight @ logged.clicks),
            )

    def _compute_hessian(self, chosen: Ints, target: SlatePrediction) -> Floats:
        """By τ, approximately: an item's clicks scale with θ at its new slot over θ at its logged one, or the last."""
        requests, terms = self.design.requests, self.design.position_terms
        request = requests.request[chosen]
        logged_slot = np.minimum(
            requests.slot_bounds[request] + requests.step[chosen], requests.slot_bounds[request + 1] - 1
        )
        moves = (terms - terms[logged_slot]) * np.sqrt(self._slot_groups[1] * target.clicks)[:, None]
        return np.asarray(moves.T @ moves)
