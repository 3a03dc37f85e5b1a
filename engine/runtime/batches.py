"""Batches and their random streams, which depend only on the job and never on the worker that runs them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from zlib import crc32

import numpy as np

# glibc returns large blocks to the kernel, so every batch would page-fault its arrays again. Freeing one block of this
# size raises its mmap threshold. The block is never written, so it costs nothing.
np.empty(30_000_000, np.uint8)

_GROUP_SECONDS = 0.15  # The target duration of one group of batches.


@dataclass(frozen=True)
class Batch:
    """A unit of Monte Carlo work: `runs` runs whose random streams follow from `seed`, `stage` and `index`."""

    seed: int
    stage: str
    index: int
    runs: int

    def create_rng(self, stream: int = 0) -> np.random.Generator:
        """A new generator for the substream `stream`.

        Give each kind of draw its own stream, so that a setting that changes the number of draws of one kind leaves
        the others unchanged. Sweeps and comparisons rely on these common random numbers.
        """
        key = (crc32(self.stage.encode()), self.index, stream)
        return np.random.Generator(np.random.SFC64(np.random.SeedSequence(self.seed, spawn_key=key)))


def split_into_batches(seed: int, stage: str, runs: int, size: int) -> Iterator[Batch]:
    """`runs` runs of this `seed` and `stage`, in batches of `size`. The last may be smaller."""
    for index, start in enumerate(range(0, runs, size)):
        yield Batch(seed, stage, index, min(size, runs - start))


def group_batches(batches: Iterator[Batch], batch_seconds: float, min_batch_count: int) -> Iterator[list[Batch]]:
    """Group `batches` that take `batch_seconds` each, because sending a task to a worker costs milliseconds.

    A group is a small fraction of the `min_batch_count` batches that are certain to run, or of those that have run. So
    a short job still uses all cores, and a precision target is not overshot by much.
    """
    max_size, grouped_count = max(1, int(_GROUP_SECONDS / max(batch_seconds, 1e-4))), 0
    while group := list(islice(batches, min(max_size, 1 + max(min_batch_count // 32, grouped_count // 4)))):
        grouped_count += len(group)
        yield group
