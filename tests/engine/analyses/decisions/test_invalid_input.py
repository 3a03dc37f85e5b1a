"""Logs as warehouses export them, with common mistakes."""

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import sample, screen
from slatelab.scenarios import InputError


@pytest.fixture(scope="module")
def log():
    return sample("evaluate", "Three rankers")


@pytest.fixture(scope="module")
def estimate_uplift(evaluate):
    return lambda log: evaluate(log, target="more_sport").estimate("target", "uplift")


def test_safe_candidate_ranks_above_a_higher_reward_that_breaches_a_guardrail(evaluate, log):
    result = evaluate(log, target="most_clicked,personalised")
    assert result.estimate("most_clicked", "recommended").value > result.estimate("personalised", "recommended").value
    assert result.tables["candidates"]["subject"].tolist() == ["personalised", "most_clicked"]
    assert result.verdicts == {"personalised": "better", "most_clicked": "breach"}


@pytest.mark.parametrize("dropped", [[], ["user_id"]])
def test_rows_duplicated_by_a_join_are_rejected(estimate_uplift, log, dropped):
    unique = log.drop(columns=dropped).assign(impression_id=np.arange(len(log)))
    expected = estimate_uplift(log.drop(columns=dropped))
    assert estimate_uplift(unique) == expected
    if not dropped:
        assert estimate_uplift(unique.replace({"impression_id": {1: None, 2: None}})) == expected
    with pytest.raises(InputError, match="30 rows are exact copies"):
        estimate_uplift(pd.concat([unique, unique[unique["click"] == 1].head(30)], ignore_index=True))


def test_duplicates_within_a_user_do_not_narrow_the_interval(estimate_uplift, log):
    unique = log.assign(user_id=np.arange(len(log)))
    repeated = pd.concat([unique.assign(batch=name) for name in "abcd"])
    assert estimate_uplift(repeated).margin == pytest.approx(estimate_uplift(unique).margin, rel=0.1)


def test_impression_id_is_the_cluster_without_a_user_column(evaluate, log):
    rows = log.drop(columns="user_id")
    ids = rows.groupby("action").cumcount()  # No id repeats with the same action.
    by_impression, by_user, by_row = (
        evaluate(rows.assign(**column), target="more_sport", columns={"episode": "none"}).estimate("target", "uplift")
        for column in ({"impression_id": ids}, {"user_id": ids}, {})
    )
    assert by_impression == by_user != by_row


