"""The server as a process: crowds, a Ray that dies, and stopping."""

import re
import signal
import time
from contextlib import suppress
from ipaddress import ip_address

import psutil
import pytest
from playwright.sync_api import expect

from slatelab.engine import run
from slatelab.scenarios import load, to_link

pytestmark = pytest.mark.browser

SESSION_TTL_SECONDS = 10


@pytest.fixture(scope="module")
def server(start_server, wait_until):
    environment = {"STREAMLIT_SERVER_DISCONNECTED_SESSION_TTL": str(SESSION_TTL_SECONDS)}
    with start_server("--workers", "1", environment=environment) as server:  # A huge study then takes only one core.
        wait_until(lambda: any(process.name().startswith("ray::") for process in list_process_tree(server)))
        yield server


def list_process_tree(server):
    root = psutil.Process(server.process.pid)
    return [root, *root.children(recursive=True)]


def assert_headline(page, scenario):
    expect(page.locator("h4").first).to_have_text(run(scenario, workers=0).headline)


@pytest.mark.parametrize("crowd", [3, pytest.param(10, marks=pytest.mark.long)])
def test_browsers_at_once_get_their_own_answers(server, open_page, crowd):
    scenarios = [load("session", erosion=0.1 + 0.15 * number) for number in range(crowd)]
    pages = [open_page(to_link(scenario, server.url), wait=False) for scenario in scenarios]
    for page, scenario in zip(pages, scenarios, strict=True):
        assert_headline(page, scenario)


@pytest.mark.long
def test_huge_study_does_not_block_others_and_ends_with_its_session(server, open_page, wait_until):
    huge = open_page(to_link(load("session", runs=10**10), server.url))
    huge.get_by_role("button", name="Run it").click()
    expect(huge.get_by_text("Partial results")).to_be_visible()
    assert_headline(open_page(to_link(small := load("session", seed=9), server.url)), small)
    huge.goto("about:blank")

    def are_workers_idle():
        time.sleep(0.2)
        commands = (process.as_dict(["cmdline"])["cmdline"] or [] for process in list_process_tree(server))
        with suppress(psutil.NoSuchProcess):  # A worker that is slow to stop is killed.
            return not any("ray::execute" in " ".join(command) for command in commands)

    wait_until(lambda: all(are_workers_idle() for _ in range(5)), SESSION_TTL_SECONDS + 20)


def test_a_job_survives_a_disconnect(server, open_page, wait_until):
    page = open_page("about:blank", wait=False, isolated=True)
    page.add_init_script(
        """window.WebSocket = class extends WebSocket {
            constructor(url, protocols) {
                super(window.offline ? url + '-offline' : url, protocols);
                window.socket = this;
            }
        }"""
    )
    page.goto(to_link(load("session", runs=10**10, seed=3), server.url))
    page.get_by_role("button", name="Run it").click()

    def read_run_count():
        match = re.search(r"([\d,]+) of ", " ".join(page.get_by_test_id("stProgress").all_inner_texts()))
        return int(match[1].replace(",", "")) if match else 0

    wait_until(read_run_count)
    page.wait_for_timeout(3000)  # A restarted job would now report fewer runs than this one.
    page.evaluate("window.offline = true; window.socket.close()")
    page.wait_for_timeout(1500)
    count_before = read_run_count()
    page.evaluate("window.offline = false")
    wait_until(lambda: read_run_count() not in (0, count_before))
    assert read_run_count() > count_before > 0
    page.get_by_role("button", name="Stop").last.click()
    expect(page.get_by_text("You stopped this run")).to_be_visible()


def test_nothing_listens_or_connects_beyond_loopback(server):
    links = [link for process in list_process_tree(server) for link in process.net_connections()]
    ends = [end.ip.removeprefix("::ffff:") for link in links for end in (link.laddr, link.raddr) if end]
    assert ends and all(ip_address(end).is_loopback for end in ends)


def test_the_dashboard_says_that_ray_died_and_recovers(server, open_page):
    next(process for process in list_process_tree(server) if process.name() == "gcs_server").kill()
    page = open_page(to_link(scenario := load("session", seed=11), server.url))  # The warm-up has ended: it needs Ray.
    assert_headline(page, scenario)
    expect(page.get_by_text("Ray stopped and was restarted 1 time")).to_be_visible()


def test_ctrl_c_leaves_no_process(server, open_page, wait_until):
    open_page(f"{server.url}/sessions")
    processes = list_process_tree(server)
    server.process.send_signal(signal.SIGINT)
    server.process.wait(20)
    wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes), 10)
    assert "Traceback" not in server.log.read_text()
