"""The configuration, schedule and state of one campaign flight.

A flight is divided into steps. A controller sets its multipliers before each step, and the step's auctions then fill
one row of its history. A step is one control interval long, except that the first interval is subdivided.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.jit import compile_helper, compile_kernel

Record = Any  # One element of a structured array, in which kernels keep named, mutable state.

# For kernels that run at every step and allocate nothing. Reference counting of their arrays would double their cost.
compile_step_kernel = partial(compile_kernel, allocates=False)
compile_step_helper = partial(compile_helper, allocates=False)

MINUTES_PER_DAY = 1440
CHEAP_BID_RATIO = 0.85  # A win counts towards `cheap_spend` if this fraction of the bid would also have won it.
_WARM_UP_EDGES = np.array([1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2])  # As fractions of the first interval.


def create_record_dtype(*field_names: str) -> np.dtype[np.void]:
    """An aligned structured dtype with one float64 field for each of `field_names`."""
    return np.dtype([(name, np.float64) for name in field_names], align=True)


# One row of a history. Users' controllers receive these rows, so the field names are a public interface.
STEP_DTYPE = create_record_dtype(
    # The controller's action: λ, μ, and the fraction of auctions to enter.
    *("shadow_price", "cap_price", "entry"),
    # Observed as soon as the step ends: the number of auctions and their total value.
    *("auctions", "offered"),
    # Observed after the reporting delay.
    *("wins", "value", "spend", "cheap_spend"),
    "bids",  # Under a cap: the sum of winning bids, before any shading.
)
BIDDER_STATE_DTYPE = create_record_dtype(
    *("spend", "value"),
    *("counted_spend", "counted_value"),  # Of the wins that satisfy the budget and the cap.
    *("reported_steps", "reported_spend", "reported_value"),
    *("exhausted_minute", "stop_minute"),  # When the budget ran out and when bidding ends; infinite until then.
)


class CampaignConfig(NamedTuple):
    """The constraints of a flight and the parameters of its controllers."""

    budget: float
    cpa_cap: float = math.inf  # The maximum spend per unit of value.
    delay: float = 0.0  # The reporting delay in minutes.
    is_divisible: bool = True  # An auction is a block of impressions, so the remaining budget can buy part of one.
    max_bid_factor: float = math.inf  # The maximum of k = bid / value. A first-price bid must be finite.
    initial_shadow_price: float = 1.0  # The initial λ of `fixed` and `pid`.
    initial_cap_price: float = 0.0  # Their initial μ.
    first_bidding_step: int = 0  # The step from which they know those two.
    cold_start: float = 1.0  # The factor by which initial bids are too high.
    pid_gains: tuple[float, float, float] = (0.0, 0.0, 0.0)  # Kp, Ki and Kd.


class Schedule(NamedTuple):
    """The steps of a flight and its traffic forecast."""

    minutes: Floats  # (steps + 1,): the step edges.
    plan: Floats  # (steps + 1,): the cumulative forecast share of the flight's auctions at each edge.
    hourly_plan: Floats  # (hours + 1,): the same at each full hour.
    reported_steps: Ints  # (steps,): the number of steps that have been reported when each step begins.


class Auctions(NamedTuple):
    """One flight's auctions in chronological order, or a consecutive part of them."""

    value: Floats
    price: Floats  # The price to beat.
    offsets: Ints  # (steps + 1,): the number of auctions before each step edge.
    first_index: int = 0  # Within the flight, of the first of these auctions.


def compute_step_edges(duration: float, interval: float) -> Floats:
    """The step edges of a flight of `duration` minutes with a control `interval` in minutes."""
    warm_up_edges = _WARM_UP_EDGES * min(interval, duration)
    return np.concatenate([[0], warm_up_edges, np.arange(interval, duration, interval), [duration]])


def build_schedule(minutes: Floats, forecast: Floats, delay: float) -> Schedule:
    """The schedule for step edges at `minutes`, an hourly traffic `forecast` on any scale, and a `delay` in minutes."""
    hour_edges = np.minimum(60.0 * np.arange(len(forecast) + 1), minutes[-1])
    hourly_plan = np.concatenate([[0], np.cumsum(forecast / forecast.max() * np.diff(hour_edges))])
    hourly_plan /= hourly_plan[-1]
    reported_steps = np.searchsorted(minutes[1:], minutes[:-1] - delay, side="right")
    return Schedule(minutes, np.interp(minutes, hour_edges, hourly_plan), hourly_plan, reported_steps)
