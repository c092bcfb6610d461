"""Undrained Results that were read through their Task are dropped. No other mail is."""

import os
from pathlib import Path

import pytest

import actors
from tests.actors.runtime.steps import die, echo
from tests.actors.runtime.watching import eventually

MAILBOX_BYTES = 100_000


def make_looper():
    def summarize(agent):
        return [(mail.kind, mail.content[0]) for mail in agent.drain()]

    def loop(agent, task):
        """Each hundredth round also leaves a message, and a Result that is not read."""
        if task == "drain":
            return summarize(agent)
        first, last, *steps = task
        if "drain first" in steps:
            agent.drain()
        if first == 0:
            agent.spawn_agent("child", echo, "go", report=False)
        for number in range(first, last):
            if number % 100 == 0:
                agent.send_message(agent.path, [number])
                agent.followup_task("child", [-number - 1])
            agent.followup_task("child", [number, bytes(10_000)]).result()
        return die(agent) if "die" in steps else None

    return loop


def check_mail(mail, round_count):
    expected = []
    read_count = sum(kind == "result" and number >= 0 for kind, number in mail)
    for number in range(round_count):
        if number % 100 == 0:
            expected += [("message", number), ("result", -number - 1)]
        if number >= round_count - read_count:
            expected.append(("result", number))
    assert mail == expected
    assert MAILBOX_BYTES <= read_count * 10_100 <= 4 * MAILBOX_BYTES


@pytest.mark.parametrize("is_durable", [False, True], ids=["temporary", "durable"])
def test_the_root_keeps_only_the_newest_read_results(start, tmp_path, is_durable):
    root, loop = start(tmp_path if is_durable else None, mailbox_bytes=MAILBOX_BYTES), make_looper()
    loop(root, [0, 1000])

    def is_mailbox_small():
        root.followup_task("child", [0], report=False).result()
        return max(map(os.path.getsize, Path(root.run_dir).glob("mail/*"))) < 8 << 20

    eventually(is_mailbox_small)
    assert root.wait_agent(0) == actors.Activity.MAILBOX
    check_mail(loop(root, "drain"), 1000)
    assert root.wait_agent(0) == actors.Activity.TIMEOUT


def test_an_agent_that_is_unloaded_between_turns_keeps_only_the_newest(start):
    root = start(mailbox_bytes=MAILBOX_BYTES, max_resident=2)
    root.spawn_agent("a", make_looper(), [0, 0]).result()
    for first in range(0, 60, 5):
        root.followup_task("a", [first or 1, first + 5]).result()
        pinned = [root.spawn_agent(name, echo, 1, pin=True) for name in "bc"]
        for task in pinned:
            task.result()
        for task in pinned:
            root.close_agent(task.path)

    numbers = [number for _, number in root.followup_task("a", "drain").result()]
    assert numbers == list(range(60 - len(numbers), 60))
    assert 10 <= len(numbers) <= 30


def test_a_crash_after_pruning_brings_back_all_other_mail(start):
    root = start(mailbox_bytes=MAILBOX_BYTES)
    root.spawn_agent("a", make_looper(), [0, 150]).result()
    root.followup_task("a", [150, 300, "drain first", "die"]).exception()

    mail = root.followup_task("a", "drain").result()

    assert [item for item in mail if item[0] == "message" or item[1] < 0] == [
        item for number in (0, 100, 200) for item in [("message", number), ("result", -number - 1)]
    ]
    numbers = [number for kind, number in mail if kind == "result" and number >= 0]
    assert numbers == sorted(set(numbers))
    assert len(numbers) < 80
    assert root.followup_task("a", "drain").result() == []


def test_kept_mail_survives_a_resume(start, tmp_path):
    loop = make_looper()
    for first in 0, 150:
        with start(tmp_path, mailbox_bytes=MAILBOX_BYTES) as root:
            loop(root, [first, first + 150])

    check_mail(loop(start(tmp_path), "drain"), 300)


def test_kept_messages_still_fill_the_mailbox(start):
    root = start(mailbox_bytes=MAILBOX_BYTES, send_timeout=0)
    root.send_message("/root", [bytes(60_000)])
    make_looper()(root, [0, 50])

    with pytest.raises(actors.MailboxFull):
        root.send_message("/root", [bytes(60_000)])
    root.drain()
    root.send_many("/root", [bytes(40_000)] * 2)
