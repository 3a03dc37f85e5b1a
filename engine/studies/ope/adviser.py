"""The exploration rates and log sizes at which the power of `power.py` reaches its target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata, build_summary_frame
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.ope.accuracy import TARGET_POWER
from slatelab.engine.studies.ope.logs import build_problem
from slatelab.engine.studies.ope.power import PowerModel, estimate_power, find_threshold
from slatelab.scenarios.ope import OpeScenario

_EXPLORATIONS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_MIN_EXPLORATION = 1e-15

_METADATA = ResultMetadata(
    {
        "least_exploration": MetricSpec(direction=-1),
        "least_log_size": MetricSpec(direction=-1),
        "detection_rate": MetricSpec(binary=True),
    }
)


@dataclass(frozen=True)
class Plan:
    """A log size and an exploration rate that together reach the target power."""

    log_size: float
    exploration: float
    cost: float  # The share of today's clicks that is lost to exploration.
    power: float


@dataclass(frozen=True)
class AdviceFindings:
    """The adviser's plans. Each is None if no allowed setting reaches the target power."""

    max_uplift: float
    min_exploration_plan: Plan | None  # At the scenario's log size.
    min_log_size_plan: Plan | None  # At the scenario's exploration rate.
    shortest_plan: Plan | None  # Over all rates in the table `plans`.


def advise(scenario: OpeScenario, context: ExecutionContext) -> Result[AdviceFindings]:
    """The least exploration at the log size of `scenario`, and the least log size at its exploration rate."""
    problem = build_problem(scenario)
    model = PowerModel(problem)
    cost_per_exploration = 1 - float(problem.environment.rewards.mean()) / scenario.click_rate
    plans = _tabulate_plans(model, sorted({*_EXPLORATIONS, scenario.exploration} - {0}), cost_per_exploration)
    min_exploration = _find_min_exploration(model, plans)
    min_log_size = model.find_min_log_size(scenario.exploration)

    def create_plan(log_size: float, exploration: float) -> Plan | None:
        if math.isnan(log_size + exploration):
            return None
        power = model.compute_power(log_size, exploration, scenario.uplift)
        return Plan(float(log_size), float(exploration), float(exploration * cost_per_exploration), power)

    shortest = plans.sort_values("rows_needed", kind="stable").iloc[0]
    findings = AdviceFindings(
        model.max_uplift,
        min_exploration_plan=create_plan(scenario.log_size, min_exploration),
        min_log_size_plan=create_plan(min_log_size, scenario.exploration),
        shortest_plan=create_plan(shortest["rows_needed"], shortest["exploration"]),
    )
    metrics = {
        "least_exploration": Estimate(min_exploration),
        "least_log_size": Estimate(min_log_size),
        "detection_rate": estimate_power(model.compute_power(scenario.log_size, scenario.exploration, scenario.uplift)),
    }
    summary = build_summary_frame(("advice", name, estimate) for name, estimate in metrics.items())
    return Result("ope-advice", scenario, summary, tables={"plans": plans}, findings=findings, metadata=_METADATA)


def _tabulate_plans(model: PowerModel, explorations: Sequence[float], cost_per_exploration: float) -> pd.DataFrame:
    """For each exploration rate: its cost as a share of today's clicks, and what a log can then detect."""
    scenario = model.scenario
    costs = cost_per_exploration * np.array(explorations)
    log_sizes = np.array([model.find_min_log_size(rate) for rate in explorations])
    return pd.DataFrame(
        {
            "exploration": explorations,
            "cost": costs,
            "power": [model.compute_power(scenario.log_size, rate, scenario.uplift) for rate in explorations],
            "detectable": [model.find_min_uplift(rate) for rate in explorations],
            "rows_needed": log_sizes,
            "clicks_lost": log_sizes * costs * scenario.click_rate,
        }
    )


def _find_min_exploration(model: PowerModel, plans: pd.DataFrame) -> float:
    """Power falls again as exploration nears 100%, so the search stays below the first sufficient rate in `plans`."""
    scenario, upper_bound = model.scenario, plans.loc[plans["power"] >= TARGET_POWER, "exploration"].min()
    if math.isnan(upper_bound):
        return math.nan
    return find_threshold(
        lambda rate: model.has_target_power(scenario.log_size, rate, scenario.uplift),
        min(_MIN_EXPLORATION, upper_bound),
        upper_bound,
    )
