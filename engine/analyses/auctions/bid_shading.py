"""What a bidder would save in its first-price auctions, at the same value, with the best bid for each value.

In each bin of a campaign's values, the bid b maximizes λ V(b) − b N(b), for the value V and the number N of the
auctions that b wins. λ is set so that the campaign wins the value that it did. Bids are chosen on half of the auctions
and scored on the other half, and the reverse, so that overfitting counts as no saving.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.analyses.auctions.auction_log import AuctionLog
from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.data.partitions import Partition, select_rows
from slatelab.engine.data.sorting import select_sample

_LABEL = "Comparing bid shading"
_MIN_WIN_COUNT, _MAX_CAMPAIGNS = 200, 50  # Smaller campaigns, and further ones, keep their bids.
_MAX_VALUE_BINS, _VALUE_RANGE_STDS = 24, 2.75  # Bins cover this many standard deviations of log value on either side.
_BID_STEP, _BID_COUNT = 0.025, 320  # The grid of log bid, around a campaign's mean.
_RELATIVE_BIDS = np.append(0, np.exp(_BID_STEP * (np.arange(_BID_COUNT) - _BID_COUNT / 2)))
_MULTIPLIERS = np.geomspace(0.3, 100, 120)  # Of λ, relative to today's cost per unit of value.


class ShadingOutcome(NamedTuple):
    """The result of better shading, on one set of prices."""

    saving: float
    bids: Floats  # (campaigns, value bins)


@dataclass(frozen=True)
class ShadingStudy:
    """The first-price auctions of the campaigns whose shading is assessed. Arrays start with the axis of those."""

    campaigns: Ints  # Their indices in `AuctionLog.campaigns`, from the largest spend.
    slots: Ints  # (groups,): the index of each group's campaign in `campaigns`, or −1.
    spend: Floats  # This and `value` are of today's wins.
    value: Floats
    log_bids: Floats  # The mean.
    lowest_edges: Floats  # Of the bins of log value.
    bin_widths: Floats
    bin_counts: Ints

    @classmethod
    def from_log(cls, log: AuctionLog) -> ShadingStudy | None:
        """The study of the bidder's `log`, or None if no campaign has enough first-price wins."""

        def sum_moments(partition: Partition) -> Floats:
            rows = _select_assessed_rows(partition)
            won, log_values = rows["won"], np.log(rows["value"])
            amounts = (won, won * rows["payment"], won * rows["value"], np.log(rows["bid"]), log_values, log_values**2)
            codes = log.campaign_codes[rows["group"]]
            return np.array([np.bincount(codes, each, len(log.campaigns)) for each in (*amounts, None)], float)

        sums = log.sum_partitions(sum_moments, _LABEL)
        campaigns = np.flatnonzero((sums[0] >= _MIN_WIN_COUNT) & (sums[1] > 0))
        if not len(campaigns := campaigns[np.argsort(-sums[1, campaigns], kind="stable")][:_MAX_CAMPAIGNS]):
            return None
        (win_counts, spend, value), (log_bids, means, squares) = (
            sums[:3, campaigns],
            sums[3:6, campaigns] / sums[6, campaigns],
        )
        half_ranges = _VALUE_RANGE_STDS * np.sqrt(np.maximum(squares - means**2, 1e-6))
        bin_counts = np.clip(np.sqrt(win_counts) / 4, 1, _MAX_VALUE_BINS).astype(np.int64) | 1
        slots = np.full(len(log.campaigns), -1)
        slots[campaigns] = np.arange(len(campaigns))
        return cls(
            campaigns,
            slots[log.campaign_codes],
            spend,
            value,
            log_bids,
            means - half_ranges,
            2 * half_ranges / bin_counts,
            bin_counts,
        )

    def optimize_bids(self, log: AuctionLog) -> ShadingOutcome:
        """The outcome on `log`, whose prices are all known or imputed."""
        shape = (len(self.campaigns), _MAX_VALUE_BINS + 1, 2, len(_RELATIVE_BIDS) + 1)

        def sum_wins(partition: Partition) -> Floats:
            rows, slots, bins = self._locate_rows(partition)
            nodes = np.searchsorted(_RELATIVE_BIDS[1:], rows["price"] / np.exp(self.log_bids[slots])) + 1
            nodes[rows.get("is_unsupported", slice(0))] = len(_RELATIVE_BIDS)
            cells = np.ravel_multi_index((slots, bins, select_sample(rows["index"], 0.5), nodes), shape)
            return np.array([np.bincount(cells, each, np.prod(shape)).reshape(shape) for each in (None, rows["value"])])

        counts, values = np.cumsum(log.sum_partitions(sum_wins, _LABEL)[..., :-1], axis=-1)
        saving, best_bids = 0.0, np.full(shape[:2], np.nan)
        for slot, bin_count in enumerate(self.bin_counts.tolist()):
            bids = np.exp(self.log_bids[slot]) * _RELATIVE_BIDS
            spend, best_bids[slot, :bin_count] = _match_value(
                bids, counts[slot, :bin_count], values[slot, :bin_count], self.spend[slot], self.value[slot]
            )
            saving += max(self.spend[slot] - spend, 0)
        return ShadingOutcome(saving, best_bids)

    def tabulate_bids(self, log: AuctionLog, outcomes: Sequence[ShadingOutcome]) -> pd.DataFrame:
        """The table `shading`: by campaign and bin, the mean value and bid of `log`, and the bid in `outcomes`."""
        shape = outcomes[0].bids.shape

        def sum_bins(partition: Partition) -> Floats:
            rows, slots, bins = self._locate_rows(partition)
            amounts = (None, rows["value"], rows["bid"])
            return np.array([np.bincount(slots * shape[1] + bins, each, shape[0] * shape[1]) for each in amounts])

        counts, values, bids = log.sum_partitions(sum_bins, _LABEL)
        columns = {
            "campaign": log.campaigns[self.campaigns].repeat(shape[1]),
            "auctions": counts.astype(np.int64),
            "value": values / counts.clip(1),
            "bid": bids / counts.clip(1),
            "better_bid": np.mean([outcome.bids for outcome in outcomes], axis=0).ravel(),
        }
        return pd.DataFrame(columns).query("auctions > 0").reset_index(drop=True)

    def _locate_rows(self, partition: Partition) -> tuple[Partition, Ints, Ints]:
        """The assessed rows of `partition`, with the slot of each one's campaign and its bin of value."""
        rows = _select_assessed_rows(partition)
        rows = select_rows(rows, self.slots[rows["group"]] >= 0)
        slots = self.slots[rows["group"]]
        positions = (np.log(rows["value"]) - self.lowest_edges[slots]) / self.bin_widths[slots]
        return rows, slots, positions.clip(0, self.bin_counts[slots] - 1).astype(np.int64)


def _select_assessed_rows(rows: Partition) -> Partition:
    return select_rows(rows, rows["is_first_price"] & (rows["bid"] > 0) & (rows["value"] > 0))


def _match_value(bids: Floats, counts: Floats, values: Floats, spend: float, value: float) -> tuple[float, Floats]:
    """The spend at which the best of `bids` win today's `value`, or infinity, and those bids by bin.

    Args:
        counts: (bins, 2 halves, bids): the auctions that each bid wins. `values` is their value.
        spend: Today's.
    """
    costs = bids * counts
    multipliers = _MULTIPLIERS[:, None, None, None] * spend / value
    choices = (multipliers * values - costs).argmax(axis=-1)[..., ::-1]  # (multipliers, bins, the other half)
    cells = (np.arange(len(counts))[:, None], np.arange(2), choices)
    total_values, total_costs = (np.maximum.accumulate(each[cells].sum(axis=(1, 2))) for each in (values, costs))
    position = min(int(np.searchsorted(total_values, value)), len(total_values) - 1)
    return float(np.interp(value, total_values, total_costs, right=np.inf)), bids[choices[position]].mean(axis=1)
