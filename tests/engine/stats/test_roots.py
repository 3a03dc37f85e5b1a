"""Root finding against closed-form roots."""

import math

import pytest

from slatelab.engine.stats.roots import bisect_predicate, find_sign_change


def test_find_sign_change_locates_a_discontinuity():
    assert find_sign_change(lambda x: math.copysign(1, x - 1 / 3), 0, 1, 1e-9) == pytest.approx(1 / 3, abs=1e-9)


@pytest.mark.parametrize(("square", "expected"), [(2, math.sqrt(2)), (0.5, 1), (100, 3)])
def test_bisect_returns_the_root_or_the_nearer_end(square, expected):
    assert bisect_predicate(lambda x: x * x < square, 1, 3) == pytest.approx(expected, rel=1e-12)
