"""The slate study with fitted parameters, whose uncertainty is propagated into every confidence interval.

The requested users are simulated at the point estimates. Beforehand, one small sample of users is simulated at the
point estimates and at D draws from the fit's sampling distribution. With δ_d the change in a vector of means under draw
d, parameter uncertainty adds V = Σ δ_d δ_dᵀ / D to the covariance of those means, whatever the number of users.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.core.result import Result
from slatelab.engine.core.study import AggregateResult, BatchResult, Study
from slatelab.engine.environments.sessions.slate import SlateEnvironment
from slatelab.engine.policies.sessions.heuristics import score_mixture
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import Moments
from slatelab.engine.stats.intervals import Z95
from slatelab.engine.studies.sessions import slate
from slatelab.scenarios.calibrated import ASSUMED, FITTED, USERS_PER_DRAW, CalibratedScenario
from slatelab.scenarios.errors import InputError

type _SlateAggregate = AggregateResult[slate.SlateAccumulator]


class _Means(NamedTuple):
    """All the means that get an interval. Arrays have the shape (policies,), unless noted."""

    outcomes: dict[str, Floats]
    active_share: dict[int, Floats]
    cumulative_value: dict[int, Floats]
    segments: Floats  # (metrics, policies, segments)


@dataclass(frozen=True)
class _Model:
    scenario: CalibratedScenario
    slate_model: slate.SlateModel
    deviations: _Means  # The δ_d, with the draws along an additional first axis.


def draw_parameter_shifts(scenario: CalibratedScenario) -> Floats:
    """Deviations from the fitted values in `scenario`, of shape (draws, fitted parameters).

    The normal draws are orthogonalized, so the sample covariance is exactly that of the fit.
    """
    count = len(scenario.fit)
    if not scenario.draw_count:
        return np.empty((0, count))
    factor = np.array([(*parameter.mix, *[0] * count)[:count] for parameter in scenario.fit], float)
    factor += np.diag(~factor.any(axis=1))  # A parameter without a Cholesky row has an independent error.
    errors = np.array([[parameter.error] for parameter in scenario.fit])
    factor *= errors / np.linalg.norm(factor, axis=1, keepdims=True)
    # Seeded by the fit, so that what-ifs on one fit share their draws and those on different fits do not.
    normal = np.random.default_rng(crc32(factor.round(9).tobytes())).standard_normal((scenario.draw_count, count))
    return np.asarray(math.sqrt(scenario.draw_count) * np.linalg.qr(normal)[0] @ factor.T)


def _prepare_model(scenario: CalibratedScenario, context: ExecutionContext, policies: Any = None) -> _Model:
    if scenario.poor_fit:
        raise InputError(
            "The model was a poor fit to this scenario's log, so it gives no simulated effect. Estimate it from "
            "the log itself: under Your data, choose Evaluate rankers and an item type to demote (slatelab evaluate "
            "LOG --set demote=TYPE)."
        )
    logged = partial(score_mixture, shares=np.array([item_type.share for item_type in scenario.items]))
    demote = partial(logged, demotion=scenario.demotion, bait_cap=scenario.bait_cap)
    slate_model = slate.prepare_model(scenario, context, policies, logged=logged, demote=demote)
    context.report_progress(0, "Drawing worlds from the fit")
    shifts = [[0.0] * len(scenario.fit), *draw_parameter_shifts(scenario).tolist()]
    center, *draws = context.map(_simulate_shifted_means, slate_model, shifts)
    fields = zip(center, *(draws or [center]), strict=True)
    return _Model(scenario, slate_model, _Means._make(_stack_deviations(*values) for values in fields))


def _simulate_batch(model: _Model, batch: Batch) -> BatchResult[_SlateAggregate]:
    """The slate study's aggregate is the accumulator. The outcomes serve only to pair compared scenarios.

    Pairing uses the correlation between runs, so each run's outcome is offset by one draw's ± √runs × δ_d. Sampling
    error and parameter uncertainty then have the same proportion within a run as in the mean.
    """
    batch_result, scale = slate.simulate_batch(model.slate_model, batch), math.sqrt(model.scenario.runs)
    outcomes = {}
    for metric, deviations in model.deviations.outcomes.items():
        antithetic = np.concatenate([deviations, -deviations]).T
        offsets = antithetic.take(np.arange(batch.runs), 1, mode="wrap")
        outcomes[metric] = batch_result.outcomes[metric] + scale * offsets
    return BatchResult(batch_result.subjects, outcomes, AggregateResult.from_batch(batch_result, batch.runs))


def _summarize_runs(model: _Model, aggregate: AggregateResult[_SlateAggregate]) -> Result:
    simulated, deviations = aggregate.accumulator, model.deviations
    accumulator = simulated.accumulator._replace(
        active_share=_inflate_moments(simulated.accumulator.active_share, deviations.active_share),
        cumulative_value=_inflate_moments(simulated.accumulator.cumulative_value, deviations.cumulative_value),
    )
    moments = _inflate_moments(simulated.moments, deviations.outcomes)
    inflated = replace(simulated, moments=moments, accumulator=accumulator)
    result = slate.summarize_runs(model.slate_model, inflated)

    # The intervals of binary metrics and of segments come from counts, not from the moments.
    summary = result.summary
    binary_metrics = [metric for metric in deviations.outcomes if result.metadata.get_spec(metric).binary]
    for metric in binary_metrics:
        rows = summary["metric"] == metric
        summary.loc[rows] = _widen_intervals(summary[rows], deviations.outcomes[metric], binary_metrics)
    has_users = accumulator.segment_sums[0] > 0
    tables = {
        "segments": _widen_intervals(result.tables["segments"], deviations.segments[:, has_users], binary_metrics),
        "inputs": _tabulate_inputs(model.scenario),
        "doubt": _decompose_margins(simulated, inflated, result.primary_metric),
    }
    diagnostics = [*_check_settings(model.scenario), *result.diagnostics]
    return replace(result, tables=result.tables | tables, diagnostics=diagnostics)


def _simulate_shifted_means(model: slate.SlateModel, shifts: list[float]) -> _Means:
    assert isinstance(model.scenario, CalibratedScenario)
    environment = SlateEnvironment.from_scenario(model.scenario.shift_parameters(shifts))
    batch = Batch(model.scenario.seed, "fit", 0, USERS_PER_DRAW)
    batch_result = slate.simulate_batch(model._replace(environment=environment), batch)
    counts, sums, _ = batch_result.accumulator.segment_sums
    return _Means(
        {metric: values.mean(axis=1) for metric, values in batch_result.outcomes.items()},
        {day: moments.mean for day, moments in batch_result.accumulator.active_share.items()},
        {day: moments.mean for day, moments in batch_result.accumulator.cumulative_value.items()},
        sums / np.maximum(counts, 1),
    )


def _stack_deviations(center: Any, *draws: Any) -> Any:
    """`draws` − `center` along a new first axis, for arrays or dicts of arrays."""
    if isinstance(center, dict):
        return {key: _stack_deviations(value, *(draw[key] for draw in draws)) for key, value in center.items()}
    return np.array(draws) - center


def _inflate_moments(moments: dict[Any, Moments], deviations: dict[Any, Floats]) -> dict[Any, Moments]:
    """Add V to the covariance of each entry's means, which is scatter / (count (count − 1))."""
    inflated = {}
    for key, entry in moments.items():
        covariance = deviations[key].T @ deviations[key] / len(deviations[key])
        inflated[key] = replace(entry, scatter=entry.scatter + entry.count * (entry.count - 1) * covariance)
    return inflated


