"""The `replay` analysis: from a user's auction log to a Result."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np
import pandas as pd

from slatelab.engine.analyses.auctions.auction_log import AuctionLog, get_payments
from slatelab.engine.analyses.auctions.budget_query import BudgetQuery
from slatelab.engine.analyses.auctions.budgets import (
    BudgetEstimates,
    BudgetKey,
    BudgetOutcomes,
    estimate_budgets,
)
from slatelab.engine.analyses.auctions.campaign_split import can_allocate, subtract_exactly
from slatelab.engine.analyses.auctions.optimum import sum_optimal_purchases
from slatelab.engine.analyses.auctions.reader import open_auctions
from slatelab.engine.analyses.auctions.replay import has_uneven_first_day
from slatelab.engine.analyses.auctions.role_inference import infer_roles
from slatelab.engine.analyses.auctions.roles import ROLES
from slatelab.engine.analyses.protocol import Analysis
from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.core.result import SUMMARY_COLUMNS, Result, build_summary_frame
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Partition
from slatelab.engine.datasets.auctions import SAMPLES
from slatelab.engine.policies.pacing.controllers import validate_custom_controllers
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.pacing.budget_change import BudgetChange, tabulate_budget_changes
from slatelab.engine.studies.pacing.outcomes import (
    MAX_UNSPENT_BY_HINDSIGHT,
    METADATA,
    FlightConditions,
    build_metadata,
    exceeds_cap,
    group_by_subject,
    tabulate_causes,
    tabulate_flight,
)
from slatelab.scenarios.pacing import ReplaySettings

_CHANGE_METRICS = ("extra_value", "extra_cpa", "extrapolated")
_QUERY_COLUMNS = ["budget", "base", "target", "buyer", "most"]  # The fields of BudgetQuery in the table `question`.
_MAX_ROUTINE_EXTRAPOLATION = 0.2  # Of a gain. Every bidder's log lacks prices, so up to this that is only a note.
_MAX_QUIET_EXTRAPOLATION = 0.5  # Of a gain that rests on a win curve.
_READING_PASS_COUNT = 25  # About how many passes precede the replays.

type _Summary = dict[tuple[str, str], Estimate]  # By subject and metric.


@dataclass(frozen=True)
class ReplayFindings:
    """The budgets that were compared, and the effect of changing from the baseline to the target."""

    query: BudgetQuery
    budget_change: BudgetChange
    conditions: FlightConditions
    total_cost: float  # The sum of all observed prices.
    currency: str = ""  # As in AuctionLog, and so is `value_name`.
    value_name: str = ""
    first_price_share: float = 0.0  # Of the auctions.
    allocated_change: BudgetChange | None = None  # The same change, if it can be split across campaigns.


def analyze_log(
    log: Log, settings: ReplaySettings, context: ExecutionContext, controllers: object = None
) -> Result[ReplayFindings]:
    """Replay the open `log` with `settings`. `controllers` holds the user's functions by name."""
    custom_controllers = validate_custom_controllers(controllers)
    log.use_context(context)
    log.passes.expect_passes(_READING_PASS_COUNT)
    with open_auctions(log, settings) as auctions:
        return _build_result(auctions, settings, estimate_budgets(auctions, settings, custom_controllers))


def _build_result(
    auctions: AuctionLog, settings: ReplaySettings, budget_estimates: BudgetEstimates
) -> Result[ReplayFindings]:
    query, replay = budget_estimates.query, budget_estimates.outcomes.replay
    conditions = FlightConditions(query.budget, auctions.duration / 60, settings.delay, settings.cpa_cap or math.inf)
    changes = {budget: budget_estimates.assess_change(budget) for budget in query.list_budgets()}
    allocated_changes = {
        budget: budget_estimates.assess_change(budget, "allocated")
        for budget in changes
        if (budget, "allocated", "value") in budget_estimates.estimates
    }
    changes_by_subject = {query.subject: changes, "allocated": allocated_changes}
    estimates = _select_reportable_estimates(budget_estimates, changes_by_subject, conditions)

    summary = {key: estimates[query.budget, *key] for key in replay.metrics if (query.budget, *key) in estimates}
    if is_bidder_log := auctions.is_bidder_log:
        summary["hindsight", "extrapolated"] = estimates[query.budget, "hindsight", "extrapolated"]
        summary["actual", "share_of_optimum"] = estimates[query.baseline, "actual", "share_of_optimum"]
        for metric, value in _compute_logged_metrics(auctions, query.budget, settings.cpa_cap):
            summary["actual", metric] = Estimate(value)
    change_keys = [(query.target, query.subject, metric) for metric in _CHANGE_METRICS]
    change_keys += [(query.target, "allocated", metric) for metric in _CHANGE_METRICS]
    change_keys += [(query.baseline, "reallocated", "extra_value"), (query.baseline, "shaded", "saving")]
    summary |= {key[1:]: estimates[key] for key in change_keys if key in estimates}
    if is_bidder_log and len(auctions.campaigns) == 1:  # It gets all of the change.
        summary |= {("allocated", key): summary["actual", key] for key in _CHANGE_METRICS if ("actual", key) in summary}

    flight = tabulate_flight(replay.controllers, replay.histories, budget_estimates.schedule, query.budget)
    budget_rows = [
        (*key, *each) for key, each in estimates.items() if key[1] in changes_by_subject or not is_bidder_log
    ]
    tables = {
        "question": pd.DataFrame([astuple(query)], columns=_QUERY_COLUMNS).replace(np.inf, np.nan),
        "flight": flight.assign(hindsight_shadow_price=replay.optimum.shadow_price or np.nan),
        "budgets": pd.DataFrame(budget_rows, columns=["budget", *SUMMARY_COLUMNS]).sort_values("budget", kind="stable"),
        "budget_changes": tabulate_budget_changes(query.baseline, (item for item in changes.values() if item.extra)),
        "causes": tabulate_causes(group_by_subject(replay.metrics), conditions),  # Of the flight that is charted.
        "campaigns": _tabulate_groups(auctions, budget_estimates.outcomes),
        **budget_estimates.tables,
    }
    return Result(
        "replay",
        settings,
        build_summary_frame((*key, estimate) for key, estimate in summary.items()),
        tables=tables,
        findings=ReplayFindings(
            query,
            changes[query.target],
            conditions,
            auctions.totals.cost,
            auctions.currency,
            auctions.value_name,
            auctions.first_price_share,
            allocated_changes.get(query.target),
        ),
        diagnostics=list(_diagnose_log(auctions, settings, query, summary)),
        metadata=METADATA,
        primary_metric="share_of_optimum",
    )


