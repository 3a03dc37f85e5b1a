"""The contract between a kind of Result and its text, and the functions that apply it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import cast

import pandas as pd

from slatelab.engine.core.diagnostics import Diagnostic, Severity
from slatelab.engine.core.labels import Labels
from slatelab.engine.core.result import LogDescription, Result
from slatelab.engine.reporting.setting_changes import tabulate_setting_changes
from slatelab.engine.runtime.executor import ExecutionContext, Progress
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.registry import ENTRIES

# By the name in a diagnostic's code: a `str.format` template, or a function of (labels, **parameters).
type Messages = Mapping[str, str | Callable[..., str]]

_NO_LABELS = Labels()


def format_diagnostic(diagnostic: Diagnostic, labels: Labels = _NO_LABELS) -> str:
    """The sentence for `diagnostic`, which names subjects and metrics by their `labels`."""
    module_name, _, name = diagnostic.code.partition(".")
    messages: Messages = import_module(f"slatelab.engine.reporting.{module_name}").MESSAGES
    message, parameters = messages[name], diagnostic.parameters
    return message.format(**parameters) if isinstance(message, str) else message(labels, **parameters)


def format_diagnostics(result: Result) -> dict[str, Severity]:
    """The sentence of each diagnostic of `result`, whose labels must be filled, with its severity."""
    return {format_diagnostic(diagnostic, result.labels): diagnostic.severity for diagnostic in result.diagnostics}


def merge_point_labels(result: Result) -> Labels:
    """The labels of a sweep or grid, which are those of its points."""
    first, *others = (point.labels for point in result.points)
    return first.merge(others)


def build_point_source(result: Result) -> dict[str, str]:
    """The `build_source` entries of a sweep, which are those of its first point."""
    point = result.points[0]
    return _get_reporter(point).build_source(point)


@dataclass(frozen=True)
class Reporter:
    """The text of one kind of Result. Labels are built first, then tables, then the headline and the warnings.

    Attributes:
        build_labels: It must not read `tables`, which the points of a sweep lack.
        build_headline: The decision, in one sentence of at most about 30 words.
        build_details: The sentences that support or qualify it. Empty ones are dropped.
        build_tables: Tables to add or replace, for columns of text that are derived from codes and numbers.
        build_warnings: Sentences with their severities, by default one per diagnostic.
        build_source: Entries to add to `source`, which say what a result from a log rests on. It must not read
            `tables` either.
        basis: For a study, the line under each headline. A narrow interval could be mistaken for a measurement.
    """

    build_labels: Callable[[Result], Labels]
    build_headline: Callable[[Result], str]
    build_tables: Callable[[Result], dict[str, pd.DataFrame]] = lambda result: {}
    build_warnings: Callable[[Result], dict[str, Severity]] = format_diagnostics
    build_source: Callable[[Result], dict[str, str]] = lambda result: {}
    build_details: Callable[[Result], list[str]] = lambda result: []
    basis: str = (
        "Simulated from this scenario's assumptions, not measured on your product. Intervals cover chance alone."
    )


def add_labels(result: Result) -> Result:
    """`result` with its `labels` filled, and those of its points."""
    result = replace(result, points=tuple(map(add_labels, result.points)))
    return replace(result, labels=_get_reporter(result).build_labels(result))


def describe_result(result: Result) -> Result:
    """A computed `result` with its labels, text columns, headline and warnings filled, and those of its parts."""
    result = add_labels(replace(result, parts={name: describe_result(part) for name, part in result.parts.items()}))
    if result.parts:
        changes = tabulate_setting_changes(result.parts["baseline"].scenario, result.parts["current"].scenario)
        result = replace(result, tables=result.tables | {"changes": changes})
    reporter = _get_reporter(result)
    result = replace(result, tables=result.tables | reporter.build_tables(result))
    source = (_format_log(result.log) if result.log else {}) | reporter.build_source(result)
    result = replace(result, source=source, basis=_get_basis(result))
    severities = reporter.build_warnings(result)
    return replace(
        result,
        headline=reporter.build_headline(result),
        details=[sentence for sentence in reporter.build_details(result) if sentence],
        warnings=list(severities),
        severities=severities,
    )


def compute_and_describe(compute: Callable[[ExecutionContext], Result], context: ExecutionContext) -> Result:
    """Run `compute` in `context` and describe its Result, and also each partial Result that is asked for."""

    def forward_progress(progress: Progress) -> None:
        if build_partial := progress.partial:
            progress = replace(progress, partial=lambda: describe_result(build_partial()))
        context.on_progress(progress)

    return describe_result(compute(replace(context, on_progress=forward_progress)))


def _get_reporter(result: Result) -> Reporter:
    return cast(Reporter, ENTRIES[result.kind].load_part("reporter"))


def _get_basis(result: Result) -> str:
    scenario = result.scenario
    return cast(Reporter, ENTRIES[scenario.study].load_part("reporter")).basis if isinstance(scenario, Scenario) else ""


def _format_log(log: LogDescription) -> dict[str, str]:
    entries = {
        "File": log.name,
        "Rows": f"{log.row_count:,}",
        "Dates": " to ".join(dict.fromkeys(log.date_range)),
        "Column roles": "; ".join(f"{role}: {column}" for role, column in log.columns.items()),
    }
    return {label: text for label, text in entries.items() if text}
