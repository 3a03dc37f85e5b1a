import re
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.dashboard.charts import charts
from slatelab.engine import calibrate, run
from slatelab.engine.analyses.calibration.summary import FIT_SUBJECT, USERS_SUBJECT
from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.datasets.sessions import (
    create_feed_scenario,
    generate_boredom_sample,
    generate_session_log,
    generate_two_week_sample,
)
from slatelab.scenarios import InputError, load, to_link

CORRECT_MODELS = {
    "hard threshold": {},
    "mild erosion": {"erosion": 0.25},
    "patience lands on 0": {"erosion": 1.0},
    "spread at the start": {"spread": 0.2},
    "gradual leaving": {"spread": 0.15, "softness": 0.05, "leave_rate": 0.02},
    "another start": {"initial_patience": 0.9, "softness": 0.05},
}
MISSPECIFIED_MODELS = {
    "boredom": {"clicking": lambda probability, repeated, **_: probability * (1 - 0.3 * repeated)},
    "heterogeneous click rates": {"clicking": lambda probability, trait, **_: probability * (0.3 + 0.85 * trait)},
    "warming up": {"clicking": lambda step, **_: 0.2 + 0.025 * step},
    "leaving after no click": {"leaving": lambda click, **_: np.where(click, 0.03, 0.15)},
    "leaving at page ends": {"leaving": lambda step, **_: 0.4 if step % 5 == 4 else 0.02},
    "no patience at all": {"clicking": lambda item_type, **_: 0.5 - 0.2 * item_type, "leaving": lambda **_: 0.1},
}


def list_true_values(erosion=0.8, initial_patience=0.7, spread=0.0, softness=0.0, leave_rate=0.0):
    users = {"mood_floor": 0.4, "patience_spread": spread, "softness": softness, "leave_rate": leave_rate}
    items = {("bait", "appeal"): 0.85, ("bait", "effect"): -0.18 * erosion}
    items |= {("quality", "appeal"): 0.45, ("quality", "effect"): 0.05}
    return items | {
        (USERS_SUBJECT, name): value
        for name, value in (users | ({"patience": initial_patience} if initial_patience != 0.7 else {})).items()
    }


@pytest.mark.parametrize("options", CORRECT_MODELS.values(), ids=CORRECT_MODELS)
def test_fit_recovers_parameters_within_ten_percent(list_codes, simulate_log, load_fitted_scenario, options):
    result = calibrate(simulate_log(**options), workers=0)
    for key, value in list_true_values(**options).items():
        assert result.estimate(*key).value == pytest.approx(value, rel=0.1, abs=0 if value else 0.015), key
    assert result.estimate(FIT_SUBJECT, "good_fit").value == 1
    assert not {"calibration.poor_fit", "calibration.inexact_fit"} & set(list_codes(result))
    assert load_fitted_scenario(result).get_badges()["patience"] == (
        "fitted" if "initial_patience" in options else "assumed"
    )
    survival = result.tables["survival"]
    assert survival["rows"].iloc[0] == 5000
    assert survival["fitted"].to_numpy() == pytest.approx(survival["observed"].to_numpy(), abs=0.025)


@pytest.mark.long
@pytest.mark.parametrize("name", ["hard threshold", "gradual leaving"])
def test_intervals_have_nominal_coverage(simulate_log, name):
    results = [calibrate(simulate_log(2000, seed, **CORRECT_MODELS[name]), workers=0) for seed in range(60)]
    for key, value in list_true_values(**CORRECT_MODELS[name]).items():
        assert np.mean([r.estimate(*key).low <= value <= r.estimate(*key).high for r in results]) >= 0.85, key
    assert all(result.estimate(FIT_SUBJECT, "good_fit").value for result in results)


@pytest.mark.parametrize("options", MISSPECIFIED_MODELS.values(), ids=MISSPECIFIED_MODELS)
def test_misspecified_model_is_a_poor_fit(simulate_log, options):
    result = calibrate(simulate_log(4000, **options), workers=0)
    assert result.estimate(FIT_SUBJECT, "good_fit").value == 0
    assert any(diagnostic.severity == "untrusted" for diagnostic in result.diagnostics)
    assert not result.files and "nothing is simulated" in result.headline


