"""Simulation of the two-item model: a fast kernel for threshold policies, and logs for off-policy evaluation.

Clicks do not change patience, so a threshold policy's actions follow from the initial patience alone. Users are sorted
by it, and consecutive users who are served the same actions form a cohort. Within a cohort, patience is affine in the
initial patience at every step, so the dynamics are computed once, and only the clicks are sampled for each user.

A step's 32-bit click draw has 16 fresh high bits, and 16 low bits that all of a user's steps share. Each draw is still
exactly uniform, and the clicks of two steps have a covariance below 2⁻³².
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.arrays import Array, Bools, Floats, Ints
from slatelab.engine.environments.sessions.dynamics import (
    CHURN_THRESHOLD,
    CLICK_STREAM,
    START_STREAM,
    UINT32_TO_UNIT,
    apply_effect,
    compute_initial_patience,
    compute_mood,
)
from slatelab.engine.environments.sessions.protocol import BAIT, CLICKS, PATIENCE, PRESENT, VALUE
from slatelab.engine.environments.sessions.rollout import TRACED_USER_COUNT, Trajectories
from slatelab.engine.environments.sessions.two_item import TwoItemModel, TwoItemPolicy
from slatelab.engine.jit import compile_helper, compile_kernel
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.stats.elementary import compute_log
from slatelab.engine.stats.random_bits import draw_raw_integers
from slatelab.scenarios.session import SessionScenario

QUALITY, CLICKBAIT = 0, 1

_HALF_RANGE = 2**16  # Of the high or the low bits of a draw.
_BLOCK_SIZE = 4096  # The draws of this many users fit in the CPU's L2 cache.
_MAX_COHORT_SIZE = 1024  # And the state of this many in its L1 cache.
# The state of a cohort's first user before a step. `slope` is the derivative of `patience` with respect to the initial
# patience: 1 until patience is capped or exhausted, and 0 from then on.
_PATH_DTYPE = np.dtype([("patience", np.float64), ("slope", np.float64), ("is_bait", np.float64)])
_STATISTIC_ROWS = (PRESENT, BAIT, CLICKS, VALUE, PATIENCE)


class UserBlock(NamedTuple):
    """The initial patience and click draws of consecutive users."""

    offset: int  # The first user's index in the batch.
    patience: Floats
    high_bits: Array  # (steps, users)
    low_bits: Array  # (users,)

    def combine_bits(self) -> Array:
        """The raw 32-bit click draws, of shape (steps, users)."""
        return self.high_bits.astype(np.uint32) * _HALF_RANGE + self.low_bits


def sample_blocks(scenario: SessionScenario, batch: Batch) -> Iterator[UserBlock]:
    """The users of `batch` in `scenario`, one block at a time. All but the traced ones are sorted by patience."""
    initial_patience = np.full(batch.runs, float(scenario.patience))
    if scenario.patience_spread:
        draws = draw_raw_integers(batch.create_rng(START_STREAM), 1, batch.runs + 1)[0]
        traced, center, spread = min(TRACED_USER_COUNT, batch.runs), scenario.patience, scenario.patience_spread
        initial_patience[:traced] = compute_initial_patience(draws[:traced], center, spread)
        _fill_sorted_patience(draws[traced:], center, spread, initial_patience[traced:])
    click_rng = batch.create_rng(CLICK_STREAM)
    for offset in range(0, batch.runs, _BLOCK_SIZE):
        patience = initial_patience[offset : offset + _BLOCK_SIZE]
        bits = draw_raw_integers(click_rng, scenario.max_steps + 1, patience.size, np.uint16)
        yield UserBlock(offset, patience, bits[1:], bits[0])


@compile_kernel(allocates=False, fastmath={"contract", "nnan", "nsz"})
def _fill_sorted_patience(draws: Array, center: float, spread: float, patience: Floats) -> None:
    """A sorted sample of the initial `patience`, from one raw 32-bit draw more than it has entries.

    The partial sums of n + 1 exponentials, divided by their total, are n sorted uniforms (Rényi 1953).
    """
    for user in range(patience.size):
        patience[user] = _convert_to_exponential(draws[user])
    total = 0.0
    for user in range(patience.size):
        patience[user] = total = total + patience[user]
    scale = 1 / (UINT32_TO_UNIT * (total + _convert_to_exponential(draws[patience.size])))
    for user in range(patience.size):
        patience[user] = compute_initial_patience(patience[user] * scale, center, spread)


@compile_helper(forceinline=True)
def _convert_to_exponential(draw: Any) -> Any:
    return -compute_log((np.float32(np.int32(draw >> 9)) + np.float32(0.5)) * np.float32(2.0**-23))


def extract_thresholds(policies: Sequence[TwoItemPolicy], step_count: int) -> Floats:
    """Deterministic `policies` as an array of shape (policies, `step_count`, thresholds), padded with at least one 2.

    Clickbait is served where patience exceeds an odd number of thresholds.
    """
    thresholds: dict[int, list[float]] = {}  # By id, since most policies repeat one rule at every step.
    for rule in {id(rule): rule for policy in policies for rule in policy}.values():
        restricted = rule.restrict_domain(CHURN_THRESHOLD, 1)
        thresholds[id(rule)] = restricted.breakpoints[restricted.intercept[1:] != restricted.intercept[:-1]].tolist()
    width = 1 + max(map(len, thresholds.values()), default=0)
    rows = [(thresholds[id(rule)] + [2.0] * width)[:width] for policy in policies for rule in policy]
    return np.array(rows).reshape(len(policies), step_count, width)


def roll_out_block(model: TwoItemModel, thresholds: Floats, rows: Ints, block: UserBlock, output: Trajectories) -> None:
    """Simulate one session per user and threshold policy.

    Args:
        model: The dynamics.
        thresholds: The policies, from `extract_thresholds`.
        rows: (policies,) the row of `output` for each.
        block: The users and their draws.
        output: The trajectories of the whole batch, written in place.
    """
    path, scratch = np.empty(thresholds.shape[1] + 1, _PATH_DTYPE), np.empty((3, _MAX_COHORT_SIZE))
    _roll_out_cohorts(model, thresholds, rows, block, output, path, scratch)


@compile_kernel(allocates=False, fastmath={"reassoc", "contract", "nnan", "nsz"})
def _roll_out_cohorts(
    model: TwoItemModel,
    thresholds: Floats,
    rows: Ints,
    block: UserBlock,
    output: Trajectories,
    path: Array,
    scratch: Floats,
) -> None:
    # `excess` is a user's initial patience minus that of the cohort's first user.
    excess, low_draws, click_counts = scratch[0], scratch[1], scratch[2]
    mood_slope = compute_mood(1.0, model.mood_floor) - compute_mood(0.0, model.mood_floor)
    for policy in range(rows.size):
        row, start = rows[policy], 0
        while start < block.patience.size:
            first_user, patience = block.offset + start, block.patience[start : start + _MAX_COHORT_SIZE]
            length, max_excess = _compute_path(model, thresholds[policy], patience[0], path)
            is_traced = first_user < TRACED_USER_COUNT
            size = 1 if is_traced else _count_below(patience, np.nextafter(patience[0] + max_excess, 3.0))
            returns, low_bits, excess_sum = output.discounted_return[row, first_user:], block.low_bits[start:], 0.0
            for user in range(size):
                excess[user], low_draws[user] = patience[user] - patience[0], low_bits[user] / _HALF_RANGE
                returns[user] = click_counts[user] = 0.0
                excess_sum += excess[user]

            discount = 1.0
            for step in range(length):
                before, after, high_bits = path[step], path[step + 1], block.high_bits[step, start:]
                # Click probabilities are scaled to the range of the high bits.
                appeal = (model.bait_appeal if before["is_bait"] else model.quality_appeal) * _HALF_RANGE
                limit = appeal * compute_mood(before["patience"], model.mood_floor)
                limit_slope, click_sum = appeal * mood_slope * before["slope"], 0.0
                for user in range(size):
                    click = 1.0 if high_bits[user] + low_draws[user] < limit + limit_slope * excess[user] else 0.0
                    returns[user] += discount * click
                    click_counts[user] += click
                    click_sum += click
                discount *= model.gamma
                patience_sum = size * after["patience"] + after["slope"] * excess_sum
                statistics = float(size), size * before["is_bait"], click_sum, click_sum, patience_sum
                for index in range(len(statistics)):
                    output.step_sums[row, _STATISTIC_ROWS[index], step] += statistics[index]
                    if is_traced:
                        output.traces[row, _STATISTIC_ROWS[index], step, first_user] = statistics[index]

            final_patience, final_slope = path[length]["patience"], path[length]["slope"]
            clicks, lengths = output.clicks[row, first_user:], output.length[row, first_user:]
            churned, end_patience = output.churned[row, first_user:], output.end_patience[row, first_user:]
            for user in range(size):
                clicks[user], end_patience[user] = click_counts[user], final_patience + final_slope * excess[user]
            for user in range(size):
                lengths[user], churned[user] = length, final_patience == 0
            start += size


@compile_helper(allocates=False)
def _compute_path(model: TwoItemModel, thresholds: Floats, patience: float, path: Array) -> tuple[int, float]:
    """Fill `path` for a user with this initial `patience`, under the policy with `thresholds` (steps, thresholds).

    Returns:
        The session's length, and the most by which another user's initial patience may exceed `patience` on this path.
    """
    step, slope, max_excess = 0, 1.0, 1.0
    while patience > CHURN_THRESHOLD:
        path[step]["patience"], path[step]["slope"] = patience, slope
        if step == len(thresholds):
            return step, max_excess
        exceeded_count = _count_below(thresholds[step], patience)
        path[step]["is_bait"] = exceeded_count % 2
        next_patience = apply_effect(patience, model.bait_effect if exceeded_count % 2 else model.quality_effect)
        if slope:
            max_excess = min(max_excess, thresholds[step, exceeded_count] - patience)
        if next_patience == 1:
            slope = 0.0
        if slope:
            max_excess = min(max_excess, 1 - next_patience)
        step, patience = step + 1, next_patience
    path[step]["patience"] = path[step]["slope"] = 0.0
    return step, min(max_excess, CHURN_THRESHOLD - patience) if slope else max_excess


@compile_helper(allocates=False)
def _count_below(sorted_values: Floats, limit: float) -> int:
    """The number of `sorted_values` below `limit`. numba takes far longer to compile `np.searchsorted`."""
    low, high = 0, sorted_values.size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sorted_values[middle] < limit else (low, middle)
    return low


class TwoItemLog(NamedTuple):
    """One entry per step taken, ordered by episode and then by step."""

    episode: Ints
    step: Ints  # From 0.
    patience: Floats  # The state in which the action was chosen.
    action: Ints  # QUALITY or CLICKBAIT
    reward: Floats  # 1 for a click.
    propensity: Floats  # The logging policy's probability of the action.

    def compute_action_probabilities(self, policy: TwoItemPolicy) -> Floats:
        """The probability of each row's logged action under `policy`."""
        bait_probability = np.empty(self.step.size)
        for step, rule in enumerate(policy):
            rows = np.flatnonzero(self.step == step)
            bait_probability[rows] = rule(self.patience[rows])
        return _select_probability(self.action == CLICKBAIT, bait_probability)


