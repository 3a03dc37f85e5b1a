import numpy as np
import pytest

from slatelab.engine.environments.ranking import Exploration, create_ranking_environment
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.ope.rankings import _build_feedback, run_ranking_experiment
from slatelab.scenarios import load


def test_slate_weights_of_shuffled_requests_average_one():
    rng = np.random.default_rng(0)
    environment = create_ranking_environment(rng.normal(size=(200_000, 3)), rng.normal(size=(600_000, 2)), 3, rng)
    log = environment.draw_log(Exploration("epsilon_greedy", 0.5), rng)[0]
    weights = _build_feedback(log, log.rank_items(log.scores[:, 0]), 0.5).weight
    assert weights.reshape(-1, 3).cumprod(axis=1).mean(axis=0) == pytest.approx(1, abs=0.025)


def test_click_model_has_less_error_than_weights_and_less_bias_than_the_click_rate():
    result = run_ranking_experiment(load("ope", runs=40, sequences=2000), ExecutionContext())
    values = result.summary.groupby(["metric", "subject"])["value"].mean()
    assert values["rmse", "recommended"] < values["rmse", "rips"] / 2
    assert abs(values["bias", "recommended"]) < values["bias", "click_rate"] / 2
