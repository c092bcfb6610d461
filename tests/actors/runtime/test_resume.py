"""A run directory brings a tree back, however the last run ended."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

import actors
from actors import Status
from tests.actors.runtime.processes import await_gone, contents_of
from tests.actors.runtime.steps import echo, obey
from tests.actors.runtime.watching import (
    await_ready,
    contents,
    failure,
    info,
    known,
    listed,
    status,
    was_interrupted,
)

ENDINGS = ["shutdown", "host killed", "supervisor killed", "everything killed"]


def end(started, ending):
    """End the run of a host that waits for a line of input."""
    everyone = started.descendants()
    if ending == "shutdown":
        started.popen.stdin.write("\n")
    elif ending == "host killed":
        started.process.kill()
    elif ending == "supervisor killed":
        started.process.children()[0].kill()
    else:
        for process in everyone:
            process.suspend()
        for process in [started.process, *everyone]:
            process.kill()
    started.finish()
    await_gone(everyone)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_resumed_tree_has_everything_but_the_turn_in_progress(host, start, tmp_path, ending):
    started = host("""
        with actors.start("run", max_active=1, budgets={"tokens": 10}) as root:
            root.spawn_agent("done", obey, "note count").result()
            root.spawn_agent("failed", obey, "fail").exception()
            root.spawn_agent("running", obey, "count checkpoint work")
            await_ready(root)
            root.spawn_agent("queued", obey, "read")
            root.followup_task("running", "state")
            root.send_many("done", ["unread", 2])
            root.send_message("queued", "early")
            root.send_message("/root", "for the root")
            root.state["mine"] = (1, 2)
            root.checkpoint()
            root.reserve({"tokens": 7})
            print(info(root, "done").id, flush=True)
            input()
    """)
    identity = started.read_line()
    end(started, ending)
    root = start(tmp_path / "run")

    assert listed(root, "done") == []
    assert (info(root, "done").id, status(root, "done")) == (identity, Status.COMPLETED)
    assert root.last_task("done").result() == 1
    assert "on purpose" in failure(root.last_task("failed"))
    assert root.state == {"mine": (1, 2)}
    assert root.usage() == actors.Usage({"tokens": 7}, {"tokens": 7}, {"tokens": 10})
    root.join()
    assert {(mail.author, repr(mail.content)) for mail in root.drain()} == {
        ("/root", "'for the root'"),
        ("/root/queued", "['early']"),
        ("/root/running", "{'count': 1}"),
    }
    assert root.followup_task("done", "read").result() == ["unread", 2]
    assert root.followup_task("done", "count note").result() == [0, 1]


@pytest.mark.parametrize("ending", ["shutdown", "supervisor killed"])
def test_running_a_script_again_does_only_what_is_unfinished(host, tmp_path, ending):
    script = """
        def job(agent, number):
            with open("ran", "a") as ran:
                print(number, file=ran)
            if number >= 6 and not os.path.exists("second"):
                obey(agent, "work")
            return number * number

        with actors.start("run", max_active=2) as root:
            if os.path.exists("second"):
                print(status(root, "j5"), status(root, "j6"))
            tasks = [root.spawn_agent(f"j{n}", job, n, exist_ok=True) for n in range(10)]
            if not os.path.exists("second"):
                await_ready(root, 2)
                root.checkpoint()
                print(flush=True)
                input()
                sys.exit()
            print([task.result() for task in tasks], sorted(contents(root.drain())))
    """
    first = host(script)
    first.read_line()
    end(first, ending)
    (tmp_path / "second").touch()

    squares = [number * number for number in range(10)]
    assert host(script).output() == f"completed interrupted\n{squares} {squares[6:]}\n"
    ran = sorted(map(int, (tmp_path / "ran").read_text().split()))
    assert ran == [0, 1, 2, 3, 4, 5, 6, 6, 7, 7, 8, 9]


def test_a_turn_that_was_cut_off_reads_interrupted_and_sends_no_result(start, tmp_path):
    with actors.start(tmp_path) as root:
        root.spawn_agent("a", obey, "count sleep", retries=3)
        await_ready(root)
    root = start(tmp_path)

    assert status(root, "a") == Status.INTERRUPTED
    assert was_interrupted(root.last_task("a"))
    root.join()
    assert root.drain() == []
    assert root.followup_task("a", "count").result() == 1


def test_a_rerun_parent_picks_up_the_children_that_it_had_spawned(start, tmp_path):
    def parent(agent, task):
        counted = agent.spawn_agent("child", obey, "count").result()
        return counted if os.path.exists(task) else obey(agent, "sleep")

    marker = tmp_path / "second"
    with actors.start(tmp_path / "run") as root:
        root.spawn_agent("a", parent, str(marker))
        await_ready(root)
    marker.touch()

    root = start(tmp_path / "run")
    assert root.spawn_agent("a", parent, str(marker), exist_ok=True).result() == 1


def test_only_close_takes_a_subtree_out_of_later_runs(start, tmp_path):
    def parent(agent, task):
        return agent.spawn_agent("child", obey, "count").result()

    with actors.start(tmp_path) as root:
        for name in ("closed", "shut_down", "reused", "untouched"):
            root.spawn_agent(name, parent, "go").result()
        root.send_message("shut_down/child", "kept")
        root.close_agent("closed")
        root.shutdown_agent_tree("shut_down")
        root.shutdown_agent_tree("reused")
        root.spawn_agent("reused", echo, "the second of its name").result()
    root = start(tmp_path)

    assert [path.removeprefix("/root/") for path in known(root)] == [
        *("reused", "shut_down", "shut_down/child", "untouched", "untouched/child")
    ]
    assert root.followup_task("shut_down/child", "count read").result() == ["kept"]
    assert root.last_task("reused").result() == "the second of its name"
    for path in ("closed", "closed/child"):
        with pytest.raises(actors.AgentClosed):
            root.send_message(path, "hello")


def test_each_turn_gives_one_result_wherever_the_supervisor_is_killed(tmp_path):
    asked = 0
    for kill_after in (1, 7, 25, 60):
        with actors.start(tmp_path) as root:
            root.spawn_agent("a", obey, "count", exist_ok=True)
            tasks = [root.followup_task("a", "count") for _ in range(80)]
            asked += len(tasks)
            tasks[kill_after].result()
            root.state.setdefault("numbers", []).extend(contents(root.drain()))
            if kill_after % 2:
                root.checkpoint()
            os.kill(root.supervisor_pid, signal.SIGKILL)
    with actors.start(tmp_path) as root:
        root.join()
        numbers = root.state["numbers"] + contents(root.drain())
        counted = root.followup_task("a", "state").result()["count"]

    assert numbers == list(range(1, counted + 1))
    assert asked + 1 - 4 <= counted <= asked + 1


def test_a_run_can_be_moved_and_resumed_with_other_limits(start, tmp_path):
    with actors.start(tmp_path / "old") as root:
        root.spawn_agent("a", obey, "count").result()
    moved = (tmp_path / "old").rename(tmp_path / ("é ?#%" + "x" * 200))
    root = start(moved, mailbox_bytes=100, send_timeout=0)

    assert root.followup_task("a", "count").result() == 2
    root.send_message("a", "x" * 100)
    with pytest.raises(actors.MailboxFull):
        root.send_message("a", "x")


def test_a_run_in_use_is_refused_and_goes_on(start, tmp_path):
    root = start(tmp_path)
    root.spawn_agent("a", obey, "count").result()
    with pytest.raises(actors.RunDirectoryError, match=f"in use by process {os.getpid()}"):
        actors.start(tmp_path)

    assert root.followup_task("a", "count").result() == 2


def flip(file, needle):
    data = file.read_bytes()
    assert needle in data
    file.write_bytes(data.replace(needle, needle.swapcase()))


def mailbox_with(run, needle):
    return next(file for file in (run / "mail").iterdir() if needle in file.read_bytes())


def set_format(run, version):
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"format": version}))


DAMAGE = {
    "newer format": (lambda run: set_format(run, 99), "format 99.*upgrade"),
    "torn manifest": (lambda run: os.truncate(run / "run.json", 9), "damaged.*run.json"),
    "no manifest": (lambda run: (run / "run.json").unlink(), "not a run directory"),
    "no database": (lambda run: (run / "tree.sqlite").unlink(), "damaged.*tree.sqlite"),
    "short database": (lambda run: os.truncate(run / "tree.sqlite", 5000), "damaged.*tree.sqlite"),
    "changed state": (lambda run: flip(run / "tree.sqlite", b"precious"), "damaged.*checksum"),
    "no journal": (lambda run: (run / "journal").unlink(), "damaged.*journal"),
    "changed mail": (
        lambda run: flip(mailbox_with(run, b"unread"), b"unread"),
        "/root/a.*checksum",
    ),
    "short mailbox": (
        lambda run: os.truncate(mailbox_with(run, b"unread"), 10),
        "damaged.*/root/a",
    ),
    "no mailbox": (lambda run: mailbox_with(run, b"unread").unlink(), "damaged.*/root/a"),
}


def test_a_newer_or_damaged_run_is_refused_and_left_untouched(tmp_path):
    with actors.start(tmp_path / "sound") as root:
        root.spawn_agent("a", lambda agent, task: agent.state.update(key=task), "precious").result()
        root.send_message("a", "unread")
    for name, (damage, message) in DAMAGE.items():
        run = shutil.copytree(tmp_path / "sound", tmp_path / name)
        damage(run)
        before = contents_of(run)
        with pytest.raises(actors.RunDirectoryError, match=message):
            actors.start(run)
        assert contents_of(run) == before, name


def test_after_a_power_loss_torn_mail_costs_only_the_last_messages(start, tmp_path, caplog):
    with actors.start(tmp_path) as root:
        root.spawn_agent("a", obey, "count").result()
        for text in ("whole", "torn", "behind the tear"):
            root.send_message("a", text)
    flip(mailbox_with(tmp_path, b"torn"), b"torn")
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"boot_time": 1.0}))
    root = start(tmp_path)
    root.send_message("a", "new")

    assert "/root/a" in caplog.text
    assert root.followup_task("a", "count read").result() == ["whole", "new"]
    assert root.followup_task("a", "count").result() == 3


def test_a_directory_of_other_things_is_not_taken_over(tmp_path):
    (tmp_path / "thesis.txt").write_text("irreplaceable")
    mode = tmp_path.stat().st_mode
    for path in (tmp_path, tmp_path / "thesis.txt", tmp_path / "thesis.txt" / "below"):
        with pytest.raises(actors.RunDirectoryError, match="run directory"):
            actors.start(path)

    assert contents_of(tmp_path) == {Path("thesis.txt"): b"irreplaceable"}
    assert tmp_path.stat().st_mode == mode


def test_a_scripts_own_classes_are_the_same_classes_when_it_is_run_again(host):
    script = """
        import dataclasses, enum

        class Phase(enum.Enum):
            DONE = 1

        @dataclasses.dataclass
        class Job:
            phase: Phase

        def check(agent, task):
            job = agent.state.setdefault("job", Job(Phase.DONE))
            agent.history.append(Job(Phase.DONE))
            return job == agent.history[0] == Job(Phase.DONE) and job.phase is Phase.DONE

        with actors.start("run") as root:
            root.spawn_agent("a", check, 1, exist_ok=True).result()
            print(check(root, 1), root.followup_task("a", 1).result())
    """

    assert [host(script).output() for _ in range(2)] == ["True True\n"] * 2
