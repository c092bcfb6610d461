"""Which agents have a process.

A *place* is the right to one of the `max_resident` processes. An agent has one from the admission
of its turn to the end of it, or for good if it is pinned. Idle processes fill the places that
are left, and give way, least recently used first.
"""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice

from actors.rules.effects import Effects
from actors.rules.records import Node, Phase, Process
from actors.values.options import Limits

_UNLOADS_AHEAD_FROM = 128
_PLACES_AHEAD = 2


class Residency:
    def __init__(self, limits: Limits, effects: Effects, ids: Iterator[int]) -> None:
        self._limits, self._effects, self._ids = limits, effects, ids
        self.placed: dict[Node, None] = {}
        self.processes: dict[int, Process] = {}
        self.peak = 0
        self._idle: set[Node] = set()
        self._by_use: OrderedDict[Node, None] = OrderedDict()
        """Agents with a process that is not leaving, least recently used first."""
        self._to_load: OrderedDict[Node, None] = OrderedDict()
        self._leaving = 0
        self._ahead = 0
        """Places to clear beforehand, once they have run out, so that no load waits for an exit."""

    @property
    def free_places(self) -> int:
        return self._limits.max_resident - len(self.placed)

    def place(self, node: Node) -> None:
        """Give it a place, and a process as soon as one more may exist."""
        self.placed[node] = None
        self._idle.discard(node)
        if node.process is None or node.process.leaving:
            self._to_load[node] = None
            self._load_waiting()

    def preload(self, node: Node) -> bool:
        """Start an idle process for it, if that displaces no other. True if one was started."""
        room = self._limits.max_resident - len(self.processes)
        if node.process or self._to_load or room <= self._ahead:
            return False
        self._idle.add(node)
        self._start_process(node)
        return True

    def vacate(self, node: Node) -> None:
        self._to_load.pop(node, None)
        if node.process and node.process.is_outdated:
            self.unload(node.process)
        has_process = node.process is not None and not node.process.leaving
        if node.settings.pin and has_process and not node.closing:
            return
        self.placed.pop(node, None)
        if has_process:
            self._idle.add(node)
            self._load_waiting()

    def replace_process(self, process: Process) -> None:
        """Make the agent's next turn run in a new process. A turn that has begun finishes first."""
        turn = process.node.turn
        if turn and turn.has_begun:
            process.is_outdated = True
            return
        self.unload(process)
        if turn and turn.phase is Phase.LOADING:
            self.place(process.node)

    def touch(self, node: Node) -> None:
        """Being loaded or sent something counts as use. Finishing a turn does not (RES-4)."""
        if node in self._by_use:
            self._by_use.move_to_end(node)

    def unload_idle(self, count: int) -> None:
        idle = filter(self._idle.__contains__, self._by_use)
        for node in list(islice(idle, max(0, min(count, len(self._idle))))):
            assert node.process is not None
            self.unload(node.process)

    def unload(self, process: Process, seconds: float | None = None) -> None:
        """Ask it to exit, and kill it after `seconds`, by default the grace period."""
        if self._mark_leaving(process):
            self._effects.unload(process)
            process.kill_timer = self._effects.later(
                self._limits.grace if seconds is None else seconds,
                lambda: self._effects.kill(process),
            )

    def kill(self, process: Process) -> None:
        self._mark_leaving(process)
        self._effects.kill(process)

    def exited(self, process: Process) -> None:
        node = process.node
        self._mark_leaving(process)
        self._leaving -= 1
        if process.kill_timer:
            process.kill_timer.cancel()
        del self.processes[process.id]
        node.process = None
        if node.turn is None:
            self.placed.pop(node, None)
        self._load_waiting()

    def awaits_process(self, node: Node) -> bool:
        return node in self._to_load

    def _mark_leaving(self, process: Process) -> bool:
        if process.leaving:
            return False
        process.leaving = True
        self._leaving += 1
        self._idle.discard(process.node)
        del self._by_use[process.node]
        return True

    def _start_process(self, node: Node) -> None:
        node.process = process = Process(next(self._ids), node)
        self.processes[process.id] = process
        self._by_use[node] = None
        self.peak = max(self.peak, len(self.processes))
        self._effects.load(process)

    def _load_waiting(self) -> None:
        if not self._to_load:
            return
        room = self._limits.max_resident - len(self.processes)
        ready: list[Node] = []
        for node in self._to_load:
            if len(ready) >= room:
                break
            if node.process is None:
                ready.append(node)
        for node in ready:
            del self._to_load[node]
            self._start_process(node)
        lacking = len(self._to_load) - (room - len(ready)) - self._leaving
        if lacking > 0 and self._limits.max_resident >= _UNLOADS_AHEAD_FROM:
            self._ahead = _PLACES_AHEAD
        self.unload_idle(lacking + self._ahead)
