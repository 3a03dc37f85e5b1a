"""The worker pool: one Ray that all jobs in this process share, and that is restarted with its tasks if it dies."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from itertools import count
from threading import Event, Lock, RLock, Thread
from typing import Any, Literal
from uuid import uuid4

from slatelab.engine.runtime.clusters import Cluster
from slatelab.engine.runtime.driver_process import DriverProcess
from slatelab.engine.runtime.executor import CancelledError, ClusterError, ExecutionContext, Progress
from slatelab.engine.runtime.fair_share import FairShareQueue
from slatelab.engine.runtime.serialization import Payload, count_payload_bytes, deserialize_payload, serialize_input

RECONNECT_SECONDS = 90  # For this long after losing a cluster, failed connections are retried.
_RECONNECT_INTERVAL_SECONDS = 3
# A wait is reported after this long without a heartbeat, and after this long without an output on a full cluster.
_SILENT_WAIT_SECONDS, BUSY_WAIT_SECONDS = 4, 20
_MAX_RESTARTS = 3  # Per task: one that keeps crashing Ray fails.
# A cancelled task usually finishes soon; after this grace period its worker is killed. A job's first tasks get longer,
# because they may be importing and compiling, which a new worker would have to repeat.
_GRACE_SECONDS, _STARTUP_GRACE_SECONDS = 1.2, 15
MAX_WINDOW_BYTES = 512 * 2**20  # Of the items and outputs that one call of `map` holds.

_logger = logging.getLogger("slatelab")


@dataclass(frozen=True)
class PoolStatus:
    """The state of a pool's connection to Ray. `problem` is the error message of the state "failed"."""

    state: Literal["off", "starting", "running", "restarting", "failed"] = "off"
    cores: int = 0
    nodes: int = 0
    restarts: int = 0
    problem: str = ""


@dataclass
class _Task:
    lease: Lease
    key: str
    call: Payload
    future: Future[Payload] = field(default_factory=Future)
    sent_at: float = 0.0
    restarts: int = 0

    def set_error(self, error: Exception) -> None:
        if not self.future.done():
            self.future.set_exception(error)


