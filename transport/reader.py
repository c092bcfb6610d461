"""The reading end of a log."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgpack import ExtType, OutOfData

from transport import layout
from transport.codec import decode, decode_long, stream_decoder
from transport.layout import FRAME_BYTES, LOW_BITS, PARKED, TAIL
from transport.log import Log
from transport.spinning import Spinner
from transport.system import system

Record = list[Any]
"""`[sequence, size and checksum, body]`"""

_CHUNK_BYTES = 64 << 10
_SPIN_SECONDS = 60e-6
_SPIN_SECONDS_MAX = 300e-6
_COPIED_BYTES_PER_SECOND = 8e9
_LOOKS = range(200)
_SPLIT_DEPTH_MAX = 2


class Reader:
    """Decodes records and waits for them. One thread reads at a time."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._words = log.words
        self._decoder: Any = None
        # Positions from `_first` to `_last` are in one mapped segment, `_shift` from their offset.
        self._first, self._last, self._shift = 0, -1, 0
        self.spinner = Spinner(_SPIN_SECONDS)
        self._ordered_tail = 0
        self._is_reading = False

    def read(self, start: int) -> tuple[list[Record], int]:
        """The records from `start` on, and the position after them."""
        if self._is_reading:
            # A finalizer or a signal handler has interrupted a read, which returns these records.
            return [], start
        end = self._words[TAIL] if system.STORES_ARE_ORDERED else self._acquire_tail(start)
        try:
            self._is_reading = True
            if self._first <= start and end <= self._last and end - start < _CHUNK_BYTES:
                decoder, shift = self._decoder, self._shift
                decoder.feed(self._log.mapping[start + shift : end + shift])
                records = [*decoder]
            else:
                records = self.read_between(start, end)
            self._is_reading = False
        except BaseException as error:
            self._decoder, self._last, self._is_reading = None, -1, False
            if not _is_decoding_error(error):
                raise
            records = self.read_between(start, end)
        return records, end

    def tail(self, start: int) -> int:
        """The position up to which records from `start` on can be read."""
        return self._words[TAIL] if system.STORES_ARE_ORDERED else self._acquire_tail(start)

    def copy_between(self, start: int, end: int) -> bytes:
        """The records as they lie, for `unpack_relayed`."""
        return b"".join(data for _, data in self._views(start, end))

    def find(self, start: int, end: int, sequence: int) -> int:
        """The position of the first record with a higher sequence number, or else `end`."""
        for position, data in self._views(start, end):
            skipped = 0
            while skipped < len(data):
                _, its_sequence, _, size, _ = layout.FRAME.unpack_from(data, skipped)
                if its_sequence > sequence:
                    return position + skipped
                skipped += FRAME_BYTES + size
        return end

    def unpack_relayed(self, records: bytes) -> list[Record]:
        unpacked: list[Record] = []
        self._decode(memoryview(records), unpacked)
        return unpacked

    def read_between(self, start: int, end: int) -> list[Record]:
        records: list[Record] = []
        for position, data in self._views(start, end):
            entry = layout.entry_of(position)
            segment_offset, segment_bytes = self._words[entry], self._words[entry + 1]
            self._decode(data, records)
            # The answer to a large record is likely to be large, and to take as long to copy.
            copying = len(data) / _COPIED_BYTES_PER_SECOND
            self.spinner.seconds = min(_SPIN_SECONDS + copying, _SPIN_SECONDS_MAX)
            self._decoder, self._last = self._decoder or stream_decoder(), -1
            self._first = position & ~LOW_BITS
            self._shift = segment_offset - self._first
            self._last = self._first + segment_bytes
        return records

    def watch(self, position: int) -> bool:
        """Look for a record after `position` for a few microseconds."""
        words = self._words
        for _ in _LOOKS:  # noqa: SIM110 - a generator would look half as often
            if words[TAIL] != position:
                return True
        return False

    def park(self) -> bool:
        """Ask the next writer to ring. Look at TAIL once more afterwards.

        Passing through the lock orders the request against every writer's commit. False means
        that a writer holds it and may miss the request, so sleep only briefly.
        """
        self._words[PARKED] += 1
        return self._pass_through_lock(0)

    def _views(self, start: int, end: int) -> Iterator[tuple[int, memoryview]]:
        for position, offset, size in layout.spans(self._words, start, end):
            entry = layout.entry_of(position)
            self._log.cover(self._words[entry] + self._words[entry + 1])
            yield position, memoryview(self._log.mapping)[offset : offset + size]

    def _acquire_tail(self, start: int) -> int:
        self._pass_through_lock(0.05)
        return max(start, self._ordered_tail)

    def _pass_through_lock(self, seconds: float) -> bool:
        lock = self._log.lock
        try:
            if (status := lock.attempt()) and not lock.insist(status, seconds):
                return False
            self._ordered_tail = self._words[TAIL]
            lock.release()
        except BaseException:
            lock.abandon()
            raise
        return True

    def _decode(self, data: memoryview, records: list[Record]) -> None:
        record_count = len(records)
        try:
            _decode_in_bulk(data, records)
        except Exception as error:
            if not _is_decoding_error(error):
                raise
            records[record_count:] = _decode_one_by_one(data)


def _is_decoding_error(error: BaseException) -> bool:
    """False for what depends on the moment, so that the next read may succeed."""
    is_transient = isinstance(error, OSError | MemoryError | RecursionError)
    return isinstance(error, Exception) and not is_transient


def _decode_in_bulk(data: memoryview, records: list[Record]) -> None:
    # Large records are decoded where they lie; the stream decoder would copy them first.
    while data:
        _, sequence, _, body_size, checksum = layout.FRAME.unpack_from(data)
        if (size := FRAME_BYTES + body_size) >= _CHUNK_BYTES:
            body = decode_long(data[FRAME_BYTES:size])
            records.append([sequence, body_size << 32 | checksum, body])
        else:
            decoder = stream_decoder()
            decoder.feed(data[:_CHUNK_BYTES])
            for record in decoder:
                records.append(record)
                size = decoder.tell()
        data = data[size:]


def _decode_one_by_one(data: memoryview) -> Iterator[Record]:
    """So that a record which cannot be decoded does not block the others."""
    while data:
        _, sequence, _, body_size, checksum = layout.FRAME.unpack_from(data)
        size = FRAME_BYTES + body_size
        yield [sequence, body_size << 32 | checksum, _decode_parts(data[FRAME_BYTES:size])]
        data = data[size:]


def _decode_parts(data: memoryview, depth: int = 0) -> Any:
    """Split a body, and a batch in it, until a part decodes. If none does, it stays raw."""
    with suppress(ValueError):
        return decode(data)
    if depth < _SPLIT_DEPTH_MAX:
        with suppress(ValueError, OutOfData):
            decoder, parts = stream_decoder(), []
            decoder.feed(data)
            for _ in range(decoder.read_array_header()):
                start = decoder.tell()
                decoder.skip()
                parts.append(_decode_parts(data[start : decoder.tell()], depth + 1))
            return parts
    return ExtType(0, bytes(data))
