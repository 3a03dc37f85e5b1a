"""The Ray driver: a subprocess that forwards tasks to Ray and their outputs back, as pickles on its standard streams.

Ray's processes die with the thread that started them, and Ray terminates its driver when it loses its control server. A
separate driver process lets Slatelab survive both, time out on an unresponsive cluster, and leave the caller's
environment and any Ray session of their own unchanged.

    in:   ("share", key) + data   ("drop", key)   ("task", id, key) + call   ("cancel", id, grace_seconds)
    out:  ("heartbeat", cores, free_cores, nodes)   ("done", id) + output   ("failed", id, reason)
          ("connecting",)   ("reachable",)   ("error", reason)

Ray's private API is used in `_start_embedded_ray`, `_build_runtime_env` and `_connect_as_client`, and in clusters.py.
That is the reason that pyproject.toml bounds Ray's version.
"""

import json
import logging
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from subprocess import Popen
from threading import Event, Thread, Timer
from typing import Any, BinaryIO
from urllib.parse import SplitResult, urlsplit

import ray
from ray._private.node import Node
from ray._private.ray_constants import WORKER_PROCESS_SETUP_HOOK_ENV_VAR
from ray.exceptions import LocalRayletDiedError, ObjectLostError, RayError, RpcError

from slatelab.engine.runtime.clusters import CLIENT_PORT
from slatelab.engine.runtime.serialization import Message, Payload, count_payload_bytes, read_message, write_message
from slatelab.engine.runtime.worker import execute_task

_MAX_INLINE_BYTES = 50_000  # Smaller shared data is sent with each task, which is faster than the object store.
_HEAD_PORT = 6379
_MAX_TASK_RETRIES = 5
_MAX_CONNECT_ATTEMPTS = 5

_closing = Event()

type SendMessage = Callable[[Message], None]


def _start_embedded_ray(cores: int) -> None:
    # These services are unused, and each takes most of a second to start. The first queries cloud metadata addresses
    # even when it is disabled, and no public option prevents that.
    for method_name in ("start_api_server", "start_monitor", "start_log_monitor"):
        setattr(Node, method_name, lambda *args, **kwargs: None)
    ray.init(
        address="local",
        num_cpus=cores or None,
        num_gpus=0,
        include_dashboard=False,
        logging_level=logging.ERROR,
        log_to_driver=False,
    )
    node: Any = ray._private.worker._global_node
    for name in ("raylet", "gcs_server"):
        Thread(target=_exit_with_process, args=(node.all_processes[name][0].process,), daemon=True).start()


def _exit_with_process(process: Popen[bytes]) -> None:
    """Exit when `process` does, so that the parent restarts Ray at once. Ray itself takes up to a minute to notice."""
    while process.poll() is None:
        time.sleep(0.2)
    _exit_for_restart()


def _exit_for_restart() -> None:
    """Nothing more can run through this driver, so the parent must start another and resend the unfinished tasks."""
    if not _closing.is_set():
        os._exit(1)


def _add_default_port(address: str) -> str:
    """`address` with the port of a Ray head or of its client server, if it names none. Ray assumes neither."""
    if address in ("", "auto") or _split_address(address).port:
        return address
    return f"{address.rstrip('/')}:{CLIENT_PORT if '://' in address else _HEAD_PORT}"


def _split_address(address: str) -> SplitResult:
    return urlsplit(address if "://" in address else f"//{address}")


def _probe_address(address: str) -> bool:
    """Whether a Ray client server answers at `address`. A closed port raises at once, whereas Ray would retry."""
    if address in ("", "auto"):
        return False
    url = _split_address(address)
    socket.create_connection((url.hostname, url.port or 0), timeout=5).close()
    if not url.scheme:
        return False
    try:
        import grpc
    except ImportError:
        raise RuntimeError('a ray:// address needs Slatelab\'s extra: pip install ".[cluster]"') from None
    with grpc.insecure_channel(url.netloc) as channel, suppress(grpc.FutureTimeoutError):
        grpc.channel_ready_future(channel).result(timeout=3)
        return True
    return False


def _connect_to_cluster(address: str, directory: Path) -> None:
    """Connect to `address`, and upload Slatelab's code from a copy in `directory`: nodes need only its dependencies."""
    package, source = directory / "code" / "slatelab", Path(__file__).parents[2]
    for part in ("engine", "scenarios"):
        shutil.copytree(source / part, package / part, ignore=shutil.ignore_patterns("__pycache__"))
    # As a regular package it takes precedence over any other version of Slatelab that a node has installed.
    (package / "__init__.py").touch()
    environment = _build_runtime_env(package)
    connect = partial(ray.init, address, runtime_env=environment, logging_level=logging.ERROR, log_to_driver=False)
    _connect_as_client(connect) if "://" in address else connect()


