"""The candidates of a screen: the user's target policies and the trained ones, all assessed on the same rows.

A short log is split into training and holdout in memory. A long one trains on its first partitions, each a random
sample of its clusters, and all the others are its holdout.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.decisions.choices import SoftmaxChoices, read_target_choices, select_choice_rows
from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.fallbacks import ClickModelNeededError
from slatelab.engine.analyses.decisions.fitting import read_feature_rows
from slatelab.engine.analyses.decisions.policy_space import (
    PolicySpace,
    check_trainable,
    create_row_encoder,
    fit_policy_space,
)
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Partition, PartitionStore, select_rows
from slatelab.engine.ope.feedback import LoggedFeedback
from slatelab.engine.policies.off_policy.description import PolicyDescription
from slatelab.engine.policies.off_policy.linear import LinearPolicy
from slatelab.engine.policies.off_policy.scorer import ScorerHyperparameters, TrainedPolicy
from slatelab.engine.policies.off_policy.selection import Assessment, Assessor
from slatelab.engine.policies.off_policy.shortlist import PolicyChoices
from slatelab.engine.policies.off_policy.training import (
    Hyperparameters,
    TrainedCandidate,
    draw_hyperparameters,
    name_trained_candidates,
    train_and_assess,
    train_candidates,
)
from slatelab.engine.policies.off_policy.training_log import FeedbackBuilder, TrainingLog, draw_holdout
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.evaluate import MAX_FEATURES
from slatelab.scenarios.screening import ScreenSettings

_HOLDOUT, _HYPERPARAMETERS, _TRAINING = range(3)  # Random streams.
_MAX_SAMPLE_ROWS = 2**21
_TARGET_ADVICE = "Choose candidates of your own under Candidates (--target)."


@dataclass(frozen=True)
class CandidateSet:
    """Assessed candidates. Indices count the user's target policies first, and then the trained ones."""

    target_names: Sequence[str]
    assessments: list[Assessment]
    hyperparameters: Sequence[Hyperparameters | ScorerHyperparameters]  # Of the trained candidates.
    descriptions: Sequence[PolicyDescription]  # Likewise.
    features: list[str]  # What their `features` index.
    holdout_share: float  # Of the rows.
    read_choices: Callable[[int], PolicyChoices]
    # (an index among the trained candidates, a name) → that candidate, exactly as it was assessed
    export_policy: Callable[[int, str], TrainedPolicy]

    @cached_property
    def names(self) -> list[str]:
        trained = name_trained_candidates(len(self.hyperparameters))
        return [*self.target_names, *(f"{name} (new)" if name in self.target_names else name for name in trained)]


class RowSample(NamedTuple):
    """The rows of the first `partition_count` partitions, which for a short log are all."""

    rows: Partition
    partition_count: int
    share: float  # Of the log's rows.

    @classmethod
    def from_rows(cls, rows: Partition, partition_count: int, share: float) -> RowSample:
        """From the fields, with any clusters of `rows` numbered from 0."""
        codes: Partition = {"cluster": np.unique(rows["cluster"], return_inverse=True)[1]} if "cluster" in rows else {}
        return cls(rows | codes, partition_count, share)


def load_sample(store: PartitionStore, holdout: float) -> RowSample:
    """As many partitions of `store` as memory allows and as leave the share `holdout`, and at least one."""
    totals = np.cumsum(store.row_counts)
    count = max(int(np.searchsorted(totals, min(_MAX_SAMPLE_ROWS, (1 - holdout) * totals[-1]), "right")), 1)
    return RowSample.from_rows(store.load_rows(count), count, float(totals[count - 1] / totals[-1]))


def report_untrainable(log: Log, schema: LogSchema, error: InputError) -> None:
    """Say in `log` why `error` prevents training, or raise InputError if `schema` has no target policy either."""
    if not schema.target_names:
        raise InputError(f"No candidate can be trained on this log: {error} {_TARGET_ADVICE}") from None
    log.diagnostics.append(create_warning("screen.training_skipped", error=str(error)))


