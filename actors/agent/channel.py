"""The link to the supervisor and the mailbox's doorbell, shared by all of a process's threads.

No thread is set aside for reading. Whichever waits first leads: it polls, settles what has
arrived for anybody, and wakes the others, one of which leads next.
"""

import select
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

from actors.agent.interrupts import shielded
from actors.values.errors import ActorError, RunEnded, from_wire
from transport.doorbell import Doorbell
from transport.link import Link
from transport.spinning import Spinner

SUPERVISOR_DIED = "the supervisor has died; a run with a run_dir can be resumed"
SHUT_DOWN = "the tree has been shut down"
_POLL_SECONDS_MAX = 86400.0
_SPIN_SECONDS = 150e-6


class Pending:
    """Something that will happen once."""

    __slots__ = ("callbacks", "done", "error", "request_number", "value")

    def __init__(self, request_number: int = 0) -> None:
        self.request_number = request_number
        self.done = False
        self.value: Any = None
        self.error: ActorError | None = None
        self.callbacks: list[Callable[[], object]] = []

    def settle(self, value: object = None, error: ActorError | None = None) -> None:
        self.value, self.error, self.done = value, error, True
        while self.callbacks:
            with suppress(IndexError):
                self.callbacks.pop()()

    def then(self, callback: Callable[[], object]) -> None:
        """Call it once this is done, in whichever thread settles it."""
        self.callbacks.append(callback)
        if self.done:
            self.settle(self.value, self.error)

    def remove_callback(self, callback: Callable[[], object]) -> None:
        with suppress(ValueError):
            self.callbacks.remove(callback)

    def result(self) -> Any:
        if self.error:
            raise self.error.with_traceback(None)
        return self.value


