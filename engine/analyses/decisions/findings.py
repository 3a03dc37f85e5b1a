"""The findings and diagnostics that `evaluate` and `screen` share."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.ope.estimators import ESTIMATORS
from slatelab.engine.ope.evaluator import PolicyComparison, PolicyEvaluation
from slatelab.engine.ope.feedback import FeedbackKind
from slatelab.engine.ope.recommendation import SelectionReason
from slatelab.engine.policies.off_policy.selection import Assessment
from slatelab.engine.stats.verdict import Verdict
from slatelab.scenarios.evaluate import DecisionLogSettings
from slatelab.scenarios.values import round_significant

_HEAVY_WEIGHT_SHARE = 0.01  # Above this share of all weight in one episode, the interval rests on an assumption.


@dataclass(frozen=True)
class OutcomeSummary:
    """The reward or a guardrail under the logging policy."""

    column: str
    mean: float  # Per episode.
    variance: float  # Of one episode.
    episode_count: int
    value_range: tuple[float, float]  # Of one row, as stated or observed.

    @classmethod
    def from_comparison(cls, column: str, comparison: PolicyComparison) -> Self:
        """From a `comparison` of any policies on the outcome in `column`."""
        mean, (low, high) = comparison.evaluations[0].logging_value.value, comparison.reward_range
        return cls(column, mean, comparison.variance, comparison.episode_count, (float(low), float(high)))


@dataclass(frozen=True)
class LogSummary:
    """What a result says about its log, whatever the candidates."""

    kind: FeedbackKind
    reward: OutcomeSummary
    guardrails: list[OutcomeSummary]
    cluster_column: str | None
    is_deterministic: bool  # Whether every propensity is 1.
    direction: int  # Of the reward: 1 if higher is better, −1 if lower is.
    has_weighted_rankers: bool  # Whether rankers of slates were judged by propensities.
    uses_click_model: bool

    @classmethod
    def from_comparisons(
        cls, decisions: DecisionLog, reward: PolicyComparison, guardrails: Mapping[str, PolicyComparison]
    ) -> Self:
        """From comparisons on all rows of `decisions`: one for the `reward`, and one for each of `guardrails`."""
        schema = decisions.schema
        return cls(
            schema.kind,
            OutcomeSummary.from_comparison(schema.reward.column, reward),
            [OutcomeSummary.from_comparison(column, guardrails[column]) for column in schema.guardrails],
            schema.cluster_column,
            decisions.is_deterministic,
            schema.direction,
            schema.has_weighted_slates and bool(schema.rankers),
            schema.uses_click_model,
        )


@dataclass(frozen=True)
class CandidateSummary:
    """The reasons behind one candidate's verdict."""

    estimator: str
    selection_reason: SelectionReason
    overlap_failures: list[Diagnostic]  # Why its estimate is not trusted.
    breached: list[str]  # The guardrails on which it is worse than the logging policy.
    reward_verdict: Verdict  # The verdict without the guardrails.

    @classmethod
    def from_assessment(cls, assessment: Assessment) -> Self:
        """The part of `assessment` that the text needs."""
        evaluation = assessment.evaluation
        failures, breached = list(evaluation.diagnostics), list(assessment.breached)
        return cls(evaluation.estimator, evaluation.selection_reason, failures, breached, assessment.reward_verdict)


def create_untrusted_diagnostic(code: str, subject: str, evaluation: PolicyEvaluation) -> Diagnostic:
    """A diagnostic with this `code` that gives the failed overlap checks of `subject`'s `evaluation` as `reasons`."""
    reasons: list[dict[str, Any]] = list(map(asdict, evaluation.diagnostics))
    return Diagnostic(code, "untrusted", {"subject": subject, "reasons": reasons})


def diagnose_assumptions(
    settings: DecisionLogSettings, log: LogSummary, evaluations: Sequence[PolicyEvaluation]
) -> list[Diagnostic]:
    """What the intervals of the trusted `evaluations` on `log` assume, beyond what `settings` states."""
    diagnostics, (low, high) = [], log.reward.value_range
    if settings.estimate_propensities and log.kind == "sequential":
        diagnostics.append(create_warning("estimators.random_serving_assumed"))
    elif settings.estimate_propensities:
        diagnostics.append(create_warning("decisions.estimated_propensities"))
    if log.uses_click_model:
        return diagnostics
    if not settings.reward_range and (low, high) != (0, 1):
        diagnostics.append(create_note("decisions.observed_range", low=low, high=high))
    if shapes := [evaluation.tail_shape for evaluation in evaluations if evaluation.tail_shape]:
        diagnostics.append(create_warning("estimators.heavy_tail", column=log.reward.column, shape=max(shapes)))
    if any(evaluation.overlap.max_weight_share > _HEAVY_WEIGHT_SHARE for evaluation in evaluations):
        diagnostics.append(create_warning("decisions.heavy_weights", kind=log.kind, share=_HEAVY_WEIGHT_SHARE))
    if share := max((evaluation.overlap.unreachable_share for evaluation in evaluations), default=0):
        diagnostics.append(create_warning("decisions.missing_weight", share=share))
    if margins := [max(each.bias_margins) for each in evaluations if each.bias_margins]:
        diagnostics.append(create_note("estimators.expansion_assumed", margin=round_significant(max(margins), 2)))
    if log.kind == "slate":
        for estimator, reason in dict.fromkeys((each.estimator, each.selection_reason) for each in evaluations):
            if ESTIMATORS["slate"][estimator].weighting != "whole":
                create_diagnostic = create_warning if settings.browsing == "auto" else create_note
                diagnostics.append(create_diagnostic("decisions.browsing_assumed", estimator=estimator, reason=reason))
    return diagnostics
