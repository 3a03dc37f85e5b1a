"""`slatelab screen`: train candidates on a user's log, shortlist them beside the user's, and plan their A/B test."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from slatelab.engine.analyses.decisions.axes import count_active_days, count_rows_by_day
from slatelab.engine.analyses.decisions.candidate_set import CandidateSet, RowSample, build_candidate_set, load_sample
from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.experiment_plans import (
    PLAN_DIRECTIONS,
    ExperimentPlanner,
    compute_gain_bound,
    list_plan_estimates,
)
from slatelab.engine.analyses.decisions.fallbacks import analyze_with_fallbacks
from slatelab.engine.analyses.decisions.findings import (
    CandidateSummary,
    LogSummary,
    create_untrusted_diagnostic,
    diagnose_assumptions,
)
from slatelab.engine.analyses.decisions.outcomes import review_outcomes
from slatelab.engine.analyses.decisions.proposals import propose_decision_roles
from slatelab.engine.analyses.decisions.ranking.findings import ClickModelSummary, tabulate_position_bias
from slatelab.engine.analyses.decisions.ranking.sample import fit_sample
from slatelab.engine.analyses.decisions.ranking.screening import build_scorer_set, select_shown_rows
from slatelab.engine.analyses.decisions.resolution import load_decisions
from slatelab.engine.analyses.decisions.roles import ROLES
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.analyses.decisions.screened_rows import attach_sketch, sketch_rows
from slatelab.engine.analyses.protocol import Analysis
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata, build_summary_frame
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import PartitionStore, select_rows
from slatelab.engine.datasets.decisions import SCREEN_SAMPLES
from slatelab.engine.ope.evaluator import evaluate_policies
from slatelab.engine.ope.feedback import EpisodeIndex, LoggedFeedback
from slatelab.engine.ope.overlap import OVERLAP_TOLERANCE
from slatelab.engine.policies.off_policy.description import PolicyDescription
from slatelab.engine.policies.off_policy.scorer import ScorerHyperparameters
from slatelab.engine.policies.off_policy.selection import (
    Assessment,
    estimate_required_episodes,
)
from slatelab.engine.policies.off_policy.shortlist import rank_candidates, select_shortlist, tabulate_candidates
from slatelab.engine.policies.off_policy.training import Hyperparameters
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.power import ControlArm, Traffic, estimate_lasting_share
from slatelab.engine.stats.verdict import orient_estimate
from slatelab.scenarios.screening import ScreenSettings
from slatelab.scenarios.values import round_significant

_REWARD_METRICS = ("recommended", "uplift", "bound", "next_step_uplift")
_METRIC_DIRECTIONS = {
    **dict.fromkeys(("trusted", "better", "shortlisted"), 1),
    "value": 0,
    **PLAN_DIRECTIONS,
}


@dataclass(frozen=True)
class ScreenFindings:
    """What the text of a screen needs beyond its summary and tables."""

    log: LogSummary
    candidates: dict[str, CandidateSummary]  # By name, with the user's first.
    hyperparameters: dict[str, Hyperparameters | ScorerHyperparameters]  # Of the trained candidates.
    features: list[str]  # What `Hyperparameters.features` indexes.
    leader: str  # The first shortlisted candidate that is "better", or else the first shortlisted or of all.
    row_count: int
    holdout_row_count: int
    control: ControlArm
    click_model: ClickModelSummary | None
    descriptions: dict[str, PolicyDescription]  # Of the trained candidates.
    merged: dict[str, str]  # For each candidate that the shortlist passed over: the one that chooses like it.
    gain_bound: float | None  # The least relative gain of `leader`, if it is "better".


def screen_log(log: Log, settings: ScreenSettings, context: ExecutionContext) -> Result[ScreenFindings]:
    """Train and shortlist candidates on `log` as `settings` says. Each shortlisted trained policy becomes a file."""
    log.use_context(context if log.is_long else context.without_progress())
    return analyze_with_fallbacks(log, settings, partial(_screen_log, log, context))


def _screen_log(
    log: Log, context: ExecutionContext, settings: ScreenSettings, allows_timed_sessions: bool
) -> Result[ScreenFindings]:
    click_model, ranking_tables = None, {}
    with PartitionStore(log, splits_short_log=False) as store:
        decisions = load_decisions(log, settings, store, "screen", None, settings.candidates > 0, allows_timed_sessions)
        if decisions.schema.uses_click_model:
            context.report_progress(0, "Fitting the click model")
            fitted = fit_sample(log, decisions.schema, store, settings)
            decisions, sample = replace(decisions, schema=fitted.schema), select_shown_rows(fitted)
            candidates, estimates = build_scorer_set(log, decisions, store, fitted, settings)
            click_model = ClickModelSummary.from_sample(fitted)
            ranking_tables = {"position_bias": tabulate_position_bias(estimates)}
        else:
            sample = load_sample(store, settings.holdout)
            candidates = build_candidate_set(log, decisions, store, sample, settings, context)
        schema, row_count = decisions.schema, sum(store.row_counts)

    names, assessments, target_count = candidates.names, candidates.assessments, len(schema.target_names)
    shortlist, merged = select_shortlist(assessments, settings.shortlist, candidates.read_choices)
    ranking = rank_candidates(assessments)
    schema, assessments, outcome_diagnostics = review_outcomes(schema, assessments, shortlist)
    decisions = replace(decisions, schema=schema)
    leader = ([index for index in shortlist if assessments[index].verdict == "better"] or shortlist or ranking)[0]
    log_summary, control, traffic = _summarize_log(decisions, sample, settings)
    findings = ScreenFindings(
        log_summary,
        dict(zip(names, map(CandidateSummary.from_assessment, assessments), strict=True)),
        dict(zip(names[target_count:], candidates.hyperparameters, strict=True)),
        candidates.features,
        names[leader],
        row_count,
        round(candidates.holdout_share * row_count),
        control,
        click_model,
        dict(zip(names[target_count:], candidates.descriptions, strict=True)),
        {names[index]: names[match] for index, match in merged.items()},
        compute_gain_bound(assessments[leader]),
    )
    planner = ExperimentPlanner(control, traffic, schema.direction, settings)
    plans = planner.tabulate_plans(len(shortlist), len(names), findings.gain_bound)
    estimate_rows = partial(_estimate_required_rows, candidates, findings, settings, bool(decisions.failures))
    plans = plans.assign(rows_needed=plans["uplift"].map(estimate_rows), rows=row_count)
    plan_estimates = list_plan_estimates(plans, settings.uplift, findings.gain_bound, bool(shortlist))
    # The summary leaves out the other trained candidates, which the table `candidates` has.
    reported = [index for index in ranking if index in (*shortlist, leader) or index < target_count]
    directions = _METRIC_DIRECTIONS | dict.fromkeys(_REWARD_METRICS, schema.direction)
    directions |= {f"guardrail_{name}_uplift": sign for name, sign in schema.guardrail_directions.items()}
    evaluations = [assessment.evaluation for assessment in assessments]
    return Result(
        "screen",
        settings,
        build_summary_frame([*_list_estimates(names, assessments, reported, shortlist), *plan_estimates]),
        tables={
            "candidates": tabulate_candidates(
                names,
                assessments,
                shortlist,
                own=[index < target_count for index in range(len(names))],
                estimator=[evaluation.estimator for evaluation in evaluations],
                merged_into=[findings.merged.get(name, "") for name in names],
                ess=[evaluation.ess for evaluation in evaluations],
            ),
            "checks": build_summary_frame(
                (name, metric, uplift)
                for name, assessment in zip(names, assessments, strict=True)
                for metric, uplift in _get_secondary_uplifts(assessment).items()
            ),
            "plans": plans,
            **ranking_tables,
        },
        findings=findings,
        verdicts={names[index]: assessments[index].verdict for index in ranking},
        diagnostics=[
            *outcome_diagnostics,
            *_diagnose_candidates(candidates, schema.reward.column),
            *(click_model.diagnose_model() if click_model else ()),
            *([create_note("screen.no_traffic")] if shortlist and math.isnan(traffic.daily_users) else []),
            *diagnose_assumptions(settings, log_summary, [evaluations[index] for index in shortlist]),
        ],
        metadata=ResultMetadata(
            {metric: MetricSpec(direction) for metric, direction in directions.items()},
            excluded_subjects=tuple(name for index, name in enumerate(names) if index not in shortlist),
        ),
        primary_metric="uplift",
        files=_export_policies(log, schema, candidates, shortlist),
    )


ANALYSIS = Analysis(
    ScreenSettings, ROLES, screen_log, SCREEN_SAMPLES, seconds_per_row=1e-5, infer_roles=propose_decision_roles
)


def _export_policies(log: Log, schema: LogSchema, candidates: CandidateSet, shortlist: list[int]) -> dict[str, str]:
    """By file name, each trained candidate of `shortlist`: "policy-7.json" holds "Trained 7"."""
    offset = len(candidates.target_names)
    policies = {
        f"policy-{index - offset + 1}.json": candidates.export_policy(index - offset, candidates.names[index])
        for index in shortlist
        if index >= offset
    }
    if not policies:
        return {}
    sketch = sketch_rows(log, schema, candidates.features)
    return {name: attach_sketch(policy, sketch).model_dump_json(indent=1) for name, policy in policies.items()}


def _summarize_log(
    decisions: DecisionLog, sample: RowSample, settings: ScreenSettings
) -> tuple[LogSummary, ControlArm, Traffic]:
    """The logging policy and its traffic, for planning. The counts are scaled from `sample` to the whole log."""
    rows = sample.rows
    reward, step, cluster = rows["reward"], rows.get("step"), rows.get("cluster")
    feedback = LoggedFeedback(
        reward,
        np.ones(len(reward)),
        decisions.schema.kind,
        step=step,
        cluster=cluster,
        sample_weight=rows.get("sample_weight"),
    )
    options = replace(decisions.build_options(settings), weighting=None)
    guardrails = {
        name: evaluate_policies([replace(feedback, reward=values)], (), replace(options, reward_range=None))
        for name, values in decisions.schema.get_guardrail_values(rows).items()
    }
    summary = LogSummary.from_comparisons(decisions, evaluate_policies([feedback], (), options), guardrails)
    returns = EpisodeIndex(feedback, options.gamma).sum_discounted(reward)
    episodes = rows if step is None else select_rows(rows, step == 0)
    control = ControlArm.from_returns(returns, episodes.get("cluster"), episodes.get("sample_weight"))
    episode_count = round(summary.reward.episode_count / sample.share)
    outcomes = [replace(each, episode_count=episode_count) for each in (summary.reward, *summary.guardrails)]
    summary = replace(summary, reward=outcomes[0], guardrails=outcomes[1:])
    control = control._replace(user_count=round(control.user_count / sample.share))
    if settings.traffic:
        return summary, control, Traffic(settings.traffic)
    day_count, lasting_share = count_active_days(count_rows_by_day(rows)), 0.0
    if "cluster" in episodes and "day" in episodes:
        lasting_share = estimate_lasting_share(
            returns, episodes["cluster"], episodes["day"], episodes.get("sample_weight")
        )
    return summary, control, Traffic(control.user_count / day_count, day_count, lasting_share)


def _estimate_required_rows(
    candidates: CandidateSet, findings: ScreenFindings, settings: ScreenSettings, has_failures: bool, uplift: float
) -> float:
    """The rows with which the screen alone would show a relative `uplift`, or NaN if more rows would not help."""
    assessments, reward = candidates.assessments, findings.log.reward
    unexplored_count = sum(each.evaluation.overlap.unreachable_share > OVERLAP_TOLERANCE for each in assessments)
    if (
        findings.log.is_deterministic
        or has_failures
        or settings.estimate_propensities
        or (findings.click_model and not findings.click_model.sources)
        or 2 * unexplored_count > len(assessments)
    ):
        return math.nan
    count = estimate_required_episodes(uplift * findings.control.value, reward.variance, assessments, settings.power)
    return round_significant(count * findings.row_count / reward.episode_count / candidates.holdout_share, 2)


def _list_estimates(
    names: list[str], assessments: list[Assessment], reported: list[int], shortlist: list[int]
) -> Iterator[tuple[str, str, Estimate]]:
    """The candidates at the indices `reported`, and the logging policy."""
    for index in reported:
        assessment = assessments[index]
        metrics = {
            "recommended": assessment.evaluation.recommended,
            "uplift": assessment.uplift,
            "bound": Estimate(assessment.bound),
            **_get_secondary_uplifts(assessment),
            "trusted": Estimate(assessment.evaluation.trusted),
            "better": Estimate(assessment.verdict == "better"),
            "shortlisted": Estimate(index in shortlist),
        }
        yield from ((names[index], metric, estimate) for metric, estimate in metrics.items())
    yield "logger", "value", assessments[0].evaluation.logging_value


def _get_secondary_uplifts(assessment: Assessment) -> dict[str, Estimate]:
    """The uplift in each guardrail and, in sessions, in the next step's reward."""
    uplifts = {f"guardrail_{name}_uplift": guardrail.uplift for name, guardrail in assessment.guardrails.items()}
    return uplifts | ({"next_step_uplift": assessment.next_step_uplift} if assessment.next_step_uplift else {})


def _diagnose_candidates(candidates: CandidateSet, reward_column: str) -> Iterator[Diagnostic]:
    """Why each of the user's target policies is rejected, and what limits the trained candidates."""
    targets = list(zip(candidates.target_names, candidates.assessments, strict=False))
    for name, target in targets:
        if target.verdict == "unjudged":
            yield create_untrusted_diagnostic("screen.untrusted", name, target.evaluation)
    for name, target in targets:
        if target.verdict == "breach":
            yield create_warning("screen.guardrail_breach", subject=name, columns=list(target.breached))
    for name, target in targets:
        step_uplift = target.next_step_uplift
        if target.verdict == "worse" and step_uplift and orient_estimate(step_uplift, target.direction).low > 0:
            yield create_warning("screen.myopic_gain", subject=name, reward_column=reward_column)
    trained_count = len(candidates.hyperparameters)
    untrusted_count = sum(each.verdict == "unjudged" for each in candidates.assessments[len(targets) :])
    if trained_count < 2 * untrusted_count < 2 * len(candidates.names):  # If none is trusted, the headline says so.
        yield create_note("screen.mostly_untrusted", untrusted_count=untrusted_count, trained_count=trained_count)
    if trained_count and not candidates.features:
        yield create_warning("screen.no_features")
