"""Counts of the pairs of rows that agree, on codes as in `ColumnProfile.codes`."""

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Ints


def combine_codes(first: Ints, second: Ints) -> Ints:
    """Codes from 0 that are equal where both `first` and `second` are. In those, −1 is a value like any other."""
    return pd.factorize((first.astype(np.int64) + 1) * (int(second.max()) + 2) + second)[0]


def count_equal_pairs(codes: Ints) -> int:
    """The number of pairs of rows with equal `codes`."""
    counts = np.bincount(codes + 1)
    return int(counts @ (counts - 1)) // 2


def compute_collision_probability(codes: Ints) -> float:
    """The probability that two different rows have equal `codes`."""
    return count_equal_pairs(codes) / max(len(codes) * (len(codes) - 1) // 2, 1)