@pytest.mark.parametrize("serve", [lambda step: 0, lambda step: step % 2, lambda step: int(step > 2)])
def test_deterministic_serving_gives_no_effects_and_no_scenario(list_codes, simulate_log, serve):
    result = calibrate(simulate_log(1000, spread=0.2, serve=serve), workers=0)
    assert result.estimate(FIT_SUBJECT, "separable").value == 0
    assert list_codes(result) == ["calibration.not_identified"]
    assert result.summary.query("metric == 'effect'")["value"].isna().all()
    assert not result.files
    assert all(chart.to_dict() for chart in charts(result).values())


def test_item_type_in_a_fixed_slot_is_reported_as_confounded(simulate_log):
    log = simulate_log(1000, softness=0.05)
    log.loc[log["step"] == 3, "item_type"] = "advert"
    assert (
        create_warning("calibration.confounded_types", item_types=["advert"]) in calibrate(log, workers=0).diagnostics
    )


def test_censored_sessions_do_not_count_as_leaving(simulate_log):
    log = simulate_log(8000, softness=0.05)
    truncated, exported = calibrate(log, max_steps=10, workers=0), calibrate(log[log["step"] < 10], workers=0)
    pd.testing.assert_frame_equal(truncated.summary, exported.summary)
    assert truncated.diagnostics[0] == create_warning(
        "calibration.truncated", max_steps=10, row_count=(log["step"] >= 10).sum()
    )
    assert exported.estimate(USERS_SUBJECT, "leave_rate").value < 0.002
    assert exported.estimate("bait", "effect").value == pytest.approx(-0.144, rel=0.05)


def test_users_and_dates_identify_retention(two_week_result, load_fitted_scenario):
    expected, fitted = create_feed_scenario(), load_fitted_scenario(two_week_result)
    for name in ("return_unhappy", "return_happy", "comeback", "softness", "leave_rate"):
        assert getattr(fitted, name) == pytest.approx(getattr(expected, name), rel=0.1)
        assert fitted.get_badges()[name] == "fitted"
    assert two_week_result.estimate(FIT_SUBJECT, "good_fit").value == 1
    assert two_week_result.estimate("Clickbait", "effect").value == pytest.approx(-0.1, rel=0.1)
    assert {"Who is still there", "Clicks by step", "Who comes back"} <= charts(two_week_result).keys()
    assert len(to_link(fitted)) < 2000
    assert load(to_link(fitted)) == fitted


@pytest.mark.parametrize(("zone", "hours_cut"), [("-08:00", 0), ("Z", 0), ("Z", 9)])
def test_retention_is_invariant_to_time_zone_and_export_cutoff(two_week_result, zone, hours_cut):
    log = generate_two_week_sample()[0]
    minutes = np.random.default_rng(0).integers(8 * 60, 22 * 60, log["session_id"].max() + 1)[log["session_id"]]
    local = pd.to_datetime(log.pop("date")) + pd.to_timedelta(minutes, "min")
    log["time"] = local.dt.strftime("%Y-%m-%dT%H:%M:%S") + zone
    result = calibrate(log[local <= local.max() - pd.Timedelta(hours=hours_cut)], workers=0)
    for name in ("return_unhappy", "return_happy", "comeback"):
        expected = two_week_result.estimate(USERS_SUBJECT, name)
        assert result.estimate(USERS_SUBJECT, name).value == pytest.approx(expected.value, abs=expected.margin / 2)


def test_day_starts_sets_the_day_boundary(two_week_result):
    log = generate_two_week_sample()[0]
    hours = np.where(log["session_id"] % 2, 5, 27)  # 05:00, or 03:00 on the next day.
    log["time"] = pd.to_datetime(log.pop("date")) + pd.to_timedelta(hours, "h")
    estimate = calibrate(log, day_starts=4, workers=0).estimate(USERS_SUBJECT, "return_happy")
    assert estimate.value == pytest.approx(two_week_result.estimate(USERS_SUBJECT, "return_happy").value, abs=1e-3)


def test_single_day_log_leaves_retention_assumed(load_fitted_scenario):
    result = calibrate(generate_session_log(create_feed_scenario(), user_count=500, day_count=1), workers=0)
    assert result.diagnostics[0].code == "calibration.too_few_days"
    assert load_fitted_scenario(result).get_badges()["return_happy"] == "assumed"