def build_candidate_set(
    log: Log,
    decisions: DecisionLog,
    store: PartitionStore,
    sample: RowSample,
    settings: ScreenSettings,
    context: ExecutionContext,
) -> CandidateSet:
    """Train `settings.candidates` policies, and assess them with the user's on the rows that training did not see.

    `decisions` and `store` are from `load_decisions` on `log`, and `sample` is from `load_sample`. Without training,
    every row is assessed.
    """
    schema, count, rows = decisions.schema, settings.candidates, sample.rows
    try:
        if count:
            check_trainable(decisions, rows, sum(store.row_counts))
    except InputError as error:
        if schema.has_weighted_slates and settings.browsing == "auto":
            raise ClickModelNeededError(str(error)) from None
        report_untrainable(log, schema, error)
        count = 0
    options = decisions.build_options(settings)
    assessor = decisions.build_assessor(count + len(schema.target_names), options)
    screen_partitions = partial(_screen_partitions, decisions, store, assessor)
    if not count:
        targets = (
            screen_partitions(0, lambda rows: ())
            if sample.share < 1
            else _screen_targets(decisions, rows, assessor, context, 0)
        )
        return _collect_candidates(decisions, rows, targets, None, 1.0)

    create_rng = Batch(settings.seed, "screen", index=0, runs=1).create_rng
    rows = rows if "step" in rows or log.is_long else _sort_by_content(log, schema, rows)
    is_held_out = np.zeros(len(rows["reward"]), bool)
    if sample.share == 1:
        is_held_out = draw_holdout(
            len(is_held_out), rows.get("step"), rows.get("cluster"), settings.holdout, create_rng(_HOLDOUT)
        )
    context.report_progress(0, "Preparing the features")
    space = fit_policy_space(log, decisions, rows, select_rows(rows, ~is_held_out))
    encode_rows = create_row_encoder(log, decisions, space, options.gamma)
    encoded, rng = encode_rows(rows), create_rng(_TRAINING)
    mean_steps = encoded.row_count / encoded.episode_index.count if schema.kind == "sequential" else 1
    hyperparameters = draw_hyperparameters(count, len(space.features), create_rng(_HYPERPARAMETERS), mean_steps)
    if sample.share == 1:
        trained = train_and_assess(
            encoded, is_held_out, hyperparameters, replace(assessor, candidate_failures={}, optimism={}), rng, context
        )
        targets = _screen_targets(decisions, select_rows(rows, is_held_out), assessor, context, 1)
        return _collect_candidates(
            decisions, rows, targets, _Training(encoded, space, trained), float(is_held_out.mean())
        )
    thetas, model = train_candidates(encoded, hyperparameters, schema.direction, rng, context)
    assessments = screen_partitions(
        sample.partition_count, lambda rows: map(FeedbackBuilder(encode_rows(rows), model).build_feedback, thetas)
    )
    trained = list(map(TrainedCandidate, hyperparameters, thetas, assessments[-count:], strict=True))
    return _collect_candidates(
        decisions, rows, assessments[:-count], _Training(encoded, space, trained), 1 - sample.share
    )


class _Training(NamedTuple):
    log: TrainingLog
    space: PolicySpace
    candidates: list[TrainedCandidate]


def _collect_candidates(
    decisions: DecisionLog, rows: Partition, targets: list[Assessment], training: _Training | None, share: float
) -> CandidateSet:
    """`rows` are those of `training.log`, and `share` is the set's `holdout_share`."""
    space, trained = (training.space, training.candidates) if training else (PolicySpace([], [], [], 1), [])
    assessments = [*targets, *(each.assessment for each in trained)]
    is_sampled = select_choice_rows(rows, assessments)
    target_choices = read_target_choices(decisions, rows, is_sampled)
    softmax_choices = SoftmaxChoices(training.log, is_sampled, space) if training else None

    def read_choices(index: int) -> PolicyChoices:
        if index < len(targets) or not softmax_choices:
            return target_choices[index]
        return softmax_choices.read_choices(trained[index - len(targets)].theta)

    def export_policy(index: int, name: str) -> LinearPolicy:
        hyperparameters, theta, _ = trained[index]
        recipe = hyperparameters.format_recipe(space.features)
        return LinearPolicy.from_coefficients(name, recipe, space.actions, space.terms, theta, space.slate_size)

    return CandidateSet(
        decisions.schema.target_names,
        assessments,
        [each.hyperparameters for each in trained],
        [softmax_choices.describe_policy(each.theta) for each in trained if softmax_choices],
        space.features,
        share,
        read_choices,
        export_policy,
    )


def _screen_targets(
    decisions: DecisionLog, rows: Partition, assessor: Assessor, context: ExecutionContext, min_progress: float
) -> list[Assessment]:
    targets, guardrails = decisions.build_feedback(rows), decisions.schema.get_guardrail_values(rows)
    assessments = []
    for index, feedback in enumerate(targets):
        context.report_progress(max(min_progress, index / len(targets)), "Screening your own candidates")
        assessments.append(assessor.select_candidate(index).screen_candidate(feedback, guardrails))
    return assessments


def _screen_partitions(
    decisions: DecisionLog,
    store: PartitionStore,
    assessor: Assessor,
    start: int,
    build_trained_feedback: Callable[[Partition], Iterable[LoggedFeedback]],
) -> list[Assessment]:
    """The user's target policies and then the trained ones, on the partitions from `start`."""

    def read_outcomes(rows: Partition) -> tuple[Iterable[LoggedFeedback], dict[str, Floats]]:
        return chain(
            decisions.build_feedback(rows), build_trained_feedback(rows)
        ), decisions.schema.get_guardrail_values(rows)

    return assessor.screen_partitions(read_outcomes, partial(store.map_partitions, label="Screening", start=start))


def _sort_by_content(log: Log, schema: LogSchema, rows: Partition) -> Partition:
    """Independent rows sorted by their values, so that the holdout does not depend on their order in the file."""
    declared = [column for column, guardrail in schema.guardrails.items() if guardrail.is_declared]
    spare = [column for column in log.list_spare_columns() if log.profile[column].is_descriptive][:MAX_FEATURES]
    columns = chain(
        (
            np.nan_to_num(read_feature_rows(log, [column], rows["row"]).values[:, 0])
            for column in log.profile.sort_by_values([*schema.features, *declared, *spare])
        ),
        (rows["weight", index] for index in range(len(schema.target_names))),
    )
    content_key = sum((column * np.sqrt(index) for index, column in enumerate(columns, 2)), rows["propensity"])
    keys = [content_key, *(rows[name] for name in ("cluster", "reward", "action") if name in rows)]
    return select_rows(rows, np.lexsort(keys))
