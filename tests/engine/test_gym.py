import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from slatelab.engine.gym import SlateEnv
from slatelab.scenarios import InputError, load


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{}, {"choice_model": "position", "slate_size": 10}, {"catalog_size": None}])
def test_environment_passes_the_gymnasium_checker(settings):
    check_env(gymnasium.make("slatelab/Slate-v0", scenario=load("slate", **settings)).unwrapped)


def test_environment_matches_the_slate_study(run_preset):
    result = run_preset("slate", policies="greedy", max_steps=6, erosion=3)
    env, values, churn_count = SlateEnv(result.scenario), np.zeros(1500), 0
    for episode in range(values.size):
        (observation, _), terminated = env.reset(seed=episode), False
        while not terminated:
            observation, reward, terminated, _, info = env.step(observation["interest"] * observation["value"])
            values[episode] += reward
        assert observation in env.observation_space
        churn_count += info["churned"]
    assert values.mean() == pytest.approx(result.estimate("greedy", "value").value, abs=4 * values.std() / 1500**0.5)
    assert churn_count / 1500 == pytest.approx(result.estimate("greedy", "churn_rate").value, abs=0.05)


def test_step_rejects_missing_reset_and_wrong_action_shape():
    env = SlateEnv()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(12))
    env.reset(seed=0)
    with pytest.raises(InputError, match="one score per candidate"):
        env.step(np.zeros(3))
