"""Generated sample logs for `evaluate` and `screen`, one of each kind. Their first rows are the templates."""

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.datasets import SampleLog
from slatelab.engine.datasets.rankings import RANKING_SAMPLES, generate_feature_log
from slatelab.engine.environments.bandit import (
    BanditEnvironment,
    BanditLog,
    EpsilonGreedyPolicy,
    create_bandit_environment,
    draw_greedy_actions,
    draw_log,
)
from slatelab.engine.environments.sessions.two_item import add_exploration, build_two_item_policy
from slatelab.engine.environments.sessions.two_item_rollout import log_sessions
from slatelab.engine.environments.sessions.watch_time import draw_watch_time_log
from slatelab.engine.stats.plackett_luce import compute_position_probabilities, sample_slates
from slatelab.scenarios.bandit import BanditSettings
from slatelab.scenarios.session import SessionScenario

_TOPICS = np.array(["gossip", "news", "recipes", "science", "sport"])
CLICKBAIT = 0
# Of shape (2, topics): for casual readers and for regulars.
CLICK_RATES = np.array([[0.22, 0.08, 0.14, 0.04, 0.11], [0.18, 0.17, 0.06, 0.15, 0.09]])

_VIDEO_TYPES = np.array(["clickbait", "comedy", "how-to", "music"])
_VIDEO_SHARES, _VIDEO_SECONDS = np.array([0.2, 0.35, 0.2, 0.25]), np.array([75, 55, 60, 65])

_PRODUCTS = np.array(["books", "films", "games", "garden", "kitchen", "music", "sport", "travel"])
_VISITOR_COUNT = 30_000
_DAY_COUNT = 14


def _draw_categorical(rng: np.random.Generator, probabilities: Floats) -> Ints:
    choices: Ints = np.argmax(np.log(probabilities) + rng.gumbel(size=probabilities.shape), axis=1)
    return choices


def _draw_bernoulli(rng: np.random.Generator, probability: Floats) -> Ints:
    return (rng.random(probability.shape) < probability).astype(int)


def generate_three_rankers_log() -> SampleLog:
    """One item per visit, and three candidates. The one with the most clicks is also hidden the most."""
    rng, row_count, user_count = np.random.default_rng(1), 30_000, 6000
    user = rng.integers(user_count, size=row_count)
    is_regular = (rng.random(user_count) < 0.45).astype(int)[user]
    logging_policy = np.tile([0.1, 0.5, 0.1, 0.1, 0.2], (row_count, 1))
    item = _draw_categorical(rng, logging_policy)
    click = _draw_bernoulli(rng, CLICK_RATES[is_regular, item])
    minutes = np.sort(rng.integers(14 * 24 * 60, size=row_count))
    log = pd.DataFrame(
        {
            "time": np.datetime64("2026-03-02T00:00") + minutes.astype("timedelta64[m]"),
            "user_id": user,
            "user_type": np.array(["casual", "regular"])[is_regular],
            "action": _TOPICS[item],
            "propensity": logging_policy[np.arange(row_count), item],
            "click": click,
            "dwell_seconds": np.round(click * rng.gamma(3, np.where(item == CLICKBAIT, 4, 20))),
            "hides": _draw_bernoulli(rng, np.where(item == CLICKBAIT, 0.05, 0.01)),
            "most_clicked": _TOPICS[np.full(row_count, CLICKBAIT)],
            "personalised": _TOPICS[np.where(is_regular, 1, 2)],
            "more_sport": np.array([0.1, 0.35, 0.1, 0.05, 0.4])[item],
        }
    )
    return log, {"target": ("most_clicked", "personalised", "more_sport"), "segment": "user_type"}


def _draw_rankings(rng: np.random.Generator, count: int, length: int) -> tuple[Ints, Ints, Floats, Ints]:
    """Reader types, a softmax policy's order of all items, its conditional probabilities, and the top clicks."""
    is_regular = rng.integers(2, size=count)
    odds = np.array([1.0, 1.6, 1.0, 1.0, 1.3])
    order = np.argsort(-(np.log(odds) + rng.gumbel(size=(count, len(odds)))), axis=1)
    probability = odds[order] / odds[order][:, ::-1].cumsum(axis=1)[:, ::-1]
    click = _draw_bernoulli(rng, 2 * CLICK_RATES[is_regular[:, None], order[:, :length]] * 0.7 ** np.arange(length))
    return is_regular, order, probability, click


