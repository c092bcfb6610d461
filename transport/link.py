"""msgpack values over a Unix socket, without ever blocking."""

import socket
from collections import deque
from itertools import islice
from typing import Any

from transport import extensions
from transport.codec import pack_plain, stream_decoder

_RECEIVE_BYTES = 64 << 10
_USUAL_READ, _LONG_READ, _NO_SIGNAL = (_RECEIVE_BYTES,), (1 << 20,), (socket.MSG_NOSIGNAL,)
_KEPT_BUFFER_BYTES_MAX = 4 << 20


def encode_unlimited(value: object) -> bytes:
    """Encode a value of our own, which may hold several contents of the largest size.

    A user's name or number in it, such as a `StrEnum` member, is encoded as its plain value.
    """
    return pack_plain(value) or extensions.pack(value, plain_scalars=True)


class Link:
    """One end of a stream. One thread receives at a time, and one flushes.

    Ctrl-C must not tear the stream. Python raises it just after a call, which loses that call's
    result, so the system calls are made by `+=` and noted before any other call. A signal handler
    may also flush after any call, so the head of `unsent` is read only as it is sent.
    """

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self.socket = connected
        self.unsent: list[memoryview] = []
        self.received: deque[Any] = deque()
        self._chunks: list[bytes] = []
        self._decoder: Any = None
        self._bytes_fed = 0
        self._receive_bytes = _USUAL_READ

    @classmethod
    def connect(cls, address: str) -> "Link":
        return cls(connect(address))

    def queue(self, value: object) -> None:
        self.unsent.append(memoryview(encode_unlimited(value)))

    def flush(self) -> bool:
        """Send what the socket takes. True if nothing is left. Raises OSError at its end."""
        unsent = self.unsent
        while unsent:
            if len(unsent) > 1:
                self._join_short_ones()
            sent = [0]
            try:
                sent += map(self.socket.send, islice(unsent, 1), _NO_SIGNAL)
            except BlockingIOError:
                return False
            if unsent:
                if sent[1] < unsent[0].nbytes:
                    unsent[0] = unsent[0][sent[1] :]
                    return False
                del unsent[0]
        return True

    def receive(self) -> bool:
        """Read once, and add the values that this completes to `received`. Raises EOFError.

        False if there was nothing to read.
        """
        chunks = self._chunks
        try:
            if not chunks:
                chunks += map(self.socket.recv, self._receive_bytes)
        except BlockingIOError:
            self.received += self._decoder or ()
            return False
        except OSError:
            raise EOFError from None
        if not (size := len(data := chunks[0])):
            raise EOFError
        self._receive_bytes = _USUAL_READ if size < _RECEIVE_BYTES else _LONG_READ
        if self._decoder is None:
            self._decoder, self._bytes_fed = stream_decoder(), 0
        decoder, consumed = self._decoder, 0
        self._bytes_fed += size
        del chunks[0]
        decoder.feed(data)
        for value in decoder:
            self.received.append(value)
            consumed = decoder.tell()
        if consumed == self._bytes_fed > _KEPT_BUFFER_BYTES_MAX:
            self._decoder = None
        return True

    def _join_short_ones(self) -> None:
        unsent, size, parts = self.unsent, 0, []
        for data in unsent:
            if (size := size + len(data)) >= _RECEIVE_BYTES:
                break
            parts.append(data)
        if len(parts) > 1:
            joined, replaced = [memoryview(b"".join(parts))], slice(len(parts))
            if unsent and unsent[0] is parts[0]:
                unsent[replaced] = joined


def connect(address: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
