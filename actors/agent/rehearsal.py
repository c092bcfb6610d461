"""A few turns in the template, before any fork.

Whatever the interpreter caches or specialises on first use is then shared by all agents, where
each would otherwise write it into pages of its own.
"""

import os
import socket

from actors.agent.agent import Agent
from actors.agent.channel import Channel
from actors.agent.preloading import Preload
from actors.agent.runner import Runner
from actors.agent.session import Run, Session
from actors.agent.shipping import describe_launch
from transport.codec import encode
from transport.link import Link
from transport.log import Log

_ROUNDS = 10


def _handler(agent: Agent, task: object) -> object:
    agent.wait_agent(0)
    agent.drain()
    return task


def rehearse(run: Run, preload: Preload) -> None:
    mailbox_file = f"{run.files.live}/rehearsal.{os.getpid()}"
    agent_id = -os.getpid()
    Log.create(mailbox_file)
    Log(mailbox_file).reopen()
    spec = describe_launch(_handler, None, None, run.base_environment)
    snapshot = [[spec["handler"], ".", {}], [None, None, []]]
    task = ["task", 1, "/root", encode("task"), None, 1]
    for _ in range(_ROUNDS):
        ours, supervisors = socket.socketpair()
        with ours, supervisors:
            supervisors.sendall(encode(["begin", 1, 0, 0, task, snapshot]) + encode(["exit"]))
            session = Session(run, Channel(Link(ours)), "/root/a", agent_id, mailbox_file)
            Runner(Agent(session), session, preload, None).serve()
    os.unlink(mailbox_file)
    os.unlink(run.files.doorbell(agent_id))
