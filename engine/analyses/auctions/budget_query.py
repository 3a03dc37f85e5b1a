"""The budgets that a replay compares, from its settings and what the log can support."""

import math
from dataclasses import dataclass

from slatelab.engine.analyses.auctions.auction_log import AuctionLog
from slatelab.engine.analyses.auctions.kaplan_meier import MAX_EXTRAPOLATION_RATIO
from slatelab.engine.policies.pacing.controllers import select_featured_controller
from slatelab.engine.text import format_money
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.pacing import ReplaySettings
from slatelab.scenarios.values import round_significant

_BUDGET_MULTIPLES = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3)  # Of the baseline.


@dataclass(frozen=True)
class BudgetQuery:
    """The budgets that a replay compares."""

    budget: float  # The controllers' budget.
    baseline: float  # The reference for changes: the actual spend in a bidder's log, and otherwise `budget`.
    target: float  # The budget that the headline compares with `baseline`.
    subject: str  # Whose budget changes: "actual", or a controller.
    max_budget: float  # The largest budget that the log supports, possibly infinite.

    def list_budgets(self) -> list[float]:
        """The baseline, the target and the supported multiples of the baseline, in ascending order."""
        budgets = [multiple * self.baseline for multiple in _BUDGET_MULTIPLES]
        supported = [budget for budget in budgets if budget <= self.max_budget]
        distinct = [budget for budget in supported if not math.isclose(budget, self.target, rel_tol=0.01)]
        return sorted({self.baseline, self.target, *distinct})


def build_query(log: AuctionLog, settings: ReplaySettings, max_budget: float) -> BudgetQuery:
    """The query that `settings` ask of `log`. A target above `max_budget` raises InputError."""
    is_bidder_log, totals = log.is_bidder_log, log.totals
    default_budget = totals.won_spend if is_bidder_log else totals.cost / 8 or 1.0
    if is_bidder_log and default_budget == 0:
        raise InputError("This campaign won and paid for nothing, so there is no spend to start from.")
    budget = settings.budget or default_budget
    baseline, target = default_budget if is_bidder_log else budget, budget + (settings.extra or 0)
    if settings.extra is None and math.isclose(target, baseline, rel_tol=1e-3):
        headroom = (max_budget - baseline) / 2
        default_change = min(baseline / 10, headroom) if headroom > baseline / 1000 else -baseline / 10
        target = baseline + round_significant(default_change, 1)
    elif target > max_budget * (1 + 1e-9):
        remedy = "first bid higher on a small random share of auctions"
        if totals.win_count == totals.auction_count:
            remedy = "export the lost auctions too"
        asked, spent, limit = (format_money(amount, log.currency) for amount in (target, baseline, max_budget))
        raise InputError(
            f"This log cannot speak for a budget of {asked}. It spent {spent}, and "
            f"beyond about {limit} it shows nothing more to buy at up to "
            f"{MAX_EXTRAPOLATION_RATIO:g} times the bids that it tried. Ask about less, or {remedy}."
        )
    subject = "actual" if is_bidder_log else select_featured_controller(settings.controllers)
    return BudgetQuery(budget, baseline, target, subject, max_budget)
