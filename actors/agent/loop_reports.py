"""Reporting the long waits of one event loop, and confirming that only they can wake it."""

import asyncio
from collections.abc import Callable, Collection
from time import monotonic
from typing import Any

from actors.agent.channel import Pending
from actors.agent.wait_reports import REPORT_DELAY_SECONDS, LongWait, WaitReporter, get_report_delay


class LoopReporter:
    """It holds no reference to the loop between waits, so that the loop can be collected."""

    def __init__(
        self,
        reporter: WaitReporter | None,
        descriptors: list[int],
        own_callbacks: tuple[object, ...],
    ) -> None:
        """`descriptors` and `own_callbacks` are the runtime's, which run no code of the program."""
        self._reporter, self._descriptors = reporter, descriptors
        self._own_callbacks = own_callbacks
        self.wait_count = 0
        """All of the loop's waits for the runtime, reported or not."""
        self._unreported: dict[LongWait, tuple[float, Callable[[], None]]] = {}
        self._reported: set[LongWait] = set()
        self._is_timer_set = False

    def add_wait(
        self,
        pending: Pending,
        kind: str,
        target_ids: Collection[int],
        has_timeout: bool,
        on_failure: Callable[[], None],
    ) -> LongWait:
        wait = LongWait(pending, kind, target_ids, has_timeout, is_blocking=False)
        self._unreported[wait] = monotonic() + get_report_delay(target_ids), on_failure
        if not self._is_timer_set:
            self._set_timer()
        return wait

    def remove_wait(self, wait: LongWait) -> None:
        if not self._unreported.pop(wait, None) and self._reporter and wait in self._reported:
            self._reported.remove(wait)
            self._reporter.retract(wait)

    def confirm_if_blocked(self) -> None:
        if self._reporter and self.wait_count == len(self._reported) and self._is_loop_blocked():
            self._reporter.confirm(is_independent=self._are_tasks_independent())

    def _set_timer(self) -> None:
        # One timer serves all waits, so that a short wait sets and cancels none.
        self._is_timer_set = True
        asyncio.get_running_loop().call_later(REPORT_DELAY_SECONDS, self._report_due_waits)

    def _report_due_waits(self) -> None:
        self._is_timer_set, now = False, monotonic()
        for wait, (report_at, on_failure) in list(self._unreported.items()):
            if report_at <= now:
                del self._unreported[wait]
                if self._reporter and not wait.pending.done:
                    self._reporter.report(wait)
                    self._reported.add(wait)
                    wait.failure.then(on_failure)
        if self._unreported:
            self._set_timer()

    def _is_loop_blocked(self) -> bool:
        """Whether it has no callback, timer or descriptor apart from the runtime's own.

        asyncio has no public way to ask. A loop of another class never counts as blocked.
        """
        loop = asyncio.get_running_loop()
        if not isinstance(loop, asyncio.SelectorEventLoop):
            return False
        internals: Any = loop
        handles = [*internals._ready, *internals._scheduled]
        descriptors = set(internals._selector.get_map()) - {internals._ssock.fileno()}
        own_callbacks = (internals._read_from_self, self.confirm_if_blocked, *self._own_callbacks)
        return descriptors <= set(self._descriptors) and all(
            handle.cancelled() or handle._callback in own_callbacks for handle in handles
        )

    def _are_tasks_independent(self) -> bool:
        """Whether each task is in a reported wait or awaits only tasks, and so no other thread."""
        other_count = 0
        for task in asyncio.all_tasks():
            awaited = getattr(task, "_fut_waiter", None)
            futures = getattr(awaited, "_children", [awaited])
            other_count += not all(isinstance(future, asyncio.Task) for future in futures)
        return other_count == len(self._reported)
