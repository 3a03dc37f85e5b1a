"""The pacing study: every controller runs on the same simulated flights, and is compared with the hindsight optimum."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Array, Floats
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.core.result import Result, build_subject_frame, build_summary_frame
from slatelab.engine.core.study import AggregateResult, BatchResult, Study
from slatelab.engine.environments.auctions.campaign import (
    MINUTES_PER_DAY,
    Auctions,
    CampaignConfig,
    Schedule,
    build_schedule,
    compute_step_edges,
)
from slatelab.engine.environments.auctions.clearing import SUM_BLOCK_SIZE
from slatelab.engine.environments.auctions.market import get_thousands_per_auction, sample_auctions, sample_conditions
from slatelab.engine.environments.auctions.shading import MAX_BID_MULTIPLE
from slatelab.engine.policies.pacing.controllers import select_featured_controller, validate_custom_controllers
from slatelab.engine.policies.pacing.hindsight import solve_hindsight
from slatelab.engine.policies.pacing.rollout import FlightSimulator, Trajectories
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import FirstRuns, Moments
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.pacing.budget_change import BudgetChange, assess_paired_flights, tabulate_budget_changes
from slatelab.engine.studies.pacing.outcomes import (
    MAX_UNSPENT_BY_HINDSIGHT,
    FlightConditions,
    build_metadata,
    compute_cumulative_spend,
    compute_effective_multipliers,
    compute_outcomes,
    downsample_edges,
    exhausts_budget,
    group_by_subject,
    tabulate_causes,
    tabulate_flight,
)
from slatelab.scenarios.pacing import PacingScenario

_FAN_CHART_RUNS, _FAN_CHART_STEPS, _DISTRIBUTION_RUNS = 400, 48, 5000
_DISTRIBUTION_METRICS = ("value", "run_out_hour")
_QUANTILES = {"low": 0.05, "lower": 0.25, "median": 0.5, "upper": 0.75, "high": 0.95}
_AVERAGE_DAY = {"days": 1, "spike": 1.0, "shift": 1.0, "traffic_noise": 0.0, "price_noise": 0.0, "forecast_error": 0.0}
_MIN_WIN_COUNT = 300  # With fewer wins in a flight, sampling noise costs a controller more than about 1%.


@dataclass(frozen=True)
class PacingModel:
    """The inputs that all batches share."""

    scenario: PacingScenario
    controllers: tuple[str, ...]  # The built-in controllers, then the custom ones.
    simulator: FlightSimulator
    config: CampaignConfig
    extra_budget_config: CampaignConfig  # Only the featured controller runs with it.
    featured_controller: str


class PacingAccumulator(NamedTuple):
    """What is kept of the runs beside their outcomes."""

    totals: Moments  # Rows: every subject's spend, then their value, then their thousands of impressions.
    extra_budget_differences: Moments  # Rows: the value and the spend that the extra budget adds.
    binding_count: int  # Flights in which hindsight, or the controller that has the extra budget, spends the budget.
    cumulative_spend: FirstRuns  # (controllers, times, runs)
    relative_shadow_price: FirstRuns  # (controllers, times, runs), divided by hindsight's λ in that run.
    distributions: FirstRuns  # (_DISTRIBUTION_METRICS, subjects, runs)
    first_histories: FirstRuns  # (controllers, steps, 1)
    first_optimal_shadow_price: FirstRuns  # (1,)


@dataclass(frozen=True)
class PacingFindings:
    """The effect of the extra budget on the featured controller, and the conditions of the flights."""

    featured_controller: str
    budget_change: BudgetChange
    conditions: FlightConditions


def prepare_model(scenario: PacingScenario, context: ExecutionContext, controllers: object = None) -> PacingModel:
    """Initialize the controllers of `scenario` on an average day. `controllers` holds the user's functions by name."""
    custom_controllers = validate_custom_controllers(controllers)
    average_scenario = scenario.model_copy(update=_AVERAGE_DAY)
    rng = Batch(scenario.seed, "average day", 0, 1).create_rng()
    edges = compute_step_edges(MINUTES_PER_DAY, scenario.interval)
    (offsets,), (price_levels,) = sample_conditions(average_scenario, edges, 1, rng)
    average_day = sample_auctions(average_scenario, offsets, price_levels, rng, np.empty((2, offsets[-1]), np.float32))
    schedule = _build_scenario_schedule(scenario, scenario.days, scenario.delay)
    return PacingModel(
        scenario,
        (*scenario.controllers, *custom_controllers),
        FlightSimulator(schedule, scenario.auction == "first", custom_controllers),
        _build_config(scenario, scenario.budget, average_day),
        _build_config(scenario, scenario.budget + scenario.extra, average_day),
        select_featured_controller(scenario.controllers),
    )


def _build_scenario_schedule(scenario: PacingScenario, days: int, delay: int) -> Schedule:
    edges = compute_step_edges(MINUTES_PER_DAY * days, scenario.interval)
    return build_schedule(edges, np.tile(scenario.traffic, days), delay)


