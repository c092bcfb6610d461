"""Which queued turn gets a slot.

Deeper turns go first, then higher priority, then the older. Turns that take back a lent slot
alternate with new ones, so neither kind can starve the other.

A lender keeps its process, so shallow turns could fill every place and leave none for the
children that they wait for. The last places are therefore kept in reserve: each level of depth
may use one more of them. The reserve is opened when holding it plainly serves nobody. Parents
that are slow to spawn look like flat work, so a queue too long to fit anyway leaves the last few.
So does a contended semaphore: its waiters cannot finish before its holders, which may need a child.
"""

import heapq
from collections import OrderedDict
from collections.abc import Callable
from itertools import chain, islice

from actors.rules.effects import Effects
from actors.rules.records import Node, Phase, Timer, Turn
from actors.rules.residency import Residency
from actors.rules.semaphores import Semaphores
from actors.values.errors import CapacityError
from actors.values.options import Limits

_RESERVE_MAX = 32
_LAST_FEW_MAX = 4
_RESERVE_PATIENCE_SECONDS = 0.05
_STALL_SECONDS = 1.0
_ROOT_MAIL_TIMEOUT_SECONDS = 10.0
_MEMORY_RECHECK_SECONDS = 0.25
_HOLDERS_NAMED = 20


class Gate:
    def __init__(
        self,
        limits: Limits,
        effects: Effects,
        residency: Residency,
        semaphores: Semaphores,
        on_admit: Callable[[Turn], None],
        on_stall: Callable[[Turn, str], None],
    ) -> None:
        self._limits, self._effects, self._residency = limits, effects, residency
        self._semaphores = semaphores
        self._on_admit, self._on_stall = on_admit, on_stall
        self.holders: dict[Turn, None] = {}
        self.lenders: set[Turn] = set()
        self.peak_active = self.peak_waiting = 0
        self.reason: str | None = None
        self.root_is_joining = False
        self._blocked: dict[Turn, bool] = {}
        """Turns known to be waiting, and whether their wait has a timeout."""
        self._stirred: set[Turn] = set()
        """Blocked turns whose child has finished since. They are likely about to wake."""
        self._unasked: dict[Turn, None] = {}
        self._reclaiming: OrderedDict[Turn, None] = OrderedDict()
        self._reclaimer_is_next = True
        # Pinned agents that have their place wait apart, so that a want of places spares them.
        self._queue: list[tuple[int, int, int, Turn]] = []
        self._placed_queue: list[tuple[int, int, int, Turn]] = []
        reserve = min(_RESERVE_MAX, limits.max_depth - 1, limits.max_resident // 2)
        self._reserve = self._kept = reserve if limits.on_full == "queue" else 0
        self._last_few = min(_LAST_FEW_MAX, self._reserve, limits.max_resident // 32)
        self._semaphore_reserve = min(self._reserve, max(1, self._last_few))
        self._last_blocked_at = 0.0
        self._work_is_nested = False
        self._timer: Timer | None = None
        self._timer_action: Callable[[], None] | None = None

    def refusal(self, node: Node | None) -> CapacityError | None:
        """Why a turn of this agent, or of a new one, could not be admitted right now."""
        limits = self._limits
        if len(self.holders) >= limits.max_active:
            holders = [turn.node for turn in islice(self.holders, _HOLDERS_NAMED)]
            return limit_reached("max_active", limits.max_active, holders, retryable=True)
        if node not in self._residency.placed and self._residency.free_places <= 0:
            holders = list(islice(self._residency.placed, _HOLDERS_NAMED))
            return limit_reached("max_resident", limits.max_resident, holders, retryable=True)
        if shortage := self._memory_shortage(node):
            return CapacityError(
                f"agent thread limit reached: {shortage}; a retry can help",
                limit="min_free_memory",
                value=limits.min_free_memory or 0,
                retryable=True,
            )
        return None

    def is_open_to(self, node: Node | None) -> bool:
        """Whether a turn of this agent, or of a new one, would start without queueing."""
        # An open reserve does not count, since the turn itself may be what closes it.
        kept = 0 if node in self._residency.placed else self._reserve
        return not (self.reason or self.refusal(node) or 0 < self._residency.free_places <= kept)

    def note_nested_work(self) -> None:
        self._work_is_nested = True
        self._kept = self._reserve

    def enqueue(self, turn: Turn, priority: int) -> None:
        queue = self._placed_queue if turn.node in self._residency.placed else self._queue
        heapq.heappush(queue, (-turn.node.depth, -priority, turn.id, turn))

    def began(self, turn: Turn) -> None:
        self._unasked[turn] = None

    def block(self, turn: Turn, has_timeout: bool) -> None:
        turn.phase = Phase.WAITING
        self._blocked[turn] = has_timeout
        self._last_blocked_at = self._effects.now()
        self._unasked.pop(turn, None)
        if turn.node.settings.lend:
            del self.holders[turn]
            self.lenders.add(turn)
            self.peak_waiting = max(self.peak_waiting, len(self.lenders))

    def reclaim(self, turn: Turn) -> None:
        del self._blocked[turn]
        self._stirred.discard(turn)
        self._stop_timer()
        if turn in self.holders:
            self._resume(turn)
        else:
            turn.phase = Phase.RECLAIMING
            self._reclaiming[turn] = None

    def withdraw(self, turn: Turn) -> None:
        """Forget a turn that is over. A queued one is dropped when it reaches the head."""
        self.holders.pop(turn, None)
        self._unasked.pop(turn, None)
        self._blocked.pop(turn, None)
        self._reclaiming.pop(turn, None)
        self.lenders.discard(turn)
        self._stirred.discard(turn)
        parent = turn.node.parent
        if parent and parent.turn and parent.turn in self._blocked:
            self._stirred.add(parent.turn)
        self._stop_timer()

    def admit(self) -> None:
        """Hand out every slot that can be handed out."""
        while self._reclaiming or self._queue or self._placed_queue:
            if len(self.holders) >= self._limits.max_active:
                if not (self._reclaiming or self._head()):
                    break
                self._hold(f"all {self._limits.max_active} slots (max_active) are taken")
                return
            if self._reclaiming and self._reclaimer_is_next:
                self._resume_reclaimer()
                continue
            turn = self._head()
            obstacle = turn and self._obstacle(turn)
            placed = obstacle and _first_queued(self._placed_queue)
            if placed and placed.node in self._residency.placed:
                turn, obstacle = placed, None
            if turn and not obstacle:
                self._admit_turn(turn)
            elif self._reclaiming:
                self._resume_reclaimer()
            elif obstacle:
                self._hold(*obstacle)
                return
        self.reason = None
        self._stop_timer()

    def _admit_turn(self, turn: Turn) -> None:
        self._reclaimer_is_next = True
        self._stop_timer()
        turn.phase = Phase.LOADING
        self._take_slot(turn)
        self._on_admit(turn)

    def _head(self) -> Turn | None:
        first, placed = _first_queued(self._queue), _first_queued(self._placed_queue)
        if first and placed:
            return min(self._queue[0], self._placed_queue[0])[3]
        return first or placed

    def _obstacle(self, turn: Turn) -> tuple[str, tuple[float, Callable[[], None]] | None] | None:
        """Why it has no place, and what to try after how long."""
        node, free = turn.node, self._residency.free_places
        if node not in self._residency.placed:
            places = f"{self._limits.max_resident} resident places (max_resident)"
            if free <= 0:
                return f"all {places} are taken", None
            if self._semaphores.waiter_count and free <= self._reserve:
                self._preload_queued_turns(free)
            if free <= self._kept + 1 - node.depth and not self._is_deepest(node):
                reason = f"the last {free} of {places} are kept for deeper work"
                may_open = self._kept > self._last_few or self._whole_queue_fits()
                if (may_open and not self._work_is_nested) or self._all_are_blocked():
                    seconds = _STALL_SECONDS if self._stirred else _RESERVE_PATIENCE_SECONDS
                    return reason, (seconds, self._open_reserve)
                return reason, None
            is_reserved = self._semaphores.waiter_count and free <= self._semaphore_reserve
            if is_reserved and not self._is_deepest(node):
                reason = f"the last {free} of {places} are kept for the holders of semaphores"
                if self._all_are_blocked():
                    return reason, (_STALL_SECONDS, self._admit_from_semaphore_reserve)
                return reason, None
        if shortage := self._memory_shortage(node):
            return shortage, (_MEMORY_RECHECK_SECONDS, self.admit)
        return None

    def _is_deepest(self, node: Node) -> bool:
        """Whether it is nested work, deeper than every open turn. The reserve exists for that."""
        depth = node.depth
        return depth > 1 and all(
            turn.node.depth < depth for turn in chain(self.holders, self.lenders)
        )

    def _preload_queued_turns(self, turn_count: int) -> None:
        """Let the next turns' processes start in the unused reserve. They are evicted as idle."""
        if len(self._residency.processes) >= self._limits.max_resident:
            return
        for *_, turn in self._queue[:turn_count]:
            is_due = turn.phase is Phase.QUEUED and not (turn.was_preloaded or turn.node.process)
            if is_due and not turn.node.settings.pin and not self._effects.memory_shortage():
                turn.was_preloaded = self._residency.preload(turn.node)

    def _admit_from_semaphore_reserve(self) -> None:
        """Every open turn is blocked. Admit one queued turn, if the holders may depend on it."""
        queued = [turn for *_, turn in sorted(self._queue) if turn.phase is Phase.QUEUED]
        turn = next(filter(self._is_awaited, queued), None)
        if turn is None and queued and not any(self._blocked.values()):
            # They wait for mail, which either the root or a queued agent has to send.
            idle_seconds = self._effects.now() - self._last_blocked_at
            if self.root_is_joining or idle_seconds >= _ROOT_MAIL_TIMEOUT_SECONDS:
                turn = queued[0]
        has_slot = len(self.holders) < self._limits.max_active
        if turn and has_slot and self._residency.free_places > 0:
            self._admit_turn(turn)
        self.admit()

    def _memory_shortage(self, node: Node | None) -> str | None:
        if (node and node.process) or not (shortage := self._effects.memory_shortage()):
            return None
        self._residency.unload_idle(1 + len(self._residency.processes) // 8)
        # With nothing running no memory will come free, so work goes on one turn at a time.
        return None if self._all_are_blocked() else shortage

    def _all_are_blocked(self) -> bool:
        # A lender that wants its slot back is as stuck as the holders are, if none is free.
        stuck = len(self._reclaiming) if len(self.holders) >= self._limits.max_active else 0
        return len(self._blocked) + stuck == len(self.holders) + len(self.lenders)

    def _hold(self, reason: str, remedy: tuple[float, Callable[[], None]] | None = None) -> None:
        self.reason = reason
        while self._unasked:
            self._effects.ask_to_lend(self._unasked.popitem()[0])
        if remedy is None and self._all_are_blocked():
            remedy = _STALL_SECONDS, self._fail_if_stalled
        if remedy is None:
            self._stop_timer()
        elif remedy[1] != self._timer_action:
            self._stop_timer()
            self._timer_action = remedy[1]
            self._timer = self._effects.later(remedy[0], self._on_timer)

    def _on_timer(self) -> None:
        action = self._timer_action
        self._stop_timer()
        if action:
            action()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = self._timer_action = None

    def _open_reserve(self) -> None:
        is_last_step = self._kept <= self._last_few or self._whole_queue_fits()
        self._kept = 0 if is_last_step else self._last_few
        self._stirred.clear()
        self.admit()

    def _whole_queue_fits(self) -> bool:
        return len(self._queue) <= self._residency.free_places

    def _fail_if_stalled(self) -> None:
        """Fail the queued turns that blocked agents wait for. Others go only if there are none."""
        if not self._is_stalled():
            return
        blocked = [turn.node for turn in self._blocked] or list(self._residency.placed)
        cause = (
            f"stalled: {self.reason}, by agents that are all waiting: {_names(blocked)}. "
            "Raise that limit, or wait for fewer levels at once"
        )
        entries = sorted(self._queue + self._placed_queue)
        queued = [turn for *_, turn in entries if turn.phase is Phase.QUEUED]
        if awaited := [turn for turn in queued if self._is_awaited(turn)]:
            for node in [turn.node for turn in awaited]:
                while node.turn and self._is_awaited(node.turn):
                    self._on_stall(node.turn, cause)
        elif reclaimer := next(filter(self._is_awaited, self._reclaiming), None):
            self._on_stall(reclaimer, cause)
        elif all(map(self._is_past_help, self._blocked)):
            if self._reclaiming:
                self._on_stall(next(iter(self._reclaiming)), cause)
            else:
                while turn_at_head := self._head():
                    self._on_stall(turn_at_head, cause)

    def _is_awaited(self, turn: Turn) -> bool:
        """Whether a blocked agent asked for it or for a task queued behind it, or joins it."""
        tasks = chain(turn.tasks, turn.node.tasks.values())
        is_requested = any(
            task.submitter and task.submitter.turn in self._blocked for task in tasks
        )
        return is_requested or any(map(self._is_joining, turn.node.ancestors()))

    def _is_joining(self, node: Node) -> bool:
        """Whether it is blocked in a `join` without a timeout."""
        return bool(node.joiners and node.turn and self._blocked.get(node.turn) is False)

    def _is_stalled(self) -> bool:
        return self._all_are_blocked() and all(
            self._waits_for_turns(turn) or self._is_past_help(turn) for turn in self._blocked
        )

    def _waits_for_turns(self, blocked: Turn) -> bool:
        """Whether it depends on other turns, in which case mail from the root is no remedy."""
        if blocked.node.open_submitted or self._is_joining(blocked.node):
            return True
        holders = self._semaphores.get_blocking_owners(blocked)
        return bool(holders) and all(isinstance(holder, Turn) for holder in holders)

    def _is_past_help(self, blocked: Turn) -> bool:
        """Otherwise its timeout may end its wait, or mail that the root has yet to send."""
        return self.root_is_joining and not self._blocked[blocked]

    def _resume_reclaimer(self) -> None:
        self._reclaimer_is_next = False
        turn = self._reclaiming.popitem(last=False)[0]
        self.lenders.remove(turn)
        self._take_slot(turn)
        self._resume(turn)

    def _resume(self, turn: Turn) -> None:
        turn.phase, turn.waiting_for = Phase.RUNNING, None
        self._unasked[turn] = None
        on_slot, turn.on_slot = turn.on_slot, None
        if on_slot:
            on_slot()

    def _take_slot(self, turn: Turn) -> None:
        self.holders[turn] = None
        self.peak_active = max(self.peak_active, len(self.holders))


def _first_queued(queue: list[tuple[int, int, int, Turn]]) -> Turn | None:
    while queue and queue[0][3].phase is not Phase.QUEUED:
        heapq.heappop(queue)
    return queue[0][3] if queue else None


def _names(nodes: list[Node]) -> str:
    more = f" and {len(nodes) - _HOLDERS_NAMED} more" if len(nodes) > _HOLDERS_NAMED else ""
    return ", ".join(node.path for node in nodes[:_HOLDERS_NAMED]) + more


def limit_reached(limit: str, value: int, holders: list[Node], *, retryable: bool) -> CapacityError:
    held = f", held by {_names(holders)}" if holders else ""
    advice = "a retry can help once work finishes" if retryable else "a retry will not help"
    return CapacityError(
        f"agent thread limit reached: {limit}={value} (the root is not counted){held}; {advice}",
        limit=limit,
        value=value,
        holders=tuple(node.path for node in holders[:_HOLDERS_NAMED]),
        retryable=retryable,
    )
