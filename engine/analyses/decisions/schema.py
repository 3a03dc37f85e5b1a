"""LogSchema: what the columns of a decision log mean. `load_decisions` makes it, and no estimate looks beyond it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from slatelab.engine.analyses.decisions.rewards import RewardSpec, read_days
from slatelab.engine.analyses.decisions.saved_policies import SavedPolicy
from slatelab.engine.analyses.decisions.targets import TargetSet
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.data import POSITIVE, WHOLE_NUMBER, Log
from slatelab.engine.data.columns import ColumnType
from slatelab.engine.data.partitions import Partition
from slatelab.engine.ope.feedback import FeedbackKind
from slatelab.scenarios.errors import InputError

_FIRST_SINGLE_ROW_ID = 2**32  # A row without an id, such as a signed-out visitor's, is a cluster of its own.


@dataclass(frozen=True)
class Ranker:
    """What a target policy's column holds in a log that lists unshown items."""

    form: Literal["uniform", "probability", "highest_first", "lowest_first", "saved"]
    min_rank: float = -math.inf  # For "lowest_first": a lower number, like an empty cell, marks an unranked item.
    temperature: float = 0  # At 0 it sorts by its scores. Otherwise it draws by their softmax.


@dataclass(frozen=True)
class Grouping:
    """The groups of a breakdown: one for each of `edges` or `labels`, one for other values, one for empty cells."""

    column: str
    edges: list[float] = field(default_factory=list)  # For many distinct numbers: each group's upper end.
    labels: dict[str, int] = field(default_factory=dict)  # Otherwise: the most frequent labels, with their codes.

    @property
    def group_count(self) -> int:
        return len(self.edges or self.labels) + 2

    def assign_groups(self, rows: Log) -> Ints:
        """The group of each of `rows`."""
        if self.edges:
            values = rows.read_numbers(self.column, needed=False)
            return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))
        labels, count = rows.read_labels(self.column, needed=False), len(self.labels)
        group_of_code = np.append(np.full(labels.count, count), count + 1)  # An empty cell's code is −1.
        group_of_code[list(self.labels.values())] = np.arange(count)
        return group_of_code[labels.codes]


@dataclass(frozen=True)
class Guardrail:
    """An outcome beside the reward. An empty cell counts as 0."""

    direction: int  # 1 if higher is better, −1 if lower is, and 0 if that is not known.
    is_declared: bool = False  # Whether a setting names it.
    is_presence: bool = field(default=False, kw_only=True)  # Whether it is 1 wherever its cell is filled.
    is_direction_assumed: bool = False
    is_doubtful: bool = False  # Whether it may move without being an outcome, as a sum over longer sessions does.


@dataclass(frozen=True)
class TimeAxis:
    """When the rows happened, in days."""

    column: str
    has_dates: bool  # Whether days count from 1970, and not from an origin of the user's.
    period_starts: Sequence[float]  # Of periods with about equally many rows, within which propensities are tested.

    def read_days(self, rows: Log) -> Floats:
        """The time of each of `rows`."""
        return read_days(rows, self.column) if self.has_dates else rows.read_numbers(self.column, WHOLE_NUMBER)


