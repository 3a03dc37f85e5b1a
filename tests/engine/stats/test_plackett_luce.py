from itertools import permutations

import numpy as np
import pytest

from slatelab.engine.stats import plackett_luce as pg

SCORES = np.log([[1.0, 2.0, 3.0, 4.0]])


def log_probability(scores, slates):
    return np.log(pg.compute_position_probabilities(scores, slates)).sum(axis=1)


def test_slate_probability_is_the_product_over_positions():
    assert pg.compute_position_probabilities(SCORES, np.array([[3, 0]]))[0] == pytest.approx([4 / 10, 1 / 6])
    assert pg.softmax(SCORES)[0] == pytest.approx([0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    "sample", [pg.sample_slates, lambda *arguments: pg.sample_with_gradient(*arguments)[0]], ids=["gumbel", "inversion"]
)
def test_sampled_slates_have_their_probabilities(sample):
    slates = np.array(list(permutations(range(4), 2)))
    probabilities = np.exp(log_probability(SCORES.repeat(len(slates), axis=0), slates))
    drawn = sample(SCORES.repeat(200_000, axis=0), 2, np.random.default_rng(0))
    assert probabilities.sum() == pytest.approx(1)
    assert [(drawn == slate).all(axis=1).mean() for slate in slates] == pytest.approx(probabilities, abs=0.004)


@pytest.mark.parametrize("size", [1, 3, 6])
def test_the_gradient_agrees_with_finite_differences(size):
    rng = np.random.default_rng(size)
    scores = rng.normal(0, 2, (20, 6))
    slates, gradient = pg.sample_with_gradient(scores, size, rng)
    nudges = 1e-6 * np.eye(6)
    slopes = [(log_probability(scores + h, slates) - log_probability(scores - h, slates)) / 2e-6 for h in nudges]
    assert gradient == pytest.approx(np.transpose(slopes), abs=2e-6)  # The weights come from single precision.


def test_one_huge_score_leaves_the_positions_below_it_exact():
    assert pg.compute_position_probabilities(np.array([[300.0, 0, 0]]), np.array([[0, 1]]))[0] == pytest.approx(
        [1, 0.5]
    )


def test_sampling_keeps_the_order_of_scores_that_are_far_apart():
    scores = np.array([[0.0, 500, 150, 300]]).repeat(100, axis=0)
    slates, gradient = pg.sample_with_gradient(scores, 3, np.random.default_rng(0))
    assert (slates == [1, 3, 2]).all()
    assert gradient == pytest.approx(np.zeros_like(scores), abs=1e-12)


def test_top_slates_break_ties_by_index_and_skip_minus_infinity():
    assert pg.select_top_slates(np.array([[1.0, -np.inf, 5.0, 1.0]]), 4).tolist() == [[2, 0, 3, pg.EMPTY_SLOT]]


def test_adam_converges_to_the_maximum():
    adam, point = pg.Adam(0.05), np.zeros(2)
    for _ in range(400):
        point += adam.compute_update(np.array([3.0, -1.0]) - point)
    assert point == pytest.approx([3, -1], abs=0.01)
