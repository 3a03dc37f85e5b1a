"""Cross-fitting: each row is predicted by a model that was fitted on the other folds."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.data import FeatureMatrix

FOLD_COUNT = 3
MAX_TRAINING_ROWS = 100_000
_CHUNK_ROWS = 2**14


class TrainingSample(NamedTuple):
    """The rows on which models are fitted. Each array has one entry per row of `features`."""

    features: FeatureMatrix
    action: Ints
    reward: Floats
    fold: Ints

    def exclude_fold(self, fold: int) -> TrainingSample:
        """The rows of all folds but `fold`."""
        rows = self.fold != fold
        features = self.features._replace(values=self.features.values[rows])
        return TrainingSample(features, self.action[rows], self.reward[rows], self.fold[rows])

    def select_features(self, is_kept: Bools) -> TrainingSample:
        """The same rows with only the features that `is_kept` marks."""
        values, categorical, names = self.features
        kept_names = [name for name, keep in zip(names, is_kept, strict=True) if keep]
        return self._replace(features=FeatureMatrix(values[:, is_kept], categorical[is_kept], kept_names))


def assign_folds(keys: Ints, seed: int) -> Ints:
    """A random fold for each of `keys`, such as row indices or clusters. It depends on that key and `seed` alone."""
    hashes = pd.util.hash_array(keys.astype(np.int64) ^ np.random.default_rng(seed).integers(2**63))
    return (hashes % FOLD_COUNT).astype(np.int8)


def assign_folds_by_content(sample: TrainingSample, seed: int) -> Ints:
    """Random folds for the rows of `sample` sorted by their values, so that their order in the log does not matter."""
    folds = np.empty(len(sample.reward), np.int8)
    values = np.nan_to_num(sample.features.values)
    content_key = values @ np.sqrt(np.arange(2, 2 + values.shape[1]))
    folds[np.lexsort((sample.action, sample.reward, content_key))] = assign_folds(np.arange(len(folds)), seed)
    return folds


def iterate_fold_chunks[Model](models: Sequence[Model], fold: Ints) -> Iterator[tuple[Model, Ints]]:
    """Each of `models` with the indices at which `fold` names it, in chunks that bound the design matrix's size."""
    for index, model in enumerate(models):
        rows = np.flatnonzero(fold == index)
        for start in range(0, len(rows), _CHUNK_ROWS):
            yield model, rows[start : start + _CHUNK_ROWS]


def limit_to_one_thread() -> AbstractContextManager[Any]:
    """Run scikit-learn on one thread. These fits are small, and on a busy machine its threads wait for seconds."""
    return cast(AbstractContextManager[Any], _find_openmp_libraries().limit(limits=1))


@cache
def _find_openmp_libraries() -> Any:
    import sklearn.ensemble  # noqa: F401  Its OpenMP library must be loaded to be found.

    return ThreadpoolController().select(user_api="openmp")
