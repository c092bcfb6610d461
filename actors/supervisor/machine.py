"""The agents' processes on this machine."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from actors.rules.records import Node
from actors.supervisor.loop import Loop
from actors.supervisor.memory import MemoryCaps
from actors.supervisor.reaping import INTERRUPT_SIGNAL, send_signal
from actors.supervisor.runtime_directory import RuntimeDirectory
from actors.supervisor.site import Child, Site, StackAnswer
from actors.supervisor.stack_dumps import StackDumps
from actors.supervisor.templates import Templates
from actors.values.files import TURN_TO_STOP, RunFiles
from actors.values.imports import ImportSpec
from actors.values.options import Limits
from transport.log import Log

_RUNNING_HOLDER_SECONDS = 10.0


class Machine(Site):
    def __init__(
        self,
        loop: Loop,
        run: list[Any],
        run_lock: int,
        *,
        mailbox: Callable[[Node], Log],
        on_exit: Callable[[Child, str], None],
        on_fault: Callable[[Child, str], None],
        on_sigterm: Callable[[], None],
    ) -> None:
        """`on_fault` hears of a process that has to be killed, and why."""
        super().__init__()
        limits = Limits(**run[1])
        self._grace, self._mailbox, self._on_fault = limits.grace, mailbox, on_fault
        self.restore_directory = RuntimeDirectory(loop, RunFiles(*run[0])).restore
        self.templates = Templates(loop, run, run_lock, on_exit, on_sigterm, self.restore_directory)
        self._memory_caps = MemoryCaps(loop, on_fault)
        self._stack_dumps = StackDumps(loop, RunFiles(*run[0]).stacks)

    def verify(self, needs: ImportSpec, callback: Callable[[str | None], None]) -> None:
        self.templates.verify(needs, callback)

    def fork(self, child: Child) -> None:
        self.templates.fork(child)

    def kill(self, child: Child) -> None:
        self.templates.kill(child)

    def interrupt(self, child: Child, turn_id: int) -> None:
        assert child.pid is not None
        self._mailbox(child.process.node).words[TURN_TO_STOP] = turn_id
        send_signal(child.pid, INTERRUPT_SIGNAL)

    def cap_memory(self, child: Child, cap_bytes: int | None) -> None:
        self._memory_caps.set(child, cap_bytes)

    def dump_stack(self, child: Child, callback: StackAnswer) -> None:
        self.restore_directory()
        self._stack_dumps.request(child, callback)

    def free_lock(self, mailbox: Log, waited_seconds: float) -> None:
        """Have an agent killed that blocks others by holding a mailbox's lock."""
        if waited_seconds < self._grace or not (holder := mailbox.lock.holder()):
            return
        with suppress(psutil.Error):
            holding, by_pid = psutil.Process(holder), self.templates.by_pid
            is_stopped = holding.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            if not is_stopped and waited_seconds < _RUNNING_HOLDER_SECONDS:
                return
            # The holder may be any of a process's threads, and the first is the process.
            child = by_pid.get(min(thread.id for thread in holding.threads()))
            if child := by_pid.get(holder, child):
                self._on_fault(child, "killed: it held a mailbox's lock and did not go on")
