"""Grids of the pacing study on shared draws: over budgets, and over the disturbances of the presets."""

import math
from dataclasses import dataclass, replace
from functools import partial

from slatelab.engine.core.result import Result
from slatelab.engine.core.runner import PairedAggregate, run_paired
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.pacing.budget_change import BudgetChange, assess_budget_change, tabulate_budget_changes
from slatelab.engine.whatif.grid import combine_grid, run_scenarios
from slatelab.scenarios.loading import get_preset
from slatelab.scenarios.pacing import CONTROLLER_LABELS, MAX_MONEY, PacingScenario

BUDGET_MULTIPLES = (1, 1.5, 0.25, 0.5, 0.75, 1.25, 2, 3)  # The headline compares the first two.
DISTURBANCE_PRESETS = ("pacing", "pacing-late-spend", "pacing-cold-start", "pacing-spike", "pacing-price-shift")
_DISTURBANCE_SETTINGS = ("delay", "cold_start", "spike", "shift")


@dataclass(frozen=True)
class BudgetGridFindings:
    """The featured controller's change from the scenario's budget to each other budget."""

    featured_controller: str
    changes: list[BudgetChange]


def run_budget_grid(scenario: PacingScenario, context: ExecutionContext) -> Result[BudgetGridFindings]:
    """Run `scenario` at BUDGET_MULTIPLES of its budget, paired flight by flight."""
    budgets = dict.fromkeys(min(max(multiple * scenario.budget, 0.01), MAX_MONEY) for multiple in BUDGET_MULTIPLES)
    scenarios = [scenario.without_what_ifs(budget=budget) for budget in budgets]
    return run_paired(scenarios, context, {}, partial(_combine_budgets, scenario, list(budgets)))


def run_disturbance_grid(scenario: PacingScenario, context: ExecutionContext) -> Result:
    """Run every built-in controller in the market of `scenario`, with the disturbance of each preset in turn."""
    defaults = {name: PacingScenario.model_fields[name].default for name in _DISTURBANCE_SETTINGS}
    scenarios = [
        scenario.without_what_ifs(
            controllers=tuple(CONTROLLER_LABELS),
            **{name: get_preset(preset).document.get(name, default) for name, default in defaults.items()},
        )
        for preset in DISTURBANCE_PRESETS
    ]
    points = [{"preset": preset} for preset in DISTURBANCE_PRESETS]
    return run_scenarios(scenarios, context, partial(combine_grid, "pacing-disturbances", scenario, points))


def _combine_budgets(
    scenario: PacingScenario, budgets: list[float], results: list[Result], paired: PairedAggregate
) -> Result[BudgetGridFindings]:
    grid = combine_grid("pacing-budgets", scenario, [{"budget": budget} for budget in budgets], results)
    subject = results[0].findings.featured_controller
    changes = [_assess_grid_point(budgets, paired, subject, index) for index in range(1, len(budgets))]
    tables = {
        "budgets": grid.summary.sort_values("budget", kind="stable", ignore_index=True),
        "budget_changes": tabulate_budget_changes(budgets[0], changes),
    }
    return replace(grid, tables=tables, findings=BudgetGridFindings(subject, changes), partial=results[0].partial)


def _assess_grid_point(budgets: list[float], paired: PairedAggregate, subject: str, index: int) -> BudgetChange:
    """The change for `subject` from `budgets[0]` to `budgets[index]`."""
    rows = paired.get_row_index(index, subject), paired.get_row_index(0, subject)
    gain, cost = (paired.paired_moments[metric].estimate_difference(*rows) for metric in ("value", "spend"))
    price = Estimate(cost.value / gain.value if gain.value else math.nan)
    extra = budgets[index] - budgets[0]
    is_binding = paired.aggregates[0 if extra > 0 else index].accumulator.binding_count > 0
    baseline_value = paired.aggregates[0].estimate_mean(subject, "value").value
    return assess_budget_change(extra, gain, cost, price, baseline_value, is_binding)
