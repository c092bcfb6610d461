"""One turn of a model agent: steps, each a request and its tool calls, until an answer."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import actors
from actors.models import open_task, transcript
from actors.models.apis import Prompt, Response
from actors.models.endpoint import Endpoint
from actors.models.function_tools import call_tool, describe_tools, missing_extra
from actors.models.mail_text import as_text
from actors.models.toolset import TURN_ABORTED, Toolset
from actors.models.transcript import Item

try:
    from actors.models.spending import Spender, turn_failed
except ImportError:
    raise missing_extra() from None

if TYPE_CHECKING:
    from actors.models.agent import ModelAgent

_OPEN_TASK = "model_open_task"
"""The key in `agent.state` of the task whose turn has not ended, or None between turns."""

_LOOK_SECONDS = 0.5
_COORDINATING = """\
You are one of a tree of agents that work in parallel, each with its own conversation. Do small \
things yourself. Spawn agents for parts that are large and independent, tell each all that it \
needs, and wait for the answers that you depend on before you give your own."""
_MAIL = """\
Mail from agents comes as user messages that begin with `Message Type:`. NEW_TASK is work for \
you, MESSAGE is a note, and FINAL_ANSWER is a child's answer. A message of yours without a tool \
call ends your turn, and is your answer to {reader}."""
_SUMMARY_REQUEST = """\
Call no tool now. The conversation above is about to be replaced by your summary of it. Write \
down what was asked, what has been done and found, which agents exist and what they are doing, \
and what is left to do. Keep exact names, paths and figures."""
_SUMMARY = "Your own summary of the conversation so far:\n\n"


