import numpy as np
import pytest

from slatelab.engine.environments.bandit import (
    EpsilonGreedyPolicy,
    create_bandit_environment,
    draw_greedy_actions,
    draw_log,
)
from slatelab.scenarios.bandit import BanditSettings


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("click_rate", [0.001, 0.07, 0.95])
def test_incumbent_earns_the_click_rate(rng, click_rate):
    environment = create_bandit_environment(BanditSettings(click_rate=click_rate, spread=4), rng)
    assert environment.compute_value(environment.get_logging_policy(0).action_probabilities) == pytest.approx(
        click_rate
    )


def test_ranker_of_full_skill_picks_the_best_item(rng):
    environment = create_bandit_environment(BanditSettings(), rng)
    best = EpsilonGreedyPolicy(draw_greedy_actions(environment.appeal, 1, rng), 0, 10)
    assert environment.compute_value(best.action_probabilities) == pytest.approx(environment.rewards.max(axis=1).mean())


@pytest.mark.parametrize("exploration", [0, 0.3, 1])
def test_log_follows_the_logging_policy_and_the_click_probabilities(rng, exploration):
    environment = create_bandit_environment(BanditSettings(actions=4), rng, contexts=3)
    logging_policy, rows = environment.get_logging_policy(exploration), 400_000
    log = draw_log(environment, logging_policy, rows, rng)
    cells = 4 * log.context + log.action
    cell_probabilities = logging_policy.action_probabilities.ravel() / 3
    assert np.allclose(log.propensity, logging_policy.action_probabilities[log.context, log.action])
    for values, expected in (
        (None, cell_probabilities),
        (log.reward, cell_probabilities * environment.rewards.ravel()),
    ):
        counts = np.bincount(cells, values, minlength=12)
        assert (np.abs(counts - rows * expected) <= 4 * np.sqrt(rows * expected)).all()
