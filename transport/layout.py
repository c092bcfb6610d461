"""Where things are in a log file.

    byte 0      MAGIC OWNER BOUND CLOSED BIAS PARKED RUNG       seldom written
    byte 64     the lock
    byte 128    TAIL EXEMPT FILE                                written by writers
    byte 192    READ RELEASED EXEMPT_READ RETAINED              written by the reader
    byte 256    8 notes, for the log's user
    byte 320    48 segments: (offset, size, used)
    byte 1536   the segments' bytes, in any order

The header is made of aligned 64-bit words, each written by one store. A position is a segment's
number in the high 32 bits and a byte count within it in the low 32, so positions only grow
while file space is reused. Segment `n` is described by entry `n % 48`.

    RELEASED <= READ <= TAIL

Records before READ no longer count towards BOUND. Those before RELEASED are not read again, and
may be overwritten once they are also before RETAINED. A log whose reader must survive a power loss
keeps RETAINED at a checkpoint that is on the disk. For any other it is beyond every position.
FILE is a size that the file is sure to have.

A record is itself msgpack, so a run of them decodes in one call:

    [sequence: uint64, body size << 32 | checksum: uint64, body]

The checksum is seeded with the record's position, so that an old record in reused space fails it.
"""

import struct
from typing import NamedTuple

MAGIC, OWNER, BOUND, CLOSED, BIAS, PARKED, RUNG = range(7)
LOCK_OFFSET = 64
TAIL, EXEMPT, FILE = 16, 17, 18
READ, RELEASED, EXEMPT_READ, RETAINED = 24, 25, 26, 27
FIRST_NOTE = 32
_FIRST_ENTRY = 40
SEGMENTS_MAX = 48
HEADER_BYTES = 1536
FIRST_FILE_BYTES = 4096

MAGIC_VALUE = int.from_bytes(b"sptrlog1", "little")
LOW_BITS = 0xFFFFFFFF

FRAME = struct.Struct(">HQBII")
FRAME_BYTES = FRAME.size
UINT64 = 0xCF
OPENING = 0x93CF
"""An array of three, and the tag of its first item."""


class Span(NamedTuple):
    """The records of one segment that lie between two positions."""

    position: int
    offset: int
    size: int


def entry_of(position: int) -> int:
    """The index of the first word that describes the position's segment."""
    return _FIRST_ENTRY + 3 * ((position >> 32) % SEGMENTS_MAX)


def next_segment(position: int) -> int:
    return (position | LOW_BITS) + 1


def spans(words: memoryview, start: int, end: int) -> list[Span]:
    found = []
    while start <= end:
        entry, skipped = entry_of(start), start & LOW_BITS
        used = end & LOW_BITS if start >> 32 == end >> 32 else words[entry + 2]
        found.append(Span(start, words[entry] + skipped, used - skipped))
        start = next_segment(start)
    return found
