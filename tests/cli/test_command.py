"""The command: its options, its output and its exit codes."""

import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

from slatelab.cli.arguments import parse_settings
from slatelab.engine import replay, run, sample
from slatelab.scenarios import load, to_link


def test_values_are_read_as_toml_with_optional_quotes():
    assert parse_settings(["a=1", "b=word", 'c=["x", "y"]', "d=true", "baseline.e=0.5"], ["f=1,2.5,word"]) == {
        "a": 1,
        "b": "word",
        "c": ["x", "y"],
        "d": True,
        "baseline": {"e": 0.5},
        "sweep": {"f": [1, 2.5, "word"]},
    }


def test_a_link_gives_the_numbers_that_python_gives(run_command):
    scenario = load("session", erosion=0.3, seed=5)
    printed = json.loads(run_command("run", to_link(scenario), "--format", "json", "--workers", "1").stdout)
    assert printed["summary"] == run(scenario, workers=0).summary.to_dict("records")
    assert (printed["scenario"]["erosion"], printed["warnings"]) == (0.3, [])


def test_a_sweep_adds_a_column_per_key(call_command):
    done = call_command("run", "session", "--sweep", "erosion=0.5,1", "--sweep", "gamma=0.8,1", "--format", "csv")
    summary = pd.read_csv(io.StringIO(done.stdout))
    assert summary.groupby(["erosion", "gamma"]).ngroups == 4


def test_undefined_is_null_in_json(run_command):
    printed = json.loads(run_command("run", "session", "--set", "runs=1", "--format", "json").stdout)
    assert printed["summary"][0]["low"] is None


def test_out_writes_a_report_and_a_scenario_that_runs_again(call_command, tmp_path):
    first = call_command(
        "run", "session", "--set", "baseline.erosion=0.4", "--out", "plan", "--note", "For <b>Friday</b>"
    )
    assert "in the baseline" in first.stdout
    assert {"summary.csv", "against_baseline.csv", "scenario.toml"} <= {
        path.name for path in (tmp_path / "plan").iterdir()
    }
    assert "For &lt;b&gt;Friday&lt;/b&gt;" in (tmp_path / "plan" / "report.html").read_text()
    assert call_command("run", "plan/scenario.toml").stdout == first.stdout


def test_out_never_writes_over_its_input(run_command, tmp_path):
    (tmp_path / "scenario.toml").write_text(mine := '# My notes\nstudy = "session"\n')
    assert run_command("run", "scenario.toml", "--set", "runs=100", "--out", ".").returncode == 0
    assert (tmp_path / "scenario.toml").read_text() == mine


def test_a_log_may_come_in_parts_and_its_settings_can_be_swept(call_command, tmp_path):
    (tmp_path / "a.csv").write_text("action,reward,propensity,target_propensity\nx,1,0.5,1\n")
    (tmp_path / "b.csv").write_text("action,reward,propensity,target_propensity\ny,1,0.25,1\n")
    done = call_command("evaluate", "a.csv", "b.csv", "--sweep", "clip=1,3", "--format", "csv", "--out", "answer")
    summary = pd.read_csv(io.StringIO(done.stdout)).set_index(["metric", "clip"])["value"]
    assert summary["clipped_ips"].to_dict() == {1: (1 + 1) / 2, 3: (2 + 3) / 2}
    assert "clip" in (tmp_path / "answer" / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "session", "--set", "gamma=2"], "'gamma'"),
        (["run", "session", "--set", "gamma"], "--set takes KEY=VALUE"),
        (["run", "session", "--workers", "-1"], "'workers'"),
        (["run", "nothing"], "Unknown preset 'nothing'"),
        (["run", "http://localhost:8501/sessions?study=session&eros"], "cut short"),
        (["evaluate", "absent.csv", "--target", "uniform"], "absent.csv"),
        (["--public-url", "nowhere"], "--public-url"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(call_command, arguments, message):
    done = call_command(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and done.stderr.count("\n") == 1


def test_ctrl_c_reports_what_was_finished_and_leaves_no_process(tmp_path, wait_until):
    line = [
        Path(sys.executable).with_name("slatelab"),
        "run",
        "session",
        "--set",
        "runs=10000000000",
        "--format",
        "json",
    ]
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        family = psutil.Process(process.pid)
        run(load("session", runs=1), workers=0)  # With its kernels compiled, a worker's time goes into batches.
        wait_until(lambda: any(child.cpu_times().user > 4 for child in family.children(recursive=True)), 120)
        children = family.children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        printed = json.loads(process.stdout.read())
    assert process.returncode == 130
    assert printed["partial"] and 0 < printed["runs"] < 10**10 and "partial" in printed["warnings"][0]
    wait_until(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children), 10)


def test_a_sample_runs_with_the_command_that_it_suggests(call_command, tmp_path):
    printed = call_command("sample", "replay", "every-price")
    (tmp_path / "log.csv").write_text(printed.stdout)
    suggested = printed.stderr.splitlines()[0].split()[2:]
    expected = replay(
        sample("replay", "Every price"), budget=30_000, extra=5_000, currency="$", value_name="conversions"
    )
    assert json.loads(call_command(*suggested, "--format", "json").stdout)["headline"] == expected.headline
    assert "Did you mean 'Slates'?" in call_command("sample", "screen", "slate").stderr


def test_an_answer_is_printed_in_any_locale():
    line = [Path(sys.executable).with_name("slatelab"), "run", "pacing", "--set", "runs=2"]
    done = subprocess.run(line, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert "Fixed λ" in done.stdout.decode()


def test_table_shows_the_recommended_rows_and_the_other_estimators_on_request(call_command):
    Path("log.csv").write_text(call_command("sample", "evaluate", check=True).stdout)
    arguments = "evaluate", "log.csv", "--target", "personalised"
    table, full = (call_command(*arguments, *options, check=True).stdout for options in ((), ("--format", "full")))
    assert re.search(r"uplift +3\.4 points +2\.5 to 4\.4", table) and "--format full adds" in table
    assert "clipped_ips" in full and "clipped_ips" not in table
