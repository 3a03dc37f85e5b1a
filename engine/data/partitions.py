"""Partitions of a log's numeric columns, and their storage between passes.

Rows are regrouped by a key, so that no user or session is split. The partitions depend on the data alone, and each
holds its rows in the order of the log, so sums over them do not depend on the workers.
"""

import os
import pickle
import secrets
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import NamedTuple, Self

import numpy as np

from slatelab.engine.arrays import Array, Bools, Ints
from slatelab.engine.data.log import Log
from slatelab.engine.data.passes import UnreachableDataError
from slatelab.scenarios.errors import InputError

type Partition = dict[Hashable, Array]  # Columns of equal length.

_MIN_PARTITION_ROWS = 2**16  # Small enough for the processor's cache.
_MAX_PARTITION_ROWS = 2**19
_PREFERRED_COUNT = 64  # Enough tasks for several workers, and few enough for each to outweigh its overhead.


def select_rows(partition: Partition, rows: Ints | Bools | slice) -> Partition:
    """Every column of `partition`, indexed by `rows`."""
    return {name: column[rows] for name, column in partition.items()}


def concatenate_partitions(partitions: Iterable[Partition]) -> Partition:
    """The rows of one or more `partitions` with the same columns, in order."""
    first, *rest = partitions
    return {name: np.concatenate([first[name], *(other[name] for other in rest)]) for name in first} if rest else first


def group_rows(partition: Partition, groups: Ints) -> Iterator[tuple[int, Partition]]:
    """Each non-empty group with its rows, in their order. `groups` has a code from 0 to 2¹⁵ − 1 for each row."""
    counts = np.bincount(groups)
    if counts[-1] != len(groups):
        partition = select_rows(partition, np.argsort(groups.astype(np.int16), kind="stable"))
    ends = np.cumsum(counts)
    for group in np.flatnonzero(counts).tolist():
        yield group, select_rows(partition, slice(ends[group] - counts[group], ends[group]))


class _Location(NamedTuple):
    path: Path
    offset: int


class Fragment(NamedTuple):
    """Some rows of the partition `partition_index`, or where they are."""

    partition_index: int
    row_count: int
    content: Partition | _Location


@dataclass(frozen=True)
class PartitionWriter:
    """Splits rows into Fragments. A task can take it along, and return those to `PartitionStore.add_fragments`."""

    partition_count: int
    log_row_count: int
    directory: Path | None

    def split_rows(self, rows: Partition, keys: Ints | None, row_indices: Ints | None = None) -> list[Fragment]:
        """The fragments of `rows`, which keep equal `keys` together. Without keys, neighboring `row_indices` are."""
        if keys is None:
            assert row_indices is not None
            groups = row_indices * self.partition_count // self.log_row_count
        else:
            groups = keys % self.partition_count
        pieces = group_rows(rows, groups) if len(groups) else ()
        return self.write_fragments([Fragment(index, len(next(iter(each.values()))), each) for index, each in pieces])

    def write_fragments(self, fragments: list[Fragment]) -> list[Fragment]:
        """`fragments` with their rows moved to a new file, if there is a directory and this process can see it."""
        if not self.directory or not self.directory.is_dir() or not fragments:
            return fragments
        # A task that is run again writes a file of its own, so a half-written one is never read.
        path, written = self.directory / secrets.token_hex(8), []
        try:
            with path.open("xb") as file:
                for fragment in fragments:
                    written.append(fragment._replace(content=_Location(path, file.tell())))
                    pickle.dump(fragment.content, file, protocol=5)
        except OSError as error:
            raise InputError(
                f"The log's working data could not be written to {gettempdir()}: {os.strerror(error.errno or 0)}. "
                "Set TMPDIR to a larger disk."
            ) from None
        return written


