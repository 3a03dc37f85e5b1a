"""A real two-node cluster on loopback, with token authentication, whose nodes have only Slatelab's dependencies."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from slatelab.engine import evaluate, run, sample
from slatelab.engine.analyses.protocol import run_analysis
from slatelab.engine.runtime import scheduler
from slatelab.engine.runtime.clusters import Cluster
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.runtime.scheduler import WorkerPool
from slatelab.engine.whatif.sweep import run_what_ifs
from slatelab.scenarios import load
from slatelab.scenarios.evaluate import EvaluateSettings


def get_node_and_pid(shared, item):
    import ray

    time.sleep(0.05)
    return ray.get_runtime_context().get_node_id(), os.getpid()


def create_venv_without_slatelab(directory):
    """An environment that sees this one's packages as a plain directory, and so not its editable install."""
    venv.create(directory, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    (packages / "dependencies.pth").write_text(str(Path(psutil.__file__).parents[1]))
    shutil.copy(Path(__file__).with_name("fork_faults.py"), packages)
    (packages / "faults.pth").write_text("import fork_faults")
    python = directory / "bin" / "python"
    assert subprocess.run([python, "-c", "import slatelab.engine"], cwd=directory, capture_output=True).returncode
    return python


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, find_free_port):
    directory, client_port = tmp_path_factory.mktemp("cluster"), find_free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "disabled")
        patch.setenv("GRPC_ENABLE_FORK_SUPPORT", "0")  # So that forks fail only where a test injects a fault.
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        arguments = [
            create_venv_without_slatelab(directory / "venv"),
            Path(__file__).with_name("cluster_server.py"),
            str(client_port),
        ]
        with subprocess.Popen(
            arguments, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:

            def send_command(command):
                print(command, file=process.stdin, flush=True)
                assert process.stdout.readline() == "done\n"

            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield SimpleNamespace(
                address=address, client=f"ray://127.0.0.1:{client_port}", send_command=send_command, directory=directory
            )


@pytest.fixture
def inject_fork_faults(cluster):
    """A function that makes the head's next drivers crash. It returns a directory with a file per pending fault."""
    directory = cluster.directory / "venv" / "faults"
    directory.mkdir()

    def inject_faults(count):
        for index in range(count):
            (directory / str(index)).touch()
        return directory

    yield inject_faults
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def pool(cluster):
    with closing(WorkerPool(cluster=Cluster(cluster.address))) as pool:
        yield pool


def wait_for_workers(pool, node_count, wait_until):
    """The process ids of workers, once tasks have run on `node_count` nodes."""

    def list_worker_pids():
        with closing(pool.create_lease()) as lease:
            pids_by_node = dict(lease.map(get_node_and_pid, None, range(20)))
        return len(pids_by_node) == node_count and list(pids_by_node.values())

    return wait_until(list_worker_pids)


def test_tasks_use_all_nodes_including_one_that_joins(cluster, pool, wait_until):
    wait_for_workers(pool, 2, wait_until)
    cluster.send_command("add")
    wait_for_workers(pool, 3, wait_until)
    assert (pool.status.cores, pool.status.nodes) == (3, 3)
    cluster.send_command("remove")


LONG_PRESETS = ["slate", "choc-kale", "pacing", "marketplace", "ope", "screening"]


@pytest.mark.parametrize("preset", ["session", *(pytest.param(name, marks=pytest.mark.long) for name in LONG_PRESETS)])
def test_result_is_identical_after_losing_worker_and_node(cluster, pool, wait_until, preset):
    scenario = load(preset)
    runs = max(scenario.runs, round(2 / (scenario.estimate_seconds(2) - scenario.estimate_seconds(1))))
    scenario = scenario.replace(runs=runs)
    worker = wait_for_workers(pool, 2, wait_until)[0]
    faults = [lambda: cluster.send_command("remove"), psutil.Process(worker).kill]

    def inject_fault(progress):
        if faults and progress.partial:
            faults.pop()()

    with closing(pool.create_lease()) as lease:
        actual = run_what_ifs(scenario, ExecutionContext(lease, inject_fault))
    cluster.send_command("add")
    expected = run(scenario, workers=0)
    assert not faults
    assert actual.tables.keys() == expected.tables.keys()
    for name, table in (expected.tables | {"": expected.summary}).items():
        pd.testing.assert_frame_equal(actual.tables.get(name, actual.summary), table, check_exact=True)


@pytest.mark.parametrize("address_kind", ["client", pytest.param("auto", marks=pytest.mark.long)])
def test_command_uses_ray_address_variable(cluster, run_command, address_kind):
    environment = os.environ | {"RAY_ADDRESS": cluster.client if address_kind == "client" else address_kind}
    completed = run_command("run", "session", "--format", "json", env=environment)
    assert completed.returncode == 0, completed.stderr
    assert json.loads(completed.stdout)["summary"] == run(load("session"), workers=0).summary.to_dict("records")


def test_ray_initialized_by_caller_is_used_and_left_running(cluster, tmp_path):
    command = [sys.executable, Path(__file__).with_name("initialized_ray.py"), cluster.address]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert completed.returncode == 0, completed.stderr
    assert json.loads(completed.stdout) == run(load("session"), workers=0).summary.to_dict("records")


def test_wait_for_busy_cpus_is_reported_with_last_progress(pool, monkeypatch, tmp_path, caplog):
    def wait_for_file(path, item):
        deadline = time.monotonic() + 60
        while not path.exists() and time.monotonic() < deadline:
            time.sleep(0.05)

    def record_progress(progress):
        reports.append(progress)
        if progress.is_waiting:
            (tmp_path / "reported").touch()

    monkeypatch.setattr(scheduler, "BUSY_WAIT_SECONDS", 0.7)
    reports = []
    with closing(pool.create_lease()) as lease:
        context = lease.create_context(record_progress)
        context.report_progress(0.5, "Half")
        list(context.map(wait_for_file, tmp_path / "reported", range(3)))
    assert (reports[1].done, reports[1].is_waiting, reports[-1]) == (0.5, True, reports[0])
    assert "are all in use" in reports[1].message and reports[1].message in caplog.messages


def test_crashed_driver_on_head_is_retried(cluster, inject_fork_faults):
    pending = inject_fork_faults(2)
    with closing(WorkerPool(cluster=Cluster(cluster.client))) as pool, closing(pool.create_lease()) as lease:
        assert len(list(lease.map(get_node_and_pid, None, range(3)))) == 3
    assert not list(pending.iterdir())


def test_repeated_driver_crashes_are_reported(cluster, run_command, inject_fork_faults):
    inject_fork_faults(20)
    completed = run_command("run", "session", "--ray-address", cluster.client)
    assert (completed.returncode, completed.stdout) == (2, "")
    assert "could not start a driver" in completed.stderr and "Traceback" not in completed.stderr


@pytest.mark.parametrize("address_kind", ["address", "client"])
def test_wrong_token_is_reported(cluster, run_command, address_kind):
    address = getattr(cluster, address_kind)
    completed = run_command("run", "session", "--ray-address", address, env=os.environ | {"RAY_AUTH_TOKEN": "wrong"})
    assert (completed.returncode, completed.stdout) == (2, "")
    assert "token" in completed.stderr and "Traceback" not in completed.stderr


def test_ray_version_mismatch_is_reported(cluster, run_command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import ray; ray.__version__ = '2.0.0'")
    completed = run_command(
        "run", "session", "--ray-address", cluster.address, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert (completed.returncode, completed.stdout) == (2, "")
    assert "2.0.0" in completed.stderr and "Traceback" not in completed.stderr


@pytest.mark.long
@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_unresponsive_port_times_out(cluster, run_command, scheme):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        completed = run_command(
            "run", "session", "--ray-address", f"{scheme}127.0.0.1:{unresponsive_server.getsockname()[1]}"
        )
    assert (completed.returncode, completed.stdout) == (2, "")
    assert "Cannot use the Ray cluster" in completed.stderr


@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_unreachable_cluster_fails_without_local_fallback(run_command, find_free_port, scheme):
    address = f"{scheme}127.0.0.1:{find_free_port()}"
    completed = run_command("run", "session", "--ray-address", address)
    assert (completed.returncode, completed.stdout) == (2, "")
    assert f"Cannot use the Ray cluster at {address}" in completed.stderr


def test_long_log_gives_identical_bits_on_a_cluster(pool, monkeypatch, tmp_path):
    monkeypatch.setattr("slatelab.engine.data.log.MAX_SHORT_ROWS", 1000)
    monkeypatch.setattr("slatelab.engine.data.partitions._MIN_PARTITION_ROWS", 6000)
    monkeypatch.setattr("slatelab.engine.analyses.decisions.reader.get_chunk_rows", lambda log, schema: 7000)
    sample("evaluate", "Slates").to_parquet(path := tmp_path / "log.parquet")
    with closing(pool.create_lease()) as lease:
        actual = run_analysis("evaluate", path, EvaluateSettings(), ExecutionContext(lease))
    assert actual.summary.equals(evaluate(path, workers=0).summary)
