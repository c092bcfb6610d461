"""Checking a value before it is encoded.

msgpack's packer has no size limit, and repeats a shared object for each reference to it, so a small
value can take any amount of time and memory to encode.
"""

import math
import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from itertools import chain
from typing import Any

from msgpack import ExtType, Timestamp, packb

from transport import extensions
from transport.dataclass_state import get_state

_SCAN_BYTES_MAX = 8 << 20
# Far enough below the content limit to cover the difference between pickle's and msgpack's sizes.
_SECOND_SCAN_BYTES_MAX = 64 << 20
_FIRST_WALK_CONTAINERS_MAX = 10_000
# Charged for each extension value, because a scan takes as long for one as for this many bytes.
_EXTENSION_COST_BYTES = 512
_SLICE_LENGTH = 1 << 16
_SHORT_ITEMS_MAX = 3
_CONTAINER_TYPES = list, dict
_SCALAR_TYPES = frozenset([type(None), bool, int, float])


class _ScanIncomplete(Exception):
    """This way of measuring has reached its limit, or cannot judge the value."""


class _ByteCounter:
    def __init__(self, limit: int) -> None:
        self.byte_count, self.limit = 0, limit

    def write(self, data: Any) -> None:
        self.byte_count += len(data)
        if self.byte_count > self.limit:
            raise _ScanIncomplete


class Scanner(pickle.Pickler):
    """Shows at the speed of C that a value is small. The pickle is counted and never kept.

    Without its memo a pickler visits what the packer would, and unlike the packer it can be
    stopped, since it hands over its output in frames. One call at a time may use an instance.
    """

    def __init__(self, limit: int = _SCAN_BYTES_MAX) -> None:
        self._counter = _ByteCounter(limit)
        super().__init__(self._counter, protocol=5)
        self._unscanned: list[object] = []
        self.lowered: extensions.Lowered = {}
        # Once in the memo, the callable that `reducer_override` returns costs no lookup by name.
        self.dump(tuple)
        self.fast = True

    def is_small(self, value: object) -> bool:
        """False if `measure_large_value` must decide. Then, or on an error, discard this one."""
        self._counter.byte_count = depth = 0
        try:
            self.dump(value)
            while self._unscanned:
                if (depth := depth + 1) > extensions.NESTING_MAX:
                    return False
                parts, self._unscanned = self._unscanned, []
                self.dump(parts)
        except (_ScanIncomplete, RecursionError, MemoryError, ValueError, pickle.PicklingError):
            return False
        return True

    def reducer_override(self, value: object) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, _CONTAINER_TYPES) and type(value).__hash__:
            raise _ScanIncomplete  # It may be a dict's key.
        size, parts = _split_value(value, self.lowered)
        self._counter.byte_count += size + _EXTENSION_COST_BYTES
        if self._counter.byte_count > self._counter.limit:
            raise _ScanIncomplete
        self._unscanned.append(parts)
        return tuple, ()


def is_short_and_plain(value: Any) -> bool:
    """True for a short scalar or a dict of a few, for which this is faster than a `Scanner`."""
    if type(value) is not dict:
        if type(value) is str or type(value) is bytes:
            return len(value) < _SLICE_LENGTH
        return type(value) is int and value.bit_length() < _SLICE_LENGTH
    if len(value) > _SHORT_ITEMS_MAX:
        return False
    for key in value:
        if type(key) is not str or len(key) > _SLICE_LENGTH:
            return False
        kind = type(value[key])
        if kind not in _SCALAR_TYPES and (kind is not str or len(value[key]) > _SLICE_LENGTH):
            return False
    return True


def measure_large_value(value: object, limit: int) -> int:
    """A lower bound of the encoded size, which passes `limit` if the size is clearly beyond it."""
    # A walk is fast for a few containers that are shared often, and a scan for many that are not.
    with suppress(_ScanIncomplete):
        return measure_value(value, limit, _FIRST_WALK_CONTAINERS_MAX)
    return 0 if Scanner(_SECOND_SCAN_BYTES_MAX).is_small(value) else measure_value(value, limit)


