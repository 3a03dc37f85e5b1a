"""Policies and scorers that `screen` saved, as target policies on any log that has their features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.data import ANY_NUMBER, Log
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.partitions import Partition
from slatelab.engine.ope.feedback import FeedbackKind
from slatelab.engine.policies.off_policy.linear import (
    FeatureReader,
    LinearPolicy,
    NumericTerm,
    create_design_builder,
    read_feature,
)
from slatelab.engine.policies.off_policy.scorer import ItemScorer, TrainedPolicy, load_trained_policy
from slatelab.engine.policies.off_policy.training_log import TrainingLog, compute_policy_weights
from slatelab.engine.stats.plackett_luce import softmax
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import DecisionLogSettings


@dataclass(frozen=True, eq=False)
class SavedPolicy:
    """A saved policy or scorer, bound to the columns and action codes of one log."""

    name: str
    content: TrainedPolicy
    inputs: list[tuple[str, bool]]  # The arguments of each call of a FeatureReader by `build_design`.
    build_design: Callable[[FeatureReader, int], Floats]
    theta: Floats  # Shape (actions, 1 + terms). A scorer has one row.
    action_indices: Ints  # By logged action code: the row of `theta`, or −1 for an action that the policy lacks.

    @property
    def is_scorer(self) -> bool:
        return isinstance(self.content, ItemScorer)

    def read_distribution(self, rows: Log) -> tuple[Floats, Floats]:
        """On `rows`, the probability of the logged action, and those of its own actions, of shape (rows, actions)."""
        probabilities, indices = softmax(self._encode_rows(rows) @ self.theta.T), self._read_indices(rows)
        return np.where(indices < 0, 0, probabilities[np.arange(rows.row_count), indices]), probabilities

    def read_scores(self, rows: Log) -> Floats:
        """The score of the item on each of `rows`."""
        if self.is_scorer:
            return np.asarray(self._encode_rows(rows) @ self.theta[0])
        indices = self._read_indices(rows)
        return np.where(
            indices < 0, ANY_NUMBER.low, np.einsum("ij,ij->i", self._encode_rows(rows), self.theta[indices])
        )

    def read_inputs(self, rows: Log) -> Partition:
        """The columns of `rows` that `pop_slate_probabilities` needs."""
        return {("input", self.name, *each): read_feature(rows, *each, is_strict=False) for each in self.inputs}

    def pop_slate_probabilities(self, slates: Partition) -> Floats:
        """Each item's probability given those above it, in the ordered `slates`, from which it removes its inputs."""
        inputs = {each: slates.pop(("input", self.name, *each)) for each in self.inputs}
        step, indices = slates["step"], self.action_indices[slates["action"]]
        is_first, ones = step == 0, np.ones(len(step))
        design = self.build_design(lambda *key: inputs[key][is_first], int(is_first.sum()))
        context = np.cumsum(is_first) - 1
        log = TrainingLog(design, np.zeros(0, int), len(self.theta), context, indices, ones, ones, "slate", step)
        return np.where(indices < 0, 0, compute_policy_weights(log, self.theta))

    def _encode_rows(self, rows: Log) -> Floats:
        return self.build_design(partial(read_feature, rows, is_strict=False), rows.row_count)

    def _read_indices(self, rows: Log) -> Ints:
        return self.action_indices[rows.read_labels(rows.roles["action"]).codes]


def load_saved_policies(settings: DecisionLogSettings) -> dict[str, TrainedPolicy]:
    """The validated `policies` of `settings`, by name."""
    return {name: load_trained_policy(each, f"Policy {quote_value(name)}") for name, each in settings.policies.items()}


def bind_policies(
    log: Log, policies: Mapping[str, TrainedPolicy], kind: FeedbackKind, lists_unshown_items: bool
) -> dict[str, SavedPolicy]:
    """`policies` on `log`, which has this `kind` and `lists_unshown_items`. One that cannot run raises InputError."""
    for name, policy in policies.items():
        if isinstance(policy, ItemScorer) and not lists_unshown_items:
            raise InputError(
                f"Policy {quote_value(name)} scores the items of a request, and needs a log with a row for each item, "
                "with the roles 'slate_id' and 'position'."
            )
        if isinstance(policy, LinearPolicy) and policy.slate_size > 1 and kind != "slate":
            raise InputError(f"Policy {quote_value(name)} fills slates of {policy.slate_size}, and this log has none.")
    return {name: _bind_policy(log, name, policy) for name, policy in policies.items()}


def _bind_policy(log: Log, name: str, policy: TrainedPolicy) -> SavedPolicy:
    subject, names = f"Policy {quote_value(name)}", dict.fromkeys(term.column for term in policy.terms)
    if absent := [each for each in names if not log.find_column(each)]:
        raise InputError(f"{subject} reads {format_list(absent)}, which the log lacks.")
    inputs = list(
        dict.fromkeys((log.get_column(each.column), not isinstance(each, NumericTerm)) for each in policy.terms)
    )
    for column, has_labels in inputs:
        if column in (log.roles["reward"], log.roles.get("propensity")):
            raise InputError(f"{subject} reads {quote_value(column)}, which is not known before the action.")
        if not has_labels and log.get_column_type(column) != "number":
            raise InputError(f"{subject} needs numbers in column {quote_value(column)}, which holds none.")
    build_design = create_design_builder(log, policy.terms)
    if isinstance(policy, ItemScorer):
        return SavedPolicy(name, policy, inputs, build_design, np.array([[0, *policy.coefficients]]), np.zeros(0, int))
    indices = find_label_indices(log.read_vocabulary(log.roles["action"]).names, policy.actions)
    if (indices < 0).all():
        raise InputError(
            f"{subject} chooses among {format_list(policy.actions, max_count=4)}, and column "
            f"{quote_value(log.roles['action'])} holds none of them."
        )
    return SavedPolicy(name, policy, inputs, build_design, policy.theta, indices)
