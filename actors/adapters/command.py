"""Any program as an agent: one run of it is one turn."""

import codecs
import os
import selectors
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

import psutil

import actors
from actors.models.mail_text import as_text

__all__ = ["CommandAgent"]

_OUTPUT_BYTES_MAX = 256 << 20
_ERROR_TAIL_CHARACTERS = 2000
_FAILURE_OUTPUT_BYTES_MAX = 256 << 10
_READ_BYTES = 1 << 16
_EXIT_CHECK_SECONDS = 0.1

_Birth = tuple[float, int]


class CommandAgent:
    """A handler that runs a program for each task, never through a shell.

    The task replaces `placeholder` in the arguments. If no argument has it, the task goes to
    standard input, after any messages that the agent has not read. The Result is standard output
    without its last line end: text, or bytes if it is not UTF-8. A non-zero exit fails the turn,
    with standard output and the end of standard error in the cause.
    """

    def __init__(
        self, command: Sequence[str | os.PathLike[str]], *, placeholder: str = "{task}"
    ) -> None:
        if (
            isinstance(command, str | bytes)
            or not isinstance(command, Sequence)
            or not command
            or not all(isinstance(word, str | os.PathLike) for word in command)
        ):
            raise actors.InvalidRequest(
                f'command must be a list of words, such as ["wc", "-w"], not {command!r}'
            )
        self._program, *self._arguments = (os.fsdecode(word) for word in command)
        if placeholder in self._program:
            raise actors.InvalidRequest(
                f"{placeholder} may stand in an argument, but cannot name the program"
            )
        self._placeholder = placeholder

    def __call__(self, agent: "actors.Agent", task: object) -> str | bytes:
        messages = [mail.error or mail.content for mail in agent.drain()]
        return self.run(task, messages=messages, grace=agent.limits.grace / 2)

    def run(
        self, task: object, *, messages: Sequence[object] = (), grace: float = 0.5
    ) -> str | bytes:
        """Run it once. If that is cut short, its processes get `grace` seconds after SIGTERM."""
        lines = [_as_line(message) for message in messages]
        arguments = self._arguments
        if any(self._placeholder in word for word in arguments):
            arguments = self._fill_in(task)
        else:
            lines.append(task if isinstance(task, bytes) else _as_line(task))
        with tempfile.TemporaryFile() as source:
            source.writelines(lines)
            source.seek(0)
            output = _execute([self._program, *arguments], source, grace)
        try:
            return output.decode().removesuffix("\n")
        except UnicodeDecodeError:
            return output

    def _fill_in(self, task: object) -> list[str]:
        text = os.fsdecode(task) if isinstance(task, str | bytes) else as_text(task)
        if "\0" in text:
            raise actors.TurnFailed("the task holds a NUL, which an argument cannot")
        for word in self._arguments:
            if word == "--":
                break
            if word.startswith(self._placeholder) and text.startswith("-"):
                raise actors.TurnFailed(
                    f"the task begins with `-`, which {self._program} would take for an option: "
                    f"put `--` before {self._placeholder}, or pass the task on standard input"
                )
        return [word.replace(self._placeholder, text) for word in self._arguments]


def _as_line(content: object) -> bytes:
    data = content if isinstance(content, bytes) else as_text(content).encode()
    return data if data.endswith(b"\n") else data + b"\n"


def _execute(command: list[str], source: IO[bytes], grace: float) -> bytes:
    birth: _Birth = (0.0, 0)
    try:
        process = _launch(command, source)
        birth = (psutil.Process(process.pid).create_time(), process.pid)
        output, complaint = _collect(process, lambda: _end_descendants(birth, grace))
        status = process.wait()
    except BaseException as error:
        # An interrupt can land when the program has begun and is not yet known.
        if birth[1] or not isinstance(error, Exception):
            _end_descendants(birth, grace)
        raise
    if status:
        ending = f"exited with code {status}" if status > 0 else f"was killed by signal {-status}"
        cause = f"{command[0]} {ending}{complaint and ': '}{complaint}"
        if report := _format_output(output):
            cause += f"\nstandard output:\n{report}"
        raise actors.TurnFailed(cause)
    return output


def _format_output(output: bytes) -> str:
    """Long output keeps both ends: a compiler starts with the cause, and pytest ends with it."""
    if (omitted_bytes := len(output) - _FAILURE_OUTPUT_BYTES_MAX) > 0:
        half = _FAILURE_OUTPUT_BYTES_MAX // 2
        output = b"%b\n[%d bytes omitted]\n%b" % (output[:half], omitted_bytes, output[-half:])
    return output.decode(errors="backslashreplace").rstrip()


def _launch(command: list[str], source: IO[bytes]) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            command, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise actors.TurnFailed(f"cannot run {command[0]}: {error.strerror}") from None


def _collect(
    process: "subprocess.Popen[bytes]", end_leftovers: Callable[[], None]
) -> tuple[bytes, str]:
    """Its standard output, and the end of its standard error, which is also passed on."""
    assert process.stdout
    assert process.stderr
    output, complaint = bytearray(), ""
    decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
    has_exited = False
    with process.stdout, process.stderr, selectors.PollSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        selector.register(process.stderr, selectors.EVENT_READ)
        while selector.get_map():
            ready = selector.select(0 if has_exited else _EXIT_CHECK_SECONDS)
            if has_exited and not ready:
                # What it left in the background could hold its output open for ever.
                end_leftovers()
                break
            for key, _ in ready:
                if not (data := os.read(key.fd, _READ_BYTES)):
                    selector.unregister(key.fileobj)
                elif key.fileobj is process.stdout:
                    output += data
                else:
                    sys.stderr.write(text := decode(data))
                    complaint = (complaint + text)[-_ERROR_TAIL_CHARACTERS:]
            if len(output) > _OUTPUT_BYTES_MAX:
                raise actors.TurnFailed(
                    f"the program wrote more than {_OUTPUT_BYTES_MAX >> 20} MiB"
                )
            has_exited = process.poll() is not None
    return bytes(output), complaint.strip()


def _end_descendants(birth: _Birth, grace: float) -> None:
    """End the program and all that it started. An agent adopts those that lose their parent."""
    doomed = _born_since(birth)
    for process in doomed:
        with suppress(psutil.Error):
            process.terminate()
    psutil.wait_procs(doomed, grace)
    beyond_reach: set[psutil.Process] = set()
    # One may have forked in the meantime.
    while doomed := _born_since(birth) - beyond_reach:
        for process in doomed:
            try:
                process.kill()
            except psutil.Error:
                beyond_reach.add(process)
        psutil.wait_procs(doomed, _EXIT_CHECK_SECONDS)


def _born_since(birth: _Birth) -> set[psutil.Process]:
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if (child.create_time(), child.pid) >= birth:
                found |= {child, *child.children(recursive=True)}
    return found
