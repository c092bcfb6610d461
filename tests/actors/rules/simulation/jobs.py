"""Fake handlers. Each is a generator that yields `Work` or `Wait`, and returns to end its turn."""

from collections.abc import Callable
from typing import NamedTuple

from actors.rules import deadlocks
from actors.values.options import Settings
from actors.values.status import Outcome
from tests.actors.rules.simulation.deadlock_oracle import check_deadlock

SEMAPHORE_LIMITS = {"s": 2, "t": 1}
_REPORT_DELAY_SECONDS = 0.1
_NAMES = "abcd"


class Work(NamedTuple):
    seconds: float


class Wait(NamedTuple):
    what: str
    is_over: Callable[[], object]
    timeout: float | None = None
    target: object = None
    """A list of tasks, a semaphore's name, or the node that joins. With one, it is reported."""
    is_timeout_hidden: bool = False
    """Another thread ends the wait, so that the report shows no timeout."""


class HandlerError(Exception):
    pass


class Job:
    """One attempt, as the agent's process lives it. It lends and reclaims as the real one does."""

    def __init__(self, world, turn, handler):
        self.world, self.turn, self.node = world, turn, turn.node
        self.process, self.mailbox = turn.node.process, world.mailboxes[turn.node]
        self.has_started = False
        self.semaphores = set()
        """The names of those that it has been granted."""
        self.wait = self.last_wait = None
        """`last_wait` is the one in which it was halted, unknown to the rules for a while."""
        self._steps = handler(self)
        self._is_over = self._is_wanted = self._is_out = False
        self._timer = self._report_timer = self._error = None
        self._wait_id = 0
        self.cancel_join = lambda: None

    def start(self):
        self._timer = self.world.soon(self._step)

    def halt(self):
        self.last_wait = self.wait
        self._is_over, self.wait = True, None
        if self._report_timer:
            self._report_timer.cancel()
        if self._timer:
            self._timer.cancel()

    def interrupt(self):
        if not self._is_over:
            self._end(None)

    def want_slot(self):
        self._is_wanted = True
        self._lend_if_wanted()

    def ring(self):
        if self.wait and self.wait.is_over():
            self._wake()

    def drain(self, tasks):
        mailbox, world = self.mailbox, self.world
        mailbox.unread, mailbox.result_read, mailbox.owes_turn = 0, mailbox.newest_result, False
        taken = [task for task in self.node.tasks.values() if tasks or task.kind == "steer"]
        world.auditor.took_over(taken)
        world.tree.turns.take_over(self.node, taken)
        world.seen["taken over"] += len(taken)

    def _step(self):
        self.has_started = True
        if self.world.chance(self.world.faults.crash):
            self.world.die(self.process)
            return
        try:
            error, self._error = self._error, None
            step = self._steps.throw(error) if error else next(self._steps)
        except StopIteration:
            self._end(Outcome("completed"))
        except HandlerError:
            self._end(Outcome("errored", cause="it raised"))
        else:
            if isinstance(step, Work):
                self._timer = self.world.later(step.seconds, self._step)
            elif step.is_over():
                self.start()
            else:
                self.wait = step
                self._timer = step.timeout and self.world.later(step.timeout, self._wake)
                self._lend_if_wanted()
                if step.target:
                    self._report_timer = self.world.later(_REPORT_DELAY_SECONDS, self._report_wait)

    def _report_wait(self):
        world, wait, wait_id = self.world, self.wait, self._wait_id

        def confirm():
            if self.wait is wait and not wait.is_timeout_hidden:
                world.tree.deadlocks.confirm(self.turn, [wait_id], True)

        def deliver_error():
            if self.wait is wait:
                self._error = HandlerError()
                self._wake()

        def fail(message):
            world.seen[f"deadlock on {wait.what}"] += 1
            check_deadlock(world, self, message)
            world.soon(deliver_error)

        target_ids = []
        if wait.what == "a task":
            target_ids = [task.id for task in wait.target]
        elif wait.what == "a semaphore":
            target_ids = [ord(wait.target)]
        has_timeout = wait.timeout is not None and not wait.is_timeout_hidden
        waiter = deadlocks.Waiter(self.node, self.turn, lambda: world.soon(confirm))
        reported = deadlocks.Wait(wait.what, target_ids, has_timeout, fail)
        world.tree.deadlocks.add_wait(self.turn, waiter, wait_id, reported)

    def _lend_if_wanted(self):
        if self.wait and self._is_wanted and not self._is_out:
            self._is_wanted, self._is_out = False, True
            if self.node.settings.lend:
                self.world.auditor.lent.add(self.turn)
            self.world.tree.turns.block(self.turn, self.wait.what, self.wait.timeout is not None)

    def _wake(self):
        self.wait = None
        if self._report_timer:
            self._report_timer.cancel()
        self.world.tree.deadlocks.remove_wait(self.turn, self._wait_id)
        self._wait_id += 1
        if self._timer:
            self._timer.cancel()
        self._timer = self.world.soon(self._reclaim if self._is_out else self._step)

    def _reclaim(self):
        self.world.seen["reclaim"] += 1
        self.world.tree.turns.reclaim(self.turn, self._on_slot)

    def _on_slot(self):
        if self.node.turn is self.turn:
            self.world.auditor.took_slot(self.turn)
        self._is_out = False
        if not self._is_over:
            self.start()

    def _end(self, outcome):
        self.halt()
        self.has_started = True
        turn = self.turn
        is_failure = outcome.status == "errored" if outcome else turn.stop.status == "errored"
        may_retry = is_failure and turn.attempt < self.node.settings.retries
        self.world.tree.turn_ended(turn, outcome, self.mailbox.result_read, may_retry=may_retry)


