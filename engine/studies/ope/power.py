"""The power to detect `uplift` over today's ranker, as `detection_rate`, the headline and the adviser all define it.

The alternative hypothesis is that the new ranker's click rate is exactly (1 + `uplift`) times that of today's ranker
without exploration. It keeps both rankers' choices and the click rate of today's picks, and moves the click rates of
all other items by a common fraction towards 1 or towards 0. A log detects the uplift if both self-normalized IPS
estimates are trusted and the paired 95% interval for their difference is above 0.

Both rankers are ε-greedy, so a row's weights depend only on which of them picks its item. A log is therefore four
counts of visits and four of clicks, whatever its size. They are drawn by inverse transform sampling from fixed
variates, which unlike rejection sampling makes the estimated power smooth enough to invert by bisection.

A search tests millions of logs, so `compute_lower_bounds` is `evaluate_policies` compiled for the special case of 0/1
rewards, independent rows and no reward model. It shares the scalar formulas of `ope.intervals` and `ope.overlap`, and
the tests compare the two log by log.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from slatelab.engine.arrays import Floats
from slatelab.engine.jit import compile_helper, compile_kernel
from slatelab.engine.ope.feedback import MAX_WEIGHT
from slatelab.engine.ope.intervals import compute_paired_correlation, compute_paired_margin, compute_score_margin
from slatelab.engine.ope.overlap import (
    MAX_ESTIMATE_SHARE,
    MAX_WEIGHT_SHARE,
    MEAN_WEIGHT_ERRORS,
    MIN_EFFECTIVE_SIZE,
    MIN_REWARDED,
    OVERLAP_TOLERANCE,
    compute_adjusted_size,
    is_mean_weight_biased,
)
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.stats.intervals import Estimate, compute_wilson_interval
from slatelab.engine.studies.ope.accuracy import TARGET_POWER
from slatelab.engine.studies.ope.logs import BanditProblem, get_recorded_share
from slatelab.scenarios.ope import MAX_LOG_SIZE, MAX_UPLIFT, MIN_UPLIFT

LOG_COUNT = 10_000  # Simulated logs per power estimate: a standard error of 0.4 points at 80%.
_MIN_LOG_SIZE = 100  # No shorter log is trusted.

# The groups of (context, item) pairs: picked by both rankers, by today's only, by the new one only, and by neither.
_IS_INCUMBENT_PICK = np.array([1.0, 1.0, 0.0, 0.0])
_IS_TARGET_PICK = np.array([1.0, 0.0, 1.0, 0.0])

_MAX_EXACT_MEAN = 20.0  # Above this mean, the approximate CDF is within 0.002 of the exact one.

# The evaluator's own formulas, compiled.
for _formula in (
    compute_score_margin,
    compute_paired_correlation,
    compute_paired_margin,
    compute_adjusted_size,
    is_mean_weight_biased,
):
    compile_helper(allocates=False)(_formula)


@compile_kernel()
def compute_binomial_quantile(trials: float, probability: float, uniform: float, normal: float) -> float:
    """The `uniform` quantile of Binomial(`trials`, `probability`). `normal` is the same quantile of N(0, 1)."""
    is_mirrored = probability > 0.5
    if is_mirrored:
        probability, uniform, normal = max(1 - probability, 0.0), 1 - uniform, -normal
    mean = trials * probability
    if mean > _MAX_EXACT_MEAN:  # The Cornish-Fisher expansion.
        skew_term = (1 - 2 * probability) * (normal * normal - 1) / 6
        count = min(max(np.rint(mean + math.sqrt(mean * (1 - probability)) * normal + skew_term), 0.0), trials)
    else:
        count, mass, odds = 0.0, math.exp(trials * math.log1p(-probability)), probability / (1 - probability)
        while uniform > mass > 0 and count < trials:
            uniform -= mass
            mass *= odds * (trials - count) / (count + 1)
            count += 1
    return trials - count if is_mirrored else count


@compile_kernel()
def sample_counts(log_size: float, shares: Floats, click_rates: Floats, uniforms: Floats, normals: Floats) -> Floats:
    """Visits and clicks of many logs, with the shape (logs, 2, groups).

    Args:
        log_size: The rows in each log.
        shares: The probability that a row falls into each group.
        click_rates: The click probability in each group.
        uniforms: Uniform variates with the shape of the result.
        normals: Their standard normal quantiles.
    """
    counts = np.empty(uniforms.shape)
    conditional_shares = np.array(
        [shares[group] / shares[group:].sum() if shares[group] else 0.0 for group in range(len(shares))]
    )
    for log in range(len(counts)):
        remaining = log_size
        for group in range(len(shares)):
            visits = compute_binomial_quantile(
                remaining, conditional_shares[group], uniforms[log, 0, group], normals[log, 0, group]
            )
            counts[log, 0, group] = visits
            counts[log, 1, group] = compute_binomial_quantile(
                visits, click_rates[group], uniforms[log, 1, group], normals[log, 1, group]
            )
            remaining -= visits
    return counts


class PolicyWeights(NamedTuple):
    """One policy's importance weights."""

    by_group: Floats
    bounds: Floats  # By group: `LoggedFeedback.weight_bound` of a log in which that group has the lowest propensity.


