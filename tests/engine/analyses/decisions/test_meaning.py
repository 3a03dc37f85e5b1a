"""What the values of a decision log are taken to mean, under names that say nothing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import sample, screen
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.data import open_log
from slatelab.engine.data.questions import QuestionError

CASES = Path(__file__).parents[3] / "data" / "log-cases"
RANKERS = ["RANKER_V2_CHOICE", "RANKER_V4_PROB"]


@pytest.fixture(scope="module")
def log():
    return sample("evaluate", "Three rankers")


def collect_questions(analyze, log, **settings):
    with pytest.raises(QuestionError) as error:
        analyze(log, **settings)
    return error.value


def apply_answer(answer, **settings):
    return settings | answer.settings | {"columns": settings.get("columns", {}) | answer.columns}


def test_accounts_are_clusters(evaluate):
    result = evaluate(CASES / "account_id.csv.gz", target="ranker_b_choice")
    assert result.findings.log.cluster_column == "account_id" and "'account_id'" in result.warnings[0]
    assert result.estimate("target", "uplift")[1:] == pytest.approx((-0.003, 0.042), abs=0.001)


def test_rows_that_a_join_copied_are_rejected(evaluate):
    assert "866 rows are exact copies" in str(
        collect_questions(evaluate, CASES / "join_copies_event_id.csv.gz", target=RANKERS)
    )


def test_count_that_is_constant_per_item_is_no_outcome():
    result = screen(CASES / "like_count.csv.gz", target=RANKERS, candidates=4, workers=0)
    assert result.verdicts["RANKER_V2_CHOICE"] == "better" and not result.findings.log.guardrails


def test_slates_are_found_from_a_key_that_never_repeats_a_slot(evaluate):
    path = CASES / "slates.csv.gz"
    inferred, stated = (
        evaluate(path, target="ranker_b_choice", columns=each) for each in ({}, {"slate_id": "page_view_id"})
    )
    assert inferred.findings.log.kind == "slate" and inferred.summary.equals(stated.summary)


def test_key_with_a_counter_is_asked_about(evaluate):
    settings = {"target": "uniform", "columns": {"action": "actions", "reward": "rewards"}}
    (question,) = collect_questions(evaluate, CASES / "rllib_flat.csv", **settings).questions
    assert "'eps_id'" in question.text and "'t'" in question.text
    _, sessions, rows = (
        evaluate(CASES / "rllib_flat.csv", **apply_answer(each, **settings)) for each in question.answers
    )
    assert sessions.estimate("target", "pdis").value == pytest.approx(1.075195, abs=1e-6)
    assert rows.estimate("target", "recommended").value == pytest.approx(0.360, abs=3e-3)


def test_sentinel_is_asked_about_and_each_answer_equals_the_edited_log(evaluate):
    log = pd.read_csv(CASES / "sentinel_click.csv.gz")
    (question,) = collect_questions(evaluate, log, target=RANKERS[0]).questions
    assert "-1 in 300 rows" in question.text
    edited = [log[log["clicked"] >= 0], log.replace({"clicked": {-1: 0}}), log]
    for answer, expected in zip(question.answers, edited, strict=True):
        matches = expected[expected["item_id"] == expected[RANKERS[0]]]
        actual = evaluate(log, **apply_answer(answer, target=RANKERS[0])).estimate("target", "snips").value
        assert actual == pytest.approx(np.average(matches["clicked"], weights=1 / matches["propensity"]))


@pytest.mark.parametrize(
    ("rewards", "is_asked"),
    [
        ((-1, 0), False),
        ((-1, 1), False),
        ((0, 1, 2, 7), False),
        ((0, 1, -2), True),
        ((0, 1, 255), True),
        ((0.5, 7, 999), True),
    ],
)
def test_only_an_isolated_code_is_a_sentinel(evaluate, generate_log, rewards, is_asked):
    log = generate_log(300).assign(reward=np.resize(rewards, 300))
    if is_asked:
        assert f"holds {rewards[-1]} in" in str(collect_questions(evaluate, log, target="uniform"))
    else:
        assert evaluate(log, target="uniform").estimate("target", "logger").value == pytest.approx(np.mean(rewards))


def test_predicted_click_rate_is_not_trusted_as_a_probability(evaluate, generate_log):
    log = generate_log(8000)
    calibrated = log.assign(v7=np.where(log["best_prob"] == 1, 0.6, 0.2))
    for source, target in ((CASES / "pctr_candidate.csv.gz", "new_model_pctr"), (calibrated, "v7")):
        failure = evaluate(source, target=target).findings.candidates["target"].overlap_failures[0]
        assert (failure.code, failure.parameters) == ("decisions.predicted_target", {"column": target})
    stated = evaluate(CASES / "pctr_candidate.csv.gz", columns={"target_propensity": "new_model_pctr"})
    assert stated.estimate("target", "trusted").value


def test_warehouse_export_gets_one_message(evaluate):
    error = collect_questions(evaluate, CASES / "warehouse_export.csv.gz", target="personalised")
    assert all(f"'{name}'" in str(error) for name in ("converted", "variant", "visitor_id", "ds"))
    settings = {"target": "personalised"}
    for question in error.questions:
        settings = apply_answer(question.answers[0], **settings)
    assert evaluate(CASES / "warehouse_export.csv.gz", **settings).verdicts == {"target": "better"}


def test_every_invalid_column_and_open_question_is_in_one_message(evaluate, log):
    broken = log.head(3000).rename(columns={"click": "cost"}).astype({"time": str, "cost": object})
    broken.loc[3, "propensity"], broken.loc[4, "cost"], broken.loc[5, "time"] = 1.5, "many", "soon"
    broken.loc[6, "more_sport"], broken.loc[7, "action"] = -0.1, None
    error = collect_questions(evaluate, broken, target="more_sport", columns={"reward": "cost"})
    named = [question.text.split("'")[1] for question in error.questions]
    assert sorted(named) == ["action", "cost", "cost", "more_sport", "propensity", "time"]


def test_roles_are_proposed_for_warehouse_names():
    names = {"user_id": "ACCOUNT_HASH", "event_ts": "EVENT_TSTAMP", "propensity": "EXPLORE_PROB", "clicked": "DID_TAP"}
    frame = pd.read_csv(CASES / "like_count.csv.gz").rename(columns=names | {"item_id": "SHELF"})
    analysis = get_analysis("evaluate")
    with open_log(frame[frame.columns[::-1]]) as log:
        proposals = analysis.propose_roles(log, analysis.settings())
    assert sorted(proposals.pop("target").columns) == RANKERS
    expected = dict(zip(("unit", "time", "propensity", "reward"), names.values(), strict=True)) | {"action": "SHELF"}
    assert {role: proposal.columns[0] for role, proposal in proposals.items()} == expected


def test_uniform_policy_follows_each_rows_action_count(evaluate):
    result = evaluate(CASES / "variable_action_set.csv", target="uniform", columns={"action_count": "num_actions"})
    assert result.estimate("target", "snips").value == pytest.approx(0.396445, abs=1e-6)


def test_named_slots_are_read_in_row_order(evaluate):
    assert evaluate(CASES / "named_slots.csv").estimate("target", "sips").value == pytest.approx(0.464327, abs=1e-6)


@pytest.mark.parametrize("analysis", ["evaluate", "screen"])
def test_export_with_twenty_spare_columns_runs_unasked(evaluate, log, analysis):
    rng, user, row_count = np.random.default_rng(0), log["user_id"], len(log)
    item = pd.factorize(log["action"])[0]
    spare = {
        "event_uuid": [f"e{number:012x}" for number in rng.integers(2**48, size=row_count)],
        "row_number": np.arange(row_count),
        "loaded_at": log["time"] + pd.Timedelta(hours=3),
        "signup_date": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(900, size=6000)[user], "D"),
        "country": rng.choice(["US", "DE", "FR", "BR", "JP"], 6000)[user],
        "region": rng.integers(16, size=6000)[user],
        "city": rng.zipf(1.3, 6000)[user].astype(str),
        "age": rng.integers(18, 80, 6000)[user],
        "is_premium": rng.integers(2, size=6000)[user],
        "lifetime_revenue": rng.lognormal(3, 1, 6000)[user],
        "visit_number": log.groupby("user_id").cumcount() + 1,
        "hour": log["time"].dt.hour,
        "app_version": rng.choice(["5.1", "5.2.1", "6.0"], row_count),
        "bucket": rng.integers(1000, size=row_count),
        "screen_width": rng.choice([360, 390, 1440], row_count),
        "load_ms": rng.gamma(4, 30, row_count).round(),
        "referrer": rng.choice(["search", "direct", None], row_count),
        "item_price": np.array([3.5, 9, 12, 20, 5])[item],
        "publisher": np.array(list("vwxyz"))[item],
        "environment": "production",
    }
    analyze = evaluate if analysis == "evaluate" else lambda log, **rest: screen(log, candidates=0, workers=0, **rest)
    expected, actual = (analyze(each, target="most_clicked,personalised") for each in (log, log.assign(**spare)))
    assert actual.verdicts == expected.verdicts and actual.findings.log.cluster_column == "user_id"
    assert "?" not in actual.headline


@pytest.mark.parametrize("name", ["ad_hides", "watch_later_removed"])
def test_outcome_of_unknown_direction_is_named_in_the_headline(evaluate, log, name):
    renamed = log.drop(columns="dwell_seconds").rename(columns={"hides": name})
    result = evaluate(renamed, target="most_clicked,personalised")
    assert f"raises '{name}': is that acceptable?" in result.headline
    assert result.tables["guardrails"]["verdict"].tolist()[0] == "moved"
    for setting, winner in (("lower_is_better", "personalised"), ("higher_is_better", "most_clicked")):
        settled = evaluate(renamed, target="most_clicked,personalised", **{setting: name})
        assert next(iter(settled.verdicts)) == winner and "?" not in settled.headline


def test_empty_cells_do_not_remove_a_guardrail(evaluate, log):
    sparse = log.assign(hides=log["hides"].replace(0, np.nan))
    expected, actual = (evaluate(each, target="most_clicked") for each in (log, sparse))
    assert actual.summary.equals(expected.summary) and "hides" in actual.findings.candidates["target"].breached


def test_minimized_reward_reverses_the_verdicts(evaluate, log):
    costs = (
        log.drop(columns=["dwell_seconds", "hides"]).assign(click=1 - log["click"]).rename(columns={"click": "cost"})
    )
    settings = {"target": "more_sport,personalised,most_clicked", "columns": {"reward": "cost"}}
    less, more = (
        evaluate(costs, **apply_answer(each, **settings))
        for each in collect_questions(evaluate, costs, **settings).questions[0].answers
    )
    assert list(less.verdicts.items())[:2] == [("most_clicked", "better"), ("personalised", "better")]
    assert more.verdicts["most_clicked"] == "worse" and less.headline.startswith("Take “most_clicked” to a live")
    screened = screen(costs, columns={"reward": "cost"}, lower_is_better="cost", candidates=4, workers=0)
    leader = screened.findings.leader
    assert screened.verdicts[leader] == "better" and screened.estimate(leader, "bound").value < 0


def test_thinned_rows_with_weights_give_the_estimates_of_the_whole_log(evaluate, log):
    is_kept = (log["click"] == 1) | (np.random.default_rng(0).random(len(log)) < 0.2)
    thinned = log.assign(k=np.where(log["click"] == 1, 1, 5))[is_kept]
    answer = collect_questions(evaluate, thinned, target="personalised").questions[0].answers[0]
    expected = evaluate(log, target="personalised")
    for result in (
        evaluate(thinned, **apply_answer(answer, target="personalised")),
        evaluate(thinned.rename(columns={"k": "weight"}), target="personalised"),
    ):
        assert result.verdicts == expected.verdicts
        for metric in ("recommended", "logger", "dr"):
            assert result.estimate("target", metric).value == pytest.approx(
                expected.estimate("target", metric).value, abs=0.012
            )
    screened = screen(thinned, columns={"weight": "k"}, candidates=2, workers=0)
    assert screened.estimate("logger", "value").value == pytest.approx(log["click"].mean(), abs=0.01)


def test_session_id_with_a_time_is_a_session_log(evaluate):
    log = sample("evaluate", "Sessions")
    timed = log.assign(step=pd.Timestamp("2026-03-01") + pd.to_timedelta(100 * log["episode"] + 20 * log["step"], "s"))
    timed = timed.rename(columns={"step": "when"}).sample(frac=1, random_state=0)
    expected, actual = (evaluate(each, target="more_gossip,less_gossip") for each in (log, timed))
    assert actual.estimate("less_gossip", "uplift") == pytest.approx(expected.estimate("less_gossip", "uplift"))
    for name in ("k", "user_id"):
        assert f"'{name}'" in str(
            collect_questions(evaluate, timed.rename(columns={"episode": name}), target="more_gossip")
        )


def test_users_who_keep_one_random_action_are_clusters_and_not_sessions(evaluate):
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(1000), 8)
    action = rng.integers(2, size=1000)[user]
    log = pd.DataFrame({"session_id": user, "action": action, "propensity": 0.5, "target_action": 1})
    log["click"] = rng.random(len(log)) < 0.2 + 0.2 * action
    log["time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(len(log)) * 30, "s")
    result = evaluate(log)
    assert (result.findings.log.kind, result.verdicts) == ("one_step", {"target": "better"})


def test_column_with_few_values_is_asked_about_only_if_it_decides(evaluate, null_logs):
    outcomes = []
    for seed in range(6):
        log, _ = null_logs.generate_clustered_log(np.random.default_rng(seed), "k", user_count=16)
        try:
            outcomes.append(evaluate(log).verdicts["target"])
        except QuestionError as error:
            outcomes.append(error.questions[0].answers[0].columns["unit"])
    assert "k" in outcomes and "better" not in outcomes and set(outcomes) != {"k"}


def test_propensities_are_tested_within_actions(evaluate):
    """The weights of the uniform policy are all 1, whatever the logging policy did."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"action": rng.choice(list("abcd"), 4000, p=[0.4, 0.1, 0.25, 0.25]), "propensity": 0.25})
    result = evaluate(log.assign(click=rng.integers(2, size=4000)), target="uniform")
    (failure,) = result.findings.candidates["target"].overlap_failures
    assert failure.parameters == {"action": "a", "ratio": pytest.approx(1.6, abs=0.08)}


