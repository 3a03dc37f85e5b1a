"""The scheduler, on a real embedded Ray."""

import os
import time
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest

from slatelab.engine.data.constraints import RowError
from slatelab.engine.data.questions import Answer, Question, QuestionError
from slatelab.engine.runtime import scheduler
from slatelab.engine.runtime.executor import CancelledError, ClusterError
from slatelab.engine.runtime.fair_share import PRIORITY_SECONDS, FairShareQueue
from slatelab.engine.runtime.scheduler import WorkerPool
from slatelab.scenarios.errors import InputError


class ColumnError(InputError):
    def __init__(self, column):
        super().__init__(f"'{column}' is empty")
        self.column = column


class PolicyError(Exception):
    pass


def add_with_delay(shared, item):
    time.sleep(0.02 * (item % 3 == 0))  # So that tasks finish out of order.
    return shared + item


def raise_policy_error(shared, item):
    raise PolicyError(f"no item {item}")


def crash_once(marker, item):
    if item == 5 and not marker.exists():
        marker.touch()
        os._exit(1)
    return item


def create_marker_file(directory, item):
    (directory / str(item)).touch()
    time.sleep(0.05)


@pytest.fixture(scope="module")
def pool():
    with closing(WorkerPool(2)) as pool:
        yield pool


@pytest.fixture
def lease(pool):
    with closing(pool.create_lease()) as lease:
        yield lease


def test_idle_worker_frees_shared_data(lease, tmp_path, wait_until):
    class SharedData:
        def __init__(self):
            self.driver_pid = os.getpid()

        def __del__(self):
            if os.getpid() != self.driver_pid:
                (tmp_path / "freed").touch()

    assert list(lease.map(lambda shared, item: item, SharedData(), [7])) == [7]
    wait_until((tmp_path / "freed").exists)


def list_ray_processes(lease):
    """The driver process and its descendants, found from one of its workers."""
    (worker,) = lease.map(lambda shared, item: os.getpid(), None, [0])
    driver = next(parent for parent in psutil.Process(worker).parents() if parent.ppid() == os.getpid())
    return [driver, *driver.children(recursive=True)]


def test_outputs_are_in_input_order(lease):
    assert list(lease.map(add_with_delay, 100, range(30))) == list(range(100, 130))


def test_large_shared_data_is_intact(lease):
    data = os.urandom(3_000_000)
    assert list(lease.map(lambda shared, index: shared[index], data, [0, -1])) == [data[0], data[-1]]


