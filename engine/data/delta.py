"""The current files of a Delta Lake table, from its transaction log."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from slatelab.engine.data.parquet import open_parquet
from slatelab.engine.data.stacking import PartitionKeys
from slatelab.scenarios.errors import InputError

LOG_DIRECTORY = "_delta_log"
STREAM_ADVICE = "Export it as Parquet, or pass it to the Python API as an Arrow stream."
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")  # Version, and number of parts.


def list_delta_files(root: Path) -> dict[Path, PartitionKeys]:
    """The data files of the latest version of the Delta table in `root`, each with its partition keys.

    A table whose rows or column names cannot be had from those files alone raises InputError.
    """
    additions: dict[tuple[str, bool], dict[str, Any]] = {}  # By path, and whether it has a deletion vector.
    column_mapping = "none"
    try:
        for action in _iterate_actions(root):
            if action.get("sidecar"):
                raise _create_feature_error(root, "V2 checkpoints")
            if metadata := action.get("metaData"):
                column_mapping = dict(metadata.get("configuration") or {}).get("delta.columnMapping.mode", "none")
            if file := action.get("add"):
                additions[file["path"], bool(file.get("deletionVector"))] = file
            if file := action.get("remove"):
                additions.pop((file["path"], bool(file.get("deletionVector"))), None)
        files: dict[Path, PartitionKeys] = {
            Path(os.path.normpath(root / unquote(file["path"]))): dict(file.get("partitionValues") or {})
            for file in additions.values()
        }
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, pa.ArrowException) as error:
        raise InputError(f"The {LOG_DIRECTORY} of the Delta table {root.name} is damaged ({error}).") from None
    if any(has_deletions for _, has_deletions in additions):
        raise _create_feature_error(root, "deletion vectors")
    if column_mapping != "none":
        raise _create_feature_error(root, "column mapping")
    if any(":/" in path for path, _ in additions) or not all(path.is_relative_to(root) for path in files):
        raise _create_feature_error(root, "files outside its directory")
    return files


def _iterate_actions(root: Path) -> Iterator[dict[str, Any]]:
    """The actions of the latest complete checkpoint, then those of each later commit."""
    commits: dict[int, Path] = {}
    checkpoints: dict[tuple[int, int], list[Path]] = {}
    for path in (root / LOG_DIRECTORY).iterdir():
        if match := _COMMIT.fullmatch(path.name):
            commits[int(match[1])] = path
        elif match := _CHECKPOINT.fullmatch(path.name):
            checkpoints.setdefault((int(match[1]), int(match[2] or 1)), []).append(path)
    complete = {version: paths for (version, part_count), paths in checkpoints.items() if len(paths) == part_count}
    base_version = max(complete, default=-1)
    for path in complete.get(base_version, ()):
        file = open_parquet(path)
        names = [name for name in ("add", "metaData", "sidecar") if name in file.schema_arrow.names]
        yield from file.read(names).to_pylist()
    for version in range(base_version + 1, max(commits, default=base_version) + 1):
        if version not in commits:
            raise InputError(f"The {LOG_DIRECTORY} of the Delta table {root.name} lacks version {version}.")
        yield from map(json.loads, filter(bytes.strip, commits[version].read_bytes().splitlines()))


def _create_feature_error(root: Path, feature: str) -> InputError:
    return InputError(f"The Delta table {root.name} uses {feature}, which Slatelab does not read. {STREAM_ADVICE}")
