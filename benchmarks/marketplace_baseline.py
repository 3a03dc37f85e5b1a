"""The marketplace model in vectorized NumPy, for one slot, second price and PID pacers: the baseline of its speed.

It takes the campaigns and their starting bids from the study, and shares none of its sampling, clearing or pacing.
Run alone, it prints its lifts beside the study's.
"""

import numpy as np
from scipy.special import ndtri

from slatelab.engine import run
from slatelab.engine.studies.marketplace.model import prepare_model
from slatelab.scenarios import load

QUANTILE_COUNT = 2**16


def sample_values(scenario, campaigns, quantiles, count, rng):
    """The (campaigns, `count`) conversions of one step. Looking up lognormal `quantiles` is faster than drawing."""
    shared, own = quantiles
    values = own.take(rng.integers(QUANTILE_COUNT, size=(scenario.campaigns, count), dtype=np.uint16))
    values *= shared.take(rng.integers(QUANTILE_COUNT, size=count, dtype=np.uint16))
    values *= np.float32(campaigns.conversion_rates * 1000 * scenario.impressions / scenario.auctions)[:, None]
    starts, ends = (np.uint16(65535 * share)[:, None] for share in (campaigns.audience_starts, campaigns.reaches))
    values *= rng.integers(65536, size=count, dtype=np.uint16) - starts <= ends
    return values


def clear_auctions(values, bid_factors):
    """Each campaign's spend and conversions."""
    bids, columns = values * np.float32(bid_factors)[:, None], np.arange(values.shape[1])
    top_bids = bids.max(axis=0)
    indices = np.arange(len(bids), dtype=np.uint8)[:, None]
    winners = ((bids == top_bids).view(np.uint8) * indices).max(axis=0)  # Several times as fast as argmax.
    bids[winners, columns] = 0
    won = bids.max(axis=0), values[winners, columns] * (top_bids > 0)
    return np.array([np.bincount(winners, weights, len(bids)) for weights in won])


def simulate_market(market, steps, plan):
    """The (arms, 2) revenue and conversions of one day, whose `steps` are arrays of values."""
    multipliers, (kp, ki, kd) = market.mechanisms["bid_multiplier"], market.pid_gains
    spend, integral, error, control = np.zeros((4, len(market.budgets)))
    totals, is_active = np.zeros((len(multipliers), 2)), np.ones(len(spend), bool)
    for step, values in enumerate(steps):
        if step:
            previous_error, error, share = error, spend / market.budgets - plan[step], plan[step] - plan[step - 1]
            integral = integral + ki * error * share
            control = kp * error + integral + kd * np.clip((error - previous_error) / share, -1, 1)
        factors = np.minimum(market.initial_bid_factors * np.exp(-control), market.max_bid_factors)
        values, remaining_share = values[:, : values.shape[1] // (1 + market.is_halved)], 1.0
        while remaining_share > 0:
            arms = np.array([clear_auctions(values, factors * is_active * multiplier) for multiplier in multipliers])
            costs = arms[:, 0].sum(axis=0)
            affordable = np.divide(market.budgets - spend, costs, out=np.full(len(costs), np.inf), where=costs > 0)
            share = min(affordable.min(), remaining_share)
            is_active &= affordable > share
            spend, totals = spend + share * costs, totals + share * arms.sum(axis=2)
            remaining_share -= share
    return totals


def simulate_lifts(scenario):
    """The (3, 2) lifts in revenue and conversions at launch, in a user split and in a budget split."""
    model, rng, totals = prepare_model(scenario, None), np.random.default_rng(scenario.seed), 0
    plan, hours = model.schedule.plan, (model.schedule.minutes[:-1] // 60).astype(int)
    sigmas = scenario.value_spread * np.sqrt([[scenario.correlation], [1 - scenario.correlation]])
    quantiles = np.float32(np.exp(sigmas * ndtri((np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT) - sigmas**2 / 2))
    for _ in range(scenario.runs):
        day_noise, hour_noise = (
            rng.lognormal(-(sigma**2) / 2, sigma, size)
            for sigma, size in ((scenario.traffic_noise, 1), (scenario.forecast_error, 24))
        )
        counts = rng.poisson(scenario.auctions * np.diff(plan) * day_noise * hour_noise[hours])
        steps = [sample_values(scenario, model.campaigns, quantiles, count, rng) for count in counts]
        totals += np.vstack([simulate_market(market, steps, plan) for market in model.markets])
    return totals[1::2] / totals[::2] - 1


if __name__ == "__main__":
    scenario = load("marketplace", current_pacer="pid", runs=100)
    result = run(scenario, workers=0)
    for subject, lifts in zip(("launch", "user_split", "budget_split"), simulate_lifts(scenario), strict=True):
        for metric, lift in zip(("revenue_lift", "conversion_lift"), lifts, strict=True):
            value, low, high = result.estimate(subject, metric)
            print(f"{subject:14}{metric:17}NumPy {lift:+.2%}   Slatelab {value:+.2%} ({low:+.2%} to {high:+.2%})")
