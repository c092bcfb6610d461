"""Tests on a real Ray cluster. `test_ray.py` runs them, in this order."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import rich

import actors
from tests.actors.cluster.ray_cluster import add_worker_node, start_cluster
from tests.actors.cluster.test_nodes import is_gone
from tests.actors.runtime.steps import GO, echo, obey
from tests.actors.runtime.watching import await_ready, eventually, info
from tests.support import SPAWNTREE, spawntree

pytestmark = pytest.mark.timeout(180)

NEAR, FAR = "near", "far"


@pytest.fixture(scope="module")
def cluster():
    with start_cluster() as started:
        for name in (NEAR, FAR):
            add_worker_node(started, resources={name: 1}, labels={"place": name})
        yield started


def named(title, among):
    return [process for process in among if not is_gone(process) and title in _title(process)]


def _title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def our_processes():
    return psutil.Process().children(recursive=True)


def test_mail_takes_the_relay_and_code_the_runtime_environment(cluster, start, tmp_path):
    def use_shipped_module(agent, _):
        import shipped

        return [shipped.ANSWER, os.environ["FLAVOUR"], agent.run_dir, "ray" in sys.modules]

    def send_when_told(agent, _):
        agent.send_message("/root/far", "opens the route")
        obey(agent, "hold")
        agent.send_message("/root/far", GO)

    (tmp_path / "shipped.py").write_text("ANSWER = 42")
    environment = {"working_dir": str(tmp_path), "env_vars": {"FLAVOUR": "plain"}}
    root = start(cluster=cluster.address, runtime_env=environment)
    seen = [root.spawn_agent(f"on_{at}", use_shipped_module, 1, node=at) for at in (NEAR, FAR)]
    near, far = (task.result() for task in seen)
    assert near[:2] == far[:2] == [42, "plain"]
    assert len({near[2], far[2], root.run_dir}) == 3
    assert not near[3]

    arrived = root.spawn_agent("far", obey, "hold", node={"place": FAR})
    root.spawn_agent("near", send_when_told, "go", node=NEAR)
    await_ready(root, 2)
    [bridge] = named("spawntree bridge", our_processes())
    bridge.suspend()
    root.send_message("near", GO)
    with pytest.raises(TimeoutError):
        arrived.result(0.5)
    bridge.resume()
    assert arrived.result() == ["opens the route"]

    late = add_worker_node(cluster, resources={"late": 1})

    def spawn_on_late_node():
        try:
            return root.spawn_agent("late", echo, "here", node="late")
        except actors.InvalidRequest:
            return None

    assert eventually(spawn_on_late_node).result() == "here"
    assert late.node_id[:8] in info(root, "late").node
    cluster.remove_node(late, allow_graceful=False)
    eventually(lambda: info(root, "late").node is None)


def test_every_node_cleans_up_when_the_driver_is_killed(cluster):
    program = f"""
import actors, sys
from tests.actors.runtime.steps import obey
root = actors.start(cluster={cluster.address!r})
print(root.spawn_agent("a", lambda agent, _: agent.run_dir, 1, node={FAR!r}).result())
root.spawn_agent("b", obey, "start_helpers sleep", node={FAR!r})
while "ready" not in [mail.content for mail in root.drain()]: root.wait_agent()
print(flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as driver:
        scratch, _ = driver.stdout.readline().strip(), driver.stdout.readline()
        started = [*named("spawntree ", our_processes()), *named("sleep 600", our_processes())]
        assert len(named("spawntree node", started)) == 2
        driver.kill()

    eventually(lambda: all(map(is_gone, started)))
    assert not Path(scratch).exists()


def test_the_demo_gives_the_same_answer_when_a_node_is_killed_halfway(cluster):
    arguments = ["demo", str(Path(rich.__file__).parent), "--json"]
    expected = json.loads(spawntree(*arguments, "--serial").stdout)
    on_cluster = [*SPAWNTREE, *arguments, "--jobs", "8", "--cluster", cluster.address]

    def node_with_a_worker():
        for node in cluster.worker_nodes:
            raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
            if named("/worker_", raylet.children(recursive=True)):
                return node
        return None

    with subprocess.Popen(on_cluster, stdout=subprocess.PIPE, text=True) as demo:
        cluster.remove_node(eventually(node_with_a_worker), allow_graceful=False)
        assert json.loads(demo.communicate()[0]) == expected


def test_a_cluster_that_does_not_answer_gets_one_line(cluster):
    run = spawntree("demo", Path(json.__file__).parent, "--cluster", "127.0.0.1:9")

    assert run.returncode == 1
    assert run.stderr.splitlines()[-1].startswith("spawntree: cannot use the Ray cluster")
    assert "Traceback" not in run.stderr
