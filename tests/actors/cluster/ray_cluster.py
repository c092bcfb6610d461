"""A real Ray cluster, for the tests that `test_ray.py` runs in a network namespace."""

import json
from contextlib import contextmanager
from pathlib import Path

from bench.contestants.ray_actors import keep_to_loopback

# Ray 2.50 attaches a driver to an arbitrary node among those with its address, 127.0.0.1.
_WORKER_ADDRESS = "127.0.0.2"


@contextmanager
def start_cluster():
    """A cluster with only a head node, which is the driver's."""
    keep_to_loopback()
    import ray.cluster_utils

    head_options = {"include_dashboard": False}
    cluster = ray.cluster_utils.Cluster(initialize_head=True, head_node_args=head_options)
    try:
        yield cluster
    finally:
        cluster.shutdown()


def add_worker_node(cluster, **options):
    node = cluster.add_node(node_ip_address=_WORKER_ADDRESS, **options)
    # Ray 2.50 gives drivers the address in this file, which each new node overwrites.
    address_file = Path(node.get_session_dir_path(), "node_ip_address.json")
    address_file.write_text(json.dumps({"node_ip_address": "127.0.0.1"}))
    return node
