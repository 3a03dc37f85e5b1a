"""The built-in pacing controllers, and the interface of users' custom controllers.

Before each step a controller sets λ, μ and the fraction of auctions to enter. None observes a price: it has the
campaign's configuration, the traffic forecast, and the reported part of its own history.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, get_args

import numpy as np

from slatelab.engine.arrays import Array
from slatelab.engine.environments.auctions.campaign import (
    CampaignConfig,
    Record,
    Schedule,
    compile_step_helper,
    compile_step_kernel,
    create_record_dtype,
)
from slatelab.engine.policies.pacing.adaptive import (
    SPEND_MODEL_DTYPE,
    TRAFFIC_STATE_DTYPE,
    compute_adaptive_multipliers,
)
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.pacing import ControllerName

CONTROLLER_NAMES: tuple[str, ...] = get_args(ControllerName)  # From the least to the most capable.
_ASAP, _THROTTLE, _PID, _ADAPTIVE = map(CONTROLLER_NAMES.index, ("asap", "throttle", "pid", "adaptive"))
_MAX_PID_LOG_FACTOR = 7.0  # The limit on the log ratio of a multiplier to its initial value.
_CAP_SETPOINT = 0.98  # The cap stop keeps cost at or under the cap, so a setpoint of 1 would never be exceeded.

_PID_STATE_DTYPE = create_record_dtype("error", "integral")
CONTROLLER_STATE_DTYPE = np.dtype(
    [
        ("budget_pid", _PID_STATE_DTYPE),
        ("cap_pid", _PID_STATE_DTYPE),
        ("spend_model", SPEND_MODEL_DTYPE),
        ("traffic", TRAFFIC_STATE_DTYPE),
    ],
    align=True,
)


@dataclass(frozen=True)
class Observation:
    """The argument of a custom controller: the bidder's information before a step."""

    hour: float  # Since the flight began.
    hours_left: float
    plan: float  # The forecast share of the flight's auctions that has passed.
    next_plan: float  # The same at the end of this step.
    budget: float
    cpa_cap: float | None
    spend: float  # As reported so far.
    value: float
    start: float  # The initial λ of `fixed` and `pid`; infinite until it is known.
    shadow_price: float  # The λ of the previous step, or else `start`.
    auctions: Array  # The number of auctions in each past step.
    reports: Array  # A row per reported step: shadow_price, entry, auctions, offered, wins, value, spend, cheap_spend.
    memory: dict[str, Any] = field(default_factory=dict)  # The controller's own state, empty when a flight begins.


# Returns λ, or λ and the fraction of auctions to enter. The bid is value / λ: 0 always wins, and infinity never bids.
type CustomController = Callable[[Observation], float | tuple[float, float]]


def select_featured_controller(names: Sequence[str]) -> str:
    """The most capable of the built-in controllers `names`, for which a change of budget is reported."""
    return max(names, key=CONTROLLER_NAMES.index)


@compile_step_kernel()
def apply_builtin_controller(
    controller_index: int,
    config: CampaignConfig,
    schedule: Schedule,
    history: Record,
    step: int,
    state: Record,
    controller_state: Record,
) -> None:
    """Write a built-in controller's action to row `step` of `history`.

    Args:
        controller_index: An index into CONTROLLER_NAMES.
        history: (steps,) of STEP_DTYPE.
        state: The bidder's BIDDER_STATE_DTYPE record.
        controller_state: A CONTROLLER_STATE_DTYPE record, initially zero and updated in place.
    """
    shadow_price, cap_price, entry_rate = 0.0, 0.0, 1.0  # λ = 0 wins every auction.
    if controller_index == _THROTTLE:
        entry_rate = _compute_entry_rate(config, schedule, history, step, state)
    elif controller_index == _ADAPTIVE:
        shadow_price, cap_price = compute_adaptive_multipliers(
            config, schedule, history, step, state, controller_state["spend_model"], controller_state["traffic"]
        )
    elif controller_index != _ASAP and step < config.first_bidding_step:
        shadow_price = math.inf
    elif controller_index != _ASAP:
        shadow_price, cap_price = config.initial_shadow_price / config.cold_start, config.initial_cap_price
        if controller_index == _PID and step > 0:
            plan, plan_share = schedule.plan[step], schedule.plan[step] - schedule.plan[step - 1]
            budget_error = state["reported_spend"] / config.budget - plan
            shadow_price *= _update_pid(budget_error, plan_share, config, controller_state["budget_pid"])
            if cap_price > 0 and state["reported_value"] > 0:
                cap_error = state["reported_spend"] / (config.cpa_cap * state["reported_value"]) - _CAP_SETPOINT
                cap_price *= _update_pid(cap_error * plan, plan_share, config, controller_state["cap_pid"])
    row = history[step]
    row["shadow_price"], row["cap_price"], row["entry"] = shadow_price, cap_price, entry_rate


