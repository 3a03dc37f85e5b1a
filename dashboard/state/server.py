"""The state that all sessions of this server share."""

from dataclasses import dataclass
from pathlib import Path

from slatelab.engine.core.jobs import JobManager
from slatelab.engine.text import format_count

IS_NEW_PAGE = "is_new_page"  # A session state key: whether this run is the first on its page.


@dataclass(frozen=True)
class ServerState:
    jobs: JobManager
    is_shared: bool = False  # Whether other people can reach it.
    public_url: str | None = None

    @property
    def core_count(self) -> int:
        return max(self.jobs.pool.status.cores, 1) if self.jobs.pool else 1

    def describe_host(self) -> str:
        """The machine that runs the dashboard, as its users think of it."""
        return "this server" if self.is_shared else "this computer"

    def describe_runtime(self) -> str:
        """A sentence that says where jobs run."""
        pool = self.jobs.pool
        if pool is None:
            return "Running in the dashboard's own process, on 1 core."
        status = pool.status
        runtime = f"the Ray cluster at {pool.address}" if pool.address else f"Ray on {self.describe_host()}"
        if status.state == "failed":
            return status.problem
        if wait_reason := pool.describe_wait():
            return wait_reason
        if status.state == "restarting":
            return f"Lost contact with {runtime}. Starting again; the work under way will go on."
        if status.state != "running":
            return f"Waiting for {runtime}." if pool.address else f"Starting {runtime}."
        nodes = f" on {format_count(status.nodes, 'node')}" if pool.address else ""
        restarts = f" Ray stopped and was restarted {format_count(status.restarts, 'time')}." if status.restarts else ""
        return f"Running on {runtime}, with {format_count(status.cores, 'core')}{nodes}.{restarts}"


def get_page_script(page: str) -> Path:
    """The path of the script for the page whose URL path is `page`."""
    return Path(__file__).parents[1] / "pages" / f"{page}.py"


current: ServerState  # Set when the server starts.
