"""The off-policy study: draw many logs from a bandit, and compare each estimator's output with the true value.

Two grids repeat it on the same draws: over exploration rates, and over correct and misspecified inputs.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.core.diagnostics import Diagnostic, create_warning
from slatelab.engine.core.result import Result, build_subject_frame, build_summary_frame
from slatelab.engine.core.study import AggregateResult, BatchResult, Study
from slatelab.engine.ope.evaluator import PolicyEvaluation, evaluate_policy
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.ope.accuracy import (
    METADATA,
    MIN_COVERAGE,
    RECOMMENDED,
    TARGET_POWER,
    AccuracyAccumulator,
    exclude_recommended,
    score_evaluations,
)
from slatelab.engine.studies.ope.logs import BanditProblem, build_problem, draw_counts, draw_feedback, evaluate_counts
from slatelab.engine.studies.ope.power import PowerAnalysis, analyze_power
from slatelab.engine.whatif.grid import run_grid
from slatelab.scenarios.ope import OpeScenario

EXPLORATIONS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # The rates of the exploration grid.

_BIN_COUNT = 32
_SHOWN_LOGS = 40
_MAJORITY = 0.5
_METADATA = replace(METADATA, value_metric="detection_rate")

type Conclusion = Literal[
    "no_support",  # Without exploration, some of the target policy's actions are never logged.
    "impossible_uplift",  # No click rates give the scenario's uplift.
    "low_power",  # Most logs miss the uplift.
    "marginal_power",  # Most logs detect it, but fewer than the target.
    "undercoverage",  # The power is sufficient, but the lead estimator's interval is too narrow.
    "sufficient",
]


@dataclass(frozen=True)
class OpeFindings:
    """Whether logs like the scenario's can detect its uplift."""

    conclusion: Conclusion
    lead_estimator: str  # The recommended one or, if the scenario omits it, the one with the least RMSE.
    power: float
    min_log_size: float  # As in PowerAnalysis.
    max_uplift: float
    unsupported_share: float
    untrusted_example: Diagnostic | None  # A failed overlap check, if most logs are not trusted.


class OpeModel(NamedTuple):
    """What every batch shares."""

    problem: BanditProblem
    power: PowerAnalysis


def prepare_model(scenario: OpeScenario, context: ExecutionContext) -> OpeModel:
    """The bandit problem of `scenario` and its power, which does not depend on the runs."""
    problem = build_problem(scenario)
    return OpeModel(problem, analyze_power(problem))


def simulate_batch(model: OpeModel, batch: Batch) -> BatchResult[AccuracyAccumulator]:
    """Draw and evaluate one log of `model` per run of `batch`."""
    problem, estimators = model.problem, model.problem.scenario.estimators
    # With a stream for each log, a longer log drawn row by row begins with the rows of a shorter one.
    evaluations = [
        _evaluate_new_log(problem, batch.create_rng(log), exclude_recommended(estimators)) for log in range(batch.runs)
    ]
    accuracy, outcomes = score_evaluations(evaluations, estimators, problem.target_value)
    return BatchResult(estimators, outcomes, accuracy)


def _evaluate_new_log(
    problem: BanditProblem, rng: np.random.Generator, estimators: Collection[str]
) -> PolicyEvaluation:
    if problem.scenario.uses_aggregated_logs:
        return evaluate_counts(problem, draw_counts(problem, rng), estimators)
    return evaluate_policy(draw_feedback(problem, rng), estimators)


def summarize_runs(model: OpeModel, aggregate: AggregateResult[AccuracyAccumulator]) -> Result[OpeFindings]:
    """The Result for the logs of `model` in `aggregate`."""
    (problem, power), accuracy = model, aggregate.accumulator
    tables = {
        "truth": pd.DataFrame(
            {"policy": ["new", "logger"], "click_rate": [problem.target_value, problem.logging_value]}
        ),
        "trusted": pd.DataFrame([accuracy.trusted_rate]),
        "power": pd.DataFrame([power.detection_rate]),
        "first_logs": _tabulate_first_logs(accuracy),
        "estimates": _tabulate_histograms(accuracy, problem.target_value),
        "weights": _tabulate_weights(problem),
    }
    return Result(
        "ope",
        problem.scenario,
        build_summary_frame(accuracy.list_rows(detection_rate=power.detection_rate)),
        tables=tables,
        findings=_build_findings(model, accuracy),
        diagnostics=_list_diagnostics(problem.scenario, accuracy),
        metadata=_METADATA,
        primary_metric="rmse",
    )


