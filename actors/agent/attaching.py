"""Reaching a run from another program, while it is live or after it has ended."""

import fcntl
import glob
import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Self

from actors.agent.agent import Agent
from actors.agent.channel import SUPERVISOR_DIED, Channel
from actors.agent.session import Run, Session
from actors.values.errors import ActorError, RunEnded
from actors.values.files import LIVE_PREFIX
from actors.values.paths import ROOT
from transport.link import Link, connect
from transport.system import system

_SCRATCH_DIRECTORIES = {system.SCRATCH_DIRECTORY, "/tmp"}


class _VisitorChannel(Channel):
    def end(self, error: ActorError, tasks_cut_off: int | None = None) -> None:
        # Only the host is told why the supervisor leaves.
        is_unexplained = str(error) == SUPERVISOR_DIED
        super().end(RunEnded("the run has ended") if is_unexplained else error, tasks_cut_off)


class Attached(Agent):
    """Acts as the root of a run that another program hosts, but cannot read the root's mail."""

    def stop(self) -> None:
        """Shut the whole tree down, and return once its processes are gone."""
        channel = self._session.channel
        channel.post("stop_run")
        while not channel.ended.done:
            channel.step(channel.rounds, 1.0)

    def detach(self) -> None:
        self._session.channel.close()
        self._session.sender.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()


def live_runs() -> list[str]:
    """The directories of this user's runs that are live on this machine."""
    links = (
        link
        for scratch in _SCRATCH_DIRECTORIES
        for link in glob.glob(f"{scratch}/{LIVE_PREFIX}*/run")
    )
    return sorted(filter(is_live, {os.path.realpath(link) for link in links}))


def is_live(run_dir: str) -> bool:
    try:
        _connect(run_dir).close()
    except RunEnded:
        return False
    return True


def attach(run_dir: str | os.PathLike[str]) -> Attached:
    """Attach to a live run. Raises `RunEnded` if none is live in that directory."""
    channel = _VisitorChannel(Link(_connect(run_dir)))
    try:
        return Attached(Session(Run(*channel.call("attach")), channel, ROOT, None))
    except BaseException:
        channel.close()
        raise


def _is_locked(run_dir: str | os.PathLike[str]) -> bool:
    descriptor = os.open(run_dir, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _connect(run_dir: str | os.PathLike[str]) -> socket.socket:
    with suppress(OSError, ValueError, KeyError, TypeError):
        live = json.loads(Path(run_dir, "run.json").read_bytes())["live"]
        if not os.path.exists(f"{live}/control") and _is_locked(run_dir):
            raise RunEnded(
                f"cannot reach the run in {os.fspath(run_dir)}: its runtime directory {live} is "
                "missing. A live run restores it at its next spawn"
            )
        # A copy of a run directory names the original's live directory.
        if os.path.samefile(f"{live}/run", run_dir) and os.lstat(live).st_uid == os.getuid():
            return connect(f"{live}/control")
    raise RunEnded(f"no run is live in {os.fspath(run_dir)}")
