"""Metrics, time series and diagnosed causes, from the trajectories of simulated or replayed flights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Array, Bools, Floats, Ints
from slatelab.engine.core.result import MetricSpec, ResultMetadata, build_subject_frame
from slatelab.engine.environments.auctions.campaign import CampaignConfig, Schedule
from slatelab.engine.policies.pacing.hindsight import Optimum
from slatelab.engine.policies.pacing.rollout import Trajectories
from slatelab.engine.stats.intervals import NON_NEGATIVE, UNIT_INTERVAL

type SubjectMeans = Mapping[str, Mapping[str, float]]  # By subject, then by metric.
type Symptom = Literal["runs_out", "runs_out_sometimes", "overspends", "breaks_cap", "underspends", "on_plan"]

MAX_UNSPENT_BY_HINDSIGHT = 0.01  # A larger share of the budget gets a warning.
_CONSTRAINT_TOLERANCE = 1e-6  # Relative. Simulated values and prices are single precision.
_MIN_SYMPTOM_SHARE = 0.005  # The smallest overspend or underspend that is diagnosed, as a share of the budget.
_FLIGHT_TABLE_STEPS = 96

METADATA = ResultMetadata(
    {
        "value": MetricSpec(bounds=NON_NEGATIVE),
        "share_of_optimum": MetricSpec(pass_threshold=0.99, bounds=UNIT_INTERVAL),
        "budget_used": MetricSpec(0, bounds=NON_NEGATIVE),
        "overspend": MetricSpec(-1, bounds=NON_NEGATIVE),
        "unspent": MetricSpec(-1, bounds=UNIT_INTERVAL),
        "overspend_rate": MetricSpec(-1, binary=True, bounds=NON_NEGATIVE),
        "cap_breach_rate": MetricSpec(-1, binary=True, bounds=NON_NEGATIVE),
        "run_out_hour": MetricSpec(bounds=NON_NEGATIVE),
        "win_rate": MetricSpec(0, bounds=UNIT_INTERVAL),
        "cpm": MetricSpec(0, bounds=NON_NEGATIVE),
        "cpa": MetricSpec(-1, bounds=NON_NEGATIVE),
        "spend": MetricSpec(0, bounds=NON_NEGATIVE),
        "clicks": MetricSpec(bounds=NON_NEGATIVE),
        "extra_value": MetricSpec(),
        "extra_cpa": MetricSpec(-1, bounds=NON_NEGATIVE),
        "saving": MetricSpec(bounds=NON_NEGATIVE),
        "extrapolated": MetricSpec(0, bounds=UNIT_INTERVAL),
    },
    oracle_subjects=("hindsight",),
    value_metric="value",
    secondary_metrics=("extra_value",),
    constraint_metrics=("overspend_rate", "cap_breach_rate"),
)


@dataclass(frozen=True)
class FlightConditions:
    """The settings that can explain a controller's overspend or underspend."""

    budget: float
    hours: float
    delay: int  # Minutes.
    cpa_cap: float  # Infinite if there is none.
    cold_start: float = 1.0
    spike: float = 1.0
    shift: float = 1.0
    is_averaged: bool = False  # Whether the metrics are means over several flights.


class PurchaseTotals(NamedTuple):
    """All that was paid for, whether or not it counts. Each array is (subjects, runs)."""

    spend: Floats
    value: Floats
    wins: Floats


def build_metadata(conditions: FlightConditions) -> ResultMetadata:
    """METADATA with the upper bounds that follow from `conditions`. Only a delay lets spend exceed the budget."""
    maxima = {"run_out_hour": conditions.hours}
    if not conditions.delay:
        maxima |= {"budget_used": 1.0, "spend": conditions.budget}
    specs = {metric: replace(METADATA.metrics[metric], bounds=(0, maximum)) for metric, maximum in maxima.items()}
    return replace(METADATA, metrics={**METADATA.metrics, **specs})


