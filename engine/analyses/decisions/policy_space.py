"""What the policies of a screen can be trained on: the features that pass the checks, and the logged actions.

A trained policy may only read columns that are known before the action is chosen. One that reads a result of the
action, such as dwell time or the shown item's price, cannot be served, and its estimate is meaningless. Features are
therefore checked, on the training rows alone.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.features import list_training_columns
from slatelab.engine.analyses.decisions.fitting import select_features
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.arrays import Floats
from slatelab.engine.data import FeatureMatrix, Log
from slatelab.engine.data.partitions import Partition, select_rows
from slatelab.engine.models.cross_fitting import MAX_TRAINING_ROWS
from slatelab.engine.models.leakage import compute_probe_probabilities
from slatelab.engine.ope.feedback import compute_weight
from slatelab.engine.policies.off_policy.linear import (
    Term,
    create_design_builder,
    fit_terms,
    read_feature,
    to_feature_matrix,
)
from slatelab.engine.policies.off_policy.training_log import TrainingLog
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, quote_value

_MAX_ACTIONS = 1000
# Products that bound the memory and the time of training.
_MAX_ROWS_BY_ACTIONS = 2 * 10**9
_MAX_ROWS_BY_TERMS = 200_000_000
_MAX_GRAM_CELLS = 5_000_000  # Actions × terms²


class PolicySpace(NamedTuple):
    """What a trained policy reads, and what it chooses among."""

    features: list[str]
    terms: list[Term]
    actions: list[str]
    slate_size: int


def check_trainable(decisions: DecisionLog, rows: Partition, row_count: int) -> None:
    """Raise InputError if no policy can be trained on `decisions`. Its message continues a sentence about the log.

    `rows` are some or all of its `row_count` rows.
    """
    action, action_count = rows["action"], len(decisions.logged_actions)
    episode = np.cumsum(rows["step"] == 0) if "step" in rows else np.arange(len(action))
    if "propensity" not in rows:
        raise InputError(
            "training needs the logging policy's probability of each item given those above it, in the role "
            "'propensity'."
        )
    if not np.ptp(rows.get("cluster", episode)):
        raise InputError("it has a single user, session or row, so nothing can be held out.")
    if action_count < 2:
        raise InputError("it holds only one action.")
    if decisions.action_count < action_count:
        raise InputError("its requests offer different items, and a trained candidate chooses among them all.")
    if action_count > _MAX_ACTIONS:
        raise InputError(
            f"it has {action_count:,} actions, and the limit is {_MAX_ACTIONS:,}. Group them, as by category."
        )
    if row_count * action_count > _MAX_ROWS_BY_ACTIONS:
        max_rows = _MAX_ROWS_BY_ACTIONS // action_count
        raise InputError(f"with {action_count:,} actions the limit is {max_rows:,} rows. Use fewer days.")
    if decisions.schema.kind == "slate" and (np.diff(np.sort(episode * (action.max() + 1) + action)) == 0).any():
        raise InputError("some slates show an item twice, which a trained candidate never does.")


def fit_policy_space(log: Log, decisions: DecisionLog, rows: Partition, training: Partition) -> PolicySpace:
    """The space for `rows` of `log`, read as `decisions`, with features selected and scaled on those in `training`."""
    schema, row_count, action_codes = decisions.schema, len(rows["row"]), decisions.logged_actions
    terms = fit_terms(log, _select_features(log, schema, rows, training), partial(_read_values, log, training))
    features = list(dict.fromkeys(term.column for term in terms))
    max_terms = min(_MAX_ROWS_BY_TERMS // row_count, int((_MAX_GRAM_CELLS / len(action_codes)) ** 0.5))
    if len(terms) > max_terms:
        raise InputError(
            f"The features {format_list(features, max_count=4)} make {len(terms)} terms, one for each number and each "
            f"common label. With {row_count:,} rows and {len(action_codes):,} actions the limit is {max_terms}: name "
            "fewer in the setting 'features'."
        )
    action_names = log.read_vocabulary(log.roles["action"]).names
    slate_size = int(rows["step"].max()) + 1 if schema.kind == "slate" else 1
    return PolicySpace(features, terms, [action_names[code] for code in action_codes], slate_size)


def create_row_encoder(
    log: Log, decisions: DecisionLog, space: PolicySpace, gamma: float
) -> Callable[[Partition], TrainingLog]:
    """A function from whole episodes of `log`, read as `decisions`, to a log in `space` with the discount `gamma`."""
    schema, build_design = decisions.schema, create_design_builder(log, space.terms)

    def encode_rows(rows: Partition) -> TrainingLog:
        starts_context = rows["step"] == 0 if schema.kind == "slate" else np.ones(len(rows["row"]), bool)
        return TrainingLog(
            build_design(lambda *column: _read_values(log, rows, *column)[starts_context], int(starts_context.sum())),
            np.array([-1, *(space.features.index(term.column) for term in space.terms)]),
            len(space.actions),
            np.cumsum(starts_context) - 1,
            np.searchsorted(decisions.logged_actions, rows["action"]),
            rows["reward"],
            rows["propensity"],
            schema.kind,
            rows.get("step"),
            rows.get("cluster"),
            gamma,
            schema.get_guardrail_values(rows),
            sample_weight=rows.get("sample_weight"),
        )

    return encode_rows


def _read_values(log: Log, rows: Partition, column: str, has_labels: bool) -> Floats:
    return (
        rows["feature", column] if log.is_long else read_feature(log, column, has_labels, is_strict=False)[rows["row"]]
    )


def _read_matrix(log: Log, rows: Partition, column: str) -> FeatureMatrix:
    return to_feature_matrix(log, column, _read_values(log, rows, column, log.get_column_type(column) != "number"))


def _select_features(log: Log, schema: LogSchema, rows: Partition, training: Partition) -> list[str]:
    """The result of `list_training_columns` without the features that leak."""
    item_columns = [column for column in schema.features if _describes_items(log, schema, rows, column)]
    if item_columns and schema.are_features_declared:
        raise InputError(
            f"Setting 'features' names {quote_value(item_columns[0])}, which varies within one "
            f"{quote_value(log.roles['slate_id'])}. A feature describes the request, and not one of its items."
        )
    indices = np.flatnonzero(training["step"] == 0) if schema.kind == "slate" else np.arange(len(training["row"]))
    sample = select_rows(training, indices[:: 1 + len(indices) // MAX_TRAINING_ROWS])
    features = (_read_matrix(log, sample, each) for each in schema.features if each not in item_columns)
    probes = compute_probe_probabilities(sample["action"], sample["reward"])
    weights = [compute_weight(probe, sample["propensity"]) for probe in probes]
    kept = select_features(log, schema, features, sample, weights, "training", item_columns)
    return [*kept, *list_training_columns(log, schema)[len(schema.features) :]]


def _describes_items(log: Log, schema: LogSchema, rows: Partition, column: str) -> bool:
    """Whether `column` varies within a slate or a request. Only the profile has the items that were not shown."""
    if schema.kind == "sequential" or "slate_id" not in log.roles:
        return False
    if log.profile[column].varies_within(log.profile[log.roles["slate_id"]]):
        return True
    if schema.kind != "slate":
        return False
    values, continues = _read_matrix(log, rows, column).values[:, 0], rows["step"][1:] > 0
    return not np.array_equal(values[1:][continues], values[:-1][continues], equal_nan=True)
