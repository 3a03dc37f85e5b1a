"""Checking a log's features for leakage, and fitting the reward and propensity models that it does not bring."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.analyses.decisions.targets import RewardPredictor, read_actions
from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.core.diagnostics import create_note, create_warning
from slatelab.engine.data import PROPENSITY, FeatureMatrix, Log
from slatelab.engine.data.partitions import Partition, concatenate_partitions, select_rows
from slatelab.engine.models.cross_fitting import (
    FOLD_COUNT,
    MAX_TRAINING_ROWS,
    TrainingSample,
    assign_folds,
    assign_folds_by_content,
)
from slatelab.engine.models.features import FeatureEncoder
from slatelab.engine.models.fitted_q import cross_fit_q_values
from slatelab.engine.models.leakage import LeakageCheck
from slatelab.engine.models.propensity import PropensityModel
from slatelab.engine.models.reward import (
    ActionMeanModel,
    ActionProbabilities,
    CrossFittedRewardModel,
    RewardPredictions,
)
from slatelab.engine.ope.feedback import compute_weight
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.evaluate import DecisionLogSettings

_FITTING_LABEL = "Fitting models"
_MIN_REWARDED_ROWS = 50  # With fewer, nothing can be learned from features.
_MIN_TRAINING_ROWS = 20
_CHUNK_CELLS = 2**22
_POLICY_CELLS = 2**23  # Rows × the actions and terms of saved policies.
_MAX_FITTED_Q_CELLS = 1_000_000  # Rows, and steps × actions.
_MAX_FITTED_Q_STEPS = 200
_MAX_FITTED_Q_WORK = 10**8  # Cells × terms².


@dataclass(frozen=True)
class RewardModelInfo:
    """Which reward model the estimates use."""

    kind: Literal["none", "logged", "action_means", "cross_fitted", "fitted_q", "log_too_large"] = "none"
    features: list[str] = field(default_factory=list)
    has_undeclared_features: bool = False  # If so, the recommended estimate does not use it.
    has_too_many_features: bool = False  # If so, it was fitted without any.


def get_chunk_rows(log: Log, schema: LogSchema) -> int:
    """How many rows of `log` to read at a time, whatever its number of columns and the saved policies of `schema`."""
    policy_width = 1 + sum(sum(each.theta.shape) for each in schema.saved_policies.values())
    row_count = max(2**16 if log.is_long else 2**10, _CHUNK_CELLS // max(len(log.columns), 1))
    return min(2**20, row_count, max(_POLICY_CELLS // policy_width, 2**10))


def select_features(
    log: Log,
    schema: LogSchema,
    features: Iterable[FeatureMatrix],
    rows: Partition,
    weights: Sequence[Floats],
    purpose: Literal["reward_model", "training"],
    known_leaks: Sequence[str] = (),
) -> list[str]:
    """The features of `schema` that pass the leakage check. The others are listed in `log.diagnostics`.

    Args:
        features: Their values on `rows`.
        rows: A sample of the log.
        weights: The importance weights of any policies on `rows`.
        purpose: What the features are for.
        known_leaks: Columns that need no check to be left out.
    """
    inverse = compute_weight(1, rows["propensity"]) if "propensity" in rows else None
    check = LeakageCheck(
        rows["action"], rows["reward"], inverse, weights, rows.get("cluster"), rows.get("sample_weight")
    )
    leaking = [*known_leaks, *check.list_leaking_columns(features, schema.are_features_declared)]
    if leaking and schema.are_features_declared:
        log.diagnostics.append(create_warning("decisions.leaking_features", columns=leaking))
    elif leaking and purpose == "training":
        log.diagnostics.append(create_note("decisions.omitted_features", columns=leaking))
    return [column for column in schema.features if column not in leaking]


class OneStepModelFitter:
    """Fits the models of the one-step `log`, on a random sample of its rows if it is long. `seed` splits them."""

    def __init__(self, log: Log, schema: LogSchema, seed: int) -> None:
        self._log, self._schema, self._seed = log, schema, seed
        has_position = not schema.are_features_declared and "position" in log.roles
        self._position = [log.roles["position"]] if has_position else []
        self._features = [*schema.features, *self._position]

    def fit_propensity_model(self) -> Callable[[Log], Floats]:
        """A function from some rows of the log to their propensities, estimated from the features and the time."""
        sample, _, days = self._training_data
        time, (values, categorical, names) = self._schema.time, sample.features
        if time:
            features = FeatureMatrix(
                np.column_stack([values, days]), np.append(categorical, False), [*names, time.column]
            )
            sample = sample._replace(features=features)
        elif not names:
            raise InputError(
                "Setting 'estimate_propensities' needs what the logging policy knew when it chose, and the log has no "
                "features and no time. Without them, differences between users would be credited to the actions."
            )
        model = PropensityModel(sample, self._schema.targets.logged_action_count, self._seed)

        def predict_propensities(rows: Log) -> Floats:
            values, fold, action = self._read_inputs(rows)
            return model.predict(np.column_stack([values, time.read_days(rows)]) if time else values, fold, action)

        return predict_propensities

    def fit_reward_model(self) -> tuple[RewardPredictor, RewardModelInfo]:
        """A cross-fitted model if there are features and enough rows, and otherwise each action's mean reward."""
        schema, action_count = self._schema, len(self._schema.targets.action_names)
        counts, totals, rewarded = sum(
            self._log.map_chunks(self._sum_by_action, label=_FITTING_LABEL), np.zeros((3, action_count))
        )
        if self._features and rewarded.sum() >= _MIN_REWARDED_ROWS:
            sample = self._training_data[0]
            min_training_rows = len(sample.fold) - np.bincount(sample.fold, minlength=FOLD_COUNT).max()
            if (names := sample.features.names) and min_training_rows >= _MIN_TRAINING_ROWS:
                model = CrossFittedRewardModel(sample, action_count, self._seed, self._log.row_count)
                info = RewardModelInfo(
                    "cross_fitted", names, not schema.are_features_declared and names != self._position
                )
                return lambda rows, targets: model.predict(*self._read_inputs(rows), targets, rows.start_row), info
        means = ActionMeanModel(counts, totals)

        def predict_means(rows: Log, targets: Sequence[ActionProbabilities]) -> RewardPredictions:
            sample_weight = rows.read_numbers(schema.weight_column) if schema.weight_column else 1.0
            return means.predict(read_actions(rows), schema.reward.read_rewards(rows, None)[0], targets, sample_weight)

        return predict_means, RewardModelInfo("action_means")

    @cached_property
    def _training_data(self) -> tuple[TrainingSample, Ints | None, Floats]:
        """The sample without leaking features, each row's fold if its content decides that, and the sample's times."""
        log, schema, seed = self._log, self._schema, self._seed
        rng = np.random.default_rng(seed + 1)
        rows = concatenate_partitions(log.map_chunks(self._sample_rows, get_chunk_rows(log, schema), _FITTING_LABEL))
        is_categorical = np.array([log.get_column_type(column) != "number" for column in self._features], bool)
        spare = slice(len(schema.features))
        checked = FeatureMatrix(rows["features"][:, spare], is_categorical[spare], self._features[spare])
        kept = [
            *select_features(log, schema, [checked], rows, list(rows["weights"].T), "reward_model"),
            *self._position,
        ]
        if (weight := rows.get("sample_weight")) is not None:  # Thinning in proportion undoes the log's sampling.
            rows = select_rows(rows, rng.random(len(weight)) * weight.max(initial=0) < weight)
        features = FeatureMatrix(rows["features"], is_categorical, self._features)
        fold = assign_folds(rows.get("cluster", rows["row"]), seed)
        sample = TrainingSample(features, rows["action"], rows["reward"], fold).select_features(
            np.isin(self._features, kept)
        )
        if schema.cluster_column or log.row_count > MAX_TRAINING_ROWS:
            return sample, None, rows["days"]
        folds = assign_folds(np.arange(log.row_count), seed)
        folds[rows["row"]] = assign_folds_by_content(sample, seed)
        return sample._replace(fold=folds[rows["row"]]), folds, rows["days"]

    def _read_inputs(self, rows: Log) -> tuple[Floats, Ints, Ints]:
        """The feature values, folds and actions of `rows`."""
        sample, folds, _ = self._training_data
        keys = (
            self._schema.read_clusters(rows)
            if self._schema.cluster_column
            else rows.start_row + np.arange(rows.row_count)
        )
        fold = assign_folds(keys, self._seed) if folds is None else folds[keys]
        return rows.read_features(sample.features.names).values, fold, read_actions(rows)

    def _sum_by_action(self, rows: Log) -> Floats:
        """The number of events, the sum of rewards and the number of rewarded rows, of shape (3, actions)."""
        outcomes = self._schema.read_outcomes(rows) | {"action": read_actions(rows)}
        outcomes = select_rows(outcomes, self._schema.select_kept_rows(outcomes))
        reward, weight = outcomes["reward"], outcomes.get("sample_weight")
        terms = (weight, reward if weight is None else weight * reward, reward != 0)
        return np.array(
            [np.bincount(outcomes["action"], term, len(self._schema.targets.action_names)) for term in terms]
        )

    def _sample_rows(self, rows: Log) -> Partition:
        schema, rng = self._schema, np.random.default_rng([self._seed, rows.start_row])
        columns = schema.read_outcomes(rows) | {
            "row": rows.start_row + np.arange(rows.row_count),
            "features": rows.read_features(self._features).values,
            "action": read_actions(rows),
            "days": schema.time.read_days(rows) if schema.time else np.zeros(rows.row_count),
            "weights": np.empty((rows.row_count, 0)),
        }
        if not schema.has_estimated_propensities:
            columns["propensity"] = propensity = rows.read_numbers(rows.roles["propensity"], PROPENSITY)
            probabilities = (policy.read_probabilities(rows).logged for policy in schema.targets.policies)
            columns["weights"] = np.column_stack([compute_weight(each, propensity) for each in probabilities])
        kept = np.arange(rows.row_count)[schema.select_kept_rows(columns)]
        return select_rows(columns, kept[rng.random(len(kept)) < MAX_TRAINING_ROWS / self._log.row_count])


