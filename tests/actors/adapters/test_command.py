import os
import sys

import psutil
import pytest

import actors
from actors.adapters.command import CommandAgent


def python(code, *arguments):
    return CommandAgent([sys.executable, "-S", "-c", code, *arguments])


def test_task_follows_unread_messages_on_standard_input(root):
    assert root.spawn_agent("cat", CommandAgent(["cat"]), "one").result() == "one"
    root.send_message("cat", "note")
    assert root.followup_task("cat", {"n": 2}).result() == 'note\n{"n":2}'
    assert root.followup_task("cat", b"\xff\x00").result() == b"\xff\x00"
    large = "é" * 3_000_000
    assert root.followup_task("cat", large).result() == large


def test_task_in_an_argument_stays_one_word_of_text(root, tmp_path):
    task = "a b; touch x $(touch y) 'q' {task}"
    handler = CommandAgent(["printf", "[%s]", "{task}", "--in={task}"])
    result = root.spawn_agent("echo", handler, task, cwd=tmp_path).result()
    assert result == f"[{task}][--in={task}]"
    assert not os.listdir(tmp_path)
    assert "take for an option" in root.followup_task("echo", "-v").exception().cause
    assert "NUL" in root.followup_task("echo", "a\0").exception().cause
    guarded = CommandAgent(["printf", "--", "{task}"])
    assert root.spawn_agent("guarded", guarded, "-v").result() == "-v"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["sh", "-c", "echo no luck >&2; exit 3"], "sh exited with code 3: no luck"),
        (
            ["sh", "-c", "echo report; echo warning >&2; exit 1"],
            "sh exited with code 1: warning\nstandard output:\nreport",
        ),
        (["sh", "-c", "kill -9 $$"], "sh was killed by signal 9"),
        (["no-such-program"], "cannot run no-such-program: No such file or directory"),
        (["cat", "/dev/zero"], "the program wrote more than 256 MiB"),
    ],
)
def test_failure_names_its_cause(root, command, cause):
    assert root.spawn_agent("bad", CommandAgent(command), "go").exception().cause == cause


def test_failure_keeps_both_ends_of_long_output(root):
    handler = python("print('first', 'x' * 5_000_000, 'last'); raise SystemExit(1)")
    cause = root.spawn_agent("long", handler, "go").exception().cause
    assert "standard output:\nfirst x" in cause
    assert "bytes omitted" in cause
    assert cause.endswith("x last")


@pytest.mark.parametrize("command", ["wc -w", [], ["wc", 3], ["{task}"]])
def test_command_that_is_no_list_of_words_is_refused(command):
    with pytest.raises(actors.InvalidRequest):
        CommandAgent(command)


STUBBORN_TREE = """
import os, signal, sys, time
if sys.stdin.read() == "again\\n":
    sys.exit(print("fine"))
signal.signal(signal.SIGTERM, signal.SIG_IGN)
pids = [os.getpid()]
if os.fork() == 0:
    os.setsid()
    middle = os.getpid()
    if os.fork():
        os._exit(0)
    with open(sys.argv[1], "w") as fifo:
        print(*pids, middle, os.getpid(), file=fifo)
time.sleep(600)
"""


def test_interrupt_ends_the_whole_process_tree_and_keeps_the_agent(start, tmp_path):
    root = start(grace=3)
    os.mkfifo(fifo := tmp_path / "pids")
    task = root.spawn_agent("tree", python(STUBBORN_TREE, fifo), "go")
    pids = [int(word) for word in fifo.read_text().split()]
    [before] = root.list_agents("tree")
    root.interrupt_agent("tree")
    assert isinstance(task.exception(), actors.TurnInterrupted)
    assert [pid for pid in pids if psutil.pid_exists(pid)] == []
    assert root.followup_task("tree", "again").result() == "fine"
    assert root.list_agents("tree")[0].pid == before.pid


def test_background_process_that_holds_the_output_does_not_hold_the_turn(root):
    handler = CommandAgent(["sh", "-c", "sleep 600 & echo $!"])
    assert not psutil.pid_exists(int(root.spawn_agent("sh", handler, "go").result()))