def measure_value(value: object, limit: int, container_count_max: float = math.inf) -> int:
    """A close lower bound of the encoded size, counted only until it passes `limit`.

    A shared container is visited once. Raises TypeError or ValueError for a refused value.
    """
    total = 0
    # Each entry keeps its container alive, so that no id is reused. The size is None while open.
    visited: dict[int, tuple[object, int | None]] = {}
    stack: list[tuple[object, int, Iterator[Any]]] = [(None, 0, iter([value]))]
    while stack and total <= limit:
        for item in stack[-1][2]:
            kind = type(item)
            if kind is str:
                total += 1 + measure_text(item, limit)
            elif kind in _SCALAR_TYPES:
                total += _measure_scalar(item)
            elif kind is bytes or kind is bytearray:
                total += 2 + len(item)
            elif id(item) not in visited:
                if len(visited) >= container_count_max:
                    raise _ScanIncomplete
                visited[id(item)] = item, None
                size, children = _open_container(item)
                stack.append((item, total, children))
                total += size
                break
            elif (known_size := visited[id(item)][1]) is None:
                raise ValueError("the value is nested too deeply or contains itself")
            else:
                total += known_size
            if total > limit:
                break
        else:
            container, start, _ = stack.pop()
            visited[id(container)] = container, total - start
    return total


def measure_text(text: str, limit: int) -> int:
    """Its length in UTF-8, counted only until it passes `limit`."""
    size = len(text)
    if not text.isascii():
        for start in range(0, len(text), _SLICE_LENGTH):
            if size > limit:
                break
            part = text[start : start + _SLICE_LENGTH]
            size += len(part.encode(errors="surrogatepass")) - len(part)
    return size


def _measure_scalar(value: Any) -> int:
    try:
        return len(extensions.pack_scalar(value))
    except OverflowError:
        return int.bit_length(value) // 4


def _open_container(value: Any) -> tuple[int, Iterator[Any]]:
    """The bytes that it takes itself, and its children."""
    if type(value) is dict:
        for key in value:
            if type(key) is not str:
                _check_key(key)
        return 1, chain(value, value.values())
    if type(value) is list or type(value) is tuple:
        size = 1 if type(value) is list else 3
        return size, _pack_scalar_slices(value) if len(value) > 64 else iter(value)
    size, parts = _split_value(value, {})
    return size, iter(() if parts is None else [parts])


def _pack_scalar_slices(items: Any) -> Iterator[Any]:
    """The items, with each run of scalars replaced by bytes of the same encoded size."""
    for start in range(0, len(items), _SLICE_LENGTH):
        part = list(items[start : start + _SLICE_LENGTH])
        if _SCALAR_TYPES.issuperset(map(type, part)):
            with suppress(OverflowError):
                part = [packb(part, buf_size=1024)[5:]]
        yield from part


def _split_value(value: Any, lowered: extensions.Lowered) -> tuple[int, object]:
    """For a value that is not plain: the size of its raw data, and its other parts or None."""
    kind = type(value)
    if kind is memoryview:
        if value.format != "B" or value.ndim != 1:
            raise TypeError(
                f"a memoryview of format {value.format!r} and shape {value.shape} "
                "would arrive as bytes that do not equal it"
            )
        return value.nbytes, None
    if kind is ExtType:
        if value.code <= extensions.LAST_RESERVED_CODE:
            raise ValueError(f"the ExtType code {value.code} is reserved")
        return len(value.data), None
    if kind is Timestamp:
        return 6, None
    if extensions.is_array(value):
        return value.nbytes, extensions.describe_array(value)
    code, parts = extensions.lower_value(value)
    lowered[id(value)] = value, code, parts
    return 0, parts


def _check_key(key: object) -> None:
    """Refuse a key that holds a hashable subclass of list or dict, which arrives as its base."""
    if isinstance(key, _CONTAINER_TYPES):
        if type(key).__hash__:
            kind = type(key).__qualname__
            raise TypeError(f"a dict key that is or holds a {kind} would arrive unhashable")
    elif isinstance(key, tuple) or is_dataclass(type(key)):
        for part in key if isinstance(key, tuple) else get_state(key)[0].values():
            _check_key(part)
