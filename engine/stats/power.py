"""Sample sizes: the users that an A/B test needs, and the episodes that an off-policy estimate needs.

To detect an effect δ with a z-test at the critical value c, where one observation adds the variance V to the estimate,

    n = V (c + z_power)² / δ².

In an A/B test V = v₀ + v₁, the variances of a user in the two arms. Each of k candidates is compared with one control
arm of the same size, two-sided, and c holds the probability of any false positive among the k to the significance.
For a test that is read once, c is Dunnett's. For one that is read daily, c depends on its days, and so on n itself.
"""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri, roots_hermitenorm

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.stats.roots import bisect_predicate
from slatelab.engine.stats.sequential import TIGHTEST_DAY, compute_sequential_critical_value
from slatelab.engine.stats.verdict import compute_significance_level

MIN_USERS_PER_ARM = 30  # Below this a mean is too far from normal for the test.
_ASSUMED_DAY_RANGE = (7, 92)  # The shortest and the longest test, if the traffic is unknown.


def compute_sample_size(variance: float, effect: float, critical_value: float, power: float) -> float:
    """n = V (c + z_power)² / δ², for the `variance` V of one observation and the absolute `effect` δ."""
    return variance * ((critical_value + float(ndtri(power))) / effect) ** 2


def compute_off_policy_sample_size(
    effect: float,
    reward_variance: float,
    mean_square_weight: float,
    *,
    power: float,
    min_effective_size: float,
    candidate_count: int = 1,
    min_variance: float = 0.0,
) -> float:
    """The logged episodes that it takes for a candidate to get the verdict "better".

    An episode adds (w − 1)(r − mean) to the uplift, so V is about (E w² − 1) × the reward's variance.

    Args:
        effect: The candidate's true uplift, in units of the reward. At 0 only `min_effective_size` counts.
        reward_variance: Of one episode's reward.
        mean_square_weight: E w², for the importance weight w of an episode.
        power: The probability of that verdict.
        min_effective_size: The effective sample size n / E w² that the log must reach in any case.
        candidate_count: The number of candidates that the verdict is corrected for.
        min_variance: A lower limit on V, such as the one that an observed interval implies.
    """
    variance = max((mean_square_weight - 1) * reward_variance, min_variance)
    critical_value = float(ndtri(1 - compute_significance_level(candidate_count)))
    size = compute_sample_size(variance, effect, critical_value, power) if effect else 0.0
    return max(size, min_effective_size * mean_square_weight)


class ControlArm(NamedTuple):
    """The logging policy, as an A/B test would measure it."""

    value: float  # The mean reward of an episode.
    variance: float  # n × the variance of that mean over n users.
    user_count: int  # That the log stands for. Without clusters, every episode is a user.
    is_binary: bool
    covariance_share: float = 0  # Of `variance`: the part from the covariance of one user's episodes.

    @classmethod
    def from_returns(cls, returns: Floats, cluster: Ints | None = None, sample_weight: Floats | None = None) -> Self:
        """From each episode's reward (`returns`), user code (`cluster`) and `sample_weight`, all of shape (episodes,).

        A user may have several episodes, so the mean is a ratio, and its variance comes from the delta method. An A/B
        test sees all traffic, so the result for a sampled log describes the log before sampling.
        """
        value = float(np.average(returns, weights=sample_weight))
        squares, user_count = _sum_user_squares(returns - value, cluster, sample_weight)
        episode_count = len(returns) if sample_weight is None else float(sample_weight.sum())
        variance = squares * user_count / episode_count**2 if np.ptp(returns) else 0.0
        share = max(1 - _sum_user_squares(returns - value, None, sample_weight)[0] / squares, 0) if variance else 0.0
        return cls(value, variance, max(round(user_count), 1), bool(((returns == 0) | (returns == 1)).all()), share)

    def compute_treatment_variance(self, uplift: float) -> float:
        """v₁ at a relative `uplift`. It follows from the rate for 0/1 rewards, and else grows with their number.

        The covariance of one user's episodes grows with the square of their mean.
        """
        failure_ratio = max(1 - self.value * (1 + uplift), 0) / (1 - self.value) if self.is_binary else 1
        ratio, share = max(1 + uplift, 0), self.covariance_share
        return self.variance * ratio * ((1 - share) * failure_ratio + share * ratio)


def _sum_user_squares(deviations: Floats, cluster: Ints | None, sample_weight: Floats | None) -> tuple[float, float]:
    """Σ (a user's total of `deviations`)² and the number of users, both as they were before sampling."""
    if sample_weight is None:
        totals = deviations if cluster is None else np.bincount(cluster, deviations)
        return float(totals @ totals), len(totals) if cluster is None else int(np.count_nonzero(np.bincount(cluster)))
    if cluster is None:
        return float(sample_weight @ deviations**2), float(sample_weight.sum())
    _, first, user = np.unique(cluster, return_index=True, return_inverse=True)
    user_weight = sample_weight[first]
    if (sample_weight != user_weight[user]).any():  # Episodes were sampled within users.
        user_weight = np.full(len(first), sample_weight.min())
    episode_weight = sample_weight / user_weight[user]
    # Sampling within a user adds its own variance to the square of that user's total (Horvitz and Thompson 1952).
    sampling_variance = (sample_weight * (episode_weight - 1)) @ deviations**2
    squares = user_weight @ np.bincount(user, episode_weight * deviations) ** 2 - sampling_variance
    return max(float(squares), 0.0), float(user_weight.sum())


