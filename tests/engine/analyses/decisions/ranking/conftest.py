import pytest


@pytest.fixture(scope="session")
def sorted_log(ranking_cases):
    return ranking_cases.generate_synthetic_log(4000, 0)[0]
