"""The Linux control groups, v1 or v2, that limit this process."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")

# By version: the files of the limit and the usage.
_MEMORY_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes"),
    2: ("memory.max", "memory.current"),
}
# Keys of `memory.stat`. The kernel lists shared memory with anonymous pages, so these exclude it.
_RECLAIMABLE_KEYS = {
    1: ("total_active_file", "total_inactive_file"),
    2: ("active_file", "inactive_file", "slab_reclaimable"),
}


class MemoryGroup(NamedTuple):
    limit_bytes: int
    usage_file: Path
    reclaimable_keys: tuple[str, ...]

    def read_available_bytes(self) -> int:
        lines = self.usage_file.with_name("memory.stat").read_text().splitlines()
        statistics = dict(map(str.split, lines))
        reclaimable = sum(int(statistics.get(key, 0)) for key in self.reclaimable_keys)
        return self.limit_bytes - max(0, int(self.usage_file.read_text()) - reclaimable)


def list_memory_groups(membership: Path = MEMBERSHIP, mount: Path = MOUNT) -> list[MemoryGroup]:
    """The enclosing groups that have a memory limit."""
    groups = []
    for version, directory in _list_directories("memory", membership, mount):
        limit_file, usage_file = (directory / name for name in _MEMORY_FILES[version])
        with suppress(OSError, ValueError):
            limit_bytes = int(limit_file.read_text())
            groups.append(MemoryGroup(limit_bytes, usage_file, _RECLAIMABLE_KEYS[version]))
    return groups


def read_cpu_quota(membership: Path = MEMBERSHIP, mount: Path = MOUNT) -> float:
    """The lowest quota of any enclosing group, in CPUs. Infinite if there is none."""
    quotas = [math.inf]
    for version, directory in _list_directories("cpu", membership, mount):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        # An unlimited quota is `max` in v2, and -1 in v1.
        with suppress(OSError, ValueError):
            text = " ".join((directory / name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                quotas.append(quota / period)
    return min(quotas)


def _list_directories(controller: str, membership: Path, mount: Path) -> Iterator[tuple[int, Path]]:
    """The version and directory of this process's group and of each ancestor.

    Not all exist: a container mounts its own group as the root, whatever its path.
    """
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            version, root = 2, mount
        elif controller in controllers.split(","):
            version = 1
            root = mount / (controllers if (mount / controllers).exists() else controller)
        else:
            continue
        for level in (Path(group), *Path(group).parents):
            yield version, root / level.relative_to("/")
