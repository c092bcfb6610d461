"""Waiting by blocking the thread, and lending the turn's slot meanwhile."""

import threading
from collections.abc import Callable, Collection, Coroutine
from time import monotonic, time
from typing import Any, Protocol, TypeVar

from actors.agent.channel import Channel, Pending
from actors.agent.cpu_monitor import CpuMonitor
from actors.agent.interrupts import Interrupts, shielded
from actors.agent.thread_states import are_all_threads_waiting, is_only_thread
from actors.agent.wait_reports import LongWait, WaitReporter, get_report_delay
from actors.values.errors import InvalidRequest
from actors.values.files import TURN_TO_STOP, WAITING, WAITS
from actors.values.options import check_timeout
from actors.values.paths import ROOT

_T = TypeVar("_T")
ROOT_PATIENCE_SECONDS = 0.5
_FOREVER_SECONDS = 1e9
_NOTED_WAIT_SECONDS = 0.005
_REPORT_WAITS_SECONDS = 0.25
_RECONSIDER_SECONDS = 0.02


class Waiter(Protocol):
    send_later: Callable[[], None] | None
    """Finishes a long request without blocking, if this waiter must not block."""

    async def until(
        self,
        pending: Pending,
        deadline: float | None = None,
        lend_for: str | None = None,
        target_ids: Collection[int] | None = None,
    ) -> bool:
        """False if the deadline came first. With `lend_for`, `go_on` must follow.

        With `target_ids`, as in `LongWait`, a long wait is reported to the supervisor, and raises
        `InvalidRequest` if it is chosen to break a deadlock.
        """

    async def go_on(self) -> None:
        """Take the slot back if it was lent."""


