"""Tasks from a JSON array or from JSON Lines."""

import json
import re
from typing import Any

from actors.cli.task_text import LINE_END, TaskFileError, count_line_ends, iterate_lines

_SEPARATOR = re.compile(r"[\s,]*")
_decode_value = json.JSONDecoder().raw_decode


def is_json_document(content: str) -> bool:
    """Whether all of `content` is one array or object."""
    try:
        return content.startswith(("[", "{")) and _decode_value(content)[1] == len(content)
    except (ValueError, RecursionError):
        return False


def read_json_lines(text: str) -> list[tuple[int, Any]]:
    return [(number, _parse_json(line, number)) for number, line in iterate_lines(text)]


def read_json(text: str) -> list[tuple[int, Any]]:
    """The elements of an array. Data sets often use the suffix `.json` for JSON Lines too."""
    first_line, *other_lines = LINE_END.split(text.strip(), maxsplit=1)
    if not first_line or (other_lines and is_json_document(first_line.rstrip())):
        return read_json_lines(text)
    elements = _parse_json(text, 1)
    if not isinstance(elements, list):
        raise TaskFileError(None, "it holds one JSON value that is not an array of tasks")
    tasks, line, start, end = [], 1, 0, text.index("[") + 1
    for element in elements:
        separator = _SEPARATOR.match(text, end)
        assert separator
        line += count_line_ends(text, start, start := separator.end())
        tasks.append((line, element))
        end = _decode_value(text, start)[1]
    return tasks


def _parse_json(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + count_line_ends(text, 0, error.pos)
        raise TaskFileError(line, f"not JSON at column {error.colno}: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise TaskFileError(first_line, f"this JSON cannot be read: {error}") from None
