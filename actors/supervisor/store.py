"""Durable rows by kind and key: SQLite, behind a journal.

A commit appends one record to a mapped log, which takes a tenth of the time of SQLite's own.
The rows are folded into SQLite in large groups, by which time most tasks have come and gone.
Folds and syncs wait for the disk in a thread of their own. After a power loss the store holds every
commit up to some point, which is no earlier than the last fold or sync.
A temporary run is never resumed, so it keeps no journal, and folds only to bound its memory.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest

from actors.supervisor.disk_thread import DiskThread
from actors.supervisor.loop import Loop
from actors.supervisor.run_directory import sync_path
from actors.values.errors import StorageError
from transport import recovery
from transport.codec import decode
from transport.errors import LogDamaged
from transport.layout import READ, RELEASED, RETAINED, TAIL, next_segment
from transport.link import encode_unlimited
from transport.log import UNBOUNDED, Log
from transport.reader import Reader
from transport.system import system

Key = int | str
_Rows = dict[tuple[str, Key], Any]
_DatabaseRow = tuple[str, Key, int, bytes]

_FOLD_BYTES = 2 << 20
_FOLD_BYTES_MAX = 64 << 20
_FOLD_COMMITS_MIN = 32
_FOLD_ROWS = 4096
_SMALL_ROW_BYTES = 4096
_BALLAST_BYTES = 2 << 20
_POSITION = ("journal", 0)
_SCHEMA = """CREATE TABLE rows (kind, key, checksum, value, PRIMARY KEY (kind, key))"""
_sync_data = getattr(os, "fdatasync", os.fsync)


class Store:
    """Values are plain msgpack, never None, and are not changed once they are put."""

    def __init__(self, run: str, *, may_be_torn: bool) -> None:
        """Read and check it, changing nothing. Raises LogDamaged."""
        self._ballast = f"{run}/ballast"
        self._run, self._may_be_torn = run, may_be_torn
        self._unfolded: _Rows = {}
        self._folding: _Rows = {}
        """The rows that the disk thread is writing to SQLite."""
        self._database_lock = threading.Lock()
        self._sync_callbacks: list[Callable[[], None]] = []
        self._is_syncing = False
        self._never_folded: set[tuple[str, Key]] = set()
        self._batch: list[list[Any]] = []
        self._journal_bytes = self._commits = 0
        self._large_rows: dict[tuple[str, Key], int] = {}
        self._fold_at_rows, self._fold_at_bytes = _FOLD_ROWS, _FOLD_BYTES_MAX
        self.is_durable = True
        try:
            self._database = sqlite3.connect(
                f"{Path(run, 'tree.sqlite').as_uri()}?mode=rw", uri=True, check_same_thread=False
            )
            (verdict,) = self._database.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise LogDamaged(f"tree.sqlite: {verdict}")
            for row in self._database.execute("SELECT kind, key, checksum, value FROM rows"):
                _check_row(*row)
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise LogDamaged(f"tree.sqlite: {error}") from None
        self._replay()

    @staticmethod
    def create(run: str, *, durable: bool) -> None:
        Path(run, "tree.sqlite").unlink(missing_ok=True)
        database = sqlite3.connect(f"{run}/tree.sqlite")
        database.executescript(f"PRAGMA synchronous=OFF; PRAGMA auto_vacuum=FULL; {_SCHEMA}")
        database.close()
        Log.create(f"{run}/journal")
        if durable:
            for path in f"{run}/tree.sqlite", f"{run}/journal", run:
                sync_path(path)

    def start_writing(self, loop: Loop, *, durable: bool) -> None:
        # The journal is reused once folded, so a fold must be on the disk. With FULL, a power loss
        # could bring SQLite's rollback journal back and undo it.
        self._database.execute(f"PRAGMA synchronous={'EXTRA' if durable else 'OFF'}")
        self.is_durable = durable
        if not durable:
            self._database.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=MEMORY"
            )
            return
        self._disk_thread = DiskThread(loop)
        self._reopen_journal()
        self._journal_descriptor = os.open(self._journal.file, os.O_RDWR)
        with open(self._ballast, "wb") as ballast, suppress(OSError):
            system.reserve(ballast.fileno(), 0, _BALLAST_BYTES)
        if self._unfolded or self._sound_end is None:
            self._fold()

    def get(self, kind: str, key: Key) -> Any:
        if (kind, key) in self._unfolded:
            return self._unfolded[kind, key]
        if (kind, key) in self._folding:
            return self._folding[kind, key]
        query = "SELECT value FROM rows WHERE kind = ? AND key = ?"
        with self._database_lock:
            row = self._database.execute(query, (kind, key)).fetchone()
        return row and decode(row[0])

    def rows(self, kind: str) -> Iterator[tuple[Any, Any]]:
        """Every key and value of one kind, in no order."""
        return self._select(kind, "value", decode)

    def list_keys(self, kind: str) -> list[Any]:
        return [key for key, _ in self._select(kind, "1", bool)]

    def put(
        self, kind: str, key: Key, value: object, *, is_new: bool = False, size: int = 0
    ) -> None:
        """`size` is roughly that of a value which may be large."""
        row = kind, key
        if self.is_durable:
            self._batch.append([kind, key, value])
        elif size > _SMALL_ROW_BYTES:
            self._large_rows[row] = size
        if is_new and row not in self._unfolded:
            self._never_folded.add(row)
        self._unfolded[row] = value

    def delete(self, kind: str, key: Key) -> None:
        row = kind, key
        if self.is_durable:
            self._batch.append([kind, key, None])
        elif self._large_rows:
            self._large_rows.pop(row, None)
        if row in self._never_folded:
            self._never_folded.remove(row)
            del self._unfolded[row]
        else:
            self._unfolded[row] = None

    def commit(self) -> None:
        """Make every change since the last commit durable, or none. Raises StorageError."""
        if self._batch:
            self._write_batch()
        elif not self.is_durable and (
            len(self._unfolded) > self._fold_at_rows
            or (self._large_rows and sum(self._large_rows.values()) > self._fold_at_bytes)
        ):
            self._spill()

    def sync(self) -> None:
        """Commit, and block until every commit would survive a power loss."""
        self.commit()
        if self.is_durable:
            self._disk_thread.wait_until_idle()
            _sync_data(self._journal_descriptor)

    def after_sync(self, callback: Callable[[], None]) -> None:
        """Call it once the commits so far would survive a power loss. It does not block."""
        self._sync_callbacks.append(callback)
        if not self._is_syncing:
            self._begin_sync()

    def drop_ballast(self) -> None:
        """Free the space kept for a full disk, in which running turns can still finish."""
        Path(self._ballast).unlink(missing_ok=True)

    def close(self) -> None:
        self.drop_ballast()
        self.commit()
        with suppress(StorageError):
            self._fold()
            self._journal.trim()
        self.disconnect()

    def disconnect(self) -> None:
        self._database.close()

    def _select(
        self, kind: str, column: str, convert: Callable[[Any], Any]
    ) -> Iterator[tuple[Any, Any]]:
        if self._folding:
            self._disk_thread.wait_until_idle()
        query = f"SELECT key, {column} FROM rows WHERE kind = ?"
        for key, value in self._database.execute(query, [kind]):
            if (kind, key) not in self._unfolded:
                yield key, convert(value)
        for (its_kind, key), value in list(self._unfolded.items()):
            if its_kind == kind and value is not None:
                yield key, value

    def _write_batch(self) -> None:
        record, self._batch = encode_unlimited(self._batch), []
        if len(record) < _FOLD_BYTES_MAX:
            try:
                self._journal.append(record)
            except OSError:
                self.drop_ballast()
            else:
                self._journal_bytes += len(record)
                self._commits += 1
                is_worth_it = self._commits >= _FOLD_COMMITS_MIN and not self._folding
                if self._journal_bytes > (_FOLD_BYTES if is_worth_it else _FOLD_BYTES_MAX):
                    self._begin_fold()
                return
        self._fold()

    def _begin_sync(self) -> None:
        callbacks, self._sync_callbacks, self._is_syncing = self._sync_callbacks, [], True

        def finish_sync(error: Exception | None) -> None:
            if error:
                raise StorageError(f"cannot sync {self._journal.file}: {error}")
            self._is_syncing = False
            for callback in callbacks:
                callback()
            if self._sync_callbacks and not self._is_syncing:
                self._begin_sync()

        self._disk_thread.submit(partial(_sync_data, self._journal_descriptor), finish_sync)

    def _spill(self) -> None:
        try:
            self._fold()
        except StorageError:
            self._fold_at_rows *= 2
            self._fold_at_bytes *= 2

    def _replay(self) -> None:
        self._start: int = self.get(*_POSITION) or 0
        self._sound_end: int | None = None
        try:
            self._journal = journal = recovery.open_checked(f"{self._run}/journal")
        except LogDamaged:
            if self._may_be_torn:
                return
            raise
        self._start = recovery.find_start(journal, self._start, may_be_torn=self._may_be_torn)
        self._sound_end = recovery.sound_until(journal, self._start)
        if self._sound_end != journal.words[TAIL] and not self._may_be_torn:
            raise LogDamaged("the journal fails its checksum")
        if self._sound_end is not None:
            for _, _, batch in Reader(journal).read_between(self._start, self._sound_end):
                self._unfolded.update({(kind, key): value for kind, key, value in batch})

    def _reopen_journal(self) -> None:
        if self._sound_end is None:
            Log.create(file := f"{self._run}/journal", start=next_segment(self._start))
            self._journal = Log(file)
            sync_path(file)
            sync_path(self._run)
        else:
            recovery.rewind(self._journal, self._start, self._sound_end)
            if self._may_be_torn:
                recovery.erase_free_space(self._journal)
        self._journal.words[RETAINED] = UNBOUNDED
        self._journal.reopen()

    def _fold(self) -> None:
        """Blocks until the rows are in SQLite. Raises StorageError."""
        changes = self._take_unfolded()
        try:
            self._write_rows(changes, _encode_rows(changes))
        except sqlite3.Error as error:
            self._finish_fold(error)
            raise StorageError(f"cannot write to the run directory: {error}") from None
        self._finish_fold(None)

    def _begin_fold(self) -> None:
        changes = self._take_unfolded()
        job = partial(self._write_rows, changes, list(_encode_rows(changes)))
        self._disk_thread.submit(job, self._finish_fold)

    def _take_unfolded(self) -> _Rows:
        if self._folding:
            self._disk_thread.wait_until_idle()
        self._folding, self._unfolded = self._unfolded, {}
        self._folding[_POSITION] = self._journal.words[TAIL]
        self._journal_bytes = self._commits = 0
        self._never_folded.clear()
        return self._folding

    def _write_rows(self, changes: _Rows, rows: Iterable[_DatabaseRow]) -> None:
        with self._database_lock, self._database as database:
            database.executemany(
                "DELETE FROM rows WHERE kind = ? AND key = ?",
                (key for key, value in changes.items() if value is None),
            )
            database.executemany("REPLACE INTO rows VALUES (?, ?, ?, ?)", rows)

    def _finish_fold(self, error: Exception | None) -> None:
        changes, self._folding = self._folding, {}
        if error:
            self.drop_ballast()
            self._unfolded = changes | self._unfolded
            self._never_folded.clear()
        else:
            self._large_rows.clear()
            self._journal.words[READ] = self._journal.words[RELEASED] = changes[_POSITION]


def _encode_rows(changes: _Rows) -> Iterator[_DatabaseRow]:
    for (kind, key), value in changes.items():
        if value is not None:
            data = encode_unlimited(value)
            yield kind, key, _checksum(kind, key, data), data


def _checksum(kind: str, key: Key, data: bytes) -> int:
    return xxh3_64_intdigest(data, xxh3_64_intdigest(f"{kind}/{key}".encode())) >> 1


def _check_row(kind: str, key: Key, checksum: int, data: bytes) -> None:
    if checksum != _checksum(kind, key, data):
        raise LogDamaged(f"tree.sqlite: the row {kind}/{key} fails its checksum")
