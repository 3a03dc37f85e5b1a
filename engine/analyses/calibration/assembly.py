"""From partitions of whole sessions to partitions of whole users: the rows are ordered, checked and truncated.

A partition of users has "item_type" and "click" for each row. It has "length" and "user" for each session, and "day"
and "sequence" too if the log has start times.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.calibration.columns import get_order_column
from slatelab.engine.analyses.calibration.days import StartTimeCounts
from slatelab.engine.analyses.calibration.roles import MAX_TIE_SHARE
from slatelab.engine.analyses.calibration.sessions import SessionCounts, Sessions, compute_offsets, list_row_indices
from slatelab.engine.arrays import Bools, Ints
from slatelab.engine.core.diagnostics import Diagnostic, create_note
from slatelab.engine.data import Log
from slatelab.engine.data.constraints import MAX_EXAMPLE_ROWS
from slatelab.engine.data.ordering import count_step_gaps, diagnose_step_gaps, sort_steps
from slatelab.engine.data.partitions import (
    Fragment,
    Partition,
    PartitionStore,
    PartitionWriter,
    group_rows,
    select_rows,
)
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.stats.accumulators import merge_accumulators
from slatelab.scenarios.calibrate import CalibrateSettings
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.session import MAX_STEPS
from slatelab.scenarios.settings import UNSET

_MIN_SESSIONS = 50
_MAX_UNORDERED_TIE_SHARE = 0.01  # Of a log that is not sorted by time, so that its order cannot break ties.


class SessionTotals(NamedTuple):
    """What was stored. Those of partitions add under `merge_accumulators`."""

    counts: SessionCounts
    truncated_row_count: int
    start_times: StartTimeCounts | None


class _RowSet(NamedTuple):
    row_count: int
    examples: Ints  # The lowest indices.

    @classmethod
    def from_rows(cls, rows: Ints) -> _RowSet:
        return cls(len(rows), np.sort(rows)[:MAX_EXAMPLE_ROWS].copy())

    def merge(self, other: _RowSet) -> _RowSet:
        examples = np.union1d(self.examples, other.examples)[:MAX_EXAMPLE_ROWS]
        return _RowSet(self.row_count + other.row_count, examples)


class _OrderCounts(NamedTuple):
    session_count: int
    repeated_steps: _RowSet
    changed_users: _RowSet
    gaps: Ints  # From `count_step_gaps`.
    inversion_count: int  # The rows that the log has before the previous row of their session.


def assemble_sessions(
    log: Log,
    settings: CalibrateSettings,
    type_count: int,
    by_session: PartitionStore,
    by_user: PartitionStore,
    questions: QuestionList,
) -> tuple[SessionTotals, list[Diagnostic]]:
    """Move the rows that `read_columns` has stored in `by_session` to `by_user`.

    Args:
        log: It words the errors, and receives the diagnostic of gaps between steps.
        settings: They say which rows to drop.
        type_count: The number of item types.
        questions: If it has any, the rows are only checked. It is raised with those that the checks add.
    """
    writer, is_valid = by_user.writer, not len(questions)

    def assemble_partition(rows: Partition) -> tuple[_OrderCounts, SessionTotals | None, list[Fragment]]:
        order, counts = _order_rows(rows)
        if not is_valid:
            return counts, None, []
        kept_rows = order[~rows["is_sentinel"][order]] if settings.sentinel == "drop" else order
        return counts, *_store_sessions(rows, kept_rows, settings.max_steps or MAX_STEPS, type_count, writer)

    order_counts, totals = None, None
    for counts, stored, fragments in by_session.map_partitions(assemble_partition, "Ordering the rows"):
        by_user.add_fragments(fragments)
        order_counts, totals = merge_accumulators(order_counts, counts), merge_accumulators(totals, stored)
    diagnostics = _check_sessions(log, order_counts, questions) if order_counts else []
    questions.raise_questions()
    assert totals is not None
    if not settings.max_steps:
        by_step = totals.counts.rows
        totals = totals._replace(counts=totals.counts._replace(rows=by_step[by_step.any(axis=1)]))
    return totals, diagnostics


def _order_rows(rows: Partition) -> tuple[Ints, _OrderCounts]:
    """The indices of `rows` by session and then by step, by time or as in the log."""
    steps = rows.get("order", rows["row"])
    order, is_repeated = sort_steps(rows["session"], steps)
    continues = np.diff(rows["session"][order]) == 0
    starts = np.flatnonzero(np.append(True, ~continues))
    has_changed: Bools = np.zeros(len(order), bool)
    if "user" in rows:
        first_users = rows["user"][np.minimum.reduceat(order, starts)]
        has_changed[order] = rows["user"][order] != np.repeat(first_users, np.diff(starts, append=len(order)))
    return order, _OrderCounts(
        len(starts),
        _RowSet.from_rows(rows["row"][is_repeated]),
        _RowSet.from_rows(rows["row"][has_changed]),
        count_step_gaps(steps[order], continues) if steps.dtype.kind == "f" else np.zeros(2, int),
        int(np.count_nonzero(continues & (np.diff(order) < 0))),
    )


def _store_sessions(
    rows: Partition, order: Ints, max_steps: int, type_count: int, writer: PartitionWriter
) -> tuple[SessionTotals, list[Fragment]]:
    starts = np.flatnonzero(np.diff(rows["session"][order], prepend=-1))
    lengths = np.minimum(np.diff(starts, append=len(order)), max_steps)
    per_row = select_rows(
        {name: rows[name] for name in ("item_type", "click")}, order[list_row_indices(starts, lengths)]
    )
    per_session: Partition = {name: rows[name] for name in ("day", "sequence") if name in rows}
    per_session = select_rows(per_session | {"user": rows.get("user", rows["session"])}, order[starts])
    sessions = Sessions(
        per_row["item_type"], per_row["click"], compute_offsets(lengths), per_session["user"], max_steps
    )
    totals = SessionTotals(
        SessionCounts.from_sessions(sessions, type_count),
        len(order) - sessions.click.size,
        StartTimeCounts.from_times(per_session["day"]) if "day" in rows else None,
    )
    fragments = _split_by_user(per_row, per_session | {"length": lengths}, writer.partition_count)
    return totals, writer.write_fragments(list(fragments) if len(order) else [])


def _split_by_user(per_row: Partition, per_session: Partition, partition_count: int) -> Iterator[Fragment]:
    groups = per_session["user"] % partition_count
    row_groups = np.repeat(groups, per_session["length"])
    for (index, rows), (_, sessions) in zip(
        group_rows(per_row, row_groups), group_rows(per_session, groups), strict=True
    ):
        yield Fragment(index, len(rows["click"]), rows | sessions)


def _check_sessions(log: Log, counts: _OrderCounts, questions: QuestionList) -> list[Diagnostic]:
    session_column = quote_value(log.roles["session_id"])

    def reject_rows(rows: _RowSet, role: str, problem: str, advice: str = "") -> None:
        if rows.row_count:
            questions.add_question(
                str(log.create_row_error(rows.examples, rows.row_count, log.roles[role], problem, advice))
            )

    diagnostics = []
    if counts.session_count < _MIN_SESSIONS:
        questions.add_question(
            f"A fit needs at least {_MIN_SESSIONS} sessions, and thousands to be precise. "
            f"Column {session_column} holds {counts.session_count}."
        )
    elif counts.session_count == log.row_count:
        questions.add_question(
            f"Every session in column {session_column} has one row, so nothing shows what an item does to the rest of "
            "a session. Log one row per item shown, with the same id for the whole visit."
        )
    else:
        if get_order_column(log.roles) == log.roles.get("time"):
            diagnostics = _check_order_without_steps(log, counts, questions)
        else:
            reject_rows(counts.repeated_steps, "step", f"is repeated within one {session_column}")
            log.diagnostics += diagnose_step_gaps(log.roles["step"], counts.gaps, "patience")
        advice = "Each session needs an id of its own, even among different users."
        reject_rows(counts.changed_users, "unit", f"changes within one {session_column}", advice)
    return diagnostics


def _check_order_without_steps(log: Log, counts: _OrderCounts, questions: QuestionList) -> list[Diagnostic]:
    problem = "No column was found for the role 'step'"
    if time_column := log.roles.get("time"):
        tie_share = counts.repeated_steps.row_count / (log.row_count - counts.session_count)
        if tie_share <= (_MAX_UNORDERED_TIE_SHARE if counts.inversion_count else MAX_TIE_SHARE):
            return [] if "step" in log.roles else [create_note("calibration.ordered_by_time", column=time_column)]
        problem += f", and {tie_share:.0%} of a session's rows have the {quote_value(time_column)} of the previous one"
    if "step" not in log.declined_roles:
        questions.add_question(
            f"{problem}, so the order within {quote_value(log.roles['session_id'])} is unknown. "
            "A step is a number or a time.",
            Answer("The rows are in the order shown", {"step": UNSET}),
        )
    return []
