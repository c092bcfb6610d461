"""Tasks from a CSV or TSV table: choosing the delimiter, and naming each row's cells."""

import re
from itertools import islice
from typing import Any

import actors
from actors.cli import task_table_checks as checks
from actors.cli.task_rows import Quoting, iterate_rows, read_rows
from actors.cli.task_text import TaskFileError

_DECLARED_DELIMITER = re.compile(r"sep=(.)(?=[\r\n])")
_SAMPLE_ROW_COUNT = 200


def read_csv(
    text: str, *, delimiter: str | None, is_tsv: bool, header: bool | None, quoting: Quoting | None
) -> list[tuple[int, Any]]:
    delimiter = "\t" if delimiter == r"\t" else delimiter
    if declared := _DECLARED_DELIMITER.match(text):
        text, delimiter = text[declared.end() :], delimiter or declared[1]
    if delimiter is None:
        delimiter = _infer_delimiter(text, is_tsv=is_tsv)
    elif len(delimiter) != 1 or delimiter in '"\r\n':
        raise actors.InvalidRequest(f"--delimiter must be one character, not {delimiter!r}")
    if not (rows := read_rows(text, delimiter, quoting)):
        return []
    if header is False:
        checks.check_equal_widths(rows)
        return [(row.line, row.cells if len(row.cells) > 1 else row.cells[0]) for row in rows]
    names, body = [name.strip() for name in rows[0].cells], rows[1:]
    if header is None:
        checks.check_header(rows)
    checks.check_body(rows, names, delimiter)
    # pandas and R write the index as an unnamed first column. Labels are data, row numbers are not.
    keeps_index = not names[0] and not all(re.fullmatch(r"\d*", row.cells[0]) for row in body)
    columns = [(i, name) for i, name in enumerate(names) if name or (i == 0 and keeps_index)]
    return [
        (row.line, {name: row.cells[i] if i < len(row.cells) else "" for i, name in columns})
        for row in body
    ]


def _infer_delimiter(text: str, *, is_tsv: bool) -> str:
    """The one that splits the header. Of several, the one that splits every row alike."""
    samples = {
        delimiter: rows
        for delimiter in checks.DELIMITERS
        if delimiter in text
        if (rows := list(islice(iterate_rows(text, delimiter), _SAMPLE_ROW_COUNT)))
    }
    widths = {delimiter: [len(row.cells) for row in rows] for delimiter, rows in samples.items()}
    candidates = [delimiter for delimiter, counts in widths.items() if counts[0] > 1]
    if is_tsv and "\t" in candidates:
        return "\t"
    scores = {each: (len(set(widths[each])) == 1, widths[each][0]) for each in candidates}
    best, *others = sorted(candidates, key=scores.__getitem__, reverse=True) or [""]
    if others and (scores[others[0]][0] or scores[others[0]] == scores[best]):
        raise TaskFileError(
            None, f"{best!r} or {others[0]!r} may separate the columns; use --delimiter"
        )
    if best and widths[best][1:2] != [1]:
        return best
    # The table has one column, or its first row is a title.
    for delimiter, rows in samples.items():
        split_count = sum(len(row.cells) > 1 and not row.literal_quote_cells for row in rows)
        if delimiter in candidates or 2 * split_count < len(rows):
            continue
        if (hint := checks.get_title_hint(rows)) or not (best or is_tsv):
            raise TaskFileError(
                rows[0].line,
                f"the first row has no {delimiter!r} and later rows do"
                + (hint or "; delete it if it is a title, or else quote those rows"),
            )
    return best or ("\t" if is_tsv else ",")
