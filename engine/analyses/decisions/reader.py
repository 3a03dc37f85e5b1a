"""Reading a decision log of any kind into partitions of rewards, importance weights and predictions.

`LogSchema.read_outcomes` gives a partition's "reward" and, as far as the log has them:

    ("guardrail", name)
    "cluster", "sample_weight"
    "segment", "position", "day", "period"      the groups of the breakdowns and of the propensity check
    "is_final"          whether the reward is known

Reading adds, where they are known:

    "row", "action"     the index in the log, and the action's code
    ("feature", name)   only to screen a long log
    "step"              0, 1, … within each slate or session, whose rows are in order
    "propensity"        the logging policy's probability, given the rows above
    "predicted"         q of the logged action, or ("predicted", i) if target policy i has its own model
    (name, i)           for target policy i: "weight", "marginal", "whole", "expected" and "unsupported"

Each range of single decisions is one task. Slates, sessions and requests take two: their rows are first regrouped by
episode. Tasks return sums that merge in order, and the locations of the rows that they have stored.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.episodes import (
    InvalidRowsError,
    assemble_episodes,
    compute_episode_weights,
    read_episode_rows,
    report_invalid_rows,
)
from slatelab.engine.analyses.decisions.features import list_training_columns
from slatelab.engine.analyses.decisions.fitting import (
    OneStepModelFitter,
    RewardModelInfo,
    fit_episode_model,
    get_chunk_rows,
)
from slatelab.engine.analyses.decisions.propensities import PropensityCheck
from slatelab.engine.analyses.decisions.random_serving import diagnose_serving, sum_history_products
from slatelab.engine.analyses.decisions.rankers import assemble_requests, read_request_rows
from slatelab.engine.analyses.decisions.roles import EPISODE_ROLES
from slatelab.engine.analyses.decisions.scan import SpareColumnScan
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import PROPENSITY, Log
from slatelab.engine.data.ordering import diagnose_step_gaps
from slatelab.engine.data.partitions import Fragment, Partition, PartitionStore, PartitionWriter, select_rows
from slatelab.engine.ope.accumulators import SumAccumulator
from slatelab.engine.ope.feedback import compute_weight
from slatelab.engine.policies.off_policy.linear import read_feature
from slatelab.engine.stats.balance import BalanceAccumulator
from slatelab.scenarios.evaluate import DecisionLogSettings

_READING_LABEL = "Reading the log"
_TRANSIENT_COLUMNS = ("period", "is_final", "episode")
_TRAINING_COLUMNS = ("row", "action", "propensity")

type Purpose = Literal["evaluate", "screen", "advise"]


def needs_reward_model(schema: LogSchema, purpose: Purpose) -> bool:
    """Whether `purpose` calls for fitting a reward model to a log with this `schema`."""
    if not schema.targets.complete_indices or schema.targets.prediction_family:
        return False
    return schema.kind == "one_step" or (purpose == "evaluate" and not schema.weight_column)


def read_decisions(
    log: Log,
    schema: LogSchema,
    settings: DecisionLogSettings,
    store: PartitionStore,
    purpose: Purpose,
    scan: SpareColumnScan | None,
) -> tuple[DecisionLog, SumAccumulator]:
    """Read the rows of `log` that `schema` keeps into `store`, and raise InputError if there are none.

    Args:
        settings: Those from which `schema` was resolved.
        purpose: A screen also stores what training needs, and fits no model to slates and sessions.
        scan: If given, no reward model is fitted, and the second result has its sums.
    """
    reader = _Reader(log, schema, settings, store.writer, purpose, scan)
    fits_model = scan is None and needs_reward_model(schema, purpose)
    is_grouped = schema.kind != "one_step" or schema.lists_unshown_items
    sums, check = SumAccumulator(), PropensityCheck(schema, log.read_vocabulary(log.roles["action"]))
    for output in (reader.read_grouped_rows if is_grouped else reader.read_independent_rows)(fits_model):
        store.add_fragments(output.fragments)
        sums.merge(output.sums)
        check.merge_accumulators(output.balances)
    if "rows" not in sums.totals:
        raise schema.create_empty_error()
    totals, maxima, indices = sums.totals, sums.maxima, range(len(schema.target_names))
    diagnostics = []
    if "gaps" in totals:
        diagnostics += diagnose_step_gaps(log.roles[EPISODE_ROLES[schema.kind][1]], totals["gaps"], "estimates")
    if totals.get("empty requests"):
        diagnostics.append(create_note("decisions.empty_requests", request_count=int(totals["empty requests"])))
    decisions = DecisionLog(
        schema,
        round(log.row_count / totals["requests"]) if "requests" in totals else len(schema.targets.action_names),
        reader.reward_model,
        -maxima["-propensity"],
        {index: maxima["target", index] for index in indices if ("target", index) in maxima},
        (int(-maxima["-day"]), int(maxima["day"])) if "day" in maxima else None,
        check.list_log_failures() + (diagnose_serving(totals["history"]) if "history" in totals else ()),
        {index: check.list_target_failures(index) for index in indices},
        diagnostics,
        np.flatnonzero(totals["rows"]),
    )
    return decisions, sums


class _Output(NamedTuple):
    """What one task has read."""

    fragments: list[Fragment]
    sums: SumAccumulator
    balances: list[BalanceAccumulator]


@dataclass
class _Reader:
    log: Log
    schema: LogSchema
    settings: DecisionLogSettings
    writer: PartitionWriter
    purpose: Purpose
    scan: SpareColumnScan | None
    reward_model: RewardModelInfo = field(default_factory=RewardModelInfo)

    def __post_init__(self) -> None:
        self._actions = self.log.read_vocabulary(self.log.roles["action"])
        # Training reads the features of a short log from the log itself, one at a time.
        names = list_training_columns(self.log, self.schema) if self.purpose == "screen" and self.log.is_long else []
        self._features = {name: self.log.get_column_type(name) != "number" for name in names}
        if self.schema.targets.prediction_family:
            self.reward_model = RewardModelInfo("logged")

    def read_independent_rows(self, fits_model: bool) -> Iterator[_Output]:
        schema, predictor = self.schema, self.schema.targets.create_logged_predictor()
        fitter = OneStepModelFitter(self.log, schema, self.settings.seed)
        if fits_model:
            predictor, self.reward_model = fitter.fit_reward_model()
        propensity_model = fitter.fit_propensity_model() if schema.has_estimated_propensities else None

        def read_range(rows: Log) -> _Output:
            propensity = (
                propensity_model(rows) if propensity_model else rows.read_numbers(rows.roles["propensity"], PROPENSITY)
            )
            columns = self._add_spare_columns(
                rows, schema.read_outcomes(rows) | schema.targets.read_columns(rows, predictor)
            )
            columns = select_rows(columns | {"propensity": propensity}, schema.select_kept_rows(columns))
            sums = SumAccumulator(maxima={"-propensity": -float(columns["propensity"].min(initial=math.inf))})
            for index in range(len(schema.targets.policies)):
                probability = columns.pop(("target", index))
                sums.maxima["target", index] = float(probability.max(initial=0))
                columns["weight", index] = compute_weight(probability, columns["propensity"])
            return self._store_rows(columns, sums)

        return self.log.map_chunks(read_range, get_chunk_rows(self.log, schema), _READING_LABEL)

    def read_grouped_rows(self, fits_model: bool) -> Iterator[_Output]:
        log, schema = self.log, self.schema
        read_rows: Callable[[Log, LogSchema], Partition] = (
            read_request_rows if schema.lists_unshown_items else read_episode_rows
        )
        with PartitionStore(log, splits_short_log=False) as by_episode:
            writer = by_episode.writer

            def read_range(rows: Log) -> list[Fragment]:
                columns = self._add_spare_columns(rows, read_rows(rows, schema))
                return writer.split_rows(columns, columns["episode"])

            for fragments in log.map_chunks(read_range, get_chunk_rows(log, schema), _READING_LABEL):
                by_episode.add_fragments(fragments)
            if fits_model and log.is_long:
                self.reward_model, fits_model = RewardModelInfo("log_too_large"), False
            assemble = partial(self._assemble_episodes, fits_model=fits_model)
            yield from report_invalid_rows(log, by_episode.map_partitions(assemble, "Ordering the rows"))

    def _assemble_episodes(self, rows: Partition, fits_model: bool) -> _Output | InvalidRowsError:
        """`fits_model` needs the whole log in one partition, and so in this process."""
        schema, roles = self.schema, self.log.roles
        try:
            episodes = (
                assemble_requests(rows, schema, roles, self.settings)
                if schema.lists_unshown_items
                else assemble_episodes(rows, schema, roles)
            )
        except InvalidRowsError as error:
            return error
        columns = compute_episode_weights(episodes, schema)
        min_propensity = min(float(values.min(initial=math.inf)) for values in episodes.logging.values())
        sums = SumAccumulator(dict(episodes.counts.items()), {"-propensity": -min_propensity})
        if schema.has_estimated_propensities and len(columns["reward"]):
            sums.totals["history"] = sum_history_products(columns, len(schema.target_names) - 1)  # The demotion.
        del episodes  # The probabilities take as much memory as the weights.
        if fits_model and "propensity" in columns:
            predictions, self.reward_model = fit_episode_model(self.log, schema, self.settings, columns)
            columns |= predictions
        return self._store_rows(columns, sums)

    def _add_spare_columns(self, rows: Log, columns: Partition) -> Partition:
        columns |= {
            ("feature", name): read_feature(rows, name, has_labels, is_strict=False)
            for name, has_labels in self._features.items()
        }
        return columns | self.scan.read_columns(rows, columns) if self.scan else columns

    def _store_rows(self, columns: Partition, sums: SumAccumulator) -> _Output:
        check = PropensityCheck(self.schema, self._actions)
        if not len(columns["reward"]):
            return _Output([], sums, check.accumulators)
        sums.totals["rows"] = np.bincount(columns["action"], minlength=len(self._actions.counts))
        sums.totals.update(self.scan.compute_sums(columns) if self.scan else {})
        if "day" in columns:
            sums.maxima |= {"day": float(columns["day"].max()), "-day": -float(columns["day"].min())}
        check.add_partition(columns)
        dropped = (*_TRANSIENT_COLUMNS, *(_TRAINING_COLUMNS if self.purpose != "screen" else ()))
        stored = {name: column for name, column in columns.items() if name not in dropped}
        # A screen trains on some partitions, each of which must therefore be a sample of the whole period.
        keys = columns.get("cluster", columns.get("episode", columns["row"] if self.purpose == "screen" else None))
        return _Output(self.writer.split_rows(stored, keys, columns["row"]), sums, check.accumulators)
