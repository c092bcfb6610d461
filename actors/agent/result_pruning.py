"""Dropping the oldest undrained Results that were read through their `Task`.

The log has no holes, so pruning moves the read position past them. The other records on the way
become the inbox's `kept_mail`, which the next `drain` returns first.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from actors.agent.checkpoints import Checkpoints
from actors.agent.inbox import Inbox
from actors.agent.interrupts import Interrupts, shielded
from actors.values.errors import RunEnded, StorageError
from actors.values.files import file_name
from actors.values.status import Status
from transport import layout
from transport.codec import stream_decoder
from transport.layout import FRAME, FRAME_BYTES
from transport.log import RELAYED_PREFIX

_STEP_BYTES = 64 << 10
_RESULT_OVERHEAD_BYTES = 64
_ARRAY_OF_6 = 0x96
_RELAYED_HEADER_BYTES = FRAME_BYTES + len(RELAYED_PREFIX) + 4
_INTERRUPTED = Status.INTERRUPTED.value


class ResultPruner:
    def __init__(
        self, inbox: Inbox, checkpoints: Checkpoints, mailbox_bytes: int, turns: Interrupts | None
    ) -> None:
        """An agent prunes only while `turns` has one armed. The root, without it, always may."""
        self._inbox, self._checkpoints, self._turns = inbox, checkpoints, turns
        self._mailbox_bytes = mailbox_bytes
        self._decoder: Any = None
        self._marked_ids: set[int] = set()
        self._unmatched_ids: set[int] = set()
        """Marked before the last count, but without a Result so far."""
        # The first mark counts at once, since an earlier process may have left Results to prune.
        self._bytes_until_count = 0
        # The counts cover the undrained mail before `_counted_until`, while `_origin` is current.
        self._origin: list[Any] = []
        self._counted_until = self._read_bytes = self._retry_at_bytes = 0
        self._unread_sizes: dict[int, int] = {}
        """By task id: the Results that must stay."""

    def mark_read(self, task_id: int, outcome: list[Any]) -> None:
        """The task's outcome has been read through its `Task`."""
        if outcome[0] != _INTERRUPTED:
            self._marked_ids.add(task_id)
            size = len(outcome[1] or outcome[2] or "") + len(outcome[3] or "")
            self._bytes_until_count -= size + _RESULT_OVERHEAD_BYTES
            if self._bytes_until_count < 0:
                self.flush()

    @shielded
    def flush(self) -> None:
        """Count the marked Results, prune if there are enough, and store the counts."""
        inbox = self._inbox
        if not self._marked_ids:
            return
        # The next count makes up for this one, and the caller has asked only for an outcome.
        with inbox.lock, suppress(RunEnded, StorageError, OSError):
            self._count_new_records()
            step = max(_STEP_BYTES, self._mailbox_bytes // 4, len(inbox.kept_mail))
            is_due = self._read_bytes >= max(self._mailbox_bytes + step, self._retry_at_bytes)
            if is_due and (self._turns is None or self._turns.armed_turn):
                self._prune()
            if self._read_bytes:
                counts = [self._origin, self._counted_until, self._read_bytes, self._unread_sizes]
                self._checkpoints.save_read_counts(counts)

    def _get_origin(self) -> list[Any]:
        inbox = self._inbox
        return [file_name(inbox.log.file), inbox.position, len(inbox.kept_mail)]

    def _count_new_records(self) -> None:
        inbox = self._inbox
        if stored := self._checkpoints.read_counts:
            self._origin, self._counted_until, self._read_bytes, self._unread_sizes = stored
            self._checkpoints.read_counts = None
        self._decoder, unread_sizes = stream_decoder(), self._unread_sizes
        origin, self._origin = self._origin, []
        if origin != self._get_origin():
            self._counted_until, self._read_bytes, self._retry_at_bytes = inbox.position, 0, 0
            unread_sizes.clear()
            self._count_results(memoryview(inbox.kept_mail))
        end = inbox.reader.tail(self._counted_until)
        for _, data in self._list_spans(self._counted_until, end):
            self._count_results(data)
        self._origin, self._counted_until = self._get_origin(), end
        marked_ids, self._marked_ids = self._marked_ids, set()
        # On a cluster a Result can arrive after its outcome, so a mark lasts for two counts.
        late_ids, self._unmatched_ids = self._unmatched_ids, marked_ids.difference(unread_sizes)
        for task_id in marked_ids | late_ids:
            self._read_bytes += unread_sizes.pop(task_id, 0)
        self._bytes_until_count = max(_STEP_BYTES, _RESULT_OVERHEAD_BYTES * len(unread_sizes))

    def _count_results(self, data: memoryview) -> None:
        for record in _split_records(data):
            if _is_relayed(record):
                self._count_results(record[_RELAYED_HEADER_BYTES:])
            elif task_id := self._get_task_id(record):
                self._unread_sizes[task_id] = len(record)

    def _prune(self) -> None:
        inbox, read_bytes = self._inbox, self._read_bytes
        end, passed_bytes, is_done = inbox.position, 0, False
        kept_mail = bytearray()

        def filter_record(record: memoryview, output: bytearray) -> int:
            """Append what stays of it to `output`, and return its size without relay frames."""
            nonlocal read_bytes, is_done
            if _is_relayed(record):
                inner = bytearray()
                records = _split_records(record[_RELAYED_HEADER_BYTES:])
                size = sum(filter_record(inner_record, inner) for inner_record in records)
                output += _frame_relayed(record, inner) if inner else b""
                return size
            task_id = 0 if is_done else self._get_task_id(record)
            if task_id and task_id not in self._unread_sizes:
                is_done = read_bytes - len(record) < self._mailbox_bytes
                if not is_done:
                    read_bytes -= len(record)
                    return len(record)
            output += record
            return len(record)

        for record in _split_records(memoryview(inbox.kept_mail)):
            filter_record(record, kept_mail)
        for position, data in self._list_spans(inbox.position, self._counted_until):
            record_end = position
            for record in () if is_done else _split_records(data):
                old_read_bytes, old_size = read_bytes, len(kept_mail)
                size = filter_record(record, kept_mail)
                if is_done and read_bytes == old_read_bytes:
                    del kept_mail[old_size:]
                    break
                end = record_end = record_end + len(record)
                passed_bytes += size
        if self._checkpoints.save_pruned(end, bytes(kept_mail), passed_bytes):
            self._origin, self._read_bytes = self._get_origin(), read_bytes
        else:
            self._retry_at_bytes = 2 * self._read_bytes

    def _list_spans(self, start: int, end: int) -> Iterator[tuple[int, memoryview]]:
        log = self._inbox.log
        for position, offset, size in layout.spans(log.words, start, end):
            log.cover(offset + size)
            yield position, memoryview(log.mapping)[offset : offset + size]

    def _get_task_id(self, record: memoryview) -> int:
        """0 unless it is a Result that names its task. The content is not decoded."""
        if record[FRAME_BYTES] != _ARRAY_OF_6:
            return 0
        decoder = self._decoder
        try:
            decoder.feed(record[FRAME_BYTES + 1 :])
            for _ in range(5):
                decoder.skip()
            numbers = decoder.unpack()
        except ValueError:  # It nests too deeply.
            self._decoder = stream_decoder()
            return 0
        return numbers[1] if type(numbers) is list else 0


def _split_records(data: memoryview) -> Iterator[memoryview]:
    offset = 0
    while offset < len(data):
        end = offset + FRAME_BYTES + FRAME.unpack_from(data, offset)[3]
        yield data[offset:end]
        offset = end


def _is_relayed(record: memoryview) -> bool:
    return record[FRAME_BYTES] == RELAYED_PREFIX[0]


def _frame_relayed(original: memoryview, records: bytearray) -> bytes:
    """A relayed record with the sequence number of `original`. Nothing verifies its checksum."""
    body = RELAYED_PREFIX + len(records).to_bytes(4) + records
    return FRAME.pack(*FRAME.unpack_from(original)[:3], len(body), 0) + body
