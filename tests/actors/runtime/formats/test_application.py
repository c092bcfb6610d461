"""Run directories that hold pickled handlers and classes, as each format's release wrote them.

`application/N` was written by the release that defines format N, in a copy of `application`:

    SERVICE_KEY=sk-service-old python application.py write run
    BLOCK_AT=300 spawntree map job.py:square --tasks tasks.txt -j 1 --run-dir map_run

The second command is killed with SIGKILL once it blocks.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import spawntree

APPLICATION = Path(__file__).parent / "application"
FORMATS = sorted(path.name for path in APPLICATION.glob("[0-9]*"))


@pytest.fixture(params=FORMATS)
def project(request, tmp_path):
    """A copy of the application, with the run directories of one format."""
    shutil.copytree(APPLICATION, tmp_path, dirs_exist_ok=True)
    shutil.copytree(APPLICATION / request.param, tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_stored_handlers_state_and_histories_are_restored(project):
    finished = subprocess.run(
        [sys.executable, "application.py", "resume", "run"],
        cwd=project,
        env=os.environ | {"SERVICE_KEY": "sk-service-new"},
        capture_output=True,
        text=True,
        check=False,
    )

    assert (finished.returncode, finished.stderr) == (0, "")
    assert json.loads(finished.stdout) == {
        "counter": ["second", 2],
        "model": "2 tasks, sum 5",
        "framework": "2 tasks",
        "planner": {
            "step_count": 3,
            "mail": [["Mail", "/root", "stored"]],
            "key": "new",
            "mode": "dry-run",
        },
        "root": [True, "Mail(author='/root/counter', kind='result', content=['first', 1])"],
    }


def test_an_unfinished_map_runs_only_the_remaining_tasks(project):
    arguments = "job.py:square --tasks tasks.txt --ordered --run-dir map_run"

    finished = spawntree("map", *arguments.split(), cwd=project)

    assert finished.returncode == 0, finished.stderr
    assert [json.loads(line)["result"] for line in finished.stdout.splitlines()] == [
        {"square": number**2, "is_first_run": number < 300} for number in range(1, 401)
    ]
