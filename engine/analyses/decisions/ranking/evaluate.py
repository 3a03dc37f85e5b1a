"""`slatelab evaluate` on a ranking log."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.evaluation import EvaluateFindings, RankedCandidates, build_evaluation
from slatelab.engine.analyses.decisions.exploration import (
    PLANNED_POWER,
    PLANNED_UPLIFT,
    create_plan_notes,
    tabulate_plans,
)
from slatelab.engine.analyses.decisions.ranking.assessment import (
    EXPLORATION_FAILURES,
    estimate_rankers,
)
from slatelab.engine.analyses.decisions.ranking.findings import (
    ClickModelSummary,
    list_ranker_metrics,
    tabulate_moves,
    tabulate_position_bias,
)
from slatelab.engine.analyses.decisions.ranking.planning import plan_ranking_exploration
from slatelab.engine.analyses.decisions.ranking.sample import Block, fit_sample
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.arrays import Ints
from slatelab.engine.core.result import Result
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import PartitionStore
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios.evaluate import EvaluateSettings


def evaluate_rankings(
    log: Log, decisions: DecisionLog, store: PartitionStore, settings: EvaluateSettings
) -> Result[EvaluateFindings]:
    """The Result for `log`, which `load_decisions` has read into `store` as `decisions` under `settings`."""
    sample = fit_sample(log, decisions.schema, store, settings)
    decisions, rank_items = replace(decisions, schema=sample.schema), partial(_rank_by_targets, sample.schema)
    grouping = sample.schema.groupings.get("segment")
    group_count = grouping.group_count if grouping else 1
    estimates = estimate_rankers(sample, store, rank_items, _get_segments if grouping else None, group_count)
    assessor = decisions.build_assessor(estimates.ranker_count, decisions.build_options(settings))
    ranked = RankedCandidates(decisions, estimates.assess_rankers(assessor))
    groups = filter(estimates.comparison.count_requests, range(group_count))
    breakdowns = {"segment": {each: estimates.compare_rankers(group=each) for each in groups}} if grouping else {}
    result = build_evaluation(ranked, settings, breakdowns, partial(list_ranker_metrics, estimates, decisions.optimism))

    summary, slates = ClickModelSummary.from_sample(sample), list(rank_items(sample.blocks[0]))
    tables = {
        "position_bias": tabulate_position_bias(estimates),
        "moves": tabulate_moves(log, estimates, ((ranked.subjects[index], slates[index]) for index in ranked.ranking)),
    }
    diagnostics = list(summary.diagnose_model())
    failures = {failure.code for each in ranked.evaluations for failure in each.diagnostics}
    if not ranked.trusted_indices and failures.issubset(EXPLORATION_FAILURES):
        plans = plan_ranking_exploration(sample, PLANNED_UPLIFT, PLANNED_POWER, settings.seed, ExecutionContext())
        tables["exploration"] = tabulate_plans(plans, sample.estimate_daily_requests())
        diagnostics += create_plan_notes(tables["exploration"])
    return replace(
        result,
        kind="evaluate-rankings",
        tables=result.tables | {name: table for name, table in tables.items() if len(table)},
        findings=replace(result.findings, click_model=summary),
        diagnostics=[*result.diagnostics, *diagnostics],
    )


def _rank_by_targets(schema: LogSchema, block: Block) -> Iterator[Ints]:
    requests, temperatures = block.design.requests, [ranker.temperature for ranker in schema.rankers.values()]
    return map(requests.rank_items, requests.scores.T, temperatures, strict=True)


def _get_segments(block: Block) -> Ints:
    return block.rows["segment"][block.design.requests.row_bounds[:-1]].astype(int)
