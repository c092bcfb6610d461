"""The sender's handle on a task."""

from collections.abc import Generator
from threading import current_thread, main_thread
from typing import Any

from actors.agent.channel import Pending
from actors.agent.session import Session
from actors.agent.waiting import Waiter, answer, await_lending, complete, deadline_after
from actors.values.errors import InvalidRequest, TurnFailed, TurnInterrupted
from actors.values.paths import ROOT
from actors.values.status import Outcome, Status
from transport.codec import decode

_UNREAD = object()


class BaseTask:
    """Reading a task takes no mail away from `drain()`."""

    __slots__ = ("__weakref__", "_queued_at", "_session", "_value", "id", "path", "pending")

    def __init__(
        self, session: Session, pending: Pending, id: int, path: str, queued_at: float | None
    ) -> None:
        self._session, self.pending, self._queued_at = session, pending, queued_at
        self.id = id
        self.path = path
        """The agent that runs it."""
        self._value: Any = _UNREAD

    def done(self) -> bool:
        if not self.pending.done:
            self._session.catch_up()
        return self.pending.done

    @property
    def queued_at(self) -> float | None:
        """When it was accepted, in seconds since the epoch."""
        return self._queued_at or self._outcome().queued_at

    @property
    def started_at(self) -> float | None:
        """When its first attempt began. None until it is done, and if it never began."""
        return self._outcome().started_at

    @property
    def ended_at(self) -> float | None:
        return self._outcome().ended_at

    def __repr__(self) -> str:
        outcome = self.pending.value
        return f"<{type(self).__name__} of {self.path}: {outcome[0] if outcome else 'not done'}>"

    def _outcome(self) -> Outcome:
        return Outcome(*self.pending.value) if self.done() and self.pending.value else Outcome("")

    async def _exception(
        self, waiter: Waiter, timeout: float | None
    ) -> TurnFailed | TurnInterrupted | None:
        deadline, session = deadline_after(timeout), self._session
        is_own = self.path == session.path != ROOT and current_thread() is main_thread()
        if is_own and deadline is None and not self.done():
            raise InvalidRequest(
                "a turn cannot wait for a task of its own agent, which comes after it"
            )
        if not await await_lending(waiter, self.pending, deadline, "a task", (self.id,)):
            raise TimeoutError(f"the task of {self.path} is not done after {timeout:g} s")
        status, _, cause, traceback = self.pending.result()[:4]
        session.mark_result_read(self.id, self.pending.value)
        if status == Status.COMPLETED:
            return None
        if status == Status.INTERRUPTED:
            return TurnInterrupted(f"{self.path}: {cause}", path=self.path, cause=cause)
        message = f"{self.path} failed: {Outcome(status, None, cause, traceback).error}"
        return TurnFailed(message.rstrip(), path=self.path, cause=cause, traceback=traceback or "")

    async def _result(self, waiter: Waiter, timeout: float | None) -> Any:
        if error := await self._exception(waiter, timeout):
            raise error
        if self._value is _UNREAD:
            content = self.pending.value[1]
            self._value = None if content is None else decode(content)
        return self._value

    async def _cancel(self, waiter: Waiter) -> bool:
        if self.pending.done:
            return False
        return bool(await answer(waiter, self._session.channel.request("cancel", self.id)))

    def __await__(self) -> Generator[Any, None, Any]:
        return self._result(self._session.loop_waiter, None).__await__()


class Task(BaseTask):
    """A task that an `Agent` has asked for."""

    __slots__ = ()

    def result(self, timeout: float | None = None) -> Any:
        """What the handler returned.

        Raises `TurnFailed`, `TurnInterrupted`, or `TimeoutError`, which stops nothing.
        """
        return complete(self._result(self._session.waiter, timeout))

    def exception(self, timeout: float | None = None) -> TurnFailed | TurnInterrupted | None:
        """The error that `result` would raise, or None."""
        return complete(self._exception(self._session.waiter, timeout))

    def cancel(self) -> bool:
        """Stop this task only. False if it is done, or if its turn also serves other tasks."""
        return complete(self._cancel(self._session.waiter))


class AsyncTask(BaseTask):
    """A task that an `AsyncAgent` has asked for. Awaiting it gives its result."""

    __slots__ = ()

    async def result(self, timeout: float | None = None) -> Any:
        """As `Task.result`. Cancelling the wait does not stop the task."""
        return await self._result(self._session.loop_waiter, timeout)

    async def exception(self, timeout: float | None = None) -> TurnFailed | TurnInterrupted | None:
        return await self._exception(self._session.loop_waiter, timeout)

    async def cancel(self) -> bool:
        return await self._cancel(self._session.loop_waiter)
