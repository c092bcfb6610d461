"""The one process that talks to Ray. It joins each node's process to the supervisor's socket."""

import logging
import os
import socket
import sys
import threading
from importlib.metadata import version
from itertools import count
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.supervisor.cluster.carrier import Carrier, Relay
from actors.supervisor.launch import set_title
from transport.codec import decode, encode
from transport.link import connect

_LOOK_FOR_NODES_SECONDS = 2.0
_START_ATTEMPTS_MAX = 3
_RELAY_OPTIONS = {
    "num_cpus": 0,
    "max_restarts": 0,
    "max_concurrency": 2,
    # Agents inherit the relay's environment. The relay reserves no GPU, so by default Ray 2.50
    # would set CUDA_VISIBLE_DEVICES, and its equivalent for each other accelerator, to "".
    "runtime_env": {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}},
}
_UNREACHABLE = "none answers. Start one with `ray start --head`, or give the address of one"


class NodeLink(threading.Thread):
    def __init__(self, node: dict[str, Any], address: str) -> None:
        super().__init__(daemon=True)
        self._node, self._address = node, address
        self._relay: Any = None
        self.has_settled = threading.Event()
        self.error: str | None = None

    def run(self) -> None:
        try:
            relay = self._start_relay()
            with connect(self._address) as stream:
                stream.sendall(encode(["add_node", 0, _offer(self._node)]))
                Carrier(relay, stream).carry(self.has_settled.set)
            ray.get(relay.stop.remote(), timeout=_LOOK_FOR_NODES_SECONDS)
        except (RayError, OSError) as error:
            # Ray lists a node as alive for a while after its death, which is no reason to refuse.
            if not self.has_settled.is_set() and self._node["NodeID"] in _live_nodes():
                cause = str(error).strip().splitlines()[-1]
                self.error = f"node {_offer(self._node)[0]} cannot run agents: {cause}"
        finally:
            self.has_settled.set()
            if self._relay:
                ray.kill(self._relay)

    def _start_relay(self) -> Any:
        strategy = NodeAffinitySchedulingStrategy(self._node["NodeID"], soft=False)
        relay_class: Any = ray.remote(Relay)
        relay_class = relay_class.options(scheduling_strategy=strategy, **_RELAY_OPTIONS)
        for attempt in count(1):
            self._relay = relay_class.remote()
            try:
                theirs = ray.get(self._relay.start.remote())
                break
            except ActorDiedError:
                # Ray routes an actor's creation through any node, and fails it if that one dies.
                if attempt == _START_ATTEMPTS_MAX:
                    raise
        if theirs != version("spawntree"):
            raise OSError(f"it has spawntree {theirs}, and the driver {version('spawntree')}")
        return self._relay


def _live_nodes() -> dict[str | None, dict[str, Any]]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}  # type: ignore[no-untyped-call]


def _offer(node: dict[str, Any]) -> list[Any]:
    resources = node["Resources"]
    name = f"{node['NodeManagerHostname']}/{node['NodeID'][:8]}"
    return [name, resources.get("CPU", 0), node["Labels"], [*resources, node["NodeID"]]]


class Bridge:
    def __init__(self, supervisor_address: str, home_id: str | None) -> None:
        self._address, self._home_id = supervisor_address, home_id
        self.links: dict[str, NodeLink] = {}

    def link_new_nodes(self) -> None:
        """Also those whose link has ended while they live on: each comes back as a new node."""
        for node in _live_nodes().values():
            link = self.links.get(node["NodeID"])
            is_due = link is None or not (link.is_alive() or link.error)
            if is_due and node["NodeID"] != self._home_id:
                self.links[node["NodeID"]] = link = NodeLink(node, self._address)
                link.start()


def _open(cluster: str, runtime_env: dict[str, Any] | None, address: str) -> tuple[Bridge, Any]:
    # In a Ray job, `ray.init` otherwise refuses a runtime_env that repeats a field of the job's.
    os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"
    ray.init(cluster, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.ERROR)
    # Through Ray Client, or from a machine that is no node, the driver runs no agents.
    home_id = None if "://" in cluster else ray.get_runtime_context().get_node_id()
    here = _live_nodes().get(home_id)
    if here and here["NodeManagerHostname"] != socket.gethostname():
        home_id = here = None
    bridge = Bridge(address, home_id)
    bridge.link_new_nodes()
    for link in bridge.links.values():
        link.has_settled.wait()
        if link.error:
            raise OSError(link.error)
    return bridge, _offer(here) if here else [socket.gethostname(), 0, {}, []]


def main(descriptor: int) -> None:
    set_title("bridge")
    host = socket.socket(fileno=descriptor)
    host.set_inheritable(False)
    cluster, runtime_env, address = decode(b"".join(iter(lambda: host.recv(1 << 16), b"")))
    lifeline = connect(address)
    try:
        bridge, home = _open(cluster, runtime_env, address)
    except Exception as error:
        cause = _UNREACHABLE if isinstance(error, ConnectionError) else str(error)
        host.sendall(encode([cause.strip().partition("\n")[0] or type(error).__name__, None]))
        sys.exit(1)
    host.sendall(encode([None, home]))
    host.close()
    lifeline.settimeout(_LOOK_FOR_NODES_SECONDS)
    while True:
        try:
            lifeline.recv(1)
        except TimeoutError:
            bridge.link_new_nodes()
        except OSError:
            break
        else:
            break
    for link in bridge.links.values():
        link.join(_LOOK_FOR_NODES_SECONDS)
