"""Replays of the controllers and hindsight, on a log whose prices are all observed or imputed."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.auctions.auction_log import AuctionLog
from slatelab.engine.analyses.auctions.optimum import HindsightSolver, open_solver, sum_optimal_purchases
from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.data.partitions import Partition
from slatelab.engine.environments.auctions.campaign import (
    MINUTES_PER_DAY,
    Auctions,
    CampaignConfig,
    Schedule,
    build_schedule,
    compute_step_edges,
)
from slatelab.engine.environments.auctions.shading import MAX_BID_MULTIPLE, create_shading_state
from slatelab.engine.policies.pacing.controllers import CustomController, select_featured_controller
from slatelab.engine.policies.pacing.hindsight import Optimum
from slatelab.engine.policies.pacing.rollout import ControllerState, FlightSimulator, Trajectories
from slatelab.engine.stats.intervals import Z95
from slatelab.engine.studies.pacing.outcomes import compute_outcomes
from slatelab.scenarios.pacing import ReplaySettings

_MIN_STEP_COUNT = 24  # A log that covers little time gets a shorter control interval.
_MIN_WARM_UP_ROWS = 200  # Rows of positive value that `fixed` and `pid` observe before they choose their λ.
# A bidder that shades spends what a second-price bidder does at ((1 + ε) / ε) ^ (ε / (1 + ε)) times its valuations,
# where ε is the elasticity of its win rate. That is near 1.4 for any ε from 0.3 to 1.5.
_SHADING_MARKUP = 0.4
_TRAFFIC_LABEL = "Counting the traffic"

type Metrics = dict[tuple[str, str], float]  # By subject and metric.


class ReplayOutcome(NamedTuple):
    """The outcome of every controller and of hindsight at one budget."""

    controllers: tuple[str, ...]
    metrics: Metrics
    histories: Array  # (controllers, steps) of STEP_DTYPE.
    optimum: Optimum
    noise_margin: float  # See `Replayer.replay_controllers`.


class FlightPlan(NamedTuple):
    """What all replays of one log share, whatever their prices and budgets."""

    simulator: FlightSimulator
    offsets: Ints  # (steps + 1,): the number of auctions before each step edge.
    first_bidding_step: int  # `fixed` and `pid` skip a warm-up of at least one interval.


def plan_flight(
    log: AuctionLog, settings: ReplaySettings, custom_controllers: Mapping[str, CustomController]
) -> FlightPlan:
    """The plan for replays of `log` with `settings`, which also run the user's `custom_controllers`."""
    schedule = _build_log_schedule(log, settings)
    offsets, valued_rows = np.zeros(len(schedule.minutes), np.int64), np.empty(0, np.int64)
    for rows in log.iterate_partitions(_TRAFFIC_LABEL):
        offsets += np.append(np.searchsorted(rows["minutes"], schedule.minutes[:-1]), len(rows["minutes"]))
        valued_rows = np.append(valued_rows, rows["index"][rows["value"] > 0])[: _MIN_WARM_UP_ROWS + 1]
    last_warm_up_row = valued_rows[min(_MIN_WARM_UP_ROWS, int(log.totals.valued_count) // 10)]
    min_steps = np.searchsorted(offsets, last_warm_up_row, side="right")
    first_step = int(max(min_steps, np.searchsorted(schedule.minutes, schedule.minutes[1] * 32)))
    return FlightPlan(FlightSimulator(schedule, log.first_price_share > 0, custom_controllers), offsets, first_step)


def _build_log_schedule(log: AuctionLog, settings: ReplaySettings) -> Schedule:
    """The steps and the traffic forecast of a replay of `log` with `settings`."""
    edges = compute_step_edges(log.duration, min(settings.interval, log.duration / _MIN_STEP_COUNT))
    hour_count = math.ceil(log.duration / 60)
    covered_minutes = np.diff(np.minimum(60.0 * np.arange(hour_count + 1), log.duration))

    def count_by_hour(rows: Partition) -> Ints:
        return np.bincount(np.minimum(rows["minutes"] // 60, hour_count - 1).astype(int), minlength=hour_count)

    rates = log.sum_partitions(count_by_hour, _TRAFFIC_LABEL) / covered_minutes
    has_forecast = settings.forecast == "usual" and log.has_times
    first_day = _smooth_rates(rates[:24]) if has_forecast else np.ones(min(hour_count, 24))
    return build_schedule(edges, _forecast_from_earlier_days(rates, first_day), settings.delay)


def _smooth_rates(rates: Floats) -> Floats:
    """Hourly `rates` as a forecast might have had them. The offset keeps some planned spend in empty hours."""
    return np.convolve(np.pad(rates + 0.02 * rates.mean(), 1, "edge"), [0.25, 0.5, 0.25], "valid")


def _forecast_from_earlier_days(rates: Floats, first_day: Floats) -> Floats:
    """Each later day has the shape of the days before it and the total of `first_day`, so no future traffic leaks."""
    days, cumulative_rates = [first_day], np.zeros(24)
    for start in range(24, len(rates), 24):
        cumulative_rates += rates[start - 24 : start]
        shape = (cumulative_rates + 0.02 * cumulative_rates.mean())[: len(rates) - start]
        days.append(shape * first_day[: len(shape)].sum() / shape.sum())
    return np.concatenate(days)


def has_uneven_first_day(log: AuctionLog) -> bool:
    """Whether a uniform traffic forecast for the first day would be inaccurate for much of `log`."""
    if not log.has_times or log.duration > 2 * MINUTES_PER_DAY:
        return False
    first_day = (0, min(log.duration, MINUTES_PER_DAY))
    counts = log.sum_partitions(lambda rows: np.histogram(rows["minutes"], 6, first_day)[0], _TRAFFIC_LABEL)
    return bool(counts.max() > 1.5 * counts.min() + 30)


class _Flight:
    """The controllers `names` under `config`, as they proceed through a log's partitions."""

    def __init__(self, plan: FlightPlan, names: tuple[str, ...], config: CampaignConfig) -> None:
        self._plan, self._names, self._config = plan, names, config
        self._controller_states = [ControllerState.create_empty() for _ in names]
        self._shadings = [create_shading_state(len(plan.offsets) - 1) for _ in names]
        self.trajectories = Trajectories.create_empty((len(names), 1), plan.simulator.schedule)

    def clear_partition(self, rows: Partition) -> Floats:
        """Bid in the next `rows`. Returns the fraction of each that was won and counts, as (controllers, rows)."""
        auctions = Auctions(rows["value"], rows["price"], self._plan.offsets, int(rows["index"][0]))
        allocations = np.zeros((len(self._names), len(auctions.value)))
        is_first_price = rows["is_first_price"] if self._plan.simulator.is_first_price else None
        for name, (history,), (state,), allocation, controller_state, shading in zip(
            self._names, *self.trajectories, allocations, self._controller_states, self._shadings, strict=True
        ):
            self._plan.simulator.roll_out(
                name, auctions, self._config, history, state, allocation, controller_state, shading, is_first_price
            )
        return allocations


@contextmanager
def open_replayer(log: AuctionLog, plan: FlightPlan, settings: ReplaySettings) -> Iterator[Replayer]:
    """The Replayer of `log`, which has no censored price, under `plan` and `settings`."""
    warm_up_count = int(plan.offsets[plan.first_bidding_step])
    partitions = log.iterate_partitions(_TRAFFIC_LABEL, warm_up_count)
    cost, value = np.sum([(rows["price"].sum(), rows["value"].sum()) for rows in partitions], axis=0).tolist()
    with open_solver(log) as solver, open_solver(log, warm_up_count) as warm_up_solver:
        yield Replayer(log, plan, settings, solver, warm_up_solver, cost, value)


@dataclass(frozen=True)
class Replayer:
    """Replays one log at any budget."""

    log: AuctionLog
    plan: FlightPlan
    settings: ReplaySettings
    solver: HindsightSolver
    warm_up_solver: HindsightSolver
    warm_up_cost: float
    warm_up_value: float

    def replay_controllers(self, budget: float, baseline: float) -> ReplayOutcome:
        """Replay the log with `budget`, in one pass for all controllers.

        The `noise_margin` is a 95% margin for the featured controller's difference in value from the budget `baseline`.
        More budget should only add auctions. Those won only at the smaller budget measure the random variation of the
        controller's path, and as many again are assumed among those won only at the larger. Each counts as an
        independent error of ± its value.
        """
        log, settings, simulator, config = self.log, self.settings, self.plan.simulator, self._build_config(budget)
        controllers = (*settings.controllers, *simulator.custom_controllers)
        featured = select_featured_controller(settings.controllers)
        flight, clicks, variance = _Flight(self.plan, controllers, config), np.zeros(len(controllers)), 0.0
        baseline_flight = _Flight(self.plan, (featured,), self._build_config(baseline)) if baseline != budget else None
        for rows in log.iterate_partitions("Replaying the auctions"):
            allocations = flight.clear_partition(rows)
            if log.has_clicks:
                clicked = np.flatnonzero(rows["click"])
                clicks += (allocations[:, clicked] * rows["click"][clicked]).sum(axis=1)
            if baseline_flight:
                change = allocations[controllers.index(featured)] - baseline_flight.clear_partition(rows)[0]
                dropped = np.flatnonzero(change < 0 if budget > baseline else change > 0)
                variance += 2 * float(np.square(change[dropped] * rows["value"][dropped]).sum())
        optimum = self.solver.find_optimum(budget, config.cpa_cap, 1 / config.initial_shadow_price)
        outcomes, totals = compute_outcomes(
            flight.trajectories, [optimum], self.plan.offsets[-1:], config, simulator.schedule
        )

        del outcomes["overspend_rate"]
        if settings.cpa_cap is None:
            del outcomes["cap_breach_rate"]
        with np.errstate(invalid="ignore"):
            outcomes |= {"cpm": 1000 * totals.spend / totals.wins, "cpa": totals.spend / totals.value}
        if log.has_clicks:
            optimal_clicks = sum_optimal_purchases(log, optimum, lambda rows: rows["click"].sum())
            outcomes["clicks"] = np.append(clicks, optimal_clicks)[:, None]
        metrics = {
            (subject, metric): float(values[index, 0])
            for index, subject in enumerate([*controllers, "hindsight"])
            for metric, values in outcomes.items()
        }
        return ReplayOutcome(
            controllers, metrics, flight.trajectories.histories[:, 0], optimum, Z95 * math.sqrt(variance)
        )

    def _build_config(self, budget: float) -> CampaignConfig:
        """`fixed` and `pid` start from the optimal multipliers of the warm-up."""
        settings, first_step, solver = self.settings, self.plan.first_bidding_step, self.warm_up_solver
        cpa_cap, mean_cpa = settings.cpa_cap or math.inf, (self.warm_up_cost or budget) / self.warm_up_value
        optimum = solver.find_optimum(budget * self.plan.simulator.schedule.plan[first_step], initial_cutoff=mean_cpa)
        cap_price = solver.find_optimum(math.inf, cpa_cap, cpa_cap).shadow_price if cpa_cap < math.inf else 0.0
        markup = 1 + _SHADING_MARKUP * self.log.first_price_share
        return CampaignConfig(
            budget,
            cpa_cap,
            float(settings.delay),
            is_divisible=False,
            max_bid_factor=MAX_BID_MULTIPLE * max(mean_cpa, optimum.cutoff) if self.log.first_price_share else math.inf,
            initial_shadow_price=1 / optimum.cutoff / markup,
            initial_cap_price=cap_price,
            first_bidding_step=first_step,
            pid_gains=(settings.kp, settings.ki, settings.kd),
        )
