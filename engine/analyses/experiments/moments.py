"""The moments of users' running totals, by arm and by look. A look is a day, or a few days in a long test.

Each user has a vector v of totals so far, laid out as the constants below say. Σ v vᵀ over an arm's users holds their
count, and every mean and covariance. Partitions hold whole users, so these sums add up over partitions.
"""

import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.analyses.experiments.schema import ExperimentSchema
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.data import NON_NEGATIVE, Log
from slatelab.engine.data.constraints import FILL_WITH_ZERO
from slatelab.engine.data.partitions import Fragment, Partition, PartitionStore, PartitionWriter, select_rows
from slatelab.engine.data.times import to_days
from slatelab.engine.stats.accumulators import merge_accumulators
from slatelab.scenarios.errors import InputError, quote_value

# Indices into v. USERS is 1 for everyone, and COVARIATE is that of the user's first row. Guardrails follow REWARD.
USERS, COVARIATE, ROWS, DENOMINATOR, REWARD = range(5)
MAX_DAYS = 1100
_MAX_LOOKS = 60


class _PartitionSums(NamedTuple):
    increments: Floats  # (arms, looks, v, v): the change of Σ v vᵀ at each look.
    cohort_totals: Floats
    non_binary_counts: Ints
    crossover_count: int
    crossover_rows: list[int]  # One for each partition that has a user in several arms.


@dataclass(frozen=True)
class UserMoments:
    """What a test's log says, without its rows."""

    products: Floats  # (arms, looks, v, v): Σ v vᵀ as of each look.
    cohort_totals: Floats  # (arms, looks, v): Σ v at the end, by the look at which users first appear.
    is_binary: Bools  # By outcome: whether every row holds 0 or 1.
    crossover_count: int  # Users in several arms. Unless they were dropped, they count once in each.
    crossover_row: int | None  # The index of a row of one of them.
    first_day: float
    look_days: Ints  # The days that the test had run at each look. Without times, one look after 1 day.

    @property
    def user_counts(self) -> Floats:
        """By arm, at the end."""
        return self.products[:, -1, USERS, USERS]


def accumulate_users(log: Log, schema: ExperimentSchema, drops_crossovers: bool) -> UserMoments:
    """Read `log` by `schema`, regroup its rows by user, and add up the users."""
    with PartitionStore(log) as store:
        days: list[float] = []
        for fragments, day_range in log.map_chunks(partial(_read_rows, schema, store.writer), label="Reading the log"):
            store.add_fragments(fragments)
            days += day_range
        first_day, day_count = min(days), int(max(days) - min(days)) + 1
        if day_count > MAX_DAYS:
            raise InputError(
                f"Column {quote_value(log.roles['time'])} spans {day_count:,} days, and the limit is {MAX_DAYS:,}. "
                f"Correct any stray dates, or {log.format_unset_advice('time')}."
            )
        look_days = np.arange(day_count, 0, -math.ceil(day_count / _MAX_LOOKS))[::-1]
        sum_users = partial(_sum_users, schema, first_day + look_days - 1, drops_crossovers)
        sums = reduce(merge_accumulators, store.map_partitions(sum_users, "Adding up users"))
    return UserMoments(
        sums.increments.cumsum(axis=1),
        sums.cohort_totals,
        sums.non_binary_counts == 0,
        sums.crossover_count,
        min(sums.crossover_rows, default=None),
        first_day,
        look_days,
    )


