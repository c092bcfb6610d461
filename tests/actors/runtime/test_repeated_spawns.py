"""A spawn of an existing name is compared with the agent's first task."""

import dataclasses
import os
import shutil
from pathlib import Path

import pytest

import actors
from tests.actors.runtime.processes import contents_of
from tests.actors.runtime.steps import echo, obey
from tests.actors.runtime.watching import await_ready, contents, known, receive

LONG_TEXT = "x" * 100_000


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (2, 5, "its first task is 2, and this one is 5"),
        (1, 1.0, "is 1, and this one is 1.0"),
        ({"a": 1}, [["a", 1]], r"is \{'a': 1\}, and this one is \[\['a', 1\]\]"),
        ({"text": LONG_TEXT, "z": 1}, {"z": 2, "text": LONG_TEXT}, "'z': 1.*'z': 2"),
        (f"{LONG_TEXT}a{LONG_TEXT}", f"{LONG_TEXT}b{LONG_TEXT}", "differ in a part not shown"),
    ],
    ids=["number", "type", "container", "key", "long text"],
)
def test_exist_ok_refuses_another_task_and_changes_nothing(root, first, second, expected):
    root.spawn_agent("a", echo, first).result()
    with pytest.raises(actors.InvalidRequest, match=f"{expected}.*close_agent") as refusal:
        root.spawn_agent("a", lambda agent, task: "replaced", second, exist_ok=True)

    assert len(str(refusal.value)) < 500
    assert root.followup_task("a", "unchanged").result() == "unchanged"


def test_a_resumed_run_compares_tasks_without_their_dict_order(start, tmp_path):
    @dataclasses.dataclass
    class Job:
        options: dict

    def make_task(items):
        return {"jobs": [(Job(dict(items)),)], **dict(items)}

    items = [("b", 1), (2, None), (("a", 1), float("nan"))]
    with actors.start(tmp_path) as root:
        root.spawn_agent("a", lambda agent, task: "stored", make_task(items)).result()
    root = start(tmp_path)

    assert root.spawn_agent("a", echo, make_task(items[::-1]), exist_ok=True).result() == "stored"
    with pytest.raises(actors.InvalidRequest, match="another task"):
        root.spawn_agent("a", echo, make_task(items[1:]), exist_ok=True)


def test_a_large_first_task_is_not_kept(tmp_path):
    with actors.start(tmp_path) as root:
        root.spawn_agent("a", lambda agent, task: None, [LONG_TEXT] * 100).result()

    assert len(contents_of(tmp_path)[Path("tree.sqlite")]) < len(LONG_TEXT)


def test_an_unresolved_first_task_of_format_1_is_compared(start, tmp_path):
    root = start(shutil.copytree(Path(__file__).parent / "formats/1", tmp_path / "run"))

    with pytest.raises(actors.InvalidRequest, match="its first task is 'history'"):
        root.spawn_agent("unstarted", echo, "other", exist_ok=True)
    assert root.spawn_agent("unstarted", echo, "history", exist_ok=True).result() == "history"


@pytest.mark.parametrize("exist_ok", [False, True])
@pytest.mark.parametrize("has_other_mail", [False, True])
def test_a_retry_with_another_task_gets_a_new_child(root, exist_ok, has_other_mail):
    def child(agent, number):
        agent.state.setdefault("numbers", []).append(number)
        agent.spawn_agent(f"grandchild_{number}", echo, number).result()
        agent.send_message(agent.path.rpartition("/")[0], f"note {number}")
        return agent.state["numbers"]

    def parent(agent, task):
        if has_other_mail and not agent.attempt:
            agent.send_message(agent.path, "other")
        result = agent.spawn_agent("child", child, agent.attempt, exist_ok=exist_ok).result()
        if not agent.attempt:
            raise ValueError
        return result, [mail.content for mail in agent.drain()]

    result = root.spawn_agent("a", parent, "go", retries=1).result()

    assert result == ([1], ["other"] * has_other_mail + ["note 1", [1]])
    assert known(root) == ["/root/a", "/root/a/child", "/root/a/child/grandchild_1"]


def test_a_retry_replaces_a_running_child_and_keeps_one_with_the_same_task(root):
    def parent(agent, task):
        same = agent.spawn_agent("same", lambda agent, task: os.getpid(), "go").result()
        other = agent.spawn_agent("other", obey, "count" if agent.attempt else "count sleep")
        if not agent.attempt:
            agent.drain()
            agent.send_message("/root", same)
            agent.wait_agent()
            raise ValueError
        return same, other.result()

    task = root.spawn_agent("a", parent, "go", retries=1)
    (pid,) = set(contents(receive(root, 2))) - {"ready"}
    root.send_message("a", "fail now")

    assert task.result() == (pid, 1)


def test_a_cut_off_task_that_spawns_another_task_gets_its_answer(start, tmp_path):
    def make_parent(number):
        def parent(agent, task):
            result = agent.spawn_agent("child", echo, number).result()
            return obey(agent, "sleep") if number == 1 else result

        return parent

    with actors.start(tmp_path) as root:
        root.spawn_agent("a", make_parent(1), "go")
        await_ready(root)

    assert start(tmp_path).spawn_agent("a", make_parent(2), "go", exist_ok=True).result() == 2


def make_reporter():
    def report_process(agent, task):
        if task == "hold":
            obey(agent, "hold")
        agent.state["turn_count"] = agent.state.get("turn_count", 0) + 1
        return os.getpid(), os.environ["MODE"], agent.state["turn_count"]

    return report_process


@pytest.mark.parametrize("pin", [False, True])
def test_only_a_changed_launch_gives_an_idle_agent_a_new_process(root, pin):
    handler = make_reporter()

    def run_turn(mode):
        root.spawn_agent("a", handler, "go", env={"MODE": mode}, pin=pin, exist_ok=True).result()
        return root.followup_task("a", "go").result()

    first, same, changed = map(run_turn, ["old", "old", "new"])

    assert first[0] == same[0] != changed[0]
    assert changed[1:] == ("new", 4)


def test_a_running_turn_finishes_before_its_process_is_replaced(root):
    handler = make_reporter()
    root.spawn_agent("a", handler, "hold", env={"MODE": "old"})
    await_ready(root)
    running = root.spawn_agent("a", handler, "hold", env={"MODE": "new"}, exist_ok=True)
    queued = root.followup_task("a", "next")
    root.send_message("a", "go")

    assert (running.result()[1:], queued.result()[1:]) == (("old", 1), ("new", 2))
    assert running.result()[0] != queued.result()[0]


def test_a_launch_may_change_while_the_process_is_loading(root):
    handler = make_reporter()
    for index in range(10):
        root.spawn_agent(f"a{index}", handler, "go", env={"MODE": "old"})
        root.spawn_agent(f"a{index}", handler, "go", env={"MODE": "new"}, exist_ok=True)

    assert {root.followup_task(f"a{index}", "go").result()[1:] for index in range(10)} == {
        ("new", 2)
    }