def _build_runtime_env(package: Path) -> dict[str, Any]:
    """The runtime environment of the caller's Ray session or of the submitted job, with `package` added."""
    job_config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    inherited = json.loads(os.environ["SLATELAB_RUNTIME_ENV"] or "{}") or job_config.get("runtime_env") or {}
    os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"  # Ray otherwise rejects any field that the job has set too.
    variables = inherited.get("env_vars", {}) | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    # Ray stores a setup hook under the id of the job that defined it, where this job's workers cannot find it.
    inherited.pop("worker_process_setup_hook", None)
    variables.pop(WORKER_PROCESS_SETUP_HOOK_ENV_VAR, None)
    return inherited | {"py_modules": [str(package), *inherited.get("py_modules", [])], "env_vars": variables}


def _connect_as_client(connect: Callable[[], object]) -> None:
    """The head forks a driver for each client, and about one fork in ten crashes on startup (Ray issue 63202)."""
    from ray.util.client.worker import Worker

    blocking_close = Worker.close

    def close_in_background(worker: Worker) -> None:
        Thread(target=blocking_close, args=(worker,), daemon=True).start()

    # A failed attempt takes 40 s to close, which the next need not wait for.
    Worker.close = close_in_background  # type: ignore[method-assign]
    try:
        for _ in range(_MAX_CONNECT_ATTEMPTS):
            try:
                connect()
                return
            except ConnectionAbortedError as error:
                reason = str(error).strip().splitlines()[-1]  # The rest is the head's traceback.
    finally:
        Worker.close = blocking_close  # type: ignore[method-assign]
    raise ConnectionError(f"its head could not start a driver in {_MAX_CONNECT_ATTEMPTS} tries. {reason}")


def _is_connection_lost(error: BaseException) -> bool:
    """Whether a task's `error` lies with this driver's session and not with the task. Ray Client raises built-ins."""
    return isinstance(error, LocalRayletDiedError | ObjectLostError | RpcError) or not isinstance(error, RayError)


def _forward_tasks(inbox: BinaryIO, send: SendMessage) -> None:
    remote = ray.remote(execute_task).options(max_retries=_MAX_TASK_RETRIES, enable_task_events=False)
    shared: dict[str, Any] = {}
    running: dict[int, Any] = {}

    def send_output(task_id: int, future: Future[Payload]) -> None:
        del running[task_id]
        error = future.exception()
        if error and _is_connection_lost(error):
            _exit_for_restart()
        send((("failed", task_id, str(error)), ()) if error else (("done", task_id), future.result()))

    def cancel_task(task_id: int) -> None:
        if (reference := running.get(task_id)) is not None:
            ray.cancel(reference, force=True)

    while True:
        fields, payload = read_message(inbox)
        match fields:
            case ("share", key):
                shared[key] = payload if count_payload_bytes(payload) < _MAX_INLINE_BYTES else ray.put(payload)
            case ("drop", key):
                del shared[key]
            case ("task", task_id, key):
                running[task_id] = reference = remote.remote(key, [shared[key]], payload)
                reference.future().add_done_callback(partial(send_output, task_id))
            case ("cancel", task_id, grace_seconds):
                Timer(grace_seconds, cancel_task, [task_id]).start()


def _send_heartbeats(send: SendMessage) -> None:
    """Each heartbeat queries Ray's control server, so they stop when that does."""
    try:
        while True:
            nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
            cores = int(sum(node["Resources"].get("CPU", 0) for node in nodes))
            free_cores = int(ray.available_resources().get("CPU", 0))
            send((("heartbeat", cores, free_cores, len(nodes)), ()))
            time.sleep(0.5)
    finally:
        _exit_for_restart()


def _write_messages(messages: SimpleQueue[Message], outbox: BinaryIO) -> None:
    with suppress(OSError):
        while True:
            write_message(outbox, messages.get())


def main(address: str, cores: int, directory: Path) -> None:
    """Serve the parent on the cluster at `address`, or if that is empty on an embedded Ray of `cores` (0 for all)."""
    # Ray and its children write to the standard streams, so messages use duplicates of the original descriptors.
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        if address:
            write_message(outbox, (("connecting",), ()))
        address = _add_default_port(address)
        if _probe_address(address):
            write_message(outbox, (("reachable",), ()))
        _connect_to_cluster(address, directory) if address else _start_embedded_ray(cores)
    except Exception as error:
        write_message(outbox, (("error", str(error) or type(error).__name__), ()))
        return
    messages: SimpleQueue[Message] = SimpleQueue()
    Thread(target=_write_messages, args=(messages, outbox), daemon=True).start()
    Thread(target=_send_heartbeats, args=(messages.put,), daemon=True).start()
    with suppress(EOFError):  # The parent has finished, or was killed.
        _forward_tasks(inbox, messages.put)


if __name__ == "__main__":
    try:
        main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
        _closing.set()
        ray.shutdown()
    except BaseException:
        logging.exception("The Ray driver failed")
    shutil.rmtree(sys.argv[3], ignore_errors=True)
    os._exit(0)  # Without waiting for timers or for Ray's threads.
