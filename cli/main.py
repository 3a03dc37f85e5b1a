"""The commands and their options. The engine is imported inside each, so that `--help` is instant."""

import sys
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

if TYPE_CHECKING:
    from slatelab.engine.core.result import Result

EXIT_BAD_INPUT, EXIT_INTERRUPTED = 2, 130

app = Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


class OutputFormat(StrEnum):
    TABLE = "table"
    FULL = "full"
    JSON = "json"
    CSV = "csv"


def _create_target_option(is_hidden: bool = False) -> Any:
    return Option(
        metavar="COLUMN", help="A candidate: its column, a policy file from screen, or 'uniform'.", hidden=is_hidden
    )


def _create_repeated_option(name: str, metavar: str, help: str) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=False)


LogArgument = Annotated[
    list[str], Argument(help="A CSV, TSV, Parquet, JSON Lines or xlsx file; or a directory, a glob or several parts.")
]
ColumnOption = Annotated[
    list[str] | None,
    _create_repeated_option(
        "--column", "ROLE=NAME", "The column that plays a role. Without a header, its index from 1."
    ),
]
TableOption = Annotated[list[str] | None, _create_repeated_option("--table", "NAME=PATH", "Another table for --sql.")]
SqlOption = Annotated[
    str | None, Option(metavar="QUERY", help="Analyze the result of this DuckDB query. LOG is the table 'log'.")
]
SettingsOption = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="Repeat the run of this settings.json, and say what changed. Other options override it."
    ),
]
SetOption = Annotated[
    list[str] | None, _create_repeated_option("--set", "KEY=VALUE", "Change a setting; see 'slatelab settings'.")
]
SweepOption = Annotated[
    list[str] | None, _create_repeated_option("--sweep", "KEY=A,B,C", "Run once per value; twice for a grid.")
]
FormatOption = Annotated[
    OutputFormat, Option("--format", help="table has the main rows; the others have every estimator and metric.")
]
OutOption = Annotated[
    Path | None, Option(metavar="DIR", help="Also write the tables, the scenario and an HTML report.")
]
NoteOption = Annotated[str, Option(metavar="TEXT", help="Your own note, for the report.", show_default=False)]
WorkersOption = Annotated[
    int | None, Option(metavar="N", help="Ray workers; 0 runs in this process. Default: every core.")
]
RayAddressOption = Annotated[
    str | None, Option(metavar="A", help="An existing Ray cluster: auto, host:port or ray://host:port.")
]


