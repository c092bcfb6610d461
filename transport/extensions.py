"""The values beyond plain msgpack that travel as extension types.

Reading one runs no constructor and no pickle. The codes are part of the stored format.
"""

import dataclasses
import datetime
import enum
import importlib
import io
import math
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, reduce
from types import ModuleType
from typing import Any

from msgpack import ExtType, Packer, Unpacker, unpackb

from transport.dataclass_state import create_instance, get_field_names, get_state

_PLAIN, TUPLE, BIG_INTEGER, DATETIME, DATACLASS, ARRAY, ENUM, DATE, TIMEDELTA = range(9)
LAST_RESERVED_CODE = TIMEDELTA
BIN32, STR32, _EXT32 = b"\xc6", b"\xdb", b"\xc9"
_ARRAY_HEAD_BYTES = 4096
NESTING_MAX = 64  # Each level takes 40 KiB of the reader's C stack.

Lowered = dict[int, tuple[object, int, object]]
"""By id: a value, and the code and parts that `lower_value` has returned for it."""

_SCALAR_BASES: dict[type, Callable[[Any], object]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
}
_PLAIN_BASES: dict[type, Callable[[Any], object]] = {**_SCALAR_BASES, list: list, dict: dict}

pack_scalar: Callable[[object], bytes] = Packer(strict_types=True, buf_size=1024).pack
"""Only for one short scalar. A lone surrogate or a big integer raises.

Threads can share this packer: the garbage collector can run in it only while it creates an
exception, and for a scalar it has written nothing by then.
"""

_may_import_classes = True
_failed_imports: set[tuple[str, ...]] = set()
_interrupted_imports: set[str] = set()

homeless_classes: dict[tuple[str, str], type] = {}
"""What this process last meant by a module and a name that it cannot import."""


def note_class(kind: type) -> list[Any]:
    homeless_classes[kind.__module__, kind.__qualname__] = kind
    return [kind.__module__, kind.__qualname__]


def disable_class_imports() -> None:
    """From now on, decoding imports no module and runs no user code in this process.

    An enum member or a NumPy float or string becomes its plain value. A dataclass, a datetime or
    an array stays an `ExtType`, which encodes to the same bytes again.
    """
    global _may_import_classes
    _may_import_classes = False


def pack(
    value: object, depth: int = 0, lowered: Lowered | None = None, plain_scalars: bool = False
) -> bytes:
    """Encode with a packer of its own, since extensions run Python code and may nest.

    With `plain_scalars`, an instance of a scalar type, such as a `StrEnum`, loses its class.
    """

    def lower(item: object) -> object:
        if depth >= NESTING_MAX:
            raise ValueError(f"tuples and dataclasses are nested more than {NESTING_MAX} deep")
        if plain_scalars and type(item) is not int:
            for base, convert in _SCALAR_BASES.items():
                if isinstance(item, base):
                    return convert(item)
        if lowered and id(item) in lowered:
            _, code, parts = lowered[id(item)]
        else:
            code, parts = lower_value(item)
        if code == _PLAIN:
            return parts
        if code == ARRAY:
            return ExtType(code, pack(parts, depth + 1))
        # msgpack packs one level more than it unpacks, so the parts are packed inside a list.
        return ExtType(code, pack([parts], depth + 1, lowered, plain_scalars)[1:])

    packer = Packer(default=lower, strict_types=True, unicode_errors="surrogatepass", buf_size=256)
    packed: bytes = packer.pack(value)
    return packed


def unpack(data: bytes | memoryview) -> Any:
    """A dict with a key that is unhashable in this process becomes a list of its pairs."""
    try:
        return unpackb(data, **UNPACK_OPTIONS)
    except Exception:
        return unpackb(data, object_pairs_hook=_build_dict, **UNPACK_OPTIONS)


def _build_dict(pairs: list[tuple[Any, Any]]) -> object:
    try:
        return dict(pairs)
    except Exception:
        return pairs