def log_sessions(
    scenario: SessionScenario, logging_policy: TwoItemPolicy, episode_count: int, rng: np.random.Generator
) -> TwoItemLog:
    """Log `episode_count` sessions of `scenario` under `logging_policy`. One that starts at patience 0 has no rows."""
    model = TwoItemModel.from_scenario(scenario)
    shape = (scenario.max_steps, episode_count)
    states, bait_probability, is_bait = np.zeros(shape), np.zeros(shape), np.zeros(shape, bool)
    draws = draw_raw_integers(rng, 1, episode_count)[0]
    patience = compute_initial_patience(draws, scenario.patience, scenario.patience_spread)
    for step, rule in enumerate(logging_policy):
        states[step], bait_probability[step] = patience, rule(patience)
        is_bait[step] = rng.random(episode_count) < bait_probability[step]
        effect = np.where(is_bait[step], model.bait_effect, model.quality_effect)
        patience = np.where(patience > CHURN_THRESHOLD, apply_effect(patience, effect), patience)
    episode, steps = np.nonzero(states.T > CHURN_THRESHOLD)
    state, action = states[steps, episode], is_bait[steps, episode]
    appeal = np.where(action, model.bait_appeal, model.quality_appeal)
    reward = (rng.random(state.size) < appeal * compute_mood(state, model.mood_floor)).astype(float)
    propensity = _select_probability(action, bait_probability[steps, episode])
    return TwoItemLog(episode, steps, state, action.astype(int), reward, propensity)


def _select_probability(is_bait: Bools, bait_probability: Floats) -> Floats:
    return np.where(is_bait, bait_probability, 1 - bait_probability)
