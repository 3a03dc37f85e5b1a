"""A trained policy as a saved file, and the scoring of new contexts with it.

    score(a) = intercepts[a] + Σ_j coefficients[a][j] × term j,    π(a) ∝ exp(score(a))

A slate is filled from the top, each position in proportion to π among the remaining items. The field names of the
models here are the file format.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from slatelab.engine.arrays import Floats
from slatelab.engine.core.storage import StoredModel
from slatelab.engine.data import FeatureMatrix, Log, Source, open_log
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.models.features import FeatureEncoder, OneHot, Standardization
from slatelab.engine.stats.plackett_luce import sample_slates, softmax

Coefficient = Annotated[float, Field(ge=-1e12, le=1e12)]


class NumericTerm(StoredModel):
    """(value − mean) / spread, clipped to ±4, and 0 for an empty cell."""

    column: str
    mean: float
    spread: Annotated[float, Field(gt=0)]


class IndicatorTerm(StoredModel):
    """1 where the cell holds `label`, and otherwise 0."""

    column: str
    label: str


Term = NumericTerm | IndicatorTerm


class RowSketch(StoredModel):
    """The smallest hashes of the rows of the log that a policy was trained and chosen on. Serving does not need it."""

    features: list[str]  # The columns that are hashed with the action.
    has_days: bool  # Whether the day is, too.
    hashes: Annotated[list[Annotated[int, Field(ge=0, lt=2**53)]], Field(min_length=1)]


# (a column, whether it holds labels) → its numbers or label codes on some rows, with NaN where empty
type FeatureReader = Callable[[str, bool], Floats]


def read_feature(log: Log, column: str, has_labels: bool, is_strict: bool = True) -> Floats:
    """A FeatureReader for the rows of `log`. `column` is read as label codes if it `has_labels`.

    Among numbers, text is an error if `is_strict`, and otherwise counts as empty.
    """
    if not has_labels:
        return log.read_numbers(column, needed=False) if is_strict else log.read_valid_numbers(column)
    codes = log.read_labels(column, needed=False).codes
    return np.where(codes < 0, np.nan, codes)


def to_feature_matrix(log: Log, column: str, values: Floats) -> FeatureMatrix:
    """The `values` of `column` from `read_feature` as `Log.read_features` gives them: labels by frequency."""
    has_labels = log.get_column_type(column) != "number"
    if has_labels:
        values = log.read_vocabulary(column).frequency_ranks[np.nan_to_num(values, nan=-1).astype(int)]
    return FeatureMatrix(values[:, None], np.array([has_labels]), [column])


def fit_terms(log: Log, columns: Sequence[str], read_values: FeatureReader) -> list[Term]:
    """Fit a FeatureEncoder to `columns` of `log` as `read_values` gives them, and return its stored terms."""
    is_categorical = [log.get_column_type(column) != "number" for column in columns]
    encoder = FeatureEncoder.fit(map(read_values, columns, is_categorical, strict=True), is_categorical)
    terms: list[Term] = []
    for column, encoding in zip(columns, encoder.encodings, strict=True):
        if isinstance(encoding, Standardization):
            terms.append(NumericTerm(column=column, mean=encoding.mean, spread=encoding.scale))
        elif encoding.codes:
            labels = log.read_vocabulary(column).names
            terms += [IndicatorTerm(column=column, label=labels[code]) for code in encoding.codes]
    return terms


def create_design_builder(log: Log, terms: Sequence[Term]) -> Callable[[FeatureReader, int], Floats]:
    """A function that encodes some rows of `log`, given their reader and their number, as the intercept and `terms`.

    Its result is float32, of the shape (rows, 1 + terms).
    """
    columns: list[str] = []
    encodings: list[Standardization | OneHot] = []
    for (name, is_numeric), group in groupby(terms, lambda term: (term.column, isinstance(term, NumericTerm))):
        column = log.get_column(name)
        if is_numeric:
            encodings += [Standardization(term.mean, term.spread) for term in group if isinstance(term, NumericTerm)]
        else:
            labels = (term.label for term in group if isinstance(term, IndicatorTerm))
            encodings.append(OneHot(tuple(find_label_indices(labels, log.read_vocabulary(column).names).tolist())))
        columns += [column] * (len(encodings) - len(columns))
    encoder, has_labels = FeatureEncoder(encodings), [isinstance(encoding, OneHot) for encoding in encodings]
    return lambda read_values, row_count: encoder.encode_columns(
        map(read_values, columns, has_labels, strict=True), row_count, np.float32
    )


class LinearPolicy(StoredModel):
    """A softmax policy that `screen` trained."""

    format: Literal["slatelab linear policy"]
    version: Literal[1]
    name: str
    recipe: str  # Its hyperparameters, from `Hyperparameters.format_recipe`.
    slate_size: Annotated[int, Field(ge=1)]
    actions: Annotated[list[str], Field(min_length=1)]
    terms: list[Term]
    intercepts: list[Coefficient]
    coefficients: list[list[Coefficient]]  # Shape (actions, terms).
    screened_rows: RowSketch | None = None

    @property
    def theta(self) -> Floats:
        """The intercepts and coefficients, of shape (actions, 1 + terms)."""
        return np.column_stack([self.intercepts, self.coefficients])

    @property
    def parameter_count(self) -> int:
        """Of those that its probabilities depend on: the same shift of all actions' scores changes nothing."""
        return (len(self.actions) - 1) * (1 + len(self.terms))

    @classmethod
    def from_coefficients(
        cls, name: str, recipe: str, actions: list[str], terms: list[Term], theta: Floats, slate_size: int
    ) -> Self:
        """From `theta` of shape (actions, 1 + terms) and the other fields. Terms with only zeros are left out."""
        used = np.flatnonzero(theta[:, 1:].any(axis=0))
        return cls(
            format="slatelab linear policy",
            version=1,
            name=name,
            recipe=recipe,
            slate_size=slate_size,
            actions=actions,
            terms=[terms[index] for index in used],
            intercepts=theta[:, 0].tolist(),
            coefficients=theta[:, 1 + used].tolist(),
        )

    def probabilities(self, contexts: Source) -> pd.DataFrame:
        """Each action's probability (in a slate, of coming first), with a row for each of `contexts`."""
        return pd.DataFrame(softmax(self._compute_scores(contexts)), get_index(contexts), self.actions)

    def choose(self, contexts: Source, seed: int | None = None) -> pd.DataFrame:
        """Actions drawn from the policy with `seed`, with a row for each of `contexts` and a column per position."""
        slates = sample_slates(self._compute_scores(contexts), self.slate_size, np.random.default_rng(seed))
        return pd.DataFrame(np.array(self.actions)[slates], get_index(contexts))

    def _compute_scores(self, contexts: Source) -> Floats:
        with open_log(contexts) as log:
            design = create_design_builder(log, self.terms)(partial(read_feature, log), log.row_count)
        return np.asarray(design @ self.theta.T)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if not len(self.actions) == len(self.intercepts) == len(self.coefficients):
            raise ValueError("there should be an intercept and a list of coefficients for each action")
        if any(len(row) != len(self.terms) for row in self.coefficients):
            raise ValueError("each action should have a coefficient for each term")
        if self.slate_size > len(self.actions):
            raise ValueError("a slate cannot hold more items than there are")
        return self


def get_index(contexts: Source) -> pd.Index[int] | None:
    """The index of `contexts` if it is a data frame, for a result with the same rows."""
    return contexts.index if isinstance(contexts, pd.DataFrame) else None
