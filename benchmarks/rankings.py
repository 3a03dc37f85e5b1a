"""The accuracy of `evaluate` on ranking logs, and the power of the plans of `advise`.

    python benchmarks/rankings.py accuracy REQUESTS LOGS [KIND ...]
    python benchmarks/rankings.py plans LOGS [PLAN ...]

The logs come from tests/data, which shares no code with the product. One of 20,000 requests takes about two seconds.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from slatelab.engine import advise, evaluate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "data"))
from ranking_cases import generate_digit_log, generate_synthetic_log
from ranking_logs import CONFIGS, generate_ranking_log

CANDIDATES = ("better", "similar", "worse")


def generate_standard_log(kind, request_count, seed):
    return generate_ranking_log(replace(CONFIGS[kind], request_count=request_count), seed)


KINDS = {
    **{kind: partial(generate_standard_log, kind) for kind in CONFIGS},
    "digits": generate_digit_log,
    "digits-cascade": partial(generate_digit_log, users="cascade"),
    "digits-retrieval": partial(generate_digit_log, lists_unshown=True),
    "uneven-retrieval": partial(generate_synthetic_log, is_uneven=True, lists_unshown=True),
    **{users: partial(generate_synthetic_log, users=users) for users in ("dbn", "choice", "trusting")},
}
# Whether unshown items are listed, whether today's log has the logger's score, the method, and the index of its level.
PLANS = {
    "sorting": (False, True, "none", 0),
    "swaps": (False, True, "adjacent_swaps", 1),
    "shuffles": (False, True, "epsilon_greedy", 1),
    "softmax-retrieval": (True, True, "softmax", 0),
    "swaps-unidentified": (False, False, "adjacent_swaps", 0),
    "shuffles-unidentified": (False, False, "epsilon_greedy", 1),
}


def measure_accuracy(kind, request_count, log_count):
    """Of the relative uplifts, in points. An untrusted estimate counts as a miss."""
    rows = []
    for seed in range(log_count):
        log, truth = KINDS[kind](request_count, seed)
        result = evaluate(log, target=[f"score_{name}" for name in CANDIDATES], workers=0)
        for name in CANDIDATES:
            value, low, high = result.estimate(f"score_{name}", "relative_uplift")
            expected, verdict = truth[name] / truth["logger"] - 1, result.verdicts[f"score_{name}"]
            is_covered = verdict != "unjudged" and low <= expected <= high
            rows.append((100 * (value - expected), 100 * (high - low), is_covered, verdict == "better"))
    error, width, is_covered, is_better = np.reshape(rows, (log_count, len(CANDIDATES), 4)).T
    print(
        f"{kind}, {log_count} logs of {request_count:,}: coverage {is_covered.mean(axis=1).round(3)}, median width "
        f"{np.median(width, axis=1).round(1)}, bias {error.mean(axis=1).round(1)}, better found "
        f"{is_better[0].mean():.1%}, false winners {is_better[1:].any(axis=0).mean():.1%}",
        flush=True,
    )


def measure_plans(log_count, names):
    """Each plan is made for the uplift that `better` truly has over that logging policy, and then carried out."""
    for name in names or PLANS:
        lists_unshown, has_score, method, level_index = PLANS[name]
        generate = partial(generate_synthetic_log, lists_unshown=lists_unshown, better_errors=(0.7, 0.5))
        today = generate(100_000, 10**6)[0].drop(columns=[] if has_score else "logger_score")

        def get_plan(uplift, today=today, method=method, level_index=level_index):
            plans = advise(log=today, target="score_better", uplift=uplift, workers=0).tables["plans"]
            return plans[plans["method"] == method].iloc[level_index]

        generate = partial(generate, method=method, level=get_plan(0.1)["level"])
        truth, sorted_clicks = generate(200_000, 0)[1], generate(200_000, 0, method="none")[1]["logger"]
        plan, found = get_plan(truth["better"] / truth["logger"] - 1), []
        for seed in range(log_count):
            log = generate(int(plan["requests"]), seed)[0]
            if not has_score:
                log["logger_score"] = log.groupby("request_id")["logger_score"].rank(ascending=False)
            found.append(evaluate(log, target="score_better", workers=0).verdicts["target"] == "better")
        print(
            f"{name}: uplift {truth['better'] / truth['logger'] - 1:.1%}, level {plan['level']:g}, "
            f"{plan['requests']:,.0f} requests, power {np.mean(found):.1%} for 80%, "
            f"cost {1 - truth['logger'] / sorted_clicks:.2%} for {plan['cost']:.2%}",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1] == "plans":
        measure_plans(int(sys.argv[2]), sys.argv[3:])
    else:
        for each in sys.argv[4:] or KINDS:
            measure_accuracy(each, int(sys.argv[2]), int(sys.argv[3]))
