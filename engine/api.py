"""The public Python functions.

Those that take `workers` run on that many Ray workers, or in this process with 0. By default they use every core, and
do not start Ray for a job that would finish sooner without it. `ray_address` (or RAY_ADDRESS) names a cluster. The
numbers do not depend on where they are computed. `progress` is called with each `Progress` of the job.

Each function imports its own study when it is called, so that none waits for the libraries of the others.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from slatelab.engine.core.result import Result
from slatelab.engine.reporting.reporter import compute_and_describe, describe_result
from slatelab.engine.runtime.executor import ExecutionContext, Progress
from slatelab.engine.runtime.placement import open_context, select_pool
from slatelab.engine.whatif.sensitivity import DEFAULT_SWING, estimate_sensitivity_seconds, run_sensitivity
from slatelab.engine.whatif.sweep import combine_points, run_what_ifs
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.ope import OpeScenario
from slatelab.scenarios.sweeps import build_sweep_points

if TYPE_CHECKING:
    from slatelab.engine.data import Source
    from slatelab.engine.policies.off_policy.linear import LinearPolicy
    from slatelab.engine.policies.off_policy.scorer import ItemScorer


type ProgressCallback = Callable[[Progress], None] | None


def run(
    scenario: Scenario,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    progress: ProgressCallback = None,
    **attachments: Any,
) -> Result:
    """Simulate a scenario, with its sweep and baseline if it has them.

    `policies={name: function or saved policy}` and `controllers={name: controller}` add the user's own.
    """
    with open_context(
        select_pool(workers, ray_address, _require_scenario(scenario).total_seconds), progress
    ) as context:
        return compute_and_describe(partial(run_what_ifs, scenario, attachments=attachments), context)


def sensitivity(
    scenario: Scenario,
    swing: float = DEFAULT_SWING,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    progress: ProgressCallback = None,
    **attachments: Any,
) -> Result:
    """Lower and raise each assumption by the share `swing`, and see what that does to the winner."""
    if not 0 < swing <= 1:
        raise InputError(f"'swing' is {swing}: it should be above 0 and at most 1.")
    seconds = estimate_sensitivity_seconds(_require_scenario(scenario), swing)
    with open_context(select_pool(workers, ray_address, seconds), progress) as context:
        return compute_and_describe(partial(run_sensitivity, scenario, attachments=attachments, swing=swing), context)


def advise(scenario: Scenario | None = None, *, log: Source | None = None, **settings: Any) -> Result:
    """How much to explore, and how much to log, to detect an `uplift`: for an `ope` scenario, or from a `log`."""
    from slatelab.engine.studies.ope import adviser

    if log is not None and scenario is None:
        return analyze_log("advise", log, **settings)
    if not isinstance(scenario, OpeScenario) or log is not None or settings:
        raise InputError(
            "Advice is for a scenario of the off-policy study, such as load('ope'), or for a log: advise(log=PATH)."
        )
    return describe_result(adviser.advise(scenario, ExecutionContext()))


def evaluate(log: Source, **settings: Any) -> Result:
    """Estimate from a log (a path, a glob, a frame or a stream) how policies that never ran would have done."""
    return analyze_log("evaluate", log, **settings)


def replay(log: Source, **settings: Any) -> Result:
    """Run the pacing controllers over a log of auctions, with a `budget` in the units of its prices.

    `controllers` is a list of names, or `{name: controller}` to add the user's own.
    """
    attachments = (
        {"controllers": settings.pop("controllers")} if isinstance(settings.get("controllers"), Mapping) else {}
    )
    return analyze_log("replay", log, attachments, **settings)


def calibrate(log: Source, **settings: Any) -> Result:
    """Fit the session model to a log. After a good fit, `result.files["scenario.toml"]` is the fitted scenario."""
    return analyze_log("calibrate", log, **settings)


def screen(log: Source, **settings: Any) -> Result:
    """Train candidate policies on a log, shortlist them and plan their A/B test."""
    return analyze_log("screen", log, **settings)


def experiment(log: Source, **settings: Any) -> Result:
    """Read out an A/B test from its log, of one row per user or per event.

    `prediction` is the Result or the output directory of the `evaluate` or `screen` that proposed its arms.
    """
    return analyze_log("experiment", log, **settings)


def load_policy(saved: str | os.PathLike[str]) -> LinearPolicy | ItemScorer:
    """A policy or scorer that `screen` shortlisted, from its file's path or its text."""
    from slatelab.engine.policies.off_policy.scorer import load_trained_policy

    return load_trained_policy(saved)


