import numpy as np
import pandas as pd
import pytest

from slatelab.engine import calibrate
from slatelab.engine.datasets.sessions import (
    generate_two_week_sample,
)
from slatelab.scenarios.serialization import from_document, parse_toml

ITEM_TYPES = np.array(["bait", "quality"])


def _simulate_log(
    session_count=20_000, seed=0, erosion=0.8, initial_patience=0.7, spread=0.0, softness=0.0, leave_rate=0.0, **hooks
):
    """An independent implementation of the two-item model. `serve`, `clicking` and `leaving` override parts of it."""
    rng = np.random.default_rng(seed)
    patience = np.minimum(initial_patience + spread * rng.uniform(-1, 1, session_count), 1)
    present, previous_type, frames = np.ones(session_count, bool), np.full(session_count, -1), []
    state = {"trait": rng.random(session_count)}
    for step in range(24):
        item_type = np.broadcast_to(
            hooks.get("serve", lambda step: rng.integers(2, size=session_count))(step), session_count
        )
        probability = np.array([0.85, 0.45])[item_type] * (0.4 + 0.6 * np.maximum(patience, 0))
        state |= {
            "step": step,
            "item_type": item_type,
            "repeated": item_type == previous_type,
            "probability": probability,
        }
        click = rng.random(session_count) < hooks.get("clicking", lambda probability, **_: probability)(**state)
        rows = {
            "session_id": np.arange(session_count),
            "step": step,
            "item_type": ITEM_TYPES[item_type],
            "click": click.astype(int),
        }
        frames.append(pd.DataFrame(rows)[present])
        patience, previous_type = np.minimum(patience + np.array([-0.18 * erosion, 0.05])[item_type], 1), item_type
        churn = 1 / (1 + np.exp(patience / softness)) if softness else patience <= 1e-9
        hazard = hooks["leaving"](click=click, **state) if "leaving" in hooks else churn + (1 - churn) * leave_rate
        present &= rng.random(session_count) >= hazard
    return pd.concat(frames, ignore_index=True)


@pytest.fixture(scope="session")
def simulate_log():
    return _simulate_log


@pytest.fixture(scope="session")
def load_fitted_scenario():
    return lambda result: from_document(parse_toml(result.files["scenario.toml"].encode()))


@pytest.fixture(scope="session")
def two_week_result():
    return calibrate(generate_two_week_sample()[0], workers=0)


@pytest.fixture(scope="session")
def list_codes():
    """The codes of a result's diagnostics."""
    return lambda result: [diagnostic.code for diagnostic in result.diagnostics]
