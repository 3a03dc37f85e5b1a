"""What the candidates of a screen choose on a sample of its log, by which they are merged and described."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.policy_space import PolicySpace
from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.data.partitions import Partition, select_rows
from slatelab.engine.ope.feedback import EpisodeIndex, LoggedFeedback, WeightedRows
from slatelab.engine.policies.off_policy.description import AudienceFinder, PolicyDescription
from slatelab.engine.policies.off_policy.selection import Assessment
from slatelab.engine.policies.off_policy.shortlist import PolicyChoices
from slatelab.engine.policies.off_policy.training_log import TrainingLog, compute_policy_weights
from slatelab.engine.stats.plackett_luce import sample_slates, select_top_slates, softmax
from slatelab.engine.stats.verdict import GAINING_VERDICTS

_EFFECTIVE_SIZE = 2000  # Of the sample, for any candidate. A distance of 10% then has an error below 1 point.
_CONTEXT_COUNT = 2000


def select_choice_rows(rows: Partition, assessments: Sequence[Assessment]) -> Bools:
    """Evenly spaced episodes of `rows`: enough for the least efficient of `assessments` that can be shortlisted."""
    episode = np.cumsum(rows["step"] == 0) - 1 if "step" in rows else np.arange(len(rows["reward"]))
    overlaps = (each.evaluation.overlap for each in assessments if each.verdict in GAINING_VERDICTS)
    efficiency = min((overlap.ess / overlap.episode_count for overlap in overlaps), default=1.0)
    return np.asarray(episode % max(int(episode[-1] * efficiency / _EFFECTIVE_SIZE), 1) == 0)


def read_target_choices(decisions: DecisionLog, rows: Partition, is_sampled: Bools) -> list[PolicyChoices]:
    """The choices of the user's target policies in `decisions`, on the `rows` that `is_sampled` marks."""
    return [PolicyChoices(*_compute_masses(each)) for each in decisions.build_feedback(select_rows(rows, is_sampled))]


def _compute_masses(feedback: LoggedFeedback) -> tuple[Floats, Floats]:
    """Those of its target policy and of the logging policy. In a slate, a choice is the list down to a position."""
    weight = feedback.weight
    if feedback.kind == "slate":
        weighting = "prefix" if "prefix" in feedback.weightings else next(iter(feedback.weightings))
        weight = WeightedRows(feedback, EpisodeIndex(feedback, 1.0)).get_weight(weighting)
    assert weight is not None
    logging_masses = np.ones(len(weight)) if feedback.sample_weight is None else feedback.sample_weight
    return weight * logging_masses, logging_masses


class SoftmaxChoices:
    """The choices of softmax policies in `space`, on the rows of `log` that `is_sampled` marks and on its contexts."""

    def __init__(self, log: TrainingLog, is_sampled: Bools, space: PolicySpace) -> None:
        self._log, self._space = log.select_rows(is_sampled), space
        totals = np.cumsum(np.ones(log.row_count) if log.sample_weight is None else log.sample_weight)
        rows = np.searchsorted(totals, np.random.default_rng(0).uniform(0, totals[-1], _CONTEXT_COUNT))
        self._design = log.design[log.context[rows]]

    def read_choices(self, theta: Floats) -> PolicyChoices:
        """For the coefficients `theta`, of shape (actions, 1 + terms)."""
        feedback = self._log.build_feedback(compute_policy_weights(self._log, theta))
        return PolicyChoices(
            *_compute_masses(feedback), select_top_slates(self._design @ theta.T, self._space.slate_size)
        )

    def describe_policy(self, theta: Floats) -> PolicyDescription:
        """What the policy with the coefficients `theta` shows to whom. In a slate, any position counts."""
        scores, size = self._design @ theta.T, self._space.slate_size
        if size == 1:
            return self._audience_finder.describe_policy(theta, softmax(scores))
        exposure = np.zeros(scores.shape)
        np.put_along_axis(exposure, sample_slates(scores, size, np.random.default_rng(0)), 1, axis=1)
        return self._audience_finder.describe_policy(theta, exposure)

    @cached_property
    def _audience_finder(self) -> AudienceFinder:
        return AudienceFinder(self._design, self._space.terms, self._space.actions)
