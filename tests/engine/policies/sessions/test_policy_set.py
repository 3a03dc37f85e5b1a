import json

import numpy as np
import pytest

from slatelab.engine import run
from slatelab.engine.policies.sessions.linear import POLICY_FILE_NAME
from slatelab.scenarios import InputError, load

SMALL_RUN = {"max_steps": 6, "runs": 600}


@pytest.fixture(scope="module")
def trained_result(run_preset):
    return run_preset("slate", **SMALL_RUN, policies="trained", rounds=10)


def get_estimates(result, subject):
    return result.summary[result.summary["subject"] == subject][["value", "low", "high"]].to_numpy()


def test_attached_copy_of_a_built_in_policy_gives_the_same_estimates(run_preset):
    result = run_preset("slate", {"attached": lambda obs: obs.interest * obs.value}, **SMALL_RUN, policies="greedy")
    np.testing.assert_allclose(get_estimates(result, "attached"), get_estimates(result, "greedy"))


def test_attached_and_trained_policies_give_the_same_estimates_on_ray():
    scenario, demotion = load("slate", **SMALL_RUN, policies="trained", rounds=4), 0.4
    attached = {
        "attached": lambda obs: (
            obs.interest * (1 - demotion * obs.clickbait) + 0.01 * obs.rng.random(obs.interest.shape)
        )
    }
    assert run(scenario, workers=2, policies=attached).summary.equals(
        run(scenario, workers=0, policies=attached).summary
    )


def test_saved_policy_reproduces_the_trained_estimates(run_preset, trained_result, tmp_path):
    text = trained_result.files[POLICY_FILE_NAME]
    (tmp_path / POLICY_FILE_NAME).write_text(text)
    sources = {"path": tmp_path / POLICY_FILE_NAME, "text": text, "bytes": text.encode(), "parsed": json.loads(text)}
    result = run_preset("slate", sources, **SMALL_RUN, policies="greedy")
    for name in sources:
        np.testing.assert_allclose(get_estimates(result, name), get_estimates(trained_result, "trained"))


@pytest.mark.parametrize(("preset", "steps"), [("slate", 2), ("session", 30), ("choc-kale", 9)])
def test_saved_policy_runs_in_other_environments(run_preset, trained_result, preset, steps):
    result = run_preset(
        preset, {"saved": trained_result.files[POLICY_FILE_NAME]}, policies="greedy", max_steps=steps, runs=100
    )
    assert result.estimate("saved", "return").low > 0
    assert result.tables["steps"].query("subject == 'saved'")["step"].max() == steps


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "'version'"), ({"weights": [[[1, 2, 3]]]}, "'weights'"), ({"scales": [0, 1, 1, 1]}, "'scales'")],
)
def test_run_rejects_invalid_policy_file_and_names_the_field(run_preset, trained_result, change, message):
    with pytest.raises(InputError, match=message):
        run_preset("session", {"saved": json.dumps(json.loads(trained_result.files[POLICY_FILE_NAME]) | change)})


@pytest.mark.parametrize(
    ("attached", "message"),
    [
        ({"attached": lambda obs: obs.patience}, "one number per user and candidate"),
        ({"attached": lambda obs: None}, "one number per user and candidate"),
        ({"attached": lambda obs: obs.appeal * np.nan}, "NaN at step 0"),
        ({"greedy": lambda obs: obs.appeal}, "not in use"),
        ({"attached": "no-such-policy.json"}, "Cannot read"),
        ({"attached": b"\xff"}, "not a saved session policy"),
        (["greedy"], "should map names"),
    ],
)
def test_run_rejects_invalid_attached_policy(run_preset, attached, message):
    with pytest.raises(InputError, match=message):
        run_preset("session", attached, runs=10)


def test_policy_cannot_modify_shared_observation_arrays(run_preset):
    with pytest.raises(ValueError, match="read-only"):
        run_preset("session", {"attached": lambda obs: obs.appeal.fill(0)}, runs=10)