def generate_slate_log() -> SampleLog:
    """Lists of three items, one row per position, with the probability of each item given those above it."""
    count, length = 8000, 3
    is_regular, order, probability, click = _draw_rankings(np.random.default_rng(2), count, length)
    odds = np.exp(15 * CLICK_RATES[is_regular[:, None], order])
    target = odds / odds[:, ::-1].cumsum(axis=1)[:, ::-1]
    log = pd.DataFrame(
        {
            "slate_id": np.repeat(np.arange(count), length),
            "position": np.tile(np.arange(1, length + 1), count),
            "action": _TOPICS[order[:, :length].ravel()],
            "click": click.ravel(),
            "propensity": probability[:, :length].ravel().round(6),
            "target_propensity": target[:, :length].ravel().round(6),
        }
    )
    return log, {}


def generate_ranker_score_log() -> SampleLog:
    """One row per request and item, with two rankers' scores, and a position where the item was shown."""
    rng, count, length, item_count = np.random.default_rng(3), 10_000, 2, len(_TOPICS)
    is_regular, order, probability, click = _draw_rankings(rng, count, length)
    truth = CLICK_RATES[is_regular[:, None], order]

    def pad_unshown(values: Floats | Ints) -> Floats:
        return (
            np.column_stack([values[:, :length], np.full((count, item_count - length), np.nan)])
            .ravel()
            .astype(np.float64)
        )

    log = pd.DataFrame(
        {
            "request_id": np.repeat(np.arange(count), item_count),
            "item_id": _TOPICS[order.ravel()],
            "position": pad_unshown(np.tile(np.arange(1, item_count + 1), (count, 1))),
            "click": pad_unshown(click),
            "propensity": pad_unshown(probability).round(6),
            "score_deep": (truth + rng.normal(0, 0.02, truth.shape)).ravel().round(4),
            "score_simple": (truth + rng.normal(0, 0.2, truth.shape)).ravel().round(4),
        }
    )
    return log.astype({"position": "Int64", "click": "Int64"}), {"target": ("score_deep", "score_simple")}


def generate_session_log() -> SampleLog:
    """Sessions of up to six steps. Gossip gets the next click but ends sessions, which only whole sessions show."""
    rng, count, steps = np.random.default_rng(4), 8000, 6
    is_clickbait = _draw_bernoulli(rng, np.full((count, steps), 0.5))
    leaves = _draw_bernoulli(rng, np.where(is_clickbait, 0.45, 0.05))
    is_active = leaves.cumsum(axis=1) - leaves == 0
    episode, step = np.nonzero(is_active)
    log = pd.DataFrame(
        {
            "episode": episode,
            "step": step,
            "action": np.where(is_clickbait, "gossip", "science")[is_active],
            "click": _draw_bernoulli(rng, np.where(is_clickbait, 0.6, 0.4))[is_active],
            "propensity": 0.5,
            "more_gossip": np.where(is_clickbait, 0.75, 0.25)[is_active],
            "less_gossip": np.where(is_clickbait, 0.25, 0.75)[is_active],
        }
    )
    return log, {"target": ("more_gossip", "less_gossip")}


def generate_watch_time_log() -> SampleLog:
    """Long sessions with watch time, and no candidate: pick an item type to demote, and by how much."""
    log = draw_watch_time_log(_VIDEO_SHARES, _VIDEO_SECONDS, 8000, np.random.default_rng(5))
    columns = {
        "session_id": log.session + 1,
        "step": log.step + 1,
        "action": _VIDEO_TYPES[log.video_type],
        "watch_seconds": log.watch_time.round().astype(int),
        "propensity": _VIDEO_SHARES[log.video_type],
    }
    reward = {"columns": {"reward": "watch_seconds"}, "higher_is_better": "watch_seconds"}
    return pd.DataFrame(columns), reward | {"demote": "clickbait"}


EVALUATE_SAMPLES = {
    "Three rankers": generate_three_rankers_log,
    "Ranker scores": generate_ranker_score_log,
    **RANKING_SAMPLES,
    "Slates": generate_slate_log,
    "Sessions": generate_session_log,
    "Watch time": generate_watch_time_log,
}


def generate_shop_log() -> SampleLog:
    """Two weeks of visits with features, from which to train a hundred candidates."""
    rng = np.random.default_rng(1)
    environment, log = _draw_visits(rng, 40_000)
    hidden = rng.random(len(log.action)) < np.where(_PRODUCTS[log.action] == "games", 0.04, 0.02)
    return _build_visit_frame(environment, log).assign(hides=hidden.astype(int)), {}


