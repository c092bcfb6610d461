"""Limits of control groups, read from a directory with the layout of /sys/fs/cgroup."""

import math
from functools import partial

import pytest

import actors
from actors.agent import mapping_pool
from actors.supervisor.control_groups import list_memory_groups, read_cpu_quota
from tests.actors.fanout.work import pid


def write_groups(directory, membership, files):
    for name, content in {"cgroup": membership, **files}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{content}\n")
    return directory / "cgroup", directory


def make_v1_quota(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/app", {"pod/cpu.max": "75000 50000", "pod/app/cpu.max": "400000 100000"}, 1.5),
        ("1:cpu:/", make_v1_quota("cpu", -1), math.inf),
        ("2:cpuset:/\n1:cpu,cpuacct:/docker/1\n0::/", make_v1_quota("cpu,cpuacct", 50000), 0.5),
        ("1:cpuacct,cpu:/a/b", make_v1_quota("cpu/a", 300000) | make_v1_quota("cpu/a/b", -1), 3),
    ],
)
def test_the_cpu_quota_is_the_lowest_of_all_enclosing_groups(tmp_path, membership, files, expected):
    assert read_cpu_quota(*write_groups(tmp_path, membership, files)) == expected


def test_default_worker_counts_respect_the_quota(root, tmp_path, monkeypatch):
    paths = write_groups(tmp_path, "0::/", {"cpu.max": "50000 100000"})
    monkeypatch.setattr(mapping_pool, "read_cpu_quota", partial(read_cpu_quota, *paths))

    assert len(set(root.map(pid, range(8)))) == 1
    with actors.Executor() as executor:
        assert len(set(executor.map(pid, range(8)))) == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/",
            {
                "memory.max": 1000,
                "memory.current": 900,
                "memory.stat": "file 700\nshmem 400\nactive_file 200\ninactive_file 100\n"
                "slab_reclaimable 50\nslab_unreclaimable 7",
            },
        ),
        (
            "4:memory:/",
            {
                "memory/memory.limit_in_bytes": 1000,
                "memory/memory.usage_in_bytes": 900,
                "memory/memory.stat": "active_file 1\ntotal_cache 750\ntotal_shmem 400\n"
                "total_active_file 250\ntotal_inactive_file 100",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_reclaimable_memory_is_available_and_shared_memory_is_not(tmp_path, membership, files):
    (group,) = list_memory_groups(*write_groups(tmp_path, membership, files))
    assert group.read_available_bytes() == 450