def test_day_numbers_and_epoch_seconds_are_read_as_dates():
    log = generate_session_log(create_feed_scenario(), user_count=200, day_count=4)
    day, dated = pd.factorize(log["date"])[0], calibrate(log, workers=0)
    assert dated.estimate(USERS_SUBJECT, "comeback").value > 0
    for time in (day + 1, (20_000.5 + day) * 86_400):
        pd.testing.assert_frame_equal(calibrate(log.assign(date=time), workers=0).summary, dated.summary)


def test_boredom_sample_fails_the_repetition_check():
    diagnostic = calibrate(generate_boredom_sample()[0], workers=0).diagnostics[0]
    assert (diagnostic.code, diagnostic.parameters["grouping"]) == ("calibration.poor_fit", "repetition")


def test_result_is_invariant_to_row_order_and_column_names(simulate_log):
    log = simulate_log(500, softness=0.05)
    shuffled = log.sample(frac=1, random_state=0).assign(step=lambda rows: 10 * rows["step"] + 1)
    shuffled.columns = ["Session", "Position", "Category", "Clicked"]
    pd.testing.assert_frame_equal(calibrate(shuffled, workers=0).summary, calibrate(log, workers=0).summary)


def test_step_gaps_are_diagnosed(list_codes, simulate_log):
    log = simulate_log(500, softness=0.05)
    assert list_codes(calibrate(log[log["step"] != 2], workers=0))[0] == "data.step_gaps"


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda log: log[log["session_id"] < 20], "at least 50 sessions"),
        (lambda log: log[log["step"] == 0], "has one row"),
        (lambda log: log.assign(click=1), "is 1 in every row"),
        (lambda log: log.assign(item_type=log.index), "the limit is 50"),
        (lambda log: log.assign(item_type=log["item_type"] * 20), "over 60 characters"),
        (lambda log: log.assign(step=log["step"] // 2), "'step' is repeated"),
        (lambda log: log.assign(user_id=log["step"]), "'user_id' changes within"),
        (lambda log: log.drop(columns="item_type"), "role 'item_type'"),
    ],
)
def test_calibrate_rejects_invalid_log_and_names_the_cause(simulate_log, corrupt, message):
    with pytest.raises(InputError, match=message):
        calibrate(corrupt(simulate_log(100)), workers=0)


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(2, 8), st.sampled_from([2, 5, 40]), st.sampled_from([None, 0.1, 1]))
def test_any_small_log_gives_finite_estimates_and_a_runnable_scenario(
    load_fitted_scenario, seed, type_count, max_length, patience
):
    rng = np.random.default_rng(seed)
    session = np.repeat(np.arange(80), rng.integers(1, max_length + 1, 80))
    item_columns = {
        "item_type": rng.integers(type_count, size=session.size),
        "click": rng.random(session.size) < rng.uniform(0.1, 0.9),
    }
    user_columns = {"user": session % 7, "date": np.datetime64("2026-01-01") + rng.integers(20, size=80)[session]}
    log = pd.DataFrame({"session_id": session, "step": np.arange(session.size)} | item_columns | user_columns)
    # These logs are noise, which would otherwise be a poor fit without a scenario.
    with patch("slatelab.engine.analyses.calibration.analysis.rejects_constant_rates", return_value=True):
        result = calibrate(log, patience=patience, workers=0)
    assert np.isfinite(result.summary.query("subject != @FIT_SUBJECT")[["value", "low", "high"]]).all(axis=None)
    simulated = run(load_fitted_scenario(result).replace(runs=50, policies=["greedy"], days=2), workers=0)
    assert np.isfinite(simulated.summary[["value", "low", "high"]]).all(axis=None)


def test_command_writes_a_loadable_scenario(simulate_log, run_command, tmp_path):
    simulate_log(500, softness=0.05).to_csv(tmp_path / "feed.csv", index=False)
    assert run_command("calibrate", "feed.csv").returncode == 0
    assert load(tmp_path / "feed-fitted.toml").get_badges()["items"] == "appeal and effect fitted"


def test_calibration_wording(two_week_result):
    assert two_week_result.headline == (
        "“Clickbait” is the type to consider demoting: about 8 in a row use up a user's patience."
    )
    assert re.sub(r"\d\.\d{3,}", "#", " ".join(two_week_result.details)) == (
        "The session model fits these 13,896 sessions well. Patience starts at 0.7 and runs out at 0: each “Clickbait” "
        "item moves it by −# (−# to −#), and each “Long read” item by +# (+# to +#)."
    )
