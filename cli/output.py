"""What commands print and write: progress, results, sample logs and output files."""

import json
import math
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
import rich.progress
from rich.console import Console

from slatelab.cli.output_directory import replace_outputs, write_atomically
from slatelab.cli.tables import print_tables
from slatelab.cli.terminal import print_message
from slatelab.dashboard.export import collect_result_files, sanitize_file_name, to_csv
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.core.result import Result
from slatelab.engine.core.run_record import RunChanges
from slatelab.engine.data.discovery import expand_path
from slatelab.engine.runtime.executor import Progress
from slatelab.scenarios import Scenario, to_link
from slatelab.scenarios.serialization import to_document

_TERMINAL_PREVIEW_ROWS = 10


def print_result(result: Result, output_format: str) -> None:
    """Print `result` as a "table" of its main rows, a "full" table, "json" or "csv".

    Warnings and notes go to standard error unless they are in the JSON.
    """
    if output_format == "json":
        print(json.dumps(_to_json_document(result), indent=2, allow_nan=False))
        return
    if output_format == "csv":
        sys.stdout.write(to_csv(result.summary))
    else:
        print_tables(result, is_full=output_format == "full")
    for message, severity in result.classify_warnings().items():
        print_message(f"{'Note' if severity == 'info' else 'Warning'}: {message}")


def write_outputs(
    result: Result, directory: Path, note: str, inputs: list[str | Path], policy_files: Sequence[Path]
) -> None:
    """Write the tables, the scenario and the report to `directory`, replacing none of `inputs` or `policy_files`."""
    from slatelab.dashboard.report import render_report  # Altair takes a second to load.

    scenario = result.scenario
    files = {f"{name}.csv": to_csv(table) for name, table in result.tables.items()} | collect_result_files(result)
    # A link holds no policy file, so it would open another result.
    link = to_link(scenario) if isinstance(scenario, Scenario) and not policy_files else ""
    options = "".join(f" --policy {shlex.quote(path.name)}" for path in policy_files)
    instructions = options and f"A link cannot hold a saved policy. To repeat this: slatelab run scenario.toml{options}"
    files["report.html"] = render_report(result, link, note, instructions=instructions)
    input_paths = [path for pattern in (*inputs, *policy_files) for path in expand_path(pattern)]
    edited = replace_outputs(directory, {sanitize_file_name(name): text for name, text in files.items()}, input_paths)
    print_message(f"Wrote the tables and report.html to {directory}")
    if edited:
        print_message(f"Kept from an earlier run, because you edited them: {', '.join(edited)}")


def write_fitted_scenario(text: str, log: Path) -> None:
    """Write `text` to an unused file name in the working directory, derived from that of `log`."""
    stem = sanitize_file_name(log.name.partition(".")[0])
    names = (Path(f"{stem}-fitted{'' if number == 1 else f'-{number}'}.toml") for number in count(1))
    path = next(name for name in names if not name.exists())
    write_atomically(Path(), {path.name: text.encode()})
    print_message(f"Wrote the fitted scenario. Run it with: slatelab run {path}")


def _to_json_document(result: Result) -> dict[str, Any]:
    scenario = result.scenario
    document = {
        "scenario": to_document(scenario) if isinstance(scenario, Scenario) else scenario.model_dump(mode="json"),
        "summary": _to_json_rows(result.summary),
        "warnings": result.warnings,
        "headline": result.headline,
        "details": result.details,
        "partial": result.partial,
    }
    if isinstance(scenario, Scenario):
        document |= {"runs": result.runs, "link": to_link(scenario)}
    else:
        document["source"] = result.source
        document["since_last_run"] = result.since_last_run and _to_json_changes(result.since_last_run)
    what_ifs = [name for name in result.tables if name.startswith(("break_even", "against_baseline", "sensitivity"))]
    what_ifs += ["plans"] * (result.kind == "advise")
    return document | {name: _to_json_rows(result.tables[name]) for name in what_ifs}


def _to_json_changes(changes: RunChanges) -> dict[str, Any]:
    rows = [
        {"subject": each.subject, "metric": each.metric, "previous": each.previous.value, "current": each.current.value}
        | each.difference._asdict()
        | {"significant": each.is_significant}
        for each in changes.estimates
    ]
    return {
        "previous_date": changes.previous_date.isoformat(),
        "headline": changes.headline,
        "details": changes.details,
        "changes": _to_json_rows(pd.DataFrame(rows, dtype=object)),
    }


def _to_json_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    def to_json_value(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return [{str(name): to_json_value(value) for name, value in row.items()} for row in frame.to_dict("records")]


def run_with_progress(job: Callable[[Callable[[Progress], None]], Result]) -> Result:
    """Run `job(on_progress)` with a progress bar. After Ctrl-C, return its partial Result if it has one."""
    console = Console(stderr=True)
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    latest = Progress(0, "Starting")
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(latest.message, total=1)

        def update_progress(progress: Progress) -> None:
            nonlocal latest
            if not progress.is_waiting and (progress.partial or not latest.partial):
                latest = progress
            bar.update(task, completed=progress.done, description=progress.message)

        try:
            return job(update_progress)
        except KeyboardInterrupt:
            if latest.partial is None:
                raise
    result: Result = latest.partial()
    stopped = f"stopped after {latest.message}"
    warnings = [f"This result is partial: it was {stopped}.", *result.warnings]
    return replace(result, headline=f"Partial result, {stopped}. {result.headline}", warnings=warnings, partial=True)


def print_sample(command: str, name: str) -> None:
    """Print the sample log `name` of `command` as CSV, and how to use it on standard error."""
    analysis = get_analysis(command)
    frame, settings = analysis.generate_sample(name)
    names = [sanitize_file_name(sample_name.lower()) for sample_name in analysis.samples]
    if sys.stdout.isatty():
        sys.stdout.write(to_csv(frame.head(_TERMINAL_PREVIEW_ROWS)))
        print_message(f"…of {len(frame):,} rows. To save them all, add: > log.csv")
    else:
        sys.stdout.write(to_csv(frame))
    log = "--log log.csv" if command == "advise" else "log.csv"
    print_message(f"Try: {' '.join(['slatelab', command, log, *_format_options(settings)])}")
    print_message(f"The samples for {command}: {', '.join(names)}")


def _format_options(settings: Mapping[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        if key == "target":
            yield from (f"--target {column}" for column in value)
        elif key == "columns":
            yield from (f"--column {role}={name}" for role, name in value.items())
        else:
            yield f"--budget {value}" if key == "budget" else f"--set {key}={value}"
