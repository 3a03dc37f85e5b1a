"""The store of saved analyses: who finds and changes what, and what survives a kill, a race and an upgrade."""

import os
import random
import re
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from slatelab.dashboard.state import log_store, saved_database, saved_store
from slatelab.dashboard.state.saved_database import get_database_path
from slatelab.dashboard.state.saved_store import OPERATOR, Visitor
from slatelab.engine.data import Upload
from slatelab.scenarios import InputError

AUTHOR, COLLEAGUE, STRANGER = Visitor("author"), Visitor("colleague"), Visitor()
UPLOAD = Upload("log.csv", b"price,value\n1,2\n")

pytestmark = pytest.mark.usefixtures("data_directory")


def save_entry(title, author=AUTHOR, rows=None, **fields):
    entry = saved_store.create_entry(
        title, "replay", author, log_id=log_store.create_log_id() if rows else "", **fields
    )
    saved_store.save_entry(entry, "{}", None, rows)
    return entry


def list_titles(visitor):
    return [entry.title for entry in saved_store.list_entries(visitor)]


def write_released_log(directory):
    """A stored log as release 0.1 wrote it."""
    (path := directory / "logs" / ("a" * 32)).mkdir(parents=True)
    (path / "name").write_text("März.csv", "utf-8")
    (path / "log").write_bytes(UPLOAD.data)
    return path


def run_savers(directory, round_count, mode):
    """The output of concurrent_saves.py, after checking that every save that it completed is whole."""
    command = [sys.executable, Path(__file__).with_name("concurrent_saves.py"), str(round_count), mode]
    environment = os.environ | {"XDG_DATA_HOME": str(directory.parent)}
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    entries = [entry for entry in saved_store.list_entries(OPERATOR) if entry.kind == "evaluate"]
    assert set(re.findall(r"saved (\w+)", output)) <= {entry.id for entry in entries}
    for entry in entries:
        assert saved_store.read_snapshot(entry.id).decode() == random.Random(entry.id).randbytes(30_000).hex()
        assert log_store.read_log(entry.log_id).data == entry.id.encode()
    with closing(sqlite3.connect(get_database_path())) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return output


def test_two_processes_saving_into_a_new_store_lose_nothing(data_directory):
    assert run_savers(data_directory, 1, "finish").count("saved") == len(list_titles(OPERATOR)) == 30


def test_killed_saves_lose_nothing_and_leave_no_partial_entry(data_directory, monkeypatch):
    output = run_savers(data_directory, 24, "kill")
    assert "saved" in output and "interrupted transaction" in output
    monkeypatch.setattr(log_store, "_STAGING_TIMEOUT_SECONDS", -1)
    listed_log_ids = {entry.log_id for entry in saved_store.list_entries(OPERATOR)}
    assert {path.name for path in (data_directory / "logs").iterdir()} == listed_log_ids


def test_lists_hold_only_what_is_listed_and_the_visitors_own(data_directory):
    os.utime(write_released_log(data_directory) / "name", (0, 0))
    save_entry("saved before sharing", OPERATOR)
    save_entry("anonymous", STRANGER)
    private = save_entry("private", rows=UPLOAD)
    save_entry("public", is_listed=True)
    assert list_titles(OPERATOR) == ["public", "private", "anonymous", "saved before sharing", "März.csv"]
    assert list_titles(AUTHOR) == ["public", "private"]
    assert list_titles(COLLEAGUE) == list_titles(STRANGER) == ["public"]
    assert saved_store.find_entry(private.id) == private
    saved_store.set_listed(private, True, AUTHOR)
    assert list_titles(COLLEAGUE) == ["public", "private"]


@pytest.mark.parametrize("visitor", [COLLEAGUE, STRANGER])
@pytest.mark.parametrize("author", [AUTHOR, OPERATOR])
def test_others_cannot_unlist_or_delete(visitor, author):
    entry = save_entry("public", author, UPLOAD, is_listed=True)
    with pytest.raises(InputError, match="Only the author"):
        saved_store.set_listed(entry, False, visitor)
    with pytest.raises(InputError, match="Only the author"):
        saved_store.delete_entry(saved_store.find_log_entry(entry.log_id), visitor)
    assert saved_store.find_entry(entry.id) == entry and log_store.has_log(entry.log_id)


def test_released_log_can_still_be_deleted_through_its_link(data_directory):
    path = write_released_log(data_directory)
    saved_store.delete_entry(saved_store.find_log_entry(path.name), STRANGER)
    assert not list(path.parent.iterdir())


def test_deletion_leaves_nothing_in_the_private_files(data_directory):
    kept, deleted = save_entry("kept", rows=UPLOAD), save_entry("Project Zebra", rows=UPLOAD)
    saved_store.delete_entry(deleted, AUTHOR)
    assert b"Zebra" not in get_database_path().read_bytes()
    assert [path.name for path in (data_directory / "logs").iterdir()] == [kept.log_id]
    assert stat.S_IMODE(get_database_path().parent.stat().st_mode) == 0o700
    with pytest.raises(InputError, match="no such saved analysis"):
        saved_store.read_snapshot(deleted.id)


def test_reading_creates_no_file(data_directory):
    assert list_titles(OPERATOR) == [] and not data_directory.exists()


def test_damaged_database_is_named_and_left_alone(data_directory):
    get_database_path().parent.mkdir(parents=True)
    get_database_path().write_bytes(content := b"not a database" * 100)
    with pytest.raises(InputError, match=r"analyses\.sqlite3 cannot be used"):
        save_entry("title", rows=UPLOAD)
    assert get_database_path().read_bytes() == content and not log_store.list_logs()


def test_migration_is_atomic_and_a_newer_database_is_refused(monkeypatch):
    save_entry("old")
    released, addition = saved_database.MIGRATIONS, "ALTER TABLE analyses ADD COLUMN note TEXT"
    monkeypatch.setattr(saved_database, "MIGRATIONS", (*released, addition, "not SQL"))
    with pytest.raises(InputError, match="syntax error"):
        list_titles(OPERATOR)
    monkeypatch.setattr(saved_database, "MIGRATIONS", (*released, addition))  # It would fail if it had been applied.
    assert list_titles(OPERATOR) == ["old"]
    monkeypatch.setattr(saved_database, "MIGRATIONS", released)
    with pytest.raises(InputError, match="Upgrade Slatelab"):
        save_entry("new")


def test_command_lists_everything_and_asks_before_deleting(data_directory, call_command, monkeypatch):
    path = write_released_log(data_directory)
    save_entry("two\tlines\n\x1b[2J")
    lines = call_command("saved", check=True).stdout.splitlines()
    assert [len(line.split("\t")) for line in lines] == [7, 7] and "\x1b" not in lines[0]
    monkeypatch.setattr("typer.confirm", lambda text, abort: sys.exit(1))
    assert call_command("saved", "--delete", path.name).returncode and path.exists()
    call_command("saved", "--delete", path.name, "--yes", check=True)
    assert not path.exists()
    assert "Nothing is saved with the id" in call_command("saved", "--delete", path.name).stderr
