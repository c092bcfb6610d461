"""Queue-only mail, written straight into the recipient's mailbox."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from inspect import currentframe
from itertools import chain
from threading import get_ident
from time import monotonic
from typing import TypeVar

from actors.agent.channel import Channel, Pending
from actors.agent.waiting import Waiter, answer, complete
from actors.values import paths
from actors.values.errors import (
    ActorError,
    InvalidContent,
    InvalidRequest,
    MailboxFull,
    StorageError,
)
from actors.values.files import HAS_NODES, RECORDING, RUN_OVER, WATCHED, RunFiles
from actors.values.options import Limits
from transport.codec import CONTENT_BYTES_MAX, LONG_BYTES, encode, encode_pair, is_long, pack_plain
from transport.doorbell import Ringer
from transport.errors import LogBusy, LogClosed, LogFull, LogRefused, Unencodable
from transport.extensions import pack_scalar
from transport.layout import OWNER
from transport.log import Log
from transport.system import system
from transport.validation import is_short_and_plain

_T = TypeVar("_T")
_EMPTY = "Empty message can't be sent to an agent"
_USUAL_TYPES = frozenset([dict, list, tuple, int])
_BATCH_ITEMS = 512
_BATCH_BYTES_MAX = 256 << 10
_KEPT_BATCH_BYTES_MAX = 64 << 20
_RETRY_SECONDS = 0.0002
_RETRY_SECONDS_MAX = 0.05


def check_content(content: object, encrypted_content: bytes | None = None) -> None:
    if encrypted_content is not None and not isinstance(encrypted_content, bytes):
        kind = type(encrypted_content).__name__
        raise InvalidContent(f"encrypted_content must be bytes, not {kind}")
    if encrypted_content and len(encrypted_content) > CONTENT_BYTES_MAX:
        raise InvalidContent(
            f"encrypted_content takes {len(encrypted_content):,} bytes "
            f"and the limit is {CONTENT_BYTES_MAX >> 20} MiB"
        )
    if not encrypted_content and _is_blank(content):
        raise InvalidContent(_EMPTY)


def encode_content(value: object) -> bytes:
    if isinstance(value, list | dict):
        # msgpack packs one level more than it unpacks, so the value is packed inside a list.
        return _checked(encode, [value])[1:]
    return _checked(encode, value)


def _checked(encoder: Callable[..., _T], *values: object) -> _T:
    try:
        return encoder(*values)
    except Unencodable as error:
        raise InvalidContent(f"the content cannot be sent: {error}") from None


def _is_blank(content: object) -> bool:
    return content is None or (isinstance(content, str) and (not content or content.isspace()))


def _is_inside_append() -> bool:
    """Whether a finalizer or a signal handler has interrupted an append of this thread."""
    frame = currentframe()
    while frame and (caller := frame.f_back):
        if frame.f_code is Sender._send_deferred.__code__ or (
            frame.f_code is Log.append.__code__ and caller.f_globals is globals()
        ):
            return True
        frame = caller
    return False


class Sender:
    def __init__(
        self,
        path: str,
        files: RunFiles,
        limits: Limits,
        channel: Channel,
        board: memoryview,
        ringer: Ringer,
    ) -> None:
        self._path, self._files, self._limits = path, files, limits
        self._channel, self._board = channel, board
        self._ringer = ringer
        self._routes: dict[str, Log] = {}
        self._record_prefix = encode([path, None])[:-1]
        self._append_count = 0
        """The appends in progress. While it is 0, no send can be inside another."""
        self._deferred: dict[int, list[tuple[Waiter, str, bytes]]] = {}
        """By thread: what finalizers and signal handlers have sent during its append."""

    def try_send(self, target: str, content: object) -> bool:
        """The usual case. False, with nothing sent, if `send` has to look into it."""
        try:
            log = self._routes[target]
            if log.found_parked:
                log.ring_early()
            if self._board[WATCHED] or self._append_count:
                return False
            if type(content) is str:
                if len(content) >= LONG_BYTES or not content or content.isspace():
                    return False
                record = self._record_prefix + pack_scalar(content)
            elif (
                (type(content) is bytes and len(content) < LONG_BYTES)
                or (type(content) is int and content.bit_length() < 64)
                or type(content) is float
            ):
                record = self._record_prefix + pack_scalar(content)
            elif is_short_and_plain(content) and (data := pack_plain(content)):
                record = self._record_prefix + data
            elif type(content) in _USUAL_TYPES or not (_is_blank(content) or is_long(content)):
                record = encode([self._path, content])
            else:
                return False
            self._append_count += 1
            try:
                log.append(record)
            finally:
                self._append_count -= 1
                if self._deferred:
                    self._send_deferred()
        except (KeyError, TypeError, UnicodeError, LogRefused, Unencodable, OSError):
            return False
        return True

    async def send(
        self, waiter: Waiter, target: str, content: object, encrypted_content: bytes | None
    ) -> None:
        check_content(content, encrypted_content)
        if encrypted_content:
            record = [self._path, content, "message", None, encrypted_content, None]
            await self._append(waiter, target, _checked(encode, record))
        else:
            await self._append(waiter, target, *_checked(encode_pair, self._path, content))
        self._note(target, [content])

    async def send_many(self, waiter: Waiter, target: str, contents: Iterable[object]) -> None:
        if isinstance(contents, str | bytes | dict) or not isinstance(contents, Iterable):
            kind = type(contents).__name__
            raise InvalidRequest(f"contents must be a list or another iterable, not {kind}")
        items = list(contents)
        if not {str, type(None)}.isdisjoint(map(type, items)) and any(map(_is_blank, items)):
            raise InvalidContent(_EMPTY)
        records, sent = self._validate_batches(items), 0
        if not items:
            await self._route(waiter, target)
        for record, count in records:
            try:
                await self._append(waiter, target, record)
            except (MailboxFull, StorageError) as error:
                vars(error)["sent"] = sent
                raise
            self._note(target, items[sent : sent + count])
            sent += count

    def close(self) -> None:
        self._routes.clear()
        self._ringer.close()

    def _validate_batches(self, items: list[object]) -> Iterator[tuple[bytes, int]]:
        """The batches, once every item is known to be valid. Only the first are kept in memory."""
        batches, kept, kept_bytes = self._batches(items), [], 0
        for record, count in batches:
            kept.append((record, count))
            if (kept_bytes := kept_bytes + len(record)) > _KEPT_BATCH_BYTES_MAX:
                remaining = items[sum(count for _, count in kept) :]
                for _ in self._batches(list({id(item): item for item in remaining}.values())):
                    pass
                break
        return chain(kept, batches)

    def _batches(self, items: list[object]) -> Iterator[tuple[bytes, int]]:
        """Records of many items each. The size of each batch is learnt from the one before."""
        room = min(_BATCH_BYTES_MAX, self._limits.mailbox_bytes // 4)
        start, count = 0, 1
        while start < len(items):
            batch = items[start : start + count]
            try:
                record = _checked(encode, [self._path, batch, "many", None, None, None])
            except InvalidContent:
                if count == 1:
                    raise
                count = 1
                continue
            if len(record) <= room or len(batch) == 1:
                yield record, len(batch)
                start += len(batch)
            count = max(1, min(_BATCH_ITEMS, len(batch) * room // len(record) // 2))

    def _append_or_defer(
        self, waiter: Waiter, target: str, log: Log, record: bytes, rest: bytes | memoryview
    ) -> None:
        """An append inside another of the same thread would overwrite it, so it comes after."""
        if self._append_count and _is_inside_append():
            self._deferred.setdefault(get_ident(), []).append((waiter, target, record + rest))
            return
        self._append_count += 1
        try:
            log.append(record, rest=rest)
        finally:
            self._append_count -= 1
            if self._deferred:
                self._send_deferred()

    def _send_deferred(self) -> None:
        thread_id = get_ident()
        self._append_count += 1
        try:
            while thread_id in self._deferred:
                for waiter, target, record in self._deferred.pop(thread_id):
                    try:
                        complete(self._append(waiter, target, record, is_deferred=True))
                    except ActorError as error:
                        # Its own send has returned, and the interrupted send has not failed.
                        text = f"a message from a finalizer or a signal handler is lost: {error}"
                        warnings.warn(text, RuntimeWarning, stacklevel=1)
        finally:
            self._append_count -= 1

    async def _append(
        self,
        waiter: Waiter,
        target: str,
        record: bytes,
        rest: bytes | memoryview = b"",
        *,
        is_deferred: bool = False,
    ) -> None:
        began, complained_at, is_up_to_date = monotonic(), 0.0, False
        while True:
            try:
                log = await self._route(waiter, target)
                if is_deferred:
                    log.append(record)
                else:
                    self._append_or_defer(waiter, target, log, record, rest)
                break
            except LogClosed:
                self._routes.pop(target, None)
                await answer(waiter, self._channel.request("locate", self._resolve(target)))
                continue
            except (LogFull, LogBusy) as refusal:
                is_busy = isinstance(refusal, LogBusy)
            except OSError as error:
                await waiter.go_on()
                raise StorageError(
                    f"cannot write to the mailbox of `{target}`: {error.strerror}"
                ) from None
            if self._board[HAS_NODES] and not (is_busy or is_up_to_date):
                await answer(waiter, self._channel.request("look_for_room", self._resolve(target)))
                is_up_to_date = True
                continue
            waited, is_up_to_date = monotonic() - began, False
            if is_busy and waited - complained_at > self._limits.grace / 4:
                complained_at = waited
                self._channel.post("lock_is_stuck", self._resolve(target), waited)
            if waited >= self._limits.send_timeout and not (
                is_busy and waited < 2 * self._limits.grace
            ):
                await waiter.go_on()
                raise self._timed_out(target, is_busy=is_busy)
            pause = min(_RETRY_SECONDS + waited / 8, _RETRY_SECONDS_MAX)
            await waiter.until(
                Pending(), monotonic() + pause, None if is_busy else "room in a mailbox"
            )
        await waiter.go_on()

    def _timed_out(self, target: str, *, is_busy: bool) -> MailboxFull:
        limits = self._limits
        state = (
            "locked by a stopped process"
            if is_busy
            else f"full (mailbox_bytes={limits.mailbox_bytes})"
        )
        return MailboxFull(
            f"the mailbox of `{self._resolve(target)}` was still {state} "
            f"after send_timeout={limits.send_timeout:g} s"
        )

    def _resolve(self, target: str) -> str:
        return paths.resolve_target(self._path, target)

    async def _route(self, waiter: Waiter, target: str) -> Log:
        if self._board[WATCHED] == RUN_OVER:
            await waiter.until(self._channel.ended)
        self._channel.check_open()
        if isinstance(target, str) and (log := self._routes.get(target)):
            return log
        path = self._resolve(target)
        while True:
            try:
                if path[0] == "/":
                    log = Log(self._files.mailbox(path))
                    break
            except FileNotFoundError:
                pass
            known, path = path, await answer(waiter, self._channel.request("locate", path))
            if known == path and not os.path.exists(self._files.mailbox(path)):
                raise StorageError(
                    f"the mailbox of `{path}` has been removed from the run directory"
                )
        owner = log.words[OWNER]
        log.ring = partial(self._ringer.ring, self._files.doorbell(owner), owner)
        if len(self._routes) >= system.LOCKS_OPEN_MAX:
            self._routes.clear()
        self._routes[target] = log
        return log

    def _note(self, target: str, contents: list[object]) -> None:
        if level := self._board[WATCHED]:
            path = self._resolve(target)
            for content in contents:
                details: dict[str, object] = {"by": self._path, "mail": "message"}
                if level == RECORDING["bodies"]:
                    details["body"] = encode(content)
                self._channel.post("note", "interacted", path, details)
