"""One trial of the screening study: log traffic, train and screen candidates, and test each shortlist live."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Floats
from slatelab.engine.environments.bandit import create_bandit_environment, draw_log
from slatelab.engine.policies.off_policy.selection import Assessment, Assessor
from slatelab.engine.policies.off_policy.shortlist import PolicyChoices, select_shortlist
from slatelab.engine.policies.off_policy.training import (
    TrainedCandidate,
    draw_hyperparameters,
    train_and_assess,
)
from slatelab.engine.policies.off_policy.training_log import TrainingLog, draw_holdout
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.plackett_luce import softmax
from slatelab.engine.stats.power import ControlArm, ExperimentGoal, ExperimentPlan, Traffic, plan_sequential_experiment
from slatelab.scenarios.screening import MAX_SHORTLIST, ScreeningScenario

METHODS = ("dr", "ips", "dm", "random")
TEST_ALL = "all"  # The method without a screen, in which every candidate gets an arm.

_BEST_TOLERANCE = 0.01  # A candidate within this share of the best counts as the best.
_STREAM_COUNT = 7
_ENVIRONMENT, _LOG, _HOLDOUT, _HYPERPARAMETERS, _TRAINING, _RANDOM_SCORES, _EXPERIMENT = range(_STREAM_COUNT)
_VALUE_DIGITS = 12  # True values are rounded, so that rounding errors do not separate equal policies.


class Selection(NamedTuple):
    """The outcome of one shortlisting method."""

    scores: Floats  # By which it ranked the candidates.
    shortlist: list[int]
    user_count: float  # In its A/B test.
    shipped_value: float  # The true value of the policy that runs afterwards.


class Trial(NamedTuple):
    """The candidates of one simulated log, and what each method made of them."""

    candidates: list[TrainedCandidate]
    true_values: Floats  # Shape (candidates,).
    logging_value: float
    selections: dict[str, Selection]  # By method.
    longest_shortlist: Sequence[int] = ()  # The screen's, at the largest size. Each shorter one is its start.
    user_counts: Sequence[float] = ()  # Of a test of 0, 1, … of those candidates.
    merged: Mapping[int, int] = {}  # As in `Shortlist`.

    def compute_metrics(self, method: str) -> dict[str, float]:
        """The study's outcomes for `method`."""
        selection, best_value = self.selections[method], float(self.true_values.max())
        pairs = pd.DataFrame({"score": selection.scores, "truth": self.true_values})
        return {
            "best_found_rate": float(self.is_best_shortlisted(method)),
            "regret": max(best_value, self.logging_value) - selection.shipped_value,
            # Constant scores or true values give NaN, and carry no information about each other.
            "rank_correlation": float(np.nan_to_num(pairs.corr("spearman").to_numpy()[0, 1])),
            "gain": selection.shipped_value - self.logging_value,
            "worse_rate": float(selection.shipped_value < self.logging_value),
            "test_users": selection.user_count,
        }

    def is_best_shortlisted(self, method: str) -> bool:
        """Whether the shortlist of `method` holds a candidate within 1% of the best."""
        return self._holds_best(self.selections[method].shortlist)

    def compute_size_metrics(self, size: int) -> dict[str, float]:
        """What the screen's shortlist would hold and cost, if it were limited to `size`."""
        shortlist = list(self.longest_shortlist[:size])
        return {
            "best_found_rate": float(self._holds_best(shortlist)),
            "best_gain": float(self.true_values[shortlist].max(initial=self.logging_value)) - self.logging_value,
            "test_users": self.user_counts[len(shortlist)],
            "tested_rate": float(self.user_counts[len(shortlist)] > 0),
        }

    def _holds_best(self, shortlist: list[int]) -> bool:
        return bool((self.true_values[shortlist] >= (1 - _BEST_TOLERANCE) * self.true_values.max()).any())

    @property
    def traffic_saved(self) -> float:
        """The share of the users of a test of every candidate that the screen makes unnecessary.

        It is 0 if the screen discards the best candidate, because its smaller test then does not replace the full one.
        """
        screened_users, all_users = self.selections["dr"].user_count, self.selections[TEST_ALL].user_count
        is_replacement = self.is_best_shortlisted("dr") or self.true_values.max() <= self.logging_value
        return 1 - screened_users / all_users if is_replacement and all_users else 0.0

    @property
    def has_false_winner(self) -> bool:
        """Whether a candidate that is not better than the logging policy has the verdict "better"."""
        not_better = np.flatnonzero(self.true_values <= self.logging_value)
        return any(self.candidates[index].assessment.verdict == "better" for index in not_better)


