"""The adaptive controller: at each step, the λ at which the remaining auctions would exhaust the budget.

It takes a step on the dual in log λ, as in dual mirror descent (Balseiro, Lu and Mirrokni, 2020), with a step size that
is learned and not tuned. Near the last reported bid factor k₀, spend per auction is modeled as

    log s(k) = level + transient + ε (log k − log k₀)

The elasticity ε is estimated from the bidder's own wins, whose prices show what a lower bid would have spent. `level`
drifts and may jump; `transient` decays. Both are tracked by a gamma-Poisson filter (West, Harrison and Migon, 1985),
which remains valid when wins are few. The same model predicts spend that is not yet reported. Every constant is
dimensionless, so the units of money and value do not matter.

The remaining traffic is forecast from traffic levels: counts of auctions divided by their share of the plan. The next
hour is expected at the level of the last few steps; the following twelve at the median of the last seven hours, which
is robust to a spike; and the rest at the level of the whole flight so far.

What the remaining budget will buy is convex in the unknown future level, so in a volatile market the controller spends
slightly below the even rate at first, as precautionary saving does.
"""

import math

import numpy as np

from slatelab.engine.environments.auctions.campaign import (
    CHEAP_BID_RATIO,
    CampaignConfig,
    Record,
    Schedule,
    compile_step_helper,
    create_record_dtype,
)

_MEDIAN_WINDOW_HOURS = 7
_RECENT_DECAY_MINUTES = 20.0
_PRIOR_AUCTIONS = 30.0  # The pseudo-count that shrinks a traffic level towards the longer-term level.

_INITIAL_BID_MULTIPLE = 4.0  # The prior is to win half the offered value and to pay half of each bid.
_MAX_LOG_BID_CHANGE = math.log(3)  # From the last reported bid, beyond which the local model is unreliable.
_LEVEL_DRIFT_STD = 0.5  # Of log spend, over a whole flight.
_TRANSIENT_STD = 0.15  # Of log spend.
_TRANSIENT_DURATION = 0.02  # Its time constant, as a share of the flight.
_OUTLIER_THRESHOLD = 2.0  # In standard deviations of a report.
# Page's (1954) CUSUM, in the same unit: the most that one report counts, the allowance per report, and the alarm level.
_CUSUM_MAX_STEP, _CUSUM_ALLOWANCE, _CUSUM_THRESHOLD = 2.5, 1.0, 1.6
# The share of the even rate of spend that is withheld at the start, per unit of overdispersion above that of a calm
# market, and at most.
_PRECAUTION_SLOPE, _CALM_OVERDISPERSION, _MAX_PRECAUTION = 5.0, 0.004, 0.15
_OVERDISPERSION_LEARNING_RATE = 0.1  # For the variance of single steps in excess of Poisson noise.
_PRICE_DISPERSION = 2.0  # Prices vary, so spend is about as noisy as a count of half as many wins.
_BUDGET_MARGIN_STDS = 1.5  # Standard deviations of unreported spend that are withheld from the budget.
_SATURATION_SHARE = 0.99999
_CAP_MARGIN = 0.005  # The share of the remaining spend that is withheld from the cap's slack.

_TRAFFIC_SCALARS = (
    "count",  # Auctions observed so far.
    *("recent_count", "recent_plan"),  # Exponentially weighted sums of auctions and of plan shares.
    *("hour_start_count", "hour_start_edge"),  # `count` and the step edge at which the current hour began.
    *("hour_count", "median_level"),  # Completed hours, and the median of the ring buffer `hourly_levels`.
)
TRAFFIC_STATE_DTYPE = np.dtype(
    [(name, np.float64) for name in _TRAFFIC_SCALARS] + [("hourly_levels", np.float64, (_MEDIAN_WINDOW_HOURS,))],
    align=True,
)
SPEND_MODEL_DTYPE = create_record_dtype(
    *("offered_value", "processed_steps", "has_observations"),  # The last: whether a processed step had a bid.
    *("log_bid_factor", "level", "transient", "level_variance", "transient_variance", "covariance"),
    *("elasticity", "overdispersion", "last_outlier", "cumulative_error"),
    *("wins", "cheap_wins", "spend", "bids"),  # Exponentially weighted sums over recent wins.
    "is_saturated",  # The last reported step won every auction, so a higher bid would buy nothing.
)