def _widen_intervals(rows: pd.DataFrame, deviations: Floats, binary_metrics: list[str]) -> pd.DataFrame:
    """Add the margin from `deviations`, of shape (draws, rows), to each interval in quadrature."""
    standard_error = np.sqrt(np.mean(deviations**2, axis=0))
    value, max_value = rows["value"], np.where(rows["metric"].isin(binary_metrics), 1, np.inf)
    below, above = (np.hypot(rows[end] - value, Z95 * standard_error) for end in ("low", "high"))
    return rows.assign(low=np.maximum(value - below, 0), high=np.minimum(value + above, max_value))


def _decompose_margins(simulated: _SlateAggregate, inflated: _SlateAggregate, metric: str) -> pd.DataFrame:
    """Each policy's 95% margin on `metric`: from sampling error, from parameter uncertainty, and in total."""
    sampling, total = (
        np.array([aggregate.estimate_mean(subject, metric).margin for subject in aggregate.subjects])
        for aggregate in (simulated, inflated)
    )
    fit = np.sqrt(np.maximum(total**2 - sampling**2, 0))
    return pd.DataFrame({"subject": simulated.subjects, "chance": sampling, "fit": fit, "margin": total})


def _tabulate_inputs(scenario: CalibratedScenario) -> pd.DataFrame:
    """Each parameter of the environment, whether it is fitted or assumed, and its fitted value and margin if any."""
    fitted = {(str(entry.name), entry.item): (entry.value, Z95 * entry.error) for entry in scenario.fit}
    unchanged = scenario.list_unchanged_parameters()
    rows = [
        (name, item, FITTED if (name, item) in unchanged else ASSUMED, *fitted.get((name, item), (math.nan, math.nan)))
        for name, item, _ in scenario.list_inputs()
    ]
    return pd.DataFrame(rows, columns=["setting", "item", "mark", "fitted", "margin"])


def _check_settings(scenario: CalibratedScenario) -> Iterator[Diagnostic]:
    fitted_types = {parameter.item for parameter in scenario.fit}
    if new_types := [item_type.name for item_type in scenario.items if item_type.name not in fitted_types]:
        yield create_warning("sessions.unfitted_item_types", item_types=new_types)
    if scenario.has_proposal and not scenario.demoted_types:
        yield create_warning("sessions.nothing_demoted")
    if scenario.candidate_count < scenario.item_count or scenario.slate_size > 1:
        yield create_note("sessions.logged_shares_inexact")
    uses_retention = scenario.objective == "lifetime" or scenario.has_proposal
    if uses_retention and all(parameter.name != "return_happy" for parameter in scenario.fit):
        yield create_warning("sessions.retention_assumed")


STUDY = Study(_prepare_model, _simulate_batch, _summarize_runs, slate.get_batch_size, slate.STUDY.attachments)
