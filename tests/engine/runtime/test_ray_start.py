"""The `ray start` recipe of docs/clusters.md, on a head, a node and a client in separate network namespaces."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import venv
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path

import psutil
import pytest

from slatelab.engine import run
from slatelab.scenarios import load

pytestmark = pytest.mark.long

DIRECTORY = Path(__file__).parent
SESSION_COMMAND = "slatelab run session --format json"
TOKEN_FILE = Path(".ray", "auth_token")


def read_recipe(heading):
    """The commands below the comment of docs/clusters.md that starts with `heading`."""
    text = (DIRECTORY.parents[2] / "docs" / "clusters.md").read_text("utf-8")
    return re.search(rf"^# {heading}.*?\n(.*?)\n(?:\n|```)", text, re.MULTILINE | re.DOTALL)[1]


def compute_summary(**settings):
    return run(load("session").replace(**settings), workers=0).summary.to_dict("records")


def find_json(output):
    """The JSON object in the `output` of `ray job submit`."""
    return json.JSONDecoder().raw_decode(output, re.search("^{", output, re.MULTILINE).start())[0]


@pytest.fixture(scope="module")
def search_path(open_host, tmp_path_factory):
    """A PATH with `ray` from a new environment of the recipe's packages, and `slatelab` from this one."""
    directory = tmp_path_factory.mktemp("node")
    venv.create(directory / "venv", symlinks=True)
    constraints = directory / "constraints.txt"
    constraints.write_text("\n".join(f"{package.name}=={package.version}" for package in distributions()))
    pip_arguments = shlex.split(read_recipe("On every machine").replace("\\\n", ""))
    options = ["--python", directory / "venv", "--constraints", constraints, "--quiet"]
    subprocess.run([sys.executable, "-m", "uv", *pip_arguments, *options], check=True)
    return os.pathsep.join([str(directory / "venv" / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])


@pytest.fixture(scope="module")
def head(open_host, search_path):
    """It has no CPUs, so that every task crosses the network."""
    with open_host() as host:
        host.environment |= {"PATH": search_path, "HEAD": host.ip_address}
        host.run_shell(read_recipe("On the head"), RAY_OVERRIDE_RESOURCES='{"CPU": 0}')
        yield host


@pytest.fixture(scope="module")
def open_member(open_host, head):
    """A context manager for a host that has the token. With `is_node` it joins the cluster."""

    @contextmanager
    def connect_member(is_node):
        with open_host() as host:
            host.environment |= {"PATH": head.environment["PATH"], "HEAD": head.ip_address, "NODE": host.ip_address}
            (host.home / TOKEN_FILE).parent.mkdir()
            shutil.copy(head.home / TOKEN_FILE, host.home / TOKEN_FILE)
            if is_node:
                host.run_shell(read_recipe("On each other node"), RAY_OVERRIDE_RESOURCES='{"CPU": 1}')
            yield host

    return connect_member


@pytest.fixture(scope="module")
def client(open_member):
    with open_member(is_node=False) as host:
        yield host


class TestWithoutCpus:
    def test_interrupted_wait_leaves_no_process_or_directory(self, head, client):
        with client.start_process(*SESSION_COMMAND.split(), RAY_ADDRESS=f"ray://{head.ip_address}") as process:
            assert any("Waiting for a CPU" in line for line in process.stderr)
            _, command, driver = psutil.Process(process.pid).children(recursive=True)
            directory = Path(driver.cwd())
            command.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        assert not driver.is_running() and not directory.exists()

    def test_command_reports_wait_and_finishes_when_node_joins(self, head, client, open_member):
        with client.start_process(*SESSION_COMMAND.split(), RAY_ADDRESS=f"ray://{head.ip_address}") as process:
            assert any(f"the Ray cluster at ray://{head.ip_address} has none" in line for line in process.stderr)
            with open_member(is_node=True):
                stdout, stderr = process.communicate(timeout=300)
        assert json.loads(stdout)["summary"] == compute_summary(), stderr


class TestWithNode:
    @pytest.fixture(scope="class")
    @staticmethod
    def node(open_member):
        with open_member(is_node=True) as host:
            yield host

    @pytest.mark.parametrize("address", ["auto", "$HEAD:6379"])
    def test_command_runs_from_node(self, node, address):
        completed = node.run_shell(f"{SESSION_COMMAND} --ray-address {address}")
        assert json.loads(completed.stdout)["summary"] == compute_summary()

    def test_commands_advised_for_job_server_address_work(self, head, node, client):
        completed = client.run_shell(SESSION_COMMAND, check=False, RAY_ADDRESS=f"http://{head.ip_address}:8265")
        commands = [line for line in completed.stderr.splitlines() if line.startswith("   ")]
        assert (completed.returncode, len(commands)) == (2, 3)
        (client.home / "project").mkdir()
        (client.home / "project" / "notes.txt").write_text("A file to upload.")
        for command in commands:
            output = client.run_shell(f"cd project; {command}", RAY_ADDRESS=f"http://{head.ip_address}:8265").stdout
            assert find_json(output)["summary"] == compute_summary(), command

    def test_submitted_job_keeps_its_runtime_env(self, node, client):
        (client.home / "team_code").mkdir()
        (client.home / "team_code" / "__init__.py").write_text("NAME = 'ads'")
        environment = json.dumps({"py_modules": ["team_code"], "env_vars": {"OMP_NUM_THREADS": "4", "TEAM": "ads"}})
        program = (
            "import json, os; from slatelab.engine.runtime.placement import open_context, select_pool\n"
            "read = lambda *_: [__import__('team_code').NAME, os.environ['TEAM'], os.environ['OMP_NUM_THREADS']]\n"
            "with open_context(select_pool(None, None)) as c: print(json.dumps({'values': next(c.map(read, 0, [0]))}))"
        )
        arguments = shlex.join(["--runtime-env-json", environment, "--", sys.executable, "-c", program])
        output = client.run_shell(f"ray job submit --address http://$HEAD:8265 {arguments}").stdout
        assert find_json(output) == {"values": ["ads", "ads", "1"]}

    def test_initialized_client_session_is_used(self, head, node, client):
        command = shlex.join([sys.executable, str(DIRECTORY / "initialized_ray.py"), f"ray://{head.ip_address}:10001"])
        assert json.loads(client.run_shell(command).stdout) == compute_summary()

    @pytest.mark.parametrize(("origin", "pause_seconds"), [("client", 26), ("node", 26), ("client", 45), ("node", 45)])
    def test_result_is_identical_after_head_pauses(self, head, node, client, origin, pause_seconds):
        scenario = load("session")
        runs = round(3 / (scenario.estimate_seconds(2) - scenario.estimate_seconds(1)))
        host, address = (client, f"ray://{head.ip_address}") if origin == "client" else (node, "auto")
        with host.start_process(sys.executable, DIRECTORY / "paused_run.py", str(runs), RAY_ADDRESS=address) as process:
            assert process.stdout.readline() == "running\n", process.stderr.read()
            with head.pause_processes():
                print(file=process.stdin, flush=True)
                time.sleep(pause_seconds)
            stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == 0, stderr
        assert json.loads(stdout)["summary"] == compute_summary(runs=runs)
        if origin == "client":  # A node can keep running tasks without the head.
            assert "has stopped answering" in " ".join(json.loads(stdout)["waits"])
            assert "has stopped answering" in stderr


def test_successive_local_sessions_of_caller_are_used(open_host):
    with open_host() as host:
        command = shlex.join([sys.executable, str(DIRECTORY / "initialized_ray.py"), "local", "local"])
        completed = host.run_shell(command, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    assert json.loads(completed.stdout) == compute_summary()
