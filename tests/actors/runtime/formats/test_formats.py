"""A run that an earlier version wrote can still be resumed."""

import json
import shutil
from pathlib import Path

import pytest

import actors
from actors import Status
from tests.actors.runtime.steps import obey
from tests.actors.runtime.watching import failure, was_interrupted

STORED = sorted(manifest.parent for manifest in Path(__file__).parent.glob("*/run.json"))


def test_a_run_of_todays_format_is_kept(root):
    today = json.loads(Path(root.run_dir, "run.json").read_text())["format"]

    assert [run.name for run in STORED] == [str(number + 1) for number in range(today)]


@pytest.mark.parametrize("stored", STORED, ids=lambda run: run.name)
def test_a_stored_run_is_resumed_whole(start, tmp_path, stored, caplog):
    root = start(shutil.copytree(stored, tmp_path / "run"))
    root.join()

    assert caplog.text == ""
    assert {row.path: row.status for row in root.list_agents(include_unloaded=True)} == {
        "/root": Status.RUNNING,
        "/root/cut_off": Status.INTERRUPTED,
        "/root/failed": Status.ERRORED,
        "/root/finished": Status.COMPLETED,
        "/root/unstarted": Status.COMPLETED,
    }
    assert (root.state, root.history) == ({"plan": {"step": (1, 2)}}, ["inherited"])
    assert root.usage() == actors.Usage({"tokens": 30}, {"tokens": 30}, {"tokens": 100})
    assert [(mail.author, mail.content, mail.encrypted_content) for mail in root.drain()] == [
        ("/root", "unread", b"sealed"),
        ("/root/unstarted", ["inherited"], None),
    ]
    assert failure(root.last_task("failed")) == "failed on purpose"
    assert was_interrupted(root.last_task("cut_off"))
    with pytest.raises(actors.AgentClosed):
        root.send_message("closed", "hello")

    assert root.spawn_agent("finished", obey, "finish", exist_ok=True).result() == "finish"
    assert root.followup_task("finished", "history").result() == ["inherited", "finish"]
    assert root.followup_task("finished", "read").result() == [
        *({1: (b"bytes", 2**70)}, "two", "three")
    ]
    assert root.followup_task("finished", "state").result() == {"task": ("finish", [1, 2])}


@pytest.mark.parametrize("stored", STORED, ids=lambda run: run.name)
def test_only_a_resume_upgrades_a_stored_run(start, tmp_path, stored):
    manifest = shutil.copytree(stored, tmp_path / "run") / "run.json"
    assert len(actors.StoredRun(manifest.parent).agents()) == 5
    stored_events = list(actors.StoredRun(manifest.parent).events())
    assert [event.kind for event in stored_events].count("turn_ended") == 4
    assert json.loads(manifest.read_text())["format"] == int(stored.name)

    start(manifest.parent).shutdown()
    fields = json.loads(manifest.read_text())
    assert fields["format"] == len(STORED)

    # After a reboot only the store says how far each mailbox was read.
    manifest.write_text(json.dumps(fields | {"boot_time": 1.0}))
    assert start(manifest.parent).drain()[0].content == "unread"
