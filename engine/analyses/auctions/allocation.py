"""The split of a budget across campaigns at equal marginal cost. Each campaign scales all its bids by one factor.

The split is greedy on the concave envelopes of the campaigns' value against spend, which is optimal except for the one
campaign that stops within a segment of its envelope. That one then trades with each of the others on the true curves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from slatelab.engine.analyses.auctions.auction_log import AuctionLog
from slatelab.engine.analyses.auctions.spend_curves import MAX_UNSUPPORTED_SHARE, GroupTotals, tabulate_costs
from slatelab.engine.arrays import Floats
from slatelab.engine.data.partitions import Partition

_BASELINE_NODE = 100
# The factors at which curves are tabulated: 0, and then from 1/140 to 150 in steps of 0.5% near 1.
_FACTORS = np.append(0, np.exp(0.1 * np.sinh(0.046 * np.arange(1 - _BASELINE_NODE, _BASELINE_NODE + 1))))
_MAX_TRADES, _TRADE_STEPS = 5, 501
_MARGINAL_WINDOW = 0.1  # A marginal cost is the mean over this share of the spend, on either side.


class CampaignCurves(NamedTuple):
    """Cumulative totals at each factor on the bids. Each array is (campaigns, factors)."""

    spend: Floats
    value: Floats
    extrapolated_value: Floats
    unsupported_excess: Floats  # The unsupported prices of the added auctions, less the share of all that may be.

    @classmethod
    def compute_mean(cls, curves: Sequence[CampaignCurves]) -> CampaignCurves:
        """The mean of `curves` at each factor."""
        return cls(*(np.mean(arrays, axis=0) for arrays in zip(*curves, strict=True)))

    @property
    def baseline_spend(self) -> Floats:
        """Each campaign's spend with the bids that it logged."""
        return self.spend[:, _BASELINE_NODE]

    @property
    def max_spend(self) -> Floats:
        """The most that the log supports for each campaign. Spend that wins nothing more is left out."""
        is_allowed = (self.unsupported_excess <= 0) & (np.diff(self.value, prepend=0) > 0)
        return np.asarray(np.maximum(np.where(is_allowed, self.spend, 0).max(axis=1), self.baseline_spend))

    def interpolate_totals(self, totals: Floats, spend: Floats) -> Floats:
        """`totals`, which is one of the arrays, at each campaign's `spend`: (campaigns,) or (campaigns, points)."""
        return np.array([np.interp(*arrays) for arrays in zip(spend, self.spend, totals, strict=True)])

    def compute_totals(self, spend: Floats) -> GroupTotals:
        """What each campaign buys with its `spend`."""
        return GroupTotals(
            spend, *(self.interpolate_totals(each, spend) for each in (self.value, self.extrapolated_value))
        )

    def compute_marginal_costs(self, spend: Floats) -> Floats:
        """The cost of a unit of value around `spend`, which is as in `interpolate_totals`. NaN where there is none."""
        limits = self.max_spend.reshape(-1, *[1] * (spend.ndim - 1))
        low, high = (1 - _MARGINAL_WINDOW) * spend, np.minimum((1 + _MARGINAL_WINDOW) * spend, limits)
        gains = self.interpolate_totals(self.value, high) - self.interpolate_totals(self.value, low)
        return np.asarray(np.divide(high - low, gains, out=np.full(gains.shape, np.nan), where=gains > 0))


def compute_campaign_curves(log: AuctionLog) -> CampaignCurves:
    """The curves of the bidder's `log`, whose prices are all known or imputed."""
    shape = len(log.campaigns), len(_FACTORS) + 1

    def sum_by_factor(partition: Partition) -> Floats:
        rows = tabulate_costs(partition)
        cells = log.campaign_codes[rows["group"]] * shape[1] + np.searchsorted(_FACTORS, rows["factor"])
        bids = rows.get("bid", np.zeros(len(cells)))
        excess = rows["price"] * (rows["factor"] > 1) * (rows["is_unsupported"] - MAX_UNSUPPORTED_SHARE)
        amounts = (rows["price"] * (bids == 0), bids, rows["value"], rows["extrapolated"], excess)
        return np.array([np.bincount(cells, each, shape[0] * shape[1]).reshape(shape) for each in amounts])

    prices, bids, *totals = np.cumsum(log.sum_partitions(sum_by_factor, "Comparing campaigns")[..., :-1], axis=2)
    return CampaignCurves(prices + _FACTORS * bids, *totals)


def allocate_budget(curves: CampaignCurves, budget: float, lower: Floats, upper: Floats) -> Floats:
    """Each campaign's spend from `lower` to `upper` that buys the most value. What none can use of `budget` is left."""
    free_budget = max(budget - float(lower.sum()), 0)
    upper = np.clip(upper, lower, lower + free_budget)
    widths, slopes = np.zeros((2, len(lower), len(_FACTORS) + 1))
    edges = np.column_stack([lower, curves.spend.clip(lower[:, None], upper[:, None]), upper])
    for campaign, (width, gain) in enumerate(
        zip(np.diff(edges), np.diff(curves.interpolate_totals(curves.value, edges)), strict=True)
    ):
        if (is_used := width > 0).any():
            widths[campaign] = width
            slopes[campaign, is_used] = isotonic_regression(
                gain[is_used] / width[is_used], weights=width[is_used], increasing=False
            ).x
    order = np.argsort(-slopes, axis=None, kind="stable")
    sorted_widths = widths.ravel()[order]
    bought = np.clip(free_budget - (np.cumsum(sorted_widths) - sorted_widths), 0, sorted_widths)
    campaigns = order // widths.shape[1]
    spend = lower + np.bincount(campaigns, bought, len(lower))
    if bought.any():
        _trade_spend(curves, spend, int(campaigns[np.flatnonzero(bought)[-1]]), lower, upper)
    return np.asarray(spend)


def _trade_spend(curves: CampaignCurves, spend: Floats, campaign: int, lower: Floats, upper: Floats) -> None:
    """Make the best transfer of `spend` between `campaign` and another, in place, and go on from that other."""
    for _ in range(_MAX_TRADES):
        most_given = np.minimum(spend[campaign] - lower[campaign], upper - spend)
        most_taken = np.minimum(upper[campaign] - spend[campaign], spend - lower)
        transfers = np.column_stack([np.zeros(len(spend)), np.linspace(-most_taken, most_given, _TRADE_STEPS, axis=1)])
        transfers[campaign] = 0
        values = curves.interpolate_totals(curves.value, spend[:, None] + transfers)
        values += np.interp(spend[campaign] - transfers, curves.spend[campaign], curves.value[campaign])
        gains = values - values[:, :1]
        other, step = divmod(int(gains.argmax()), gains.shape[1])
        if gains[other, step] <= 1e-9 * values[other, 0]:
            return
        spend[[other, campaign]] += np.array([1, -1]) * transfers[other, step]
        campaign = other