class Turn:
    def __init__(self, model: "ModelAgent", agent: "actors.AsyncAgent") -> None:
        # A copy, so that what a step offers is what it carries out, whatever a tool changes.
        self._model = model = copy(model)
        self._agent = agent
        self._tools = {tool.spec.name: tool for tool in describe_tools(model.tools)}
        try:
            self._endpoint = Endpoint(model.base_url, model.api_key_env, model.fallback_url)
            self._spender = Spender(model, agent, self._endpoint)
        except actors.InvalidRequest as error:
            raise turn_failed(str(error)) from None
        self._toolset = Toolset(
            agent,
            model.child,
            roles=model.purposes,
            waits=model.waits,
            max_agents=model.max_agents,
            max_depth=model.max_depth,
            child_cuts_fork=True,
        )
        self._opening: Item | None = None
        self._has_response = False

    async def take(self, task: object) -> str | None:
        agent = self._agent
        if agent.task is None and not as_text(task).strip():
            raise actors.InvalidContent("the prompt is empty")
        self._prepare_history()
        is_rerun = open_task.is_rerun(agent, task)
        try:
            self._open(task, is_rerun=is_rerun)
            if is_rerun and self._model.coordinates:
                await self._toolset.resume_descendants()
            answer = await self._take_steps()
            open_task.clear_task(agent)
            return answer
        except BaseException as error:
            is_interrupt = not isinstance(error, Exception)
            is_over_budget = isinstance(error, actors.BudgetExceeded)
            if agent.task is None and not (is_interrupt or is_rerun or self._has_response):
                # The user still has the prompt, and one that is too long must not block the next.
                agent.history = [item for item in agent.history if item is not self._opening]
                open_task.clear_task(agent)
            else:
                self._close(is_aborted=is_interrupt or is_over_budget)
            if is_over_budget:
                await self._tell_parent(error)
            raise
        finally:
            agent.state[_OPEN_TASK] = None
            if agent.task is None:
                # Nothing else marks the end of the root's turn.
                with suppress(actors.RunEnded):
                    agent.blocking.checkpoint()
            else:
                # A turn that is to run again is rolled back, and so keeps the task.
                open_task.clear_task(agent)
            await self._spender.client.close()

    def _prepare_history(self) -> None:
        agent, origin = self._agent, self._model.origin
        if _OPEN_TASK not in agent.state and agent.task is not None:
            agent.history = transcript.fork(agent.history, origin.fork_turns if origin else None)
        transcript.check_items(agent.history)

    def _open(self, content: object, *, is_rerun: bool) -> None:
        """Add what began the turn, in its place among the mail that is there (MAIL-5, MAIL-7)."""
        agent, task = self._agent, self._agent.task
        # A task is still open if its turn was rolled back to a checkpoint.
        if agent.state.get(_OPEN_TASK) is not None:
            self._close(is_aborted=not is_rerun)
        elif is_rerun:
            open_task.remove_abort_note(agent)
        agent.state[_OPEN_TASK] = task.sequence if task else 0
        open_task.record_task(agent, content)
        if task is None:
            self._opening = transcript.user_item(as_text(content))
        elif task.kind != "result":
            self._opening = transcript.mail_item(replace(task, content=content))
        earlier: list[Item] = []
        later: list[Item] = []
        # Not awaited, so that no interrupt comes before the task is in the history.
        for mail in agent.blocking.drain(tasks=True):
            came_first = task and task.kind == "task" and mail.sequence < task.sequence
            is_earlier = came_first and mail.kind != "steer"
            (earlier if is_earlier else later).append(transcript.mail_item(mail))
        opening = [self._opening] if self._opening and not is_rerun else []
        agent.history += [*earlier, *opening, *later]

    async def _take_steps(self) -> str | None:
        agent, model = self._agent, self._model
        for step in range(model.max_steps):
            if step:
                agent.history += map(transcript.mail_item, await agent.drain(tasks=True))
            await self._compact()
            await agent.checkpoint()
            response = await self._request(agent.history)
            agent.history += response.items
            self._has_response = True
            if calls := transcript.calls_in(response.items):
                # After a crash the model must know which calls may have had their effect.
                await agent.checkpoint()
                for call in calls:
                    output = self._endpoint.redact(await self._call(call))
                    agent.history.append(transcript.output_item(call, output))
            elif not await self._must_go_on(response):
                return response.text
        raise turn_failed(f"the turn has no answer after max_steps={model.max_steps} steps")

    async def _request(self, items: list[Item]) -> Response:
        model, path = self._model, self._agent.path
        specs = [tool.spec for tool in self._tools.values()]
        parts = [_MAIL.format(reader="your parent" if self._agent.task else "the user")]
        if model.coordinates:
            specs, parts = [*self._toolset.specs, *specs], [_COORDINATING, *parts]
        # The path comes last, so that all agents share a prefix for the endpoint's cache.
        parts += [model.instructions, f"Your path is {path}."]
        prompt = Prompt("\n\n".join(filter(None, parts)), items, specs)
        request = self._spender.request(prompt)
        response = await (request if self._agent.task else self._while_the_run_lasts(request))
        # llama.cpp's Responses API calls a response complete even when the limit has cut it.
        is_at_limit = model.max_output_tokens and response.output_tokens == model.max_output_tokens
        if response.stopped_by == "max_output_tokens" or is_at_limit:
            raise turn_failed(
                "the response was cut short by max_output_tokens or by the end of the context"
            )
        if response.stopped_by:
            raise turn_failed(f"the response was cut short: {response.stopped_by}")
        return response

    async def _while_the_run_lasts(self, request: Awaitable[Response]) -> Response:
        """Nothing interrupts the root, so it has to look whether its tree was stopped."""
        requesting = asyncio.ensure_future(request)
        try:
            while not requesting.done():
                await asyncio.wait([requesting], timeout=_LOOK_SECONDS)
                await self._agent.capacity()
            return requesting.result()
        finally:
            requesting.cancel()
            await asyncio.gather(requesting, return_exceptions=True)

    async def _call(self, call: Item) -> str:
        name, arguments = call["name"], call["arguments"]
        if name in self._tools:
            return await call_tool(self._agent, self._tools[name], arguments)
        if self._model.coordinates:
            return await self._toolset.call(name, arguments)
        return f"unsupported call: {name}"

    async def _must_go_on(self, response: Response) -> bool:
        """After an answer only a steer costs another step, and else any mail (PHASE-1 to 5)."""
        activity = await self._agent.wait_agent(0)
        if response.has_answer:
            return activity is actors.Activity.STEER
        return activity is not actors.Activity.TIMEOUT

    async def _compact(self) -> None:
        """Replace what the model has responded to. Its task and the newest input stay whole."""
        history, limit = self._agent.history, self._model.compact_at
        if limit is None or transcript.estimate_tokens(history) <= limit:
            return
        split = len(history)
        while split and history[split - 1].get("role") == "user":
            split -= 1
        old, new = history[:split], history[split:]
        if not old:
            return
        response = await self._request([*old, transcript.user_item(_SUMMARY_REQUEST)])
        if response.text is None or transcript.calls_in(response.items):
            raise turn_failed(f"the history is over compact_at={limit}, and no summary came")
        summary = transcript.user_item(_SUMMARY + response.text) | {"trigger": False}
        opening = [self._opening] if self._opening and self._opening not in new else []
        history[:] = [*opening, summary, *new]

    def _close(self, *, is_aborted: bool) -> None:
        transcript.answer_open_calls(self._agent.history)
        if is_aborted:
            self._agent.history.append(transcript.user_item(TURN_ABORTED))

    async def _tell_parent(self, error: BaseException) -> None:
        """An interrupted turn sends no Result, and a model would wait on for one."""
        if self._model.origin is not None:
            with suppress(actors.ActorError):
                parent = self._agent.path.rpartition("/")[0]
                await self._agent.send_message(parent, f"I stopped without an answer: {error}.")
