"""The protocol's verbs, each written once for both kinds of waiter."""

import logging
import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import partial
from time import monotonic
from typing import Any, Generic, TypeVar

from actors.agent.channel import Pending
from actors.agent.history import ForkTurns, parse_fork_turns
from actors.agent.sending import check_content, encode_content
from actors.agent.session import Session
from actors.agent.shipping import describe_launch
from actors.agent.tasks import BaseTask
from actors.agent.waiting import Waiter, await_lending, deadline_after
from actors.values import paths
from actors.values.errors import (
    AgentClosed,
    Interrupted,
    InvalidRequest,
    MailboxFull,
    TurnInterrupted,
)
from actors.values.files import LOG_LEVEL
from actors.values.mail import Activity, Kind
from actors.values.options import (
    OnFull,
    Settings,
    check_amounts,
    check_choice,
    check_node_choice,
    check_priority,
)
from actors.values.status import AgentInfo, Capacity, Probe, Status
from actors.values.task_summary import summarize_task

TaskT = TypeVar("TaskT", bound=BaseTask)
AnyTask = TypeVar("AnyTask", bound=BaseTask)
Handler = Callable[[Any, Any], Any]

_FULL_RETRY_SECONDS = 0.01


class Verbs(Generic[TaskT]):
    def __init__(self, session: Session, waiter: Waiter, task_type: type[TaskT]) -> None:
        self._session, self._waiter, self._task_type = session, waiter, task_type
        self._last_task_outcomes: dict[int, Pending] = {}
        """By task id, for the open tasks that `last_task` has returned."""

    async def spawn_agent(
        self,
        name: str,
        handler: Handler,
        task: object,
        *,
        fork_turns: ForkTurns = "all",
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str | None] | None = None,
        deadline: float | None = None,
        retries: int = 0,
        exist_ok: bool = False,
        report: bool = True,
        pin: bool = False,
        lend: bool | None = None,
        priority: int = 0,
        on_full: OnFull | None = None,
        max_memory: int | None = None,
        budgets: Mapping[str, float] | None = None,
        wake_on_result: bool = False,
        node: str | Mapping[str, str] | None = None,
        encrypted_content: bytes | None = None,
    ) -> TaskT:
        """Make a child that runs `handler(agent, task)` once for each task, and give it its first.

        Args:
            fork_turns: How much of this agent's history it starts with: "all", "none", or a
                number of turns.
            cwd: Its directory. By default this agent's.
            env: Changes to this agent's environment. None unsets a variable.
            deadline: Seconds for each attempt, without time in the queue.
            retries: How often to run a task again after an exception, a crash or a deadline.
            exist_ok: If the child exists, give it this handler and these options and return its
                first task, which runs again only if the run's end cut it off. A `task` that
                differs from that one is refused.
            report: False resolves the task and mails no Result.
            pin: Never unload it.
            lend: Whether it lends its slot while it waits. By default, if the tree queues.
            priority: Among queued turns of one depth, the higher goes first.
            on_full: "queue" or "reject", for this call.
            max_memory: Bytes that it and its subprocesses may use before its turn fails.
            budgets: Limits by name for it and its descendants together.
            wake_on_result: Let its children's Results start a turn when it is idle.
            node: On a cluster: a resource or labels that its node must have, or "driver".
        """
        session = self._session
        turns = parse_fork_turns(fork_turns)
        order = self._order("task", task, encrypted_content, report, priority, on_full)
        path = paths.child(session.path, name)
        lend = session.run.limits.on_full == "queue" if lend is None else lend
        settings = Settings(
            deadline, retries, bool(pin), bool(lend), bool(wake_on_result), max_memory
        )
        settings.check()
        spec = describe_launch(handler, cwd, env, session.run.base_environment)
        spec |= {"settings": list(settings), "exist_ok": bool(exist_ok)}
        spec["task_summary"] = list(summarize_task(task, order[1][0], encrypted_content))
        spec["node"] = check_node_choice(node)
        spec["budgets"] = check_amounts("budgets", budgets or {})
        spec["history"] = session.checkpoints.fork_history(turns) if session.turn_id else None
        if session.path == paths.ROOT and session.turn_id:
            session.run.board[LOG_LEVEL] = min(logging.root.level, 255)
        spawn = partial(self._ask_for_task, lambda watch: ("spawn", path, [watch, *order], spec))
        try:
            return await spawn()
        except AgentClosed:
            # An earlier attempt had given this name another task, and that child is now closed.
            session.inbox.discard_mail_from(path)
        return await spawn()

    async def preload(self, handler: Handler) -> None:
        """Begin to import the handler's modules, so that its first spawn need not wait for them."""
        spec = describe_launch(handler, None, None, self._session.run.base_environment)
        self._session.channel.post("preload", spec)

    async def followup_task(
        self,
        target: str,
        task: object,
        *,
        report: bool = True,
        priority: int = 0,
        on_full: OnFull | None = None,
        encrypted_content: bytes | None = None,
    ) -> TaskT:
        """Send mail that asks for a turn. The options are those of `spawn_agent`."""
        order = self._order("task", task, encrypted_content, report, priority, on_full)
        return await self._submit(target, order)

    async def steer(self, target: str, content: object, *, on_full: OnFull | None = None) -> TaskT:
        """Put user input into the running turn. If no turn reads it, it gets one of its own."""
        return await self._submit(target, self._order("steer", content, None, True, 0, on_full))

    async def send_many(self, target: str, contents: Iterable[object]) -> None:
        """Queue each of the contents as one message. A bad one means that none is sent."""
        await self._session.sender.send_many(self._waiter, target, contents)

    async def last_task(self, target: str) -> TaskT:
        """The newest task that the agent was given, in this run or an earlier one."""
        path = self._resolve(target)
        task = await self._ask_for_task(lambda watch: ("last_task", path, watch))
        # Repeated calls share one subscription to the outcome.
        outcomes, task_id, outcome = self._last_task_outcomes, task.id, task.pending
        task.pending = outcomes.setdefault(task_id, outcome)
        if task.pending is outcome:
            outcome.then(lambda: outcomes.pop(task_id, None))
        else:
            self._session.channel.forget(outcome.request_number)
            self._session.channel.post("unwatch_task", task_id, outcome.request_number)
        return task

    async def resume_descendants(self) -> None:
        """Run again the descendants' tasks that an earlier run cut off before their Results."""
        await self._call("resume_descendants")

    async def interrupt_agent(self, target: str, *, subtree: bool = False) -> Status:
        """Stop the agent's current turn, and return its status before that.

        With `subtree`, stop the turns of its descendants too, and drop all their queued tasks.
        """
        return Status(await self._call("interrupt", self._resolve(target), bool(subtree)))

    async def keep_loaded(self, target: str) -> None:
        """Count the agent as just used, so that other idle agents are unloaded before it."""
        await self._call("keep_loaded", self._resolve(target))

    async def list_agents(
        self, prefix: str | None = None, *, include_unloaded: bool = False
    ) -> list[AgentInfo]:
        """The loaded agents at or below `prefix`, in order of path."""
        top = None if prefix is None else paths.resolve(self._session.path, prefix)
        rows = await self._call("list_agents", top, bool(include_unloaded))
        return [AgentInfo(path, Status(status), *rest) for path, status, *rest in sorted(rows)]

    async def close_agent(self, target: str) -> None:
        """End the agent and its descendants for good. Returns once their processes are gone."""
        await self._call("close", self._resolve(target), True)

    async def shutdown_agent_tree(self, target: str) -> None:
        """Like `close_agent`, but a resumed run has them again. For `/root`, all but the root."""
        await self._call("close", self._resolve(target), False)

    async def join(self, timeout: float | None = None) -> None:
        """Wait until no descendant has a task left. Raises `TimeoutError`, which stops nothing."""
        deadline = deadline_after(timeout)
        channel = self._session.channel
        joined = channel.request("join")
        try:
            await self._call("ping")
            if not await await_lending(self._waiter, joined, deadline, "its descendants", ()):
                raise TimeoutError(f"tasks below {self._session.path} are left after {timeout:g} s")
        finally:
            if not joined.done:
                channel.cancel_request(joined)
        joined.result()

    async def capacity(self) -> Capacity:
        """The gate's counts and their peaks, and why the head of its queue waits."""
        return Capacity(*await self._call("capacity"))

    async def probe(self, target: str) -> Probe:
        """How much an agent has not read, and what it is blocked on. It does not disturb it."""
        return Probe(*await self._call("probe", self._resolve(target)))

    async def stack(self, target: str) -> str:
        """Where each thread and asyncio task of a loaded agent is right now."""
        from actors.agent.stacks import describe_dump

        text, is_native = await self._call("stack", self._resolve(target))
        return describe_dump(text) if is_native else str(text)

    async def _as_completed(
        self, tasks: Iterable[AnyTask], timeout: float | None
    ) -> AsyncIterator[AnyTask]:
        deadline, unique = deadline_after(timeout), list(dict.fromkeys(tasks))
        finished: deque[AnyTask] = deque()
        progress = Pending()
        for task in unique:
            if not isinstance(task, BaseTask) or task._session is not self._session:
                raise InvalidRequest(f"as_completed takes this agent's own tasks, not {task!r}")
        open_ids = {task.id for task in unique}

        def on_done(task: AnyTask) -> None:
            finished.append(task)
            open_ids.discard(task.id)
            progress.settle()

        callbacks = [(task.pending, partial(on_done, task)) for task in unique]
        try:
            for outcome, callback in callbacks:
                outcome.then(callback)
            for left in range(len(unique), 0, -1):
                while not finished:
                    progress = Pending()
                    if not (
                        finished
                        or await await_lending(self._waiter, progress, deadline, "a task", open_ids)
                    ):
                        raise TimeoutError(f"{left} of {len(unique)} tasks are not done")
                yield finished.popleft()
        finally:
            for outcome, callback in callbacks:
                if not outcome.done:
                    outcome.remove_callback(callback)

    async def _wait(self, deadline: float | None) -> Activity:
        session = self._session
        session.note("wait_began")
        activity = await session.inbox.wait(self._waiter, deadline)
        session.note("wait_ended", activity=activity.value)
        return activity

    def _resolve(self, target: str) -> str:
        return paths.resolve_target(self._session.path, target)

    async def _call(self, name: str, *arguments: object) -> Any:
        waiter = self._waiter
        pending = self._session.channel.request(name, *arguments, send_later=waiter.send_later)
        try:
            await waiter.until(pending)
        except BaseException:
            self._session.channel.cancel_request(pending)
            raise
        return pending.result()

    def _order(
        self,
        kind: Kind,
        content: object,
        encrypted_content: bytes | None,
        report: bool,
        priority: int,
        on_full: OnFull | None,
    ) -> list[Any]:
        check_content(content, encrypted_content)
        if priority != 0:
            check_priority(priority)
        if on_full is not None:
            check_choice("on_full", on_full, "queue", "reject")
        mail = [encode_content(content), encrypted_content, self._session.turn_id or None]
        return [kind, mail, bool(report), priority, on_full]

    async def _submit(self, target: str, order: list[Any]) -> TaskT:
        path, began = self._resolve(target), monotonic()
        while True:
            try:
                task = await self._ask_for_task(lambda watch: ("submit", path, [watch, *order]))
                break
            except MailboxFull:
                if monotonic() - began >= self._session.run.limits.send_timeout:
                    await self._waiter.go_on()
                    raise
            await self._waiter.until(
                Pending(), monotonic() + _FULL_RETRY_SECONDS, "room in a mailbox"
            )
        await self._waiter.go_on()
        return task

    async def _ask_for_task(self, request: Callable[[int], tuple[Any, ...]]) -> TaskT:
        session = self._session
        watch, outcome = session.channel.expect()
        try:
            accepted = await self._call(*request(watch))
        except BaseException as error:
            session.channel.forget(watch)
            if isinstance(error, TurnInterrupted):
                # This turn is being stopped, and that is about to land.
                await self._waiter.until(Pending(), monotonic() + _FULL_RETRY_SECONDS)
                raise Interrupted from None
            raise
        return self._task_type(session, outcome, *accepted)
