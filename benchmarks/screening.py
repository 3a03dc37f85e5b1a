"""How long a screen of a log takes, and how often it calls a candidate better where none is. Prints Markdown tables.

python benchmarks/screening.py speed
python benchmarks/screening.py false-calls [LOGS]
"""

import sys
from time import process_time

import numpy as np
import pandas as pd

from slatelab.engine import screen
from slatelab.engine.stats.plackett_luce import compute_position_probabilities, sample_slates

SIZES = [(50_000, 10, 5), (500_000, 10, 5), (50_000, 100, 5), (50_000, 10, 50), (2_000_000, 20, 20)]


def generate_actions(rng, episodes, actions, features, size=1):
    """Contexts and actions of a non-uniform logging policy. No reward below depends on the action."""
    context, scores = rng.normal(size=(episodes, features)), 0.7 * rng.normal(size=(episodes, actions))
    slates = sample_slates(scores, size, rng)
    log = pd.DataFrame(np.repeat(context, size, axis=0), columns=[f"x{index}" for index in range(features)])
    return log.assign(action=slates.ravel(), propensity=compute_position_probabilities(scores, slates).ravel())


def add_clicks(log, rng, rate=0.3):
    return log.assign(reward=(rng.random(len(log)) < np.where(log["x0"] > 0, 1.5, 0.5) * rate).astype(int))


def generate_revenue_log(rng):
    log, user = generate_actions(rng, 10_000, 6, 4), rng.integers(1000, size=10_000)
    return log.assign(user_id=user, reward=add_clicks(log, rng, 0.1)["reward"] * rng.lognormal(3, 1, 1000)[user])


def add_episodes(names, log, length):
    return log.assign(**dict(zip(names, divmod(np.arange(len(log)), length), strict=True)))


NULL_LOGS = {
    "Clicks at 30%": lambda rng: add_clicks(generate_actions(rng, 10_000, 6, 4), rng),
    "Clicks at 1%": lambda rng: add_clicks(generate_actions(rng, 10_000, 6, 4), rng, 0.01),
    "Skewed revenue, 1,000 users": generate_revenue_log,
    "Slates of 2": lambda rng: add_episodes(
        ("slate_id", "position"), add_clicks(generate_actions(rng, 5000, 4, 4, 2), rng), 2
    ),
    "Sessions of 4 steps": lambda rng: add_episodes(
        ("episode", "step"), add_clicks(generate_actions(rng, 10_000, 2, 4), rng), 4
    ),
}


def measure_speed():
    rng = np.random.default_rng(0)
    screen(add_clicks(generate_actions(rng, 1000, 3, 2), rng), workers=0)  # Loads the kernels.
    print("| Rows | Actions | Features | Seconds |\n|---|---|---|---|")
    for rows, actions, features in SIZES:
        log, started = add_clicks(generate_actions(rng, rows, actions, features), rng), process_time()
        screen(log, workers=0)
        print(f"| {rows:,} | {actions} | {features} | {process_time() - started:.2f} |", flush=True)


def measure_false_winners(log_count=200):
    print("| Log of 10,000 rows | One is called better | One's 95% interval is above 0 |\n|---|---|---|")
    for name, generate_log in NULL_LOGS.items():
        rngs = map(np.random.default_rng, range(int(log_count)))
        tables = [
            screen(generate_log(rng), workers=0).tables["candidates"].query("verdict != 'unjudged'") for rng in rngs
        ]
        corrected, uncorrected = np.mean(
            [((table["verdict"] == "better").any(), (table["low"] > 0).any()) for table in tables], 0
        )
        print(f"| {name} | {corrected:.1%} | {uncorrected:.1%} |", flush=True)


if __name__ == "__main__":
    {"speed": measure_speed, "false-calls": measure_false_winners}[sys.argv[1]](*sys.argv[2:])