def _build_findings(model: OpeModel, accuracy: AccuracyAccumulator) -> OpeFindings:
    problem, (detection_rate, min_log_size, max_uplift) = model
    power = detection_rate.value
    errors = {name: accuracy.estimate_metrics(name)["rmse"].value for name in accuracy.errors}
    lead_estimator = min(errors, key=lambda name: (name != RECOMMENDED, math.isnan(errors[name]), errors[name]))
    conclusion: Conclusion = "sufficient"
    if problem.scenario.exploration == 0 and problem.unsupported_share > 0:
        conclusion = "no_support"
    elif math.isnan(power):
        conclusion = "impossible_uplift"
    elif power < TARGET_POWER:
        conclusion = "low_power" if power < _MAJORITY else "marginal_power"
    elif accuracy.estimate_metrics(lead_estimator)["coverage"].high < MIN_COVERAGE:
        conclusion = "undercoverage"
    example = accuracy.first_diagnostic.values[0] if accuracy.trusted_rate.value < _MAJORITY else None
    return OpeFindings(conclusion, lead_estimator, power, min_log_size, max_uplift, problem.unsupported_share, example)


def _list_diagnostics(scenario: OpeScenario, accuracy: AccuracyAccumulator) -> list[Diagnostic]:
    diagnostics = []
    if scenario.propensities == "wrong" and scenario.exploration > 0:
        diagnostics.append(Diagnostic("ope.wrong_propensities", "untrusted"))
    for name in accuracy.errors:
        if undefined_count := accuracy.count_undefined(name):
            metrics = accuracy.estimate_metrics(name)
            diagnostic = create_warning(
                "ope.undefined_estimator",
                estimator=name,
                undefined_count=undefined_count,
                log_count=accuracy.log_count,
                undefined_metrics=[metric for metric, estimate in metrics.items() if math.isnan(estimate.value)],
            )
            diagnostics.append(diagnostic)
    return diagnostics


def get_batch_size(scenario: OpeScenario) -> int:
    """About 0.1 s of runs of `scenario`, as a power of two so that scenarios of similar cost share their draws."""
    return int(2 ** max(0, round(math.log2(0.1 / scenario.estimate_seconds(1)))))


def _tabulate_first_logs(accuracy: AccuracyAccumulator) -> pd.DataFrame:
    """Each estimator's estimate on each of the first logs."""
    value, low, high = accuracy.first_estimates.values[..., :_SHOWN_LOGS].swapaxes(0, 1)
    trusted = accuracy.first_trusted.values[:_SHOWN_LOGS]
    logs = np.arange(1, trusted.size + 1)
    return build_subject_frame(list(accuracy.errors), log=logs, value=value, low=low, high=high, trusted=trusted)


def _tabulate_histograms(accuracy: AccuracyAccumulator, true_value: float) -> pd.DataFrame:
    """Histograms of the estimates on shared bins. The end bins also hold the farthest half percent on each side."""
    values = accuracy.first_estimates.values[:, 0]
    low, high = np.nanquantile(np.append(values, true_value), [0.005, 0.995])
    edges = np.linspace(min(low, 0.99 * true_value), max(high, 1.01 * true_value), _BIN_COUNT + 1)
    counts = np.array([np.histogram(estimates.clip(edges[0], edges[-1]), edges)[0] for estimates in values])
    estimator, bin_index = counts.nonzero()
    return pd.DataFrame(
        {
            "subject": np.array(list(accuracy.errors))[estimator],
            "from": edges[bin_index],
            "to": edges[bin_index + 1],
            "share": counts[estimator, bin_index] / values.shape[1],
        }
    )


def _tabulate_weights(problem: BanditProblem) -> pd.DataFrame:
    """The exact distribution of a row's weight: its share of the rows, and of the new ranker's choices."""
    logging_probabilities = problem.logging_policy.action_probabilities
    is_supported = problem.logged_propensities > 1e-300
    bin_index, weights = pd.factorize(
        problem.target_probabilities[is_supported] / problem.logged_propensities[is_supported], sort=True
    )
    rows, choices = (
        np.bincount(bin_index, policy[is_supported]) / len(logging_probabilities)
        for policy in (logging_probabilities, problem.target_probabilities)
    )
    return pd.DataFrame({"weight": weights, "share_of_rows": rows, "share_of_choices": choices})


STUDY = Study(prepare_model, simulate_batch, summarize_runs, get_batch_size)


def run_exploration_grid(scenario: OpeScenario, context: ExecutionContext) -> Result:
    """The summary of `scenario` at each of EXPLORATIONS, with a column `exploration`."""
    points = [{"exploration": exploration} for exploration in EXPLORATIONS]
    return run_grid("ope-exploration", scenario, context, points, precision=None)


def run_robustness_grid(scenario: OpeScenario, context: ExecutionContext) -> Result:
    """The summary of IPS, the direct method and DR on `scenario`, with columns `propensities` and `reward_model`."""
    points = [
        {"propensities": propensities, "reward_model": reward_model}
        for propensities, reward_model in product(("exact", "wrong"), repeat=2)
    ]
    return run_grid("ope-robustness", scenario, context, points, precision=None, estimators=("ips", "dm", "dr"))
