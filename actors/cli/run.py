"""`spawntree run`: one handler as an agent, in a tree of its own."""

import os
import re
import sys
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import typer

import actors
from actors.cli.contents import AsJson, as_text, read_content, write_result, write_text
from actors.cli.detaching import detach
from actors.cli.live_tree import LiveTree
from actors.cli.targets import load_function
from actors.cli.tree_options import TreeOptions, tree_options


@dataclass(frozen=True)
class _Job:
    target: str
    name: str
    task: object
    options: dict[str, Any]
    """For `spawn_agent`."""


@tree_options()
def run(
    target: Annotated[
        str,
        typer.Argument(metavar="FILE.py:FUNCTION", help="The handler. Or module:function."),
    ],
    task: Annotated[
        str, typer.Argument(metavar="TASK", help="Its task: text, or - to read standard input.")
    ] = "start",
    as_json: AsJson = False,
    name: Annotated[
        str | None, typer.Option(help="The agent's name. By default the function's.")
    ] = None,
    deadline: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Time for each attempt.")
    ] = None,
    retries: Annotated[int, typer.Option(metavar="N", help="Attempts after the first.")] = 0,
    is_detached: Annotated[
        bool,
        typer.Option(
            "--detach", "-d", help="Print the run's directory, and keep it live until `stop`."
        ),
    ] = False,
    *,
    tree: TreeOptions,
) -> None:
    """Run handler(agent, task) as an agent, and print its result."""
    options = {"deadline": deadline, "retries": retries}
    job = _Job(target, name or _name_after(target), read_content(task, as_json), options)
    if is_detached:
        print(detach(lambda ready: _host_detached(job, tree, ready)))
    else:
        _host(job, tree, as_json)


def _name_after(target: str) -> str:
    name = re.sub(r"[^a-z0-9_]", "_", target.rpartition(":")[2].lower())
    return "main" if name == "root" else name


def _host(job: _Job, tree: TreeOptions, as_json: bool) -> None:
    # Standard output holds the result alone, whatever agents and their subprocesses write.
    results = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)
    handler = load_function(job.target)
    sys.stdout.flush()
    with tree.start() as root:
        task, mail = _begin(root, handler, job, report=False), _RootMail(root, _say)
        threading.Thread(target=mail.serve, name="spawntree mail", daemon=True).start()
        with LiveTree(root):
            task.exception()
        mail.show()
        write_result(task, as_json, results)
        _await_stragglers(root, task.path)
        mail.show()


def _await_stragglers(root: "actors.Root", path: str) -> None:
    try:
        root.join(0)
    except TimeoutError:
        _say(f"spawntree: waiting for the tasks that {path} left running; Ctrl-C cuts them off")
        with LiveTree(root):
            root.join()


def _host_detached(job: _Job, tree: TreeOptions, ready: Callable[[str], None]) -> None:
    handler = load_function(job.target)
    with tree.start() as root:
        _begin(root, handler, job, report=True)
        ready(root.run_dir)
        _RootMail(root, actors.StoredRun(root.run_dir).add_output).serve()


def _begin(
    root: "actors.Root", handler: Callable[..., Any], job: _Job, *, report: bool
) -> "actors.Task":
    """Spawn the agent. In a run that is resumed, do the task again unless it has succeeded."""
    key = f"spawntree run {job.name}"
    # Format 1 kept a checksum of the task here, and `spawn_agent` cannot compare such a task.
    checksum, repeat_id = root.state.get(key, (None, None))
    if not any(
        agent.path == f"/root/{job.name}" for agent in root.list_agents(include_unloaded=True)
    ):
        root.state[key] = checksum, repeat_id = None, None
        root.checkpoint()
    elif checksum not in (None, zlib.crc32(ascii(job.task).encode())):
        raise actors.InvalidRequest(
            f"/root/{job.name} in {root.run_dir} was given another task: "
            "choose another --run-dir or --name"
        )
    began = time.time()
    task = root.spawn_agent(
        job.name, handler, job.task, exist_ok=True, report=report, **job.options
    )
    if repeat_id and (last := root.last_task(job.name)).id == repeat_id:
        task = last
    if task.done() and (task.queued_at or 0) < began:
        if task.exception():
            task = root.followup_task(job.name, job.task, report=report)
            root.state[key] = checksum, task.id
            root.checkpoint()
        else:
            _say(f"spawntree: {task.path} finished this task in an earlier run in {root.run_dir}")
    return task


class _RootMail:
    """No program is there to read the root's mail, so it is shown."""

    def __init__(self, root: "actors.Root", write: Callable[[str], None]) -> None:
        self._root, self._write = root, write
        self._in_order = threading.Lock()

    def serve(self) -> None:
        with suppress(actors.RunEnded):
            while self._root.wait_agent():
                self.show()

    def show(self) -> None:
        with self._in_order, suppress(OSError):
            for mail in self._root.drain():
                self._write(
                    f"{mail.kind} from {mail.author}: {mail.error or as_text(mail.content)}"
                )


def _say(text: str) -> None:
    write_text(f"{actors.printable(text)}\n", sys.stderr)
