"""The choice of a cluster from an address and the environment."""

import sys

import pytest

from slatelab.engine.runtime.clusters import Cluster, find_cluster
from slatelab.engine.runtime.executor import ClusterError


@pytest.mark.parametrize(
    ("argument", "variable", "expected"),
    [
        (None, "", None),
        (None, "local", None),
        (None, "auto", Cluster("auto")),
        ("local", "auto", None),
        ("ray://head", "http://head:8265", Cluster("ray://head")),
    ],
)
def test_argument_takes_precedence_over_variable(monkeypatch, argument, variable, expected):
    monkeypatch.setenv("RAY_ADDRESS", variable)
    assert find_cluster(argument) == expected


@pytest.mark.parametrize("option", [[], ["--ray-address", "http://head:8265"], ["--ray-address=http://head:8265"]])
def test_job_server_address_gives_commands_to_run(call_command, monkeypatch, option):
    monkeypatch.setenv("RAY_ADDRESS", "http://head:8265")
    completed = call_command("run", "session", *option, "--out", "my results")
    command = "slatelab run session --out 'my results'"
    assert completed.returncode == 2
    assert [line.strip() for line in completed.stderr.splitlines() if line.startswith("   ")] == [
        f"RAY_ADDRESS=ray://head:10001 {command}",
        f"ray job submit --address http://head:8265 --working-dir . -- {command}",
        f"RAY_ADDRESS=local {command}",
    ]


@pytest.mark.parametrize(("argv", "command"), [(["study.py", "7"], "python study.py 7"), ([""], "python SCRIPT.py")])
def test_job_server_address_in_python_names_the_script(monkeypatch, argv, command):
    monkeypatch.setattr(sys, "argv", argv)
    with pytest.raises(ClusterError) as caught:
        find_cluster("https://[::1]:8265")
    assert f"RAY_ADDRESS='ray://[::1]:10001' {command}\n" in str(caught.value)
