"""The hooks in `conftest.py`, each tested in a pytest process of its own."""

import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.actors.runtime.processes import is_alive
from tests.programs import PROJECT

_IMPORTS = "import multiprocessing, pathlib, signal, subprocess, sys, time, pytest\n"


def run_pytest(directory, source, **options):
    test_file = directory / "test_sample.py"
    test_file.write_text(_IMPORTS + textwrap.dedent(source))
    plugins = ["--disable-plugin-autoload", "-p", "pytest_timeout", "-p", "tests.conftest"]
    command = [sys.executable, "-m", "pytest", *plugins, "-o", f"pythonpath={PROJECT}"]
    return subprocess.run(
        command, cwd=directory, capture_output=True, text=True, timeout=50, check=False, **options
    )


def test_subprocesses_receive_sigint_when_pytest_starts_with_it_ignored(tmp_path):
    source = """
        def test_sigint():
            program = "import signal; signal.raise_signal(signal.SIGINT)"
            assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGINT
    """

    run = run_pytest(
        tmp_path, source, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)
    )

    assert run.returncode == pytest.ExitCode.OK, run.stdout + run.stderr


_LEAKING_TESTS = {
    "timeout_inside_popen": """
        @pytest.mark.timeout(2)
        def test_leak():
            with subprocess.Popen(["sleep", "100"], stdout=subprocess.PIPE) as process:
                pathlib.Path("pid").write_text(str(process.pid))
                process.stdout.read()
    """,
    "teardown_waits_after_failure": """
        @pytest.fixture
        def process():
            with subprocess.Popen(["sleep", "100"]) as process:
                yield process

        @pytest.mark.timeout(2)
        def test_leak(process):
            pathlib.Path("pid").write_text(str(process.pid))
            assert False
    """,
    "fork_outlives_failure": """
        def test_leak():
            process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
            process.start()
            pathlib.Path("pid").write_text(str(process.pid))
            assert False
    """,
}


@pytest.mark.parametrize("name", _LEAKING_TESTS)
def test_a_failed_test_leaves_no_process_and_pytest_exits(tmp_path, name):
    run = run_pytest(tmp_path, _LEAKING_TESTS[name])

    assert run.returncode == pytest.ExitCode.TESTS_FAILED, run.stdout + run.stderr
    pid = int((tmp_path / "pid").read_text())
    assert not any(is_alive(process) for process in psutil.process_iter() if process.pid == pid)
