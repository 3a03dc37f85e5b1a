"""The A/B test of a screen's shortlist, and the log with which the screen alone would do, by the uplift to detect."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_FLOOR

import pandas as pd

from slatelab.engine.policies.off_policy.selection import Assessment
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.power import (
    ControlArm,
    ExperimentGoal,
    Traffic,
    plan_fixed_experiment,
    plan_sequential_experiment,
)
from slatelab.scenarios.screening import ScreenSettings
from slatelab.scenarios.values import round_significant

_PLANNED_UPLIFTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_SIZE_METRICS = ("users_per_arm", "days", "fixed_users_per_arm", "fixed_days")
_BOUND_METRICS = ("uplift", "users_per_arm", "days")
PLAN_DIRECTIONS = {
    **dict.fromkeys((*_SIZE_METRICS, "bound_users_per_arm", "bound_days", "rows_needed"), -1),
    "arms": 0,
    "bound_uplift": 1,
}


def compute_gain_bound(leader: Assessment) -> float | None:
    """The least gain of `leader`, as a share of the logging policy's value, if its verdict is "better"."""
    logging_value = abs(leader.evaluation.logging_value.value)
    if leader.verdict != "better" or not logging_value:
        return None
    return round_significant(leader.direction * leader.bound / logging_value, 2, ROUND_FLOOR)


@dataclass(frozen=True)
class ExperimentPlanner:
    """Sizes tests against `control`, at the power and significance of `settings`."""

    control: ControlArm
    traffic: Traffic
    direction: int  # Of the reward.
    settings: ScreenSettings

    def tabulate_plans(self, shortlist_size: int, candidate_count: int, gain_bound: float | None) -> pd.DataFrame:
        """By relative uplift, including `gain_bound`: the test of the shortlist, or of one candidate if it is empty."""
        records, settings, count = [], self.settings, shortlist_size or 1
        for uplift in sorted({*_PLANNED_UPLIFTS, settings.uplift, gain_bound or settings.uplift}):
            goal = ExperimentGoal(self.direction * uplift, settings.power, settings.significance)
            plan, full_plan, single_plan = (
                plan_sequential_experiment(self.control, each, goal, self.traffic)
                for each in (count, candidate_count, 1)
            )
            fixed_plan = plan_fixed_experiment(self.control, count, goal)
            records.append(
                {
                    "uplift": uplift,
                    "arms": plan.arm_count,
                    "users_per_arm": plan.users_per_arm,
                    "users": plan.user_count,
                    "days": self.traffic.compute_days(plan.user_count),
                    "fixed_users_per_arm": fixed_plan.users_per_arm,
                    "fixed_days": self.traffic.compute_days(fixed_plan.user_count),
                    "users_to_test_all": full_plan.user_count,
                    "days_to_test_best": self.traffic.compute_days(single_plan.user_count),
                }
            )
        return pd.DataFrame(records)


def get_plan(plans: pd.DataFrame, uplift: float) -> pd.Series[float]:
    """The row of the table `plans` for `uplift`."""
    return plans[plans["uplift"] == uplift].iloc[0]


def list_plan_estimates(
    plans: pd.DataFrame, uplift: float, gain_bound: float | None, has_shortlist: bool
) -> Iterator[tuple[str, str, Estimate]]:
    """The summary's rows from `plans`: for `uplift`, and for any `gain_bound`. Infinite days become NaN."""
    plans = plans.replace(math.inf, math.nan)
    plan = get_plan(plans, uplift)
    for metric in (*("arms", *_SIZE_METRICS) * has_shortlist, "rows_needed"):
        yield "plan", metric, Estimate(plan[metric])
    if gain_bound:
        yield from (("plan", f"bound_{name}", Estimate(get_plan(plans, gain_bound)[name])) for name in _BOUND_METRICS)
