"""Position auctions and campaigns' values, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from slatelab.engine.environments.auctions.population import Campaigns, sample_values
from slatelab.engine.environments.auctions.position_auction import (
    AUCTION_RULES,
    CHEAP_SPEND,
    MECHANISM_DTYPE,
    OFFERED,
    SPEND,
    TOTALS_SHAPE,
    VALUE,
    WINS,
    clear_position_auctions,
    create_auctioneer,
)
from slatelab.scenarios import load


def clear_auctions(values, rule="second", reserve=0.0, slot_count=1, multiplier=1.0, entry_rate=1.0):
    values, totals = np.array(values, np.float32), np.zeros(TOTALS_SHAPE)
    (mechanism,) = np.array([(AUCTION_RULES.index(rule), reserve, multiplier)], MECHANISM_DTYPE)
    factors, auctioneer = np.ones(len(values)), create_auctioneer(slot_count, 0.5)
    clear_position_auctions(auctioneer, mechanism, values, 0, values.shape[1], factors, entry_rate * factors, totals)
    return totals[: len(values)]


def compute_welfare(bids, weights):
    products = np.outer(bids, weights)
    return products[linear_sum_assignment(products, maximize=True)].sum()


def compute_weight_and_payment(bids, bidder, rule, reserve, weights):
    """By definition. Under VCG a winner pays the welfare that it takes from the others, the seller included."""
    rivals = sorted([*np.delete(bids, bidder), *[reserve] * len(weights)], reverse=True)
    rank = sum(rival >= bids[bidder] for rival in rivals)
    if rank >= len(weights):
        return 0, 0
    if rule == "second":
        return weights[rank], compute_welfare(rivals, weights) - compute_welfare(rivals, np.delete(weights, rank))
    return weights[rank], weights[rank] * (bids[bidder] if rule == "first" else rivals[rank])


@pytest.mark.parametrize(
    ("rule", "reserve", "expected"),
    [
        ("first", 0, [10, 0, 3]),
        ("gsp", 0, [6, 0, 1]),
        ("second", 0, [4, 0, 1]),
        ("gsp", 4, [6, 0, 2]),
        ("second", 8, [8, 0, 0]),
        ("first", 11, [0, 0, 0]),
    ],
)
def test_payments_in_an_auction_of_two_slots(rule, reserve, expected):
    assert clear_auctions([[10], [2], [6]], rule, reserve, slot_count=2)[:, SPEND] == pytest.approx(expected, rel=1e-4)


def test_bidder_without_rivals_pays_exactly_nothing():
    assert clear_auctions([[3, 0], [0, 0]])[:, [WINS, SPEND]].tolist() == [[1, 0], [0, 0]]


@settings(max_examples=40)
@given(
    st.sampled_from(AUCTION_RULES),
    st.sampled_from([0, 0.7, 2]),
    st.integers(1, 5),
    st.sampled_from([2, 3, 7, 200]),
    st.integers(0, 999),
)
def test_totals_match_the_definitions(rule, reserve, slot_count, campaign_count, seed):
    rng, weights = np.random.default_rng(seed), 0.5 ** np.arange(slot_count)
    # Bids come from a geometric grid without repeats, so that no comparison is within rounding error.
    grid = np.geomspace(0.11, 5, 211)
    values = np.transpose([rng.choice(grid, campaign_count, replace=False) for _ in range(1 + 100 // campaign_count)])
    values *= rng.random(values.shape) < 0.7
    expected = np.zeros((campaign_count, 5))
    for (bidder, index), value in np.ndenumerate(values):
        bids = 1.2 * values[:, index]
        weight, payment = compute_weight_and_payment(bids, bidder, rule, reserve, weights)
        bids[bidder] *= 0.85
        _, cheap_payment = compute_weight_and_payment(bids, bidder, rule, reserve, weights)
        expected[bidder, [OFFERED, WINS, VALUE, SPEND, CHEAP_SPEND]] += (
            value, weight > 0, weight * value, payment, cheap_payment,
        )  # fmt: skip
    assert clear_auctions(values, rule, reserve, slot_count, multiplier=1.2) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("entry_rate", [0.02, 0.3])
def test_throttled_campaigns_enter_independently(entry_rate):
    values = np.repeat(np.arange(200, 0, -1)[:, None], 50_000, axis=1)
    wins = clear_auctions(values, entry_rate=entry_rate)[:, WINS] / 50_000
    assert wins == pytest.approx(entry_rate * (1 - entry_rate) ** np.arange(200), abs=0.006)


def test_values_have_their_means_spread_correlation_and_targeting():
    scenario = load("marketplace", value_spread=0.8, correlation=0.3)
    campaigns = Campaigns(None, None, np.array([0.1, 0.4, 1]), np.array([0.8, 0.1, 1]), np.array([0.5, 0.25, 1]))
    values = np.empty((3, 200_001), np.float32)
    sample_values(scenario, campaigns, 2.0, np.random.default_rng(0), values)
    is_targeted = values > 0
    assert is_targeted.mean(axis=1) == pytest.approx([0.5, 0.25, 1], abs=0.005)
    assert is_targeted.all(axis=0).mean() == pytest.approx(0.2, abs=0.005)  # The first arc wraps around to 0.3.
    assert values.mean(axis=1, where=is_targeted) == pytest.approx([0.2, 0.8, 2], rel=0.02)
    log_values = np.log(values[:, is_targeted.all(axis=0)])
    assert np.cov(log_values) == pytest.approx(0.64 * (0.3 + 0.7 * np.eye(3)), abs=0.02)
