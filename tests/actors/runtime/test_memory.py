"""Memory decides admission too, and an unloaded agent takes none."""

import importlib
import mmap
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import actors
from actors import Status
from actors.supervisor.memory import FreeMemory
from tests.actors.runtime.processes import is_alive, process_of, processes_of
from tests.actors.runtime.steps import GO, echo, obey
from tests.actors.runtime.watching import await_ready, eventually, failure, info, status

MIB = 1 << 20


def test_low_memory_unloads_idle_agents_then_holds_work_back_and_says_why(start):
    root = start(min_free_memory=2 * psutil.virtual_memory().total)
    root.spawn_agent("idle", obey, "count").result()
    root.spawn_agent("busy", obey, "work")
    await_ready(root)
    held_back = root.spawn_agent("held_back", obey, "count")

    eventually(lambda: info(root, "idle").pid is None)
    assert status(root, "held_back") == Status.QUEUED
    assert "memory is low" in root.capacity().reason
    with pytest.raises(actors.CapacityError, match="memory is low") as caught:
        root.followup_task("idle", "count", on_full="reject")
    assert (caught.value.limit, caught.value.retryable) == ("min_free_memory", True)
    root.send_message("busy", GO)
    assert held_back.result() == 1
    assert root.followup_task("idle", "count").result() == 2


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/app", ("pod/memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/pod/app",
            ("memory/pod/memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limit_counts_and_its_file_cache_does_not(tmp_path, membership, files):
    def shortage_with_cache(mebibytes):
        limit.with_name("memory.stat").write_text(f"{files[2]} {mebibytes * MIB}\n")
        return FreeMemory(None, tmp_path / "cgroup", tmp_path).shortage()

    (tmp_path / "cgroup").write_text(membership)
    (limit := tmp_path / files[0]).parent.mkdir(parents=True)
    limit.write_text(str(200 * MIB))
    limit.with_name(files[1]).write_text(str(198 * MIB))

    assert shortage_with_cache(1) == "memory is low: 3 MiB is free, and min_free_memory is 10 MiB"
    assert shortage_with_cache(50) is None


def test_a_memory_cap_counts_subprocesses_and_fails_that_turn_alone(root):
    def greedy(agent, task):
        if task == "itself":
            agent.resource("hoard", lambda: b"x" * (120 * MIB))
            time.sleep(600)
        if task == "helper":
            hoard = f"import time; hoard = b'x' * {120 * MIB}; time.sleep(600)"
            subprocess.run([sys.executable, "-S", "-c", hoard])
        return obey(agent, task)

    neighbour = root.spawn_agent("neighbour", obey, "hold", max_memory=80 * MIB)
    root.spawn_agent("a", greedy, "count", max_memory=80 * MIB).result()
    for task in ("itself", "helper"):
        cause = failure(root.followup_task("a", task))
        assert cause.startswith("out of memory")
        assert cause.endswith("max_memory is 80 MiB")

    root.send_message("neighbour", GO)
    assert neighbour.result() == []
    assert root.followup_task("a", "count").result() == 2


@pytest.mark.parametrize("kind", ["shared mapping", "copy on write", "zombie child"])
def test_a_memory_cap_counts_shared_pages_and_ignores_zombies(root, kind):
    def allocate(agent, kind):
        if kind == "zombie child":
            if (pid := os.fork()) == 0:
                os._exit(0)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            agent.resource("pages", lambda: b"x" * (120 * MIB))
        elif kind == "copy on write":
            for number in range(3):
                agent.resource(f"pages {number}", lambda: b"x" * (40 * MIB))
                if os.fork() == 0:
                    signal.pause()
        else:
            pages, (read_end, write_end) = mmap.mmap(-1, 120 * MIB), os.pipe()
            is_child = os.fork() == 0
            for offset in range(0, len(pages), MIB):
                if is_child:
                    os.read(read_end, 1)
                pages[offset : offset + MIB] = b"x" * MIB
                os.write(write_end, b"" if is_child else b"1")
        threading.Event().wait()

    task = root.spawn_agent("a", allocate, kind, max_memory=80 * MIB)
    assert task.exception(30).cause.startswith("out of memory")


def test_pages_inherited_from_the_fork_server_do_not_count(tmp_path, monkeypatch, start):
    (tmp_path / "large_module.py").write_text(
        f"DATA = b'x' * {300 * MIB}\n"
        "def wait_for_mail(agent, task): return bool(agent.wait_agent())"
    )
    monkeypatch.syspath_prepend(tmp_path)
    handler = importlib.import_module("large_module").wait_for_mail
    del sys.modules["large_module"].DATA
    root = start()
    task = root.spawn_agent("small", handler, "go", max_memory=40 * MIB)
    eventually(lambda: task.done() or root.probe("small").waiting_for)

    # The caps are sampled in rotation, so this failure shows that `small` was sampled too.
    assert failure(root.spawn_agent("control", obey, "hold", max_memory=1)).startswith("out of")
    root.send_message("small", GO)
    assert task.result() is True


def test_unloading_gives_an_agents_memory_back(start):
    def touch(agent, task):
        agent.resource("model", lambda: b"x" * (100 * MIB))

    def used():
        return sum(process.memory_full_info().uss for process in processes_of(root))

    root = start(max_resident=1)
    # The fork server imports the module of `echo` now, and not between the two measurements.
    root.spawn_agent("b", echo, 1).result()
    root.spawn_agent("a", touch, "go").result()
    loaded, process = used(), process_of(root, "a")
    root.followup_task("b", 1).result()

    assert not is_alive(process)
    assert loaded - used() > 90 * MIB


def test_five_hundred_agents_pass_through_eight_processes(start):
    def count_siblings(agent, task):
        return obey(agent, "count"), len(psutil.Process().parent().children()) if task else 0

    root = start(max_resident=8)
    tasks = [root.spawn_agent(f"a{n}", count_siblings, n % 25 == 0) for n in range(500)]

    assert 1 <= max(task.result()[1] for task in tasks) <= 8
    assert root.capacity().peak_resident == 8
    assert info(root, "a0").pid is None
    assert root.followup_task("a0", False).result() == (2, 0)