def _select_reportable_estimates(
    budget_estimates: BudgetEstimates, changes: dict[str, dict[float, BudgetChange]], conditions: FlightConditions
) -> dict[BudgetKey, Estimate]:
    """The finite estimates, clipped to their bounds at each budget, with only the prices that `changes` allow."""
    query = budget_estimates.query
    prices = {
        (budget, subject, "extra_cpa"): change.price
        for subject, by_budget in changes.items()
        for budget, change in by_budget.items()
    }
    budgets = (query.budget, *query.list_budgets())
    metadata = {budget: build_metadata(replace(conditions, budget=budget)) for budget in budgets}
    return {
        (budget, subject, metric): metadata[budget].get_spec(metric).clip(estimate)
        for (budget, subject, metric), estimate in (budget_estimates.estimates | prices).items()
        if math.isfinite(estimate.value)
    }


def _compute_logged_metrics(log: AuctionLog, budget: float, cpa_cap: float | None) -> Iterator[tuple[str, float]]:
    spend, value, win_count = log.totals.won_spend, log.totals.won_value, log.totals.win_count
    yield from {"value": value, "spend": spend, "budget_used": spend / budget, "cpm": 1000 * spend / win_count}.items()
    yield "win_rate", win_count / log.totals.auction_count
    if value > 0:
        yield "cpa", spend / value
    if cpa_cap is not None:
        yield "cap_breach_rate", float(exceeds_cap(spend, value, cpa_cap))
    if log.has_clicks:
        yield "clicks", log.totals.won_clicks


def _tabulate_groups(log: AuctionLog, outcomes: BudgetOutcomes) -> pd.DataFrame:
    """By campaign and day, what hindsight buys; in a bidder's log, what it bought and what the target budget adds."""

    def sum_purchases(rows: Partition) -> Floats:
        amounts = (get_payments(rows), rows["value"])
        return log.sum_by_group(rows, *(np.where(rows.get("won", True), each, 0) for each in amounts))

    label, optimum = "Adding up campaigns and days", outcomes.replay.optimum
    counts = log.sum_partitions(lambda rows: np.bincount(rows["group"], minlength=len(log.group_days)), label)
    spend, value = (
        log.sum_partitions(sum_purchases, label)
        if log.is_bidder_log
        else sum_optimal_purchases(log, optimum, sum_purchases)
    )
    table = pd.DataFrame({"campaign": log.group_campaigns, "day": log.group_days})
    table = table.assign(auctions=counts, spend=spend, value=value)
    if (totals := outcomes.target_totals) is None:
        return table
    return table.assign(
        extra_spend=subtract_exactly(totals.spend, spend),
        extra_value=subtract_exactly(totals.value, value),
    )


def _diagnose_log(
    log: AuctionLog, settings: ReplaySettings, query: BudgetQuery, summary: _Summary
) -> Iterator[Diagnostic]:
    if log.is_censored:
        share, extrapolated = (
            log.totals.censored_count / log.totals.auction_count,
            summary["hindsight", "extrapolated"].value,
        )
        code = "replay.win_curve" if log.totals.censored_win_count else "replay.imputed_prices"
        change_share = (summary.get(("allocated", "extrapolated")) or summary["actual", "extrapolated"]).value
        create = create_warning if change_share > _MAX_ROUTINE_EXTRAPOLATION else create_note
        yield create(code, share=share, extrapolated=extrapolated, change_share=change_share)
        if log.totals.censored_win_count and change_share > _MAX_QUIET_EXTRAPOLATION:
            yield create_warning("replay.untried_bids")
    if log.first_price_share:
        yield create_note("pacing.first_price_bound")
    if log.is_bidder_log and len(log.campaigns) > 1 and not can_allocate(log):
        yield create_note("replay.many_campaigns", count=len(log.campaigns))
    if not log.is_bidder_log and (zero_share := log.totals.free_count / log.totals.auction_count) > 0.1:
        yield create_warning("replay.zero_prices", share=zero_share)
    if settings.budget is None and not log.is_bidder_log:
        yield create_warning("replay.default_budget", budget=query.budget)
    if (unspent := summary["hindsight", "unspent"].value) > MAX_UNSPENT_BY_HINDSIGHT:
        yield create_warning("replay.surplus_budget", unspent=unspent, has_cap=settings.cpa_cap is not None)
    if has_uneven_first_day(log):
        is_smoothed = settings.forecast == "usual"
        yield create_note("replay.in_sample_forecast") if is_smoothed else create_warning("replay.no_forecast")


ANALYSIS = Analysis(ReplaySettings, ROLES, analyze_log, SAMPLES, infer_roles=infer_roles)
