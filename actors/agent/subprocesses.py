"""Ending the subprocesses that one turn has started."""

import time
from contextlib import suppress

import psutil

# A process's start time is rounded down to a clock tick.
_TICK_SECONDS = 0.01


def kill_subprocesses(started_at: float) -> bool:
    """Kill each descendant that is no older than `started_at`. True if any."""
    if hasattr(time, "CLOCK_BOOTTIME"):
        # psutil counts from a boot time that is rounded to whole seconds.
        started_at += psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME) - time.time()
    targets = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            is_new = child.create_time() >= started_at - _TICK_SECONDS
            if is_new and child.status() != psutil.STATUS_ZOMBIE:
                targets.append(child)
    for target in targets:
        with suppress(psutil.Error):
            target.kill()
    return bool(targets)
