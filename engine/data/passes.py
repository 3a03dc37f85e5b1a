"""Passes over a log's rows: tasks that run on Ray's workers where that is possible, with progress and the time left."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from slatelab.engine.runtime.executor import ExecutionContext, InProcessExecutor
from slatelab.engine.text import format_duration
from slatelab.scenarios.errors import InputError

_PASS_DECAY = 0.8  # The number of passes is not known beforehand, so each takes a share of the progress that is left.
_MIN_ESTIMATE_SECONDS = 2
_MAX_THREADS = 4  # Each holds a range of rows.


class UnreachableDataError(Exception):
    """A worker cannot read a file that the driver can, because they do not share that file system."""


class PassRunner:
    """Runs the passes of one analysis in `context`. It remembers whether workers can read the driver's files."""

    def __init__(self, context: ExecutionContext | None = None) -> None:
        self._pass_decay = _PASS_DECAY
        self._context = context or ExecutionContext()
        self._pass_count, self._done = 0, 0.0
        self._unreachable: set[str] = set()  # The kinds of file that a worker has failed to find.
        self._stage_suffix: str | None = None  # Ends the messages within `track_stages`.

    @property
    def has_workers(self) -> bool:
        return not isinstance(self._context.executor, InProcessExecutor)

    def expect_passes(self, pass_count: int) -> None:
        """Report progress so that the first `pass_count` passes take half of it."""
        self._pass_decay = 0.5 ** (1 / pass_count)

    def map_tasks[Item, Output](
        self, function: Callable[[Item], Output], items: Sequence[Item], attach_data: Callable[[Item], Item], kind: str
    ) -> Iterator[Output]:
        """`function` of each of `items`, in order: on the workers or, without any, in threads of this process.

        Args:
            function: It must be pure, and raise UnreachableDataError for an item whose files it cannot read.
            items: Each says where its data is.
            attach_data: Adds its data to an item. The driver calls it from the first item that a worker cannot read.
            kind: Which files the items name. Later passes over the same kind attach the data from the start.
        """
        if not self.has_workers:
            thread_count = min(os.process_cpu_count() or 1, _MAX_THREADS)
            threads = ThreadPoolExecutor(thread_count)
            try:
                yield from threads.map(function, items, buffersize=thread_count)
            except UnreachableDataError:
                raise InputError("A file of the log was changed or removed while it was being read.") from None
            finally:
                threads.shutdown(cancel_futures=True)
            return
        done_count = 0
        if kind not in self._unreachable:
            try:
                for output in self._context.map(_call_function, function, items):
                    yield output
                    done_count += 1
                return
            except UnreachableDataError:
                self._unreachable.add(kind)
        yield from self._context.map(_call_function, function, map(attach_data, islice(items, done_count, None)))

    def track_rows[Output](self, outputs: Iterable[Output], row_counts: Sequence[int], label: str) -> Iterator[Output]:
        """`outputs`, which stand for these `row_counts`, with progress reports that start with `label`."""
        total, done_count, start = sum(row_counts), 0, time.monotonic()
        first_pass, self._pass_count = self._pass_count, self._pass_count + 1
        self._report_progress(first_pass, label)
        for output, row_count in zip(outputs, row_counts, strict=True):
            done_count, seconds = done_count + row_count, time.monotonic() - start
            message = f"{label}: {done_count:,} of {total:,} rows"
            if seconds > _MIN_ESTIMATE_SECONDS and done_count < total:
                message += f", about {format_duration(seconds * (total / done_count - 1))} left in this step"
            self._report_progress(first_pass + done_count / total, message)
            yield output

    def track_stages[Stage](self, stages: Sequence[Stage], noun: str) -> Iterator[Stage]:
        """Each of the last `stages` of an analysis, which take equally long and make any number of passes.

        They share the progress that is left, and the messages of their passes count them as `noun`.
        """
        first_done, start = self._done, time.monotonic()
        for index, stage in enumerate(stages):
            self._done = first_done + (1 - first_done) * index / len(stages)
            self._stage_suffix = f"{noun} {index + 1} of {len(stages)}"
            if index and (seconds := time.monotonic() - start) > _MIN_ESTIMATE_SECONDS:
                self._stage_suffix += f", about {format_duration(seconds * (len(stages) / index - 1))} left in all"
            yield stage
        self._stage_suffix = None

    def _report_progress(self, passes_done: float, message: str) -> None:
        if self._stage_suffix:
            message += f" ({self._stage_suffix})"
        else:
            self._done = max(self._done, 1 - self._pass_decay**passes_done)  # One pass can start another.
        self._context.report_progress(self._done, message)


def _call_function(function: Callable[[Any], Any], item: Any) -> Any:
    return function(item)
