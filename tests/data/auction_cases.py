"""Variations on `auction_logs`: lumpier prices, the forms in which bidders log auctions, and several campaigns."""

from functools import reduce

import numpy as np
import pandas as pd
from auction_logs import censor_log, compute_outcome, generate_market, place_bids


def generate_bids(market_name, seed, first_price_share=1, jitter=0.25, is_flat=False, row_count=150_000, mean_bid=30):
    """Auctions with their bids, which ignore the value if `is_flat`.

    In "floors", half of the auctions have one of five floors. In "walls", 70% of prices are one of seven amounts, and
    the log spread of prices is from 0.45 to 1.35. Those amounts differ from log to log.
    """
    rng = np.random.default_rng(seed)
    market = generate_market(rng, row_count)
    prices, is_lumped = market["price"].to_numpy(), rng.random(row_count)
    if market_name == "floors":
        prices = np.maximum(prices, rng.choice(rng.integers(10, 70, 5), row_count) * (is_lumped < 0.5))
    elif market_name == "walls":
        prices = 33 * (prices / 33) ** rng.uniform(0.5, 1.5)
        walls = np.round(8 * 1.55 ** (np.arange(7) + rng.random(7)))
        nearest = walls[np.abs(np.log(prices[:, None] / walls)).argmin(axis=1)]
        prices = np.where(is_lumped < 0.7, nearest, prices.round())
    bidding = market.assign(price=prices, value=1.0 if is_flat else market["value"])
    return place_bids(bidding, rng, mean_bid, first_price_share, jitter).assign(value=market["value"])


def log_payments(auctions):
    return censor_log(auctions).drop(columns="auction_type")


def log_min_bids(auctions):
    return log_payments(auctions).assign(price=auctions["price"])


def log_min_bids_of_wins(auctions):
    return log_payments(auctions).assign(min_bid_to_win=lambda log: auctions["price"].where(log["won"] == 1))


def log_net_costs(auctions):
    return log_payments(auctions).assign(price=lambda log: (0.85 * log["price"]).round(2))


# By name: the share of first-price auctions, the log, its settings, and what a win costs per unit of its payment.
FORMS = {
    "payments": (1, log_payments, {}, 1),
    "minimum bids": (1, log_min_bids, {"auction": "first"}, 1),
    "minimum bids of wins": (1, log_min_bids_of_wins, {}, 1),
    "net of a fee": (1, log_net_costs, {}, 0.85),
    "mixed": (0.7, censor_log, {}, 1),
    "mixed without types": (0.7, log_payments, {}, 1),
}


def generate_campaigns(market_name, seed, first_price_share, campaign_count=4, row_count=25_000):
    """Campaigns that differ in their bids and in the worth of their auctions, with `row_count` auctions each."""
    rng = np.random.default_rng(seed)
    parts = []
    for index in range(campaign_count):
        mean_bid, worth = rng.uniform(15, 50), rng.lognormal(0, 0.4)
        rows = generate_bids(market_name, [seed, index], first_price_share, row_count=row_count, mean_bid=mean_bid)
        parts.append(rows.assign(campaign=f"c{index}", value=worth * rows["value"]))
    return pd.concat(parts).sample(frac=1, random_state=seed, ignore_index=True)


def compute_best_gain(auctions, extra_budget, step_count=100):
    """The most value that any split of `extra_budget` in `step_count` steps adds, by dynamic programming."""

    def tabulate_gains(rows):
        spend, value = np.array([compute_outcome(rows, factor) for factor in np.geomspace(1, 8, 150)]).T
        return np.interp(np.linspace(0, extra_budget, step_count + 1), spend - spend[0], value - value[0])

    def combine_gains(first, second):
        return np.array([(first[: steps + 1] + second[steps::-1]).max() for steps in range(step_count + 1)])

    return reduce(combine_gains, (tabulate_gains(rows) for _, rows in auctions.groupby("campaign")))[-1]
