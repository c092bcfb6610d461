"""A thread for the calls that wait for the disk, so that the event loop does not."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from actors.supervisor.loop import Loop

Callback = Callable[[Exception | None], None]


class DiskThread:
    """Runs jobs in order. Each callback runs in the loop's thread, with its job's exception."""

    def __init__(self, loop: Loop) -> None:
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._errors: SimpleQueue[Exception | None] = SimpleQueue()
        self._callbacks: deque[Callback] = deque()
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        os.set_blocking(self._wakeup_reader, False)
        loop.watch(self._wakeup_reader, self._run_ready_callbacks)
        threading.Thread(target=self._run_jobs, name="spawntree disk", daemon=True).start()

    def submit(self, job: Callable[[], object], callback: Callback) -> None:
        self._callbacks.append(callback)
        self._jobs.put(job)

    def wait_until_idle(self) -> None:
        while self._callbacks:
            self._callbacks.popleft()(self._errors.get())

    def _run_ready_callbacks(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._wakeup_reader, 4096)
        while not self._errors.empty():
            self._callbacks.popleft()(self._errors.get())

    def _run_jobs(self) -> None:
        while True:
            try:
                self._jobs.get()()
            except Exception as error:
                self._errors.put(error)
            else:
                self._errors.put(None)
            os.write(self._wakeup_writer, b"\0")
