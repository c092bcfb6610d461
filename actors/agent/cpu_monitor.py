"""Telling a turn that computes from one whose other tasks and threads mostly sleep.

A turn that waits for the runtime beside a heartbeat lends its slot once its process is nearly
idle. A timer of CPU time, which costs nothing while the process sleeps, then detects computation.
"""

import resource
import signal
from collections.abc import Callable
from time import monotonic, process_time, thread_time
from types import FrameType
from typing import NamedTuple

from actors.agent.thread_states import is_in_runtime_io, is_other_thread_runnable

_BUSY_CPU_SHARE = 0.25
_FIRST_WINDOW_SECONDS = 0.5
_REPEAT_WINDOW_SECONDS = 0.02
_STALE_SAMPLE_SECONDS = 5.0
_TICK_CPU_SECONDS = 0.01


class _Sample(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    thread_cpu_seconds: float
    sleep_count: int

    def is_busy_since(self, start: "_Sample") -> bool:
        elapsed_seconds = self.wall_seconds - start.wall_seconds
        return self.cpu_seconds - start.cpu_seconds > _BUSY_CPU_SHARE * elapsed_seconds


def _take_sample() -> _Sample:
    sleep_count = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    return _Sample(monotonic(), process_time(), thread_time(), sleep_count)


class CpuMonitor:
    def __init__(self, on_computing: Callable[[bool], None]) -> None:
        """`on_computing(is_main_thread)` is called in the main thread, from a signal handler."""
        self._on_computing = on_computing
        self.is_armed = False
        self._window_seconds = _FIRST_WINDOW_SECONDS
        self._window_start: _Sample | None = None
        self._last_tick: _Sample | None = None

    def install_handler(self) -> None:
        signal.signal(signal.SIGPROF, self._on_tick)

    def is_idle(self) -> bool:
        """Call it repeatedly. True once the process has used little CPU for a whole window."""
        start, sample = self._window_start, _take_sample()
        elapsed_seconds = sample.wall_seconds - start.wall_seconds if start else 0
        if start and elapsed_seconds < self._window_seconds:
            return False
        self._window_start = sample
        if start is None or elapsed_seconds > _STALE_SAMPLE_SECONDS:
            return False
        # On an overloaded machine a thread that computes gets only a small share of a CPU.
        is_idle = not (sample.is_busy_since(start) or is_other_thread_runnable())
        self._window_seconds = _REPEAT_WINDOW_SECONDS if is_idle else _FIRST_WINDOW_SECONDS
        return is_idle

    def arm(self) -> None:
        self.is_armed, self._window_start, self._last_tick = True, None, None
        signal.setitimer(signal.ITIMER_PROF, _TICK_CPU_SECONDS, _TICK_CPU_SECONDS)

    def disarm(self) -> None:
        self.is_armed = False
        signal.setitimer(signal.ITIMER_PROF, 0)

    def _on_tick(self, _signal: int, frame: FrameType | None) -> None:
        previous, sample = self._last_tick, _take_sample()
        self._last_tick = sample
        if not (self.is_armed and previous) or is_in_runtime_io(frame):
            return
        cpu_seconds = sample.cpu_seconds - previous.cpu_seconds
        has_slept = sample.sleep_count > previous.sleep_count
        if sample.is_busy_since(previous) or not has_slept:
            self.disarm()
            self._window_seconds = _FIRST_WINDOW_SECONDS
            main_cpu_seconds = sample.thread_cpu_seconds - previous.thread_cpu_seconds
            self._on_computing(2 * main_cpu_seconds > cpu_seconds)
