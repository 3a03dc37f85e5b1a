"""Scorers: rankers that sort a request's items by a linear function of their features, and so fit any catalog.

    score = Σ_j coefficients[j] × term j

Training regresses click / examination on the terms, each less its mean over the request's slots, with the examination
as the weight. That removes position bias, and all that a request's items share. `ItemScorer`'s fields are the file
format.
"""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, Final, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.core.storage import StoredModel, read_policy
from slatelab.engine.data import Source, open_log
from slatelab.engine.ope.ranking.requests import RankedRequests
from slatelab.engine.policies.off_policy.linear import (
    Coefficient,
    LinearPolicy,
    RowSketch,
    Term,
    create_design_builder,
    get_index,
    read_feature,
)
from slatelab.engine.policies.off_policy.training import format_features

_FORMAT: Final = "slatelab item scorer"
MAX_POLICY_BYTES = 50_000_000
_MIN_PENALTY = 1e-4  # Relative to a standardized term's variance. The largest is 1.


class ScorerHyperparameters(NamedTuple):
    """How one scorer is trained."""

    features: tuple[int, ...]  # The indices of those that it may use.
    penalty: float

    def format_recipe(self, feature_names: Sequence[str]) -> str:
        """The `recipe` field of a saved scorer, whose features index `feature_names`."""
        return f"Scorer; {format_features(self.features, feature_names)}; penalty {self.penalty:.2g}"


def draw_scorer_hyperparameters(
    count: int, features: Sequence[int], rng: np.random.Generator
) -> list[ScorerHyperparameters]:
    """Up to `count` points from `rng` with different subsets of `features`, of which the first has them all."""
    is_used = rng.random((5 * count, len(features))) < rng.uniform(0.5, 1, (5 * count, 1))
    subsets = [tuple(features), *(tuple(compress(features, each)) for each in is_used)]
    penalties = np.exp(rng.uniform(np.log(_MIN_PENALTY), 0, count)).tolist()
    penalties[0] = _MIN_PENALTY
    return list(map(ScorerHyperparameters, filter(None, dict.fromkeys(subsets)), penalties, strict=False))


def train_scorers(
    requests: RankedRequests,
    terms: Floats,
    term_features: Ints,
    examination: Floats,
    gain: Floats,
    hyperparameters: Sequence[ScorerHyperparameters],
) -> Floats:
    """The coefficients of each of `hyperparameters`, with the shape (scorers, terms).

    Args:
        requests: The training requests.
        terms: Of their slots, with the shape (slots, terms).
        term_features: The index of each term's feature, or −1 to leave it out.
        examination: Of each slot, under a click model.
        gain: Each slot's reward, negated if less is better.
        hyperparameters: One for each scorer.
    """
    weight, starts = examination * requests.slot_weight, requests.slot_bounds[:-1]
    means = np.add.reduceat(terms * weight[:, None], starts) / requests.sum_by_request(weight)[:, None]
    centered = terms - means.repeat(np.diff(requests.slot_bounds), axis=0)
    gram, moment = (centered.T * weight) @ centered / weight.sum(), (gain * requests.slot_weight) @ centered
    coefficients = np.zeros((len(hyperparameters), terms.shape[1]))
    for row, (features, penalty) in zip(coefficients, hyperparameters, strict=True):
        used = np.flatnonzero(np.isin(term_features, features))
        row[used] = np.linalg.solve(gram[np.ix_(used, used)] + penalty * np.eye(len(used)), moment[used])
        row /= np.abs(row).max() or 1  # Only the order of the scores matters.
    return coefficients


class ItemScorer(StoredModel):
    """A scorer that `screen` trained on a ranking log."""

    format: Literal["slatelab item scorer"]
    version: Literal[1]
    name: str
    recipe: str
    terms: list[Term]
    coefficients: list[Coefficient]
    screened_rows: RowSketch | None = None

    @property
    def parameter_count(self) -> int:
        return len(self.terms)

    @classmethod
    def from_coefficients(cls, name: str, recipe: str, terms: Sequence[Term], coefficients: Floats) -> Self:
        """From one of `coefficients` for each of `terms`, and the other fields. Terms with a zero are left out."""
        used = np.flatnonzero(coefficients)
        return cls(
            format=_FORMAT,
            version=1,
            name=name,
            recipe=recipe,
            terms=[terms[index] for index in used.tolist()],
            coefficients=coefficients[used].tolist(),
        )

    def score_items(self, items: Source) -> pd.Series[float]:
        """The score of each row of `items`. Show a request's items from the highest score down."""
        with open_log(items) as log:
            design = create_design_builder(log, self.terms)(partial(read_feature, log), log.row_count)
        return pd.Series(design[:, 1:] @ np.array(self.coefficients), get_index(items), name="score")

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if len(self.terms) != len(self.coefficients):
            raise ValueError("there should be a coefficient for each term")
        return self


type TrainedPolicy = LinearPolicy | ItemScorer


class _Header(StoredModel, extra="ignore"):
    format: str = ""


def load_trained_policy(saved: str | bytes | os.PathLike[str] | Mapping[str, Any], name: str = "This") -> TrainedPolicy:
    """The policy or scorer in `saved`: a file's path, its content, or that parsed. Errors start with `name`.

    Only a string or a path can make it read a file.
    """
    arguments = (saved, MAX_POLICY_BYTES, name, "a policy from a screen")
    is_scorer = read_policy(_Header, *arguments).format == _FORMAT
    return read_policy(ItemScorer, *arguments) if is_scorer else read_policy(LinearPolicy, *arguments)
