"""From the click model of a ranking log to its rankers' estimates and verdicts, and the reasons to doubt them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slatelab.engine.analyses.decisions.ranking.sample import Block, RankingSample
from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data.partitions import PartitionStore
from slatelab.engine.ope.accumulators import SumAccumulator
from slatelab.engine.ope.evaluator import LOGGING_POLICY, PolicyComparison, PolicyEvaluation
from slatelab.engine.ope.overlap import MIN_CLUSTERS, WeightDiagnostics
from slatelab.engine.ope.ranking.comparison import RankerComparison
from slatelab.engine.ope.ranking.position_bias import measure_imbalance
from slatelab.engine.ope.ranking.values import CLICK_MODEL_DR, Outcome, fit_outcome_rates, sum_values
from slatelab.engine.policies.off_policy.selection import AssessedCandidates, Assessor

MIN_CLICKS = 100
EXPLORATION_FAILURES = ("rankings.unidentified", "rankings.few_pairs", "rankings.mostly_unobserved")  # It cures these.
MAX_UNOBSERVED_SHARE = 0.5
_MAX_REFIT_SLOTS = 1_600_000  # They give a relative uplift a standard error of about half a point.
_MAX_PRIOR_SHARE = 0.5  # Of an uplift's variance.
_MIN_MISFIT_SCORE, _MIN_MISFIT_SLOPE = (
    3.5,
    0.1,
)  # In standard errors, and in the reward's mean per unit of log position.


@dataclass(frozen=True, eq=False)
class RankerEstimates:
    """The `comparison` of `ranker_count` rankers on the log of `sample`."""

    sample: RankingSample
    comparison: RankerComparison
    ranker_count: int
    click_count: int  # In the requests that were assessed, like `request_count`.
    request_count: int

    def assess_rankers(self, assessor: Assessor) -> AssessedCandidates:
        """The verdicts on the reward and on each guardrail, by the criteria of `assessor`."""
        guardrails = {name: self.compare_rankers(index) for index, name in enumerate(self.sample.schema.guardrails, 1)}
        return assessor.assess_comparisons(lambda level: self.compare_rankers(level=level or 0.95), guardrails)

    def compare_rankers(self, outcome: int = 0, group: int | None = None, level: float = 0.95) -> PolicyComparison:
        """On the reward or the guardrail at index `outcome` − 1, within `group` or on all requests, at `level`."""
        comparison, block = self.comparison, self.sample.blocks[0]
        values = _list_outcome_values(self.sample.schema.guardrails, block)[outcome]
        variance = float(block.design.requests.sum_by_request(values).var())
        count = round(self.request_count * comparison.count_requests(group) / comparison.count_requests())
        logging_value = comparison.compute_interval(comparison.linearize_value(LOGGING_POLICY, outcome, group), level)
        click_count = round(self.click_count * count / self.request_count)
        unweighted = WeightDiagnostics(count, 1.0, 1.0, 0.0, 1.0, 1.0, comparison.cluster_count, click_count, 0.0, 0.0)

        def evaluate_ranker(index: int) -> PolicyEvaluation:
            uplift = comparison.linearize_difference(index, LOGGING_POLICY, outcome, group)
            # Importance weights with this mean square would give the same variance.
            mean_square_weight = 1 + count * sum(comparison.compute_variance(uplift)) / (variance or math.inf)
            return PolicyEvaluation(
                estimates={},
                recommended=comparison.compute_interval(comparison.linearize_value(index, outcome, group), level),
                uplift=comparison.compute_interval(uplift, level),
                logging_value=logging_value,
                estimator=CLICK_MODEL_DR,
                selection_reason="model_required",
                diagnostics=tuple(self._diagnose_ranker(index, click_count)),
                overlap=replace(unweighted, mean_square_weight=mean_square_weight),
                thresholds={},
            )

        return PolicyComparison(
            list(map(evaluate_ranker, range(self.ranker_count))),
            count,
            variance,
            (min(float(values.min()), 0), float(values.max()) or 1),
            lambda first, second: comparison.compute_interval(
                comparison.linearize_difference(first, second, outcome, group), level
            ),
        )

    def compute_unobserved_share(self, index: int) -> float:
        """The share of the value of the ranker at `index` that is on items which the logging policy does not show."""
        value = self.comparison.linearize_value(index)
        return min(abs(value.unobserved / value.value), 1.0) if value.value else 0.0

    def _diagnose_ranker(self, index: int, click_count: int) -> Iterator[Diagnostic]:
        comparison, model = self.comparison, self.sample.model
        variance = comparison.compute_variance(comparison.linearize_difference(index))
        if click_count < MIN_CLICKS:
            yield Diagnostic("rankings.few_clicks", "untrusted", {"click_count": click_count, "minimum": MIN_CLICKS})
        elif self._is_reward_misfit:
            yield Diagnostic("rankings.reward_misfit", "untrusted", {"column": self.sample.schema.reward.column})
        elif self.sample.lacks_unclicked_requests:
            yield Diagnostic("rankings.only_clicked", "untrusted")
        elif not model.pair_finder.sources:
            statuses = {source: check.status for source, check in model.checks.items()}
            has_score = self.sample.blocks[0].design.logger_score is not None
            yield Diagnostic("rankings.unidentified", "untrusted", {"statuses": statuses, "has_score": has_score})
        elif variance.prior > _MAX_PRIOR_SHARE * sum(variance):
            yield Diagnostic("rankings.few_pairs", "untrusted")
        if click_count >= MIN_CLICKS and comparison.cluster_count < MIN_CLUSTERS:
            yield Diagnostic("estimators.few_clusters", "untrusted", {"effective_clusters": comparison.cluster_count})
        if (share := self.compute_unobserved_share(index)) > MAX_UNOBSERVED_SHARE:
            yield Diagnostic("rankings.mostly_unobserved", "untrusted", {"share": share})

    @cached_property
    def _is_reward_misfit(self) -> bool:
        """Whether a reward that is not a click depends on the position in another way than the clicks do."""
        model, design = self.sample.model, self.sample.blocks[0].design
        reward, click = design.requests.reward[design.requests.slots], design.requests.click
        if np.array_equal(reward, click):
            return False
        excess = (reward / np.average(np.abs(reward), weights=click) - click * np.sign(reward.sum())) / click.mean()
        checks = (
            measure_imbalance(design, each, excess[:, None]) for each in model.pair_finder.find_pairs(design).values()
        )
        return any(abs(slope) > max(_MIN_MISFIT_SCORE * error, _MIN_MISFIT_SLOPE) for (slope,), (error,) in checks)


def estimate_rankers(
    sample: RankingSample,
    store: PartitionStore,
    rank_items: Callable[[Block], Iterable[Ints]],
    assign_groups: Callable[[Block], Ints] | None = None,
    group_count: int = 1,
) -> RankerEstimates:
    """One pass over the log of `sample` in `store`.

    Args:
        sample: With the click model.
        store: The log's partitions.
        rank_items: Each ranker's slates for a block. It must be pure, like `assign_groups`.
        assign_groups: The group of each request of a block, from 0 to `group_count` − 1, or −1 to leave it out.
        group_count: See `assign_groups`.
    """
    model, guardrails = sample.model, list(sample.schema.guardrails)
    first = sample.blocks[0]
    rates = [fit_outcome_rates(model, first.design, each) for each in _list_outcome_values(guardrails, first)]
    # Rare randomized requests are needed from the whole log. Other pairs are so many that a random part will do.
    is_plentiful = not {"near_ties", "repeats"}.isdisjoint(model.pair_finder.sources)
    refit_share = _MAX_REFIT_SLOTS * sample.share / len(first.design.requests.slots) if is_plentiful else 1
    first_key = int(first.rows["request"][0])

    def sum_block(block: Block) -> SumAccumulator:
        requests, outcomes = (
            block.design.requests,
            list(map(Outcome, _list_outcome_values(guardrails, block), rates, strict=True)),
        )
        key = int(block.rows["request"][0])
        refits_model = key == first_key or key // 2**8 % 2**16 < refit_share * 2**16
        groups = assign_groups(block) if assign_groups else np.zeros(len(requests.slot_bounds) - 1, int)
        sums = sum_values(
            model, block.design, slates := list(rank_items(block)), outcomes, groups, group_count, refits_model
        )
        sums.totals["counts"] = np.array([requests.sum_by_request(requests.click) @ (groups >= 0), np.sum(groups >= 0)])
        return replace(sums, maxima={"rankers": len(slates)})

    sums = SumAccumulator()
    for each in sample.map_blocks(store, sum_block, "Weighing the rows"):
        sums.merge(each)
    counts = map(int, sums.totals["counts"])
    return RankerEstimates(sample, RankerComparison(model, sums), int(sums.maxima["rankers"]), *counts)


def _list_outcome_values(guardrails: Iterable[str], block: Block) -> Sequence[Floats]:
    names = ["reward", *(("guardrail", column) for column in guardrails)]
    return [block.rows[name][block.design.requests.slots] for name in names]
