"""Pickling an agent's own data for its checkpoint. Mail never comes this way."""

import io
import pickle
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, SimpleNamespace
from typing import Any, ClassVar, NoReturn
from weakref import WeakSet

import cloudpickle
from xxhash import xxh3_64

from actors.agent.exception_pickling import reduce_exception
from actors.agent.trial_load import run_trial_load
from actors.values.errors import InvalidContent
from transport.codec import CONTENT_BYTES_MAX
from transport.extensions import homeless_classes, is_array

_loadable_types = WeakSet[type]()
"""The types of which an instance has passed a trial load in this process."""


class _TooLarge(Exception):
    def __str__(self) -> str:
        return f"it takes more than the limit of {CONTENT_BYTES_MAX >> 20} MiB"


class _BoundedBuffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > CONTENT_BYTES_MAX:
            raise _TooLarge
        return super().write(data)


def _refuse_file(file: io.TextIOWrapper) -> NoReturn:
    raise TypeError(f"cannot pickle the open file {file.name!r}")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    # cloudpickle would turn an open file into a StringIO.
    dispatch_table: ClassVar[Any] = ChainMap(
        {io.TextIOWrapper: _refuse_file}, cloudpickle.Pickler.dispatch_table
    )

    def __init__(self, file: object, protocol: int = 5) -> None:
        super().__init__(file, protocol)
        self.instance_types: set[type] = set()

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type | FunctionType):
            self.instance_types.add(type(value))
            if isinstance(value, BaseException) and type(value).__module__ != "builtins":
                return reduce_exception(value, replace_unpicklable=False)
            # NumPy copies an array that is not contiguous before the buffer sees its size.
            if is_array(value) and value.nbytes > CONTENT_BYTES_MAX:
                raise _TooLarge
        is_scripts_class = isinstance(value, type) and value.__module__ == "__main__"
        if is_scripts_class and "<locals>" not in value.__qualname__:
            return _todays_class, (value.__qualname__, cloudpickle.dumps(value))
        return super().reducer_override(value)


def _todays_class(name: str, stored: bytes) -> Any:
    """A script that is run again defines its classes again. The stored one stands in for none."""
    defined: object = sys.modules["__main__"]
    for part in name.split("."):
        defined = getattr(defined, part, None)
    if isinstance(defined, type):
        return defined
    return homeless_classes.get(("__main__", name)) or pickle.loads(stored)


def _discard(_data: object) -> None:
    pass


def _check_loadable(value: object, instance_types: set[type]) -> None:
    """Only a new type costs a trial load, so that a turn's end does not pay for one each time."""
    if not all(kind in _loadable_types for kind in instance_types):
        # A copy's finalizer could release what the original still uses.
        skipped_types = tuple(kind for kind in instance_types if hasattr(kind, "__del__"))
        try:
            run_trial_load(value, _Pickler, skipped_types)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise pickle.PicklingError(f"its pickle would not load ({cause})") from None
        _loadable_types.update(instance_types)


def dumps_naming_culprit(whole: object, name: str, parts: Iterable[tuple[object, object]]) -> bytes:
    """Pickle `whole`. If that fails, say which of its keyed `parts` is to blame."""
    buffer = _BoundedBuffer()
    pickler = _Pickler(buffer)
    try:
        pickler.dump(whole)
        if pickler.instance_types:
            _check_loadable(whole, pickler.instance_types)
    except _TooLarge as error:
        buffer.close()
        raise InvalidContent(f"{name} cannot be stored: {error}") from None
    except Exception as error:
        # One pickler for all parts visits what they share only once.
        pickler = _Pickler(SimpleNamespace(write=_discard))
        for key, part in parts:
            try:
                pickler.instance_types.clear()
                pickler.dump((key, part))
                _check_loadable((key, part), pickler.instance_types)
            except Exception as own_error:
                raise InvalidContent(f"{name}[{key!r}] cannot be stored: {own_error}") from None
        raise InvalidContent(f"{name} cannot be stored: {error}") from None
    return buffer.getvalue()


def hash_blocks(blocks: Iterable[object]) -> Iterator[int]:
    """For each block, a hash of it and all before it. It stops at one that cannot be pickled.

    An object is visited once, however many references and blocks lead to it.
    """
    hasher = xxh3_64()

    def write(data: Any) -> None:
        hasher.update(data.raw() if type(data) is pickle.PickleBuffer else data)

    pickler = _Pickler(SimpleNamespace(write=write))
    with suppress(Exception):
        for block in blocks:
            pickler.dump(block)
            yield hasher.intdigest()
