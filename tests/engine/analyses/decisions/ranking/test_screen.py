"""`screen` on rankers' logs."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from slatelab.engine import load_policy, screen
from slatelab.scenarios import InputError


@pytest.fixture(scope="module")
def feature_log(ranking_cases):
    """No item appears twice. The logging policy overrates `discount`, and `relevance` is not for the screen to see."""
    rng, shape = np.random.default_rng(0), (10_000, ranking_cases.ITEM_COUNT)
    rating, discount, noise = rng.normal(size=(3, *shape))
    is_video = rng.random(shape) < 0.3
    relevance = expit(-2.8 + rating + 0.5 * is_video)
    columns = {"item_id": np.arange(rating.size).reshape(shape), "rating": rating, "discount": discount}
    columns |= {"format": np.where(is_video, "video", "text"), "relevance": relevance}
    log, truth = ranking_cases.serve_requests(rng, relevance, {"logger": rating + discount + 0.3 * noise}, columns)
    return log.drop(columns="relevance"), log["relevance"], truth["logger"]


def test_trained_scorer_earns_what_the_screen_says(feature_log):
    log, relevance, logging_value = feature_log
    result = screen(log, workers=0)
    leader = result.findings.leader
    assert result.verdicts[leader] == "better"
    (scorer,) = [each for each in map(load_policy, result.files.values()) if each.name == leader]
    position = scorer.score_items(log).groupby(log["request_id"]).rank(ascending=False, method="first")
    uplift = result.estimate(leader, "uplift")
    assert 0 < uplift.low < (relevance * position**-0.8).sum() / 10_000 - logging_value < uplift.high


def test_columns_that_follow_the_position_or_the_click_are_no_features(feature_log, get_diagnostics):
    log, rng = feature_log[0].head(32_000), np.random.default_rng(1)
    leaks = {"k": log["click"] * rng.gamma(2, 5, len(log)), "y": 100 * log["position"] + rng.normal(0, 20, len(log))}
    result = screen(log.assign(**leaks), candidates=2, workers=0)
    assert sorted(get_diagnostics(result)["decisions.omitted_features"]["columns"]) == ["k", "y"]
    assert sorted(result.findings.features) == ["discount", "format", "logger_score", "rating"]
    declared = screen(log.assign(**leaks), features=["rating", "y"], candidates=2, workers=0)
    assert declared.findings.features == ["rating"]


def test_catalog_too_large_for_propensities_trains_scorers(feature_log):
    result = screen(feature_log[0].head(16_000).assign(propensity=1.0), candidates=2, workers=0)
    assert result.findings.click_model and len(result.findings.hyperparameters) == 2


def test_own_rankers_alone_are_screened_on_every_row(evaluate, sorted_log):
    screened = screen(sorted_log, target="score_better", candidates=0, workers=0).estimate("score_better", "uplift")
    assert screened == pytest.approx(evaluate(sorted_log, target="score_better").estimate("target", "uplift"))


def test_features_of_the_request_alone_train_nothing(sorted_log):
    with pytest.raises(InputError, match="no feature differs between the items"):
        screen(sorted_log.assign(age=sorted_log["request_id"] % 7), features=["age"], workers=0)


def test_scorer_file_is_validated():
    terms = [{"column": "rating", "mean": 4, "spread": 0.5}, {"column": "format", "label": "video"}]
    saved = {"format": "slatelab item scorer", "version": 1, "name": "A", "recipe": "", "terms": terms}
    scorer = load_policy(json.dumps(saved | {"coefficients": [1, 0.5]}))
    items = pd.DataFrame({"Rating": [4.5, None], "format": ["text", "Video"]}, index=[7, 9])
    assert scorer.score_items(items).to_dict() == {7: 1.0, 9: 0.5}
    with pytest.raises(InputError, match="a coefficient for each term"):
        load_policy(json.dumps(saved | {"coefficients": [1]}))
