"""Long waits for tasks, descendants and semaphores, and the deadlocks among them.

A process reports a wait only once it has lasted a while. If the reported waits form a cycle, its
members are asked to confirm that nothing else in their processes, such as a thread or a timer, can
wake them. Once all have confirmed, the newest wait of the cycle fails.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from actors.rules.effects import Effects
from actors.rules.records import Node, Task, Timer, Turn
from actors.rules.semaphores import Claim, Semaphores

_CHECK_DELAY_SECONDS = 0.1
_CHECK_DELAY_SECONDS_MAX = 1.0
_CHECK_DELAY_SECONDS_PER_EDGE = 10e-6
_LISTED_PATHS_MAX = 3


@dataclass(slots=True, eq=False)
class Wait:
    kind: str
    """One of `WAITS`."""
    target_ids: Collection[int]
    """The ids of the tasks of which any one ends the wait, or the number of a semaphore claim."""
    has_timeout: bool
    fail: Callable[[str], None]
    sequence: int = 0


@dataclass(slots=True, eq=False)
class Waiter:
    """A turn, or one thread of the host. It continues as soon as any of its waits ends."""

    node: Node
    owner: Hashable
    """The owner of its semaphore claims."""
    request_confirmation: Callable[[], None]
    waits: dict[int, Wait] = field(default_factory=dict)
    claim_numbers: Collection[int] = ()
    """For a thread of the host, the claims that it holds. A turn holds all of its owner's."""
    is_confirmed: bool = False
    is_whole_process: bool = True


_Requirement = tuple[Waiter, Wait, list[Waiter]]
"""One way for the wait to end: all of the listed waiters continue."""


class Deadlocks:
    def __init__(
        self, effects: Effects, open_tasks: Mapping[int, Task], semaphores: Semaphores
    ) -> None:
        self._effects, self._open_tasks, self._semaphores = effects, open_tasks, semaphores
        self.waiters: dict[Hashable, Waiter] = {}
        """By turn, or by any other key for a thread of the host."""
        self._sequence = count(1)
        self._timer: Timer | None = None
        self._delay_seconds = _CHECK_DELAY_SECONDS
        self._edge_count = 0

    def add_wait(self, key: Hashable, waiter: Waiter, wait_id: int, wait: Wait) -> None:
        """`waiter` replaces the one that `key` had, and takes over its waits."""
        if previous := self.waiters.get(key):
            waiter.waits = previous.waits
        self.waiters[key] = waiter
        waiter.waits[wait_id], wait.sequence = wait, next(self._sequence)
        self._schedule_check(_CHECK_DELAY_SECONDS)

    def remove_wait(self, key: Hashable, wait_id: int) -> None:
        if (waiter := self.waiters.get(key)) and waiter.waits.pop(wait_id, None):
            waiter.is_confirmed = False
            if waiter.waits:
                self._schedule_check(_CHECK_DELAY_SECONDS)
            else:
                del self.waiters[key]

    def confirm(self, key: Hashable, wait_ids: Collection[int], is_whole_process: bool) -> None:
        """Record that only the end of one of `wait_ids` can wake the waiter."""
        if (waiter := self.waiters.get(key)) and waiter.waits.keys() == set(wait_ids):
            waiter.is_confirmed, waiter.is_whole_process = True, is_whole_process

    def describe_awaited_tasks(self, node: Node) -> str | None:
        """Whose tasks the agent waits for, if it has reported any such wait."""
        waiters = self._get_host_waiters() if node.parent is None else [self.waiters.get(node.turn)]
        waits = [wait for waiter in waiters if waiter for wait in waiter.waits.values()]
        paths = list({task.node.path: None for wait in waits for task in self._get_tasks(wait)})
        if not paths:
            return None
        omitted_count = len(paths) - _LISTED_PATHS_MAX
        suffix = f" or {omitted_count} more" if omitted_count > 0 else ""
        return f"a task of {', '.join(paths[:_LISTED_PATHS_MAX])}{suffix}"

    def _schedule_check(self, delay_seconds: float) -> None:
        if self._timer and delay_seconds >= self._delay_seconds:
            return
        if self._timer:
            self._timer.cancel()
        self._delay_seconds = delay_seconds
        # A larger graph is checked less often, which bounds the supervisor's load.
        delay_seconds += self._edge_count * _CHECK_DELAY_SECONDS_PER_EDGE
        self._timer = self._effects.later(delay_seconds, self._check)

    def _check(self) -> None:
        self._timer, self._edge_count = None, 0
        candidates = [
            waiter
            for key, waiter in self.waiters.items()
            if not (isinstance(key, Turn) and key.stop)
            and not any(wait.has_timeout for wait in waiter.waits.values())
        ]
        suspects = self._build_graph(candidates).blocked
        if not suspects:
            return
        confirmed = [waiter for waiter in suspects if waiter.is_confirmed]
        graph = self._build_graph(confirmed)
        while graph.blocked:
            graph.release(self._break_cycle(graph.find_cycle()))
        for waiter in suspects:
            # A thread of the host is asked again, since the other threads may have exited.
            if not (waiter.is_confirmed and waiter.is_whole_process):
                waiter.request_confirmation()
        self._schedule_check(min(2 * self._delay_seconds, _CHECK_DELAY_SECONDS_MAX))

    def _build_graph(self, waiters: list[Waiter]) -> "_WaitGraph":
        """Any waiter that is not in `waiters` is taken to continue."""
        by_turn = {waiter.owner: waiter for waiter in waiters if waiter.node.parent}
        host_threads = [waiter for waiter in waiters if waiter.node.parent is None]
        by_claim = {
            (waiter.owner, number): waiter
            for waiter in host_threads
            for number in waiter.claim_numbers
        }
        whole_host = [waiter for waiter in host_threads if waiter.is_whole_process]
        by_ancestor = defaultdict(list)
        for waiter in by_turn.values():
            for ancestor in waiter.node.ancestors():
                by_ancestor[ancestor].append(waiter)

        def get_alternatives(waiter: Waiter, wait: Wait) -> Iterator[list[Waiter]]:
            if wait.kind == "its descendants":
                yield by_ancestor[waiter.node] if waiter.node.joiners else []
            elif wait.kind == "a semaphore":
                holders = self._semaphores.get_blocking_claims(_get_claim(waiter, wait))
                if not holders:
                    yield []
                for claim in holders:
                    holder = by_turn.get(claim[0]) or by_claim.get(claim)
                    yield [holder] if holder else []
            else:
                tasks = self._get_tasks(wait)
                if len(tasks) < len(wait.target_ids) or not tasks:
                    yield []
                for node in {task.node: None for task in tasks}:
                    runner = by_turn.get(node.turn)
                    yield [runner] if runner else [] if node.parent else whole_host

        requirements = [
            (waiter, wait, blockers)
            for waiter in waiters
            for wait in self._get_distinct_waits(waiter)
            for blockers in get_alternatives(waiter, wait)
        ]
        self._edge_count += sum(len(wait.target_ids) for w in waiters for wait in w.waits.values())
        self._edge_count += len(requirements)
        return _WaitGraph(requirements)

    def _get_distinct_waits(self, waiter: Waiter) -> Collection[Wait]:
        """Its waits, with one for each semaphore, since those have the same blockers."""
        distinct: dict[Hashable, Wait] = {}
        for wait in waiter.waits.values():
            key: Hashable = wait
            if wait.kind == "a semaphore":
                claim = _get_claim(waiter, wait)
                if self._semaphores.get_blocking_claims(claim):
                    key = self._semaphores.get_name(claim)
            distinct[key] = wait
        return distinct.values()

    def _break_cycle(self, cycle: list[tuple[Waiter, Wait]]) -> Waiter:
        """Fail the newest wait, an agent's in preference to the host's. Return its waiter."""
        index = max(
            range(len(cycle)), key=lambda n: (cycle[n][0].node.depth > 0, cycle[n][1].sequence)
        )
        cycle = cycle[index:] + cycle[:index]
        blockers = [waiter for waiter, _ in cycle[1:] + cycle[:1]]
        steps = [
            f"{waiter.node.path} waits for {self._describe_edge(waiter, wait)} {blocker.node.path}"
            for (waiter, wait), blocker in zip(cycle, blockers, strict=True)
        ]
        victim, wait = cycle[0]
        victim.is_confirmed = False
        wait.fail(f"deadlock: {'; '.join(steps)}")
        return victim

    def _describe_edge(self, waiter: Waiter, wait: Wait) -> str:
        if wait.kind == "a semaphore":
            return f"the semaphore `{self._semaphores.get_name(_get_claim(waiter, wait))}`, held by"
        return "a task of" if wait.kind == "a task" else "its descendant"

    def _get_tasks(self, wait: Wait) -> list[Task]:
        task_ids = wait.target_ids if wait.kind == "a task" else ()
        return [task for task_id in task_ids if (task := self._open_tasks.get(task_id))]

    def _get_host_waiters(self) -> list[Waiter]:
        return [waiter for waiter in self.waiters.values() if waiter.node.parent is None]