class _PolicyEstimate(NamedTuple):
    value: float  # Self-normalized IPS; NaN if the log is not trusted.
    weight_sum: float
    variance: float
    margin_below: float
    margin_above: float
    unreachable: float


@compile_kernel()
def compute_lower_bounds(counts: Floats, target: PolicyWeights, incumbent: PolicyWeights, quantile: float) -> Floats:
    """Per log, the lower end of the interval for `target` − `incumbent`, or NaN if either is not trusted.

    Args:
        counts: Visits and clicks, with the shape (logs, 2, groups).
        target: The new ranker's weights.
        incumbent: The weights of today's ranker without exploration.
        quantile: The interval's critical value.
    """
    bounds = np.full(len(counts), np.nan)
    for log in range(len(counts)):
        first = _estimate_policy(counts, log, target, quantile)
        second = _estimate_policy(counts, log, incumbent, quantile)
        if math.isnan(first.value + second.value):
            continue
        row_count = covariance = distance = 0.0
        for group in range(counts.shape[2]):
            visits, clicks = counts[log, 0, group], counts[log, 1, group]
            products = clicks * (1 - first.value) * (1 - second.value) + (visits - clicks) * first.value * second.value
            covariance += target.by_group[group] * incumbent.by_group[group] * products
            distance += visits * (target.by_group[group] - incumbent.by_group[group]) ** 2
            row_count += visits
        pooled = min(first.value * (1 - first.value), second.value * (1 - second.value))
        covariance /= first.weight_sum * second.weight_sum
        variances = first.variance, second.variance
        correlation = compute_paired_correlation(variances, pooled, covariance, distance / row_count**2)
        margin = compute_paired_margin(first.margin_below, second.margin_below, second.margin_above, correlation)
        margin += first.unreachable * (first.value - first.margin_below)
        margin += second.unreachable * (1 - second.value - second.margin_above)
        bounds[log] = first.value - second.value - margin
    return bounds


