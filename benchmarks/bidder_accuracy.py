"""The accuracy figures for bidders' logs in docs/validation.md: `python benchmarks/bidder_accuracy.py [LOGS]`.

The truth comes from tests/data/auction_logs.py, which shares no code with the product. It takes 15 minutes.
"""

import sys
from pathlib import Path

import numpy as np

from slatelab.engine import replay
from slatelab.scenarios import InputError

sys.path.append(str(Path(__file__).parents[1] / "tests" / "data"))
from auction_cases import FORMS, compute_best_gain, generate_bids, generate_campaigns
from auction_logs import censor_log, compute_extra_value, compute_outcome

FIRST_SEED = 1000
GAIN_CASES = [
    *(("smooth", form, 0.25, False) for form in FORMS),
    *((market, "payments", jitter, False) for market in ("smooth", "walls") for jitter in (0.25, 0.1, 0)),
    *(("floors", "payments", jitter, False) for jitter in (0.25, 0.1)),
    ("walls", "payments", 0.1, True),
]


def run_replay(log, **settings):
    return replay(log, workers=0, controllers="asap", price_unit="each", **settings)


def print_errors(label, pairs, log_count):
    """`pairs` holds each accepted log's estimate and true value."""
    errors = np.array([estimate.value / truth - 1 for estimate, truth in pairs])
    margin = np.mean([estimate.margin / truth for estimate, truth in pairs])
    coverage = np.mean([estimate.low <= truth <= estimate.high for estimate, truth in pairs])
    interval = "no range" if np.isnan(margin) else f"range ±{margin:.1%}, coverage {coverage:.0%}"
    print(
        f"{label}: bias {errors.mean():+.1%}, mean error {np.abs(errors).mean():.1%}, worst {np.abs(errors).max():.1%},"
        f" {interval}, rejected {log_count - len(pairs)}",
        flush=True,
    )


def measure_gain(market, form, jitter, is_flat, log_count):
    first_price_share, build_log, settings, fee_rate = FORMS[form]
    pairs = []
    for seed in range(FIRST_SEED, FIRST_SEED + log_count):
        auctions = generate_bids(market, seed, first_price_share, jitter, is_flat)
        extra = compute_outcome(auctions)[0] / 4
        try:
            result = run_replay(build_log(auctions), extra=fee_rate * extra, **settings)
        except InputError:
            continue
        pairs.append((result.estimate("actual", "extra_value"), compute_extra_value(auctions, extra)))
    print_errors(f"{market}, {form}, {'flat bids, ' * is_flat}jitter {jitter}", pairs, log_count)


def measure_allocation(market, first_price_share, log_count):
    shares, pairs = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + log_count):
        auctions = generate_campaigns(market, seed, first_price_share)
        extra = compute_outcome(auctions)[0] / 4
        result = run_replay(censor_log(auctions), extra=extra)
        split = result.tables["allocation"].set_index("campaign")["extra_spend"]
        gain = sum(compute_extra_value(rows, split[name]) for name, rows in auctions.groupby("campaign") if split[name])
        best_gain = compute_best_gain(auctions, extra)
        shares.append([gain / best_gain, result.estimate("actual", "extra_value").value / best_gain])
        pairs.append((result.estimate("allocated", "extra_value"), gain))
    print_errors(f"allocation, {market}, {first_price_share:.0%} first price", pairs, log_count)
    (mean, proportional), worst = np.mean(shares, axis=0), np.min(shares, axis=0)[0]
    print(f"    share of the best split: mean {mean:.1%}, worst {worst:.1%}; in proportion {proportional:.1%}")


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    for case in dict.fromkeys(GAIN_CASES):
        measure_gain(*case, count)
    for market_name in ("smooth", "walls"):
        for share in (0, 1):
            measure_allocation(market_name, share, count)
