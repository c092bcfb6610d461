"""A pool of reused agents, which `map` and `Executor` share.

Its owner appends jobs to the queue, and calls `collect`, `dispatch` and `wait` by turns. Quick
jobs go out in batches; `mapping_worker` says how each still fails, and is slow, alone.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from time import monotonic
from typing import Any, Protocol

from actors.agent.channel import Pending
from actors.agent.mapping_pickles import ItemPickler
from actors.agent.mapping_worker import (
    ENTRY_BYTES,
    SLICE_SECONDS,
    AsyncWorker,
    Outcome,
    Worker,
    keep_journal,
    size_of,
    unpack,
)
from actors.agent.sealing import get_worker_variables
from actors.agent.shipping import is_async
from actors.agent.tasks import BaseTask
from actors.agent.verbs import Verbs
from actors.agent.waiting import await_lending
from actors.supervisor.control_groups import read_cpu_quota
from actors.values import paths
from actors.values.errors import (
    CapacityError,
    InvalidContent,
    InvalidRequest,
    RunEnded,
    UnknownAgent,
)
from actors.values.files import HAS_NODES
from actors.values.options import Settings

_BATCH_JOBS_MAX = 256
_BATCH_BYTES_MAX = 256 << 10
_JOURNAL_BYTES_MAX = 4 << 20
_OVERDUE_SECONDS = 5 * SLICE_SECONDS
_OPTIONS = (
    "deadline",
    "retries",
    "cwd",
    "env",
    "max_memory",
    "priority",
    "budgets",
    "lend",
    "node",
)

_numbers_in_use: dict[tuple[str, int], object] = {}


class Job(Protocol):
    payload: bytes
    must_stop: bool

    def claim(self) -> bool:
        """It is going to a worker. False if it is no longer wanted."""

    def release(self) -> None:
        """It is back in the queue, and has not begun."""

    def finish(self, result: object, error: Exception | None, size_bytes: int) -> None: ...


@dataclass(slots=True)
class _Seat:
    """One worker."""

    name: str
    exists: bool = False
    definitions_known: int = 0
    turns: int = 0


@dataclass(slots=True)
class _Batch:
    seat: _Seat
    task: BaseTask
    jobs: list[Job]
    """Those that are neither finished nor back in the queue."""
    overdue_at: float
    patience: float = _OVERDUE_SECONDS
    finished: int = 0


def default_workers() -> int:
    """The CPUs that this process may run on, or its control group's quota rounded up."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cpu_count or 1, read_cpu_quota()))


def check_options(options: dict[str, Any]) -> None:
    if unknown := options.keys() - _OPTIONS:
        raise InvalidRequest(f"{min(unknown)} is no option: choose from {', '.join(_OPTIONS)}")
    Settings(**{name: options[name] for name in options.keys() & Settings._fields}).check()


