"""The `Agent` that the root and every handler get, and its awaitable twin."""

import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterable, Iterator
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, TypeVar

from actors.agent.limit_verbs import LimitVerbs, Semaphore
from actors.agent.mapping import map_items
from actors.agent.session import Session
from actors.agent.tasks import Task
from actors.agent.verbs import AnyTask
from actors.agent.waiting import complete, deadline_after
from actors.values.errors import InvalidRequest
from actors.values.files import WATCHED
from actors.values.mail import Activity, Mail
from actors.values.options import Limits
from actors.values.status import Event

if TYPE_CHECKING:
    from actors.agent.async_agent import AsyncAgent

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Identity:
    """What an agent is and holds. Nothing here waits."""

    _session: Session

    @property
    def path(self) -> str:
        return self._session.path

    @property
    def task(self) -> Mail | None:
        """The mail that began this turn. None for the root."""
        return self._session.task

    @property
    def attempt(self) -> int:
        """How many attempts at this task came before."""
        return self._session.attempt

    @property
    def turn_id(self) -> int:
        """Unique within the run directory. The root has one turn for each start."""
        return self._session.turn_id

    @property
    def run_dir(self) -> str:
        return self._session.run.files.run

    @property
    def limits(self) -> Limits:
        return self._session.run.limits

    @property
    def state(self) -> dict[Any, Any]:
        """Outlives the process. It is saved at each turn's end and on `checkpoint()`."""
        return self._session.checkpoints.state

    @state.setter
    def state(self, state: dict[Any, Any]) -> None:
        if not isinstance(state, dict):
            raise InvalidRequest(f"state must be a dict, not {type(state).__name__}")
        self._session.checkpoints.state = state

    @property
    def history(self) -> list[Any]:
        """Saved with `state`. The runtime notes where each turn began, for `fork_turns`."""
        return self._session.checkpoints.history.items

    @history.setter
    def history(self, items: list[Any]) -> None:
        self._session.checkpoints.replace_history(items)

    def semaphore(self, name: str, limit: int) -> Semaphore:
        """A semaphore that the whole tree shares by name. Waiting for it lends the slot."""
        return Semaphore(self._session, name, limit)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Agent belongs to its own process: use the handler's `agent` argument")


def _blocking(
    verb: Callable[Concatenate[LimitVerbs[Task], _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["Agent", _P], _T]:
    @wraps(verb)
    def method(self: "Agent", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return complete(verb(self._verbs, *args, **kwargs))

    return method


def _iterate(items: AsyncIterator[_T]) -> Iterator[_T]:
    steps: Any = items
    try:
        while True:
            yield complete(steps.__anext__())
    except StopAsyncIteration:
        return
    finally:
        if not sys.is_finalizing():
            complete(steps.aclose())


class Agent(Identity):
    """One agent of a tree, as its own code sees it. It is safe to call from several threads."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._verbs = LimitVerbs(session, session.waiter, Task)
        self._sender, self._inbox = session.sender, session.inbox

    spawn_agent = _blocking(LimitVerbs[Task].spawn_agent)
    preload = _blocking(LimitVerbs[Task].preload)
    followup_task = _blocking(LimitVerbs[Task].followup_task)
    steer = _blocking(LimitVerbs[Task].steer)
    send_many = _blocking(LimitVerbs[Task].send_many)
    last_task = _blocking(LimitVerbs[Task].last_task)
    resume_descendants = _blocking(LimitVerbs[Task].resume_descendants)
    interrupt_agent = _blocking(LimitVerbs[Task].interrupt_agent)
    keep_loaded = _blocking(LimitVerbs[Task].keep_loaded)
    list_agents = _blocking(LimitVerbs[Task].list_agents)
    close_agent = _blocking(LimitVerbs[Task].close_agent)
    shutdown_agent_tree = _blocking(LimitVerbs[Task].shutdown_agent_tree)
    join = _blocking(LimitVerbs[Task].join)
    capacity = _blocking(LimitVerbs[Task].capacity)
    probe = _blocking(LimitVerbs[Task].probe)
    stack = _blocking(LimitVerbs[Task].stack)
    set_budgets = _blocking(LimitVerbs[Task].set_budgets)
    reserve = _blocking(LimitVerbs[Task].reserve)
    charge = _blocking(LimitVerbs[Task].charge)
    usage = _blocking(LimitVerbs[Task].usage)
    throttle = _blocking(LimitVerbs[Task].throttle)
    back_off = _blocking(LimitVerbs[Task].back_off)

    def send_message(
        self, target: str, content: object = None, *, encrypted_content: bytes | None = None
    ) -> None:
        """Queue mail. It starts no turn and takes no slot, and it is durable once this returns."""
        if encrypted_content is not None or not self._sender.try_send(target, content):
            complete(self._sender.send(self._session.waiter, target, content, encrypted_content))

    def wait_agent(self, timeout: float | None = None) -> Activity:
        """Wait for any mail, a steer, or so many seconds. It reads nothing, and is not a join."""
        if activity := self._inbox.poll(timeout != 0):
            return activity
        deadline, session = deadline_after(timeout), self._session
        seconds = session.nap_seconds if timeout is None else timeout
        if (seconds is None or seconds > 0) and not session.run.board[WATCHED]:
            activity = self._inbox.nap(session.loan, seconds)
        return activity or complete(self._verbs._wait(deadline))

    def drain(self, tasks: bool = False) -> list[Mail]:
        """Take the steers, then the mail in order. With `tasks`, take over queued tasks too."""
        return self._inbox.drain(tasks)

    def checkpoint(self) -> None:
        """Save state, history and the read position together. A crash goes back to here."""
        self._session.checkpoints.save()
        self._session.interrupts.check()

    def resource(self, key: Hashable, factory: Callable[[], Any]) -> Any:
        """A live thing, built once per process. A context manager is open until the unload."""
        return self._session.resource(key, factory)

    def as_completed(
        self, tasks: Iterable[AnyTask], timeout: float | None = None
    ) -> Iterator[AnyTask]:
        """Yield each task when it is done. Raises `TimeoutError`, which stops nothing."""
        return _iterate(self._verbs._as_completed(tasks, timeout))

    def map(
        self,
        function: Callable[[Any], Any],
        items: Iterable[Any],
        *,
        workers: int | None = None,
        ordered: bool = True,
        return_exceptions: bool = False,
        indexed: bool = False,
        **options: Any,
    ) -> Iterator[Any]:
        """Yield `function(item)` for each item, computed by a pool of reused agents.

        With `indexed`, yield `(index, result)`. `options` are those of `spawn_agent` for each
        worker: deadline, retries, cwd, env, max_memory, priority, budgets and lend.
        """
        options |= {"workers": workers, "ordered": ordered, "return_exceptions": return_exceptions}
        return _iterate(map_items(self._verbs, function, items, indexed=indexed, **options))

    def events(self, *, past: bool = False, timeout: float | None = None) -> Iterator[Event]:
        """Yield the tree's events from now on, until the run ends or none comes for `timeout`."""
        from actors.agent.events import follow

        return _iterate(follow(self._session, self._session.waiter, past=past, timeout=timeout))

    @cached_property
    def awaitable(self) -> "AsyncAgent":
        """The same agent, with verbs to await."""
        from actors.agent.async_agent import AsyncAgent

        return AsyncAgent(self)
