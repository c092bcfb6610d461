"""The state that the rules keep."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from actors.values.mail import Kind
from actors.values.options import Settings
from actors.values.status import Status


class Timer(Protocol):
    def cancel(self) -> None: ...


class Node:
    """A known agent."""

    __slots__ = (
        "children",
        "closing",
        "depth",
        "first_cut_off",
        "first_task",
        "id",
        "joiners",
        "last_task",
        "newest_result",
        "open_below",
        "open_submitted",
        "origin",
        "parent",
        "path",
        "paused",
        "process",
        "settings",
        "since",
        "status",
        "task_bytes",
        "tasks",
        "turn",
        "unread_steers",
    )

    def __init__(self, id: int, path: str, parent: Node | None, settings: Settings) -> None:
        self.id, self.path, self.parent, self.settings = id, path, parent, settings
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[Node, None] = {}
        self.status = Status.PENDING_INIT
        self.since = 0.0
        self.process: Process | None = None
        self.turn: Turn | None = None
        self.tasks: OrderedDict[int, Task] = OrderedDict()
        """Accepted and not yet part of a turn that began, oldest first."""
        self.task_bytes = self.unread_steers = 0
        self.first_task = self.last_task = 0
        self.first_cut_off = False
        self.origin = (0, 0)
        """The task and the turn of the parent that spawned it."""
        self.open_below = 0
        """Unresolved tasks of its descendants."""
        self.open_submitted = 0
        """Unresolved tasks that it asked for."""
        self.joiners: dict[Callable[[], None], None] = {}
        self.newest_result = 0
        """The last Result to arrive since its latest turn began."""
        self.paused = False
        self.closing: Closure | None = None

    def ancestors(self) -> list[Node]:
        found, node = [], self.parent
        while node:
            found.append(node)
            node = node.parent
        return found

    def subtree(self) -> list[Node]:
        """Itself and its descendants, parents first."""
        found = [self]
        for node in found:
            found += node.children
        return found


@dataclass(slots=True, eq=False)
class Task:
    id: int
    node: Node
    kind: Kind
    submitter: Node | None
    report: bool = True
    priority: int = 0
    size: int = 0
    queued_at: float = 0.0
    started_at: float | None = None
    sequence: int = 0


class Phase(Enum):
    QUEUED = auto()
    LOADING = auto()
    RUNNING = auto()
    WAITING = auto()
    RECLAIMING = auto()
    BACKING_OFF = auto()
    ENDED = auto()


class Stop(NamedTuple):
    """Why a turn is being stopped, and how it will read."""

    status: Status
    cause: str


@dataclass(slots=True, eq=False)
class Turn:
    """One attempt at a task, from joining the queue to its end."""

    id: int
    node: Node
    phase: Phase = Phase.QUEUED
    attempt: int = 0
    tasks: list[Task] = field(default_factory=list)
    """The task that began it, then those that it took over."""
    checkpointed_tasks: int = 1
    stop: Stop | None = None
    timer: Timer | None = None
    waiting_for: str | None = None
    on_slot: Callable[[], None] | None = None
    was_preloaded: bool = False

    @property
    def has_begun(self) -> bool:
        return self.phase in (Phase.RUNNING, Phase.WAITING, Phase.RECLAIMING)

    def set_timer(self, timer: Timer | None) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = timer


@dataclass(slots=True, eq=False)
class Process:
    id: int
    node: Node
    pid: int | None = None
    """Known once it is ready for a turn."""
    leaving: bool = False
    kill_timer: Timer | None = None
    holds_checkpoint: bool = False
    """Whether its memory matches the agent's last checkpoint."""
    is_outdated: bool = False
    """Whether it must exit when its turn ends, because the agent's launch has changed."""


@dataclass(slots=True, eq=False)
class Closure:
    """A subtree on its way out."""

    nodes: list[Node]
    ends_run: bool
    when_done: list[Callable[[], None]]
    processes_left: int = 1
