"""Generated sample logs of a ranker that sorts by its score and records no propensities."""

import numpy as np
import pandas as pd

from slatelab.engine.datasets import SampleLog
from slatelab.engine.environments.ranking import Exploration, create_ranking_environment

_QUALITIES = ("Budget", "Classic", "Compact", "Deluxe", "Folding", "Modern")
_GOODS = ("armchair", "bookcase", "desk", "lamp", "mirror", "rug", "sofa", "stool")
_REQUEST_COUNT, _ITEM_COUNT, _SLATE_SIZE, _DAY_COUNT = 12_000, 8, 5, 14


def _generate_shop_log(seed: int, exploration: Exploration, satisfaction: float) -> pd.DataFrame:
    """Today's ranker leans on the discount, which shoppers ignore. One candidate does not, and another does more."""
    rng = np.random.default_rng(seed)
    names = np.array([f"{quality} {good}" for quality in _QUALITIES for good in _GOODS])
    rating, discount = rng.uniform(3, 5, len(names)).round(1), rng.choice([0, 10, 20, 30, 40], len(names))
    item = rng.random((_REQUEST_COUNT, len(names))).argsort(axis=1)[:, :_ITEM_COUNT].ravel()
    match = rng.normal(0, 0.8, len(item))
    logit = -2.4 + match + 0.9 * (rating[item] - 4)
    errors = rng.normal(0, 0.4, (len(item), 3))
    scores = (logit[:, None] + errors + np.outer(discount[item] - 20, [0.1, 0, 0.25])).round(4)
    environment = create_ranking_environment(logit.reshape(-1, _ITEM_COUNT), scores, _SLATE_SIZE, rng)
    log = environment._replace(satisfaction=satisfaction).draw_log(exploration, rng)[0]
    assert log.logger_score is not None
    item, is_shown = item[log.context], ~np.isnan(log.position)
    columns = {
        "date": (np.datetime64("2026-03-02") + log.cluster * _DAY_COUNT // _REQUEST_COUNT).astype(str),
        "request_id": log.cluster + 1,
        "item_id": names[item],
        "position": log.position,
        "click": np.where(is_shown, log.reward, np.nan),
        "logger_score": log.logger_score,
        "score_relevance": log.scores[:, 0],
        "score_deals": log.scores[:, 1],
        "randomized": log.is_randomized.astype(int),
        "text_match": (match[log.context] + rng.normal(0, 0.3, len(item))).round(2),
        "rating": rating[item],
        "discount": discount[item],
    }
    return pd.DataFrame(columns).astype({"position": "Int64", "click": "Int64"})


def generate_sorted_log() -> SampleLog:
    """Search results that were sorted by a score, with the retrieved items that were not shown."""
    log = _generate_shop_log(1, Exploration(), 0).drop(columns=["randomized", "text_match", "rating", "discount"])
    return log, {"target": ("score_relevance", "score_deals")}


def generate_shuffled_log() -> SampleLog:
    """Shown results, some drawn at random, without today's score. Most shoppers stop after a click."""
    log = _generate_shop_log(2, Exploration("epsilon_greedy", 0.15), 0.8).dropna(subset="position")
    log = log.drop(columns=["logger_score", "text_match", "rating", "discount"]).reset_index(drop=True)
    return log, {"target": ("score_relevance", "score_deals")}


def generate_feature_log() -> SampleLog:
    """Sorted search results with the items' features, on which to train scorers."""
    return _generate_shop_log(3, Exploration(), 0).drop(columns=["randomized", "score_relevance", "score_deals"]), {}


RANKING_SAMPLES = {"Sorted results": generate_sorted_log, "Shuffled results": generate_shuffled_log}
