"""Check a log that nobody is using, and cut off what a power loss tore."""

import os

from xxhash import xxh3_64_intdigest

from transport import layout
from transport.errors import LogDamaged
from transport.layout import BIAS, FRAME_BYTES, HEADER_BYTES, LOW_BITS, READ, RELEASED, TAIL
from transport.log import Log
from transport.system import system

_ERASE_BYTES = 1 << 20


def open_checked(file: str) -> Log:
    """Open a file that may be anything. Changes nothing."""
    try:
        if os.path.getsize(file) < HEADER_BYTES:
            raise LogDamaged(f"{file} is cut short")
    except FileNotFoundError:
        raise LogDamaged(f"{file} is missing") from None
    log = Log(file)
    if log.words[layout.MAGIC] != layout.MAGIC_VALUE:
        raise LogDamaged(f"{file} is not a log")
    return log


def find_start(log: Log, checkpoint: int, *, may_be_torn: bool) -> int:
    """Where to go on reading, if the records before position `checkpoint` are consumed."""
    words = log.words
    if not may_be_torn:
        # A trim moves RELEASED on, past no record.
        return max(checkpoint, words[RELEASED])
    # The header may be newer than the checkpoint, so skip only segments without a further record.
    start = checkpoint
    while 0 < (words[TAIL] >> 32) - (start >> 32) < layout.SEGMENTS_MAX:
        if words[layout.entry_of(start) + 2] != start & LOW_BITS:
            break
        start = layout.next_segment(start)
    return start


def sound_until(log: Log, start: int) -> int | None:
    """The position after the last whole record from `start` on: TAIL, if all is well.

    None means that not even the header can be trusted. Changes nothing.
    """
    words, file_bytes = log.words, os.path.getsize(log.file)
    tail = words[TAIL]
    if start > tail or (tail >> 32) - (start >> 32) >= layout.SEGMENTS_MAX:
        return None
    for position, offset, size in layout.spans(words, start, tail):
        segment_end = _get_segment_end(log, position)
        if not HEADER_BYTES <= offset <= offset + size <= segment_end <= file_bytes + LOW_BITS:
            return None
        end_offset = min(offset + size, file_bytes)
        log.cover(end_offset)
        sound = _sound_bytes(memoryview(log.mapping)[offset:end_offset], position)
        if sound < size:
            return position + sound
    return tail


def rewind(log: Log, start: int, end: int) -> None:
    """Make the records between two sound positions the unread ones."""
    words = log.words
    needed = max(_get_segment_end(log, span.position) for span in layout.spans(words, start, end))
    if needed > (file_bytes := os.path.getsize(log.file)):
        with open(log.file, "r+b") as file:
            system.reserve(file.fileno(), file_bytes, needed - file_bytes)
    # Sequence numbers must go on growing.
    words[BIAS] += words[TAIL] - end
    words[TAIL] = end
    words[READ] = words[RELEASED] = start


def erase_free_space(log: Log) -> None:
    """Zero, and sync, all but the unreleased records.

    A record behind a tear has a valid checksum for a position that is about to be used again,
    so after a second power loss it could pass for the record written there.
    """
    spans = layout.spans(log.words, log.words[RELEASED], log.words[TAIL])
    extents = sorted((span.offset, span.size) for span in spans)
    with open(log.file, "r+b", buffering=0) as file:
        file_bytes, free_offset = os.path.getsize(log.file), HEADER_BYTES
        for used_offset, used_size in [*extents, (file_bytes, 0)]:
            for offset in range(free_offset, used_offset, _ERASE_BYTES):
                zeros = bytes(min(_ERASE_BYTES, used_offset - offset))
                os.pwrite(file.fileno(), zeros, offset)
            free_offset = max(free_offset, used_offset + used_size)
        # A single page reaches the disk whole, with its header.
        if file_bytes > layout.FIRST_FILE_BYTES:
            os.fsync(file.fileno())


def _get_segment_end(log: Log, position: int) -> int:
    entry = layout.entry_of(position)
    return log.words[entry] + log.words[entry + 1]


def _sound_bytes(data: memoryview, position: int) -> int:
    sound = 0
    while sound + FRAME_BYTES <= len(data):
        opening, _, tag, size, checksum = layout.FRAME.unpack_from(data, sound)
        body = data[sound + FRAME_BYTES : sound + FRAME_BYTES + size]
        if (opening, tag, size) != (layout.OPENING, layout.UINT64, len(body)):
            break
        if checksum != xxh3_64_intdigest(body, position + sound) & LOW_BITS:
            break
        sound += FRAME_BYTES + size
    return sound
