"""The hindsight optimum: the maximum value that a bidder could win if it knew every price in advance.

    maximize Σ v x   subject to   Σ p x ≤ B,   Σ p x ≤ C Σ v x,   0 ≤ x ≤ 1

Both constraints favor auctions of low cost p / v, so the optimum buys in that order until one binds, and takes a
fraction of the last auction. A search on the cutoff narrows the choice to a few auctions, and only those are sorted.
"""

import math
from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Array, Bools, Floats
from slatelab.engine.environments.auctions.clearing import sum_wins
from slatelab.engine.jit import compile_kernel

_SORT_THRESHOLD = 1000  # Up to this many auctions are sorted faster than they are searched.
_MAX_SEARCH_ITERATIONS = 30  # Ties can prevent the bracket from narrowing; the sort then handles the remainder.


class Optimum(NamedTuple):
    """The totals of the optimal allocation."""

    value: float
    spend: float
    wins: float
    cutoff: float  # 1 / λ: the cost per unit of value of the costliest auction bought, or of the first excluded.
    is_constrained: bool  # False if every auction of positive value was bought, so that λ is 0.

    @property
    def shadow_price(self) -> float:
        """λ, the value bought by the marginal unit of budget."""
        return 1 / self.cutoff if self.is_constrained else 0.0


class _BidOutcome(NamedTuple):
    """The totals won by bidding `bid_factor` × value."""

    bid_factor: float
    value: float
    spend: float
    wins: int


def solve_hindsight(
    values: Floats,
    prices: Floats,
    budget: float,
    cpa_cap: float = math.inf,
    initial_cutoff: float = 1.0,
    bought: tuple[float, float] = (0.0, 0.0),
) -> Optimum:
    """Solve the linear program for `values` and `prices` of shape (auctions,). Of equal costs, the first is bought.

    Args:
        initial_cutoff: It affects only speed.
        bought: The value and the spend of cheaper auctions that were left out. The result's `wins` excludes those.
    """
    low, high = _bracket_cutoff(values, prices, budget, cpa_cap, initial_cutoff, bought)
    marginal_values, marginal_prices = _select_marginal_auctions(values, prices, low.bid_factor, high.bid_factor)
    order = np.argsort(marginal_prices / marginal_values, kind="stable")
    optimum = Optimum(
        *_buy_greedily(marginal_values[order], marginal_prices[order], low.value, low.spend, low.wins, budget, cpa_cap)
    )
    if optimum.is_constrained:
        return optimum
    costs = prices[values > 0] / values[values > 0].astype(float)
    return optimum._replace(cutoff=float(costs.max(initial=0)) or initial_cutoff)


def compare_with_cutoff(optimum: Optimum, values: Floats, prices: Floats) -> tuple[Bools, Bools]:
    """The masks of the auctions whose `prices` over `values` are below the cutoff of `optimum`, and equal to it."""
    costs = np.divide(prices, values, out=np.full(len(prices), np.inf), where=values > 0)
    is_below, is_tied = costs < optimum.cutoff * (1 - 1e-12), costs <= optimum.cutoff * (1 + 1e-12)
    return is_below, is_tied & ~is_below


def _bracket_cutoff(
    values: Floats, prices: Floats, budget: float, cpa_cap: float, bid_factor: float, bought: tuple[float, float]
) -> tuple[_BidOutcome, _BidOutcome]:
    """A feasible and an infeasible bid factor with few auctions between them, searched from `bid_factor`."""
    low, high = _BidOutcome(-1.0, *bought, 0), _BidOutcome(math.inf, math.inf, math.inf, len(values))
    elasticity, previous_factor, previous_utilization = 2.0, bid_factor, 0.0
    for _ in range(_MAX_SEARCH_ITERATIONS):
        if high.wins - low.wins <= _SORT_THRESHOLD:
            break
        won_value, spend, win_count = _sum_wins(values, prices, bid_factor)
        outcome = _BidOutcome(bid_factor, bought[0] + won_value, bought[1] + spend, win_count)
        utilization = outcome.spend and max(outcome.spend / budget, outcome.spend / (cpa_cap * outcome.value))
        low, high = (outcome, high) if utilization <= 1 else (low, outcome)
        if utilization and previous_utilization and bid_factor != previous_factor:
            slope = math.log(utilization / previous_utilization) / math.log(bid_factor / previous_factor)
            elasticity = max(slope, 0.05)
        previous_factor, previous_utilization = bid_factor, utilization
        # A secant step on log scales, slightly past the root so that the bracket closes from both sides.
        overshoot = math.copysign(_SORT_THRESHOLD / 8 / max(outcome.wins, _SORT_THRESHOLD), 1 - utilization)
        bid_factor *= math.exp(min(max((overshoot - math.log(utilization or 1e-9)) / elasticity, -2), 2))
        if not low.bid_factor < bid_factor < high.bid_factor:
            bid_factor = (max(low.bid_factor, 0) + high.bid_factor) / 2
    return low, high


@compile_kernel(allocates=False)
def _sum_wins(values: Array, prices: Array, bid_factor: float) -> tuple[float, float, int]:
    _, win_count, won_value, spend, _ = sum_wins(values, prices, bid_factor)
    return won_value, spend, win_count


def _select_marginal_auctions(values: Array, prices: Array, low_factor: float, high_factor: float) -> Floats:
    """The values and prices, as two rows, of the auctions that `high_factor` wins and `low_factor` does not."""
    is_marginal = np.empty(len(values), bool)
    _mark_marginal_auctions(values, prices, low_factor, high_factor, is_marginal)
    indices = np.flatnonzero(is_marginal)
    return np.array([values[indices], prices[indices]], np.float64)


@compile_kernel(allocates=False)
def _mark_marginal_auctions(values: Array, prices: Array, low_factor: float, high_factor: float, mask: Bools) -> None:
    low, high = values.dtype.type(low_factor), values.dtype.type(high_factor)
    for index in range(values.size):
        value, price = values[index], prices[index]
        mask[index] = (price > low * value) & (price <= high * value) & (value > 0)


@compile_kernel(allocates=False)
def _buy_greedily(
    values: Floats, prices: Floats, won_value: float, spend: float, win_count: int, budget: float, cpa_cap: float
) -> tuple[float, float, float, float, bool]:
    """Add auctions that are sorted by cost to the totals until a constraint binds. Returns the fields of Optimum."""
    for index in range(values.size):
        value, price = values[index], prices[index]
        fraction = (budget - spend) / price if spend + price > budget else 1.0
        if price > cpa_cap * value:
            fraction = min(fraction, max(cpa_cap * won_value - spend, 0.0) / (price - cpa_cap * value))
        if fraction < 1:
            total_spend = min(spend + fraction * price, budget)
            return won_value + fraction * value, total_spend, win_count + index + fraction, price / value, True
        won_value, spend = won_value + value, spend + price
    return won_value, spend, float(win_count + values.size), 0.0, False
