"""Task execution inside a Ray worker. It imports only Ray, so that it can report any other missing package."""

from __future__ import annotations  # Ray evaluates the signature of a task.

import pickle
import socket
import time
import traceback
from functools import cache
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any

import ray

from slatelab.engine.runtime.executor import ClusterError

if TYPE_CHECKING:
    from slatelab.engine.runtime.serialization import Payload

_MAX_CACHED_VALUES = 3
_IDLE_SECONDS = 5
_cached_values: dict[str, Any] = {}  # A job's shared data is fetched and unpickled once per worker, not once per batch.
_task_lock = Lock()
_last_task_end = 0.0


def execute_task(key: str, stored: list[Any], call: Payload) -> Payload:
    """Run `call`, a serialized (function, item), and return a serialized (output, "") or (error, traceback).

    `stored` holds the shared data of `key` or a reference to it. Ray does not fetch a reference inside a list.
    """
    global _last_task_end
    _start_eviction_thread()
    with _task_lock:
        output = _run_task(key, stored[0], call)
        _last_task_end = time.monotonic()
    return output


@cache
def _start_eviction_thread() -> None:
    """Shared data may be a user's log, so an idle worker must not keep it."""

    def evict_when_idle() -> None:
        while True:
            time.sleep(_IDLE_SECONDS)
            with _task_lock:
                if time.monotonic() - _last_task_end >= _IDLE_SECONDS:
                    _cached_values.clear()

    Thread(target=evict_when_idle, daemon=True).start()


def _run_task(key: str, stored: Any, call: Payload) -> Payload:
    try:
        from slatelab.engine.runtime.serialization import deserialize_payload, serialize_output

        function, item = deserialize_payload(call)
        if key not in _cached_values:
            _cached_values[key] = deserialize_payload(stored if isinstance(stored, list) else ray.get(stored))
            if len(_cached_values) > _MAX_CACHED_VALUES:
                del _cached_values[next(iter(_cached_values))]
        return serialize_output((function(_cached_values[key], item), ""))
    except ModuleNotFoundError as error:
        message = f"The Ray node {socket.gethostname()} lacks the Python package '{error.name}'. Install it there."
        return [pickle.dumps((ClusterError(message), _format_traceback(error)))]
    except Exception as error:
        return _serialize_error(error)


def _serialize_error(error: Exception) -> Payload:
    """`error` and its traceback. An error that would not survive pickling becomes a RuntimeError with its text."""
    try:
        from slatelab.engine.runtime.serialization import deserialize_payload, serialize_output

        deserialize_payload(payload := serialize_output((error, _format_traceback(error))))
    except Exception:
        return [pickle.dumps((RuntimeError(f"{type(error).__name__}: {error}"), _format_traceback(error)))]
    return payload


def _format_traceback(error: Exception) -> str:
    return "On a Ray worker:\n" + "".join(traceback.format_exception(error))
