"""From the fitted vectors to named parameters with confidence intervals, and to the scenario that holds them."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from slatelab.engine.analyses.calibration.fit import SessionFit
from slatelab.engine.analyses.calibration.likelihood import INITIAL_PATIENCE, LOG_SOFTNESS, convert_to_absolute_units
from slatelab.engine.analyses.calibration.retention import RETENTION_PARAMETERS, RetentionFit
from slatelab.engine.arrays import Floats
from slatelab.engine.stats.intervals import Z95, Estimate
from slatelab.scenarios.calibrated import ITEM_PARAMETERS, CalibratedScenario, FittedParameter
from slatelab.scenarios.slate import MAX_ITEM_TYPES
from slatelab.scenarios.values import round_significant

USER_PARAMETERS = ("patience", "patience_spread", "mood_floor", "softness", "leave_rate")  # In the order of θ.

_SPREAD_RESOLUTION = 2e-4  # A smaller spread is reported as 0.
# The fitted model shows one item per step, from all the types, to one segment without taste or boredom.
_MODEL_SETTINGS = {
    "slate_size": 1,
    "catalog_size": None,
    "candidates": MAX_ITEM_TYPES,
    "segments": [{"name": "All"}],
    "taste": 0,
    "boredom": 0,
    "erosion": 1,
}


class ParameterEstimate(NamedTuple):
    """A row for the scenario's setting `fit`, and its confidence interval."""

    record: FittedParameter
    estimate: Estimate
    is_fitted: bool = True  # False for a value that was assumed.


def list_session_parameters(fit: SessionFit, covariance: Floats, item_types: list[str]) -> list[ParameterEstimate]:
    """The entries of θ in `fit`, in the units of their settings. `covariance` is that of θ, for `item_types`."""
    theta, jacobian = convert_to_absolute_units(fit.theta)
    covariance = jacobian @ covariance @ jacobian.T
    if fit.has_hard_threshold:
        covariance[LOG_SOFTNESS] = covariance[:, LOG_SOFTNESS] = 0
    keys = [(name, "") for name in USER_PARAMETERS] + [(name, item) for item in item_types for name in ITEM_PARAMETERS]
    parameters = _build_estimates(keys, theta, covariance, column_offset=0)
    if fit.has_hard_threshold:
        resolution = 2 * math.exp(theta[LOG_SOFTNESS])
        parameters[LOG_SOFTNESS] = ParameterEstimate(FittedParameter(name="softness"), Estimate(0.0, 0.0, resolution))
    if not fit.bounds.is_free[INITIAL_PATIENCE]:
        assumed = Estimate(float(theta[INITIAL_PATIENCE]))
        parameters[INITIAL_PATIENCE] = parameters[INITIAL_PATIENCE]._replace(estimate=assumed, is_fitted=False)
    return parameters


def list_retention_parameters(fit: RetentionFit, preceding: list[ParameterEstimate]) -> list[ParameterEstimate]:
    """The parameters of `fit`, whose errors are treated as independent of those of the `preceding` parameters."""
    keys = [(name, "") for name in RETENTION_PARAMETERS[: fit.values.size]]
    return _build_estimates(keys, fit.values, fit.covariance, max(len(entry.record.mix) for entry in preceding))


def get_effects(parameters: list[ParameterEstimate]) -> dict[str, Estimate]:
    """The effects on patience among `parameters`, by item type."""
    return {record.item: estimate for record, estimate, _ in parameters if record.name == "effect"}


def build_fitted_scenario(
    parameters: list[ParameterEstimate],
    impressions: Mapping[str, float],
    max_steps: int,
    is_max_steps_fitted: bool,
    demoted_types: Collection[str],
) -> CalibratedScenario:
    """The scenario that simulates the fitted model.

    Args:
        parameters: The fitted and assumed parameters.
        impressions: The log's number of rows, by item type.
        max_steps: The length at which sessions were censored.
        is_max_steps_fitted: Whether that length was read from the log instead of set by the user.
        demoted_types: Those that the scenario's proposal demotes.
    """
    values: dict[str, Any] = {record.name: estimate.value for record, estimate, _ in parameters if not record.item}
    effects, row_count = get_effects(parameters), sum(impressions.values())
    items = [
        {record.name: estimate.value for record, estimate, _ in parameters if record.item == name}
        | {"name": name, "share": round_significant(impressions[name] / row_count, 3)}
        | {"demoted": name in demoted_types}
        for name in effects
    ]
    records = [entry.record for entry in parameters if entry.is_fitted] + [FittedParameter(name="erosion", value=1)]
    if is_max_steps_fitted:
        records.append(FittedParameter(name="max_steps", value=max_steps))
    objective = "lifetime" if "return_happy" in values else "session"
    settings = {"items": items, "max_steps": max_steps, "objective": objective, "fit": records}
    return CalibratedScenario.create(values | _MODEL_SETTINGS | settings)


def list_harmful_types(effects: Mapping[str, Estimate]) -> list[str]:
    """The types whose entry in `effects` is significantly negative, and at least half of the most negative one."""
    min_effect = min(effect.value for effect in effects.values())
    return [name for name, effect in effects.items() if effect.high < 0 and effect.value <= min_effect / 2]


def _build_estimates(
    keys: list[tuple[str, str]], values: Floats, covariance: Floats, column_offset: int
) -> list[ParameterEstimate]:
    """`keys` are (name, item type). Each Cholesky row is preceded by `column_offset` zeros."""
    errors = np.sqrt(np.maximum(np.diag(covariance), 0))
    cholesky_rows, parameters = _compute_cholesky_rows(covariance, errors), []
    for (name, item), value, error, cholesky_row in zip(keys, values, errors, cholesky_rows, strict=True):
        record = FittedParameter.create({"name": name, "item": item})
        estimate, error = _convert_to_setting_scale(name, value, error)
        low, high = record.value_range
        estimate = Estimate(*(round(min(max(end, low), high), 5) for end in estimate))
        mix = (0,) * column_offset + cholesky_row if error else ()
        record = record.replace(value=estimate.value, error=round_significant(error, 2), mix=mix)
        parameters.append(ParameterEstimate(record, estimate))
    return parameters


def _convert_to_setting_scale(name: str, value: float, error: float) -> tuple[Estimate, float]:
    """The interval and standard error of the setting `name`, from the `value` and `error` of its entry in θ."""
    interval = Estimate(float(value), float(value - Z95 * error), float(value + Z95 * error))
    if name == "softness":  # If few users approach the threshold, the log gives only an upper bound.
        return Estimate(*(math.exp(min(end, 0)) for end in interval)), math.exp(min(value, 0)) * min(error, 0.5)
    if name == "patience_spread":
        spread, low, high = (math.sqrt(end) if end > _SPREAD_RESOLUTION**2 else 0.0 for end in interval)
        return Estimate(spread, low, high), min(max(high - spread, spread - low) / Z95, 1)
    return interval, min(error, 1)


def _compute_cholesky_rows(covariance: Floats, errors: Floats) -> list[tuple[int, ...]]:
    """The rows of the correlation matrix's Cholesky factor, in 99ths. A parameter without an error has an empty row."""
    has_error = errors > 0
    correlation = covariance[np.ix_(has_error, has_error)] / np.outer(errors[has_error], errors[has_error])
    rows = iter(np.rint(99 * np.linalg.cholesky(correlation + 1e-6 * np.eye(len(correlation)))).astype(int).tolist())
    widths = np.cumsum(has_error)
    return [tuple(next(rows)[:width]) if included else () for included, width in zip(has_error, widths, strict=True)]
