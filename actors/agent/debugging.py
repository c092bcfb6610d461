"""`breakpoint()` in an agent, whose standard input is empty."""

import os
import sys
from typing import Any


def enter_debugger(*, header: str | None = None) -> None:
    """Run pdb on the terminal that the host's standard error is."""
    from multiprocessing import current_process

    if os.environ.get("PYTHONBREAKPOINT"):
        sys.__breakpointhook__()
        return
    if not os.isatty(2):
        raise RuntimeError(
            "breakpoint() needs a terminal, and the host's standard error is none. Run the program "
            "in a terminal, set PYTHONBREAKPOINT to a remote debugger, or use `spawntree stack`"
        )
    import pdb

    def open_terminal(mode: str) -> Any:
        descriptor = os.open(os.ttyname(2), os.O_RDWR | os.O_NOCTTY)
        return open(descriptor, mode, buffering=1)

    debugger = pdb.Pdb(stdin=open_terminal("r"), stdout=open_terminal("w"), nosigint=True)
    debugger.prompt = f"(Pdb {current_process().name}) "
    if header is not None:
        debugger.message(header)
    debugger.set_trace(sys._getframe(1))
