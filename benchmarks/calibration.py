"""The accuracy and cost of calibration on logs from known scenarios. Prints a Markdown table.

python benchmarks/calibration.py [LOGS PER SCENARIO] [SESSIONS PER LOG]

A pass is one evaluation of the session likelihood and its gradient on as many rows as the log has.
"""

import sys
from time import process_time
from unittest.mock import patch

import numpy as np

from slatelab.engine import calibrate
from slatelab.engine.analyses.calibration import fit
from slatelab.engine.analyses.calibration.summary import FIT_SUBJECT, USERS_SUBJECT
from slatelab.engine.datasets.sessions import create_feed_scenario, generate_session_log

TWO_ITEMS = [
    {"name": "Clickbait", "appeal": 0.85, "effect": -0.18},
    {"name": "Quality", "appeal": 0.45, "effect": 0.05},
]
HARD = {"items": TWO_ITEMS, "max_steps": 24, "erosion": 0.8, "patience_spread": 0, "softness": 0, "leave_rate": 0}
GRADUAL = HARD | {"patience_spread": 0.15, "softness": 0.05, "leave_rate": 0.02}
CASES = {  # The settings, and the number of days.
    "Hard threshold": (HARD, 1),
    "Hard threshold, erosion 0.25": (HARD | {"erosion": 0.25}, 1),
    "Hard threshold, start ± 0.2": (HARD | {"patience_spread": 0.2}, 1),
    "Gradual leaving": (GRADUAL, 1),
    "Gradual leaving, 7 days": (GRADUAL, 7),
}


def list_true_values(scenario, day_count):
    names = ["mood_floor", "patience_spread", "softness", "leave_rate"]
    names += ["return_unhappy", "return_happy", "comeback"] * (day_count > 1)
    values = {(USERS_SUBJECT, name): getattr(scenario, name) for name in names}
    for item_type in scenario.items:
        values[item_type.name, "appeal"] = item_type.appeal
        values[item_type.name, "effect"] = item_type.effect * (scenario.erosion if item_type.effect < 0 else 1)
    return {key: value for key, value in values.items() if value}  # Errors are relative.


def measure_case(scenario, day_count, log_count, session_count):
    true_values, estimates, seconds, passes, poor_count = list_true_values(scenario, day_count), [], [], [], 0
    for seed in range(log_count):
        log = generate_session_log(scenario, round(session_count / (1 + 0.4 * (day_count - 1))), day_count, seed)
        with patch.object(fit, "compute_scores", wraps=fit.compute_scores) as compute_scores:
            start = process_time()
            result = calibrate(log, workers=0)
            seconds.append(process_time() - start)
        passes.append(sum(call.args[1].click.size for call in compute_scores.call_args_list) / len(log))
        estimates.append([result.estimate(*key) for key in true_values])
        poor_count += not result.estimate(FIT_SUBJECT, "good_fit").value
    (value, low, high), expected = np.moveaxis(estimates, 2, 0), np.array(list(true_values.values()))
    errors, coverage = np.abs(value / expected - 1), ((low <= expected) & (expected <= high)).mean()
    accuracy = f"{np.median(errors):.1%} | {errors.max():.1%} | {coverage:.0%} | {poor_count}"
    return f"{accuracy} | {np.median(passes):.0f} | {np.median(seconds):.2f}"


if __name__ == "__main__":
    log_count, session_count = map(int, [*sys.argv[1:], *["20", "20000"][len(sys.argv) - 1 :]])
    print("| Scenario | Median error | Worst error | Coverage | Called poor | Passes | Seconds |\n" + "|---" * 7 + "|")
    for name, (settings, day_count) in CASES.items():
        row = measure_case(create_feed_scenario(**settings), day_count, log_count, session_count)
        print(f"| {name} | {row} |", flush=True)