class WorkerPool:
    """`workers` caps the cores used; without a `cluster`, Ray is started on this machine."""

    def __init__(self, workers: int | None = None, cluster: Cluster | None = None) -> None:
        self.workers, self.address = workers, cluster.address if cluster else None
        self.status = PoolStatus()
        self.leases: set[Lease] = set()
        self._cluster = cluster
        self._lock = RLock()
        self._driver: DriverProcess | None = None
        self._queue: FairShareQueue[_Task] = FairShareQueue()
        self._running: dict[int, _Task] = {}
        self._shared: dict[str, Payload] = {}
        self._task_ids = count()
        self._reconnect_deadline = 0.0
        self._last_activity_time = 0.0  # Of the last output, or of the last heartbeat without tasks or with a free CPU.

    @property
    def max_in_flight(self) -> int:
        """The maximum number of tasks submitted to Ray at once: slightly more than the cores, so that none is idle."""
        cores = self.status.cores
        is_capped = self.address and cores == self.workers  # A cluster would run the extra ones at once.
        return cores if is_capped else cores + 1 + cores // 4

    def describe_wait(self) -> str:
        """A sentence that says why the cluster runs no tasks at present, or "" if nothing is known to prevent it."""
        status, driver, cluster = self.status, self._driver, f"the Ray cluster at {self.address}"
        if not self.address or driver is None or status.state == "starting":
            return ""
        if status.state == "restarting" or driver.silent_seconds > _SILENT_WAIT_SECONDS:
            return f"Waiting for {cluster}, which has stopped answering. The run resumes when it answers."
        if not status.cores:
            return f"Waiting for a CPU: {cluster} has none. The run goes on when a node with CPUs joins."
        if time.monotonic() - self._last_activity_time > BUSY_WAIT_SECONDS:
            return f"Waiting for {cluster}: its CPUs are all in use, and no task has ended for {BUSY_WAIT_SECONDS} s."
        return ""

    def start(self) -> None:
        """Start connecting, unless that has already begun. It does not block."""
        with self._lock:
            if self._driver is None:
                self.status = replace(self.status, state="starting", problem="")
                self._launch_driver()

    def create_lease(self) -> Lease:
        """Register a job, and return its Executor."""
        with self._lock:
            self.leases.add(lease := Lease(self))
            return lease

    def close(self) -> None:
        """Cancel all tasks and terminate the driver. A later task starts a new one."""
        with self._lock:
            driver, self._driver, self.status = self._driver, None, PoolStatus()
            self._fail_all_tasks(CancelledError())
        if driver:
            driver.close()

    def share_data(self, data: Payload) -> str:
        """Make the pickled `data` available to tasks, and return its key."""
        with self._lock:
            self._shared[key := uuid4().hex] = data
            self._send_message("share", key, payload=data)
            return key

    def submit_task(self, lease: Lease, key: str, call: Payload) -> Future[Payload]:
        """Queue `call`, a pickled (function, item) that uses the shared data of `key`, for the job of `lease`."""
        with self._lock:
            if lease not in self.leases:
                raise CancelledError
            self.start()
            self._queue.add_task(lease, task := _Task(lease, key, call))
            self._dispatch_tasks()
            return task.future

    def release_lease(self, lease: Lease, keys: Iterable[str]) -> None:
        """End the job of `lease`: cancel its queued and running tasks, and drop the shared data of `keys`."""
        with self._lock:
            self.leases.discard(lease)
            for task in self._queue.remove_job(lease):
                task.set_error(CancelledError())
            for task_id, task in self._running.items():
                if task.lease is lease and not task.future.done():
                    task.set_error(CancelledError())
                    self._send_message(
                        "cancel", task_id, _GRACE_SECONDS if lease.has_output else _STARTUP_GRACE_SECONDS
                    )
            for key in keys:
                if self._shared.pop(key, None) is not None:
                    self._send_message("drop", key)

    def _launch_driver(self) -> None:
        self._driver = driver = DriverProcess(self._cluster, self.workers)
        for key, data in self._shared.items():
            driver.send_message("share", key, payload=data)
        Thread(target=self._process_messages, args=(driver,), daemon=True).start()

    def _send_message(self, *message: Any, payload: Payload = ()) -> None:
        if self._driver:
            self._driver.send_message(*message, payload=payload)

    def _dispatch_tasks(self) -> None:
        while (
            self.status.state == "running"
            and len(self._running) < self.max_in_flight
            and (task := self._queue.pop_task())
        ):
            self._running[task_id := next(self._task_ids)] = task
            task.sent_at = time.monotonic()
            self._send_message("task", task_id, task.key, payload=task.call)

    def _process_messages(self, driver: DriverProcess) -> None:
        failure = None
        try:
            for message, payload in driver.receive_messages():
                with self._lock:
                    if driver is self._driver:
                        self._handle_message(message, payload)
                        self._dispatch_tasks()
        except ClusterError as error:
            failure = error
        driver.close()  # First, because a command exits as soon as its job fails.
        should_retry = self.status.state == "restarting" and self.leases and time.monotonic() < self._reconnect_deadline
        if failure and should_retry:
            time.sleep(_RECONNECT_INTERVAL_SECONDS)
        with self._lock:
            if driver is not self._driver:
                return
            if not failure:
                self._restart_driver()
            elif should_retry:
                self._launch_driver()
            else:
                self._enter_failed_state(failure)

    def _handle_message(self, message: tuple[Any, ...], payload: Payload) -> None:
        if message[0] == "heartbeat":
            _, cores, free_cores, nodes = message
            if free_cores or not cores or not self._running or self.status.state != "running":
                self._last_activity_time = time.monotonic()
            self.status = replace(self.status, state="running", cores=min(cores, self.workers or cores), nodes=nodes)
            return
        self._last_activity_time = time.monotonic()
        kind, task_id, *reason = message
        task = self._running.pop(task_id)
        self._queue.record_usage(task.lease, time.monotonic() - task.sent_at)
        if kind == "failed":
            task.set_error(ClusterError(f"Ray could not finish a batch, even on retrying: {reason[0]}"))
        elif not task.future.done():
            task.lease.has_output = True
            task.future.set_result(payload)

    def _restart_driver(self) -> None:
        self.status = replace(self.status, state="restarting", restarts=self.status.restarts + 1)
        self._reconnect_deadline = time.monotonic() + (RECONNECT_SECONDS if self.address else 0)
        for task in reversed(self._running.values()):
            task.restarts += 1
            if task.restarts > _MAX_RESTARTS:
                task.set_error(ClusterError("Ray stopped again and again during this job. It may need more memory."))
            if not task.future.done():
                self._queue.add_task(task.lease, task, at_front=True)
        self._running.clear()
        self._launch_driver()

    def _enter_failed_state(self, failure: ClusterError) -> None:
        """Fail all current jobs with `failure`. The next job connects again."""
        self._driver, self.status = None, PoolStatus("failed", restarts=self.status.restarts, problem=str(failure))
        self._fail_all_tasks(failure)

    def _fail_all_tasks(self, error: Exception) -> None:
        for task in [*self._running.values(), *iter(self._queue.pop_task, None)]:
            task.set_error(error)
        self._running.clear()