@compile_step_helper()
def compute_adaptive_multipliers(
    config: CampaignConfig,
    schedule: Schedule,
    history: Record,
    step: int,
    state: Record,
    model: Record,
    traffic: Record,
) -> tuple[float, float]:
    """The multipliers (λ, μ) for `step`. Call it once per step, in order.

    Args:
        history: (steps,) of STEP_DTYPE. Outcomes are read only from the rows that have been reported.
        state: The bidder's BIDDER_STATE_DTYPE record.
        model: A SPEND_MODEL_DTYPE record, initially zero and updated in place.
        traffic: A TRAFFIC_STATE_DTYPE record, likewise.
    """
    if step > 0:
        _update_traffic(traffic, schedule, step - 1, history[step - 1]["auctions"])
        model["offered_value"] += history[step - 1]["offered"]
    if model["offered_value"] == 0:
        return math.inf, 0.0  # The scale of values is unknown until some have been observed.
    remaining_auctions = _forecast_remaining_auctions(traffic, schedule, step)
    mean_value = model["offered_value"] / traffic["count"]

    reported_steps = schedule.reported_steps[step]
    if not model["has_observations"]:
        _initialize_model(model, config.budget / (traffic["count"] + remaining_auctions), mean_value, config)
    for due_step in range(int(model["processed_steps"]), reported_steps):
        _update_model(model, history[due_step], schedule.plan[due_step + 1] - schedule.plan[due_step], mean_value)
    model["processed_steps"] = reported_steps

    unreported_spend = _predict_unreported_spend(model, history, reported_steps, step)
    remaining_budget = config.budget - state["reported_spend"] - unreported_spend
    if remaining_budget <= 0:
        return math.inf, 0.0
    remaining_share = max(1 - schedule.plan[step], 1e-9)
    # The mean of the transient's decay over the rest of the flight.
    mean_decay = -math.expm1(-remaining_share / _TRANSIENT_DURATION) * _TRANSIENT_DURATION / remaining_share
    expected_spend = remaining_auctions * math.exp(model["level"] + mean_decay * model["transient"])
    precaution = min(_PRECAUTION_SLOPE * max(model["overdispersion"] - _CALM_OVERDISPERSION, 0.0), _MAX_PRECAUTION)
    log_change = (math.log(remaining_budget / expected_spend) - precaution * remaining_share) / model["elasticity"]
    log_change = min(max(log_change, -_MAX_LOG_BID_CHANGE), 0.0 if model["is_saturated"] else _MAX_LOG_BID_CHANGE)
    horizon = min((0.1 + 3 * (schedule.plan[step] - schedule.plan[reported_steps])) / remaining_share, 1.0)
    cap_price = _compute_cap_price(model, config, state, min(expected_spend, remaining_budget), horizon)
    return math.exp(-model["log_bid_factor"] - log_change), cap_price


@compile_step_helper()
def _initialize_model(model: Record, spend_per_auction: float, mean_value: float, config: CampaignConfig) -> None:
    model["log_bid_factor"] = math.log(config.cold_start * _INITIAL_BID_MULTIPLE * spend_per_auction / mean_value)
    model["level"], model["elasticity"] = math.log(spend_per_auction), 2.0
    model["level_variance"], model["transient_variance"] = 2.0, _TRANSIENT_STD**2


@compile_step_helper()
def _update_model(model: Record, row: Record, plan_share: float, mean_value: float) -> None:
    """Condition on the reported `row` of a step that covered `plan_share` of the flight's forecast traffic."""
    decay = math.exp(-plan_share / _TRANSIENT_DURATION)
    model["transient"] *= decay
    model["covariance"] *= decay
    model["transient_variance"] = decay**2 * model["transient_variance"] + (1 - decay**2) * _TRANSIENT_STD**2
    model["level_variance"] += _LEVEL_DRIFT_STD**2 * plan_share
    bid_factor = 1 / max(row["shadow_price"], row["cap_price"])
    if bid_factor == 0 or row["offered"] == 0:
        return

    log_change = math.log(bid_factor) - model["log_bid_factor"]
    previous_elasticity = model["elasticity"]
    _update_elasticity(model, row, math.exp(-10 * plan_share - 2 * abs(log_change)))
    level_change = (previous_elasticity + model["elasticity"]) / 2 * log_change
    model["log_bid_factor"] += log_change
    model["level"] += level_change
    model["level_variance"] = min(model["level_variance"] + (0.3 * level_change) ** 2, 4.0)  # ε is uncertain.

    spend_unit = _PRICE_DISPERSION * (model["spend"] + 0.1 * bid_factor * mean_value) / (model["wins"] + 0.1)
    expected_count = row["auctions"] * math.exp(model["level"] + model["transient"]) / spend_unit
    _apply_poisson_update(model, row["spend"] / spend_unit, expected_count)
    model["is_saturated"] = (
        row["value"] >= _SATURATION_SHARE * row["offered"] and row["cheap_spend"] >= _SATURATION_SHARE * row["spend"]
    )
    model["has_observations"] = 1


