from threading import Event

from slatelab.dashboard.server import warm_up_jobs
from slatelab.dashboard.state.requests import create_simulation_request
from slatelab.engine.core.jobs import JobManager
from slatelab.scenarios import load


def test_warm_up_caches_the_default_results():
    board = JobManager(None)
    warm_up_jobs(board, Event())
    assert all(
        board.get_cached_result(create_simulation_request(load(preset)).key) for preset in ("session", "pacing", "ope")
    )


def test_warm_up_starts_no_job_after_the_server_stops():
    jobs, stopping = JobManager(None), Event()
    stopping.set()
    warm_up_jobs(jobs, stopping)
    assert jobs.get_cached_result(create_simulation_request(load("session")).key) is None
