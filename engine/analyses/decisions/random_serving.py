"""Sessions without logged propensities, whose actions are taken to be drawn at random with fixed shares.

Each action's share of the rows is then its propensity. A logging policy that reacts to the session would fake effects,
and shows as a correlation between a row's importance weight and the earlier rows of its session.
"""

import math

import numpy as np

from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Partition
from slatelab.engine.ope.feedback import EpisodeIndex, LoggedFeedback

_MAX_SCORE = 3.5  # In standard errors.
_MIN_CORRELATION = 0.005  # A long log detects smaller ones, which do not matter.


def read_action_shares(rows: Log) -> Floats:
    """The share of the whole log that has the action of each of `rows`."""
    labels = rows.read_labels(rows.roles["action"])
    counts = rows.read_vocabulary(rows.roles["action"]).counts
    shares: Floats = (counts / counts.sum())[labels.codes]
    return shares


def sum_history_products(sessions: Partition, target_index: int) -> Floats:
    """XᵀX over the ordered rows of `sessions`, for X = (1, the weight of `target_index`, what preceded the row).

    That is the previous weight and reward, their means over the earlier rows, and the logarithm of the step.
    """
    step, weight, reward = sessions["step"], sessions["weight", target_index], sessions["reward"]
    episodes = EpisodeIndex(LoggedFeedback(reward, None, step=step), 1.0)
    columns = [np.ones(len(step)), weight, np.log1p(step)]
    for values in (weight - 1, reward):
        columns += [np.roll(values, 1) * (step > 0), episodes.sum_earlier_rows(values) / np.maximum(step, 1)]
    matrix: Floats = np.array(columns)
    return matrix @ matrix.T


def diagnose_serving(products: Floats) -> tuple[Diagnostic, ...]:
    """The reason, if there is one, to doubt random serving, from the total `products` of `sum_history_products`."""
    count = float(products[0, 0])
    covariance = products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:]) / count
    scales = np.sqrt(np.maximum(covariance[0, 0] * np.diag(covariance)[1:], 0))
    correlation = np.abs(covariance[0, 1:] / np.where(scales > 0, scales, np.inf)).max()
    is_adaptive = correlation > max(_MAX_SCORE / math.sqrt(count), _MIN_CORRELATION)
    return (Diagnostic("estimators.adaptive_serving", "untrusted"),) * bool(is_adaptive)