def lower_value(value: Any) -> tuple[int, object]:
    """The extension's code and parts. Raises TypeError or ValueError if none would equal it."""
    kind: type = type(value)
    if kind is tuple:
        return TUPLE, list(value)
    if kind is int:
        return BIG_INTEGER, hex(value)
    if isinstance(value, enum.Enum):
        # A value of another type may not equal its own copy, so the reader gets the name too.
        names = [] if type(value._value_) in (int, str) else [value._name_]
        return ENUM, [*note_class(kind), value._value_, *names]
    if dataclasses.is_dataclass(kind):
        return DATACLASS, [*note_class(kind), *get_state(value)]
    if is_array(value):
        return ARRAY, [*describe_array(value), value.tobytes()]
    code, parts = _lower_to_base(value)
    if not _is_restored_exactly(value):
        copy = parts if code == _PLAIN else _RAISERS[code](parts)
        if not (value == copy or copy != copy):
            zone = getattr(value, "tzinfo", None)
            raise ValueError(
                f"a value of type {kind.__qualname__}{f' with tzinfo {zone!r}' if zone else ''} "
                f"would arrive as a {type(copy).__name__} that does not equal it"
            )
    return code, parts


def _is_restored_exactly(value: Any) -> bool:
    if type(value) is datetime.datetime:
        return value.tzinfo is None or type(value.tzinfo) is datetime.timezone
    return type(value) in (datetime.date, datetime.timedelta)


def _lower_to_base(value: Any) -> tuple[int, object]:
    if isinstance(value, datetime.datetime):
        zoneinfo, zone = sys.modules.get("zoneinfo"), value.tzinfo
        key = zone.key if zoneinfo and isinstance(zone, zoneinfo.ZoneInfo) else None
        return DATETIME, [datetime.datetime.isoformat(value), key, value.fold]
    if isinstance(value, datetime.date):
        return DATE, value.toordinal()
    if isinstance(value, datetime.timedelta):
        return TIMEDELTA, [value.days, value.seconds, value.microseconds]
    if isinstance(value, tuple):
        return TUPLE, list(value)
    if isinstance(value, int) and not -(1 << 63) <= int.__int__(value) < 1 << 64:
        return BIG_INTEGER, hex(value)
    for base, convert in _PLAIN_BASES.items():
        if isinstance(value, base):
            return _PLAIN, convert(value)
    raise TypeError(f"a value of type {type(value).__qualname__} is not a msgpack value")


def is_array(value: Any) -> bool:
    """True for a NumPy array or scalar that travels as its memory."""
    if not (numpy := sys.modules.get("numpy")):
        return False
    if isinstance(value, numpy.character):
        # An array has no empty item, and drops the NULs at an item's end.
        return value[-1:] not in (("", "\0") if isinstance(value, str) else (b"", b"\0"))
    return type(value) in (numpy.ndarray, numpy.memmap) or isinstance(value, numpy.generic)


def pack_array_apart(value: Any) -> tuple[bytes, memoryview] | None:
    """An array's packed form as a head and its own memory. None for any other value."""
    numpy = sys.modules.get("numpy")
    if not numpy or type(value) is not numpy.ndarray or value.dtype.hasobject:
        return None
    memory = memoryview(numpy.ascontiguousarray(value).reshape(-1).view(numpy.uint8))
    head = pack([*describe_array(value), None], 1)[:-1] + BIN32 + len(memory).to_bytes(4)
    return _EXT32 + (len(head) + len(memory)).to_bytes(4) + bytes([ARRAY]) + head, memory


def describe_array(array: Any) -> list[Any]:
    """`[dtype, shape]`. A scalar's shape is None."""
    is_scalar = isinstance(array, sys.modules["numpy"].generic)
    return [_describe_dtype(array.dtype), None if is_scalar else list(array.shape)]


@lru_cache(maxsize=256)
def _describe_dtype(dtype: Any) -> object:
    from numpy.lib.format import descr_to_dtype, dtype_to_descr

    if dtype.hasobject:
        raise TypeError(f"an ndarray of dtype {dtype} holds Python objects")
    description = dtype_to_descr(dtype)
    if descr_to_dtype(description) != dtype:
        raise TypeError(f"an ndarray of dtype {dtype} would arrive with another dtype")
    return description


def unpack_array_apart(data: memoryview) -> object:
    """A long array, copied only once from where it lies. None for any other value."""
    if _may_import_classes and data[:1] == _EXT32 and data[5] == ARRAY:
        with suppress(Exception):
            return _raise_array(data[6:], bytes(data[6:_ARRAY_HEAD_BYTES]))
    return None


def _raise_array(data: bytes | memoryview, head: bytes) -> object:
    import numpy
    from numpy.lib.format import descr_to_dtype

    # The last part is left where it lies, which saves copying it once more.
    parts = Unpacker(io.BytesIO(head), **UNPACK_OPTIONS)
    parts.read_array_header()
    dtype, shape = descr_to_dtype(parts.unpack()), parts.unpack()
    size = dtype.itemsize * math.prod(shape or ())
    array = numpy.ndarray(shape or (), dtype, bytearray(memoryview(data)[len(data) - size :]))
    return array[()] if shape is None else array