def _build_config(scenario: PacingScenario, budget: float, average_day: Auctions) -> CampaignConfig:
    """The configuration in which `fixed` and `pid` start from the optimal multipliers of `average_day`."""
    daily_budget, cpa_cap = budget / scenario.days, scenario.cpa_cap or math.inf
    mean_cpa = max(scenario.cpm, scenario.reserve) / scenario.conversions
    optimum = solve_hindsight(average_day.value, average_day.price, daily_budget, initial_cutoff=mean_cpa / 2)
    config = CampaignConfig(daily_budget, initial_shadow_price=1 / optimum.cutoff)
    if cpa_cap < math.inf:
        cap_optimum = solve_hindsight(average_day.value, average_day.price, math.inf, cpa_cap, cpa_cap)
        config = config._replace(cpa_cap=cpa_cap, initial_cap_price=cap_optimum.shadow_price)
    if scenario.auction == "first":
        config = config._replace(max_bid_factor=MAX_BID_MULTIPLE * mean_cpa)
        config = _initialize_first_price_multipliers(scenario, config, average_day)
    gains = (scenario.kp, scenario.ki, scenario.kd)
    return config._replace(budget=budget, delay=float(scenario.delay), cold_start=scenario.cold_start, pid_gains=gains)


def _initialize_first_price_multipliers(
    scenario: PacingScenario, config: CampaignConfig, average_day: Auctions
) -> CampaignConfig:
    """Hindsight does not shade its bids, so start from the median multipliers of `adaptive` on `average_day`."""
    simulator = FlightSimulator(_build_scenario_schedule(scenario, days=1, delay=0), is_first_price=True)
    history, state = Trajectories.create_empty((), simulator.schedule)
    simulator.roll_out("adaptive", average_day, config, history, state)
    active_steps = history[history["spend"] > 0]
    if not len(active_steps):
        return config
    return config._replace(
        initial_shadow_price=float(np.median(active_steps["shadow_price"])),
        initial_cap_price=float(np.median(active_steps["cap_price"])),
    )


def simulate_batch(model: PacingModel, batch: Batch) -> BatchResult[PacingAccumulator]:
    """Run every controller of `model`, and hindsight, on the flights of `batch`."""
    scenario, config, schedule = model.scenario, model.config, model.simulator.schedule
    offsets, price_levels = sample_conditions(scenario, schedule.minutes, batch.runs, batch.create_rng())
    buffer = np.empty((2, offsets[:, -1].max()), np.float32)
    bidders = [*((name, config) for name in model.controllers), (model.featured_controller, model.extra_budget_config)]
    histories, states = Trajectories.create_empty((len(bidders), batch.runs), schedule)
    optima = []
    for run in range(batch.runs):
        auctions = sample_auctions(scenario, offsets[run], price_levels[run], batch.create_rng(1 + run), buffer)
        for index, (name, bidder_config) in enumerate(bidders):
            model.simulator.roll_out(name, auctions, bidder_config, histories[index, run], states[index, run])
        initial_cutoff = 1 / max(config.initial_shadow_price, config.initial_cap_price)
        optima.append(solve_hindsight(auctions.value, auctions.price, config.budget, config.cpa_cap, initial_cutoff))

    extra_states, base_states = states[-1, :, 0], states[model.controllers.index(model.featured_controller), :, 0]
    histories, states = histories[:-1], states[:-1]
    trajectories, tolerance = Trajectories(histories, states), SUM_BLOCK_SIZE * float(np.finfo(buffer.dtype).eps)
    outcomes, totals = compute_outcomes(trajectories, optima, offsets[:, -1], config, schedule, tolerance)
    edges, traces = downsample_edges(schedule, _FAN_CHART_STEPS), histories[:, :_FAN_CHART_RUNS]
    optimal_prices = np.array([optimum.shadow_price or np.nan for optimum in optima[:_FAN_CHART_RUNS]])
    relative_prices = compute_effective_multipliers(traces, edges).swapaxes(1, 2) / optimal_prices
    accumulator = PacingAccumulator(
        Moments.from_values(np.vstack([totals.spend, totals.value, totals.wins * get_thousands_per_auction(scenario)])),
        Moments.from_values(np.array([extra_states[key] - base_states[key] for key in ("counted_value", "spend")])),
        int(exhausts_budget(np.maximum(totals.spend[-1], extra_states["spend"]), config.budget).sum()),
        FirstRuns.from_values(compute_cumulative_spend(traces, edges).swapaxes(1, 2), _FAN_CHART_RUNS),
        FirstRuns.from_values(relative_prices, _FAN_CHART_RUNS),
        FirstRuns.from_values(np.array([outcomes[metric] for metric in _DISTRIBUTION_METRICS]), _DISTRIBUTION_RUNS),
        FirstRuns.from_values(histories.swapaxes(1, 2), 1),
        FirstRuns.from_values(optimal_prices, 1),
    )
    return BatchResult((*model.controllers, "hindsight"), outcomes, accumulator)


