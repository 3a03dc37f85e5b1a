"""The generators in tests/data, and fixtures for the session environments, policies and studies."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest

from slatelab.engine import run
from slatelab.scenarios import load


def import_generator(name):
    spec = spec_from_file_location(name, Path(__file__).parents[1] / "data" / f"{name}.py")
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def session_logs():
    """The generator of long sessions with watch time."""
    return import_generator("session_logs")


@pytest.fixture(scope="session")
def markov_sessions():
    """The generators of sessions with a hidden state."""
    return import_generator("markov_sessions")


@pytest.fixture(scope="session")
def null_logs():
    """The generators of logs in which no target policy is better than the logging policy."""
    return import_generator("null_logs")


@pytest.fixture(scope="session")
def ranking_logs():
    """The generator of rankers' logs that follow a click model."""
    return import_generator("ranking_logs")


@pytest.fixture(scope="session")
def ranking_cases():
    """The generators of rankers' logs that fit no click model, or that explore."""
    return import_generator("ranking_cases")


@pytest.fixture(scope="session")
def run_preset():
    """`run_preset(preset, attached_policies, **settings)` runs in this process."""

    def run_in_process(preset, attached=None, **settings):
        return run(load(preset, **settings), workers=0, **({"policies": attached} if attached else {}))

    return run_in_process


@pytest.fixture(scope="session")
def is_consistent():
    """Whether an estimate is within about four standard errors of the expected value."""
    return lambda estimate, expected: abs(estimate.value - expected) <= 2.1 * estimate.margin + 1e-9


@pytest.fixture(scope="session")
def get_difference():
    """The paired difference between two policies on the primary metric."""
    return lambda result, *subjects: result.tables["differences"].set_index(["subject", "other"]).loc[subjects]


@pytest.fixture(scope="session")
def minimal_slate_settings():
    """Slate settings that disable every feature that the two-item model lacks."""
    users = {"segments": [{"name": "All"}], "boredom": 0, "patience_spread": 0, "softness": 0, "leave_rate": 0}
    return users | {"catalog_size": None}
