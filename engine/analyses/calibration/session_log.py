"""A log as partitions of whole users, and the passes over them.

A short log is one partition in memory. A long one is regrouped on disk, first by session and then by user.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.calibration.assembly import assemble_sessions
from slatelab.engine.analyses.calibration.columns import read_columns
from slatelab.engine.analyses.calibration.days import Calendar, DayCounts, StartTimeCounts
from slatelab.engine.analyses.calibration.roles import ROLES, infer_roles
from slatelab.engine.analyses.calibration.sessions import SessionCounts, Sessions, compute_offsets, list_row_indices
from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Fragment, Partition, PartitionStore
from slatelab.engine.data.questions import QuestionList
from slatelab.engine.data.validation import check_duplicate_rows, check_sampled_rows
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.stats.accumulators import merge_accumulators
from slatelab.scenarios.calibrate import CalibrateSettings


class SessionPartition(NamedTuple):
    """All sessions of some users."""

    sessions: Sessions
    ranks: Floats  # (sessions,): a random order, as numbers in [0, 1).
    start_times: Floats | None  # (sessions,) in days, if the log has users and times.

    @classmethod
    def from_columns(cls, columns: Partition, max_steps: int) -> SessionPartition:
        """From the stored `columns` of sessions that are censored at `max_steps`."""
        # Arrays that Ray has delivered are read-only, and numba would compile its kernels again for those.
        item_type, click, user = (
            np.require(columns[name], requirements="W") for name in ("item_type", "click", "user")
        )
        sessions = Sessions(item_type, click, compute_offsets(columns["length"]), user, max_steps)
        return cls(sessions, columns["rank"], columns.get("day"))


@dataclass(frozen=True)
class SessionLog:
    """A validated log of sessions."""

    store: PartitionStore
    counts: SessionCounts
    item_types: list[str]  # The names that `Sessions.item_type` indexes.
    calendar: Calendar | None  # If the log has users and times.
    diagnostics: list[Diagnostic]

    def map_partitions[Output](self, function: Callable[[SessionPartition], Output], label: str) -> Iterator[Output]:
        """As `PartitionStore.map_partitions`."""
        max_steps = self.counts.max_steps
        return self.store.map_partitions(lambda rows: function(SessionPartition.from_columns(rows, max_steps)), label)

    def sum_partitions[Total](self, function: Callable[[SessionPartition], Total], label: str) -> Total:
        """The accumulators that `map_partitions` gives for these arguments, merged in order."""
        return reduce(merge_accumulators, self.map_partitions(function, label))


@contextmanager
def open_sessions(log: Log, settings: CalibrateSettings) -> Iterator[SessionLog]:
    """Validate and sort `log` under `settings`. All open questions and invalid columns raise one QuestionError."""
    questions = QuestionList()
    roles = log.assign_roles(ROLES, settings, questions, infer_roles(log, settings))
    check_sampled_rows(log, questions, roles["click"])
    check_duplicate_rows(log, questions, "impression_id", ("session_id", "step", "item_type"))
    with PartitionStore(log, splits_short_log=False) as store:
        with PartitionStore(log, splits_short_log=False) as by_user:
            with PartitionStore(log, splits_short_log=False) as by_session:
                item_types, diagnostics = read_columns(log, settings, by_session, questions)
                totals, notes = assemble_sessions(log, settings, len(item_types), by_session, by_user, questions)
            hour = settings.day_starts
            if hour is None and totals.start_times and (hour := totals.start_times.infer_day_boundary()):
                notes.append(create_note("calibration.day_boundary", hour=hour))
            calendar = _sort_by_user(by_user, store, settings.seed, totals.start_times, hour or 0)
        if row_count := totals.truncated_row_count:
            warning = create_warning("calibration.truncated", max_steps=totals.counts.max_steps, row_count=row_count)
            diagnostics.insert(0, warning)
        yield SessionLog(store, totals.counts, item_types, calendar, diagnostics + notes)


def _sort_by_user(
    source: PartitionStore, target: PartitionStore, seed: int, start_times: StartTimeCounts | None, boundary_hour: int
) -> Calendar | None:
    """Store each partition of `source` in `target` as one fragment, with ranks, and find the days that they cover."""
    writer = target.writer

    def sort_partition(columns: Partition) -> tuple[list[Fragment], DayCounts | None]:
        user, lengths = columns["user"].astype(np.int64), columns["length"]
        order = np.lexsort((columns.get("sequence", user), user))
        rows = list_row_indices(compute_offsets(lengths)[order], lengths[order])
        index, count = int(user[0]) % writer.partition_count, len(user)
        # Each partition has its own offset, so that ranks are uniform even if partitions hold few sessions.
        ranks = Batch(seed, "holdout", index, count).create_rng().permutation(count) + index / writer.partition_count
        stored: Partition = {name: columns[name][rows] for name in ("item_type", "click")}
        stored |= {"length": lengths[order], "user": user[order], "rank": ranks / count}
        days = None
        if start_times:
            stored["day"] = columns["day"][order]
            days = DayCounts.from_times(stored["day"], boundary_hour, start_times.latest)
        return writer.write_fragments([Fragment(index, len(rows), stored)]), days

    total = None
    for fragments, days in source.map_partitions(sort_partition, "Grouping sessions by user"):
        target.add_fragments(fragments)
        total = merge_accumulators(total, days)
    return Calendar(boundary_hour, total.list_complete_days()) if total else None
