"""The output of closed agents: only that of the most recently closed ones is kept."""

import os
from collections import OrderedDict
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from actors.values.files import RunFiles, file_name
from actors.values.paths import ROOT

CLOSED_LOG_COUNT_MAX = 256
CLOSED_LOG_BYTES_MAX = 32 << 20


class ClosedLogs:
    def __init__(self, files: RunFiles) -> None:
        self._directory = os.path.dirname(files.log(ROOT))
        self._sizes: OrderedDict[str, int] = OrderedDict()
        """By file name, oldest first."""
        self._total_bytes = 0

    def load(self, open_names: Container[str]) -> None:
        """Take over the logs that earlier runs left, except those named in `open_names`."""
        for file in sorted(Path(self._directory).glob("*"), key=os.path.getmtime):
            if file.stem not in open_names:
                self._add_name(file.stem)

    def add(self, path: str) -> None:
        self._add_name(file_name(path))

    def discard(self, path: str) -> None:
        """A new agent has that path, and appends to its log."""
        self._total_bytes -= self._sizes.pop(file_name(path), 0)

    def _add_name(self, name: str) -> None:
        self._total_bytes -= self._sizes.pop(name, 0)
        if files := [file for file in self._list_files(name) if os.path.exists(file)]:
            self._sizes[name] = sum(map(os.path.getsize, files))
            self._total_bytes += self._sizes[name]
        while len(self._sizes) > CLOSED_LOG_COUNT_MAX or self._total_bytes > CLOSED_LOG_BYTES_MAX:
            oldest_name, size = self._sizes.popitem(last=False)
            self._total_bytes -= size
            for file in self._list_files(oldest_name):
                with suppress(FileNotFoundError):
                    os.unlink(file)

    def _list_files(self, name: str) -> Iterable[str]:
        return f"{self._directory}/{name}", f"{self._directory}/{name}.older"


def truncate_torn_logs(files: RunFiles) -> None:
    """Cut each log after its last whole line, so that what is appended next can be read."""
    for file in Path(files.log(ROOT)).parent.glob("*"):
        data = file.read_bytes()
        if (valid_size := data.partition(b"\0")[0].rfind(b"\n") + 1) < len(data):
            os.truncate(file, valid_size)
