"""The agents' processes: forking each from its fork server, and learning of its exit."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

import psutil

from actors.supervisor import reaping
from actors.supervisor.fork_server_link import ForkServerLink
from actors.supervisor.fork_servers import ForkServers
from actors.supervisor.loop import Connection, Loop
from actors.supervisor.run_directory import is_alive
from actors.supervisor.site import Child
from actors.values.imports import ImportSpec
from actors.values.options import Limits
from transport.link import encode_unlimited

_ORPHAN_POLL_SECONDS = 0.005
_LINKLESS_SECONDS = 0.1
_WATCHDOG_INTERVAL_SECONDS = 0.1
_SILENCE_SECONDS_MAX = 5.0


class Templates:
    def __init__(
        self,
        loop: Loop,
        run: list[Any],
        run_lock: int,
        on_exit: Callable[[Child, str], None],
        on_sigterm: Callable[[], None],
        restore_directory: Callable[[], bool],
    ) -> None:
        self._loop, self._limits = loop, Limits(**run[1])
        self._on_exit, self._on_sigterm = on_exit, on_sigterm
        self._restore_directory = restore_directory
        self.by_pid: dict[int, Child] = {}
        self._by_ticket: dict[int, Child] = {}
        self._tickets = count(1)
        self._parents: dict[Child, ForkServerLink] = {}
        self._loading: dict[Child, float] = {}
        """The processes that are yet to connect, and for how many seconds each has been blocked."""
        self._exiting: set[Child] = set()
        self._next_spare_server: ForkServerLink | None = None
        self._is_watchdog_running = False
        self._signals = reaping.watch_children()
        loop.watch(self._signals[0], self._reap)
        self._pool = ForkServers(
            loop,
            run,
            run_lock,
            self._limits.import_timeout,
            on_message=self._on_message,
            on_start=self._on_server_start,
            on_request=self._start_watchdog,
            on_loss=self._on_server_loss,
            before_start=restore_directory,
        )
        self._pool.start({})

    def verify(self, needs: ImportSpec, callback: Callable[[str | None], None]) -> None:
        """Call back with None if the names can be imported, or else with the reason."""
        self._pool.find(needs, lambda _server, error: callback(error))

    def fork(self, child: Child) -> None:
        child.ticket = ticket = next(self._tickets)
        self._by_ticket[ticket] = child

        def fork_from(server: ForkServerLink | None, error: str | None) -> None:
            if ticket not in self._by_ticket:
                return
            if server:
                self._request_fork(server, child)
            else:
                self._fail_unforked(child, f"could not be started: {error}")

        self._pool.find(child.needs, fork_from)

    def claim(self, ticket: int, pid: int) -> Child | None:
        """The child that a ticket stands for. The fork server and the child both name its pid."""
        if child := self._by_ticket.pop(ticket, None):
            child.pid, self.by_pid[pid] = pid, child
        child = self.by_pid.get(pid)
        return child if child and child.ticket == ticket else None

    def kill(self, child: Child) -> None:
        child.is_doomed = True
        if child.pid is None:
            # If it is still forked, its ticket is refused and it is killed.
            self._fail_unforked(child, "was never started")
        elif self.by_pid.get(child.pid) is child:
            reaping.kill_agent(child.pid)
            self._expect_exit(child)

    def link_lost(self, child: Child) -> None:
        """It is dying, or of no further use. One that exits by itself keeps its own exit code."""
        if not child.process.leaving:
            self._loop.later(_LINKLESS_SECONDS, lambda: self.kill(child))
        self._expect_exit(child)

    def close(self) -> None:
        for pid in self.by_pid:
            reaping.kill_agent(pid)
        for server in self._pool.servers:
            server.process.kill()
            server.process.wait()
        reaping.kill_strays(())

    def _request_fork(self, server: ForkServerLink, child: Child) -> None:
        self._restore_directory()
        if not server.has_spare and self._count_processes() > self._limits.max_resident:
            for other in self._pool.servers:
                if other.has_spare:
                    other.has_spare = False
                    other.send("drop_spare")
                    break
        self._parents[child], self._loading[child] = server, 0.0
        server.children.add(child)
        node = child.process.node
        # Encoded here, since each page that the fork server writes to is lost to sharing.
        spec = None if child.needs == server.spec else child.needs.to_wire()
        identity = encode_unlimited([child.ticket, node.id, node.path, child.mailbox_file, spec])
        server.send("fork", child.ticket, identity)
        server.has_spare, self._next_spare_server = False, server
        self._add_spare()
        self._start_watchdog()

    def _count_processes(self) -> int:
        spare_count = sum(server.has_spare for server in self._pool.servers)
        return len(self.by_pid) + len(self._by_ticket) + spare_count

    def _add_spare(self) -> None:
        """A spare counts towards `max_resident`. A dead one is replaced after the next spawn."""
        server = self._next_spare_server
        if server and self._count_processes() < self._limits.max_resident:
            self._next_spare_server = None
            if not server.is_retired:
                server.has_spare = True
                server.send("add_spare")

    def _fail_unforked(self, child: Child, ending: str) -> None:
        if self._by_ticket.pop(child.ticket, None):
            self._detach(child)
            self._loop.later(0, lambda: self._on_exit(child, ending))

    def _detach(self, child: Child) -> None:
        self._loading.pop(child, None)
        self._exiting.discard(child)
        if server := self._parents.pop(child, None):
            server.children.remove(child)
            if server.is_retired:
                self._loop.later(0, lambda: self._pool.stop_if_unused(server))

    def _on_message(self, _server: ForkServerLink, message: list[Any]) -> None:
        match message:
            case ["forked", ticket, pid]:
                if self.claim(ticket, pid) is None:
                    reaping.kill_agent(pid)
            case ["not forked", ticket, reason] if ticket in self._by_ticket:
                self._fail_unforked(self._by_ticket[ticket], f"could not be started: {reason}")
            case ["exited", pid, code]:
                self._exited(pid, code)

    def _on_server_start(self, server: ForkServerLink) -> None:
        server.send("adopt", [pid for pid, child in self.by_pid.items() if child.is_orphan])

    def _on_server_loss(self, server: ForkServerLink) -> None:
        children, orphan_pids = list(server.children), []
        server.children.clear()
        for child in children:
            del self._parents[child]
            if child.pid:
                child.is_orphan = True
                orphan_pids.append(child.pid)
                self._check_orphan(child, again=child.is_doomed)
            else:
                del self._by_ticket[child.ticket], self._loading[child]
                self.fork(child)
        for other in self._pool.servers if orphan_pids else ():
            other.send("adopt", orphan_pids)
        self._kill_strays()

    def _expect_exit(self, child: Child) -> None:
        if child in self._parents:
            self._exiting.add(child)
            self._start_watchdog()
        self._check_orphan(child, again=True)

    def _start_watchdog(self) -> None:
        if not self._is_watchdog_running:
            self._is_watchdog_running = True
            self._loop.later(_WATCHDOG_INTERVAL_SECONDS, self._run_watchdog)

    def _run_watchdog(self) -> None:
        """Keep a stopped or stuck process from holding up others. It runs only while one might."""
        self._is_watchdog_running, now = False, monotonic()
        for child in list(self._loading):
            if child.connection:
                del self._loading[child]
            elif child.pid and not child.is_doomed:
                reaping.send_signal(child.pid, signal.SIGCONT)
                self._check_import_time(child)
        awaited = {self._parents.get(child) for child in self._exiting if child.is_doomed}
        awaited |= {self._parents.get(child) for child in self._loading if child.pid is None}
        involved = {self._parents.get(child) for child in (*self._exiting, *self._loading)}
        for server in list(self._pool.servers):
            if server in involved or server.offers or server.importing_for:
                reaping.send_signal(server.process.pid, signal.SIGCONT)
                self._start_watchdog()
            if server not in awaited:
                server.silent_since = None
            elif now - (silent_since := server.silent_since or now) > _SILENCE_SECONDS_MAX:
                self._pool.stop(server)
            else:
                server.silent_since = silent_since
        if self._loading:
            self._start_watchdog()

    def _check_import_time(self, child: Child) -> None:
        """Time spent waiting for a core does not count, since many agents may import at once."""
        timeout = self._limits.import_timeout
        with suppress(psutil.Error):
            process = psutil.Process(child.pid)
            if process.status() != psutil.STATUS_RUNNING:
                self._loading[child] += _WATCHDOG_INTERVAL_SECONDS
            if self._loading[child] + sum(process.cpu_times()[:2]) > timeout:
                child.ending = f"was killed: its imports passed import_timeout={timeout:g} s"
                self.kill(child)

    def _reap(self) -> None:
        if signal.SIGTERM in self._signals[0].recv(4096):
            self._on_sigterm()
        exit_codes = dict(reaping.exited_children())
        dead_servers = [each for each in self._pool.servers if each.process.pid in exit_codes]
        for server in dead_servers:
            server.process.returncode = exit_codes.pop(server.process.pid)
        for pid, code in exit_codes.items():
            self._orphan_exited(pid, code)
        for server in dead_servers:
            server.connection.read_rest()
            server.connection.close()

    def _check_orphan(self, child: Child, *, again: bool) -> None:
        """An orphan's end reaches us as a signal only where the system lets us adopt it."""
        pid = child.pid
        if pid is None or not child.is_orphan or self.by_pid.get(pid) is not child:
            return

        def check() -> None:
            if self.by_pid.get(pid) is not child:
                return
            try:
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                if not is_alive(pid):
                    self._orphan_exited(pid, None)
                elif again:
                    self._check_orphan(child, again=True)

        self._loop.later(_ORPHAN_POLL_SECONDS, check)

    def _orphan_exited(self, pid: int, code: int | None) -> None:
        if pid in self.by_pid:
            reaping.send_signal(-pid, signal.SIGKILL)
            for server in self._pool.servers:
                server.send("forget", pid)
            self._kill_strays()
            self._exited(pid, code)

    def _kill_strays(self) -> None:
        reaping.kill_strays({*(server.process.pid for server in self._pool.servers), *self.by_pid})

    def _exited(self, pid: int, code: int | None) -> None:
        if child := self.by_pid.pop(pid, None):
            if isinstance(child.connection, Connection):
                child.connection.read_rest()
                child.connection.close()
            if child.connection is None and self._restore_directory():
                child.ending = "could not connect: the run's runtime directory had been removed"
            self._detach(child)
            self._on_exit(child, child.ending or reaping.describe_exit(code))
            self._add_spare()