@compile_step_helper()
def _update_elasticity(model: Record, row: Record, decay: float) -> None:
    """ε = log(cheap spend / spend) / log CHEAP_BID_RATIO, shrunk towards 2 by a pseudo-count of five wins."""
    cheap_share = row["cheap_spend"] / row["spend"] if row["spend"] > 0 else 1.0
    model["wins"] = decay * model["wins"] + row["wins"]
    model["cheap_wins"] = decay * model["cheap_wins"] + row["wins"] * cheap_share
    model["spend"] = decay * model["spend"] + row["spend"]
    model["bids"] = decay * model["bids"] + row["bids"]
    cheap_share = (model["cheap_wins"] + 5 * CHEAP_BID_RATIO**2) / (model["wins"] + 5)
    model["elasticity"] = min(max(math.log(cheap_share) / math.log(CHEAP_BID_RATIO), 0.3), 12.0)


@compile_step_helper()
def _apply_poisson_update(model: Record, observed: float, expected: float) -> None:
    """Update the level and the transient on an `observed` Poisson count, whose log rate is their sum."""
    variance = model["level_variance"] + 2 * model["covariance"] + model["transient_variance"]
    residual, count = math.log((observed + 1) / (expected + 1)), (observed + expected) / 2
    residual_variance = variance + model["overdispersion"] + 1 / (count + 1)
    excess_variance = min(residual**2, 9 * residual_variance) - residual_variance
    model["overdispersion"] = max(model["overdispersion"] + _OVERDISPERSION_LEARNING_RATE * excess_variance, 0.0)
    # A single outlier is treated as a burst and down-weighted. A second with the same sign is a jump in the level.
    outlier_variance = max(residual**2 - _OUTLIER_THRESHOLD**2 * residual_variance, 0.0)
    jump_variance = min(outlier_variance, model["last_outlier"] ** 2) if residual * model["last_outlier"] > 0 else 0.0
    model["last_outlier"] = math.copysign(math.sqrt(outlier_variance), residual)
    if _update_cusum(model, residual / math.sqrt(residual_variance)):
        jump_variance = max(jump_variance, min(residual**2 / 2, 1.0))
    model["level_variance"] += jump_variance
    variance += jump_variance
    weight = 1 / (1 + count * (model["overdispersion"] + max(outlier_variance - jump_variance, 0.0)))
    observed, expected = weight * observed, weight * expected

    correction = math.log((1 + variance * observed) / (1 + variance * expected))
    explained_share = variance * observed / (1 + variance * observed)
    level_gain = (model["level_variance"] + model["covariance"]) / variance
    transient_gain = 1 - level_gain
    model["level"] += level_gain * correction
    model["transient"] += transient_gain * correction
    model["level_variance"] -= level_gain**2 * variance * explained_share
    model["transient_variance"] -= transient_gain**2 * variance * explained_share
    model["covariance"] -= level_gain * transient_gain * variance * explained_share


@compile_step_helper(inline="always")
def _update_cusum(model: Record, z_score: float) -> bool:
    """Add a report's `z_score`, and say whether several in a row have erred to one side, as after a jump."""
    same_side_sum = abs(model["cumulative_error"]) if z_score * model["cumulative_error"] > 0 else 0.0
    total = max(same_side_sum + min(abs(z_score), _CUSUM_MAX_STEP) - _CUSUM_ALLOWANCE, 0.0)
    model["cumulative_error"] = math.copysign(total, z_score)
    return bool(total > _CUSUM_THRESHOLD)


@compile_step_helper()
def _predict_unreported_spend(model: Record, history: Record, reported_steps: int, step: int) -> float:
    """The expected spend of the steps from `reported_steps` up to `step`, plus a margin for sampling noise."""
    spend = 0.0
    for row in history[reported_steps:step]:
        log_change = -math.log(max(row["shadow_price"], row["cap_price"])) - model["log_bid_factor"]
        spend += row["auctions"] * math.exp(model["level"] + model["transient"] + model["elasticity"] * log_change)
    return spend + _BUDGET_MARGIN_STDS * math.sqrt(_PRICE_DISPERSION * spend * model["spend"] / (model["wins"] + 0.1))


