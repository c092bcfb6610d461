"""The six tools, carried out for one agent. It needs no model library."""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import actors
from actors import Activity, Status
from actors.models.mail_text import as_text, render_mail
from actors.models.tool_specs import ToolSpec, Waits, check_fields, parse_object, tool_specs

__all__ = [
    "AGENTS_MAX",
    "DEPTH_MAX",
    "TURN_ABORTED",
    "ChildRequest",
    "ToolSpec",
    "Toolset",
    "Waits",
    "as_text",
    "render_mail",
    "tool_specs",
    "unknown_role",
]

Handler = Callable[[Any, Any], Any]

AGENTS_MAX = 100
DEPTH_MAX = 8
TURN_ABORTED = (
    "<turn_aborted>\nThe turn above was stopped before its end. "
    "A tool call that was under way may have done part of its work.\n</turn_aborted>"
)

_FORK_TURNS = re.compile(r"(all|none|0*[1-9][0-9]*)?", re.IGNORECASE | re.ASCII)
_WAIT_MESSAGES = {
    Activity.MAILBOX: "Wait completed.",
    Activity.STEER: "Wait interrupted by new input.",
    Activity.TIMEOUT: "Wait timed out.",
}
# The protocol has no queue, and its agents need no process before they run.
_BUSY = {Status.QUEUED: "pending_init", Status.PENDING_INIT: "running", Status.RUNNING: "running"}
_HELD_WAIT_SECONDS_MIN = 0.1
_GATHERING_SECONDS_PER_TASK = 0.002
_GATHERING_SECONDS_MAX = 0.25
_SPAWNS = "spawned_agents"
_FORK_DIGITS_MAX = 19


@dataclass(frozen=True, slots=True)
class ChildRequest:
    """What a `spawn_agent` call asks of its child. None means as the caller has it."""

    agent_type: str | None = None
    model: str | None = None
    reasoning_effort: str | None = None
    service_tier: str | None = None
    fork_turns: int | None = None
    """With `child_cuts_fork`: how many of the inherited turns to keep, if not all."""


def unknown_role(agent_type: str | None) -> actors.InvalidRequest:
    return actors.InvalidRequest(f"unknown agent_type '{agent_type}'")


def _limit_reached(limit: str, value: int) -> actors.CapacityError:
    message = f"agent thread limit reached: {limit}={value}; a retry will not help"
    return actors.CapacityError(message, limit=limit, value=value)


def _is_busy(info: actors.AgentInfo) -> bool:
    """A task left from an earlier run reads as queued too, but waits for nothing."""
    return info.status in _BUSY and (info.status != Status.QUEUED or info.waiting_for is not None)