def summarize_runs(model: PacingModel, aggregate: AggregateResult[PacingAccumulator]) -> Result[PacingFindings]:
    """The Result of the runs of `model` in `aggregate`."""
    scenario, accumulator = model.scenario, aggregate.accumulator
    conditions = FlightConditions(
        scenario.budget, 24 * scenario.days, scenario.delay, scenario.cpa_cap or math.inf,
        scenario.cold_start, scenario.spike, scenario.shift, is_averaged=aggregate.runs > 1,
    )  # fmt: skip
    metadata = build_metadata(conditions)
    baseline_value = aggregate.estimate_mean(model.featured_controller, "value").value
    differences, is_binding = accumulator.extra_budget_differences, accumulator.binding_count > 0
    change = assess_paired_flights(scenario.extra, differences, baseline_value, is_binding)
    rows = [*aggregate.list_means(metadata), *_list_ratio_metrics(aggregate)]
    rows.append((model.featured_controller, "extra_value", change.gain))
    if change.has_price:
        rows.append((model.featured_controller, "extra_cpa", change.price))
    means = group_by_subject({(subject, metric): estimate.value for subject, metric, estimate in rows})
    tables = _tabulate_traces(model, aggregate) | {
        "causes": tabulate_causes(means, conditions),
        "budget_changes": tabulate_budget_changes(scenario.budget, [change]),
    }
    return Result(
        "pacing",
        scenario,
        build_summary_frame(rows),
        tables=tables,
        findings=PacingFindings(model.featured_controller, change, conditions),
        diagnostics=list(_diagnose_market(scenario, means["hindsight"])),
        metadata=metadata,
        primary_metric="share_of_optimum",
    )


def _list_ratio_metrics(aggregate: AggregateResult[PacingAccumulator]) -> Iterator[tuple[str, str, Estimate]]:
    """Summary rows for the ratios of totals. A subject that won no value has none."""
    totals, subject_count = aggregate.accumulator.totals, len(aggregate.subjects)
    for index, subject in enumerate(aggregate.subjects):
        if totals.mean[subject_count + index] > 0:
            yield subject, "cpm", totals.estimate_ratio(index, 2 * subject_count + index)
            yield subject, "cpa", totals.estimate_ratio(index, subject_count + index)


def _tabulate_traces(model: PacingModel, aggregate: AggregateResult[PacingAccumulator]) -> dict[str, pd.DataFrame]:
    controllers, schedule, accumulator = model.controllers, model.simulator.schedule, aggregate.accumulator
    budget, edges = model.scenario.budget, downsample_edges(schedule, _FAN_CHART_STEPS)[1:]
    hours, planned_spend = schedule.minutes[edges] / 60, budget * schedule.plan[edges]
    spend = _compute_quantiles(accumulator.cumulative_spend.values)
    shadow_prices = _compute_quantiles(accumulator.relative_shadow_price.values)
    distributions = _compute_quantiles(accumulator.distributions.values.swapaxes(0, 1))
    first_flight = tabulate_flight(controllers, accumulator.first_histories.values[..., 0], schedule, budget)
    return {
        "spend": build_subject_frame(controllers, hour=hours, planned=planned_spend, **spend),
        "relative_shadow_price": build_subject_frame(controllers, hour=hours, **shadow_prices),
        "spread": build_subject_frame(aggregate.subjects, metric=np.array(_DISTRIBUTION_METRICS), **distributions),
        "first_flight": first_flight.assign(hindsight_shadow_price=accumulator.first_optimal_shadow_price.values[0]),
    }


def _compute_quantiles(values: Array) -> dict[str, Floats]:
    """_QUANTILES of `values` over the last axis, ignoring NaN. They are NaN where most of the values are."""
    sorted_values, counts = np.sort(values), np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True)
    ranks = np.rint(np.maximum(counts - 1, 0) * np.array(list(_QUANTILES.values()))).astype(int)
    quantiles = np.where(2 * counts >= values.shape[-1], np.take_along_axis(sorted_values, ranks, axis=-1), np.nan)
    return {name: quantiles[..., index] for index, name in enumerate(_QUANTILES)}


def _diagnose_market(scenario: PacingScenario, hindsight_means: Mapping[str, float]) -> Iterator[Diagnostic]:
    if scenario.auction == "first":
        yield create_note("pacing.first_price_bound")
    if (unspent := hindsight_means["unspent"]) > MAX_UNSPENT_BY_HINDSIGHT:
        yield create_warning("pacing.surplus_budget", unspent=unspent, has_cap=scenario.cpa_cap is not None)
    elif (win_count := hindsight_means["win_rate"] * scenario.auctions * scenario.days) < _MIN_WIN_COUNT:
        yield create_warning("pacing.few_wins", win_count=win_count)


def get_batch_size(scenario: PacingScenario) -> int:
    """The maximum number of flights of `scenario` in one batch."""
    # In units of the time that one auction takes.
    flight_cost = 20_000 + scenario.days * (scenario.auctions + 300 * MINUTES_PER_DAY / scenario.interval)
    return max(1, int(18e6 / flight_cost / (8 if scenario.auction == "first" else 1)))


STUDY = Study(prepare_model, simulate_batch, summarize_runs, get_batch_size, attachments=("controllers",))
