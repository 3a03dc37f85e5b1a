"""A server's jobs. Equal requests share one computation, and a job runs only while a viewer watches it."""

import pickle
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass
from threading import Event, Lock, Thread

from slatelab.engine.core.result import Result
from slatelab.engine.runtime.executor import ExecutionContext, Progress
from slatelab.engine.runtime.scheduler import WorkerPool

type ComputeFunction = Callable[[ExecutionContext], Result]

CACHE_BYTES = 256 * 2**20


class Job:
    """A computation on its own thread. Once `finished` is set, it has a `result` or an `error`."""

    def __init__(self, compute: ComputeFunction, pool: WorkerPool | None) -> None:
        self.progress = Progress(0.0, "Starting")
        self.result: Result | None = None
        self.error: Exception | None = None
        self.size_bytes = 0
        self.pool = pool
        self.finished = Event()
        self._cancelled = Event()
        self._lease = pool.create_lease() if pool else None
        Thread(target=self._run_job, args=(compute,), daemon=True).start()

    def cancel(self) -> None:
        """Stop the computation at its next batch or progress report."""
        self._cancelled.set()
        if self._lease:
            self._lease.close()

    def _run_job(self, compute: ComputeFunction) -> None:
        try:
            create_context = self._lease.create_context if self._lease else ExecutionContext
            result = compute(create_context(on_progress=self._record_progress, cancelled=self._cancelled))
            self.size_bytes = len(pickle.dumps((result.summary, result.tables, result.files))) * (1 + len(result.parts))
            self.result = result
        except Exception as error:
            self.error = error
        finally:
            self.cancel()
            self.progress = Progress(1.0, "Finished")
            self.finished.set()

    def _record_progress(self, progress: Progress) -> None:
        self.progress = progress


@dataclass(frozen=True)
class _Watch:
    key: Hashable
    job: Job
    session_id: str | None


class JobManager:
    """Runs jobs on `pool`, or in this process if that is None, and caches up to `cache_bytes` of results."""

    def __init__(self, pool: WorkerPool | None, cache_bytes: int = CACHE_BYTES) -> None:
        self.pool = pool
        self.is_warming_up = False  # While the pool's workers start, a short job finishes sooner in this process.
        self._cache_bytes = cache_bytes
        self._jobs: dict[Hashable, Job] = {}  # The least recently requested comes first.
        self._watches: dict[Hashable, _Watch] = {}
        self._lock = Lock()

    def watch_job(
        self,
        viewer: Hashable,
        key: Hashable,
        compute: ComputeFunction,
        session_id: str | None = None,
        is_short: bool = False,
    ) -> Job:
        """The job for `key`, started if necessary. It replaces the job that `viewer` watched before.

        A failed job is returned only to those who were already watching it; a new viewer starts it again.

        Args:
            compute: Produces the Result.
            session_id: If given, the watch lasts until `retain_sessions` omits this id.
            is_short: While the pool is warming up, run the job in this process.
        """
        with self._lock:
            if (watch := self._watches.get(viewer)) and watch.key == key:
                return watch.job
            job = self._jobs.pop(key, None)
            if job is None or job.error:
                job = Job(compute, None if is_short and self.is_warming_up else self.pool)
            self._jobs[key] = job
            self._watches[viewer] = _Watch(key, job, session_id)
            self._evict_unwatched()
            return job

    def remove_viewer(self, viewer: Hashable, unless_key: Hashable = None) -> None:
        """End the watch of `viewer`, unless it is of `unless_key`. That cancels its job if nobody else watches it."""
        with self._lock:
            if (watch := self._watches.get(viewer)) and watch.key != unless_key:
                del self._watches[viewer]
            self._evict_unwatched()

    def evict_result(self, key: Hashable) -> None:
        """Drop the finished result for `key`, such as one from a deleted log."""
        with self._lock:
            if key in self._jobs and self._jobs[key].finished.is_set():
                del self._jobs[key]

    def get_cached_result(self, key: Hashable) -> Result | None:
        """The cached result for `key`, if there is one."""
        job = self._jobs.get(key)
        return job.result if job else None

    def retain_sessions(self, session_ids: Container[str]) -> None:
        """End the watches of every session that is not in `session_ids`, and enforce the cache's size."""
        with self._lock:
            for viewer, watch in list(self._watches.items()):
                if watch.session_id is not None and watch.session_id not in session_ids:
                    del self._watches[viewer]
            self._evict_unwatched()

    def _evict_unwatched(self) -> None:
        watched = {watch.key for watch in self._watches.values()}
        size = sum(job.size_bytes for job in self._jobs.values())
        for key, job in list(self._jobs.items()):
            if key not in watched and (job.result is None or size > self._cache_bytes):
                job.cancel()
                size -= self._jobs.pop(key).size_bytes
