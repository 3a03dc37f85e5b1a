"""The order of the rows of slates and sessions."""

from typing import Literal

import numpy as np

from slatelab.engine.arrays import Array, Bools, Floats, Ints
from slatelab.engine.core.diagnostics import Diagnostic, create_warning


def sort_steps(ids: Ints, steps: Array) -> tuple[Ints, Bools]:
    """The row indices sorted by `ids` and then by `steps`, and a mask of the rows that repeat an earlier pair."""
    is_repeated = np.zeros(len(ids), bool)
    if ((ids[1:] > ids[:-1]) | ((ids[1:] == ids[:-1]) & (steps[1:] > steps[:-1]))).all():
        return np.arange(len(ids)), is_repeated
    order = np.lexsort((steps, ids))
    is_repeated[order[1:]] = (np.diff(ids[order]) == 0) & (steps[order[1:]] == steps[order[:-1]])
    return order, is_repeated


def count_step_gaps(steps: Floats, continues: Bools) -> Ints:
    """How many of the sorted `steps` do not add 1 to the previous one, and how many have a previous one.

    `continues` says for each row but the first whether it has the id of the previous row.
    """
    strides = np.diff(steps)[continues]
    return np.array([np.count_nonzero(strides != 1), len(strides)])


def diagnose_step_gaps(column: str, counts: Ints, affected: Literal["estimates", "patience"]) -> list[Diagnostic]:
    """A warning if steps mostly count up by 1 and sometimes skip, which suggests rows that were not logged.

    Args:
        column: That of the steps.
        counts: The sum of the results of `count_step_gaps`.
        affected: What missing rows would bias.
    """
    gap_count, stride_count = counts.tolist()
    warning = create_warning("data.step_gaps", column=column, gap_count=gap_count, affected=affected)
    return [warning] if 0 < gap_count < stride_count / 2 else []
