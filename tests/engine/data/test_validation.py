"""The row checks that all analyses share, on columns whose names say nothing."""

import numpy as np
import pandas as pd
import pytest

from slatelab.engine.data import ColumnSpec, open_log
from slatelab.engine.data.questions import QuestionError, QuestionList
from slatelab.engine.data.validation import check_duplicate_rows, check_sampled_rows, find_currency_conflict
from slatelab.scenarios.base import LogSettings

ROLES = [ColumnSpec(name, name, "") for name in ("action", "reward", "impression_id", "weight")]
START = np.datetime64("2026-03-02T00:00:00")


def list_questions(frame, check, *arguments, ignore=(), **columns):
    questions = QuestionList()
    with open_log(frame.reset_index(drop=True)) as log:
        log.assign_roles(ROLES, LogSettings(columns=columns, ignore=ignore), questions)
        check(log, questions, *arguments)
    try:
        questions.raise_questions()
    except QuestionError as error:
        return [question.format_message() for question in error.questions]
    return []


def ask_about_copies(frame, **options):
    return list_questions(frame, check_duplicate_rows, "impression_id", ["action"], **options)


def ask_about_sampling(frame, supports_weight=True, **options):
    return list_questions(frame, check_sampled_rows, "reward", (), supports_weight, **options)


def generate_events(rng, row_count=3000, click_rate=0.1):
    return pd.DataFrame({"action": rng.integers(5, size=row_count), "reward": 1 * (rng.random(row_count) < click_rate)})


def generate_times(rng, row_count, seconds=7 * 86_400):
    return START + np.sort(rng.integers(seconds, size=row_count))


