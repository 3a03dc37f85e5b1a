"""A scenario against its pinned baseline, on the same draws."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap

import pandas as pd

from slatelab.engine.core.result import MetricSpec, Result
from slatelab.engine.core.runner import Attachments, PairedAggregate, run_paired
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate, compute_t_interval
from slatelab.engine.whatif.ranking import rank_subjects, select_winner
from slatelab.scenarios.base import Scenario

DIFFERENCE_COLUMNS = ["subject", "baseline_subject", "metric", "baseline", "current", "value", "low", "high"]


def run_comparison(scenario: Scenario, context: ExecutionContext, attachments: Attachments = {}) -> Result:
    """The scenario's own Result, with the table `against_baseline`, and both sides as its parts."""

    def combine_results(results: list[Result], aggregate: PairedAggregate) -> Result:
        baseline, current = results
        tables = {"against_baseline": _compute_differences(baseline, current, aggregate)}
        parts = {"baseline": baseline, "current": current}
        return replace(current, scenario=scenario, tables=current.tables | tables, parts=parts)

    return run_paired(
        [scenario.get_baseline_scenario(), scenario.without_what_ifs()], context, attachments, combine_results
    )


def compute_paired_difference(before: Estimate, after: Estimate, correlation: float) -> Estimate:
    """after − before. Margins combine as standard errors do: m² = m₀² + m₁² − 2 ρ m₀ m₁.

    For plain means this is exactly the paired t interval; for a function of a mean it is the delta method.
    """
    squared = before.margin**2 + after.margin**2 - 2 * correlation * before.margin * after.margin
    change, margin = after.value - before.value, math.nan if math.isnan(squared) else math.sqrt(max(squared, 0))
    return Estimate(change, change - margin, change + margin)


def match_subjects(baseline: Result, current: Result) -> dict[str, str]:
    """Map each subject of `current` to the subject of `baseline` that it is compared with.

    A subject is compared with itself, unless it replaces another. If either side's winner is absent from the other
    side, the winners are compared. Otherwise the best added subject is compared with the best removed one.
    """
    baseline_subjects, current_subjects = (list(side.summary["subject"].unique()) for side in (baseline, current))
    matches = {subject: subject for subject in current_subjects if subject in baseline_subjects}
    old_winner, new_winner = select_winner(baseline), select_winner(current)
    if old_winner and new_winner and not {old_winner, new_winner} <= set(matches):
        return matches | {new_winner: old_winner}
    removed, added = (
        [subject for subject in rank_subjects(side) if subject not in matches] for side in (baseline, current)
    )
    return matches | dict(zip(added[:1], removed, strict=False))


def _compute_differences(baseline: Result, current: Result, aggregate: PairedAggregate) -> pd.DataFrame:
    matches, rows = match_subjects(baseline, current), []
    for (subject, name), after in current.estimates.items():
        baseline_subject = matches.get(subject, "")
        if (before := baseline.estimates.get((baseline_subject, name))) is None:
            continue
        metrics = baseline.metadata.get_spec(name), current.metadata.get_spec(name)
        change = _compute_change(aggregate, name, (baseline_subject, subject), (before, after), metrics)
        rows.append((subject, baseline_subject, name, before.value, after.value, *change))
    return pd.DataFrame(rows, columns=DIFFERENCE_COLUMNS)


def _compute_change(
    aggregate: PairedAggregate,
    name: str,
    subjects: tuple[str, str],
    estimates: tuple[Estimate, Estimate],
    metrics: Sequence[MetricSpec],
) -> Estimate:
    """Current minus baseline in the metric `name`. A metric without per-run outcomes counts as unpaired."""
    before, after = estimates
    (old_minimum, old_maximum), (new_minimum, new_maximum) = bounds = [metric.get_bounds() for metric in metrics]
    if name in aggregate.paired_moments and all(
        subject in aggregate.aggregates[side].subjects for side, subject in enumerate(subjects)
    ):
        moments, (old_row, new_row) = (
            aggregate.paired_moments[name],
            starmap(aggregate.get_row_index, enumerate(subjects)),
        )
        # A clipped interval understates its standard error, so the runs' own moments are used instead.
        is_clipped = any(
            estimate.low == low or estimate.high == high
            for estimate, (low, high) in zip(estimates, bounds, strict=True)
        )
        if is_clipped and not metrics[0].binary:
            before, after = (
                compute_t_interval(estimate.value, moments.covariance[row, row], moments.count)
                for estimate, row in zip(estimates, (old_row, new_row), strict=True)
            )
        correlation = moments.compute_correlation(old_row, new_row)
    else:
        correlation = 0.0
    return compute_paired_difference(before, after, correlation).clip(
        new_minimum - old_maximum, new_maximum - old_minimum
    )
