"""Starting and stopping the dashboard, and its background tasks: warming up, and releasing unused resources."""

import asyncio
import gc
import ipaddress
import logging
import socket
import sys
import webbrowser
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from threading import Event, Thread, Timer
from urllib.parse import urlsplit

import pyarrow as pa
import streamlit as st
from altair.utils import schemapi
from starlette.middleware import Middleware

from slatelab.dashboard import app, auth, streamlit_compat
from slatelab.dashboard.auth import load_oidc_config
from slatelab.dashboard.state import server
from slatelab.dashboard.state.loaded_log import released_result_keys
from slatelab.dashboard.state.requests import JobRequest, create_simulation_request
from slatelab.engine.core.jobs import JobManager
from slatelab.engine.runtime.placement import close_pools, get_blas_controller, select_pool
from slatelab.scenarios import load
from slatelab.scenarios.errors import InputError, quote_value

_PORTS = range(8501, 8600)
_WARM_UP_PRESETS = ("session", "pacing", "ope", "marketplace")
_RAY_DELAY_SECONDS = 5  # For the browser and the first page. A job that needs Ray sooner starts it.
_VIEWER = "warm-up"
_INTERVAL_SECONDS = 0.5
_COLLECTION_DELAYS_SECONDS = (2, 20)  # The second is for a cancelled job or a page that was still running.


def run_server(
    host: str, port: int | None, public_url: str | None, workers: int | None, ray_address: str | None
) -> None:
    """Serve the dashboard until Ctrl-C. A server that others can reach requires them to sign in.

    Args:
        host: The address to listen on.
        port: By default the first free port from 8501.
        public_url: The server's address behind a reverse proxy.
        workers: The number of Ray workers; 0 runs jobs in this process. By default one per core.
        ray_address: An existing Ray cluster.
    """
    requires_sign_in = is_shared(host, public_url)
    oidc = load_oidc_config(Path.cwd()) if requires_sign_in else None
    token = auth.create_token() if requires_sign_in and not oidc else ""
    port = _find_free_port(host, port)
    address = _validate_public_url(public_url) if public_url is not None else _build_default_url(host, port)
    jobs = JobManager(pool := select_pool(workers, ray_address))
    jobs.is_warming_up = pool is not None and pool.address is None  # With a cluster, nothing is ever run here.
    get_blas_controller().limit(limits=1)
    schemapi.disable_debug_mode()  # Altair would validate every part of every chart against its schema.
    server.current = server.ServerState(jobs, requires_sign_in, address if public_url else None)
    prefix = urlsplit(address).path
    sys.argv = [str(Path(app.__file__))]  # Streamlit resolves paths against the script that it believes was run.
    streamlit_compat.isolate_configuration()

    @asynccontextmanager
    async def manage_lifespan(_: object) -> AsyncIterator[None]:
        stopping = Event()
        Thread(target=warm_up_jobs, args=[jobs, stopping], daemon=True).start()
        cleanup = asyncio.create_task(release_unused_resources(jobs))
        _print_address(address, requires_sign_in, token)
        try:
            yield
        finally:
            stopping.set()
            cleanup.cancel()
            close_pools()

    config = {
        "server.address": host,
        "server.port": port,
        "server.baseUrlPath": prefix.strip("/"),
        # On loopback the Host header is checked, to prevent DNS rebinding.
        "server.allowedHosts": [] if requires_sign_in else ["localhost", "127.0.0.1", "::1", host],
        "server.corsAllowedOrigins": [address] if public_url else [],
        "secrets.files": [str(oidc.path)] if oidc else [],
    }
    middleware = [Middleware(auth.AuthMiddleware, token=token, oidc=oidc, prefix=prefix)] if requires_sign_in else []
    with suppress(KeyboardInterrupt):
        st.App(app.draw_app, lifespan=manage_lifespan, middleware=middleware).run(config=config)


