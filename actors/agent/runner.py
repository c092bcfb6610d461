"""An agent's process: it runs one turn for each order, until it is told to exit."""

import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing import current_process
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from actors.agent import output
from actors.agent.agent import Agent
from actors.agent.channel import Channel
from actors.agent.inbox import task_mail
from actors.agent.preloading import Preload
from actors.agent.sending import encode_content
from actors.agent.session import Run, Session
from actors.agent.shipping import load_handler
from actors.supervisor import reaping
from actors.supervisor.launch import set_title
from actors.values.environment import check_variables, redact_own_secrets
from actors.values.errors import (
    BudgetExceeded,
    Interrupted,
    InvalidContent,
    InvalidRequest,
    RunEnded,
    TurnFailed,
)
from actors.values.files import TURN_BEGUN
from actors.values.imports import ImportSpec
from actors.values.status import Status
from transport.link import Link, connect
from transport.system import system

if TYPE_CHECKING:
    from actors.agent.async_turns import AsyncTurns

_ERROR_CHARACTERS_MAX = 1 << 20
_OWN_FRAMES = ("actors.agent.runner", "actors.agent.async_turns", "asyncio.base_events")

current: Agent | None = None


def current_agent() -> Agent | None:
    """The agent whose process this is. None in the host."""
    return current


def serve(run: Run, preload: Preload, await_identity: Callable[[], list[Any] | None]) -> None:
    global current
    os.setpgid(0, 0)
    system.adopt_orphans()
    try:
        lifeline = connect(run.files.socket)
        system.die_with(lifeline)
        channel = Channel(Link.connect(run.files.socket))
        if not (identity := await_identity()):
            lifeline.detach()
            return
        ticket, agent_id, path, mailbox_file, fields = identity
        current_process().name = path
        set_title(path)
        spec = ImportSpec.from_wire(fields) if fields else preload.spec
        is_prepared = _prepare(preload, spec)
        channel.post("hello", ticket, os.getpid())
        session = Session(run, channel, path, agent_id, mailbox_file)
    except (ConnectionError, FileNotFoundError, RunEnded):
        return
    # It has to stay open to the very end: closing it is not what ends the process.
    lifeline.detach()
    output.capture.begin(run, path)
    current = Agent(session)
    os.register_at_fork(after_in_child=partial(_disown_agent, current))
    try:
        Runner(current, session, preload, spec if is_prepared else None).serve()
    except RunEnded:
        # The lifeline may close only after this process has gone, and no reaper may be left.
        reaping.kill_strays(())
        reaping.kill_agent(os.getpid())


def _prepare(preload: Preload, spec: ImportSpec) -> bool:
    """Import what the fork server could not, before any deadline runs. The turn reports errors."""
    try:
        preload.apply(spec)
    except OSError:
        return False
    return True


class _ForeignSession:
    def __init__(self, error: InvalidRequest) -> None:
        self._error = error

    def __getattr__(self, _name: str) -> Any:
        raise self._error.with_traceback(None)


def _disown_agent(agent: Agent) -> None:
    """In a fork of the agent's process, which would otherwise take the agent's replies and mail."""
    session = agent._session
    if session.channel.ending:
        return
    session.channel.ending = error = InvalidRequest(
        f"the agent {session.path} belongs to process {os.getppid()}, and this is a fork of it: "
        "return values to the handler, and use the agent there"
    )
    session.channel.link.socket.close()
    session.interrupts.armed_turn = 0
    foreign: Any = _ForeignSession(error)
    agent._sender = agent._inbox = session.sender = session.inbox = foreign


