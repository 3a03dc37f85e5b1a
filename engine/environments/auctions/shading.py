"""Bid shading for first-price auctions, learned from the bidder's own wins and losses.

The probability that a bid b wins an auction of value v is modeled as F = logistic(a + β log b + γ log v). For a
valuation w = k v, the bid that maximizes (w − b) F solves w = b (1 + (1 + odds) / β). It is computed per value bin.
Bids alternate slightly above and below it, since β is not identified from bids that are a function of v alone.
"""

import math
from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Floats
from slatelab.engine.environments.auctions.campaign import compile_step_helper

MAX_BID_MULTIPLE = 20  # Under first price, k is at most this times the market's mean cost per unit of value.
_BIN_COUNT = 32
_BIN_WIDTH = math.log(2) / 2  # In log value.
_PERTURBATION = 0.1  # The amplitude of the alternation, in log bid.
_DECAY_MINUTES = 240.0  # The time constant with which past observations are discounted.


class ShadingState(NamedTuple):
    """The win-probability model of one bidder. Kernels update its arrays in place."""

    origin: Floats  # (2,): log v and log w of the first auction, relative to which all others are measured.
    coefficients: Floats  # (3,): a, β and γ.
    bid_factors: Floats  # (bins, 2): bid / value, for the lower and the higher perturbation.
    counts: Floats  # (bins, 2, 2): the current step's losses and wins, by bin and perturbation.
    normal_equations: Floats  # (steps + 1, 3, 4): of each step's logistic regression, then their discounted sum.


def create_shading_state(step_count: int) -> ShadingState:
    """The state before the first auction of a flight of `step_count` steps."""
    origin, coefficients = np.full(2, np.nan), np.array([1.5, 2.0, -1.0])
    bid_factors, counts = np.zeros((_BIN_COUNT, 2)), np.zeros((_BIN_COUNT, 2, 2))
    return ShadingState(origin, coefficients, bid_factors, counts, np.zeros((step_count + 1, 3, 4)))


@compile_step_helper()
def update_bid_factors(shading: ShadingState, bid_factor: float, first_value: float) -> None:
    """Start a step with the unshaded `bid_factor` k. The flight's `first_value` sets the origin."""
    if math.isnan(shading.origin[0]):
        shading.origin[0], shading.origin[1] = math.log(first_value), math.log(bid_factor * first_value)
    intercept, beta, gamma = shading.coefficients[0], shading.coefficients[1], shading.coefficients[2]
    for value_bin in range(_BIN_COUNT):
        log_value = _get_bin_center(value_bin)
        log_valuation = math.log(bid_factor) + log_value + shading.origin[0] - shading.origin[1]
        log_bid = log_valuation
        for _ in range(4):  # Newton's method, which cannot overshoot on this convex function.
            odds = math.exp(min(intercept + beta * log_bid + gamma * log_value, 200.0))
            markup = 1 + (1 + odds) / beta
            log_bid -= (log_bid + math.log(markup) - log_valuation) / (1 + odds / markup)
        shaded_factor = bid_factor * math.exp(log_bid - log_valuation)
        shading.bid_factors[value_bin, 0] = shaded_factor * math.exp(-_PERTURBATION)
        shading.bid_factors[value_bin, 1] = shaded_factor * math.exp(_PERTURBATION)
        for side in range(2):
            shading.counts[value_bin, side, 0] = shading.counts[value_bin, side, 1] = 0


@compile_step_helper(inline="always")
def find_value_bin(value: float, log_origin: float) -> int:
    """The index of the bin of `value`, where bins are centered on the log value `log_origin`."""
    return int(min(max((math.log(value) - log_origin) / _BIN_WIDTH + _BIN_COUNT / 2, 0.0), _BIN_COUNT - 1.0))


@compile_step_helper()
def accumulate_outcomes(shading: ShadingState, step: int) -> None:
    """Store the wins and losses of `step` as one iteration of iteratively reweighted least squares."""
    equations, coefficients = shading.normal_equations[step], shading.coefficients
    for value_bin in range(_BIN_COUNT):
        for side in range(2):
            win_count = shading.counts[value_bin, side, 1]
            bid_count = win_count + shading.counts[value_bin, side, 0]
            if bid_count == 0:
                continue
            log_value = _get_bin_center(value_bin)
            log_bid = math.log(shading.bid_factors[value_bin, side]) + log_value + shading.origin[0] - shading.origin[1]
            logit = coefficients[0] + coefficients[1] * log_bid + coefficients[2] * log_value
            probability = 1 / (1 + math.exp(-logit))
            # The lower bound limits the update while the model is far from the data.
            weight = bid_count * max(probability * (1 - probability), 0.05)
            terms = (1.0, log_bid, log_value, logit + (win_count - bid_count * probability) / weight)
            for row in range(3):
                for column in range(4):
                    equations[row, column] += weight * terms[row] * terms[column]


@compile_step_helper()
def refit_win_model(shading: ShadingState, step: int, step_minutes: float) -> None:
    """Add the outcomes of the newly reported `step`, which lasted `step_minutes`, and refit the coefficients."""
    total, coefficients = shading.normal_equations[-1], shading.coefficients
    decay = math.exp(-step_minutes / _DECAY_MINUTES)
    for row in range(3):
        for column in range(4):
            total[row, column] = decay * total[row, column] + shading.normal_equations[step, row, column]
    prior = (coefficients[0], coefficients[1], coefficients[2])
    for _ in range(50):  # Gauss-Seidel, with a ridge penalty towards `prior` and β clamped to a plausible range.
        for row in range(3):
            residual = total[row, 3] + prior[row] - coefficients[row]
            for column in range(3):
                residual -= total[row, column] * coefficients[column]
            coefficients[row] += residual / (total[row, row] + 1)
            coefficients[1] = min(max(coefficients[1], 0.5), 9.0)


@compile_step_helper(inline="always")
def _get_bin_center(value_bin: int) -> float:
    return (value_bin + 0.5 - _BIN_COUNT / 2) * _BIN_WIDTH