@compile_step_helper()
def _compute_cap_price(
    model: Record, config: CampaignConfig, state: Record, remaining_spend: float, horizon: float
) -> float:
    """μ such that future wins cost the cap, plus the accumulated slack spread over the share `horizon` of them."""
    if config.cpa_cap == math.inf:
        return 0.0
    if model["spend"] == 0:  # A bid of C v never violates the cap, and is too low if it has won nothing.
        return 0.0 if model["has_observations"] else 1 / config.cpa_cap
    slack = config.cpa_cap * state["reported_value"] - state["reported_spend"] - _CAP_MARGIN * remaining_spend
    relative_slack = slack / (remaining_spend * horizon)
    return float(model["spend"] / model["bids"] / (config.cpa_cap * (1 + min(max(relative_slack, -0.5), 0.5))))


@compile_step_helper()
def _update_traffic(traffic: Record, schedule: Schedule, step: int, auction_count: float) -> None:
    """Add the `auction_count` of `step`, which has just ended."""
    minutes, plan = schedule.minutes, schedule.plan
    decay = math.exp((minutes[step] - minutes[step + 1]) / _RECENT_DECAY_MINUTES)
    traffic["count"] += auction_count
    traffic["recent_count"] = decay * traffic["recent_count"] + auction_count
    traffic["recent_plan"] = decay * traffic["recent_plan"] + plan[step + 1] - plan[step]

    edge = int(traffic["hour_start_edge"])
    if minutes[step + 1] - minutes[edge] >= 60 and traffic["count"] > 0:
        flight_level = traffic["count"] / plan[step + 1]
        hour_auctions = traffic["count"] - traffic["hour_start_count"]
        level = _estimate_traffic_level(hour_auctions, plan[step + 1] - plan[edge], flight_level)
        traffic["hourly_levels"][int(traffic["hour_count"]) % _MEDIAN_WINDOW_HOURS] = level
        traffic["hour_count"] += 1
        traffic["hour_start_count"], traffic["hour_start_edge"] = traffic["count"], step + 1
        level_count = min(int(traffic["hour_count"]), _MEDIAN_WINDOW_HOURS)
        traffic["median_level"] = _compute_upper_median(traffic["hourly_levels"], level_count)


@compile_step_helper()
def _forecast_remaining_auctions(traffic: Record, schedule: Schedule, step: int) -> float:
    """The number of auctions from the start of `step` to the end of the flight. Some must have been observed."""
    plan_now, minute = schedule.plan[step], schedule.minutes[step]
    flight_level = traffic["count"] / plan_now
    median_level = traffic["median_level"] or flight_level
    recent_level = _estimate_traffic_level(traffic["recent_count"], traffic["recent_plan"], median_level)
    plan_near = max(_interpolate_plan(schedule, minute + 60), plan_now)
    plan_far = max(_interpolate_plan(schedule, minute + 13 * 60), plan_now)
    count = recent_level * (plan_near - plan_now) + median_level * (plan_far - plan_near)
    return max(float(count + flight_level * (1 - plan_far)), 1.0)


@compile_step_helper(inline="always")
def _estimate_traffic_level(auction_count: float, plan_share: float, prior_level: float) -> float:
    return (auction_count + _PRIOR_AUCTIONS) / (plan_share + _PRIOR_AUCTIONS / prior_level)


@compile_step_helper(inline="always")
def _interpolate_plan(schedule: Schedule, minute: float) -> float:
    if minute >= schedule.minutes[-1]:
        return 1.0
    hour = int(minute / 60)
    start_plan, end_plan = schedule.hourly_plan[hour], schedule.hourly_plan[hour + 1]
    return float(start_plan + (end_plan - start_plan) * (minute / 60 - hour))


@compile_step_helper()
def _compute_upper_median(values: Record, count: int) -> float:
    """The upper median of the first `count` `values`, by rank counting: np.median takes seconds to compile."""
    median = math.inf
    for index in range(count):
        rank = 0
        for other_index in range(count):
            rank += values[other_index] <= values[index]
        if 2 * rank > count:
            median = min(median, values[index])
    return median
