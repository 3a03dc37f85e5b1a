"""The effect of a change of budget, and whether it is statistically significant.

Headlines, tiles, charts and tables of simulations and replays all quote a price only through `assess_budget_change`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from slatelab.engine.stats.accumulators import Moments
from slatelab.engine.stats.intervals import NON_NEGATIVE, Estimate

# A controller's first bids depend on its budget, so even an unused budget shifts its conversions slightly. Where the
# budget does not bind, only a gain of at least this share of the baseline's conversions is attributed to it.
_MIN_UNBOUND_GAIN = 0.01


@dataclass(frozen=True)
class BudgetChange:
    """The difference between one subject's outcomes at two budgets."""

    extra: float  # The change in budget; negative for a cut.
    gain: Estimate  # The change in conversions.
    cost: float  # The change in spend.
    price: Estimate  # cost / gain. NaN unless both are significant and have the sign of `extra`.
    is_significant: bool  # Whether `gain` is distinguishable from 0.
    is_binding: bool  # Whether hindsight or the controller spends as much as the smaller budget in any flight.

    @property
    def has_price(self) -> bool:
        """Whether a cost per extra conversion may be quoted."""
        return not math.isnan(self.price.value)


def assess_budget_change(
    extra: float,
    gain: Estimate,
    cost: Estimate,
    price: Estimate,
    baseline_value: float,
    is_binding: bool,
    noise_margin: float = 0,
) -> BudgetChange:
    """The BudgetChange with these fields, which keeps `price` only if `gain` and `cost` are significant.

    Args:
        baseline_value: The conversions at the baseline budget.
        noise_margin: A 95% margin, in conversions, for a `gain` that has no interval.
    """
    threshold = max(noise_margin, baseline_value * (1e-9 if is_binding else _MIN_UNBOUND_GAIN))
    is_significant = _is_nonzero(gain) and abs(gain.value) > threshold
    has_price = is_significant and _is_nonzero(cost) and gain.value * extra > 0 and cost.value * extra > 0
    price = price.clip(*NON_NEGATIVE) if has_price else Estimate(math.nan)
    return BudgetChange(extra, gain, cost.value, price, is_significant, is_binding)


def assess_paired_flights(extra: float, differences: Moments, baseline_value: float, is_binding: bool) -> BudgetChange:
    """As `assess_budget_change`, from the per-flight `differences` in conversions (row 0) and in spend (row 1)."""
    gain, cost, price = differences.estimate_mean(0), differences.estimate_mean(1), differences.estimate_ratio(1, 0)
    return assess_budget_change(extra, gain, cost, price, baseline_value, is_binding)


def tabulate_budget_changes(baseline_budget: float, changes: Iterable[BudgetChange]) -> pd.DataFrame:
    """The table `budget_changes`: one row for each of the `changes` from `baseline_budget`."""
    rows = [
        (baseline_budget + item.extra, item.extra, *item.gain, item.is_significant, item.cost, item.price.value)
        for item in changes
    ]
    return pd.DataFrame(rows, columns=["budget", "extra", *Estimate._fields, "is_significant", "cost", "price"])


def _is_nonzero(estimate: Estimate) -> bool:
    return estimate.value != 0 if math.isnan(estimate.margin) else estimate.excludes_zero
