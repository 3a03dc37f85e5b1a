"""What a calibration lets its user demote: chosen types after a good fit, and only the direct estimate otherwise."""

from pathlib import Path

import numpy as np
import pytest

from slatelab.engine import calibrate, evaluate, run, sensitivity
from slatelab.engine.datasets.sessions import create_feed_scenario, generate_session_log
from slatelab.scenarios import InputError, load, to_link

STORED = Path(__file__).parents[3] / "scenarios" / "stored" / "v1"


@pytest.fixture(scope="module")
def bored_log():
    log = generate_session_log(create_feed_scenario(boredom=0.6, forgetting=0.7), user_count=3000, day_count=1)
    return log.drop(columns=["user_id", "date"]).rename(columns={"item_type": "category"})


def test_chosen_types_are_demoted_by_name(load_fitted_scenario):
    log = generate_session_log(create_feed_scenario(), user_count=1000, day_count=1)
    fitted = load_fitted_scenario(calibrate(log, workers=0, demote="news, LONG READ"))
    assert fitted.demoted_types == ["Long read", "News"]
    with pytest.raises(InputError, match="Unknown item type 'new'"):
        calibrate(log, workers=0, demote="new")


def test_stored_scenario_takes_other_types():
    assert load(STORED / "calibrated.toml").demoted_types == ["Clickbait"]
    assert load(STORED / "calibrated.toml", demote="news").demoted_types == ["News"]
    with pytest.raises(InputError, match="Unknown item type 'sport'"):
        load(STORED / "calibrated.toml", demote=["sport"])


def test_stored_scenario_of_a_poor_fit_opens_and_gives_no_effect():
    scenario = load(to_link(load(STORED / "calibrated.toml", poor_fit=True)))
    for compute in (
        run,
        sensitivity,
        lambda each, **options: run(each.replace(sweep={"demotion": [0.2, 1]}), **options),
    ):
        with pytest.raises(InputError, match=r"gives no simulated effect.*--set demote=TYPE"):
            compute(scenario, workers=0)


def test_poor_fit_gives_the_settings_of_the_direct_estimate(bored_log):
    result = calibrate(bored_log, workers=0)
    assert not result.files and "--set demote=Clickbait" in result.warnings[-1]
    estimate = evaluate(bored_log, workers=0, **result.findings.evaluate_settings)
    assert "if serving was random" in estimate.headline and estimate.findings.log.kind == "sequential"


def test_direct_estimate_uses_logged_propensities_of_items(bored_log):
    item = bored_log["category"] + np.random.default_rng(0).choice([" 1", " 2"], len(bored_log))
    log = bored_log.assign(item_id=item, propensity=1 / 6)
    values = calibrate(log, workers=0, demote="news").findings.evaluate_settings
    estimate = evaluate(log, workers=0, **values)
    assert (estimate.findings.demotion.column, estimate.findings.demotion.types) == ("category", ["News"])
    assert estimate.estimate("target", "trusted").value and "if serving was random" not in estimate.headline
