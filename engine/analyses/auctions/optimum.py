"""The hindsight optimum of a log. Its auctions are split into ranges of cost, and only one range is searched."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from slatelab.engine.analyses.auctions.auction_log import AuctionLog
from slatelab.engine.arrays import Floats
from slatelab.engine.data.partitions import Partition, PartitionStore, select_rows
from slatelab.engine.policies.pacing.hindsight import Optimum, compare_with_cutoff, solve_hindsight

_LABEL = "Finding the optimum"


class HindsightSolver:
    """Solves for any budget. The partitions of `store` are ascending ranges of price over value."""

    def __init__(self, store: PartitionStore) -> None:
        self._store = store
        sums = [
            (rows["value"].sum(), rows["price"].sum(), len(rows["value"])) for rows in store.iterate_partitions(_LABEL)
        ]
        self._cumulative = np.cumsum([(0, 0, 0), *sums], axis=0)  # The value, spend and wins before each partition.

    def find_optimum(self, budget: float, cpa_cap: float = math.inf, initial_cutoff: float = 1.0) -> Optimum:
        """The result of `solve_hindsight` on all the auctions, with these arguments."""
        values, spends, _ = self._cumulative[1:-1].T
        position = int(np.argmax(np.append((spends > budget) | (spends / cpa_cap > values), True)))
        rows, (value, spend, win_count) = self._store.load_partition(position), self._cumulative[position].tolist()
        optimum = solve_hindsight(rows["value"], rows["price"], budget, cpa_cap, initial_cutoff, (value, spend))
        is_constrained = optimum.is_constrained or position < len(values)
        return optimum._replace(wins=win_count + optimum.wins, is_constrained=is_constrained)


@contextmanager
def open_solver(log: AuctionLog, auction_count: int | None = None) -> Iterator[HindsightSolver]:
    """The solver for all auctions of `log`, or for the first `auction_count`. Some must have a value above 0."""

    def add_costs(rows: Partition) -> Partition:
        valued = select_rows({name: rows[name] for name in ("index", "value", "price")}, rows["value"] > 0)
        return valued | {"key": valued["price"] / valued["value"]}

    with log.partition_by_key(add_costs, _LABEL, auction_count) as store:
        yield HindsightSolver(store)


def sum_optimal_purchases(log: AuctionLog, optimum: Optimum, sum_amounts: Callable[[Partition], Floats]) -> Floats:
    """`sum_amounts` of the auctions of `log` that `optimum` buys. Ties at the cutoff get equal fractions."""
    values, amounts = np.zeros(2), np.zeros(())
    for rows in log.iterate_partitions(_LABEL):
        masks = compare_with_cutoff(optimum, rows["value"], rows["price"])
        subsets = [select_rows(rows, np.flatnonzero(mask)) for mask in masks]
        values += [subset["value"].sum() for subset in subsets]
        amounts = amounts + np.array([sum_amounts(subset) for subset in subsets])
    fraction = (optimum.value - values[0]) / values[1] if values[1] else 0.0
    return np.asarray(amounts[0] + min(max(fraction, 0.0), 1.0) * amounts[1])
