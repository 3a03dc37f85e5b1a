"""A log's auctions as chronological partitions, and passes over them. A short log has one partition, in memory.

A partition has the columns:

    "index"         0, 1, … through the flight
    "value"
    "price"         the price to beat; NaN where a loss or a first-price payment censors it
    "minutes"       from the start of the flight
    "group"         an index into the groups, each of which is one campaign on one day
    "bid", "won"    only in a bidder's log
    "click"         if the log has it; NaN where a lost auction has none
    "is_first_price"    only if some auctions are, and so is "payment"
    "payment"       in a bidder's log, what a win cost; 0 for a loss

After imputation it has no "minutes" or "click", and has the masks "is_extrapolated" and "is_unsupported".
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Partition, PartitionStore
from slatelab.engine.data.sorting import partition_by_key


class AuctionTotals(NamedTuple):
    """Sums over a log's auctions. Those over wins are 0 unless it is a bidder's log."""

    auction_count: float
    valued_count: float  # Of the auctions whose value is above 0.
    censored_count: float
    free_count: float
    first_price_count: float
    cost: float  # The sum of the observed prices.
    win_count: float
    censored_win_count: float
    won_spend: float
    won_value: float
    won_clicks: float


def get_payments(rows: Partition) -> Floats:
    """What each of `rows` cost, if it was won."""
    return rows.get("payment", rows["price"])


def select_bidder_columns(rows: Partition) -> Partition:
    """The columns of a bidder's `rows` that remain after imputation."""
    names = ("index", "group", "value", "price", "bid", "won", "is_first_price", "payment")
    return {name: rows[name] for name in names if name in rows}


def compute_totals(rows: Partition) -> Floats:
    """The fields of AuctionTotals for the partition `rows`."""
    values, prices, won = rows["value"], rows["price"], rows.get("won", slice(0))
    counts = [
        len(values),
        *map(np.count_nonzero, (values, np.isnan(prices), prices == 0, rows.get("is_first_price", False))),
    ]
    clicks = rows["click"][won].sum() if "click" in rows else 0
    won_sums = [len(values[won]), np.isnan(prices[won]).sum(), get_payments(rows)[won].sum(), values[won].sum(), clicks]
    return np.array([*counts, np.nansum(prices), *won_sums], float)


@dataclass(frozen=True)
class AuctionLog:
    """The auctions of one flight."""

    source: Log
    store: PartitionStore
    totals: AuctionTotals  # Of the logged prices, even after imputation.
    duration: float  # Of the flight, in minutes.
    has_times: bool
    has_clicks: bool  # Whether every click and every price is known.
    is_bidder_log: bool
    has_drawn_rules: bool  # Whether the rules of lost auctions were drawn at random, because no column gives them.
    group_campaigns: Array  # (groups,): campaign names.
    group_days: Array  # (groups,): ISO dates, or empty strings.
    currency: str  # A symbol or a code. This and `value_name` are empty if nothing gives them.
    value_name: str  # What the sum of the values counts, in the plural.

    @property
    def is_censored(self) -> bool:
        """Whether any logged price is unobserved."""
        return self.totals.censored_count > 0

    @cached_property
    def campaigns(self) -> Array:
        """The distinct names of `group_campaigns`, sorted."""
        return np.unique(self.group_campaigns)

    @cached_property
    def campaign_codes(self) -> Ints:
        """Each group's index in `campaigns`."""
        return np.searchsorted(self.campaigns, self.group_campaigns)

    @property
    def first_price_share(self) -> float:
        """Of the auctions."""
        return self.totals.first_price_count / self.totals.auction_count

    def sum_partitions(self, function: Callable[[Partition], ArrayLike], label: str) -> Array:
        """The sum of `function` over the partitions. `label` starts the progress messages."""
        return np.asarray(sum(np.asarray(function(rows)) for rows in self.store.iterate_partitions(label)))

    def sum_by_group(self, rows: Partition, *amounts: Array) -> Floats:
        """The sums of each of `amounts`, which have one entry for each of `rows`, as (amounts, groups)."""
        return np.array([np.bincount(rows["group"], each, len(self.group_days)) for each in amounts], float)

    def partition_by_key(
        self, add_keys: Callable[[Partition], Partition], label: str, auction_count: int | None = None
    ) -> AbstractContextManager[PartitionStore]:
        """A temporary store of the rows that `add_keys` returns for each partition, in ranges of their "key".

        Args:
            add_keys: It must keep the column "index".
            label: Starts the progress messages.
            auction_count: If given, only that many of the first auctions are read.
        """
        return partition_by_key(
            self.source, lambda function: map(function, map(add_keys, self.iterate_partitions(label, auction_count)))
        )

    def iterate_partitions(self, label: str, auction_count: int | None = None) -> Iterator[Partition]:
        """The partitions, or their first `auction_count` rows. `label` starts the progress messages."""
        for rows in self.store.iterate_partitions(label):
            if auction_count is not None and rows["index"][-1] + 1 >= auction_count:
                yield {name: column[: auction_count - rows["index"][0]] for name, column in rows.items()}
                return
            yield rows
