"""A wait that times out or is cancelled leaves nothing behind, in the client or the supervisor."""

import asyncio
import contextlib
import gc
from types import SimpleNamespace

import pytest

from actors.rules.rates import Rates
from actors.rules.records import Node
from actors.rules.tree import Tree
from actors.supervisor import limit_requests, tree_requests, wait_requests
from actors.supervisor.clients import Client
from actors.supervisor.event_log import EventLog
from actors.supervisor.held_tasks import HeldTasks
from actors.values.options import Limits, Settings
from tests.actors.rules.simulation.clock import Clock
from tests.actors.runtime.steps import GO, obey
from tests.actors.runtime.watching import PATIENCE, await_ready


def test_the_client_keeps_nothing_of_waits_that_timed_out(root):
    async def acquire_semaphore():
        async with root.semaphore("one", 1):
            pass

    def wait_briefly(coroutine):
        asyncio.run(asyncio.wait_for(coroutine, 0.005))

    task = root.spawn_agent("a", obey, "hold")
    await_ready(root)
    root.back_off("api", 600)
    waits = [
        lambda: root.join(0),
        lambda: list(root.as_completed([task], 0)),
        lambda: task.result(0),
        lambda: root.last_task("a").result(0),
        lambda: list(root.events(timeout=0)),
        lambda: wait_briefly(root.awaitable.join()),
        lambda: wait_briefly(root.awaitable.throttle("api")),
        lambda: wait_briefly(acquire_semaphore()),
    ]

    def count_after_waits(repetitions):
        for wait in waits * repetitions:
            with contextlib.suppress(TimeoutError):
                wait()
        root.capacity()
        gc.collect()
        session = root._session
        loop_count = len(session.loop_waiter._watching)
        return len(session.channel._pending), len(task.pending.callbacks), loop_count

    with root.semaphore("one", 1):
        assert count_after_waits(1) == count_after_waits(10)
    shared = root.last_task("a")
    root.send_message("a", GO)
    assert shared.result(PATIENCE) == task.result(PATIENCE) == []


@pytest.fixture
def client(tmp_path):
    """The supervisor's side of the root's connection, in a tree with one open task."""
    clock = Clock()
    tree = Tree(Limits(), SimpleNamespace(now=clock.now, tasks_changed=id))
    tree.settle = lambda: None
    root = tree.registry.root
    tree.add(node := Node(1, "/root/a", root, Settings()))
    tree.submit(tree.new_task(root, node, "task", True, 0, 1))
    world = SimpleNamespace(tree=tree, rates=Rates(clock), events=EventLog(tmp_path, clock, 1))
    world.held_tasks = HeldTasks(world.tree, world)
    world.handle_disconnect = world.events.drop_closed_peers
    client = Client(
        world, wait_requests.HANDLERS | limit_requests.HANDLERS | tree_requests.HANDLERS
    )
    client.connection = SimpleNamespace(send=id, is_open=True)
    client.on_message(["back_off", 1, "api", 600])
    return client


@pytest.mark.parametrize("is_disconnected", [False, True])
def test_the_supervisor_drops_cancelled_requests(client, is_disconnected):
    world = client.world

    def count_entries():
        tables = [
            world.tree.registry.root.joiners,
            world.rates._by_name["api"].waiters,
            client.event_requests,
        ]
        return [len(table) for table in tables]

    for number in range(10, 40, 3):
        client.on_message(["join", number])
        client.on_message(["throttle", number + 1, "api", 0])
        client.on_message(["await_event", number + 2, world.events.last_id])
    assert count_entries() == [10, 10, 10]

    if is_disconnected:
        client.closed()
    else:
        for number in range(10, 40):
            client.on_message(["cancel_request", 0, number])
    assert count_entries() == [0, 0, 0]
    assert not client.cancel_callbacks


def test_rates_that_are_open_again_are_dropped():
    clock = Clock()
    rates, passed = Rates(clock), []
    rates.back_off("closed", 1e6)
    for number in range(10_000):
        rates.admit(f"host {number}", 1.0, lambda: True)
        clock.advance(1)
    rates.admit("closed", 0, lambda: passed.append(True))

    assert len(rates._by_name) < 100
    assert not passed
