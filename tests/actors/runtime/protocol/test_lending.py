"""Parents with heartbeats and semaphore holders finish, and computation keeps its slot."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.actors.runtime.steps import GO, echo, obey, ready
from tests.actors.runtime.watching import PATIENCE, await_ready, eventually, info, receive


@pytest.mark.parametrize("how", ["await", "wait_for", "timeout", "task group", "to_thread"])
def test_an_async_parent_with_a_heartbeat_lends_its_slot(start, how):
    async def parent(agent, how):
        async def send_heartbeats():
            while True:
                await agent.send_message("child", "heartbeat")
                await asyncio.sleep(0.02)

        def count_heartbeats(agent, task):
            # It keeps the only slot, so new heartbeats show that the parent's loop still runs.
            agent.drain()
            count = 0
            while count < 5:
                time.sleep(0.01)
                count += len(agent.drain())
            return "counted"

        child = agent.blocking.spawn_agent("child", count_heartbeats, "go")
        heartbeat = asyncio.create_task(send_heartbeats())
        if how == "wait_for":
            await asyncio.wait_for(child, PATIENCE)
        elif how == "timeout":
            async with asyncio.timeout(PATIENCE):
                await child
        elif how == "task group":
            async with asyncio.TaskGroup() as group:
                group.create_task(asyncio.wait_for(child, None))
        elif how == "to_thread":
            # Delayed, since the loop's thread counts as waiting while it starts a thread.
            await asyncio.to_thread(lambda: time.sleep(0.1) or child.result())
        result = await child
        heartbeat.cancel()
        return result

    root = start(max_active=1)

    assert root.spawn_agent("a", parent, how).result(PATIENCE) == "counted"
    assert root.capacity().peak_active == 1


def test_a_thread_that_waits_beside_a_heartbeat_thread_lends_the_slot(start):
    def parent(agent, task):
        def sleep_repeatedly():
            while True:
                time.sleep(0.02)

        threading.Thread(target=sleep_repeatedly, daemon=True).start()
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(agent.spawn_agent("child", echo, "ran").result).result()

    assert start(max_active=1).spawn_agent("a", parent, "go").result(PATIENCE) == "ran"


def test_a_thread_that_computes_keeps_the_slot(start):
    def parent(agent, task):
        def run_child():
            is_computing.wait()
            return agent.spawn_agent("child", lambda agent, _: time.time(), "go").result()

        is_computing = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            child_started_at = pool.submit(run_child)
            is_computing.set()
            deadline = time.time() + 1.5
            while time.time() < deadline:
                pass
            return child_started_at.result() >= deadline

    assert start(max_active=1).spawn_agent("a", parent, "go").result(PATIENCE)


def test_a_task_that_starts_to_compute_is_paused_until_the_slot_is_back(start):
    async def parent(agent, task):
        async def compute_on_request():
            while not await agent.drain():
                await asyncio.sleep(0.02)
            deadline = time.thread_time() + 0.3
            while time.thread_time() < deadline:
                pass
            await agent.send_message("/root", "computed")

        child = await agent.spawn_agent("child", obey, "work")
        await asyncio.gather(child.result(), compute_on_request())

    root = start(max_active=1)
    task = root.spawn_agent("a", parent, "go")
    await_ready(root)
    root.send_message("a", GO)
    eventually(lambda: info(root, "a").waiting_for == "its slot back")
    with pytest.raises(TimeoutError):
        task.result(1)

    assert root.drain() == []
    root.send_message("a/child", GO)
    assert receive(root)[0].content == "computed"
    task.result(PATIENCE)


def test_a_turn_counts_again_once_it_computes_in_a_thread(start):
    async def parent(agent, task):
        def compute():
            while True:
                pass

        async def compute_on_request():
            while not await agent.drain():
                await asyncio.sleep(0.02)
            await asyncio.to_thread(compute)

        child = await agent.spawn_agent("child", obey, "hold")
        await asyncio.gather(child.result(), compute_on_request())

    root = start(max_active=1)
    root.spawn_agent("a", parent, "go")
    await_ready(root)
    root.send_message("a", GO)

    eventually(lambda: info(root, "a").waiting_for is None)
    assert info(root, "a/child").waiting_for == "mail"


def test_semaphore_holders_finish_although_waiters_could_fill_max_resident(start):
    def worker(agent, is_first):
        with agent.semaphore("api", 1):
            if is_first:
                obey(agent, "work")
            return agent.spawn_agent("child", echo, "ran").result()

    root = start(max_resident=6)
    tasks = [root.spawn_agent("first", worker, True)]
    await_ready(root)
    tasks.append(root.spawn_agent("second", worker, False))
    eventually(lambda: root.probe("second").waiting_for == "a semaphore")
    for number in range(4):
        tasks.append(root.spawn_agent(f"w{number}", worker, False))
    eventually(lambda: root.capacity().resident == 6)
    root.send_message("first", GO)

    assert [task.result(PATIENCE) for task in tasks] == ["ran"] * 6
    assert root.capacity().peak_resident == 6


def test_a_holder_that_waits_for_a_queued_sibling_gets_the_reserve(start):
    def holder(agent, task):
        with agent.semaphore("api", 1):
            obey(agent, "hold")
            return agent.followup_task("/root/sibling", "ran").result()

    def waiter(agent, task):
        with agent.semaphore("api", 1):
            ready(agent)

    root = start(max_resident=3)
    task = root.spawn_agent("holder", holder, "go")
    await_ready(root)
    root.spawn_agent("waiter", waiter, "go")
    eventually(lambda: root.probe("waiter").waiting_for == "a semaphore")
    root.spawn_agent("sibling", echo, "first")
    root.send_message("holder", GO)

    assert task.result(PATIENCE) == "ran"
