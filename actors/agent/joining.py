"""The host's part in spreading a tree over a Ray cluster."""

import socket
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from actors.agent.session import Session
from actors.supervisor.launch import launch
from actors.values.errors import ClusterError, InvalidRequest
from transport.codec import decode, encode

# Left to itself, Ray tries for many minutes to reach a cluster that is not there.
_IMPATIENCE = {"RAY_NUM_REDIS_GET_RETRIES": "1", "RAY_py_gcs_connect_timeout_s": "5"}


def check_cluster(cluster: object, runtime_env: object) -> None:
    if not isinstance(cluster, str) or cluster in ("", "local"):
        raise InvalidRequest(f'cluster must be "auto" or the address of a Ray cluster: {cluster!r}')
    if not isinstance(runtime_env, Mapping | None):
        raise InvalidRequest(f"runtime_env must be a mapping, not {type(runtime_env).__name__}")
    if find_spec("ray") is None:
        raise ClusterError("a cluster needs Ray: install spawntree with its extra `ray`")


def join_cluster(
    session: Session, cluster: str, runtime_env: Mapping[str, Any] | None
) -> "subprocess.Popen[bytes]":
    """Start the bridge, and return it once every node has joined."""
    ray = sys.modules.get("ray")
    if runtime_env is None and ray and ray.is_initialized():
        runtime_env = dict(ray.get_runtime_context().runtime_env)
        # `ray.init` has already registered the hook in `env_vars`, and refuses to do so twice.
        runtime_env.pop("worker_process_setup_hook", None)
    order = encode([cluster, runtime_env and dict(runtime_env), session.run.files.socket])
    # Ray is talkative, and a failure to connect has to come out as one line.
    bridge, stream = launch(
        "actors.supervisor.cluster.bridge", new_session=True, is_mute=True, default_env=_IMPATIENCE
    )
    try:
        with stream:
            stream.sendall(order)
            stream.shutdown(socket.SHUT_WR)
            answer = b"".join(iter(lambda: stream.recv(1 << 16), b""))
        error, home = decode(answer) if answer else ("Ray gave up", None)
        if home is None:
            raise ClusterError(f"cannot use the Ray cluster {cluster!r}: {error}")
        session.channel.call("describe_home", home)
    except BaseException:
        bridge.kill()
        bridge.wait()
        raise
    return bridge
