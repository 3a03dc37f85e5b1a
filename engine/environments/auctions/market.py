"""The simulated market.

Log value and log price are jointly normal. Auctions arrive as a Poisson process whose rate is the hourly forecast times
lognormal noise for the day and for the hour. Each auction represents an equal block of impressions.
"""

import math
from typing import Any

import numpy as np

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.environments.auctions.campaign import Auctions
from slatelab.engine.jit import compile_kernel
from slatelab.engine.stats.elementary import compute_cosine_and_sine, compute_exp, compute_log
from slatelab.engine.stats.random_bits import draw_raw_integers
from slatelab.scenarios.pacing import PacingScenario

_CHUNK_SIZE = 32_768  # Auctions sampled at a time, so that the arrays stay in the CPU cache.


def get_thousands_per_auction(scenario: PacingScenario) -> float:
    """The thousands of impressions in one auction of `scenario`, which converts a CPM to an auction's price."""
    return 1000 * scenario.impressions / scenario.auctions


def sample_conditions(
    scenario: PacingScenario, minutes: Floats, runs: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Sample the traffic and the price level of `runs` flights whose step edges are at `minutes`.

    Returns:
        The number of auctions before each edge, (runs, steps + 1), and each step's price multiplier, (runs, steps).
    """
    hours = np.arange(24 * scenario.days)
    noise = rng.standard_normal((runs, scenario.days, 26))
    traffic = np.divide(scenario.traffic, sum(scenario.traffic)) * scenario.auctions
    traffic = traffic * _to_unit_mean_lognormal(noise[..., 24:25], scenario.traffic_noise)
    traffic = (traffic * _to_unit_mean_lognormal(noise[..., :24], scenario.forecast_error)).reshape(runs, -1)
    traffic[:, scenario.spike_at : scenario.spike_at + scenario.spike_hours] *= scenario.spike

    price_levels = np.repeat(_to_unit_mean_lognormal(noise[..., 25], scenario.price_noise), 24, axis=1)
    price_levels *= np.exp(scenario.price_swing * np.cos(2 * np.pi * (hours + 0.5 - scenario.price_peak) / 24))
    price_levels[:, scenario.shift_at :] *= scenario.shift

    counts = rng.poisson(np.maximum(_integrate_over_steps(traffic, minutes), 0))
    offsets = np.zeros((runs, len(minutes)), np.int64)
    np.cumsum(counts, axis=1, out=offsets[:, 1:])
    return offsets, _integrate_over_steps(price_levels, minutes) * 60 / np.diff(minutes)


def sample_auctions(
    scenario: PacingScenario, offsets: Ints, price_levels: Floats, rng: np.random.Generator, buffer: Floats
) -> Auctions:
    """Sample one flight's values and prices.

    By Box and Muller (1958), r cos θ and r sin θ are independent standard normals, where r = √(−2 log u) and u and θ
    are uniform. The value loads on the first, and the price on both.

    Args:
        offsets: (steps + 1,), one run's row from `sample_conditions`.
        price_levels: (steps,), likewise.
        buffer: float32 of shape (2, at least `offsets[-1]`). The returned arrays are views of it.
    """
    values, prices = buffer[:, : offsets[-1]]
    thousands = get_thousands_per_auction(scenario)
    sigmas = scenario.value_spread, scenario.price_spread
    log_means = (
        math.log(mean * thousands) - sigma**2 / 2
        for mean, sigma in zip((scenario.conversions, scenario.cpm), sigmas, strict=True)
    )
    price_loadings = sigmas[1] * scenario.correlation, sigmas[1] * math.sqrt(1 - scenario.correlation**2)
    parameters = tuple(np.array([*log_means, sigmas[0], *price_loadings], np.float32))
    for start in range(0, len(values), _CHUNK_SIZE):
        value_chunk, price_chunk = values[start : start + _CHUNK_SIZE], prices[start : start + _CHUNK_SIZE]
        bits = draw_raw_integers(rng, 1, 3 * len(value_chunk) + 1, np.uint16)[0]
        _fill_lognormals(bits, parameters, value_chunk, price_chunk)
    _apply_price_levels(prices, offsets, price_levels, scenario.reserve * thousands)
    return Auctions(values, prices, offsets)


def _to_unit_mean_lognormal(normals: Floats, sigma: float) -> Floats:
    return np.exp(sigma * normals - sigma**2 / 2)


def _integrate_over_steps(hourly_rates: Floats, minutes: Floats) -> Floats:
    """The integral of `hourly_rates` (runs, hours) between consecutive `minutes`, as (runs, steps)."""
    hours = np.minimum(minutes // 60, hourly_rates.shape[1] - 1).astype(int)
    cumulative = np.cumsum(hourly_rates, axis=1)[:, hours] - hourly_rates[:, hours] * (hours + 1 - minutes / 60)
    return np.ascontiguousarray(np.diff(cumulative))


@compile_kernel(allocates=False, fastmath={"contract", "nnan", "nsz"})
def _fill_lognormals(bits: Array, parameters: tuple[Any, ...], values: Floats, prices: Floats) -> None:
    """Each uniform takes the 24 random bits that a float32 holds: one 16-bit word, and half of a shared word.

    The logarithm, the angle and the exponential each have a loop, so that their coefficients stay in registers.
    """
    value_mean, price_mean, value_loading, cosine_loading, sine_loading = parameters
    radial, angular, shared = bits, bits[values.size :], bits[2 * values.size :]
    unit = np.float32(2.0**-24)
    for index in range(values.size):
        uniform = np.float32(np.int32((radial[index] << 8 | shared[index] & 255) + 1)) * unit
        values[index] = np.sqrt(np.float32(-2) * compute_log(uniform))
    for index in range(values.size):
        turns = np.float32(np.int32(angular[index] << 8 | shared[index] >> 8)) * unit
        radius, (cosine, sine) = values[index], compute_cosine_and_sine(turns - np.rint(turns))
        values[index] = value_mean + radius * value_loading * cosine
        prices[index] = price_mean + radius * (cosine_loading * cosine + sine_loading * sine)
    for index in range(values.size):
        values[index], prices[index] = compute_exp(values[index]), compute_exp(prices[index])


@compile_kernel(allocates=False, fastmath=True)
def _apply_price_levels(prices: Floats, offsets: Ints, price_levels: Floats, reserve: float) -> None:
    for step in range(price_levels.size):
        step_prices, level = prices[offsets[step] : offsets[step + 1]], np.float32(price_levels[step])
        for index in range(step_prices.size):
            step_prices[index] = max(step_prices[index] * level, np.float32(reserve))
