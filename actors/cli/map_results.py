"""Where the results of `spawntree map` go: to standard output and a summary."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic
from typing import Any, BinaryIO

import actors
from actors.cli.describing import duration, one_line
from actors.cli.map_jobs import to_json

_LINE_SECONDS = 10.0
_SHOWN_CHARACTERS = 300


class Report:
    def __init__(self, output: BinaryIO, tasks: list[tuple[int, Any]], *, ordered: bool) -> None:
        self._output, self._tasks, self._ordered = output, tasks, ordered
        self._held: dict[int, str] = {}
        self._next_index = self.succeeded = self.done_earlier = 0
        self.failures: dict[int, str] = {}
        self._began = monotonic()

    def add(self, index: int, outcome: str | Exception) -> None:
        """`outcome` is a result as JSON text, or why there is none."""
        line, task = self._tasks[index]
        if isinstance(outcome, str):
            self.succeeded += 1
            ending = f'"ok": true, "result": {outcome}'
        else:
            cause, traceback = _explain(outcome)
            # The summary needs no more, and a cause can hold a program's whole output.
            self.failures[index] = _shorten(one_line(cause[: 10 * _SHOWN_CHARACTERS]))
            ending = f'"ok": false, "error": {to_json(cause)}'
            ending += f', "traceback": {to_json(traceback)}' if traceback else ""
        record = f'{{"line": {line}, "task": {to_json(task)}, {ending}}}\n'
        if not self._ordered:
            self._output.write(record.encode())
        else:
            self._held[index] = record
            while self._next_index in self._held:
                self._output.write(self._held.pop(self._next_index).encode())
                self._next_index += 1
        self._output.flush()

    @property
    def done(self) -> int:
        return self.succeeded + len(self.failures)

    def finish(self) -> None:
        """Write what waited for its turn, and sum up."""
        for index, cause in sorted(self.failures.items()):
            line, task = self._tasks[index]
            shown = one_line(task if isinstance(task, str) else to_json(task))
            _say(f"failed: line {line} ({_shorten(shown, 60)}): {cause}")
        parts = [f"{self.succeeded} succeeded", f"{len(self.failures)} failed"]
        if self.done_earlier:
            parts[0] += f" ({self.done_earlier} in an earlier run)"
        if unfinished := len(self._tasks) - self.done:
            parts.append(f"{unfinished} unfinished")
        count = f"{len(self._tasks)} task{'' if len(self._tasks) == 1 else 's'}"
        _say(f"{count} in {duration(monotonic() - self._began)}: {', '.join(parts)}")
        self._output.writelines(record.encode() for _, record in sorted(self._held.items()))
        self._output.flush()

    def showing_progress(self) -> AbstractContextManager[None]:
        """A bar on a terminal, and otherwise a line now and then."""
        return self._bar() if sys.stderr.isatty() else self._lines()

    def _status(self) -> str:
        return f"{self.done}/{len(self._tasks)} done, {len(self.failures)} failed"

    @contextmanager
    def _lines(self) -> Iterator[None]:
        def repeat() -> None:
            while not ended.wait(_LINE_SECONDS):
                _say(self._status())

        ended = threading.Event()
        threading.Thread(target=repeat, name="spawntree progress", daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    @contextmanager
    def _bar(self) -> Iterator[None]:
        from rich.console import Console
        from rich.live import Live
        from rich.progress import BarColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

        console = Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False)
        columns = BarColumn(), "{task.description}", TimeElapsedColumn(), TimeRemainingColumn()
        progress = Progress(*columns, console=console)
        bar = progress.add_task("", total=len(self._tasks), completed=self.done)

        def frame() -> Progress:
            progress.update(bar, completed=self.done, description=self._status())
            return progress

        output = self._output
        with Live(console=console, get_renderable=frame, transient=True):
            if output.isatty():
                self._output = _AboveTheBar()  # type: ignore[assignment]
            try:
                yield
            finally:
                self._output = output


class _AboveTheBar:
    """Rich has taken over `sys.stdout`, and draws the bar again below whatever it is given."""

    def write(self, data: bytes) -> None:
        sys.stdout.write(data.decode())

    def flush(self) -> None:
        pass


def _explain(error: Exception) -> tuple[str, str]:
    """The cause and the traceback."""
    if isinstance(error, actors.TurnFailed | actors.TurnInterrupted):
        return error.cause or str(error), getattr(error, "traceback", "")
    if isinstance(remote := error.__cause__, actors.TurnFailed):
        return remote.cause, remote.traceback
    return f"{type(error).__name__}: {error}", ""


def _shorten(text: str, width: int = _SHOWN_CHARACTERS) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
