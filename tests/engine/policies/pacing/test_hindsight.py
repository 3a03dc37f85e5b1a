"""Hindsight against closed-form cases and a linear-programming solver."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from slatelab.engine.policies.pacing.hindsight import solve_hindsight


def solve_with_linprog(value, price, budget, cap):
    rows, limits = ([price, price - cap * value], [budget, 0]) if cap < math.inf else ([price], [budget])
    return -linprog(-value, A_ub=rows, b_ub=limits, bounds=(0, 1)).fun


def test_marginal_auction_is_bought_fractionally():
    optimum = solve_hindsight(np.array([4.0, 3.0, 1.0]), np.array([2.0, 6.0, 4.0]), budget=5)
    assert (optimum.value, optimum.spend, optimum.wins, optimum.shadow_price) == (5.5, 5, 1.5, 0.5)


def test_surplus_budget_has_zero_shadow_price_and_skips_zero_values():
    optimum = solve_hindsight(np.array([4.0, 0.0, 1.0]), np.array([2.0, 6.0, 0.0]), budget=100)
    assert (optimum.value, optimum.spend, optimum.shadow_price) == (5, 2, 0)


def test_identical_auctions_are_solved():
    optimum = solve_hindsight(np.full(5000, 2.0), np.full(5000, 3.0), budget=1000)
    assert optimum.value == pytest.approx(2000 / 3)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 99),
    rows=st.sampled_from([1, 30, 2500]),
    budget_share=st.sampled_from([1e-4, 0.03, 0.5, 2]),
    cap=st.sampled_from([math.inf, 0.3, 1.5, 5]),
    is_integer=st.booleans(),
    initial_cutoff=st.sampled_from([1e-9, 1.0, 1e9]),
)
def test_optimum_matches_linprog(seed, rows, budget_share, cap, is_integer, initial_cutoff):
    value, price = np.random.default_rng(seed).lognormal(0.5, 1, (2, rows)) * [[1], [3]]
    if is_integer:  # Many ties, zero prices and zero values.
        value, price = value.round(), price.round()
    budget = budget_share * price.sum() + 0.01
    optimum = solve_hindsight(value, price, budget, cap, initial_cutoff)
    assert optimum.value == pytest.approx(solve_with_linprog(value, price, budget, cap), 1e-7)
