import re

import numpy as np
import pytest

from slatelab.dashboard.charts import charts
from slatelab.engine import calibrate, run, sample
from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.datasets.sessions import (
    create_feed_scenario,
    generate_session_log,
)
from slatelab.engine.studies.sessions.calibrated import draw_parameter_shifts
from slatelab.scenarios.calibrated import CalibratedScenario


def build_scenario(*fit, **overrides):
    """One step at full patience, so that a policy's clicks equal the served appeal. `fit` holds the errors."""
    items = [{"name": "a", "appeal": 0.6, "effect": -0.1}, {"name": "b", "appeal": 0.4, "effect": 0.1}]
    environment = {"items": items, "catalog_size": None, "slate_size": 1, "segments": [{"name": "All"}], "max_steps": 1}
    settings = {"patience": 1, "patience_spread": 0, "days": 2, "policies": ["greedy", "quality"], "runs": 200_000}
    return CalibratedScenario.create(environment | settings | {"fit": fit} | overrides)


def build_appeal_record(item, value, error, mix):
    return {"name": "appeal", "item": item, "value": value, "error": error, "mix": mix}


def test_parameter_draws_have_the_covariance_of_the_fit():
    shifts = draw_parameter_shifts(
        build_scenario(build_appeal_record("a", 0.6, 0.02, [99]), build_appeal_record("b", 0.4, 0.01, [60, 80]))
    )
    assert shifts.T @ shifts / len(shifts) == pytest.approx(np.array([[4e-4, 1.2e-4], [1.2e-4, 1e-4]]))


def test_more_users_do_not_shrink_the_fit_margin():
    result = run(build_scenario(build_appeal_record("a", 0.6, 0.03, [99])), workers=0)
    assert result.estimate("greedy", "clicks").margin == pytest.approx(1.96 * 0.03, rel=0.15)
    assert result.estimate("quality", "clicks").margin == pytest.approx(1.96 * np.sqrt(0.24 / 200_000), rel=0.02)
    for table, condition in (("segments", "metric == 'clicks'"), ("lifetime", "day == 1")):
        row = result.tables[table].query(f"subject == 'greedy' and {condition}").iloc[0]
        assert row["high"] - row["value"] == pytest.approx(1.96 * 0.03, rel=0.15)


def test_binary_metric_includes_the_fit_margin():
    record = {"name": "effect", "item": "a", "value": -0.1, "error": 0.02}
    result = run(build_scenario(record, erosion=1, patience=0.1, patience_spread=0.1, softness=0), workers=0)
    assert result.estimate("greedy", "churn_rate").margin == pytest.approx(1.96 * 0.02 / 0.2, rel=0.15)


def test_winner_is_significant_only_if_fit_errors_cancel():
    items = [{"name": "a", "appeal": 0.42, "effect": -0.1}, {"name": "b", "appeal": 0.4, "effect": 0.1}]
    settings = {"items": items, "policies": ["quality", "random"]}
    independent = run(
        build_scenario(
            build_appeal_record("a", 0.42, 0.03, [99]), build_appeal_record("b", 0.4, 0.03, [0, 99]), **settings
        ),
        workers=0,
    )
    correlated = run(
        build_scenario(
            build_appeal_record("a", 0.42, 0.03, [99]), build_appeal_record("b", 0.4, 0.03, [99]), **settings
        ),
        workers=0,
    )
    assert (independent.findings.winner, independent.findings.tied) == ("random", ["quality"])
    assert (correlated.findings.winner, correlated.findings.tied) == ("random", [])


def test_comparison_includes_only_the_fit_error_that_does_not_cancel():
    # Half patience keeps 0.7 of the clicks, so the change is 0.3 × the appeal, and so is its error.
    result = run(build_scenario(build_appeal_record("a", 0.6, 0.05, [99]), baseline={"patience": 0.5}), workers=0)
    change = result.tables["against_baseline"].query("subject == 'greedy' and metric == 'clicks'").iloc[0]
    assert change["value"] == pytest.approx(0.3 * 0.6, abs=0.005)
    assert change["high"] - change["value"] == pytest.approx(1.96 * 0.3 * 0.05, rel=0.3)


def test_fitted_scenario_reproduces_exact_values(simulate_log, load_fitted_scenario):
    fitted = load_fitted_scenario(calibrate(simulate_log(erosion=0.5), workers=0))
    result = run(fitted.replace(policies=["greedy", "quality"], gamma=1), workers=0)
    for policy, clicks in (("greedy", 4.29), ("quality", 10.52)):
        estimate = result.estimate(policy, "clicks")
        assert estimate.low <= clicks <= estimate.high
        assert estimate.margin < 0.05 * clicks


def test_demotion_is_measured_against_the_logged_mixture(simulate_log, load_fitted_scenario):
    def simulate_mixture(bait, sessions):
        rng = np.random.default_rng(1)
        return simulate_log(sessions, serve=lambda step: (rng.random(sessions) >= bait).astype(int))

    fitted = load_fitted_scenario(calibrate(simulate_mixture(0.3, 20_000), workers=0))
    result = run(fitted.replace(demotion=0.75, runs=100_000), workers=0)
    for subject, bait in {"logged": 0.3, "demote": 0.075 / 0.775}.items():
        expected = simulate_mixture(bait, 100_000)["click"].sum() / 100_000
        assert result.estimate(subject, "clicks").value == pytest.approx(expected, rel=0.015)
    assert result.findings.clickbait_shares == pytest.approx({"logged": 0.3, "demote": 0.075 / 0.775}, abs=0.005)


