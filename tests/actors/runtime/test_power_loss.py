"""After a power loss a run opens, and each agent has a prefix of its mail."""

import json
import os
import shutil
from itertools import count
from random import Random

import psutil
import pytest

import actors
from tests.actors.runtime.processes import suspend
from tests.actors.runtime.steps import echo, obey
from tests.actors.runtime.watching import contents, eventually

PAGE_BYTES = 4096
SYNC_SPY = """
import os, threading, time

def spy_on(sync):
    def spy(descriptor):
        status, thread = os.fstat(descriptor), threading.current_thread()
        with open(DIRECTORY + "/syncs", "a") as syncs:
            print(status.st_ino, thread is threading.main_thread(), file=syncs)
        while os.path.exists(DIRECTORY + "/disk_is_stalled"):
            time.sleep(0.01)
        sync(descriptor)
    return spy

os.fsync, os.fdatasync = spy_on(os.fsync), spy_on(getattr(os, "fdatasync", os.fsync))
"""


@pytest.fixture
def list_syncs(tmp_path, monkeypatch):
    """Returns the inode of each file that a run has synced, and whether its main thread did."""
    (tmp_path / "sitecustomize.py").write_text(f"DIRECTORY = {str(tmp_path)!r}{SYNC_SPY}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (syncs := tmp_path / "syncs").touch()
    return lambda: [
        (int(inode), flag == "True")
        for inode, flag in map(str.split, syncs.read_text().splitlines())
    ]


def make_collector():
    def collect(agent, task):
        numbers = agent.state.setdefault("numbers", [])
        numbers += [mail.content[0] for mail in agent.drain()]
        return numbers

    return collect


def copy_live_run(root, destination):
    root.capacity()
    supervisor = psutil.Process(root.supervisor_pid)
    suspend(supervisor)
    try:
        return shutil.copytree(root.run_dir, destination)
    finally:
        supervisor.resume()


def simulate_reboot(run):
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"boot_time": 1.0}))


def tear_file(file, versions, random):
    """Give each page of `file` the contents of one of its `versions`, or tear its tail."""
    data = bytearray(random.choice(versions))
    damage = random.choice(["none", "pages", "pages", "zeroed tail", "cut tail"])
    if damage == "pages":
        for offset in range(0, len(data), PAGE_BYTES):
            size = min(PAGE_BYTES, len(data) - offset)
            page = random.choice(versions)[offset : offset + size]
            if random.random() < 0.3:
                data[offset : offset + size] = page.ljust(size, b"\0")
    elif damage != "none":
        size = len(data)
        del data[random.randrange(size + 1) :]
        data += bytes(size - len(data) if damage == "zeroed tail" else 0)
    file.write_bytes(data)


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    """Copies of one run, oldest first, in which each mailbox gets the numbers 0, 1, 2..."""
    directory, random, copies = tmp_path_factory.mktemp("snapshots"), Random(0), []
    numbers = {name: count() for name in ("a", "b", "c", "/root")}
    with actors.start(directory / "run") as root:
        for name in "abc":
            root.spawn_agent(name, make_collector(), "go", report=False).result()
        for index in range(12):
            for name, counter in numbers.items():
                for _ in range(random.randrange(1, 30)):
                    size = random.choice([10, 10, 3000, 60_000])
                    root.send_message(name, [next(counter), bytes([1]) * size])
            for name in random.sample("abc", 2):
                root.followup_task(name, "go", report=False).result()
            if index % 2:
                make_collector()(root, "go")
                root.checkpoint()
            copies.append(copy_live_run(root, directory / str(index)))
    return copies


@pytest.mark.parametrize("seed", range(16))
def test_any_mix_of_old_and_new_pages_leaves_a_prefix_of_the_mail(start, tmp_path, snapshots, seed):
    random = Random(seed)
    first_index = random.randrange(len(snapshots) - 1)
    sources = snapshots[first_index : first_index + random.randint(2, 6)]
    run = shutil.copytree(sources[-1], tmp_path / "run")
    for file in [run / "journal", *sorted(run.glob("*/*"))]:
        originals = [source / file.relative_to(run) for source in sources]
        tear_file(file, [path.read_bytes() for path in originals if path.exists()], random)
    simulate_reboot(run)

    root = start(run)
    found = {"/root": make_collector()(root, "go")}
    for name in "abc":
        # The journal may have lost the spawn too.
        root.spawn_agent(name, make_collector(), "go", report=False, exist_ok=True)
        found[name] = root.followup_task(name, "go", report=False).result()
        root.send_message(name, ["new"])
        assert root.followup_task(name, "go", report=False).result() == [*found[name], "new"]

    assert found == {name: list(range(len(numbers))) for name, numbers in found.items()}
    root.shutdown()
    assert list(actors.StoredRun(run).events())[-1].kind == "unloaded"


