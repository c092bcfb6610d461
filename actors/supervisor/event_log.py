"""The history of a run: events in numbered files, of which the newest are kept.

A file is a sequence of `[checksum, encoded events]`. Format 1 has plain lists of events instead.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from xxhash import xxh3_64_intdigest

from actors.supervisor.loop import Loop
from actors.supervisor.site import Peer
from actors.values.status import Event, Status
from transport.codec import decode, stream_decoder
from transport.link import encode_unlimited

_FLUSH_SECONDS = 0.2
_EVENTS_PER_WRITE_MAX = 256
_FILE_BYTES = 16 << 20
_KEPT_BYTES = 256 << 20
_SKIPPED_BYTES_MAX = 256 << 10
_CHUNK_BYTES = 64 << 10
_BODY_BYTES_MAX = 1 << 20
_IDS_PER_START_BITS = 40
_SUPERVISOR_DIED = "cut off by the supervisor's death"


def agent_uuid(run_id: int, agent_id: int) -> str:
    digits = f"{run_id:016x}{agent_id:016x}"
    return "-".join(digits[a:b] for a, b in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32)))


def _files(run: str) -> list[Path]:
    return sorted(Path(run, "events").glob("*.msgpack"))


def _check_group(stored: Any) -> list[list[Any]] | None:
    """The events in one item of a file, or None if it is torn."""
    match stored:
        case [int(checksum), bytes(data)] if checksum == xxh3_64_intdigest(data):
            return decode(data)  # type: ignore[no-any-return]
        case [*rows] if all(map(_is_whole_event, rows)):
            return rows
    return None


def _is_whole_event(row: object) -> bool:
    match row:
        case [int(), float(), str(), str(), int(), dict(details)]:
            # A zeroed byte decodes as the integer 0.
            return 0 not in details
    return False


class EventLog:
    def __init__(self, run: str, loop: Loop, first_id: int) -> None:
        self._run, self._loop = run, loop
        self._ids = count(first_id)
        self.last_id = first_id - 1
        self._unwritten: list[list[Any]] = []
        self._waiters: list[tuple[Callable[[], None], Peer | None]] = []
        self._flush_is_due = False
        self._file: BinaryIO | None = None
        Path(run, "events").mkdir(exist_ok=True)

    def emit(self, kind: str, path: str, agent_id: int, details: dict[str, Any]) -> None:
        if "body" in details and len(details["body"]) > _BODY_BYTES_MAX:
            details["body_bytes"] = len(details.pop("body"))
        self.last_id = next(self._ids)
        self._unwritten.append([self.last_id, time.time(), kind, path, agent_id, details])
        if self._waiters or len(self._unwritten) >= _EVENTS_PER_WRITE_MAX:
            self._publish()
        elif not self._flush_is_due:
            self._flush_is_due = True
            self._loop.later(_FLUSH_SECONDS, self._on_timer)

    def after(self, event_id: int, action: Callable[[], None], peer: Peer | None = None) -> None:
        """Act once an event newer than that one has been written, for the sake of `peer`."""
        self._waiters.append((action, peer))
        if self.last_id > event_id:
            self._publish()

    def drop_closed_peers(self) -> None:
        self._waiters = [
            (action, peer) for action, peer in self._waiters if not peer or peer.is_open
        ]

    def flush(self) -> None:
        """Write every event. A reader that begins after this has little to skip."""
        self._publish()
        if self._file and self._file.tell() > _SKIPPED_BYTES_MAX:
            self._close_file()

    def _publish(self) -> None:
        events, self._unwritten = self._unwritten, []
        if events:
            try:
                self._write(events)
            except OSError:
                # Events are only notifications. A new file keeps the torn end out of the way.
                self._close_file()
        waiters, self._waiters = self._waiters, []
        for action, _ in waiters:
            action()

    def _on_timer(self) -> None:
        self._flush_is_due = False
        if self._unwritten:
            self._publish()

    def _write(self, events: list[list[Any]]) -> None:
        if self._file is None:
            kept_bytes = 0
            for old in reversed(_files(self._run)):
                kept_bytes += (size := old.stat().st_size)
                if kept_bytes > _KEPT_BYTES or not size:
                    old.unlink()
            self._file = Path(self._run, "events", f"{events[0][0]:020}.msgpack").open("wb")  # noqa: SIM115
        data = encode_unlimited(events)
        self._file.write(encode_unlimited([xxh3_64_intdigest(data), data]))
        self._file.flush()
        if self._file.tell() > _FILE_BYTES:
            self._close_file()

    def _close_file(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._file = None


class EventReader:
    """Reads the files in order, going on each time from where it stopped."""

    def __init__(self, run: str, run_id: int, after: int = 0) -> None:
        self._run, self._run_id = run, run_id
        self.last_id = after
        self._last_ms = 0.0
        self._file: Path | None = None
        self._offset = 0
        self._open_turns: dict[int, Event] = {}

    def read(self) -> Iterator[Event]:
        files = _files(self._run)
        for file, following in zip(files, [*files[1:], None], strict=False):
            if following is None or int(following.stem) > self.last_id + 1:
                if int(file.stem) >> _IDS_PER_START_BITS > self.last_id >> _IDS_PER_START_BITS:
                    yield from self.end_open_turns()
                for group in self._groups(file):
                    yield from (self._take(*row) for row in group if row[0] > self.last_id)

    def end_open_turns(self) -> Iterator[Event]:
        """The end events that a supervisor which was killed could not write."""
        started, self._open_turns = self._open_turns, {}
        for event_id, (turn, start) in enumerate(started.items(), self.last_id + 1):
            details = {"turn": turn, "tasks": [start.details["task"]]}
            details |= {"status": Status.INTERRUPTED.value, "cause": _SUPERVISOR_DIED}
            agent = start.agent_path, start.agent_thread_id
            yield Event(event_id, self._last_ms, "turn_ended", *agent, details)

    def _groups(self, file: Path) -> Iterator[list[list[Any]]]:
        if file != self._file:
            self._file, self._offset = file, 0
        decoder, start = stream_decoder(), self._offset
        # A file that a power loss tore ends at its last whole group.
        with suppress(FileNotFoundError, ValueError, TypeError), file.open("rb") as opened:
            opened.seek(start)
            while chunk := opened.read(_CHUNK_BYTES):
                decoder.feed(chunk)
                for stored in decoder:
                    if not (group := _check_group(stored)):
                        return
                    yield group
                    self._offset = start + decoder.tell()

    def _take(
        self, event_id: int, at: float, kind: str, path: str, agent_id: int, details: dict[str, Any]
    ) -> Event:
        self.last_id, self._last_ms = event_id, at * 1000
        if "body" in details:
            details["body"] = decode(details["body"])
        event = Event(event_id, at * 1000, kind, path, agent_uuid(self._run_id, agent_id), details)
        if kind == "turn_started":
            self._open_turns[details["turn"]] = event
        elif kind == "turn_ended":
            self._open_turns.pop(details["turn"], None)
        return event
