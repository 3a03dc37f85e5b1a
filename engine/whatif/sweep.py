"""Run a scenario at many values of one or two settings, and find the values at which its winner changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from slatelab.engine.core.result import Result
from slatelab.engine.core.runner import Attachments, get_shared_batch_size, run_scenario
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.whatif.break_even import BreakEven, BreakEvenRefiner, find_break_evens, group_lines
from slatelab.engine.whatif.comparison import run_comparison
from slatelab.engine.whatif.grid import combine_grid, run_scenarios
from slatelab.engine.whatif.ranking import find_leaders
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.settings import Settings, describe_settings


@dataclass(frozen=True)
class SweepFindings:
    leaders: list[list[str]]  # At each point, the subjects that tie for first, as `find_leaders` returns them.


def run_what_ifs(scenario: Scenario, context: ExecutionContext, attachments: Attachments = {}) -> Result:
    """Run `scenario` with whichever of a sweep and a baseline it has."""
    if not scenario.sweep:
        return (run_scenario if scenario.baseline is None else run_comparison)(scenario, context, attachments)
    result = run_sweep(scenario, context, attachments)
    if scenario.baseline is None:
        return result
    comparison = run_comparison(scenario, context, attachments)
    tables = result.tables | {"against_baseline": comparison.tables["against_baseline"]}
    return replace(result, tables=tables, parts=comparison.parts)


def run_sweep(scenario: Scenario, context: ExecutionContext, attachments: Attachments = {}) -> Result:
    """Run every point of `scenario.sweep`, and refine its break-evens by bisection."""
    points = scenario.list_sweep_points()
    combine = partial(combine_points, scenario, list(scenario.sweep), points)
    refiner = BreakEvenRefiner(scenario, context, attachments, get_shared_batch_size(points))
    return run_scenarios(points, context, partial(combine, refiner=refiner), attachments, combine_partial=combine)


def combine_points(
    scenario: Settings,
    swept_names: list[str],
    points: Sequence[Settings],
    results: list[Result],
    refiner: BreakEvenRefiner | None = None,
) -> Result:
    """The Result of a sweep, with the tables `winners` and `break_even`.

    Args:
        scenario: The settings that the sweep varies.
        swept_names: The one or two swept settings.
        points: The settings at each point.
        results: The results at all of `points`, or at the first few.
        refiner: Without one, break-evens are interpolated between points.
    """
    coordinates = [{name: getattr(point, name) for name in swept_names} for point in points[: len(results)]]
    grid, leaders = combine_grid("sweep", scenario, coordinates, results), list(map(find_leaders, results))
    winners = pd.DataFrame(coordinates).assign(
        subject=[next(iter(subjects), "") for subjects in leaders], clear=[len(subjects) == 1 for subjects in leaders]
    )
    tables = {"winners": winners, "break_even": _tabulate_break_evens(scenario, coordinates, results, refiner)}
    summary = grid.summary[[*swept_names, *results[0].summary]]
    return replace(grid, summary=summary, tables=tables, findings=SweepFindings(leaders))


def _tabulate_break_evens(
    scenario: Settings, coordinates: list[dict[str, Any]], results: list[Result], refiner: BreakEvenRefiner | None
) -> pd.DataFrame:
    """The break-evens along the first swept setting, for each value of the second."""
    setting, *fixed_names = coordinates[0]
    lines = group_lines(coordinates, results) if describe_settings(type(scenario))[setting].numeric else []
    located = [(line, break_even) for line in lines for break_even in find_break_evens(line)]
    break_evens = refiner.refine_all(located) if refiner else [break_even for _, break_even in located]
    rows = [(*line.fixed_settings.values(), *row) for (line, _), row in zip(located, break_evens, strict=True)]
    return pd.DataFrame(rows, columns=[*fixed_names, *BreakEven._fields])
