"""The compiled paired test and its sampler, against the general implementations."""

import numpy as np
import pytest
from scipy import stats

from slatelab.engine.ope.evaluator import evaluate_policies
from slatelab.engine.ope.feedback import LoggedFeedback
from slatelab.engine.studies.ope.power import (
    PolicyWeights,
    compute_binomial_quantile,
    compute_lower_bounds,
    sample_counts,
)


def compute_expanded_lower_bound(visits, clicks, policies):
    groups = np.repeat(np.arange(4), visits)
    reward = np.concatenate([np.arange(total) < clicked for total, clicked in zip(visits, clicks, strict=True)])
    candidates = [
        LoggedFeedback(reward.astype(float), policy.by_group[groups], weight_bound=policy.bounds[groups].max())
        for policy in policies
    ]
    comparison = evaluate_policies(candidates, ())
    return (
        comparison.estimate_difference(0, 1).low
        if all(evaluation.trusted for evaluation in comparison.evaluations)
        else np.nan
    )


def test_compiled_lower_bounds_equal_those_of_the_evaluator():
    rng, actual, expected = np.random.default_rng(0), [], []
    for _ in range(600):
        log_size, shares = round(10 ** rng.uniform(2, 4.3)), rng.dirichlet(np.full(4, 0.7))
        visits = rng.multinomial(log_size, shares)
        clicks = rng.binomial(visits, rng.choice([0.01, 0.3, 0.95]) * rng.uniform(0.5, 1, 4))
        recorded = shares * rng.choice([1, 1.015, 0.9], p=[0.6, 0.3, 0.1])
        targets = rng.dirichlet(np.ones(4)), np.append(shares[:2], [0, 0]) / shares[:2].sum()
        policies = [PolicyWeights(target / recorded, target.max() / recorded) for target in targets]
        counts = np.array([[visits, clicks]], float)
        actual.append(compute_lower_bounds(counts, *policies, stats.t.ppf(0.975, log_size - 1))[0])
        expected.append(compute_expanded_lower_bound(visits, clicks, policies))
    assert 100 < np.isnan(expected).sum() < 500
    assert actual == pytest.approx(expected, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize(
    ("trials", "probability"),
    [(0, 0.3), (7, 0), (7, 1), (12, 0.5), (41, 0.5), (100, 0.97), (2100, 0.01), (1e12, 3e-12)],
)
def test_binomial_quantiles_have_the_exact_distribution(trials, probability):
    uniforms = (np.arange(5000) + 0.5) / 5000
    pairs = zip(uniforms, stats.norm.ppf(uniforms), strict=True)
    counts = np.array([compute_binomial_quantile(float(trials), float(probability), *pair) for pair in pairs])
    values = np.arange(counts.max() + 2)
    assert (counts[:, None] <= values).mean(axis=0) == pytest.approx(
        stats.binom.cdf(values, trials, probability), abs=0.002
    )


def test_sampled_counts_are_multinomial():
    uniforms = np.random.default_rng(0).random((20_000, 2, 4))
    shares, click_rates = np.array([0.7, 0.01, 0.29, 0]), np.array([0.3, 0.9, 0.02, 0.5])
    counts = sample_counts(500.0, shares, click_rates, uniforms, stats.norm.ppf(uniforms))
    probabilities = np.array([shares, shares * click_rates])
    assert (counts[:, 0].sum(axis=1) == 500).all()
    assert counts.mean(axis=0) == pytest.approx(500 * probabilities, rel=0.02)
    assert counts.var(axis=0) == pytest.approx(500 * probabilities * (1 - probabilities), rel=0.04)
