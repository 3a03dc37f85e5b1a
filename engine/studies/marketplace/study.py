"""The marketplace study: each day runs without the change, with it, and under a user split and a budget split."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import Diagnostic, create_warning
from slatelab.engine.core.result import MetricSpec, Result, ResultMetadata, build_summary_frame
from slatelab.engine.core.study import AggregateResult, BatchResult, Study
from slatelab.engine.environments.auctions.market import get_thousands_per_auction, sample_conditions
from slatelab.engine.environments.auctions.population import MarketDay, sample_values
from slatelab.engine.environments.auctions.position_auction import create_auctioneer
from slatelab.engine.policies.pacing.market_rollout import roll_out_market
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.stats.accumulators import Moments, merge_accumulators
from slatelab.engine.stats.intervals import NON_NEGATIVE, UNIT_INTERVAL, Estimate
from slatelab.engine.studies.marketplace.campaigns import (
    BOUND_BUDGET_USE,
    CampaignTotals,
    select_trajectory_edges,
    tabulate_campaigns,
    tabulate_trajectories,
)
from slatelab.engine.studies.marketplace.model import MarketplaceModel, prepare_model
from slatelab.engine.whatif.comparison import compute_paired_difference
from slatelab.scenarios.marketplace import MarketplaceScenario

SUBJECTS = ("launch", "user_split", "budget_split")
TESTS = SUBJECTS[1:]
_LIFT_METRICS = ("revenue_lift", "conversion_lift")
_BIAS_METRICS = ("revenue_bias", "conversion_bias")
LEVEL_METRICS = ("revenue", "conversions", "budget_used", "bound_share")
_MIN_BIAS, _MIN_RELATIVE_BIAS = 0.002, 0.1  # A material bias: in lift, and as a share of the launch's lift.
_MIN_AUCTIONS_PER_CAMPAIGN = 200  # With fewer in a day, sampling noise disturbs the controllers.

METADATA = ResultMetadata(
    {
        **{metric: MetricSpec(bounds=(-1, math.inf)) for metric in _LIFT_METRICS},
        **{
            f"{prefix}{metric}": MetricSpec(0, bounds=NON_NEGATIVE if metric in LEVEL_METRICS[:2] else UNIT_INTERVAL)
            for prefix in ("", "control_")
            for metric in LEVEL_METRICS
        },
    },
    oracle_subjects=TESTS,  # What a test reads is not something to ship.
    secondary_metrics=("conversion_lift",),
)


class MarketplaceAccumulator(NamedTuple):
    """What is kept of the days beside their outcomes."""

    totals: Moments  # Rows: revenue and conversions × SUBJECTS × the control and the treatment arm.
    campaign_totals: CampaignTotals
    surplus_changes: Moments  # A row per campaign.


@dataclass(frozen=True)
class MarketplaceFindings:
    """What the headline needs beside the summary."""

    biased_tests: list[str]  # Their revenue lift differs from the launch's, both significantly and materially.
    treatment_pacer: str  # It may be a user's, which the scenario does not hold.


def simulate_batch(model: MarketplaceModel, batch: Batch) -> BatchResult[MarketplaceAccumulator]:
    """Run every market of `model` on the days of `batch`."""
    scenario, campaigns, schedule = model.scenario, model.campaigns, model.schedule
    offsets, _ = sample_conditions(model.traffic_scenario, schedule.minutes, batch.runs, batch.create_rng())
    auctioneer, edges = create_auctioneer(scenario.slots, scenario.slot_decay), select_trajectory_edges(schedule)
    buffer = np.empty(scenario.campaigns * offsets[:, -1].max(), np.float32)
    thousands, arm_totals, days = get_thousands_per_auction(model.traffic_scenario), [], []
    for run, day_offsets in enumerate(offsets):
        values = buffer[: scenario.campaigns * day_offsets[-1]].reshape(scenario.campaigns, day_offsets[-1])
        sample_values(scenario, campaigns, thousands, batch.create_rng(1 + run), values)
        day = MarketDay(values, day_offsets)
        outcomes = [
            roll_out_market(market, day, schedule, auctioneer, model.custom_controller) for market in model.markets
        ]
        arm_totals.append(np.hstack([np.sum([outcome.spend, outcome.value], axis=-1) for outcome in outcomes]))
        days.append(CampaignTotals.from_day(outcomes[0], outcomes[1], edges))

    totals = np.stack(arm_totals, axis=-1).reshape(2, len(SUBJECTS), 2, batch.runs)
    lifts = _divide_or_zero(totals[:, :, 1] - totals[:, :, 0], totals[:, :, 0])
    accumulator = MarketplaceAccumulator(
        Moments.from_values(totals.reshape(-1, batch.runs)),
        reduce(merge_accumulators, days),
        Moments.from_values(np.transpose([day.compute_surplus_change(campaigns) for day in days])),
    )
    metrics = dict(zip(_LIFT_METRICS + _BIAS_METRICS, [*lifts, *(lifts - lifts[:, :1])], strict=True))
    return BatchResult(SUBJECTS, metrics | _compute_levels(totals[:, 0], days, campaigns.budgets), accumulator)


def _compute_levels(totals: Floats, days: list[CampaignTotals], budgets: Floats) -> dict[str, Floats]:
    """LEVEL_METRICS of the whole market, from its `totals` of shape (2, 2, runs). Every subject's row is the same."""
    spend = np.stack([day.spend for day in days], axis=1)
    bound_spend = np.sum(spend, axis=-1, where=spend >= BOUND_BUDGET_USE * budgets)
    levels = (*totals, totals[0] / budgets.sum(), _divide_or_zero(bound_spend, totals[0]))
    return {
        f"{prefix}{metric}": np.tile(rows[arm], (len(SUBJECTS), 1))
        for prefix, arm in (("", 1), ("control_", 0))
        for metric, rows in zip(LEVEL_METRICS, levels, strict=True)
    }


