"""A full disk or descriptor table gives a clear error and loses no accepted mail."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import actors
from tests.actors.runtime.steps import GO, await_go, echo, no_descriptors_left, obey
from tests.actors.runtime.watching import await_ready, eventually, known

MOUNT = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o "size=$0" tmpfs disk && exec "$@"']
FILL_DISK = """
        def fill_disk():
            with open("disk/filler", "wb", buffering=0) as filler:
                try:
                    while filler.write(bytes(1 << 20)):
                        pass
                except OSError:
                    pass
"""
ACCEPTED_MAIL_SURVIVES = """
        def numbers(agent, task):
            return [mail.content[0] for mail in agent.drain()]

        with actors.start("disk/run", mailbox_bytes=1 << 30) as root:
            root.spawn_agent("a", numbers, "go").result()
            try:
                for accepted in range(1000):
                    root.send_message("a", [accepted, bytes(300_000)])
            except actors.StorageError as error:
                print(error)
            assert accepted > 5
            assert root.followup_task("a", "read").result() == list(range(accepted))
            root.send_message("a", [-1, bytes(300_000)])
            assert root.followup_task("a", "read").result() == [-1]
"""


@pytest.fixture
def on_small_disk(host, tmp_path):
    """Runs a host for which `disk` is a small file system."""
    (tmp_path / "disk").mkdir()
    trial = [*MOUNT, "1m", "true"]
    if not shutil.which("unshare") or subprocess.run(trial, cwd=tmp_path).returncode:
        pytest.skip("this user may not mount a tmpfs")
    return lambda source, size="6m": host(FILL_DISK + source, wrapper=[*MOUNT, size])


def test_a_full_disk_refuses_mail_and_keeps_what_it_took(on_small_disk):
    refusal = on_small_disk(ACCEPTED_MAIL_SURVIVES, "64m").output()

    assert refusal == "cannot write to the mailbox of `a`: No space left on device\n"


def test_a_limit_on_file_size_refuses_mail_and_keeps_what_it_took(host):
    limit = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))
    """

    assert "File too large" in host(limit + ACCEPTED_MAIL_SURVIVES).output()


def test_a_run_cannot_start_on_a_full_disk_but_can_later(on_small_disk):
    started = on_small_disk("""
        fill_disk()
        try:
            actors.start("disk/run")
        except actors.StorageError as error:
            print(error)
        os.remove("disk/filler")
        with actors.start("disk/run") as root:
            assert root.spawn_agent("a", echo, 1).result() == 1
    """)

    assert "No space left on device" in started.output()


def test_a_disk_that_others_fill_refuses_spawns_and_lets_running_turns_finish(on_small_disk):
    started = on_small_disk("""
        with actors.start("disk/run") as root:
            task = root.spawn_agent("a", obey, "count hold")
            await_ready(root)
            fill_disk()
            try:
                root.spawn_agent("b", echo, 1)
            except actors.StorageError as error:
                print(error)
            root.send_many("a", ["x" * 1000, GO])
            assert task.result() == ["x" * 1000]
            assert known(root) == ["/root/a"]
        os.remove("disk/filler")
        with actors.start("disk/run") as root:
            assert contents(root.drain()) == [["x" * 1000]]
            assert root.followup_task("a", "count").result() == 2
    """)

    assert "No space left on device" in started.output()


def test_a_checkpoint_that_does_not_fit_loses_no_mail(on_small_disk):
    started = on_small_disk("""
        def hoard(agent, size):
            agent.state["hoard"] = bytes(size)
            return keep(agent)

        with actors.start("disk/run") as root:
            root.spawn_agent("a", hoard, 1).result()
            root.send_message("a", "accepted")
            try:
                root.followup_task("a", 8 << 20).result()
            except actors.ActorError as error:
                print(error)
        with actors.start("disk/run") as root:
            assert root.followup_task("a", 1).result() == ["accepted"]
    """)

    assert "disk is full" in started.output()


def test_consumed_mail_is_reclaimed(start, tmp_path):
    def swallow(agent, total):
        while total:
            agent.wait_agent()
            total -= len(agent.drain())

    def megabytes():
        return sum(file.stat().st_size for file in (tmp_path / "mail").iterdir()) / 1e6

    root = start(tmp_path, mailbox_bytes=1 << 20)
    task = root.spawn_agent("a", swallow, 2000)
    for _ in range(2000):
        root.send_message("a", bytes(100_000))

    assert megabytes() < 30
    task.result()
    root.shutdown()
    assert megabytes() < 0.1


