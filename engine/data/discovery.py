"""Find a log's data files, and their partition keys, among what Spark, Hive and Delta Lake leave in a directory."""

import glob
import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from itertools import islice, takewhile
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from slatelab.engine.core.diagnostics import Diagnostic, create_note
from slatelab.engine.data import constraints
from slatelab.engine.data.constraints import check_size
from slatelab.engine.data.delta import LOG_DIRECTORY, STREAM_ADVICE, list_delta_files
from slatelab.engine.data.stacking import PartitionKeys
from slatelab.scenarios.errors import InputError, quote_value

type PathPattern = str | os.PathLike[str]

_KEY_VALUE = re.compile(r"([\w.%-]+)=(.*)")
_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_MARKER = re.compile(r"_(SUCCESS|(common_|spark_)?metadata|temporary|delta_log|change_data|(started|committed)_.*)")
_TRANSACTION_ID = re.compile(r"-tid-(\d+)-")


class DataFile(NamedTuple):
    """One file of a log."""

    name: str  # Relative to the directory that holds all the log's files.
    path: Path
    keys: PartitionKeys


def expand_path(pattern: PathPattern) -> list[Path]:
    """The files that `pattern` names: a path, a directory or a glob. An exact name wins: `log[1].csv` is no glob."""
    text = os.path.expanduser(pattern)  # noqa: PTH111
    if os.path.isdir(text):  # noqa: PTH112
        text = f"{glob.escape(text)}/**/[!_]*"
    elif os.path.exists(text):  # noqa: PTH110 (unlike Path.exists, it is False for a name that is too long)
        return [Path(text)]
    literal_count = len(list(takewhile(lambda part: not glob.has_magic(part), PurePath(text).parts)))
    if os.path.isdir(directory := os.path.expanduser(pattern)):  # noqa: PTH111, PTH112
        literal_count = len(PurePath(directory).parts)
    paths = map(Path, filter(os.path.isfile, glob.iglob(text, recursive=True)))  # noqa: PTH207
    visible = (path for path in paths if not any(map(is_hidden, path.parts[literal_count:-1])))
    return sorted(islice(visible, constraints.MAX_LISTED_FILES + 1))


def is_hidden(name: str) -> bool:
    """Whether Spark skips a file or directory with this `name`, such as `_temporary`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def parse_partition_keys(directories: Sequence[str]) -> PartitionKeys:
    """The keys in those names of `directories` that are `key=value`. Year, month and day also give a key `date`."""
    pairs = (map(unquote, match.groups()) for match in map(_KEY_VALUE.fullmatch, directories) if match)
    return _add_date_key({key: None if value == _NULL_VALUE else value for key, value in pairs})


def find_data_files(patterns: Sequence[PathPattern]) -> tuple[list[DataFile], list[Diagnostic]]:
    """The committed data files that `patterns` name, in order, and a note on any that a table's log rules out."""
    # A shell that expands `logs/*` passes the markers too.
    patterns = [each for each in patterns if not _MARKER.fullmatch(Path(each).name)] or patterns
    matches: dict[Path, Path] = {}
    for pattern in patterns:
        if not (paths := expand_path(pattern)):
            raise InputError(f"No file was found at {quote_value(os.fspath(pattern), 300)}.")
        check_size(len(paths), constraints.MAX_LISTED_FILES, "files", "Merge them, or use fewer.")
        data_paths = [path for path in paths if not _MARKER.fullmatch(path.name)] or paths
        matches |= {path.resolve(): Path(os.path.abspath(path)) for path in data_paths}  # noqa: PTH100 (keeps links)

    directories = [Path(os.path.abspath(Path(each).expanduser())) for each in patterns]  # noqa: PTH100
    is_single_file = list(matches.values()) == directories == directories[:1]
    committed = _select_committed(list(matches.values()), directories, is_single_file)
    check_size(len(committed), constraints.MAX_FILES, "files", "Merge them, or use fewer.")
    root = Path(os.path.commonpath([path.parent for path in committed]))
    # Keys above the common directory count too, so that a log keeps its columns when it is narrowed to one partition.
    key_start = len(root.parts) - len(list(takewhile(_KEY_VALUE.fullmatch, reversed(root.parts))))
    files = [
        DataFile(
            str(path.relative_to(root)),
            path,
            parse_partition_keys(path.parts[key_start:-1]) if keys is None and not is_single_file else keys or {},
        )
        for path, keys in committed.items()
    ]
    skipped_count = len(matches) - len(files)
    return files, [create_note("data.stale_files", file_count=skipped_count)] * (skipped_count > 0)


def _add_date_key(keys: dict[str, str | None]) -> PartitionKeys:
    values = {key.casefold(): value or "" for key, value in keys.items()}
    with suppress(KeyError, ValueError, OverflowError):
        if "date" not in values:
            return keys | {"date": date(*(int(values[key]) for key in ("year", "month", "day"))).isoformat()}
    return keys


def _select_committed(
    paths: list[Path], named_paths: list[Path], is_single_file: bool
) -> dict[Path, PartitionKeys | None]:
    """Those of `paths` that are current, each with the partition keys from its Delta table's log if it has one."""
    find_root: Callable[[Path], Path | None] = cache(lambda directory: _find_delta_root(directory, is_single_file))
    list_current, list_stale = cache(list_delta_files), cache(_list_stale_files)
    committed: dict[Path, PartitionKeys | None] = {}
    for path in paths:
        if (root := find_root(path.parent)) and path.suffix == ".parquet":
            if path in list_current(root):
                committed[path] = _add_date_key(dict(list_current(root)[path]))
        elif (root and is_single_file) or (not root and path.name not in list_stale(path.parent)):
            committed[path] = None
    for root in filter(None, {find_root(path.parent) for path in paths}):
        expected = (path for path in list_current(root) if not set(named_paths).isdisjoint(path.parents))
        if absent := next((path for path in expected if path not in committed), None):
            raise InputError(f"The Delta table {root.name} lacks its file {absent.relative_to(root)}.")
    if not committed:
        raise InputError(f"{paths[0].name} was removed from its table, or never committed. Give the table's directory.")
    return committed


def _find_delta_root(directory: Path, is_single_file: bool) -> Path | None:
    """The Delta table that holds `directory`. Other table formats keep stale files too, so they raise InputError."""
    for ancestor in (directory, *directory.parents):
        if (ancestor / LOG_DIRECTORY).is_dir():
            return ancestor
        is_iceberg = ancestor.name == "data" and any(ancestor.with_name("metadata").glob("*.metadata.json"))
        if not is_single_file and (is_iceberg or (ancestor / ".hoodie").is_dir()):
            raise InputError(
                f"These files belong to {'an Iceberg' if is_iceberg else 'a Hudi'} table, and may include deleted "
                f"rows. {STREAM_ADVICE}"
            )
    return None


def _list_stale_files(directory: Path) -> set[str]:
    """The files in `directory` that Databricks's `_started_` and `_committed_` markers show to be stale."""
    markers = {path.name for path in directory.glob("_*")}
    stale = {
        path.name
        for path in directory.glob("*-tid-*")
        if (match := _TRANSACTION_ID.search(path.name))
        and f"_started_{match[1]}" in markers
        and f"_committed_{match[1]}" not in markers
    }
    for name in filter(re.compile(r"_committed_\d+").fullmatch, markers):
        try:
            stale.update(json.loads((directory / name).read_bytes())["removed"])
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(f"The commit marker {name} is damaged ({error}).") from None
    return stale
