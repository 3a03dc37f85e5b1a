"""Estimates of what a log would have bought at a range of budgets, with intervals where prices are imputed.

In an exchange's log, the controllers are replayed at each budget. In a bidder's log, the baseline is the actual spend
per campaign and day. Each such group's spend changes by the same proportion, and all its bids are scaled by one factor
until they spend that. The estimate therefore isolates the effect of the budget from that of a better bidder.
The subject `allocated` splits the same change across campaigns at equal marginal cost.

An interval has two parts. Sampling error is measured by multiple imputation, each time under a bootstrap of the log.
Extrapolation error is measured by halving and doubling the width of the price distribution's tail.
"""

import math
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from slatelab.engine.analyses.auctions.allocation import CampaignCurves, compute_campaign_curves
from slatelab.engine.analyses.auctions.auction_log import AuctionLog
from slatelab.engine.analyses.auctions.bid_shading import ShadingOutcome, ShadingStudy
from slatelab.engine.analyses.auctions.budget_query import BudgetQuery, build_query
from slatelab.engine.analyses.auctions.campaign_split import (
    CampaignSplitter,
    can_allocate,
    resolve_bounds,
    subtract_exactly,
)
from slatelab.engine.analyses.auctions.censoring import MIN_OBSERVED_PRICES, Imputation, open_imputer
from slatelab.engine.analyses.auctions.optimum import sum_optimal_purchases
from slatelab.engine.analyses.auctions.replay import FlightPlan, Metrics, ReplayOutcome, open_replayer, plan_flight
from slatelab.engine.analyses.auctions.spend_curves import GroupTotals, compute_group_totals, find_max_budget
from slatelab.engine.arrays import Floats
from slatelab.engine.data.partitions import Partition
from slatelab.engine.environments.auctions.campaign import Schedule
from slatelab.engine.policies.pacing.controllers import CustomController
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.pacing.budget_change import BudgetChange, assess_budget_change
from slatelab.engine.studies.pacing.outcomes import exhausts_budget
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.pacing import ReplaySettings

_TAIL_SCALES = (0.5, 2.0)
_IMPUTATION_COUNT, _LARGE_LOG_IMPUTATION_COUNT, _LARGE_LOG_ROWS = 10, 4, 1_000_000

type BudgetKey = tuple[float, str, str]  # Budget, subject and metric.


class BudgetOutcomes(NamedTuple):
    """The outcomes at every budget, on one set of prices."""

    values: dict[BudgetKey, float]
    replay: ReplayOutcome  # At `BudgetQuery.budget`.
    target_totals: GroupTotals | None  # In a bidder's log, at `BudgetQuery.target`.
    noise_margins: dict[float, float]  # In an exchange's log, by budget.
    curves: CampaignCurves | None = None
    shading: ShadingOutcome | None = None


@dataclass(frozen=True)
class BudgetEstimates:
    """The estimates at every budget, and the outcomes on the observed prices or their first imputation."""

    query: BudgetQuery
    schedule: Schedule
    estimates: dict[BudgetKey, Estimate]
    outcomes: BudgetOutcomes
    tables: dict[str, pd.DataFrame]  # Those of the split across campaigns and of bid shading, where they apply.

    def assess_change(self, budget: float, subject: str = "") -> BudgetChange:
        """The change from the baseline to `budget`, for `subject` or else for that of the query."""
        query, subject, estimates = self.query, subject or self.query.subject, self.estimates
        gain, price = (estimates[budget, subject, metric] for metric in ("extra_value", "extra_cpa"))
        spend, value = (estimates[query.baseline, query.subject, metric].value for metric in ("spend", "value"))
        cost = Estimate(estimates[budget, subject, "spend"].value - spend)
        price = price._replace(value=cost.value / gain.value) if gain.value else price  # Not a mean of ratios.
        smaller, larger = sorted((budget, query.baseline))
        spend_keys = [(smaller, "hindsight", "spend"), (larger, subject, "spend")]
        is_binding = query.subject == "actual" or any(
            exhausts_budget(estimates[key].value, smaller) for key in spend_keys
        )
        margin = self.outcomes.noise_margins.get(budget, 0)
        return assess_budget_change(budget - query.baseline, gain, cost, price, value, is_binding, margin)