def test_forks_share_one_stored_history(tmp_path):
    with actors.start(tmp_path) as root:
        root.history.append(os.urandom(1_000_000))
        for number in range(20):
            root.spawn_agent(f"a{number}", lambda agent, task: agent.history.append(task), number)
        root.join()

    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 3_000_000


def test_hundreds_of_live_agents_fit_a_soft_limit_of_1024_descriptors(host):
    started = host("""
        import resource
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))

        def answer(agent, task):
            return hold(agent), resource.getrlimit(resource.RLIMIT_NOFILE)[0]

        with actors.start(max_active=520, max_resident=600) as root:
            tasks = [root.spawn_agent(f"a{n}", answer, "go", report=False) for n in range(520)]
            await_ready(root, 520)
            for number, task in enumerate(tasks):
                root.send_many(task.path, [number, GO])
            assert [task.result() for task in tasks] == [([n], 1024) for n in range(520)]
    """)

    assert started.output() == ""


def test_a_low_hard_limit_lowers_max_resident_and_says_so(host):
    started = host("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        with actors.start() as root:
            tasks = [root.spawn_agent(f"a{n}", obey, "count") for n in range(150)]
            for task in tasks:
                root.send_message(task.path, "hello")
            assert [task.result() for task in tasks] == [1] * 150
    """)
    status, _, errors = started.finish()

    assert (status, errors.count("\n")) == (0, 1), errors
    assert "max_resident is lowered" in errors


def test_a_sender_without_descriptors_sends_once_or_not_at_all(root):
    def send(agent, task):
        sent = ["opens the route"]
        agent.send_message("/root/reader", sent[0])
        await_go(agent)
        with no_descriptors_left():
            for content in ["wakes the reader", "x" * 100_000]:
                with suppress(actors.StorageError):
                    agent.send_message("/root/reader", content)
                    sent.append(content)
            try:
                agent.send_message("/root", "needs a new route")
            except actors.StorageError as error:
                return sent, str(error)

    root.spawn_agent("reader", obey, "count").result()
    sender = root.spawn_agent("sender", send, "go")
    eventually(lambda: root.probe("sender").waiting_for)
    reader = root.followup_task("reader", "hold")
    eventually(lambda: root.probe("reader").waiting_for)
    root.send_message("sender", GO)
    sent, refusal = sender.result()
    root.send_message("reader", GO)

    assert "Too many open files" in refusal
    assert reader.result() == sent


def test_a_reader_without_descriptors_loses_nothing(root):
    def read_when_full(agent, task):
        obey(agent, "ready")
        agent.wait_agent()
        with no_descriptors_left(), suppress(actors.StorageError):
            return obey(agent, "read")
        return obey(agent, "read")

    task = root.spawn_agent("a", read_when_full, "go")
    await_ready(root)
    root.send_message("a", "x" * 1_000_000)

    assert task.result() == ["x" * 1_000_000]


def test_a_host_without_descriptors_cannot_start_and_is_told_why():
    # Its first use imports modules, which takes descriptors too.
    start = actors.start
    before = psutil.Process().children()
    for spare in range(0, 12, 2):
        with no_descriptors_left(spare):
            try:
                start().shutdown()
            except actors.StorageError as error:
                refusal = str(error)
        assert "Too many open files" in refusal
        assert psutil.Process().children() == before


@pytest.mark.skipif(sys.platform != "linux", reason="sets the limits of another process")
def test_a_supervisor_without_descriptors_refuses_and_recovers(root):
    root.spawn_agent("a", obey, "count").result()
    supervisor = psutil.Process(root.supervisor_pid)
    limits = supervisor.rlimit(resource.RLIMIT_NOFILE)
    supervisor.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    with pytest.raises(actors.StorageError, match="Too many open files"):
        root.spawn_agent("b", echo, 1)
    supervisor.rlimit(resource.RLIMIT_NOFILE, limits)

    assert known(root) == ["/root/a"]
    assert root.spawn_agent("b", echo, 1).result() == 1
    assert root.followup_task("a", "count").result() == 2
