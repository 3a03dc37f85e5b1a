"""From a moved slider to finished charts, in a browser. Run alone, it also times a page beside a huge study."""

import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from slatelab.scenarios import load, to_link

BIN_DIRECTORY = Path(sys.executable).parent
BROWSER_FLAGS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MOVES, ROUNDS = 6, 2
STARTING_SECONDS = 25  # Ray starts and its workers load, on the same cores.

# By preset: the slider to move, and the key that moves it.
SLIDERS = {
    "session": ("erosion", "ArrowLeft"),
    "slate": ("erosion", "ArrowLeft"),
    "pacing": ("reported late", "ArrowRight"),
    "marketplace": ("Multiply bids", "ArrowRight"),
    "ope": ("Exploration", "ArrowLeft"),
    "screening": ("Exploration", "ArrowLeft"),
}

# Once the page has gone quiet, resolves with the times from the next key press to the last change of a chart: for the
# first answer, and for the final one. They are equal if the page never marked an answer as its first.
TIMER_SCRIPT = """() => { window.timed = new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error("No chart changed")), 120000);
    let started, changed, first, wasMarked = false;
    addEventListener('keydown', () => started = performance.now(), {once: true, capture: true});
    const observer = new MutationObserver(changes => {
        const isMarked = !!document.querySelector('.st-key-refinement [data-testid=stProgress]');
        if (wasMarked && !isMarked) first ??= changed;
        wasMarked = isMarked;
        if (changes.some(({target}) => target.closest?.('[data-testid=stVegaLiteChart]'))) changed = performance.now();
    });
    observer.observe(document.body, {subtree: true, childList: true, attributes: true});
    let lastBusy = 0;
    const timer = setInterval(() => {
        const now = performance.now();
        if (document.querySelector('[data-test-script-state=running], [data-testid=stProgress]')) lastBusy = now;
        if (changed > started && now - Math.max(changed, lastBusy) > 600) {
            clearInterval(timer); observer.disconnect();
            resolve([first ?? changed, changed].map(time => (time - started) / 1000));
        }
    }, 50);
}); }"""


@contextmanager
def start_server(*command, port_option):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [*command, port_option, str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                with socket.socket() as connection:
                    if connection.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.send_signal(signal.SIGINT)


def start_dashboard():
    return start_server(BIN_DIRECTORY / "slatelab", port_option="--port")


def start_bare_page():
    options = ["--server.headless=true", "--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    script = Path(__file__).with_name("bare_page.py")
    return start_server(
        BIN_DIRECTORY / "streamlit",
        "run",
        script,
        *options,
        "--server.fileWatcherType=none",
        port_option="--server.port",
    )


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)


def open_page(chromium, url):
    page = chromium.new_page(viewport={"width": 1366, "height": 900})
    page.goto(url)
    page.wait_for_selector("[data-testid=stVegaLiteChart] :is(svg, canvas)", timeout=300_000)
    return page


def time_slider(chromium, url, label="", key="ArrowLeft"):
    """Move the slider `label` to new values. Return the (first, final) seconds of each move, and its links."""
    page, times, links = open_page(chromium, url), [], [url]
    page.wait_for_timeout(3000)
    page.locator("[data-testid=stProgress]").wait_for(state="detached", timeout=300_000)
    for _ in range(MOVES + 1):
        page.evaluate(TIMER_SCRIPT)
        page.get_by_role("slider", name=label).first.press(key)
        times.append(page.evaluate("window.timed"))
        links.append(page.url)
    page.close()
    return times[1:], links


def compute_medians(times):
    """The median seconds to the first answer and to the final one."""
    return tuple(map(median, zip(*times, strict=True)))


def measure_slider_times(presets=SLIDERS):
    """For each of `presets`: its name, and the median seconds of the bare page, the first answer and the final one."""
    with launch_browser() as chromium, start_dashboard() as ours, start_bare_page() as bare:
        time.sleep(STARTING_SECONDS)
        for preset in presets:
            our_times, bare_times, bare_url = [], [], ""
            for seed in range(ROUNDS):  # In turns, since a shared machine's speed drifts. A new seed avoids the cache.
                times, links = time_slider(chromium, to_link(load(preset, seed=seed), ours), *SLIDERS[preset])
                our_times += times
                bare_url = bare_url or f"{bare}/?{urlencode({'link': links}, doseq=True)}"
                bare_times += time_slider(chromium, bare_url)[0]
            yield preset, compute_medians(bare_times)[1], *compute_medians(our_times)


if __name__ == "__main__":
    with launch_browser() as chromium:
        started = time.perf_counter()
        with start_dashboard() as url:
            open_page(chromium, f"{url}/sessions").close()
            print(f"from the command to the first chart: {time.perf_counter() - started:.1f} s")
            starting = compute_medians(time_slider(chromium, to_link(load("session", seed=3), url))[0])[1]
            print(f"a moved slider while Ray starts: {starting:.2f} s")
            time.sleep(STARTING_SECONDS)
            idle = compute_medians(time_slider(chromium, to_link(load("session", seed=1), url))[0])[1]
            huge = chromium.new_page()
            huge.goto(to_link(load("session", runs=10**10), url))
            huge.get_by_role("button", name="Run it").click()
            busy = compute_medians(time_slider(chromium, to_link(load("session", seed=2), url))[0])[1]
            print(
                f"a moved slider: {idle:.2f} s on an idle server, {busy:.2f} s beside a huge study ({busy / idle:.1f}×)"
            )
