"""What the adapters share: the settings, and a turn as every framework takes it.

An item of `agent.history` has a message in its framework's own form under "native". One that is
plain text also has "role" and "content", as a model agent's has, and those are what a fork keeps.
So agents of any kind can be each other's children.
"""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Generic, TypeVar

import actors
from actors.models import Role, Waits, open_task, transcript
from actors.models.toolset import (
    AGENTS_MAX,
    DEPTH_MAX,
    TURN_ABORTED,
    ChildRequest,
    Handler,
    Toolset,
    as_text,
    unknown_role,
)
from actors.models.transcript import Item

Message = TypeVar("Message")

_OPEN_TASK = "framework_open_task"
"""The key in `agent.state` of the task whose turn has not ended, or None between turns."""
_ENVELOPE = "Message Type: "


@dataclass(eq=False)
class FrameworkAgent(ABC, Generic[Message]):
    """A handler. The agents that it spawns without an `agent_type` are like itself."""

    build: Callable[..., Any]
    """Makes the framework's agent, once in each process. It may be async."""
    _: KW_ONLY
    roles: Mapping[str, Role] = field(default_factory=dict)
    """What its model may give as `agent_type`. Each needs a `handler`."""
    coordinates: bool = True
    """False takes the six tools away."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments for the framework's call that runs a turn."""
    waits: Waits = field(default_factory=Waits)
    max_steps: int = 300
    max_agents: int | None = AGENTS_MAX
    max_depth: int | None = DEPTH_MAX

    def __post_init__(self) -> None:
        if not callable(self.build):
            raise actors.InvalidRequest(
                f"{type(self).__name__} takes a function that builds the agent in its own process, "
                f"not the {type(self.build).__name__} itself"
            )
        for name, role in self.roles.items():
            if not (isinstance(role, Role) and role.handler):
                raise actors.InvalidRequest(f"the role {name!r} must be a `Role` with a handler")

    async def __call__(self, agent: "actors.AsyncAgent", task: object) -> Any:
        turn = Turn(self, agent)
        is_rerun = open_task.is_rerun(agent, task)
        turn.open(task, is_rerun=is_rerun)
        try:
            if is_rerun and self.coordinates:
                await turn.toolset.resume_descendants()
            answer = await self.run(turn)
            open_task.clear_task(agent)
        except (asyncio.CancelledError, actors.BudgetExceeded):
            agent.history.append(transcript.user_item(TURN_ABORTED))
            raise
        finally:
            agent.state[_OPEN_TASK] = None
            if agent.task is None:
                # Nothing else marks the end of the root's turn.
                agent.blocking.checkpoint()
            else:
                # A turn that is to run again is rolled back, and so keeps the task.
                open_task.clear_task(agent)
        return answer.model_dump(mode="json") if hasattr(answer, "model_dump") else answer

    def child(self, request: ChildRequest) -> Handler:
        if request.model or request.reasoning_effort or request.service_tier:
            raise actors.InvalidRequest(
                "model, reasoning_effort and service_tier cannot be chosen here; leave them out"
            )
        if (role := self.roles.get(request.agent_type or "")) and role.handler:
            return role.handler
        if request.agent_type in (None, "default"):
            return self
        raise unknown_role(request.agent_type)

    @abstractmethod
    async def run(self, turn: "Turn[Message]") -> Any:
        """Go on from `turn.messages()` to an answer."""

    @abstractmethod
    def from_text(self, role: str, text: str) -> Message: ...

    @abstractmethod
    def to_text(self, message: Message) -> tuple[str, str] | None:
        """The role and text of a user's message or of an answer. None for any other."""

    @abstractmethod
    def store(self, message: Message) -> Any:
        """As plain data, which a later version of the framework can still read."""

    @abstractmethod
    def load(self, stored: Any) -> Message: ...


class Turn(Generic[Message]):
    def __init__(self, handler: FrameworkAgent[Message], agent: "actors.AsyncAgent") -> None:
        self._handler, self._agent = handler, agent
        self.toolset = Toolset(
            agent,
            handler.child,
            roles={name: role.description for name, role in handler.roles.items()},
            waits=handler.waits,
            max_agents=handler.max_agents,
            max_depth=handler.max_depth,
        )
        self.specs = self.toolset.specs if handler.coordinates else []
        self._one_call_at_a_time = asyncio.Lock()
        self._steps = 0

    def open(self, content: object, *, is_rerun: bool) -> None:
        agent, task = self._agent, self._agent.task
        if task and _OPEN_TASK not in agent.state:
            inherited = transcript.fork(agent.history, None)
            agent.history = [{key: item[key] for key in ("role", "content")} for item in inherited]
        mail = agent.blocking.drain(tasks=True)
        if is_rerun:
            open_task.remove_abort_note(agent)
        elif task is None:
            agent.history.append(transcript.user_item(as_text(content)))
        elif task.kind != "result":
            mail.append(replace(task, content=content))
        agent.state[_OPEN_TASK] = task and task.sequence
        open_task.record_task(agent, content)
        agent.history += map(transcript.mail_item, sorted(mail, key=lambda item: item.sequence))

    async def built(self, make: Callable[[], Any]) -> Any:
        """What `make` gave on this process's first turn."""

        async def once() -> list[Any]:
            # In a list, since each framework enters its agents by itself for a run.
            return [await made if inspect.iscoroutine(made := make()) else made]

        return (await self._agent.resource(self._handler, once))[0]

    def messages(self) -> list[Message]:
        """The conversation so far. A turn that was cut short may have left calls unanswered."""
        return [self._message(item) for item in self._agent.history]

    async def before_request(self, messages: Iterable[Message]) -> list[Message]:
        """Note the conversation, and return the mail that the model is to read after it."""
        agent, limit = self._agent, self._handler.max_steps
        self._note(messages)
        if self._steps == limit:
            raise actors.TurnFailed(f"the turn has no answer after max_steps={limit} steps")
        self._steps += 1
        # With no await here, no interrupt can come between taking mail and noting it.
        mail = [transcript.mail_item(item) for item in agent.blocking.drain(tasks=True)]
        agent.history += mail
        await agent.checkpoint()
        await agent.reserve({"requests": 1, "tokens": 0})
        return [self._message(item) for item in mail]

    async def keep(
        self, messages: Iterable[Message], input_tokens: int = 0, output_tokens: int = 0
    ) -> None:
        """Save the conversation, and count the tokens of the response that it ends with."""
        self._note(messages)
        await self._agent.checkpoint()
        if tokens := input_tokens + output_tokens:
            await self._agent.charge(
                {"tokens": tokens, "input_tokens": input_tokens, "output_tokens": output_tokens}
            )

    async def call(self, name: str, arguments: str | Mapping[str, Any]) -> str:
        """The frameworks start a response's calls together, but a send must follow its spawn."""
        async with self._one_call_at_a_time:
            return await self.toolset.call(name, arguments)

    def _note(self, messages: Iterable[Message]) -> None:
        self._agent.history = [self._item(message) for message in messages]

    def _item(self, message: Message) -> Item:
        item: Item = {"native": self._handler.store(message)}
        if plain := self._handler.to_text(message):
            role, text = plain
            item |= {"role": role, "content": text}
            if role == "user" and text.startswith(_ENVELOPE):
                item["mail"] = True
        return item

    def _message(self, item: Item) -> Message:
        if "native" in item:
            return self._handler.load(item["native"])
        return self._handler.from_text(item["role"], item["content"])