def test_session_id_without_step_is_reported_and_step_without_id_is_rejected(
    evaluate, estimate_uplift, get_diagnostics, log
):
    index = np.arange(len(log))
    sessions = log.assign(visit_id=index // 3, seq=index % 3)
    assert evaluate(sessions, target="more_sport").findings.log.kind == "sequential"
    stepless = evaluate(sessions.drop(columns=["seq", "time"]), target="more_sport")
    assert stepless.findings.log.kind == "one_step"
    assert get_diagnostics(stepless)["decisions.sessions_ignored"] == {"column": "visit_id"}
    with pytest.raises(InputError, match="seems to count the steps of sessions"):
        estimate_uplift(sessions.drop(columns="visit_id"))
    assert estimate_uplift(log.assign(step=index)) == estimate_uplift(log)


@pytest.mark.parametrize("name", ["impressions", "k"])
def test_aggregated_rows_are_rejected(estimate_uplift, log, name):
    with pytest.raises(InputError, match="different numbers of events"):
        estimate_uplift(log.assign(**{name: np.where(log["click"] == 1, 1, 5)}))
    expected = estimate_uplift(log)
    for harmless in (5, np.arange(len(log)) % 4):
        assert estimate_uplift(log.assign(**{name: harmless})) == expected


def test_amounts_in_several_currencies_are_not_summed(evaluate, get_diagnostics, log):
    mixed = log.assign(revenue=log["click"] * 20, currency=np.where(np.arange(len(log)) % 2, "USD", "JPY"))
    with pytest.raises(InputError, match="'revenue' cannot be added up"):
        evaluate(mixed, target="more_sport", columns={"reward": "revenue"})
    result = evaluate(mixed, target="more_sport")
    assert get_diagnostics(result)["decisions.mixed_currencies"] == {"column": "revenue"}
    for name in ("revenue_cad", "Revenue ($)"):
        result = evaluate(mixed.rename(columns={"revenue": name}), target="more_sport")
        expected = 20 * result.estimate("target", "recommended").value
        assert result.estimate("target", f"guardrail_{name}").value == pytest.approx(expected)


def test_experiment_duration_is_independent_of_the_time_format(log):
    def estimate_days(log):
        return screen(log, target="personalised", candidates=0, workers=0).estimate("plan", "days").value

    times = pd.to_datetime(log["time"])
    split = log.assign(date=times.dt.strftime("%Y-%m-%d"), time=times.dt.strftime("%H:%M:%S"))
    hours = log.assign(time=times.dt.strftime("%Y%m%d%H").astype(int))
    outlier = log.assign(time=times.where(log.index != 7, pd.Timestamp("2020-01-01")))
    assert estimate_days(split) == estimate_days(hours) == estimate_days(outlier) == estimate_days(log)
    assert np.isnan(estimate_days(split.drop(columns="date")))


def test_sweep_has_the_winner_of_the_single_result(evaluate, log):
    def list_winners(log, target):
        return evaluate(log, target=target, sweep={"seed": [0, 1]}).tables["winners"]["subject"].tolist()

    assert list_winners(log, "most_clicked,personalised") == ["personalised"] * 2
    assert list_winners(log.head(150), "most_clicked") == [""] * 2
    assert list_winners(log.assign(bad=log.groupby("action")["click"].mean().idxmin()), "bad") == [""] * 2


def test_unique_id_is_not_a_feature(evaluate, log):
    with_ids = log.assign(ROW_KEY=np.arange(len(log)), shop_id=np.arange(len(log)) % 3)
    assert evaluate(with_ids, target="personalised").findings.reward_model.features == ["shop_id", "user_type"]


def test_likely_mistakes_get_their_diagnostics(evaluate, get_diagnostics, log):
    assert "evaluate.constant_reward" in get_diagnostics(evaluate(log[log["click"] == 1], target="more_sport"))
    scored = evaluate(log.assign(new_score=0.05), target="new_score")
    assert (
        scored.findings.candidates["target"].overlap_failures[0].code == "decisions.predicted_target"
        and "exploration" not in scored.tables
    )
    misspelled = evaluate(log.replace({"personalised": {"news": "headlines"}}), target="personalised")
    assert get_diagnostics(misspelled)["evaluate.unlogged_actions"] == {"actions": ["headlines"]}
    with pytest.raises(InputError, match="fill it with 0"):
        evaluate(log.assign(click=log["click"].replace(0, np.nan)), target="more_sport")


def test_shortlist_emptied_by_guardrails_does_not_advise_more_rows(log):
    result = screen(log, target="most_clicked", candidates=0, workers=0)
    assert result.verdicts == {"most_clicked": "breach"}
    assert "'hides'" in result.headline and "rows" not in result.headline


def test_insignificant_lead_of_a_harmful_candidate_is_not_reported_as_higher(evaluate):
    rng = np.random.default_rng(0)
    action = rng.choice(["plain", "kind", "pushy"], 30_000)
    rates = pd.Series(action).map({"plain": 0.05, "kind": 0.2, "pushy": 0.206})
    log = pd.DataFrame({"action": action, "propensity": 1 / 3, "click": rng.random(len(action)) < rates})
    log = log.assign(hides=(action == "pushy") & (rng.random(len(action)) < 0.2), a="kind", b="pushy")
    result = evaluate(log, target="a,b")
    assert result.verdicts == {"a": "better", "b": "breach"}
    pair = result.tables["comparisons"].iloc[0]
    assert pair["value"] < 0 < pair["high"] and "“b” earns about as much" in result.details[0]


def test_warehouse_headers_are_matched_to_their_roles(evaluate, log):
    names = {"time": "DT", "user_id": "CUSTOMER_SK", "click": "IS_CLICKED_FLG"}
    expected, result = (evaluate(each, target="most_clicked") for each in (log, log.rename(columns=names)))
    assert result.estimate("target", "uplift") == expected.estimate("target", "uplift")
    assert "days" in result.tables and result.findings.log.cluster_column == "CUSTOMER_SK"
