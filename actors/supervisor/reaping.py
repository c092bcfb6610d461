"""Ending processes and leaving nothing behind. The supervisor and the template both do it."""

import os
import signal
import socket
from collections.abc import Container, Iterator
from contextlib import suppress
from shutil import rmtree

from actors.values.files import RUN_OVER, RunFiles
from transport.system import system

# Ignored by default, and hardly used by anything else.
INTERRUPT_SIGNAL = signal.SIGURG
# Ignored by default, and an agent has no terminal to send it.
STACK_SIGNAL = signal.SIGWINCH
NATIVE_STACK_SIGNAL = signal.SIGVTALRM


def watch_children() -> tuple[socket.socket, socket.socket]:
    """Become the reaper of all descendants. The first socket is readable after any signal."""
    system.adopt_orphans()
    # The host's mask is inherited.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    readable, writable = socket.socketpair()
    writable.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writable.fileno(), warn_on_full_buffer=False)
    return readable, writable


def exited_children() -> Iterator[tuple[int, int]]:
    """The pid and exit code of each child that has ended. A signal's code is negative."""
    with suppress(ChildProcessError):
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            yield reaped[0], os.waitstatus_to_exitcode(reaped[1])


def kill_agent(pid: int) -> None:
    for target in (*system.escaping_pids(pid), -pid, pid):
        send_signal(target, signal.SIGKILL)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def kill_escaping() -> bool:
    """Before an exit: end the descendants that nobody could find afterwards. False without any."""
    if not has_children():
        return False
    for pid in system.escaping_pids(os.getpid()):
        send_signal(pid, signal.SIGKILL)
    return True


def send_signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_strays(spared: Container[int]) -> None:
    """End every adopted child. Each death may hand us more, so go round until none is left."""
    beyond_reach: set[int] = set()
    while strays := [pid for pid in system.child_pids() - beyond_reach if pid not in spared]:
        for pid in strays:
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:
                beyond_reach.add(pid)
        for pid in set(strays) - beyond_reach:
            os.waitpid(pid, 0)


def describe_exit(code: int | None) -> str:
    if code is None:
        return "ended"
    if code >= 0:
        return f"exited with code {code}"
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(-code, 'a signal')} (signal {-code})"


def remove_scratch(files: RunFiles) -> None:
    with suppress(OSError), open(files.board, "r+b") as board:
        board.write(bytes([RUN_OVER]))
    if files.is_temporary:
        rmtree(files.run, ignore_errors=True)
    rmtree(f"{files.run}/ports", ignore_errors=True)
    rmtree(files.live, ignore_errors=True)
