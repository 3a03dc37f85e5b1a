"""Generated auction logs: samples for the replay, and test data whose true prices are known."""

import numpy as np
import pandas as pd

from slatelab.engine.datasets import SampleLog
from slatelab.scenarios.pacing import DEFAULT_TRAFFIC

_CAMPAIGNS = np.array(["Shoes", "Bags", "Coats"])
_WORDING = {"currency": "$", "value_name": "conversions"}  # Settings of the samples.


def generate_market_log(rows: int, days: int, rng: np.random.Generator) -> pd.DataFrame:
    """`rows` auctions of three campaigns over `days` days, with every price. A row represents 1,000 impressions."""
    hours = rng.choice(24 * days, rows, p=np.tile(DEFAULT_TRAFFIC, days) / (days * sum(DEFAULT_TRAFFIC)))
    seconds = np.sort(3600 * hours + rng.integers(3600, size=rows))
    campaign = rng.choice(len(_CAMPAIGNS), rows, p=[0.5, 0.3, 0.2])
    quality, noise = rng.standard_normal((2, rows))
    value = 0.06 * np.exp(quality + 0.2 * campaign)
    price = 3 * np.exp(0.35 * quality + 0.6 * noise + 0.1 * rng.standard_normal(days)[seconds // 86_400])
    time = np.datetime64("2026-03-02") + seconds.astype("timedelta64[s]")
    columns = {"time": time, "campaign": _CAMPAIGNS[campaign], "value": value.round(5), "price": price.round(2)}
    return pd.DataFrame(columns)


def generate_nonstationary_log(
    rows: int, rng: np.random.Generator, jump: float = 0.15, drift: float = 0.05, bursts: float = 0.05
) -> pd.DataFrame:
    """`rows` auctions of a market that violates the simulator's assumptions, and whose parameters are random too.

    Prices are integers up to 300, many of them at one of a few floors. Values are heavy-tailed, and some are 0.

    Args:
        jump: The standard deviation of a step in log value and in log price, about a third of the way in.
        drift: The standard deviation of their slow variation.
        bursts: The scale of short, heavy-tailed deviations in log value.
    """
    progress = np.linspace(0, 1, rows)
    knots = np.linspace(0, 1, rng.integers(10, 100))
    is_after_jump = progress > rng.uniform(0.28, 0.38)
    value_level, price_level = (
        drift * np.interp(progress, knots, rng.standard_normal(len(knots)))
        + jump * rng.standard_normal() * is_after_jump
        for _ in range(2)
    )
    burst_count = rng.integers(60, 300)
    value_level += bursts * np.clip(rng.standard_t(2.5, burst_count), -8, 8)[np.arange(rows) * burst_count // rows]
    quality, correlation = rng.standard_t(rng.uniform(4, 12), rows), rng.uniform(0, 0.5)
    value = np.clip(7e-4 * np.exp(rng.uniform(0.4, 1) * quality + value_level), 1e-4, 1e-2) * (rng.random(rows) > 0.01)
    competition = correlation * np.clip(quality, -3, 3) + np.sqrt(1 - correlation**2) * rng.standard_normal(rows)
    price = 55 * np.exp(rng.uniform(0.6, 1) * competition + price_level)
    floor = rng.choice([0, 5, 20, 50, 70, 80], rows, p=rng.dirichlet([6, 2, 2, 1, 1, 1]))
    price = np.clip(np.maximum(price, floor), 0, 300) * (rng.random(rows) > 1e-4)
    return pd.DataFrame({"price": price.astype(int), "value": value, "click": (rng.random(rows) < value).astype(int)})


def generate_improving_log(rows: int, rng: np.random.Generator, **variation: float) -> pd.DataFrame:
    """As `generate_nonstationary_log`, but a quarter of the way in, values rise by 40% and prices fall by 15%.

    Args:
        variation: Its `drift` and `bursts`.
    """
    log = generate_nonstationary_log(rows, rng, jump=0, **variation)[["price", "value"]]
    is_after_jump = np.arange(rows) > rows * rng.uniform(0.22, 0.3)
    prices = np.where(is_after_jump, np.round(0.85 * log["price"]), log["price"])
    return log.assign(price=prices, value=log["value"] * np.where(is_after_jump, 1.4, 1))


def censor_prices(market: pd.DataFrame, bids: pd.Series | float) -> pd.DataFrame:
    """The log of a bidder that placed `bids` in `market`: it has `bid` and `won`, and no price where it lost.

    Where the column `auction_type` of `market` is "first", the price of a win is its bid.
    """
    won, is_first_price = market["price"] <= bids, market.get("auction_type") == "first"
    payments = np.where(is_first_price, bids, market["price"])
    return market.assign(bid=bids, won=won.astype(int), price=np.where(won, payments, np.nan))


def generate_exchange_sample() -> SampleLog:
    """An exchange's log of three days, with the price to beat in every auction."""
    return generate_market_log(60_000, 3, np.random.default_rng(1)), {"budget": 30_000, "extra": 5_000, **_WORDING}


def generate_bidder_sample() -> SampleLog:
    """A bidder's log of three days, with no price for the auctions that it lost."""
    rng = np.random.default_rng(2)
    market = generate_market_log(60_000, 3, rng)
    bids = (20 * market["value"] * np.exp(0.15 * rng.standard_normal(len(market)))).round(2)
    return censor_prices(market, bids), {"extra": 5_000, **_WORDING}


def generate_first_price_sample() -> SampleLog:
    """A bidder's log of first-price auctions, which shows only which bids won."""
    market, bids = _generate_campaign_bids(np.random.default_rng(3))
    return censor_prices(market.assign(auction_type="first"), bids), {"extra": 5_000, **_WORDING}


def generate_mixed_sample() -> SampleLog:
    """A bidder's log of both rules, with the minimum bid to win of its first-price auctions."""
    market, bids = _generate_campaign_bids(rng := np.random.default_rng(4))
    market["auction_type"] = np.where(rng.random(len(market)) < 0.7, "first", "second")
    min_bids = market["price"].where(market["auction_type"] == "first")
    return censor_prices(market, bids).assign(min_bid_to_win=min_bids), {"extra": 5_000, **_WORDING}


def _generate_campaign_bids(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.Series]:
    """A market of three days, and the bids of campaigns that pay very different amounts for the same value."""
    market = generate_market_log(60_000, 3, rng)
    factors = market["campaign"].map(dict(zip(_CAMPAIGNS, (24, 16, 10), strict=True)))
    return market, (factors * market["value"] * rng.lognormal(0, 0.2, len(market))).round(2)


SAMPLES = {
    "Your own bids": generate_bidder_sample,
    "Every price": generate_exchange_sample,
    "First price": generate_first_price_sample,
    "Mixed auctions": generate_mixed_sample,
}