@compile_helper(allocates=False)
def _estimate_policy(counts: Floats, log: int, weights: PolicyWeights, quantile: float) -> _PolicyEstimate:
    row_count = weight_sum = click_sum = rewarded_count = max_weight = max_clicked_weight = weight_bound = 0.0
    click_squares = click_cubes = miss_squares = miss_cubes = 0.0
    for group in range(counts.shape[2]):
        visits, clicks, weight = counts[log, 0, group], counts[log, 1, group], weights.by_group[group]
        row_count += visits
        weight_sum += visits * weight
        click_sum += clicks * weight
        click_squares += clicks * weight**2
        click_cubes += clicks * weight**3
        miss_squares += (visits - clicks) * weight**2
        miss_cubes += (visits - clicks) * weight**3
        if visits:
            max_weight, weight_bound = max(max_weight, weight), max(weight_bound, weights.bounds[group])
        if clicks and weight:
            rewarded_count += clicks
            max_clicked_weight = max(max_clicked_weight, weight)

    squares = click_squares + miss_squares
    mean_weight, effective_size = weight_sum / row_count, weight_sum**2 / squares
    mean_weight_error = math.sqrt(max(squares - weight_sum * mean_weight, 0.0)) / row_count
    missing, share_squares, max_share = max(0.0, 1 - mean_weight), squares / row_count**2, weight_bound / row_count
    if (
        rewarded_count < MIN_REWARDED
        or compute_adjusted_size(effective_size, share_squares, missing, max_share) < MIN_EFFECTIVE_SIZE
        or is_mean_weight_biased(mean_weight, mean_weight_error)
        or max_weight > MAX_WEIGHT_SHARE * weight_sum
        or max_clicked_weight > MAX_ESTIMATE_SHARE * click_sum
    ):
        return _PolicyEstimate(math.nan, 0.0, 0.0, 0.0, 0.0, 0.0)

    value, unseen = min(click_sum / weight_sum, 1.0), min(missing, MEAN_WEIGHT_ERRORS * mean_weight_error)
    size = compute_adjusted_size(effective_size, share_squares, unseen, max_share)
    variance = (click_squares * (1 - value) ** 2 + miss_squares * value**2) / weight_sum**2
    floored_variance = max(variance, value * (1 - value) / size)
    # Each margin is at least the change from dropping one typical row of the opposite tail.
    remaining_weight = weight_sum - max_weight
    click_influence = (1 - value) * click_cubes / click_squares / remaining_weight
    miss_influence = value * miss_cubes / miss_squares / remaining_weight if miss_squares else 0.0
    below = compute_score_margin(floored_variance, value, value / size, size, quantile)
    above = compute_score_margin(floored_variance, 1 - value, (1 - value) / size, size, quantile)
    below, above = min(max(below, click_influence), value), min(max(above, miss_influence), 1 - value)
    return _PolicyEstimate(value, weight_sum, variance, below, above, missing - unseen)


