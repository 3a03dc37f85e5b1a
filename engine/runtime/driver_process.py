"""The parent's handle on the `ray_driver` subprocess: its environment, its message streams and its watchdog."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any, cast

from slatelab.engine.runtime.clusters import Cluster, is_job_server
from slatelab.engine.runtime.executor import ClusterError
from slatelab.engine.runtime.serialization import Message, Payload, read_message, write_message

_CONNECT_TIMEOUT_SECONDS = 12
_START_TIMEOUT_SECONDS = 120  # An embedded Ray takes 2 s, but far longer on a busy laptop with a cold disk.
_EMBEDDED_HEARTBEAT_TIMEOUT_SECONDS = 10
_CLUSTER_HEARTBEAT_TIMEOUT_SECONDS = 35  # Ray Client restores a connection by itself for 30 s.
_PIPE_BYTES = 2**20  # Linux's default limit. Each read of a pipe returns at most this much, and then waits for the GIL.
_LOG_FILE_NAME = "driver.log"

_COMMON_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "OPENBLAS_NUM_THREADS": "1",  # Sums must not depend on the number of threads.
    "OMP_NUM_THREADS": "1",
}
_EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Listen on loopback only, and probe no outside address.
    "RAY_AUTH_MODE": "token",
    "RAY_process_group_cleanup_enabled": "0",  # Workers stay in the driver's process group, and end with it.
    "RAY_enable_metrics_collection": "0",
    # An idle worker keeps its compiled kernels, so it is not terminated.
    "RAY_kill_idle_workers_interval_ms": "0",
}


class DriverProcess:
    """A driver subprocess for `cluster`, or for an embedded Ray with `cores` cores (None for all)."""

    def __init__(self, cluster: Cluster | None, cores: int | None) -> None:
        self._address = address = cluster.address if cluster else None
        # Ray puts sockets here, whose paths must be short. Only this user can read it.
        self._directory = Path(tempfile.mkdtemp(prefix="slatelab-", dir="/tmp" if os.name == "posix" else None))
        environment = os.environ | _COMMON_ENVIRONMENT
        if is_job_server(environment.get("RAY_ADDRESS", "")):
            del environment["RAY_ADDRESS"]  # Ray would use it in place of "auto".
        if cluster:
            environment["SLATELAB_RUNTIME_ENV"] = cluster.runtime_env_json  # Other users can read the arguments.
        else:
            environment.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)  # A submitted job's packages are on its cluster.
            environment |= _EMBEDDED_ENVIRONMENT | {
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
                "RAY_TMPDIR": str(self._directory),
            }
        arguments = [address or "", str(cores or 0), str(self._directory)]
        with (self._directory / _LOG_FILE_NAME).open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "slatelab.engine.runtime.ray_driver", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._directory,
                env=environment,
                start_new_session=True,  # Ctrl-C is for this process, which then ends the whole group.
            )
        if sys.platform == "linux":
            import fcntl

            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                with suppress(OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._outbox: SimpleQueue[Message | None] = SimpleQueue()
        self._last_message_time = time.monotonic()
        self._timeout_seconds = _START_TIMEOUT_SECONDS
        self._timed_out = False
        self._is_connected = False
        Thread(target=self._write_messages, daemon=True).start()
        Thread(target=self._enforce_deadline, daemon=True).start()

    @property
    def silent_seconds(self) -> float:
        """The time since the last message of the subprocess, which sends a heartbeat twice a second."""
        return time.monotonic() - self._last_message_time

    def send_message(self, *fields: Any, payload: Payload = ()) -> None:
        """Queue a message with these `fields` and this `payload` for the subprocess, without blocking."""
        self._outbox.put((fields, payload))

    def receive_messages(self) -> Iterator[Message]:
        """The messages of the subprocess, until it exits. Raises ClusterError if it never connected to Ray."""
        with suppress(EOFError), cast(IO[bytes], self._process.stdout) as stream:
            while True:
                message, payload = read_message(stream)
                self._last_message_time = time.monotonic()
                match message:
                    case ("error", reason):
                        raise self._create_error(reason)
                    case ("connecting",):
                        self._timeout_seconds = _CONNECT_TIMEOUT_SECONDS
                    case ("reachable",):  # The cluster's head now starts a server-side driver for this client.
                        self._timeout_seconds = _START_TIMEOUT_SECONDS
                    case _:
                        self._is_connected = True
                        self._timeout_seconds = (
                            _CLUSTER_HEARTBEAT_TIMEOUT_SECONDS if self._address else _EMBEDDED_HEARTBEAT_TIMEOUT_SECONDS
                        )
                        yield message, payload
        if not self._is_connected:
            raise self._create_error(self._describe_exit())

    def close(self) -> None:
        """Terminate the subprocess and any embedded Ray, and remove their files."""
        self._outbox.put(None)
        if self._is_connected and self._address:  # Only a cluster needs a graceful disconnect.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
        self._kill_process_group()
        self._process.wait()
        shutil.rmtree(self._directory, ignore_errors=True)

    def _write_messages(self) -> None:
        with suppress(OSError), cast(IO[bytes], self._process.stdin) as stream:
            while (message := self._outbox.get()) is not None:
                write_message(stream, message)

    def _enforce_deadline(self) -> None:
        while self._process.poll() is None:
            if self.silent_seconds > self._timeout_seconds:
                self._timed_out = True
                self._kill_process_group()
            time.sleep(0.2)

    def _kill_process_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL) if os.name == "posix" else self._process.kill()

    def _describe_exit(self) -> str:
        if self._timed_out:
            return "it did not answer in time. Check the address, the token, and that its ports can be reached."
        with suppress(OSError):
            return (self._directory / _LOG_FILE_NAME).read_text(errors="replace").strip()[-600:] or "its driver ended."
        return "its driver ended."

    def _create_error(self, reason: str) -> ClusterError:
        prefix = f"Cannot use the Ray cluster at {self._address}" if self._address else "Cannot start Ray"
        return ClusterError(f"{prefix}: {' '.join(reason.split())}")
