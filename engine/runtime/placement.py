"""The choice between running in this process and on Ray, and the worker pools that persist between calls."""

import atexit
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from threading import Lock

from threadpoolctl import ThreadpoolController

from slatelab.engine.runtime.clusters import Cluster, find_cluster
from slatelab.engine.runtime.executor import ExecutionContext, InProcessExecutor, Progress
from slatelab.engine.runtime.scheduler import WorkerPool
from slatelab.scenarios.errors import InputError

MAX_LOCAL_WORKERS = 256
MIN_SECONDS_FOR_RAY = 4.0  # Of one core. A shorter job finishes before Ray and its workers have started.

_pools: dict[tuple[int | None, Cluster | None], WorkerPool] = {}
_lock = Lock()


def select_pool(workers: int | None, address: str | None, seconds: float = float("inf")) -> WorkerPool | None:
    """The pool for a job, or None if it should run in this process.

    Args:
        workers: The maximum number of cores. 0 runs in this process, and None decides by `seconds`.
        address: A Ray cluster. By default the Ray that the caller has initialized, then RAY_ADDRESS, and
            otherwise an embedded Ray.
        seconds: The job's estimated time on one core.
    """
    if workers is not None and (not isinstance(workers, int) or workers < 0):
        raise InputError(f"'workers' is {workers!r}: it should be a whole number, 0 or more.")
    if workers == 0:
        if address:
            raise InputError("'workers' is 0, which runs in this process, but a Ray address is given too.")
        return None
    cluster = find_cluster(address)
    if not cluster and workers and workers > MAX_LOCAL_WORKERS:
        raise InputError(f"'workers' is {workers:,}, and the limit on one machine is {MAX_LOCAL_WORKERS}.")
    is_requested = workers is not None or (cluster is not None and not cluster.session_id)
    with _lock:
        is_running = (workers, cluster) in _pools and _pools[workers, cluster].status.state == "running"
        if not is_requested and seconds < MIN_SECONDS_FOR_RAY and not is_running:
            return None
        if (workers, cluster) not in _pools:
            for key in [key for key, pool in _pools.items() if not pool.leases]:
                _pools.pop(key).close()  # An idle Ray holds much memory.
            _pools[workers, cluster] = WorkerPool(workers, cluster)
        return _pools[workers, cluster]


@contextmanager
def open_context(
    pool: WorkerPool | None, on_progress: Callable[[Progress], None] | None = None
) -> Iterator[ExecutionContext]:
    """The context of one job on `pool`, or in this process if that is None, which reports to `on_progress`."""
    callback = on_progress or (lambda progress: None)
    with get_blas_controller().limit(limits=1):
        if pool is None:
            yield ExecutionContext(InProcessExecutor(), callback)
            return
        with closing(pool.create_lease()) as lease:
            context = lease.create_context(callback)
            if pool.address:  # A cluster that cannot be used is an error even for a job that sends it no batch.
                list(lease.map(max, 0, [0]))
            yield context


def get_blas_controller() -> ThreadpoolController:
    """The BLAS libraries loaded so far, which must run on one thread for their sums to be reproducible."""
    return _find_blas(len(sys.modules))


@lru_cache(maxsize=1)
def _find_blas(module_count: int) -> ThreadpoolController:
    # The search takes milliseconds, so it is repeated only after an import.
    return ThreadpoolController().select(user_api="blas")


@atexit.register
def close_pools() -> None:
    """Close every pool, and with it any embedded Ray."""
    with _lock:
        while _pools:
            _pools.popitem()[1].close()
