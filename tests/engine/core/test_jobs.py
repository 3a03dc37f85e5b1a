import time
from threading import Event

import pandas as pd

from slatelab.engine.core.jobs import JobManager
from slatelab.engine.core.result import Result
from slatelab.engine.runtime.executor import CancelledError
from slatelab.engine.runtime.scheduler import WorkerPool
from slatelab.scenarios.settings import Settings


def create_result(rows=1):
    return Result("test", Settings(), pd.DataFrame({"value": [0.0] * rows}))


def run_until_cancelled(context):
    while True:
        context.report_progress(0, "working")
        time.sleep(0.01)


def wait_for_job(job):
    assert job.finished.wait(30)
    return job


def test_equal_requests_are_computed_once():
    manager, go, calls = JobManager(None), Event(), []

    def compute_result(context):
        calls.append(go.wait(30))
        return create_result()

    first, second = manager.watch_job("one", "key", compute_result), manager.watch_job("two", "key", compute_result)
    go.set()
    assert wait_for_job(first).result is wait_for_job(second).result
    manager.remove_viewer("one")
    manager.remove_viewer("two")
    assert manager.watch_job("three", "key", compute_result).result is first.result
    assert calls == [True]


def test_a_job_is_cancelled_when_its_last_viewer_moves_on():
    manager = JobManager(None)
    job = manager.watch_job("one", "long", run_until_cancelled)
    manager.watch_job("two", "long", run_until_cancelled)
    manager.watch_job("one", "other", lambda context: create_result())
    assert not job.finished.wait(0.1)
    manager.remove_viewer("two")
    assert isinstance(wait_for_job(job).error, CancelledError)
    assert manager.get_cached_result("long") is None


def test_a_job_is_cancelled_when_its_session_expires():
    manager = JobManager(None)
    job = manager.watch_job("one", "long", run_until_cancelled, "session")
    manager.retain_sessions({"session"})
    assert not job.finished.wait(0.1)
    manager.retain_sessions({"other"})
    assert isinstance(wait_for_job(job).error, CancelledError)


def test_a_failure_is_not_cached():
    manager = JobManager(None)
    assert isinstance(wait_for_job(manager.watch_job("one", "key", lambda context: 1 / 0)).error, ZeroDivisionError)
    assert wait_for_job(manager.watch_job("two", "key", lambda context: create_result())).result is not None


def test_the_cache_drops_the_least_recently_used_beyond_its_size():
    manager = JobManager(None, cache_bytes=250_000)
    for key in ("a", "b", "a", "c"):
        wait_for_job(manager.watch_job("one", key, lambda context: create_result(rows=12_000)))
    manager.remove_viewer("one")
    assert [key for key in "abc" if manager.get_cached_result(key)] == ["a", "c"]


def test_short_job_does_not_wait_for_workers_that_are_warming_up():
    manager = JobManager(WorkerPool(workers=1))
    manager.is_warming_up = True
    assert wait_for_job(manager.watch_job("one", "brief", lambda context: create_result(), is_short=True)).pool is None
    assert wait_for_job(manager.watch_job("one", "long", lambda context: create_result())).pool is manager.pool
    manager.is_warming_up = False
    assert (
        wait_for_job(manager.watch_job("one", "later", lambda context: create_result(), is_short=True)).pool
        is manager.pool
    )
