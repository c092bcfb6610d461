"""Pickling a pool's items and results, when workers cannot import the script that made them.

The script's functions and classes go to each worker once, as *definitions*, and share one
namespace there. So a worker behaves as one that was forked from the script would.
"""

import io
import pickle
import sys
import threading
from functools import cache
from types import FunctionType
from typing import Any

import cloudpickle

from actors.agent.by_value import ByValuePickler, list_contained_secrets
from actors.agent.sealing import seal
from actors.values.environment import get_secrets
from actors.values.errors import InvalidHandler

SCRIPT = "__main__"
_SCRIPT_MARK = SCRIPT.encode()

# In a worker, which serves one pool for all its life.
received_definitions: list[bytes] = []
_namespace: dict[str, Any] = {"__name__": SCRIPT}
_versions: dict[str, int] = {}


def _plain_pickle(value: object) -> bytes | None:
    """Much the faster way, for a value that holds nothing of the script."""
    try:
        data = pickle.dumps(value, 5)
    except Exception:
        return None
    return None if _SCRIPT_MARK in data else data


def is_top_level(value: Any) -> bool:
    return (
        isinstance(value, type | FunctionType)
        and value.__module__ == SCRIPT
        and value.__qualname__.isidentifier()
    )


class ItemPickler:
    """The side of the pool's owner. It is safe to call from several threads."""

    def __init__(self) -> None:
        self.definitions: list[bytes] = []
        self._numbers: dict[object, int | None] = {}
        self._bindings: dict[str, tuple[int, object]] = {}
        self._lock = threading.RLock()

    def dumps(self, value: object) -> bytes:
        return _plain_pickle(value) or self._dumps_by_value(value)

    def dumps_call(self, function: object, args: object, kwargs: object) -> bytes:
        """For `run_call`. A function that is already defined goes as its number."""
        number = self._numbers.get(function) if type(function) is FunctionType else None
        return self.dumps((function if number is None else None, number, args, kwargs))

    def define(self, value: object) -> int | None:
        """Its place among the definitions. None while it is itself being pickled."""
        if value not in self._numbers:
            self._numbers[value] = None
            try:
                self.definitions.append(self._dumps_by_value(value))
            finally:
                del self._numbers[value]
            self._numbers[value] = len(self.definitions) - 1
        return self._numbers[value]

    def version(self, name: str, value: object) -> int:
        """How often the script has bound that global anew."""
        version, bound = self._bindings.get(name, (0, value))
        self._bindings[name] = version + (bound is not value), value
        return self._bindings[name][0]

    def _dumps_by_value(self, value: object) -> bytes:
        with self._lock:
            data = _dumps_by_value(value, self)
        return seal(data, is_owner=True) if list_contained_secrets(data, get_secrets()) else data


class _StandalonePickler(ItemPickler):
    def define(self, value: object) -> None:
        """Each pickle holds all that it needs."""


def dumps_standalone(value: object) -> bytes:
    """For any process. The functions of all such pickles share one namespace there."""
    return _dumps_by_value(value, _StandalonePickler())


def _dumps_by_value(value: object, owner: ItemPickler) -> bytes:
    buffer = io.BytesIO()
    pickler = _ByValue(buffer, owner)
    try:
        pickler.dump(value)
    except InvalidHandler:
        raise
    except Exception:
        if cause := pickler.describe_unpicklable_variable():
            raise InvalidHandler(cause) from None
        raise
    return buffer.getvalue()


class _ByValue(ByValuePickler):
    def __init__(self, file: io.BytesIO, owner: ItemPickler) -> None:
        super().__init__(file)
        self._owner = owner

    def reducer_override(self, value: Any) -> Any:
        if is_top_level(value) and (number := self._owner.define(value)) is not None:
            return _definition, (number,)
        reduced = super().reducer_override(value)
        if type(value) is not FunctionType or value.__globals__.get("__name__") != SCRIPT:
            return reduced
        if reduced is NotImplemented:
            return reduced
        make, (code, _, *rest), (attributes, slots), _, _, set_state = reduced
        used = {
            name: (self._owner.version(name, bound), bound)
            for name, bound in slots["__globals__"].items()
        }
        state = set_state, (attributes, slots | {"__globals__": {}}), used
        arguments = make, code, value.__code__.co_filename, rest
        return _make_function, arguments, state, None, None, _fill_function


@cache
def _definition(number: int) -> Any:
    return pickle.loads(received_definitions[number])


def run_call(call: Any) -> object:
    function, number, args, kwargs = call
    return (function if number is None else _definition(number))(*args, **kwargs)


def _make_function(make: Any, code: Any, file_name: str, rest: list[Any]) -> object:
    # cloudpickle blanks the file name, which a traceback needs.
    return make(code.replace(co_filename=file_name), _namespace, *rest)


def _fill_function(function: FunctionType, state: tuple[Any, Any, dict[str, Any]]) -> None:
    set_state, parts, used = state
    set_state(function, parts)
    for name, (version, value) in used.items():
        # What the worker has made of a global stays, until the script binds it anew.
        if _versions.get(name, 0) != version or name not in _namespace:
            _versions[name], _namespace[name] = version, value


def dumps_result(value: object, *, owner_is_script: bool) -> bytes:
    """The worker's side."""
    if data := _plain_pickle(value):
        return data
    buffer = io.BytesIO()
    (_ToScript if owner_is_script else cloudpickle.Pickler)(buffer, protocol=5).dump(value)
    return buffer.getvalue()


class _ToScript(cloudpickle.Pickler):  # type: ignore[misc]
    """A class that went back by value would overwrite the methods of the original."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and is_top_level(value):
            return _class_of_script, (value.__qualname__,)
        return super().reducer_override(value)


def _class_of_script(name: str) -> object:
    return getattr(sys.modules[SCRIPT], name)