def estimate_budgets(
    log: AuctionLog, settings: ReplaySettings, custom_controllers: Mapping[str, CustomController]
) -> BudgetEstimates:
    """Evaluate `log` at the budgets that follow from `settings`. A budget that it cannot support raises InputError."""
    bounds, plan = resolve_bounds(log, settings.spend_limits), plan_flight(log, settings, custom_controllers)
    _check_evidence(log)
    shading = ShadingStudy.from_log(log) if log.is_bidder_log and log.first_price_share else None
    results: list[BudgetOutcomes] = []
    with closing(_iterate_priced_logs(log)) as priced_logs:
        for priced in priced_logs:
            if not results:
                query = build_query(log, settings, _find_max_budget(log, priced))
            if log.is_bidder_log:
                results.append(_evaluate_bidder_log(priced, plan, settings, query, shading))
            else:
                results.append(_evaluate_exchange_log(priced, plan, settings, query))
    # As in `_pool_imputations`, the estimate is the mean of the resampled imputations.
    central_results = results[1 + len(_TAIL_SCALES) :] or results
    tables: dict[str, pd.DataFrame] = {}
    if can_allocate(log):
        curves = CampaignCurves.compute_mean([each.curves for each in central_results if each.curves])
        tables |= _split_across_campaigns(log, CampaignSplitter(log.campaigns, curves, bounds), query, results)
    if shading:
        tables["shading"] = shading.tabulate_bids(log, [each.shading for each in central_results if each.shading])
    outcomes, *replicates = results
    estimates = {
        key: _pool_imputations(value, [replicate.values[key] for replicate in replicates])
        for key, value in outcomes.values.items()
    }
    return BudgetEstimates(query, plan.simulator.schedule, estimates, outcomes, tables)


def _check_evidence(log: AuctionLog) -> None:
    """Raise InputError if `log` has too little from which to estimate its censored prices."""
    totals = log.totals
    if totals.censored_win_count:
        win_count, loss_count = int(totals.win_count), int(totals.auction_count - totals.win_count)
        if min(win_count, loss_count) < MIN_OBSERVED_PRICES:
            raise InputError(
                f"The log has {win_count:,} won and {loss_count:,} lost auctions. First-price payments do not show the "
                f"price to beat, so at least {MIN_OBSERVED_PRICES} of each are needed: export the lost auctions too."
            )
    elif log.is_censored and (count := int(totals.auction_count - totals.censored_count)) < MIN_OBSERVED_PRICES:
        raise InputError(
            f"The log has {count} prices, and at least {MIN_OBSERVED_PRICES} are needed to estimate the missing ones."
        )


def _iterate_priced_logs(log: AuctionLog) -> Generator[AuctionLog]:
    """`log` if it has every price, and otherwise each imputation. Each is valid until the next is taken."""
    if not log.is_censored:
        yield log
        return
    count = _IMPUTATION_COUNT if log.totals.auction_count < _LARGE_LOG_ROWS else _LARGE_LOG_IMPUTATION_COUNT
    # The rescaled tails share the first imputation's random stream, so that they differ from it only by the scale.
    imputations = [Imputation(0, tail_scale=scale) for scale in (1.0, *_TAIL_SCALES)]
    imputations += [Imputation(1 + index, is_resampled=True) for index in range(count)]
    with open_imputer(log, imputations) as imputer:
        for imputation in log.source.passes.track_stages(imputations, "round"):
            with imputer.impute_prices(imputation) as imputed:
                yield imputed


def _find_max_budget(log: AuctionLog, priced: AuctionLog) -> float:
    if log.is_censored:
        return find_max_budget(priced)
    has_only_wins = log.totals.win_count == log.totals.auction_count  # Such a log does not show what else was offered.
    return log.totals.won_spend if has_only_wins else math.inf


def _pool_imputations(first: float, replicates: list[float]) -> Estimate:
    """From the `first` imputation's value and the `replicates`: one per tail scale, then the bootstrapped ones."""
    if not replicates or np.ptp([first, *replicates]) <= 1e-9 * abs(first):
        return Estimate(first)  # It depends only on observed prices.
    shifts, draws = np.subtract(replicates[: len(_TAIL_SCALES)], first), np.array(replicates[len(_TAIL_SCALES) :])
    mean = float(draws.mean())
    margin = float(stdtrit(len(draws) - 1, 0.975) * draws.std(ddof=1)) * math.sqrt(1 + 1 / len(draws))
    return Estimate(mean, mean + min(shifts.min(), 0) - margin, mean + max(shifts.max(), 0) + margin)


