"""Splitting CSV into rows, and deciding whether its quotation marks are syntax or text.

The `csv` module does not tell whether a cell was quoted, and only unquoted cells are stripped.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from actors.cli.task_text import LINE_END, TaskFileError, count_line_ends, iterate_lines

Quoting = Literal["csv", "none"]

_LINE = re.compile(r"\ufeff?([^\r\n]*)(?:\r\n?|\n|\Z)")
# Excel quotes a cell with a comma in TSV too.
_NEEDS_QUOTES = re.compile(r'[\t\r\n",]|^\s|\s$|^$')
_QUOTING_HINT = (
    "use --quoting none if quotation marks are text, or --quoting csv if they are syntax"
)


class Row(NamedTuple):
    line: int
    cells: list[str]
    source: str
    quoted_cells: tuple[str, ...] = ()
    literal_quote_cells: tuple[str, ...] = ()
    """Unquoted cells that contain a quotation mark."""

    @property
    def has_unclosed_quote(self) -> bool:
        return any(cell.startswith('"') for cell in self.literal_quote_cells)


def read_rows(text: str, delimiter: str, quoting: Quoting | None) -> list[Row]:
    """The rows that are not empty. With `quoting=None`, ambiguous quotation marks are an error."""
    if quoting == "none":
        return _split_literally(text, delimiter)
    rows = list(iterate_rows(text, delimiter))
    if quoting is None and rows:
        merged_rows = [row for row in rows[1:] if _may_be_merged(row, rows[0], delimiter)]
        if delimiter == "\t" and _has_literal_quotes(rows, {row.line for row in merged_rows}):
            return _split_literally(text, delimiter)
        if merged_rows:
            raise TaskFileError(
                merged_rows[0].line,
                "a pair of quotation marks encloses what look like separate rows or cells, "
                f"which would be merged; {_QUOTING_HINT}",
            )
    for row in rows:
        if row.has_unclosed_quote:
            raise TaskFileError(
                row.line,
                "a quotation mark is out of place or never closed; enclose the whole cell in "
                "quotation marks, and double those inside it",
            )
    return rows


def iterate_rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not empty. A cell that is not correctly quoted is taken literally."""
    escaped = re.escape(delimiter)
    padding = rf"[^\S\r\n{escaped}]*"
    match_cell = re.compile(
        rf'(?:{padding}"([^"]*(?:""[^"]*)*)"{padding}|([^\r\n{escaped}]*))({escaped}|\r\n?|\n|\Z)'
    ).match
    line, position = 1, 0
    while position < len(text):
        match = _LINE.match(text, position)
        assert match
        if '"' not in match[1]:
            row = Row(line, _split_line(match[1], delimiter), match[1])
            line, position = line + 1, match.end()
        else:
            start = position = match.start(1)
            cells, quoted_cells, literal_quote_cells = [], [], []
            terminator = delimiter
            while terminator == delimiter:
                match = match_cell(text, position)
                assert match
                (quoted, unquoted, terminator), position = match.groups(), match.end()
                cells.append(unquoted.strip() if quoted is None else quoted.replace('""', '"'))
                if quoted is not None:
                    quoted_cells.append(cells[-1])
                elif '"' in unquoted:
                    literal_quote_cells.append(cells[-1])
            source = text[start : match.start(3)]
            row = Row(line, cells, source, tuple(quoted_cells), tuple(literal_quote_cells))
            line += count_line_ends(text, start, position)
        if any(row.cells):
            yield row


def _split_line(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in line.split(delimiter)]


def _split_literally(text: str, delimiter: str) -> list[Row]:
    rows = (Row(number, _split_line(line, delimiter), line) for number, line in iterate_lines(text))
    return [row for row in rows if any(row.cells)]


def _may_be_merged(row: Row, header: Row, delimiter: str) -> bool:
    """Whether the lines of `row` are plausible rows too, if its quotation marks are text."""
    width = len(header.cells)
    if width == 1 or not row.quoted_cells or not (delimiter == "\t" or LINE_END.search(row.source)):
        return False
    # Stray quotation marks are not doubled, and they touch the text that they enclose.
    if any('"' in cell or cell != cell.strip() for cell in row.quoted_cells):
        return False
    lines = [line for line in LINE_END.split(row.source) if line.strip()]
    if any(line.count(delimiter) != width - 1 for line in lines):
        return False
    if len(lines) == 1:
        return delimiter == "\t" and len(row.cells) < width
    # Prose and code have a space after a comma, or indentation.
    is_padded = f"{delimiter} " in header.source
    return all(
        not line[0].isspace()
        and line[0].isdigit() == lines[0][0].isdigit()
        and (is_padded or f"{delimiter} " not in line)
        for line in lines[1:]
    )


def _has_literal_quotes(rows: list[Row], merged_lines: set[int]) -> bool:
    """TSV is written both with CSV's quoting and with none. A file uses one convention."""
    if rows[0].quoted_cells:
        return False
    quoted_rows = [row for row in rows if row.quoted_cells and row.line not in merged_lines]
    quoted_cells = [cell for row in quoted_rows for cell in row.quoted_cells]
    if any(row.literal_quote_cells for row in rows):
        return not any("\t" in cell or LINE_END.search(cell) for cell in quoted_cells)
    if quoted_cells and not any(map(_NEEDS_QUOTES.search, quoted_cells)):
        raise TaskFileError(
            quoted_rows[0].line,
            f"the quotation marks around {quoted_cells[0][:40]!r} may be part of the cell; "
            f"{_QUOTING_HINT}",
        )
    return False