class Toolset:
    """Offer `specs` to a model, and give each of its calls to `call`."""

    def __init__(
        self,
        agent: "actors.AsyncAgent",
        choose_handler: Callable[[ChildRequest], Handler],
        *,
        roles: Mapping[str, str] | None = None,
        waits: Waits | None = None,
        spawn_options: Mapping[str, Any] | None = None,
        max_agents: int | None = AGENTS_MAX,
        max_depth: int | None = DEPTH_MAX,
        child_cuts_fork: bool = False,
    ) -> None:
        """Bind the tools to the agent on whose behalf they act.

        Args:
            choose_handler: Gives a new child's handler. The model reads an `InvalidRequest`.
            roles: What each `agent_type` is for, in a line that the model is shown.
            spawn_options: Further arguments for every `Agent.spawn_agent`.
            max_agents: Agents that models may have spawned below this one, closed ones aside.
                They count as the budget `spawned_agents`. None leaves it to the tree's own limit.
            max_depth: Levels below the root. None leaves it to the tree's own limit.
            child_cuts_fork: Fork the whole history for a number of turns, and pass the number on.
        """
        self._agent, self._choose_handler = agent, choose_handler
        self._waits, self._spawn_options = waits or Waits(), dict(spawn_options or {})
        self._max_agents, self._max_depth = max_agents, max_depth
        self._child_cuts_fork, self._has_set_limit = child_cuts_fork, False
        self._has_resumed_descendants = False
        self._open_tasks: list[actors.AsyncTask] = []
        self.specs = tool_specs(roles, self._waits)

    async def call(self, name: str, arguments: str | Mapping[str, Any]) -> str:
        """The tool's output. A bad or refused call gives a text too, and raises nothing."""
        spec = next((spec for spec in self.specs if spec.name == name), None)
        if spec is None:
            return as_text(f"unsupported call: {name}")
        try:
            fields = check_fields(spec, parse_object(arguments))
            return as_text(await getattr(self, f"_{name}")(**fields))
        except actors.RunEnded:
            return "collab manager unavailable"
        except actors.ActorError as error:
            is_mistake = isinstance(error, actors.InvalidRequest | actors.UnknownAgent)
            if is_mistake and not isinstance(error, actors.InvalidHandler):
                return str(error)
            return f"collab {'spawn' if name == 'spawn_agent' else 'tool'} failed: {error}"

    async def resume_descendants(self) -> None:
        """Let the agents that an earlier run cut off go on, since the model counts on them."""
        if not self._has_resumed_descendants:
            await self._agent.resume_descendants()
            self._has_resumed_descendants = True

    async def _spawn_agent(
        self,
        task_name: str,
        message: str,
        fork_turns: str = "",
        fork_context: bool | None = None,
        **overrides: str,
    ) -> dict[str, str]:
        # The runtime checks some of this too, but SPAWN-2 puts it before the overrides.
        if fork_context is not None:
            raise actors.InvalidRequest(
                "fork_context is not supported in MultiAgentV2; use fork_turns instead"
            )
        fork_turns = fork_turns.strip()
        if not _FORK_TURNS.fullmatch(fork_turns) or len(fork_turns) > _FORK_DIGITS_MAX:
            raise actors.InvalidRequest(
                "fork_turns must be `none`, `all`, or a positive integer string"
            )
        if not message.strip():
            raise actors.InvalidContent("Empty message can't be sent to an agent")
        wishes: dict[str, Any] = {name: text.strip() or None for name, text in overrides.items()}
        if self._child_cuts_fork and fork_turns.isdigit():
            wishes["fork_turns"], fork_turns = int(fork_turns), "all"
        options = {"fork_turns": fork_turns, **self._spawn_options}
        handler = self._choose_handler(ChildRequest(**wishes))
        await self._count_spawn()
        try:
            task = await self._agent.spawn_agent(task_name, handler, message, **options)
        except actors.ActorError:
            if self._max_agents is not None:
                await self._agent.charge({_SPAWNS: -1})
            raise
        self._open_tasks.append(task)
        return {"task_name": task.path}

    async def _count_spawn(self) -> None:
        agent = self._agent
        if self._max_depth is not None and agent.path.count("/") > self._max_depth:
            raise _limit_reached("max_depth", self._max_depth)
        if self._max_agents is not None:
            if not self._has_set_limit:
                await self._set_limit(self._max_agents)
            try:
                await agent.reserve({_SPAWNS: 1})
            except actors.BudgetExceeded:
                self._has_set_limit = False
                raise _limit_reached("max_agents", self._max_agents) from None

    async def _set_limit(self, max_agents: int) -> None:
        """Every spawner limits its own subtree, so the topmost one's limit holds for all."""
        agent, limit = self._agent, float(max_agents)
        usage = await agent.usage()
        if spawned := usage.subtree.get(_SPAWNS, 0):
            below = (await agent.list_agents(agent.path, include_unloaded=True))[1:]
            # Closed agents no longer count. Only in a quiet subtree is no spawn under way.
            if any(map(_is_busy, below)):
                limit = usage.limits.get(_SPAWNS, limit)
            else:
                limit += max(0, spawned - len(below))
        await agent.set_budgets({_SPAWNS: limit})
        self._has_set_limit = True

    async def _send_message(self, target: str, message: str) -> None:
        await self._agent.send_message(target, message)
        # The supervisor never sees a message, but it counts as a use (RES-4).
        with suppress(actors.UnknownAgent):
            await self._agent.keep_loaded(target)

    async def _followup_task(self, target: str, message: str) -> None:
        await self.resume_descendants()
        self._open_tasks.append(await self._agent.followup_task(target, message))

    async def _wait_agent(self, timeout_ms: int | None = None) -> dict[str, object]:
        agent, waits = self._agent, self._waits
        asked_ms = waits.default_ms if timeout_ms is None else timeout_ms
        if asked_ms > waits.max_ms:
            raise actors.InvalidRequest(f"timeout_ms must be at most {waits.max_ms}")
        await self.resume_descendants()
        seconds = max(asked_ms, waits.min_ms) / 1000
        activity = await agent.wait_agent(seconds)
        while waits.hold and activity is Activity.TIMEOUT:
            # An interrupted child sends nothing, so only looking shows that it has stopped.
            below = (await agent.list_agents(agent.path, include_unloaded=True))[1:]
            if not any(map(_is_busy, below)):
                activity = await agent.wait_agent(0)
                break
            activity = await agent.wait_agent(max(seconds, _HELD_WAIT_SECONDS_MIN))
        if activity is Activity.MAILBOX:
            await self._gather()
        message = _WAIT_MESSAGES[activity]
        if asked_ms < waits.min_ms:
            message += (
                f"\n\nRequested timeout of {asked_ms}ms was clamped "
                f"to the minimum of {waits.min_ms}ms."
            )
        return {"message": message, "timed_out": activity is Activity.TIMEOUT}

    async def _gather(self) -> None:
        """In a wide fan-out more Results are about to come, and one step can read them all."""
        self._open_tasks = [task for task in self._open_tasks if not task.done()]
        if len(self._open_tasks) > 1:
            seconds = len(self._open_tasks) * _GATHERING_SECONDS_PER_TASK
            await asyncio.sleep(min(seconds, _GATHERING_SECONDS_MAX))

    async def _interrupt_agent(self, target: str) -> dict[str, object]:
        # Otherwise a later wait would resume the very task that this call is to stop.
        await self.resume_descendants()
        before = await self._agent.interrupt_agent(target)
        if before in _BUSY:
            return {"previous_status": _BUSY[before]}
        path = target if target.startswith("/") else f"{self._agent.path}/{target}"
        # Of all valid targets, only an id has a dash.
        for info in await self._agent.list_agents(None if "-" in target else target):
            if info.id == target.lower() or info.path == path:
                return {"previous_status": await self._describe(info.path, before)}
        return {"previous_status": Status.NOT_FOUND}

    async def _list_agents(self, path_prefix: str | None = None) -> dict[str, object]:
        rows = [
            {"agent_name": info.path, "agent_status": await self._describe(info.path, info.status)}
            for info in await self._agent.list_agents(path_prefix, include_unloaded=True)
            if info.pid is not None or _is_busy(info)
        ]
        return {"agents": rows}

    async def _describe(self, path: str, status: Status) -> object:
        """A status in the form of STAT-1."""
        if status not in (Status.COMPLETED, Status.ERRORED):
            return _BUSY.get(status, status)
        try:
            task = await self._agent.last_task(path)
            return {"completed": as_text(await task.result(0)) or None}
        except actors.TurnFailed as error:
            return {"errored": error.cause}
        except actors.TurnInterrupted:
            return Status.INTERRUPTED
        except actors.UnknownAgent:
            return Status.NOT_FOUND
        except TimeoutError:
            return Status.RUNNING
