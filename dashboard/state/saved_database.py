"""The SQLite file of saved analyses: its tables, their migrations, and transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from slatelab.dashboard.state import log_store
from slatelab.scenarios.errors import InputError

# `PRAGMA user_version` counts the statements that were applied. Append to these, and never edit one.
MIGRATIONS = (
    """CREATE TABLE analyses (
        id TEXT PRIMARY KEY,
        title TEXT NOT NULL,
        saved_at TEXT NOT NULL,
        kind TEXT NOT NULL,
        headline TEXT NOT NULL,
        author TEXT NOT NULL,
        is_listed INTEGER NOT NULL,
        link TEXT NOT NULL,
        log_id TEXT NOT NULL,
        previous_id TEXT NOT NULL,
        record TEXT NOT NULL,
        snapshot BLOB NOT NULL
    ) STRICT""",
)
_LOCK_TIMEOUT_SECONDS = 30


def get_database_path() -> Path:
    """The database file, in a private directory beside that of the stored logs."""
    return log_store.get_store_directory().with_name("saved") / "analyses.sqlite3"


@contextmanager
def open_database(for_writing: bool = False) -> Iterator[sqlite3.Connection]:
    """A connection to the migrated database, on which each statement is one transaction. Failures raise InputError.

    Reading creates no file: until the first write, the database is an empty one in memory.
    """
    path = get_database_path()
    try:
        if for_writing:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        location = path if for_writing or path.exists() else ":memory:"
        with closing(sqlite3.connect(location, timeout=_LOCK_TIMEOUT_SECONDS, autocommit=True)) as connection:
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA secure_delete = ON")
            _migrate_database(connection)
            yield connection
    except (sqlite3.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"The saved analyses in {path} cannot be used: {cause}.") from None


def _migrate_database(connection: sqlite3.Connection) -> None:
    if _read_version(connection) == len(MIGRATIONS):
        return
    connection.execute("BEGIN IMMEDIATE")  # Closing the connection after an error rolls it back.
    for statement in MIGRATIONS[_read_version(connection) :]:  # Another process may have applied some meanwhile.
        connection.execute(statement)
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    connection.execute("COMMIT")


def _read_version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise InputError(
            f"The saved analyses have format version {version}, and this Slatelab reads up to version "
            f"{len(MIGRATIONS)}. Upgrade Slatelab to open them."
        )
    return version
