"""The loops over each request's slots. `bounds` hold each request's first index, and then the total."""

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.jit import compile_kernel


@compile_kernel()
def select_top(keys: Floats, tie_keys: Floats, row_bounds: Ints, slot_bounds: Ints) -> Ints:
    """Each request's rows with the highest `keys`, and then `tie_keys`, in order. By insertion."""
    chosen = np.empty(slot_bounds[-1], np.int64)
    for request in range(len(row_bounds) - 1):
        first, stop = slot_bounds[request], slot_bounds[request + 1]
        for row in range(row_bounds[request], row_bounds[request + 1]):
            slot = min(first + row - row_bounds[request], stop)
            while slot > first:
                above = chosen[slot - 1]
                if keys[above] > keys[row] or (keys[above] == keys[row] and tie_keys[above] >= tie_keys[row]):
                    break
                if slot < stop:
                    chosen[slot] = above
                slot -= 1
            if slot < stop:
                chosen[slot] = row
    return chosen


@compile_kernel()
def sum_above(values: Floats, bounds: Ints) -> Floats:
    """For each row of `values`, the sum of the earlier rows of its request."""
    sums = np.zeros(values.shape)
    for request in range(len(bounds) - 1):
        for slot in range(bounds[request] + 1, bounds[request + 1]):
            for column in range(values.shape[1]):
                sums[slot, column] = sums[slot - 1, column] + values[slot - 1, column]
    return sums


@compile_kernel()
def solve_triangular(derivative: Floats, relevance: Floats, stop_rate: Floats, bounds: Ints) -> Floats:
    """w × e, by back substitution from the bottom of each request."""
    scaled = np.empty(len(derivative))
    for request in range(len(bounds) - 1):
        below = 0.0
        for slot in range(bounds[request + 1] - 1, bounds[request] - 1, -1):
            scaled[slot] = derivative[slot] + stop_rate[slot] * below
            below += scaled[slot] * relevance[slot]
    return scaled


@compile_kernel()
def filter_cascade(relevance: Floats, theta: Floats, click: Floats, satisfaction: float, bounds: Ints) -> Floats:
    """Each slot's probability of a click, given the clicks above it."""
    probability = np.empty(len(click))
    for request in range(len(bounds) - 1):
        reach = 1.0  # The probability of examining the next slot, over its θ.
        for slot in range(bounds[request], bounds[request + 1]):
            probability[slot] = min(reach * theta[slot], 1.0) * relevance[slot]
            if click[slot]:
                reach = (1 - satisfaction) / theta[slot]
            else:
                reach *= (1 - relevance[slot]) / (1 - probability[slot])
    return probability
