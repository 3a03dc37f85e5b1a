"""The sums that show which spare columns are clusters or outcomes. They are taken while the log is first read."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slatelab.engine.analyses.decisions.dependence import GroupKey
from slatelab.engine.analyses.decisions.outcomes import compute_shift_sums
from slatelab.engine.arrays import Floats
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Partition
from slatelab.engine.ope.accumulators import SumAccumulator
from slatelab.engine.ope.feedback import compute_weight


@dataclass(frozen=True)
class SpareColumnScan:
    """What a task needs to know for those sums."""

    keys: Sequence[GroupKey]
    outcome_means: Mapping[str, float]  # By column.
    presence_columns: Sequence[str]  # Those of them that are 1 wherever a cell is filled.
    reward_center: float  # In units of `reward_scale`.
    reward_scale: float
    target_count: int
    probe_actions: Sequence[int]  # Policies that always take one of these stand in for those yet to be trained.
    cluster_column: str | None  # The draft's, if every row has an id there.

    def read_columns(self, rows: Log, columns: Partition) -> Partition:
        """What it needs of `rows` beyond their `columns` under the schema."""
        scanned: Partition = {
            ("group", key.column): key.assign_groups(
                rows, columns["cluster"] if key.column == self.cluster_column else None
            )
            for key in self.keys
        }
        return scanned | {
            ("deviation", column): (
                rows.read_presence(column)
                if column in self.presence_columns
                else np.nan_to_num(rows.read_valid_numbers(column))
            )
            - mean
            for column, mean in self.outcome_means.items()
        }

    def compute_sums(self, partition: Partition) -> dict[Hashable, Floats]:
        """The sums over `partition`, from which it removes the columns that `read_columns` gave."""
        groups = [partition.pop(("group", key.column)) for key in self.keys]
        deviations = {column: partition.pop(("deviation", column)) for column in self.outcome_means}
        policies = [
            next(partition[form, index] for form in ("weight", "marginal", "whole") if (form, index) in partition)
            for index in range(self.target_count)
        ]
        for action in self.probe_actions if "propensity" in partition else ():
            policies.append(compute_weight((partition["action"] == action) * 1.0, partition["propensity"]))
        if not policies:
            return {}
        weights, reward = np.array(policies), partition["reward"] / self.reward_scale
        size = partition["sample_weight"] if "sample_weight" in partition else np.ones(len(reward))
        sums: dict[Hashable, Floats] = {
            ("group", key.column): key.compute_sums(group, weights, reward, self.reward_center, size)
            for key, group in zip(self.keys, groups, strict=True)
        }
        shifts = (weights - 1) * size if deviations else weights
        return sums | {("shift", column): compute_shift_sums(shifts, each) for column, each in deviations.items()}


def select_sums(sums: SumAccumulator, kind: str) -> dict[str, Floats]:
    """The entries of `kind`, "group" or "shift", among the merged `sums` of a SpareColumnScan, by column."""
    return {key[1]: value for key, value in sums.totals.items() if isinstance(key, tuple) and key[0] == kind}
