"""The Result of a calibration: the fitted parameters and scenario, the tables of checks, and their diagnostics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from slatelab.engine.analyses.calibration.goodness_of_fit import BIN_COUNT, Checks, GroupCounts, find_confounded_types
from slatelab.engine.analyses.calibration.likelihood import INITIAL_PATIENCE
from slatelab.engine.analyses.calibration.parameters import (
    USER_PARAMETERS,
    ParameterEstimate,
    build_fitted_scenario,
    get_effects,
    list_harmful_types,
)
from slatelab.engine.analyses.calibration.retention import RETENTION_PARAMETERS
from slatelab.engine.analyses.calibration.session_log import SessionLog
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata, build_summary_frame
from slatelab.engine.stats.intervals import Estimate, compute_wilson_interval
from slatelab.scenarios.calibrate import CalibrateSettings
from slatelab.scenarios.calibrated import ITEM_PARAMETERS
from slatelab.scenarios.serialization import to_toml

USERS_SUBJECT, FIT_SUBJECT = "All users", "The fit"  # Released identifiers. The other subjects are the item types.
MIN_CONCLUSIVE_SESSIONS = 1000  # With fewer, the checks have little power.

_MIN_ROWS_PER_TYPE = 100
_MIN_UNCENSORED_SESSIONS = 20
_METRICS = (
    *ITEM_PARAMETERS,
    *USER_PARAMETERS,
    *RETENTION_PARAMETERS,
    "click_rate",
    "sessions",
    "good_fit",
    "separable",
)


@dataclass(frozen=True)
class CalibrationFindings:
    """What a calibration concluded, beyond its summary."""

    item_types: list[str]
    session_count: int
    max_steps: int
    initial_patience: float
    is_patience_fitted: bool
    is_poor_fit: bool
    confounded_types: list[str]  # Those whose serving never varied between sessions.
    evaluate_settings: dict[str, Any] | None = None  # After a poor fit: the values that estimate a demotion directly.

    @property
    def is_identified(self) -> bool:
        """Whether the effect of any item type can be separated from that of the step."""
        return len(self.confounded_types) < len(self.item_types)


def summarize_calibration(
    settings: CalibrateSettings,
    log: SessionLog,
    parameters: list[ParameterEstimate],
    checks: Checks,
    holdout_checks: Checks,
    has_patience_evidence: bool,
    chosen_types: list[str],
    build_evaluate_settings: Callable[[list[str]], dict[str, Any]],
) -> Result[CalibrationFindings]:
    """Build the Result. Only a good fit has a scenario file. If the effects are not identified, its parameters are NaN.

    Args:
        settings: The user's settings.
        log: The sessions that were fitted.
        parameters: The fitted and assumed parameters, starting with those of θ.
        checks: Of the final fit, on all sessions. They decide whether the fit is poor.
        holdout_checks: Of the training fit, on the held-out sessions. The charts show these.
        has_patience_evidence: Whether the fit rejects constant rates of clicking and leaving.
        chosen_types: Those that the user wants to demote. If empty, the fit chooses.
        build_evaluate_settings: From the types to demote to `CalibrationFindings.evaluate_settings`.
    """
    counts, item_types = log.counts, log.item_types
    findings = CalibrationFindings(
        item_types,
        counts.session_count,
        counts.max_steps,
        initial_patience=parameters[INITIAL_PATIENCE].estimate.value,
        is_patience_fitted=parameters[INITIAL_PATIENCE].is_fitted,
        is_poor_fit=not has_patience_evidence or any(check.compute_severity() > 1 for check in checks.values()),
        confounded_types=find_confounded_types(counts.rows, item_types),
    )
    impressions, clicks = (
        dict(zip(item_types, column.reshape(-1, BIN_COUNT).sum(axis=1), strict=True))
        for column in checks["clicks", "item_type"].counts[:2]
    )
    rows: list[tuple[str, str, Estimate]] = [
        (record.item or USERS_SUBJECT, record.name, estimate if findings.is_identified else Estimate(np.nan))
        for record, estimate, is_fitted in sorted(parameters, key=lambda parameter: not parameter.record.item)
        if is_fitted
    ]
    rows += [(name, "click_rate", compute_wilson_interval(clicks[name] / n, n)) for name, n in impressions.items() if n]
    verdict = {
        "sessions": counts.session_count,
        "good_fit": not findings.is_poor_fit,
        "separable": findings.is_identified,
    }
    rows += [(FIT_SUBJECT, name, Estimate(value)) for name, value in verdict.items()]

    files, diagnostics = {}, [Diagnostic("calibration.not_identified", "untrusted")]
    if findings.is_identified:
        diagnostics = [
            *_diagnose_fit(findings, checks, has_patience_evidence),
            *_diagnose_data(findings, checks, impressions),
        ]
        effects = get_effects(parameters)
        demoted = chosen_types or list_harmful_types(effects)
        if findings.is_poor_fit:
            values = build_evaluate_settings(chosen_types or [min(effects, key=lambda name: effects[name].value)])
            findings = replace(findings, evaluate_settings=values)
            diagnostics.append(create_note("calibration.direct_estimate", values=values))
        else:
            is_length_fitted = settings.max_steps is None
            scenario = build_fitted_scenario(parameters, impressions, counts.max_steps, is_length_fitted, demoted)
            files = {"scenario.toml": to_toml(scenario)}
    return Result(
        "calibrate",
        settings,
        build_summary_frame(rows),
        tables=_build_tables(checks, holdout_checks, item_types),
        findings=findings,
        diagnostics=[*log.diagnostics, *diagnostics],
        metadata=ResultMetadata(dict.fromkeys(_METRICS, MetricSpec(direction=0))),
        primary_metric="effect",
        files=files,
    )


def _diagnose_fit(findings: CalibrationFindings, checks: Checks, has_patience_evidence: bool) -> Iterator[Diagnostic]:
    severities = {key: check.compute_severity() for key, check in checks.items()}
    outcome, grouping = worst_key = max(severities, key=severities.__getitem__)
    if severities[worst_key] > 0:
        group_index, observed, fitted = checks[worst_key].find_worst_group()
        parameters: dict[str, object] = {"outcome": outcome, "grouping": grouping, "group_index": group_index}
        parameters |= {"item_types": findings.item_types, "observed": observed, "fitted": fitted}
        if severities[worst_key] > 1:
            yield Diagnostic("calibration.poor_fit", "untrusted", parameters)
        else:
            yield Diagnostic("calibration.inexact_fit", "warning", parameters)
    history_severities = [severity for (_, grouping), severity in severities.items() if grouping == "history"]
    if not (history_severities or findings.is_poor_fit):
        yield create_warning("calibration.history_unchecked")
    if any(severity > 1 for severity in history_severities):
        yield Diagnostic("calibration.history_dependence", "untrusted")
    if not has_patience_evidence:
        yield Diagnostic("calibration.no_patience_evidence", "untrusted")


def _diagnose_data(
    findings: CalibrationFindings, checks: Checks, impressions: dict[str, float]
) -> Iterator[Diagnostic]:
    if findings.confounded_types:
        yield create_warning("calibration.confounded_types", item_types=findings.confounded_types)
    if rare_types := [name for name, row_count in impressions.items() if row_count < _MIN_ROWS_PER_TYPE]:
        yield create_warning("calibration.rare_types", item_types=rare_types, min_rows=_MIN_ROWS_PER_TYPE)
    if checks["leaving", "step"].counts.observed.sum() < _MIN_UNCENSORED_SESSIONS:
        yield create_warning("calibration.mostly_censored", max_steps=findings.max_steps)
    if findings.session_count < MIN_CONCLUSIVE_SESSIONS:
        yield create_warning("calibration.few_sessions", session_count=findings.session_count)


def _build_tables(checks: Checks, holdout_checks: Checks, item_types: list[str]) -> dict[str, pd.DataFrame]:
    holdout = {key: check.counts for key, check in holdout_checks.items()}
    check_rows = [
        (*key, check.compute_misfit(), check.tolerance, check.compute_severity() > 1, *check.find_worst_group())
        for key, check in checks.items()
    ]
    check_columns = ["outcome", "grouping", "misfit", "tolerated", "fails", "group_index", "observed", "fitted"]
    tables = {
        "survival": _tabulate_survival(holdout["clicks", "step"], holdout["leaving", "step"]),
        "clicks": _tabulate_rates(holdout["clicks", "step"], step=np.arange(holdout["clicks", "step"].rows.size) + 1),
        "clicks_by_type": _tabulate_rates(holdout["clicks", "item_type"], subject=np.repeat(item_types, BIN_COUNT)),
        "checks": pd.DataFrame(check_rows, columns=check_columns),
    }
    (outcome, grouping), worst = max(checks.items(), key=lambda entry: entry[1].compute_severity())
    if worst.compute_severity() > 1:
        indices = np.arange(worst.counts.rows.size)
        tables["worst_check"] = _tabulate_rates(worst.counts, outcome=outcome, grouping=grouping, group_index=indices)
    if returning := holdout.get(("returning", "end_patience")):
        tables["returning"] = _tabulate_rates(returning, patience=(np.arange(BIN_COUNT) + 0.5) / BIN_COUNT)
    return tables


def _tabulate_rates(counts: GroupCounts, **key_columns: object) -> pd.DataFrame:
    """For each nonempty group: its `key_columns`, the fitted rate, and the observed rate with its interval."""
    frame = pd.DataFrame(key_columns | {"rows": counts.rows}).query("rows > 0")
    rows, events = frame["rows"].to_numpy(), counts.observed[frame.index]
    intervals = [compute_wilson_interval(count / n, n) for count, n in zip(events, rows, strict=True)]
    frame = frame.assign(fitted=counts.expected[frame.index] / rows).reset_index(drop=True)
    return frame.join(pd.DataFrame(intervals, columns=["observed", "low", "high"], dtype=float))


def _tabulate_survival(clicks: GroupCounts, leaving: GroupCounts) -> pd.DataFrame:
    """The share of sessions that reach each step, against the product of the fitted probabilities of staying."""
    session_count = clicks.rows[0]
    stay_probability = 1 - leaving.expected / np.maximum(leaving.rows, 1)
    fitted = np.concatenate([[1], np.cumprod(stay_probability)[:-1]])
    trials = np.where(clicks.rows > 0, session_count, 0)
    counts = GroupCounts(trials, clicks.rows, session_count * fitted, clicks.variance)
    return _tabulate_rates(counts, step=np.arange(fitted.size) + 1)
