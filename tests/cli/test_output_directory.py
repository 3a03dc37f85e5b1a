"""Reusing an `--out` directory, and failing to write to it."""

import json
import resource
import stat

import pytest

from slatelab.cli.output_directory import MANIFEST_NAME, replace_outputs
from slatelab.scenarios import InputError


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.name != MANIFEST_NAME}


def test_reused_directory_matches_a_fresh_one_and_keeps_user_files(call_command, run_command, tmp_path):
    call_command("run", "session", "--set", "baseline.erosion=0.4", "--out", "reused", check=True)
    assert (tmp_path / "reused" / "against_baseline.csv").exists()
    (tmp_path / "reused" / "notes.csv").write_text("mine")
    for directory in ("reused", "fresh"):  # The ids in a report's charts count up within a process.
        run_command("run", "pacing", "--set", "runs=2", "--out", directory, check=True)
    assert read_files(tmp_path / "reused") == read_files(tmp_path / "fresh") | {"notes.csv": "mine"}


def test_edited_outputs_and_inputs_are_not_removed(tmp_path):
    replace_outputs(tmp_path, {"stale.csv": "1", "edited.csv": "2", "policy.json": "3"}, [])
    (tmp_path / "edited.csv").write_text("my change")
    assert replace_outputs(tmp_path, {"new.csv": "4"}, [tmp_path / "policy.json"]) == ["edited.csv"]
    assert read_files(tmp_path) == {"edited.csv": "my change", "policy.json": "3", "new.csv": "4"}


def test_manifest_cannot_remove_files_outside_its_directory(tmp_path):
    (output_directory := tmp_path / "out").mkdir()
    replace_outputs(tmp_path, {"kept.csv": "1"}, [])
    digest = json.loads((tmp_path / MANIFEST_NAME).read_text())["kept.csv"]
    (output_directory / MANIFEST_NAME).write_text(json.dumps({"../kept.csv": digest}))
    replace_outputs(output_directory, {"new.csv": "2"}, [])
    assert (tmp_path / "kept.csv").read_text() == "1"


def test_replaced_file_keeps_its_permissions(tmp_path):
    replace_outputs(tmp_path, {"report.html": "1"}, [])
    (tmp_path / "report.html").chmod(0o600)
    replace_outputs(tmp_path, {"report.html": "2"}, [])
    assert stat.S_IMODE((tmp_path / "report.html").stat().st_mode) == 0o600


def test_directory_with_an_output_name_changes_nothing(tmp_path):
    (tmp_path / "report.html").mkdir()
    with pytest.raises(InputError, match="is a directory"):
        replace_outputs(tmp_path, {"summary.csv": "1", "report.html": "2"}, [])
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_failed_write_leaves_the_previous_run_whole(call_command, run_command, tmp_path):
    call_command("run", "session", "--out", "plan", check=True)
    expected = read_files(tmp_path / "plan")
    limit = len(expected["report.html"]) // 2

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    process = run_command("run", "session", "--set", "erosion=0.3", "--out", "plan", preexec_fn=limit_file_size)
    assert process.returncode == 2 and "File too large" in process.stderr
    assert read_files(tmp_path / "plan") == expected


@pytest.mark.parametrize("source", ["logs", "logs/*.csv"])
def test_log_given_as_directory_or_glob_is_not_replaced(call_command, tmp_path, source):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "summary.csv").write_text(log := "action,reward,propensity,target_propensity\nx,1,0.5,1\n")
    call_command("evaluate", source, "--out", "logs", check=True)
    assert (tmp_path / "logs" / "summary.csv").read_text() == log


def test_report_with_a_saved_policy_gives_a_command_instead_of_a_link(call_command, tmp_path):
    call_command("run", "session", "--set", "policies=trained", "--set", "rounds=2", "--out", "trained", check=True)
    (policy_file,) = (tmp_path / "trained").glob("[!.]*.json")
    call_command("run", "session", "--policy", policy_file, "--out", "plan", check=True)
    report = (tmp_path / "plan" / "report.html").read_text()
    assert f"--policy {policy_file.name}" in report and "study=session" not in report


def test_input_under_another_name_is_not_replaced(tmp_path):
    (tmp_path / "log.csv").write_text("mine")
    (tmp_path / "summary.csv").hardlink_to(tmp_path / "log.csv")  # As on a file system that ignores case.
    replace_outputs(tmp_path, {"summary.csv": "new"}, [tmp_path / "log.csv"])
    assert read_files(tmp_path) == {"log.csv": "mine", "summary.csv": "mine", "summary-result.csv": "new"}
