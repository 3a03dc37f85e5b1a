"""The rollout of one controller over one flight, for both simulations and replays of logs."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from slatelab.engine.arrays import Array, Bools, Floats
from slatelab.engine.environments.auctions.campaign import (
    BIDDER_STATE_DTYPE,
    STEP_DTYPE,
    Auctions,
    CampaignConfig,
    Schedule,
    compile_step_kernel,
)
from slatelab.engine.environments.auctions.clearing import clear_auctions
from slatelab.engine.environments.auctions.shading import ShadingState, create_shading_state
from slatelab.engine.policies.pacing.controllers import (
    CONTROLLER_NAMES,
    CONTROLLER_STATE_DTYPE,
    CustomController,
    apply_builtin_controller,
    apply_custom_controller,
)


class Trajectories(NamedTuple):
    """The step histories and bidder states of several flights."""

    histories: Array  # (..., steps) of STEP_DTYPE.
    states: Array  # (..., 1) of BIDDER_STATE_DTYPE.

    @classmethod
    def create_empty(cls, shape: tuple[int, ...], schedule: Schedule) -> Self:
        """Flights that have not begun, with leading axes `shape` and the steps of `schedule`."""
        states = np.zeros((*shape, 1), BIDDER_STATE_DTYPE)
        states["exhausted_minute"] = states["stop_minute"] = np.inf
        return cls(np.zeros((*shape, len(schedule.reported_steps)), STEP_DTYPE), states)


class ControllerState(NamedTuple):
    """What a controller carries from one part of a flight to the next."""

    record: Array  # (1,) of CONTROLLER_STATE_DTYPE, for a built-in controller.
    memory: dict[str, Any]  # For a custom one.

    @classmethod
    def create_empty(cls) -> Self:
        """The state before a flight begins."""
        return cls(np.zeros(1, CONTROLLER_STATE_DTYPE), {})


class FlightSimulator(NamedTuple):
    """The parts of a rollout that do not vary between flights."""

    schedule: Schedule
    is_first_price: bool = False
    custom_controllers: Mapping[str, CustomController] = {}

    def roll_out(
        self,
        name: str,
        auctions: Auctions,
        config: CampaignConfig,
        history: Array,
        state: Array,
        allocation: Floats | None = None,
        controller_state: ControllerState | None = None,
        shading: ShadingState | None = None,
        is_first_price: Bools | None = None,
    ) -> None:
        """Run the built-in or custom controller `name` on `auctions`.

        Args:
            history: (steps,), from `Trajectories.create_empty`. It is filled in place.
            state: (1,), likewise.
            allocation: Zeros of shape (auctions,), to receive the fraction of each auction that was won and counts.
            controller_state: For a flight in several parts: the same in the call for each, in order.
            shading: Likewise, under first price.
            is_first_price: (auctions,), if only some are first-price auctions.
        """
        schedule, shading = (
            self.schedule,
            (shading or create_shading_state(len(history))) if self.is_first_price else None,
        )
        record, memory = controller_state or ControllerState.create_empty()
        if name in CONTROLLER_NAMES:
            index = CONTROLLER_NAMES.index(name)
            _roll_out_builtin(
                index, auctions, config, schedule, history, state, record, shading, allocation, is_first_price
            )
            return
        controller = self.custom_controllers[name]
        for step in range(*_find_steps(auctions)):
            if auctions.offsets[step] >= auctions.first_index:
                apply_custom_controller(controller, config, schedule, history, step, state[0], memory)
            clear_auctions(auctions, config, schedule, history, step, state[0], shading, allocation, is_first_price)


@compile_step_kernel()
def _find_steps(auctions: Auctions) -> tuple[int, int]:
    """The range of the steps that `auctions` overlap. An empty step between two parts belongs to the earlier one."""
    offsets, start, end = auctions.offsets, auctions.first_index, auctions.first_index + auctions.value.size
    first_step, stop_step = 0, offsets.size - 1
    while start > 0 and offsets[first_step + 1] <= start:
        first_step += 1
    while offsets[stop_step] > end and offsets[stop_step - 1] >= end:
        stop_step -= 1
    return first_step, stop_step


@compile_step_kernel()
def _roll_out_builtin(
    controller_index: int,
    auctions: Auctions,
    config: CampaignConfig,
    schedule: Schedule,
    history: Array,
    state: Array,
    controller_state: Array,
    shading: ShadingState | None,
    allocation: Floats | None,
    is_first_price: Bools | None,
) -> None:
    first_step, stop_step = _find_steps(auctions)
    for step in range(first_step, stop_step):
        if auctions.offsets[step] >= auctions.first_index:
            apply_builtin_controller(controller_index, config, schedule, history, step, state[0], controller_state[0])
        clear_auctions(auctions, config, schedule, history, step, state[0], shading, allocation, is_first_price)
