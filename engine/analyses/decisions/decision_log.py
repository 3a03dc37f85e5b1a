"""A decision log that has been read, and the estimators' input from each of its partitions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from slatelab.engine.analyses.decisions.fitting import RewardModelInfo
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.arrays import Ints
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data.partitions import Partition
from slatelab.engine.ope.feedback import EstimatorOptions, LoggedFeedback, Weighting
from slatelab.engine.policies.off_policy.selection import Assessor
from slatelab.scenarios.evaluate import DecisionLogSettings

_WEIGHTINGS: dict[str, Weighting] = {"any": "whole", "top_down": "prefix", "independent": "marginal"}


@dataclass(frozen=True, eq=False)
class DecisionLog:
    """A log that has been read: all that is needed to interpret its partitions."""

    schema: LogSchema
    action_count: int  # How many actions the logging policy could have explored.
    reward_model: RewardModelInfo
    min_propensity: float
    max_target_probabilities: dict[int, float] = field(default_factory=dict)  # By index, for independent rows only.
    day_range: tuple[int, int] | None = None  # The first and last day that passed the date filter.
    # The reasons to trust no estimate, and by index those not to trust one target policy's.
    failures: tuple[Diagnostic, ...] = ()
    target_failures: dict[int, tuple[Diagnostic, ...]] = field(default_factory=dict)
    diagnostics: Sequence[Diagnostic] = ()  # About its slates or sessions.
    logged_actions: Ints = field(default_factory=lambda: np.zeros(0, int))  # The codes on the rows that were kept.
    optimism: dict[int, float] = field(default_factory=dict)  # By index, from `estimate_optimism`.
    is_provisional: bool = False  # Whether it was read to settle its schema, and so without fitting a reward model.

    @property
    def is_deterministic(self) -> bool:
        """Whether every propensity is 1."""
        return 1 <= self.min_propensity < math.inf

    def build_options(self, settings: DecisionLogSettings) -> EstimatorOptions:
        """The options of the estimators for this log under `settings`."""
        bounds, kind = settings.reward_range, self.schema.kind
        return EstimatorOptions(
            gamma=settings.gamma if kind == "sequential" else 1.0,
            reward_range=(bounds[0], bounds[1]) if bounds else None,
            weighting=_WEIGHTINGS.get(settings.browsing) if kind == "slate" else None,
            recommend_model=not self.reward_model.has_undeclared_features,
        )

    def build_assessor(self, candidate_count: int, options: EstimatorOptions) -> Assessor:
        """The Assessor for `candidate_count` candidates on this log, with these `options`."""
        return Assessor(
            candidate_count,
            options,
            guardrail_directions=self.schema.guardrail_directions,
            direction=self.schema.direction,
            is_observational=self.schema.has_estimated_propensities,
            failures=self.failures,
            candidate_failures=self.target_failures,
            optimism=self.optimism,
        )

    def build_feedback(self, partition: Partition) -> list[LoggedFeedback]:
        """Each target policy's feedback on `partition`."""

        def build_one(index: int) -> LoggedFeedback:
            expected, unsupported = partition.get(("expected", index)), partition.get(("unsupported", index))
            predicted = partition.get(("predicted", index), partition.get("predicted"))
            return LoggedFeedback(
                partition["reward"],
                partition.get(("weight", index)),
                self.schema.kind,
                predicted_reward=None if expected is None else predicted,
                expected_reward=expected,
                step=partition.get("step"),
                marginal_weight=partition.get(("marginal", index)),
                episode_weight=partition.get(("whole", index)),
                cluster=partition.get("cluster"),
                sample_weight=partition.get("sample_weight"),
                weight_bound=self.max_target_probabilities.get(index, math.inf) / self.min_propensity,
                unsupported_share=0.0
                if unsupported is None
                else float(np.average(unsupported, weights=partition.get("sample_weight"))),
            )

        return list(map(build_one, range(len(self.schema.target_names))))