def _evaluate_exchange_log(
    log: AuctionLog, plan: FlightPlan, settings: ReplaySettings, query: BudgetQuery
) -> BudgetOutcomes:
    budgets = list(dict.fromkeys([query.budget, *query.list_budgets()]))
    values: dict[BudgetKey, float] = {}
    noise_margins = {}
    with open_replayer(log, plan, settings) as replayer:
        for budget in log.source.passes.track_stages(budgets, "budget"):
            outcome = replayer.replay_controllers(budget, query.baseline)
            values |= _key_by_budget(budget, outcome.metrics)
            noise_margins[budget] = outcome.noise_margin
            if budget == query.budget:
                replay = outcome
    for budget in query.list_budgets():
        cost, gain = (
            values[budget, query.subject, key] - values[query.baseline, query.subject, key]
            for key in ("spend", "value")
        )
        values |= {(budget, query.subject, metric): value for metric, value in _price_change(cost, gain).items()}
    return BudgetOutcomes(values, replay, None, noise_margins)


def _evaluate_bidder_log(
    log: AuctionLog, plan: FlightPlan, settings: ReplaySettings, query: BudgetQuery, shading: ShadingStudy | None
) -> BudgetOutcomes:
    def sum_values(rows: Partition) -> Floats:
        return np.array([rows["value"].sum(), rows["value"][rows["is_extrapolated"]].sum()])

    with open_replayer(log, plan, settings) as replayer:
        replay = replayer.replay_controllers(query.budget, query.budget)
        optimum = replayer.solver.find_optimum(query.baseline, initial_cutoff=replay.optimum.cutoff)
    values, group_totals = _key_by_budget(query.budget, replay.metrics), compute_group_totals(log, query.list_budgets())
    for budget, totals in group_totals.items():
        values |= _compare_totals(budget, "actual", totals, group_totals[query.baseline])
    value, extrapolated = sum_optimal_purchases(log, replay.optimum, sum_values) if log.is_censored else (0, 0)
    values[query.budget, "hindsight", "extrapolated"] = float(extrapolated / (value or 1))
    values[query.baseline, "actual", "share_of_optimum"] = min(log.totals.won_value / optimum.value, 1.0)
    if shaded := shading.optimize_bids(log) if shading else None:
        values[query.baseline, "shaded", "saving"] = shaded.saving
    curves = compute_campaign_curves(log) if can_allocate(log) else None
    return BudgetOutcomes(values, replay, group_totals[query.target], {}, curves, shaded)


def _split_across_campaigns(
    log: AuctionLog, splitter: CampaignSplitter, query: BudgetQuery, results: list[BudgetOutcomes]
) -> dict[str, pd.DataFrame]:
    """Add the subjects `allocated` and `reallocated` to the values of each of `results`, and return their tables."""
    splitter.check_minimums(query.target, log.currency)
    budgets = list(filter(splitter.covers_minimums, query.list_budgets()))
    splits = {(budget, "allocated"): splitter.split_change(budget) for budget in budgets}
    if query.baseline in budgets:
        splits[query.baseline, "reallocated"] = splitter.split_budget(query.baseline)
    for result in results:
        assert result.curves is not None
        before = result.curves.compute_totals(splitter.curves.baseline_spend)
        for key, spend in splits.items():
            result.values.update(_compare_totals(*key, result.curves.compute_totals(spend), before))
    allocated = splits[query.target, "allocated"]
    return {
        "allocation": splitter.tabulate_allocation(allocated, splits.get((query.baseline, "reallocated"))),
        "marginal_costs": splitter.tabulate_marginal_costs(allocated),
    }


def _key_by_budget(budget: float, metrics: Metrics) -> dict[BudgetKey, float]:
    return {(budget, *key): value for key, value in metrics.items()}


def _compare_totals(budget: float, subject: str, after: GroupTotals, before: GroupTotals) -> dict[BudgetKey, float]:
    """The metrics of `subject` at `budget`. `extrapolated` is a share of all the value that is gained or lost."""
    costs, gains, extrapolated = map(subtract_exactly, after, before, strict=True)
    metrics = {"spend": float(after.spend.sum()), "value": float(after.value.sum())}
    metrics["extrapolated"] = float(np.abs(extrapolated).sum() / (np.abs(gains).sum() or 1))
    metrics |= _price_change(float(costs.sum()), float(gains.sum()))
    return {(budget, subject, metric): value for metric, value in metrics.items()}


def _price_change(cost: float, gain: float) -> dict[str, float]:
    return {"extra_value": gain, "extra_cpa": cost / gain if cost * gain > 0 else math.nan}
