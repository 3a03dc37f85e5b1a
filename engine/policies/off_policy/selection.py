"""Policy selection: each candidate's uplift, guardrails and verdict.

`evaluate`, `screen` and the screening study all get their verdicts from `Assessor`.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data.partitions import Partition
from slatelab.engine.ope.accumulators import SumAccumulator
from slatelab.engine.ope.evaluator import OffPolicyEvaluator, PolicyComparison, PolicyEvaluation
from slatelab.engine.ope.feedback import EstimatorOptions, LoggedFeedback
from slatelab.engine.ope.optimism import widen_intervals
from slatelab.engine.ope.overlap import MIN_EFFECTIVE_SIZE
from slatelab.engine.stats.intervals import Z95, Estimate
from slatelab.engine.stats.power import compute_off_policy_sample_size
from slatelab.engine.stats.verdict import (
    Verdict,
    compute_significance_level,
    decide_verdict,
    orient_estimate,
)

_NEXT_STEP = 0  # The outcome that is the reward of single steps.

type _Outcome = str | int | None  # A guardrail, `_NEXT_STEP`, or None for the reward.
# The key of an evaluator, with every candidate's feedback on one partition. A partition gives each key at most once.
type KeyedFeedback[Key] = Iterable[tuple[Key, Sequence[LoggedFeedback]]]
# One pass over a log: a function's result on each partition, in order. The function may run in another process.
type PartitionMap = Callable[[Callable[[Partition], Any]], Iterable[Any]]


def accumulate_partitions[Key: Hashable](
    create_evaluator: Callable[[Key], OffPolicyEvaluator],
    list_feedback: Callable[[Partition], KeyedFeedback[Key]],
    map_partitions: PartitionMap,
) -> dict[Key, OffPolicyEvaluator]:
    """An evaluator for each key that `list_feedback` gives, after two passes of `map_partitions`.

    `create_evaluator` makes an empty one.
    """
    evaluators: dict[Key, OffPolicyEvaluator] = {}

    def sum_values(partition: Partition) -> list[tuple[Key, OffPolicyEvaluator]]:
        partial_evaluators = []
        for key, candidates in list_feedback(partition):
            evaluator = create_evaluator(key)
            evaluator.accumulate_sums(evaluator.prepare_rows(candidates))
            partial_evaluators.append((key, evaluator))
        return partial_evaluators

    def sum_variances(partition: Partition) -> list[tuple[Key, list[SumAccumulator]]]:
        return [
            (key, evaluators[key].compute_variance_sums(evaluators[key].prepare_rows(candidates)))
            for key, candidates in list_feedback(partition)
        ]

    for key, evaluator in chain.from_iterable(map_partitions(sum_values)):
        evaluators.setdefault(key, create_evaluator(key)).merge_sums(evaluator)
    for key, sums in chain.from_iterable(map_partitions(sum_variances)):
        evaluators[key].merge_variance_sums(sums)
    return evaluators


@dataclass(frozen=True)
class Assessment:
    """What a log says about one of several candidates."""

    evaluation: PolicyEvaluation  # Of the reward.
    bound: float  # The uplift's less favorable end, corrected for the number of candidates.
    guardrails: Mapping[str, PolicyEvaluation] = field(default_factory=dict)
    breached: tuple[str, ...] = ()  # The guardrails on which it is worse than the logging policy.
    next_step_uplift: Estimate | None = None  # In sessions: the uplift if each step were an independent decision.
    direction: int = 1  # Of the reward: 1 if higher is better, −1 if lower is.
    is_observational: bool = False  # Whether the propensities are estimates, which cannot establish a gain.

    @property
    def uplift(self) -> Estimate:
        return self.evaluation.uplift

    @property
    def gain(self) -> Estimate:
        """The uplift, with its sign reversed if lower rewards are better."""
        return orient_estimate(self.uplift, self.direction)

    @property
    def verdict(self) -> Verdict:
        return self._decide_verdict(is_breach=bool(self.breached))

    @property
    def reward_verdict(self) -> Verdict:
        """The verdict without the guardrails."""
        return self._decide_verdict(is_breach=False)

    def _decide_verdict(self, is_breach: bool) -> Verdict:
        return decide_uplift_verdict(
            self.evaluation,
            lower_bound=self.direction * self.bound,
            direction=self.direction,
            is_breach=is_breach,
            is_observational=self.is_observational,
        )


def decide_uplift_verdict(evaluation: PolicyEvaluation, **criteria: Any) -> Verdict:
    """`decide_verdict` on the uplift of `evaluation`, with its further keyword arguments in `criteria`."""
    defaults: dict[str, Any] = {"baseline": evaluation.logging_value.value, "is_trusted": evaluation.trusted}
    return decide_verdict(evaluation.uplift, **defaults | criteria)


class AssessedCandidates(NamedTuple):
    """Candidates that were assessed on the same rows, with their paired comparisons."""

    assessments: list[Assessment]
    reward: PolicyComparison
    guardrails: dict[str, PolicyComparison]


@dataclass(frozen=True)
class Assessor:
    """Estimates candidates' uplifts in the reward and in each guardrail, and decides their verdicts."""

    candidate_count: int  # Of all candidates that are assessed on these rows, in any number of calls.
    options: EstimatorOptions = field(default_factory=EstimatorOptions)
    estimators: Collection[str] | None = ()  # To report beside the recommended one. None means all.
    guardrail_directions: Mapping[str, int] = field(default_factory=dict)  # As `direction`, or 0 if unknown.
    direction: int = 1  # Of the reward: 1 if higher is better, −1 if lower is.
    is_observational: bool = False
    failures: tuple[Diagnostic, ...] = ()  # Reasons to trust no estimate from this log.
    # The same for single candidates, by their index in one call.
    candidate_failures: Mapping[int, tuple[Diagnostic, ...]] = field(default_factory=dict)
    optimism: Mapping[int, float] = field(default_factory=dict)  # Likewise: as `allow_for_optimism` takes it.

    def assess_partitions(
        self,
        read_outcomes: Callable[[Partition], tuple[Sequence[LoggedFeedback], Mapping[str, Floats]]],
        map_partitions: PartitionMap,
    ) -> AssessedCandidates:
        """Assess candidates in two passes of `map_partitions`. `read_outcomes` gives their feedback and guardrails."""
        evaluators = accumulate_partitions(
            partial(self._create_evaluator, self.options),
            lambda partition: _list_outcomes(*read_outcomes(partition)),
            map_partitions,
        )
        return self._finalize_assessments(evaluators)

    def screen_candidate(self, feedback: LoggedFeedback, guardrails: Mapping[str, Floats] = {}) -> Assessment:
        """Assess one candidate on `feedback` in memory, with the values of `guardrails` on the same rows.

        The reward model is used wherever there is one, so that all candidates are ranked by one estimator. If
        `feedback` lacks the weights for the assumed browsing model, a weaker assumption is used.
        """
        options, evaluators = self._get_screening_options(feedback), {}
        for outcome, candidates in _list_screened_outcomes(feedback, guardrails):
            evaluator = evaluators[outcome] = self._create_evaluator(options, outcome)
            evaluator.accumulate_sums(rows := evaluator.prepare_rows(candidates))
            evaluator.accumulate_variance(rows)
        return self._finalize_screening(evaluators)

    def screen_partitions(
        self,
        read_outcomes: Callable[[Partition], tuple[Iterable[LoggedFeedback], Mapping[str, Floats]]],
        map_partitions: PartitionMap,
    ) -> list[Assessment]:
        """`screen_candidate` for several candidates. The arguments are those of `assess_partitions`."""

        def list_feedback(partition: Partition) -> KeyedFeedback[tuple[int, EstimatorOptions, _Outcome]]:
            candidates, guardrails = read_outcomes(partition)
            for index, feedback in enumerate(candidates):
                for outcome, each in _list_screened_outcomes(feedback, guardrails):
                    yield (index, self._get_screening_options(feedback), outcome), each

        by_candidate: dict[int, dict[_Outcome, OffPolicyEvaluator]] = {}
        evaluators = accumulate_partitions(lambda key: self._create_evaluator(*key[1:]), list_feedback, map_partitions)
        for (index, _, outcome), evaluator in evaluators.items():
            by_candidate.setdefault(index, {})[outcome] = evaluator
        return [self.select_candidate(index)._finalize_screening(each) for index, each in by_candidate.items()]

    def select_candidate(self, index: int) -> Assessor:
        """This Assessor for a call on the candidate at `index` alone."""
        optimism = {0: self.optimism[index]} if index in self.optimism else {}
        return replace(self, candidate_failures={0: self.candidate_failures.get(index, ())}, optimism=optimism)

    def _get_screening_options(self, feedback: LoggedFeedback) -> EstimatorOptions:
        weighting = self.options.weighting if self.options.weighting in feedback.weightings else None
        return replace(self.options, weighting=weighting, always_model=True)

    def _finalize_screening(self, evaluators: Mapping[_Outcome, OffPolicyEvaluator]) -> Assessment:
        (assessment,) = self._finalize_assessments(evaluators).assessments
        if _NEXT_STEP not in evaluators:
            return assessment
        return replace(assessment, next_step_uplift=evaluators[_NEXT_STEP].finalize().evaluations[0].uplift)

    def _create_evaluator(self, options: EstimatorOptions, outcome: _Outcome) -> OffPolicyEvaluator:
        if outcome is None:
            return OffPolicyEvaluator(self.estimators, options)
        return OffPolicyEvaluator((), replace(options, reward_range=None))

    def _finalize_assessments(self, evaluators: Mapping[_Outcome, OffPolicyEvaluator]) -> AssessedCandidates:
        guardrails = {name: evaluators[name].finalize() for name in self.guardrail_directions}
        return self.assess_comparisons(evaluators[None].finalize, guardrails)

    def assess_comparisons(
        self, compare_rewards: Callable[[float | None], PolicyComparison], comparisons: dict[str, PolicyComparison]
    ) -> AssessedCandidates:
        """The verdicts from `compare_rewards` at a confidence level, and the guardrails' `comparisons`."""
        reward = widen_intervals(compare_rewards(None).add_failures(self.failures), self.optimism, self.direction)
        for index, failures in self.candidate_failures.items():
            reward = reward.add_failures(failures, [index])
        level = compute_significance_level(self.candidate_count)
        # `allow_for_optimism` takes an interval to be at 95%.
        optimism = {index: size * Z95 / -float(ndtri(level)) for index, size in self.optimism.items()}
        corrected = widen_intervals(compare_rewards(1 - 2 * level), optimism, self.direction)
        assessments = []
        for index, evaluation in enumerate(reward.evaluations):
            guardrails = {name: comparison.evaluations[index] for name, comparison in comparisons.items()}
            breached = tuple(
                name
                for name, direction in self.guardrail_directions.items()
                # A rare guardrail fails its own overlap checks, and an interval that shows harm counts regardless.
                if decide_uplift_verdict(guardrails[name], direction=direction, is_trusted=True) == "worse"
            )
            uplift = corrected.evaluations[index].uplift
            bound = uplift.low if self.direction > 0 else uplift.high
            assessments.append(
                Assessment(evaluation, bound, guardrails, breached, None, self.direction, self.is_observational)
            )
        return AssessedCandidates(assessments, reward, comparisons)


