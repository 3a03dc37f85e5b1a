"""Generated sample logs of A/B tests: one to ship, one to keep running, and one that lost users."""

import numpy as np
import pandas as pd

from slatelab.engine.datasets import SampleLog
from slatelab.engine.datasets.decisions import CLICK_RATES, CLICKBAIT

_START = np.datetime64("2026-03-23T00:00")


def generate_ranker_test() -> SampleLog:
    """One row per visit, for two of the candidates of evaluate's "Three rankers", with the same readers."""
    rng, row_count, user_count = np.random.default_rng(11), 36_000, 9000
    user = rng.integers(user_count, size=row_count)
    arm, is_regular = rng.integers(3, size=user_count)[user], (rng.random(user_count) < 0.45).astype(int)[user]
    logged_item = rng.choice(5, row_count, p=[0.1, 0.5, 0.1, 0.1, 0.2])
    item = np.choose(arm, [logged_item, np.full(row_count, CLICKBAIT), np.where(is_regular, 1, 2)])
    click = rng.binomial(1, CLICK_RATES[is_regular, item])
    columns = {
        "time": _START + np.sort(rng.integers(14 * 24 * 60, size=row_count)).astype("timedelta64[m]"),
        "user_id": user,
        "arm": np.array(["control", "most_clicked", "personalised"])[arm],
        "click": click,
        "dwell_seconds": np.round(click * rng.gamma(3, np.where(item == CLICKBAIT, 4, 20))),
        "hides": rng.binomial(1, np.where(item == CLICKBAIT, 0.05, 0.01)),
    }
    return pd.DataFrame(columns), {}


def _generate_shoppers(seed: int, user_count: int, uplift: float) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    is_treated, appetite = rng.random(user_count) < 0.5, rng.gamma(1.5, 1, user_count)
    earlier_orders, orders = rng.poisson(3 * appetite), rng.poisson(appetite * (1 + uplift * is_treated))
    columns = {
        "date": (_START.astype("datetime64[D]") + np.sort(rng.integers(10, size=user_count))).astype(str),
        "user_id": rng.permutation(user_count) + 1,
        "variant": np.where(is_treated, "new_checkout", "control"),
        "spend": rng.gamma(6 * orders, 5).round(2),
        "spend_before": rng.gamma(6 * earlier_orders, 5).round(2),
        "refunds": rng.binomial(orders, 0.04),
    }
    return pd.DataFrame(columns)


def generate_checkout_test() -> SampleLog:
    """One row per user, with the spend before the test as a covariate."""
    return _generate_shoppers(12, 12_000, 0.03), {"columns": {"reward": "spend", "covariate": "spend_before"}}


def generate_lost_users_test() -> SampleLog:
    """Two equal arms, of which one failed to log a fifth of the users who bought nothing."""
    log = _generate_shoppers(13, 24_000, 0)
    is_lost = (log["variant"] != "control") & (log["spend"] == 0) & (log["user_id"] % 5 == 0)
    return log[~is_lost].reset_index(drop=True), {"columns": {"reward": "spend"}}


EXPERIMENT_SAMPLES = {
    "Ranker test": generate_ranker_test,
    "Checkout test": generate_checkout_test,
    "Lost users": generate_lost_users_test,
}
