"""Requests from a turn or a root that is waiting."""

from collections.abc import Hashable
from contextlib import suppress
from functools import partial

from actors.rules.deadlocks import Wait, Waiter
from actors.rules.records import Node
from actors.supervisor.clients import Client, Handler
from actors.supervisor.world import World
from actors.values.errors import InvalidRequest, to_wire
from actors.values.files import WAITING


def blocked(client: Client, _request: int, waiting_for: str, has_timeout: bool) -> None:
    tree = client.world.tree
    if turn := client.turn:
        tree.turns.block(turn, waiting_for, has_timeout)
    elif client.node.parent is None:
        tree.gate.root_is_joining = True


def reclaim(client: Client, request: int) -> None:
    tree = client.world.tree
    if turn := client.turn:
        tree.turns.reclaim(turn, lambda: client.reply(request))
        return
    if client.node.parent is None:
        tree.gate.root_is_joining = False
    client.reply(request)


def release_held_tasks(client: Client, _request: int, is_indefinite: bool) -> None:
    """Sent by each process when it first waits for mail with a timeout, and first without one."""
    world = client.world
    world.held_tasks.release_for_wait(client.node)
    if is_indefinite:
        world.held_tasks.release_when_stalled(client.node, partial(_get_wait_state, world))


def _get_wait_state(world: World, node: Node) -> int:
    return world.post.mailbox(node).words[WAITING]


def join(client: Client, request: int) -> None:
    world, node = client.world, client.node
    world.held_tasks.release_descendants(node)

    def on_joined() -> None:
        del client.cancel_callbacks[request]
        world.post.after_results(node, lambda: client.reply(request))

    client.cancel_callbacks[request] = lambda: world.tree.cancel_join(node, on_joined)
    world.tree.join(node, on_joined)


def cancel_request(client: Client, _request: int, cancelled_request: int) -> None:
    """The client no longer waits for the reply to `cancelled_request`."""
    if cancel := client.cancel_callbacks.pop(cancelled_request, None):
        cancel()


def unwatch_task(client: Client, _request: int, task_id: int, watch: int) -> None:
    with suppress(KeyError, ValueError):
        client.world.watchers[task_id].remove((client.connection, watch))


def report_wait(
    client: Client,
    request: int,
    thread_id: int,
    kind: str,
    target_ids: list[int],
    has_timeout: bool,
    claim_numbers: list[int],
) -> None:
    """The only answer is an error, if the wait is chosen to break a deadlock."""
    if client.node.parent and not client.turn:
        return
    deadlocks, key = client.world.tree.deadlocks, _get_waiter_key(client, thread_id)
    send = client.connection.send

    def fail(message: str) -> None:
        send(["error", request, to_wire(InvalidRequest(message))])

    waiter = Waiter(client.node, client.turn or client, lambda: send(["confirm_waits"]))
    waiter.claim_numbers = claim_numbers
    deadlocks.add_wait(key, waiter, request, Wait(kind, target_ids, has_timeout, fail))
    client.cancel_callbacks[request] = lambda: deadlocks.remove_wait(key, request)


def confirm_waits(
    client: Client, _request: int, thread_id: int, wait_ids: list[int], is_whole_process: bool
) -> None:
    key = _get_waiter_key(client, thread_id)
    client.world.tree.deadlocks.confirm(key, wait_ids, is_whole_process)


def _get_waiter_key(client: Client, thread_id: int) -> Hashable:
    return client.turn or (client, thread_id)


HANDLERS: dict[str, Handler] = {
    handler.__name__: handler
    for handler in (
        blocked,
        reclaim,
        release_held_tasks,
        join,
        cancel_request,
        unwatch_task,
        report_wait,
        confirm_waits,
    )
}
