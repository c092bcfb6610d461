"""An append-only log in a file that many writers and one reader map.

A writer takes the lock, fills bytes past TAIL, and publishes them with one store to TAIL.
A writer that dies earlier has changed nothing that anyone reads, so there is nothing to repair.

Memory order: x86 keeps stores in order, and loads too, so whoever sees the new TAIL sees the
record. Elsewhere the reader takes the lock to read TAIL: the writer's unlock releases the
record's bytes and the reader's lock acquires them.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from struct import Struct

from xxhash import xxh3_64_intdigest

from transport import layout
from transport.errors import LogBusy, LogClosed, LogFull
from transport.layout import (
    BIAS,
    BOUND,
    CLOSED,
    EXEMPT,
    EXEMPT_READ,
    FILE,
    FIRST_FILE_BYTES,
    FRAME_BYTES,
    HEADER_BYTES,
    LOW_BITS,
    OPENING,
    PARKED,
    READ,
    RELEASED,
    RETAINED,
    RUNG,
    TAIL,
    UINT64,
    entry_of,
)
from transport.mapping import map_shared
from transport.system import system

UNBOUNDED = 1 << 62
RELAYED_PREFIX = b"\x91\xc6"
"""An array of one, and the tag of bytes with a 32-bit size."""
_USUAL_SEGMENT_BYTES = 256 << 10
_SEGMENT_BYTES_MAX = LOW_BITS - FIRST_FILE_BYTES
_KEPT_SLACK_BYTES = 32 << 20
_TRIM_BYTES = 16 << 20
_SYNC_BYTES = 256 << 10
_SHORT_BYTES = 512


class _RecordWriters(dict[int, Callable[..., None]]):
    """By a number of bytes: what stores a frame, and that much of its body, in one call."""

    def __missing__(self, size: int) -> Callable[..., None]:
        return self.setdefault(size, Struct(f"{layout.FRAME.format}{size}s").pack_into)


_record_writers = _RecordWriters()


class Log:
    """One process's view of a log. Threads may share it."""

    def __init__(
        self, file: str, ring: Callable[[], object] = lambda: None, patience_seconds: float = 0.01
    ) -> None:
        """`ring` wakes a parked reader. A busy lock is waited for up to `patience_seconds`."""
        self.file = file
        self.ring = ring
        self._patience_seconds = patience_seconds
        self.found_parked = self._is_relaying = False
        descriptor = os.open(file, os.O_RDWR)
        try:
            self._inode = os.fstat(descriptor).st_ino
            self.mapping = map_shared(descriptor, FIRST_FILE_BYTES)
        finally:
            os.close(descriptor)
        self.words = memoryview(self.mapping).cast("Q")
        self.lock = system.Lock(file, self.mapping, layout.LOCK_OFFSET)
        self._attempt, self._release = self.lock.attempt, self.lock.release
        # Up to `_limit` a record needs no check, and its offset is its position plus `_shift`.
        self._limit = self._shift = 0

    @staticmethod
    def create(file: str, bound_bytes: int = UNBOUNDED, owner: int = 0, start: int = 0) -> None:
        """Make an empty log, in place of any file of that name. `reopen` must come next.

        `start` is its first position, which must be the first of a segment.
        """
        page = memoryview(bytearray(FIRST_FILE_BYTES)).cast("Q")
        page[layout.MAGIC], page[layout.OWNER] = layout.MAGIC_VALUE, owner
        page[BOUND], page[CLOSED] = bound_bytes, 1
        page[TAIL] = page[READ] = page[RELEASED] = start
        page[RETAINED], entry = UNBOUNDED, entry_of(start)
        page[entry], page[entry + 1] = HEADER_BYTES, FIRST_FILE_BYTES - HEADER_BYTES
        draft = f"{file}.new"
        try:
            with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as out:
                out.write(page)
            os.replace(draft, file)
        except OSError:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            raise

    def reopen(self) -> None:
        """Take records from now on. Nobody else may be using the log."""
        self.lock.reset()
        self.words[RUNG] = self.words[PARKED]
        self.words[FILE] = os.path.getsize(self.file)
        self.words[CLOSED] = 0

    def append(self, body: bytes, exempt: bool = False, rest: bytes | memoryview = b"") -> int:
        """Add one encoded value, which is `body` and then `rest`. Returns the position after it.

        An `exempt` one passes the bound and does not count towards it.
        """
        words, attempt, release = self.words, self._attempt, self._release
        size = len(body) + len(rest) if rest else len(body)
        try:
            if words[CLOSED] and not self._is_relaying:
                raise LogClosed
            if status := attempt():
                self._insist(status)
            start = words[TAIL]
            end = start + (size + FRAME_BYTES)
            if end > self._limit or exempt:
                start = self._make_room(size + FRAME_BYTES, exempt)
                end = start + size + FRAME_BYTES
            offset = start + self._shift
            mapping = self.mapping
            if rest:
                first = offset + FRAME_BYTES
                view = memoryview(mapping)[first : first + size]
                view[: len(body)], view[len(body) :] = body, rest
                write, checksum = _record_writers[0], xxh3_64_intdigest(view, start)
            elif size < _SHORT_BYTES:
                write, checksum = _record_writers[size], xxh3_64_intdigest(body, start)
            else:
                mapping[offset + FRAME_BYTES : offset + FRAME_BYTES + size] = body
                write, checksum = _record_writers[0], xxh3_64_intdigest(body, start)
            sequence = end + words[BIAS]
            write(mapping, offset, OPENING, sequence, UINT64, size, checksum & LOW_BITS, body)
            words[TAIL] = end
            release()
            if words[PARKED] != words[RUNG]:
                self._wake_reader()
        except BaseException:
            # A signal handler can raise after any call above, holding the lock or not.
            self._limit = 0
            self.lock.abandon()
            if words[PARKED] != words[RUNG]:
                self._wake_reader()
            raise
        return end

    def append_relayed(self, records: bytes) -> tuple[int, int]:
        """Add records of another log as one, `[records]`, and return where it starts and ends.

        That log has accepted them, so neither the bound nor a close refuses them here.
        """
        opening = RELAYED_PREFIX + len(records).to_bytes(4)
        self._is_relaying = True
        try:
            end = self.append(opening, rest=records)
        finally:
            self._is_relaying = False
        return end - FRAME_BYTES - len(opening) - len(records), end

    def ring_early(self) -> None:
        """Before encoding a record: waking takes longer than writing, so let the two overlap."""
        self.found_parked = False
        if self.words[PARKED] != self.words[RUNG]:
            self.ring()

    def take_sequence(self) -> int:
        """A number between those of the last record and the next. For one process only."""
        self.words[BIAS] += 1
        return self.words[TAIL] + self.words[BIAS]

    def unread_bytes(self) -> int:
        words = self.words
        exempt = words[EXEMPT] - words[EXEMPT_READ]
        return max(0, self.bytes_between(words[READ], words[TAIL]) - exempt)

    def bytes_between(self, start: int, end: int) -> int:
        if start >> 32 == end >> 32:
            return end - start
        return sum(span.size for span in layout.spans(self.words, start, end))

    def release(self, position: int, *, may_trim: bool) -> None:
        """Let the records before `position` be overwritten, as far as RETAINED allows."""
        self.words[RELEASED] = position
        if may_trim and self.words[FILE] > _TRIM_BYTES:
            self.trim()

    def needs_sync(self) -> bool:
        """Whether RETAINED holds enough released space to be worth a sync of the checkpoint."""
        words = self.words
        retained, released = words[RETAINED], words[RELEASED]
        return retained < released and (
            words[FILE] > _TRIM_BYTES or self.bytes_between(retained, released) >= _SYNC_BYTES
        )

    def confirm_release(self, position: int, *, may_trim: bool) -> None:
        """The checkpoint that released `position` is on the disk."""
        self.words[RETAINED] = max(position, self.words[RETAINED])
        if may_trim and self.words[FILE] > _TRIM_BYTES:
            self.trim()

    def trim(self) -> None:
        """Give back the file's space if every record is released and no writer is at work."""
        words = self.words
        if self._get_reuse_limit() != words[TAIL] or words[TAIL] < FIRST_FILE_BYTES:
            return
        try:
            if self.lock.insist(self._attempt(), 0) and words[RELEASED] == words[TAIL]:
                first = self._describe_next_segment(HEADER_BYTES, FIRST_FILE_BYTES - HEADER_BYTES)
                words[TAIL] = words[READ] = words[RELEASED] = first
                words[RETAINED] = max(first, words[RETAINED])
                words[FILE] = FIRST_FILE_BYTES
                os.truncate(self.file, FIRST_FILE_BYTES)
        finally:
            self.lock.abandon()

    def cover(self, end_offset: int) -> None:
        """Map the file at least up to `end_offset`."""
        if end_offset > len(self.mapping):
            descriptor = self._open()
            try:
                wider = map_shared(descriptor, 1 << end_offset.bit_length())
            finally:
                os.close(descriptor)
            if len(wider) > len(self.mapping):
                self.mapping = wider

    def _get_reuse_limit(self) -> int:
        return min(self.words[RELEASED], self.words[RETAINED])

    def _open(self) -> int:
        try:
            descriptor = os.open(self.file, os.O_RDWR)
        except FileNotFoundError:
            raise LogClosed from None
        if os.fstat(descriptor).st_ino != self._inode:
            os.close(descriptor)
            raise LogClosed
        return descriptor

    def _insist(self, status: int) -> None:
        if not self.lock.insist(status, self._patience_seconds):
            raise LogBusy

    def _wake_reader(self) -> None:
        # Noted after the ring: if this writer dies in between, the next one rings.
        parked = self.words[PARKED]
        try:
            self.ring()
        except OSError:
            # The record is published, so its sender must not hear of a failure and try again.
            return
        self.words[RUNG] = parked
        self.found_parked = True

    def _make_room(self, size: int, exempt: bool) -> int:
        """Check the bound, and return the position at which `size` more bytes fit."""
        words = self.words
        self._limit = 0
        allowance = 0
        if not (exempt or self._is_relaying):
            unread = self.unread_bytes()
            allowance = words[BOUND] - unread
            if unread and size > allowance:
                raise LogFull
        tail, file_bytes = words[TAIL], words[FILE]
        if (tail & LOW_BITS) + size > words[entry_of(tail) + 1]:
            tail = self._describe_next_segment(*self._allocate(size))
        entry = entry_of(tail)
        offset, segment_bytes = words[entry], words[entry + 1]
        self.cover(offset + segment_bytes)
        if words[FILE] > file_bytes:
            # Otherwise one small record in thirty would wait for a page fault.
            ahead = min(segment_bytes, max(size, _USUAL_SEGMENT_BYTES))
            system.prefault(self.mapping, offset, ahead)
        first = tail & ~LOW_BITS
        self._shift = offset - first
        self._limit = min(first + segment_bytes, tail + allowance)
        if exempt:
            words[EXEMPT] += size
        return tail

    def _allocate(self, needed: int) -> tuple[int, int]:
        """Find or add file space that no unreleased or retained record uses."""
        words, reuse_limit = self.words, self._get_reuse_limit()
        live = [
            (words[entry], words[entry + 1])
            for span in layout.spans(words, reuse_limit, words[TAIL])
            for entry in [entry_of(span.position)]
        ]
        if len(live) >= layout.SEGMENTS_MAX - 1:
            raise LogFull
        # Growing with the backlog keeps the number of live segments logarithmic.
        backlog = self.bytes_between(reuse_limit, words[TAIL])
        usual = min(4 * live[-1][1], _USUAL_SEGMENT_BYTES)
        size = min(max(needed, usual, backlog // 2), _SEGMENT_BYTES_MAX)
        size += -size % FIRST_FILE_BYTES
        offset = FIRST_FILE_BYTES
        for taken_offset, taken_size in sorted(live):
            if taken_offset - offset >= size:
                break
            offset = max(offset, taken_offset + taken_size)
        try:
            self._fit_file(max(offset + size, *map(sum, live)))
        except OSError:
            if self.needs_sync():
                # The sync under way frees space, so the writer should wait and try again.
                raise LogFull from None
            raise
        return offset, size

    def _fit_file(self, needed: int) -> None:
        present = self.words[FILE]
        if needed <= present <= 4 * needed + _KEPT_SLACK_BYTES:
            return
        descriptor = self._open()
        try:
            if needed < present:
                self.words[FILE] = needed
                os.ftruncate(descriptor, needed)
                return
            # Blocks come first: a store into a hole on a full disk is SIGBUS.
            try:
                system.reserve(descriptor, present, needed - present)
            except OSError:
                os.ftruncate(descriptor, present)
                raise
            self.words[FILE] = needed
        finally:
            os.close(descriptor)

    def _describe_next_segment(self, offset: int, size: int) -> int:
        """Return its first position. It comes into being when TAIL moves there."""
        words = self.words
        tail = words[TAIL]
        first = layout.next_segment(tail)
        words[entry_of(tail) + 2] = tail & LOW_BITS
        words[entry_of(first)], words[entry_of(first) + 1] = offset, size
        return first
