"""The accuracy figures of pacing and replay in docs/validation.md. It takes about a minute."""

import numpy as np

from slatelab.engine import replay, run
from slatelab.engine.datasets.auctions import (
    censor_prices,
    generate_improving_log,
    generate_market_log,
    generate_nonstationary_log,
)
from slatelab.engine.policies.pacing.controllers import CONTROLLER_NAMES
from slatelab.engine.policies.pacing.hindsight import solve_hindsight
from slatelab.engine.studies.pacing.grids import DISTURBANCE_PRESETS
from slatelab.scenarios import InputError, load

TIGHT_MARKET = {"value_spread": 0.6, "price_spread": 0.5, "correlation": 0.7}
NO_NOISE = {"traffic_noise": 0, "price_noise": 0, "forecast_error": 0}
HARDER_SCENARIOS = [
    {"spike": 3, "spike_at": 8},
    {"spike": 3, "spike_at": 18},
    {"delay": 180},
    {"forecast_error": 0.3},
    {"cpa_cap": 10},
    {"cpa_cap": 10, "delay": 60},
    {"days": 7, "budget": 70_000},
    {"auction": "first"},
]


def measure_preset(preset, runs, **overrides):
    estimates = run(load(preset, runs=runs, controllers=CONTROLLER_NAMES, **overrides), workers=0).estimates
    shares = "  ".join(f"{name} {estimates[name, 'share_of_optimum'].value:.2%}" for name in CONTROLLER_NAMES)
    overspend_rates = "  ".join(f"{name} {estimates[name, 'overspend_rate'].value:.1%}" for name in ("pid", "adaptive"))
    print(f"{preset} {overrides}\n    {shares};  days 1% over: {overspend_rates}", flush=True)


def measure_nonstationary_logs(**variation):
    shares = []
    for seed in range(100, 140):
        log = generate_nonstationary_log(170_000, np.random.default_rng(seed), **variation)
        results = (replay(log, budget=log["price"].sum() / divisor, controllers="adaptive") for divisor in (32, 8, 2))
        shares.append([100 * result.estimate("adaptive", "share_of_optimum").value for result in results])
    print(f"exchange logs {variation}: mean {np.mean(shares, 0).round(2)}, worst {np.min(shares, 0).round(2)}")


def measure_improving_logs(**variation):
    """Beside `adaptive`, a bidder that spends the same in each of 96 periods and knows that period's prices."""
    shares = []
    for seed in range(100, 140):
        log = generate_improving_log(156_000, np.random.default_rng(seed), **variation)
        budget, periods = log["price"].sum() / 32, np.array_split(log[["value", "price"]].to_numpy().T, 96, axis=1)
        estimates = replay(log, budget=budget, controllers="adaptive").estimates
        even_value = sum(solve_hindsight(*np.ascontiguousarray(period), budget / 96).value for period in periods)
        shares.append(
            100 * np.array([estimates["adaptive", "value"].value, even_value]) / estimates["hindsight", "value"].value
        )
    print(f"improving logs {variation}, adaptive and even: mean {np.mean(shares, 0).round(2)},", end=" ")
    print(f"worst {np.min(shares, 0).round(2)}")


def measure_bidder_logs(jitter, multiple):
    """Bids follow value, with lognormal jitter; or with None, they are all the same."""
    rows = []
    for seed in range(100, 140):
        rng = np.random.default_rng(seed)
        market = generate_nonstationary_log(30_000, rng) if seed % 2 else generate_market_log(30_000, 2, rng)
        shape = 1 if jitter is None else market["value"] / market["value"].mean() * rng.lognormal(0, jitter, 30_000)
        bidder_log = censor_prices(market, 0.55 * market["price"].mean() * shape)
        overrides = {"budget": multiple * bidder_log["price"].sum(), "controllers": "adaptive", "auction": "second"}
        try:
            gain = replay(bidder_log, **overrides).estimate("actual", "extra_value")
        except InputError:
            continue
        truth = replay(bidder_log.assign(price=market["price"]), **overrides).estimate("actual", "extra_value").value
        rows.append([abs(gain.value / truth - 1), gain.margin / truth, gain.low <= truth <= gain.high])
    error, margin, coverage = np.mean(rows, axis=0)
    print(f"bidder logs, jitter {jitter}, {multiple} × spend: error {error:.1%}, range ±{margin:.1%},", end=" ")
    print(f"covers the true gain in {coverage:.0%} of the {len(rows)} that were not rejected", flush=True)


if __name__ == "__main__":
    for market in ({}, NO_NOISE, TIGHT_MARKET):
        for preset in DISTURBANCE_PRESETS:
            measure_preset(preset, 1000, **market)
    for overrides in HARDER_SCENARIOS:
        measure_preset("pacing", 100, **overrides)
    for variation in ({"jump": 0, "drift": 0, "bursts": 0}, {}, {"jump": 0.3}, {"drift": 0.15, "bursts": 0.15}):
        measure_nonstationary_logs(**variation)
    for variation in ({"drift": 0, "bursts": 0}, {}, {"drift": 0.1, "bursts": 0.1}):
        measure_improving_logs(**variation)
    for jitter in (0, 0.2, 0.8, None):
        measure_bidder_logs(jitter, 1.5)
