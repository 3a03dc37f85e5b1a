"""Uploads whose owners asked to store them: one private directory each, named by a random id."""

import json
import re
import secrets
import shutil
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from platformdirs import user_data_path

from slatelab.engine.core.storage import write_durably
from slatelab.engine.data import Join, JoinedSource, Source, Upload
from slatelab.scenarios.errors import InputError

MISSING_LOG_MESSAGE = (
    "The log behind this link is missing: it was deleted, or it was stored by Slatelab on another computer. "
    "Ask for the file or the report."
)
_JOINS_FILE_NAME = "joins.json"
_STAGING_PREFIX = "unfinished-"
_STAGING_TIMEOUT_SECONDS = 3600  # An older staging directory was left by a process that was killed.
_LOG_ID_PATTERN = re.compile(r"[0-9a-f]{32}")


class StoredLog(NamedTuple):
    id: str
    name: str
    stored_at: datetime


def get_store_directory() -> Path:
    """The directory of all stored logs."""
    return user_data_path("slatelab", appauthor=False) / "logs"


def create_log_id() -> str:
    """An id that cannot be guessed."""
    return secrets.token_hex(16)


def save_log(source: Source, log_id: str) -> None:
    """Store `source` atomically as the new `log_id`. It is an Upload, or a JoinedSource of several."""
    first, joins = (source.log, source.joins) if isinstance(source, JoinedSource) else (source, ())
    files = _dump_upload(first, "")
    for index, join in enumerate(joins):
        files |= _dump_upload(join.source, f"-{index}")
    if joins:
        options = [{name: getattr(join, name) for name in ("keys", "fill_with_zero", "keep_first")} for join in joins]
        files[_JOINS_FILE_NAME] = json.dumps(options).encode()
    _remove_abandoned_directories()
    try:
        get_store_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=_STAGING_PREFIX, dir=get_store_directory()) as staging_directory:
            for name, content in files.items():
                write_durably(Path(staging_directory, name), content)
            Path(staging_directory).rename(_get_log_directory(log_id))
    except OSError as error:
        raise InputError(f"The log could not be stored: {error.strerror}.") from None


def list_logs(id_pattern: str = "*") -> list[StoredLog]:
    """The stored logs whose ids match the glob `id_pattern`, in no particular order."""
    _remove_abandoned_directories()
    logs = []
    for path in get_store_directory().glob(f"{id_pattern}/name"):
        with suppress(OSError):  # It was deleted meanwhile.
            if _LOG_ID_PATTERN.fullmatch(path.parent.name):
                stored_at = datetime.fromtimestamp(path.stat().st_mtime).astimezone()
                logs.append(StoredLog(path.parent.name, path.read_text("utf-8", "replace"), stored_at))
    return logs


def read_log(log_id: str) -> Source:
    """The source that is stored as `log_id`. A missing one raises InputError."""
    directory = _get_log_directory(log_id)
    try:
        first = _read_upload(directory, "")
        if not (directory / _JOINS_FILE_NAME).exists():
            return first
        options = json.loads((directory / _JOINS_FILE_NAME).read_bytes())
        joins = (Join(_read_upload(directory, f"-{index}"), **each) for index, each in enumerate(options))
        return JoinedSource(first, tuple(joins))
    except OSError:
        raise InputError(MISSING_LOG_MESSAGE) from None


def has_log(log_id: str) -> bool:
    """Whether a log is stored as `log_id`."""
    return (_get_log_directory(log_id) / "log").exists()


def delete_log(log_id: str) -> None:
    """Delete the log that is stored as `log_id`, if there is one."""
    try:
        # Renamed first, so that a process that is killed meanwhile leaves no partial log.
        shutil.rmtree(_get_log_directory(log_id).rename(get_store_directory() / f"{_STAGING_PREFIX}{log_id}"))
    except FileNotFoundError:
        pass
    except OSError as error:
        raise InputError(f"The stored log could not be deleted: {error.strerror}.") from None


def _remove_abandoned_directories() -> None:
    for path in get_store_directory().glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_ctime > _STAGING_TIMEOUT_SECONDS:
                shutil.rmtree(path)


def _get_log_directory(log_id: str) -> Path:
    if not _LOG_ID_PATTERN.fullmatch(log_id):
        raise InputError("This link is damaged: its 'log' is not the id of a stored log.")
    return get_store_directory() / log_id


def _dump_upload(upload: Source, suffix: str) -> dict[str, bytes]:
    assert isinstance(upload, Upload)
    return {f"name{suffix}": upload.name.encode(), f"log{suffix}": upload.data}


def _read_upload(directory: Path, suffix: str) -> Upload:
    return Upload((directory / f"name{suffix}").read_text("utf-8"), (directory / f"log{suffix}").read_bytes())
