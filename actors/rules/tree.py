"""The whole tree: what callers may ask of it, and what the world may tell it.

A request first runs its `check_` method, which changes nothing, and then cannot fail.
Call `settle` after any request or event.
"""

from collections.abc import Callable
from itertools import count, islice

from actors.rules.closing import Closing
from actors.rules.effects import Effects
from actors.rules.gate import limit_reached
from actors.rules.records import Node, Phase, Process, Stop, Task, Turn
from actors.rules.registry import Registry, closed
from actors.rules.residency import Residency
from actors.rules.turns import Turns
from actors.values.errors import AgentExists, InvalidRequest, MailboxFull, RunEnded
from actors.values.mail import Kind
from actors.values.options import Limits, OnFull, Settings
from actors.values.status import Capacity, Outcome, Status

_WAITS_BY_PHASE = {
    Phase.QUEUED: "a slot",
    Phase.LOADING: "its process",
    Phase.RECLAIMING: "its slot back",
    Phase.BACKING_OFF: "its next attempt",
}


class Tree:
    def __init__(self, limits: Limits, effects: Effects, first_id: int = 1) -> None:
        self.limits, self._effects = limits, effects
        self.ids = count(first_id)
        self.registry = Registry()
        self.residency = Residency(limits, effects, self.ids)
        self.turns = Turns(limits, effects, self.residency, self.ids)
        self.gate = self.turns.gate
        self.semaphores, self.deadlocks = self.turns.semaphores, self.turns.deadlocks
        self.settle = self.turns.admit
        self.has_ended = False
        self._closing = Closing(limits, effects, self.registry, self.residency, self.turns)
        self._pinned: dict[Node, None] = {}

    def check_spawn(self, parent: Node, path: str, on_full: OnFull | None) -> None:
        limits = self.limits
        self._check_caller(parent)
        if parent.depth >= limits.max_depth:
            raise limit_reached("max_depth", limits.max_depth, [], retryable=False)
        self._check_room(None, on_full)
        if path in self.registry.by_path:
            raise AgentExists(f"agent path `{path}` already exists")
        if len(self.registry) >= limits.max_agents:
            raise limit_reached("max_agents", limits.max_agents, [], retryable=False)
        if len(self._pinned) >= limits.max_resident:
            pinned = list(self._pinned)
            raise limit_reached("max_resident", limits.max_resident, pinned, retryable=False)

    def add(self, node: Node) -> None:
        node.since = node.since or self._effects.now()
        self.registry.add(node)
        self.configure(node, node.settings)

    def configure(self, node: Node, settings: Settings) -> None:
        node.settings = settings
        self._pinned.pop(node, None)
        if settings.pin:
            self._pinned[node] = None
            if node.process and not node.process.leaving:
                self.residency.place(node)
        elif node.turn is None:
            self.residency.vacate(node)

    def check_task(
        self, caller: Node, node: Node, kind: Kind, size: int, on_full: OnFull | None
    ) -> None:
        self._check_caller(caller)
        if node.parent is None and kind == "task":
            raise InvalidRequest("Follow-up tasks can't target the root agent")
        if node.turn is None and node.parent:
            self._check_room(node, on_full)
        elif kind == "task":
            self._check_queue()
        if node.task_bytes and node.task_bytes + size > self.limits.mailbox_bytes:
            raise MailboxFull(f"the queued tasks of `{node.path}` fill its mailbox")

    def new_task(
        self, caller: Node, node: Node, kind: Kind, report: bool, priority: int, size: int
    ) -> Task:
        return Task(next(self.ids), node, kind, caller, report, priority, size, self._effects.now())

    def submit(self, task: Task) -> None:
        if task.submitter and task.submitter.parent and task.node.depth > task.submitter.depth:
            self.gate.note_nested_work()
        task.node.paused = False
        self.residency.touch(task.node)
        self.turns.accept(task)

    def interrupt(self, caller: Node, node: Node, *, subtree: bool = False) -> Status:
        if node.parent is None:
            raise InvalidRequest("root is not a spawned agent")
        if node is caller:
            raise InvalidRequest(
                "an agent cannot interrupt itself; "
                "return your result and let the parent interrupt you if needed"
            )
        before = self.status(node)
        stop = Stop(Status.INTERRUPTED, f"interrupted by {caller.path}")
        for member in node.subtree() if subtree else [node]:
            if member is caller or member.closing:
                continue
            member.paused = False
            self.turns.start_next(member)
            if subtree:
                # A turn that has not begun needs the first task, to end with.
                spared = int(member.turn is not None and not member.turn.tasks)
                for task in list(islice(member.tasks.values(), spared, None)):
                    self.turns.drop(task, stop.cause)
            if member.turn:
                self.turns.stop(member.turn, stop)
        return before

    def cancel(self, task: Task) -> bool:
        """Stop this task and no other. False if its turn also serves others."""
        node, turn = task.node, task.node.turn
        stop = Stop(Status.INTERRUPTED, "cancelled")
        if turn and (turn.tasks or [next(iter(node.tasks.values()))]) == [task]:
            self.turns.stop(turn, stop)
        elif task.id in node.tasks:
            if node.paused and len(node.tasks) == 1:
                node.paused = False
                self.turns.set_status(node, Status.INTERRUPTED)
            self.turns.drop(task, stop.cause)
        else:
            return False
        return True

    def close(self, node: Node, when_done: Callable[[], None], *, for_good: bool) -> None:
        if node.parent is None and for_good:
            raise InvalidRequest("root is not a spawned agent")
        for member in node.subtree():
            self._pinned.pop(member, None)
        self._closing.close(node, when_done, for_good=for_good)

    def end_run(self, when_done: Callable[[], None]) -> None:
        """Stop every turn. Tasks that have not begun stay stored for the next run."""
        self.has_ended = True
        self._closing.close(self.registry.root, when_done, for_good=False, ends_run=True)

    def join(self, node: Node, when_done: Callable[[], None]) -> None:
        if node.open_below:
            node.joiners[when_done] = None
        else:
            when_done()

    def cancel_join(self, node: Node, when_done: Callable[[], None]) -> None:
        node.joiners.pop(when_done, None)

    def unpause(self, node: Node) -> None:
        node.paused = False
        self.turns.start_next(node)

    def fail_turn(self, turn: Turn, cause: str) -> None:
        """End a running turn as an error, at once and by force."""
        if turn.has_begun and turn.node.process:
            turn.stop = turn.stop or Stop(Status.ERRORED, cause)
            self.residency.kill(turn.node.process)

    def process_ready(self, process: Process, pid: int) -> None:
        process.pid = pid
        self.turns.process_ready(process)

    def process_exited(self, process: Process, cause: str, *, died_idle: bool = False) -> None:
        self.turns.process_exited(process, cause, died_idle=died_idle)
        self._closing.process_exited(process.node)

    def turn_ended(
        self, turn: Turn, outcome: Outcome | None, last_result_read: int, *, may_retry: bool
    ) -> None:
        """The handler has returned or raised. None stands for `Interrupted`."""
        node = turn.node
        if last_result_read >= node.newest_result:
            node.newest_result = 0
        outcome = outcome or self.turns.stopped_outcome(turn)
        self.turns.end(
            turn,
            outcome or Outcome(Status.INTERRUPTED.value, cause="interrupted"),
            may_retry=may_retry,
        )
        self._closing.turn_ended(node)

    def status(self, node: Node) -> Status:
        turn = node.turn
        if node.closing:
            return Status.SHUTDOWN
        if turn is None:
            return Status.QUEUED if node.paused else node.status
        if turn.phase is Phase.LOADING:
            return node.status if node.status is Status.PENDING_INIT else Status.RUNNING
        return node.status if turn.has_begun else Status.QUEUED

    def waiting_for(self, node: Node) -> str | None:
        if (turn := node.turn) is None:
            return None
        if turn.phase is Phase.WAITING and turn.waiting_for == "a task":
            return self.deadlocks.describe_awaited_tasks(node) or turn.waiting_for
        return _WAITS_BY_PHASE.get(turn.phase, turn.waiting_for)

    def capacity(self) -> Capacity:
        gate, limits = self.gate, self.limits
        return Capacity(
            active=len(gate.holders),
            waiting=len(gate.lenders),
            queued=self.turns.queued,
            resident=len(self.residency.processes),
            known=len(self.registry),
            peak_active=gate.peak_active,
            peak_waiting=gate.peak_waiting,
            peak_queued=self.turns.peak_queued,
            peak_resident=self.residency.peak,
            peak_known=self.registry.peak,
            max_active=limits.max_active,
            max_resident=limits.max_resident,
            max_queued=limits.max_queued,
            reason=gate.reason,
        )

    def _check_caller(self, caller: Node) -> None:
        if self.has_ended:
            raise RunEnded("the tree is shutting down")
        if caller.closing:
            raise closed(caller.path)

    def _check_room(self, node: Node | None, on_full: OnFull | None) -> None:
        if (on_full or self.limits.on_full) == "reject" and (refusal := self.gate.refusal(node)):
            raise refusal
        if self.turns.queued >= self.limits.max_queued and not self.gate.is_open_to(node):
            self._check_queue()

    def _check_queue(self) -> None:
        if self.turns.queued >= self.limits.max_queued:
            holders = [turn.node for turn in islice(self.gate.holders, 20)]
            raise limit_reached("max_queued", self.limits.max_queued, holders, retryable=True)
