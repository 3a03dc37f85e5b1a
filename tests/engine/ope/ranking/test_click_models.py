"""The click models' formulas against enumeration and finite differences."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine.environments.ranking import Exploration, create_ranking_environment
from slatelab.engine.ope.ranking.click_models import ClickModel
from slatelab.engine.ope.ranking.comparison import RankerComparison
from slatelab.engine.ope.ranking.design import DesignEncoder
from slatelab.engine.ope.ranking.fitting import fit_ranking_model, tabulate_exposures
from slatelab.engine.ope.ranking.values import Outcome, sum_values


def create_environment(request_count, item_count=5, slate_size=3, seed=0):
    rng = np.random.default_rng(seed)
    logit = rng.normal(-1.5, 1, (request_count, item_count))
    return create_ranking_environment(logit, logit.reshape(-1, 1) + rng.normal(size=(logit.size, 2)), slate_size, rng)


def create_model(design, satisfaction):
    coefficients = np.random.default_rng(1).normal(0, 0.3, design.relevance_terms.shape[1])
    return ClickModel("cascade" if satisfaction else "pbm", np.log([0.7, 0.4]), coefficients, satisfaction)


@pytest.fixture(scope="module")
def design():
    log = create_environment(300).draw_log(Exploration(), np.random.default_rng(0))[0]
    return DesignEncoder.fit(log).encode_requests(log)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(1, 9), st.integers(1, 9))
def test_ranker_fills_each_slate_as_a_sort_does(seed, item_count, slate_size):
    requests = create_environment(6, item_count, slate_size, seed).requests
    scores = requests.scores[:, 0].round()
    expected = np.lexsort((-requests.noise, -scores, requests.request))[requests.slots]
    assert requests.rank_items(scores).tolist() == expected.tolist()


@pytest.mark.parametrize("satisfaction", [0, 0.6, 1])
def test_likelihood_sums_to_one_and_gives_the_predicted_clicks(design, satisfaction):
    model, requests = create_model(design, satisfaction), design.requests
    total, clicks = 0, 0
    for pattern in product((0.0, 1.0), repeat=3):
        reward = np.tile([*pattern, 0, 0], 300)
        probability = np.exp(
            model.compute_log_likelihood(replace(design, requests=replace(requests, reward=reward)), 0)
        )
        total, clicks = total + probability, clicks + np.outer(probability, pattern)
    assert total == pytest.approx(1)
    assert clicks.ravel() == pytest.approx(model.predict_logged_slates(design).clicks, abs=3e-4)


def test_derivatives_match_finite_differences(design):
    model, step = create_model(design, 0.6), 1e-6
    slates = model.predict_logged_slates(design)

    def compute_log_slope(other):
        return np.log(other.predict_logged_slates(design).clicks / slates.clicks) / step

    direction = np.random.default_rng(2).normal(size=len(model.coefficients))
    by_coefficients = compute_log_slope(replace(model, coefficients=model.coefficients + step * direction))
    assert model.differentiate_log_clicks(design, slates.relevance)[0] @ direction == pytest.approx(
        by_coefficients, abs=1e-4
    )
    by_satisfaction = compute_log_slope(replace(model, satisfaction=0.6 * (1 + step)))
    assert model.differentiate_by_satisfaction(design.requests, slates.relevance) == pytest.approx(
        by_satisfaction, abs=1e-4
    )


@pytest.mark.parametrize("satisfaction", [0, 0.8])
@pytest.mark.parametrize("exploration", [Exploration(), Exploration("epsilon_greedy", 0.5)])
def test_estimate_survives_a_wrong_relevance_model(satisfaction, exploration):
    """With the true position bias. Unshown items need exploration, so the sorted log lists none."""
    environment = create_environment(40_000, 3 if exploration.method == "none" else 5)._replace(
        satisfaction=satisfaction
    )
    log = environment.draw_log(exploration, np.random.default_rng(0))[0]
    model = fit_ranking_model(log.select_first(30_000), "cascade" if satisfaction else "pbm")
    coefficients = model.click_model.coefficients * np.append(1, np.full(len(model.click_model.coefficients) - 1, 0.6))
    wrong = ClickModel(model.click_model.name, -0.8 * np.log([2, 3]), coefficients, satisfaction)
    design, chosen = model.encoder.encode_requests(log), log.rank_items(log.scores[:, 0])
    exposures = tabulate_exposures(wrong, design, model.pair_finder)
    sums = sum_values(
        replace(model, click_model=wrong, exposures=exposures), design, [chosen], [Outcome(log.click, (1, 0))]
    )
    expected = environment.compute_value(environment.requests.rank_items(environment.requests.scores[:, 0]))
    assert (
        abs(wrong.predict_slates(design, wrong.predict_relevance(design)[chosen]).clicks.sum() / 40_000 - expected)
        > 0.03
    )
    assert sums.totals["value", 0].sum() / 40_000 == pytest.approx(expected, abs=0.012)


def test_newton_step_on_the_whole_log_corrects_the_sample():
    log = create_environment(40_000, 3).draw_log(Exploration(), np.random.default_rng(0))[0]

    def estimate_bias(sample):
        model = fit_ranking_model(sample, "pbm", len(sample.step) / len(log.step))
        comparison = RankerComparison(
            model, sum_values(model, model.encoder.encode_requests(log), [], [Outcome(log.click, (1, 0))])
        )
        return comparison.compute_interval(comparison.linearize_log_examination(np.array([0.0, 1.0])))

    whole, stepped = estimate_bias(log), estimate_bias(log.select_first(12_000))
    assert whole.low < -0.8 * np.log(3) < whole.high
    assert stepped.value == pytest.approx(whole.value, abs=whole.margin / 3)


def test_gradient_and_hessian_of_a_value_match_finite_differences():
    log = create_environment(10_000, 3).draw_log(Exploration(), np.random.default_rng(0))[0]
    model, direction = fit_ranking_model(log, "pbm"), np.array([-0.01, -0.02])
    design, chosen = model.encoder.encode_requests(log), log.rank_items(log.scores[:, 0])

    def sum_shifted(sign):
        shifted = replace(model.click_model, log_examination=model.click_model.log_examination + sign * direction)
        return sum_values(replace(model, click_model=shifted), design, [chosen], [Outcome(log.click, (1, 0))]).totals

    below, value, above = (sum_shifted(sign)["value", 0].sum() for sign in (-1, 0, 1))
    totals = sum_shifted(0)
    assert totals["gradient", 0][0, 0, :2] @ direction == pytest.approx((above - below) / 2, rel=1e-3)
    assert direction @ totals["curvature", 0][0] @ direction == pytest.approx(above + below - 2 * value, rel=0.1)
