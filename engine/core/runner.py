"""Run a study: prepare its model, simulate batches, merge them in index order, and summarize."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.core.result import Result, build_summary_frame
from slatelab.engine.core.study import AggregateResult, get_study
from slatelab.engine.runtime.batches import Batch, group_batches, split_into_batches
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import Moments, merge_accumulators
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.errors import InputError, format_unknown_name

type Attachments = Mapping[str, Any]  # Inputs that a link cannot hold, such as a user's policies, by argument name.

SHORT_JOB_BATCH_COUNT = 4  # It determines the draws, so changing it changes results.


class _PreparedScenario(NamedTuple):
    scenario: Scenario
    model: Any


@dataclass(frozen=True)
class PairedAggregate:
    """The aggregates of scenarios that ran on the same draws."""

    aggregates: dict[int, AggregateResult[Any]]  # By the scenario's index.
    paired_moments: dict[str, Moments]  # By metric, over the subjects of each scenario in turn. Empty for one scenario.

    def merge(self, other: PairedAggregate) -> PairedAggregate:
        """The aggregate of these runs followed by those of `other`."""
        aggregates = merge_accumulators(self.aggregates, other.aggregates)
        return PairedAggregate(aggregates, merge_accumulators(self.paired_moments, other.paired_moments))

    def get_row_index(self, scenario_index: int, subject: str) -> int:
        """The row of `paired_moments` that holds `subject` in the scenario at `scenario_index`."""
        offset = sum(len(self.aggregates[index].subjects) for index in range(scenario_index))
        return offset + self.aggregates[scenario_index].subjects.index(subject)


def run_scenario(
    scenario: Scenario, context: ExecutionContext, attachments: Mapping[str, Any] = {}, batch_size: int | None = None
) -> Result:
    """Run `scenario` without its sweep and baseline. The other arguments are those of `run_paired`."""
    return run_paired([scenario], context, attachments, lambda results, aggregate: results[0], batch_size)


def run_paired(
    scenarios: Sequence[Scenario],
    context: ExecutionContext,
    attachments: Attachments,
    combine: Callable[[list[Result], PairedAggregate], Result],
    batch_size: int | None = None,
) -> Result:
    """Run scenarios of one study within the same batches, so that their outcomes are paired run by run.

    Args:
        scenarios: The last one sets the number of runs and the precision target.
        context: Where batches run and progress is reported.
        attachments: Passed to the study's `prepare`.
        combine: Builds the Result from each scenario's own Result and their paired moments.
        batch_size: Runs per batch, which determines the draws. By default `get_shared_batch_size(scenarios)`.
    """
    main = scenarios[-1]
    study = get_study(main)
    for name in attachments:
        if name not in study.attachments:
            message = format_unknown_name("argument", name, study.attachments)
            raise InputError(f"{message} Settings are given to load().")
    prepared = [_PreparedScenario(scenario, study.prepare(scenario, context, **attachments)) for scenario in scenarios]

    def summarize_all(aggregate: PairedAggregate, is_partial: bool = False) -> Result:
        results = [study.summarize(entry.model, aggregate.aggregates[index]) for index, entry in enumerate(prepared)]
        runs = aggregate.aggregates[0].runs
        results = [replace(_check_summary(result), runs=runs, partial=is_partial) for result in results]
        return combine(results, aggregate)

    size = batch_size or get_shared_batch_size(scenarios)
    batch_seconds = sum(scenario.estimate_seconds(2 * size) - scenario.estimate_seconds(size) for scenario in scenarios)
    min_batch_count = (main.runs if main.precision is None else main.min_runs) // size
    groups = group_batches(split_into_batches(main.seed, "runs", main.run_limit, size), batch_seconds, min_batch_count)
    aggregate: Any = None
    next_check_runs = main.min_runs
    for group_aggregate in context.map(_simulate_group, prepared, groups):
        aggregate = merge_accumulators(aggregate, group_aggregate)
        runs = aggregate.aggregates[0].runs
        if main.precision is not None and runs >= min(next_check_runs, main.run_limit):
            # Checks become rarer as runs grow, but always fall on the same batches, so the result is reproducible.
            next_check_runs = math.ceil(1.1 * runs)
            result = summarize_all(aggregate)
            if _meets_precision(result, main.precision, main.precision_floor):
                return result
        message = f"{runs:,} {'of' if main.precision is None else 'of at most'} {main.run_limit:,} runs"
        context.report_progress(runs / main.run_limit, message, partial(summarize_all, aggregate, True))
    return _add_sampling_diagnostic(summarize_all(aggregate), main)


def get_shared_batch_size(scenarios: Sequence[Scenario]) -> int:
    """One batch size for all `scenarios`, so that they share their draws. A short job is split to use several cores."""
    max_size = min(get_study(scenario).get_batch_size(scenario) for scenario in scenarios)
    min_size, main = max(1, max_size // 8), scenarios[-1]
    return (
        min_size
        if main.precision is not None
        else min(max_size, max(min_size, math.ceil(main.runs / SHORT_JOB_BATCH_COUNT)))
    )


def _simulate_group(prepared: list[_PreparedScenario], batches: list[Batch]) -> PairedAggregate:
    return reduce(merge_accumulators, (_simulate_batch(prepared, batch) for batch in batches))


def _simulate_batch(prepared: list[_PreparedScenario], batch: Batch) -> PairedAggregate:
    study = get_study(prepared[0].scenario)
    outputs = [study.simulate_batch(model, replace(batch, seed=scenario.seed)) for scenario, model in prepared]
    paired_moments = {
        metric: Moments.from_values(np.vstack([output.outcomes[metric] for output in outputs]))
        for metric in outputs[0].outcomes
        if len(outputs) > 1 and all(metric in output.outcomes for output in outputs)
    }
    aggregates = {index: AggregateResult.from_batch(output, batch.runs) for index, output in enumerate(outputs)}
    return PairedAggregate(aggregates, paired_moments)


def _meets_precision(result: Result, precision: float, min_margin: float) -> bool:
    """Whether there is an interval of the primary metric, and every such interval is narrow enough."""
    rows = result.select_rows(result.primary_metric).dropna()
    return not rows.empty and bool(
        ((rows["high"] - rows["low"]) / 2 <= np.maximum(precision * rows["value"].abs(), min_margin)).all()
    )


def _check_summary(result: Result) -> Result:
    """Clip each estimate to its metric's bounds, and report the NaN metrics that no diagnostic explains."""
    rows = [(*key, result.metadata.get_spec(key[1]).clip(estimate)) for key, estimate in result.estimates.items()]
    explained = {metric for item in result.diagnostics for metric in item.parameters.get("undefined_metrics", ())}
    undefined = [metric for _, metric, estimate in rows if math.isnan(estimate.value) and metric not in explained]
    diagnostics = list(result.diagnostics)
    if undefined:
        diagnostics.append(create_warning("sampling.undefined", undefined_metrics=list(dict.fromkeys(undefined))))
    return replace(result, summary=build_summary_frame(rows), diagnostics=diagnostics)


def _add_sampling_diagnostic(result: Result, scenario: Scenario) -> Result:
    if scenario.precision is not None:
        diagnostic = create_warning("sampling.precision_not_reached", precision=scenario.precision, runs=result.runs)
    elif result.runs == 1:
        diagnostic = create_warning("sampling.single_run")
    else:
        return result
    return replace(result, diagnostics=[*result.diagnostics, diagnostic])
