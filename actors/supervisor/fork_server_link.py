"""One fork server's process, as the supervisor sees it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from actors.supervisor.launch import launch
from actors.supervisor.loop import Connection, Loop, Timer
from actors.supervisor.site import Child
from actors.values.environment import Changes
from actors.values.imports import ImportSpec


@dataclass(slots=True, eq=False)
class Search:
    """The search for a fork server that can fork agents of one `ImportSpec`."""

    spec: ImportSpec
    callbacks: list[Callable[["ForkServerLink | None", str | None], None]] = field(
        default_factory=list
    )
    declined_by: set["ForkServerLink"] = field(default_factory=set)
    modules: list[str] | None = None
    """What a new fork server is to import, once an import of everything has proved unsafe."""
    attempt_count: int = 0
    death_count: int = 0


class ForkServerLink:
    def __init__(
        self,
        loop: Loop,
        run_lock: int,
        startup_changes: Changes,
        on_message: Callable[["ForkServerLink", list[Any]], None],
        on_close: Callable[["ForkServerLink"], None],
    ) -> None:
        self.process, connected = launch(
            "actors.agent.template", inherited=(run_lock,), env_changes=startup_changes
        )
        self.connection = Connection(
            loop, connected, partial(on_message, self), partial(on_close, self)
        )
        self.startup_changes = startup_changes
        self.spec: ImportSpec | None = None
        """What it was asked to import. None while it is unused."""
        self.importing_for: Search | None = None
        self.offers: deque[Search] = deque()
        self.children: set[Child] = set()
        self.is_open = self.has_spare = self.is_retired = False
        self.import_timer: Timer | None = None
        self.silent_since: float | None = None
        """Since when it has owed an answer without sending anything."""

    def send(self, *message: object) -> None:
        self.connection.send(list(message))
