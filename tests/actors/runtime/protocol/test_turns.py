"""Tasks, steers, Results and the handle on a task."""

import time

import pytest

import actors
from actors import Activity, Status
from tests.actors.runtime.steps import GO, await_go, echo, obey, ready
from tests.actors.runtime.watching import (
    await_ready,
    contents,
    failure,
    info,
    listed,
    receive,
    status,
    was_interrupted,
)


def test_each_final_turn_gives_one_result_and_leaves_the_agent_usable(root):
    first = root.spawn_agent("a", obey, "count")
    assert (first.path, first.result(), status(root, "a")) == ("/root/a", 1, Status.COMPLETED)
    assert failure(root.followup_task("a", "count fail")) == "ValueError: on purpose"
    assert status(root, "a") == Status.ERRORED
    assert root.followup_task("a", "count").result() == 3
    assert root.followup_task("a", "checkpoint").result() is None

    mail = root.drain()
    assert contents(mail) == [1, None, 3, None]
    assert {(m.author, m.kind, m.trigger_turn) for m in mail} == {("/root/a", "result", False)}
    assert [bool(item.error) for item in mail] == [False, True, False, False]
    assert mail[1].error.startswith("ValueError: on purpose\n\nTraceback")


def test_a_failure_carries_the_remote_traceback(root):
    with pytest.raises(
        actors.TurnFailed, match=r"(?s)/root/a failed: ValueError.*in fail"
    ) as caught:
        root.spawn_agent("a", obey, "fail").result()

    assert caught.value.path == "/root/a"
    assert 'raise ValueError("on purpose")' in caught.value.traceback
    assert "runner.py" not in caught.value.traceback


def test_whatever_a_handler_raises_or_returns_ends_only_its_turn(root):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    def recurse():
        recurse()

    def misbehave(agent, task):
        if task == "recursion":
            recurse()
        if task in ("a set", "fine"):
            return {1} if task == "a set" else task
        raise {
            "exit": SystemExit(3),
            "keyboard": KeyboardInterrupt(),
            "unprintable": Unprintable(),
            "surrogate": OSError("\udc80"),
            "group": ExceptionGroup("two things", [KeyError(1), KeyError(2)]),
        }[task]

    root.spawn_agent("a", misbehave, "fine").result()
    causes = {
        "exit": "SystemExit: 3",
        "keyboard": "KeyboardInterrupt",
        "unprintable": "Unprintable",
        "surrogate": "OSError",
        "group": "two things",
        "recursion": "RecursionError",
        "a set": "type set",
    }
    for task, cause in causes.items():
        assert cause in failure(root.followup_task("a", task))
    assert root.followup_task("a", "fine").result() == "fine"
    assert len(root.drain()) == len(causes) + 2


def test_the_result_comes_after_the_turns_mail_and_finds_the_slot_free(start):
    def chatty(agent, task):
        agent.send_many("/root", range(5))
        return "done"

    root = start(max_active=1, on_full="reject")
    root.spawn_agent("a", chatty, "go")
    for number in range(20):
        assert contents(receive(root, 6)) == [0, 1, 2, 3, 4, "done"]
        assert status(root, "a") == Status.COMPLETED
        root.spawn_agent(f"b{number}", echo, "go", report=False).result()
        root.followup_task("a", "again")


def test_a_task_is_done_as_soon_as_its_result_is_seen_and_the_other_way_round(root):
    root.spawn_agent("a", echo, "start", report=False).result()
    for number in range(100):
        task = root.followup_task("a", number)
        assert contents(receive(root)) == [number]
        assert task.done()
        root.followup_task("a", number).result()
        assert contents(root.drain()) == [number]


def test_only_the_direct_parent_gets_the_result_and_it_starts_no_turn(root):
    def parent(agent, task):
        if task == "spawn":
            return agent.spawn_agent("child", echo, "first").path
        return [(mail.author, mail.content) for mail in agent.drain()]

    root.spawn_agent("a", parent, "spawn", report=False).result()

    assert root.followup_task("a/child", "asked by the root").result() == "asked by the root"
    root.join()
    assert root.drain() == []
    assert root.last_task("a").result() == "/root/a/child"
    assert root.followup_task("a", "read").result() == [
        ("/root/a/child", "first"),
        ("/root/a/child", "asked by the root"),
    ]


