"""No process of a run holds up the others, and none outlives its purpose."""

import os
import shutil
import subprocess
import threading

import psutil
import pytest

import actors
from actors import Activity
from tests.actors.runtime.processes import (
    await_gone,
    is_alive,
    process_of,
    processes_of,
    scratch_of,
    suspend,
)
from tests.actors.runtime.steps import GO, echo, obey
from tests.actors.runtime.watching import PATIENCE, await_ready, eventually, failure


@pytest.fixture
def blocked_import(root, write_module, tmp_path):
    """A fork server that is in the middle of an import which never ends."""
    marker = tmp_path / "importer"
    source = f"""
        import time
        if os.getpid() != {os.getpid()}:
            os.symlink(str(os.getpid()), {str(marker)!r})
            time.sleep(600)
    """
    root.spawn_agent("old", obey, "count").result()
    root.preload(write_module("blocks", source).handler)
    eventually(marker.is_symlink)
    return psutil.Process(int(os.readlink(marker)))


def test_a_slow_import_delays_no_spawn_crash_report_or_shutdown(root, blocked_import):
    assert root.spawn_agent("new", echo, "spawned").result(PATIENCE) == "spawned"
    assert "SIGKILL" in failure(root.followup_task("old", "die"))
    root.close_agent("new")
    assert is_alive(blocked_import)
    root.shutdown()
    assert not is_alive(blocked_import)


def test_an_import_ends_with_the_supervisor(root, blocked_import):
    everyone = processes_of(root)
    everyone[0].kill()

    await_gone(everyone)


def test_an_import_that_hangs_only_in_the_agent_fails_its_task(start, write_module):
    source = """
        import multiprocessing, time
        PID = os.getpid()
        if multiprocessing.current_process().name == "/root/a":
            time.sleep(600)
    """
    task = start(import_timeout=2).spawn_agent("a", write_module("hangs_late", source).handler, 1)

    assert "import_timeout=2" in failure(task)


@pytest.mark.parametrize("title", ["spawntree template", "spawntree spare"])
def test_a_stopped_process_delays_nothing(root, title):
    def stop_process():
        suspend(eventually(lambda: next(filter(has_title, processes_of(root)), None)))

    def has_title(process):
        is_server = process.ppid() == root.supervisor_pid
        return process.cmdline()[:1] == [title] and is_server == ("template" in title)

    root.spawn_agent("old", obey, "count").result()
    stop_process()
    assert root.spawn_agent("new", echo, "spawned").result(PATIENCE) == "spawned"
    stop_process()
    assert "SIGKILL" in failure(root.followup_task("old", "die"))
    stop_process()
    everyone = processes_of(root)
    root.shutdown()
    await_gone(everyone)


def test_a_run_goes_on_after_its_runtime_directory_is_removed(start, tmp_path, capfd):
    root = start(tmp_path)
    waiting = root.spawn_agent("waiting", obey, "hold")
    root.spawn_agent("reloaded", obey, "hold")
    await_ready(root, 2)
    root.send_message("reloaded", GO)
    root.last_task("reloaded").result()
    eventually(lambda: root.probe("waiting").waiting_for)
    shutil.rmtree(scratch_of(tmp_path))

    with pytest.raises(actors.RunEnded, match="runtime directory"):
        actors.attach(tmp_path)
    root.send_message("waiting", GO)
    assert waiting.result(PATIENCE) == []
    failure(root.followup_task("reloaded", "die"))
    root.drain()
    reloaded = root.followup_task("reloaded", "hold")
    assert root.wait_agent(PATIENCE) is Activity.MAILBOX
    eventually(lambda: root.probe("reloaded").waiting_for)
    root.send_message("reloaded", GO)
    assert reloaded.result(PATIENCE) == []
    root.spawn_agent("new", lambda *_: print("still shown"), 1).result()
    eventually(lambda: "[/root/new] still shown" in capfd.readouterr().out)
    with actors.attach(tmp_path) as attached:
        assert attached.capacity().known == 3


@pytest.mark.parametrize("starter", ["handler", "thread", "new session"])
def test_a_deadline_ends_the_subprocesses_of_its_turn(root, starter):
    def start_subprocess(agent, task):
        def start():
            sleeper = subprocess.Popen(["sleep", "600"], start_new_session=task == "new session")
            agent.state["pid"] = sleeper.pid
            sleeper.wait()

        if task == "report":
            return agent.state.get("pid")
        if task == "thread":
            threading.Thread(target=start, daemon=True).start()
            agent.wait_agent()
        return start()

    assert "timed out" in failure(root.spawn_agent("a", start_subprocess, starter, deadline=1))
    pid = root.followup_task("a", "report").result()
    eventually(lambda: not psutil.pid_exists(pid))


def test_a_deadline_spares_a_process_whose_turn_started_none(root):
    def handler(agent, task):
        if task == "block":
            agent.wait_agent()
        sleeper = agent.resource("sleeper", lambda: [subprocess.Popen(["sleep", "600"])])[0]
        # The system keeps start times in ticks of 10 ms.
        agent.wait_agent(0.03)
        return sleeper.pid

    pid = root.spawn_agent("a", handler, "start", deadline=2).result()
    process = process_of(root, "a")

    assert "timed out" in failure(root.followup_task("a", "block"))
    assert root.followup_task("a", "report").result() == pid
    assert is_alive(process)