def compute_outcomes(
    trajectories: Trajectories,
    optima: Sequence[Optimum],
    auction_counts: Ints,
    config: CampaignConfig,
    schedule: Schedule,
    summation_tolerance: float = 1e-9,
) -> tuple[dict[str, Floats], PurchaseTotals]:
    """The outcomes by metric and the totals, as (controllers + 1, runs) with hindsight in the last row.

    Args:
        trajectories: With leading axes (controllers, runs).
        optima: The hindsight optimum of each run.
        auction_counts: (runs,).
        summation_tolerance: The relative rounding error of a sum of values.
    """
    states, end_minute = trajectories.states[..., 0], schedule.minutes[-1]
    optimal_value, optimal_spend, optimal_wins = np.array([optimum[:3] for optimum in optima]).T
    value = np.vstack([states["counted_value"], optimal_value])
    # A controller that buys the same auctions as hindsight sums them in another order.
    value = np.where(np.abs(value - optimal_value) <= summation_tolerance * optimal_value, optimal_value, value)
    totals = PurchaseTotals(
        np.vstack([states["spend"], optimal_spend]),
        np.vstack([states["value"], optimal_value]),
        np.vstack([trajectories.histories["wins"].sum(axis=-1), optimal_wins]),
    )
    budget_used = totals.spend / config.budget
    exhausted_minutes = np.minimum(states["exhausted_minute"], end_minute)
    outcomes = {
        "value": value,
        "share_of_optimum": np.divide(value, optimal_value, out=np.ones_like(value), where=optimal_value > 0),
        "budget_used": budget_used,
        "spend": totals.spend,
        "overspend": np.maximum(budget_used - 1, 0),
        "unspent": np.maximum(1 - budget_used, 0),
        "overspend_rate": (budget_used >= 1.01).astype(float),
        "cap_breach_rate": exceeds_cap(totals.spend, totals.value, config.cpa_cap).astype(float),
        "run_out_hour": np.vstack([exhausted_minutes, np.full(len(optima), end_minute)]) / 60,
        "win_rate": totals.wins / np.maximum(auction_counts, 1),
    }
    return outcomes, totals


def exceeds_cap(spend: Floats | float, value: Floats | float, cpa_cap: float) -> Bools:
    """Whether `spend` per unit of `value` is above `cpa_cap` by more than rounding error. The cap may be infinite."""
    return np.asarray(spend / cpa_cap > value * (1 + _CONSTRAINT_TOLERANCE))


def exhausts_budget(spend: Floats | float, budget: float) -> Bools:
    """Whether `spend` reaches `budget`, within rounding error."""
    return np.asarray(spend >= budget * (1 - _CONSTRAINT_TOLERANCE))


def downsample_edges(schedule: Schedule, max_steps: int) -> Ints:
    """Indices of step edges, including both ends, that divide `schedule` evenly into at most `max_steps` periods."""
    return np.unique(np.searchsorted(schedule.minutes, np.linspace(0, schedule.minutes[-1], max_steps + 1) - 1e-9))


def compute_cumulative_spend(histories: Array, edges: Ints) -> Floats:
    """The spend of `histories` (..., steps) up to each of `edges[1:]`."""
    return np.cumsum(histories["spend"], axis=-1)[..., edges[1:] - 1]


def compute_effective_multipliers(histories: Array, edges: Ints) -> Floats:
    """max(λ, μ) of `histories` (..., steps) in the step before each of `edges[1:]`. NaN where it gave no finite bid."""
    steps = edges[1:] - 1
    multipliers = np.maximum(histories["shadow_price"][..., steps], histories["cap_price"][..., steps])
    is_bidding = (multipliers > 0) & (multipliers < np.inf) & (histories["offered"][..., steps] > 0)
    return np.where(is_bidding, multipliers, np.nan)


def tabulate_flight(controllers: Sequence[str], histories: Array, schedule: Schedule, budget: float) -> pd.DataFrame:
    """The time series of one flight, from `histories` of shape (controllers, steps)."""
    edges = downsample_edges(schedule, _FLIGHT_TABLE_STEPS)
    hours, planned_spend = schedule.minutes[edges] / 60, budget * schedule.plan[edges]
    spend, wins, auction_counts = (
        np.add.reduceat(histories[field], edges[:-1], axis=1) for field in ("spend", "wins", "auctions")
    )
    return build_subject_frame(
        controllers,
        hour=hours[1:],
        spend=compute_cumulative_spend(histories, edges),
        planned=planned_spend[1:],
        spend_per_hour=spend / np.diff(hours),
        planned_per_hour=np.diff(planned_spend) / np.diff(hours),
        win_rate=wins / np.maximum(auction_counts, 1),
        shadow_price=compute_effective_multipliers(histories, edges),
    )


