"""Stands in for the supervisor: it carries out effects, late and unreliably, and takes requests."""

from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

from actors.rules.records import Node
from actors.rules.tree import Tree
from actors.values.errors import ActorError, TurnInterrupted
from tests.actors.rules.simulation.auditor import Auditor
from tests.actors.rules.simulation.clock import Clock

_TURNS_MAX = 5000


@dataclass
class Faults:
    """The chance of each, wherever it can happen."""

    crash: float = 0.0
    failed_load: float = 0.0
    deafness: float = 0.0
    """To an interrupt, or to the order to exit."""
    lag: float = 0.0
    """That something takes a hundred times as long."""


class Mailbox:
    def __init__(self):
        self.unread = 0
        self.newest_result = self.result_read = 0
        self.owes_turn = False


class World:
    def __init__(self, random, limits, faults, make_job):
        self.random, self.faults, self._make_job = random, faults, make_job
        self.clock = Clock()
        self.now, self.later = self.clock.now, self.clock.later
        self.auditor = Auditor(limits)
        self.tree = Tree(limits, self)
        self.root = self.tree.registry.root
        self.semaphores = self.tree.semaphores
        self.mailboxes = defaultdict(Mailbox)
        self.jobs = {}
        self.alive = {}
        """How many turns each live process was sent."""
        self.outcomes = {}
        self.shortage = None
        self.seen = Counter()
        """How often each effect and each rare event happened."""
        self._published_tasks = {}
        self._tasks_changed = {}

    def chance(self, probability):
        return self.random.random() < probability

    def soon(self, action):
        seconds = self.random.random() * (0.3 if self.chance(self.faults.lag) else 0.003)
        return self.later(seconds, action)

    def run_for(self, seconds):
        self.settle()
        self.clock.advance(seconds, self.settle)

    def settle(self):
        self.tree.settle()
        changed, self._tasks_changed = self._tasks_changed, {}
        for node in changed:
            self._published_tasks[node] = len(node.tasks)
            self.ring(node)
        self.auditor.check_counts(self.tree.capacity())

    def has_tasks_in_sight(self, node):
        return bool(self._published_tasks.get(node))

    def ring(self, node):
        if job := self.jobs.get(node):
            job.ring()

    def die(self, process, cause="crashed"):
        """The process ends now, and the supervisor learns of it later."""
        if process not in self.alive:
            return
        turns_sent = self.alive.pop(process)
        job = self.jobs.get(process.node)
        if job:
            job.halt()
        self.soon(lambda: self._reap(process, cause, is_used=turns_sent > 0))

    def _reap(self, process, cause, is_used):
        job = self.jobs.get(process.node)
        died_idle = bool(job and not job.has_started and is_used)
        self.auditor.exited(process)
        if died_idle and not job.turn.stop:
            self.seen["died idle"] += 1
            self.auditor.never_arrived(job.turn)
        self.tree.process_exited(process, cause, died_idle=died_idle)

    # Requests, as `actors.supervisor` makes them.

    @contextmanager
    def request(self, caller):
        """Swallow a refusal, which must have changed nothing."""
        before = self._fingerprint()
        try:
            yield
        except ActorError as error:
            assert self._fingerprint() == before, "a refused call changed something"
            self.seen[getattr(error, "limit", type(error).__name__)] += 1

    def _fingerprint(self):
        effects = self.seen.total()
        if self.shortage:
            # A shortage of memory sheds idle processes whenever the gate notices it.
            effects -= self.seen["unload"]
        return effects, self.tree.capacity(), len(self.tree.residency.placed)

    def spawn(self, parent, name, settings, on_full=None, **options):
        with self.request(parent):
            self._refuse_if_stopping(parent)
            path = f"{parent.path}/{name}"
            self.tree.check_spawn(parent, path, on_full)
            node = self.add(path, parent, settings)
            task = self.new_task(parent, node, **options)
            node.first_task = task.id
            return self._submit(task)

    def follow_up(self, caller, path, kind="task", on_full=None, size=1, **options):
        with self.request(caller):
            node = self.tree.registry.find(path)
            self._refuse_if_stopping(caller)
            self.tree.check_task(caller, node, kind, size, on_full)
            return self._submit(self.new_task(caller, node, kind, size=size, **options))

    def send(self, node):
        self.mailboxes[node].unread += 1
        self.ring(node)

    def interrupt_agent(self, caller, path, subtree):
        with self.request(caller):
            self.tree.interrupt(caller, self.tree.registry.find(path), subtree=subtree)

    def cancel(self, task):
        if task in self.auditor.open_tasks:
            self.tree.cancel(task)

    def close(self, caller, path, for_good):
        with self.request(caller):
            node = self.tree.registry.find(path)
            self.tree.close(node, self.expect_closed(path), for_good=for_good)

    def expect_closed(self, path):
        doomed = [node for node in self.auditor.agents if f"{node.path}/".startswith(f"{path}/")]
        began = self.now()

        def when_done():
            self.auditor.closed(doomed)
            assert self.now() - began < 2 * self.tree.limits.grace + 1.5, "a close took too long"
            self.seen["closed"] += 1

        return when_done

    def add(self, path, parent, settings):
        node = Node(next(self.tree.ids), path, parent, settings)
        self.auditor.added(node)
        self.tree.add(node)
        return node

    def new_task(self, caller, node, kind="task", report=True, priority=0, size=1):
        task = self.tree.new_task(caller, node, kind, report, priority, size)
        task.sequence = task.id
        self.auditor.accepted(task)
        return task

    def _submit(self, task):
        before = self.tree.capacity().queued
        self.tree.submit(task)
        self.tree.settle()
        allowed = max(before, self.tree.limits.max_queued)
        # User input reaches a busy agent however long the queue is.
        allowed += task.kind == "steer"
        assert self.tree.capacity().queued <= allowed, "max_queued is exceeded"
        return task

    def _refuse_if_stopping(self, caller):
        if caller.turn and caller.turn.stop:
            raise TurnInterrupted("this turn is being stopped")

    # Effects.

    def memory_shortage(self):
        return self.shortage

    def load(self, process):
        self.seen["load"] += 1
        self.auditor.loaded(process)
        self.alive[process] = -1

        def come_up():
            if self.chance(self.faults.failed_load):
                self.die(process)
            elif process in self.alive:
                self.tree.process_ready(process, process.id)

        self.soon(come_up)

    def unload(self, process):
        self.seen["unload"] += 1
        self.auditor.unloading(process)
        if not self.chance(self.faults.deafness):
            self.soon(lambda: self.die(process, "exited"))

    def kill(self, process):
        self.seen["kill"] += 1
        assert self.auditor.processes[process.node] is process, "a stale process is killed"
        self.soon(lambda: self.die(process, "was killed"))

    def begin(self, turn):
        self.seen["begin"] += 1
        self.auditor.began(turn)
        node = turn.node
        self.mailboxes[node].owes_turn = False
        self._tasks_changed[node] = None
        self.jobs[node] = job = self._make_job(self, turn)
        if node.process in self.alive:
            self.alive[node.process] += 1
            job.start()
        else:
            job.halt()

    def interrupt(self, turn):
        self.seen["interrupt"] += 1
        job = self.jobs[turn.node]
        assert job.turn is turn, "an interrupt hits the next turn"
        if not self.chance(self.faults.deafness):
            self.soon(job.interrupt)

    def ask_to_lend(self, turn):
        self.seen["ask_to_lend"] += 1
        self.soon(self.jobs[turn.node].want_slot)

    def finish(self, turn, outcome):
        self.seen["finish"] += 1
        self.seen["retry"] += turn.attempt > 0
        self.auditor.finished(turn, outcome)
        assert self.seen["finish"] < _TURNS_MAX, "turns come and go without end"
        if has_begun := self.jobs.pop(turn.node, None):
            has_begun.cancel_join()
        if outcome.status == "interrupted" or (turn.tasks[0].kind == "result" and not has_begun):
            self.mailboxes[turn.node].owes_turn = False

    def report(self, node, number, outcome):
        self.seen["report"] += 1
        self.auditor.reported(node, number, outcome)
        mailbox = self.mailboxes[node.parent]
        mailbox.newest_result, mailbox.owes_turn = number, node.parent.settings.wake_on_result
        self.send(node.parent)

    def resolve(self, task, outcome, *, keep):
        self.seen["resolve"] += 1
        self.auditor.resolved(task, outcome)
        assert not keep or self.tree.has_ended, "a task is kept although the run goes on"
        self.outcomes[task] = outcome
        if outcome.status == "interrupted":
            self.mailboxes[task.node].owes_turn = False
        for job in list(self.jobs.values()):
            if job.wait and job.wait.what == "a task":
                job.ring()

    def wake_task(self, task):
        self.seen["wake_task"] += 1
        task.sequence = task.id
        self.auditor.accepted(task)

    def tasks_changed(self, node):
        self._tasks_changed[node] = None

    def progress_changed(self, node):
        self.seen["progress_changed"] += 1

    def retire(self, node, *, for_good):
        self.seen["retire"] += 1
        assert node not in self.auditor.retired, "an agent is retired twice"
        self.auditor.retired.add(node)
        node.closing.when_done.append(lambda: self.auditor.agents.remove(node))
