"""The Result of `evaluate` from assessed target policies, whichever estimator assessed them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import pandas as pd

from slatelab.engine.analyses.decisions.breakdowns import Breakdown, Calendar, DecisivePeriod
from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.demotion import DemotionSummary
from slatelab.engine.analyses.decisions.findings import (
    CandidateSummary,
    LogSummary,
    create_untrusted_diagnostic,
    diagnose_assumptions,
)
from slatelab.engine.analyses.decisions.fitting import RewardModelInfo
from slatelab.engine.analyses.decisions.outcomes import review_outcomes
from slatelab.engine.analyses.decisions.ranking.findings import ClickModelSummary
from slatelab.engine.analyses.decisions.schema import Grouping
from slatelab.engine.analyses.decisions.targets import SINGLE_TARGET
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata, build_summary_frame
from slatelab.engine.ope.estimators import ESTIMATORS
from slatelab.engine.ope.evaluator import LOGGING_POLICY, PolicyEvaluation
from slatelab.engine.ope.optimism import widen_intervals
from slatelab.engine.policies.off_policy.selection import AssessedCandidates, decide_uplift_verdict
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.verdict import GAINING_VERDICTS, decide_verdict
from slatelab.scenarios.evaluate import EvaluateSettings

type _Records = list[dict[str, Any]]


@dataclass(frozen=True)
class EvaluateFindings:
    """What the text of an evaluation needs beyond its summary and tables."""

    log: LogSummary
    candidates: dict[str, CandidateSummary]  # By subject, best first.
    target_names: dict[str, str]  # By subject: the column or other name that the user gave.
    reward_model: RewardModelInfo
    groupings: dict[str, Grouping]  # With `calendar`, the meaning of the group indices in the breakdown tables.
    calendar: Calendar
    demotion: DemotionSummary | None = None
    click_model: ClickModelSummary | None = None


@dataclass(frozen=True)
class RankedCandidates:
    """The assessed target policies of a log. Indices are into the schema's `target_names`."""

    decisions: DecisionLog
    assessed: AssessedCandidates

    @cached_property
    def subjects(self) -> list[str]:
        names = self.decisions.schema.target_names
        return list(names) if len(names) > 1 else [SINGLE_TARGET]

    @cached_property
    def evaluations(self) -> list[PolicyEvaluation]:
        return self.assessed.reward.evaluations

    @cached_property
    def priority_tiers(self) -> list[int]:
        """0 for the verdict "better", 2 for an untrusted estimate, and 1 for the rest."""
        return [{"better": 0, "unjudged": 2}.get(assessment.verdict, 1) for assessment in self.assessed.assessments]

    @cached_property
    def ranking(self) -> list[int]:
        """By tier, and then by estimate."""
        direction = self.decisions.schema.direction
        keys = [
            (tier, -direction * each.recommended.value)
            for tier, each in zip(self.priority_tiers, self.evaluations, strict=True)
        ]
        return sorted(range(len(keys)), key=keys.__getitem__)

    @cached_property
    def trusted_indices(self) -> list[int]:
        return [index for index in self.ranking if self.evaluations[index].trusted]

    def get_criteria(self, direction: int | None = None) -> dict[str, Any]:
        """The arguments of `decide_verdict` that hold throughout the log, for the reward or for this `direction`."""
        schema = self.decisions.schema
        return {
            "direction": schema.direction if direction is None else direction,
            "is_observational": schema.has_estimated_propensities,
        }


