"""Linux: a robust mutex, subreapers, and a lifeline that the kernel itself watches."""

import ctypes
import errno
import fcntl
import mmap
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import MethodType

LOCKS_OPEN_MAX = 8192
SCRATCH_DIRECTORY = "/dev/shm"
STORES_ARE_ORDERED = os.uname().machine == "x86_64"

_PROCESS_SHARED = _ROBUST = 1
_OWNER_BITS = 0x3FFFFFFF
_PR_SET_CHILD_SUBREAPER = 36
_MADV_POPULATE_WRITE = 23
_TRIES_BEFORE_SLEEP = 20

# Calls through PyDLL keep the GIL, which halves their cost. Only a wait must give it up.
_libc = ctypes.PyDLL(None)
_timed_lock = ctypes.CDLL(None).pthread_mutex_timedlock
_try_lock, _unlock = _libc.pthread_mutex_trylock, _libc.pthread_mutex_unlock
_mark_consistent, _prctl = _libc.pthread_mutex_consistent, _libc.prctl
_Timespec = ctypes.c_long * 2
_MutexAttributes = ctypes.c_long * 2
_Mutex = ctypes.c_uint32 * 16  # At least the size of pthread_mutex_t in any libc.


class Lock:
    """Excludes threads and processes, and is freed when its holder dies."""

    def __init__(self, _file: str, mapping: mmap.mmap, offset: int) -> None:
        self._words = _Mutex.from_buffer(mapping, offset)
        self._mutex = ctypes.byref(self._words)
        self.attempt: Callable[[], int] = MethodType(_try_lock, self._mutex)
        """Returns 0 if the lock is now held. Pass anything else to `insist`."""
        self.release: Callable[[], object] = MethodType(_unlock, self._mutex)

    def reset(self) -> None:
        attributes = _MutexAttributes()
        _libc.pthread_mutexattr_init(attributes)
        _libc.pthread_mutexattr_setpshared(attributes, _PROCESS_SHARED)
        _libc.pthread_mutexattr_setrobust(attributes, _ROBUST)
        _libc.pthread_mutex_init(self._mutex, attributes)

    def insist(self, status: int, seconds: float) -> bool:
        for _ in range(_TRIES_BEFORE_SLEEP):
            if status != errno.EBUSY:
                break
            status = self.attempt()
        if status == errno.EBUSY and seconds:
            until = divmod(time.time_ns() + int(seconds * 1e9), 10**9)
            status = _timed_lock(self._mutex, _Timespec(*until))
        if status == errno.EOWNERDEAD:
            # Nothing needs repair: whatever the holder left unfinished is unpublished.
            status = _mark_consistent(self._mutex)
        return status == 0

    def abandon(self) -> None:
        """Release the lock if this thread holds it. A robust mutex checks that itself."""
        _mark_consistent(self._mutex)
        self.release()

    def holder(self) -> int:
        """The id of the holding thread, or 0."""
        owner_word: int = self._words[self._find_owner_index()]
        return owner_word & _OWNER_BITS

    @classmethod
    @cache
    def _find_owner_index(cls) -> int:
        """The index of the mutex's futex word, which is 0 in glibc and 1 in musl."""
        scratch = cls("", mmap.mmap(-1, ctypes.sizeof(_Mutex)), 0)
        scratch.reset()
        unlocked = list(scratch._words)
        scratch.attempt()
        locked = list(scratch._words)
        scratch.release()
        # The word must also have changed: musl's type field can equal a small thread id.
        return list(zip(unlocked, locked, strict=True)).index((0, threading.get_native_id()))


def reserve(descriptor: int, offset: int, size: int) -> None:
    os.posix_fallocate(descriptor, offset, size)


def prefault(mapping: mmap.mmap, offset: int, size: int) -> None:
    with suppress(OSError):  # Before Linux 5.14.
        mapping.madvise(_MADV_POPULATE_WRITE, offset, size)


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent dies."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def child_pids() -> set[int]:
    """The children of this process, which must have one thread."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as listing:
            return set(map(int, listing.read().split()))
    except FileNotFoundError:
        # The kernel lacks CONFIG_PROC_CHILDREN. psutil reads the parent of every process instead.
        import psutil

        return {child.pid for child in psutil.Process().children()}


def escaping_pids(_pid: int) -> list[int]:
    """The descendants that nobody could find once the process is dead: here, none."""
    return []


def thread_count() -> int:
    return len(os.listdir("/proc/self/task"))


def die_with(lifeline: socket.socket) -> None:
    """Kill this process group when the far end closes, even in native code or while stopped."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