def _divide_or_zero(dividends: Floats, divisors: Floats) -> Floats:
    return np.divide(dividends, divisors, out=np.zeros_like(dividends), where=divisors > 0)


def summarize_runs(
    model: MarketplaceModel, aggregate: AggregateResult[MarketplaceAccumulator]
) -> Result[MarketplaceFindings]:
    """The Result of the days of `model` in `aggregate`."""
    _, campaign_totals, surplus_changes = aggregate.accumulator
    rows = [*_list_lifts(aggregate)]
    rows += [
        ("launch", metric, aggregate.estimate_mean("launch", metric))
        for metric in aggregate.moments
        if metric.removeprefix("control_") in LEVEL_METRICS
    ]
    table = tabulate_campaigns(model.campaigns, campaign_totals, surplus_changes)
    for metric, outcome in (("winners", "gains"), ("losers", "loses")):
        rows.append(("launch", metric, Estimate((table["outcome"] == outcome).sum())))
    summary = build_summary_frame(sorted(rows, key=lambda row: SUBJECTS.index(row[0])))
    trajectories = tabulate_trajectories(model.campaigns, campaign_totals, aggregate.runs, model.schedule)
    return Result(
        "marketplace",
        model.scenario,
        summary,
        tables={"campaigns": table, "trajectories": trajectories},
        findings=MarketplaceFindings(
            _find_biased_tests({(subject, metric): value for subject, metric, value in rows}), model.treatment_pacer
        ),
        diagnostics=list(_diagnose_market(model.scenario, summary)),
        metadata=METADATA,
        primary_metric="revenue_lift",
    )


def _list_lifts(aggregate: AggregateResult[MarketplaceAccumulator]) -> Iterator[tuple[str, str, Estimate]]:
    """Summary rows for each subject's ratios of totals less 1, and for each test's difference from the launch."""
    control_rows = np.arange(4 * len(SUBJECTS), step=2).reshape(2, -1)
    for lift_metric, bias_metric, rows in zip(_LIFT_METRICS, _BIAS_METRICS, control_rows, strict=True):
        ratios = [aggregate.accumulator.totals.estimate_ratio(row + 1, row) for row in rows]
        for index, (subject, ratio) in enumerate(zip(SUBJECTS, ratios, strict=True)):
            yield subject, lift_metric, Estimate(*(number - 1 for number in ratio))
            if subject in TESTS:
                correlation = aggregate.moments[lift_metric].compute_correlation(0, index)
                yield subject, bias_metric, compute_paired_difference(ratios[0], ratio, correlation)


def _find_biased_tests(estimates: dict[tuple[str, str], Estimate]) -> list[str]:
    min_bias = max(_MIN_BIAS, _MIN_RELATIVE_BIAS * abs(estimates["launch", "revenue_lift"].value))
    biases = {test: estimates[test, "revenue_bias"] for test in TESTS}
    return [test for test, bias in biases.items() if bias.excludes_zero and abs(bias.value) >= min_bias]


def _diagnose_market(scenario: MarketplaceScenario, summary: pd.DataFrame) -> Iterator[Diagnostic]:
    control, treatment = scenario.control_rules, scenario.treatment_rules
    if undefined_metrics := summary.loc[summary["value"].isna(), "metric"].unique().tolist():
        yield create_warning("marketplace.no_sales", undefined_metrics=undefined_metrics)
    if control.auction != treatment.auction:
        if scenario.slots == 1 and "first" not in (control.auction, treatment.auction):
            yield create_warning("marketplace.single_slot")
        elif scenario.bound_share < 1 or scenario.custom_campaigns:
            yield create_warning("marketplace.no_shading")
    if (auction_count := scenario.auctions / scenario.campaigns) < _MIN_AUCTIONS_PER_CAMPAIGN:
        yield create_warning("marketplace.few_auctions", auction_count=auction_count)


def get_batch_size(scenario: MarketplaceScenario) -> int:
    """The maximum number of days of `scenario` in one batch."""
    return max(1, int(0.1 / (scenario.estimate_seconds(1) - scenario.estimate_seconds(0))))


STUDY = Study(prepare_model, simulate_batch, summarize_runs, get_batch_size, attachments=("controllers",))
