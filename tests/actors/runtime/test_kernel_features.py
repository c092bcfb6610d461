"""The runtime on a Linux kernel that lacks an optional feature."""

import psutil
import pytest

from tests.actors.runtime.processes import HAS_SUBREAPERS, await_gone

# As sitecustomize, it takes effect in the host, the supervisor, the fork server and the agents.
_HIDE_PROC_CHILDREN = """
import errno, re, sys

def hide_proc_children(event, arguments):
    if event == "open" and re.fullmatch("/proc/.*/children", str(arguments[0])):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", arguments[0])

sys.addaudithook(hide_proc_children)
"""


@pytest.mark.skipif(not HAS_SUBREAPERS, reason="only the Linux back end lists adopted children")
def test_a_crashed_agents_subprocesses_are_killed_without_proc_children(
    host, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(_HIDE_PROC_CHILDREN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    program = host("""
        with actors.start() as root:
            root.spawn_agent("a", obey, "start_helpers", report=False).result()
            print(*receive(root)[0].content, flush=True)
            input()
            print(root.followup_task("a", "segfault").exception().cause, flush=True)
            sys.stdin.read()
    """)
    subprocesses = [psutil.Process(int(pid)) for pid in program.read_line().split()]

    print(file=program.popen.stdin, flush=True)

    assert "SIGSEGV" in program.read_line()
    await_gone(subprocesses)
    exit_status, _, stderr = program.finish()
    assert exit_status == 0
    assert "FileNotFoundError" not in stderr
