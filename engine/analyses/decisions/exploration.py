"""Plans for a log that explored too little: how many requests a future log needs, and at what cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING
from typing import Any

import numpy as np
import pandas as pd

from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.environments.ranking import Exploration
from slatelab.engine.ope.evaluator import PolicyComparison
from slatelab.engine.ope.overlap import MIN_EFFECTIVE_SIZE
from slatelab.engine.stats.power import compute_off_policy_sample_size
from slatelab.scenarios.values import round_significant

PLANNED_UPLIFT = 0.1  # A share of the logging policy's value.
PLANNED_POWER = 0.8
_EXPLORATION_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
_ADVISED_RATE = 0.05
# The cheapest plan is recommended among those that take at most this many days, or this multiple of the shortest.
_ACCEPTED_DAYS, _ACCEPTED_RATIO = 28, 3


@dataclass(frozen=True)
class ExplorationPlan:
    """One way to explore."""

    exploration: Exploration
    cost: float  # The share of the reward without exploration that it loses.
    request_count: float  # To detect the uplift, or NaN if no number would.

    @property
    def rounded_count(self) -> float:
        return round_significant(self.request_count, 2, ROUND_CEILING)


def plan_epsilon_greedy(
    decisions: DecisionLog, comparison: PolicyComparison, uplift: float, power: float
) -> list[ExplorationPlan]:
    """For the one-step `decisions`: plans to detect a relative `uplift` with `power`, each at its greatest cost.

    A future log gives a share ε of requests one of K actions at random. A target policy of `comparison` that differs
    from the logging policy on a share d of requests then has the weight K / ε on d ε / K of the rows, which adds
    d K / ε to E w².
    """
    evaluations = comparison.evaluations
    # Only a deterministic logging policy shows how often the target policies differ from it.
    disagreement = (
        max(0.1, *(each.overlap.missing_share for each in evaluations)) if decisions.is_deterministic else 1.0
    )
    mean, variance = evaluations[0].logging_value.value, comparison.variance

    def compute_request_count(rate: float) -> float:
        return compute_off_policy_sample_size(
            uplift * mean if mean**2 > 1e-12 * variance else 0.0,
            variance,
            1 + disagreement * decisions.action_count / rate,
            power=power,
            min_effective_size=2 * MIN_EFFECTIVE_SIZE,  # Twice the minimum, to allow for sampling error.
        )

    return [
        ExplorationPlan(Exploration("epsilon_greedy", rate), rate, compute_request_count(rate))
        for rate in _EXPLORATION_RATES
    ]


def plan_exploration(decisions: DecisionLog, comparison: PolicyComparison) -> list[dict[str, float]]:
    """By exploration rate, the rows and the most that each costs, if `comparison` shows that `decisions` need it."""
    evaluations, predicted = comparison.evaluations, decisions.schema.predicted_targets
    overlaps = [each.overlap for index, each in enumerate(evaluations) if index not in predicted]
    lacks_overlap = any(overlap.adjusted_ess < MIN_EFFECTIVE_SIZE or overlap.unreachable_share for overlap in overlaps)
    needs_plan = decisions.is_deterministic or (lacks_overlap and not any(each.trusted for each in evaluations))
    if decisions.schema.kind != "one_step" or not needs_plan:
        return []
    mean = abs(evaluations[0].logging_value.value)
    return [
        {"exploration": plan.exploration.level, "rows": int(plan.rounded_count), "cost": plan.cost * mean}
        for plan in plan_epsilon_greedy(decisions, comparison, PLANNED_UPLIFT, PLANNED_POWER)
    ]


def diagnose_exploration(decisions: DecisionLog, plans: Sequence[dict[str, float]]) -> Iterator[Diagnostic]:
    """What to say about how `decisions` explored, given the `plans` from `plan_exploration`."""
    kind = decisions.schema.kind
    if decisions.is_deterministic:
        yield create_warning("evaluate.deterministic_logging")
    if plans:
        yield create_note(
            "evaluate.exploration_plan",
            exploration=_ADVISED_RATE,
            action_count=decisions.action_count,
            row_count=plans[_EXPLORATION_RATES.index(_ADVISED_RATE)]["rows"],
            uplift=PLANNED_UPLIFT,
        )
    elif decisions.is_deterministic and kind == "slate":
        yield create_note("advise.for_slates")
    elif decisions.is_deterministic and kind == "sequential":
        yield create_note("evaluate.episode_exploration_plan", exploration=_ADVISED_RATE)


def tabulate_plans(plans: Sequence[ExplorationPlan], daily_requests: float) -> pd.DataFrame:
    """`plans` with their days at `daily_requests`, and a `preference` that is 0 for the recommended one."""
    table = pd.DataFrame([{**plan.exploration._asdict(), "cost": plan.cost} for plan in plans])
    table["requests"] = requests = np.array([plan.rounded_count for plan in plans])
    table["days"] = requests / daily_requests
    accepted_count = np.fmax(_ACCEPTED_RATIO * table["requests"].min(), _ACCEPTED_DAYS * daily_requests)
    order = np.lexsort((table["cost"], np.where(requests <= accepted_count, 0, requests)))
    return table.assign(preference=np.argsort(order))


def select_recommended_plan(plans: pd.DataFrame) -> dict[str, Any]:
    """The preferred row of `plans` from `tabulate_plans`, which is empty if no plan would detect the uplift."""
    best = plans.loc[plans["preference"] == 0, ["method", "level", "cost", "requests", "days"]].dropna(
        subset="requests"
    )
    return {str(name): column.tolist()[0] for name, column in best.items() if len(column)}


def create_plan_notes(plans: pd.DataFrame) -> list[Diagnostic]:
    """The recommended row of `plans` from `tabulate_plans`, for the planned uplift, if any plan would detect it."""
    best = select_recommended_plan(plans)
    return [create_note("advise.plan", uplift=PLANNED_UPLIFT, **best)] if best else []
