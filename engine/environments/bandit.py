"""A contextual bandit whose true values are known.

A visitor is one of a pool of equally likely contexts x, each with standard normal features. The appeal of item a is

    z(x, a) = √(1 − h) × features(x) · θ_a + √h × u(x, a),

where θ_a is a random unit vector and u is standard normal, so the features leave a share h of its variance unexplained.
The click probability is q(x, a) = sigmoid(b + spread × z(x, a)). A ranker of skill s picks the item with the best score
s z + √(1 − s²) × noise, and an ε-greedy policy shows a random item instead with probability ε. The pool is finite, so a
policy's value, the mean over x of Σ_a π(a | x) q(x, a), is exact.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.jit import compile_kernel
from slatelab.engine.stats.random_bits import draw_raw_integers
from slatelab.engine.stats.roots import bisect_predicate
from slatelab.scenarios.bandit import BanditSettings


class EpsilonGreedyPolicy(NamedTuple):
    """ε-greedy: a pick for each context, or with probability `exploration` any of the `actions` items."""

    picks: Ints
    exploration: float
    actions: int

    @property
    def action_probabilities(self) -> Floats:
        """π(a | x), as contexts × actions."""
        probabilities = np.full((len(self.picks), self.actions), self.exploration / self.actions)
        probabilities[np.arange(len(self.picks)), self.picks] += 1 - self.exploration
        return probabilities


class BanditLog(NamedTuple):
    """One row per visit."""

    context: Ints
    action: Ints
    reward: Floats
    propensity: Floats


@dataclass(frozen=True)
class BanditEnvironment:
    """The pool of contexts, with the click probabilities and the production ranker's actions."""

    features: Floats  # contexts × features
    appeal: Floats  # z, as contexts × actions
    rewards: Floats  # q, as contexts × actions
    incumbent: Ints  # The production ranker's action in each context.

    def get_logging_policy(self, exploration: float) -> EpsilonGreedyPolicy:
        """The production ranker, made ε-greedy with ε = `exploration`."""
        return EpsilonGreedyPolicy(self.incumbent, exploration, self.rewards.shape[1])

    def compute_context_values(self, probabilities: Floats) -> Floats:
        """The true click rate in each context of the policy `probabilities`, of shape (contexts, actions)."""
        return np.asarray(np.einsum("xa,xa->x", probabilities, self.rewards))

    def compute_value(self, probabilities: Floats) -> float:
        """The true click rate of the policy `probabilities`, of shape (contexts, actions)."""
        return float(self.compute_context_values(probabilities).mean())


def create_bandit_environment(
    settings: BanditSettings, rng: np.random.Generator, contexts: int = 1000
) -> BanditEnvironment:
    """Draw `contexts` contexts from `rng`, such that the production ranker earns exactly `settings.click_rate`."""
    features = rng.standard_normal((contexts, settings.features))
    coefficients = rng.standard_normal((settings.features, settings.actions))
    coefficients /= np.linalg.norm(coefficients, axis=0)
    appeal = _add_noise(features @ coefficients, math.sqrt(1 - settings.hidden), rng)
    incumbent = draw_greedy_actions(appeal, settings.logger_skill, rng)
    logits = settings.spread * appeal
    incumbent_logits = logits[np.arange(contexts), incumbent]
    offset = bisect_predicate(
        lambda offset: float(expit(offset + incumbent_logits).mean()) < settings.click_rate, -64, 64
    )
    return BanditEnvironment(features, appeal, expit(offset + logits), incumbent)


def draw_greedy_actions(appeal: Floats, skill: float, rng: np.random.Generator) -> Ints:
    """The picks of a ranker whose scores have the correlation `skill` with `appeal`, of shape (contexts, actions)."""
    return np.asarray(_add_noise(appeal, skill, rng).argmax(axis=1))


def draw_log(
    environment: BanditEnvironment, logging_policy: EpsilonGreedyPolicy, rows: int, rng: np.random.Generator
) -> BanditLog:
    """Draw `rows` visits to `environment` under `logging_policy`.

    Each row takes the same four variates from `rng` whatever the policy, so policies share common random numbers.
    """
    draws = draw_raw_integers(rng, rows, 4)
    return BanditLog(
        *_simulate_rows(draws, environment.rewards, logging_policy.picks, float(logging_policy.exploration))
    )


@compile_kernel()
def _simulate_rows(draws: Array, rewards: Floats, picks: Ints, exploration: float) -> tuple[Ints, Ints, Floats, Floats]:
    rows, (contexts, actions) = len(draws), rewards.shape
    context, action = np.empty(rows, np.int64), np.empty(rows, np.int64)
    reward, propensity = np.empty(rows), np.empty(rows)
    for row in range(rows):
        x = context[row] = np.int64(draws[row, 0]) * contexts >> 32
        pick, random_action = picks[x], np.int64(draws[row, 1]) * actions >> 32
        a = action[row] = pick + (random_action - pick) * (draws[row, 2] + 0.5 < exploration * 2.0**32)
        reward[row] = draws[row, 3] + 0.5 < rewards[x, a] * 2.0**32
        propensity[row] = exploration / actions + (1 - exploration) * (a == pick)
    return context, action, reward, propensity


def _add_noise(signal: Floats, correlation: float, rng: np.random.Generator) -> Floats:
    return correlation * signal + math.sqrt(1 - correlation**2) * rng.standard_normal(signal.shape)
