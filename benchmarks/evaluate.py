"""The time of `evaluate` on logs of each kind. Run as `python benchmarks/evaluate.py`.

With `false-winners`, it prints how often a candidate is called better where none is.
"""

import sys
import time

import numpy as np
import pandas as pd

from slatelab.engine import evaluate

rng = np.random.default_rng(0)


def generate_base_log(rows, actions=10):
    action = rng.integers(actions, size=rows)
    reward = (rng.random(rows) < 0.05 + 0.1 * (action == 0)).astype(np.int8)
    return pd.DataFrame({"action": action, "reward": reward, "propensity": 1 / actions})


def generate_probability_log(rows):
    return generate_base_log(rows).assign(target_propensity=lambda log: np.where(log["action"] == 0, 0.55, 0.05))


def generate_distribution_log(rows, prefixes=("target_prob_", "q_hat_")):
    tables = [pd.DataFrame(rng.dirichlet(np.ones(10), rows)).add_prefix(prefix) for prefix in prefixes]
    return pd.concat([generate_base_log(rows), *tables], axis=1)


def generate_feature_log(rows, actions=10):
    log = pd.concat(
        [generate_base_log(rows, actions), pd.DataFrame(rng.normal(size=(rows, 5))).add_prefix("x")], axis=1
    )
    is_match = (log["x0"] * log["x1"] > 0) == (log["action"] % 2 == 0)
    return log.assign(reward=rng.random(rows) < 0.1 + 0.3 * is_match)


def generate_episode_log(rows, group, order):
    return generate_probability_log(rows).assign(**{group: np.arange(rows) // 4, order: np.arange(rows) % 4})


def generate_breakdown_log(rows):
    days = np.datetime64("2026-01-01") + rng.integers(30, size=rows)
    columns = {"user_id": rng.integers(rows // 10, size=rows), "date": days, "country": rng.integers(8, size=rows)}
    return generate_probability_log(rows).assign(hides=rng.random(rows) < 0.01, **columns)


def generate_ranker_log(rows):
    log = generate_base_log(rows).assign(
        request_id=np.arange(rows) // 10, action=np.arange(rows) % 10, score=rng.random(rows)
    )
    return log.assign(position=log["action"].where(log["action"] < 2), propensity=1 / (10 - log["action"]))


LOGS = {
    "a probability column": (generate_probability_log, {}),
    "target_prob and q_hat columns": (generate_distribution_log, {}),
    "users, 30 days, 8 segments, a guardrail": (generate_breakdown_log, {"segment": "country"}),
    "a model fitted on 5 features": (generate_feature_log, {"target": "uniform"}),
    "the same with 5,000 actions": (lambda rows: generate_feature_log(rows, 5000), {"target": "uniform"}),
    "slates of 4": (lambda rows: generate_episode_log(rows, "slate_id", "position"), {}),
    "sessions of 4": (lambda rows: generate_episode_log(rows, "episode", "step"), {}),
    "ranker scores, 10 a request": (generate_ranker_log, {"target": "score"}),
}


def measure_frames():
    for name, (generate_log, settings) in LOGS.items():
        evaluate(generate_log(2000), **settings)
        seconds = []
        for rows in (2000, 100_000, 1_000_000):
            log, start = generate_log(rows), time.process_time()
            evaluate(log, **settings)
            seconds.append(f"{rows:,} rows {time.process_time() - start:.3f} s")
        print(f"{name}: {', '.join(seconds)}", flush=True)


def measure_false_winners(log_count=1000, rows=4000):
    """Every candidate picks one of 4 actions at random, and the reward does not depend on the action."""
    print("| Candidates | One is called better | One's 95% interval is above 0 |\n|---|---|---|")
    for count in (1, 5, 20):
        outcomes = []
        for _ in range(log_count):
            log = generate_base_log(rows, 4).assign(reward=rng.random(rows) < 0.2)
            targets = {f"prob_{index}": (rng.integers(4, size=rows) == log["action"]) * 1.0 for index in range(count)}
            table = evaluate(log.assign(**targets), target=list(targets), workers=0).tables["candidates"]
            outcomes.append(((table["verdict"] == "better").any(), (table["uplift_low"] > 0).any()))
        corrected, uncorrected = np.mean(outcomes, axis=0)
        print(f"| {count} | {corrected:.1%} | {uncorrected:.1%} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            measure_frames()
        case ["false-winners"]:
            measure_false_winners()
