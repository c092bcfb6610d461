"""`spawntree ask`: a language model is the root for one turn."""

import gc
import logging
import os
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from importlib import import_module
from typing import Annotated, Any, Literal

import typer

import actors
from actors.cli.describing import branches, one_line, size
from actors.cli.live_tree import LiveTree
from actors.cli.model_options import load_tools
from actors.cli.tree_options import TreeOptions, tree_options
from actors.models import ModelAgent, Waits
from actors.models.endpoint import URL_VARIABLE, Endpoint
from actors.models.toolset import AGENTS_MAX, DEPTH_MAX

_WAITS = Waits()
_REPORTED_AGENTS_MAX = 20
_SPENDING = ("requests", "tokens", "input_tokens", "output_tokens")
_NO_LIMIT = 1 << 60
_COVERED_LIMITS = "ask_covered_limits"


def _option(panel: str, explanation: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=explanation, metavar=metavar, rich_help_panel=panel, **settings)


@tree_options(max_agents=None, max_depth=DEPTH_MAX)
def ask(
    prompt: Annotated[str, typer.Argument(help="What to do. `-` reads it from standard input.")],
    model: Annotated[
        str | None, _option("The model", "Its name.", "NAME", envvar="SPAWNTREE_MODEL")
    ] = None,
    base_url: Annotated[
        str | None, _option("The model", "By default OPENAI_BASE_URL, or else OpenAI's.", "URL")
    ] = None,
    api: Annotated[
        Literal["responses", "chat"], _option("The model", "Responses, or Chat Completions.")
    ] = "responses",
    api_key_env: Annotated[
        str, _option("The model", "The variable that holds the key.", "NAME")
    ] = ModelAgent.api_key_env,
    instructions: Annotated[
        str, _option("The model", "For every agent whose role has none.", "TEXT")
    ] = "",
    tools: Annotated[
        list[str] | None, _option("The model", "Its functions and roles. Repeatable.", "FILE.py")
    ] = None,
    reasoning_effort: Annotated[
        str | None, _option("The model", "Such as low or high.", "LEVEL")
    ] = None,
    model_retries: Annotated[
        int, _option("The model", "After a lost connection or a server's error.", "N", min=0)
    ] = ModelAgent.retries,
    model_timeout: Annotated[
        float, _option("The model", "How long the endpoint may be silent.", "SECONDS")
    ] = ModelAgent.timeout,
    max_requests: Annotated[
        int | None, _option("Cost", "For the whole tree, in this call.", "N", min=0)
    ] = None,
    max_tokens: Annotated[
        int | None, _option("Cost", "For the whole tree, in this call.", "N", min=0)
    ] = None,
    max_output_tokens: Annotated[int | None, _option("Cost", "For one response.", "N")] = None,
    max_steps: Annotated[int, _option("Cost", "For one turn.", "N")] = ModelAgent.max_steps,
    requests_per_second: Annotated[
        float | None, _option("Cost", "For the whole tree.", "RATE")
    ] = None,
    compact_at: Annotated[
        int | None, _option("Cost", "Replace a longer history by its summary.", "TOKENS")
    ] = None,
    hold_waits: Annotated[
        bool,
        typer.Option(
            "--hold-waits", help="Let no wait expire while children work.", rich_help_panel="Cost"
        ),
    ] = False,
    wait_min_ms: Annotated[int | None, _option("Cost", "The shortest wait.", "MS")] = None,
    wait_default_ms: Annotated[int | None, _option("Cost", "The usual wait.", "MS")] = None,
    wait_max_ms: Annotated[int, _option("Cost", "The longest wait.", "MS")] = _WAITS.max_ms,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no tree or usage.")] = False,
    *,
    tree: TreeOptions,
) -> None:
    """Let a language model drive a tree of agents, and print its answer."""
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    if not prompt.strip():
        raise actors.InvalidRequest("the prompt is empty")
    # By way of the environment, so that the agents of an earlier call go to today's endpoint too.
    os.environ[URL_VARIABLE] = Endpoint(base_url, api_key_env).url
    if not model:
        raise actors.InvalidRequest("name a model with --model, or in SPAWNTREE_MODEL")
    with redirect_stdout(sys.stderr):
        functions, roles = load_tools(*tools or ())
    handler = ModelAgent(
        model,
        api=api,
        api_key_env=api_key_env,
        instructions=instructions,
        tools=functions,
        roles=roles,
        reasoning_effort=reasoning_effort,
        max_output_tokens=max_output_tokens,
        waits=_waits(wait_min_ms, wait_default_ms, wait_max_ms, hold_waits),
        max_steps=max_steps,
        max_agents=None,
        max_depth=None,
        compact_at=compact_at,
        retries=model_retries,
        requests_per_second=requests_per_second,
        timeout=model_timeout,
    )
    _converse(tree, handler, prompt, {"requests": max_requests, "tokens": max_tokens}, quiet)