def test_a_result_wakes_a_waiting_parent(root):
    def parent(agent, task):
        agent.spawn_agent("child", obey, "hold")
        return agent.wait_agent().value, [(mail.kind, mail.content) for mail in agent.drain()]

    task = root.spawn_agent("a", parent, "go")
    await_ready(root)
    root.send_many("a/child", ["answer", GO])

    assert task.result() == ("mailbox", [("result", ["answer"])])


def test_without_a_report_only_the_task_shows_the_outcome(root):
    assert root.spawn_agent("a", obey, "count", report=False).result() == 1
    assert "on purpose" in failure(root.followup_task("a", "fail", report=False))
    assert root.drain() == []
    root.followup_task("a", "count").result()
    assert contents(root.drain()) == [2]


def test_tasks_for_a_running_agent_wait_for_a_turn_each(root):
    first = root.spawn_agent("a", obey, "hold")
    await_ready(root)
    later = [root.followup_task("a", "count") for _ in range(3)]

    assert (status(root, "a"), info(root, "a").queued_tasks) == (Status.RUNNING, 3)
    assert root.capacity().active == 1
    root.send_message("a", GO)
    assert [task.result() for task in [first, *later]] == [[], 1, 2, 3]
    assert contents(root.drain()) == [[], 1, 2, 3]


def test_a_task_ends_a_wait_until_a_drain_has_passed_it_over(root):
    def watch(agent, task):
        if task == "second":
            return task
        ready(agent)
        return [agent.wait_agent(), agent.wait_agent(0), agent.drain(), agent.wait_agent(0.02)]

    first = root.spawn_agent("a", watch, "first")
    await_ready(root)
    second = root.followup_task("a", "second")

    assert first.result() == [Activity.MAILBOX, Activity.MAILBOX, [], Activity.TIMEOUT]
    assert second.result() == "second"


def test_a_turn_can_take_over_queued_tasks_and_answers_them_all_at_once(root):
    first = root.spawn_agent("a", obey, "await_steer take_all")
    await_ready(root)
    root.send_message("a", 1)
    tasks = [root.followup_task("a", 2)]
    root.send_many("a", [3, 4])
    tasks += [root.followup_task("a", 5), root.followup_task("a", 6)]
    root.send_message("a", 7)
    tasks.append(root.steer("a", "now"))

    kinds = ["message", "task", "message", "message", "task", "task", "message"]
    seen = [("steer", "now"), *zip(kinds, range(1, 8), strict=True)]
    assert [task.result() for task in [first, *tasks]] == [seen] * 5
    root.join()
    assert contents(root.drain()) == [seen]


def test_a_steer_outranks_mail_in_a_wait_and_in_a_drain(root):
    task = root.spawn_agent("a", obey, "await_steer read")
    await_ready(root)
    root.send_message("a", "earlier mail")
    steer = root.steer("a", "user input")

    assert task.result() == steer.result() == ["user input", "earlier mail"]
    assert len(root.drain()) == 1


def test_a_steer_that_no_turn_reads_gets_its_own(root):
    first = root.spawn_agent("a", obey, "await_steer")
    await_ready(root)

    assert root.steer("a", "count").result() == 1
    assert first.result() is None
    assert root.steer("a", "count").result() == 2


def test_the_root_can_be_steered(root):
    root.spawn_agent("a", lambda agent, task: agent.steer("/root", task).result(), "listen")

    assert root.wait_agent() == Activity.STEER
    mail = receive(root, 2)
    assert [(item.kind, item.content) for item in mail] == [("steer", "listen"), ("result", None)]


def test_an_agent_can_give_itself_its_next_task(root):
    def count_down(agent, left):
        if left:
            agent.followup_task(agent.path, left - 1)
        return left

    root.spawn_agent("a", count_down, 3)
    root.join()

    assert contents(root.drain()) == [3, 2, 1, 0]


def test_waiting_for_a_task_with_a_timeout_stops_nothing(root):
    began = time.time()
    task = root.spawn_agent("a", obey, "hold")
    await_ready(root)
    for wait in (task.result, task.exception, root.join, lambda s: [*root.as_completed([task], s)]):
        with pytest.raises(TimeoutError):
            wait(0.01)

    assert (task.done(), task.ended_at) == (False, None)
    root.send_message("a", GO)
    assert (task.result(), task.exception(), task.done()) == ([], None, True)
    assert began <= task.queued_at <= task.started_at <= task.ended_at <= time.time()


