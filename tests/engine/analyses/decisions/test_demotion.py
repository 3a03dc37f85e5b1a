"""Demoting an item type without a candidate column gives the result of that column, or says what the log lacks."""

import numpy as np
import pandas as pd
import pytest

from slatelab import engine
from slatelab.engine.data.questions import QuestionError
from slatelab.engine.datasets.decisions import generate_watch_time_log
from slatelab.engine.environments.sessions.watch_time import compute_watch_time
from slatelab.scenarios.errors import InputError

ROW_COUNT = 6000


def draw_items(policy, types, cut=0.5, seed=0):
    """One row for each row of `policy`, of shape (rows, items). `expected` is the demotion of the type "bait"."""
    rng, types = np.random.default_rng(seed), np.array(types)
    item = (rng.random((len(policy), 1)) > policy.cumsum(1)[:, :-1]).sum(1)
    is_bait, share = types[item] == "bait", policy[:, types == "bait"].sum(1)
    propensity = policy[np.arange(len(policy)), item]
    other_weight = (1 - (1 - cut) * share) / np.maximum(1 - share, 1e-12)
    columns = {
        "item_id": [f"item-{each}" for each in item],
        "kind": types[item],
        "click": (rng.random(len(item)) < np.where(is_bait, 0.1, 0.4)) * 1,
        "propensity": propensity,
        "expected": propensity * np.where(is_bait, np.where(share < 1, 1 - cut, 1), other_weight),
    }
    return pd.DataFrame(columns), share


def draw_policy(item_count, row_count=ROW_COUNT):
    return np.random.default_rng(1).dirichlet(np.full(item_count, 8), row_count)


@pytest.fixture
def assert_same_uplift(evaluate):
    def compare_with_column(log, tolerance=1e-9, **settings):
        expected = evaluate(log, target="expected", guardrails=()).estimate("target", "uplift")
        result = evaluate(log.drop(columns="expected"), **{"demote": "bait", "guardrails": ()} | settings)
        assert result.estimate("target", "uplift") == pytest.approx(expected, rel=tolerance)
        return result

    return compare_with_column


def test_two_actions_identify_a_varying_share(assert_same_uplift):
    policy = draw_policy(2)
    policy[:500] = 1, 0  # There is nothing else to serve.
    log, _ = draw_items(policy, ["bait", "news"], cut=0.3)
    result = assert_same_uplift(log.drop(columns="item_id").rename(columns={"kind": "action"}), cut="30%")
    assert result.headline.startswith("Yes, demote bait: a 30% cut changes click rate by +")
    assert "the logging policy had no alternative" in result.warnings[0]
    with pytest.raises(InputError, match="only with probability 1"):
        assert_same_uplift(log.assign(propensity=1.0, expected=1.0))


def test_one_available_item_of_each_type_identifies_a_varying_share(assert_same_uplift):
    log, _ = draw_items(draw_policy(2), ["bait", "news"])
    log["item_id"] += np.random.default_rng(2).integers(40, size=len(log)).astype(str)
    assert_same_uplift(log)


def test_fixed_propensities_of_the_demoted_items_identify_their_share(assert_same_uplift):
    policy = np.hstack([np.tile([0.1, 0.15], (ROW_COUNT, 1)), 0.75 * draw_policy(3)])
    log, _ = draw_items(policy, ["bait", "bait", "news", "sport", "sport"])
    assert assert_same_uplift(log, demote=" BAIT").findings.demotion.types == ["bait"]


def test_catalog_with_unseen_items_identifies_the_share(assert_same_uplift):
    policy = np.tile(np.random.default_rng(1).dirichlet(np.full(1500, 0.7)), (ROW_COUNT, 1))
    assert_same_uplift(draw_items(policy, ["bait", "news", "sport"] * 500)[0], tolerance=0.05)


def test_column_that_fixes_the_propensities_identifies_the_share(assert_same_uplift):
    country = np.random.default_rng(2).integers(3, size=ROW_COUNT)
    policy = np.array([[0.2, 0.3, 0.5], [0, 0.6, 0.4], [0.2, 0.7, 0.1]])[country]
    log, _ = draw_items(policy, ["bait", "news", "sport"])
    device = np.random.default_rng(3).choice(["phone", "tablet"], ROW_COUNT)
    assert_same_uplift(log.assign(device=device, country=np.array(["DE", "FR", "US"])[country]))
    with pytest.raises(QuestionError, match="how likely the logging policy was"):
        assert_same_uplift(log.assign(device=device))


