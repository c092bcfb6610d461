import csv
import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actors
from actors.cli.task_files import TaskFile

ROWS = [{"name": "Zoë", "note": "a, b"}, {"name": "007", "note": ""}]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return TaskFile(tmp_path / name, **options).read()

    return read


def test_lines_are_text_and_keep_their_numbers(read):
    content = "\ufeff1\r\n\r\n  two words \r{not json\na\u2028b"
    assert read("t.txt", content) == [(1, "1"), (3, "two words"), (4, "{not json"), (5, "a\u2028b")]


def test_json_lines_may_be_any_value(read):
    content = 'null\n""\n\n{"a": [1]}\r\n'
    assert read("t.JSONL", content) == [(1, None), (2, ""), (4, {"a": [1]})]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('name,note\nZoë,"a, b"\n007,\n', {}),
        ('\ufeffname,note\r\nZoë,"a, b"\r\n007,', {}),
        ('name,note\rZoë,"a, b"\r007,\r', {}),
        ("name;note\nZoë;a, b\n007;\n", {}),
        ("name\tnote\nZoë\ta, b\n007\t\n", {}),
        ("sep=|\nname|note\nZoë|a, b\n007|\n", {}),
        ('\n,,\nname , note,\nZoë , "a, b",\n,,\n\n007,,\n', {}),
        ('Report\n\nname,note\nZoë,"a, b"\n007,\n', {"skip_lines": 1}),
        ("name:note\nZoë:a, b\n007:\n".encode("cp1252"), {"encoding": "cp1252", "delimiter": ":"}),
        ("name\tnote\nZoë\ta, b\n007\t\n".encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_csv_is_read_however_it_was_saved(read, content, options):
    assert [task for _, task in read("t.csv", content, **options)] == ROWS


def test_a_column_is_chosen_whatever_its_letter_case(read):
    assert read("t.csv", 'Prompt,id\n"two\nlines",1\nx,2\n', column="prompt") == [
        (2, "two\nlines"),
        (4, "x"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("t.jsonl", '1\n{"a": }\n', {}, "line 2: not JSON at column 7"),
        ("t.jsonl", "[" * 100_000, {}, "line 1: this JSON cannot be read"),
        ("t.json", '{"tasks": [1, 2]}', {}, "not an array of tasks"),
        ("t.json", "[1,\n2,\n}", {}, "line 3: not JSON at column 1"),
        ("t.jsonl", "[1, 2]\n", {}, "its only line is a JSON array"),
        ("t.yml", "- a\n- b\n", {}, "YAML is not a supported format"),
        ("t.txt", "# x\n---\n- id: 1\n  text: a\n", {}, "YAML is not a supported format"),
        ("t.xlsx", b"PK\3\4\xff", {}, "XLSX is not a supported format"),
        ("t.txt", "```\na\n```\n", {}, "code fence"),
        ("t.txt.gz", gzip.compress(b"a\n" * 99, mtime=0)[:-9], {}, "gzip data is damaged"),
        ("t.txt", b"ok\nZo\xeb\n", {}, "line 2: this is not utf-8 text; use --encoding"),
        ("t.txt", "ab".encode("utf-16-le"), {}, "line 1: it holds a NUL"),
        ("t.txt", "a", {"encoding": "klingon"}, "klingon is unknown"),
        ("t.txt", "a", {"column": "a"}, "--column needs CSV"),
        ("t.csv", "a,b\n1,2\n", {"column": "c"}, "line 2: there is no column 'c' among 'a', 'b'"),
        ("t.csv", "a,b\n1,2\n1,2,3\n", {}, "line 3: it has 3 columns"),
        ("t.csv", "a,b\n1,2\n3,4\nExported today\n", {}, "line 4: it has 1 column"),
        ("t.csv", "a,b,c\n1,x,2\n2,broken\nline,3\n", {}, "line 4: it has 2 columns"),
        ("t.csv", "a,b\nx,y\nz;w\n", {}, "line 3: it has 1 column"),
        ("t.csv", "1,2\n3\n", {"header": False}, "line 2: it has 1 column"),
        ("t.csv", "a,b\nx,1\ny,2.5\nTotal,3.5\n", {}, "line 4: this row holds the totals"),
        ("t.csv", "a,b\n,kg\nx,1\ny,2\n", {}, "line 2: this row looks like column names or"),
        ("t.csv", 'a,b\n1,"x\n2,y\n3,5"\n', {}, "line 2: .* would be merged"),
        ("t.tsv", 'a\tb\nx\t"x\ny\t5"\n', {}, "line 2: .* would be merged"),
        ("t.tsv", 'a\tb\tc\n1\t"x\t5"\n', {}, "line 2: .* would be merged"),
        ("t.tsv", 'a\tb\n1\t"x"\n', {}, "line 2: .* may be part of the cell"),
        ("t.tsv", 'a\tb\n1\t"x\ny"\n2\t"x" y\n', {}, "line 4: a quotation mark"),
        ("t.csv", 'a,b\n1,2\n"x,2\n3,4\n', {}, "line 3: a quotation mark"),
        ("t.csv", "a,a\n1,2\n", {}, "line 1: the header names 'a' twice"),
        ("t.csv", "a,b\n1,2\na,b\n", {}, "line 3: it repeats the header"),
        ("t.csv", "Report\na;b\n1;2\n", {}, "--skip-lines"),
        ("t.csv", "Report,\na,b\n1,2\n", {}, "use --skip-lines 1"),
        ("t.csv", "a,,c\n1,2,3\n", {}, "line 1: column 2 has no name"),
        ("t.csv", "a,b;c\n1,2;3\n", {}, "use --delimiter"),
        ("t.csv", "a", {"delimiter": "ab"}, "one character"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named(read, name, content, options, message):
    with pytest.raises(actors.InvalidRequest, match=message):
        read(name, content, **options)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
@pytest.mark.parametrize(
    "cell",
    [
        "    total = a + b\n    return total\n",
        "def f():\n\treturn 1",
        "x = 1\ny = f(x, 2)",
        "a\r\nb\rc",
        "a\n\n\ufeffb",
        "  ",
        '"quoted"',
    ],
)
def test_a_quoted_cell_arrives_exactly(read, name, cell):
    quoted = cell.replace('"', '""')
    delimiter = "," if name == "t.csv" else "\t"
    content = f'id{delimiter}text\r\n1{delimiter}"{quoted}"\r\n'
    assert read(name, content) == [(2, {"id": "1", "text": cell})]


@pytest.mark.parametrize(
    "cells",
    [
        ['"Hello" is a greeting', '"Hi"'],
        ['"open', "plain"],
        ['"open', 'a 5" nail', '6"'],
        ['a "b"'],
    ],
)
def test_quotation_marks_in_tsv_are_text_if_they_cannot_be_syntax(read, cells):
    content = "id\ttext\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells))
    assert [task for _, task in read("t.tsv", content, column="text")] == cells


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("t.csv", ",a\n0,x\n1,y\n", {}, [{"a": "x"}, {"a": "y"}]),
        ("t.csv", '"","a"\n"1","x"\n', {}, [{"a": "x"}]),
        ("t.csv", ",0\nlabel,x\n", {}, [{"": "label", "0": "x"}]),
        ("t.csv", "a,b\n1\n2,x\n", {}, [{"a": "1", "b": ""}, {"a": "2", "b": "x"}]),
        ("t.csv", "a,2020\nx,5\n", {}, [{"a": "x", "2020": "5"}]),
        ("t.csv", "a,b\nx,?\ny,1\nz,2\n", {"column": "b"}, ["?", "1", "2"]),
        ("t.csv", "a,b\nx,1\ny,2\nsum,9\n", {"column": "a"}, ["x", "y", "sum"]),
        ("t.tsv", "a\nx, y\nz, w\n", {}, [{"a": "x, y"}, {"a": "z, w"}]),
        ("t.csv", "1,2\n3,4\n", {"header": True}, [{"1": "3", "2": "4"}]),
        ("t.csv", "1,2\n3,4\n", {"header": False}, [["1", "2"], ["3", "4"]]),
        ("t.csv", "1,2\n3,4\n", {"header": False, "column": "2"}, ["2", "4"]),
        ("t.csv", 'a,b\n1,"x\n2,5"\n', {"quoting": "none", "column": "b"}, ['"x', '5"']),
        ("t.csv", 'a,b\n1,"x\n2,5"\n', {"quoting": "csv", "column": "b"}, ["x\n2,5"]),
        ("t.json", '[1, [2], {"a": 3}]', {}, [1, [2], {"a": 3}]),
        ("t.json", '{"a": 1}\n{"a": 2}\n', {}, [{"a": 1}, {"a": 2}]),
        ("t.jsonl", "[1, 2]\n[3]\n", {}, [[1, 2], [3]]),
        ("t.jsonl", "[1, 2]\n", {"format": "jsonl"}, [[1, 2]]),
        ("t.CSV.GZ", gzip.compress(b"a;b\nx;y\n", mtime=0), {}, [{"a": "x", "b": "y"}]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_common_exports_are_read(read, name, content, options, expected):
    assert [task for _, task in read(name, content, **options)] == expected


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t.txt"])
def test_each_element_of_a_json_array_is_a_task_with_its_line(read, name):
    assert read(name, json.dumps([{"a": "],"}, 2], indent=1)) == [(2, {"a": "],"}), (5, 2)]


@pytest.mark.parametrize("byte", [b"a", b"\n"])
def test_a_gzip_bomb_is_refused(read, byte):
    member_count = 4096 if byte == b"a" else 6
    with pytest.raises(actors.InvalidRequest, match="256 MiB or 5,000,000 lines"):
        read("t.txt.gz", gzip.compress(byte * 2**20) * member_count)


@pytest.mark.parametrize(
    "lines",
    [
        ["https://example.org/a", "https://example.org/b"],
        ["17", "4"],
        ["2024-03-01", "2024-03-02"],
        ["a@example.org", "b@example.org"],
        ["/data/a", "/data/b"],
        ["cat.png", "dog.png"],
        ["task-1", "task-2"],
        ["What is a monad?", "Why?"],
    ],
)
def test_a_first_row_of_data_is_not_taken_as_the_header(read, lines):
    with pytest.raises(actors.InvalidRequest, match=r"line 1: .* looks like data; use --no-header"):
        read("t.csv", "\n".join(lines))
    assert read("t.csv", "\n".join(lines), header=False) == list(enumerate(lines, 1))


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "title",
    ["Report\n", "Report,\n,\n", "Report, March\n", "By: me\nOn: 2024-03-01\n\n", ",Group\n"],
)
def test_the_hint_for_a_title_leads_to_the_clean_result(read, title, delimiter):
    table = "id,text\n1,a\n2,b\n".replace(",", delimiter)
    with pytest.raises(actors.InvalidRequest, match="title") as caught:
        read("t.csv", title + table)
    skip_lines = int(re.search(r"--skip-lines (\d+)", str(caught.value))[1])
    tasks = [task for _, task in read("t.csv", title + table, skip_lines=skip_lines)]
    assert tasks == [{"id": "1", "text": "a"}, {"id": "2", "text": "b"}]


@pytest.mark.parametrize(
    "content",
    ["a,b\nx,y,z\nv,w,u\n", "a,,c\nx,y,z\nv,w,u\n", "text\nHi, you\nBye, all\n", "a,a\nx,y\nz,w\n"],
)
def test_no_hint_skips_a_real_header(read, content):
    with pytest.raises(actors.InvalidRequest) as caught:
        read("t.csv", content)
    assert " --" not in str(caught.value)


CELL = st.text("ab ,;|\t\"'\r\né", max_size=6)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(CELL.filter(bool), CELL), max_size=5), st.sampled_from(",;\t|"), st.data()
)
def test_whatever_csv_writes_is_read_back(tmp_path_factory, rows, delimiter, data):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    is_padded = any(cell != cell.strip() for row in rows for cell in row)
    quoting = csv.QUOTE_ALL if is_padded or data.draw(st.booleans()) else csv.QUOTE_MINIMAL
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("x", "y"), *rows])
    assert [task for _, task in TaskFile(path).read()] == [{"x": x, "y": y} for x, y in rows]
