"""Ranking policies that need no training. Each maps an Observation to scores of shape (users, candidates)."""

from functools import partial

import numpy as np

from slatelab.engine.arrays import Floats
from slatelab.engine.environments.sessions.dynamics import compute_mood
from slatelab.engine.environments.sessions.protocol import Observation, Policy
from slatelab.engine.stats.plackett_luce import EMPTY_SLOT, select_top_slates
from slatelab.scenarios.session import PatienceScenario


def score_greedy(observation: Observation, demotion: float = 0.0, bait_cap: int | None = None) -> Floats:
    """Interest × value, with clickbait's scaled by 1 − `demotion` and at most `bait_cap` such items per slate."""
    return _demote_clickbait(observation.interest * observation.value, observation, demotion, bait_cap)


def score_mixture(
    observation: Observation, shares: Floats, demotion: float = 0.0, bait_cap: int | None = None
) -> Floats:
    """Random scores, share / Exp(1), so that each item ranks first in proportion to its type's entry in `shares`.

    `demotion` and `bait_cap` are as in `score_greedy`.
    """
    noise = observation.rng.standard_exponential(observation.item.shape[::-1]).T
    scores = shares[observation.item % shares.size] / np.maximum(noise, 1e-30)
    return _demote_clickbait(scores, observation, demotion, bait_cap)


def score_quality(observation: Observation) -> Floats:
    """The effect on patience of each candidate in `observation`, with clickbait last."""
    return observation.effect - observation.clickbait


def score_random(observation: Observation) -> Floats:
    """Uniform random scores for the candidates in `observation`."""
    return observation.rng.random(observation.appeal.shape[::-1]).T


def build_lookahead_policy(scenario: PatienceScenario) -> Policy:
    """Expected immediate value + γ × foresight × max(0, p + effect), as set in `scenario`. Clickbait loses a tie."""
    return partial(_score_lookahead, patience_price=scenario.gamma * scenario.foresight, mood_floor=scenario.mood_floor)


def _score_lookahead(observation: Observation, patience_price: float, mood_floor: float) -> Floats:
    scores = np.maximum(observation.patience[:, None] + observation.effect, 0) * patience_price
    scores += observation.interest * observation.value * compute_mood(observation.patience, mood_floor)[:, None]
    return np.asarray(scores - 1e-12 * observation.clickbait)


def _demote_clickbait(scores: Floats, observation: Observation, demotion: float, bait_cap: int | None) -> Floats:
    if demotion:
        scores *= 1 - min(demotion, 1 - 1e-9) * observation.clickbait  # A demotion of 1 preserves clickbait's order.
    if bait_cap is None or bait_cap >= observation.slate_size:
        return scores
    is_allowed = ~observation.clickbait
    users = np.arange(len(scores))
    for top_item in select_top_slates(np.where(is_allowed, -np.inf, scores), bait_cap).T:
        is_allowed[users, top_item] |= top_item != EMPTY_SLOT
    return np.where(is_allowed, scores, -np.inf)
