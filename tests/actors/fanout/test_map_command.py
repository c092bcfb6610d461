import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.actors.fanout.work import PATIENCE_SECONDS, await_file, noted
from tests.support import SPAWNTREE, spawntree

JOBS = """
import asyncio, datetime, os, pathlib, time

def work(task):
    with open("log", "a") as log:
        print(task, file=log)
    print("chatter")
    os.system("echo chatter")
    if task == "crash":
        os._exit(7)
    if task == "stuck" and not os.path.exists("mended"):
        pathlib.Path("begun").touch()
        time.sleep(600)
    if task.startswith("bad") and not os.path.exists("mended"):
        raise ValueError(f"{task} \\x1b[2J")
    return None if task == "none" else task.upper()

async def odd(task):
    await asyncio.sleep(0)
    return [task, {1}, datetime.date(2024, 2, 1), pathlib.Path("p"), float("nan")]

def two(agent, task):
    pass
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)

    def run(tasks, *arguments, name="tasks.txt"):
        (tmp_path / name).write_text("".join(f"{task}\n" for task in tasks))
        done = spawntree("map", "--tasks", name, *arguments, cwd=tmp_path)
        done.records = [json.loads(line) for line in done.stdout.splitlines()]
        return done

    return run


def test_failures_are_counted_with_their_causes_and_none_is_a_success(run):
    tasks = ["a", *(f"bad{n}" for n in range(5)), "crash", "none", "b", "c"]
    done = run(tasks, "jobs.py:work", "--ordered")
    assert done.returncode == 1
    assert [record["task"] for record in done.records] == tasks
    assert [r["result"] for r in done.records if r["ok"]] == ["A", None, "B", "C"]
    assert "raise ValueError" in done.records[1]["traceback"]
    assert "4 succeeded, 6 failed" in done.stderr
    assert "line 3 (bad1): ValueError: bad1" in done.stderr
    assert "line 7 (crash): the agent's process exited with code 7" in done.stderr
    assert "chatter" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr


def test_an_async_function_gets_rows_and_any_result_becomes_json(run):
    done = run(["a;b", "1;2"], "jobs.py:odd", name="rows.csv")
    row = {"a": "1", "b": "2"}
    result = [row, [1], "2024-02-01", "p", "NaN"]
    assert done.records == [{"line": 2, "task": row, "ok": True, "result": result}]
    assert done.returncode == 0


def test_deadline_and_retries(run, tmp_path):
    done = run(["stuck", "bad"], "jobs.py:work", "--deadline", 1, "--retries", 1, "--ordered")
    assert [record["error"][:9] for record in done.records] == ["timed out", "ValueErro"]
    assert sorted(noted(tmp_path / "log")) == ["bad", "bad", "stuck", "stuck"]


def test_running_again_does_only_what_has_not_succeeded(run, tmp_path):
    assert run(["a", "bad", "a"], "jobs.py:work", "--run-dir", "run").returncode == 1
    (tmp_path / "mended").touch()
    (tmp_path / "log").unlink()
    with (tmp_path / "run/map-results.jsonl").open("a") as store:
        store.write('["torn')
    tasks = ["new", "a", "a", "a", "bad"]
    for _ in range(2):
        done = run(tasks, "./jobs.py:work", "--run-dir", "run", "--ordered")
        assert [record["result"] for record in done.records] == [task.upper() for task in tasks]
        assert sorted(noted(tmp_path / "log")) == ["a", "bad", "new"]
    other_job = run(["a"], "--command", "echo {}", "--run-dir", "run")
    assert other_job.records[0]["result"] == "a"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_results_stream_and_a_stopped_run_resumes(run, tmp_path, number, status):
    (tmp_path / "tasks.txt").write_text("a\nstuck\nb\n")
    arguments = ["jobs.py:work", "--run-dir", "run", "-j", "1"]
    with subprocess.Popen(
        [*SPAWNTREE, "map", "--tasks", "tasks.txt", *arguments],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as host:
        assert json.loads(host.stdout.readline())["result"] == "A"
        await_file(tmp_path / "begun")
        host.send_signal(number)
        errors = host.communicate()[1]
    assert host.returncode == status
    assert (b"2 unfinished" in errors) == (number == signal.SIGINT)
    (tmp_path / "mended").touch()
    done = run(["a", "stuck", "b"], *arguments)
    assert [record["result"] for record in done.records] == ["A", "STUCK", "B"]
    assert noted(tmp_path / "log") == ["a", "stuck", "stuck", "b"]


def test_a_task_reaches_a_program_as_one_word_and_never_a_shell(run, tmp_path):
    tasks = ["$(touch x); `touch x` > x", 'it\'s "two" {} words', "*"]
    done = run(tasks, "--command", "printf '%s|' before={} '|' {}", "--ordered")
    assert [record["result"] for record in done.records] == [f"before={t}|||{t}|" for t in tasks]
    assert not (tmp_path / "x").exists()


def test_tasks_come_from_standard_input_and_go_to_a_programs():
    done = spawntree("map", "--command", "grep b", "--tasks", "-", "--ordered", input="abc\nx\n")
    first, second = map(json.loads, done.stdout.splitlines())
    assert (first["result"], second["error"]) == ("abc", "grep exited with code 1")


def test_a_failed_programs_report_is_in_its_line(run, tmp_path):
    (tmp_path / "test_sum.py").write_text("def test_sum():\n    assert 1 + 1 == 3\n")
    command = shlex.join([sys.executable, "-m", "pytest", "{}"])
    (record,) = run(["test_sum.py"], "--command", command).records
    assert "assert (1 + 1) == 3" in record["error"]
    assert "1 failed" in record["error"]


def test_header_and_quoting_options_reach_the_parser(run):
    options = "--no-header", "--quoting", "none"
    (record,) = run(['"a"'], "--command", "cat", *options, name="rows.csv").records
    assert record["result"] == '"a"'


def test_a_deadline_ends_all_that_a_program_started(run, tmp_path):
    command = "sh -c 'sleep 600 & echo $! > pid; wait'"
    assert "timed out" in run(["a"], "--command", command, "--deadline", 1).records[0]["error"]
    with suppress(psutil.NoSuchProcess):
        sleeper = psutil.Process(int(noted(tmp_path / "pid")[0]))
        assert not psutil.wait_procs([sleeper], PATIENCE_SECONDS)[1]


def test_a_terminal_gets_a_bar_and_whole_results(tmp_path):
    (tmp_path / "tasks.txt").write_text("[red]a\nb\n")
    screen, terminal = pty.openpty()
    command = [*SPAWNTREE, "map", "--command", "echo {}", "--tasks", "tasks.txt"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "50"}
    shown = b""
    with subprocess.Popen(command, cwd=tmp_path, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert b"2/2 done, 0 failed" in shown
    assert b'{"line": 1, "task": "[red]a", "ok": true, "result": "[red]a"}' in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["jobs.py:work", "--format", "jsonl"], "tasks.txt, line 2: not JSON"),
        ([], "either FILE.py:FUNCTION or --command"),
        (["jobs.py:two"], "must take one argument"),
        (["jobs.py:work", "--deadline", "0"], "deadline must be"),
        (["jobs.py:work", "--keep-results"], "needs --run-dir"),
        (["jobs.py:work", "--keep-results", "--discard-results"], "either --keep-results or"),
        (["--command", "no-such-tool {}"], "no program 'no-such-tool'"),
        (["--command", "echo {} | wc"], "runs no shell"),
        (["--command", "echo 'open"], "No closing quotation"),
    ],
)
def test_a_mistake_is_one_line_and_nothing_runs(run, tmp_path, arguments, cause):
    done = run(['"fine"', "oops"], *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr
    assert not (tmp_path / "log").exists()