def test_cancelling_stops_that_task_and_no_other(root):
    running = root.spawn_agent("a", obey, "hold")
    await_ready(root)
    dropped, kept = root.followup_task("a", "count"), root.followup_task("a", "count")

    assert dropped.cancel()
    assert was_interrupted(dropped)
    assert (running.done(), dropped.started_at) == (False, None)
    assert running.cancel()
    assert was_interrupted(running)
    assert kept.result() == 1
    assert not kept.cancel()
    assert contents(root.drain()) == [1]


def test_tasks_are_yielded_as_they_complete(root):
    tasks = {name: root.spawn_agent(name, obey, "hold") for name in "abc"}
    completed = root.as_completed(tasks.values())
    for name in "cab":
        root.send_message(name, GO)
        assert next(completed) is tasks[name]

    assert list(completed) == []


def test_join_waits_for_grandchildren_that_their_parent_left_running(root):
    root.spawn_agent("a", lambda agent, _: agent.spawn_agent("b", obey, "hold").path, 1).result()
    with pytest.raises(TimeoutError):
        root.join(0.02)
    root.send_message("a/b", GO)
    root.join()

    assert status(root, "a/b") == Status.COMPLETED


def test_a_batch_tells_each_failure_from_an_empty_success(root):
    def half_broken(agent, number):
        if number < 6:
            raise KeyError(number)
        return None if number == 6 else number

    tasks = [root.spawn_agent(f"a{number}", half_broken, number) for number in range(10)]

    assert [failure(task) for task in tasks[:6]] == [f"KeyError: {number}" for number in range(6)]
    assert [task.result() for task in tasks[6:]] == [None, 7, 8, 9]
    assert sum(mail.error is not None for mail in root.drain()) == 6


def test_results_start_one_turn_together_if_the_parent_opts_in(root):
    def parent(agent, task):
        if task == "spawn":
            for number in range(5):
                agent.spawn_agent(f"c{number}", echo, number)
            return agent.join()
        return agent.task.kind, sorted(mail.content for mail in agent.drain())

    root.spawn_agent("a", parent, "spawn", wake_on_result=True)
    root.join()
    assert contents(root.drain()) == [None, ("result", [0, 1, 2, 3, 4])]

    root.send_message("a/c0", "a message wakes nobody")
    root.followup_task("a/c0", 5)
    root.join()
    assert contents(root.drain()) == [("result", [5])]


def test_results_that_the_turn_has_read_wake_nobody(root):
    def parent(agent, task):
        agent.spawn_agent("child", echo, "read in time").result()
        return agent.drain()[0].content

    root.spawn_agent("a", parent, "go", wake_on_result=True)
    root.join()

    assert contents(root.drain()) == ["read in time"]


def test_a_result_left_unread_by_its_own_turn_does_not_wake_for_ever(root):
    def parent(agent, task):
        if task:
            agent.spawn_agent("child", echo, "never read")
        return agent.task.kind

    root.spawn_agent("a", parent, "go", wake_on_result=True)
    root.join()

    assert contents(root.drain()) == ["task", "result"]


def test_a_listing_takes_whole_segments_in_order_of_path(root):
    def parent(agent, task):
        agent.spawn_agent("b", echo, 1).result()
        ready(agent)
        await_go(agent)
        return [row.path for row in agent.list_agents("b")]

    root.spawn_agent("ab", obey, "fail").exception()
    task = root.spawn_agent("a", parent, "go")
    await_ready(root)

    assert [(row.path, row.status) for row in root.list_agents()] == [
        ("/root", Status.RUNNING),
        ("/root/a", Status.RUNNING),
        ("/root/a/b", Status.COMPLETED),
        ("/root/ab", Status.ERRORED),
    ]
    assert listed(root, "a") == listed(root, "/root/a") == ["/root/a", "/root/a/b"]
    assert listed(root, "nobody") == []
    root.send_message("a", GO)
    assert task.result() == ["/root/a/b"]


def test_an_existing_name_gives_its_first_task_and_takes_the_new_handler(root):
    root.spawn_agent("a", obey, "count").result()
    root.followup_task("a", "count").result()
    again = root.spawn_agent("a", lambda agent, _: -agent.state["count"], "count", exist_ok=True)

    assert again.result() == 1
    assert root.last_task("a").result() == 2
    assert root.followup_task("a", "go").result() == -2
    assert contents(root.drain()) == [1, 2, -2]
