"""Starting one of our own processes in a fresh interpreter."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping

# On macOS it calls into CoreFoundation, which crashes on either side of a fork.
if sys.platform != "darwin":
    from setproctitle import setproctitle

# -P keeps the working directory from shadowing the standard library.
_BOOT = "import sys; sys.path += sys.argv[2:]; from {} import main; main(int(sys.argv[1]))"


def set_title(role: str) -> None:
    """Name this process in `ps`."""
    if sys.platform != "darwin":
        setproctitle(f"spawntree {role}")


def launch(
    module: str,
    *,
    inherited: tuple[int, ...] = (),
    new_session: bool = False,
    is_mute: bool = False,
    default_env: Mapping[str, str] | None = None,
    env_changes: Mapping[str, str | None] | None = None,
) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    """Run the module's `main` with one end of a socket pair, and return the other."""
    # A socket or a log that took a closed standard stream's number would be printed to.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    env = {**(default_env or {}), **os.environ, **(env_changes or {})}
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-c", _BOOT.format(module), str(theirs.fileno())]
        try:
            process = subprocess.Popen(
                [*command, *(entry for entry in sys.path if isinstance(entry, str) and entry)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL if is_mute else None,
                stderr=subprocess.DEVNULL if is_mute else None,
                env={name: value for name, value in env.items() if value is not None},
                pass_fds=(theirs.fileno(), *inherited),
                start_new_session=new_session,
            )
        except OSError:
            ours.close()
            raise
    return process, ours
