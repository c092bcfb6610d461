"""The handlers of a pool's agents.

A worker takes a batch of items in one turn, and starts none of them after `SLICE_SECONDS`. Before
it goes on to an item, it mails the outcome of the last to the pool's journal. So when a worker
crashes, or stays long at one item, the journal tells which items are done, which one is to blame,
and which never began. Nothing runs twice, and nothing waits behind a slow item.
"""

import pickle
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from actors.agent.exception_pickling import reduce_exception
from actors.agent.mapping_pickles import dumps_result, received_definitions
from actors.agent.sealing import seal
from actors.values.environment import redact_own_secrets
from actors.values.errors import Interrupted, TurnFailed

if TYPE_CHECKING:
    from actors.agent.agent import Agent
    from actors.agent.async_agent import AsyncAgent

SLICE_SECONDS = 0.01
ENTRY_BYTES = 128
"""What a journal entry takes beside its outcome and its author's path, at most."""
_NESTING_DEPTH_MAX = 5
"""Of containers that are searched for exceptions. They may be cyclic."""

Outcome = bytes | list[Any]
"""A pickled result, or `[pickled exception, cause, traceback]`."""


@dataclass
class Worker:
    function: Callable[[Any], Any]
    journal: str
    journal_bytes: int
    """What one batch may put into the journal."""
    retries: int
    owner_is_script: bool

    def __call__(self, agent: "Agent", batch: list[Any]) -> list[Any] | None:
        """The seconds that it took and the outcomes. None if it lacks earlier definitions."""
        number, known, definitions, items = batch
        if not _learn(known, definitions):
            return None
        began, room = time.monotonic(), self.journal_bytes
        overhead = ENTRY_BYTES + len(agent.path)
        outcomes: list[Outcome] = []
        outcome: Outcome
        if len(items) > 1:
            agent.send_message(self.journal, [number, None])
        for item in items:
            try:
                outcome = self._pack(self.function(pickle.loads(item)))
            except BaseException as error:
                outcome = self._pack_error(error, agent.attempt)
            outcomes.append(outcome)
            room -= overhead + size_of(outcome)
            if room < 0 or len(outcomes) == len(items):
                break
            agent.send_message(self.journal, [number, outcome])
            # Only after the write: whoever reads the journal later has seen all that may begin.
            if time.monotonic() - began > SLICE_SECONDS:
                break
        return [time.monotonic() - began, outcomes]

    def _pack(self, result: object) -> bytes:
        try:
            return dumps_result(result, owner_is_script=self.owner_is_script)
        except Exception as error:
            raise pickle.PicklingError(f"the result cannot be sent back: {error}") from None

    def _pack_error(self, error: BaseException, attempt: int) -> Outcome:
        if isinstance(error, Interrupted) or attempt < self.retries:
            raise error
        frames = error.__traceback__
        text = "".join(traceback.format_exception(type(error), error, frames and frames.tb_next))
        data = b""
        # A SystemExit would end the owner.
        if isinstance(error, Exception):
            with suppress(pickle.PicklingError):
                # An HTTP client's error holds its request, with the key.
                data = seal(self._pack(_PortableException(error, {})), is_owner=False)
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        return [data, redact_own_secrets(cause), redact_own_secrets(text)]


@dataclass
class AsyncWorker:
    """Awaits one item a turn, on the loop that the agent keeps."""

    worker: Worker

    async def __call__(self, agent: "AsyncAgent", batch: list[Any]) -> list[Any] | None:
        _, known, definitions, (item,) = batch
        outcome: Outcome
        if not _learn(known, definitions):
            return None
        try:
            outcome = self.worker._pack(await self.worker.function(pickle.loads(item)))
        except Exception as error:
            outcome = self.worker._pack_error(error, agent.attempt)
        return [SLICE_SECONDS, [outcome]]


class _PortableException:
    """Loads as `error`, with no call to its constructor or to that of an exception inside it."""

    def __init__(self, error: BaseException, wrappers: dict[int, "_PortableException"]) -> None:
        self._error, self._wrappers = error, wrappers
        # One wrapper for each exception, so that pickle's memo resolves reference cycles.
        wrappers[id(error)] = self

    def __reduce__(self) -> Any:
        return self._wrap_exceptions(reduce_exception(self._error), _NESTING_DEPTH_MAX)

    def _wrap_exceptions(self, value: Any, depth: int) -> Any:
        if isinstance(value, BaseException):
            return self._wrappers.get(id(value)) or _PortableException(value, self._wrappers)
        if depth and type(value) in (list, tuple):
            return type(value)(self._wrap_exceptions(item, depth - 1) for item in value)
        if depth and type(value) is dict:
            return {key: self._wrap_exceptions(item, depth - 1) for key, item in value.items()}
        return value


def _learn(known: int, definitions: list[bytes]) -> bool:
    if known > len(received_definitions):
        return False
    received_definitions[known:] = definitions
    return True


def size_of(outcome: Outcome) -> int:
    return len(outcome) if isinstance(outcome, bytes) else sum(map(len, outcome))


def unpack(outcome: Outcome, path: str) -> tuple[object, Exception | None]:
    """The result, or the exception with the worker's traceback as its cause."""
    if isinstance(outcome, bytes):
        try:
            return pickle.loads(outcome), None
        except Exception as error:
            return None, error
    data, cause, text = outcome
    failure = TurnFailed(
        f"{path} failed: {cause}\n\n{text.rstrip()}", path=path, cause=cause, traceback=text
    )
    try:
        raised: Exception = pickle.loads(data)
    except Exception:
        return None, failure
    raised.__cause__ = failure
    return None, raised


def keep_journal(agent: "Agent", request: list[Any]) -> dict[int, list[Outcome]]:
    """The outcomes of each wanted batch that has begun. One more of its items may be running."""
    wanted, unfinished, next_number = request

    def read() -> None:
        for mail in agent.drain():
            number, outcome = mail.content
            if outcome is None:
                agent.state[number] = []
            elif number in agent.state:
                agent.state[number].append(outcome)

    read()
    begun = [number for number in wanted if number in agent.state]
    if begun:
        time.sleep(SLICE_SECONDS * 1.1)
        read()
    agent.state = {
        number: outcomes
        for number, outcomes in agent.state.items()
        if number in unfinished or number >= next_number
    }
    return {number: agent.state[number] for number in begun}
