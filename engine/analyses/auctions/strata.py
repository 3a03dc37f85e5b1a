"""The strata of a bidder's log: pools of campaigns and days, each divided into bins of value."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.auctions.auction_log import AuctionLog, select_bidder_columns
from slatelab.engine.arrays import Array, Bools, Floats, Ints
from slatelab.engine.data.constraints import check_size
from slatelab.engine.data.partitions import Partition, PartitionStore, select_rows

MAX_STRATUM_ROWS = 3_000_000  # A stratum is held in memory, at about 250 bytes a row.
_WINS_PER_STRATUM, _MAX_VALUE_BINS = 200, 24
_LABEL = "Grouping similar auctions"


class Pools(NamedTuple):
    """Sets of groups whose prices are estimated together. First-price and second-price auctions never share one."""

    codes: Ints  # (rules, groups): the pool of each group's second-price and, if they are apart, first-price auctions.
    sums: Floats  # (3, pools): the number of rows, the sum of values, and the number of wins or known prices.
    campaigns: Ints  # (pools,): a code that the pools of one campaign share; negative for small campaigns.

    def find_codes(self, rows: Partition) -> Ints:
        """The pool of each of `rows`."""
        return _look_up_cells(self.codes, rows)


def _look_up_cells(table: Ints, rows: Partition) -> Ints:
    return np.asarray(table[1 * rows["is_first_price"] if len(table) > 1 else 0, rows["group"]])


def assign_pools(log: AuctionLog) -> Pools:
    """A group with few wins shares a pool with its campaign; and if that has few too, with all such groups."""
    rule_count = 2 if log.first_price_share > 0 and not log.has_drawn_rules else 1
    cells = np.arange(rule_count * len(log.group_days)).reshape(rule_count, -1)

    def sum_cells(rows: Partition) -> Floats:
        indices = _look_up_cells(cells, rows)
        return np.array(
            [np.bincount(indices, each, cells.size) for each in (None, rows["value"], _is_informative(rows))]
        )

    sums, rules = log.sum_partitions(sum_cells, _LABEL), cells.ravel() // cells.shape[1]
    campaigns = rules * cells.shape[1] + np.tile(log.campaign_codes, rule_count)
    is_small = sums[2] < 2 * _WINS_PER_STRATUM
    can_pool = np.bincount(campaigns, sums[2] * is_small)[campaigns] >= _WINS_PER_STRATUM / 2
    keys = np.where(is_small, np.where(can_pool, cells.size + campaigns, -1 - rules), cells.ravel())
    _, first_cells, codes = np.unique(keys, return_index=True, return_inverse=True)
    pool_sums = np.array([np.bincount(codes, each) for each in sums])
    return Pools(codes.reshape(cells.shape), pool_sums, np.where(keys < 0, keys, campaigns)[first_cells])


def _is_informative(rows: Partition) -> Bools:
    return np.asarray(rows["won"] | ~np.isnan(rows["price"]))


@contextmanager
def partition_by_stratum(log: AuctionLog, pools: Pools) -> Iterator[PartitionStore]:
    """A store of the auctions of `log` with their "stratum". Partitions are ranges of strata, in chronological order.

    A stratum is a range of values in one of `pools`. One of more than MAX_STRATUM_ROWS raises InputError.
    """
    edges, counts = _find_bin_edges(log, pools)
    unit = "auctions of one campaign and day with nearly equal values, in a log whose lost auctions have no price"
    check_size(int(counts.max()), MAX_STRATUM_ROWS, unit, "Use a random share of the auctions, and of the budget.")
    with PartitionStore(log.source, splits_short_log=False) as store:
        # A stratum larger than a partition gets one to itself, and smaller ones are packed.
        starts = np.cumsum(counts) - counts
        partitions = (starts + counts // 2) * store.writer.partition_count // (log.source.row_count + 1)
        for rows in log.iterate_partitions(_LABEL):
            strata = np.searchsorted(edges, pools.find_codes(rows) + 1j * rows["value"])
            columns = select_bidder_columns(rows) | {"stratum": strata}
            store.add_fragments(store.writer.split_rows(columns, partitions[strata]))
        yield store


def split_by_key(rows: Partition, keys: Ints) -> Iterator[Partition]:
    """For each of the distinct `keys` in ascending order, the `rows` that have it, in their order."""
    order = np.argsort(keys, kind="stable")
    return (select_rows(rows, part) for part in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1))


def _find_bin_edges(log: AuctionLog, pools: Pools) -> tuple[Array, Ints]:
    """The last key of each stratum, and its number of rows. A key is pool + i × value, which sorts by both.

    Bins have equal combined weight in rows, value and wins, and are therefore narrow at both ends.
    """

    def add_keys(rows: Partition) -> Partition:
        keys = pools.find_codes(rows) + 1j * rows["value"]
        return {"key": keys, "index": rows["index"], "is_observed": _is_informative(rows)}

    masses, edges = (
        np.zeros(pool_count := len(pools.campaigns)),
        [np.array([complex(pool, np.inf) for pool in range(pool_count)])],
    )
    with log.partition_by_key(add_keys, _LABEL) as store:
        for partition in store.iterate_partitions(_LABEL):
            for rows in split_by_key(partition, partition["key"].real.astype(np.int64)):
                pool, order = int(rows["key"][0].real), np.argsort(rows["key"].imag)
                keys, (row_count, value_sum, win_count) = rows["key"][order], pools.sums[:, pool]
                weights = (
                    1 / row_count + keys.imag / (value_sum or 1) + 2 * rows["is_observed"][order] / max(win_count, 1)
                )
                mass = masses[pool] + np.cumsum(weights)
                bin_count = int(min(max(win_count // _WINS_PER_STRATUM, 1), _MAX_VALUE_BINS))
                targets = (1 + (value_sum > 0) + 2 * (win_count > 0)) * np.arange(1, bin_count) / bin_count
                edges.append(keys[np.searchsorted(mass, targets[(masses[pool] < targets) & (targets <= mass[-1])])])
                masses[pool] = mass[-1]
        last_keys = np.unique(np.concatenate(edges))
        counts = np.zeros(len(last_keys), np.int64)
        for partition in store.iterate_partitions(_LABEL):
            counts += np.bincount(np.searchsorted(last_keys, partition["key"]), minlength=len(counts))
    return last_keys, counts
