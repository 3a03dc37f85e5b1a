"""Every arm against the control: its effects, its guardrails and its verdict."""

import math
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.experiments.decision import (
    Boundary,
    estimate_growth,
    estimate_variance_decay,
)
from slatelab.engine.analyses.experiments.effects import Effect, Metric, estimate_effect, estimate_mean
from slatelab.engine.analyses.experiments.moments import REWARD, USERS, UserMoments
from slatelab.engine.analyses.experiments.schema import ExperimentSchema
from slatelab.engine.stats.power import MIN_USERS_PER_ARM
from slatelab.engine.stats.verdict import Verdict, decide_verdict, orient_estimate


class ArmComparison(NamedTuple):
    """One arm against the control."""

    arm: int
    history: list[Effect]  # On the reward, at each look. The last is the result.
    guardrails: list[Effect]
    total: Effect | None  # On the reward per user, if the reward is a ratio.
    denominator: Effect | None  # Likewise on what the reward is divided by.
    breached: list[str]  # The guardrails' columns on which it is worse; the reward's, if it is worse per user.
    verdict: Verdict
    growth: float  # From `estimate_growth`, or NaN with too little data.

    @property
    def effect(self) -> Effect:
        return self.history[-1]


def compare_arm(
    arm: int, moments: UserMoments, schema: ExperimentSchema, metrics: list[Metric], boundary: Boundary, min_gain: float
) -> ArmComparison:
    """The arm at the index `arm` against the control, on `metrics`, which follow `schema.outcomes`.

    `min_gain` is the smallest relative gain that the test keeps running for.
    """
    critical_values = np.array([boundary.compute_critical_value(days) for days in moments.look_days])

    def estimate_at(metric: Metric, look: int = -1) -> Effect:
        control, treated = moments.products[[schema.control, arm], look]
        return estimate_effect(control, treated, metric, critical_values[look])

    (reward, *guardrail_outcomes), (metric, *guardrail_metrics) = schema.outcomes, metrics
    history = [estimate_at(metric, look) for look in range(len(critical_values))]
    guardrails = list(map(estimate_at, guardrail_metrics))
    checked = list(zip(guardrail_outcomes, guardrails, strict=True))
    total = denominator = None
    if metric.denominator != USERS:
        # A rate also rises if the arm drives away the users, or the events, that lower it.
        total, denominator = estimate_at(Metric(REWARD)), estimate_at(Metric(metric.denominator))
        checked += [(reward, total)] * (reward.direction > 0)
    breached = [each.column for each, effect in checked if orient_estimate(effect.absolute, each.direction).high < 0]

    absolute, relative = history[-1]
    if moments.user_counts[[schema.control, arm]].min() < MIN_USERS_PER_ARM or math.isnan(absolute.low):
        return ArmComparison(arm, history, guardrails, total, denominator, [], "unjudged", math.nan)
    verdict = decide_verdict(absolute, direction=reward.direction, is_breach=bool(breached))
    standard_errors = np.array([each.relative.margin for each in history]) / critical_values
    decay = estimate_variance_decay(moments.look_days.astype(float), standard_errors)
    gain, growth = orient_estimate(relative, reward.direction), math.nan
    if baseline := abs(estimate_mean(moments.products[schema.control, -1], metric).value):
        standard_error = absolute.margin / critical_values[-1] / baseline
        growth = estimate_growth(gain, standard_error, min_gain, boundary, int(moments.look_days[-1]), decay)
    return ArmComparison(arm, history, guardrails, total, denominator, breached, verdict, growth)