def test_actions_that_come_and_go_are_not_taken_for_wrong_propensities(evaluate):
    rng = np.random.default_rng(0)
    day = rng.integers(14, size=20_000)
    count = 2 + day // 3
    log = pd.DataFrame(
        {"action": day // 4 + rng.integers(count), "propensity": 1 / count, "target_action": 1 + day // 4}
    )
    log = log.assign(date=np.datetime64("2026-03-01") + day, click=rng.random(len(day)) < 0.2)
    assert evaluate(log).estimate("target", "trusted").value


def test_reward_window_equals_filtering_the_rows(evaluate, null_logs):
    log, _ = null_logs.generate_delayed_reward_log(np.random.default_rng(0), "k")
    assert "'k'" in str(collect_questions(evaluate, log))
    window, end = pd.Timedelta(days=2), max(log["k"].max(), log["timestamp"].max())
    closed = log[log["timestamp"] <= end - window].query("action == 'fast'")
    expected = (closed["k"] - closed["timestamp"] <= window).mean()
    assert evaluate(log, reward_window=2).estimate("target", "snips").value == pytest.approx(expected)


def test_window_is_inferred_where_the_log_shows_nearly_all_rewards_arriving(evaluate, get_diagnostics):
    rng = np.random.default_rng(0)
    action, day = rng.choice(["fast", "slow"], 200_000), rng.uniform(0, 14, 200_000)
    arrival = day + rng.exponential(np.where(action == "fast", 0.05, 1))
    is_seen = (rng.random(len(day)) < 0.3) & (arrival < 14)
    time, arrival = (pd.Series(pd.Timestamp("2026-03-01") + pd.to_timedelta(each, "D")) for each in (day, arrival))
    log = pd.DataFrame({"a": time, "b": arrival.where(is_seen), "action": action, "reward": is_seen})
    log = log.assign(propensity=0.5, target_action="fast")
    result = evaluate(log)
    assert get_diagnostics(result)["decisions.reward_window"]["days"] == pytest.approx(np.log(50), rel=0.1)
    assert result.verdicts["target"] != "better" == evaluate(log, columns={"reward_time": "none"}).verdicts["target"]
