"""Samples of rows, and an external sort: rows are split into ranges of a key, whose bounds come from a sample."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.arrays import Array, Bools, Ints
from slatelab.engine.data.log import Log
from slatelab.engine.data.partitions import Partition, PartitionStore, concatenate_partitions, select_rows

_GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Its multiples modulo 2⁶⁴ have no short period.
_SAMPLE_ROWS_PER_PARTITION = 256

type RowMapper = Callable[[Callable[[Partition], Any]], Iterator[Any]]  # Maps a function over some rows, in order.


def select_sample(indices: Ints, rate: float) -> Bools:
    """The mask of the share `rate` of the row `indices`. It depends on each index alone."""
    if rate >= 1:
        return np.ones(len(indices), bool)
    return indices.astype(np.uint64) * _GOLDEN_RATIO_MULTIPLIER < np.uint64(rate * 2.0**64)


class _Bounds(NamedTuple):
    """The key and the index of the last row of each partition but the last."""

    keys: Array
    indices: Ints

    def find_partitions(self, rows: Partition) -> Ints:
        if not len(self.keys):
            return np.zeros(len(rows["key"]), np.int64)
        partitions = np.searchsorted(self.keys, rows["key"])
        is_tied = self.keys.take(partitions, mode="clip") == rows["key"]
        ranks = (np.searchsorted(self.keys, self.keys) << 32) + self.indices
        partitions[is_tied] = np.searchsorted(ranks, (partitions[is_tied] << 32) + rows["index"][is_tied])
        return partitions


@contextmanager
def partition_by_key(log: Log, map_rows: RowMapper) -> Iterator[PartitionStore]:
    """A store whose partitions are ascending ranges of (key, index), and have a bounded size however many keys tie.

    Each partition is in the order of the index, until `sort_partition`. A `log` that is not long makes one partition.

    Args:
        log: It has at least as many rows as `map_rows`.
        map_rows: Its rows have the columns "key" and "index", which ascends. It is called twice for a long `log`.
    """
    with PartitionStore(log, splits_short_log=False) as store:
        writer, bounds = store.writer, _Bounds(np.empty(0), np.empty(0, np.int64))
        if writer.partition_count > 1:
            rate = min(_SAMPLE_ROWS_PER_PARTITION * writer.partition_count / log.row_count, 1)

            def sample_keys(rows: Partition) -> Partition:
                return select_rows({name: rows[name] for name in ("key", "index")}, select_sample(rows["index"], rate))

            sample = sort_partition(concatenate_partitions(map_rows(sample_keys)))
            stride = math.ceil(max(len(sample["key"]), rate * log.row_count) / writer.partition_count)
            bounds = _Bounds(sample["key"][stride::stride], sample["index"][stride::stride])
        for fragments in map_rows(lambda rows: writer.split_rows(rows, bounds.find_partitions(rows))):
            store.add_fragments(fragments)
        yield store


def sort_partition(rows: Partition) -> Partition:
    """`rows` in the order of their column "key". Ties keep their order."""
    return select_rows(rows, np.argsort(rows["key"], kind="stable"))
