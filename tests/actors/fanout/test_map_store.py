"""`spawntree map --run-dir` after a change to the code, and after a power loss."""

import json
import os
import shlex
import sys

import pytest

from actors.cli.map_sources import list_command_sources
from tests.actors.fanout.work import noted
from tests.support import spawntree

FILES = {
    "job.py": """
import importlib
from package import helper
importlib.import_module("plug" + "in")

def work(task):
    import deferred
    with open("log", "a") as log:
        print(task, file=log)
    return int(task) * helper.FACTOR
""",
    "package/__init__.py": "",
    "package/helper.py": "from .constants import FACTOR\n",
    "package/constants.py": "FACTOR = 2\n",
    "deferred.py": "import namespace.module\n",
    "namespace/module.py": "",
    "plugin.py": "",
    "unrelated.py": "",
    "script": "echo $1 >> log\n",
    "tasks.txt": "1\n2\n",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)


def run_map(*arguments):
    done = spawntree("map", "--tasks", "tasks.txt", "--run-dir", "run", "--ordered", *arguments)
    done.results = [json.loads(line).get("result") for line in done.stdout.splitlines()]
    return done


def append_text(name, text):
    with open(name, "a") as file:
        file.write(text)


def test_a_change_to_any_imported_file_stops_the_run(tmp_path):
    assert run_map("job.py:work").results == [2, 4]
    append_text("tasks.txt", "3\n")
    for name in "job.py", "package/constants.py", "namespace/module.py", "plugin.py":
        append_text(name, "CHANGED = True\n")
        done = run_map("job.py:work")
        assert (done.returncode, done.stdout) == (1, "")
        assert done.stderr.startswith(f"spawntree: {name} changed")
        (tmp_path / name).write_text(FILES[name])
    assert sorted(noted("log")) == ["1", "2"]

    append_text("unrelated.py", "CHANGED = True\n")
    assert run_map("job.py:work").results == [2, 4, 6]


@pytest.mark.parametrize(
    ("option", "expected"), [("--keep-results", [2, 4, 30]), ("--discard-results", [10, 20, 30])]
)
def test_the_choice_to_keep_or_discard_is_stored(tmp_path, option, expected):
    run_map("job.py:work")
    append_text("package/constants.py", "FACTOR = 10\n")
    assert option in run_map("job.py:work").stderr

    (tmp_path / "tasks.txt").write_text("1\n")
    assert run_map("job.py:work", option).results == expected[:1]
    (tmp_path / "tasks.txt").write_text("1\n2\n3\n")
    assert run_map("job.py:work").results == expected


def test_a_job_without_stored_results_may_change():
    append_text("deferred.py", "raise ValueError\n")
    assert run_map("--command", "echo {}").returncode == 0
    assert run_map("job.py:work").results == [None, None]
    with open("deferred.py", "w"):
        pass
    assert run_map("job.py:work").results == [2, 4]


def test_a_changed_script_stops_a_command():
    assert run_map("--command", "sh script {}").returncode == 0
    append_text("script", "echo changed\n")
    assert "script changed" in run_map("--command", "sh script {}").stderr


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("./script {} --log tasks.txt", {"script"}),
        ("sh -e script tasks.txt", {"script"}),
        ("env A=1 PYTHON -u deferred.py", {"deferred.py", "namespace/module.py"}),
        ("PYTHON -m namespace.module {}", {"namespace/module.py"}),
        ("sh -c 'PYTHON plugin.py|tee tasks.txt' sh {}", {"plugin.py"}),
    ],
)
def test_a_commands_sources_are_its_scripts_and_not_its_data(command, expected):
    sources = list_command_sources(shlex.split(command.replace("PYTHON", sys.executable)))
    assert set(map(os.path.relpath, sources)) & FILES.keys() == expected


@pytest.mark.parametrize("padding", [b"", bytes(4096)], ids=["torn", "zeroed"])
def test_results_are_read_up_to_a_damaged_tail(tmp_path, padding):
    run_map("job.py:work", "-j", 1)
    store = tmp_path / "run/map-results.jsonl"
    store.write_bytes(store.read_bytes()[:-3] + padding)

    for _ in range(2):
        assert run_map("job.py:work").results == [2, 4]
        assert noted("log") == ["1", "2", "2"]
    assert b"\0" not in store.read_bytes()
