"""Carrying a handler, a working directory and an environment to another process."""

import dataclasses
import inspect
import io
import linecache
import os
import sys
import time
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from actors.agent import script_objects
from actors.agent.by_value import ByValuePickler, SecretMask, list_contained_secrets, load_masked
from actors.values.environment import (
    CARRIED_PREFIX,
    BaseEnvironment,
    get_all_variables,
    get_secrets,
    set_carried_variables,
)
from actors.values.errors import InvalidHandler, InvalidRequest
from actors.values.imports import RELOAD_VARIABLE
from actors.values.secrets import list_secrets
from transport.codec import CONTENT_BYTES_MAX
from transport.extensions import note_class

_ASYNC_RUNNER = "actors.agent.async_turns:"
_shipped_specs: dict[str, object] = {}
_reload_ids: dict[str, str] = {}


class _Pickler(ByValuePickler):
    """Notes what it leaves to be imported by name, and what a class lists in `__preload__`."""

    def __init__(self, file: io.BytesIO, mask: SecretMask | None) -> None:
        super().__init__(file, mask)
        self.references: set[str] = set()
        self.definitions: list[tuple[object, str]] = []
        """Classes and functions that are pickled by value, with their qualified names."""
        self.python: str | None = None
        """The only interpreter that can load it, if it holds bytecode."""

    def reducer_override(self, value: Any) -> Any:
        self.references.update(f"{name}:" for name in getattr(type(value), "__preload__", ()))
        if isinstance(value, CodeType):
            # cloudpickle blanks the file name, which a traceback needs.
            self.python = sys.implementation.cache_tag
            rebuild, parts = self.dispatch_table[CodeType](value)
            parts = tuple(value.co_filename if p == "<dynamic-code>" else p for p in parts)
            return _rebuild_code, (rebuild, parts, _lines_without_a_file(value))
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        reduced = super().reducer_override(value)
        if isinstance(value, type | FunctionType) and reduced is not NotImplemented:
            self.definitions.append((value, value.__qualname__))
        elif isinstance(value, ModuleType):
            if value.__name__ == "__main__":
                raise TypeError("it refers to the module __main__, which is never run again")
            if getattr(value, "__spec__", None) and sys.modules.get(value.__name__) is value:
                self.references.add(f"{value.__name__}:")
        elif reduced is NotImplemented and (isinstance(value, type) or inspect.isroutine(value)):
            module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
            is_named = name and module in sys.modules and module != "__main__"
            if is_named and not inspect.ismethod(value):
                self.references.add(f"{module}:{name}")
        return reduced


def _known_lines(file: str) -> list[str]:
    """The text of a notebook's cell, which exists only in this cache."""
    match linecache.cache.get(file):
        case (_, None, list(lines), _):
            return lines
    return []


def _lines_without_a_file(code: CodeType) -> dict[int, str]:
    # Only its own lines travel, since the rest of a cell may hold a key.
    known = _known_lines(code.co_filename)
    return {n: known[n - 1] for *_, n in code.co_lines() if n and n <= len(known)} if known else {}


def _rebuild_code(
    rebuild: Callable[..., CodeType], parts: tuple[Any, ...], lines: dict[int, str]
) -> CodeType:
    code = rebuild(*parts)
    if lines:
        lines = dict(enumerate(_known_lines(code.co_filename), 1)) | lines
        text = [lines.get(number, "\n") for number in range(1, max(lines) + 1)]
        linecache.cache[code.co_filename] = 0, None, text, code.co_filename
    return code


def is_async(handler: Callable[..., object]) -> bool:
    """A plain decorator around an async function counts too."""
    candidates = handler, type(handler).__call__, inspect.unwrap(handler)
    return any(map(inspect.iscoroutinefunction, candidates))


