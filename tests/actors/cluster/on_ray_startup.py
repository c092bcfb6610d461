"""Joining a real Ray cluster: jobs, GPUs and relay failures. `test_ray.py` runs these tests."""

import json
import os
import subprocess
import sys

import pytest

from tests.actors.cluster.ray_cluster import add_worker_node, start_cluster
from tests.actors.runtime.steps import echo

pytestmark = pytest.mark.timeout(180)

_NODE_GPUS = "3,5"
_MODULE = """
import os

def set_up_worker():
    os.environ["FROM_HOOK"] = "hook"

def get_variables(agent, names):
    return [os.environ.get(name) for name in names]
"""
_PROGRAM = """
import json, sys
import actors, ray, shipped

options = {}
if sys.argv[1] == "ray_init":
    environment = {"env_vars": {"FROM_PROGRAM": "program"}}
    ray.init(runtime_env=environment | {"worker_process_setup_hook": shipped.set_up_worker})
else:
    options["runtime_env"] = {"env_vars": {"FROM_JOB": "replaced", "FROM_PROGRAM": "argument"}}
with actors.start(cluster="auto", **options) as root:
    names = ["FROM_JOB", "FROM_PROGRAM", "FROM_HOOK"]
    task = root.spawn_agent("a", shipped.get_variables, names, node="worker")
    print("remote:", json.dumps(task.result()))
"""
_RELAY_FAULT = """
import os, pathlib

def install_fault():
    from actors.supervisor.cluster import carrier

    def exit_once(*arguments, **options):
        marker.touch()
        os._exit(1)

    marker = pathlib.Path(__file__).with_suffix(".done")
    if not marker.exists():
        carrier.launch = exit_once
"""


@pytest.fixture(scope="module")
def cluster():
    # The second variable selects Ray 2.50's default in later versions too.
    os.environ.update(CUDA_VISIBLE_DEVICES=_NODE_GPUS, RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="1")
    with start_cluster() as started:
        add_worker_node(started, num_gpus=2, resources={"worker": 1})
        yield started


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("ray_init", ["job", "program", "hook"]), ("argument", ["replaced", "argument", None])],
)
def test_a_job_merges_its_runtime_env_with_the_programs(cluster, tmp_path, mode, expected):
    (tmp_path / "shipped.py").write_text(_MODULE)
    (tmp_path / "program.py").write_text(_PROGRAM)
    # These are the variables that `ray job submit` sets for its entrypoint. The command itself
    # needs the dashboard, whose startup exceeds Ray's fixed timeout on a loaded machine.
    runtime_env = {"working_dir": str(tmp_path), "env_vars": {"FROM_JOB": "job"}}
    job_variables = {
        "RAY_ADDRESS": cluster.address,
        "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"runtime_env": runtime_env, "metadata": {}}),
    }

    run = subprocess.run(
        [sys.executable, "program.py", mode],
        cwd=tmp_path,
        env=os.environ | job_variables,
        capture_output=True,
        text=True,
        check=False,
    )

    assert run.returncode == 0, run.stderr
    assert f"remote: {json.dumps(expected)}" in run.stdout.splitlines()


def test_an_agent_sees_the_gpus_of_its_node(cluster, start):
    def get_visible_devices(_agent, _task):
        return os.environ["CUDA_VISIBLE_DEVICES"]

    root = start(cluster=cluster.address)
    task = root.spawn_agent("a", get_visible_devices, 1, node="GPU")

    assert task.result() == _NODE_GPUS
    assert root.list_agents("a")[0].node is not None


def test_a_relay_that_dies_before_it_starts_is_replaced(cluster, start, tmp_path):
    (tmp_path / "fault.py").write_text(_RELAY_FAULT)
    environment = {"env_vars": {"PYTHONPATH": str(tmp_path)}}

    root = start(
        cluster=cluster.address,
        runtime_env=environment | {"worker_process_setup_hook": "fault.install_fault"},
    )

    assert root.spawn_agent("a", echo, "started", node="worker").result() == "started"
    assert (tmp_path / "fault.done").exists()
