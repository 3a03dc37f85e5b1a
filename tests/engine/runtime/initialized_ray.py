"""A program that initializes Ray at each address in its arguments and uses Slatelab. It prints the last summary."""

import json
import os
import sys

import psutil
import ray

from slatelab.engine import run
from slatelab.engine.runtime.placement import open_context, select_pool
from slatelab.scenarios import load


def describe_worker(shared, item):
    return ray.get_runtime_context().get_node_id(), os.environ.get("TEAM")


def list_raylets():
    return [process for process in psutil.Process().children(recursive=True) if process.name() == "raylet"]


for address in sys.argv[1:]:
    ray.init(address, runtime_env={"env_vars": {"TEAM": "ads"}})
    raylets = list_raylets()
    result = run(load("session"), workers=1)
    with open_context(select_pool(1, None)) as context:
        ((node_id, team),) = context.map(describe_worker, None, [0])
    assert node_id in [node["NodeID"] for node in ray.nodes()] and team == "ads"
    assert list_raylets() == raylets
    assert ray.get(ray.put(7)) == 7
    ray.shutdown()
print(json.dumps(result.summary.to_dict("records")))
