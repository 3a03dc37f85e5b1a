"""A Result for a person at a terminal: the answer, then its main rows or all of them."""

import math
import re
import sys
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slatelab.cli.terminal import escape_control_characters
from slatelab.engine.core.labels import Labels
from slatelab.engine.core.result import Result
from slatelab.engine.core.run_record import RunChanges
from slatelab.engine.reporting.comparison import describe_as_comparison
from slatelab.engine.reporting.run_changes import format_changes_title
from slatelab.engine.stats.intervals import Estimate

_SESSION_METRICS = "return|churn_rate|lifetime_value|click_rate_change|lifetime_gain|payback_day"
_AUCTION_METRICS = "value|spend|cpa|extra_value|extra_cpa|saving"
_CANDIDATE_METRICS = "recommended|uplift|trusted|guardrail_.*_uplift"
_DIFFERENCE_PATTERN = re.compile("uplift|guardrail_.*(?<!_relative)_uplift")  # A difference of rates is in points.
# By kind of Result, a pattern for the metrics that its decision rests on. Other kinds show all of theirs.
_MAIN_METRICS = {
    **dict.fromkeys(("session", "slate", "choc-kale", "calibrated"), _SESSION_METRICS),
    **dict.fromkeys(("pacing", "replay"), _AUCTION_METRICS),
    **dict.fromkeys(("evaluate", "evaluate-rankings"), _CANDIDATE_METRICS),
    "screen": f"{_CANDIDATE_METRICS}|(bound_)?(users_per_arm|days)",
    "experiment": "users|mean|(guardrail_.*_|predicted_)?relative_uplift",
    "marketplace": "(revenue|conversion)_lift",
    "screening": "best_found_rate|gain|traffic_saved",
}


def print_tables(result: Result, is_full: bool) -> None:
    """Print the answer in `result` and its summary: all rows if `is_full`, and otherwise the main ones."""
    # Into a pipe, nothing is wrapped or cut.
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    _print_answer(console, result.headline, result.details)
    if result.basis:
        console.print(Text(result.basis, style="dim"))
    if result.kind == "sensitivity":
        for table in result.tables.values():
            console.print(_build_table(table[["metric", "setting", "tried", "winner", "change", "value"]]))
        return
    rows = result.summary if is_full else _select_main_rows(result, result.summary)
    console.print(_build_table(rows, labels=None if is_full else result.labels))
    if hidden_count := len(result.summary) - len(rows):
        console.print(Text(f"--format full adds {hidden_count:,} rows of other estimators and metrics.", style="dim"))
    if result.kind == "advise":
        plans = result.tables["plans"][["plan", "cost", "days", "requests"]]
        console.print(_build_table(plans.rename(columns={"requests": "value"}), "requests"))
    for label, text in result.source.items():
        console.print(_escape_text(f"{label}: {text}"))
    if result.parts:
        comparison, changes = describe_as_comparison(result), result.tables["against_baseline"]
        _print_answer(console, comparison.headline, comparison.details)
        console.print(_build_table(changes if is_full else _select_main_rows(result, changes), "change"))
    if result.since_last_run:
        _print_changes(console, result.since_last_run)
    elif not result.parts and console.is_terminal and len(rows) + 10 > console.height:  # It has scrolled out of sight.
        console.print(_escape_text(f"\n{result.headline}", "bold"))


def _select_main_rows(result: Result, rows: pd.DataFrame) -> pd.DataFrame:
    """Those of `rows`, which have the columns `subject` and `metric`, that the decision in `result` rests on."""
    point = result.points[0] if result.points else result.parts.get("current", result)
    if not result.points:
        rows = rows.iloc[pd.factorize(rows["subject"])[0].argsort(kind="stable")]
    if point.kind == "ope":  # Its subjects are the estimators.
        return rows[rows["subject"].eq(point.findings.lead_estimator)]
    return rows[
        rows["metric"].str.fullmatch(_MAIN_METRICS.get(point.kind, ".*")) | (rows["metric"] == point.primary_metric)
    ]


def _print_answer(console: Console, headline: str, details: list[str]) -> None:
    console.print(_escape_text(headline, "bold"))
    if details:
        console.print(_escape_text(" ".join(details)))


def _print_changes(console: Console, changes: RunChanges) -> None:
    _print_answer(console, f"{format_changes_title(changes)}: {changes.headline}", changes.details)
    if changes.table:
        table = Table(*map(str, changes.table[0]), box=box.SIMPLE_HEAD)
        for row in changes.table:
            table.add_row(*map(_escape_text, row.values()))
        console.print(table)


def _build_table(frame: pd.DataFrame, value_title: str = "value", labels: Labels | None = None) -> Table:
    """With `labels`, each value is shown in the format of its row's `metric`, and otherwise with six digits."""
    keys = [name for name in frame.columns if name not in Estimate._fields]
    table = Table(box=box.SIMPLE_HEAD)
    for name in keys:
        table.add_column(name, overflow="fold")
    table.add_column(value_title, justify="right", overflow="fold")
    table.add_column("95% interval" if "low" in frame else "", overflow="fold")
    for row in frame.reindex(columns=[*keys, *Estimate._fields]).itertuples(index=False):
        cells, numbers = row[: len(keys)], row[len(keys) :]
        name = cells[keys.index("metric")] if labels else ""
        metric = labels.get_format(name) if labels else None
        texts = [metric.format_value(each) if metric and metric.scale == 1 else _format_cell(each) for each in numbers]
        if _DIFFERENCE_PATTERN.fullmatch(name):
            texts = [texts[0].replace("%", " points"), *(text.removesuffix("%") for text in texts[1:])]
        interval = "" if math.isnan(numbers[1]) else " to ".join(texts[1:])
        table.add_row(*(Text(_format_cell(cell)) for cell in cells), Text(texts[0]), Text(interval, "dim"))
    return table


def _format_cell(value: Any) -> str:
    if not isinstance(value, float):
        return escape_control_characters(value)
    return "undefined" if math.isnan(value) else f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def _escape_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)