def complete(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Run a coroutine that waits only through a `BlockingWaiter`."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    raise RuntimeError("a blocking call tried to suspend")


def deadline_after(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    check_timeout(timeout)
    return monotonic() + max(-1, min(timeout, _FOREVER_SECONDS))


async def answer(waiter: Waiter, pending: Pending) -> Any:
    await waiter.until(pending)
    return pending.result()


async def await_lending(
    waiter: Waiter,
    pending: Pending,
    deadline: float | None,
    what: str,
    target_ids: Collection[int] | None = None,
) -> bool:
    if pending.done:
        return True
    try:
        await waiter.until(pending, deadline, what, target_ids)
    except InvalidRequest:
        await waiter.go_on()
        raise
    await waiter.go_on()
    return pending.done


class Loan:
    """Whether the turn is blocked, and whether it has told the supervisor."""

    def __init__(self, channel: Channel, path: str | None) -> None:
        self._channel, self._path = channel, path
        self._waits: list[list[Any]] = []
        self.words = memoryview(bytearray(8 * WAITING + 8)).cast("Q")
        """The header of the agent's mailbox, if it has one."""
        self.reporter = WaitReporter(channel, is_host=path == ROOT) if path else None
        self._woken: set[object] = set()
        self._cpu_monitor = CpuMonitor(self._reclaim_for_computation)
        if path not in (None, ROOT):
            self._cpu_monitor.install_handler()
        self.reset(-1)

    def reset(self, turn_id: int) -> None:
        self.turn_id = turn_id
        self.is_out = self.by_helper_thread = False
        self._return: Pending | None = None
        if self._cpu_monitor.is_armed:
            self._cpu_monitor.disarm()
            self._woken.clear()
        self.words[WAITING] = 0

    def show_waiting(self, what: str) -> None:
        if not self.words[WAITING]:
            now = time()
            if self._waits and now - self._waits[0][2] > _REPORT_WAITS_SECONDS:
                self.report_waits()
            self.words[WAITING] = int(now * 1000) * 8 + WAITS.index(what)

    def stop_waiting(self) -> None:
        if word := self.words[WAITING]:
            self.words[WAITING] = 0
            if (now := time()) - (
                began := (word >> 3) / 1000
            ) >= _NOTED_WAIT_SECONDS and self._path:
                self._waits.append([WAITS[word & 7], began, now])

    def report_waits(self) -> None:
        """Add the longer waits to the run's events."""
        self.stop_waiting()
        if self._waits:
            waits, self._waits = self._waits, []
            self._channel.post("note", "waited", self._path, {"waits": waits})

    @property
    def is_monitored(self) -> bool:
        return self._cpu_monitor.is_armed

    @property
    def is_wanted(self) -> bool:
        return self._channel.wanted_turn == self.turn_id and not self.is_out

    @shielded
    def lend(self, what: str, has_timeout: bool, *, is_idle: bool = False) -> None:
        self.by_helper_thread = threading.current_thread() is not threading.main_thread()
        if self.turn_id > 0 and (is_idle or self.by_helper_thread):
            self._cpu_monitor.arm()
        self._channel.wanted_turn, self.is_out = 0, True
        self._channel.post("blocked", what, has_timeout)

    def record_wake_up(self, waiter_key: object) -> None:
        """A lending wait of this thread or task has ended while the slot was lent."""
        if self.is_monitored:
            self._woken.add(waiter_key)

    def must_reclaim(self, waiter_key: object) -> bool:
        """False for a heartbeat, which has not waited and is left to the CPU monitor."""
        return not self.is_monitored or waiter_key in self._woken

    @shielded
    def lend_if_idle(self, what: str) -> bool:
        """Lend although other tasks or threads are not waiting, if they use hardly any CPU."""
        if not (self._cpu_monitor.is_idle() and self.is_wanted):
            return False
        self.lend(what, has_timeout=True, is_idle=True)
        return True

    def _reclaim_for_computation(self, is_main_thread: bool) -> None:
        """Only the main thread can be paused until the slot is back."""
        channel = self._channel
        self._woken.clear()
        # A turn that is being stopped has only the grace period to clean up.
        if channel.ending or self.words[TURN_TO_STOP] == self.turn_id:
            return
        pending = self.reclaim()
        while is_main_thread:
            seen = channel.rounds
            if pending.done:
                return
            channel.step(seen, None)

    @shielded
    def reclaim(self) -> Pending:
        if (pending := self._return) is None:
            pending = self._return = self._channel.request("reclaim")
            pending.then(lambda: self._on_reclaimed() if self._return is pending else None)
        return pending

    def _on_reclaimed(self) -> None:
        # A wait may outlast the loan, and `go_on` has cleared the word for one that does not.
        word = self.words[WAITING]
        self.reset(self.turn_id)
        self.words[WAITING] = word


class BlockingWaiter:
    def __init__(self, channel: Channel, loan: Loan, interrupts: Interrupts, is_host: bool) -> None:
        self._channel, self._loan, self._interrupts = channel, loan, interrupts
        self._is_host = is_host
        self.send_later: Callable[[], None] | None = None
        self._handler_thread = threading.main_thread().ident

    async def until(
        self,
        pending: Pending,
        deadline: float | None = None,
        lend_for: str | None = None,
        target_ids: Collection[int] | None = None,
    ) -> bool:
        channel, loan = self._channel, self._loan
        reporter, kind = loan.reporter, lend_for or ""
        is_helper_thread = threading.get_ident() != self._handler_thread
        if is_helper_thread and loan.turn_id < 0:
            lend_for = None
        if lend_for and not is_helper_thread:
            loan.show_waiting(lend_for)
        # A root that can do nothing more says so, since only then is a stall below it certain.
        say_at = None
        if lend_for and self._is_host and deadline is None and not loan.is_out:
            say_at = monotonic() + ROOT_PATIENCE_SECONDS
        report_at = 0.0 if target_ids is None else monotonic() + get_report_delay(target_ids)
        wait, confirmation_count = None, channel.confirmation_count
        try:
            while True:
                seen = channel.rounds
                if pending.done:
                    return True
                channel.check_open()
                if self._interrupts.is_deferred:
                    self._interrupts.check()
                wake_at = deadline or say_at
                seconds = wake_at and wake_at - monotonic()
                if seconds is not None and seconds <= 0:
                    if deadline:
                        channel.step(seen, 0)
                        return pending.done
                    say_at = seconds = None
                    if lend_for and is_only_thread():
                        loan.lend(lend_for, has_timeout=False)
                elif lend_for and loan.is_wanted:
                    if not is_helper_thread or are_all_threads_waiting():
                        loan.lend(lend_for, has_timeout=deadline is not None)
                    elif not loan.lend_if_idle(lend_for):
                        seconds = min(seconds or _RECONSIDER_SECONDS, _RECONSIDER_SECONDS)
                if reporter and target_ids is not None:
                    if wait:
                        wait.failure.result()
                        if confirmation_count != channel.confirmation_count:
                            confirmation_count = channel.confirmation_count
                            reporter.confirm(is_independent=True)
                    elif (delay_seconds := report_at - monotonic()) > 0:
                        seconds = min(seconds or delay_seconds, delay_seconds)
                    else:
                        wait = LongWait(pending, kind, target_ids, deadline is not None, True)
                        reporter.report(wait)
                channel.step(seen, seconds)
                if pending.done:
                    return True
        finally:
            if lend_for and loan.is_out:
                loan.record_wake_up(threading.get_ident())
            if reporter and wait:
                reporter.retract(wait)

    async def go_on(self) -> None:
        loan = self._loan
        loan.stop_waiting()
        if loan.is_out and loan.must_reclaim(thread_id := threading.get_ident()):
            is_handler_thread = thread_id == self._handler_thread
            if is_handler_thread or loan.by_helper_thread or loan.is_monitored:
                await self.until(loan.reclaim())