def build_evaluation(
    ranked: RankedCandidates,
    settings: EvaluateSettings,
    breakdowns: Mapping[str, Breakdown],
    list_metrics: Callable[[int], Mapping[str, Estimate]],
    decisive: DecisivePeriod | None = None,
) -> Result[EvaluateFindings]:
    """The part of a Result that does not depend on the estimator.

    Args:
        ranked: The assessed target policies.
        settings: Those of the analysis.
        breakdowns: By "day", "position" or "segment".
        list_metrics: The estimator's own metrics for the target policy at an index.
        decisive: A period that decides the winner.
    """
    decisions, overall = ranked.decisions, ranked.assessed.reward
    leaders = [index for index in ranked.ranking[:1] if ranked.assessed.assessments[index].verdict in GAINING_VERDICTS]
    schema, assessments, outcome_diagnostics = review_outcomes(decisions.schema, ranked.assessed.assessments, leaders)
    decisions = replace(decisions, schema=schema)
    ranked = RankedCandidates(decisions, ranked.assessed._replace(assessments=assessments))
    subjects = ranked.subjects
    findings = EvaluateFindings(
        LogSummary.from_comparisons(decisions, overall, ranked.assessed.guardrails),
        {subjects[index]: CandidateSummary.from_assessment(assessments[index]) for index in ranked.ranking},
        dict(zip(subjects, schema.target_names, strict=True)),
        decisions.reward_model,
        dict(schema.groupings),
        Calendar.from_log(decisions),
        next((policy.demotion.summary for policy in schema.targets.policies if policy.demotion), None),
    )
    tables = {
        "candidates": _tabulate_candidates(ranked),
        "comparisons": _tabulate_pairs(ranked),
        "guardrails": _tabulate_guardrails(ranked),
        **{f"{name}s": _tabulate_breakdown(ranked, name, breakdown) for name, breakdown in breakdowns.items()},
    }
    trusted = [overall.evaluations[index] for index in ranked.trusted_indices]
    return Result(
        "evaluate",
        settings,
        build_summary_frame(_list_estimates(ranked, list_metrics)),
        tables={name: pd.DataFrame(records) for name, records in tables.items() if records},
        findings=findings,
        verdicts={subjects[index]: assessments[index].verdict for index in ranked.ranking},
        diagnostics=[
            *outcome_diagnostics,
            *_diagnose_candidates(ranked),
            *_diagnose_winner(ranked, findings.calendar, decisive),
            *diagnose_assumptions(settings, findings.log, trusted),
        ],
        metadata=_build_metadata(ranked),
        primary_metric="recommended",
    )


def _list_estimates(
    ranked: RankedCandidates, list_metrics: Callable[[int], Mapping[str, Estimate]]
) -> Iterator[tuple[str, str, Estimate]]:
    for index in ranked.ranking:
        evaluation = ranked.evaluations[index]
        metrics = {
            "recommended": evaluation.recommended,
            "uplift": evaluation.uplift,
            "trusted": Estimate(evaluation.trusted),
            "logger": evaluation.logging_value,
        }
        for column, guardrail in ranked.assessed.assessments[index].guardrails.items():
            metrics |= {f"guardrail_{column}": guardrail.recommended, f"guardrail_{column}_uplift": guardrail.uplift}
        metrics |= list_metrics(index)
        yield from ((ranked.subjects[index], metric, estimate) for metric, estimate in metrics.items())


def _build_metadata(ranked: RankedCandidates) -> ResultMetadata:
    """A candidate cannot win a sweep if it is untrusted, loses to the logging policy or is outside the best tier."""
    schema, tiers = ranked.decisions.schema, ranked.priority_tiers
    directions = {
        "recommended": schema.direction,
        "uplift": schema.direction,
        "relative_uplift": schema.direction,
        "unobserved_share": -1,
        "trusted": 1,
        "logger": 0,
        "ess": 1,
        "mean_weight": 0,
        "max_weight": -1,
    }
    directions |= dict.fromkeys(ESTIMATORS[schema.kind], schema.direction)
    for column, direction in schema.guardrail_directions.items():
        directions |= dict.fromkeys((f"guardrail_{column}", f"guardrail_{column}_uplift"), direction)
    excluded = tuple(
        ranked.subjects[index]
        for index in ranked.ranking
        if ranked.assessed.assessments[index].verdict in ("unjudged", "worse") or tiers[index] > min(tiers)
    )
    return ResultMetadata({name: MetricSpec(sign) for name, sign in directions.items()}, excluded_subjects=excluded)


def _get_estimate_columns(evaluation: PolicyEvaluation) -> dict[str, float]:
    uplift = dict(zip(("uplift", "uplift_low", "uplift_high"), evaluation.uplift, strict=True))
    return evaluation.recommended._asdict() | uplift


def _tabulate_candidates(ranked: RankedCandidates) -> _Records:
    return [
        {
            "subject": ranked.subjects[index],
            **_get_estimate_columns(evaluation := ranked.evaluations[index]),
            "verdict": ranked.assessed.assessments[index].verdict,
            "trusted": evaluation.trusted,
            "estimator": evaluation.estimator,
            "effective": evaluation.overlap.adjusted_ess,
            "mean_weight": evaluation.mean_weight,
            "weight_share": evaluation.overlap.max_weight_share if evaluation.ess else 0.0,
            "top_share": evaluation.overlap.max_estimate_share,
            "rewarded": evaluation.overlap.rewarded_count,
        }
        for index in ranked.ranking
    ]


