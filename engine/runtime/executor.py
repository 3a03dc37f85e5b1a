"""The execution context of a job: a `map` that may run on any worker, progress reports and cancellation."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Protocol


class CancelledError(Exception):
    """The job was cancelled."""


class ClusterError(RuntimeError):
    """Ray cannot run the job. The message is for the user, and is shown without a traceback."""


@dataclass(frozen=True)
class Progress:
    """A progress report of a running job."""

    done: float  # From 0 to 1.
    message: str
    partial: Callable[[], Any] | None = None  # Builds the partial result on demand.
    is_waiting: bool = False  # Whether the job is held up by its cluster, for the reason in `message`.


class Executor(Protocol):
    """The backend that runs one job's tasks."""

    @property
    def cores(self) -> int:
        """The number of tasks that can run in parallel."""

    def map(self, function: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any]) -> Iterator[Any]:
        """As `ExecutionContext.map`."""


class InProcessExecutor:
    """An Executor that runs tasks sequentially in the calling thread."""

    cores = 1

    def map(self, function: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any]) -> Iterator[Any]:
        """As `ExecutionContext.map`."""
        return (function(shared, item) for item in items)


@dataclass(frozen=True)
class ExecutionContext:
    """What a study or analysis receives to run its work. The default runs everything in this process."""

    executor: Executor = field(default_factory=InProcessExecutor)
    on_progress: Callable[[Progress], None] = lambda progress: None
    cancelled: Event = field(default_factory=Event)

    def map[Shared, Item, Output](
        self, function: Callable[[Shared, Item], Output], shared: Shared, items: Iterable[Item]
    ) -> Iterator[Output]:
        """`function(shared, item)` for each item, lazily and in order.

        `shared` is serialized once per job however often it is passed, so use it for large data such as a log. Arrays
        are sent from their own memory, so do not mutate `shared` or an item after passing it. `items` is read only a
        bounded number of items and bytes ahead. A call should take 0.1 to 1 s, because cancellation and scheduling
        happen between calls. A call may be retried after a crash, so it must be a pure function of its arguments.
        """
        self._raise_if_cancelled()
        for output in self.executor.map(function, shared, items):
            self._raise_if_cancelled()
            yield output

    def report_progress(self, done: float, message: str, partial: Callable[[], Any] | None = None) -> None:
        """Report a Progress with these fields. It raises if the job is cancelled, so call it often outside `map`."""
        self._raise_if_cancelled()
        self.on_progress(Progress(done, message, partial))

    def without_progress(self) -> ExecutionContext:
        """A context with the same executor and cancellation that discards progress, for a subtask."""
        return ExecutionContext(self.executor, cancelled=self.cancelled)

    def _raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError
