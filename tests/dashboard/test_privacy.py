"""What the browser requests, and what the server still holds after a tab lets go of an upload."""

import json
import signal

import numpy as np
import pytest
from playwright.sync_api import expect

from slatelab.engine.datasets.auctions import generate_market_log
from slatelab.scenarios import load, to_link

pytestmark = pytest.mark.browser

# Loaded into the server as sitecustomize. It counts objects without starting a garbage collection.
OBJECT_COUNTER = """
import collections, gc, json, pathlib, signal

def write_counts(*_):
    objects = gc.get_objects()
    counts = collections.Counter(type(value).__name__ for value in objects)
    counts["replay"] = sum(type(value).__name__ == "Result" and value.kind == "replay" for value in objects)
    counts["Upload"] = sum(type(value).__name__ == "Upload" and bool(value.data) for value in objects)
    pathlib.Path("counts.tmp").write_text(json.dumps(counts))
    pathlib.Path("counts.tmp").rename("counts.json")

signal.signal(signal.SIGUSR1, write_counts)
"""


@pytest.fixture(scope="module")
def server(start_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("instrumented")
    (directory / "sitecustomize.py").write_text(OBJECT_COUNTER)
    (directory / ".streamlit").mkdir()
    (directory / ".streamlit" / "config.toml").write_text('[theme]\nfont = "Other:http://localhost:1/font.css"\n')
    environment = {"PYTHONPATH": str(directory), "STREAMLIT_SERVER_DISCONNECTED_SESSION_TTL": "1"}
    with start_server("--workers", "0", directory=directory, environment=environment) as server:
        yield server


def test_no_request_leaves_the_origin(server, open_page, wait_for_page):
    page, urls = open_page("about:blank", wait=False, isolated=True), []
    page.context.on("request", lambda request: urls.append(request.url))
    page.on("websocket", lambda socket: urls.append(socket.url.replace("ws:", "http:")))
    screening_link = to_link(load("screening", runs=2, candidates=3, log_size=2000), server.url)
    for url in (
        *(f"{server.url}/{path}" for path in ("", "sessions", "pacing", "ope", "your_data", "saved")),
        screening_link,
    ):
        page.goto(url)
        # A headless browser does not report its request for the page icon.
        urls += wait_for_page(page).eval_on_selector_all("link[href]", "links => links.map(link => link.href)")
    assert f"{server.url}/_stcore/stream" in urls
    assert [url for url in urls if not url.startswith((f"{server.url}/", "data:", "blob:"))] == []


@pytest.mark.parametrize("action", ["close the tab", "use another log"])
def test_upload_and_its_results_are_freed(server, open_page, wait_for_page, wait_until, action):
    def list_held_objects():
        (path := server.directory / "counts.json").unlink(missing_ok=True)
        server.process.send_signal(signal.SIGUSR1)
        wait_until(path.exists)
        counts = json.loads(path.read_text())
        return [name for name in ("Upload", "UploadedFile", "UploadedFileRec", "replay") if counts.get(name)]

    log = generate_market_log(2000, 2, np.random.default_rng(0)).to_csv(index=False).encode()
    page = open_page(f"{server.url}/your_data?analysis=replay")
    page.locator("input[type=file]").set_input_files({"name": "log.csv", "mimeType": "text/csv", "buffer": log})
    page.get_by_role("textbox", name="Budget", exact=True).fill("900")
    page.keyboard.press("Enter")
    wait_for_page(page).get_by_role("button", name="Confirm and get the answer").click()
    expect(page.locator("h4").first).to_be_visible()
    wait_for_page(page)
    assert {"Upload", "replay"} <= set(list_held_objects())
    if action == "close the tab":
        page.close()
    else:
        page.get_by_role("button", name="Use another log").click()
    wait_until(lambda: not list_held_objects(), 30)
