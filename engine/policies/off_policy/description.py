"""What a trained policy shows to whom, and what a trained scorer ranks by.

An action's audience is the conjunction of up to two conditions on the features, chosen greedily, in which the policy
shows that action most in excess of its overall share.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.policies.off_policy.linear import IndicatorTerm, Term

_MAX_AUDIENCES, _MAX_CONDITIONS, _MAX_FACTORS = 8, 2, 4
_MIN_SHARE = 0.05  # Of the contexts for an action, and of the total weight for a scorer's term.
_MIN_EXCESS = 0.08  # What a condition must add to the excess, as a share of the action's showings.
_THRESHOLD_QUANTILES = np.arange(1, 20) / 20


@dataclass(frozen=True)
class Condition:
    """A comparison of one feature with a label or a number."""

    column: str
    operator: Literal["=", "≠", "<", "≥"]
    value: str | float


@dataclass(frozen=True)
class Audience:
    """To whom a policy shows one action. Each share is the probability of showing it, over some contexts."""

    action: str
    share: float  # Over all contexts.
    conditions: list[Condition]  # Empty if no feature matters much.
    inside_share: float  # Where all of `conditions` hold.
    outside_share: float  # Elsewhere.


@dataclass(frozen=True)
class RankingFactor:
    """One term of a scorer."""

    column: str
    label: str | None  # None for a number.
    weight: float  # Its signed share of the variation of all terms' scores within a request.


@dataclass(frozen=True)
class PolicyDescription:
    """A policy's audiences, or a scorer's factors, with the largest first."""

    audiences: list[Audience] = field(default_factory=list)
    factors: list[RankingFactor] = field(default_factory=list)


class AudienceFinder:
    """Describes policies over `actions` on a sample of contexts, whose `design` has the intercept and then `terms`."""

    def __init__(self, design: Floats, terms: Sequence[Term], actions: Sequence[str]) -> None:
        splits = [
            (index, *split) for index, term in enumerate(terms, 1) for split in _list_conditions(term, design[:, index])
        ]
        self._actions, self._conditions = actions, [condition for _, condition, _ in splits]
        self._term_indices = np.array([index for index, _, _ in splits], int)
        self._masks = np.array([mask for _, _, mask in splits], np.float32).reshape(len(splits), len(design))

    def describe_policy(self, theta: Floats, exposure: Floats) -> PolicyDescription:
        """For the coefficients `theta`, under which each context sees each action with the probability `exposure`.

        `theta` has the shape (actions, 1 + terms), and `exposure` (contexts, actions).
        """
        usable = np.flatnonzero(theta.any(axis=0)[self._term_indices])
        masks, shares, audiences = self._masks[usable], exposure.mean(axis=0), []
        order = np.argsort(-shares, kind="stable")[:_MAX_AUDIENCES]
        for action in order[: max(np.count_nonzero(shares >= _MIN_SHARE), 1)].tolist():
            shown = exposure[:, action]
            indices, is_inside = _select_conditions(masks, shown)
            conditions = [self._conditions[index] for index in usable[indices].tolist()]
            inside, outside = (float(shown[mask].mean()) if mask.any() else 0.0 for mask in (is_inside, ~is_inside))
            audiences.append(Audience(self._actions[action], float(shares[action]), conditions, inside, outside))
        return PolicyDescription(audiences)


def _list_conditions(term: Term, values: Floats) -> Iterator[tuple[Condition, Bools]]:
    """Each condition on `term`, with the contexts in which it holds, from the term's encoded `values`."""
    if isinstance(term, IndicatorTerm):
        yield Condition(term.column, "=", term.label), values > 0
        yield Condition(term.column, "≠", term.label), values == 0
        return
    # Rounding to about a hundredth of the spread undoes the error of float32, and keeps a threshold short.
    numbers = np.round(term.mean + term.spread * values.astype(float), 2 - math.floor(math.log10(term.spread))) + 0.0
    if len(distinct := np.unique(numbers)) == 2:
        yield from ((Condition(term.column, "=", value), numbers == value) for value in distinct.tolist())
        return
    for threshold in np.unique(np.quantile(numbers, _THRESHOLD_QUANTILES, method="higher")).tolist():
        yield Condition(term.column, "≥", threshold), numbers >= threshold
        yield Condition(term.column, "<", threshold), numbers < threshold


def _select_conditions(masks: Floats, shown: Floats) -> tuple[list[int], Bools]:
    """The rows of `masks` that make the audience of an action with the probabilities `shown`, and its contexts."""
    excess = ((shown - shown.mean()) / (shown.sum() or 1)).astype(np.float32)
    indices: list[int] = []
    is_inside = np.ones(len(shown), bool)
    while len(masks) and len(indices) < _MAX_CONDITIONS:
        totals = masks @ (excess * is_inside)
        if totals.max() < excess[is_inside].sum() + _MIN_EXCESS:
            break
        indices.append(int(np.argmax(totals.round(5))))  # Of equivalent conditions, the first.
        is_inside &= masks[indices[-1]] > 0
    return indices, is_inside


def describe_scorer(terms: Sequence[Term], coefficients: Floats, spreads: Floats) -> PolicyDescription:
    """For `coefficients` on `terms`, whose standard deviations within a request are `spreads`."""
    weights = coefficients * spreads / (np.abs(coefficients) @ spreads or 1)
    order = np.argsort(-np.abs(weights), kind="stable")[:_MAX_FACTORS]
    factors = [
        RankingFactor(term.column, term.label if isinstance(term, IndicatorTerm) else None, float(weights[index]))
        for index in order.tolist()
        if abs(weights[index]) >= min(_MIN_SHARE, abs(weights[order[0]])) and (term := terms[index])
    ]
    return PolicyDescription(factors=factors)
