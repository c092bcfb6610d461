"""All the sites of a run, which agent is on which, and what follows from that for its mail."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from actors.rules.records import Node, Task
from actors.supervisor.cluster import placement
from actors.supervisor.cluster.output import RemoteOutput
from actors.supervisor.cluster.relay import Inflow, Outflow, land
from actors.supervisor.cluster.remote_site import RemoteSite
from actors.supervisor.site import Site
from actors.values.errors import InvalidRequest
from actors.values.files import HAS_NODES, NEWEST_TASK, UNREAD_STEERS, map_board
from actors.values.imports import ImportSpec
from actors.values.options import NodeChoice
from transport.doorbell import Doorbell
from transport.layout import EXEMPT, OWNER
from transport.log import Log

if TYPE_CHECKING:
    from actors.supervisor.world import World

_LOSS_NOTICE = "Node {} was lost. Messages that agents on it had sent you lately may be missing."


class Cluster:
    """Without nodes it has one site, the home machine, and does next to nothing."""

    def __init__(self, world: "World") -> None:
        self._world, self._home = world, world.home
        self.remotes: list[RemoteSite] = []
        self.has_had_nodes = False
        self.hosts: dict[Node, RemoteSite] = {}
        self._at_home: set[Node] = set()
        self._shut_down: dict[int, str] = {}
        self._board, self._board_sent = map_board(world.files), b""
        self._home_directory = ""
        with suppress(FileNotFoundError):
            self._home_directory = os.getcwd()
        self.show = RemoteOutput(world.loop, world.files).show

    def join(self, site: RemoteSite) -> None:
        self.has_had_nodes, self._board[HAS_NODES], self._board_sent = True, 1, b""
        self.remotes.append(site)
        site.wire.mail.append(["open", *self._world.description[1:], self._home_directory])

    def lose(self, site: RemoteSite) -> None:
        self.remotes.remove(site)
        for node in [node for node, host in self.hosts.items() if host is site]:
            self._unhost(node)
        # A finished turn's mail went ahead of its end, so only running ones can have lost any.
        for node in site.proxies if site.busy else ():
            self._world.notify(node, _LOSS_NOTICE.format(site.offer.name))
        for node in site.neighbourly:
            self.tell_of_loss(node, site.offer.name)
        site.abandon()

    def tell_of_loss(self, node: Node, lost_node: str) -> None:
        """Its copy is gone, with whatever only that held."""
        if not node.closing:
            self._world.ledger.store.delete("exposed", node.id)
            self._world.notify(node, _LOSS_NOTICE.format(lost_node))

    def leave(self) -> None:
        """At the run's end, have each node hand back its unread mail and go."""
        for node in list(self.hosts):
            self.forget(node, keeps_mail=not self._world.files.is_temporary)
        for site in self.remotes:
            site.wire.control.append(["leave"])

    def flush(self) -> None:
        self._outflow.pump()
        board = bytes(self._board)
        for site in self.remotes:
            if board != self._board_sent:
                site.wire.mail.append(["board", board])
            site.wire.flush()
        self._board_sent = board

    def verify(
        self, needs: ImportSpec, choice: NodeChoice, callback: Callable[[str | None], None]
    ) -> None:
        """As `Site.verify`, wherever such an agent may run."""
        if not self.has_had_nodes:
            self._home.verify(needs, callback)
            return
        answers: list[str | None] = []
        sites = placement.eligible([self._home, *self.remotes], choice)

        if not sites:
            raise InvalidRequest(f"no node of the cluster matches node={choice!r}")

        def on_answer(error: str | None) -> None:
            answers.append(error)
            if len(answers) == len(sites):
                callback(next(filter(None, answers), None))

        for site in sites:
            site.verify(needs, on_answer)

    def place(self, node: Node) -> Site | None:
        """Its site, chosen now if it has none. None if no site will do."""
        if site := self._site_of(node):
            return site
        site = self._home
        if self.has_had_nodes:
            sites = placement.eligible(
                [site, *self.remotes], self._world.ledger.launches.get_node_choice(node.id)
            )
            if not sites:
                return None
            site = placement.choose(sites, self._site_of(node.parent or node))
        site.hosted += 1
        if isinstance(site, RemoteSite):
            self.hosts[node] = site
            site.wire.mail.append(["host", node.id, node.path])
            self._outflow.add(node.id)
            for task in node.tasks.values():
                self._outflow.pump_one(node.id, task.sequence)
                site.wire.mail.append(["task", node.id, task.sequence])
            self._outflow.pump_one(node.id)
            self.publish_tasks(node)
        else:
            self._at_home.add(node)
        return site

    def route(self, site: RemoteSite, node: Node) -> None:
        """Give senders on that site a way to this agent. It never changes, which keeps order."""
        if node in site.proxies or node in site.neighbourly:
            return
        if self.hosts.get(node) is site:
            site.neighbourly.add(node)
            self._world.ledger.store.put("exposed", node.id, site.offer.name)
        else:
            site.proxies[node] = Inflow()
        site.wire.mail.append(["route", node.id, node.path, node in site.neighbourly])

    def refresh(self, node: Node, then: Callable[[], None]) -> None:
        """Bring the mailbox's header up to date with its reader."""
        if site := self.hosts.get(node):
            site.ask("report", lambda _: then(), node.id)
        else:
            then()

    def mark_task(self, task: Task) -> None:
        """Give a task its place among the records of the copy."""
        if site := self.hosts.get(task.node):
            self._outflow.pump_one(task.node.id)
            site.wire.mail.append(["task", task.node.id, task.sequence])

    def publish_tasks(self, node: Node) -> None:
        if site := self.hosts.get(node):
            words = self._world.post.mailbox(node).words
            site.wire.mail.append(["tasks", node.id, words[NEWEST_TASK], words[UNREAD_STEERS]])

    def refuse_mail(self, node: Node) -> None:
        for site in self.remotes:
            if node in site.proxies or node in site.neighbourly:
                site.wire.mail.append(["refuse_mail", node.id])

    def forget(self, node: Node, *, keeps_mail: bool) -> None:
        if node in self._at_home:
            self._at_home.remove(node)
            self._home.hosted -= 1
        for site in self.remotes:
            if site.proxies.pop(node, None) or self.hosts.get(node) is site:
                if keeps_mail:
                    self._shut_down[node.id] = node.path
                site.wire.mail.append(["forget", node.id, keeps_mail])
            if node in site.neighbourly:
                site.ask("report", partial(self._cover, site, node), 0)
        if node in self.hosts:
            self._unhost(node)

    def keep_for_later(self, agent_id: int, records: bytes) -> None:
        """Put mail that was under way to an agent that is shut down where a resume finds it."""
        if path := self._shut_down.get(agent_id):
            with suppress(FileNotFoundError):
                log = Log(self._world.files.mailbox(path))
                if log.words[OWNER] == agent_id:
                    land(log, records)

    def _cover(self, site: RemoteSite, node: Node, has_answered: object) -> None:
        if has_answered:
            site.neighbourly.discard(node)
            self._world.ledger.store.delete("exposed", node.id)

    def _site_of(self, node: Node) -> Site | None:
        return self._home if node in self._at_home else self.hosts.get(node)

    def _unhost(self, node: Node) -> None:
        self.hosts.pop(node).hosted -= 1
        self._outflow.remove(node.id)

    @cached_property
    def _outflow(self) -> Outflow:
        world = self._world
        nodes = world.tree.registry.by_id

        def send(agent_id: int, records: bytes, end: int) -> None:
            node = nodes[agent_id]
            exempt_bytes = world.post.mailbox(node).words[EXEMPT]
            self.hosts[node].wire.mail.append(["mail", agent_id, records, end, exempt_bytes])

        def ring_at_home(agent_id: int) -> None:
            # It has moved here, and a sender still rings where it was.
            if (bell := Path(world.files.doorbell(agent_id))).is_fifo():
                Doorbell(str(bell)).ring()

        return Outflow(
            world.loop, world.files, lambda key: world.post.mailbox(nodes[key]), send, ring_at_home
        )
