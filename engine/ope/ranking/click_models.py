"""The position-based and cascade click models, as one formula. The item in slot k is clicked with the probability

    μ_k = e_k r_k,    e_k = θ_k Π_{l < k} (1 − s r_l),    r = σ(x β),    log θ = b τ,

for its relevance r, its relevance terms x and its position terms b. A click ends the visit with the probability s. At
s = 0 this is the position-based model. Above 0 it is the cascade model (Craswell et al. 2008),
in the form that lets users give up, and go on after a click (Chapelle and Zhang 2009).
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import expit

from slatelab.engine.arrays import Floats
from slatelab.engine.ope.ranking import kernels
from slatelab.engine.ope.ranking.design import Design
from slatelab.engine.ope.ranking.requests import RankedRequests

type ClickModelName = Literal["pbm", "cascade"]

_MAX_LOGIT = 7.0  # A relevance of 1 would leave the slots below it without any examination.
_MIN_PROBABILITY = 1e-4  # Bounds the loss of a click that a model rules out.


class SlatePrediction(NamedTuple):
    """What a click model predicts for each slot."""

    relevance: Floats
    examination: Floats

    @property
    def clicks(self) -> Floats:
        return self.relevance * self.examination


@dataclass(frozen=True, eq=False)
class ClickModel:
    """The parameters of the module's formula."""

    name: ClickModelName
    log_examination: Floats  # τ
    coefficients: Floats  # β
    satisfaction: float = 0.0  # s

    def add_step(self, step: Floats) -> Self:
        """This model with `step` added to τ and then β."""
        tau, beta = np.split(step, [len(self.log_examination)])
        return replace(self, log_examination=self.log_examination + tau, coefficients=self.coefficients + beta)

    def predict_relevance(self, design: Design) -> Floats:
        """r for each row of `design`."""
        relevance: Floats = expit(np.clip(design.relevance_terms @ self.coefficients, -30, _MAX_LOGIT))
        return relevance

    def predict_slates(self, design: Design, relevance: Floats) -> SlatePrediction:
        """For the slots of `design`, filled with items of this `relevance`, which has the shape (slots,)."""
        log_theta = design.position_terms @ self.log_examination
        return SlatePrediction(relevance, compute_examination(design.requests, log_theta, relevance, self.satisfaction))

    def predict_logged_slates(self, design: Design) -> SlatePrediction:
        """`predict_slates` for the items that `design` shows."""
        return self.predict_slates(design, self.predict_relevance(design)[design.requests.slots])

    def differentiate_log_clicks(self, design: Design, relevance: Floats) -> tuple[Floats, Floats | None]:
        """∂ log μ / ∂β of the logged slates, whose items have this `relevance`, and in a cascade ∂ log e / ∂β.

        Both have the shape (slots, relevance terms).
        """
        derivative = design.slot_terms * (1 - relevance)[:, None]
        if not self.satisfaction:
            return derivative, None
        by_examination = design.requests.sum_above(
            derivative * -(relevance * self._compute_stop_rate(relevance))[:, None]
        )
        derivative += by_examination
        return derivative, by_examination

    def differentiate_by_satisfaction(self, requests: RankedRequests, relevance: Floats) -> Floats:
        """∂ log μ / ∂ log s for slots of `requests` whose items have this `relevance`."""
        return -requests.sum_above(relevance * self._compute_stop_rate(relevance))

    def differentiate_value(self, requests: RankedRequests, slates: SlatePrediction, weights: Floats | float) -> Floats:
        """∂ Σ `weights` × μ / ∂r for each slot of `slates`. A more relevant item takes clicks from those below."""
        derivative: Floats = weights * slates.examination
        if not self.satisfaction:
            return derivative
        values = derivative * slates.relevance
        totals = np.repeat(requests.sum_by_request(values), np.diff(requests.slot_bounds))
        return derivative - self._compute_stop_rate(slates.relevance) * (totals - requests.sum_above(values) - values)

    def solve_weights(
        self, requests: RankedRequests, relevance: Floats, derivative: Floats, inverse_examination: Floats
    ) -> Floats:
        """The weights for which `differentiate_value` gives `derivative`, on slots of this `relevance`.

        `inverse_examination` is 1 / e, or less where that is too large.
        """
        if not self.satisfaction:
            return derivative * inverse_examination
        stop_rate = self._compute_stop_rate(relevance)
        return kernels.solve_triangular(derivative, relevance, stop_rate, requests.slot_bounds) * inverse_examination

    def refit_satisfaction(self, requests: RankedRequests, slates: SlatePrediction) -> Self:
        """With the s at which `slates` predict as many pairs of clicks within a request as `requests` have."""
        if self.name == "pbm":
            return self
        rates = slates.relevance / (1 - self.satisfaction * slates.relevance)
        observed = requests.slot_weight @ (requests.click * requests.sum_above(requests.click))
        expected = requests.slot_weight @ (slates.clicks * requests.sum_above(rates))
        return replace(self, satisfaction=max(1 - float(observed / (expected or 1)), 0.0))

    def compute_log_likelihood(self, design: Design, dispersion: float) -> Floats:
        """The log-probability of the clicks of each request in `design`.

        Under the position-based model, requests differ in their click rate by a gamma factor with the variance
        `dispersion`. Otherwise users who click a lot would pass for a cascade, in which clicks also come together.
        """
        requests, slates = design.requests, self.predict_logged_slates(design)
        if self.name == "pbm":
            observed, expected = requests.sum_above(requests.click), requests.sum_above(slates.clicks)
            probability: Floats = slates.clicks * (1 + dispersion * observed) / (1 + dispersion * expected)
        else:
            theta = np.exp(design.position_terms @ self.log_examination)
            probability = kernels.filter_cascade(
                slates.relevance, theta, requests.click, self.satisfaction, requests.slot_bounds
            )
        probability = probability.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        return requests.sum_by_request(np.log(np.where(requests.click, probability, 1 - probability)))

    def _compute_stop_rate(self, relevance: Floats) -> Floats:
        """−∂ log(1 − s r) / ∂r."""
        return self.satisfaction / (1 - self.satisfaction * relevance)


def compute_examination(requests: RankedRequests, log_theta: Floats, relevance: Floats, satisfaction: float) -> Floats:
    """e for the slots of `requests`, from their `log_theta`, their items' `relevance` and the `satisfaction` s."""
    return np.exp(log_theta + requests.sum_above(np.log1p(-satisfaction * relevance)) if satisfaction else log_theta)


def estimate_dispersion(requests: RankedRequests, clicks: Floats) -> float:
    """The `dispersion` of `ClickModel.compute_log_likelihood`, for `requests` whose slots expect these `clicks`."""
    observed, expected = (requests.slot_weight @ (each * requests.sum_above(each)) for each in (requests.click, clicks))
    return max(float(observed / (expected or 1)) - 1, 0.0)
