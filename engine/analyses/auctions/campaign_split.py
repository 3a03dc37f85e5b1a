"""The subjects `allocated` and `reallocated` of a bidder's log, under the user's limits, and their tables.

A split is chosen on the mean of the imputations' curves, and then evaluated on each of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.analyses.auctions.allocation import CampaignCurves, allocate_budget
from slatelab.engine.analyses.auctions.auction_log import AuctionLog
from slatelab.engine.arrays import Array, Floats
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.text import format_money
from slatelab.scenarios.errors import InputError, format_unknown_name, quote_value
from slatelab.scenarios.pacing import MAX_ALLOCATED_CAMPAIGNS, SpendLimit

_CHARTED_MULTIPLES = 2 ** np.arange(-2, 3.01, 0.25)  # Of a campaign's spend today.
_TOLERANCE = 1e-9  # Relative, for sums of money.


class SpendBounds(NamedTuple):
    """The user's limits. Each array is (campaigns,)."""

    minimum: Floats
    maximum: Floats


def can_allocate(log: AuctionLog) -> bool:
    """Whether the budget of `log` is split across campaigns."""
    return log.is_bidder_log and 1 < len(log.campaigns) <= MAX_ALLOCATED_CAMPAIGNS


def resolve_bounds(log: AuctionLog, limits: Sequence[SpendLimit]) -> SpendBounds:
    """`limits` for the campaigns of `log`. One that cannot apply raises InputError."""
    if limits and not can_allocate(log):
        raise InputError(
            "Limits per campaign ('spend_limits') need a log with your own bids, and with 2 to "
            f"{MAX_ALLOCATED_CAMPAIGNS:,} campaigns that share the budget."
        )
    names = log.campaigns.tolist()
    bounds, indices = SpendBounds(np.zeros(len(names)), np.full(len(names), np.inf)), []
    for limit in limits:
        if (index := int(find_label_indices([limit.campaign], names)[0])) < 0:
            raise InputError(format_unknown_name("campaign", limit.campaign, names[:20]))
        if index in indices:
            raise InputError(f"Setting 'spend_limits' names the campaign {quote_value(names[index])} twice.")
        indices.append(index)
        bounds.minimum[index] = limit.min_spend or 0
        bounds.maximum[index] = np.inf if limit.max_spend is None else limit.max_spend
    return bounds


@dataclass(frozen=True)
class CampaignSplitter:
    """Splits budgets across the campaigns `names`, which have these mean `curves`."""

    names: Array
    curves: CampaignCurves
    bounds: SpendBounds

    def check_minimums(self, budget: float, currency: str) -> None:
        """Raise InputError unless the log supports every minimum, and `budget` covers their sum."""
        minimums, max_spend = self.bounds.minimum, self.curves.max_spend
        if not self.covers_minimums(budget):
            total, available = (format_money(amount, currency) for amount in (float(minimums.sum()), budget))
            raise InputError(
                f"The campaigns' minimums add up to {total}, which is more than the budget of {available}."
            )
        for index in np.flatnonzero(minimums > max_spend * (1 + _TOLERANCE))[:1]:
            asked, limit = (format_money(amounts[index], currency) for amounts in (minimums, max_spend))
            raise InputError(
                f"The minimum for campaign {quote_value(self.names[index])} is {asked}, but the log shows nothing "
                f"for it to buy beyond about {limit}."
            )

    def covers_minimums(self, budget: float) -> bool:
        """Whether `budget` can be split at all."""
        return bool(self.bounds.minimum.sum() <= budget * (1 + _TOLERANCE))

    def split_change(self, budget: float) -> Floats:
        """Each campaign's spend if only the change to `budget` is split, unless the limits need more to move."""
        lower, upper = self._get_range()
        today = self.curves.baseline_spend.clip(lower, upper)
        is_raise = budget >= today.sum()
        return allocate_budget(self.curves, budget, today if is_raise else lower, upper if is_raise else today)

    def split_budget(self, budget: float) -> Floats:
        """Each campaign's spend if all of `budget` is split anew."""
        return allocate_budget(self.curves, budget, *self._get_range())

    def _get_range(self) -> tuple[Floats, Floats]:
        return self.bounds.minimum, np.minimum(self.bounds.maximum, self.curves.max_spend)

    def tabulate_allocation(self, allocated: Floats, reallocated: Floats | None) -> pd.DataFrame:
        """The table `allocation`, for each campaign's `allocated` and `reallocated` spend."""
        curves, today = self.curves, self.curves.baseline_spend
        value = curves.interpolate_totals(curves.value, today)
        columns = {
            "campaign": self.names,
            "spend": today,
            "value": value,
            "marginal_cost": curves.compute_marginal_costs(today),
            "extra_spend": subtract_exactly(allocated, today),
            "extra_value": subtract_exactly(curves.interpolate_totals(curves.value, allocated), value),
            "allocated_marginal_cost": curves.compute_marginal_costs(allocated),
            "reallocated_spend": np.nan if reallocated is None else reallocated,
        }
        return pd.DataFrame(columns)

    def tabulate_marginal_costs(self, allocated: Floats) -> pd.DataFrame:
        """The table `marginal_costs`: each campaign's curve around today's and its `allocated` spend."""
        today = self.curves.baseline_spend
        spend = np.sort(np.column_stack([today[:, None] * _CHARTED_MULTIPLES, allocated]))
        limits = np.minimum(self.curves.max_spend, np.maximum(2 * today, 1.25 * allocated))
        costs = np.where(spend <= limits[:, None] * (1 + _TOLERANCE), self.curves.compute_marginal_costs(spend), np.nan)
        columns = {
            "campaign": self.names.repeat(spend.shape[1]),
            "spend": spend.ravel(),
            "marginal_cost": costs.ravel(),
        }
        return pd.DataFrame(columns).dropna().drop_duplicates(ignore_index=True)


def subtract_exactly(after: Floats, before: Floats) -> Floats:
    """`after` − `before`, with rounding error set to 0 so that no price is computed from it."""
    return np.where(np.isclose(after, before, rtol=_TOLERANCE, atol=0), 0.0, after - before)
