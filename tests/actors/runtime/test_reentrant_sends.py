"""A finalizer or a signal handler may use the agent in the middle of any other call."""

import socket
import sys
from contextlib import contextmanager
from itertools import count

import pytest

from transport.link import Link


@contextmanager
def call_at_step(step, action):
    """Run `action` where a signal handler could: on entering a function, or after a C call."""
    steps = count()

    def on_event(_frame, event, _argument):
        if event in ("call", "c_return") and next(steps) == step:
            action()

    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(None)
    if next(steps) <= step:
        action()


@pytest.mark.parametrize("outer", ["text", {"k": [1, (2,)]}, bytes(1 << 16)], ids=type)
def test_a_send_inside_a_send_loses_neither(root, outer):
    def send_inner():
        root.send_message("/root", "inner")
        root.send_many("/root", [1, 2])

    root.send_message("/root", "opens the route")
    root.drain()
    for step in range(80):
        with call_at_step(step, send_inner):
            root.send_message("/root", outer)

        contents = [mail.content for mail in root.drain()]
        assert contents in ([outer, "inner", 1, 2], ["inner", 1, 2, outer])


def test_a_flush_inside_a_flush_sends_each_value_once():
    sender, receiver = map(Link, socket.socketpair())

    def send_inner():
        sender.queue("inner")
        sender.flush()

    with sender.socket, receiver.socket:
        for step in range(20):
            sender.queue("first")
            sender.queue("second")
            with call_at_step(step, send_inner):
                sender.flush()

            receiver.received.clear()
            receiver.receive()
            assert list(receiver.received) == ["first", "second", "inner"]
