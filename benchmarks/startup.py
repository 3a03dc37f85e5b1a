"""Wall times of starting up: the whole commands `slatelab run`, and the first chart after an install and a restart.

    python benchmarks/startup.py [commands | make | pip | uv ...]

Each install is a new clone of the last commit with an empty kernel cache, from a package cache that is already filled.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit

from pages import BIN_DIRECTORY, launch_browser, open_page, start_server
from platformdirs import user_cache_path

from slatelab.scenarios import load, to_link

ROOT = Path(__file__).parents[1]
PRESETS = ("session", "pacing", "slate")
RESTARTS = 3
# Each runs in the clone, and leaves the command in .venv/bin.
INSTALL_SCRIPTS = {
    "make": "make install",
    "pip": f"{sys.executable} -m venv .venv && .venv/bin/pip install .",
    "uv": f"UV_TOOL_DIR=tools UV_TOOL_BIN_DIR=.venv/bin {BIN_DIRECTORY}/uv tool install --python 3.14 .",
}


def time_commands():
    def run_preset(preset):
        subprocess.run([BIN_DIRECTORY / "slatelab", "run", preset], check=True, stdout=subprocess.DEVNULL)

    # In turns, because a shared machine's speed drifts. The first turn may compile.
    turns = [[timeit(lambda name=name: run_preset(name), number=1) for name in ("session", "slate")] for _ in range(8)]
    session, slate = map(median, zip(*turns[1:], strict=True))
    print(f"slatelab run: session {session:.2f} s, slate {slate:.2f} s, or {slate / session:.2f}× (target: 2× at most)")


def time_first_chart(executable, preset):
    """The seconds from starting `executable` until it listens, and from then to the first chart in a new browser."""
    with launch_browser() as chromium:
        start_time = time.perf_counter()
        with start_server(executable, port_option="--port") as url:
            listening_time = time.perf_counter()
            open_page(chromium, to_link(load(preset), url))
            return listening_time - start_time, time.perf_counter() - listening_time


def time_install(installer, preset):
    with TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"], clone = f"{directory}/cache", Path(directory, "slatelab")
        script = f"git clone {ROOT} {clone} && cd {clone} && {INSTALL_SCRIPTS[installer]}"
        install = timeit(lambda: subprocess.run(script, shell=True, check=True, capture_output=True), number=1)
        executable = clone / ".venv" / "bin" / "slatelab"
        first_start, first_chart = time_first_chart(executable, preset)
        restarts = [time_first_chart(executable, preset) for _ in range(RESTARTS + 1)]
    # The first restart is left out, because it may still compile other studies in the background.
    start, chart = map(median, zip(*restarts[1:], strict=True))
    row = install, first_start, first_chart, install + first_start + first_chart, start, chart, first_chart / chart
    print(f"{installer:6}{preset:9}" + "".join(f"{value:12.1f}" for value in row) + "×", flush=True)


if __name__ == "__main__":
    names = sys.argv[1:] or ["commands", *INSTALL_SCRIPTS]
    if "commands" in names:
        time_commands()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for tool in ("pip", "uv"):
        os.environ.setdefault(f"{tool.upper()}_CACHE_DIR", str(user_cache_path(tool)))
    if installers := [name for name in names if name != "commands"]:
        columns = "install", "start", "first chart", "total", "restart", "its chart", "ratio"
        print(" " * 15 + "".join(f"{column:>12}" for column in columns) + "  (target: 1.5× at most)")
    for installer in installers:
        for preset in PRESETS:
            time_install(installer, preset)
