import numpy as np
import pytest
from scipy.stats import genpareto

from slatelab.engine.stats.pareto import fit_pareto_shape


@pytest.mark.parametrize("shape", [-0.4, 0.0, 0.5, 1.5])
def test_shape_is_near_the_maximum_likelihood_estimate(shape):
    excesses = np.sort(genpareto.rvs(shape, scale=30, size=2000, random_state=0))[::-1]
    expected = genpareto.fit(excesses, floc=0)[0]
    assert fit_pareto_shape(excesses, np.ones(2000)) == pytest.approx(expected, abs=0.02)


def test_weights_select_the_fitted_component():
    rng = np.random.default_rng(0)
    excesses = np.append(rng.exponential(size=2000), genpareto.rvs(0.8, size=2000, random_state=rng))
    order = np.argsort(-excesses)
    for weights, expected in (([1, 1e-6], 0.0), ([1e-6, 1], 0.8)):
        assert fit_pareto_shape(excesses[order], np.repeat(weights, 2000)[order]) == pytest.approx(expected, abs=0.1)
