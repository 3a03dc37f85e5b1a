"""Fixtures for tests that use the real thing: the command, a dashboard, a browser."""

import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("slatelab", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("slatelab")

os.environ.pop("RAY_ADDRESS", None)  # Tests never use a real cluster.

SLATELAB = str(Path(sys.executable).with_name("slatelab"))
TIMEOUT_MS = 120_000  # A first run compiles its kernels.
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
HOST_RESOLVER_FLAG = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
VIEWPORT = {"width": 1366, "height": 1400}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests for `--dist loadgroup`: by file, but all that use `dashboard` together, so that it starts once.

    That group is the longest and goes first, so that the short ones can balance the workers at the end.
    """
    items.sort(key=lambda item: "dashboard" not in item.fixturenames)
    for item in items:
        group = "dashboard" if "dashboard" in item.fixturenames else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def find_program():
    """The path of a program that some tests need. Without it they skip, except in CI, where they fail."""

    def find_path(*names):
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
        return path

    return find_path


@pytest.fixture(scope="session")
def find_free_port():
    def bind_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return bind_port


@pytest.fixture(scope="session")
def wait_until():
    """Wait until a check passes, and return what it gave."""

    def poll_condition(condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, "It did not happen in time."
            time.sleep(0.05)
        return value

    return poll_condition


@pytest.fixture
def run_command(tmp_path):
    """Run `slatelab` with these arguments in an empty directory."""

    def run_slatelab(*arguments, **options):
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 240} | options
        return subprocess.run([SLATELAB, *map(str, arguments)], **options)

    return run_slatelab


@pytest.fixture
def call_command(tmp_path, monkeypatch, capsys):
    """Like `run_command`, but in this process, which saves the imports. It starts Ray only for `--workers`."""
    from slatelab.cli.main import main
    from slatelab.engine.runtime import placement

    def call_main(*arguments, check=False):
        monkeypatch.setattr(sys, "argv", ["slatelab", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        completed = subprocess.CompletedProcess(sys.argv, exit_info.value.code, *capsys.readouterr())
        assert not (check and completed.returncode), completed.stderr
        return completed

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(placement, "MIN_SECONDS_FOR_RAY", math.inf)
    return call_main


@pytest.fixture(scope="session")
def start_server(tmp_path_factory, find_free_port, wait_until):
    """A context manager for a dashboard of one's own. Its `url`, `process`, `directory` and `log` can be read."""

    @contextmanager
    def run_server(*arguments, port=None, prefix="", directory=None, environment=None, executable=SLATELAB):
        directory, port = directory or tmp_path_factory.mktemp("dashboard"), port or find_free_port()
        server = SimpleNamespace(
            url=f"http://127.0.0.1:{port}{prefix}", directory=directory, log=directory / "server.log"
        )
        environment = os.environ | {"XDG_DATA_HOME": str(directory / "data")} | (environment or {})
        with server.log.open("w") as log:
            command = [executable, "--port", str(port), *arguments]
            server.process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)

        def is_healthy():
            assert server.process.poll() is None, server.log.read_text()
            with suppress(URLError, ConnectionError):
                return build_opener(ProxyHandler({})).open(f"{server.url}/_stcore/health").status == 200

        try:
            wait_until(is_healthy)
            yield server
        finally:
            server.process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                server.process.wait(20)
            server.process.kill()

    return run_server


@pytest.fixture(scope="session")
def dashboard(start_server):
    """The dashboard that most browser tests share, on a real Ray."""
    with start_server() as server:
        yield server


@pytest.fixture(scope="session")
def browser(find_program):
    from playwright.sync_api import expect, sync_playwright

    chromium = find_program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=TIMEOUT_MS)
    flags = [*OFFLINE_FLAGS, HOST_RESOLVER_FLAG, "--disable-gpu"]  # An emulated GPU takes a core from the server.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="session")
def wait_for_page():
    """Wait until a page has finished computing and drawing, and check that it shows no exception."""

    def wait_until_idle(page):
        page.wait_for_function(
            """() => {
                const has = selector => document.querySelector(selector);
                const calm = has('[data-test-script-state=notRunning]') && has('h1') && !has(
                    '[data-testid=stProgress], [data-testid=stSkeleton], [data-stale=true], '
                    + '[data-testid=stVegaLiteChart]:not(:has(svg, canvas))');
                window.calmSince = calm ? window.calmSince ?? Date.now() : null;
                if (!calm || Date.now() - window.calmSince < 400) return false;
                window.calmSince = null;
                return true;
            }""",
            polling=50,
        )
        assert not page.get_by_test_id("stException").all_inner_texts()
        return page

    return wait_until_idle


@pytest.fixture(scope="session")
def open_simulation():
    """Follow the link to a simulation's page in the navigation's menu."""

    def follow_link(page, title):
        page.get_by_test_id("stTopNavSection").filter(visible=True).click()
        page.get_by_role("menuitem", name=title).click()

    return follow_link


@pytest.fixture(scope="session")
def idle_pages():
    """The tabs that earlier tests released. One with a warm renderer opens a page in less than half the CPU time."""
    return []


@pytest.fixture
def open_page(browser, idle_pages, wait_for_page):
    """Open an address in a browser context that shares no cookies, storage or history with any other.

    A test that adds listeners, scripts or tabs to it passes `isolated=True`, so that no later test reuses it.
    """
    with ExitStack() as cleanup:

        def open_url(url, wait=True, isolated=False, **options):
            is_reusable = not isolated and not options
            if is_reusable and idle_pages:
                page = idle_pages.pop()
            else:
                page = browser.new_context(**{"viewport": VIEWPORT} | options).new_page()
                page.set_default_timeout(TIMEOUT_MS)
            cleanup.callback(release_page, page, is_reusable)
            page.goto(url)
            return wait_for_page(page) if wait else page

        def release_page(page, is_reusable):
            if page.is_closed() or not is_reusable:
                page.context.close()
                return
            if page.url.startswith("http"):
                page.evaluate("localStorage.clear(); sessionStorage.clear()")
                page.goto("about:blank")
            page.context.clear_cookies()
            page.context.new_cdp_session(page).send("Page.resetNavigationHistory")
            page.set_viewport_size(VIEWPORT)
            idle_pages.append(page)

        yield open_url