def describe_launch(
    handler: Callable[..., object],
    cwd: str | os.PathLike[str] | None,
    env: Mapping[str, str | None] | None,
    base: BaseEnvironment,
) -> dict[str, Any]:
    """The child takes its caller's directory and environment, with these changes."""
    _check_handler(handler)
    changes = base.compute_changes(env)
    data, pickler = _dumps(handler)
    if reload_id := _get_reload_id(pickler.references):
        changes[RELOAD_VARIABLE] = reload_id
    # A variable that `env` overrides has two values, and the handler may hold either.
    given = {f"{name}/env": changes[name] for name in env or ()}
    secrets = [*get_secrets(), *list_secrets(given)]
    if secrets := list_contained_secrets(data, secrets):
        mask = SecretMask(secrets, pickler.functions)
        data, pickler = _dumps(handler, mask)
        values = {**get_all_variables(), **given}
        changes |= {CARRIED_PREFIX + name: values[name] for name in sorted(mask.variables)}
    if is_async(handler):
        pickler.references.add(_ASYNC_RUNNER)
    try:
        here = os.getcwd()
    except FileNotFoundError:
        raise InvalidRequest("the caller's working directory has been removed") from None
    search_path = [os.path.join(here, entry) for entry in sys.path if isinstance(entry, str)]
    if added_path := changes.get("PYTHONPATH"):
        # At the end, so that the handler's modules stay those that the caller has imported.
        search_path += [os.path.join(here, entry) for entry in added_path.split(os.pathsep)]
    return {
        "handler": [
            data,
            list(dict.fromkeys(search_path)),
            sorted(pickler.references),
            pickler.python,
        ],
        "cwd": here if cwd is None else _checked_directory(cwd),
        "env": changes,
    }


def load_handler(handler: list[Any], env: dict[str, Any]) -> tuple[Any, bool]:
    """Load what `describe_launch` described. Returns the handler, and whether it is async."""
    data, _, references, python = handler
    if python not in (None, sys.implementation.cache_tag):
        raise InvalidHandler(f"the handler was stored by {python}: spawn it again with exist_ok")
    set_carried_variables(env)
    loaded, definitions = load_masked(data)
    for definition, qualified_name in definitions:
        # cloudpickle drops a class's qualified name.
        if definition.__qualname__ != qualified_name:
            definition.__qualname__ = qualified_name
        if isinstance(definition, type):
            note_class(definition)
        script_objects.publish(definition)
    return loaded, _ASYNC_RUNNER in references


def _get_reload_id(references: set[str]) -> str | None:
    """A new id after a reload, since a fork server keeps the code that it first imported."""
    names = [reference.partition(":")[0] for reference in references]
    for name in names:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec and _shipped_specs.setdefault(name, spec) is not spec:
            _shipped_specs[name], _reload_ids[name] = spec, f"{time.time_ns():020}"
    return max(filter(None, map(_reload_ids.get, names)), default=None)


def _check_handler(handler: Callable[..., object]) -> None:
    if not callable(handler):
        raise InvalidHandler(f"the handler must be callable, not {type(handler).__name__}")
    try:
        inspect.signature(handler, follow_wrapped=False).bind(None, None)
    except TypeError as error:
        raise InvalidHandler(f"the handler must take (agent, task): {error}") from None
    except ValueError:
        pass


def _dumps(handler: object, mask: SecretMask | None = None) -> tuple[bytes, _Pickler]:
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, mask)
    try:
        # The list is full by the time that it is reached.
        pickler.dump((handler, pickler.definitions))
    except Exception as error:
        cause = pickler.describe_unpicklable_variable() or (
            f"{error}. Build live things inside it, with `agent.resource`"
        )
        raise InvalidHandler(f"the handler cannot be shipped to another process: {cause}") from None
    if buffer.tell() > CONTENT_BYTES_MAX:
        raise InvalidHandler(f"the handler holds more than {CONTENT_BYTES_MAX >> 20} MiB")
    return buffer.getvalue(), pickler


def _checked_directory(cwd: str | os.PathLike[str]) -> str:
    if not isinstance(cwd, str | os.PathLike) or not os.path.isdir(cwd):
        raise InvalidRequest(f"cwd must be a directory that exists, not {cwd!r}")
    return os.path.abspath(cwd)
