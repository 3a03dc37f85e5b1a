"""The contract between a Monte Carlo study and the runner.

    Scenario ─prepare→ model ─simulate_batch→ BatchResult ─merge→ AggregateResult ─summarize→ Result

Progress, cancellation, precision targets, sweeps and comparisons are written once against it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self, cast

from slatelab.engine.arrays import Array
from slatelab.engine.core.result import Result, ResultMetadata
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.stats.accumulators import Moments, merge_accumulators
from slatelab.engine.stats.intervals import Estimate, compute_wilson_interval
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.registry import STUDIES


@dataclass(frozen=True)
class BatchResult[Accumulator]:
    """The output of one batch.

    Attributes:
        subjects: The identifiers of the policies, controllers or estimators.
        outcomes: By metric, a finite array of shape (subjects, runs). The runner accumulates these, and pairs them
            between compared scenarios. For a metric that is not a mean, give values whose mean it increases with,
            such as squared errors for an RMSE.
        accumulator: Anything else that `summarize` needs, in a form that `merge_accumulators` accepts.
    """

    subjects: tuple[str, ...]
    outcomes: dict[str, Array]
    accumulator: Accumulator


@dataclass(frozen=True)
class AggregateResult[Accumulator]:
    """The merged output of all batches so far. `moments` has one row per subject, by metric."""

    subjects: tuple[str, ...]
    runs: int
    moments: dict[str, Moments]
    accumulator: Accumulator

    @classmethod
    def from_batch(cls, batch_result: BatchResult[Accumulator], runs: int) -> Self:
        """The aggregate of one batch of `runs` runs."""
        moments = {metric: Moments.from_values(values) for metric, values in batch_result.outcomes.items()}
        return cls(batch_result.subjects, runs, moments, batch_result.accumulator)

    def merge(self, other: Self) -> Self:
        """The aggregate of these runs followed by those of `other`."""
        moments = merge_accumulators(self.moments, other.moments)
        accumulator = merge_accumulators(self.accumulator, other.accumulator)
        return type(self)(self.subjects, self.runs + other.runs, moments, accumulator)

    def estimate_mean(self, subject: str, metric: str) -> Estimate:
        """The mean of `metric` for `subject`, with its t interval."""
        return self.moments[metric].estimate_mean(self.subjects.index(subject))

    def estimate_difference(self, subject: str, other: str, metric: str) -> Estimate:
        """The mean of `subject` − `other` in `metric`, paired run by run."""
        return self.moments[metric].estimate_difference(self.subjects.index(subject), self.subjects.index(other))

    def estimate_ratio(self, subject: str, other: str, metric: str) -> Estimate:
        """The mean of `metric` for `subject` over that for `other`, by the delta method."""
        return self.moments[metric].estimate_ratio(self.subjects.index(subject), self.subjects.index(other))

    def list_means(self, metadata: ResultMetadata) -> Iterator[tuple[str, str, Estimate]]:
        """Every subject's mean of every outcome, as rows for `build_summary_frame`. `metadata` gives their bounds."""
        for subject in self.subjects:
            for metric in self.moments:
                mean, spec = self.estimate_mean(subject, metric), metadata.get_spec(metric)
                estimate = compute_wilson_interval(mean.value, self.runs) if spec.binary else spec.clip(mean)
                yield subject, metric, estimate


@dataclass(frozen=True)
class Study[StudyScenario: Scenario, Model, Accumulator]:
    """The functions of a study. None of them knows about Ray, and none builds a sentence.

    Attributes:
        prepare: (scenario, context, **attachments) → all that a batch needs. It may train with `context.map`.
        simulate_batch: Runs on a worker, and draws only from `batch.create_rng`.
        summarize: Also called for partial results, so it should be fast.
        get_batch_size: The maximum runs per batch: about 0.1 s of work. Scenarios share their draws only if their
            batch sizes agree, so it should depend on few settings.
        attachments: The keyword arguments of `run` that `prepare` accepts, such as a user's functions.
    """

    prepare: Callable[..., Model]
    simulate_batch: Callable[[Model, Batch], BatchResult[Accumulator]]
    summarize: Callable[[Model, AggregateResult[Accumulator]], Result]
    get_batch_size: Callable[[StudyScenario], int]
    attachments: tuple[str, ...] = ()


def get_study(scenario: Scenario) -> Study[Any, Any, Any]:
    """The registered study of `scenario`."""
    return cast(Study[Any, Any, Any], STUDIES[scenario.study].load_part("implementation"))
