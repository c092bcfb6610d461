"""Finding or starting the fork server for each set of imports.

A fork server imports third-party modules only before its first fork. So a slow or failing import
holds up only the spawns that need it, and one handler's modules have no effect on another's.
"""

import resource
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from actors.supervisor import reaping
from actors.supervisor.fork_server_link import ForkServerLink, Search
from actors.supervisor.loop import Loop
from actors.values.environment import Changes
from actors.values.imports import ImportSpec

_SERVERS_MAX = 16
# For one set of modules, under different variables. Further agents import it after their fork.
_VARIANTS_MAX = 8
_KNOWN_SPECS_MAX = 256
_IMPORT_ATTEMPTS_MAX = 3
_DEATHS_MAX = 3
_FAILED_STARTS_MAX = 5


class ForkServers:
    def __init__(
        self,
        loop: Loop,
        run: list[Any],
        run_lock: int,
        import_timeout: float,
        *,
        before_start: Callable[[], object],
        on_start: Callable[[ForkServerLink], None],
        on_request: Callable[[], None],
        on_message: Callable[[ForkServerLink, list[Any]], None],
        on_loss: Callable[[ForkServerLink], None],
    ) -> None:
        self._loop, self._run, self._run_lock = loop, run, run_lock
        self._import_timeout = import_timeout
        self._on_other_message, self._on_start, self._on_loss = on_message, on_start, on_loss
        self._before_start, self._on_request = before_start, on_request
        self._descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.servers: OrderedDict[ForkServerLink, None] = OrderedDict()
        """Least recently used first."""
        self._by_spec: dict[ImportSpec, ForkServerLink] = {}
        self._searches: dict[ImportSpec, Search] = {}
        self._failed_starts = 0

    def find(
        self, spec: ImportSpec, callback: Callable[[ForkServerLink | None, str | None], None]
    ) -> None:
        """Call back with a server, or else with the reason why `spec` cannot be imported."""
        if server := self._by_spec.get(spec):
            self.servers.move_to_end(server)
            callback(server, None)
        elif search := self._searches.get(spec):
            search.callbacks.append(callback)
        else:
            self._searches[spec] = search = Search(spec, [callback])
            self._continue_search(search)

    def start(self, startup_changes: Changes) -> ForkServerLink:
        """Raises OSError."""
        self._before_start()
        server = ForkServerLink(
            self._loop, self._run_lock, startup_changes, self._on_message, self._on_close
        )
        self.servers[server] = None
        server.send("open", self._run, self._run_lock, self._descriptor_limit)
        self._on_start(server)
        server.connection.flush()
        return server

    def stop_if_unused(self, server: ForkServerLink) -> None:
        if server.is_retired and not (server.children or server.offers):
            self.stop(server)

    def stop(self, server: ForkServerLink) -> None:
        # Killed first, or it would take the closed link for the supervisor's death.
        if server.process.returncode is None:
            server.process.kill()
        server.connection.close()

    def _continue_search(self, search: Search) -> None:
        spec = search.spec
        candidates = [
            server
            for server in reversed(self.servers)
            if not server.is_retired and server.startup_changes == spec.startup_changes
        ]
        variants = [
            server
            for server in candidates
            if server.spec and server.spec.third_party_modules == spec.third_party_modules
        ]
        for server in variants + candidates:
            is_available = server.spec and (server in variants or not server.importing_for)
            if is_available and server not in search.declined_by:
                server.offers.append(search)
                server.send("offer", spec.to_wire())
                self._on_request()
                return
        if len(variants) >= _VARIANTS_MAX:
            search.modules = []
        self._import(search, next((each for each in candidates if each.spec is None), None))

    def _import(self, search: Search, unused: ForkServerLink | None) -> None:
        try:
            server = unused or self.start(search.spec.startup_changes)
        except OSError as error:
            self._finish(search, None, f"no process could be started: {error.strerror}")
            return
        server.spec, server.importing_for = search.spec, search
        server.send("import", search.spec.to_wire(), search.modules)
        self._on_request()
        if server.is_open:
            self._start_import_timer(server, search)

    def _start_import_timer(self, server: ForkServerLink, search: Search) -> None:
        def on_timeout() -> None:
            if server.importing_for is search:
                cause = f"importing it took more than import_timeout={self._import_timeout:g} s"
                server.importing_for = None
                self.stop(server)
                self._finish(search, None, cause)

        server.import_timer = self._loop.later(self._import_timeout, on_timeout)

    def _finish(self, search: Search, server: ForkServerLink | None, error: str | None) -> None:
        del self._searches[search.spec]
        if server:
            if len(self._by_spec) >= _KNOWN_SPECS_MAX:
                del self._by_spec[next(iter(self._by_spec))]
            if not server.is_retired:
                self._by_spec[search.spec] = server
            self.servers.move_to_end(server)
        for callback in search.callbacks:
            callback(server, error)

    def _on_message(self, server: ForkServerLink, message: list[Any]) -> None:
        server.silent_since = None
        match message:
            case ["opened"]:
                server.is_open, self._failed_starts = True, 0
                if server.importing_for:
                    self._start_import_timer(server, server.importing_for)
            case ["imported", failure, safe_modules]:
                self._on_imported(server, failure, safe_modules)
            case ["answered", can_serve, failure]:
                search = server.offers.popleft()
                if can_serve:
                    self._finish(search, None if failure else server, failure)
                else:
                    search.declined_by.add(server)
                    self._continue_search(search)
                self.stop_if_unused(server)
            case _:
                self._on_other_message(server, message)

    def _on_imported(
        self, server: ForkServerLink, failure: str | None, safe_modules: list[str] | None
    ) -> None:
        search, server.importing_for = server.importing_for, None
        assert search is not None
        assert server.import_timer is not None
        server.import_timer.cancel()
        if failure:
            self.stop(server)
            self._finish(search, None, failure)
        elif safe_modules is not None:
            search.attempt_count += 1
            search.modules = safe_modules if search.attempt_count < _IMPORT_ATTEMPTS_MAX else []
            # First, so that the searches which wait for this server find its successor.
            server.is_retired = True
            self._import(search, None)
            self.stop(server)
        else:
            self._finish(search, server, None)
            self._retire_surplus()

    def _retire_surplus(self) -> None:
        in_use = [each for each in self.servers if not (each.is_retired or each.importing_for)]
        for server in in_use[:-_SERVERS_MAX]:
            server.is_retired = True
            self._forget_specs(server)
            server.has_spare = False
            server.send("drop_spare")
            self.stop_if_unused(server)

    def _forget_specs(self, server: ForkServerLink) -> None:
        self._by_spec = {spec: each for spec, each in self._by_spec.items() if each is not server}

    def _on_close(self, server: ForkServerLink) -> None:
        if server.process.returncode is None:
            server.process.kill()
        ending = reaping.describe_exit(server.process.wait())
        del self.servers[server]
        self._forget_specs(server)
        search, server.importing_for = server.importing_for, None
        if not (server.is_open or server.startup_changes):
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS_MAX:
                raise OSError(f"the fork server cannot start: it {ending}")
        if search:
            search.death_count += server.is_open or bool(server.startup_changes)
            if search.death_count < _DEATHS_MAX:
                self._import(search, None)
            else:
                self._finish(search, None, f"the process that imported it {ending}")
        while server.offers:
            self._continue_search(server.offers.popleft())
        if not self.servers:
            # There must always be one, to clean up if the supervisor dies.
            self.start({})
        self._on_loss(server)
