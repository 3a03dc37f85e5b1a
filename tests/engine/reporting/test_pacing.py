"""The exact wording of the pacing study, its grids and the replay."""

import numpy as np
import pandas as pd

from slatelab.engine import replay, run
from slatelab.engine.datasets.auctions import censor_prices, generate_market_log
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.pacing.grids import run_budget_grid, run_disturbance_grid
from slatelab.scenarios import load


def list_sentences(result):
    causes = result.tables.get("causes", pd.DataFrame(columns=["finding", "cause"]))
    return [result.headline, *result.details, *result.warnings, *(causes["finding"] + ": " + causes["cause"])]


def test_study_wording():
    result = run(load("pacing", runs=3, auctions=1000, controllers="asap,fixed", delay=60, cpa_cap=30), workers=0)
    assert list_sentences(result) == [
        "Pace with Fixed λ: $10,000 buys 771 conversions at $13.06 each, and +$1,000 buys 28.5 more "
        "conversions (26.4 to 30.6), at $37.96 each.",
        "When spend is reported 60 minutes late, Fixed λ wins 94.5% of what hindsight could buy; No pacing 41.7%.",
        "The budget is overspent by $4,391 (No pacing) and $561 (Fixed λ). The $30 cap on cost per conversion"
        " is broken by No pacing ($32.83 per conversion, on 100% of days).",
        "The budget buys only about 157 simulated auctions, so luck counts for more than it would with single "
        "impressions. Simulate more auctions a day.",
        "Runs out at 10:52: it buys all that it can from the start",
        "Overspends by $4,391: it bids on for 60 minutes before the stop sees the spend",
        "Breaks the $30 cap on 100% of days, paying $32.83 per conversion: the cap stop sees its spend 60 minutes late",
        "Runs out at 21:39: its λ stays put when the market is busier or cheaper than expected",
        "Overspends by $561: it bids on for 60 minutes before the stop sees the spend",
    ]


def test_grid_wording():
    scenario = load("pacing", runs=3, auctions=500, controllers="fixed")
    grids = (run_grid(scenario, ExecutionContext()) for run_grid in (run_budget_grid, run_disturbance_grid))
    assert [describe_result(grid).headline for grid in grids] == [
        "At $10,000, Fixed λ wins 711 conversions. +$5,000 buys 203 more conversions (81.9 to 325), at $25.27 each.",
        "Adaptive holds up best: on its worst day (cold start) it wins 93.58% of the optimum. Next is PID, with "
        "90.67%. Adaptive overspends by 1% or more on 33% of days (late reports).",
    ]


def test_exchange_log_wording():
    log = pd.DataFrame({"value": np.ones(1000), "price": 4.0, "time": np.arange(1000)})
    assert list_sentences(replay(log, extra=8, controllers="asap", workers=0)) == [
        "+8 buys 2 more units of value, at 4 each, in second-price auctions.",
        "With 500, No pacing wins 125 units of value, 100.00% of what hindsight could buy.",
        "These were taken to be second-price auctions. If the winner pays its own bid, and the price is only the "
        "minimum bid to win, change the setting 'auction' to 'first'.",
        "Column 'time' holds plain numbers, so its range was taken to be one day.",
        "No budget was given, so it is an eighth of what all auctions cost: 500. The log is taken to hold every "
        "auction, the lost ones too.",
        "Runs out at 02:59: it buys all that it can from the start",
    ]


def test_bidder_log_wording():
    market = generate_market_log(3000, 1, np.random.default_rng(0))
    log = censor_prices(market, 20 * market["value"]).rename(columns={"value": "pcvr", "price": "cost_usd"})
    assert list_sentences(replay(log, extra=100, controllers="asap", workers=0)) == [
        "+$100 buys 4.83 more conversions (4.64 to 4.97), at $20.69 each, in second-price auctions, if the "
        "largest part, $37.80, goes to “Shoes”.",
        "Your bidder spent $1,842 on 167 conversions.",
        "Moving that money between campaigns would gain nothing measurable.",
        "Wins cost less than their bids, so these were taken to be second-price auctions. If the winner pays its own "
        "bid, and the price is only the minimum bid to win, change the setting 'auction' to 'first'.",
        "78% of auctions were lost and have no price, so prices were estimated for them. 100% of the budget's effect "
        "is extrapolated beyond the bids in the log. The controllers ran on those prices too.",
        "The log has no day before its first, so that day's own hourly traffic, smoothed, stood in for the "
        "controllers' forecast. Changing the setting 'forecast' to 'past' shows how they do without one.",
        "Runs out at 09:08: it buys all that it can from the start",
    ]
