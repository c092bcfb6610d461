"""Telling the supervisor what long waits are for, so that it can show them and find deadlocks."""

import signal
import threading
from collections.abc import Collection
from dataclasses import dataclass, field

from actors.agent.channel import Channel, Pending
from actors.agent.interrupts import shielded
from actors.agent.thread_states import are_other_threads_blocked

REPORT_DELAY_SECONDS = 0.1
_REPORT_DELAY_SECONDS_PER_TARGET = 20e-6


def get_report_delay(target_ids: Collection[int]) -> float:
    """It grows with the report's size, so that reports take a bounded share of the time."""
    return REPORT_DELAY_SECONDS + len(target_ids) * _REPORT_DELAY_SECONDS_PER_TARGET


@dataclass(slots=True, eq=False)
class LongWait:
    pending: Pending
    kind: str
    target_ids: Collection[int]
    """The ids of the tasks of which any one ends the wait, or the number of a semaphore claim."""
    has_timeout: bool
    is_blocking: bool
    """False for a wait on an event loop, whose thread may still run other code."""
    thread_id: int = field(default_factory=threading.get_ident)
    failure: Pending = field(default_factory=Pending)
    """Settled with an error if the wait is chosen to break a deadlock."""


class WaitReporter:
    def __init__(self, channel: Channel, *, is_host: bool) -> None:
        self._channel, self._is_host = channel, is_host
        self._waits: dict[LongWait, None] = {}
        self.claim_threads: dict[int, int] = {}
        """By the number of each semaphore claim that is held: the thread that acquired it."""

    @shielded
    def report(self, wait: LongWait) -> None:
        claims = self.claim_threads.copy().items() if self._is_host else ()
        claim_numbers = [number for number, thread_id in claims if thread_id == wait.thread_id]
        wait.failure = self._channel.request(
            "report_wait",
            wait.thread_id,
            wait.kind,
            list(wait.target_ids),
            wait.has_timeout,
            claim_numbers,
        )
        self._waits[wait] = None

    @shielded
    def retract(self, wait: LongWait) -> None:
        self._waits.pop(wait, None)
        self._channel.cancel_request(wait.failure)

    def confirm(self, *, is_independent: bool) -> None:
        """Confirm a suspected deadlock, if no other thread can prevent it.

        The caller has checked that only its reported waits can wake this thread, or else, unless
        `is_independent`, another thread. An independent thread of the host confirms for the
        semaphores that it holds, whatever the host's other threads do.
        """
        thread_id, waits = threading.get_ident(), list(self._waits)
        blocked_ids = {thread_id, *(wait.thread_id for wait in waits if wait.is_blocking)}
        if self._is_host:
            # The supervisor tracks the host's threads separately.
            waits = [wait for wait in waits if wait.thread_id == thread_id]
            blocked_ids = {thread_id}
        elif signal.getitimer(signal.ITIMER_REAL)[0]:
            # The handler has set an alarm, which is a timeout.
            return
        is_whole_process = are_other_threads_blocked(blocked_ids)
        if any(wait.pending.done or wait.failure.done for wait in waits):
            return
        if is_whole_process or (self._is_host and is_independent):
            wait_ids = [wait.failure.request_number for wait in waits]
            self._channel.post("confirm_waits", thread_id, wait_ids, is_whole_process)
