"""`slatelab evaluate`: off-policy evaluation of the target policies in a user's log."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from slatelab.engine.analyses.decisions.breakdowns import PartitionScanner
from slatelab.engine.analyses.decisions.evaluation import EvaluateFindings, RankedCandidates, build_evaluation
from slatelab.engine.analyses.decisions.exploration import diagnose_exploration, plan_exploration
from slatelab.engine.analyses.decisions.fallbacks import analyze_with_fallbacks
from slatelab.engine.analyses.decisions.proposals import propose_decision_roles
from slatelab.engine.analyses.decisions.ranking.evaluate import evaluate_rankings
from slatelab.engine.analyses.decisions.resolution import load_decisions
from slatelab.engine.analyses.decisions.roles import ROLES
from slatelab.engine.analyses.protocol import Analysis
from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.core.result import Result
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import PartitionStore
from slatelab.engine.datasets.decisions import EVALUATE_SAMPLES
from slatelab.engine.ope.estimators import ESTIMATORS
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate
from slatelab.scenarios.evaluate import EvaluateSettings

type _Records = list[dict[str, Any]]


def evaluate_log(log: Log, settings: EvaluateSettings, context: ExecutionContext) -> Result[EvaluateFindings]:
    """Estimate the value of each target policy that `settings` names in `log`, and rank them."""
    log.use_context(context)
    return analyze_with_fallbacks(log, settings, partial(_evaluate_log, log))


ANALYSIS = Analysis(
    EvaluateSettings, ROLES, evaluate_log, EVALUATE_SAMPLES, seconds_per_row=2e-7, infer_roles=propose_decision_roles
)


def _evaluate_log(log: Log, settings: EvaluateSettings, allows_timed_sessions: bool) -> Result[EvaluateFindings]:
    with PartitionStore(log) as store:
        decisions = load_decisions(log, settings, store, "evaluate", settings.segment, False, allows_timed_sessions)
        if (schema := decisions.schema).uses_click_model:
            return evaluate_rankings(log, decisions, store, settings)
        options = decisions.build_options(settings)
        options = replace(options, clip=settings.clip, switch=settings.switch, shrink=settings.shrink)
        scanner = PartitionScanner(store, decisions, options)
        ranked = RankedCandidates(decisions, scanner.assess_targets())
        overall = ranked.assessed.reward
        weightings = [ESTIMATORS[schema.kind][each.estimator].weighting or "prefix" for each in overall.evaluations]
        histograms = scanner.compute_weight_histograms(weightings)
        breakdowns = scanner.compute_breakdowns(weightings, overall.reward_range)
        decisive = scanner.find_decisive_period(overall, breakdowns.get("day", {}), ranked.trusted_indices)

    def list_metrics(index: int) -> dict[str, Estimate]:
        evaluation, names = overall.evaluations[index], ("ess", "mean_weight", "max_weight")
        return evaluation.estimates | {name: Estimate(getattr(evaluation, name)) for name in names}

    result = build_evaluation(ranked, settings, breakdowns, list_metrics, decisive)
    plans = plan_exploration(decisions, overall)
    tables = {
        "estimators": _tabulate_estimators(ranked),
        "weights": _tabulate_weights(ranked, histograms),
        "exploration": plans,
    }
    diagnostics = list(diagnose_exploration(decisions, plans))
    if schema.kind == "slate" and not ranked.trusted_indices and settings.browsing != "independent":
        diagnostics.append(create_note("evaluate.try_marginal_weights"))
    return replace(
        result,
        tables=result.tables | {name: pd.DataFrame(records) for name, records in tables.items() if records},
        diagnostics=[*result.diagnostics, *diagnostics],
    )


def _tabulate_estimators(ranked: RankedCandidates) -> _Records:
    estimators = ESTIMATORS[ranked.decisions.schema.kind]
    return [
        {
            "subject": ranked.subjects[index],
            "estimator": name,
            **estimate._asdict(),
            "threshold": ranked.evaluations[index].thresholds.get(estimators[name].weight_transform, np.nan),
        }
        for index in ranked.ranking
        for name, estimate in ranked.evaluations[index].estimates.items()
    ]


def _tabulate_weights(ranked: RankedCandidates, histograms: Floats) -> _Records:
    """The cumulative shares of the episodes and of all weight, at each bin of weights."""
    records: _Records = []
    for index in ranked.ranking:
        counts, sums = histograms[index]
        row_shares, weight_shares = np.cumsum(counts) / counts.sum(), np.cumsum(sums) / (sums.sum() or 1)
        records += [
            {
                "subject": ranked.subjects[index],
                "weight": sums[bin_index] / counts[bin_index],
                "row_share": row_shares[bin_index],
                "weight_share": weight_shares[bin_index],
            }
            for bin_index in np.flatnonzero(weight_shares * counts >= 1e-4)
        ]
    return records
