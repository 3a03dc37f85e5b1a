"""Reports of totals, which are not logs of auctions."""

import numpy as np
import pandas as pd
import pytest
from auction_cases import generate_bids, log_min_bids, log_payments

from slatelab.engine import replay
from slatelab.engine.analyses.auctions.analysis import ANALYSIS
from slatelab.engine.data import open_log
from slatelab.engine.data.questions import QuestionError
from slatelab.scenarios.pacing import ReplaySettings


def generate_report(period_count=60, campaign_count=5, frequency="D", spread=0.8):
    rng = np.random.default_rng(0)
    levels = [pd.date_range("2026-01-01", periods=period_count, freq=frequency), list("abcdefgh")[:campaign_count]]
    report = pd.MultiIndex.from_product(levels, names=["date", "campaign"]).to_frame(index=False)
    impressions = rng.lognormal(8, spread, len(report)).round() * (rng.random(len(report)) > 0.04)
    clicks = rng.binomial(impressions.astype(int), rng.uniform(0.01, 0.03, len(report)))
    cost = (0.002 * impressions * rng.lognormal(0, 0.2, len(report))).round(2)
    report = report.assign(impressions=impressions, clicks=clicks, cost=cost, conversions=rng.binomial(clicks, 0.3))
    return report.assign(cvr=(report["conversions"] / report["clicks"]).fillna(0))


REPORTS = {
    "by day and campaign": generate_report(),
    "by hour": generate_report(500, frequency="h"),
    "steady traffic": generate_report(spread=0.02),
    "one campaign": generate_report(30, 1).drop(columns=["clicks", "conversions"]),
    "a short one": generate_report(7, 2),
    "no dates": generate_report().drop(columns="date"),
    "rates alone": generate_report()[["date", "campaign", "cvr"]].assign(cpm=np.linspace(1, 3, 300)),
    "with missing rows": generate_report().sample(frac=0.6, random_state=0),
}


@pytest.mark.parametrize("name", REPORTS)
@pytest.mark.parametrize("has_names", [True, False])
def test_report_is_rejected_before_any_question_about_roles(name, has_names):
    report = REPORTS[name] if has_names else REPORTS[name].set_axis(list("stuvwxy")[: REPORTS[name].shape[1]], axis=1)
    with pytest.raises(QuestionError, match=r"rows are totals.*one row for each auction") as error:
        replay(report, workers=0)
    assert len(error.value.questions) == 1


def test_chosen_roles_do_not_get_a_report_accepted():
    with pytest.raises(QuestionError, match="rows are totals"):
        replay(REPORTS["no dates"], workers=0, columns={"price": "cost", "value": "cvr"})


@pytest.mark.parametrize("build_log", [log_payments, log_min_bids])
@pytest.mark.parametrize("has_names", [True, False])
def test_auction_log_with_dates_counts_and_whole_amounts_is_no_report(build_log, has_names):
    rng, log = np.random.default_rng(0), build_log(generate_bids("floors", 0, 0.5, jitter=0.1, row_count=2000))
    views = rng.negative_binomial(1, 0.03, 2000)
    log = log.assign(
        bid=(1e4 * log["bid"]).round(),
        price=log["price"].fillna(0).round(),
        date=np.datetime64("2026-01-01") + rng.integers(30, size=2000),
        campaign=rng.choice(list("abc"), 2000),
        site=rng.integers(400, size=2000),
        impressions=views,
        earlier_clicks=rng.binomial(views, 0.05),
    )
    with open_log(log if has_names else log.set_axis(list("rstuvwxyz"), axis=1)) as opened:
        assert "value" in ANALYSIS.propose_roles(opened, ReplaySettings())
