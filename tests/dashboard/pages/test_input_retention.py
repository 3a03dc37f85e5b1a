"""What a user enters is neither lost nor changed: by latency, table editors, presets, page switches or reports."""

import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from slatelab.engine import run
from slatelab.engine.policies.sessions.linear import POLICY_FILE_NAME
from slatelab.scenarios import load, to_link

pytestmark = pytest.mark.browser

COLUMN_POSITIONS = {"name": 0.1, "appeal": 0.25, "share": 0.9}  # As shares of the width of the item table.


class DelayProxy(socketserver.ThreadingTCPServer):
    """A loopback TCP proxy that can delay the server's responses while the browser's requests pass."""

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.upstream_port, self.url = upstream_port, f"http://127.0.0.1:{self.server_address[1]}"
        self.responses_enabled = threading.Event()
        self.responses_enabled.set()

    def finish_request(self, client, client_address):
        with socket.create_connection(("127.0.0.1", self.upstream_port)) as upstream:
            threading.Thread(target=self.forward_bytes, args=[client, upstream, lambda: None], daemon=True).start()
            self.forward_bytes(upstream, client, self.responses_enabled.wait)

    @staticmethod
    def forward_bytes(source, destination, before_send):
        with suppress(OSError):
            while chunk := source.recv(65536):
                before_send()
                destination.sendall(chunk)
            destination.shutdown(socket.SHUT_WR)

    @contextmanager
    def delay_responses(self):
        self.responses_enabled.clear()
        try:
            yield
        finally:
            self.responses_enabled.set()


@pytest.fixture(scope="module")
def proxy(dashboard):
    with DelayProxy(urlsplit(dashboard.url).port) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def wait_for_scenario(page, expected):
    """Wait until the address bar holds `expected`."""
    page.wait_for_url(lambda url: "v=1" in url and load(url) == expected, wait_until="commit")


def wait_for_server(page):
    """Let the server handle a request whose response is delayed. Too short a wait weakens a test, never fails it."""
    page.wait_for_timeout(1000)


def select_preset(page, text):
    page.get_by_role("button", name="Start from a preset").click()
    page.get_by_role("menuitem", name=text).click()


def download_text(page, button_name):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).click()
    return download.value.path().read_text("utf-8")


def click_cell(page, row_index, column, **options):
    grid = page.locator(".dvn-scroller").first
    position = {"x": COLUMN_POSITIONS[column] * grid.bounding_box()["width"], "y": 50 + 33 * row_index}
    grid.click(position=position, force=True, **options)


def open_cell_editor(page, row_index, column):
    """Retry, since the grid is a canvas that ignores input until it has been painted. A late editor may cover it."""
    editor = page.locator(".gdg-input")
    for _ in range(30):
        click_cell(page, row_index, column, click_count=2)
        with suppress(AssertionError):
            expect(editor).to_be_visible(timeout=2000)
            return editor
    pytest.fail(f"The editor of row {row_index}, column {column!r} did not open.")


def test_setting_changed_during_long_run_survives_delayed_responses(proxy, open_page, open_simulation, wait_for_page):
    scenario = load("session", runs=10**10)
    page = open_page(to_link(scenario, proxy.url))
    page.get_by_role("button", name="Run it").click()
    expect(page.get_by_text("Partial results")).to_be_visible()
    with proxy.delay_responses():
        page.get_by_role("slider", name="erosion").press("Home")
        wait_for_server(page)
        open_simulation(page, "Sessions")  # A rerun that no setting's widget causes.
        wait_for_server(page)
    expect(page.get_by_role("button", name="Run it")).to_be_visible()
    wait_for_scenario(wait_for_page(page), scenario.replace(erosion=0))
    expect(page.get_by_role("slider", name="erosion")).to_have_value("0")


def test_rerun_with_stale_query_string_keeps_setting(proxy, open_page, wait_for_page):
    scenario = load("session", runs=2000)
    page = open_page(to_link(scenario, proxy.url))
    with proxy.delay_responses():
        page.get_by_role("slider", name="erosion").press("Home")
        wait_for_server(page)
        page.get_by_role("tab", name="One user").click()
        wait_for_server(page)
    expect(page.get_by_text("What user 1 was served")).to_be_visible()
    expect(wait_for_page(page).get_by_role("slider", name="erosion")).to_have_value("0")
    wait_for_scenario(page, scenario.replace(erosion=0))


