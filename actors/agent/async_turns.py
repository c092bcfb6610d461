"""Running an async handler's turns, on one loop for the life of the process."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import monotonic
from types import FrameType
from typing import Any

from actors.agent.async_agent import AsyncAgent
from actors.agent.interrupts import shielded
from actors.agent.loop_waiting import LoopWaiter

_BLOCKED_LOOP_SECONDS = 0.02
_THREAD_SECONDS = 0.05
_SIGNAL_POLL_SECONDS = 0.05


class _Threads(ThreadPoolExecutor):
    """The loop's default executor, which knows what is still running in it."""

    def __init__(self, on_submit: Callable[[Future[Any]], None]) -> None:
        super().__init__(thread_name_prefix="asyncio")
        self._on_submit = on_submit
        self.jobs: set[Future[Any]] = set()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        self.jobs.add(job := super().submit(function, *args, **kwargs))
        job.add_done_callback(self.jobs.discard)
        self._on_submit(job)
        return job


class AsyncTurns:
    def __init__(self, agent: AsyncAgent) -> None:
        self._agent = agent
        self._interrupts = agent._session.interrupts
        self._waiter: LoopWaiter = agent._session.loop_waiter
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self._threads = _Threads(self._poll_signals)
        self._loop.set_default_executor(self._threads)
        self._waiter.watch_loop(self._loop)
        self._asked_at: float | None = None
        self._task: asyncio.Task[Any] | None = None

    def run(self, handler: Callable[..., Coroutine[Any, Any, Any]], content: object) -> Any:
        self._asked_at = None
        turn = handler(self._agent, content)
        if not asyncio.iscoroutine(turn):
            # A decorator has run it on a loop of its own.
            return turn
        self._interrupts.deliver = self._deliver
        self._task = self._loop.create_task(turn)
        try:
            return self._loop.run_until_complete(self._task)
        finally:
            self._task = None
            self._cancel_leftovers()

    def has_work_in_threads(self) -> bool:
        """Whether something that `asyncio.to_thread` began goes on, which nothing can cancel."""
        return bool(wait(self._threads.jobs.copy(), _THREAD_SECONDS).not_done)

    def close(self) -> None:
        self._loop.run_until_complete(self._agent._resource_exits.aclose())

    def _poll_signals(self, job: Future[Any]) -> None:
        """Wake the loop while `job` runs without a slot: `CpuMonitor` needs the main thread."""
        if self._agent._session.loan.is_out and not job.done():
            self._loop.call_later(_SIGNAL_POLL_SECONDS, self._poll_signals, job)

    @shielded
    def _cancel_leftovers(self) -> None:
        # They would otherwise go on in the next turn, which may be another's.
        while leftovers := asyncio.all_tasks(self._loop) - set(self._waiter.background):
            for task in leftovers:
                task.cancel()
            self._loop.run_until_complete(asyncio.gather(*leftovers, return_exceptions=True))

    def _deliver(self, frame: FrameType | None) -> None:
        if self._asked_at is None:
            self._asked_at = monotonic()
            self._loop.call_soon_threadsafe(self._cancel, self._task)
        elif frame and monotonic() - self._asked_at > _BLOCKED_LOOP_SECONDS:
            # The loop is held by code that does not await, so the cancellation lands in place.
            running = asyncio.current_task(self._loop)
            if running and not frame.f_globals.get("__name__", "").startswith("asyncio"):
                self._interrupts.has_landed = running is self._task
                raise asyncio.CancelledError

    def _cancel(self, task: "asyncio.Task[Any] | None") -> None:
        if task and task is self._task and not self._interrupts.has_landed:
            self._interrupts.has_landed = task.cancel()