class PowerModel:
    """The power of a scenario's two rankers as a function of the log size, the exploration rate and the uplift."""

    def __init__(self, problem: BanditProblem) -> None:
        scenario, rewards = problem.scenario, problem.environment.rewards
        self.scenario = scenario
        groups = np.full(rewards.shape, 3)
        groups[np.arange(scenario.contexts), problem.environment.incumbent] -= 2
        groups[np.arange(scenario.contexts), problem.target_probabilities.argmax(axis=1)] -= 1
        pair_counts = np.bincount(groups.ravel(), minlength=4)
        self._items_per_context = pair_counts / scenario.contexts
        self._click_rates = np.bincount(groups.ravel(), rewards.ravel(), minlength=4) / np.maximum(pair_counts, 1)
        self._target = self._get_probabilities(_IS_TARGET_PICK, scenario.new_exploration)
        self._uniforms = Batch(scenario.seed, "power", index=0, runs=LOG_COUNT).create_rng().random((LOG_COUNT, 2, 4))
        self._normals = ndtri(self._uniforms)
        self.max_uplift = abs(round(self._compute_uplift(self._replace_other_rates(1.0)), 12))

    def compute_power(self, log_size: float, exploration: float, uplift: float) -> float:
        """The share of logs of `log_size` rows at `exploration` that detect `uplift`. NaN above `max_uplift`."""
        if uplift > self.max_uplift:
            return math.nan
        shares = self._items_per_context * self._get_probabilities(_IS_INCUMBENT_PICK, exploration)
        if (self._items_per_context * self._target)[shares == 0].sum() > OVERLAP_TOLERANCE:
            return 0.0  # No log is trusted when the logging policy never takes this much of the new ranker's choices.
        counts = sample_counts(float(log_size), shares, self._get_click_rates(uplift), self._uniforms, self._normals)
        propensities = self._get_probabilities(_IS_INCUMBENT_PICK, exploration * get_recorded_share(self.scenario))
        inverses = 1 / np.maximum(propensities, 1 / MAX_WEIGHT)
        target, incumbent = (
            PolicyWeights(p * inverses, p.max() * inverses) for p in (self._target, _IS_INCUMBENT_PICK)
        )
        bounds = compute_lower_bounds(counts, target, incumbent, float(stdtrit(log_size - 1, 0.975)))
        return np.count_nonzero(bounds > 0) / LOG_COUNT

    def has_target_power(self, log_size: float, exploration: float, uplift: float) -> bool:
        """Whether `compute_power` of the same arguments reaches `TARGET_POWER`."""
        return self.compute_power(log_size, exploration, uplift) >= TARGET_POWER

    def find_min_log_size(self, exploration: float) -> float:
        """The least log size that reaches `TARGET_POWER` at `exploration`, or NaN if no allowed size does."""
        uplift = self.scenario.uplift
        return find_threshold(
            lambda size: self.has_target_power(size, exploration, uplift), _MIN_LOG_SIZE, MAX_LOG_SIZE
        )

    def find_min_uplift(self, exploration: float) -> float:
        """The least allowed uplift that reaches `TARGET_POWER` at `exploration` and the scenario's log size, or NaN."""
        log_size = self.scenario.log_size
        max_uplift = max(min(self.max_uplift, MAX_UPLIFT), MIN_UPLIFT)
        return find_threshold(
            lambda uplift: self.has_target_power(log_size, exploration, uplift), MIN_UPLIFT, max_uplift
        )

    def _get_probabilities(self, is_pick: Floats, exploration: float) -> Floats:
        """An ε-greedy policy's probability of one item of each group."""
        return exploration / self.scenario.actions + (1 - exploration) * is_pick

    def _replace_other_rates(self, click_rate: float) -> Floats:
        """The groups' click rates, with `click_rate` for the items that today's ranker does not pick."""
        return np.where(_IS_INCUMBENT_PICK, self._click_rates, click_rate)

    def _compute_uplift(self, click_rates: Floats) -> float:
        clicks = self._items_per_context * click_rates
        return float(clicks @ (self._target - _IS_INCUMBENT_PICK) / (clicks @ _IS_INCUMBENT_PICK))

    def _get_click_rates(self, uplift: float) -> Floats:
        """The groups' click rates under the alternative hypothesis. The uplift is linear in them."""
        true_uplift = self._compute_uplift(self._click_rates)
        extreme = self._replace_other_rates(float(uplift > true_uplift))
        fraction = (uplift - true_uplift) / (self._compute_uplift(extreme) - true_uplift)
        return self._click_rates + fraction * (extreme - self._click_rates)


class PowerAnalysis(NamedTuple):
    """The power at a scenario's own settings."""

    detection_rate: Estimate
    min_log_size: float  # At the scenario's exploration rate. NaN if the power is sufficient, or if no log size is.
    max_uplift: float


def analyze_power(problem: BanditProblem) -> PowerAnalysis:
    """The power at the settings of `problem` and, if it is insufficient, the log size that would suffice."""
    model, scenario = PowerModel(problem), problem.scenario
    power = model.compute_power(scenario.log_size, scenario.exploration, scenario.uplift)
    min_log_size = model.find_min_log_size(scenario.exploration) if power < TARGET_POWER else math.nan
    return PowerAnalysis(estimate_power(power), min_log_size, model.max_uplift)


def estimate_power(power: float) -> Estimate:
    """`power`, a result of `compute_power`, with its Monte Carlo interval."""
    return Estimate(power) if math.isnan(power) else compute_wilson_interval(power, LOG_COUNT)


def find_threshold(is_sufficient: Callable[[float], bool], low: float, high: float) -> float:
    """The least number from `low` to `high` that satisfies the monotone `is_sufficient`, or NaN if `high` does not.

    It tries `high` and the numbers of three significant digits, so the result is one that was tested and that survives
    being printed and typed back.
    """
    if not is_sufficient(high):
        return math.nan
    first_exponent = math.floor(math.log10(low)) - 2

    def get_number(index: int) -> float:
        decade, offset = divmod(index, 900)
        return min(max(float(f"{100 + offset}e{first_exponent + decade}"), low), high)

    indices = range(900 * (math.floor(math.log10(high)) - first_exponent - 1))
    return get_number(bisect_left(indices, True, key=lambda index: is_sufficient(get_number(index))))