def test_shared_link_and_files_match_the_page(dashboard, open_page, wait_for_page):
    scenario = load("session", runs=2000, policies="greedy,quality", baseline={"erosion": 0.2})
    page = open_page(to_link(scenario, dashboard.url))
    page.get_by_role("button", name="Back to the answer").click()
    expect(page.locator("h4").first).to_have_text(run(scenario.without_what_ifs(), workers=0).headline)
    page.get_by_role("button", name="Share").click()
    assert load(wait_for_page(page).get_by_test_id("stCode").inner_text()) == scenario.without_what_ifs()
    downloads = []
    page.on("download", record_download := lambda download: downloads.append(download.suggested_filename))
    for note in ("First note", "Second note, für Freitag"):
        page.get_by_label("Your note for the report").fill(note)
        assert re.findall('class="note">(.*?)<', download_text(page, "Make the report")) == [note]
    page.get_by_role("textbox", name="Title").fill("Plan B")
    assert 'title = "Plan B"' in download_text(page, "scenario.toml")
    page.remove_listener("download", record_download)
    assert downloads == ["slatelab-report.html", "slatelab-report.html", "scenario.toml"]


def test_table_reports_invalid_cells_and_keeps_them(dashboard, open_page, open_simulation, wait_for_page):
    items = [{"name": "Bait", "effect": -0.1}, {"name": "News"}]
    scenario = load("slate", runs=200, policies="greedy,demote", items=items)
    page = open_page(to_link(scenario, dashboard.url))
    page.get_by_text("Your feed", exact=True).click()
    error = page.get_by_test_id("stMain").get_by_role("alert").filter(has_text="Item types")

    def enter_cell(row_index, column, text):
        open_cell_editor(wait_for_page(page), row_index, column).fill(text)
        page.keyboard.press("Enter")

    enter_cell(0, "appeal", "250")
    expect(error).to_contain_text("“Item types”, row 1: 'Click appeal' is '250%': should be between 0% and 100%")
    expect(page.get_by_text("The answer below is for your last valid settings")).to_be_visible()
    enter_cell(0, "appeal", "0,15")
    expect(error).to_contain_text("'0,15': should be a valid number, with a decimal point")
    assert load(page.url) == scenario
    enter_cell(0, "appeal", "35")
    wait_for_scenario(page, scenario.replace(items=[items[0] | {"appeal": 0.35}, items[1]]))

    click_cell(wait_for_page(page), 2, "name")
    page.keyboard.press("Escape")
    enter_cell(2, "appeal", "5")
    expect(error).to_contain_text("row 3: 'Item type' is empty")
    page.get_by_role("link", name="Home").click()
    expect(page.locator("h1")).to_have_text("Slatelab")
    open_simulation(page, "Sessions")
    expect(error).to_contain_text("row 3: 'Item type' is empty")


def test_pasted_columns_fill_the_table_and_persist_after_closing_the_form(dashboard, open_page, wait_for_page):
    scenario = load("slate", runs=200, policies="greedy,demote", items=[{"name": "Bait", "effect": -0.1}])
    page = open_page(to_link(scenario, dashboard.url), permissions=["clipboard-read", "clipboard-write"])
    (heading := page.get_by_text("Your feed", exact=True)).click()

    def paste_column(column, text):
        open_cell_editor(wait_for_page(page), 0, column).press("Escape")
        page.evaluate("text => navigator.clipboard.writeText(text)", text)
        page.locator("canvas[data-testid=data-grid-canvas]").first.press("ControlOrMeta+v")

    paste_column("name", "Bait\t42%\r\nNews\t12.5\r\n")
    rows = [{"name": "Bait", "effect": -0.1, "appeal": 0.42}, {"name": "News", "appeal": 0.125}]
    wait_for_scenario(page, scenario.replace(items=rows))
    paste_column("share", "20\r\n80%\r\n")
    wait_for_scenario(page, scenario := scenario.replace(items=[rows[0] | {"share": 0.2}, rows[1] | {"share": 0.8}]))
    heading.click()
    wait_for_page(page).get_by_role("slider", name="erosion").press("Home")
    wait_for_scenario(page, scenario.replace(erosion=0))