def generate_shop_rankers_log() -> SampleLog:
    """Three rankers to screen without training. One of them earns more clicks and is also hidden more."""
    rng = np.random.default_rng(2)
    environment, log = _draw_visits(rng, 40_000)
    is_irritating = rng.random(environment.appeal.shape) < 0.3
    actions = {
        "careful": draw_greedy_actions(environment.appeal - 3 * is_irritating, 0.8, rng),
        "pushy": draw_greedy_actions(environment.appeal + 2 * is_irritating, 0.95, rng),
        "cheap": draw_greedy_actions(environment.appeal, 0.2, rng),
    }
    hidden = rng.random(len(log.action)) < np.where(is_irritating[log.context, log.action], 0.08, 0.01)
    rankers = {name: _PRODUCTS[chosen[log.context]] for name, chosen in actions.items()}
    return _build_visit_frame(environment, log).assign(hides=hidden.astype(int), **rankers), {
        "target": list(actions),
        "candidates": 0,
    }


def generate_patience_log() -> SampleLog:
    """Sessions in which clickbait wins the next click and loses the user."""
    scenario = SessionScenario.create({"erosion": 1.5, "max_steps": 8})
    logging_policy = add_exploration(build_two_item_policy(scenario, "lookahead"), 0.7)
    log = log_sessions(scenario, logging_policy, 20_000, np.random.default_rng(3))
    columns = {
        "session_id": log.episode + 1,
        "step": log.step + 1,
        "patience": log.patience.round(3),
        "action": np.array(["quality", "clickbait"])[log.action],
        "click": log.reward.astype(int),
        "propensity": log.propensity.round(6),
        "more_clickbait": log.compute_action_probabilities(
            add_exploration(build_two_item_policy(scenario, "greedy"), 0.3)
        ).round(6),
    }
    return pd.DataFrame(columns), {"target": ["more_clickbait"], "candidates": 40}


def generate_shop_slate_log() -> SampleLog:
    """Lists of three items, for which candidates are trained with the top-K correction."""
    rng = np.random.default_rng(4)
    environment, count, size = _create_shop_environment(rng), 20_000, 3
    visitor = rng.integers(_VISITOR_COUNT, size=count)
    scores = 0.3 * environment.appeal[visitor] + 0.3 * rng.standard_normal((count, len(_PRODUCTS)))
    shown = sample_slates(scores, size, rng)
    clicks = rng.random(shown.shape) < environment.rewards[visitor[:, None], shown] * 0.8 ** np.arange(size)
    columns = {
        "slate_id": np.repeat(np.arange(count) + 1, size),
        "position": np.tile(np.arange(size) + 1, count),
        **_build_feature_columns(environment, np.repeat(visitor, size)),
        "item": _PRODUCTS[shown.ravel()],
        "click": clicks.ravel().astype(int),
        "propensity": compute_position_probabilities(scores, shown).ravel().round(6),
    }
    return pd.DataFrame(columns), {"candidates": 40}


def _create_shop_environment(rng: np.random.Generator) -> BanditEnvironment:
    return create_bandit_environment(
        BanditSettings(actions=len(_PRODUCTS), features=4, click_rate=0.25), rng, _VISITOR_COUNT
    )


def _draw_visits(rng: np.random.Generator, row_count: int) -> tuple[BanditEnvironment, BanditLog]:
    environment = _create_shop_environment(rng)
    return environment, draw_log(
        environment, EpsilonGreedyPolicy(environment.incumbent, 0.4, len(_PRODUCTS)), row_count, rng
    )


def _build_feature_columns(environment: BanditEnvironment, visitor: Ints) -> dict[str, Floats | Ints]:
    age, tenure, evening, device = environment.features[visitor].T
    return {
        "user_id": visitor + 1,
        "age": (45 + 8 * age).round().astype(int),
        "tenure_months": (30 + 7 * tenure).round().astype(int),
        "past_evening_share": (0.5 + 0.12 * evening).round(2),
        "device": np.array(["phone", "tablet", "desktop"])[np.digitize(device, (-0.2, 0.4))],
    }


def _build_visit_frame(environment: BanditEnvironment, log: BanditLog) -> pd.DataFrame:
    days = np.datetime64("2026-03-02") + np.arange(len(log.action)) * _DAY_COUNT // len(log.action)
    return pd.DataFrame(
        {
            "date": days.astype(str),
            **_build_feature_columns(environment, log.context),
            "item": _PRODUCTS[log.action],
            "click": log.reward.astype(int),
            "propensity": log.propensity.round(6),
        }
    )


SCREEN_SAMPLES = {
    "A shop": generate_shop_log,
    "Three rankers": generate_shop_rankers_log,
    "Sessions": generate_patience_log,
    "Slates": generate_shop_slate_log,
    "Sorted results": generate_feature_log,
}