class Channel:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.bell: Doorbell | None = None
        self.rounds = 0
        """Grows whenever something may have arrived."""
        self.rung = Pending()
        """Settled, and replaced, when the mailbox should be looked at."""
        self.orders: deque[list[Any]] = deque()
        self.wanted_turn = 0
        self.on_wanted: Callable[[], object] | None = None
        self.confirmation_count = 0
        """How often the supervisor has asked whether the reported waits are a deadlock."""
        self.on_confirmation_request: Callable[[], object] | None = None
        self.ending: ActorError | None = None
        self.ended = Pending()
        """Settled with the number of tasks that a shutdown cut off."""
        self._pending: dict[int, Pending] = {}
        self._numbers = count(1)
        self._sending = threading.RLock()
        self._leader: dict[None, object] = {}
        self._followers: set[threading.Lock] = set()
        self._link_descriptor = link.socket.fileno()
        self._bell_alone: list[tuple[int, int]] = []
        self._bell_was_left = False
        self._spinner = Spinner(_SPIN_SECONDS)
        self._poller = select.poll()
        self._poller.register(self._link_descriptor, select.POLLIN)

    def add_bell(self, bell: Doorbell) -> None:
        self.bell = bell
        self._poller.register(bell.descriptor, select.POLLIN)
        self._bell_alone = [(bell.descriptor, select.POLLIN)]

    def hear_bell(self) -> None:
        if self._bell_was_left and self.bell:
            self._bell_was_left = False
            self.notice(self.bell.descriptor)

    def expect(self) -> tuple[int, Pending]:
        number = next(self._numbers)
        self._pending[number] = pending = Pending(number)
        return number, pending

    def forget(self, number: int) -> None:
        self._pending.pop(number, None)

    def cancel_request(self, pending: Pending) -> None:
        """Drop a request whose reply is no longer awaited, here and in the supervisor."""
        self.forget(pending.request_number)
        if not self.ending:
            with suppress(RunEnded):
                self.post("cancel_request", pending.request_number)

    def request(
        self, name: str, *arguments: object, send_later: Callable[[], None] | None = None
    ) -> Pending:
        number, pending = self.expect()
        self.send([name, number, *arguments], send_later)
        return pending

    def post(self, name: str, *arguments: object) -> None:
        """Send something that gets no answer."""
        self.send([name, 0, *arguments])

    def call(self, name: str, *arguments: object) -> Any:
        """A request that the supervisor answers at once, so that even a loop may block on it."""
        pending = self.request(name, *arguments)
        while True:
            seen = self.rounds
            if pending.done:
                return pending.result()
            self.step(seen, None)

    @shielded
    def send(self, message: list[object], send_later: Callable[[], None] | None = None) -> None:
        """What the socket does not take at once is waited for, or left to `send_later`."""
        self.check_open()
        with self._sending:
            self.link.queue(message)
            try:
                while not self.link.flush():
                    if send_later:
                        send_later()
                        return
                    writable = select.poll()
                    writable.register(self._link_descriptor, select.POLLOUT)
                    writable.poll()
                return
            except OSError:
                self.link.unsent.clear()
        # Its last words say why it has gone.
        while not self.ending:
            self.step(self.rounds, None)
        self.check_open()

    @shielded
    def send_more(self) -> bool:
        """True once nothing is left to send."""
        with self._sending:
            try:
                return self.link.flush()
            except OSError:
                # Reading finds the end.
                return True

    def check_open(self) -> None:
        if self.ending:
            raise self.ending.with_traceback(None)

    def step(self, seen: int, seconds: float | None, leaves_bell: bool = False) -> None:
        """Wait until something arrives, unless something has since `rounds` was `seen`.

        With `leaves_bell`, a ring is left for the next `step` or `hear_bell`.
        """
        token = object()
        if seconds is not None and seconds > _POLL_SECONDS_MAX:
            seconds = _POLL_SECONDS_MAX
        try:
            if self._leader.setdefault(None, token) is not token:
                self._follow(seen, seconds)
            elif self.rounds == seen and not self.ending:
                poll = self._poller.poll
                ready = None if leaves_bell or seconds == 0 else self._spinner.spin(poll, 0)
                ready = ready or poll(seconds and seconds * 1000)
                if leaves_bell and ready == self._bell_alone:
                    self._bell_was_left = True
                else:
                    self._receive(ready)
            self._step_down(token)
        except BaseException:
            # Not `finally`: Ctrl-C can also land on the way into the call above.
            self._step_down(token)
            raise

    def notice(self, descriptor: int) -> None:
        """Take what an event loop has found readable, unless a thread is about to."""
        token = object()
        try:
            if self._leader.setdefault(None, token) is token and not self.ending:
                self._receive([(descriptor, 0)])
        finally:
            self._step_down(token)

    def end(self, error: ActorError, tasks_cut_off: int | None = None) -> None:
        """Fail whatever waits, now and from now on."""
        if self.ending:
            return
        self.ending = error
        self.rounds += 1
        with suppress(OSError):
            self.link.socket.shutdown(socket.SHUT_RDWR)
        while self._pending:
            self._pending.popitem()[1].settle(error=error)
        self.rung.settle()
        self.ended.settle(tasks_cut_off)

    def close(self) -> None:
        self.end(RunEnded(SHUT_DOWN))
        self.link.socket.close()
        self.bell = None

    def _follow(self, seen: int, seconds: float | None) -> None:
        asleep = threading.Lock()
        asleep.acquire()
        try:
            self._followers.add(asleep)
            if self.rounds == seen and self._leader:
                asleep.acquire(timeout=-1 if seconds is None else seconds)
        finally:
            self._followers.discard(asleep)

    @shielded
    def _step_down(self, token: object) -> None:
        if self._leader.get(None) is token:
            self.rounds += 1
            self._leader.clear()
        while self._followers and not self._leader:
            with suppress(KeyError):
                self._followers.pop().release()

    @shielded
    def _receive(self, ready: list[tuple[int, int]]) -> None:
        for descriptor, _ in ready:
            if descriptor == self._link_descriptor:
                try:
                    self._receive_messages()
                except KeyboardInterrupt:
                    # A notebook goes on afterwards, and needs what had just come.
                    self._receive_messages()
                    raise
            elif bell := self.bell:
                bell.silence()
                self._ring()

    def _receive_messages(self) -> None:
        received, unanswered = self.link.received, self._pending
        try:
            self.link.receive()
        except EOFError:
            self.end(RunEnded(SUPERVISOR_DIED))
        while received:
            message = received[0]
            if message[0] == "reply":
                if pending := unanswered.get(message[1]):
                    pending.settle(message[2])
                    unanswered.pop(message[1], None)
            elif message[0] in ("begin", "exit"):
                self.orders.append(message)
            else:
                self._on_notice(message)
            del received[0]

    def _on_notice(self, message: list[Any]) -> None:
        match message:
            case ["error", number, error] if pending := self._pending.get(number):
                pending.settle(error=from_wire(*error))
                self.forget(number)
            case ["look"]:
                self._ring()
            case ["wanted", turn_id]:
                self.wanted_turn = turn_id
                if self.on_wanted:
                    self.on_wanted()
            case ["confirm_waits"]:
                self.confirmation_count += 1
                if self.on_confirmation_request:
                    self.on_confirmation_request()
            case ["fatal", error]:
                self.end(from_wire(*error))
            case ["finished", tasks_cut_off]:
                self.end(RunEnded(SHUT_DOWN), tasks_cut_off)

    def _ring(self) -> None:
        rung, self.rung = self.rung, Pending()
        rung.settle()
