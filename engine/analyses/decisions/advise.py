"""`slatelab advise --log`: how the ranker that wrote a log should explore, so that its future logs can judge others."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import pandas as pd

from slatelab.engine.analyses.decisions.axes import count_active_days, count_rows_by_day
from slatelab.engine.analyses.decisions.breakdowns import PartitionScanner
from slatelab.engine.analyses.decisions.exploration import plan_epsilon_greedy, tabulate_plans
from slatelab.engine.analyses.decisions.proposals import RoleProposer, propose_decision_roles
from slatelab.engine.analyses.decisions.ranking.assessment import MIN_CLICKS, estimate_rankers
from slatelab.engine.analyses.decisions.ranking.findings import ClickModelSummary
from slatelab.engine.analyses.decisions.ranking.planning import plan_ranking_exploration
from slatelab.engine.analyses.decisions.ranking.sample import fit_sample
from slatelab.engine.analyses.decisions.resolution import load_decisions
from slatelab.engine.analyses.decisions.roles import ROLES
from slatelab.engine.analyses.protocol import Analysis
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata, build_summary_frame
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import PartitionStore
from slatelab.engine.datasets.rankings import RANKING_SAMPLES
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate
from slatelab.scenarios.advise import AdviseSettings
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.evaluate import UNIFORM

_METRIC_DIRECTIONS = {"level": 0, "cost": -1, "requests": -1, "days": -1}


@dataclass(frozen=True)
class AdviseFindings:
    """What the plans were taken from."""

    target_names: list[str]  # The candidates whose disagreement with the logging policy they assume.
    action_count: int  # Per request.
    daily_requests: float  # NaN if unknown.
    click_model: ClickModelSummary | None  # For slates.


def advise_on_log(log: Log, settings: AdviseSettings, context: ExecutionContext) -> Result[AdviseFindings]:
    """Compare ways to explore on the requests of `log`, for the uplift and power of `settings`."""
    log.use_context(context if log.is_long else context.without_progress())
    reading = _choose_reading(log, settings)
    with PartitionStore(log) as store:
        decisions = load_decisions(log, reading, store, "advise", None, False, False)
        schema, click_model = decisions.schema, None
        if schema.uses_click_model:
            sample = fit_sample(log, schema, store, reading)
            if sample.blocks[0].design.requests.click.sum() < MIN_CLICKS or sample.lacks_unclicked_requests:
                raise InputError(f"A plan needs a log with {MIN_CLICKS} clicks or more, and its requests without any.")
            sample = replace(sample, model=estimate_rankers(sample, store, lambda block: ()).comparison.refit_model())
            plans = plan_ranking_exploration(sample, settings.uplift, settings.power, settings.seed, context)
            click_model, daily_requests = ClickModelSummary.from_sample(sample), sample.estimate_daily_requests()
        elif schema.kind == "one_step":
            comparison = PartitionScanner(store, decisions, decisions.build_options(reading)).assess_targets().reward
            plans = plan_epsilon_greedy(decisions, comparison, settings.uplift, settings.power)
            row_counts = sum(store.map_partitions(count_rows_by_day, "Counting the days"), Counter[int]())
            daily_requests = comparison.episode_count / count_active_days(row_counts)
        else:
            raise InputError(
                "Advice from a log is for slates and single decisions. To plan for each step of these sessions alone, "
                "choose none for Session (--column episode=none)."
            )
    daily_requests = settings.traffic or daily_requests
    table = tabulate_plans(plans, daily_requests)
    return Result(
        "advise",
        settings,
        _summarize_methods(table),
        tables={"plans": table},
        findings=AdviseFindings(list(schema.target_names), decisions.action_count, daily_requests, click_model),
        diagnostics=[create_note("advise.no_traffic")] * math.isnan(daily_requests),
        metadata=ResultMetadata({metric: MetricSpec(sign) for metric, sign in _METRIC_DIRECTIONS.items()}),
        primary_metric="requests",
    )


ANALYSIS = Analysis(
    AdviseSettings, ROLES, advise_on_log, RANKING_SAMPLES, seconds_per_row=2e-7, infer_roles=propose_decision_roles
)


def _choose_reading(log: Log, settings: AdviseSettings) -> AdviseSettings:
    """Slates are read through a click model. Unless candidates are named, the columns that look like them serve."""
    as_ranking = settings.model_copy(update={"browsing": "click_model"})
    proposer = RoleProposer(log, as_ranking, False)
    targets = settings.target or (() if settings.policies else proposer.propose_targets().columns)
    if proposer.uses_click_model:
        return as_ranking.model_copy(update={"target": targets})
    return settings.model_copy(update={"target": targets or (UNIFORM,) * (not settings.policies)})


def _summarize_methods(plans: pd.DataFrame) -> pd.DataFrame:
    """Each method at its preferred level, with the recommended one first."""
    best = plans.sort_values("preference").drop_duplicates("method")
    return build_summary_frame(
        (row["method"], metric, Estimate(row[metric]))
        for row in best.to_dict("records")
        for metric in _METRIC_DIRECTIONS
    )
