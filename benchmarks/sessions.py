"""The session studies' accuracy, as quoted in docs/validation.md, and their speed at other sizes.

python benchmarks/sessions.py [two-item] [slate] [choc-kale] [speed]
"""

import sys
import time

import numpy as np

from slatelab.engine import run
from slatelab.engine.environments.sessions.two_item import build_two_item_policy, compute_exact_return
from slatelab.scenarios import load

SPEED_CASES = [
    ("session", {}),
    ("session", {"runs": 2_000_000, "max_steps": 200}),
    ("session", {"policies": "optimal,trained"}),
    ("demote-clickbait", {}),
    ("slate", {"policies": "greedy,demote,lookahead,random"}),
    ("slate", {}),
    (
        "slate",
        {"policies": "greedy,demote", "catalog_size": 100_000, "slate_size": 10, "candidates": 120, "bait_cap": 2},
    ),
    ("slate", {"policies": "greedy,demote", "max_steps": 200, "days": 365}),
    ("choc-kale", {}),
]


def measure_two_item(case_count=60):
    """Trained against optimal, at the corners and at random points. Without a spread, validation is exact."""
    rng, ratios = np.random.default_rng(0), []
    interior = zip(rng.uniform(0.1, 2, case_count - 4), rng.uniform(0.8, 1, case_count - 4), strict=True)
    for seed, (erosion, gamma) in enumerate([(0.1, 0.8), (0.1, 1), (2, 0.8), (2, 1), *interior]):
        scenario = load("session", erosion=erosion, gamma=gamma, policies="trained", runs=2, seed=seed)
        curve = run(scenario, workers=0).tables["learning"].query("subject == 'trained'")["value"]
        ratios.append(curve.max() / compute_exact_return(scenario, build_two_item_policy(scenario, "optimal")))
    print(f"trained / optimal over {case_count} cases: minimum {min(ratios):.2%}, median {np.median(ratios):.2%}")


def measure_slate():
    for model in ("logit", "cascade", "position"):
        result = run(load("slate", choice_model=model), workers=0)
        print(model, result.estimate("trained", "return"))
        print(result.tables["differences"].query("subject == 'trained'").round(3).to_string(index=False))
        print(result.tables["gradient_variance"].drop(columns="round").mean().round(2).to_dict())


def measure_choc_kale():
    for sensitivity in (0.01, 0.1):
        result = run(load("choc-kale", sensitivity=sensitivity, runs=100_000), workers=0)
        print(sensitivity, result.summary.round(1).to_string(index=False), sep="\n")


def measure_speed():
    for preset, settings in SPEED_CASES:
        scenario = load(preset, **settings)
        run(scenario.replace(runs=10, rounds=1), workers=0)
        start = time.process_time()
        run(scenario, workers=0)
        print(f"{time.process_time() - start:6.2f} s (estimated {scenario.total_seconds:.2f})  {preset} {settings}")


BENCHMARKS = {
    "two-item": measure_two_item,
    "slate": measure_slate,
    "choc-kale": measure_choc_kale,
    "speed": measure_speed,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
