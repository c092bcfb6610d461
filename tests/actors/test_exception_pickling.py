"""An exception keeps its type, message and attributes, whatever its constructor requires."""

import dataclasses
import io
import json
import pickle
import subprocess
import threading
import urllib.error

import cloudpickle
import pytest

from actors.agent.exception_pickling import reduce_exception


class ExceptionPickler(cloudpickle.Pickler):
    def reducer_override(self, value):
        if isinstance(value, BaseException):
            return reduce_exception(value)
        return super().reducer_override(value)


def copy_exception(error):
    buffer = io.BytesIO()
    ExceptionPickler(buffer).dump(error)
    return pickle.loads(buffer.getvalue())


class ApiError(Exception):
    def __init__(self, status, *, body):
        super().__init__(f"{status}: {body}")
        self.status, self.body = status, body


class PrefixedError(ValueError):
    def __init__(self, text):
        super().__init__(f"prefix: {text}")


class DiskError(OSError):
    __slots__ = ("device",)

    def __init__(self, device):
        super().__init__(28, "full", "/data")
        self.device = device


class ReplyError(json.JSONDecodeError):
    def __init__(self):
        super().__init__("bad reply", "{", 1)


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    code: int


@pytest.mark.parametrize(
    "error",
    [
        ApiError(429, body={"retry": 1}),
        PrefixedError("once"),
        DiskError("sda"),
        ReplyError(),
        FrozenError(code=3),
        json.JSONDecodeError("bad", "{", 1),
        FileNotFoundError(2, "missing", "a.txt"),
        OSError("no errno"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        SyntaxError("bad", ("a.py", 1, 2, "x y")),
        ModuleNotFoundError("missing", name="torch"),
        StopIteration(5),
        KeyError("key"),
        subprocess.CalledProcessError(returncode=2, cmd=["ls"], output=b"text"),
        urllib.error.URLError("refused"),
        ExceptionGroup("several", [ApiError(500, body="")]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_keeps_its_type_text_and_attributes(error):
    copy = copy_exception(error)

    assert (type(copy), str(copy), repr(copy)) == (type(error), str(error), repr(error))
    assert vars(copy) == vars(error)
    for name in ("errno", "filename", "device", "name", "value", "lineno"):
        assert getattr(copy, name, None) == getattr(error, name, None)


def test_only_the_unpicklable_parts_are_replaced():
    lock = threading.Lock()
    error = ApiError(429, body=lock)
    error.args, error.itself = ("text", lock), error

    copy = copy_exception(error)

    assert (copy.status, copy.body, copy.args) == (429, None, ("text", repr(lock)))
    assert copy.itself is copy