def _list_outcomes(
    candidates: Sequence[LoggedFeedback], guardrails: Mapping[str, Floats]
) -> Iterator[tuple[_Outcome, Sequence[LoggedFeedback]]]:
    """The feedback on the reward under None, and on each guardrail, which has no reward model."""
    yield None, candidates
    for name, values in guardrails.items():
        yield name, [replace(each, reward=values, predicted_reward=None, expected_reward=None) for each in candidates]


def _list_screened_outcomes(
    feedback: LoggedFeedback, guardrails: Mapping[str, Floats]
) -> Iterator[tuple[_Outcome, Sequence[LoggedFeedback]]]:
    yield from _list_outcomes([feedback], guardrails)
    if feedback.kind == "sequential":
        yield _NEXT_STEP, [_split_into_steps(feedback)]


def _split_into_steps(feedback: LoggedFeedback) -> LoggedFeedback:
    """Sessions as one-step decisions, which is how a click-rate dashboard counts them."""
    assert feedback.step is not None
    cluster = (feedback.step == 0).cumsum() - 1 if feedback.cluster is None else feedback.cluster
    return LoggedFeedback(feedback.reward, feedback.weight, cluster=cluster, sample_weight=feedback.sample_weight)


def estimate_required_episodes(
    effect: float, reward_variance: float, assessments: Sequence[Assessment], power: float
) -> float:
    """The held-out episodes with which the median candidate would get the verdict "better". NaN if undefined.

    Args:
        effect: The uplift that it is assumed to have, in units of the reward.
        reward_variance: Of one episode's reward.
        assessments: All candidates, whose weights and intervals give the variance of an uplift.
        power: The probability of that verdict.
    """
    if not effect or not reward_variance:
        return np.nan

    def compute_size(evaluation: PolicyEvaluation) -> float:
        count, uplift = evaluation.overlap.episode_count, evaluation.uplift
        return compute_off_policy_sample_size(
            effect,
            reward_variance / evaluation.overlap.sampling_efficiency,
            count / evaluation.ess if evaluation.ess else np.inf,
            power=power,
            min_effective_size=MIN_EFFECTIVE_SIZE,
            candidate_count=len(assessments),
            min_variance=count * ((uplift.value - uplift.low) / Z95) ** 2 if evaluation.trusted else 0.0,
        )

    median = float(np.median([compute_size(assessment.evaluation) for assessment in assessments]))
    return median if np.isfinite(median) else np.nan
