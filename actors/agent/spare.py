"""A process that is forked, and boots, before anybody knows which agent it will be."""

import os
import signal
from typing import Any, NamedTuple

from transport.codec import decode


class Spare(NamedTuple):
    pid: int
    """0 in the spare itself."""
    pipe: int

    @classmethod
    def fork(cls) -> "Spare":
        readable, writable = os.pipe()
        try:
            pid = os.fork()
        except OSError:
            os.close(readable)
            os.close(writable)
            raise
        os.close(readable if pid else writable)
        return cls(pid, writable if pid else readable)

    def assign(self, identity: bytes) -> int:
        """Returns its pid. Raises `BrokenPipeError` if it has died."""
        with open(self.pipe, "wb") as pipe:
            pipe.write(identity)
        return self.pid

    def dismiss(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self.pipe)

    def await_identity(self) -> Any:
        """None if the template has died."""
        identity = b""
        while part := os.read(self.pipe, 4096):
            identity += part
        os.close(self.pipe)
        return decode(identity) if identity else None