def sample(analysis: str, name: str = "") -> pd.DataFrame:
    """A generated log to try an analysis such as "evaluate" on; without a name, its first."""
    from slatelab.engine.analyses.protocol import get_analysis

    return get_analysis(analysis).generate_sample(name)[0]


def analyze_log(
    name: str,
    log: Source,
    attachments: Mapping[str, Any] = {},
    /,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    progress: ProgressCallback = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    settings: str | os.PathLike[str] | None = None,
    previous: Result | None = None,
    sql: str | None = None,
    table: Mapping[str, Source] | None = None,
    tables: Mapping[str, Source] | None = None,
    **values: Any,
) -> Result:
    """Run a registered analysis on a log.

    Args:
        name: "evaluate", "replay", "calibrate", "screen", "experiment" or "advise".
        log: A path, a glob, a list of paths, a data frame or an Arrow stream.
        attachments: Inputs that are not settings, such as a user's controllers.
        sweep: The values to try, by setting.
        settings: The path of a `settings.json` that `--out` or the page wrote. `values` and `sweep` override it.
            With a `run-record.json` beside it, `Result.since_last_run` says what changed since that run.
        previous: An earlier Result of this analysis, to compare with instead.
        sql: A DuckDB query whose result is analyzed. It reads `log` as the table "log".
        table: The query's other tables, by name. Each can be anything that `log` can.
        tables: Another spelling of `table`.
        values: The analysis's settings, and `columns={role: column}`.
    """
    from slatelab.engine.analyses.protocol import get_analysis
    from slatelab.engine.core.run_record import read_adjacent_record
    from slatelab.engine.data import Log, open_table
    from slatelab.engine.data.sources import apply_query
    from slatelab.engine.reporting.run_changes import add_changes, create_run_record
    from slatelab.scenarios.settings_file import read_settings_file

    analysis = get_analysis(name)
    if values.get("columns") is None:
        values.pop("columns", None)
    if name == "experiment":
        from slatelab.engine.analyses.experiments.predictions import resolve_prediction

        values = resolve_prediction(values)
    elif "policies" in analysis.settings.model_fields:
        from slatelab.engine.policies.off_policy.files import resolve_policy_files

        values = resolve_policy_files(values)
    if previous is not None and not (isinstance(previous, Result) and type(previous.scenario) is analysis.settings):
        raise InputError(f"'previous' must be the Result of an earlier call of {name}().")
    record = create_run_record(previous) if previous else None
    if settings is not None:
        values, sweep = read_settings_file(settings, name).apply_overrides(values, sweep)
        record = record or read_adjacent_record(settings)
    points = build_sweep_points(analysis.settings, values, sweep) if sweep else [analysis.settings.create(values)]
    results = []
    with open_table(apply_query(log, sql, table, tables), points[0]) as (log_name, log_table):
        for point in points:
            pool = select_pool(workers, ray_address, len(points) * log_table.row_count * analysis.seconds_per_row)
            with open_context(pool, progress) as context:
                results.append(analysis.run(Log(log_table, log_name), point, context, **attachments))
    result = combine_points(points[0], list(sweep), points, results) if sweep else results[0]
    return add_changes(describe_result(result), record)


def _require_scenario(scenario: Scenario) -> Scenario:
    if not isinstance(scenario, Scenario):
        raise InputError(f"Expected a scenario and got a {type(scenario).__name__}. Make one with load().")
    return scenario