WITNESSES = {
    "text id": lambda rng, count: {"a": [f"{number:x}" for number in rng.integers(2**40, size=count)]},
    "integer id": lambda rng, count: {"a": np.arange(count)},
    "seconds": lambda rng, count: {"a": generate_times(rng, count, 1000 * count)},
    "dense seconds and a user": lambda rng, count: {
        "a": generate_times(rng, count, count // 3),
        "b": rng.integers(500, size=count),
    },
    "epoch milliseconds": lambda rng, count: {"a": 1_772_000_000_000 + rng.integers(10**9, size=count)},
}


@pytest.mark.parametrize("witness", WITNESSES)
def test_copies_from_a_join_or_overlapping_exports_are_counted(witness):
    rng = np.random.default_rng(0)
    events = generate_events(rng).assign(**WITNESSES[witness](rng, 3000)).drop_duplicates()
    joined, overlapping = pd.concat([events, events.sample(200, random_state=0)]), pd.concat([events, events[:200]])
    for log in (joined.sort_index(), overlapping, overlapping.assign(row_number=np.arange(len(overlapping)))):
        (question,) = ask_about_copies(log)
        assert question.startswith("200 rows are exact copies of earlier rows, even in 'a'")
        assert question.endswith("--column impression_id=none")
    assert not ask_about_copies(events)
    assert not ask_about_copies(overlapping, impression_id="none")
    assert not ask_about_copies(overlapping, ignore=["a"])


@pytest.mark.parametrize("witness", ["integer id", "dense seconds and a user"])
def test_copies_outside_the_profile_of_a_long_log_are_found(witness):
    rng = np.random.default_rng(0)
    events = generate_events(rng, 300_000).assign(**WITNESSES[witness](rng, 300_000))
    if witness == "integer id":
        events["a"] *= 2  # Not a row number.
    assert not ask_about_copies(events)
    (question,) = ask_about_copies(pd.concat([events[:160_000], events[50_000:55_000], events[160_000:]]))
    assert question.startswith("At least")


def generate_separate_events(rng):
    """A random log whose equal rows are all separate events."""
    count = int(rng.choice([300, 3000]))
    log = generate_events(rng, count, rng.choice([0.002, 0.02, 0.3]))
    visits = np.sort(rng.integers(count * rng.choice([0.1, 1, 10]), size=count))
    users = rng.integers(count * rng.choice([0.1, 1, 30]), size=visits.max() + 1)[visits]
    starts = generate_times(rng, visits.max() + 1, rng.choice([3600, 10**6]))[visits]
    if rng.random() < 0.5:
        log["action"] = users % 5  # Sticky.
    if rng.random() < 0.7:
        log["a"] = users
    match rng.integers(5):
        case 0 | 1 as index:
            log["b"] = starts.astype(f"datetime64[{'Dm'[index]}]").astype("datetime64[s]")
        case 2:
            log["b"] = starts + rng.integers(5, size=count)  # Bursts.
        case 3 if log["reward"].mean() > 0.1:
            log["b"] = starts  # Logged once per visit.
    return log


@pytest.mark.parametrize("log_count", [60, pytest.param(3000, marks=pytest.mark.long)])
def test_rows_that_are_equal_by_chance_are_accepted(log_count):
    logs = (generate_separate_events(np.random.default_rng(seed)) for seed in range(log_count))
    assert [seed for seed, log in enumerate(logs) if ask_about_copies(log)] == []


def test_repeated_id_role_is_a_copy_even_if_a_joined_column_differs():
    log = pd.DataFrame({"impression_id": [1, 2, 2], "action": 1, "reward": 0, "order": ["x", "y", "z"]})
    assert "repeats an earlier row in 1 row" in ask_about_copies(log)[0]
    assert not ask_about_copies(log.assign(action=[1, 2, 3]))


@pytest.mark.parametrize(("other_values", "offers_weight"), [([10], True), ([1, 5, 20], True), ([0.1], False)])
def test_thinning_is_found_under_any_name(other_values, offers_weight):
    rng = np.random.default_rng(0)
    log = generate_events(rng)
    log["a"] = np.where(log["reward"], 1, rng.choice(other_values, len(log)))
    (question,) = ask_about_sampling(log)
    assert ("--column weight=a" in question, "--set ignore=a" in question) == (offers_weight, True)
    assert "weight=" not in ask_about_sampling(log, supports_weight=False)[0]
    assert not ask_about_sampling(log, ignore=["a"])
    assert not ask_about_sampling(log, weight="a")


def test_group_by_is_found_under_any_name():
    rng = np.random.default_rng(0)
    events = generate_events(rng, 20_000).assign(age=rng.integers(18, 30, 20_000))
    (counted,) = ask_about_sampling(events.value_counts().rename("a").reset_index())
    assert "'a' is a count" in counted and "--column weight=a" in counted
    events = events[rng.random(20_000) < events["age"] / 30 - 0.5]
    (summed,) = ask_about_sampling(
        events.groupby(["action", "age"])["reward"].agg(reward="sum", a="size").reset_index()
    )
    assert "'a' is a count" in summed and "weight=" not in summed


def test_ordinary_columns_are_not_taken_for_weights():
    rng = np.random.default_rng(0)
    log, index = generate_events(rng), np.arange(3000)
    spare = {
        "weight": (70 + 10 * log["reward"] + rng.normal(0, 5, 3000)).round(),  # In kilograms, and predictive.
        "impressions": 1 + index % 7,
        "dwell": 1 + log["reward"] * rng.integers(1, 40, 3000),
        "age": rng.integers(18, 70, 3000),
    }
    assert not ask_about_sampling(log.assign(session=1 + index // 6, step=1 + index % 6, **spare))
    for name, values in spare.items():
        assert not ask_about_sampling(log.assign(**{name: values}))
    assert ask_about_sampling(log.assign(impressions=rng.integers(1, 9, 3000) + 2 * log["reward"]))


@pytest.mark.parametrize(
    ("labels", "is_mixed"),
    [
        (["usd", "SEK"], True),
        (["€", "£"], True),
        (["USD", "$"], False),
        (["USA", "GBR"], False),
        (["TOP", "ALL"], False),
    ],
)
def test_currency_column_is_found_by_its_values(open_source, assign_roles, labels, is_mixed):
    log = open_source(a=labels, amount=[1, 2], amount_eur=[1, 2])
    assert bool(find_currency_conflict(log, "amount")) == is_mixed
    assert not find_currency_conflict(log, "amount", lambda rows: np.arange(rows.row_count) == 0)
    assert not find_currency_conflict(log, "amount_eur")
    assign_roles(log, [], ignore=["a"])
    assert not find_currency_conflict(log, "amount")
