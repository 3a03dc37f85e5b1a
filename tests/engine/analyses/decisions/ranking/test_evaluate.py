"""`evaluate` on rankers' logs, against the exact answers of generators that share no code with it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, factorial

from slatelab.scenarios import InputError

CANDIDATES = ("better", "similar", "worse")
TARGETS = [f"score_{name}" for name in CANDIDATES]


def assert_covers_truth(result, truth):
    """Within three standard errors. The long test checks the 95% intervals over many logs."""
    for name in CANDIDATES:
        uplift = result.estimate(f"score_{name}", "uplift")
        assert uplift.value == pytest.approx(truth[name] - truth["logger"], abs=1.53 * uplift.margin), name
    assert "unjudged" not in result.verdicts.values()


def list_failures(result):
    return [failure.code for failure in next(iter(result.findings.candidates.values())).overlap_failures]


@pytest.mark.parametrize("kind", ["rerank", "personalized", "cascade", "retrieval"])
def test_each_kind_of_log_finds_its_click_model_and_the_better_ranker(evaluate, ranking_logs, kind):
    log, truth = ranking_logs.generate_ranking_log(replace(ranking_logs.CONFIGS[kind], request_count=12_000))
    result = evaluate(log, target=TARGETS)
    assert_covers_truth(result, truth)
    assert [name for name, verdict in result.verdicts.items() if verdict == "better"] == ["score_better"]
    assert result.findings.click_model.name == ("cascade" if kind == "cascade" else "pbm")
    assert ("repeats" in result.findings.click_model.sources) == (kind != "personalized")
    assert (result.estimate("score_better", "unobserved_share").value > 0.05) == (kind == "retrieval")
    if kind != "cascade":
        bias = result.tables["position_bias"].iloc[-1]
        assert bias["relative_click_rate"] < bias["low"] < 8**-0.8 < bias["high"]


@pytest.mark.parametrize("options", [{}, {"users": "cascade"}, {"lists_unshown": True}])
def test_interval_holds_on_image_retrieval(evaluate, ranking_cases, options):
    log, truth = ranking_cases.generate_digit_log(10_000, 1, **options)
    assert_covers_truth(evaluate(log, target=TARGETS), truth)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["rerank", "personalized", "cascade", "retrieval"])
def test_coverage_and_power_over_many_logs(evaluate, ranking_logs, kind):
    is_covered, verdicts = [], []
    for seed in range(200):
        log, truth = ranking_logs.generate_ranking_log(ranking_logs.CONFIGS[kind], seed)
        result = evaluate(log, target=TARGETS)
        uplift = result.estimate("score_better", "uplift")
        is_covered.append(uplift.low < truth["better"] - truth["logger"] < uplift.high)
        verdicts.append([result.verdicts[name] == "better" for name in TARGETS])
    assert np.mean(is_covered) >= 0.9
    assert np.mean(verdicts, axis=0)[0] >= 0.8 and np.mean(verdicts, axis=0)[1:].sum() <= 0.05


def test_repeats_identify_position_bias_unless_the_ranker_is_personalized(evaluate, ranking_logs, get_diagnostics):
    def evaluate_without_score(kind):
        log, truth = ranking_logs.generate_ranking_log(replace(ranking_logs.CONFIGS[kind], request_count=6000))
        return evaluate(log.drop(columns="logger_score"), target=TARGETS), truth

    result, truth = evaluate_without_score("rerank")
    assert_covers_truth(result, truth)
    assert "rankings.repeats_assumed" in get_diagnostics(result)
    result, _ = evaluate_without_score("personalized")
    assert set(result.verdicts.values()) == {"unjudged"} and "personalized" in " ".join(result.warnings)
    assert result.tables["position_bias"]["examination"].isna().all()
    assert get_diagnostics(result)["advise.plan"]["method"] in ("adjacent_swaps", "epsilon_greedy")


def test_propensities_of_rare_shuffles_give_way_to_a_click_model(evaluate, ranking_cases, get_diagnostics):
    log, truth = ranking_cases.generate_synthetic_log(12_000, 0, method="epsilon_greedy", level=0.1)
    log = log.sort_values(["request_id", "position"])
    is_sorted, remaining = log["position"] == log.index % 8 + 1, 9 - log["position"]
    was_sorted = (~is_sorted).groupby(log["request_id"]).cumsum() == ~is_sorted
    by_shuffle = 0.1 * factorial(remaining) / factorial(8)
    log["propensity"] = (by_shuffle / remaining + 0.9 * (was_sorted & is_sorted)) / (by_shuffle + 0.9 * was_sorted)
    log = log.drop(columns=["randomized", "logger_score"])
    result = evaluate(log, target=TARGETS)
    assert_covers_truth(result, truth)
    assert result.findings.click_model.sources == ["shuffles"] and "rankings.fallback" in get_diagnostics(result)
    assert result.scenario.browsing == "auto"
    assert evaluate(log, target="score_better", browsing="top_down").verdicts == {"target": "unjudged"}


def test_shuffles_of_all_items_leave_nothing_unobserved(evaluate, ranking_cases):
    log, truth = ranking_cases.generate_synthetic_log(6000, 0, lists_unshown=True, method="epsilon_greedy", level=0.2)
    result = evaluate(log.drop(columns="randomized"), target=TARGETS)
    assert_covers_truth(result, truth)
    assert result.estimate("score_better", "unobserved_share").value == 0


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda log: log["logger_score"].round(), "unbalanced"),
        (lambda log: log["score_similar"], "unsorted"),
        (lambda log: -log["position"], "absent"),
    ],
    ids=["rounded", "another score", "ranks"],
)
def test_score_without_true_near_ties_is_not_trusted(evaluate, sorted_log, change, status):
    result = evaluate(sorted_log.assign(logger_score=change).head(16_000), target="score_better")
    assert result.findings.click_model.checks["near_ties"].status == status
    assert list_failures(result) == ["rankings.unidentified"]


def test_result_is_independent_of_how_scores_and_positions_are_written(evaluate, sorted_log):
    expected = evaluate(sorted_log, target="score_better").estimate("target", "uplift")
    rewritten = sorted_log.assign(
        position=10 * sorted_log["position"] - 10, model=expit(sorted_log["score_better"] - 3)
    )
    for log in (
        rewritten.assign(logger_score=-sorted_log["logger_score"]),
        rewritten.assign(today=expit(sorted_log["logger_score"] - 3)).drop(columns="logger_score"),
    ):
        assert evaluate(log, target="model").estimate("target", "uplift") == pytest.approx(
            expected, abs=expected.margin / 20
        )


def test_logging_policy_as_a_candidate_changes_nothing(evaluate, sorted_log):
    result = evaluate(sorted_log, target="logger_score")
    assert result.estimate("target", "uplift") == pytest.approx((0, 0, 0), abs=1e-9)
    assert "moves" not in result.tables


def test_moves_and_break_even_follow_a_promoted_item(evaluate, ranking_cases):
    log = ranking_cases.generate_synthetic_log(4000, 0, lists_unshown=True)[0]
    log["item_id"] = [f"item {code}" for code in log["item_id"] % 20]
    log["score_promo"] = log["score_better"] + 2 * (log["item_id"] == "item 7") - 2 * (log["item_id"] == "item 3")
    result = evaluate(log, target=["score_promo", "score_better"])
    moves = result.tables["moves"].query("subject == 'score_promo'")
    assert moves["item"].iloc[[0, -1]].tolist() == ["item 7", "item 3"]
    assert moves["position"].iloc[0] < moves["logger_position"].iloc[0]
    value, uplift, share, break_even = (
        result.estimate("score_better", name).value
        for name in ("recommended", "uplift", "unobserved_share", "unobserved_break_even")
    )
    assert break_even * share * value == pytest.approx(uplift)


def test_guardrails_segments_and_features_are_told_apart(evaluate, sorted_log):
    rng, log = np.random.default_rng(0), sorted_log.copy()
    promotion = (log["score_better"] - log["logger_score"]).rank(pct=True) ** 4
    log["hides"] = 1 * (rng.random(len(log)) < 0.5 * promotion * log["position"] ** -0.8)
    log["is_new"], log["price"] = 1 * (rng.random(len(log)) < 0.2), rng.gamma(2, 5, len(log))
    result = evaluate(
        log.assign(device=np.where(log["request_id"] % 4, "phone", "tv")), target="score_better", segment="device"
    )
    assert result.verdicts == {"target": "breach"} and result.tables["guardrails"]["guardrail"].tolist() == ["hides"]
    segments = result.tables["segments"]
    assert segments["count"].tolist() == [3000, 1000]
    assert np.average(segments["uplift"], weights=segments["count"]) == pytest.approx(
        result.estimate("target", "uplift").value
    )


def test_sampled_requests_need_their_weights(evaluate, sorted_log):
    has_click = sorted_log.groupby("request_id")["click"].transform("max") > 0
    assert list_failures(evaluate(sorted_log[has_click], target="score_better")) == ["rankings.only_clicked"]
    sampled = sorted_log.assign(sample_weight=np.where(has_click, 1, 4))[
        has_click | (sorted_log["request_id"] % 4 == 0)
    ]
    actual, expected = (
        evaluate(log, target="score_better").estimate("target", "uplift") for log in (sampled, sorted_log)
    )
    assert actual.value == pytest.approx(expected.value, abs=expected.margin / 4)


def test_amounts_follow_clicks_or_are_not_trusted(evaluate, sorted_log):
    def evaluate_reward(reward):
        return evaluate(sorted_log.drop(columns="click").assign(reward=reward), target="score_better")

    clicks, amounts = evaluate_reward(sorted_log["click"]), evaluate_reward(30 * sorted_log["click"])
    assert amounts.estimate("target", "uplift") == pytest.approx(30 * np.array(clicks.estimate("target", "uplift")))
    assert list_failures(evaluate_reward(sorted_log["click"] / sorted_log["position"])) == ["rankings.reward_misfit"]


@pytest.mark.parametrize("request_count", [1, 3, 40])
def test_tiny_log_is_not_trusted(evaluate, sorted_log, request_count):
    result = evaluate(sorted_log.head(8 * request_count), target="score_better")
    assert list_failures(result) == ["rankings.few_clicks"] and np.isfinite(result.estimate("target", "uplift")).all()


def test_stated_click_model_is_used_and_a_worse_fit_is_named(evaluate, sorted_log, get_diagnostics):
    result = evaluate(sorted_log, target="score_better", click_model="cascade")
    assert result.findings.click_model.name == "cascade" and "rankings.worse_model" in get_diagnostics(result)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda log: pd.concat([log, log.head(2)]), {}, "'position' is repeated within one 'request_id' in 2 rows"),
        (lambda log: log.assign(item_id=log["item_id"] // 4), {}, "'item_id' is repeated within one 'request_id'"),
        (
            lambda log: log.assign(logger_score=log["logger_score"].mask(log.index == 5)),
            {},
            "'logger_score' is missing",
        ),
        (lambda log: log, {"target": []}, "Evaluate 'score_better', 'score_similar' and 'score_worse'"),
        (lambda log: log.assign(request_id=0, position=log.index + 1, item_id=log.index), {}, "the limit is 10,000"),
    ],
)
def test_invalid_log_names_its_fault(evaluate, sorted_log, change, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(change(sorted_log), **{"target": "score_better"} | settings)


def test_log_of_several_blocks_agrees_with_one_block(evaluate, ranking_cases, monkeypatch):
    log = ranking_cases.generate_synthetic_log(12_000, 0)[0]
    expected = evaluate(log, target="score_better").estimate("target", "uplift")
    monkeypatch.setattr("slatelab.engine.analyses.decisions.ranking.sample._MAX_SLOTS", 20_000)
    monkeypatch.setattr("slatelab.engine.data.partitions._MIN_PARTITION_ROWS", 12_000)
    assert evaluate(log, target="score_better").estimate("target", "uplift") == pytest.approx(
        expected, abs=expected.margin / 3
    )
