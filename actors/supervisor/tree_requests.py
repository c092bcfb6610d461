"""Requests that look at the tree, or stop a part of it."""

from dataclasses import astuple
from functools import partial
from typing import Any

from actors.rules.records import Node
from actors.supervisor.clients import Client, Handler
from actors.supervisor.event_log import agent_uuid
from actors.supervisor.world import World
from actors.values.errors import InvalidRequest
from actors.values.files import WAITING, WAITS
from transport.layout import READ, TAIL


def wake_reader(client: Client, request: int, owner_id: int) -> None:
    client.world.wake_reader(owner_id)
    if request:
        client.reply(request)


def attach(client: Client, request: int) -> None:
    client.world.attached.add(client.connection)
    client.on_close += (partial(client.world.attached.discard, client.connection),)
    client.reply(request, client.world.description)


def locate(client: Client, request: int, target: str) -> None:
    node = client.find(target)
    if client.site:
        client.world.cluster.route(client.site, node)
    client.reply(request, node.path)


def ping(client: Client, request: int) -> None:
    client.reply(request)


def interrupt(client: Client, request: int, target: str, subtree: bool) -> None:
    world, node = client.world, client.find(target)
    before = world.tree.interrupt(client.node, node, subtree=subtree)
    world.emit("interrupted", node, by=client.node.path)
    client.reply(request, before.value)


def keep_loaded(client: Client, request: int, target: str) -> None:
    client.world.tree.residency.touch(client.find(target))
    client.reply(request)


def close(client: Client, request: int, target: str, for_good: bool) -> None:
    client.world.tree.close(client.find(target), lambda: client.reply(request), for_good=for_good)


def stop_run(client: Client, _request: int) -> None:
    client.world.end_run()


def list_agents(client: Client, request: int, prefix: str | None, include_unloaded: bool) -> None:
    world = client.world
    registry = world.tree.registry
    top = registry.by_path.get(prefix) if prefix else registry.root
    if top is None:
        nodes = []
    elif include_unloaded:
        nodes = top.subtree()
    else:
        candidates = [
            registry.root,
            *(process.node for process in world.tree.residency.processes.values()),
        ]
        candidates += [turn.node for turn in world.tree.gate.holders if not turn.node.process]
        below = f"{top.path}/"
        nodes = [node for node in candidates if node is top or node.path.startswith(below)]
    client.reply(request, [_row(world, node) for node in nodes])


def _row(world: World, node: Node) -> list[Any]:
    tree = world.tree
    pid = node.process.pid if node.process else None if node.parent else world.host_pid
    uuid = agent_uuid(world.run_id, node.id)
    site_name = site.offer.name if (site := world.cluster.hosts.get(node)) else None
    status, waiting_for = tree.status(node).value, tree.waiting_for(node)
    return [node.path, status, pid, uuid, node.since, len(node.tasks), waiting_for, site_name]


def probe(client: Client, request: int, target: str) -> None:
    world, node = client.world, client.find(target)
    log = world.post.mailbox(node)

    def answer() -> None:
        unread = log.bytes_between(log.words[READ], log.words[TAIL]) + node.task_bytes
        milliseconds, kind = divmod(log.words[WAITING], 8)
        is_waiting = milliseconds and (node.parent is None or (node.turn and node.turn.has_begun))
        waiting_for = WAITS[kind]
        if waiting_for == "a task":
            waiting_for = world.tree.deadlocks.describe_awaited_tasks(node) or waiting_for
        wait = (waiting_for, milliseconds / 1000) if is_waiting else (None, None)
        child = world.child(node)
        client.reply(request, [unread, *wait, child and child.heard_at])

    world.cluster.refresh(node, answer)


def stack(client: Client, request: int, target: str) -> None:
    node = client.find(target)
    if node.parent is None:
        raise InvalidRequest("root is not a spawned agent")
    if not ((child := client.world.child(node)) and child.connection):
        raise InvalidRequest(f"`{node.path}` is not loaded")

    def answer(dump: list[Any] | None) -> None:
        if dump is None:
            raise InvalidRequest(
                f"`{node.path}` does not answer: its process {child.pid} may be stopped"
            )
        client.reply(request, dump)

    child.site.dump_stack(child, partial(client.attempt, request, answer))


def capacity(client: Client, request: int) -> None:
    client.reply(request, list(astuple(client.world.tree.capacity())))


def lock_is_stuck(client: Client, _request: int, path: str, waited_seconds: float) -> None:
    world = client.world
    world.home.free_lock(world.post.mailbox(client.find(path)), waited_seconds)


def note(client: Client, _request: int, kind: str, path: str, details: dict[str, Any]) -> None:
    node = client.find(path)
    client.world.events.emit(kind, node.path, node.id, details)


def watch_events(client: Client, request: int) -> None:
    world = client.world
    if world.lose_watcher not in client.on_close:
        client.on_close += (world.lose_watcher,)
        world.gain_watcher()
    world.events.flush()
    client.reply(request, world.events.last_id)


def await_event(client: Client, request: int, after: int) -> None:
    """A client's requests share one callback, so that those which time out leave none behind."""
    events = client.world.events
    if events.last_id > after:
        events.after(after, lambda: client.reply(request))
        return
    if client.event_requests is None:
        client.event_requests = set()
        events.after(after, partial(_answer_event_requests, client), client.connection)
    client.event_requests.add(request)
    client.cancel_callbacks[request] = partial(client.event_requests.discard, request)


def _answer_event_requests(client: Client) -> None:
    requests, client.event_requests = client.event_requests, None
    for request in requests or ():
        del client.cancel_callbacks[request]
        client.reply(request)


HANDLERS: dict[str, Handler] = {
    handler.__name__: handler
    for handler in (
        wake_reader,
        *(attach, locate, ping, interrupt, close, stop_run, list_agents, capacity),
        *(probe, stack, keep_loaded, lock_is_stuck, note, watch_events, await_event),
    )
}
