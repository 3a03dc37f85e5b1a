"""Which existing Ray a job should use: the address given, the caller's own Ray session, or RAY_ADDRESS."""

import json
import os
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from slatelab.engine.runtime.executor import ClusterError

CLIENT_PORT = 10001


@dataclass(frozen=True)
class Cluster:
    """An existing Ray. The other fields than `address` are set if the caller has initialized it in this process."""

    address: str
    session_id: str = ""  # Distinguishes successive sessions at the same address.
    runtime_env_json: str = field(default="", repr=False)  # It may hold secrets.


def find_cluster(address: str | None) -> Cluster | None:
    """The Ray at `address`, else the caller's, else that of RAY_ADDRESS. None if there is none, or for "local"."""
    if not address and (cluster := _find_initialized_ray()):
        return cluster
    address = address or os.environ.get("RAY_ADDRESS")
    if not address or address == "local":
        return None
    if is_job_server(address):
        raise ClusterError(_describe_job_server(address))
    return Cluster(address)


def is_job_server(address: str) -> bool:
    """Whether `address` is that of Ray's dashboard and Jobs API, which accepts commands but no tasks."""
    return address.lower().startswith(("http://", "https://"))


def _find_initialized_ray() -> Cluster | None:
    ray = sys.modules.get("ray")  # Importing it takes most of a second.
    if ray is None or not ray.is_initialized():
        return None
    context, client = ray.get_runtime_context(), ray.util.client.ray
    # Ray Client has no public accessor for its address.
    address = f"ray://{client.get_context().client_worker._conn_str}" if client.is_connected() else context.gcs_address
    return Cluster(address, f"{context.get_node_id()}/{context.get_job_id()}", json.dumps(dict(context.runtime_env)))


def _describe_job_server(address: str) -> str:
    try:
        host = urlsplit(address).hostname or "HEAD"
    except ValueError:
        host = "HEAD"
    client_address = f"ray://{f'[{host}]' if ':' in host else host}:{CLIENT_PORT}"
    command = _format_current_command()
    return (
        f"{address} is Ray's job server, which accepts whole commands but no tasks. Run one of these instead.\n"
        f"To send the tasks from here to the cluster's client port:\n"
        f"   RAY_ADDRESS={shlex.quote(client_address)} {command}\n"
        f"To upload this directory and run there, if the cluster has Slatelab installed:\n"
        f"   ray job submit --address {shlex.quote(address)} --working-dir . -- {command}\n"
        f"To run on this computer:\n"
        f"   RAY_ADDRESS=local {command}"
    )


def _format_current_command() -> str:
    """The command line of this process without --ray-address, or a placeholder in a notebook or a shell."""
    program, *arguments = sys.argv or [""]
    if Path(program).stem != "slatelab":
        is_script = program.endswith(".py") and "ipykernel" not in sys.modules
        return shlex.join(["python", os.path.relpath(program), *arguments]) if is_script else "python SCRIPT.py"
    kept_arguments = (
        argument
        for previous, argument in zip(["", *arguments], arguments, strict=False)
        if "--ray-address" not in (previous, argument.partition("=")[0])
    )
    return shlex.join(["slatelab", *kept_arguments])