def fit_episode_model(
    log: Log, schema: LogSchema, settings: DecisionLogSettings, episodes: Partition
) -> tuple[Partition, RewardModelInfo]:
    """Fitted Q evaluation on `episodes`, the ordered rows of `log`.

    Returns the columns ("predicted", i) and ("expected", i) for each complete target policy i, and what the model is.
    """
    targets, step, rows = schema.targets, episodes["step"], episodes["row"]
    # In a slate the uniform policy's probabilities depend on the items above, which its distribution does not show.
    is_slate = schema.kind == "slate"
    indices = [
        index for index in targets.complete_indices if not (is_slate and targets.policies[index].form == "uniform")
    ]
    if not indices or not len(step):
        return {}, RewardModelInfo()
    action_count = len(targets.action_names)
    cell_count = max(log.row_count, (int(step.max()) + 1) * action_count)
    if cell_count > _MAX_FITTED_Q_CELLS or step.max() >= _MAX_FITTED_Q_STEPS:
        return {}, RewardModelInfo("log_too_large")
    design, info = _encode_episode_features(log, schema, episodes, int((_MAX_FITTED_Q_WORK / cell_count) ** 0.5))
    probabilities = [targets.policies[index].read_probabilities(log).select_rows(rows) for index in indices]
    # The rows of one cluster, or else of one episode, share a fold.
    fold = assign_folds(episodes.get("cluster", episodes["episode"]), settings.seed)
    gamma = 1.0 if is_slate else settings.gamma
    fitted = cross_fit_q_values(
        design, episodes["action"], episodes["reward"], step, fold, probabilities, action_count, gamma
    )
    columns: Partition = {}
    for name, values in zip(("predicted", "expected"), fitted, strict=True):
        columns |= {(name, index): column for index, column in zip(indices, values, strict=True)}
    return columns, info


def _encode_episode_features(
    log: Log, schema: LogSchema, episodes: Partition, max_terms: int
) -> tuple[Floats, RewardModelInfo]:
    """The design matrix of `episodes`, which has only the intercept if it would exceed `max_terms`."""
    rows, info = episodes["row"], RewardModelInfo("fitted_q")
    weights = [episodes["weight", index] for index in range(len(schema.target_names))]
    matrices = (read_feature_rows(log, [column], rows) for column in schema.features)
    if names := select_features(log, schema, matrices, episodes, weights, "reward_model"):
        features = read_feature_rows(log, names, rows)
        encoder = FeatureEncoder.from_matrix(features)
        if 1 + sum(encoder.term_counts) <= max_terms:
            info = replace(info, features=names, has_undeclared_features=not schema.are_features_declared)
            return encoder.encode_matrix(features.values), info
    return np.ones((len(rows), 1)), replace(info, has_too_many_features=bool(names))


def read_feature_rows(log: Log, columns: Sequence[str], rows: Ints) -> FeatureMatrix:
    """The features `columns` of `log`, at the indices `rows`."""
    features = log.read_features(columns)
    return features._replace(values=features.values[rows])
