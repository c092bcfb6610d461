"""Waiting on an asyncio loop. A slot is lent while the turn's other tasks are blocked or idle."""

import asyncio
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from actors.agent.channel import Channel, Pending
from actors.agent.interrupts import Interrupts
from actors.agent.loop_reports import LoopReporter
from actors.agent.waiting import Loan

_RECONSIDER_SECONDS = 0.02
_RECONSIDER_SECONDS_PER_TASK = 10e-6
_WAITS_FOR_OTHER_TASKS = ("asyncio.tasks", "asyncio.taskgroups", "asyncio.locks", "asyncio.queues")


class LoopWaiter:
    def __init__(self, channel: Channel, loan: Loan, interrupts: Interrupts) -> None:
        self._channel, self._loan, self._interrupts = channel, loan, interrupts
        self.turn_loop: asyncio.AbstractEventLoop | None = None
        """The loop that the handler's own thread runs. No other may lend."""
        self.background: WeakSet[asyncio.Task[Any]] = WeakSet()
        """Tasks that belong to a resource, and not to the turn."""
        self._watching = WeakKeyDictionary[asyncio.AbstractEventLoop, tuple[int, list[int]]]()
        self._reporters = WeakKeyDictionary[asyncio.AbstractEventLoop, LoopReporter]()
        self._blocked: dict[asyncio.Task[Any] | None, tuple[str, bool]] = {}
        self._reconsideration: asyncio.Handle | None = None
        self.send_later: Callable[[], None] | None = self._send_when_writable
        channel.on_wanted = self._on_wanted
        channel.on_confirmation_request = self._on_confirmation_request
        channel.ended.then(self._unwatch_all)

    async def until(
        self,
        pending: Pending,
        deadline: float | None = None,
        lend_for: str | None = None,
        target_ids: Collection[int] | None = None,
    ) -> bool:
        if pending.done:
            return True
        self._channel.check_open()
        loop, thread = asyncio.get_running_loop(), threading.get_ident()
        reporter = self._reporters.get(loop) or self.watch_loop(loop)
        woken = loop.create_future()

        def wake() -> None:
            if threading.get_ident() != thread:
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(wake)
            elif not woken.done():
                woken.set_result(None)

        timer = None if deadline is None else loop.call_later(deadline - monotonic(), wake)
        task = None
        if lend_for and loop is self.turn_loop:
            self._blocked[task := asyncio.current_task()] = lend_for, deadline is not None
            self._loan.show_waiting(lend_for)
            if self._loan.is_wanted:
                self._consider_soon()
        wait = None
        reporter.wait_count += 1
        try:
            if lend_for and target_ids is not None:
                wait = reporter.add_wait(pending, lend_for, target_ids, deadline is not None, wake)
            pending.then(wake)
            await woken
            if wait and not pending.done:
                wait.failure.result()
        except asyncio.CancelledError:
            if wait:
                reporter.remove_wait(wait)
            if task and not self._interrupts.has_landed:
                del self._blocked[task]
                self._loan.record_wake_up(task)
                await self.go_on()
            raise
        finally:
            reporter.wait_count -= 1
            if wait:
                reporter.remove_wait(wait)
            if self._blocked.pop(task, None) and self._loan.is_out:
                self._loan.record_wake_up(task)
            if timer:
                timer.cancel()
            if not pending.done:
                pending.remove_callback(wake)
        return pending.done

    async def go_on(self) -> None:
        loan = self._loan
        loan.stop_waiting()
        is_lent = loan.is_out and asyncio.get_running_loop() is self.turn_loop
        if is_lent and loan.must_reclaim(asyncio.current_task()):
            await self.until(loan.reclaim())

    def _send_when_writable(self) -> None:
        loop, descriptor = asyncio.get_running_loop(), self._channel.link.socket.fileno()

        def send_more() -> None:
            if self._channel.send_more():
                loop.remove_writer(descriptor)

        loop.add_writer(descriptor, send_more)

    def watch_loop(self, loop: asyncio.AbstractEventLoop) -> LoopReporter:
        channel, thread = self._channel, threading.get_ident()
        descriptors = [channel.link.socket.fileno()]
        descriptors += [channel.bell.descriptor] if channel.bell else []
        for descriptor in descriptors:
            loop.add_reader(descriptor, channel.notice, descriptor)
        if self._loan.turn_id > 0 and thread == threading.main_thread().ident:
            self.turn_loop = loop
        self._watching[loop] = thread, descriptors
        own_callbacks = (channel.notice, self._consider_soon, self._consider_lending)
        self._reporters[loop] = reporter = LoopReporter(
            self._loan.reporter, descriptors, own_callbacks
        )
        return reporter

    def _on_confirmation_request(self) -> None:
        for loop, reporter in list(self._reporters.items()):
            if loop.is_running():
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(reporter.confirm_if_blocked)

    def _unwatch_all(self) -> None:
        for loop, (thread, descriptors) in list(self._watching.items()):
            for descriptor in descriptors:
                if loop.is_running() and threading.get_ident() != thread:
                    loop.call_soon_threadsafe(_unwatch, loop, descriptor)
                else:
                    _unwatch(loop, descriptor)

    def _on_wanted(self) -> None:
        if self.turn_loop and self._blocked and not self.turn_loop.is_closed():
            self.turn_loop.call_soon_threadsafe(self._consider_soon)

    def _consider_soon(self) -> None:
        if self._reconsideration:
            self._reconsideration.cancel()
        self._reconsideration = asyncio.get_running_loop().call_soon(self._consider_lending)

    def _consider_lending(self) -> None:
        if not (self._blocked and self._loan.is_wanted):
            return
        others = asyncio.all_tasks() - set(self.background)
        reasons = self._blocked.values()
        what = next(iter(reasons))[0]
        if all(self._is_blocked(task) for task in others):
            self._loan.lend(what, any(has_timeout for _, has_timeout in reasons))
        elif not self._loan.lend_if_idle(what):
            # asyncio does not say when a task finishes its own waiting.
            delay_seconds = _RECONSIDER_SECONDS + len(others) * _RECONSIDER_SECONDS_PER_TASK
            loop = asyncio.get_running_loop()
            self._reconsideration = loop.call_later(delay_seconds, self._consider_lending)

    def _is_blocked(self, task: "asyncio.Task[Any]") -> bool:
        """Whether it is in one of our waits, or waits only for other tasks."""
        awaited = getattr(task, "_fut_waiter", None)
        if awaited is None or awaited.done():
            return False
        if (
            task in self._blocked
            or isinstance(awaited, asyncio.Task)
            or hasattr(awaited, "_children")
        ):
            return True
        coroutine: Any = task.get_coro()
        names = []
        while hasattr(coroutine, "cr_code"):
            names.append(coroutine.cr_code.co_name)
            module = coroutine.cr_frame.f_globals.get("__name__")
            coroutine = coroutine.cr_await
        return bool(names) and (
            "_wait_for_one" in names  # `as_completed`
            or (module in _WAITS_FOR_OTHER_TASKS and names[-1] != "sleep")
        )


def _unwatch(loop: asyncio.AbstractEventLoop, descriptor: int) -> None:
    loop.remove_reader(descriptor)
    loop.remove_writer(descriptor)
