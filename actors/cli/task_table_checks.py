"""Rejecting a table whose rows would be misread as tasks.

In every function, `rows` starts with the presumed header.
"""

import math
import re
from collections import Counter
from itertools import islice, pairwise, zip_longest

from actors.cli.task_rows import Row
from actors.cli.task_text import TaskFileError

DELIMITERS = ",;\t|"

_NUMBER = re.compile(r"[-+]?[$€£]?\.?\d[\d.,]*(?:[eE][-+]?\d+)?%?")
_PERIOD = re.compile(r"(?:19|20)\d\d|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[ T]\d.*)?")
_ADDRESS = re.compile(r"\w+://\S+|www\.\S+|[\w.+-]+@[\w-]+\.[\w.]+|(?:[.~]*/|[A-Z]:\\)\w\S*")
_FILE_NAME = re.compile(r"\S+(\.\w{2,4})")
_MISSING_VALUE = re.compile(r"|-|n/?a|nan|null|none", re.IGNORECASE)
_TOTAL_LABEL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_TITLE_ROWS_MAX = 20


def check_header(rows: list[Row]) -> None:
    """Reject a first row that is data or a title, and a second row that is not data."""
    header, body = rows[0], rows[1:]
    first_cells = body[0].cells if body else []
    # pandas numbers unnamed columns from 0.
    has_default_names = header.cells == ["", *map(str, range(len(header.cells) - 1))]
    for index, (name, below) in enumerate(zip_longest(header.cells, first_cells, fillvalue="")):
        if not has_default_names and _is_data(name, below, is_first_column=index == 0):
            hint = "; use --no-header if the file has none"
            if not _ADDRESS.fullmatch(name):
                hint += ", or --header if that is a column's name"
            raise TaskFileError(
                header.line,
                f"the first row would be the header, but {name[:60]!r} looks like data"
                + (get_title_hint(rows) or hint),
            )
    if len(body) > 1 and _is_second_header(header, body):
        raise TaskFileError(
            body[0].line,
            "this row looks like column names or units, not like the rows below it"
            + (get_title_hint(rows) or "; delete it, or use --header if it is a task"),
        )


def check_body(rows: list[Row], names: list[str], delimiter: str) -> None:
    header, body = rows[0], rows[1:]
    for name, use_count in Counter(filter(None, names)).items():
        if use_count > 1:
            message = f"the header names {name!r} twice{get_title_hint(rows)}"
            raise TaskFileError(header.line, message)
    width = max((number for number, name in enumerate(names, 1) if name), default=0)
    unnamed_indexes = [index for index, name in enumerate(names) if index and not name]
    has_numeric_keys = 2 * sum(_is_number(row.cells[0]) for row in body) >= len(body)
    for row in body:
        is_truncated = len(row.cells) < width and _is_fragment(row, delimiter, has_numeric_keys)
        # With one column, a trailing delimiter is more probably part of the text.
        has_extra_cells = any(row.cells[len(names) :]) or len(row.cells) > len(names) == 1
        if is_truncated or has_extra_cells:
            raise TaskFileError(
                row.line,
                f"it has {len(row.cells)} columns and the header on line {header.line} has "
                f"{len(names)}{get_title_hint(rows)}",
            )
        if row.cells == header.cells:
            raise TaskFileError(row.line, "it repeats the header")
        for index in unnamed_indexes:
            if any(row.cells[index : index + 1]):
                message = f"column {index + 1} has no name{get_title_hint(rows)}"
                raise TaskFileError(header.line, message)
    if len(body) > 2 and _is_total(body[-1], body[:-1]):
        raise TaskFileError(body[-1].line, "this row holds the totals of the others; delete it")


def check_equal_widths(rows: list[Row]) -> None:
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            raise TaskFileError(
                row.line,
                f"it has {len(row.cells)} columns and line {rows[0].line} has {len(rows[0].cells)}",
            )


