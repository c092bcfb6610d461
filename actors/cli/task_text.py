"""Lines and errors, for all parsers of task files."""

import re
from collections.abc import Iterator

LINE_END = re.compile(r"\r\n?|\n")


class TaskFileError(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


def count_line_ends(text: str, start: int, end: int) -> int:
    return len(LINE_END.findall(text, start, end))


def iterate_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number."""
    for number, line in enumerate(LINE_END.split(text), 1):
        # Concatenated files have a byte order mark at the start of each.
        if (line := line.removeprefix("\ufeff")).strip():
            yield number, line
