"""Comparison of a log's predicted values with the clicks that it observed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import Diagnostic, create_warning

_MIN_Z_SCORE = 3.5
_MAX_LEVEL_RATIO = 1.25  # Between the predicted and the observed total, either way.
_MAX_SHARE_GAP = 0.1


def measure_proportionality(values: Floats, clicks: Floats) -> float:
    """The log-likelihood ratio of `clicks` at a rate proportional to `values`, against a constant rate (Poisson)."""
    if not values.any():
        return 0.0
    return float(xlogy(clicks, np.maximum(values / values.mean(), 0.01)).sum())


def totals_disagree(predicted: float, observed: float) -> bool:
    """Whether the `observed` count is materially, and beyond chance, not the `predicted` one."""
    smaller, larger = sorted((predicted, observed))
    z_score = 2 * (math.sqrt(larger) - math.sqrt(smaller))  # The root of a Poisson count has a deviation of 1/2.
    return larger > _MAX_LEVEL_RATIO * smaller and z_score > _MIN_Z_SCORE


class ClickTotals(NamedTuple):
    """Sums over some auctions whose clicks could be observed."""

    auction_count: float
    predicted: float
    observed: float


def find_median_value(values: Floats) -> float:
    """The value above which at most half of the sum of `values` lies."""
    return float(np.quantile(values, 0.5, weights=values, method="inverted_cdf")) if values.any() else 0.0


def diagnose_predictions(totals: ClickTotals, high_totals: ClickTotals, predicts_clicks: bool) -> Iterator[Diagnostic]:
    """Warnings if the clicks contradict the values of the same auctions, in total or in their ranking.

    Args:
        totals: Of all auctions.
        high_totals: Of those whose value is above `find_median_value`.
        predicts_clicks: If False, a value is of something else, such as conversions, and only its ranking is compared.
    """
    auction_count, predicted, observed = totals
    if predicts_clicks and totals_disagree(predicted, observed):
        yield create_warning("replay.click_total", predicted=predicted, observed=observed)
    if not (predicted and observed):
        return
    predicted_share, observed_share = high_totals.predicted / predicted, high_totals.observed / observed
    # Conversions are more concentrated than clicks, but clicks should still be commoner where they are likelier.
    expected_share = predicted_share if predicts_clicks else high_totals.auction_count / auction_count
    gap = abs(observed_share - expected_share) if predicts_clicks else expected_share - observed_share
    standard_error = math.sqrt(expected_share * (1 - expected_share) / observed)
    if gap > max(_MAX_SHARE_GAP * predicts_clicks, _MIN_Z_SCORE * standard_error):
        yield create_warning("replay.click_ranking", predicted_share=predicted_share, observed_share=observed_share)
