"""`settings.json` repeats an analysis."""

import json

import pandas as pd
import pytest

from slatelab import engine
from slatelab.dashboard.export import to_settings_file
from slatelab.scenarios import InputError
from slatelab.scenarios.evaluate import EvaluateSettings
from slatelab.scenarios.settings_file import format_settings_file, parse_settings_file, read_settings_file

LOG = "arm,tap,spend,p,user_id,new\nx,1,3,0.5,1,1\ny,1,5,0.25,1,1\nx,0,1,0.5,2,0.5\n"


@pytest.mark.parametrize(
    "command", ["evaluate", "replay", *(pytest.param(name, marks=pytest.mark.long) for name in ("screen", "calibrate"))]
)
def test_settings_file_repeats_the_result(command, tmp_path):
    analyze, log = getattr(engine, command), engine.sample(command).head(3000)
    values = {"evaluate": {"target": "uniform"}, "screen": {"candidates": 2}}.get(command, {})
    first = analyze(log, workers=0, **values)
    (path := tmp_path / "settings.json").write_text(to_settings_file(first))
    second = analyze(log, workers=0, settings=path)
    pd.testing.assert_frame_equal(first.summary, second.summary, check_exact=True)
    assert to_settings_file(second) == path.read_text()


def test_command_writes_used_roles_and_options_override_them(run_command, tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    roles = ["--column", "reward=tap", "--column", "propensity=p", "--column", "unit=none"]
    run_command("evaluate", "log.csv", *roles, "--target", "new", "--sweep", "clip=1,3", "--out", "first")
    text = (tmp_path / "first" / "settings.json").read_text()
    assert json.loads(text)["columns"] == {"unit": "none", "action": "arm", "reward": "tap", "propensity": "p"}
    assert json.loads(text)["sweep"] == {"clip": [1, 3]}
    assert "log.csv" not in text
    options = ["--settings", "first/settings.json", "--column", "reward=spend", "--set", "clip=3", "--format", "json"]
    summary = pd.DataFrame(json.loads(run_command("evaluate", "log.csv", *options).stdout)["summary"])
    assert summary.query("metric == 'clipped_ips'")["value"].tolist() == [pytest.approx((2 * 3 + 3 * 5 + 1) / 3)]


def test_evaluate_file_serves_screen_but_not_replay():
    settings = EvaluateSettings.create({"target": "a,b", "clip": 2})
    content = format_settings_file(settings, {"reward": "tap"}, {"switch": [1, 2]}).encode()
    values, sweep = parse_settings_file(content, "screen")
    assert (values["target"], values["columns"], "clip" in values, sweep) == (["a", "b"], {"reward": "tap"}, False, {})
    with pytest.raises(InputError, match="is for 'evaluate', and cannot be used for 'replay'"):
        parse_settings_file(content, "replay")


def test_file_without_version_or_analysis_is_read():
    assert parse_settings_file(b'{"columns": {}, "clip": 2.0}', "evaluate").values["clip"] == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"clip": ', "not valid JSON"),
        (b"\xff\x00\xfe", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "one JSON object"),
        (b'{"version": 99}', "format version is 99"),
        (b'{"analysis": ["x"]}', "Unknown analysis"),
        (b'{"clip": -1}', "In the settings file: Setting 'clip'"),
        (b'{"sql": "SELECT 1"}', "Unknown setting 'sql'"),
        (b'{"sweep": {"clip": 1}}', "'sweep' must give a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_file_is_rejected(content, message):
    with pytest.raises(InputError, match=message):
        parse_settings_file(content, "evaluate")


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Cannot read the settings file"):
        read_settings_file(tmp_path / "absent.json", "evaluate")


def test_file_past_the_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr("slatelab.scenarios.settings_file.MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="at most 10 bytes"):
        parse_settings_file(b"{}".ljust(11), "evaluate")
