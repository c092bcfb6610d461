"""A named pipe on which a reader parks and which any writer can ring."""

import os
import sys
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Self

_BELLS_OPEN_MAX = 64
_PIPE_BYTES_MIN = 4096


class Doorbell:
    """Either end. It is open both ways, so it never reports an end and never raises SIGPIPE."""

    descriptor = -1

    def __init__(self, file: str) -> None:
        self.descriptor = os.open(file, os.O_RDWR | os.O_NONBLOCK)

    @classmethod
    def install(cls, file: str) -> Self:
        with suppress(FileExistsError):
            os.mkfifo(file, 0o600)
        return cls(file)

    def ring(self, caller: bytes = b"!") -> None:
        try:  # noqa: SIM105 - `suppress` costs a microsecond on the wake-up path
            os.write(self.descriptor, caller)
        except BlockingIOError:
            pass

    def silence(self) -> None:
        try:  # noqa: SIM105
            os.read(self.descriptor, 256)
        except BlockingIOError:
            pass

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]
        # Closing on the last reference means that no thread can still be ringing it.
        if self.descriptor >= 0:
            close(self.descriptor)


class SharedDoorbell(Doorbell):
    """One pipe for many logs. A `Ringer` says for which it rings."""

    def callers(self) -> tuple[set[int], bool]:
        """Who was rung for, and whether the pipe may have been too full for more."""
        try:
            rings = os.read(self.descriptor, 1 << 16)
        except BlockingIOError:
            return set(), False
        return set(array("Q", rings)), len(rings) >= _PIPE_BYTES_MIN


class Ringer:
    """Rings any number of doorbells with a bounded number of descriptors."""

    def __init__(self) -> None:
        self.on_missing: Callable[[int], None] = lambda _owner: None
        """Wakes an owner whose pipe has no name any more, by some other way."""
        self._open = lru_cache(_BELLS_OPEN_MAX)(Doorbell)
        # So that there is always a descriptor to give up.
        self._open(os.devnull)

    def ring(self, file: str, owner: int = 0) -> None:
        caller = owner.to_bytes(8, sys.byteorder)
        try:
            (bell := self._open(file)).ring(caller)
            if not os.fstat(bell.descriptor).st_nlink:
                # The file was removed, and the reader may be on a new one of that name.
                self._open.cache_clear()
                self._open(file).ring(caller)
        except FileNotFoundError:
            self.on_missing(owner)
        except OSError:
            # Out of descriptors, and the record is already published: give ours up.
            self._open.cache_clear()
            self._open(file).ring(caller)

    def close(self) -> None:
        self._open.cache_clear()