def test_user_exception_keeps_its_type(lease):
    with pytest.raises(PolicyError, match="no item 0") as caught:
        list(lease.map(raise_policy_error, None, range(3)))
    assert "in raise_policy_error" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "error",
    [
        InputError("no rows"),
        RowError("'price' is negative", 9, ["row 3"], "Correct it."),
        QuestionError(Question("Which?", [Answer("This", {"reward": "click"})]), assumptions=["'t' is the time"]),
        ColumnError("price"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_input_error_keeps_its_type_message_and_fields(lease, error):
    def raise_error(shared, item):
        raise shared

    with pytest.raises(InputError) as caught:
        list(lease.map(raise_error, error, [0]))
    assert (type(caught.value), str(caught.value)) == (type(error), str(error))
    assert vars(error).items() <= vars(caught.value).items()


def test_large_items_and_outputs_are_intact_and_writable(lease):
    def negate_array(shared, item):
        return np.negative(item[0], out=item[0]), item[1]

    array = np.arange(500_000)
    items = ((array + index, pa.table({"x": array}).slice(index * 100_000)) for index in range(4))
    for index, (negated, table) in enumerate(lease.map(negate_array, None, items)):
        assert negated.flags.writeable and np.array_equal(negated, -array - index)
        assert np.array_equal(table["x"], array[index * 100_000 :])


@pytest.mark.parametrize(("item_bytes", "output_bytes"), [(10**6, 0), (0, 10**6)])
def test_items_are_read_ahead_by_bounded_bytes(lease, monkeypatch, item_bytes, output_bytes):
    monkeypatch.setattr(scheduler, "MAX_WINDOW_BYTES", 2_500_000)
    read_indexes = []
    items = (read_indexes.append(index) or bytes(item_bytes) for index in range(20))
    outputs = lease.map(lambda size, item: bytes(size), output_bytes, items)
    read_ahead_counts = [len(read_indexes) - index for index, _ in enumerate(outputs)]
    assert max(read_ahead_counts) <= 4  # The first tasks are sent before the size of an output is known.
    assert max(read_ahead_counts[4:]) <= 2


def test_missing_package_is_reported(lease):
    with pytest.raises(ClusterError, match="lacks the Python package 'not_installed_anywhere'"):
        list(lease.map(lambda shared, name: __import__(name), None, ["not_installed_anywhere"]))


def test_task_of_killed_worker_is_retried(lease, tmp_path):
    assert list(lease.map(crash_once, tmp_path / "died", range(10))) == list(range(10))
    assert (tmp_path / "died").exists()


def test_in_flight_tasks_are_bounded_and_cancelled_on_close(pool, lease, tmp_path):
    outputs = lease.map(create_marker_file, tmp_path, range(10**9))
    next(outputs)
    lease.close()
    with pytest.raises(CancelledError):
        list(outputs)
    with closing(pool.create_lease()) as other:
        assert list(other.map(add_with_delay, 0, range(6))) == list(range(6))
    assert len(list(tmp_path.iterdir())) <= 2 * pool.max_in_flight


def test_worker_of_cancelled_task_is_killed_after_grace_period(lease, wait_until):
    outputs = lease.map(lambda shared, seconds: time.sleep(seconds) or os.getpid(), None, [0.1, 0.1, 600, 600])
    workers = [psutil.Process(next(outputs)) for _ in range(2)]
    time.sleep(0.2)
    lease.close()
    assert wait_until(lambda: not all(worker.is_running() for worker in workers))


def test_ray_uses_only_loopback_and_starts_no_dashboard(lease):
    processes = list_ray_processes(lease)
    endpoints = [
        endpoint
        for process in processes
        for connection in process.net_connections()
        for endpoint in (connection.laddr, connection.raddr)
        if endpoint
    ]
    assert endpoints
    assert all(ip_address(endpoint.ip.removeprefix("::ffff:")).is_loopback for endpoint in endpoints)
    assert not [process for process in processes if any(part.endswith("dashboard.py") for part in process.cmdline())]


@pytest.mark.parametrize("process_name", ["raylet", "gcs_server"])
def test_job_completes_after_ray_process_dies(pool, lease, wait_until, process_name):
    restart_count, outputs = pool.status.restarts, []
    process = next(process for process in list_ray_processes(lease) if process.name() == process_name)
    for output in lease.map(add_with_delay, 0, range(200)):
        outputs.append(output)
        if output == 10:
            process.kill()
    assert outputs == list(range(200))
    wait_until(lambda: pool.status.restarts == restart_count + 1)


def test_close_removes_processes_and_files(pool, lease, wait_until):
    processes = list_ray_processes(lease)
    directory = Path(processes[0].cwd())
    assert list(directory.glob("ray/session_*/sockets"))
    pool.close()
    wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes), 10)
    assert not directory.exists()


def test_queue_is_round_robin_with_priority_for_new_jobs():
    queue = FairShareQueue()
    for job in ("a", "b"):
        for index in range(3):
            queue.add_task(job, f"{job}{index}")
        queue.record_usage(job, PRIORITY_SECONDS)
    assert [queue.pop_task() for _ in range(3)] == ["a0", "b0", "a1"]
    queue.add_task("new", "new0")
    queue.add_task("new", "new1")
    assert list(iter(queue.pop_task, None)) == ["new0", "new1", "b1", "a2", "b2"]
