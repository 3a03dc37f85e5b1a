"""The other simulations and replay, each at a small size and at ten times that. CPU seconds on one core."""

from functools import partial

import numpy as np
import pandas as pd
from targets import measure_best_time

from slatelab.engine import replay, run, sensitivity
from slatelab.scenarios import load


def create_simulation(preset, call=run, **settings):
    return partial(call, load(preset, **settings), workers=0)


def generate_auctions(rows):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"price": rng.lognormal(0, 0.7, rows), "value": rng.lognormal(0, 1, rows)})


POLICIES = ["greedy", "demote", "lookahead"]
WORKLOADS = {
    "slates of 3, three policies: users": (30_000, lambda n: create_simulation("slate", runs=n, policies=POLICIES)),
    "slates of 10 from a catalog of 100,000, three policies: users": (
        10_000,
        lambda n: create_simulation(
            "slate", runs=n, policies=POLICIES, slate_size=10, candidates=30, catalog_size=100_000
        ),
    ),
    "training on slates: rounds": (30, lambda n: create_simulation("slate", runs=1000, policies=["trained"], rounds=n)),
    "a sweep of `session`: points": (
        9,
        lambda n: create_simulation("session", sweep={"erosion": np.linspace(0, 2, n)}),
    ),
    "sensitivity of `pacing`: days": (20, lambda n: create_simulation("pacing", sensitivity, runs=n)),
    "`screening`: trials": (3, lambda n: create_simulation("screening", runs=n)),
    "`replay`: rows": (300_000, lambda n: partial(replay, generate_auctions(n), budget=n / 6)),
}

if __name__ == "__main__":
    print("| work | size | seconds | at 10 times the size |\n|---|---|---|---|")
    for name, (size, job) in WORKLOADS.items():
        small, large = measure_best_time(job(size), 2), measure_best_time(job(10 * size), 1)
        print(f"| {name} | {size:,} | {small:.2f} | {large:.2f} |", flush=True)
