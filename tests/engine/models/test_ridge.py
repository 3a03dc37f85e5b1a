import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from slatelab.engine.models.ridge import fit_ridge


@pytest.mark.parametrize("free_intercept", [False, True])
@pytest.mark.parametrize(("row_count", "noise"), [(200, 0.1), (200, 10), (20, 3)])
def test_fit_ridge_matches_scikit_learns_leave_one_out_ridge(free_intercept, row_count, noise):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(row_count), rng.normal(1, 1, (row_count, 25))])
    target = 5 + design @ rng.normal(size=26) + rng.normal(0, noise, row_count)
    expected = RidgeCV(10.0 ** np.arange(0, 6.5, 0.5), fit_intercept=free_intercept).fit(design, target)
    coefficients = fit_ridge(design, target, free_intercept=free_intercept)
    np.testing.assert_allclose(design @ coefficients, expected.predict(design), rtol=1e-7)
