"""The screening study: repeat a policy selection on simulated logs, and compare four ways to shortlist."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Floats
from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata, build_summary_frame
from slatelab.engine.core.study import AggregateResult, BatchResult, Study
from slatelab.engine.policies.off_policy.shortlist import tabulate_candidates
from slatelab.engine.policies.off_policy.training import (
    Hyperparameters,
    name_trained_candidates,
)
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import Moments
from slatelab.engine.stats.intervals import NON_NEGATIVE, UNIT_INTERVAL, compute_wilson_interval
from slatelab.engine.studies.screening_trial import METHODS, TEST_ALL, Trial, simulate_trial
from slatelab.engine.whatif.grid import run_grid
from slatelab.scenarios.screening import MAX_SHORTLIST, ScreeningScenario

MIN_RELIABLE_RATE = 0.9  # Of `best_found_rate`, for the screen's smaller test to count as a saving.
MIN_GAIN_SHARE = 0.95  # Of the longest shortlist's `best_gain`, if no size reaches that rate.
EXPLORATION_RATES = (0.01, 0.03, 0.1, 0.3, 1.0)
LOG_SIZES = (1_000, 3_000, 10_000, 30_000, 100_000)
METADATA = ResultMetadata(
    {
        "best_found_rate": MetricSpec(binary=True, pass_threshold=MIN_RELIABLE_RATE),
        "regret": MetricSpec(direction=-1, bounds=NON_NEGATIVE),
        "rank_correlation": MetricSpec(bounds=(-1, 1)),
        "gain": MetricSpec(),
        "worse_rate": MetricSpec(direction=-1, binary=True),
        "test_users": MetricSpec(direction=0, bounds=NON_NEGATIVE),
        "traffic_saved": MetricSpec(bounds=UNIT_INTERVAL),
        "false_call_rate": MetricSpec(direction=-1, binary=True),
    },
    preferred_subject="dr",
    value_metric="gain",
)
# Means of values from 0 to 1, for which Wilson's interval is exact (0/1 values) or conservative.
_PROPORTIONS = ("false_call_rate", "traffic_saved", "tested_rate")


@dataclass(frozen=True)
class ScreeningFindings:
    """What the text of the study needs beyond its summary and tables."""

    hyperparameters: dict[str, Hyperparameters]  # Of the candidates in the table `first_funnel`, by name.
    recommended_size: int | None  # Of the shortlist. None if no size holds any gain.


class _ExampleTrial(NamedTuple):
    """The first trial of all, which is None in later batches."""

    trial: Trial | None

    def merge(self, other: _ExampleTrial) -> _ExampleTrial:
        return self


class _Accumulator(NamedTuple):
    example: _ExampleTrial
    statistics: dict[str, Moments]  # By the keys of `_get_trial_statistics`.
    test_all: dict[str, Moments]  # By metric.
    size_totals: dict[str, Floats]  # By metric: its sum over the trials, for each size of the shortlist from 1.


def _simulate_batch(scenario: ScreeningScenario, batch: Batch) -> BatchResult[_Accumulator]:
    trials = [simulate_trial(scenario, batch, run) for run in range(batch.runs)]
    metrics = [[trial.compute_metrics(method) for trial in trials] for method in (*METHODS, TEST_ALL)]
    outcomes = {name: np.array([[run[name] for run in runs] for runs in metrics]) for name in metrics[0][0]}
    statistics = [_get_trial_statistics(trial) for trial in trials]
    sizes = range(1, min(MAX_SHORTLIST, scenario.candidates) + 1)
    by_size = [[trial.compute_size_metrics(size) for trial in trials] for size in sizes]
    accumulator = _Accumulator(
        _ExampleTrial(None if batch.index else trials[0]),
        {name: Moments.from_values(np.array([[run[name] for run in statistics]], float)) for name in statistics[0]},
        {name: Moments.from_values(outcomes[name][-1:]) for name in ("regret", "test_users", "gain")},
        {name: np.array([sum(run[name] for run in runs) for runs in by_size]) for name in by_size[0][0]},
    )
    return BatchResult(METHODS, {name: values[:-1] for name, values in outcomes.items()}, accumulator)


def _get_trial_statistics(trial: Trial) -> dict[str, float]:
    """The values that describe the environment or the screen alone, and so have no row per method."""
    screen = trial.selections["dr"]
    return {
        "today": trial.logging_value,
        "best": float(trial.true_values.max()),
        "shortlisted": len(screen.shortlist),
        "tested_rate": screen.user_count > 0,
        "traffic_saved": trial.traffic_saved,
        "false_call_rate": trial.has_false_winner,
    }


def _summarize_trials(scenario: ScreeningScenario, aggregate: AggregateResult[_Accumulator]) -> Result:
    (example,), statistics, test_all, size_totals = aggregate.accumulator
    assert example is not None
    means = {name: moments.estimate_mean() for name, moments in statistics.items()}
    means |= {name: compute_wilson_interval(means[name].value, aggregate.runs) for name in _PROPORTIONS}
    means |= {name: means[name].clip(*UNIT_INTERVAL) for name in ("today", "best")}
    means["shortlisted"] = means["shortlisted"].clip(0, scenario.shortlist)
    screen_rows = [("dr", name, means[name]) for name in ("traffic_saved", "false_call_rate")]
    names = name_trained_candidates(len(example.candidates))
    tables = {
        "first_funnel": _tabulate_trial(example, names),
        "shortlist_sizes": (sizes := _tabulate_sizes(size_totals, aggregate.runs, scenario.traffic)),
        "testing_everything": build_summary_frame(
            (TEST_ALL, name, METADATA.get_spec(name).clip(moments.estimate_mean()))
            for name, moments in test_all.items()
        ),
        "worlds": build_summary_frame(
            ("all", name, means[name]) for name in ("today", "best", "shortlisted", "tested_rate")
        ),
    }
    hyperparameters = {name: each.hyperparameters for name, each in zip(names, example.candidates, strict=True)}
    return Result(
        "screening",
        scenario,
        build_summary_frame([*aggregate.list_means(METADATA), *screen_rows]),
        tables=tables,
        findings=ScreeningFindings(hyperparameters, recommend_shortlist_size(sizes)),
        metadata=METADATA,
        primary_metric="best_found_rate",
    )


def _tabulate_sizes(totals: dict[str, Floats], runs: int, traffic: int) -> pd.DataFrame:
    """By size of the shortlist, the means of `totals`. Those of the test are over the trials that lead to one."""
    rates = np.array([compute_wilson_interval(total / runs, runs) for total in totals["best_found_rate"]])
    user_counts = totals["test_users"] / np.maximum(totals["tested_rate"], 1)
    return pd.DataFrame(
        {
            "size": np.arange(len(rates)) + 1,
            **dict(zip(("best_found_rate", "low", "high"), rates.T, strict=True)),
            "best_gain": totals["best_gain"] / runs,
            "test_users": user_counts,
            "days": user_counts / traffic,
        }
    )


def recommend_shortlist_size(sizes: pd.DataFrame) -> int | None:
    """The smallest of `sizes` that reliably holds the best candidate or, if none does, nearly all the gain of any."""
    if not (max_gain := sizes["best_gain"].max()) > 0:
        return None
    is_reliable = sizes["best_found_rate"] >= MIN_RELIABLE_RATE
    return int(
        sizes["size"][is_reliable if is_reliable.any() else sizes["best_gain"] >= MIN_GAIN_SHARE * max_gain].min()
    )


def _tabulate_trial(trial: Trial, names: list[str]) -> pd.DataFrame:
    assessments = [candidate.assessment for candidate in trial.candidates]
    evaluations = [assessment.evaluation for assessment in assessments]
    return tabulate_candidates(
        names,
        assessments,
        trial.selections["dr"].shortlist,
        merged_into=[names[trial.merged[index]] if index in trial.merged else "" for index in range(len(names))],
        true_uplift=trial.true_values - trial.logging_value,
        truth=trial.true_values,
        dr=[evaluation.recommended.value for evaluation in evaluations],
        **{name: [evaluation.estimates[name].value for evaluation in evaluations] for name in ("ips", "dm")},
    )


def _get_batch_size(scenario: ScreeningScenario) -> int:
    """A power of two, so that scenarios of about the same size share their draws."""
    return int(2 ** max(0, math.floor(math.log2(0.1 / scenario.estimate_seconds(1)))))


STUDY = Study(lambda scenario, context: scenario, _simulate_batch, _summarize_trials, _get_batch_size)


def run_exploration_grid(scenario: ScreeningScenario, context: ExecutionContext) -> Result:
    """`scenario` at each of `EXPLORATION_RATES`, on the same draws."""
    points = [{"exploration": rate} for rate in EXPLORATION_RATES]
    return run_grid("screening-grid", scenario, context, points, precision=None)


def run_log_size_grid(scenario: ScreeningScenario, context: ExecutionContext) -> Result:
    """`scenario` at each of `LOG_SIZES`, on the same draws."""
    return run_grid("screening-grid", scenario, context, [{"log_size": size} for size in LOG_SIZES], precision=None)