def _decode_numpy_scalar(data: bytes) -> object:
    """Without NumPy. A stored name or amount may be one of its subclasses of str and float."""
    head = Unpacker(io.BytesIO(data))
    head.read_array_header()
    dtype, shape = head.unpack(), head.unpack()
    if shape is None and dtype == "<f8":
        return struct.unpack("<d", head.unpack())[0]
    if shape is None and dtype[:2] == "<U":
        return head.unpack().decode("utf-32-le")
    return ExtType(ARRAY, data)


def _raise_datetime(parts: list[Any]) -> datetime.datetime:
    text, zone, fold = parts
    moment = datetime.datetime.fromisoformat(text).replace(fold=fold)
    if zone is None:
        return moment
    from zoneinfo import ZoneInfo

    return moment.replace(tzinfo=ZoneInfo(zone))


def _raise_enum(parts: list[Any]) -> object:
    module, name, value, *member_names = parts
    with suppress(LookupError, ValueError):
        kind = _find_class(module, name, enum.Enum)
        if member_names and member_names[0] in kind.__members__:
            return kind[member_names[0]]
        return kind(value)
    return value


def _raise_dataclass(parts: list[Any]) -> object:
    module, name, fields, *others = parts
    with suppress(LookupError, TypeError):
        kind = _find_class(module, name, object)
        if get_field_names(kind) == tuple(fields):
            return create_instance(kind, fields, *others)
    return create_instance(_stand_in(module, name, tuple(fields)), fields, *others)


def _find_class(module: str, name: str, base: type) -> Any:
    if not _may_import_classes:
        raise LookupError(name)
    try:
        home = sys.modules.get(module) or _import_module(module)
        found: Any = reduce(getattr, name.split("."), home)
    except Exception:
        found = homeless_classes.get((module, name)) or _find_homeless_class(module, name, base)
    if not (isinstance(found, enum.EnumType) or dataclasses.is_dataclass(found)):
        raise LookupError(name)
    return found


def _import_module(name: str) -> ModuleType:
    """Raises ImportError for any failure, and does not run a module again for each record."""
    attempt = (name, *map(str, sys.path))
    if attempt not in _failed_imports:
        try:
            return importlib.import_module(name)
        except BaseException as error:
            # Ctrl-C or an interrupt must get through. If it recurs, the module itself raises it.
            if not (isinstance(error, Exception | SystemExit) or name in _interrupted_imports):
                _interrupted_imports.add(name)
                raise
            _failed_imports.add(attempt)
    raise ImportError(name)


@cache
def _find_homeless_class(module: str, name: str, base: type) -> type | None:
    """Find a class that was defined in a function, or that arrived by value from a script."""
    unvisited = [base]
    while unvisited:
        kind = unvisited.pop()
        if kind.__qualname__ == name and kind.__module__ == module:
            return kind
        unvisited += type.__subclasses__(kind)
    return None


@cache
def _stand_in(module: str, name: str, fields: tuple[str, ...]) -> type:
    """A class with the sender's name and fields, so that the value can travel back."""
    kind = dataclasses.make_dataclass(name.rpartition(".")[2], fields, unsafe_hash=True)
    kind.__module__, kind.__qualname__ = module, name
    return kind


_RAISERS: dict[int, Callable[[Any], object]] = {
    TUPLE: tuple,
    BIG_INTEGER: lambda digits: int(digits, 16),
    DATETIME: _raise_datetime,
    DATACLASS: _raise_dataclass,
    ENUM: _raise_enum,
    DATE: datetime.date.fromordinal,
    TIMEDELTA: lambda parts: datetime.timedelta(*parts),
}


def _raise(code: int, data: bytes) -> object:
    # One unreadable value must not block the records behind it.
    try:
        if code == ARRAY:
            return _raise_array(data, data) if _may_import_classes else _decode_numpy_scalar(data)
        if not _may_import_classes and code in (DATACLASS, DATETIME):
            return ExtType(code, data)
        return _RAISERS[code](unpack(data))
    except Exception:
        return ExtType(code, data)


UNPACK_OPTIONS: dict[str, Any] = {
    "ext_hook": _raise,
    "strict_map_key": False,
    "unicode_errors": "surrogatepass",
}