class PartitionStore:
    """The partitions of `log`: in memory or, for a long log, in a private directory until the `with` block ends.

    Unless `splits_short_log`, a log that is not long makes one partition.
    """

    def __init__(self, log: Log, splits_short_log: bool = True) -> None:
        self._passes, row_count = log.passes, log.row_count
        self._directory = (
            TemporaryDirectory(prefix="slatelab-work-", ignore_cleanup_errors=True) if log.is_long else None
        )
        count = max(min(-(-row_count // _MIN_PARTITION_ROWS), _PREFERRED_COUNT), -(-row_count // _MAX_PARTITION_ROWS))
        if directory := Path(self._directory.name, "fragments") if self._directory else None:
            directory.mkdir(mode=0o700)
        self.writer = PartitionWriter(count if splits_short_log or log.is_long else 1, row_count, directory)
        self._fragments: dict[int, list[Fragment]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._fragments.clear()
        if self._directory and (directory := self.writer.directory):
            with suppress(OSError):  # After an interrupt, tasks may still be running. The rename stops their writes.
                directory.rename(directory.with_name("discarded"))
            self._directory.cleanup()

    def clear_fragments(self) -> None:
        """Delete every partition."""
        self._fragments.clear()
        for path in self.writer.directory.iterdir() if self.writer.directory else ():
            path.unlink()

    def add_fragments(self, fragments: list[Fragment]) -> None:
        """Append the result of `writer.split_rows` to the partitions."""
        if fragments and not isinstance(fragments[0].content, _Location):
            fragments = self.writer.write_fragments(fragments)
        for fragment in fragments:
            self._fragments.setdefault(fragment.partition_index, []).append(fragment)

    def append_partition(self, rows: Partition) -> None:
        """Add `rows` as a new last partition."""
        self.add_fragments([Fragment(max(self._fragments, default=-1) + 1, len(next(iter(rows.values()))), rows)])

    @property
    def row_counts(self) -> list[int]:
        """Of each partition that has rows, in order."""
        return [sum(each.row_count for each in partition) for partition in self._list_partitions()]

    def map_partitions[Output](
        self, function: Callable[[Partition], Output], label: str, start: int = 0
    ) -> Iterator[Output]:
        """The pure `function` of each partition that has rows, from the one at `start`. `label` is for the progress."""
        partitions = self._list_partitions()[start:]

        def run_task(fragments: list[Fragment]) -> Output:
            return function(_load_partition(fragments))

        def attach_rows(fragments: list[Fragment]) -> list[Fragment]:
            return [fragments[0]._replace(content=_load_partition(fragments))]

        if self._directory:
            outputs = self._passes.map_tasks(run_task, partitions, attach_rows, "partitions")
        else:
            outputs = map(run_task, partitions)
        return self._passes.track_rows(outputs, self.row_counts[start:], label)

    def iterate_partitions(self, label: str) -> Iterator[Partition]:
        """Each partition that has rows, in order and in this process. `label` starts the progress messages."""
        return self._passes.track_rows(map(_load_partition, self._list_partitions()), self.row_counts, label)

    def load_partition(self, index: int) -> Partition:
        """The partition at `index` among those that have rows."""
        return _load_partition(self._list_partitions()[index])

    def load_rows(self, partition_count: int) -> Partition:
        """The first `partition_count` partitions as one."""
        return _load_partition([each for partition in self._list_partitions()[:partition_count] for each in partition])

    def _list_partitions(self) -> list[list[Fragment]]:
        return [self._fragments[index] for index in sorted(self._fragments)]


def _load_partition(fragments: list[Fragment]) -> Partition:
    return concatenate_partitions(_load_content(fragment.content) for fragment in fragments)


def _load_content(content: Partition | _Location) -> Partition:
    if not isinstance(content, _Location):
        return content
    try:
        with content.path.open("rb") as file:
            file.seek(content.offset)
            rows: Partition = pickle.load(file)  # Only this account can write to the directory.
    except FileNotFoundError, PermissionError:
        raise UnreachableDataError from None
    return rows
