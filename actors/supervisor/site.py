"""A place where agents' processes run: this machine, or a node of a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from actors.rules.records import Node, Process
from actors.values.imports import ImportSpec
from actors.values.options import DRIVER

StackAnswer = Callable[[list[Any] | None], None]
"""Gets `[text, is from faulthandler]`, or None if the process does not answer."""


class Peer(Protocol):
    """The supervisor's end of an agent's link."""

    is_open: bool

    def send(self, message: object) -> None: ...

    def close(self) -> None: ...


@dataclass(slots=True, eq=False)
class Child:
    """The operating system's side of a `Process`."""

    process: Process
    needs: ImportSpec
    site: "Site"
    mailbox_file: str
    ticket: int = 0
    pid: int | None = None
    connection: Peer | None = None
    is_doomed: bool = False
    is_orphan: bool = False
    ending: str | None = None
    """Why it was killed, where the signal alone would not say."""
    turns_sent: int = 0
    heard_at: float | None = None


class Offer(NamedTuple):
    """What Ray knows of a node."""

    name: str
    cpus: float
    labels: dict[str, str]
    resources: list[str]


@dataclass(eq=False)
class Site(ABC):
    offer: Offer = field(default_factory=lambda: Offer("", 1, {}, [DRIVER]))
    busy: set[Node] = field(default_factory=set)
    """The agents whose turn is loading or running here."""
    hosted: int = 0
    is_short_of_memory: bool = False

    @abstractmethod
    def verify(self, needs: ImportSpec, callback: Callable[[str | None], None]) -> None:
        """Call back with None if the names can be imported, or else with the reason."""

    @abstractmethod
    def fork(self, child: Child) -> None: ...

    @abstractmethod
    def kill(self, child: Child) -> None: ...

    @abstractmethod
    def interrupt(self, child: Child, turn_id: int) -> None: ...

    @abstractmethod
    def cap_memory(self, child: Child, cap_bytes: int | None) -> None: ...

    @abstractmethod
    def dump_stack(self, child: Child, callback: StackAnswer) -> None: ...
