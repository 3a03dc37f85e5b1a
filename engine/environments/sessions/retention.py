"""Retention across days, and lifetime value.

Every user has a session on day 1. The final patience sets the probability of a session on the next day, and an inactive
user is reactivated with a fixed probability c. Users keep their segment, and sessions are independent. So with a
segment's mean session value v and mean return probability r, the active share and the value per user are exactly

    a₁ = 1,    a_{d+1} = r a_d + c (1 − a_d),    lifetime value = v Σ a_d

and one simulated session per user suffices. These are nonlinear in the means, so each user gets a jackknife
pseudo-value (Tukey 1958). Their mean has no first-order bias, and their variance gives the confidence interval.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.environments.sessions.dynamics import compute_return_probability
from slatelab.scenarios.slate import SlateScenario


class RetentionModel(NamedTuple):
    """The settings of `SlateScenario` that have these names."""

    days: int
    return_unhappy: float
    return_happy: float
    comeback: float

    @classmethod
    def from_scenario(cls, scenario: SlateScenario) -> Self:
        """The retention model of `scenario`."""
        return cls(scenario.days, scenario.return_unhappy, scenario.return_happy, scenario.comeback)

    def predict_return(self, end_patience: Floats) -> Floats:
        """The probability of a session on the next day, for each entry of `end_patience`."""
        return np.asarray(compute_return_probability(end_patience, self.return_unhappy, self.return_happy))

    def compute_expected_sessions(self, return_probability: Floats) -> tuple[Floats, Floats]:
        """Σ a_d and its derivative with respect to r, for each entry r of `return_probability`."""
        total, total_derivative, derivative = np.zeros((3, *return_probability.shape))
        for share in self._iterate_active_shares(return_probability):
            total, total_derivative = total + share, total_derivative + derivative
            derivative = derivative * (return_probability - self.comeback) + share
        return total, total_derivative

    def iterate_pseudo_values(
        self, value: Floats, return_probability: Floats, segment: Ints
    ) -> Iterator[tuple[Floats, Floats]]:
        """For each day, the pseudo-values of the active share and of the cumulative value.

        Args:
            value: (policies, users) the undiscounted value of each session. The results have this shape too.
            return_probability: (policies, users) after each session.
            segment: (users,) each user's segment index.
        """
        segment_size = np.bincount(segment)[segment]

        def compute_means(values: Floats) -> tuple[Floats, Floats]:
            full = np.array([compute_segment_means(row, segment) for row in values])
            return full, full + (full - values) / np.maximum(segment_size - 1, 1)

        def apply_jackknife(full: Floats, leave_one_out: Floats) -> Floats:
            return np.asarray(full + (segment_size - 1) * (full - leave_one_out))

        # "loo" is the leave-one-out mean over a user's segment.
        full_value, loo_value = compute_means(value)
        full_days, loo_days = np.zeros((2, *value.shape))
        for full, loo in zip(*map(self._iterate_active_shares, compute_means(return_probability)), strict=True):
            full_days += full
            loo_days += loo
            yield apply_jackknife(full, loo), apply_jackknife(full_value * full_days, loo_value * loo_days)

    def _iterate_active_shares(self, return_probability: Floats) -> Iterator[Floats]:
        """a_d for each day."""
        share = np.ones_like(return_probability)
        for _ in range(self.days):
            yield share
            share = share * (return_probability - self.comeback) + self.comeback


def compute_segment_means(values: Floats, segment: Ints) -> Floats:
    """For each user, the mean of `values` over the users with the same `segment` index. All shapes are (users,)."""
    return np.asarray(np.bincount(segment, values)[segment] / np.bincount(segment)[segment])
