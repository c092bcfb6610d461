"""Side mailboxes, for a layer whose traffic must stay out of the agent's own mail."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic, sleep
from typing import Any

from actors.agent.agent import Agent
from actors.agent.interrupts import shielded
from actors.agent.sending import encode_content
from actors.agent.tasks import BaseTask
from actors.agent.waiting import complete, deadline_after
from actors.values.errors import MailboxFull, StorageError
from transport.doorbell import Doorbell, Ringer
from transport.errors import LogBusy, LogClosed
from transport.layout import CLOSED, OWNER, READ, RELEASED, TAIL
from transport.log import Log
from transport.reader import Reader
from transport.system import system

_LOCKED_OUT_SECONDS = 0.002
# Short, since only `_wait` shows the turn as waiting.
_NAP_SECONDS = 0.02


class Port:
    """A further mailbox of this process. It has no bound and does not outlive the run.

    Threads may share it. Whichever is in `serve` gives each content to `on_content`, in order and
    one at a time, so that function must not wait for this port.
    """

    def __init__(self, agent: Agent, on_content: Callable[[Any], object]) -> None:
        self._session = session = agent._session
        self._on_content = on_content
        self.address = int.from_bytes(os.urandom(7)) | 1 << 56
        """What another port of the same run and machine sends to."""
        if session.channel.bell is None:
            session.channel.add_bell(Doorbell.install(session.run.files.doorbell(self.address)))
            session.loan.words[OWNER] = self.address
        file = self._file(self.address)
        try:
            os.makedirs(os.path.dirname(file), exist_ok=True)
            Log.create(file, owner=session.loan.words[OWNER])
        except OSError as error:
            raise StorageError(f"cannot make a port: {error.strerror}") from None
        log = Log(file)
        log.reopen()
        self._words, self._reader = log.words, Reader(log)
        self._unserved: deque[Any] = deque()
        self._serving = threading.RLock()
        self._ringer = Ringer()
        self._ringer.on_missing = session.wake_reader
        self._routes: dict[int, Log] = {}

    def send(self, address: int, content: object) -> bool:
        """Queue any msgpack value. False if that port is closed."""
        record, began = encode_content(content), 0.0
        while True:
            try:
                log = self._routes.get(address) or self._route(address)
                log.append(record)
                return True
            except (LogClosed, FileNotFoundError):
                self._routes.pop(address, None)
                return False
            except OSError as error:
                raise StorageError(f"cannot write to a port: {error.strerror}") from None
            except LogBusy:
                began = began or monotonic()
                if monotonic() - began > self._session.run.limits.send_timeout:
                    raise MailboxFull("a port is locked by a stopped process") from None
                sleep(_LOCKED_OUT_SECONDS)

    def watch(self, task: BaseTask, content: object) -> None:
        """Send `content` to this port when the task, which is the same agent's, is done."""
        task.pending.then(lambda: self.send(self.address, content))

    def serve(self, until: Callable[[], object], timeout: float | None = None) -> bool:
        """Serve until the condition holds, which `on_content` has to bring about.

        False if the timeout came first. As in any wait, the turn lends its slot meanwhile.
        """
        words, reader = self._words, self._reader
        position = words[READ]
        if until():
            return True
        if timeout == 0:
            self._take()
            return bool(until())
        if words[TAIL] != position or reader.spinner.spin(reader.watch, position):
            self._take()
            if until():
                return True
        deadline = deadline_after(timeout)
        return self._nap(until, timeout) or complete(self._wait(until, deadline))

    def close(self) -> None:
        self._words[CLOSED] = 1
        self._routes.clear()
        self._ringer.close()
        with suppress(FileNotFoundError):
            os.unlink(self._file(self.address))

    def _nap(self, until: Callable[[], object], timeout: float | None) -> bool:
        """One sleep, with the least to do on waking. False leaves the rest to `_wait`."""
        session = self._session
        channel, seconds = session.channel, min(timeout or _NAP_SECONDS, _NAP_SECONDS)
        channel.hear_bell()
        seen = channel.rounds
        if session.loan.is_wanted or seconds < 0 or not self._reader.park():
            return False
        self._take()
        if not until():
            channel.step(seen, seconds, leaves_bell=True)
            self._take()
        return bool(until())

    async def _wait(self, until: Callable[[], object], deadline: float | None) -> bool:
        channel, waiter = self._session.channel, self._session.waiter
        while True:
            rung, wake_at = channel.rung, deadline
            if not self._reader.park():
                wake_at = min(monotonic() + _LOCKED_OUT_SECONDS, deadline or float("inf"))
            self._take()
            if until() or (deadline and monotonic() >= deadline):
                break
            channel.check_open()
            await waiter.until(rung, wake_at, "mail")
            self._take()
            if until():
                break
        await waiter.go_on()
        return bool(until())

    def _take(self) -> None:
        with self._serving:
            if self._words[TAIL] != self._words[READ]:
                self._read()
            while self._unserved:
                self._on_content(self._unserved.popleft()[2])

    @shielded
    def _read(self) -> None:
        words = self._words
        records, end = self._reader.read(words[READ])
        self._unserved += records
        words[READ] = words[RELEASED] = end

    def _route(self, address: int) -> Log:
        log = Log(self._file(address))
        owner = log.words[OWNER]
        log.ring = partial(self._ringer.ring, self._session.run.files.doorbell(owner), owner)
        if len(self._routes) >= system.LOCKS_OPEN_MAX:
            self._routes.clear()
        self._routes[address] = log
        return log

    def _file(self, address: int) -> str:
        return f"{self._session.run.files.run}/ports/{address:x}"
