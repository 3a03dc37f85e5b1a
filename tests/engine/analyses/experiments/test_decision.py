"""What `experiment` decides, what it refuses to trust, and what it asks."""

import math

import numpy as np
import pandas as pd
import pytest
from ab_tests import DAY, START, generate_events, generate_users

from slatelab.dashboard.charts.view import build_vega_lite_spec, get_view, list_ready_sections
from slatelab.engine import experiment
from slatelab.engine.data.questions import QuestionError
from slatelab.engine.stats.sequential import compute_sequential_critical_value
from slatelab.scenarios import InputError


def read_out(log, **settings):
    """The Result, after checking that its page can be drawn and that its headline is short."""
    result = experiment(log, **settings)
    assert len(result.headline.split()) <= 32
    assert get_view("experiment").build_tiles(result)
    for section in list_ready_sections(result):
        assert all(card.chart is None or build_vega_lite_spec(card.chart) for card in section.build_cards(result))
    return result


@pytest.mark.parametrize(
    ("uplifts", "user_count", "start"),
    [
        ([0.3], 20_000, "Ship “b”: it raises reward rate by"),
        ([0.0, 0.4, 0.2], 40_000, "Ship “c”"),
        ([-0.3], 20_000, "Do not ship “b”: it lowers reward rate"),
        ([0.0], 400_000, "Do not ship “b”: it changes"),
        ([0.05], 4000, "Keep running for about"),
        ([0.3], 40, "Keep running: it is too early"),
    ],
)
def test_decision_follows_the_true_effect(uplifts, user_count, start):
    assert read_out(generate_users(1, user_count, uplifts, day_count=7)).headline.startswith(start)


def test_lower_is_better_reverses_the_decision():
    log = generate_users(1, 20_000, [-0.3], day_count=7).rename(columns={"reward": "churn"})
    with pytest.raises(QuestionError, match="Which way is better"):
        experiment(log, columns={"reward": "churn"})
    result = read_out(log, columns={"reward": "churn"}, lower_is_better="churn")
    assert result.headline.startswith("Ship “b”: it lowers churn rate")


def test_breached_guardrail_blocks_the_arm_with_the_largest_gain():
    log = generate_users(2, 30_000, [0.5, 0.25], day_count=7)
    log["refunds"] = np.random.default_rng(0).binomial(1, np.where(log["arm"] == "b", 0.06, 0.02))
    result = read_out(log)
    assert (result.findings.arm, result.verdicts) == ("c", {"b": "breach", "c": "better"})
    assert experiment(log, guardrails=[]).findings.arm == "b"
    crashes = log.rename(columns={"refunds": "crashes"})
    assert experiment(crashes, guardrails="crashes").headline.startswith("Ship “b”, if more crashes is good")
    assert experiment(crashes, lower_is_better="crashes").findings.arm == "c"


def test_higher_rate_that_lowers_the_total_per_user_is_not_shipped():
    result = read_out(generate_events(3, 8000, uplift=0.25, activity=-0.6, day_count=3))
    assert result.estimate("b", "uplift").low > 0
    assert result.findings.decision == "do_not_ship" and "total click per user by −" in result.headline


def test_days_left_settle_a_test_whose_estimate_is_the_truth():
    def repeat_first_day(day_count):
        # Each day is a copy of the first with new users, so the estimate stays where it is.
        day = generate_users(4, 1000, [0.03], day_count=1, kind="normal")
        days = [day.assign(date=START + each * DAY, user_id=day["user_id"] + 1000 * each) for each in range(day_count)]
        return pd.concat(days).drop(columns="before")

    result = experiment(repeat_first_day(2))
    day_count = math.ceil(2 * result.findings.growth)
    assert result.findings.decision == "keep_running" and f"about {day_count - 2} more" in result.headline
    # At 80% power, the estimate lies 0.84 standard errors beyond the boundary.
    for days, has_power in ((day_count - 2, False), (day_count, True)):
        uplift, boundary = (
            experiment(repeat_first_day(days)).estimate("b", "uplift"),
            compute_sequential_critical_value(days, 0.05),
        )
        assert (uplift.value / uplift.margin * boundary >= boundary + 0.84) == has_power


def test_log_without_dates_asks_for_users_and_reads_day_numbers_as_days():
    log = generate_users(5, uplifts=[0.05], day_count=7)
    assert "more users" in read_out(log.drop(columns="date")).headline
    numbered = log.assign(date=(log["date"] - START).dt.days + 1).rename(columns={"date": "day"})
    assert read_out(numbered).estimate("b", "uplift") == experiment(log).estimate("b", "uplift")


@pytest.mark.parametrize("reward", [0, 0.1])
def test_constant_reward_gives_no_verdict(reward):
    result = read_out(generate_events(6, 300, day_count=3).assign(click=reward), ignore="before")
    assert result.verdicts == {"b": "unjudged"} and "does not vary" in result.headline


