"""`spawntree map`: a function or a program over a file of tasks."""

import inspect
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

import typer
from typer import Argument, Option

import actors
from actors.cli.map_jobs import AsyncJob, Job
from actors.cli.map_results import Report
from actors.cli.map_sources import compute_fingerprint, list_command_sources, list_function_sources
from actors.cli.map_store import Policy, Store
from actors.cli.targets import load_target
from actors.cli.task_files import Format, TaskFile
from actors.cli.task_rows import Quoting
from actors.cli.tree_options import TreeOptions, parse_size, tree_options

_FILE = "The file of tasks"
_SHELL_OPERATORS = {"|", "||", "&&", "<", ">", ">>", "2>", "2>&1"}
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"])*"|\\.""")


class _LoadedJob(NamedTuple):
    function: Callable[[Any], Any]
    name: str
    list_sources: Callable[[], set[Path]]


@tree_options(without=("on_full",))
def map_command(
    target: Annotated[
        str | None, Argument(metavar="[FILE.py:FUNCTION]", help="Called with each task.")
    ] = None,
    *,
    tasks: Annotated[
        Path,
        Option(metavar="FILE", help="Lines, JSON or CSV, or gzip of one. `-` is standard input."),
    ],
    command: Annotated[
        str | None,
        Option(help="A program in place of a function. {} stands for the task. No shell runs it."),
    ] = None,
    workers: Annotated[
        int | None,
        Option("--workers", "-j", min=1, metavar="N", help="Tasks at once. By default one a core."),
    ] = None,
    ordered: Annotated[
        bool, Option("--ordered", help="Print results in the file's order, not as they come.")
    ] = False,
    deadline: Annotated[
        float | None, Option(metavar="SECONDS", help="Time for each attempt at a task.")
    ] = None,
    retries: Annotated[int, Option(min=0, metavar="N", help="Run a failed task again.")] = 0,
    max_memory: Annotated[
        int | None, Option(metavar="SIZE", parser=parse_size, help="Memory for each worker.")
    ] = None,
    keep_results: Annotated[
        bool, Option("--keep-results", help="Use stored results although the code has changed.")
    ] = False,
    discard_results: Annotated[
        bool, Option("--discard-results", help="Discard stored results, and run all tasks.")
    ] = False,
    format: Annotated[
        Format | None, Option(help="By default from the file's suffix.", rich_help_panel=_FILE)
    ] = None,
    column: Annotated[
        str | None,
        Option(metavar="NAME", help="The task is this field of each row.", rich_help_panel=_FILE),
    ] = None,
    delimiter: Annotated[
        str | None,
        Option(metavar="CHAR", help="Of CSV. By default the header's.", rich_help_panel=_FILE),
    ] = None,
    header: Annotated[
        bool | None,
        Option(
            "--header/--no-header",
            help="Whether the first row of CSV names the columns.",
            rich_help_panel=_FILE,
        ),
    ] = None,
    quoting: Annotated[
        Quoting | None,
        Option(help="Whether quotation marks are CSV's syntax, or text.", rich_help_panel=_FILE),
    ] = None,
    skip_lines: Annotated[
        int, Option(min=0, metavar="N", help="Lines of title at the top.", rich_help_panel=_FILE)
    ] = 0,
    encoding: Annotated[str, Option(metavar="NAME", rich_help_panel=_FILE)] = "utf-8",
    tree: TreeOptions,
) -> None:
    """Run a function or a program over a file of tasks, and print the results as JSON Lines.

    With --run-dir, running it again does only the tasks that have not succeeded.
    """
    if (target is None) == (command is None):
        raise actors.InvalidRequest("give either FILE.py:FUNCTION or --command")
    run_dir = tree.arguments["run_dir"]
    policy = _get_policy(keep_results, discard_results, run_dir)
    numbered = TaskFile(
        tasks, format, encoding, delimiter, skip_lines, column, header, quoting
    ).read()
    with ExitStack() as exits:
        report = Report(exits.enter_context(_take_stdout()), numbered, ordered=ordered)
        job = _function_job(target) if target else _command_job(command or "")
        # Before the tree starts, since that resumes the tasks that a killed run left.
        store = run_dir and Store(
            run_dir, job.name, compute_fingerprint(job.list_sources()), policy
        )
        root = exits.enter_context(tree.start(**_room_for(workers, tree)))
        earlier = exits.enter_context(store.open(numbered)) if store else {}
        left = [index for index in range(len(numbered)) if index not in earlier]
        outcomes: Any = root.map(
            job.function,
            (numbered[index][1] for index in left),
            workers=workers,
            ordered=False,
            return_exceptions=True,
            indexed=True,
            deadline=deadline,
            retries=retries,
            max_memory=max_memory,
        )
        for index, result in earlier.items():
            report.add(index, result)
        report.done_earlier = len(earlier)
        exits.callback(report.finish)
        with report.showing_progress(), closing(outcomes):
            for place, outcome in outcomes:
                if store and isinstance(outcome, str):
                    store.add(left[place], outcome)
                report.add(left[place], outcome)
    if report.failures:
        raise typer.Exit(1)


def _get_policy(keep_results: bool, discard_results: bool, run_dir: Path | None) -> Policy | None:
    if keep_results and discard_results:
        raise actors.InvalidRequest("give either --keep-results or --discard-results")
    policy: Policy | None = "keep" if keep_results else "discard" if discard_results else None
    if policy and not run_dir:
        raise actors.InvalidRequest(f"--{policy}-results needs --run-dir")
    return policy


def _take_stdout() -> BinaryIO:
    """Standard output for the results alone. Whatever else is printed goes to standard error."""
    sys.stdout.flush()
    results = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return results


def _room_for(workers: int | None, tree: TreeOptions) -> dict[str, int]:
    """Raise the limits that were left at their defaults, if they would hold the workers back."""
    defaults = actors.Limits()
    return {
        name: getattr(defaults, name) + workers
        for name in ("max_active", "max_resident")
        if workers and workers >= defaults.max_active
        if tree.arguments[name] == getattr(defaults, name)
    }


def _function_job(target: str) -> _LoadedJob:
    earlier_modules = set(sys.modules)
    module, function = load_target(target)
    list_sources = partial(list_function_sources, module, earlier_modules)
    try:
        inspect.signature(function).bind(None)
    except TypeError as error:
        raise actors.InvalidHandler(f"{target} must take one argument, the task: {error}") from None
    except ValueError:
        pass
    job = AsyncJob(function) if inspect.iscoroutinefunction(function) else Job(function)
    return _LoadedJob(job, os.path.relpath(target), list_sources)


def _command_job(command: str) -> _LoadedJob:
    from actors.adapters.command import CommandAgent

    try:
        words = shlex.split(command)
        operators = _SHELL_OPERATORS.intersection(_QUOTED.sub("word", command).split())
    except ValueError as error:
        raise actors.InvalidRequest(f"--command cannot be split into words: {error}") from None
    if operators:
        raise actors.InvalidRequest(
            f"--command runs no shell, so `{min(operators)}` would be an argument: "
            "quote it, or put the pipeline in a script"
        )
    if not words:
        raise actors.InvalidRequest("--command is empty")
    program = CommandAgent(words, placeholder="{}")
    if not shutil.which(words[0]):
        raise actors.InvalidRequest(f"--command: there is no program {words[0]!r}")
    return _LoadedJob(Job(program.run), shlex.join(words), partial(list_command_sources, words))
