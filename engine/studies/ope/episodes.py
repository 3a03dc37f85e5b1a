"""The estimators on slates and on sessions, where weights multiply. Each log is evaluated at several lengths.

Slates. Each slot is a visit to the bandit, with its own context and items. The visitor reads from the top, and after a
click leaves with probability s. So a slot's reward depends on the items above it, which per-item weights (IIPS) miss,
and a ranker with click rate v earns Σ_k v (1 − s v)^k from a slate, k counting from 0.

Sessions. In the two-item session model, an action changes which users remain. The logging policy is the quality policy
with uniform exploration. One-step evaluation treats rows as independent: it estimates a policy's click rate on the
users that the logging policy retained, and multiplies by the logged session length. Sequential evaluation weights each
click by all the steps that led to it. True values come from dynamic programming.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.core.result import Result, build_summary_frame
from slatelab.engine.environments.bandit import draw_log
from slatelab.engine.environments.sessions.two_item import (
    TwoItemPolicy,
    add_exploration,
    build_two_item_policy,
    compute_exact_return,
)
from slatelab.engine.environments.sessions.two_item_rollout import TwoItemLog, log_sessions
from slatelab.engine.ope.evaluator import evaluate_policies, evaluate_policy
from slatelab.engine.ope.feedback import LoggedFeedback
from slatelab.engine.runtime.batches import Batch, split_into_batches
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import Moments, merge_accumulators
from slatelab.engine.stats.intervals import Estimate, compute_wilson_interval
from slatelab.engine.studies.ope.accuracy import (
    METADATA,
    MIN_TRUSTED_SHARE,
    AccuracyAccumulator,
    exclude_recommended,
    score_evaluations,
)
from slatelab.engine.studies.ope.logs import BanditProblem, build_feedback, build_problem
from slatelab.engine.studies.ope.long_sessions import ROWS_PER_SESSION, simulate_long_sessions
from slatelab.scenarios.ope import OpeScenario
from slatelab.scenarios.session import SessionScenario

_MAX_LOGS = 500
_ROWS_PER_BATCH = 500_000
_EXIT_PROBABILITY = 0.5  # s
_SLATE_ESTIMATORS = ("recommended", "sips", "rips", "iips", "cascade_dr")
_SESSION_ESTIMATORS = ("recommended", "tis", "pdis")
_POLICIES = ("greedy", "quality")
_METHODS = ("one_step", "sequential")


@dataclass(frozen=True)
class SlateFindings:
    """The outcome of the slate experiment."""

    max_trusted_size: int  # The largest slate size at which MIN_TRUSTED_SHARE of logs are trusted, or 0.


@dataclass(frozen=True)
class SequentialOpeFindings:
    """The outcome of the session experiment, at the scenario's horizon."""

    true_values: dict[str, float]  # Clicks per session, by policy.
    greedy_win_rates: dict[str, Estimate]  # By method: the share of logs that rank the greedy policy first.
    trusted_share: float  # Of logs in which both policies' sequential estimates are trusted.


def _list_lengths(max_length: int) -> list[int]:
    """Up to six geometrically spaced lengths from 1 to `max_length`."""
    return sorted({round(length) for length in np.geomspace(1, max_length, 6).tolist()})