class Lease:
    """The Executor of one job on `pool`."""

    def __init__(self, pool: WorkerPool) -> None:
        self.has_output = False
        self._pool = pool
        self._lock = Lock()
        self._on_progress: Callable[[Progress], None] = lambda progress: None
        self._last_progress = Progress(0.0, "Starting")
        self._shared: dict[int, tuple[Any, str]] = {}  # By id; the object is held so that its id is not reused.

    @property
    def cores(self) -> int:
        """The number of tasks that can run in parallel."""
        return max(self._pool.status.cores, 2)  # Before Ray is up, assume that there is more than one.

    def create_context(
        self, on_progress: Callable[[Progress], None], cancelled: Event | None = None
    ) -> ExecutionContext:
        """The job's context. `on_progress` gets the job's own reports, and those of any wait for the cluster."""

        def forward_progress(progress: Progress) -> None:
            self._last_progress = progress
            on_progress(progress)

        self._on_progress = on_progress
        return ExecutionContext(self, forward_progress, cancelled or Event())

    def map(self, function: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any]) -> Iterator[Any]:
        """As `ExecutionContext.map`."""
        key = self._get_shared_key(shared)
        # Outputs are yielded in order. The window bounds the tasks that are running or waiting for an earlier one.
        window: deque[Future[Payload]] = deque()
        max_item_bytes = max_output_bytes = 0

        def is_window_full() -> bool:
            # Until the size of an output is known, no task is queued behind those in flight.
            max_task_count = max(self._pool.max_in_flight, self.cores) * (2 if max_output_bytes else 1)
            return len(window) >= min(max_task_count, max(2, MAX_WINDOW_BYTES // (max_item_bytes + max_output_bytes)))

        def pop_output() -> Any:
            nonlocal max_output_bytes
            payload = self._wait_for_payload(window.popleft())
            max_output_bytes = max(max_output_bytes, count_payload_bytes(payload))
            return _deserialize_output(payload)

        for item in items:
            call = serialize_input((function, item))
            max_item_bytes = max(max_item_bytes, count_payload_bytes(call))
            window.append(self._pool.submit_task(self, key, call))
            del item, call  # The pool frees them when the task ends.
            while window and (window[0].done() or is_window_full()):
                yield pop_output()
        while window:
            yield pop_output()

    def close(self) -> None:
        """Cancel the job's remaining tasks, and drop its shared data."""
        with self._lock:
            self._pool.release_lease(self, [key for _, key in self._shared.values()])
            self._shared.clear()

    def _wait_for_payload(self, future: Future[Payload]) -> Payload:
        """The result of `future`. A wait for the cluster is also logged, which shows it where progress is not shown."""
        reported_reason = ""
        while not wait([future], timeout=1).done:
            if (reason := self._pool.describe_wait()) != reported_reason:
                self._report_wait(reported_reason := reason)
        payload = future.result()
        if reported_reason:
            self._report_wait("")
        return payload

    def _report_wait(self, reason: str) -> None:
        if reason:
            _logger.warning(reason)
        progress = self._last_progress
        self._on_progress(replace(progress, message=reason, is_waiting=True) if reason else progress)

    def _get_shared_key(self, shared: Any) -> str:
        with self._lock:
            if self not in self._pool.leases:
                raise CancelledError
            if id(shared) not in self._shared:
                self._shared[id(shared)] = shared, self._pool.share_data(serialize_input(shared))
            return self._shared[id(shared)][1]


def _deserialize_output(payload: Payload) -> Any:
    output, worker_traceback = deserialize_payload(payload)
    if worker_traceback:
        output.add_note(worker_traceback)
        raise output
    return output
