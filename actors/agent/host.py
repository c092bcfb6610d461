"""Starting a tree, being its root, and ending it."""

import atexit
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

from actors.agent.agent import Agent
from actors.agent.channel import Channel
from actors.agent.display import Display
from actors.agent.joining import check_cluster, join_cluster
from actors.agent.session import Run, Session
from actors.supervisor.launch import launch
from actors.supervisor.reaping import remove_scratch, send_signal
from actors.values.errors import (
    ActorError,
    InvalidRequest,
    RunEnded,
    StorageError,
)
from actors.values.options import Limits, OnFull, Recording, check_amounts
from actors.values.paths import ROOT
from transport.link import Link

if TYPE_CHECKING:
    from actors.agent.async_agent import AsyncAgent

_DEFAULT = Limits()
_REAPING_SECONDS = 2.0
_logger = logging.getLogger("spawntree")
_open_roots: dict["Root", bool] = {}
"""Whether each is the program's own. One that a thread of ours starts is an `Executor`'s."""


def start(
    run_dir: str | os.PathLike[str] | None = None,
    *,
    max_active: int = _DEFAULT.max_active,
    max_resident: int = _DEFAULT.max_resident,
    on_full: OnFull = _DEFAULT.on_full,
    max_queued: int = _DEFAULT.max_queued,
    max_depth: int = _DEFAULT.max_depth,
    max_agents: int = _DEFAULT.max_agents,
    grace: float = _DEFAULT.grace,
    mailbox_bytes: int = _DEFAULT.mailbox_bytes,
    send_timeout: float = _DEFAULT.send_timeout,
    import_timeout: float = _DEFAULT.import_timeout,
    min_free_memory: int | None = _DEFAULT.min_free_memory,
    record: Recording = _DEFAULT.record,
    budgets: Mapping[str, float] | None = None,
    cluster: str | None = None,
    runtime_env: Mapping[str, Any] | None = None,
) -> "Root":
    """Start a tree and return its root, which is this program.

    Args:
        run_dir: Where the run is kept. An existing run is resumed. By default it is temporary.
        max_active: Turns that may hold a slot at once.
        max_resident: Agents that may have a process at once.
        on_full: Whether a task that finds no room is queued, or refused with `CapacityError`.
        max_queued: Tasks that may wait for their turn.
        max_depth: Levels below the root.
        max_agents: Agents that may exist, loaded or not.
        grace: Seconds for a turn or a process to stop, before it is killed.
        mailbox_bytes: Unread mail that one mailbox holds, Results aside.
        send_timeout: Seconds that a sender waits for room, before `MailboxFull`.
        import_timeout: Seconds for a handler's modules to be imported.
        min_free_memory: Below so many free bytes, idle agents are unloaded and new ones wait.
            By default 5% of the memory, and at most 1 GiB.
        record: What events are kept: "turns", also "mail" and waits, or also the "bodies".
        budgets: Limits by name for the whole tree.
        cluster: "auto", or the address of a Ray cluster, on whose nodes agents are to run.
        runtime_env: Ray's runtime environment for them. By default that of this program.
    """
    limits = Limits(
        *(max_active, max_resident, on_full, max_queued, max_depth, max_agents, grace),
        *(mailbox_bytes, send_timeout, import_timeout, min_free_memory, record),
    )
    checked_budgets = check_amounts("budgets", budgets or {})
    if getattr(sys.modules.get("actors.agent.preloading"), "is_importing", False):
        raise InvalidRequest(
            'a handler\'s module calls `actors.start`: put that under `if __name__ == "__main__":`'
        )
    name = os.fspath(run_dir) if isinstance(run_dir, str | os.PathLike) else ""
    if run_dir is not None and (not name or "\0" in name):
        raise InvalidRequest(f"run_dir must be a path or None, not {run_dir!r}")
    if cluster is not None:
        check_cluster(cluster, runtime_env)
    try:
        supervisor, connected = launch("actors.supervisor.main", new_session=True)
    except OSError as error:
        raise StorageError(f"cannot start the supervisor: {error.strerror}") from None
    channel = Channel(Link(connected))
    try:
        directory = run_dir and os.path.abspath(run_dir)
        root = Root(supervisor, channel, *channel.call("open", directory, asdict(limits)))
    except BaseException as error:
        channel.close()
        supervisor.wait()
        if isinstance(error, OSError):
            raise StorageError(f"cannot start a run: {error.strerror}") from None
        raise
    if root.limits.max_resident < max_resident:
        _logger.warning(
            "max_resident is lowered to %d to fit the hard limit on open files (ulimit -Hn)",
            root.limits.max_resident,
        )
    if cluster is not None:
        try:
            root._bridge = join_cluster(root._session, cluster, runtime_env)
        except BaseException:
            root.shutdown()
            raise
    if checked_budgets:
        root.set_budgets(checked_budgets)
    return root