class Pool:
    def __init__(
        self,
        verbs: Verbs[Any],
        function: Callable[[Any], Any],
        workers: int,
        options: dict[str, Any],
        queue: deque[Job],
        pickler: ItemPickler,
        turns_per_worker: int | None = None,
    ) -> None:
        self.queue, self.pickler = queue, pickler
        self.workers = self._workers_max = workers
        self.batch_size = 1
        self._verbs, self._session, self._options = verbs, verbs._session, options
        self._turns_per_worker = turns_per_worker
        self._number = self._take_number()
        # Repeatable, so that agents which a killed owner left are found by the next one.
        self._prefix = f"map_{self._number}" if self._session.turn_id else f"map_p{os.getpid()}"
        self._journal = _Seat(f"{self._prefix}_journal")
        self._journal_room = min(_JOURNAL_BYTES_MAX, self._session.run.limits.mailbox_bytes // 4)
        self._journal_bytes = 0
        self._inquiry: tuple[BaseTask, dict[int, bool], int] | None = None
        worker = Worker(
            function,
            paths.child(self._session.path, self._journal.name),
            min(_BATCH_BYTES_MAX, self._journal_room // workers),
            options.get("retries", 0),
            owner_is_script=self._session.path == paths.ROOT,
        )
        self._handler = AsyncWorker(worker) if is_async(function) else worker
        # The runtime applies these to a turn, so each item needs a turn of its own.
        self._may_batch = not (
            options.get("deadline") or worker.retries or turns_per_worker or is_async(function)
        )
        self._entry_bytes = ENTRY_BYTES + len(worker.journal)
        self._seats: list[_Seat] = []
        self._idle: list[_Seat] = []
        self._batches: dict[int, _Batch] = {}
        self._next_number = 0
        self._progress = Pending()

    @property
    def vacancies(self) -> int:
        return self.workers - len(self._batches)

    @property
    def is_busy(self) -> bool:
        return bool(self._batches or self.queue)

    def wake(self) -> None:
        """End `wait`, from another thread."""
        if not self._progress.done:
            self._progress.settle()
            if bell := self._session.channel.bell:
                bell.ring()

    async def collect(self) -> None:
        """Finish the jobs whose outcomes are in. Whatever happens from here on ends `wait`."""
        channel = self._session.channel
        self._progress = Pending()
        channel.step(channel.rounds, 0)
        if self._inquiry and self._inquiry[0].pending.done:
            await self._hear_journal(*self._inquiry)
        for number, batch in list(self._batches.items()):
            if batch.task.pending.done:
                await self._conclude(number, batch)
            elif len(batch.jobs) == 1 and batch.jobs[0].must_stop and batch.patience:
                batch.patience = 0
                await batch.task._cancel(self._verbs._waiter)

    async def dispatch(self) -> None:
        """Give queued jobs to free workers."""
        while self.queue and self.vacancies > 0:
            if jobs := self._next_jobs():
                await self._send(jobs)
        if self._inquiry is None:
            await self._ask_journal()

    async def wait(self) -> None:
        overdue = [batch.overdue_at for batch in self._batches.values() if len(batch.jobs) > 1]
        deadline = None if self._inquiry else min(overdue, default=None)
        task_ids = [batch.task.id for batch in self._batches.values()]
        task_ids += [self._inquiry[0].id] if self._inquiry else []
        await await_lending(
            self._verbs._waiter, self._progress, deadline, "a task", task_ids or None
        )

    async def close(self) -> None:
        """Stop what runs, and end every agent. All are asked before any is waited for."""
        names = {seat.name for seat in (*self._seats, self._journal) if seat.exists}
        if self._session.attempt:
            # A killed attempt may have left agents that this one has not needed.
            names |= {self._journal.name, *map(self._get_worker_name, range(self._workers_max))}
        try:
            with suppress(RunEnded):
                closing = [
                    self._session.channel.request("close", self._verbs._resolve(name), True)
                    for name in names
                ]
                for pending in closing:
                    await self._verbs._waiter.until(pending)
        finally:
            _numbers_in_use.pop((self._session.run.files.run, self._number), None)

    def _get_worker_name(self, index: int) -> str:
        return f"{self._prefix}_worker_{index}"

    def _take_number(self) -> int:
        run, token = self._session.run.files.run, object()
        return next(n for n in count() if _numbers_in_use.setdefault((run, n), token) is token)

    def _next_jobs(self) -> list[Job]:
        may_batch = (
            self._may_batch
            and self._journal_bytes < 2 * self._journal_room
            # Mail between machines is relayed, so there the journal could lag behind a worker.
            and not self._session.run.board[HAS_NODES]
        )
        wanted = min(self.batch_size, -(-len(self.queue) // self.vacancies)) if may_batch else 1
        jobs: list[Job] = []
        room = _BATCH_BYTES_MAX
        while self.queue and len(jobs) < wanted:
            room -= len(self.queue[0].payload)
            if room < 0 and jobs:
                break
            if (job := self.queue.popleft()).claim():
                jobs.append(job)
        return jobs

    async def _send(self, jobs: list[Job]) -> None:
        if not self._idle:
            self._seats.append(_Seat(self._get_worker_name(len(self._seats))))
            self._idle.append(self._seats[-1])
        seat, number = self._idle.pop(), self._next_number
        definitions = self.pickler.definitions[seat.definitions_known :]
        content = [number, seat.definitions_known, definitions, [job.payload for job in jobs]]
        try:
            if len(jobs) > 1 and not self._journal.exists:
                await self._ask(self._journal, keep_journal, [[], [], 0], priority=1, retries=9)
            task = await self._ask(seat, self._handler, content, **self._options)
        except InvalidContent as error:
            jobs[0].finish(None, error, 0)
            self._give_back(jobs[1:])
            self._idle.append(seat)
        except CapacityError:
            # A limit of the tree has refused an agent or a task, so make do with fewer.
            if len(jobs) > 1 and not self._journal.exists:
                self._may_batch = False
            elif self._batches:
                self.workers = len(self._batches)
            else:
                raise
            self._give_back(jobs)
            self._idle.insert(len(self._idle) if seat.exists else 0, seat)
        else:
            seat.definitions_known += len(definitions)
            seat.turns += 1
            self._next_number += 1
            self._batches[number] = _Batch(seat, task, jobs, monotonic() + _OVERDUE_SECONDS)

    async def _ask(
        self, seat: _Seat, handler: Callable[..., Any], content: object, **options: Any
    ) -> BaseTask:
        if seat.exists:
            with suppress(UnknownAgent):
                return await self._follow_up(seat, content, options.get("priority", 0))
        # A retried turn would otherwise be handed the first task of the agent that it left.
        with suppress(UnknownAgent):
            await self._verbs.close_agent(seat.name)
        # Before the call, so that `close` covers a spawn that an interrupt cuts short.
        seat.exists = True
        options |= {"fork_turns": "none", "report": False, "on_full": "queue"}
        if isinstance(env := options.get("env") or {}, Mapping):
            options["env"] = {**env, **get_worker_variables()}
        try:
            return self._watch(
                await self._verbs.spawn_agent(seat.name, handler, content, **options)
            )
        except (CapacityError, InvalidRequest):
            seat.exists = False
            raise

    async def _follow_up(self, seat: _Seat, content: object, priority: int) -> BaseTask:
        return self._watch(
            await self._verbs.followup_task(
                seat.name, content, report=False, priority=priority, on_full="queue"
            )
        )

    def _watch(self, task: BaseTask) -> BaseTask:
        task.pending.then(lambda: self._progress.settle())
        return task

    async def _conclude(self, number: int, batch: _Batch) -> None:
        if error := await batch.task._exception(self._verbs._waiter, None):
            if len(batch.jobs) > 1:
                batch.overdue_at = 0
                return
            batch.jobs.pop().finish(None, error, 0)
        elif reply := await batch.task._result(self._verbs._waiter, None):
            seconds, outcomes = reply
            self._deliver(batch, outcomes)
            fitting = len(outcomes) * SLICE_SECONDS / 2 / max(seconds, 1e-6)
            self.batch_size = max(1, min(int(fitting), 4 * self.batch_size, _BATCH_JOBS_MAX))
        else:
            batch.seat.definitions_known = 0
        self._give_back(batch.jobs)
        del self._batches[number]
        self._idle.append(seat := batch.seat)
        if seat.turns == self._turns_per_worker:
            await self._verbs.close_agent(seat.name)
            seat.exists, seat.turns, seat.definitions_known = False, 0, 0

    def _deliver(self, batch: _Batch, outcomes: list[Outcome]) -> None:
        """`outcomes` are those of the whole batch so far."""
        news, path, total_bytes = outcomes[batch.finished :], batch.task.path, 0
        for job, outcome in zip(batch.jobs, news, strict=False):
            total_bytes += (size_bytes := size_of(outcome))
            job.finish(*unpack(outcome, path), size_bytes)
        if len(batch.jobs) > 1:
            self._journal_bytes += total_bytes + (len(news) + 1) * self._entry_bytes
        batch.finished += len(news)
        del batch.jobs[: len(news)]

    def _give_back(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            job.release()
            self.queue.appendleft(job)

    async def _ask_journal(self) -> None:
        """About batches that have failed or are overdue, or only to have it read its mail."""
        now = monotonic()
        has_ended = {
            number: batch.task.pending.done
            for number, batch in self._batches.items()
            if len(batch.jobs) > 1 and batch.overdue_at <= now
        }
        if has_ended or self._journal_bytes > self._journal_room:
            request = [list(has_ended), list(self._batches), self._next_number]
            task = await self._follow_up(self._journal, request, priority=1)
            self._inquiry = task, has_ended, self._journal_bytes

    async def _hear_journal(self, task: BaseTask, had_ended: dict[int, bool], read: int) -> None:
        begun = await task._result(self._verbs._waiter, None)
        self._inquiry = None
        self._journal_bytes -= read
        for number in had_ended.keys() & self._batches.keys():
            batch = self._batches[number]
            if number in begun or had_ended[number]:
                self._deliver(batch, begun.get(number, []))
                self._give_back(batch.jobs[1:])
                del batch.jobs[1:]
                self.batch_size = 1
            else:
                batch.patience *= 2
                batch.overdue_at = monotonic() + batch.patience
