"""The estimating equations of a click model, Σ z (c − μ) = 0 over the slots, and their solution by Newton's method.

For the relevance z is ∂ log μ / ∂β. For the position bias it comes from matched pairs. A weak prior keeps the equations
solvable where few clicks or pairs inform a parameter.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logit

from slatelab.engine.arrays import Floats
from slatelab.engine.ope.ranking.click_models import ClickModel, ClickModelName, SlatePrediction
from slatelab.engine.ope.ranking.design import Design
from slatelab.engine.ope.ranking.position_bias import Pairs

_POSITION_PRIOR_SCALE = 0.7  # The standard deviation of the log ratio of examination between two knots.
# Neighboring pairs share their slots, so their equations understate what they know, and a full weight would shrink τ.
_POSITION_PRIOR_WEIGHT = 0.15
_COEFFICIENT_PRIOR_SCALE = 1.0
_MAX_ITERATIONS = 30
_MAX_STEP, _TOLERANCE = 1.0, 0.04


class Equations(NamedTuple):
    """The estimating equations on some slots, at one model."""

    position_scores: Floats  # z (c − μ) for τ, times the sample weight. Shape (slots, position terms).
    relevance_scores: Floats  # The same for β.
    jacobian: Floats  # −∂ Σ z (c − μ) / ∂(τ, β, log s)


def build_equations(
    model: ClickModel, design: Design, slates: SlatePrediction, pairs: Collection[Pairs] | None
) -> Equations:
    """The equations of `model`, which predicts `slates` for `design`.

    If `pairs` is None, all slots inform the position bias, as in maximum likelihood. That gives the best fit, and a
    wrong position bias wherever a position says something about relevance that the scores do not.
    """
    terms, weight = design.position_terms, design.requests.slot_weight
    derivative, by_examination = model.differentiate_log_clicks(design, slates.relevance)
    by_satisfaction = model.differentiate_by_satisfaction(design.requests, slates.relevance)
    expected, residuals = (weight * slates.clicks)[:, None], (weight * (design.requests.click - slates.clicks))[:, None]

    def compute_jacobian(slopes: Floats, by_coefficients: Floats | None) -> Floats:
        block = (
            np.zeros((slopes.shape[1], derivative.shape[1])) if by_coefficients is None else slopes.T @ by_coefficients
        )
        return np.column_stack([slopes.T @ terms, block, by_satisfaction @ slopes])

    if pairs is None:
        scores, jacobian = terms * residuals, compute_jacobian(terms * expected, derivative)
    else:
        scores, jacobian = np.zeros(terms.shape), np.zeros((terms.shape[1], terms.shape[1] + derivative.shape[1] + 1))
    for each in pairs or ():
        pair_scores, slopes = each.compute_moments(design, slates)
        scores += pair_scores
        jacobian += compute_jacobian(slopes, by_examination if each.is_same_item else derivative)
    jacobian = np.vstack([jacobian, compute_jacobian(derivative * expected, derivative)])
    return Equations(scores, derivative * residuals, jacobian)


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal prior on (τ, β). Its mean gives position half of the fall in the click rate."""

    mean: Floats
    precision: Floats  # As weighted in the equations.
    score_covariance: Floats  # Of its term in the equations, under the prior.
    position_term_count: int

    @classmethod
    def from_design(cls, design: Design) -> Self:
        """For the sample `design`."""
        requests, terms = design.requests, design.position_terms
        terms = np.column_stack([1 - terms.sum(axis=1), terms]).T * requests.slot_weight
        unit = requests.slot_weight.mean()
        rates = (terms @ requests.click + unit / 2) / (terms.sum(axis=1) + unit)
        count, coefficient_count = len(rates) - 1, design.relevance_terms.shape[1]
        increments = (np.eye(count) - np.eye(count, k=-1)) / _POSITION_PRIOR_SCALE
        mean = np.concatenate([np.log(rates[1:] / rates[0]) / 2, [logit(rates[0])], np.zeros(coefficient_count - 1)])
        precision = block_diag(increments.T @ increments, np.eye(coefficient_count) / _COEFFICIENT_PRIOR_SCALE**2)
        weights = unit * np.repeat([_POSITION_PRIOR_WEIGHT, 1], [count, coefficient_count])
        return cls(mean, weights * precision, weights**2 * precision, count)

    def create_model(self, name: ClickModelName) -> ClickModel:
        """The model `name` at the mean."""
        return ClickModel(name, self.mean[: self.position_term_count], self.mean[self.position_term_count :])

    def compute_score(self, model: ClickModel) -> Floats:
        """The prior's term in the estimating equations of `model`."""
        parameters: Floats = np.concatenate([model.log_examination, model.coefficients])
        return self.precision @ (self.mean - parameters)


def solve_equations(model: ClickModel, design: Design, pairs: Collection[Pairs] | None, prior: Prior) -> ClickModel:
    """The root of `build_equations` for `design` and `pairs` under `prior`, starting from `model`."""
    ones = np.ones(len(design.position_terms))  # A product is several times as fast as a sum over rows.
    for _ in range(_MAX_ITERATIONS):
        slates = model.predict_logged_slates(design)
        equations = build_equations(model, design, slates, pairs)
        score = np.concatenate([ones @ each for each in equations[:2]]) + prior.compute_score(model)
        step = np.linalg.solve(equations.jacobian[:, :-1] + prior.precision, score)
        size, previous = float(np.abs(step).max()), model
        model = model.refit_satisfaction(design.requests, slates).add_step(step * _MAX_STEP / max(size, _MAX_STEP))
        if max(size, abs(model.satisfaction - previous.satisfaction)) < _TOLERANCE:
            break
    return model
