"""What the other threads of this process are doing, as far as their frames and the kernel say."""

import sys
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from traceback import walk_stack
from types import FrameType

_CHANNEL_MODULE = "actors.agent.channel"
_THREADING_MODULES = ("threading", "concurrent.futures.thread")
_WAITING_MODULES = (*_THREADING_MODULES, _CHANNEL_MODULE, "actors.agent.waiting", __name__)
_BLOCKING_FUNCTIONS = ("wait", "join", "_wait_for_tstate_lock", "_worker")


def is_only_thread() -> bool:
    return sum(not _is_internal(thread) for thread in threading.enumerate()) == 1


def are_all_threads_waiting() -> bool:
    """Whether each thread is in one of our waits, or waits only for another thread."""
    internal_ids = {thread.ident for thread in threading.enumerate() if _is_internal(thread)}
    return all(
        _get_module(frame) in _WAITING_MODULES
        for thread_id, frame in sys._current_frames().items()
        if thread_id not in internal_ids
    )


def are_other_threads_blocked(excluded_ids: Collection[int]) -> bool:
    """Whether each thread outside `excluded_ids` waits, with no timeout, for another thread."""
    threads = [thread for thread in threading.enumerate() if thread.ident not in excluded_ids]
    # A thread that was just notified still has the frame of its wait.
    if _is_any_runnable(threads):
        return False
    internal_ids = {thread.ident for thread in threads if _is_internal(thread)}
    return all(
        not is_in_runtime_io(frame) if thread_id in internal_ids else _is_blocked(frame)
        for thread_id, frame in sys._current_frames().items()
        if thread_id not in excluded_ids
    )


def is_other_thread_runnable() -> bool:
    """Whether another thread runs the program's code, or waits for a CPU to do so."""
    frames = sys._current_frames()
    return _is_any_runnable(
        thread
        for thread in threading.enumerate()
        if _get_module(frames.get(thread.ident or 0)) not in _WAITING_MODULES
    )


def is_in_runtime_io(frame: FrameType | None) -> bool:
    """Whether the stack is inside the channel or the transport, and so may hold their locks."""
    modules = (_get_module(caller) for caller, _ in walk_stack(frame)) if frame else ()
    return any(name == _CHANNEL_MODULE or name.startswith("transport.") for name in modules)


def _is_blocked(frame: FrameType) -> bool:
    return (
        _get_module(frame) in _THREADING_MODULES
        and frame.f_code.co_name in _BLOCKING_FUNCTIONS
        and frame.f_locals.get("timeout") in (None, -1)
    )


def _is_any_runnable(threads: Iterable[threading.Thread]) -> bool:
    """Always False without Linux's /proc."""
    for thread in threads:
        with suppress(OSError):
            status = Path(f"/proc/self/task/{thread.native_id}/stat").read_bytes()
            if status.rpartition(b") ")[2].startswith(b"R"):
                return True
    return False


def _is_internal(thread: threading.Thread) -> bool:
    return thread.name.startswith("spawntree")


def _get_module(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")) if frame else ""