@app.callback(invoke_without_command=True)
def start_dashboard(
    context: Context,
    host: Annotated[str, Option(help="Where to listen. Beyond this computer, visitors must sign in.")] = "127.0.0.1",
    port: Annotated[int | None, Option(min=1, max=65535, metavar="N", help="Default: 8501, or the next free.")] = None,
    public_url: Annotated[str | None, Option(metavar="URL", help="The address behind a reverse proxy.")] = None,
    workers: WorkersOption = None,
    ray_address: RayAddressOption = None,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """A what-if lab for recommenders and ad systems. Without a command, it opens the dashboard."""
    if version:
        from importlib import metadata

        print(f"slatelab {metadata.version('slatelab')}")
        raise Exit
    if context.invoked_subcommand is None:
        from slatelab.cli.precompile import compile_in_background

        with compile_in_background():
            from slatelab.dashboard.server import run_server

            run_server(host, port, public_url, workers, ray_address)
    else:  # Given before the command, these still hold for it.
        context.default_map = {context.invoked_subcommand: {"workers": workers, "ray_address": ray_address}}


@app.command("run")
def run_scenario(
    scenario: Annotated[str, Argument(help="A preset's name, a TOML file or a shared link (in quotes).")],
    assignments: SetOption = None,
    sweep: SweepOption = None,
    sensitivity: Annotated[bool, Option("--sensitivity", help="Vary each assumption by a quarter.")] = False,
    policy: Annotated[
        list[Path] | None, _create_repeated_option("--policy", "FILE", "A saved policy to compare too.")
    ] = None,
    output_format: FormatOption = OutputFormat.TABLE,
    out: OutOption = None,
    note: NoteOption = "",
    workers: WorkersOption = None,
    ray_address: RayAddressOption = None,
) -> None:
    """Simulate a scenario."""
    from slatelab import engine
    from slatelab.cli.arguments import parse_settings
    from slatelab.scenarios import load

    loaded_scenario = load(scenario, **parse_settings(assignments, sweep))
    attachments: dict[str, Any] = {"policies": {path.stem: path for path in policy}} if policy else {}
    run_study: Callable[..., Result] = engine.sensitivity if sensitivity else engine.run
    job = partial(run_study, loaded_scenario, workers=workers, ray_address=ray_address, **attachments)
    _run_and_output(job, output_format, out, note, [scenario], policy or ())


@app.command("advise")
def print_advice(
    scenario: Annotated[str | None, Argument(help="A scenario of the off-policy study. Default: ope.")] = None,
    log: Annotated[
        list[str] | None, _create_repeated_option("--log", "LOG", "Plan for your own log, in place of a scenario.")
    ] = None,
    column: ColumnOption = None,
    target: Annotated[list[str] | None, _create_target_option()] = None,
    table: TableOption = None,
    sql: SqlOption = None,
    settings: SettingsOption = None,
    assignments: SetOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
    out: OutOption = None,
    note: NoteOption = "",
    workers: WorkersOption = None,
    ray_address: RayAddressOption = None,
) -> None:
    """Say how to explore, and how much to log, to detect an uplift."""
    from slatelab import engine
    from slatelab.cli.arguments import build_log_job, parse_settings
    from slatelab.scenarios import load
    from slatelab.scenarios.errors import InputError

    if log and scenario:
        raise InputError("Give a scenario or --log, and not both.")
    if log:
        job = build_log_job("advise", log, column, target, table, sql, settings, assignments)
        _run_and_output(
            partial(job.run, workers=workers, ray_address=ray_address), output_format, out, note, job.inputs
        )
    elif column or target or table or sql or settings:
        raise InputError("--column, --target, --table, --sql and --settings describe a log: give it with --log.")
    else:
        loaded_scenario = load(scenario or "ope", **parse_settings(assignments, None))
        _run_and_output(lambda progress: engine.advise(loaded_scenario), output_format, out, note, [scenario or "ope"])


def _add_log_command(name: str, help: str) -> None:
    """The commands for a user's log share their options; `--target` and `--budget` are shorthands for settings."""

    @app.command(name, help=help)
    def run_analysis(
        log: LogArgument,
        column: ColumnOption = None,
        target: Annotated[list[str] | None, _create_target_option(name not in ("evaluate", "screen"))] = None,
        budget: Annotated[
            str | None, Option(metavar="B", help="In the units of the log's prices.", hidden=name != "replay")
        ] = None,
        table: TableOption = None,
        sql: SqlOption = None,
        settings: SettingsOption = None,
        assignments: SetOption = None,
        sweep: SweepOption = None,
        output_format: FormatOption = OutputFormat.TABLE,
        out: OutOption = None,
        note: NoteOption = "",
        workers: WorkersOption = None,
        ray_address: RayAddressOption = None,
    ) -> None:
        from slatelab.cli.arguments import build_log_job

        job = build_log_job(name, log, column, target, table, sql, settings, assignments, sweep, budget)
        _run_and_output(
            partial(job.run, workers=workers, ray_address=ray_address), output_format, out, note, job.inputs
        )


_add_log_command("evaluate", "Estimate from your log how policies that never ran would have done.")
_add_log_command("replay", "Run the pacing controllers over your log of auctions, on a --budget.")
_add_log_command("calibrate", "Fit the session model to your log, and write it as a scenario.")
_add_log_command("screen", "Train candidates on your log, shortlist them and plan their A/B test.")
_add_log_command("experiment", "Read out an A/B test: ship, do not ship, or keep running.")


@app.command("saved")
def manage_saved_analyses(
    delete: Annotated[str | None, Option(metavar="ID", help="Delete this one, with its rows.")] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask before deleting.")] = False,
) -> None:
    """List the analyses and logs that the dashboard has saved here, unlisted ones too."""
    from slatelab.cli import saved

    if delete is None:
        saved.print_entries()
    else:
        saved.delete_entry(delete, yes)


@app.command("presets")
def print_presets() -> None:
    """List the ready-made scenarios."""
    from slatelab.scenarios import list_presets

    for name, preset in list_presets().items():
        print(f"{name:24}{preset.question}".rstrip())


@app.command("settings")
def print_settings(name: Annotated[str, Argument(help="A scenario, or one of the commands that read a log.")]) -> None:
    """List what --set can change."""
    from slatelab.scenarios.reference import format_settings_listing

    print(format_settings_listing(name))


@app.command("sample")
def print_sample_log(
    command: Annotated[str, Argument(help="evaluate, replay, calibrate, screen, experiment or advise.")],
    name: Annotated[str, Argument(help="Default: that command's first sample.", show_default=False)] = "",
) -> None:
    """Print a generated log as CSV, to try a command on or to see what to log."""
    from slatelab.cli.output import print_sample

    print_sample(command, name)


def _run_and_output(
    job: Callable[..., Result],
    output_format: OutputFormat,
    output_directory: Path | None,
    note: str,
    inputs: list[str | Path],
    policy_files: Sequence[Path] = (),
) -> None:
    from slatelab.cli import output
    from slatelab.cli.output import run_with_progress
    from slatelab.cli.output_directory import create_output_directory

    if output_directory:
        create_output_directory(output_directory)
    result = run_with_progress(lambda progress: job(progress=progress))
    output.print_result(result, output_format)
    if output_directory:
        output.write_outputs(result, output_directory, note, inputs, policy_files)
    elif "scenario.toml" in result.files:
        output.write_fitted_scenario(result.files["scenario.toml"], Path(inputs[0]))
    if result.partial:
        raise Exit(EXIT_INTERRUPTED)


def main() -> None:
    """Run the command line. Bad input or an unusable cluster exits with one message."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # Whatever the locale, as for files.
    try:
        app(prog_name="slatelab")
    except Exception as error:
        from slatelab.cli.terminal import print_message
        from slatelab.engine.runtime.executor import ClusterError
        from slatelab.scenarios.errors import InputError

        if not isinstance(error, InputError | ClusterError):
            raise
        print_message(f"Error: {error}")
        sys.exit(EXIT_BAD_INPUT)
