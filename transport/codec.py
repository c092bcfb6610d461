"""Values to msgpack and back."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgpack import OutOfData, Packer, Unpacker

from transport import extensions
from transport.errors import Unencodable
from transport.extensions import BIN32, STR32
from transport.validation import Scanner, is_short_and_plain, measure_large_value, measure_text

_MIB = 1 << 20
CONTENT_BYTES_MAX = 256 * _MIB
LONG_BYTES = 1 << 16
_ENVELOPE_BYTES_MAX = 1 << 16
_KEPT_BUFFER_BYTES_MAX = 4 * _MIB
_UTF8_BYTES_MAX = 4
_PAIR = 0x92
_FIRST_BYTES_MAX = 1024

# What NumPy, msgpack and the methods of a user's subclass raise for a value that cannot be sent.
_ENCODING_ERRORS = (
    TypeError,
    ValueError,
    ArithmeticError,
    AttributeError,
    BufferError,
    LookupError,
    NotImplementedError,
)

# A call takes one of each for itself. The garbage collector can run inside them, and with it
# another thread, a finalizer or a signal handler that also encodes.
_idle_packers: list[Callable[[object], bytes]] = []
_idle_scanners: list[Scanner] = []

decode = extensions.unpack

_utf8_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyUnicode_AsUTF8", ctypes.pythonapi)
)


def encode(value: object) -> bytes:
    """The msgpack form of `value`. Raises `Unencodable` and names the cause."""
    try:
        if is_short_and_plain(value):
            return pack_plain(value) or extensions.pack(value)
        try:
            scanner = _idle_scanners.pop()
        except IndexError:
            scanner = Scanner()
        # A scan would copy a long string that is not ASCII.
        if type(value) is str or not scanner.is_small(value):
            _check_size(measure_large_value(value, CONTENT_BYTES_MAX + _ENVELOPE_BYTES_MAX))
            data = pack_plain(value) or extensions.pack(value)
        elif lowered := scanner.lowered:
            data = extensions.pack(value, 0, lowered)
            lowered.clear()
            _idle_scanners.append(scanner)
        else:
            _idle_scanners.append(scanner)
            data = pack_plain(value) or extensions.pack(value)
    except RecursionError:
        raise Unencodable("the value is nested too deeply or contains itself") from None
    except _ENCODING_ERRORS as error:
        raise Unencodable(str(error)) from None
    if len(data) > _KEPT_BUFFER_BYTES_MAX:
        _check_size(len(data))
    return data


def pack_plain(value: object) -> bytes | None:
    """Encode without any check. None if `value` needs `extensions.pack`."""
    try:
        pack = _idle_packers.pop()
    except IndexError:
        pack = Packer(strict_types=True, buf_size=1024).pack
    try:
        data = pack(value)
    except (TypeError, ValueError, OverflowError):
        return None
    if len(data) <= _KEPT_BUFFER_BYTES_MAX:
        _idle_packers.append(pack)
    return data


def _check_size(size: int) -> None:
    if size > CONTENT_BYTES_MAX + _ENVELOPE_BYTES_MAX:
        raise Unencodable(
            f"it takes at least {size:,} bytes and the limit is {CONTENT_BYTES_MAX // _MIB} MiB"
        )


def is_long(value: object) -> bool:
    size = len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 0)
    return type(size) is int and LONG_BYTES <= size <= CONTENT_BYTES_MAX


def _utf8(text: str) -> bytes | memoryview:
    if not text.isascii():
        return text.encode(errors="surrogatepass")
    # CPython holds such text as these very bytes. The view keeps it alive.
    whole = (ctypes.c_ubyte * CONTENT_BYTES_MAX).from_address(_utf8_address(text))
    vars(whole)["owner"] = text
    return memoryview(whole).cast("B")[: len(text)]


def encode_pair(first: object, second: object) -> tuple[bytes, bytes | memoryview]:
    """`[first, second]` in two parts, so that a long `second` need not be copied to be packed."""
    parts: tuple[bytes, bytes | memoryview] | None = None
    if is_long(second):
        if type(second) is bytes:
            parts = BIN32 + len(second).to_bytes(4), second
        elif type(second) is not str:
            # `encode` names the cause of a failure.
            with suppress(*_ENCODING_ERRORS):
                parts = extensions.pack_array_apart(second)
        elif (
            len(second) * _UTF8_BYTES_MAX <= CONTENT_BYTES_MAX
            or measure_text(second, CONTENT_BYTES_MAX) <= CONTENT_BYTES_MAX
        ):
            text = _utf8(second)
            parts = STR32 + len(text).to_bytes(4), text
    if parts is None:
        return encode([first, second]), b""
    return encode([first, None])[:-1] + parts[0], parts[1]


def decode_long(data: memoryview) -> Any:
    """As `decode`, with one copy less for the pair of a short value and an array."""
    if data[0] == _PAIR:
        head = Unpacker(read_size=_FIRST_BYTES_MAX)
        head.feed(data[1:_FIRST_BYTES_MAX])
        with suppress(OutOfData):
            head.skip()
            first, second = data[1 : 1 + head.tell()], data[1 + head.tell() :]
            if (array := extensions.unpack_array_apart(second)) is not None:
                return [decode(first), array]
    return decode(data)


def join_array(items: list[bytes]) -> bytes:
    """An array of items that are already encoded."""
    return b"".join([Packer(buf_size=8).pack_array_header(len(items)), *items])


def stream_decoder() -> Unpacker:
    """A decoder that is fed bytes and yields each whole value."""
    return Unpacker(max_buffer_size=0, read_size=4096, **extensions.UNPACK_OPTIONS)