def _print_address(address: str, shared: bool, token: str) -> None:
    print(f"Slatelab is at {address}  (Ctrl-C stops it)", file=sys.stderr)
    if shared:
        print(f"Access token: {token}" if token else "Visitors sign in with OIDC.", file=sys.stderr)
    elif sys.stderr.isatty():
        Timer(0.3, _open_browser, [address]).start()


def _open_browser(address: str) -> None:
    with suppress(webbrowser.Error):
        if (
            type(browser := webbrowser.get()) is not webbrowser.GenericBrowser
        ):  # A text browser would take over the terminal.
            browser.open(address)


def is_shared(host: str, public_url: str | None) -> bool:
    """Whether anyone but this computer's user may reach a server at `host` or `public_url`."""
    if public_url is not None:
        return True
    try:
        return not ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host != "localhost"


def _build_default_url(host: str, port: int) -> str:
    name = {"127.0.0.1": "localhost", "0.0.0.0": socket.gethostname(), "::": socket.gethostname()}.get(host, host)
    return f"http://{f'[{name}]' if ':' in name else name}:{port}"


def _validate_public_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and not parts.query:
            return url.rstrip("/")
    raise InputError(f"--public-url is {quote_value(url)}: it should look like https://tools.example.com/slatelab.")


def _find_free_port(host: str, requested_port: int | None) -> int:
    for port in [requested_port] if requested_port else _PORTS:
        try:
            socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError as error:
            reason = error.strerror
        else:
            return port
    raise InputError(f"Cannot listen on {host}, port {port}: {reason}.")


def warm_up_jobs(jobs: JobManager, stopping: Event) -> None:
    """Run the main pages' default scenarios on `jobs`, which loads their kernels and caches their results.

    No job starts once `stopping` is set, because it would start Ray again after the server has closed it.
    """

    def run_request(request: JobRequest, key: Hashable, is_short: bool = False) -> None:
        if not stopping.is_set():
            jobs.watch_job(_VIEWER, key, request.compute_result, is_short=is_short).finished.wait()

    requests = [create_simulation_request(load(preset)) for preset in _WARM_UP_PRESETS]
    if jobs.is_warming_up:
        run_request(requests[0], requests[0].key, is_short=True)
        stopping.wait(_RAY_DELAY_SECONDS)
        for request in requests:
            # Separate keys, so that no visitor's request joins a job that waits for the workers to start.
            run_request(request, (_VIEWER, request.key))
        jobs.is_warming_up = False
    for request in [*requests, create_simulation_request(load("slate"))]:  # Its training is too slow to run twice.
        run_request(request, request.key)
    jobs.remove_viewer(_VIEWER)


async def release_unused_resources(jobs: JobManager) -> None:
    """Run until cancelled, on the server's event loop, where sessions cannot connect or disconnect meanwhile.

    A disconnected session keeps its jobs and uploads for as long as it can reconnect (`server.disconnectedSessionTTL`).
    """
    known_sessions = streamlit_compat.list_sessions()
    while True:
        await asyncio.sleep(_INTERVAL_SECONDS)
        live_sessions = streamlit_compat.list_sessions()
        jobs.retain_sessions(live_sessions)
        expired_ids = known_sessions.keys() - live_sessions
        for session_id in expired_ids:
            try:
                streamlit_compat.close_session(known_sessions[session_id])
            except Exception:  # Other sessions must still be released.
                logging.getLogger(__name__).exception("Cannot close the expired session %s.", session_id)
        if expired_ids or not released_result_keys.empty():
            _schedule_collections()
        known_sessions = live_sessions
        while not released_result_keys.empty():
            for key in released_result_keys.get():
                jobs.evict_result(key)


def _schedule_collections() -> None:
    """Page state has reference cycles, and an idle server never triggers a garbage collection by itself."""
    for delay in _COLLECTION_DELAYS_SECONDS:
        asyncio.get_running_loop().call_later(delay, _collect_garbage)


def _collect_garbage() -> None:
    gc.collect()
    pa.default_memory_pool().release_unused()