@compile_step_helper()
def _update_pid(error: float, plan_share: float, config: CampaignConfig, pid: Record) -> float:
    """exp(Kp e + Ki ∫e + Kd e′), the factor on a multiplier. The time step is `plan_share` of the forecast traffic."""
    kp, ki, kd = config.pid_gains
    derivative = min(max((error - pid["error"]) / plan_share, -1.0), 1.0) if plan_share > 0 else 0.0
    pid["error"] = error
    pid["integral"] = min(max(pid["integral"] + ki * error * plan_share, -_MAX_PID_LOG_FACTOR), _MAX_PID_LOG_FACTOR)
    return math.exp(min(max(kp * error + pid["integral"] + kd * derivative, -_MAX_PID_LOG_FACTOR), _MAX_PID_LOG_FACTOR))


@compile_step_helper()
def _compute_entry_rate(config: CampaignConfig, schedule: Schedule, history: Record, step: int, state: Record) -> float:
    """The entry rate of the last reported step, scaled to the rate of spend that the remaining budget allows."""
    last, plan = schedule.reported_steps[step] - 1, schedule.plan
    if last < 0:
        return min(0.1 * config.cold_start, 1.0)
    remaining_budget = config.budget - state["reported_spend"]
    allowed_spend = remaining_budget * (plan[last + 1] - plan[last]) / max(1 - plan[step], 1e-9)
    ratio = allowed_spend / history[last]["spend"] if history[last]["spend"] > 0 else 2.0
    return float(min(max(history[last]["entry"] * min(max(ratio, 0.5), 2.0), 1e-9), 1.0))


def validate_custom_controllers(controllers: object) -> dict[str, CustomController]:
    """The user's argument `controllers` as functions by name. Anything but such a mapping or None raises InputError."""
    if controllers is None:
        return {}
    if not isinstance(controllers, Mapping) or not all(map(callable, controllers.values())):
        raise InputError("Argument 'controllers' maps names to functions. Built-in ones are chosen in load().")
    for name in controllers:
        if not isinstance(name, str) or name in (*CONTROLLER_NAMES, "hindsight", "actual"):
            raise InputError(f"In 'controllers', the name {quote_value(name)} is reserved or is not a string.")
    return dict(controllers)


def apply_custom_controller(
    controller: CustomController,
    config: CampaignConfig,
    schedule: Schedule,
    history: Array,
    step: int,
    state: Record,
    memory: dict[str, Any],
) -> None:
    """As `apply_builtin_controller`, for a user's `controller` and its `memory`. A bad action raises InputError."""
    initial_price = config.initial_shadow_price / config.cold_start if step >= config.first_bidding_step else math.inf
    past_steps = history[:step]
    past_steps.flags.writeable = False
    observation = Observation(
        hour=float(schedule.minutes[step] / 60),
        hours_left=float((schedule.minutes[-1] - schedule.minutes[step]) / 60),
        plan=float(schedule.plan[step]),
        next_plan=float(schedule.plan[step + 1]),
        budget=config.budget,
        cpa_cap=config.cpa_cap if config.cpa_cap < math.inf else None,
        spend=float(state["reported_spend"]),
        value=float(state["reported_value"]),
        start=initial_price,
        shadow_price=float(history["shadow_price"][step - 1]) if step > config.first_bidding_step else initial_price,
        auctions=past_steps["auctions"],
        reports=past_steps[: schedule.reported_steps[step]],
        memory=memory,
    )
    action: Any = controller(observation)
    shadow_price, entry_rate = action if isinstance(action, tuple) and len(action) == 2 else (action, 1.0)
    is_numeric = isinstance(shadow_price, Real) and isinstance(entry_rate, Real)
    if not (is_numeric and float(shadow_price) >= 0 and 0 <= float(entry_rate) <= 1):
        raise InputError(
            f"Your controller returned {quote_value(action)} at hour {observation.hour:.2f}. It should return a λ of 0 "
            "or more, or λ and the share of auctions to enter, from 0 to 1."
        )
    history["shadow_price"][step], history["entry"][step] = abs(shadow_price), entry_rate
