"""The same log in the encodings that warehouses use gives the same answer, or a question."""

import shlex

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import sample, screen
from slatelab.engine.data.questions import QuestionError


@pytest.fixture(scope="module")
def log():
    return sample("evaluate", "Three rankers").drop(columns="dwell_seconds")


@pytest.mark.parametrize(
    "encode",
    [
        lambda user: [f"{123_456_789 + 7919 * each}.1700000000" for each in user],
        lambda user: 1_700_000_000 + 7919 * user,
        lambda user: np.random.default_rng(0).normal(size=200)[user],
    ],
    ids=["dotted", "like_unix_times", "an_attribute"],
)
def test_users_are_clusters_in_any_encoding(evaluate, null_logs, encode):
    log, _ = null_logs.generate_clustered_log(np.random.default_rng(0), "k")
    expected, actual = (evaluate(each) for each in (log, log.assign(k=encode(pd.factorize(log["k"])[0]))))
    assert actual.estimate("target", "uplift") == pytest.approx(expected.estimate("target", "uplift"))


@pytest.mark.parametrize("name", ["user_id", "k"])
def test_placeholder_among_users_counts_as_an_empty_cell(evaluate, null_logs, get_diagnostics, name):
    log, _ = null_logs.generate_clustered_log(np.random.default_rng(0), name)
    is_guest = log[name] < "k00040"
    empty, guests = (evaluate(log.assign(**{name: log[name].mask(is_guest, each)})) for each in (None, "guest"))
    assert guests.summary.equals(empty.summary) and guests.findings.log.cluster_column == name
    assert get_diagnostics(guests)["decisions.anonymous_rows"] == {"column": name, "label": "guest"}


@pytest.mark.parametrize(
    "encode",
    [
        lambda date: date.dt.day,
        lambda date: "v" + (date.dt.day // 5).astype(str),
        lambda date: date.mask(date.index == 5),
    ],
    ids=["day_numbers", "versions", "incomplete_dates"],
)
def test_stale_propensities_are_found_without_a_time(evaluate, null_logs, encode):
    log, _ = null_logs.generate_stale_propensity_log(np.random.default_rng(0))
    with pytest.raises(QuestionError, match="For some values of 'k'"):
        evaluate(log.assign(k=encode(log["date"])).drop(columns="date"))


@pytest.mark.parametrize(
    "encode",
    [
        lambda time: time.fillna(pd.Timestamp("1970-01-01")),
        lambda time: time.astype(str).fillna("9999-12-31 00:00:00"),
        lambda time: ((time - pd.Timestamp("1970-01-01")).dt.total_seconds()).fillna(0),
    ],
    ids=["epoch", "far_future", "unix_zero"],
)
def test_reward_time_is_found_behind_a_placeholder(evaluate, null_logs, encode):
    log, _ = null_logs.generate_delayed_reward_log(np.random.default_rng(0), "k")
    expected, actual = (evaluate(each, reward_window=2) for each in (log, log.assign(k=encode(log["k"]))))
    assert actual.summary.equals(expected.summary) and actual.details == ["Only rewards within 2 days count."]


@pytest.mark.parametrize(
    "encode",
    [
        lambda log: np.where(log["hides"], "hidden", None),
        lambda log: log["time"].where(log["hides"] == 1),
        lambda log: (log["hides"] * (2e7 + 1e4 * (log.index % 5000))).replace(0, np.nan),
    ],
    ids=["word", "time", "micros"],
)
def test_guardrail_survives_its_encoding(evaluate, log, encode):
    assert evaluate(log.assign(hides=encode(log)), target="most_clicked").verdicts == {"target": "breach"}
    assert "'k'" in evaluate(log.assign(k=encode(log)).drop(columns="hides"), target="most_clicked").headline


def test_attribute_named_weight_is_asked_about(evaluate, log):
    with pytest.raises(QuestionError, match="how many events each row stands for"):
        evaluate(log.assign(weight=np.where(log["user_type"] == "regular", 3, 1)), target="personalised")


def test_join_that_multiplies_clicked_rows_is_found_under_any_name(evaluate, log):
    rows = log.assign(k=[f"e{index}" for index in log.index], order="first")
    with pytest.raises(QuestionError, match="'k' repeats an earlier row in 200 rows"):
        evaluate(pd.concat([rows, rows.query("click == 1").head(200).assign(order="second")]), target="personalised")


def test_reward_under_an_unknown_name_states_its_direction(evaluate, log):
    settings = {"target": "personalised", "columns": {"reward": "k"}}
    renamed = log.rename(columns={"click": "k"})
    assert evaluate(renamed, **settings).headline.endswith(", if more 'k' is better.")
    assert "if more" not in evaluate(renamed, **settings, higher_is_better="k").headline


def test_timed_sessions_that_the_log_cannot_judge_are_judged_by_row(evaluate, log):
    sessions = log.drop(columns="user_id").assign(session_id=log.index // 6)
    sessions["time"] += pd.to_timedelta(log.index % 6, "s")
    expected = evaluate(sessions, target="personalised", columns={"episode": "none", "unit": "session_id"})
    actual = evaluate(sessions, target="personalised")
    assert actual.summary.equals(expected.summary) and "row by row" in actual.details[0]
    assert screen(sessions, target="personalised", candidates=0, workers=0).verdicts == {"personalised": "better"}


def test_answers_to_several_questions_can_be_typed_together(call_command, log, tmp_path):
    weights = np.where(log["click"] == 1, 1, 5)
    log.head(3000).assign(**{"a, b": weights[:3000], "c": 2 * weights[:3000]}).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(QuestionError) as error:
        screen(tmp_path / "log.csv", workers=0)
    options = [word for each in error.value.questions for word in shlex.split(each.answers[-1].format_options())]
    assert len(options) == 4
    assert call_command("evaluate", str(tmp_path / "log.csv"), "--target", "more_sport", *options).returncode == 0