@dataclass(frozen=True, eq=False, kw_only=True)
class LogSchema:
    """The structure of a decision log and the meaning of its columns, beyond the roles in `Log.roles`."""

    kind: FeedbackKind
    lists_unshown_items: bool  # Whether it has a row for every item of a request.
    uses_click_model: bool  # Whether such a log is judged by its position bias, and not by its propensities.
    logger_direction: int  # Of the role 'logger_score': 1 if the highest comes first, and −1 if the lowest does.
    has_random_logger: bool  # Whether the logging policy draws by a softmax of that score.
    step_type: ColumnType  # Of the column that orders the rows of a slate or session.
    target_names: Sequence[str]
    targets: TargetSet  # Empty if it lists unshown items: the target policies are then rankers.
    has_target_roles: bool  # Whether roles may hold the only target policy, because no setting names one.
    rankers: Mapping[str, Ranker]  # By name.
    saved_policies: Mapping[str, SavedPolicy]  # By name. Each is also among `targets` or `rankers`.
    predicted_targets: Sequence[int]  # The indices of the targets whose "probabilities" are a model's predictions.
    reward: RewardSpec
    direction: int  # Of the reward: 1 if higher is better, −1 if lower is.
    guardrails: Mapping[str, Guardrail]  # By column.
    scanned_count: int = 0  # The spare columns among which the guardrails of unknown direction were found.
    features: Sequence[str]  # In an order that depends on neither their names nor their order in the log.
    are_features_declared: bool  # Otherwise they are spare columns.
    has_estimated_propensities: bool
    cluster_column: str | None
    cluster_placeholder: int = -1  # The id in that column which, like an empty cell, stands for no one.
    weight_column: str | None
    time: TimeAxis | None
    day_filter: tuple[float, float] | None  # The first and last day to keep, in days since 1970.
    groupings: Mapping[str, Grouping]  # Under "segment" and "position".

    @property
    def has_weighted_slates(self) -> bool:
        """Whether it lists the items of slates, and is judged by their propensities."""
        return self.kind == "slate" and self.lists_unshown_items and not self.uses_click_model

    @property
    def guardrail_directions(self) -> dict[str, int]:
        return {column: guardrail.direction for column, guardrail in self.guardrails.items()}

    def read_outcomes(self, rows: Log) -> Partition:
        """The "reward" of `rows`, and as far as the log has them the other columns that `reader` describes first."""
        is_shown = self.read_shown_mask(rows)
        reward, is_final = self.reward.read_rewards(rows, is_shown)
        columns: Partition = {"reward": reward} | ({} if is_final is None else {"is_final": is_final})
        columns |= {("guardrail", column): self.read_guardrail(column, rows) for column in self.guardrails}
        columns |= {name: grouping.assign_groups(rows).astype(np.int8) for name, grouping in self.groupings.items()}
        if self.cluster_column:
            columns["cluster"] = self.read_clusters(rows)
        if self.weight_column:
            columns["sample_weight"] = rows.read_numbers(self.weight_column, POSITIVE, is_shown)
        if self.time:
            days = self.time.read_days(rows)
            columns["day"] = np.floor(days).astype(np.int32)
            columns["period"] = np.searchsorted(self.time.period_starts[1:], days, "right").astype(np.int8)
        return columns

    def read_shown_mask(self, rows: Log) -> Bools | None:
        """Which of `rows` must have outcomes. None means all."""
        return ~np.isnan(read_shown_positions(rows)) if self.lists_unshown_items else None

    def read_guardrail(self, column: str, rows: Log) -> Floats:
        """The guardrail `column` of `rows`. Text in it is an error only if a setting names it."""
        if self.guardrails[column].is_presence:
            return rows.read_presence(column).astype(float)
        is_strict = self.guardrails[column].is_declared
        return np.nan_to_num(rows.read_numbers(column, needed=False) if is_strict else rows.read_valid_numbers(column))

    def read_clusters(self, rows: Log) -> Ints:
        """The id of the cluster of each of `rows`."""
        assert self.cluster_column
        ids = rows.read_ids(self.cluster_column, needed=False)
        if not (is_single := self.find_anonymous_rows(ids)).any():
            return ids
        return np.where(is_single, _FIRST_SINGLE_ROW_ID + rows.start_row + np.arange(rows.row_count), ids)

    def find_anonymous_rows(self, ids: Ints) -> Bools:
        """Which of `ids`, from `Log.read_ids` on the cluster column, stand for no one."""
        is_anonymous: Bools = (ids < 0) | (ids == self.cluster_placeholder)
        return is_anonymous

    def create_empty_error(self) -> InputError:
        """The error for a log of which `select_kept_rows` keeps nothing."""
        has_window = " and has a final reward" * bool(self.reward.window or self.reward.sentinel)
        return InputError(f"No row of the log lies between the settings 'date_from' and 'date_to'{has_window}.")

    def select_kept_rows(self, partition: Partition) -> Bools | slice:
        """The rows of `partition` that pass the date filter, and whose reward is final."""
        is_kept: Bools | None = partition.get("is_final")
        if self.day_filter:
            is_within = (partition["day"] >= self.day_filter[0]) & (partition["day"] <= self.day_filter[1])
            is_kept = is_within if is_kept is None else is_kept & is_within
        return slice(None) if is_kept is None else is_kept

    def get_guardrail_values(self, partition: Partition) -> dict[str, Floats]:
        """The guardrails' columns of `partition`, by name."""
        return {column: partition["guardrail", column] for column in self.guardrails}


def read_shown_positions(rows: Log) -> Floats:
    """For a log that lists unshown items: the position of each of `rows`, 0 without that role, and NaN if unshown."""
    flags: Bools | None = rows.read_flags(rows.roles["shown"]) if "shown" in rows.roles else None
    position: Floats = np.zeros(rows.row_count)
    if "position" in rows.roles:
        position = rows.read_numbers(rows.roles["position"], needed=False if flags is None else flags)
    return position if flags is None else np.where(flags, position, np.nan)


def find_placeholder_id(log: Log, column: str | None) -> int:
    """The id of the placeholder in `column` of `log`, as `read_ids` gives it, or −1 if there is none."""
    index = log.profile[column].placeholder_index if column else None
    if column is None or index is None:
        return -1
    row = log.profile.get_row(index)
    return int(log.slice_rows(row, row + 1).read_ids(column, needed=False)[0])


def sample_shown_mask(log: Log, lists_unshown_items: bool) -> Bools:
    """Which rows of the profile of `log` were shown, which is all unless it `lists_unshown_items`."""
    is_shown = np.ones(log.profile.row_count, bool)
    if lists_unshown_items and "position" in log.roles:
        is_shown &= log.profile[log.roles["position"]].codes >= 0
    if lists_unshown_items and "shown" in log.roles:
        is_shown &= log.profile[log.roles["shown"]].numbers == 1
    return is_shown
