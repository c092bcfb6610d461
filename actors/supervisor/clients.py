"""Who is on the other end of each connection, and how its requests reach their handlers.

A request is `[name, number, *arguments]`. Unless the number is 0 it gets one answer,
`["reply", number, value]` or `["error", number, error]`, at once or later.
"""

import socket
from collections.abc import Callable
from typing import Any, Self

from actors.rules.records import Node, Turn
from actors.rules.registry import closed
from actors.supervisor.cluster.remote_site import RemoteSite
from actors.supervisor.loop import Connection
from actors.supervisor.site import Child, Peer
from actors.supervisor.world import World
from actors.values.errors import ActorError, UnknownAgent, to_wire
from actors.values.paths import is_id

Handler = Callable[..., None]


class Client:
    """The host, an agent's process, or a program that has attached itself as the root."""

    __slots__ = (
        "_handlers",
        "cancel_callbacks",
        "child",
        "connection",
        "event_requests",
        "node",
        "on_close",
        "site",
        "world",
    )

    connection: Peer

    def __init__(self, world: World, handlers: dict[str, Handler]) -> None:
        self.world, self._handlers = world, handlers
        self.node = world.tree.registry.root
        self.child: Child | None = None
        self.site: RemoteSite | None = None
        self.on_close: tuple[Callable[[], None], ...] = ()
        self.cancel_callbacks: dict[int, Callable[[], object]] = {}
        """By the number of a request that may stay unanswered: how to drop what it has queued."""
        self.event_requests: set[int] | None = None
        """Requests that the next event answers. None while the event log has no callback for it."""

    @classmethod
    def accept(cls, world: World, handlers: dict[str, Handler], connected: socket.socket) -> Self:
        client = cls(world, handlers)
        client.connection = Connection(world.loop, connected, client.on_message, client.closed)
        return client

    def relayed(self, peer: Peer, site: RemoteSite) -> "Client":
        """The client of an agent on the node that this connection leads to."""
        client = Client(self.world, self._handlers)
        client.connection, client.site = peer, site
        return client

    def become(self, child: Child, pid: int) -> None:
        self.child, self.node = child, child.process.node
        child.connection, child.pid = self.connection, pid
        self.world.emit("loaded", self.node, pid=pid)
        self.world.tree.process_ready(child.process, pid)

    @property
    def turn(self) -> Turn | None:
        turn = self.node.turn
        return turn if turn and turn.has_begun else None

    def reply(self, request: int, value: object = None) -> None:
        self.connection.send(["reply", request, value])

    def attempt(self, request: int, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except ActorError as error:
            self.connection.send(["error", request, to_wire(error)])
        self.world.tree.settle()

    def note_progress(self) -> None:
        if self.child:
            self.child.heard_at = self.world.now()

    def find(self, target: str) -> Node:
        """The agent that an absolute path or an id stands for."""
        world = self.world
        registry = world.tree.registry
        if target[0] != "/" and is_id(target):
            run_id, agent_id = divmod(int(target.replace("-", ""), 16), 1 << 64)
            if run_id != world.run_id or agent_id not in registry.by_id:
                raise UnknownAgent(f"agent with id {target} not found")
            target = registry.by_id[agent_id].path
        if target not in registry.by_path and world.ledger.store.get("gone", target):
            raise closed(target)
        return registry.find(target)

    def on_message(self, message: list[Any]) -> None:
        self.attempt(message[1], self._handlers[message[0]], self, *message[1:])

    def closed(self) -> None:
        self.world.tree.semaphores.release_all(self)
        while self.cancel_callbacks:
            self.cancel_callbacks.popitem()[1]()
        self.world.handle_disconnect()
        if self.child and not self.site:
            self.world.home.templates.link_lost(self.child)
        for action in self.on_close:
            action()
