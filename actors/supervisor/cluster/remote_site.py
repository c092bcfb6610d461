"""A node of the cluster, as the supervisor sees it."""

from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any

from actors.rules.records import Node
from actors.supervisor.cluster.relay import Inflow
from actors.supervisor.cluster.wire import Wire
from actors.supervisor.loop import Connection
from actors.supervisor.site import Child, Offer, Site, StackAnswer
from actors.values.files import MIRRORED_NOTES
from actors.values.imports import ImportSpec
from transport.layout import READ, RELEASED

if TYPE_CHECKING:
    from actors.supervisor.clients import Client
    from actors.supervisor.world import World

# Longer than a node waits, so that it has ended its agents before they go on elsewhere.
_SILENT_BEATS_MAX = 15
_VERIFIED_MAX = 256


class RemotePeer:
    """The link of an agent on a node."""

    def __init__(self, wire: Wire, key: int) -> None:
        self._wire, self._key = wire, key
        self.is_open = True
        self.on_close: Callable[[], None] = lambda: None

    def send(self, message: object) -> None:
        if self.is_open:
            self._wire.control.append(["tell", self._key, message])

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.on_close()
            del self.on_close


class RemoteSite(Site):
    def __init__(self, joined: "Client", connection: Connection, offer: Offer) -> None:
        super().__init__(offer)
        self._joined = joined
        self._world: World = joined.world
        self.wire = Wire(
            self._world.loop, connection, self, _SILENT_BEATS_MAX, self._world.home.free_lock
        )
        self.proxies: dict[Node, Inflow] = {}
        self.neighbourly: set[Node] = set()
        """Its own agents that a neighbour may have written to directly."""
        self._children: dict[int, Child] = {}
        self._clients: dict[int, Client] = {}
        self._verified: set[ImportSpec] = set()
        self._questions: dict[int, Callable[[Any], None]] = {}
        self._numbers = count(1)

    def verify(self, needs: ImportSpec, callback: Callable[[str | None], None]) -> None:
        def on_answer(error: str | None) -> None:
            if error is None:
                if len(self._verified) >= _VERIFIED_MAX:
                    self._verified.clear()
                self._verified.add(needs)
            callback(error and f"on node {self.offer.name}, {error}")

        if needs in self._verified:
            callback(None)
        else:
            self.ask("verify", on_answer, needs.to_wire())

    def fork(self, child: Child) -> None:
        process = child.process
        self._children[process.id] = child
        self.wire.control.append(["fork", process.id, process.node.id, child.needs.to_wire()])

    def kill(self, child: Child) -> None:
        self.wire.control.append(["kill", child.process.id])

    def interrupt(self, child: Child, turn_id: int) -> None:
        self.wire.control.append(["interrupt", child.process.id, turn_id])

    def cap_memory(self, child: Child, cap_bytes: int | None) -> None:
        self.wire.control.append(["cap_memory", child.process.id, cap_bytes])

    def dump_stack(self, child: Child, callback: StackAnswer) -> None:
        self.ask("dump_stack", callback, child.process.id)

    def ask(self, name: str, callback: Callable[[Any], None], *arguments: object) -> None:
        """The callback gets None if the node is lost first."""
        self._questions[number := next(self._numbers)] = callback
        self.wire.control.append([name, number, *arguments])

    def acknowledge(self, node: Node) -> None:
        """Tell the proxy how much of its mail has been read, which makes room in it."""
        if inflow := self.proxies.get(node):
            words = self._world.post.mailbox(node).words
            read_until = inflow.translate(max(words[READ], words[RELEASED]), forget=True)
            self.wire.mail.append(["was_read", node.id, read_until])

    def abandon(self) -> None:
        """End all that was going on here."""
        ending = f"was lost with node {self.offer.name}"
        while self._children:
            self._world.exited(self._children.popitem()[1], ending, was_lost=True)
        while self._questions:
            self._questions.popitem()[1](None)

    def on_answer(self, number: int, value: object) -> None:
        self._questions.pop(number)(value)

    def on_ready(self, key: int, pid: int) -> None:
        peer = RemotePeer(self.wire, key)
        self._clients[key] = client = self._joined.relayed(peer, self)
        peer.on_close = client.closed
        client.become(self._children[key], pid)

    def on_said(self, key: int, message: list[Any]) -> None:
        self._clients[key].on_message(message)

    def on_fault(self, key: int, cause: str) -> None:
        self._world.condemn(self._children[key], cause)

    def on_exited(self, key: int, ending: str) -> None:
        self._clients.pop(key, None)
        child = self._children.pop(key)
        self._world.exited(child, ending if child.pid else f"{ending} (on node {self.offer.name})")

    def on_mail(self, agent_id: int, records: bytes, end: int) -> None:
        node = self._world.tree.registry.by_id.get(agent_id)
        if node not in self.proxies:
            self.on_returned_mail(agent_id, records)
        elif self.proxies[node].land(self._world.post.mailbox(node), records, end):
            self.acknowledge(node)

    def on_returned_mail(self, agent_id: int, records: bytes) -> None:
        self._world.cluster.keep_for_later(agent_id, records)

    def on_notes(self, agent_id: int, notes: list[int]) -> None:
        if node := self._world.tree.registry.by_id.get(agent_id):
            words = self._world.post.mailbox(node).words
            for index, value in zip((READ, *MIRRORED_NOTES), notes, strict=True):
                words[index] = value

    def on_output(self, records: list[list[Any]], end: int) -> None:
        self._world.cluster.show(records, lambda: self.wire.control.append(["was_shown", end]))

    def on_memory(self, is_short: bool) -> None:
        self.is_short_of_memory = is_short
