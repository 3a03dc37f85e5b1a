"""Break-evens: where the order of two subjects changes along a sweep, or a metric crosses its threshold.

They are located by interpolation between the swept values, and refined by bisection on the draws that those share.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from slatelab.engine.core.result import Result
from slatelab.engine.core.runner import Attachments, run_scenario
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.roots import find_sign_change
from slatelab.engine.whatif.ranking import estimate_gap, find_leaders, rank_subjects, subtract_intervals
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.settings import describe_settings

_RELATIVE_TOLERANCE = 1e-4  # Of the break-even's magnitude: enough for three significant digits.
_MIN_BISECTION_STEPS = 7
_MIN_BUDGET_SECONDS = 3.0


class BreakEven(NamedTuple):
    """At `at`, `subject` rises above `rival` as the setting grows. A threshold stands in as the name ""."""

    metric: str
    subject: str
    rival: str
    at: float
    low: float  # The swept values on either side, at which the order is clear.
    high: float
    for_the_lead: bool
    refined: bool = False  # Whether `at` comes from bisection, not from interpolation between swept values.

    def compute_lead(self, result: Result) -> Estimate:
        """The lead of `subject` over `rival` in `result`: negative below the break-even, and positive above it."""
        if self.subject and self.rival:
            pair = (self.subject, self.rival)
            return estimate_gap(result, *(pair if result.metadata.get_spec(self.metric).direction > 0 else pair[::-1]))
        threshold = result.metadata.get_spec(self.metric).pass_threshold or 0.0
        estimate = result.estimates.get((self.subject or self.rival, self.metric), Estimate(math.nan))
        operands = (estimate, Estimate(threshold, threshold, threshold))
        return subtract_intervals(*(operands if self.subject else operands[::-1]))


class SweepLine(NamedTuple):
    """The results along the first swept setting, at one value of the second."""

    fixed_settings: Mapping[str, Any]
    results: dict[float, Result]  # By the first setting's value, in ascending order.


def group_lines(coordinates: Sequence[Mapping[str, Any]], results: Sequence[Result]) -> list[SweepLine]:
    """Group `results` into lines. The first key of each of `coordinates` must be a numeric setting."""
    setting, *fixed_names = coordinates[0]
    lines: dict[tuple[Any, ...], SweepLine] = {}
    for point, result in sorted(zip(coordinates, results, strict=True), key=lambda pair: pair[0][setting]):
        fixed_settings = {name: point[name] for name in fixed_names}
        line = lines.setdefault(tuple(fixed_settings.values()), SweepLine(fixed_settings, {}))
        line.results[point[setting]] = result
    return list(lines.values())


def find_break_evens(line: SweepLine) -> Iterator[BreakEven]:
    """The break-evens of `line`, located by linear interpolation."""
    positions, results = list(line.results), list(line.results.values())
    for metric, first, second in _list_pairs(results):
        pair = BreakEven(metric, first, second, math.nan, math.nan, math.nan, False)
        for at, low, high, is_rising in find_crossings(positions, [pair.compute_lead(result) for result in results]):
            subject, rival = (first, second) if is_rising else (second, first)
            changes_lead = rival in find_leaders(line.results[low]) and subject in find_leaders(line.results[high])
            yield BreakEven(metric, subject, rival, at, low, high, changes_lead)


def find_crossings(positions: Sequence[float], gaps: Sequence[Estimate]) -> Iterator[tuple[float, float, float, bool]]:
    """Where a gap changes sign between two points at which its interval excludes 0: (at, low, high, is_rising)."""
    significant_indices = [index for index, estimate in enumerate(gaps) if estimate.excludes_zero]
    for left, right in pairwise(significant_indices):
        is_rising = gaps[right].value > 0
        if is_rising != (gaps[left].value > 0):
            sign = 1 if is_rising else -1
            leads = {positions[index]: sign * gaps[index].value for index in range(left, right + 1)}
            yield interpolate_root(leads), positions[left], positions[right], is_rising


def find_bracket(leads: Mapping[float, float]) -> tuple[float, float]:
    """The first position with a positive lead, preceded by the last position before it whose lead is defined."""
    upper = min(position for position, lead in leads.items() if lead > 0)
    return max(position for position, lead in leads.items() if position < upper and lead <= 0), upper


def interpolate_root(leads: Mapping[float, float]) -> float:
    """Where `leads`, by position, first rises above 0, by linear interpolation."""
    lower, upper = find_bracket(leads)
    return lower + (upper - lower) * leads[lower] / (leads[lower] - leads[upper])


def _list_pairs(results: Sequence[Result]) -> Iterator[tuple[str, str, str]]:
    """(metric, subject, rival) for each pair of ranked subjects, and for each subject against each threshold."""
    first = results[0]
    for pair in combinations(dict.fromkeys(subject for result in results for subject in rank_subjects(result)), 2):
        yield first.primary_metric, *pair
    for subject, metric in first.estimates:
        if first.metadata.get_spec(metric).pass_threshold is not None:
            yield metric, subject, ""


@dataclass
class BreakEvenRefiner:
    """Simulates `scenario` between the swept values of its first swept setting."""

    scenario: Scenario
    context: ExecutionContext
    attachments: Attachments
    batch_size: int  # The sweep's own, which determines the draws.
    _cache: dict[str, Result] = field(default_factory=dict)
    _spent_seconds: float = 0.0  # By `Scenario.seconds`, not by a clock, so results are reproducible.

    def refine_all(self, break_evens: Sequence[tuple[SweepLine, BreakEven]]) -> list[BreakEven]:
        """Refine changes of winner, then thresholds, then other pairs, until that has cost as much as the sweep.

        In a sweep of one setting, every change of winner is refined whatever it costs.
        """
        budget_seconds = max(self.scenario.total_seconds, _MIN_BUDGET_SECONDS)
        refined = [break_even for _, break_even in break_evens]
        priorities = [(not one.for_the_lead, bool(one.subject and one.rival)) for one in refined]
        for count, index in enumerate(sorted(range(len(refined)), key=priorities.__getitem__)):
            line, break_even = break_evens[index]
            if self._spent_seconds < budget_seconds or (break_even.for_the_lead and not line.fixed_settings):
                self.context.report_progress(1, f"Refining break-even {count + 1} of {len(refined)}")
                refined[index] = self._refine_break_even(line, break_even)
        return refined

    def _refine_break_even(self, line: SweepLine, break_even: BreakEven) -> BreakEven:
        setting = next(iter(self.scenario.sweep))
        spec = describe_settings(type(self.scenario))[setting]
        leads = {
            position: break_even.compute_lead(result)
            for position, result in line.results.items()
            if break_even.low <= position <= break_even.high
        }

        def get_lead_values() -> dict[float, float]:
            return {position: lead.value for position, lead in leads.items()}

        def compute_sign(point: float) -> float:
            """The sign of the lead at `point`, or 0 to stop the bisection."""
            position = spec.clamp_value(point)
            if position not in leads:
                # Once neither end of the bracket differs significantly from 0, further steps would resolve only noise.
                if position != midpoint and not any(
                    leads[end].excludes_zero for end in find_bracket(get_lead_values())
                ):
                    return 0.0
                leads[position] = self._simulate_lead({**line.fixed_settings, setting: position}, break_even)
            return 0.0 if math.isnan(leads[position].value) else 1.0 if leads[position].value > 0 else -1.0

        lower, upper = find_bracket(get_lead_values())
        midpoint = spec.clamp_value((lower + upper) / 2)
        tolerance = min(_RELATIVE_TOLERANCE * max(abs(lower), abs(upper)), (upper - lower) / 2**_MIN_BISECTION_STEPS)
        find_sign_change(compute_sign, lower, upper, tolerance)
        if any(math.isnan(lead.value) for position, lead in leads.items() if lower < position < upper):
            return break_even
        at = interpolate_root(get_lead_values())
        # An integer setting breaks even at the first integer at which the lead is positive.
        return break_even._replace(at=math.floor(at) + 1 if spec.kind == "int" else at, refined=True)

    def _simulate_lead(self, settings: dict[str, float], break_even: BreakEven) -> Estimate:
        """The lead under `settings`; NaN if they are invalid."""
        try:
            point = self.scenario.without_what_ifs(**settings)
        except InputError:
            return Estimate(math.nan)
        if point.precision is None:  # Otherwise the number of runs depends on every subject.
            point = point.select_subjects({break_even.subject, break_even.rival})
        key = point.model_dump_json()
        if key not in self._cache:
            self._cache[key] = run_scenario(point, self.context.without_progress(), self.attachments, self.batch_size)
            self._spent_seconds += point.estimate_seconds(self._cache[key].runs)
        return break_even.compute_lead(self._cache[key])