def get_title_hint(rows: list[Row]) -> str:
    """The end of a message that names a later row as the header, or "" without evidence for one.

    Skipping a real header would silently turn the first task into column names.
    """
    rows = rows[:_TITLE_ROWS_MAX]
    width = max(sum(map(bool, row.cells)) for row in rows)
    for index, (previous, row) in enumerate(pairwise(rows), 1):
        names = list(filter(None, row.cells))
        if len(names) < width:
            continue
        following_cells = [cell for below in rows[index + 1 : index + 2] for cell in below.cells]
        has_evidence = (
            row.line > previous.line + 1
            or any(map(_is_typed_value, following_cells))
            or (width > 2 and sum(map(bool, previous.cells)) == 1 and names[1].isidentifier())
        )
        if following_cells and has_evidence and not any(map(_is_typed_value, names)):
            return (
                f"; if the header is line {row.line} ({row.source[:60]!r}), below a title, "
                f"use --skip-lines {row.line - 1}"
            )
        break
    return ""


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_typed_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _PERIOD.fullmatch(cell) or _ADDRESS.fullmatch(cell))


def _is_data(name: str, below: str, *, is_first_column: bool) -> bool:
    """Whether `name`, a cell of the first row, is a value like `below` and no column's name."""
    if _PERIOD.fullmatch(name) and not is_first_column:
        # Years and dates name the columns of a pivot table.
        return _PERIOD.fullmatch(below) is not None
    if _is_typed_value(name):
        return True
    if (file_name := _FILE_NAME.fullmatch(name)) and below.endswith(file_name[1]):
        return True
    if name.count(" ") > 1 and name[-1] in ".?!" and below.endswith(name[-1]):
        return True
    return name != below and re.sub(r"\d+", "0", name) == re.sub(r"\d+", "0", below)


def _is_second_header(header: Row, body: list[Row]) -> bool:
    first, second = body[:2]
    if any(map(_is_typed_value, first.cells)):
        return False
    if len(header.cells) == 1 == len(first.cells):
        # A title, a blank line, and the name of the only column.
        is_set_apart = first.line - header.line > second.line - first.line
        return is_set_apart and " " in header.cells[0] and first.cells[0].isidentifier()
    if len(body) == 2 and not all(cell.isidentifier() for cell in first.cells):
        return False
    if first.cells[0] and all(name.isidentifier() and name.islower() for name in header.cells):
        return False  # Such a row is no title.
    # Text in another column of numbers is more probably one bad value, which fails its task alone.
    indexes = [0] if first.cells[0] else range(len(first.cells))
    return any(
        not _MISSING_VALUE.fullmatch(first.cells[index])
        and all(_is_number(_get_cell(row, index)) for row in islice(body, 1, None))
        for index in indexes
    )


def _is_fragment(row: Row, delimiter: str, has_numeric_keys: bool) -> bool:
    """Whether a short row is a note, part of a row or differently delimited, and so no task."""
    first_cell = row.cells[0]
    if has_numeric_keys and first_cell and not _is_number(first_cell):
        return True
    other_delimiter = rf"[{DELIMITERS.replace(delimiter, '')}]\S"
    return row.cells == [row.source.strip()] and bool(re.search(other_delimiter, first_cell))


def _is_total(last: Row, others: list[Row]) -> bool:
    if not _TOTAL_LABEL.fullmatch(next(filter(None, last.cells))):
        return False
    return any(
        math.isclose(_parse_number(cell), sum(_parse_number(_get_cell(row, i)) for row in others))
        for i, cell in enumerate(last.cells)
        if cell
    )


def _get_cell(row: Row, index: int) -> str:
    return row.cells[index] if index < len(row.cells) else ""


def _parse_number(cell: str) -> float:
    """0 for an empty cell, and NaN for text."""
    try:
        return float(cell.replace(",", "" if "." in cell else ".") or 0)
    except ValueError:
        return math.nan
