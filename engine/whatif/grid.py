"""Run many scenarios on the same draws: the basis of sweeps, sensitivity analysis and each study's own grids."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from slatelab.engine.core.result import Result
from slatelab.engine.core.runner import Attachments, get_shared_batch_size, run_scenario
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.settings import Settings

type Coordinates = Mapping[str, Any]  # The values that distinguish one point from the others, by column name.

_MAX_CONCURRENT_SCENARIOS = 32


def run_grid(
    kind: str, scenario: Scenario, context: ExecutionContext, points: Sequence[Coordinates], **overrides: Any
) -> Result:
    """Run `scenario` with the settings of each of `points` and with `overrides`, as `combine_grid` of this `kind`."""
    scenarios = [scenario.without_what_ifs(**point, **overrides) for point in points]
    return run_scenarios(scenarios, context, partial(combine_grid, kind, scenario, points))


def combine_grid(kind: str, scenario: Settings, points: Sequence[Coordinates], results: Sequence[Result]) -> Result:
    """A Result whose summary stacks those of `results`, with the columns of `points`, and which keeps them as points.

    While the job runs, `results` covers only the first few of `points`.
    """
    first = results[0]
    specs = {metric: spec for result in reversed(results) for metric, spec in result.metadata.metrics.items()}
    return Result(
        kind,
        scenario,
        stack_summaries(results, points),
        metadata=replace(first.metadata, metrics=specs),
        primary_metric=first.primary_metric,
        runs=first.runs,
        points=tuple(replace(result, tables={}, files={}) for result in results),
        log=first.log,
    )


def run_scenarios(
    scenarios: Sequence[Scenario],
    context: ExecutionContext,
    combine: Callable[[list[Result]], Result],
    attachments: Attachments = {},
    combine_partial: Callable[[list[Result]], Result] | None = None,
) -> Result:
    """Run `scenarios` of one study with one batch size, and `combine` their results.

    For a partial result, `combine_partial` (by default `combine`) receives the results of the first few scenarios.
    """
    batch_size, core_count = get_shared_batch_size(scenarios), context.executor.cores
    run_one = partial(run_scenario, context=context.without_progress(), attachments=attachments, batch_size=batch_size)
    results: list[Result] = []

    def build_partial(count: int) -> Result:
        return replace((combine_partial or combine)(results[:count]), partial=True)

    context.report_progress(0, f"0 of {len(scenarios)} scenarios")
    # These threads only wait for batches. Several scenarios run at once so that no worker is idle.
    threads = ThreadPoolExecutor(min(core_count + 1, _MAX_CONCURRENT_SCENARIOS))
    try:
        for result in threads.map(run_one, scenarios) if core_count > 1 else map(run_one, scenarios):
            results.append(result)
            message = f"{len(results)} of {len(scenarios)} scenarios"
            context.report_progress(len(results) / len(scenarios), message, partial(build_partial, len(results)))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    return combine(results)


def stack_summaries(results: Sequence[Result], points: Iterable[Coordinates]) -> pd.DataFrame:
    """The summaries of `results` in one frame, each with the columns of its entry in `points`."""
    summaries = [result.summary.assign(**point) for result, point in zip(results, points, strict=False)]
    return pd.concat(summaries, ignore_index=True)
