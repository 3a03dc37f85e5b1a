"""The shortlist for an A/B test: the best candidates, of which no two nearly always choose alike.

The distance between two policies is the total variation distance of their choices: the share of decisions in which
they must differ. Two policies that each change a few decisions of the logging policy are close to each other, yet are
different ideas, so their distance must also be small beside their distances from it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.policies.off_policy.selection import Assessment
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.verdict import GAINING_VERDICTS

MAX_DISTANCE = 0.1
MAX_RANKING_DISTANCE = 0.15  # Sorting swaps near ties: scores with a correlation of 0.96 are about this far apart.
_MAX_RELATIVE_DISTANCE = 0.5  # Of the nearer policy's distance from the logging policy.


@dataclass(frozen=True, eq=False)
class PolicyChoices:
    """What a policy chooses on a sample of decisions that all candidates share."""

    masses: Floats  # Proportional to its probability of each choice: importance weights, or exposures.
    logging_masses: Floats  # The same for the logging policy.
    likeliest_slates: Ints | None = None  # For a softmax policy, of shape (contexts, positions).
    max_distance: float = MAX_DISTANCE

    @cached_property
    def logging_distance(self) -> float:
        return _measure_distance(self.masses, self.logging_masses)

    def is_alike(self, other: PolicyChoices) -> bool:
        """Whether it and `other` are close, or prefer the same items and differ only in how much they randomize."""
        slates, other_slates = self.likeliest_slates, other.likeliest_slates
        if slates is not None and other_slates is not None and np.mean(slates != other_slates) <= self.max_distance:
            return True
        limit = min(self.max_distance, _MAX_RELATIVE_DISTANCE * min(self.logging_distance, other.logging_distance))
        return _measure_distance(self.masses, other.masses) <= limit


def _measure_distance(first: Floats, second: Floats) -> float:
    return float(np.abs(first - second).sum() / (first.sum() + second.sum() or 1))


class Shortlist(NamedTuple):
    """Indices into the assessed candidates."""

    indices: list[int]  # Best first.
    merged: dict[int, int]  # For each candidate that was passed over: the shortlisted one that chooses like it.


def rank_candidates(assessments: Sequence[Assessment]) -> list[int]:
    """Indices into `assessments`, by the lower end of the gain's 95% interval. Untrusted candidates come last."""
    keys = [(not assessment.evaluation.trusted, -assessment.gain.low) for assessment in assessments]
    return sorted(range(len(assessments)), key=keys.__getitem__)


def select_shortlist(
    assessments: Sequence[Assessment], size: int, read_choices: Callable[[int], PolicyChoices]
) -> Shortlist:
    """The `size` best distinct candidates among `assessments` whose verdict is "better" or "promising".

    `read_choices` gives the choices of the candidate at an index. A longer shortlist starts with a shorter one.
    """
    selected: dict[int, PolicyChoices] = {}
    merged: dict[int, int] = {}
    for index in rank_candidates(assessments):
        if len(selected) < size and assessments[index].verdict in GAINING_VERDICTS:
            choices = read_choices(index)
            match = next((other for other, each in selected.items() if choices.is_alike(each)), None)
            if match is None:
                selected[index] = choices
            else:
                merged[index] = match
    return Shortlist(list(selected), merged)


def tabulate_candidates(
    names: Sequence[str], assessments: Sequence[Assessment], shortlist: Sequence[int], **columns: Any
) -> pd.DataFrame:
    """One row per candidate, best first, in which `value`, `low` and `high` are its uplift.

    `names` and further `columns` are in the order of `assessments`, which `shortlist` indexes.
    """
    uplifts = zip(*(assessment.uplift for assessment in assessments), strict=True)
    frame = pd.DataFrame(
        {
            "name": names,
            "verdict": [assessment.verdict for assessment in assessments],
            "shortlisted": [index in shortlist for index in range(len(names))],
            **dict(zip(Estimate._fields, uplifts, strict=True)),
            "bound": [assessment.bound for assessment in assessments],
            **columns,
        }
    )
    return frame.iloc[rank_candidates(assessments)].reset_index(drop=True)
