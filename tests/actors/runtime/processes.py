"""Looking at real processes, and running a host that a test may kill."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

from tests.actors.runtime.watching import PATIENCE, eventually

HAS_SUBREAPERS = sys.platform == "linux" and os.environ.get("SPAWNTREE_BACKEND") != "posix"
_PRELUDE = f"""\
import os, sys, time
sys.path.append({str(Path(__file__).parents[3])!r})
import actors
from tests.actors.runtime.steps import *
from tests.actors.runtime.watching import *
"""


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def await_gone(processes):
    try:
        eventually(lambda: not any(map(is_alive, processes)))
    finally:
        for survivor in filter(is_alive, processes):
            survivor.kill()


def process_of(root, target):
    return psutil.Process(root.list_agents(target)[0].pid)


def processes_of(root):
    """The supervisor, and all below it."""
    supervisor = psutil.Process(root.supervisor_pid)
    return [supervisor, *supervisor.children(recursive=True)]


def suspend(process):
    process.suspend()
    eventually(lambda: process.status() == psutil.STATUS_STOPPED)


def scratch_of(run_dir):
    """The directory with a live run's sockets and doorbells."""
    return Path(json.loads(Path(run_dir, "run.json").read_text())["live"])


def contents_of(directory):
    files = Path(directory).rglob("*")
    return {file.relative_to(directory): file.is_file() and file.read_bytes() for file in files}


class Host:
    """A script in a process group of its own. It has the names of `steps` and `watching`."""

    def __init__(self, directory, source, *arguments, wrapper=()):
        script = directory / "host.py"
        script.write_text(_PRELUDE + textwrap.dedent(source))
        self.popen = subprocess.Popen(
            [*wrapper, sys.executable, script, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=directory,
            text=True,
            start_new_session=True,
        )
        self.process = psutil.Process(self.popen.pid)

    def read_line(self):
        line = self.popen.stdout.readline()
        assert line, self.popen.stderr.read()
        return line.rstrip("\n")

    def descendants(self):
        return self.process.children(recursive=True)

    def press_ctrl_c(self):
        os.killpg(self.popen.pid, signal.SIGINT)

    def finish(self):
        """Its status as a shell gives it, and what it printed to stdout and stderr."""
        out, errors = self.popen.communicate(timeout=PATIENCE)
        code = self.popen.returncode
        return (128 - code if code < 0 else code), out, errors

    def output(self):
        status, out, errors = self.finish()
        assert (status, errors) == (0, ""), f"status {status}: {errors}"
        return out

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.popen.kill()
        self.popen.__exit__(*error)
