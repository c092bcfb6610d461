"""A cycle of waits fails and names its members. A wait that can end is left alone."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import actors
from tests.actors.runtime.steps import GO, obey
from tests.actors.runtime.watching import PATIENCE, await_ready, eventually, failure

PARENT_WAITS = "/root/parent waits for a task of /root/parent/child"
CHILD_WAITS = "/root/parent/child waits for a task of /root/parent"


def make_child():
    def ask_parent(agent, task):
        return agent.followup_task("/root/parent", "question").result()

    return ask_parent


def make_parent(wait):
    child = make_child()

    def parent(agent, task):
        if task == "question":
            return "answer"
        child_task = agent.spawn_agent("child", child, "go")
        wait(agent, child_task)
        return child_task.result()

    return parent


def make_async_parent(wait):
    child = make_child()

    async def parent(agent, task):
        if task == "question":
            return "answer"
        return await wait(await agent.spawn_agent("child", child, "go"))

    return parent


def make_cyclic_parents():
    def wait_in_pool(agent, task):
        with ThreadPoolExecutor(2) as pool:
            pool.submit(task.result).result()

    async def wait_in_group(task):
        async with asyncio.TaskGroup() as group:
            group.create_task(task.result())

    def wait_in_thread(agent, task):
        async def main():
            await agent.awaitable.capacity()
            await asyncio.to_thread(task.result)

        asyncio.run(main())

    def wait_after_thread_exits(agent, task):
        threading.Timer(1, int).start()

    return {
        "result": make_parent(lambda agent, task: None),
        "as_completed": make_parent(lambda agent, task: list(agent.as_completed([task]))),
        "thread pool": make_parent(wait_in_pool),
        "to_thread": make_parent(wait_in_thread),
        "thread that exits": make_parent(wait_after_thread_exits),
        "await": make_async_parent(lambda task: task),
        "task group": make_async_parent(wait_in_group),
    }


@pytest.mark.parametrize("max_active", [1, 64])
@pytest.mark.parametrize("how", make_cyclic_parents())
def test_a_cycle_of_tasks_fails_and_names_its_members(start, how, max_active):
    root = start(max_active=max_active)
    error = root.spawn_agent("parent", make_cyclic_parents()[how], "go").exception(PATIENCE)

    assert "deadlock: " in str(error)
    assert PARENT_WAITS in str(error)
    assert CHILD_WAITS in str(error)
    assert root.followup_task("parent", "question").result(PATIENCE) == "answer"


def test_a_cycle_through_join_fails(root):
    cause = failure(root.spawn_agent("parent", make_parent(lambda agent, _: agent.join()), "go"))

    assert "/root/parent waits for its descendant /root/parent/child" in cause
    assert CHILD_WAITS in cause


def test_a_cycle_through_map_fails(root):
    def ask_parent(item):
        return actors.current_agent().followup_task("/root/parent", "question").result()

    def parent(agent, task):
        return "answer" if task == "question" else list(agent.map(ask_parent, "ab", workers=2))

    cause = failure(root.spawn_agent("parent", parent, "go"))

    assert "deadlock: " in cause
    assert "/root/parent waits for a task of /root/parent/map_0_worker_" in cause


def test_one_wait_of_a_ring_fails_and_the_others_finish(root):
    def ask_next(agent, target):
        if target == "question":
            return "answer"
        obey(agent, "hold")
        try:
            return agent.followup_task(target, "question").result()
        except actors.InvalidRequest as error:
            return str(error)

    tasks = [root.spawn_agent(f"a{n}", ask_next, f"/root/a{(n + 1) % 5}") for n in range(5)]
    await_ready(root, 5)
    for task in tasks:
        root.send_message(task.path, GO)

    *answers, message = sorted(task.result(PATIENCE) for task in tasks)
    assert answers == ["answer"] * 4
    for n in range(5):
        assert f"/root/a{n} waits for a task of /root/a{(n + 1) % 5}" in message


def test_semaphores_acquired_in_opposite_orders_fail_one_holder(root):
    def acquire_both(agent, names):
        with agent.semaphore(names[0], 1):
            obey(agent, "hold")
            with agent.semaphore(names[1], 1):
                return "both"

    tasks = [root.spawn_agent(names, acquire_both, names) for names in ("xy", "yx")]
    await_ready(root, 2)
    for task in tasks:
        root.send_message(task.path, GO)

    (error,) = filter(None, [task.exception(PATIENCE) for task in tasks])
    assert "/root/xy waits for the semaphore `y`, held by /root/yx" in error.cause
    assert "/root/yx waits for the semaphore `x`, held by /root/xy" in error.cause


def make_semaphore_user():
    def use_semaphore(agent, task):
        with agent.semaphore("one", 1):
            return agent.spawn_agent("child", use_semaphore, "leaf").result() if task == "go" else 1

    return use_semaphore


def test_a_child_that_needs_its_waiting_parents_semaphore_fails(root):
    cause = failure(root.spawn_agent("parent", make_semaphore_user(), "go"))

    assert "/root/parent/child waits for the semaphore `one`, held by /root/parent" in cause
    assert PARENT_WAITS in cause


@pytest.mark.parametrize("is_async", [False, True])
def test_a_host_with_threads_can_be_a_member(host, is_async):
    script = f"""
        import asyncio, threading, time, actors

        def child(agent, task):
            with agent.semaphore("one", 1):
                pass

        async def wait(task):
            return (await asyncio.gather(task, return_exceptions=True))[0]

        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
        with actors.start() as root, root.semaphore("one", 1):
            task = root.spawn_agent("child", child, "go")
            print((asyncio.run(wait(task)) if {is_async} else task.exception()).cause)
    """

    assert "`one`, held by /root; /root waits for a task of /root/child" in host(script).output()


def make_parents_that_recover():
    def wait_with_timeout(agent, task):
        with contextlib.suppress(TimeoutError):
            task.exception(1.5)
        task.cancel()

    def cancel_from_thread(agent, task):
        threading.Timer(1.5, task.cancel).start()

    async def wait_for(task):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(task, 1.5)
        await task.cancel()
        await task

    async def cancel_from_task(task):
        await asyncio.gather(task.result(), cancel_later(task))

    async def cancel_later(task):
        await asyncio.sleep(1.5)
        await task.cancel()

    return {
        "timeout": make_parent(wait_with_timeout),
        "thread": make_parent(cancel_from_thread),
        "wait_for": make_async_parent(wait_for),
        "asyncio task": make_async_parent(cancel_from_task),
    }


@pytest.mark.parametrize("how", make_parents_that_recover())
def test_a_cycle_that_one_member_can_leave_is_no_deadlock(root, how):
    cause = failure(root.spawn_agent("parent", make_parents_that_recover()[how], "go"))

    assert cause.endswith("/root/parent/child: cancelled")


def test_a_wait_for_any_task_is_no_deadlock_while_one_can_finish(root):
    def wait_for_first(agent, task):
        other = agent.spawn_agent("other", lambda agent, _: time.sleep(1.5), "go")
        raise actors.TurnFailed(next(agent.as_completed([task, other])).path)

    assert failure(root.spawn_agent("parent", make_parent(wait_for_first), "go")).endswith("other")
    assert root.last_task("parent/child").result(PATIENCE) == "answer"


def test_probe_and_list_agents_say_whose_task_an_agent_waits_for(start):
    def parent(agent, names):
        tasks = [agent.spawn_agent(name, obey, "hold") for name in names]
        return tasks[0].result() if len(tasks) == 1 else list(agent.as_completed(tasks))

    root = start(max_active=1)
    root.spawn_agent("a", parent, "x")
    root.spawn_agent("b", parent, "vwxyz")

    eventually(lambda: root.probe("a").waiting_for == "a task of /root/a/x")
    assert root.list_agents("a")[0].waiting_for == "a task of /root/a/x"
    eventually(lambda: str(root.probe("b").waiting_for).endswith(" or 2 more"))