def _read_rows(schema: ExperimentSchema, writer: PartitionWriter, rows: Log) -> tuple[list[Fragment], list[float]]:
    """The fragments of `rows`, and their first and last day."""
    roles, index = rows.roles, np.arange(rows.start_row, rows.start_row + rows.row_count)
    columns: Partition = {
        "row": index,
        "arm": rows.read_labels(roles["arm"]).codes.astype(np.int8),
        "user": rows.read_ids(roles["unit"]) if "unit" in roles else index,
        REWARD: rows.read_numbers(roles["reward"], advice=FILL_WITH_ZERO),
    }
    for variable, (column, *_, is_presence) in enumerate(schema.outcomes[1:], REWARD + 1):
        values = rows.read_presence(column) if is_presence else rows.read_numbers(column, needed=False)
        columns[variable] = np.nan_to_num(values)
    if "denominator" in roles:
        columns[DENOMINATOR] = rows.read_numbers(roles["denominator"], NON_NEGATIVE, advice=FILL_WITH_ZERO)
    if "covariate" in roles:
        covariate = rows.read_numbers(roles["covariate"], needed=False)
        columns[COVARIATE] = np.nan_to_num(covariate - schema.covariate_center)
    day_range = [0.0]
    if schema.has_days:
        time = to_days(rows.read_times(roles["time"])) if schema.has_dates else rows.read_numbers(roles["time"])
        columns["time"], day_range = time, [math.floor(time.min()), math.floor(time.max())]
    if schema.sentinel:
        is_code = np.isin(columns[REWARD], schema.sentinel[0])
        columns[REWARD] = np.where(is_code, 0.0, columns[REWARD])
        columns = select_rows(columns, ~is_code) if schema.sentinel[1] == "drop" else columns
    return writer.split_rows(columns, columns["user"]), day_range


def _sum_users(schema: ExperimentSchema, last_days: Floats, drops_crossovers: bool, rows: Partition) -> _PartitionSums:
    """The sums of the users in `rows`, at looks that end with `last_days`."""
    arm_count, look_count, size = len(schema.arms), len(last_days), REWARD + len(schema.outcomes)
    user, users = pd.factorize(rows["user"])
    last_arm = np.empty(len(users), np.int8)
    last_arm[user] = rows["arm"]
    is_other_arm = rows["arm"] != last_arm[user]
    is_crossover = np.bincount(user[is_other_arm], minlength=len(users)) > 0
    crossover_rows = rows["row"][is_other_arm][:1].tolist()
    if drops_crossovers:
        rows, user = select_rows(rows, ~is_crossover[user]), user[~is_crossover[user]]

    look = np.searchsorted(last_days, np.floor(rows["time"])) if schema.has_days else 0
    # A cell is one user's rows in one arm and look. Sorted cells hold each such user's looks together and in order.
    keys, cell = np.unique((user * arm_count + rows["arm"]) * look_count + look, return_inverse=True)
    is_first = np.diff(keys // look_count, prepend=-1) > 0
    added = np.zeros((len(keys), size))
    added[:, USERS], added[:, ROWS] = is_first, np.bincount(cell)
    for variable in (each for each in range(DENOMINATOR, size) if each in rows):
        added[:, variable] = np.bincount(cell, rows[variable])
    if COVARIATE in rows:
        added[:, COVARIATE] = _average_earliest(rows[COVARIATE], rows.get("time", rows["row"]), cell) * is_first
    first_cells, owner = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    previous = np.cumsum(added, axis=0) - added
    previous -= previous[first_cells][owner]

    group = keys % (arm_count * look_count)
    order, ends = np.argsort(group.astype(np.int16), kind="stable"), np.cumsum(np.bincount(group))
    increments = np.zeros((arm_count * look_count, size, size))
    for index, cells in enumerate(np.split(order, ends[:-1])):
        change, before = added[cells], previous[cells]
        increments[index] = change.T @ (change + before) + before.T @ change
    cohort = group[first_cells][owner]
    cohort_totals = np.transpose([np.bincount(cohort, column, arm_count * look_count) for column in added.T])
    return _PartitionSums(
        increments.reshape(arm_count, look_count, size, size),
        cohort_totals.reshape(arm_count, look_count, size),
        np.array([np.count_nonzero((rows[each] != 0) & (rows[each] != 1)) for each in range(REWARD, size)]),
        int(is_crossover.sum()),
        crossover_rows,
    )


def _average_earliest(values: Floats, time: Floats, cell: Ints) -> Floats:
    """By `cell`, the mean of `values` at its earliest `time`. A later value may already depend on the arm."""
    earliest = np.full(cell.max(initial=-1) + 1, np.inf)
    np.minimum.at(earliest, cell, time)
    is_earliest = time == earliest[cell]
    return np.bincount(cell, values * is_earliest) / np.bincount(cell, is_earliest)
