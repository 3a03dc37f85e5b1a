"""Slates, sessions and rankers' scores."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from slatelab.engine.datasets.decisions import EVALUATE_SAMPLES
from slatelab.scenarios.errors import InputError

SCORES = np.array([2.0, 0.5, 0.5, -1.0])
ITEM_VALUES = np.array([5.0, 1.0, 2.0, 7.0])


def build_permutation_log(shown=2):
    """One request for each permutation of four items, so that estimates under uniform logging are exact."""
    orders = np.array(list(permutations(range(4))))
    index = np.tile(np.arange(4), len(orders))
    log = pd.DataFrame({"request_id": np.arange(orders.size) // 4, "item_id": orders.ravel(), "position": index + 1})
    log = log.assign(
        reward=ITEM_VALUES[orders.ravel()] / (index + 1), propensity=1 / (4 - index), propensity_marginal=0.25
    )
    log.loc[index >= shown, ["position", "reward", "propensity", "propensity_marginal"]] = np.nan
    return log.assign(ranker=SCORES[orders.ravel()]).sample(frac=1, random_state=0)


def test_ranker_sorts_by_score_and_breaks_ties_at_random(evaluate):
    result = evaluate(build_permutation_log(), target=["ranker", "uniform"])
    for metric in ("sips", "rips", "iips", "recommended"):
        assert result.estimate("ranker", metric).value == pytest.approx(5 + 1.5 / 2)
        assert result.estimate("uniform", metric).value == pytest.approx(1.5 * ITEM_VALUES.mean())
    by_position = result.tables["positions"].query("subject == 'ranker'")
    assert dict(zip(by_position["position"], by_position["value"], strict=True)) == pytest.approx({"1": 5, "2": 0.75})


@pytest.mark.parametrize(("shown", "expected"), [(2, 5 + 2 / 2), (4, 5 + 2 / 2 + 1 / 3 + 7 / 4)])
def test_rank_column_puts_the_lowest_first(evaluate, shown, expected):
    log = build_permutation_log(shown)
    log["new_rank"] = log["item_id"].map({0: 1, 2: 2, 1: 3, 3: 4})
    unranked = (log.replace({"new_rank": {4: sentinel}}) for sentinel in (np.nan, -1))
    for variant in (log, log.assign(new_rank=log["new_rank"] - 1), *unranked):
        assert evaluate(variant, target="new_rank").estimate("target", "sips").value == pytest.approx(expected)


@pytest.mark.parametrize("ties", ["min", "average", "dense"])
@pytest.mark.parametrize("name", ["item_rank", "score_rank"])
def test_tied_ranks_give_the_estimate_of_their_scores(evaluate, name, ties):
    log = build_permutation_log()
    log[name] = log.groupby("request_id")["ranker"].rank(ties, ascending=False)
    assert evaluate(log, target=name).estimate("target", "sips").value == pytest.approx(5 + 1.5 / 2)
    renamed = log.rename(columns={name: "new"})
    with pytest.raises(InputError, match="either end could be the best"):
        evaluate(renamed, target="new")
    assert evaluate(renamed, target="new", lower_is_better="new").estimate("target", "sips").value == pytest.approx(
        5.75
    )


def test_several_zero_ranks_in_a_request_mean_unranked(evaluate):
    log = build_permutation_log()
    log["new_rank"] = log["item_id"].map({0: 1, 2: 2, 1: 0, 3: 0})
    assert evaluate(log, target="new_rank").estimate("target", "sips").value == pytest.approx(5 + 2 / 2)


def test_ranker_with_temperature_samples_by_softmax(evaluate):
    odds = np.exp(SCORES / 2)
    expected = sum(
        odds[first]
        / odds.sum()
        * odds[second]
        / (odds.sum() - odds[first])
        * (ITEM_VALUES[first] + ITEM_VALUES[second] / 2)
        for first, second in permutations(range(4), 2)
    )
    assert evaluate(build_permutation_log(), target="ranker", temperature=2).estimate(
        "target", "sips"
    ).value == pytest.approx(expected)


def test_one_shown_item_per_request_is_a_one_step_log(evaluate):
    log = build_permutation_log(shown=1).drop(columns="propensity_marginal")
    flagged = log.assign(shown=log["position"].notna()).drop(columns="position")
    scored = log.assign(logger_score=3.0).drop(columns="propensity")
    for result in (
        evaluate(log, target="ranker"),
        evaluate(flagged, target="ranker"),
        evaluate(scored, target="ranker", logger_temperature=1),
    ):
        assert result.estimate("target", "ips").value == pytest.approx(5)


def test_full_ranking_with_a_score_column_is_read_as_scores(evaluate):
    log = build_permutation_log(shown=4).rename(columns={"ranker": "new_score"})
    expected = 5 + 1.5 / 2 + 1.5 / 3 + 7 / 4
    assert evaluate(log, target="new_score").estimate("target", "sips").value == pytest.approx(expected)


def test_uniform_target_does_not_repeat_an_item(evaluate):
    result = evaluate(build_permutation_log().dropna(), target="uniform")
    assert result.estimate("target", "mean_weight").value == pytest.approx(1)


def test_browsing_setting_selects_the_estimator_and_is_reported(evaluate, get_diagnostics):
    log, _ = EVALUATE_SAMPLES["Slates"]()
    results = [evaluate(log, browsing=browsing) for browsing in ("auto", "any", "top_down")]
    assert [result.tables["candidates"]["estimator"][0] for result in results] == ["snsips", "snsips", "snrips"]
    assert get_diagnostics(results[2])["decisions.browsing_assumed"]["estimator"] == "snrips"
    with pytest.raises(InputError, match="needs marginal probabilities"):
        evaluate(log, browsing="independent")


def test_intervals_cover_the_exact_values_of_sessions_of_unequal_length(evaluate):
    log, overrides = EVALUATE_SAMPLES["Sessions"]()
    result = evaluate(log, **overrides, gamma=0.9)
    for name, clickbait_rate in {"more_gossip": 0.75, "less_gossip": 0.25}.items():
        expected = (0.4 + 0.2 * clickbait_rate) * sum(
            (0.9 * (0.95 - 0.4 * clickbait_rate)) ** step for step in range(6)
        )
        _, low, high = result.estimate(name, "recommended")
        assert low < expected < high < low + 0.12
    by_row = evaluate(log, **overrides, columns={"episode": "none", "step": "none"})
    assert result.verdicts == {"less_gossip": "better", "more_gossip": "worse"}
    assert by_row.verdicts == {"more_gossip": "better", "less_gossip": "worse"}


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        (lambda log: log.assign(position=log["position"] * 0), {}, "'position' is repeated within one 'request_id'"),
        (lambda log: log.assign(item_id=log["item_id"] // 2), {}, "'item_id' is repeated"),
        (lambda log: log.assign(position=np.nan), {}, "marks no item as shown"),
        (lambda log: log.assign(reward=np.nan), {}, "'reward' is missing a value in 48 rows"),
        (lambda log: log.drop(columns="propensity"), {"temperature": 1}, "need to be of one form"),
        (lambda log: log.drop(columns="propensity").assign(logger_score=1), {}, "'logger_temperature'"),
        (
            lambda log: log.drop(columns="propensity").assign(logger_score=log["ranker"]),
            {"logger_temperature": 0},
            "could not have put this item here",
        ),
        (lambda log: log, {"estimate_propensities": True}, "is for one-step logs"),
    ],
)
def test_invalid_ranker_log_raises_with_its_cause(evaluate, change, overrides, message):
    with pytest.raises(InputError, match=message):
        evaluate(change(build_permutation_log()), target="ranker", **overrides)