def acquire_semaphore(job, name, limit):
    world = job.world

    def on_grant():
        job.semaphores.add(name)
        job.ring()

    if world.semaphores.acquire(name, limit, (job.turn, ord(name)), on_grant):
        job.semaphores.add(name)
    else:
        yield Wait("a semaphore", lambda: name in job.semaphores, target=name)
    holder_count = sum(name in other.semaphores for other in world.jobs.values())
    assert holder_count <= limit, "a semaphore's limit is exceeded"


def release_semaphore(job, name):
    job.semaphores.remove(name)
    job.world.semaphores.release((job.turn, ord(name)))


class RandomUser:
    """Does anything that a program may, including waits that form a cycle."""

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.tasks_left = 60
        self.tasks = []
        rate = self.rate
        self._odds = {name: rate(0.5) for name in ("deadline", "retries", "keep", "wake", "error")}
        self._odds |= {"pin": rate(0.3), "stop": rate(0.3), "override": rate(0.3)}

    def rate(self, most):
        """Nothing in half of all runs, so that runs differ in kind."""
        return max(0.0, self.random.uniform(-most, most))

    def act(self, caller):
        """One call that does not wait. Returns the task, if it asked for one."""
        world, random = self.world, self.random
        path = random.choice([*world.tree.registry.by_path, "/root/a/b"])
        if self._happens("stop"):
            self._stop_something(caller, path)
        elif world.chance(0.15):
            world.send(world.tree.registry.by_path.get(path))
        elif self.tasks_left:
            self.tasks_left -= 1
            options = {"report": world.chance(0.8), "priority": random.choice([0, 0, 1, -1])}
            if self._happens("override"):
                options["on_full"] = random.choice(["queue", "reject"])
            if world.chance(0.55):
                task = world.spawn(caller, random.choice(_NAMES), self.settings(), **options)
            else:
                kind = "steer" if world.chance(0.2) else "task"
                task = world.follow_up(caller, path, kind, size=random.choice([1, 40]), **options)
            self.tasks += [task] if task else []
            return task
        return None

    def settings(self):
        return Settings(
            deadline=self.random.choice([0.01, 0.3]) if self._happens("deadline") else None,
            retries=self.random.randint(1, 2) if self._happens("retries") else 0,
            pin=self._happens("pin"),
            lend=not self._happens("keep"),
            wake_on_result=self._happens("wake"),
        )

    def handler(self, job):
        world, random = self.world, self.random
        for _ in range(random.randrange(7)):
            roll = random.random()
            if roll < 0.45:
                task = self.act(job.node)
                if task and task.node.parent and world.chance(0.7):
                    yield self._wait_for_any([task])
            elif roll < 0.6:
                yield self._wait(
                    "mail", lambda: job.mailbox.unread or world.has_tasks_in_sight(job.node)
                )
            elif roll < 0.7:
                job.drain(tasks=world.chance(0.5))
            elif roll < 0.75:
                job.turn.checkpointed_tasks = len(job.turn.tasks)
            elif roll < 0.8:
                yield from self._join(job)
            elif roll < 0.9:
                yield from self._use_semaphores(job)
            yield Work(random.choice([0.001, 0.001, 0.02, 0.2]))
        if self._happens("error"):
            raise HandlerError

    def _happens(self, name):
        return self.world.chance(self._odds[name])

    def _wait(self, what, is_over, target=None):
        timeout = self.random.choice([None, None, None, 0.05, 2.0])
        return Wait(what, is_over, timeout, target, bool(timeout) and self.world.chance(0.5))

    def _wait_for_any(self, tasks):
        if (other := self.random.choice(self.tasks[-3:])).node.parent and self.world.chance(0.2):
            is_awaitable = other.submitter is tasks[0].submitter
            tasks = list(dict.fromkeys(tasks + [other] * is_awaitable))
        return self._wait("a task", lambda: any(t in self.world.outcomes for t in tasks), tasks)

    def _join(self, job):
        joined = []

        def when_done():
            below = f"{job.node.path}/"
            left = [t for t in self.world.auditor.open_tasks if t.node.path.startswith(below)]
            assert not left, "a join returned while a descendant has a task"
            joined.append(True)
            job.ring()

        self.world.tree.join(job.node, when_done)
        job.cancel_join = lambda: self.world.tree.cancel_join(job.node, when_done)
        yield self._wait("its descendants", lambda: joined, job.node)
        job.cancel_join()

    def _use_semaphores(self, job):
        names = self.random.sample("st", self.random.choice([1, 1, 2]))
        for name in names:
            yield from acquire_semaphore(job, name, SEMAPHORE_LIMITS[name])
            yield Work(0.1)
        if self.world.chance(0.5) and (task := self.act(job.node)) and task.node.parent:
            yield self._wait_for_any([task])
        for name in names:
            release_semaphore(job, name)

    def _stop_something(self, caller, path):
        world, roll = self.world, self.random.random()
        if roll < 0.45:
            world.interrupt_agent(caller, path, subtree=world.chance(0.4))
        elif roll < 0.7 and self.tasks:
            world.cancel(self.random.choice(self.tasks[-8:]))
        else:
            world.close(caller, path, for_good=world.chance(0.7))
