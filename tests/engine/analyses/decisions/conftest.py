from functools import partial

import numpy as np
import pandas as pd
import pytest

from slatelab import engine


@pytest.fixture(scope="session")
def evaluate():
    return partial(engine.evaluate, workers=0)


@pytest.fixture(scope="session")
def get_diagnostics():
    """A function from a result to the parameters of its diagnostics, by code."""
    return lambda result: {diagnostic.code: diagnostic.parameters for diagnostic in result.diagnostics}


@pytest.fixture(scope="session")
def generate_log():
    """A uniform logging policy over 4 actions. Action 0 or 1, by the sign of x0, is clicked at 0.6 and others at 0.2.

    `best_action` is the optimal policy's action and `best_prob` its probability of the logged one. Its value is 0.6,
    and the logging policy's is 0.3.
    """

    def generate_bandit_log(row_count=4000, seed=0):
        rng = np.random.default_rng(seed)
        context, action = rng.normal(size=row_count), rng.integers(4, size=row_count)
        best = (context > 0) * 1
        reward = (rng.random(row_count) < np.where(action == best, 0.6, 0.2)) * 1
        log = {"x0": context, "action": action, "reward": reward, "propensity": 0.25}
        return pd.DataFrame(log | {"best_action": best, "best_prob": (action == best) * 1.0})

    return generate_bandit_log