def accumulate_logs[Model, Accumulator](
    simulate: Callable[[Model, Batch], Accumulator],
    model: Model,
    scenario: OpeScenario,
    stage: str,
    max_length: int,
    context: ExecutionContext,
) -> Accumulator:
    """Merge `simulate` over half as many logs as `scenario` has runs, up to a limit: each costs far more than a run."""
    log_count = min(math.ceil(scenario.runs / 2), _MAX_LOGS)
    batch_size = max(1, _ROWS_PER_BATCH // (max_length * max(scenario.sequences, 2000)))
    accumulator: Any = None
    batches = split_into_batches(scenario.seed, stage, log_count, batch_size)
    for index, part in enumerate(context.map(simulate, model, batches), start=1):
        accumulator, completed_count = merge_accumulators(accumulator, part), min(index * batch_size, log_count)
        context.report_progress(completed_count / log_count, f"{completed_count:,} of {log_count:,} logs")
    merged: Accumulator = accumulator
    return merged


def summarize_by(column: str, by_value: Mapping[Any, AccuracyAccumulator]) -> pd.DataFrame:
    """One summary for the accumulators in `by_value`, with their keys in a further `column`."""
    summaries = [build_summary_frame(each.list_rows()).assign(**{column: value}) for value, each in by_value.items()]
    return pd.concat(summaries, ignore_index=True)


def run_slate_experiment(scenario: OpeScenario, context: ExecutionContext) -> Result[SlateFindings]:
    """Each slate estimator's accuracy on `scenario`, in clicks per slate, with the slate size in a column `length`."""
    problem = build_problem(
        scenario.without_what_ifs(actions=scenario.slot_items, exploration=scenario.sequence_exploration)
    )
    by_size = accumulate_logs(_simulate_slates, problem, scenario, "slates", scenario.slate_size, context)
    trusted_sizes = [size for size, accuracy in by_size.items() if accuracy.trusted_rate.value >= MIN_TRUSTED_SHARE]
    findings, summary = SlateFindings(max(trusted_sizes, default=0)), summarize_by("length", by_size)
    return Result("ope-slates", scenario, summary, findings=findings, metadata=METADATA, runs=by_size[1].log_count)


def compute_slate_value(click_rate: float, size: int) -> float:
    """The expected clicks on a slate of `size` items, for a ranker with this one-step `click_rate`."""
    return sum(click_rate * (1 - _EXIT_PROBABILITY * click_rate) ** slot for slot in range(size))


def draw_slots(problem: BanditProblem, rng: np.random.Generator) -> list[LoggedFeedback]:
    """Draw a log of slates of `problem` from `rng`, as one log per slot. Each slot has a reward model of its own."""
    slate_count = problem.scenario.sequences
    slots, is_active = [], np.ones(slate_count, bool)
    for _ in range(problem.scenario.slate_size):
        log = draw_log(problem.environment, problem.logging_policy, slate_count, rng)
        clicks = log.reward * is_active
        slots.append(build_feedback(problem, log._replace(reward=clicks)))
        is_active &= rng.random(slate_count) >= _EXIT_PROBABILITY * clicks
    return slots


def _join_slots(slots: list[LoggedFeedback]) -> LoggedFeedback:
    """The slates made of `slots`, with predictions of the clicks from each slot down."""
    reward, weight, predicted, expected = (
        np.column_stack([getattr(slot, column) for slot in slots])
        for column in ("reward", "weight", "predicted_reward", "expected_reward")
    )
    below = expected @ np.tri(len(slots), k=-1)
    return LoggedFeedback(
        reward.ravel(),
        weight.ravel(),
        kind="slate",
        predicted_reward=(predicted + below).ravel(),
        expected_reward=(expected + below).ravel(),
        step=np.tile(np.arange(len(slots)), len(reward)),
        marginal_weight=weight.ravel(),  # Slots are filled independently.
    )


def _simulate_slates(problem: BanditProblem, batch: Batch) -> dict[int, AccuracyAccumulator]:
    logs = [draw_slots(problem, batch.create_rng(log)) for log in range(batch.runs)]
    by_size = {}
    for size in _list_lengths(problem.scenario.slate_size):
        evaluations = [
            evaluate_policy(_join_slots(slots[:size]), exclude_recommended(_SLATE_ESTIMATORS)) for slots in logs
        ]
        by_size[size], _ = score_evaluations(
            evaluations, _SLATE_ESTIMATORS, compute_slate_value(problem.target_value, size)
        )
    return by_size


@dataclass(frozen=True)
class _SessionProblem:
    scenario: OpeScenario
    model: SessionScenario  # With sessions of the greatest length; shorter ones are their prefixes.
    logging_policy: TwoItemPolicy
    policies: dict[str, TwoItemPolicy]

    def compute_clicks(self, policy: TwoItemPolicy, steps: int) -> float:
        return compute_exact_return(self.model, policy[:steps], gamma=1)


class _SequentialOpeAccumulator(NamedTuple):
    by_length: dict[int, AccuracyAccumulator]  # Of the quality policy's estimates.
    values: dict[str, Moments]  # By method: each policy's estimate, and whether greedy's is the higher.
    trusted_count: int  # Logs in which both sequential estimates are trusted.


def run_session_experiment(scenario: OpeScenario, context: ExecutionContext) -> Result[SequentialOpeFindings]:
    """Each sequential estimator's accuracy on `scenario`, in clicks per session, by steps in a column `length`.

    The table `values` has each method's mean estimate of each policy at the scenario's horizon, and the true value.
    The table `long_sessions` has the accuracy on those of `long_sessions`, by the rate in a column `exploration`.
    """
    model = SessionScenario.create({"erosion": scenario.erosion, "max_steps": 3 * scenario.horizon})
    policies = {name: build_two_item_policy(model, name) for name in _POLICIES}
    problem = _SessionProblem(
        scenario, model, add_exploration(policies["quality"], scenario.sequence_exploration), policies
    )
    accumulator = accumulate_logs(_simulate_sessions, problem, scenario, "sessions", model.max_steps, context)
    fewer_logs = scenario.without_what_ifs(runs=math.ceil(scenario.runs / 2))
    by_rate = accumulate_logs(simulate_long_sessions, scenario, fewer_logs, "long sessions", ROWS_PER_SESSION, context)
    true_values = {name: problem.compute_clicks(policy, scenario.horizon) for name, policy in policies.items()}
    values = build_summary_frame(
        (name, method, accumulator.values[method].estimate_mean(row))
        for method in _METHODS
        for row, name in enumerate(_POLICIES)
    ).rename(columns={"metric": "method"})
    log_count = accumulator.by_length[1].log_count
    win_rates = {method: compute_wilson_interval(accumulator.values[method].mean[-1], log_count) for method in _METHODS}
    return Result(
        "ope-sessions",
        scenario,
        summarize_by("length", accumulator.by_length),
        tables={
            "values": values.assign(truth=values["subject"].map(true_values)),
            "long_sessions": summarize_by("exploration", by_rate),
        },
        findings=SequentialOpeFindings(true_values, win_rates, accumulator.trusted_count / log_count),
        metadata=METADATA,
        runs=log_count,
    )


def _simulate_sessions(problem: _SessionProblem, batch: Batch) -> _SequentialOpeAccumulator:
    scenario, quality_policy = problem.scenario, problem.policies["quality"]
    logs = [
        log_sessions(problem.model, problem.logging_policy, scenario.sequences, batch.create_rng(log))
        for log in range(batch.runs)
    ]
    feedback_pairs = [[_build_session_feedback(log, policy) for policy in problem.policies.values()] for log in logs]
    by_length = {}
    for steps in _list_lengths(problem.model.max_steps):
        evaluations = [
            evaluate_policy(_truncate_sessions(feedback, steps), exclude_recommended(_SESSION_ESTIMATORS))
            for _, feedback in feedback_pairs
        ]
        by_length[steps], _ = score_evaluations(
            evaluations, _SESSION_ESTIMATORS, problem.compute_clicks(quality_policy, steps)
        )

    one_step, sequential, trusted_count = [], [], 0
    for pair in feedback_pairs:
        sessions = [_truncate_sessions(feedback, scenario.horizon) for feedback in pair]
        by_session = evaluate_policies(sessions, ()).evaluations
        by_row = evaluate_policies(
            [LoggedFeedback(feedback.reward, feedback.weight) for feedback in sessions], ()
        ).evaluations
        length = len(sessions[0].reward) / scenario.sequences
        one_step.append([length * evaluation.recommended.value for evaluation in by_row])
        sequential.append([evaluation.recommended.value for evaluation in by_session])
        trusted_count += all(evaluation.trusted for evaluation in by_session)
    values = {
        method: Moments.from_values(np.array([[greedy, quality, greedy > quality] for greedy, quality in estimates]).T)
        for method, estimates in zip(_METHODS, (one_step, sequential), strict=True)
    }
    return _SequentialOpeAccumulator(by_length, values, trusted_count)


def _build_session_feedback(log: TwoItemLog, policy: TwoItemPolicy) -> LoggedFeedback:
    weight = log.compute_action_probabilities(policy) / log.propensity
    return LoggedFeedback(log.reward, weight, kind="sequential", step=log.step)


def _truncate_sessions(sessions: LoggedFeedback, steps: int) -> LoggedFeedback:
    assert sessions.step is not None and sessions.weight is not None
    kept = np.flatnonzero(sessions.step < steps)
    return replace(sessions, reward=sessions.reward[kept], weight=sessions.weight[kept], step=sessions.step[kept])