def _tabulate_pairs(ranked: RankedCandidates) -> _Records:
    records, evaluations = [], ranked.evaluations
    for first, second in combinations(ranked.ranking, 2):
        difference = ranked.assessed.reward.estimate_difference(first, second)
        is_trusted = evaluations[first].trusted and evaluations[second].trusted
        verdict = decide_verdict(
            difference, baseline=evaluations[second].recommended.value, is_trusted=is_trusted, **ranked.get_criteria()
        )
        subjects = {"subject": ranked.subjects[first], "against": ranked.subjects[second]}
        records.append(subjects | difference._asdict() | {"verdict": verdict})
    return records


def _tabulate_guardrails(ranked: RankedCandidates) -> _Records:
    return [
        {
            "subject": ranked.subjects[index],
            "guardrail": column,
            **_get_estimate_columns(guardrail := ranked.assessed.assessments[index].guardrails[column]),
            "logger": guardrail.logging_value.value,
            "lower_is_better": direction < 0,
            "direction": direction,
            "verdict": decide_uplift_verdict(
                guardrail, is_trusted=ranked.evaluations[index].trusted, **ranked.get_criteria(direction)
            ),
        }
        for column, direction in ranked.decisions.schema.guardrail_directions.items()
        for index in ranked.ranking
    ]


def _tabulate_breakdown(ranked: RankedCandidates, name: str, breakdown: Breakdown) -> _Records:
    optimism, direction = ranked.decisions.optimism, ranked.decisions.schema.direction
    comparisons = {group: widen_intervals(each, optimism, direction) for group, each in breakdown.items()}
    return [
        {
            "subject": ranked.subjects[index],
            name: group,
            "count": comparison.episode_count,
            **_get_estimate_columns(evaluation := comparison.evaluations[index]),
            "logger": evaluation.logging_value.value,
            "trusted": evaluation.trusted,
            "verdict": decide_uplift_verdict(evaluation, **ranked.get_criteria()),
        }
        for group, comparison in comparisons.items()
        for index in ranked.ranking
    ]


def _diagnose_candidates(ranked: RankedCandidates) -> Iterator[Diagnostic]:
    """Untrusted estimates and breached guardrails, then the mistakes in a log that would explain an odd result."""
    subjects, evaluations, targets = ranked.subjects, ranked.evaluations, ranked.decisions.schema.targets
    untrusted = [index for index in ranked.ranking if not evaluations[index].trusted]
    for index in untrusted:
        yield create_untrusted_diagnostic("evaluate.untrusted", subjects[index], evaluations[index])
    for index in ranked.trusted_indices:
        if (assessment := ranked.assessed.assessments[index]).breached:
            # The breach of a candidate that loses anyway changes no decision.
            create_diagnostic = create_note if assessment.verdict == "worse" else create_warning
            yield create_diagnostic(
                "evaluate.guardrail_breach", subject=subjects[index], columns=list(assessment.breached)
            )
    if not ranked.assessed.reward.variance and evaluations[0].logging_value.value:
        yield create_warning("evaluate.constant_reward")
    unlogged = list(targets.action_names[targets.logged_action_count :])
    has_unsupported = any(evaluations[index].overlap.unsupported_share for index in untrusted)
    if unlogged and has_unsupported and ranked.decisions.schema.kind == "one_step":
        yield create_warning("evaluate.unlogged_actions", actions=unlogged)


def _diagnose_winner(
    ranked: RankedCandidates, calendar: Calendar, decisive: DecisivePeriod | None
) -> Iterator[Diagnostic]:
    """Reasons why the best trusted candidate's lead may not hold."""
    if not ranked.trusted_indices:
        return
    best = ranked.trusted_indices[0]
    if decisive:
        yield create_warning(
            "evaluate.decisive_period",
            subject=ranked.subjects[best],
            rival=None if decisive.rival == LOGGING_POLICY else ranked.subjects[decisive.rival],
            day=calendar.first_day + decisive.period * calendar.period_days,
            period_days=calendar.period_days,
            has_dates=calendar.has_dates,
            difference=list(decisive.difference),
        )
    assessment = ranked.assessed.assessments[best]
    if (
        decide_uplift_verdict(assessment.evaluation, **ranked.get_criteria()) == "better"
        and assessment.reward_verdict != "better"
    ):
        yield create_warning("evaluate.multiple_comparisons", candidate_count=len(ranked.subjects))
