"""How much memory is free, and how much an agent uses."""

import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from actors.supervisor.control_groups import MEMBERSHIP, MOUNT, list_memory_groups
from actors.supervisor.loop import Loop
from actors.supervisor.site import Child

_MIB = 1 << 20
_READING_SECONDS = 0.05
_SAMPLE_SECONDS = 0.1
_SAMPLING_SHARE = 0.1
_DEFAULT_FREE_BYTES_MAX = 1024 * _MIB


class FreeMemory:
    """The least that the machine, or any control group around this process, has left."""

    def __init__(
        self,
        min_free_bytes: int | None,
        membership: Path = MEMBERSHIP,
        mount: Path = MOUNT,
    ) -> None:
        total = psutil.virtual_memory().total
        groups = list_memory_groups(membership, mount)
        self._groups = [group for group in groups if group.limit_bytes < total]
        total = min([total, *(group.limit_bytes for group in self._groups)])
        default = min(total // 20, _DEFAULT_FREE_BYTES_MAX)
        self._min_free_bytes = default if min_free_bytes is None else min_free_bytes
        self._read_at = -_READING_SECONDS
        self._shortage: str | None = None

    def available_bytes(self) -> int:
        available = psutil.virtual_memory().available
        return min([available, *(group.read_available_bytes() for group in self._groups)])

    def shortage(self) -> str | None:
        if time.monotonic() - self._read_at > _READING_SECONDS:
            self._read_at, available = time.monotonic(), self.available_bytes()
            self._shortage = None
            if available < self._min_free_bytes:
                self._shortage = (
                    f"memory is low: {available // _MIB} MiB is free, "
                    f"and min_free_memory is {self._min_free_bytes // _MIB} MiB"
                )
        return self._shortage


class MemoryCaps:
    """Samples the processes whose running turn has a cap, a few at a time."""

    def __init__(self, loop: Loop, on_excess: Callable[[Child, str], None]) -> None:
        self._loop, self._on_excess = loop, on_excess
        self._caps: OrderedDict[Child, int] = OrderedDict()
        self._is_sampling = False

    def set(self, child: Child, cap_bytes: int | None) -> None:
        if cap_bytes is None:
            self._caps.pop(child, None)
            return
        self._caps[child] = cap_bytes
        if not self._is_sampling:
            self._is_sampling = True
            self._loop.later(_SAMPLE_SECONDS, self._sample)

    def _sample(self) -> None:
        began = time.monotonic()
        for _ in range(len(self._caps)):
            child = next(iter(self._caps))
            self._caps.move_to_end(child)
            self._check(child, self._caps[child])
            if time.monotonic() - began > _SAMPLE_SECONDS * _SAMPLING_SHARE:
                break
        self._is_sampling = bool(self._caps)
        if self._caps:
            rest = max(_SAMPLE_SECONDS, (time.monotonic() - began) / _SAMPLING_SHARE / 2)
            self._loop.later(rest, self._sample)

    def _check(self, child: Child, cap: int) -> None:
        with suppress(psutil.Error):
            if (used := _measure_excessive_use(psutil.Process(child.pid), cap)) is not None:
                self._on_excess(
                    child,
                    f"out of memory: the agent and its subprocesses used {used // _MIB} MiB, "
                    f"and max_memory is {cap / _MIB:g} MiB",
                )


class _Usage(NamedTuple):
    """In bytes."""

    resident: int
    proportional: int
    """Each page is divided by the number of processes that map it."""
    private: int


def _measure_excessive_use(agent: psutil.Process, cap: int) -> int | None:
    """What the agent and its descendants use, if that exceeds `cap`."""
    family = [agent, *agent.children(recursive=True)]
    # Resident size is cheap to read and never too low, but counts shared pages in full.
    if sum(map(_read_resident_bytes, family)) <= cap:
        return None
    # A fork or an exit during a measurement shifts the shares, so a second one must agree.
    if (first := _measure_use(family)) > cap and (second := _measure_use(family)) > cap:
        return min(first, second)
    return None


def _measure_use(family: list[psutil.Process]) -> int:
    """Includes shared pages, apart from those inherited from the fork server."""
    usages = [_read_usage(member) for member in family]
    private = sum(usage.private for usage in usages)
    proportional = sum(usage.proportional for usage in usages)
    server = _read_usage(psutil.Process(family[0].ppid()))
    # Each member's share of an inherited page equals the server's. Together they have at most
    # the part of the server's pages that is not the server's own share.
    inherited = min(
        len(family) * (server.proportional - server.private), server.resident - server.proportional
    )
    return max(private, proportional - inherited)


def _read_resident_bytes(process: psutil.Process) -> int:
    """0 for a process that has exited, which must not hide the others."""
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _read_usage(process: psutil.Process) -> _Usage:
    try:
        info = process.memory_full_info()
    except psutil.Error:  # It is a zombie, or has changed its user.
        return _Usage(resident := _read_resident_bytes(process), resident, resident)
    # Only Linux reports the proportional size.
    return _Usage(info.rss, getattr(info, "pss", info.uss), info.uss)
