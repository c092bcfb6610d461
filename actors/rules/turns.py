"""One turn, from its task to its outcome.

    QUEUED -> LOADING -> RUNNING <-> WAITING -> RECLAIMING -> RUNNING
       ^                    |
       +---- BACKING_OFF <--+  (a failure with retries left)

Any phase can end. A turn that ends frees its slot first, then sets the status, then reports to
the parent, and last resolves its tasks.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter

from actors.rules.deadlocks import Deadlocks
from actors.rules.effects import Effects
from actors.rules.gate import Gate
from actors.rules.records import Node, Phase, Process, Stop, Task, Turn
from actors.rules.residency import Residency
from actors.rules.semaphores import Semaphores
from actors.values.options import Limits
from actors.values.status import Outcome, Status

RUN_ENDED = "cut off by the end of the run"
_NEVER_ARRIVED = "its process was already dead; the task goes to a new one"
_FIRST_BACK_OFF_SECONDS = 0.05
_BACK_OFF_SECONDS_MAX = 10.0


class Turns:
    def __init__(
        self, limits: Limits, effects: Effects, residency: Residency, ids: Iterator[int]
    ) -> None:
        self._limits, self._effects, self._residency, self._ids = limits, effects, residency, ids
        self.semaphores = Semaphores()
        self.gate = Gate(limits, effects, residency, self.semaphores, self._admitted, self._stalled)
        self.open_tasks: dict[int, Task] = {}
        self.deadlocks = Deadlocks(effects, self.open_tasks, self.semaphores)
        self.peak_queued = 0
        self._unstarted = 0
        self._loading: set[Turn] = set()
        """Admitted turns whose task is still among the unstarted."""

    @property
    def queued(self) -> int:
        return self._unstarted - len(self._loading)

    def accept(self, task: Task) -> None:
        node = task.node
        self.open_tasks[task.id] = task
        node.last_task = max(node.last_task, task.id)
        for ancestor in node.ancestors():
            ancestor.open_below += 1
        if task.submitter:
            task.submitter.open_submitted += 1
        self._put(task)
        self.start_next(node)

    def start_next(self, node: Node) -> None:
        if node.tasks and node.parent and not (node.turn or node.closing or node.paused):
            self._enqueue(Turn(next(self._ids), node), next(iter(node.tasks.values())))

    def admit(self) -> None:
        self.gate.admit()
        self.peak_queued = max(self.peak_queued, self.queued)

    def take_over(self, node: Node, taken: list[Task]) -> None:
        """Make queued tasks part of the running turn. The root's steers resolve at once."""
        for task in taken:
            self._pull(task)
            task.started_at = self._effects.now()
            if node.turn:
                node.turn.tasks.append(task)
            else:
                self.resolve(task, Outcome(Status.COMPLETED.value))
        self._effects.tasks_changed(node)
        self._effects.progress_changed(node)

    def drop(self, task: Task, cause: str, *, keep: bool = False) -> None:
        """Resolve a task that no turn has begun."""
        self._pull(task)
        self._effects.tasks_changed(task.node)
        self.resolve(task, Outcome(Status.INTERRUPTED.value, cause=cause), keep=keep)

    def stop(self, turn: Turn, stop: Stop) -> None:
        if not turn.has_begun:
            self.end(turn, Outcome(stop.status.value, cause=stop.cause))
        elif turn.stop is None:
            turn.stop = stop
            self._effects.interrupt(turn)
            turn.set_timer(self._effects.later(self._limits.grace, lambda: self._force(turn)))
        elif stop.status is Status.INTERRUPTED:
            # An interrupt outranks a deadline, so that the turn is not retried.
            turn.stop = stop

    def withdraw(self, turn: Turn) -> None:
        """Take back a turn that has no task yet, which leaves its task queued."""
        self._free(turn)
        self._residency.vacate(turn.node)

    def block(self, turn: Turn, waiting_for: str, has_timeout: bool) -> None:
        if turn.phase is Phase.RUNNING:
            turn.waiting_for = waiting_for
            self.gate.block(turn, has_timeout)

    def reclaim(self, turn: Turn, on_slot: Callable[[], None]) -> None:
        if turn.phase is Phase.WAITING:
            turn.on_slot = on_slot
            self.gate.reclaim(turn)
        else:
            on_slot()

    def process_ready(self, process: Process) -> None:
        turn = process.node.turn
        if turn and turn.phase is Phase.LOADING and not process.leaving:
            self._begin(turn)

    def process_exited(self, process: Process, cause: str, *, died_idle: bool) -> None:
        node = process.node
        turn = node.turn
        was_its_process = turn is not None and (
            turn.has_begun
            or (turn.phase is Phase.LOADING and not self._residency.awaits_process(node))
        )
        self._residency.exited(process)
        if turn and turn.has_begun and died_idle and not turn.stop:
            self._free(turn)
            self._effects.finish(turn, Outcome(Status.INTERRUPTED.value, cause=_NEVER_ARRIVED))
            self._residency.vacate(node)
            again = Turn(next(self._ids), node, attempt=turn.attempt, tasks=turn.tasks)
            again.checkpointed_tasks = turn.checkpointed_tasks
            self._enqueue(again, turn.tasks[0])
        elif turn and was_its_process:
            self.end(turn, self.stopped_outcome(turn) or Outcome(Status.ERRORED.value, cause=cause))
        elif turn and turn.phase is not Phase.LOADING:
            self._residency.vacate(node)

    def stopped_outcome(self, turn: Turn) -> Outcome | None:
        return turn.stop and Outcome(turn.stop.status.value, cause=turn.stop.cause)

    def end(self, turn: Turn, outcome: Outcome, *, may_retry: bool = True) -> None:
        node = turn.node
        self._claim_task(turn)
        if turn.tasks[0].kind == "result" and not turn.has_begun:
            # Or else the same Results would ask for the same failure without end.
            node.newest_result = 0
        self._free(turn)
        failed = outcome.status == Status.ERRORED
        if turn.stop and turn.stop.status is Status.INTERRUPTED:
            may_retry = False
        self._effects.finish(turn, outcome)
        if failed and may_retry and turn.attempt < node.settings.retries:
            self._back_off(turn)
        else:
            self._conclude(turn, outcome)
        self._residency.vacate(node)
        self.start_next(node)

    def resolve(self, task: Task, outcome: Outcome, *, keep: bool = False) -> None:
        del self.open_tasks[task.id]
        if task.submitter:
            task.submitter.open_submitted -= 1
        timed = Outcome(*outcome[:4], task.queued_at, task.started_at, self._effects.now())
        self._effects.resolve(task, timed, keep=keep)
        for ancestor in task.node.ancestors():
            ancestor.open_below -= 1
            if ancestor.joiners and not ancestor.open_below:
                joiners, ancestor.joiners = ancestor.joiners, {}
                for joiner in joiners:
                    joiner()

    def set_status(self, node: Node, status: Status) -> None:
        node.status, node.since = status, self._effects.now()
        self._effects.progress_changed(node)

    def wake_for_results(self, node: Node) -> None:
        if node.settings.wake_on_result and not (node.turn or node.tasks or node.closing):
            task = Task(next(self._ids), node, "result", None, queued_at=self._effects.now())
            self._effects.wake_task(task)
            self.accept(task)

    def _enqueue(self, turn: Turn, task: Task) -> None:
        turn.node.turn, turn.phase = turn, Phase.QUEUED
        self.gate.enqueue(turn, task.priority)

    def _admitted(self, turn: Turn) -> None:
        node = turn.node
        if not turn.tasks:
            self._loading.add(turn)
        self._residency.place(node)
        if node.process and node.process.pid and not node.process.leaving:
            self._begin(turn)

    def _begin(self, turn: Turn) -> None:
        node = turn.node
        self._loading.discard(turn)
        turn.phase = Phase.RUNNING
        self._claim_task(turn)
        self.set_status(node, Status.RUNNING)
        turn.tasks[0].started_at = turn.tasks[0].started_at or node.since
        node.newest_result = 0
        self.gate.began(turn)
        if deadline := node.settings.deadline:
            late = Stop(
                Status.ERRORED, f"timed out: the turn passed its deadline of {deadline:g} s"
            )
            turn.set_timer(self._effects.later(deadline, lambda: self.stop(turn, late)))
        self._effects.begin(turn)

    def _claim_task(self, turn: Turn) -> None:
        if not turn.tasks:
            turn.tasks.append(next(iter(turn.node.tasks.values())))
            self._pull(turn.tasks[0])
            self._effects.tasks_changed(turn.node)

    def _force(self, turn: Turn) -> None:
        assert turn.stop is not None
        assert turn.node.process is not None
        killed = f"it did not stop within {self._limits.grace:g} s and its process was killed"
        turn.stop = turn.stop._replace(cause=f"{turn.stop.cause}; {killed}")
        self._residency.kill(turn.node.process)

    def _free(self, turn: Turn) -> None:
        self._loading.discard(turn)
        turn.phase, turn.node.turn = Phase.ENDED, None
        turn.set_timer(None)
        self.gate.withdraw(turn)
        self.semaphores.release_all(turn)
        self.deadlocks.waiters.pop(turn, None)
        if turn.on_slot:
            turn.on_slot()

    def _back_off(self, failed: Turn) -> None:
        node, kept = failed.node, failed.checkpointed_tasks
        if node.process:
            node.process.holds_checkpoint = False
        if taken_over := failed.tasks[kept:]:
            for task in taken_over:
                self._put(task)
            for task in sorted(node.tasks.values(), key=attrgetter("sequence")):
                node.tasks.move_to_end(task.id)
        node.turn = turn = Turn(
            next(self._ids), node, Phase.BACKING_OFF, failed.attempt + 1, failed.tasks[:kept], kept
        )
        self._effects.progress_changed(node)

        def try_again() -> None:
            self._enqueue(turn, turn.tasks[0])
            self.admit()

        seconds = min(_FIRST_BACK_OFF_SECONDS * 2 ** min(failed.attempt, 10), _BACK_OFF_SECONDS_MAX)
        turn.set_timer(self._effects.later(seconds, try_again))

    def _conclude(self, turn: Turn, outcome: Outcome) -> None:
        node = turn.node
        assert node.parent is not None
        interrupted = outcome.status == Status.INTERRUPTED
        is_cut_off = interrupted and str(outcome.cause).startswith(RUN_ENDED)
        if any(task.id == node.first_task for task in turn.tasks):
            node.first_cut_off = is_cut_off
        self.set_status(node, Status(outcome.status))
        if not interrupted and any(task.report for task in turn.tasks):
            node.parent.newest_result = number = next(self._ids)
            self._effects.report(node, number, outcome)
            self.wake_for_results(node.parent)
        if node.newest_result and not interrupted:
            self.wake_for_results(node)
        for index, task in enumerate(turn.tasks):
            # What it took after its last checkpoint is rolled back into the next run's queue.
            self.resolve(task, outcome, keep=is_cut_off and index >= turn.checkpointed_tasks)

    def _stalled(self, turn: Turn, cause: str) -> None:
        if turn.has_begun:
            self.stop(turn, Stop(Status.ERRORED, cause))
        else:
            self.end(turn, Outcome(Status.ERRORED.value, cause=cause), may_retry=False)

    def _put(self, task: Task) -> None:
        node = task.node
        node.tasks[task.id] = task
        node.task_bytes += task.size
        node.unread_steers += task.kind == "steer"
        self._unstarted += 1
        self._effects.tasks_changed(node)

    def _pull(self, task: Task) -> None:
        node = task.node
        del node.tasks[task.id]
        node.task_bytes -= task.size
        node.unread_steers -= task.kind == "steer"
        self._unstarted -= 1