def test_varying_share_among_three_types_needs_its_column(evaluate, assert_same_uplift):
    log, share = draw_items(draw_policy(3), ["bait", "news", "sport"])
    with pytest.raises(QuestionError, match="total probability of 'bait' on every row") as error:
        evaluate(log.assign(p_bait=share).drop(columns="expected"), demote="bait", guardrails=())
    assert [answer.settings for answer in error.value.questions[0].answers] == [{"type_propensity": "p_bait"}]
    assert_same_uplift(log.assign(p_bait=share), type_propensity="p_bait")
    with pytest.raises(InputError, match="'p_bait' contradicts the propensity"):
        assert_same_uplift(log.assign(p_bait=1 - share), type_propensity="p_bait")


def test_flag_column_can_hold_the_type(evaluate, assert_same_uplift):
    log, _ = draw_items(np.full((ROW_COUNT, 4), 0.25), ["bait", "news", "news", "news"])
    log["is_bait"] = (log.pop("kind") == "bait") * 1
    with pytest.raises(QuestionError, match="item_type=is_bait"):
        evaluate(log, demote="1")
    assert assert_same_uplift(log, demote="1", item_type="is_bait").headline.startswith("Yes, demote is_bait 1")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"demote": "baits"}, "Unknown item type 'baits'. Did you mean 'bait'"),
        ({"demote": "bait,news"}, "nothing to serve in its place"),
        ({"demote": "bait", "estimate_propensities": True}, "needs a column with the logging policy's probability"),
        ({"demote": "bait", "cut": 0}, "'cut'"),
    ],
)
def test_invalid_demotion_is_rejected(evaluate, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(draw_items(draw_policy(2, 500), ["bait", "news"])[0], **settings)


def test_demotion_is_ranked_beside_other_candidates_and_screened(evaluate):
    log, _ = draw_items(draw_policy(2), ["bait", "news"])
    result = evaluate(log, target="expected", demote="news")
    assert result.verdicts == {"expected": "better", "demote news": "worse"}
    assert result.labels.get_label("demote news") == "Demoting news by 50%"
    assert engine.screen(log, workers=0, demote="bait", candidates=0).verdicts == {"demote bait": "better"}


def test_sessions_without_propensities_are_judged_only_if_serving_looks_random(evaluate, markov_sessions):
    random, adaptive = (
        markov_sessions.create_moods(shares, session_count=2500, horizon=40)
        for shares in ((0.25,) * 3, (0.1, 0.25, 0.4))
    )
    columns, settings = ["episode", "step", "action", "reward"], {"demote": "clickbait", "estimate_propensities": True}
    log = random.generate_log(0)[columns]
    with pytest.raises(QuestionError, match=r"served at random.*estimate_propensities=true"):
        evaluate(log, demote="clickbait")
    result = evaluate(log, **settings)
    assert result.headline.startswith("Yes, demote clickbait, if serving was random")
    assert result.estimate("target", "uplift").low < random.compute_uplift() < result.estimate("target", "uplift").high
    assert "serving was not random" in evaluate(adaptive.generate_log(0)[columns], **settings).headline


def test_sample_of_long_sessions_covers_the_exact_effect(evaluate):
    log, settings = generate_watch_time_log()
    shares, seconds = np.array([0.2, 0.35, 0.2, 0.25]), np.array([75, 55, 60, 65])
    expected = compute_watch_time(shares * [0.5, 1.125, 1.125, 1.125], seconds) - compute_watch_time(shares, seconds)
    result = evaluate(log, **settings)
    assert 0 < result.estimate("target", "uplift").low < expected < result.estimate("target", "uplift").high
    assert result.tables["candidates"]["estimator"].tolist() == ["dq"]
    lower = evaluate(log, **settings | {"higher_is_better": (), "lower_is_better": "watch_seconds"})
    assert result.headline.startswith("Yes, demote clickbait") and lower.headline.startswith("No, keep clickbait")
