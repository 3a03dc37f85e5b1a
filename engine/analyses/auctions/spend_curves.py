"""What each group of a bidder's log buys as a function of its spend, when all its bids are scaled by one factor.

A higher factor wins more auctions. Under first price it also raises the payment for each that was won already.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.auctions.auction_log import AuctionLog, get_payments
from slatelab.engine.arrays import Floats
from slatelab.engine.data.partitions import Partition, select_rows
from slatelab.engine.data.sorting import sort_partition

MAX_UNSUPPORTED_SHARE = 0.1  # Of the prices of the added auctions.
_LABEL = "Scaling the bids"


class GroupTotals(NamedTuple):
    """What a bidder buys. Each array is (groups,), or (campaigns,)."""

    spend: Floats
    value: Floats
    extrapolated_value: Floats  # The part of `value` whose imputed prices lie beyond their support limits.


def tabulate_costs(rows: Partition) -> Partition:
    """Those of a bidder's `rows` that some factor k on their bids wins, and what they then cost.

    The columns are "index", "group", "value", "extrapolated" (a part of the value), "factor" (the least k that wins:
    at most 1 for a logged win, and above 1 for a loss), "price", "is_unsupported" and, only if some auctions are
    first-price, "bid". The cost is k × "bid" where that is above 0, and otherwise "price".
    """
    factors = np.divide(rows["price"], rows["bid"], out=np.zeros(len(rows["bid"])), where=rows["bid"] > 0)
    columns: Partition = {name: rows[name] for name in ("index", "group", "value", "price")}
    columns["factor"] = np.where(rows["won"], np.minimum(factors, 1), np.maximum(factors, 1 + 1e-6))
    columns["extrapolated"] = rows["value"] * rows.get("is_extrapolated", False)
    columns["is_unsupported"] = rows.get("is_unsupported", np.zeros(len(factors), bool))
    if "is_first_price" in rows:
        columns["bid"] = rows["is_first_price"] * np.where(rows["won"], rows["payment"], rows["bid"])
        columns["price"] = np.where(rows["is_first_price"] & (columns["bid"] == 0), 0, rows["price"])  # Never billed.
    is_winnable = (rows["bid"] > 0) | rows["won"]
    return columns if is_winnable.all() else select_rows(columns, is_winnable)


def _add_increments(partitions: Iterable[Partition]) -> Iterator[Partition]:
    """`partitions` from `tabulate_costs`, sorted by group and factor, with the spend that each row adds to its group.

    That is "raise", which the group's earlier first-price wins cost more at the row's factor, and then its own "cost".
    """
    last_group, last_factor, last_sum = -1, 0.0, 0.0
    for rows in partitions:
        if "bid" not in rows:
            yield rows | {"raise": np.zeros(len(rows["price"])), "cost": rows["price"]}
            continue
        groups, factors, bids = rows["group"], rows["factor"], rows["bid"]
        earlier_sums = np.cumsum(bids) - bids
        earlier_sums += last_sum * (groups == last_group) - earlier_sums[np.searchsorted(groups, groups)]
        raises = np.diff(factors, prepend=last_factor).clip(0) * earlier_sums.clip(0)
        last_group, last_factor, last_sum = groups[-1], factors[-1], earlier_sums[-1] + bids[-1]
        yield rows | {"raise": raises, "cost": np.where(bids > 0, factors * bids, rows["price"])}


def compute_group_totals(log: AuctionLog, budgets: Sequence[float]) -> dict[float, GroupTotals]:
    """What each group of `log` buys with its part of each of `budgets`, with a fraction of its marginal auction."""

    def sum_spend(rows: Partition) -> Floats:
        prices = rows["price"] * ((rows["bid"] > 0) | rows["won"])
        first_price_bids = rows["bid"] * rows.get("is_first_price", False)
        return log.sum_by_group(rows, get_payments(rows) * rows["won"], prices, first_price_bids)

    def add_keys(rows: Partition) -> Partition:
        columns = tabulate_costs(rows)
        return columns | {"key": columns["group"] + 0.5 * columns["factor"] / (1 + columns["factor"])}

    actual_spend, capacities, first_price_bids = log.sum_partitions(sum_spend, _LABEL)
    capacities[first_price_bids > 0] = max(budgets)  # Higher first-price bids always spend more.
    shares = np.array([_allocate_budget(budget, actual_spend, capacities) for budget in budgets])
    remaining, totals = shares.copy(), np.zeros((2, *shares.shape))
    with log.partition_by_key(add_keys, _LABEL) as store:
        for rows in _add_increments(map(sort_partition, store.iterate_partitions(_LABEL))):
            cumulative = np.zeros((3, len(rows["key"]) + 1))
            np.cumsum(
                [rows["raise"] + rows["cost"], rows["value"], rows["extrapolated"]], axis=1, out=cumulative[:, 1:]
            )
            groups = np.arange(rows["group"][0], rows["group"][-1] + 1)
            starts, ends, spend = *np.searchsorted(rows["group"], [groups, groups + 1]), cumulative[0]
            targets = spend[starts] + remaining[:, groups]
            cutoffs = np.clip(np.searchsorted(spend, targets, side="right") - 1, starts, ends)
            nexts, costs = np.minimum(cutoffs + 1, ends), rows["cost"].take(cutoffs, mode="clip")
            fractions = 1 - np.divide(spend[nexts] - targets, costs, out=np.ones(targets.shape), where=costs > 0)
            before, after = cumulative[1:, cutoffs], cumulative[1:, nexts]
            totals[:, :, groups] += before + fractions.clip(0) * (after - before) - cumulative[1:, None, starts]
            remaining[:, groups] -= spend[ends] - spend[starts]
    return {budget: GroupTotals(shares[index], *totals[:, index]) for index, budget in enumerate(budgets)}


def _allocate_budget(budget: float, actual: Floats, capacities: Floats) -> Floats:
    """Split `budget` in proportion to `actual` spend. What exceeds a group's capacity goes to the other groups."""
    active = np.flatnonzero(actual > 0)
    order = active[np.argsort(capacities[active] / actual[active])]
    saturation_scales, unsaturated_spend = capacities[order] / actual[order], actual.sum() - np.cumsum(actual[order])
    saturation_budgets = np.cumsum(capacities[order]) + saturation_scales * unsaturated_spend
    scale = np.interp(budget, np.append(0, saturation_budgets), np.append(0, saturation_scales))
    return np.asarray(np.minimum(scale * actual, capacities))


def find_max_budget(log: AuctionLog) -> float:
    """The largest budget whose added auctions in the imputed `log` are at most MAX_UNSUPPORTED_SHARE unsupported."""

    def add_keys(rows: Partition) -> Partition:
        columns = tabulate_costs(rows)
        return columns | {"key": columns["factor"], "group": np.zeros_like(columns["group"])}

    sums, max_budget = np.zeros((3, 1)), log.totals.won_spend
    with log.partition_by_key(add_keys, _LABEL) as store:
        for rows in _add_increments(map(sort_partition, store.iterate_partitions(_LABEL))):
            prices = rows["price"] * (rows["factor"] > 1)
            sums = sums[:, -1:] + np.cumsum(
                [rows["raise"] + rows["cost"], prices, prices * rows["is_unsupported"]], axis=1
            )
            spend, added, unsupported = sums
            max_budget = float(
                spend[(added > 0) & (unsupported <= MAX_UNSUPPORTED_SHARE * added)].max(initial=max_budget)
            )
    return max_budget