def test_lost_users_make_a_winner_untrusted():
    log = generate_users(7, 40_000, [0.3], day_count=7)
    result = read_out(log.drop(log.index[(log["arm"] == "b") & (log["reward"] == 0)][:850]))
    assert result.headline.startswith("Do not trust this test: a sample ratio mismatch leaves “b”")
    assert result.estimate("b", "trusted").value == 0 and result.estimate("b", "srm_p_value").value < 0.001
    assert result.verdicts == {"b": "unjudged"}


@pytest.mark.parametrize("split", [{"control": 0.9, "b": 0.1}, "control=90%, B=10%", ["b=1", "control=9"]])
def test_split_is_read_by_name(split):
    log = generate_users(8, shares=[0.9, 0.1], day_count=2)
    assert experiment(log).findings.decision == "untrusted"
    assert experiment(log, split=split).estimate("b", "trusted").value == 1


def test_split_without_names_is_asked_about_where_its_order_is_ambiguous():
    log = generate_users(8, shares=[0.9, 0.1], day_count=2)
    for split in ([0.9, 0.1], "90/10", "90,10", "9:1"):
        assert experiment(log.replace({"b": "treatment"}), split=split).estimate("control", "trusted").value == 1
    with pytest.raises(QuestionError) as error:
        experiment(log, split=[0.9, 0.1])
    assert experiment(log, **error.value.questions[0].answers[0].settings).estimate("b", "trusted").value == 1


def test_users_in_two_arms_are_untrusted_unless_left_out():
    log = generate_events(9, day_count=3)
    rows = log[log["user_id"].duplicated()].drop_duplicates("user_id").index[:5]
    log.loc[rows, "arm"] = log.loc[rows, "arm"].map({"b": "control", "control": "b"})
    assert "more than one arm, 5 in all" in read_out(log).headline
    expected = experiment(log[~log["user_id"].isin(log.loc[rows, "user_id"])]).summary
    pd.testing.assert_frame_equal(experiment(log, drop_crossovers=True).summary, expected)


def test_ramp_up_over_a_trend_is_untrusted_although_the_totals_match_the_split():
    early = generate_users(10, 10_000, shares=[0.9, 0.1], day_count=3, rate=0.1)
    late = generate_users(11, 10_000, shares=[0.1, 0.9], day_count=3, rate=0.2)
    result = read_out(
        pd.concat([early, late.assign(date=late["date"] + np.timedelta64(3, "D"), user_id=-late["user_id"])])
    )
    assert result.estimate("b", "uplift").low > 0 and result.estimate("b", "srm_p_value").value > 0.001
    assert result.headline == "Do not trust this test: the split between the arms changed while it ran."


@pytest.mark.parametrize(("control", "other"), [("Control (old)", "A"), ("A", "B"), (0, 1), (False, True)])
def test_control_is_found_by_its_name(control, other):
    log = generate_users(12, 500, day_count=1)
    result = experiment(log.assign(arm=log["arm"].map({"control": control, "b": other})))
    assert result.findings.control.lower() == str(control).lower()


def test_date_of_assignment_dates_a_log_of_events():
    log = generate_events(13, 500, day_count=5)
    log = log.assign(assigned_on=log.groupby("user_id")["time"].transform("min")).drop(columns="time")
    assert experiment(log).findings.is_sequential


def test_codes_among_rewards_are_asked_about():
    log = generate_users(14, day_count=2)
    coded = log.assign(reward=log["reward"].mask(log.index % 50 == 0, -1))
    with pytest.raises(QuestionError, match="holds -1 in 80 rows"):
        experiment(coded)
    pd.testing.assert_frame_equal(
        experiment(coded, sentinel="drop").summary, experiment(log[log.index % 50 > 0]).summary
    )


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda log: log.replace({"control": "red", "b": "blue"}), {}, "Which is the control"),
        (lambda log: log, {"control": "contrl"}, "arm 'contrl'"),
        (lambda log: log[log["arm"] == "b"], {}, "holds only 'b'"),
        (lambda log: log.assign(arm=log.index % 100), {}, "limit on arms"),
        (lambda log: log.assign(arm=log["arm"].mask(log.index == 3)), {}, "'arm' is missing a value in 1 row"),
        (lambda log: log.assign(arm=log["arm"].mask(log.index == 3, "bb")), {}, "'bb' of column 'arm' has only one"),
        (lambda log: log.drop(columns="user_id"), {}, "Each row is a different user"),
        (lambda log: log.assign(date=log["date"].mask(log.index == 3, "2001-01-01")), {}, "limit is 1,100"),
        (lambda log: log, {"split": {"control": 1, "c": 1}}, "arm 'c'"),
        (lambda log: log, {"split": [1, 1, 1]}, "has 3 shares"),
        (lambda log: log, {"split": 0.5}, "a share for every arm"),
        (lambda log: log, {"split": "b=0, control=1"}, "above 0"),
        (lambda log: log.assign(before="x"), {"columns": {"covariate": "before"}}, "holds no numbers"),
    ],
)
def test_invalid_input_names_its_cause(change, settings, message):
    with pytest.raises(InputError, match=message):
        experiment(change(generate_users(15, 500, day_count=2)), **settings)
