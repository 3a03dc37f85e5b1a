"""The calibration analysis: fit the session model to a log, check the fit, and write it as a scenario."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.calibration.days import UserDays
from slatelab.engine.analyses.calibration.direct_estimate import build_evaluate_settings
from slatelab.engine.analyses.calibration.fit import SessionFit, estimate_fit_covariance, fit_sessions
from slatelab.engine.analyses.calibration.goodness_of_fit import (
    Checks,
    build_retention_checks,
    build_session_checks,
    classify_histories,
    contrast_histories,
    rejects_constant_rates,
)
from slatelab.engine.analyses.calibration.likelihood import predict_outcomes
from slatelab.engine.analyses.calibration.parameters import (
    get_effects,
    list_retention_parameters,
    list_session_parameters,
)
from slatelab.engine.analyses.calibration.progress import StageProgress
from slatelab.engine.analyses.calibration.retention import MIN_USER_DAYS, RetentionFit, count_returns, fit_retention
from slatelab.engine.analyses.calibration.roles import ROLES, infer_roles
from slatelab.engine.analyses.calibration.session_log import SessionLog, SessionPartition, open_sessions
from slatelab.engine.analyses.calibration.sessions import Sessions
from slatelab.engine.analyses.calibration.summary import summarize_calibration
from slatelab.engine.analyses.protocol import Analysis
from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.core.diagnostics import Diagnostic, create_warning
from slatelab.engine.core.result import Result
from slatelab.engine.data import Log
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.partitions import Fragment, Partition, PartitionStore, select_rows
from slatelab.engine.datasets.sessions import SAMPLES
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import merge_accumulators
from slatelab.scenarios.calibrate import CalibrateSettings
from slatelab.scenarios.errors import InputError, format_unknown_name

_CHECK_LABEL = "Testing the fit"


class _FitChecks(NamedTuple):
    final: Checks  # Of the final fit, on all sessions.
    holdout: Checks  # Of the training fit, on the held-out sessions.


def _analyze_log(log: Log, settings: CalibrateSettings, context: ExecutionContext) -> Result:
    progress = StageProgress(context)
    log.use_context(progress.context)
    with open_sessions(log, settings) as sessions, PartitionStore(log, splits_short_log=False) as days:
        chosen_types = _match_types(settings.demote, sessions.item_types)
        training_fit, fit = fit_sessions(sessions, settings.holdout, settings.patience, progress)
        progress.start_stage(0.8)
        parameters = list_session_parameters(fit, estimate_fit_covariance(fit, sessions), sessions.item_types)
        effects = np.array([effect.value for effect in get_effects(parameters).values()])
        checks, holdout_checks = _check_session_fits(sessions, fit, training_fit, settings.holdout, effects, days)
        progress.start_stage(0.95)
        if sessions.calendar and (warning := _diagnose_retention_data(days)):
            sessions = replace(sessions, diagnostics=[*sessions.diagnostics, warning])
        elif sessions.calendar:
            retention_fit = fit_retention(days, includes_holdout=True)
            parameters += list_retention_parameters(retention_fit, parameters)
            retention_checks = _check_retention_fits(days, retention_fit, fit_retention(days, includes_holdout=False))
            checks, holdout_checks = checks | retention_checks.final, holdout_checks | retention_checks.holdout
    has_patience_evidence = rejects_constant_rates(sessions.counts, fit.log_likelihood.value)
    checks = contrast_histories(checks)
    return summarize_calibration(
        settings,
        sessions,
        parameters,
        checks,
        holdout_checks,
        has_patience_evidence,
        chosen_types,
        partial(build_evaluate_settings, log, settings),
    )


def _match_types(names: Sequence[str], item_types: list[str]) -> list[str]:
    """`names` as `item_types` spells them. An unknown name raises InputError."""
    indices = find_label_indices(names, item_types).tolist()
    if -1 in indices:
        raise InputError(format_unknown_name("item type", names[indices.index(-1)], item_types))
    return [item_types[index] for index in dict.fromkeys(indices)]


def _check_session_fits(
    log: SessionLog, fit: SessionFit, training_fit: SessionFit, holdout: float, effects: Floats, days: PartitionStore
) -> _FitChecks:
    """The checks of both fits. If `log` has a calendar, the same pass stores its user-days in `days`."""
    counts, calendar, writer, type_count = log.counts, log.calendar, days.writer, len(log.item_types)

    def check_partition(partition: SessionPartition) -> tuple[_FitChecks, list[Fragment]]:
        sessions, ranks, start_times = partition
        # Sessions are held out individually, not by user: a log with few users could otherwise leave none to train on.
        is_holdout = ranks >= 1 - holdout
        history = (
            None if start_times is None else classify_histories(sessions, start_times, effects, counts.impressions)
        )
        checks, patience = _check_fit(fit, sessions, type_count, history)
        holdout_patience = np.zeros(sessions.session_count)
        holdout_checks, holdout_patience[is_holdout] = _check_fit(
            training_fit, sessions.select_sessions(is_holdout), type_count
        )
        if calendar is None or start_times is None or history is None:
            return _FitChecks(checks, holdout_checks), []
        user_days = UserDays.from_sessions(sessions.user, start_times, calendar)
        columns: Partition = {"patience": patience, "holdout_patience": holdout_patience}
        columns = select_rows(columns | {"is_holdout": is_holdout, "history": history}, user_days.last_session)
        columns.update(user_days._asdict().items())
        return _FitChecks(checks, holdout_checks), writer.split_rows(columns, user_days.user)

    total = None
    for checks, fragments in log.map_partitions(check_partition, _CHECK_LABEL):
        days.add_fragments(fragments)
        total = merge_accumulators(total, checks)
    assert total is not None
    return total


def _check_fit(
    fit: SessionFit, sessions: Sessions, type_count: int, history: Ints | None = None
) -> tuple[Checks, Floats]:
    """The checks of `fit` against `sessions`, and the posterior mean of each session's final patience."""
    checks, end_patience, offset = [], [], 0
    for chunk in sessions.split_into_chunks():
        predictions = predict_outcomes(fit.theta, chunk, fit.node_count)
        chunk_history = None if history is None else history[offset : offset + chunk.session_count]
        checks.append(build_session_checks(chunk, predictions, type_count, chunk_history))
        end_patience.append(predictions.end_patience)
        offset += chunk.session_count
    return reduce(merge_accumulators, checks), np.concatenate(end_patience)


def _diagnose_retention_data(days: PartitionStore) -> Diagnostic | None:
    """A warning if `days` cannot identify retention."""
    observed_count, return_count, _, _ = reduce(np.add, days.map_partitions(count_returns, "Counting returns"))
    if observed_count < MIN_USER_DAYS:
        return create_warning("calibration.too_few_days")
    return None if return_count else create_warning("calibration.no_returns")


def _check_retention_fits(days: PartitionStore, fit: RetentionFit, training_fit: RetentionFit) -> _FitChecks:
    def check_partition(partition: Partition) -> _FitChecks:
        observed = select_rows(partition, partition["is_observed"])
        holdout = select_rows(observed, observed["is_holdout"])
        return _FitChecks(
            build_retention_checks(observed["returned"], observed["patience"], fit, observed["history"]),
            build_retention_checks(holdout["returned"], holdout["holdout_patience"], training_fit, holdout["history"]),
        )

    return reduce(merge_accumulators, days.map_partitions(check_partition, _CHECK_LABEL))


# Threads already share a long log's passes, so Ray pays only from about 10 million rows.
ANALYSIS = Analysis(CalibrateSettings, ROLES, _analyze_log, SAMPLES, seconds_per_row=4e-7, infer_roles=infer_roles)
