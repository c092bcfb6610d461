"""What each agent printed and logged, in two files of JSON Lines: the newest and the one before.

A file begins with `[agent path, time]`, which also tells it from the next of that name. Each
further line is `[time, stream, text]`.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from actors.values.environment import redact_own_secrets
from actors.values.files import RunFiles
from actors.values.paths import ROOT

FILE_BYTES_MAX = 1 << 20
PART_CHARACTERS_MAX = 64 << 10
_OLDER = ".older"


class OutputLine(NamedTuple):
    at: float
    path: str
    stream: str
    """One of "stdout", "stderr" and "log"."""
    text: str


class OutputWriter:
    """One thread writes at a time."""

    def __init__(self, files: RunFiles, path: str) -> None:
        self._name, self._path = files.log(path), path
        self._file: int | None = None

    def write(self, stream: str, text: str, fields: dict[str, Any] | None = None) -> None:
        """`fields` are those of a log record."""
        if fields:
            text = f"{fields['levelname']}: {text}"
        for part in parts(redact_own_secrets(text)):
            file = self._open() if self._file is None else self._file
            os.write(file, _json_line(time.time(), stream, part))
            if os.lseek(file, 0, os.SEEK_CUR) > FILE_BYTES_MAX:
                self.close()
                os.replace(self._name, self._name + _OLDER)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)

    def _open(self) -> int:
        # Not `makedirs`, which would bring a temporary run's directory back after its end.
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(self._name))
        self._file = os.open(self._name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        if not os.fstat(self._file).st_size:
            os.write(self._file, _json_line(self._path, time.time()))
        return self._file


def parts(text: str) -> Iterator[str]:
    """Pieces of bounded size, cut between lines wherever there is a line end."""
    start = 0
    while len(text) - start > PART_CHARACTERS_MAX:
        limit = start + PART_CHARACTERS_MAX
        line_end = text.rfind("\n", start, limit + 1)
        yield text[start : limit if line_end < 0 else line_end]
        start = limit if line_end < 0 else line_end + 1
    yield text[start:]


def _json_line(*fields: object) -> bytes:
    return f"{json.dumps(fields)}\n".encode()


class OutputReader:
    """Each `read` goes on from where the last one stopped."""

    def __init__(self, files: RunFiles, path: str = ROOT, *, subtree: bool = True) -> None:
        self._name, self._path, self._subtree = files.log(path), path, subtree
        self._offsets: dict[bytes, int] = {}
        self._versions: dict[str, tuple[int, int]] = {}

    def read(self) -> list[OutputLine]:
        """The new lines, oldest first."""
        lines: list[OutputLine] = []
        for name in self._names():
            with suppress(FileNotFoundError):
                status = os.stat(name)
                if self._versions.get(name) != (version := (status.st_mtime_ns, status.st_size)):
                    lines += self._read_file(name)
                    self._versions[name] = version
        return sorted(lines, key=attrgetter("at"))

    def _names(self) -> list[str]:
        if not self._subtree:
            return [self._name + _OLDER, self._name]
        try:
            with os.scandir(os.path.dirname(self._name)) as entries:
                return sorted((entry.path for entry in entries), reverse=True)
        except FileNotFoundError:
            return []

    def _read_file(self, name: str) -> Iterator[OutputLine]:
        with open(name, "rb") as file:
            heading = file.readline()
            match _parse(heading):
                case [str(path), float()] if f"{path}/".startswith(f"{self._path}/"):
                    start = file.seek(self._offsets.get(heading, len(heading)))
                    whole, line_end, _ = file.read().rpartition(b"\n")
                    self._offsets[heading] = start + len(whole) + len(line_end)
                case _:
                    return
        for record in whole.split(b"\n"):
            match _parse(record):
                case [float(at), str(stream), str(text)]:
                    yield from (OutputLine(at, path, stream, line) for line in text.split("\n"))


def _parse(line: bytes) -> object:
    try:
        return json.loads(line)
    except ValueError:
        return None  # A full disk or a power loss tore it.
