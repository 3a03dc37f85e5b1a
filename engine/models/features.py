"""The encoding of context features: as a design matrix for linear models and policies, and as bins for trees.

A feature is a column of floats: numbers, or for a categorical feature its label codes. NaN is an empty cell.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.data import FeatureMatrix

_MAX_TERMS = 250
_MAX_Z_SCORE = 4  # One outlier must not decide a prediction.
_MAX_LEVELS = 30  # Of a categorical feature, the most frequent.
_MIN_LEVEL_ROWS = 20  # For a label to get a term.
_QUANTILE_BINS = 64


class Standardization(NamedTuple):
    """One term: (value − mean) / scale, clipped to ±4, and 0 for an empty cell."""

    mean: float
    scale: float


class OneHot(NamedTuple):
    """One indicator term for each of `codes`. Without codes, the column has no term."""

    codes: tuple[int, ...] = ()


@dataclass(frozen=True)
class FeatureEncoder:
    """φ(x): an intercept, followed by the terms of each column. Columns are read one at a time, to bound memory."""

    encodings: Sequence[Standardization | OneHot]  # One for each column.

    @classmethod
    def fit(cls, columns: Iterable[Floats], is_categorical: Iterable[bool]) -> Self:
        """Fit to `columns`, each of shape (rows,), with one flag each in `is_categorical`. A constant gets no term."""
        flags = list(map(bool, is_categorical))
        max_levels = min(_MAX_LEVELS, (_MAX_TERMS - flags.count(False)) // max(flags.count(True), 1))
        pairs = zip(columns, flags, strict=True)
        return cls([_fit_one_hot(column, max_levels) if flag else _fit_numeric(column) for column, flag in pairs])

    @classmethod
    def from_matrix(cls, features: FeatureMatrix) -> Self:
        """`fit` to the columns of `features`."""
        return cls.fit(features.values.T, features.categorical)

    @property
    def term_counts(self) -> list[int]:
        """The number of terms of each column."""
        return [len(encoding.codes) if isinstance(encoding, OneHot) else 1 for encoding in self.encodings]

    def encode_columns(self, columns: Iterable[Floats], row_count: int, dtype: DTypeLike = np.float64) -> Floats:
        """The design matrix of `columns`, of shape (`row_count`, 1 + terms) and type `dtype`."""
        design = np.ones((row_count, 1 + sum(self.term_counts)), dtype)
        start = 1
        for column, encoding, count in zip(columns, self.encodings, self.term_counts, strict=True):
            if isinstance(encoding, OneHot):
                design[:, start : start + count] = column[:, None] == np.array(encoding.codes)
            else:
                z_scores = np.nan_to_num((column - encoding.mean) / encoding.scale)
                design[:, start] = z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
            start += count
        return design

    def encode_matrix(self, values: Floats) -> Floats:
        """The design matrix of `values`, which has the shape (rows, columns)."""
        return self.encode_columns(values.T, len(values))


def _fit_numeric(column: Floats) -> Standardization | OneHot:
    numbers = column[~np.isnan(column)]
    if len(numbers) and np.ptp(numbers) and (scale := float(numbers.std())):
        return Standardization(float(numbers.mean()), scale)
    return OneHot()


def _fit_one_hot(column: Floats, max_levels: int) -> OneHot:
    counts = np.bincount(column[~np.isnan(column)].astype(np.intp))
    most_frequent = np.argsort(-counts, kind="stable")[:max_levels].tolist()
    return OneHot(tuple(code for code in most_frequent if _MIN_LEVEL_ROWS <= counts[code] < len(column)))


def pool_rare_levels(ranks: Floats) -> Ints:
    """Categorical codes in order of frequency (`ranks`), with rare labels and empty cells as one level."""
    return np.fmin(ranks, _MAX_LEVELS).astype(np.intp)


class QuantileBinner:
    """Reduces each feature to a few bins, which boosted trees prepare much faster. Empty cells have their own bin."""

    def __init__(self, features: FeatureMatrix) -> None:
        self._is_categorical = features.categorical
        numbers = np.ma.masked_invalid(features.values[:, ~self._is_categorical])
        imputed = np.where(numbers.mask, numbers.mean(axis=0).filled(0), numbers.data)
        self._edges = np.quantile(imputed, np.arange(1, _QUANTILE_BINS) / _QUANTILE_BINS, axis=0)

    def assign_bins(self, values: Floats) -> Floats:
        """The bin of each cell of `values`, which has the shape (rows, columns)."""
        bins = np.empty(values.shape)
        bins[:, self._is_categorical] = pool_rare_levels(values[:, self._is_categorical])
        for index, edges in zip(np.flatnonzero(~self._is_categorical), self._edges.T, strict=True):
            bins[:, index] = np.where(np.isnan(values[:, index]), -1, np.searchsorted(edges, values[:, index]))
        return bins