def test_slightly_harmful_type_is_not_demoted(load_fitted_scenario):
    items = [{"name": name, "effect": effect} for name, effect in {"Bait": -0.12, "News": -0.02, "Essay": 0.05}.items()]
    fitted = load_fitted_scenario(
        calibrate(generate_session_log(create_feed_scenario(items=items), 10_000, 1), workers=0)
    )
    assert [item_type.name for item_type in fitted.items if item_type.effect < 0] == ["Bait", "News"]
    assert [item_type.name for item_type in fitted.items if item_type.demoted] == ["Bait"]


def test_changed_input_is_assumed_and_new_item_type_is_diagnosed(two_week_result, load_fitted_scenario):
    fitted = load_fitted_scenario(two_week_result)
    badges = fitted.get_badges()
    assert (badges["mood_floor"], badges["patience"], badges["boredom"]) == ("fitted", "assumed", "assumed")
    items = [*fitted.dump_settings()["items"], {"name": "Quiz"}]
    changed = fitted.replace(mood_floor=0.5, items=items, runs=100, policies=["greedy"])
    assert (changed.get_badges()["mood_floor"], changed.get_badges()["items"]) == ("assumed", "partly fitted")
    result = run(changed, workers=0)
    sources = result.tables["inputs"].set_index(["setting", "item"])["mark"]
    assert [sources["effect", "News"], sources["effect", "Quiz"], sources["mood_floor", ""]] == [
        "fitted",
        *["assumed"] * 2,
    ]
    assert result.diagnostics[0] == create_warning("sessions.unfitted_item_types", item_types=["Quiz"])
    assert all(chart.to_dict() for chart in charts(result).values())


@pytest.mark.browser
def test_button_opens_the_fit_on_the_sessions_page(dashboard, open_page, wait_for_page):
    from playwright.sync_api import expect

    page = open_page(f"{dashboard.url}/your_data?analysis=calibrate&sample=Two+weeks+of+a+feed&settings=%7B%7D&v=1")
    page.get_by_role("button", name="Simulate a demotion").click()
    page.wait_for_url("**/sessions?study=calibrated*")
    wait_for_page(page)
    expect(page.get_by_text("Intervals include the fit's uncertainty")).to_be_visible()
    erosion = page.get_by_test_id("stSlider").filter(has_text="Erosion")
    expect(erosion).to_contain_text("fitted")
    erosion.get_by_role("slider").press("ArrowRight")
    expect(erosion).to_contain_text("assumed")
    wait_for_page(page)
    expect(page.get_by_text("Intervals include the fit's uncertainty")).to_be_visible()


@pytest.mark.long
def test_what_if_intervals_have_nominal_coverage(load_fitted_scenario):
    settings = {"policies": ["greedy", "quality", "random"], "candidates": 3, "gamma": 1}
    expected, covered = run(create_feed_scenario(**settings, runs=400_000), workers=0), []
    for seed in range(40):
        fitted = load_fitted_scenario(calibrate(generate_session_log(create_feed_scenario(), 500, 5, seed), workers=0))
        result = run(fitted.replace(**settings, runs=20_000, seed=seed + 1), workers=0)
        keys = [(policy, metric) for policy in settings["policies"] for metric in ("return", "lifetime_value")]
        covered += [result.estimate(*k).low <= expected.estimate(*k).value <= result.estimate(*k).high for k in keys]
    assert np.mean(covered) >= 0.88


def test_unserved_type_and_full_demotion_preserve_the_logged_mixture(load_fitted_scenario):
    fitted = load_fitted_scenario(calibrate(sample("calibrate"), workers=0)).replace(runs=4000)
    items = [
        item_type.model_dump() | {"share": share} for item_type, share in zip(fitted.items, (8, 1, 1), strict=True)
    ]
    result = run(fitted.replace(items=[*items, {"name": "Video", "share": 0}]), workers=0)
    assert result.findings.clickbait_shares == pytest.approx({"logged": 0.8, "demote": 2 / 3}, abs=0.01)
    all_demoted = run(
        fitted.replace(items=[item_type | {"demoted": True} for item_type in items], demotion=1), workers=0
    )
    assert all_demoted.estimate("demote", "clicks").value == pytest.approx(
        all_demoted.estimate("logged", "clicks").value, rel=0.03
    )


def test_calibrated_study_wording():
    items = [{"name": "a", "appeal": 0.6, "effect": -0.1, "demoted": True}, {"name": "b", "appeal": 0.4}]
    records = build_appeal_record("a", 0.6, 0.01, [99]), build_appeal_record("b", 0.4, 0, [])
    scenario = build_scenario(*records, items=items, policies=["logged", "demote"], objective="lifetime")
    result = run(scenario.replace(runs=20_000), workers=0)
    assert [re.sub(r"\d+\.\d%", "#", text) for text in (result.headline, *result.details)] == [
        "Do not go ahead: demoting “a” from 50% to 33% of the feed loses # in value over 2 days.",
        "It lowers the click rate from # to # at first.",
    ]
    assert [entry.code for entry in result.diagnostics] == ["sessions.retention_assumed"]
    assert result.labels.get_label("demote") == "Demote a"
