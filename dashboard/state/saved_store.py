"""Saved analyses, and who may see and change them.

An entry's id is random, so its link is the permission to read it. Lists hold only what is listed and what the visitor
saved. Only the author may list, unlist or delete an entry. The operator may do all of these to every entry.
"""

import secrets
import zlib
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

from slatelab.dashboard.state import log_store
from slatelab.dashboard.state.saved_database import open_database
from slatelab.engine.core.run_record import RunRecord
from slatelab.engine.data import Source
from slatelab.scenarios.errors import InputError

SAVED_PAGE, ID_PARAMETER = "saved", "id"  # An entry's link is /saved?id=<id>.
STORED_LOG_KIND = "log"  # The kind of a stored log that belongs to no saved analysis.
MISSING_ENTRY_MESSAGE = "There is no such saved analysis: it was deleted, or it was saved on another computer."


@dataclass(frozen=True)
class Visitor:
    """Whoever uses the store."""

    id: str = ""  # Empty if they cannot be recognized again.
    is_operator: bool = False  # Whether they work on the computer that holds the store, and could read its files.

    def can_change(self, entry: SavedEntry) -> bool:
        """Whether they may list, unlist and delete `entry`. A log without an author belongs to whoever has its link."""
        return self.is_operator or entry.kind == STORED_LOG_KIND or bool(self.id and self.id == entry.author)

    def can_find(self, entry: SavedEntry) -> bool:
        """Whether they may learn of `entry` without its link."""
        return entry.is_listed or self.can_change(entry)


OPERATOR = Visitor(is_operator=True)


@dataclass(frozen=True)
class SavedEntry:
    """What a list shows of a saved analysis. Its fields are columns of the database."""

    id: str
    title: str
    saved_at: datetime  # With its time zone.
    kind: str  # The name of its analysis or study, or STORED_LOG_KIND.
    headline: str = ""
    author: str = ""  # A `Visitor.id`.
    is_listed: bool = False
    link: str = ""  # The page and query string that compute it again, if any do.
    log_id: str = ""  # Its own copy of the rows, if they were stored.
    previous_id: str = ""  # The entry that it repeats on new data.


_COLUMNS = [field.name for field in fields(SavedEntry)]


def create_entry(title: str, kind: str, author: Visitor, **other_fields: Any) -> SavedEntry:
    """An entry with a new id and the current time, which is not saved yet."""
    return SavedEntry(secrets.token_hex(16), title, datetime.now().astimezone(), kind, author=author.id, **other_fields)


def save_entry(entry: SavedEntry, snapshot: str, record: RunRecord | None, rows: Source | None = None) -> None:
    """Save `entry` with the text of its `snapshot`, and any `rows` as its `log_id`.

    The rows are written first, so a process that is killed meanwhile leaves no entry that lacks a part.
    """
    values = vars(entry) | {
        "saved_at": entry.saved_at.isoformat(),
        "record": record.dump_document() if record else "",
        "snapshot": zlib.compress(snapshot.encode()),
    }
    if rows is not None:
        log_store.save_log(rows, entry.log_id)
    try:
        with open_database(for_writing=True) as database:
            placeholders = ", ".join(f":{name}" for name in values)
            database.execute(f"INSERT INTO analyses ({', '.join(values)}) VALUES ({placeholders})", values)
    except InputError:
        if rows is not None:
            log_store.delete_log(entry.log_id)
        raise


def list_entries(visitor: Visitor) -> list[SavedEntry]:
    """The entries that `visitor` can find, newest first. The operator also finds logs without an analysis."""
    stored_logs = log_store.list_logs() if visitor.is_operator else []
    entries = _select_entries()
    owned_log_ids = {entry.log_id for entry in entries}
    entries += [_describe_stored_log(log) for log in stored_logs if log.id not in owned_log_ids]
    return sorted(filter(visitor.can_find, entries), key=lambda entry: entry.saved_at, reverse=True)


def find_entry(entry_id: str) -> SavedEntry | None:
    """The entry `entry_id`, for whoever has that id."""
    return next(iter(_select_entries("id = ?", entry_id)), None)


def find_log_entry(log_id: str) -> SavedEntry | None:
    """The entry whose rows are the stored log `log_id`, for whoever has that id."""
    return next(
        iter(_select_entries("log_id = ?", log_id) or map(_describe_stored_log, log_store.list_logs(log_id))), None
    )


def read_snapshot(entry_id: str) -> bytes:
    """The text of the snapshot of `entry_id`. A missing or damaged one raises InputError."""
    try:
        return zlib.decompress(_read_column("snapshot", entry_id))
    except zlib.error:
        raise InputError("The saved analysis is damaged.") from None


def read_record(entry_id: str) -> RunRecord | None:
    """The record of `entry_id`, or None if it is a scenario. A missing entry raises InputError."""
    text = _read_column("record", entry_id)
    return RunRecord.parse_document(text) if text else None


def read_previous_record(entry: SavedEntry, visitor: Visitor) -> RunRecord | None:
    """The record of the run that `entry` repeats, unless it was deleted or `visitor` cannot find it."""
    previous = find_entry(entry.previous_id)
    return read_record(previous.id) if previous and visitor.can_find(previous) else None


def list_records(visitor: Visitor, *kinds: str) -> dict[SavedEntry, RunRecord]:
    """The readable records of the analyses of these `kinds` that `visitor` can find, newest first."""
    records = {}
    for entry in list_entries(visitor):
        with suppress(InputError):  # The entry's own page gives the cause.
            if entry.kind in kinds and (record := read_record(entry.id)):
                records[entry] = record
    return records


def set_listed(entry: SavedEntry, is_listed: bool, visitor: Visitor) -> SavedEntry:
    """List `entry` for everyone on a shared server, or unlist it."""
    _check_permission(entry, visitor)
    with open_database(for_writing=True) as database:
        database.execute("UPDATE analyses SET is_listed = ? WHERE id = ?", (is_listed, entry.id))
    return replace(entry, is_listed=is_listed)


def delete_entry(entry: SavedEntry, visitor: Visitor) -> None:
    """Delete `entry` and its rows. The rows go first, so that an interrupted deletion can be repeated."""
    _check_permission(entry, visitor)
    if entry.log_id:
        log_store.delete_log(entry.log_id)
    with open_database(for_writing=True) as database:
        database.execute("DELETE FROM analyses WHERE id = ?", (entry.id,))


def _describe_stored_log(log: log_store.StoredLog) -> SavedEntry:
    return SavedEntry(log.id, log.name, log.stored_at, STORED_LOG_KIND, log_id=log.id)


def _check_permission(entry: SavedEntry, visitor: Visitor) -> None:
    if not visitor.can_change(entry):
        raise InputError("Only the author of a saved analysis can change or delete it.")


def _select_entries(condition: str = "TRUE", *parameters: str) -> list[SavedEntry]:
    with open_database() as database:
        rows = database.execute(f"SELECT {', '.join(_COLUMNS)} FROM analyses WHERE {condition}", parameters).fetchall()
    return [
        replace(entry, saved_at=datetime.fromisoformat(str(entry.saved_at)), is_listed=bool(entry.is_listed))
        for entry in (SavedEntry(*row) for row in rows)
    ]


def _read_column(column: str, entry_id: str) -> Any:
    with open_database() as database:
        row = database.execute(f"SELECT {column} FROM analyses WHERE id = ?", (entry_id,)).fetchone()
    if row is None:
        raise InputError(MISSING_ENTRY_MESSAGE)
    return row[0]
