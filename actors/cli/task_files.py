"""Reading a file of tasks: lines, JSON, JSON Lines or CSV. An error names its line."""

import gzip
import io
import re
import sys
import zlib
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import actors
from actors.cli.task_csv import read_csv
from actors.cli.task_json import is_json_document, read_json, read_json_lines
from actors.cli.task_rows import Quoting
from actors.cli.task_text import LINE_END, TaskFileError, count_line_ends, iterate_lines

Format = Literal["lines", "json", "jsonl", "csv"]

_FORMATS: dict[str, Format] = {
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}
_UNSUPPORTED_SUFFIX = re.compile(
    r"\.(ya?ml|toml|json5|jsonc|xml|html?|rtf|docx?|pdf|xls[xm]?|ods|parquet|arrow|feather"
    r"|zip|tar|tgz|bz2|xz|zst)"
)
_YAML_LIST_OF_MAPPINGS = re.compile(
    r"(?:(?:#.*|---|\w+:)?\r?\n){0,50}+ *- \w+: .*\n +\w+:\s", re.ASCII
)
_CONVERSION_HINT = "convert it to JSON, JSON Lines or CSV"
_GZIP_MAGIC = b"\x1f\x8b"
_DECOMPRESSED_BYTES_MAX = 256 << 20
_DECOMPRESSED_LINES_MAX = 5_000_000


@dataclass(frozen=True)
class TaskFile:
    path: Path
    """`-` is standard input."""
    format: Format | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    skip_lines: int = 0
    column: str | None = None
    header: bool | None = None
    """Whether the first row of CSV names the columns. None rejects one that looks like data."""
    quoting: Quoting | None = None

    def read(self) -> list[tuple[int, Any]]:
        """Each task, with the number of the line on which it begins."""
        try:
            tasks = self._parse_tasks()
            if self.column is not None:
                tasks = [(line, _get_field(line, task, self.column)) for line, task in tasks]
        except TaskFileError as error:
            name = "standard input" if str(self.path) == "-" else self.path
            location = f", line {error.line}" if error.line else ""
            raise actors.InvalidRequest(f"{name}{location}: {error}") from None
        return tasks

    def _parse_tasks(self) -> list[tuple[int, Any]]:
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        if not self.format and _UNSUPPORTED_SUFFIX.fullmatch(suffix):
            name = suffix[1:].upper().replace("YML", "YAML")
            raise TaskFileError(None, f"{name} is not a supported format; {_CONVERSION_HINT}")
        text = self._read_text()
        match self.format or _infer_format(text, suffix):
            case "csv":
                return read_csv(
                    text,
                    delimiter=self.delimiter,
                    is_tsv=suffix == ".tsv",
                    header=self.header,
                    quoting=self.quoting,
                )
            case "json":
                return read_json(text)
            case "jsonl":
                return read_json_lines(text)
            case _:
                return [(number, line.strip()) for number, line in iterate_lines(text)]

    def _read_text(self) -> str:
        """The lines of `skip_lines` become empty, so that the others keep their numbers."""
        data = sys.stdin.buffer.read() if str(self.path) == "-" else self.path.read_bytes()
        if data.startswith(_GZIP_MAGIC):
            data = _decompress(data)
        hint = (
            f"this is not {self.encoding} text; use --encoding with the encoding that it was "
            "saved in, or save it as UTF-8"
        )
        try:
            text = data.decode(self.encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            raise TaskFileError(data.count(b"\n", 0, error.start) + 1, hint) from None
        except LookupError:
            raise actors.InvalidRequest(f"--encoding {self.encoding} is unknown") from None
        if "\0" in text:
            line = count_line_ends(text, 0, text.index("\0")) + 1
            raise TaskFileError(line, f"it holds a NUL, so {hint}")
        skipped = list(islice(LINE_END.finditer(text), self.skip_lines))
        if len(skipped) < self.skip_lines:
            return ""
        return "\n" * len(skipped) + text[skipped[-1].end() :] if skipped else text


def _decompress(compressed: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(compressed)) as file:
            data = file.read(_DECOMPRESSED_BYTES_MAX + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise TaskFileError(None, f"the gzip data is damaged: {error}") from None
    line_count = max(data.count(b"\n"), data.count(b"\r"))
    if len(data) > _DECOMPRESSED_BYTES_MAX or line_count > _DECOMPRESSED_LINES_MAX:
        raise TaskFileError(
            None,
            f"it expands beyond the limit for gzip, {_DECOMPRESSED_BYTES_MAX >> 20} MiB or "
            f"{_DECOMPRESSED_LINES_MAX:,} lines; if that size is intended, decompress it first",
        )
    return data


def _infer_format(text: str, suffix: str) -> Format:
    """The suffix decides, unless the content would then be misread."""
    kind, content = _FORMATS.get(suffix, "lines"), text.strip()
    if content.endswith(("\n```", "\r```")):
        raise TaskFileError(None, "it is enclosed in a Markdown code fence; delete the ``` lines")
    if kind != "jsonl" and _YAML_LIST_OF_MAPPINGS.match(content):
        raise TaskFileError(None, f"YAML is not a supported format; {_CONVERSION_HINT}")
    if kind == "json" or not is_json_document(content):
        return kind
    if LINE_END.search(content):
        return "json"
    if content.startswith("["):
        raise TaskFileError(
            None,
            "its only line is a JSON array; use --format json to make each element a task, "
            "and enclose the array in another if it is one task",
        )
    return kind


def _get_field(line: int, task: object, name: str) -> Any:
    if isinstance(task, list) and name.isdecimal():
        task = {str(number): cell for number, cell in enumerate(task, 1)}
    if not isinstance(task, dict):
        raise TaskFileError(line, "--column needs CSV with a header, or JSON objects")
    matches = [name] if name in task else [key for key in task if key.lower() == name.lower()]
    if len(matches) != 1:
        raise TaskFileError(line, f"there is no column {name!r} among {', '.join(map(repr, task))}")
    return task[matches[0]]