class Traffic(NamedTuple):
    """How fast an A/B test gathers users.

    Users who return add less information than new ones. If the share ρ of the variance in a log of D days comes from
    lasting differences between users, a test of d > D days is worth d / (1 + ρ (d / D − 1)) days of new users.
    """

    daily_users: float  # Over all arms. NaN if unknown.
    log_days: float = 1  # D
    lasting_share: float = 0  # ρ

    def count_users(self, days: float) -> float:
        """The independent users that a test of this many `days` is worth."""
        return self.daily_users * days / max(1 + self.lasting_share * (days / self.log_days - 1), 1)

    def compute_days(self, user_count: float) -> float:
        """The inverse of `count_users`. It is infinite if the audience is too small for `user_count`."""
        days = user_count / self.daily_users
        if not days > self.log_days:
            return days
        remainder = 1 - self.lasting_share * days / self.log_days
        return days * (1 - self.lasting_share) / remainder if remainder > 0 else math.inf


def estimate_lasting_share(returns: Floats, cluster: Ints, day: Ints, sample_weight: Floats | None = None) -> float:
    """ρ of `Traffic`, from the covariance of users' `returns` between the earlier and the later half of a log.

    The arguments are those of `ControlArm.from_returns`, with each episode's `day`.
    """
    deviations, is_early = returns - np.average(returns, weights=sample_weight), day < np.mean(day)
    total, early, late = (
        _sum_user_squares(deviations * mask, cluster, sample_weight)[0] for mask in (1, is_early, ~is_early)
    )
    early_share = float(np.average(is_early, weights=sample_weight))
    scale = 2 * early_share * (1 - early_share) * total
    return min(max((total - early - late) / scale, 0.0), 1.0) if scale else 0.0


class ExperimentPlan(NamedTuple):
    """The size of an A/B test."""

    arm_count: int  # Including the control.
    users_per_arm: float  # NaN if the rewards are constant or average 0.
    critical_value: float

    @property
    def user_count(self) -> float:
        return self.arm_count * self.users_per_arm


class ExperimentGoal(NamedTuple):
    """What an A/B test must detect."""

    uplift: float  # As a share of the control's value. Negative for a reward that is to fall.
    power: float  # Of each candidate's comparison with the control.
    significance: float  # Two-sided, over all comparisons.


def plan_fixed_experiment(control: ControlArm, candidate_count: int, goal: ExperimentGoal) -> ExperimentPlan:
    """An A/B test of `candidate_count` candidates against `control` for `goal`, which is read once, at its end."""
    return _size_arms(
        control, candidate_count, goal, compute_dunnett_critical_value(candidate_count, goal.significance)
    )


def plan_sequential_experiment(
    control: ControlArm, candidate_count: int, goal: ExperimentGoal, traffic: Traffic
) -> ExperimentPlan:
    """As `plan_fixed_experiment`, for a test that is read daily. It has its power on its last day alone.

    If `traffic` gives no duration, the plan holds for any from a week to a quarter.
    """

    def size_arms(day_count: int) -> ExperimentPlan:
        critical_value = compute_sequential_critical_value(day_count, goal.significance / candidate_count)
        return _size_arms(control, candidate_count, goal, critical_value)

    day_count = 1
    while not (days := traffic.compute_days((plan := size_arms(day_count)).user_count)) <= day_count:
        if math.isnan(days) or (day_count >= TIGHTEST_DAY and math.isinf(days)):
            # The critical value has one minimum, so it is highest at an end of the range.
            return max(map(size_arms, _ASSUMED_DAY_RANGE), key=lambda each: each.critical_value)
        # Until `TIGHTEST_DAY` the size falls with the days. After it, the days that this size takes are a lower bound.
        day_count = math.ceil(days) if day_count >= TIGHTEST_DAY else day_count + 1
    # With fewer users the test would end a day earlier, at a higher critical value.
    min_users = math.floor(traffic.count_users(day_count - 1) / plan.arm_count) + 1.0
    return plan._replace(users_per_arm=max(plan.users_per_arm, min_users))


def _size_arms(
    control: ControlArm, candidate_count: int, goal: ExperimentGoal, critical_value: float
) -> ExperimentPlan:
    if not control.value or not control.variance:
        return ExperimentPlan(candidate_count + 1, math.nan, critical_value)
    variance = control.variance + control.compute_treatment_variance(goal.uplift)
    size = compute_sample_size(variance, goal.uplift * control.value, critical_value, goal.power)
    return ExperimentPlan(candidate_count + 1, max(float(np.ceil(size)), MIN_USERS_PER_ARM), critical_value)


@cache
def compute_dunnett_critical_value(candidate_count: int, significance: float, correlation: float = 0.5) -> float:
    """The c at which P(max |Z_i| > c) = `significance`, for k = `candidate_count` comparisons (Dunnett 1955).

    Their `correlation` ρ is nᵢ / (nᵢ + n₀), for arms of nᵢ users and a control of n₀. Given the control's error z,
    they are independent: P(max |Z_i| ≤ c) = E[(Φ((z √ρ + c) / √(1 − ρ)) − Φ((z √ρ − c) / √(1 − ρ)))^k].
    """
    z, weights = roots_hermitenorm(160)
    shift, scale = z * math.sqrt(correlation), math.sqrt(1 - correlation)

    def compute_coverage(c: float) -> float:
        each_inside = ndtr((shift + c) / scale) - ndtr((shift - c) / scale)
        return float(np.average(each_inside**candidate_count, weights=weights))

    return bisect_predicate(lambda c: compute_coverage(c) < 1 - significance, 0, 8)