def simulate_trial(scenario: ScreeningScenario, batch: Batch, run: int) -> Trial:
    """The trial of `scenario` with the index `run` within `batch`."""

    def create_rng(stream: int) -> np.random.Generator:
        return batch.create_rng(run * _STREAM_COUNT + stream)

    environment = create_bandit_environment(scenario, create_rng(_ENVIRONMENT))
    logging_policy = environment.get_logging_policy(scenario.exploration)
    design = np.column_stack([np.ones(len(environment.features)), environment.features]).astype(np.float32)
    columns = draw_log(environment, logging_policy, scenario.log_size, create_rng(_LOG))
    log = TrainingLog(design, np.arange(-1, scenario.features), scenario.actions, *columns)
    is_held_out = draw_holdout(log.row_count, None, None, scenario.holdout, create_rng(_HOLDOUT))
    hyperparameters = draw_hyperparameters(scenario.candidates, scenario.features, create_rng(_HYPERPARAMETERS))
    assessor = Assessor(len(hyperparameters), estimators=("ips", "dm"))
    trained = train_and_assess(log, is_held_out, hyperparameters, assessor, create_rng(_TRAINING), ExecutionContext())

    probabilities = [softmax(np.matmul(each.theta, design.T, dtype=np.float64).T) for each in trained]
    true_values = np.round(list(map(environment.compute_value, probabilities)), _VALUE_DIGITS)
    logging_probabilities = logging_policy.action_probabilities
    logging_value = float(np.round(environment.compute_value(logging_probabilities), _VALUE_DIGITS))
    control = ControlArm.from_returns(log.reward)
    goal = ExperimentGoal(scenario.uplift, scenario.power, scenario.significance)

    def read_choices(index: int) -> PolicyChoices:
        masses = probabilities[index].astype(np.float32)
        return PolicyChoices(masses, logging_probabilities, masses.argmax(axis=1)[:, None])

    def plan_test(candidate_count: int) -> ExperimentPlan | None:
        plan = (
            plan_sequential_experiment(control, candidate_count, goal, Traffic(scenario.traffic))
            if candidate_count
            else None
        )
        return plan if plan and not math.isnan(plan.users_per_arm) else None

    def test_shortlist(scores: Floats, shortlist: list[int]) -> Selection:
        if not (plan := plan_test(len(shortlist))):
            return Selection(scores, shortlist, 0.0, logging_value)
        rates = np.append(logging_value, true_values[shortlist])
        shipped_arm = simulate_experiment(rates, plan, create_rng(_EXPERIMENT))
        return Selection(scores, shortlist, plan.user_count, float(rates[shipped_arm]))

    assessments = [candidate.assessment for candidate in trained]
    longest, merged = select_shortlist(assessments, MAX_SHORTLIST, read_choices)
    shortlists = _list_shortlists(assessments, longest, scenario.shortlist, create_rng(_RANDOM_SCORES))
    selections = {method: test_shortlist(*each) for method, each in shortlists.items()}
    user_counts = [plan.user_count if plan else 0.0 for plan in map(plan_test, range(len(longest) + 1))]
    return Trial(trained, true_values, logging_value, selections, longest, user_counts, merged)


def simulate_experiment(rates: Floats, plan: ExperimentPlan, rng: np.random.Generator) -> int:
    """The arm to ship after a test of `plan`'s size: the best that beats arm 0 significantly, or else arm 0.

    `rates` holds the true click rates, of shape (arms,), with the control first.
    """
    observed = rng.binomial(int(plan.users_per_arm), rates) / plan.users_per_arm
    variances = observed * (1 - observed) / plan.users_per_arm
    is_significant = observed - observed[0] > plan.critical_value * np.sqrt(variances + variances[0])
    return int(np.argmax(observed * is_significant))


def _list_shortlists(
    assessments: list[Assessment], screened: list[int], size: int, rng: np.random.Generator
) -> dict[str, tuple[Floats, list[int]]]:
    """Each method's scores and shortlist. "dr" starts `screened`; the others take their top scores unchecked."""
    unchecked = {
        "ips": np.array([assessment.evaluation.estimates["ips"].low for assessment in assessments]),
        "dm": np.array([assessment.evaluation.estimates["dm"].value for assessment in assessments]),
        "random": rng.random(len(assessments)),
    }
    return {
        "dr": (np.array([assessment.uplift.low for assessment in assessments]), screened[:size]),
        **{name: (scores, np.argsort(-scores, kind="stable")[:size].tolist()) for name, scores in unchecked.items()},
        TEST_ALL: (np.zeros(len(assessments)), list(range(len(assessments)))),
    }