def test_mail_outlives_checkpoints_that_are_not_yet_synced(start, tmp_path, list_syncs):
    root = start(tmp_path / "run")
    root.spawn_agent("a", make_collector(), "go").result()
    synced = copy_live_run(root, tmp_path / "synced")
    sync_count = len(list_syncs())
    (stall := tmp_path / "disk_is_stalled").touch()
    try:
        for number in range(200):
            root.send_message("a", [number, bytes(100_000)])
            root.followup_task("a", "go").result()
        run = copy_live_run(root, tmp_path / "torn")
        assert list_syncs()[sync_count:] == [((tmp_path / "run/journal").stat().st_ino, False)]
    finally:
        stall.unlink()
    shutil.copy(synced / "journal", run)
    simulate_reboot(run)

    assert start(run).followup_task("a", "go").result() == list(range(200))
    # Once the disk has caught up, the space is given back.
    eventually(lambda: sum(map(os.path.getsize, tmp_path.glob("run/mail/*"))) < 1 << 20)


def test_a_new_run_is_synced_and_a_temporary_one_never(start, tmp_path, list_syncs):
    with actors.start() as root:
        root.spawn_agent("a", obey, "count").result()
        root.send_message("a", bytes(1 << 20))
        root.followup_task("a", "keep").result()
    assert list_syncs() == []

    start(run := tmp_path / "parent" / "run")

    paths = [tmp_path, run.parent, run, run / "run.json", run / "tree.sqlite", run / "journal"]
    assert {inode for inode, _ in list_syncs()} >= {path.stat().st_ino for path in paths}


def test_a_result_is_not_delivered_behind_lost_mail(start, tmp_path):
    root = start(tmp_path / "run")
    root.spawn_agent("a", echo, "go", report=False).result()
    old = copy_live_run(root, tmp_path / "old")
    root.send_message("/root", "lost")
    root.followup_task("a", "result").result()
    new = copy_live_run(root, tmp_path / "new")
    # Without its last commit, the journal still has the Result in the outbox.
    journal = (new / "journal").read_bytes()
    os.truncate(new / "journal", journal.rindex(b"outbox"))
    shutil.copytree(old / "mail", new / "mail", dirs_exist_ok=True)
    simulate_reboot(new)

    resumed = start(new)
    assert resumed.last_task("a").result() == "result"
    assert resumed.drain() == []


def test_a_turn_that_runs_again_gives_one_result(start, tmp_path):
    def wait_for_file(agent, path):
        obey(agent, "ready")
        eventually(lambda: os.path.exists(path))
        return "done"

    root, marker = start(tmp_path / "run"), tmp_path / "marker"
    task = root.spawn_agent("a", wait_for_file, str(marker))
    root.wait_agent()
    old = copy_live_run(root, tmp_path / "old")
    marker.touch()
    task.result()
    new = copy_live_run(root, tmp_path / "new")
    shutil.copy(old / "journal", new)
    simulate_reboot(new)

    resumed = start(new)
    resumed.spawn_agent("a", wait_for_file, str(marker), exist_ok=True).result()
    assert contents(resumed.drain()) == ["ready", "ready", "done"]


@pytest.mark.parametrize("is_zeroed", [False, True], ids=["cut", "zeroed"])
def test_events_and_output_are_read_up_to_any_tear(start, tmp_path, is_zeroed):
    def say(agent, text):
        print(text)

    def tear_tail(file, data, size):
        file.write_bytes(data[:size].ljust(len(data) * is_zeroed, b"\0"))

    with actors.start(tmp_path) as root:
        root.spawn_agent("a", say, "whole").result()
        next(root.events(past=True))
        root.followup_task("a", "torn").result()
    events = list(actors.StoredRun(tmp_path).events())
    (event_file,), (log_file,) = tmp_path.glob("events/*"), tmp_path.glob("logs/*")
    data = event_file.read_bytes()
    for size in range(len(data)):
        tear_tail(event_file, data, size)
        found = list(actors.StoredRun(tmp_path).events())
        assert found == events[: len(found)], size
    assert found

    tear_tail(log_file, log_file.read_bytes(), log_file.stat().st_size - 5)
    simulate_reboot(tmp_path)
    start(tmp_path).followup_task("a", "new").result()
    assert [line.text for line in actors.StoredRun(tmp_path).output()] == ["whole", "new"]
