"""A small event loop. asyncio's own would double the cost of a turn."""

import heapq
import os
import select
import selectors
import socket
import time
from collections.abc import Callable
from itertools import count
from typing import Any

from transport.link import Link
from transport.spinning import Spinner

_ACCEPT_PAUSE_SECONDS = 0.1
_READS_PER_PASS = 16
_SPIN_SECONDS = 150e-6
_WAIT_SECONDS_MAX = 86400.0


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def cancel(self) -> None:
        self.action = None


class Loop:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.unflushed: dict[Connection, None] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = count()
        self._spinner = Spinner(_SPIN_SECONDS)
        self._sweep_at = 1024
        self._acceptors: dict[str, Callable[[socket.socket], object]] = {}

    def later(self, seconds: float, action: Callable[[], None]) -> Timer:
        if len(self._timers) > self._sweep_at:
            self._timers[:] = sorted(entry for entry in self._timers if entry[2].action)
            self._sweep_at = 2 * len(self._timers) + 1024
        timer = Timer(action)
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), timer))
        return timer

    def watch(self, readable: socket.socket | int, on_ready: Callable[[], None]) -> None:
        self.selector.register(readable, selectors.EVENT_READ, on_ready)

    def listen(self, address: str, on_accept: Callable[[socket.socket], object]) -> None:
        self._acceptors[address] = on_accept
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)

        def accept() -> None:
            try:
                on_accept(listener.accept()[0])
            except (BlockingIOError, ConnectionAbortedError):
                pass
            except OSError:
                self.selector.unregister(listener)
                self.later(_ACCEPT_PAUSE_SECONDS, lambda: self.watch(listener, accept))

        self.watch(listener, accept)

    def restore_listeners(self) -> bool:
        """Listen again on each address whose file has been removed. True if there was one."""
        missing = [address for address in self._acceptors if not os.path.exists(address)]
        for address in missing:
            self.listen(address, self._acceptors[address])
        return bool(missing)

    def run_once(self) -> None:
        timers = self._timers
        while timers and timers[0][2].action is None:
            heapq.heappop(timers)
        timeout = min(timers[0][0] - time.monotonic(), _WAIT_SECONDS_MAX) if timers else None
        select = self.selector.select
        if self.unflushed or (timeout is not None and timeout <= 0):
            ready = select(0)
        else:
            ready = self._spinner.spin(select, 0) or select(timeout)
        for key, _ in ready:
            key.data()
        now = time.monotonic()
        while timers and timers[0][0] <= now:
            if action := heapq.heappop(timers)[2].action:
                action()

    def flush(self) -> None:
        """Let out what has been sent since the last flush."""
        unflushed, self.unflushed = self.unflushed, {}
        for connection in unflushed:
            connection.flush()


class Connection:
    """A peer of the loop. What is sent to it is held back until the loop's next flush."""

    __slots__ = (
        "_held",
        "_is_congested",
        "_link",
        "_loop",
        "is_open",
        "on_close",
        "on_message",
        "reads",
    )

    def __init__(
        self,
        loop: Loop,
        connected: socket.socket,
        on_message: Callable[[Any], None],
        on_close: Callable[[], None],
    ) -> None:
        self._loop, self._link = loop, Link(connected)
        self.on_message, self.on_close = on_message, on_close
        self._held: list[object] = []
        self._is_congested = False
        self.is_open = True
        self.reads = 0
        loop.watch(connected, self._on_ready)

    def send(self, message: object) -> None:
        if self.is_open:
            self._held.append(message)
            self._loop.unflushed[self] = None

    def flush(self) -> None:
        if not self.is_open:
            return
        for message in self._held:
            self._link.queue(message)
        self._held.clear()
        self._write()

    def say_last(self, message: object, seconds: float) -> None:
        """Drop what is held back, and wait until this has gone out."""
        self._held[:] = [message]
        self.flush()
        self.drain(seconds)

    def drain(self, seconds: float) -> None:
        """Wait until what has been flushed has gone out."""
        until = time.monotonic() + seconds
        while self.is_open and self._link.unsent and time.monotonic() < until:
            poller = select.poll()
            poller.register(self._link.socket, select.POLLOUT)
            poller.poll(seconds * 1000)
            self._write()

    def read_rest(self) -> None:
        """Handle all that a dead peer wrote."""
        while self.is_open and self._read():
            pass

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.selector.unregister(self._link.socket)
            self._link.socket.close()
            self.on_close()
            # They refer back to this, and full collections are rare.
            del self.on_message, self.on_close

    def _on_ready(self) -> None:
        if self._is_congested and self.is_open:
            self._write()
        for _ in range(_READS_PER_PASS):
            if not self.is_open or self._read() != "part":
                break

    def _read(self) -> str | None:
        try:
            has_read = self._link.receive()
        except (EOFError, ValueError):
            self.close()
            return None
        self.reads += 1
        received = self._link.received
        found = "whole" if received else "part" if has_read else None
        while received and self.is_open:
            self.on_message(received.popleft())
        return found

    def _write(self) -> None:
        try:
            is_congested = not self._link.flush()
        except OSError:
            # Reading finds the end, after whatever the peer still had to say.
            self._link.unsent.clear()
            is_congested = False
        if is_congested != self._is_congested:
            self._is_congested = is_congested
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if is_congested else 0)
            self._loop.selector.modify(self._link.socket, events, self._on_ready)
