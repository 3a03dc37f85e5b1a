"""Reading and validating a session log's columns, one range of rows at a time, into partitions of whole sessions.

A partition has "row", the index in the log, and these columns as far as the log has them and they are valid:

    "session", "user"       results of `Log.read_ids`
    "item_type"             its code
    "click", "is_sentinel"  whether the click is 1, and whether it is neither 0 nor 1
    "order"                 the step, or else the time
    "day"                   the time in days
    "sequence"              orders a user's sessions that start at the same time
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Array
from slatelab.engine.core.diagnostics import Diagnostic, create_note
from slatelab.engine.data import ANY_NUMBER, Log
from slatelab.engine.data.columns import CHUNK_ROWS
from slatelab.engine.data.constraints import FILL_WITH_ZERO, FLAG, ColumnConstraint
from slatelab.engine.data.partitions import Fragment, Partition, PartitionStore
from slatelab.engine.data.questions import Answer, Question, QuestionError, QuestionList
from slatelab.engine.data.times import MAX_DAY_NUMBER, to_days
from slatelab.engine.stats.accumulators import merge_accumulators
from slatelab.engine.text import format_count
from slatelab.scenarios.calibrate import CalibrateSettings
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.slate import MAX_ITEM_TYPES

_MAX_NAME_LENGTH = 60
_MIN_POSITIVE_SENTINEL = 9  # A smaller number may count clicks.
_DAY_NUMBER = ColumnConstraint("is too large for a day number", high=MAX_DAY_NUMBER)

type _Readers = dict[str, Callable[[Log], Array]]  # By the name of the column that each returns.


class _ClickCounts(NamedTuple):
    click_count: int
    sentinel_count: int
    sentinels: list[float]  # The two lowest values other than 0 and 1.

    def merge(self, other: _ClickCounts) -> _ClickCounts:
        sentinels = sorted({*self.sentinels, *other.sentinels})[:2]
        return _ClickCounts(self.click_count + other.click_count, self.sentinel_count + other.sentinel_count, sentinels)


def get_order_column(roles: dict[str, str]) -> str | None:
    """The column among `roles` that orders the rows of a session, if any does."""
    return roles.get("step") or roles.get("time")


def has_start_times(roles: dict[str, str]) -> bool:
    """Whether `roles` let a user's sessions be assigned to days."""
    return "unit" in roles and "time" in roles


def read_columns(
    log: Log, settings: CalibrateSettings, store: PartitionStore, questions: QuestionList
) -> tuple[list[str], list[Diagnostic]]:
    """Fill `store` with the valid columns of `log`, and return the item types' names and the diagnostics.

    Each invalid column, and a click that `settings` do not explain, adds to `questions`. Without valid session ids,
    `store` stays empty.
    """
    readers: _Readers = {}
    item_types, diagnostics = [], []
    with questions.collect_errors():
        item_types = _list_item_types(log)
        readers["item_type"] = lambda rows: rows.read_labels(rows.roles["item_type"]).codes.astype(np.uint8)
    readers |= {"click": _read_clicks, "session": lambda rows: rows.read_ids(rows.roles["session_id"])}
    if order_column := get_order_column(log.roles):
        readers["order"] = lambda rows: rows.read_steps(order_column)
    if "unit" in log.roles:
        readers["user"] = lambda rows: rows.read_ids(rows.roles["unit"])
    if has_start_times(log.roles):
        column = log.roles["time"]
        has_day_numbers = log.get_column_type(column) == "number" and all(log.profile[column].values < MAX_DAY_NUMBER)
        readers |= {"day": partial(_read_days, has_day_numbers=has_day_numbers), "sequence": _read_sequence}
        diagnostics += [create_note("calibration.day_numbers", column=column)] if has_day_numbers else []
    try:
        clicks = _store_columns(log, readers, store)
    except InputError:  # One error hides the others, so each column is checked in a pass of its own.
        store.clear_fragments()
        valid_readers: _Readers = {}
        for name, reader in readers.items():
            with questions.collect_errors():
                log.check_chunks(reader)
                valid_readers[name] = reader
        clicks = _store_columns(log, valid_readers, store)
    if clicks:
        with questions.collect_errors():
            diagnostics = _check_clicks(log, clicks, settings) + diagnostics
    return item_types, diagnostics


