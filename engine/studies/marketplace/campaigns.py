"""What a launch does to each campaign: its totals, whether it gains or loses, and its pacing trajectory."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Array, Floats
from slatelab.engine.environments.auctions.campaign import Schedule
from slatelab.engine.environments.auctions.population import Campaigns
from slatelab.engine.policies.pacing.market_rollout import MarketOutcome
from slatelab.engine.stats.accumulators import Moments
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.pacing.outcomes import compute_cumulative_spend, downsample_edges

MARKET_NAMES = ("control", "launch")
BOUND_BUDGET_USE = 0.95  # A campaign that spends this share of its budget is budget-bound.
_MIN_SURPLUS_CHANGE = 0.005  # Less counts as no change, as a share of the value of the campaign's conversions.
_TRAJECTORY_POINTS = 24


class CampaignTotals(NamedTuple):
    """Sums over days. The first axis is that of MARKET_NAMES."""

    spend: Floats  # (2, campaigns)
    conversions: Floats  # (2, campaigns)
    cumulative_spend: Floats  # (2, campaigns, points)
    bid_factors: Floats  # (2, campaigns, points): times the entry rate, in the step before each point.

    @classmethod
    def from_day(cls, control: MarketOutcome, launch: MarketOutcome, edges: Array) -> Self:
        """The totals of one day, with trajectories at the `edges` from `select_trajectory_edges`."""
        histories, steps = (control.histories[0], launch.histories[0]), edges[1:] - 1
        return cls(
            np.vstack([control.spend, launch.spend]),
            np.vstack([control.value, launch.value]),
            np.array([compute_cumulative_spend(history, edges) for history in histories]),
            np.array([history["entry"][:, steps] / history["shadow_price"][:, steps] for history in histories]),
        )

    def compute_surplus_change(self, campaigns: Campaigns) -> Floats:
        """By campaign, what the launch adds to the value of its conversions less its spend."""
        surplus = self.conversions * campaigns.conversion_values - self.spend
        return np.diff(surplus, axis=0).ravel()


def select_trajectory_edges(schedule: Schedule) -> Array:
    """The indices of the step edges at which trajectories are recorded, after the first."""
    return downsample_edges(schedule, _TRAJECTORY_POINTS)


def tabulate_campaigns(campaigns: Campaigns, totals: CampaignTotals, surplus_changes: Moments) -> pd.DataFrame:
    """The table `campaigns`: each one's settings, its daily means in both markets, and its `outcome`.

    `surplus_changes` holds the daily results of `compute_surplus_change`.
    """
    spend, conversions = totals.spend / surplus_changes.count, totals.conversions / surplus_changes.count
    changes = [surplus_changes.estimate_mean(index) for index in range(len(campaigns.budgets))]
    min_changes = _MIN_SURPLUS_CHANGE * conversions[0] * campaigns.conversion_values
    columns = {
        "campaign": 1 + np.arange(len(changes)),
        "budget": campaigns.budgets,
        "conversion_value": campaigns.conversion_values,
        "conversion_rate": campaigns.conversion_rates,
        "audience": campaigns.audience_starts,
        "reach": campaigns.reaches,
        "is_bound": spend[0] >= BOUND_BUDGET_USE * campaigns.budgets,
    }
    for name, values in {"spend": spend, "budget_used": spend / campaigns.budgets, "conversions": conversions}.items():
        columns |= {f"{market}_{name}": row for market, row in zip(MARKET_NAMES, values, strict=True)}
    columns |= dict(zip(("surplus_change", "low", "high"), np.transpose(changes), strict=True))
    return pd.DataFrame(columns | {"outcome": list(map(_classify_change, changes, min_changes, strict=True))})


def _classify_change(change: Estimate, min_change: float) -> str:
    if not change.excludes_zero or abs(change.value) < min_change:
        return "unchanged"
    return "gains" if change.value > 0 else "loses"


def tabulate_trajectories(campaigns: Campaigns, totals: CampaignTotals, runs: int, schedule: Schedule) -> pd.DataFrame:
    """The table `trajectories`: each campaign's use of its budget and its pacing multiplier, over `runs` days."""
    edges = select_trajectory_edges(schedule)[1:]
    markets, indices, points = np.indices(totals.cumulative_spend.shape).reshape(3, -1)
    return pd.DataFrame(
        {
            "market": np.array(MARKET_NAMES, object)[markets],
            "campaign": 1 + indices,
            "hour": schedule.minutes[edges][points] / 60,
            "planned": schedule.plan[edges][points],
            "budget_used": totals.cumulative_spend.ravel() / runs / campaigns.budgets[indices],
            "pacing_multiplier": totals.bid_factors.ravel() / runs / campaigns.conversion_values[indices],
        }
    )