def group_by_subject(values: Mapping[tuple[str, str], float]) -> SubjectMeans:
    """Nest `values`, whose keys are (subject, metric)."""
    means: dict[str, dict[str, float]] = {}
    for (subject, metric), value in values.items():
        means.setdefault(subject, {})[metric] = value
    return means


class _Diagnosis(NamedTuple):
    symptom: Symptom
    cause_code: str  # `engine.reporting.pacing` has the text of each.
    amount: float = math.nan  # The hour of running out, the money overspent or unspent, or a CPA above the cap.
    rate: float = math.nan  # The share of flights that break the cap.


def tabulate_causes(means: SubjectMeans, conditions: FlightConditions) -> pd.DataFrame:
    """The table `causes`: a row for each symptom in a controller's `means`, with its likely cause in `conditions`."""
    has_surplus_budget = means["hindsight"]["unspent"] >= _MIN_SYMPTOM_SHARE
    rows = [
        (subject, *diagnosis)
        for subject in means
        if subject != "hindsight"
        for diagnosis in [*_diagnose_controller(subject, means[subject], has_surplus_budget, conditions)]
        or [_Diagnosis("on_plan", "none")]
    ]
    return pd.DataFrame(rows, columns=["subject", *_Diagnosis._fields])


def _diagnose_controller(
    name: str, means: Mapping[str, float], has_surplus_budget: bool, conditions: FlightConditions
) -> Iterator[_Diagnosis]:
    is_underspent = means["unspent"] >= _MIN_SYMPTOM_SHARE
    if means["run_out_hour"] < 0.97 * conditions.hours:
        # If the mean shows both, then running out and underspending occur in different flights.
        symptom: Symptom = "runs_out_sometimes" if conditions.is_averaged and is_underspent else "runs_out"
        yield _Diagnosis(symptom, _find_exhaustion_cause(name, conditions), means["run_out_hour"])
    if means["overspend"] >= _MIN_SYMPTOM_SHARE:
        yield _Diagnosis("overspends", "delayed_budget_stop", means["overspend"] * conditions.budget)
    cpa, breach_rate = means.get("cpa", 0), means.get("cap_breach_rate", 0)
    is_above_cap = breach_rate > 0 and cpa > conditions.cpa_cap
    if breach_rate > 0:
        yield _Diagnosis("breaks_cap", "delayed_cap_stop", cpa if is_above_cap else math.nan, breach_rate)
    if is_underspent:
        cause = "above_cap" if is_above_cap else _find_underspend_cause(name, has_surplus_budget, conditions)
        yield _Diagnosis("underspends", cause, means["unspent"] * conditions.budget)


def _find_exhaustion_cause(name: str, conditions: FlightConditions) -> str:
    if name == "asap":
        return "no_pacing"
    if conditions.cold_start > 1:
        return "high_initial_bids"
    if conditions.spike > 1:
        return "traffic_spike"
    if conditions.shift < 1:
        return "price_drop"
    if name == "fixed":
        return "fixed_bids_too_high"
    return "delayed_feedback" if conditions.delay else "poor_tuning"


def _find_underspend_cause(name: str, has_surplus_budget: bool, conditions: FlightConditions) -> str:
    if conditions.cpa_cap < math.inf and (has_surplus_budget or name in ("asap", "throttle")):
        return "binding_cap"
    if has_surplus_budget:
        return "surplus_budget"
    if conditions.cold_start < 1:
        return "low_initial_bids"
    if conditions.shift > 1:
        return "price_rise"
    if conditions.spike < 1:
        return "traffic_drop"
    return "fixed_bids_too_low" if name == "fixed" else "late_shortfall"