class Runner:
    def __init__(
        self, agent: Agent, session: Session, preload: Preload, applied_spec: ImportSpec | None
    ) -> None:
        self._agent, self._session = agent, session
        self._preload, self._applied_spec = preload, applied_spec
        self._handler: Any = None
        self._is_async = False
        self._async_turns: AsyncTurns | None = None
        session.interrupts.words = session.inbox.log.words

    def serve(self) -> None:
        channel = self._session.channel
        while True:
            seen = channel.rounds
            if not channel.orders:
                channel.check_open()
                channel.step(seen, None)
            elif (order := channel.orders.popleft())[0] == "begin":
                started_at = time.time()
                outcome, parts = self._take_turn(*order[1:])
                must_die = outcome is None and self._has_leftovers(started_at)
                output.capture.end_turn()
                self._session.loan.report_waits()
                channel.post("ended", outcome, must_die, parts)
            else:
                break
        with self._session.resource_exits:
            if self._async_turns:
                self._async_turns.close()
        output.capture.end_turn()

    def _take_turn(
        self, turn_id: int, attempt: int, retries: int, mail: list[Any], snapshot: list[Any] | None
    ) -> tuple[list[Any] | None, list[Any] | None]:
        """The outcome, None if interrupted, and the checkpoint, None to go back to the last."""
        session = self._session
        session.inbox.log.words[TURN_BEGUN] = session.turn_id = turn_id
        session.attempt = attempt
        session.loan.reset(turn_id)
        try:
            if snapshot:
                self._restore(*snapshot)
            session.task = task_mail(session.path, mail)
        except Exception as error:
            return _failure(error), None
        session.checkpoints.begin_turn(may_be_retried=retries > 0)
        outcome = self._run_handler(session.task.content)
        is_failure = outcome is not None and outcome[0] == Status.ERRORED
        if attempt < retries and (is_failure or (outcome is None and self._passed_deadline())):
            return outcome, None
        if outcome is None and session.channel.call("is_closing"):
            # The supervisor would discard the checkpoint, but a node would release its mail first.
            return None, None
        try:
            return outcome, session.checkpoints.changes()
        except InvalidContent as error:
            return (outcome if is_failure else _failure(TurnFailed(str(error)))), None

    def _has_leftovers(self, started_at: float) -> bool:
        """Whether the stopped turn has left work that ends only with this process."""
        if reaping.has_children() and self._passed_deadline():
            from actors.agent.subprocesses import kill_subprocesses

            # Whatever object owned one of them is now broken, so the process must not go on.
            if kill_subprocesses(started_at):
                return True
        return bool(self._async_turns and self._async_turns.has_work_in_threads())

    def _passed_deadline(self) -> bool:
        return bool(self._session.channel.call("stopped_by_deadline"))

    def _restore(self, launch: list[Any], checkpoint: list[Any]) -> None:
        handler, directory, env = launch
        check_variables(env)
        spec = ImportSpec.from_launch(handler, directory, env)
        if spec != self._applied_spec or self._handler:
            self._preload.apply(spec)
        self._handler, self._is_async = load_handler(handler, env)
        self._session.checkpoints.restore(*checkpoint)
        if self._is_async and self._async_turns is None:
            from actors.agent.async_turns import AsyncTurns

            self._async_turns = AsyncTurns(self._agent.awaitable)

    def _run_handler(self, content: object) -> list[Any] | None:
        interrupts, pid = self._session.interrupts, os.getpid()
        try:
            try:
                interrupts.arm(self._session.turn_id)
                if self._is_async and self._async_turns:
                    value = self._async_turns.run(self._handler, content)
                else:
                    value = self._handler(self._agent, content)
            finally:
                interrupts.armed_turn = 0
                if os.getpid() != pid:
                    # The handler forked, and only the original may speak for the agent.
                    os._exit(0 if sys.exception() is None else 1)
            return (
                None if interrupts.has_landed else [Status.COMPLETED.value, _encode_result(value)]
            )
        except BaseException as error:
            if exceeded := _only_budgets(error):
                return [Status.INTERRUPTED.value, None, str(exceeded)]
            return (
                None if interrupts.has_landed or isinstance(error, Interrupted) else _failure(error)
            )


def _only_budgets(error: BaseException) -> BudgetExceeded | None:
    """A task group wraps what its tasks raise."""
    if isinstance(error, BaseExceptionGroup):
        found = [_only_budgets(member) for member in error.exceptions]
        return found[0] if all(found) else None
    return error if isinstance(error, BudgetExceeded) else None


def _encode_result(value: object) -> bytes | None:
    if isinstance(value, CoroutineType):
        value.close()
        raise TurnFailed(
            "the handler returned a coroutine: make it `async def`, or a `functools.partial` of one"
        )
    try:
        return None if value is None else encode_content(value)
    except InvalidContent as error:
        raise TurnFailed(f"the handler returned a bad result: {error}") from None


def _failure(error: BaseException) -> list[Any]:
    if isinstance(error, TurnFailed) and not error.path:
        # The handler's own way to fail with exactly this text.
        return [
            Status.ERRORED.value,
            None,
            redact_own_secrets(str(error))[:_ERROR_CHARACTERS_MAX],
            None,
        ]
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in _OWN_FRAMES:
        frames = frames.tb_next
    if isinstance(error, TurnFailed):
        cause = f"{error.path} failed: {error.cause}"
    elif isinstance(error, SyntaxError):
        cause = f"{type(error).__name__}: {error}"
    else:
        cause = traceback.format_exception_only(error)[0].rstrip("\n")
    text = "".join(traceback.format_exception(type(error), error, frames))
    return [
        Status.ERRORED.value,
        None,
        redact_own_secrets(cause)[:_ERROR_CHARACTERS_MAX],
        redact_own_secrets(text)[-_ERROR_CHARACTERS_MAX:],
    ]
