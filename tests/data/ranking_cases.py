"""Ranking logs that neither click model fits, or whose logging policy explores. They share no code with the product.

Each function returns one row per request and item, and the exact clicks per request of the rankers "logger", "better",
"similar" and "worse".
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.datasets import load_digits

SLATE_SIZE, ITEM_COUNT = 8, 20
THETA = np.arange(1, SLATE_SIZE + 1) ** -0.8


def compute_click_probabilities(relevance, users):
    """For slates of this `relevance`, of shape (requests, positions)."""
    if users in ("cascade", "dbn"):
        survival = 0.85 * (1 - relevance) if users == "cascade" else 0.9 * (1 - 0.6 * relevance)
        return relevance * np.cumprod(survival, axis=1) / survival
    if users == "choice":  # One multinomial logit choice, so the items below compete too.
        return 2 * THETA * relevance / (1 + (2 * THETA * relevance).sum(axis=1, keepdims=True))
    if users == "trusting":  # They click some irrelevant items near the top.
        return THETA * (0.95 * relevance + 0.04 / np.arange(1, SLATE_SIZE + 1))
    return THETA * relevance


def draw_clicks(relevance, users, rng):
    if users == "dbn":
        is_attracted = rng.random(relevance.shape) < relevance
        continues = (rng.random(relevance.shape) < 0.9) & ~(is_attracted & (rng.random(relevance.shape) < 0.6))
        return is_attracted & np.insert(np.cumprod(continues, axis=1)[:, :-1], 0, 1, axis=1).astype(bool)
    probability = compute_click_probabilities(relevance, users)
    if users in ("cascade", "choice"):
        upper, draw = probability.cumsum(axis=1), rng.random((len(relevance), 1))
        return (upper - probability <= draw) & (draw < upper)
    return rng.random(relevance.shape) < probability


def explore_orders(score, method, level, rng):
    """Each request's items from the top, and whether it was randomized. `score` is sorted in descending order."""
    is_randomized = rng.random(len(score)) < {"none": 0, "softmax": 1}.get(method, level)
    order = np.tile(np.arange(score.shape[1]), (len(score), 1))
    if method == "softmax":
        order = np.argsort(-score / level - rng.gumbel(size=score.shape), axis=1)
    elif method == "epsilon_greedy":
        order[is_randomized] = rng.permuted(order[is_randomized], axis=1)
    elif method == "adjacent_swaps":
        parity = rng.integers(2, size=len(score))
        for upper in range(SLATE_SIZE - 1):
            rows = np.flatnonzero(is_randomized & (parity == upper % 2) & (rng.random(len(score)) < 0.5))
            order[rows, upper], order[rows, upper + 1] = upper + 1, upper
    return order, is_randomized


def serve_requests(rng, relevance, scores, columns, users="pbm", lists_unshown=False, method="none", level=0.0):
    """Unless it `lists_unshown` items, the candidates reorder the logging policy's top items."""
    top = np.argsort(-scores["logger"], axis=1)[:, : None if lists_unshown else SLATE_SIZE]
    relevance = np.take_along_axis(relevance, top, axis=1)
    scores = {name: np.take_along_axis(score, top, axis=1) for name, score in scores.items()}
    logged, is_randomized = explore_orders(scores["logger"], method, level, rng)
    orders = {name: np.argsort(-score, axis=1) for name, score in scores.items()} | {"logger": logged}
    shown = {name: np.take_along_axis(relevance, order[:, :SLATE_SIZE], axis=1) for name, order in orders.items()}
    position, click = np.full((2, *top.shape), np.nan)
    np.put_along_axis(position, logged[:, :SLATE_SIZE], np.arange(1, SLATE_SIZE + 1)[None], axis=1)
    np.put_along_axis(click, logged[:, :SLATE_SIZE], draw_clicks(shown["logger"], users, rng), axis=1)
    log = {
        "request_id": np.arange(len(top))[:, None],
        **{
            name: np.take_along_axis(np.broadcast_to(each, (len(top), ITEM_COUNT)), top, 1)
            for name, each in columns.items()
        },
        "position": position,
        "click": click,
        **{"logger_score" if name == "logger" else f"score_{name}": score for name, score in scores.items()},
        **({} if method == "none" else {"randomized": is_randomized[:, None]}),
    }
    frame = pd.DataFrame({name: np.broadcast_to(values, top.shape).ravel() for name, values in log.items()})
    return frame, {name: compute_click_probabilities(each, users).sum(axis=1).mean() for name, each in shown.items()}


def generate_synthetic_log(request_count, seed, is_uneven=False, better_errors=(0.4, 0.4), **options):
    """If `is_uneven`, requests differ in click rate and in the scale of their scores, whose errors have heavy tails."""
    rng, shape = np.random.default_rng([seed, 7]), (request_count, ITEM_COUNT)
    logit = rng.normal(size=shape)
    errors = 0.7 * rng.standard_t(4, (4, *shape)) if is_uneven else rng.normal(size=(4, *shape))
    scores = {
        "logger": logit + errors[0],
        "better": logit + better_errors[0] * errors[0] + better_errors[1] * errors[1],
        "similar": logit + 0.9 * errors[0] + 0.44 * errors[2],
        "worse": logit + errors[0] + 1.2 * errors[3],
    }
    if is_uneven:
        offset, log_scale, activity = rng.normal(size=(3, request_count, 1))
        scores = {name: 1.5 * offset + np.exp(0.5 * log_scale) * score for name, score in scores.items()}
        logit = logit + 0.7 * activity
    item = rng.integers(10**9, size=(request_count, 1)) + np.arange(ITEM_COUNT)
    return serve_requests(rng, expit(logit - 2.8), scores, {"item_id": item}, **options)


@cache
def _compute_digit_similarities():
    digits, pixels = load_digits(), np.random.default_rng(0).permutation(64)
    subsets = {
        "logger": pixels[:14],
        "better": pixels,
        "similar": [*pixels[:11], *pixels[20:22]],
        "worse": pixels[40:47],
    }
    return digits.target, {name: -cdist(digits.data[:, each], digits.data[:, each]) for name, each in subsets.items()}


def generate_digit_log(request_count, seed, **options):
    """Image retrieval on scikit-learn's handwritten digits. Rankers compare some pixels; the same digit is relevant."""
    rng, (labels, similarities) = np.random.default_rng([seed, 8]), _compute_digit_similarities()
    query, start = rng.integers(len(labels), size=(2, request_count, 1))
    item = (start + rng.integers(1, 80, size=(request_count, ITEM_COUNT)).cumsum(axis=1)) % len(labels)
    scores = {name: each[query, item] + 1e-6 * rng.normal(size=item.shape) for name, each in similarities.items()}
    relevance = np.where(labels[query] == labels[item], 0.5, 0.04)
    return serve_requests(rng, relevance, scores, {"query": query, "item_id": item}, **options)