def test_saved_policy_survives_page_switch_and_suppresses_link(dashboard, open_page, open_simulation, wait_for_page):
    policy = run(load("session", policies="trained", rounds=2, runs=100), workers=0).files[POLICY_FILE_NAME]
    scenario = load("session", policies="greedy,quality", runs=2000)
    page = open_page(to_link(scenario, dashboard.url))
    page.get_by_text("Add a saved policy").click()
    file = {"name": "ours.json", "mimeType": "application/json", "buffer": policy.encode()}
    page.locator("input[type=file][accept*=json]").set_input_files(file)
    expect(page.get_by_test_id("stMain").get_by_text("Saved policy").first).to_be_attached()
    page.get_by_role("link", name="Home").click()
    expect(page.locator("h1")).to_have_text("Slatelab")
    open_simulation(page, "Sessions")
    expected = run(scenario, workers=0, policies={"Saved policy": policy})
    expect(page.locator("h4").first).to_have_text(expected.headline)

    wait_for_page(page).get_by_role("button", name="Share").click()
    report = download_text(page, "Make the report")
    assert "ours.json" in report and "study=session" not in report
    assert page.get_by_test_id("stCode").count() == 0
    assert download_text(page, "ours.json") == policy
    page.keyboard.press("Escape")
    wait_for_page(page).get_by_role("button", name="Remove the policy").click()
    expect(page.get_by_text("Add a saved policy")).to_be_visible()
    expect(wait_for_page(page).get_by_test_id("stMain").get_by_text("Saved policy")).to_have_count(0)


def test_model_switch_keeps_each_models_settings(dashboard, open_page, wait_for_page):
    items = [{"name": "Bait", "effect": -0.1}, {"name": "News"}]
    scenario = load("slate", runs=200, policies="greedy,demote", items=items, baseline={"erosion": 0.2})
    page = open_page(to_link(scenario, dashboard.url))
    page.get_by_role("radio", name="Two items").click()
    wait_for_scenario(page, load("session"))
    wait_for_page(page).get_by_role("radio", name="Full feed").click()
    page.wait_for_url("**study=slate*")
    assert load(wait_for_page(page).url) == scenario


def test_number_field_reads_text_as_typed(dashboard, open_page):
    scenario = load("session", runs=2000, policies="greedy,quality")
    page = open_page(to_link(scenario, dashboard.url))
    page.get_by_text("Type exact values").click()
    field = page.get_by_role("textbox", name="Starting patience")
    field.fill("0,5")
    field.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("“Starting patience” is '0,5'")
    field.fill("35%")
    page.get_by_text("Type exact values").click()
    expect(page.get_by_role("slider", name="Starting patience")).to_have_value("0.35")
    wait_for_scenario(page, scenario.replace(patience=0.35))


def test_preset_changes_only_its_own_settings(dashboard, open_page, wait_for_page):
    campaign = {"budget": 7000, "delay": 15, "runs": 4, "auctions": 2000}
    scenario = load("pacing", **campaign, baseline={"budget": 5000})
    page = open_page(to_link(scenario, dashboard.url))
    select_preset(page, "an hour late")
    page.wait_for_url("**delay=60*")
    assert load(page.url) == load("pacing-late-spend", **campaign | {"delay": 60}).with_baseline(
        scenario.get_baseline_scenario()
    )

    wait_for_page(page).get_by_role("link", name="Home").click()
    page.get_by_role("link", name="traffic spike").click()
    wait_for_scenario(
        page, expected := load("pacing-spike", **campaign).with_baseline(scenario.get_baseline_scenario())
    )
    expect(page.get_by_text("Your values, kept in this preset: Budget")).to_be_visible()

    wait_for_page(page).get_by_role("button", name="Reset", exact=True).click()
    wait_for_scenario(page, load("pacing"))
    wait_for_page(page).go_back()
    expect(page.locator("h1")).to_have_text(expected.title)
    assert load(wait_for_page(page).url) == expected