def _waits(min_ms: int | None, default_ms: int | None, max_ms: int, hold: bool) -> Waits:
    """What is not given makes room for what is."""
    if min_ms is None:
        min_ms = min(_WAITS.min_ms, max_ms if default_ms is None else default_ms)
    if default_ms is None:
        default_ms = max(min_ms, min(_WAITS.default_ms, max_ms))
    return Waits(min_ms, default_ms, max_ms, hold)


def _converse(
    tree: TreeOptions, handler: ModelAgent, prompt: str, caps: dict[str, int | None], quiet: bool
) -> None:
    max_agents = tree.arguments["max_agents"]
    if max_agents is None:
        max_agents = max(AGENTS_MAX, tree.arguments["max_active"])
    # What tools print is not part of the answer.
    answers = sys.stdout
    with redirect_stdout(sys.stderr), tree.start(max_agents=max_agents) as root:
        root.preload(handler)
        _import_client()
        spending = _Spending(root)
        spending.allow(caps, tree.arguments["budgets"] or {})
        is_watched = sys.stderr.isatty() and not quiet
        try:
            with LiveTree(root, spending.total, spending.of) if is_watched else nullcontext():
                answer = handler.ask(root, prompt) or ""
            answers.write(f"{actors.printable(answer) if answers.isatty() else answer}\n")
            answers.flush()
            if not quiet:
                spending.print_report()
        except (actors.TurnFailed, actors.BudgetExceeded):
            if not quiet and spending.used()["tokens"]:
                spending.print_report()
            raise
        finally:
            # The report has said which agents were still at work.
            logging.getLogger("spawntree").setLevel(logging.ERROR)


def _import_client() -> None:
    """While the template does the same. Collecting garbage would add a fifth to the time."""
    gc.disable()
    import_module("actors.models.turn")
    gc.freeze()
    gc.enable()


class _Spending:
    """What this call has used, without what earlier calls in the run directory did."""

    def __init__(self, root: actors.Agent) -> None:
        self._root, self._before = root, root.usage()

    def allow(self, caps: dict[str, int | None], budgets: dict[str, float]) -> None:
        """A cap holds for this call, so the limit that it covers is noted for the next."""
        covered = self._root.state.pop(_COVERED_LIMITS, {})
        limits = {name: budgets.get(name, limit) for name, limit in covered.items()}
        for name, cap in caps.items():
            if cap is not None:
                limit = limits.get(name, self._before.limits.get(name, _NO_LIMIT))
                self._root.state.setdefault(_COVERED_LIMITS, {})[name] = limit
                limits[name] = min(limit, self._before.subtree.get(name, 0) + cap)
        self._root.checkpoint()
        self._root.set_budgets(limits)

    def used(self) -> dict[str, float]:
        now, before = self._root.usage().subtree, self._before.subtree
        return {name: now.get(name, 0) - before.get(name, 0) for name in _SPENDING}

    def total(self) -> str:
        used = self.used()
        parts = f"{_count(used['input_tokens'])} in, {_count(used['output_tokens'])} out"
        return f"{_describe(used)} ({parts})"

    def of(self, agent: actors.AgentInfo) -> str:
        with suppress(actors.UnknownAgent):
            return _describe(self._root.usage(agent.path).own)
        return ""

    def print_report(self) -> None:
        """The tree if it is small, and else those agents that gave no answer."""
        agents = {agent.path: agent for agent in self._root.list_agents(include_unloaded=True)}
        count = len(agents) - 1
        rows = list(branches(agents)) if count else []
        if count > _REPORTED_AGENTS_MAX:
            rows = [(path, path) for path, _ in rows[1:] if agents[path].status != "completed"]
        shown = rows[: _REPORTED_AGENTS_MAX + 1]
        width = max((len(label) for _, label in shown), default=0)
        lines = [
            f"{label:{width}}  {self.of(agents[path])}{self._ending(agents[path])}"
            for path, label in shown
        ]
        if len(rows) > len(shown):
            lines.append(f"and {len(rows) - len(shown)} more without an answer")
        lines.append(f"{count} agent{'' if count == 1 else 's'}, {self.total()}")
        print(*lines, sep="\n", file=sys.stderr)

    def _ending(self, agent: actors.AgentInfo) -> str:
        if agent.path == self._root.path or agent.status == "completed":
            return ""
        # For a queued agent, `last_task` would start a restored task just before the shutdown.
        if agent.status != "queued":
            with suppress(TimeoutError, actors.UnknownAgent):
                error = self._root.last_task(agent.path).exception(0)
                return f", {agent.status}: {one_line(error.cause)[:200]}" if error else ""
        return ", cut off unfinished"


def _describe(used: dict[str, float]) -> str:
    requests = used.get("requests", 0)
    plural = "" if requests == 1 else "s"
    return f"{requests:.0f} request{plural}, {_count(used.get('tokens', 0))} tokens"


def _count(tokens: float) -> str:
    return size(tokens, " kMG", 1000)