def _get_claim(waiter: Waiter, wait: Wait) -> Claim:
    return waiter.owner, next(iter(wait.target_ids))


class _WaitGraph:
    """Reduces to the waiters that cannot continue, in time linear in the number of edges."""

    def __init__(self, requirements: list[_Requirement]) -> None:
        self.blocked: dict[Waiter, _Requirement] = {}
        self._dependents: defaultdict[Waiter, list[int]] = defaultdict(list)
        self._requirements = requirements
        self._blocker_counts = [len(blockers) for _, _, blockers in requirements]
        for index, requirement in enumerate(requirements):
            self.blocked.setdefault(requirement[0], requirement)
            for blocker in requirement[2]:
                self._dependents[blocker].append(index)
        for waiter, _, blockers in requirements:
            if not blockers:
                self.release(waiter)

    def release(self, waiter: Waiter) -> None:
        """Remove a waiter that can continue, and all that can continue because of it."""
        released = [waiter]
        for waiter in released:
            if self.blocked.pop(waiter, None):
                for index in self._dependents[waiter]:
                    self._blocker_counts[index] -= 1
                    if not self._blocker_counts[index]:
                        released.append(self._requirements[index][0])

    def find_cycle(self) -> list[tuple[Waiter, Wait]]:
        """Each blocked waiter has a blocked blocker, so a walk from any of them finds a cycle."""
        visited: dict[Waiter, Wait] = {}
        waiter = next(iter(self.blocked))
        while waiter not in visited:
            _, visited[waiter], blockers = self.blocked[waiter]
            waiter = next(blocker for blocker in blockers if blocker in self.blocked)
        return list(visited.items())[list(visited).index(waiter) :]
