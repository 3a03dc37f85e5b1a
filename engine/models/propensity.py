"""Estimated propensities for a log that lacks them: a cross-fitted classifier of the action on the context."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.models.cross_fitting import FOLD_COUNT, TrainingSample, iterate_fold_chunks, limit_to_one_thread
from slatelab.engine.models.features import FeatureEncoder, QuantileBinner
from slatelab.scenarios.errors import InputError

_MAX_ACTIONS = 200
_MAX_TREE_ACTIONS = 20  # Boosting grows a tree per action.
_MIN_TREE_ROWS = 1000

type _Classifier = Callable[[Floats, Ints], Floats]  # (feature values, action) → the action's probability


class PropensityModel:
    """Of action frequencies, logistic regression and boosted trees, the one with the best held-out likelihood."""

    def __init__(self, sample: TrainingSample, action_count: int, seed: int) -> None:
        if action_count > _MAX_ACTIONS:
            raise InputError(
                f"Probabilities can be estimated for {_MAX_ACTIONS} actions, and the log has {action_count:,}."
            )
        if len(np.unique(sample.fold)) < FOLD_COUNT:
            raise InputError(
                "The log has too few independent rows to estimate the logging policy's probabilities from."
            )
        with limit_to_one_thread():
            by_fold = [_fit_classifiers(sample.exclude_fold(fold), action_count, seed) for fold in range(FOLD_COUNT)]
        held_out = sample.features.values, sample.fold, sample.action
        # Only the kinds of classifier that every fold has are compared.
        self._classifiers = max(
            zip(*by_fold, strict=False), key=lambda classifiers: np.log(_cross_predict(classifiers, *held_out)).sum()
        )

    def predict(self, values: Floats, fold: Ints, action: Ints) -> Floats:
        """The probability of each row's `action`, from feature `values` of shape (rows, columns) and its `fold`."""
        return _cross_predict(self._classifiers, values, fold, action)


def _cross_predict(classifiers: Sequence[_Classifier], values: Floats, fold: Ints, action: Ints) -> Floats:
    propensity = np.empty(len(fold))
    for classifier, rows in iterate_fold_chunks(classifiers, fold):
        with limit_to_one_thread():
            propensity[rows] = classifier(values[rows], action[rows])
    return propensity


def _fit_classifiers(sample: TrainingSample, action_count: int, seed: int) -> list[_Classifier]:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    counts, row_count = np.bincount(sample.action, minlength=action_count), len(sample.action)
    frequencies = np.maximum(counts, 0.5) / row_count
    classifiers: list[_Classifier] = [lambda values, action: frequencies[action]]
    if not sample.features.names or np.count_nonzero(counts) < 2:
        return classifiers

    def fit_classifier(model: Any, transform: Callable[[Floats], Floats]) -> _Classifier:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Held-out rows test the fit.
            model.fit(transform(sample.features.values), sample.action)

        def predict_probability(values: Floats, action: Ints) -> Floats:
            probabilities = np.zeros((len(action), action_count))
            probabilities[:, model.classes_] = model.predict_proba(transform(values))
            return np.maximum(probabilities[np.arange(len(action)), action], 0.5 / row_count)

        return predict_probability

    classifiers.append(fit_classifier(LogisticRegression(), FeatureEncoder.from_matrix(sample.features).encode_matrix))
    if row_count >= _MIN_TREE_ROWS and action_count <= _MAX_TREE_ACTIONS and counts[counts > 0].min() > 1:
        trees = HistGradientBoostingClassifier(
            max_leaf_nodes=8,
            min_samples_leaf=50,
            l2_regularization=5,
            categorical_features=sample.features.categorical,
            early_stopping=True,
            n_iter_no_change=4,
            random_state=seed,
        )
        classifiers.append(fit_classifier(trees, QuantileBinner(sample.features).assign_bins))
    return classifiers
