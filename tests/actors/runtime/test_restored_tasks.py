"""Which handler runs a task that had not begun, and what starts it."""

import os
import time

import pytest

import actors
from tests.actors.runtime.steps import obey
from tests.actors.runtime.watching import (
    PATIENCE,
    await_ready,
    contents,
    eventually,
    info,
    receive,
    status,
)


def make_handler(version):
    return lambda agent, task: version


def make_parent(version):
    def parent(agent, task):
        if version == "new":
            agent.send_message("/root", "ready")
            while not agent.drain():
                time.sleep(0.002)
        child = agent.spawn_agent("child", make_handler(version), "go")
        return obey(agent, "sleep") if version == "old" else child.result()

    return parent


def store_queued_tasks(run_directory, handlers, *, exist_ok=True):
    """`parent` is cut off. Its child and the agents of `handlers` have not begun."""
    with actors.start(run_directory, max_active=1) as root:
        root.spawn_agent("parent", make_parent("old"), "go", exist_ok=exist_ok)
        await_ready(root)
        for name, handler in handlers.items():
            root.spawn_agent(name, handler, "go", exist_ok=exist_ok)


def test_agents_adopted_one_by_one_all_run_the_new_handler(start, tmp_path):
    def delegate(agent, task):
        agent.spawn_agent("helper", make_handler("new"), "go")
        agent.wait_agent()
        return agent.drain()[0].content

    store_queued_tasks(tmp_path, dict.fromkeys("abc", make_handler("old")))
    root = start(tmp_path)
    assert root.spawn_agent("a", delegate, "go", exist_ok=True).result() == "new"
    # The delay is the input under test: no timer may start the remaining tasks.
    time.sleep(1.2)

    for name in "bc":
        assert root.spawn_agent(name, make_handler("new"), "go", exist_ok=True).result() == "new"


def test_a_wait_of_the_root_leaves_a_child_to_its_running_parent(start, tmp_path):
    store_queued_tasks(tmp_path, {})
    root = start(tmp_path)
    task = root.spawn_agent("parent", make_parent("new"), "go", exist_ok=True)
    await_ready(root)
    with pytest.raises(TimeoutError):
        root.join(0)

    assert (status(root, "parent/child"), info(root, "parent/child").pid) == ("queued", None)
    root.send_message("parent", "spawn now")
    assert task.result() == "new"


WAITS = {
    "join": lambda root: root.join(PATIENCE),
    "wait_agent": receive,
    "last_task": lambda root: root.last_task("a").result(PATIENCE),
    "followup_task": lambda root: root.followup_task("a", "more").result(PATIENCE),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_starts_a_task_that_nobody_adopts(start, tmp_path, wait):
    store_queued_tasks(tmp_path, {"a": make_handler("old")})
    root = start(tmp_path)
    WAITS[wait](root)

    assert status(root, "a") == "completed"
    if wait in ("join", "wait_agent"):
        eventually(lambda: status(root, "parent/child") == "completed")


def test_an_agent_that_runs_unadopted_gets_the_mail_of_its_sibling(start, tmp_path):
    def read_mail(agent, task):
        agent.wait_agent()
        return agent.drain()[0].content

    def send_mail(agent, task):
        agent.send_message("/root/reader", "hello")

    store_queued_tasks(tmp_path, {"reader": read_mail, "writer": send_mail})

    assert start(tmp_path).last_task("reader").result(PATIENCE) == "hello"


def test_a_child_starts_when_its_parent_ends_without_repeating_the_spawn(start, tmp_path):
    store_queued_tasks(tmp_path, {})
    root = start(tmp_path)
    root.spawn_agent("parent", make_handler("new"), "go", exist_ok=True).result()

    eventually(lambda: status(root, "parent/child") == "completed")


def test_tasks_spawned_without_exist_ok_start_by_themselves(start, tmp_path):
    store_queued_tasks(tmp_path, {"a": make_handler("old")}, exist_ok=False)
    root = start(tmp_path)

    eventually(lambda: status(root, "a") == status(root, "parent/child") == "completed")


def test_a_cut_off_first_task_runs_again_ahead_of_its_follow_ups(start, tmp_path):
    with actors.start(tmp_path) as root:
        root.spawn_agent("a", obey, "sleep", exist_ok=True)
        await_ready(root)
        root.followup_task("a", "second")
    root = start(tmp_path)
    root.spawn_agent("a", lambda agent, task: task, "sleep", exist_ok=True)

    assert contents(receive(root, 2)) == ["sleep", "second"]


def test_resume_descendants_runs_only_tasks_that_still_owe_a_result(start, tmp_path):
    marker = tmp_path / "second"

    def work(agent, task):
        return task if task == "first" or marker.exists() else obey(agent, "sleep")

    with actors.start(tmp_path / "run") as root:
        root.spawn_agent("follow_up", work, "first").result()
        root.followup_task("follow_up", "owed")
        root.spawn_agent("unreported", work, "unreported", report=False)
        root.spawn_agent("superseded", work, "superseded")
        await_ready(root, 3)
    marker.touch()
    root = start(tmp_path / "run")
    root.followup_task("superseded", "newer").result()
    for _ in range(2):
        root.resume_descendants()
        root.join()

    assert contents(root.drain()) == ["newer", "owed"]
    assert status(root, "unreported") == "interrupted"


@pytest.mark.parametrize("ending", ["root.shutdown()", "os.kill(root.supervisor_pid, 9)"])
def test_tasks_and_steers_that_a_cut_off_turn_had_drained_come_again(host, ending):
    source = f"""
        def collect(agent, is_last_run):
            seen = agent.state.setdefault("seen", [])
            while len(seen) < 4:
                agent.wait_agent()
                seen += [mail.content for mail in agent.drain(tasks=True)]
                if seen == ["checkpointed"]:
                    agent.checkpoint()
                    ready(agent)
            if not os.path.exists("resumed"):
                ready(agent)
                time.sleep(600)
            return sorted(seen)

        root = actors.start("run")
        task = root.spawn_agent("a", collect, "go", exist_ok=True)
        if os.path.exists("resumed"):
            print(*task.result())
        else:
            root.followup_task("a", "checkpointed")
            await_ready(root)
            root.send_message("a", "message"), root.followup_task("a", "task")
            root.steer("a", "steer")
            await_ready(root)
            {ending}
            os.mkdir("resumed")
    """
    host(source).finish()

    assert host(source).output() == "checkpointed message steer task\n"


def test_a_held_task_starts_when_the_whole_tree_waits_for_its_mail(start, tmp_path):
    def send_go(agent, task):
        agent.send_message("/root/consumer", "go")

    with start(tmp_path, max_active=1) as root:
        root.spawn_agent("consumer", obey, "hold", exist_ok=True, lend=False)
        await_ready(root)
        root.spawn_agent("producer", send_go, 1, exist_ok=True)

    task = start(tmp_path).spawn_agent("consumer", obey, "hold", exist_ok=True)

    assert task.result(PATIENCE) == []


def test_a_replaced_childs_result_stays_dropped_after_another_rollback(root):
    def parent(agent, task):
        agent.spawn_agent(
            "child", lambda agent, task: task, "new" if agent.attempt else "old"
        ).result()
        if agent.attempt < 2:
            os._exit(1)
        return [mail.content for mail in agent.drain()]

    assert root.spawn_agent("parent", parent, "go", retries=2).result() == ["new"]
