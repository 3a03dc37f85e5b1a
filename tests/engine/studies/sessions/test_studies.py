"""The presets' conclusions, and the findings from which their headlines are built."""

import pytest

from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.sessions.slate import estimate_payback_day

# By sensitivity: RecSim's own mean rewards over 2,000 episodes, with a standard error of about 4.
RECSIM_REWARDS = {0.01: (1115, 785, 955), 0.1: (844, 999, 955)}


def test_greedy_loses_every_user_and_optimal_exhausts_patience_only_at_the_end(run_preset):
    result = run_preset("session")
    assert (result.findings.lead.rival, result.findings.control_last_step) == ("greedy", 5)
    assert result.estimate("greedy", "churn_rate").value == 1
    patience = result.tables["steps"].query("subject == 'optimal'")["patience"]
    assert patience.iloc[:15].mean() > 0.5 > 0.2 > patience.iloc[-1]


def test_demotion_lowers_initial_clicks_and_pays_back_through_retention(run_preset):
    result = run_preset("demote-clickbait")
    assert result.estimate("demote", "click_rate_change").high < 0
    assert result.tables["payback"]["high"].iloc[0] < 0
    assert result.estimate("demote", "next_day").low > result.estimate("greedy", "next_day").high
    assert result.findings.payback.day == result.estimate("demote", "payback_day")


def test_demotion_does_not_pay_back_if_retention_is_independent_of_patience(run_preset):
    result = run_preset("demote-clickbait", return_unhappy=0.92, runs=10_000)
    assert result.estimate("demote", "lifetime_gain").high < 0
    assert result.select_rows("payback_day").empty


@pytest.mark.parametrize(("proposed", "sign"), [(0.1, 1), (0.3, 0), (0.5, -1)])
def test_proposal_is_measured_against_the_current_demotion(run_preset, proposed, sign):
    result = run_preset("demote-clickbait", demotion_today=0.3, demotion=proposed, runs=4000)
    change = result.estimate("demote", "click_rate_change")
    assert int(change.low > 1e-9) - int(change.high < -1e-9) == sign
    assert sign or result.estimate("demote", "lifetime_gain") == pytest.approx((0, 0, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([-2, -0.5, 0.5, 3], (3, 2, 4)),
        ([2, -2, 2, 3], (3, 3, 3)),
        ([2, 3], (1, 1, 1)),
        ([-2, 0.5], None),
        ([2, -3], None),
    ],
)
def test_payback_day_is_the_first_from_which_the_gain_stays_positive(gains, expected):
    assert estimate_payback_day([Estimate(gain, gain - 1, gain + 1) for gain in gains]) == expected


@pytest.mark.parametrize(("sensitivity", "winner"), [(0.01, "greedy"), (0.1, "quality")])
def test_choc_kale_matches_recsim(run_preset, sensitivity, winner):
    result = run_preset("choc-kale", sensitivity=sensitivity)
    for policy, expected in zip(("greedy", "quality", "random"), RECSIM_REWARDS[sensitivity], strict=True):
        estimate = result.estimate(policy, "return")
        assert abs(estimate.value - expected) < 3 * (4**2 + (estimate.margin / 1.96) ** 2) ** 0.5
    assert (result.findings.winner, result.findings.tied) == (winner, [])


def test_trained_policy_beats_the_best_heuristic_in_choc_kale(run_preset, get_difference):
    result = run_preset("choc-kale", sensitivity=0.1, policies="quality,trained", rounds=20, runs=2000)
    assert get_difference(result, "trained", "quality")["low"] > 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"erosion": 0.25, "gamma": 0.8, "policies": "greedy,quality"}, {"alternative_winners": {"clicks": "quality"}}),
        ({"gamma": 1}, {"alternative_winners": {}}),
        ({"erosion": 0}, {"winner": "greedy", "tied": ["lookahead"], "is_exact_tie": True, "lead": None}),
        ({"patience": 0}, {"tied": ["lookahead", "quality"], "is_exact_tie": True, "is_below_optimal": False}),
        ({"policies": "optimal"}, {"winner": "optimal", "optimal_ratio": None, "lead": None}),
        ({"policies": "greedy,optimal"}, {"winner": "greedy", "is_below_optimal": True}),
        ({"runs": 1}, {"is_exact_tie": False, "lead": None}),
    ],
)
def test_findings_identify_winners_and_ties(run_preset, settings, expected):
    findings = run_preset("session", **{"runs": 50_000} | settings).findings
    assert {name: getattr(findings, name) for name in expected} == expected


def test_session_winner_that_loses_on_lifetime_value_is_reported(run_preset):
    findings = run_preset("demote-clickbait", objective="session", runs=20_000).findings
    assert (findings.winner, findings.alternative_winners) == ("greedy", {"lifetime_value": "demote"})


@pytest.mark.parametrize(
    ("settings", "code"),
    [({"catalog_size": 5}, "sessions.catalog_truncated"), ({"candidates": 3}, "sessions.only_reordering")],
)
def test_degenerate_catalog_is_diagnosed(run_preset, settings, code):
    result = run_preset("demote-clickbait", **settings, runs=10)
    assert [diagnostic.code for diagnostic in result.diagnostics] == [code]