@asynccontextmanager
async def start_async(*args: Any, **options: Any) -> AsyncIterator["AsyncAgent"]:
    """`async with` this, with the arguments of `start`. Not even starting blocks the loop."""
    import asyncio

    starting = asyncio.ensure_future(asyncio.to_thread(start, *args, **options))
    try:
        root = await asyncio.shield(starting)
    except asyncio.CancelledError:
        await asyncio.to_thread((await starting).shutdown)
        raise
    async with root as agent:
        yield agent


def current_root() -> "Root | None":
    """The root of the newest tree of this program that is still open."""
    return next((root for root, is_own in reversed(list(_open_roots.items())) if is_own), None)


class Root(Agent):
    """The program that started the tree. Leaving its `with` block shuts the tree down."""

    def __init__(
        self,
        supervisor: "subprocess.Popen[bytes]",
        channel: Channel,
        run: list[Any],
        turn_id: int,
        checkpoint: list[Any],
        torn: list[str],
    ) -> None:
        session = Session(Run(*run), channel, ROOT, 0)
        super().__init__(session)
        self._supervisor = supervisor
        self._bridge: subprocess.Popen[bytes] | None = None
        self._has_failed: bool | None = None
        """Whether the program is leaving with an error. None leaves it to `sys.exception()`."""
        self.tasks_cut_off = 0
        """After the shutdown: how many tasks were running or queued."""
        session.turn_id = turn_id
        session.checkpoints.restore(*checkpoint)
        session.checkpoints.begin_turn(may_be_retried=False)
        self._display = Display(session.run.files)
        _open_roots[self] = not threading.current_thread().name.startswith("spawntree")
        for path in torn:
            _logger.warning("the machine went down, and the last mail to %s was lost", path)

    @property
    def supervisor_pid(self) -> int:
        return self._supervisor.pid

    def shutdown(self) -> int:
        """Stop every turn, end every process, and return how many tasks that cut off."""
        try:
            del _open_roots[self]
        except KeyError:
            return self.tasks_cut_off
        has_failed = _is_failure(sys.exception()) if self._has_failed is None else self._has_failed
        try:
            with self._session.resource_exits, suppress(RunEnded, StorageError):
                # After an error, drained mail may be only partly reflected in the state.
                must_roll_back = has_failed and self._session.checkpoints.has_unsaved_reads
                if not (self._session.run.files.is_temporary or must_roll_back):
                    self.checkpoint()
        finally:
            self._end_run()
        if self.tasks_cut_off:
            plural = "" if self.tasks_cut_off == 1 else "s"
            advice = "" if sys.exception() else "; `join()` waits for them first"
            _logger.warning(
                "spawntree: the shutdown cut off %d task%s%s", self.tasks_cut_off, plural, advice
            )
        return self.tasks_cut_off

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._has_failed = _is_failure(error)
        self.shutdown()

    async def __aenter__(self) -> "AsyncAgent":
        return self.awaitable

    async def __aexit__(
        self, _kind: object, error: BaseException | None, _traceback: object
    ) -> None:
        import asyncio

        self._has_failed = _is_failure(error)
        try:
            await self.awaitable._resource_exits.aclose()
        finally:
            await asyncio.to_thread(self.shutdown)

    def _end_run(self) -> None:
        session, channel = self._session, self._session.channel
        try:
            with suppress(ActorError):
                session.loan.report_waits()
                channel.post("stop_run")
            while not channel.ended.done:
                channel.step(channel.rounds, 1.0)
            self.tasks_cut_off = channel.ended.value or 0
        finally:
            # After a second Ctrl-C it is still alive. The template then ends the agents.
            self._supervisor.kill()
            self._supervisor.wait()
            if self._bridge:
                with suppress(subprocess.TimeoutExpired):
                    self._bridge.wait(_REAPING_SECONDS)
                self._bridge.kill()
                self._bridge.wait()
            channel.close()
            self._display.close()
            del self._display
            session.sender.close()
            if channel.ended.value is None:
                self._await_template()

    def _await_template(self) -> None:
        files, until = self._session.run.files, time.monotonic() + _REAPING_SECONDS
        while os.path.exists(files.live) and time.monotonic() < until:
            time.sleep(0.005)
        if os.path.exists(files.live):
            send_signal(-self._supervisor.pid, signal.SIGKILL)
            remove_scratch(files)


def _is_failure(error: BaseException | None) -> bool:
    return bool(error.code) if isinstance(error, SystemExit) else error is not None


@atexit.register
def _shut_down_all() -> None:
    # An uncaught exception ends a script, but not an interactive session.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for root in list(_open_roots):
        root._has_failed = _is_failure(uncaught)
        root.shutdown()


def _disown_all() -> None:
    # A fork that kept the link would hide the host's death from the supervisor.
    while _open_roots:
        session = _open_roots.popitem()[0]._session
        session.channel.ending = RunEnded("the root belongs to the process that started the tree")
        session.channel.link.socket.close()
        session.sender.close()


os.register_at_fork(after_in_child=_disown_all)
