"""Each speed target beside its baseline, timed in one run through the public calls.

    python benchmarks/targets.py [ROW ...]

Two baselines are not part of the project, and their rows are left out without them:
SLATELAB_BASELINES names the NumPy baselines' file, and SLATELAB_OBP_PYTHON a Python that has Open Bandit Pipeline.
"""

import json
import os
import runpy
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from timeit import timeit

import numpy as np
import pandas as pd
from marketplace_baseline import simulate_lifts
from pages import measure_slider_times

from slatelab.engine import evaluate, run
from slatelab.engine.runtime.placement import close_pools
from slatelab.scenarios import load

HERE = Path(__file__).parent
BASELINES = Path(os.environ.get("SLATELAB_BASELINES", HERE.parents[1] / "shared" / "baselines.py"))
OBP_PYTHON = os.environ.get("SLATELAB_OBP_PYTHON")


class MissingBaselineError(Exception):
    pass


def measure_best_time(job, repeats=5):
    """The least CPU time of several calls, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start_time = time.process_time()
        job()
        times.append(time.process_time() - start_time)
    return min(times[1:])


def load_numpy_baseline(name):
    if not BASELINES.exists():
        raise MissingBaselineError("set SLATELAB_BASELINES to the NumPy baselines' file")
    return runpy.run_path(str(BASELINES))[name]


@cache
def measure_obp_seconds():
    if not OBP_PYTHON:
        raise MissingBaselineError("set SLATELAB_OBP_PYTHON to an interpreter that has Open Bandit Pipeline")
    return json.loads(subprocess.check_output([OBP_PYTHON, HERE / "obp_baseline.py"]).splitlines()[-1])


def benchmark_session():
    users, baseline = 2**22, load_numpy_baseline("sessions")
    scenario = load("session", runs=users, erosion=0.8, patience_spread=0.2, policies=["greedy", "lookahead"])
    yield (
        "session, 4.2 million users",
        measure_best_time(lambda: baseline(users)),
        measure_best_time(lambda: run(scenario, workers=0)),
        12,
    )


def benchmark_pacing():
    days, baseline = 200, load_numpy_baseline("pacing")
    controllers = ["asap", "fixed", "pid", "adaptive", "hindsight"]
    scenario = load("pacing", runs=days, auctions=100_000, controllers=controllers)
    yield (
        "pacing, 200 days",
        measure_best_time(lambda: baseline(days)),
        measure_best_time(lambda: run(scenario, workers=0)),
        12,
    )


def benchmark_marketplace():
    scenario = load("marketplace", runs=20, auctions=100_000, campaigns=24, current_pacer="pid")
    yield (
        "marketplace, 20 days of 24 campaigns",
        measure_best_time(lambda: simulate_lifts(scenario), repeats=3),
        measure_best_time(lambda: run(scenario, workers=0)),
        5,
    )


def benchmark_ope():
    scenario = load("ope", runs=200, log_size=10_000, actions=10, features=5, estimators=["ips", "snips", "dm", "dr"])
    yield "ope, 200 logs", measure_obp_seconds()["ope"], measure_best_time(lambda: run(scenario, workers=0)), 10


def benchmark_evaluation():
    baseline, rows, actions, rng = measure_obp_seconds()["evaluate"], 1_000_000, 10, np.random.default_rng(0)
    action, click_rates = rng.integers(actions, size=rows), rng.random((rows, actions))
    target = rng.dirichlet(np.ones(actions), rows)
    log = pd.DataFrame(
        {"action": action, "reward": rng.random(rows) < click_rates[np.arange(rows), action], "propensity": 1 / actions}
        | {f"target_prob_{k}": target[:, k] for k in range(actions)}
        | {f"q_hat_{k}": click_rates[:, k] for k in range(actions)}
    )
    yield (
        "evaluate, a million rows (baseline: bootstrap intervals)",
        baseline,
        measure_best_time(lambda: evaluate(log)),
        50,
    )


def _run_in_process(runs):
    return run(load("session", runs=runs), workers=0).runs


def benchmark_ray():
    """Ray and the plain processes are both started beforehand."""
    runs = 2**20 * round(12 / measure_best_time(lambda: _run_in_process(2**24), repeats=1) * 16)
    scenario = load("session", runs=runs)
    with ProcessPoolExecutor(2, get_context("spawn")) as plain:
        jobs = lambda: list(plain.map(_run_in_process, [runs // 2] * 2)), lambda: run(scenario, workers=2)
        # In turns, because a shared machine's speed drifts by more than the difference that is being measured.
        times = [[timeit(job, number=1) for job in jobs] for _ in range(5)]
    baseline, ours = np.median(times[1:], axis=0)
    close_pools()
    yield f"two Ray workers, {runs / 1e6:.0f} million users (wall time)", baseline, ours, 0.9


def benchmark_pages():
    for preset, bare, first, final in measure_slider_times():
        yield f"a moved slider, {preset} (wall time; final {final:.2f}s)", bare, first, 0.5


ROWS = {
    row.__name__.removeprefix("benchmark_"): row
    for row in (
        benchmark_session,
        benchmark_pacing,
        benchmark_marketplace,
        benchmark_ope,
        benchmark_evaluation,
        benchmark_ray,
        benchmark_pages,
    )
}

if __name__ == "__main__":
    print(f"{'work':58}{'baseline':>10}{'Slatelab':>10}{'speed':>9}{'target':>8}")
    for name in sys.argv[1:] or ROWS:
        try:
            for work, baseline, ours, target in ROWS[name]():
                verdict = "" if baseline / ours >= target else "  missed"
                print(f"{work:58}{baseline:9.3f}s{ours:9.3f}s{baseline / ours:8.2f}×{target:7g}×{verdict}", flush=True)
        except MissingBaselineError as missing:
            print(f"{name:58}left out: {missing}")
