"""The order in which the tasks of concurrent jobs run.

Jobs are scheduled round-robin, except that a new job has priority, so that an interactive page does not wait behind a
long study.
"""

from collections import deque
from collections.abc import Hashable

PRIORITY_SECONDS = 2.0  # A job has priority until it has used this much worker time.


class FairShareQueue[Task]:
    """Round-robin over the task queues of jobs, with priority for jobs that have used little worker time."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, deque[Task]] = {}  # In round-robin order.
        self._used_seconds: dict[Hashable, float] = {}

    def add_task(self, job: Hashable, task: Task, at_front: bool = False) -> None:
        """Queue `task` behind the other tasks of `job`, or before them if `at_front`."""
        self._used_seconds.setdefault(job, 0.0)
        queue = self._queues.setdefault(job, deque())
        queue.appendleft(task) if at_front else queue.append(task)

    def pop_task(self) -> Task | None:
        """Remove and return the next task to run, or None if none is queued."""
        if not self._queues:
            return None
        priority_jobs = (job for job in self._queues if self._used_seconds[job] < PRIORITY_SECONDS)
        job = next(priority_jobs, next(iter(self._queues)))
        queue = self._queues.pop(job)
        task = queue.popleft()
        if queue:
            self._queues[job] = queue
        return task

    def record_usage(self, job: Hashable, seconds: float) -> None:
        """Add `seconds` of worker time to `job`."""
        if job in self._used_seconds:
            self._used_seconds[job] += seconds

    def remove_job(self, job: Hashable) -> list[Task]:
        """Remove `job`, and return its queued tasks."""
        self._used_seconds.pop(job, None)
        return list(self._queues.pop(job, ()))
