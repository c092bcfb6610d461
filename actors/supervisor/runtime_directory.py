"""Putting the runtime directory back, after a cleaner of temporary files has removed it."""

import os
from contextlib import suppress

from actors.supervisor.loop import Loop
from actors.values.files import RunFiles


class RuntimeDirectory:
    """Live processes have its files mapped, so new ones must reach those very files."""

    def __init__(self, loop: Loop, files: RunFiles) -> None:
        self._loop, self._files = loop, files
        self._shared_files = files.board, files.stacks, files.output, files.output_doorbell
        self._descriptors: dict[str, int] = {}

    def restore(self) -> bool:
        """Recreate whatever is missing. True if anything was."""
        files = self._files
        for path in self._shared_files:
            if path not in self._descriptors:
                with suppress(OSError):
                    self._descriptors[path] = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        targets = {path: f"/proc/{os.getpid()}/fd/{fd}" for path, fd in self._descriptors.items()}
        targets[f"{files.live}/run"] = files.run
        if not (missing := [path for path in targets if not os.path.lexists(path)]):
            return self._loop.restore_listeners()
        os.makedirs(files.live, 0o700, exist_ok=True)
        if os.lstat(files.live).st_uid != os.getuid():
            raise OSError(
                f"the runtime directory {files.live} was removed, and now is another user's"
            )
        for path in missing:
            if not os.path.exists(targets[path]):
                raise OSError(f"{path} was removed, and {targets[path]} cannot replace it")
            os.symlink(targets[path], path)
        self._loop.restore_listeners()
        return True