def _store_columns(log: Log, readers: _Readers, store: PartitionStore) -> _ClickCounts | None:
    writer, total = store.writer, None

    def read_range(rows: Log) -> tuple[list[Fragment], _ClickCounts | None]:
        columns: Partition = {name: read(rows) for name, read in readers.items()}
        counts = None
        if (values := columns.get("click")) is not None:
            click, is_sentinel = columns["click"], columns["is_sentinel"] = values == 1, FLAG.find_violations(values)
            counts = _ClickCounts(int(click.sum()), int(is_sentinel.sum()), np.unique(values[is_sentinel])[:2].tolist())
        columns["row"] = np.arange(rows.start_row, rows.start_row + rows.row_count)
        return writer.split_rows(columns, columns["session"]) if "session" in columns else [], counts

    for fragments, counts in log.map_chunks(read_range, CHUNK_ROWS, "Reading the log"):
        store.add_fragments(fragments)
        total = merge_accumulators(total, counts)
    return total


def _list_item_types(log: Log) -> list[str]:
    column = log.roles["item_type"]
    # The vocabulary of a long log's column of ids would not fit in memory.
    is_sampled = log.is_long and log.profile[column].distinct_count > MAX_ITEM_TYPES
    count = log.profile[column].distinct_count if is_sampled else len(log.read_vocabulary(column).values)
    if count > MAX_ITEM_TYPES:
        raise InputError(
            f"Column {quote_value(column)} holds {'at least ' * is_sampled}{count:,} item types, and the limit is "
            f"{MAX_ITEM_TYPES}. Group the items into a few kinds, such as clickbait, news and long read."
        )
    names = log.read_vocabulary(column).names
    if (is_too_long := np.array([len(name) > _MAX_NAME_LENGTH for name in names])).any():
        problem = f"holds a name of over {_MAX_NAME_LENGTH} characters"
        log.check_chunks(lambda rows: rows.reject_rows(is_too_long[rows.read_labels(column).codes], column, problem))
    return names


def _read_clicks(rows: Log) -> Array:
    return rows.read_numbers(rows.roles["click"], ANY_NUMBER, advice=FILL_WITH_ZERO)


def _check_clicks(log: Log, counts: _ClickCounts, settings: CalibrateSettings) -> list[Diagnostic]:
    column, (click_count, sentinel_count, sentinels) = log.roles["click"], counts
    if len(sentinels) > 1 or (sentinels and 0 < sentinels[0] < _MIN_POSITIVE_SENTINEL):
        log.check_chunks(lambda rows: rows.reject_rows(FLAG.find_violations(_read_clicks(rows)), column, FLAG.problem))
    if sentinels and settings.sentinel == "ask":
        text = (
            f"Column {quote_value(column)} holds {sentinels[0]:g} in {format_count(sentinel_count, 'row')}, where "
            "a click is 0 or 1. What does it mean? If the click is unknown, export the log without those users."
        )
        answers = [
            Answer("The item was shown and not clicked", settings={"sentinel": "zero"}),
            Answer("The item was never seen: leave those rows out", settings={"sentinel": "drop"}),
        ]
        raise QuestionError(Question(text, answers))
    dropped_count = sentinel_count if settings.sentinel == "drop" else 0
    if click_count in (0, log.row_count - dropped_count):
        raise InputError(
            f"Column {quote_value(column)} is {int(click_count > 0)} in every row. "
            "Log every item that was shown, clicked or not."
        )
    return [create_note("calibration.unseen_rows", column=column, row_count=dropped_count)] if dropped_count else []


def _read_days(rows: Log, has_day_numbers: bool) -> Array:
    if has_day_numbers:
        return rows.read_numbers(rows.roles["time"], _DAY_NUMBER)
    return to_days(rows.read_times(rows.roles["time"]))


def _read_sequence(rows: Log) -> Array:
    """The order of the session ids. A long log has no sorted vocabulary, so for ids of text it is that of the rows."""
    column = rows.roles["session_id"]
    if not rows.is_long:
        return rows.read_ids(column)
    if rows.get_column_type(column) == "number":
        return rows.read_valid_numbers(column)
    return np.arange(rows.start_row, rows.start_row + rows.row_count)
