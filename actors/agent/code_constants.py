"""The literals of a program's source, which tell a value that it states from one that it finds."""

import sys
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any


def walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def list_constants(more_code: Iterable[CodeType] = ()) -> list[object]:
    """Those of the code on this thread's stack, which includes the script, and of `more_code`."""
    codes = set(more_code)
    frame: Any = sys._getframe()
    while frame:
        codes.add(frame.f_code)
        frame = frame.f_back
    constants = [
        constant
        for outer in codes
        for code in walk_code(outer)
        for constant in (code.co_filename, code.co_qualname, *code.co_consts)
    ]
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            constants += constant
    return constants
