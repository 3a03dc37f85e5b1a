"""A two-node Ray on loopback whose nodes cannot import Slatelab. It prints its address, then reads commands."""

import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

Node.start_api_server = lambda *args, **kwargs: None  # It would query cloud metadata addresses.
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "ray_client_server_port": int(sys.argv[1])})
try:
    nodes = [cluster.add_node(num_cpus=1)]
    print(cluster.address, flush=True)
    for command in sys.stdin:
        if command.strip() == "add":
            nodes.append(cluster.add_node(num_cpus=1))
        else:
            cluster.remove_node(nodes.pop(), allow_graceful=False)
        print("done", flush=True)
finally:
    cluster.shutdown()
