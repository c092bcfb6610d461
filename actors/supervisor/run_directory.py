"""Claiming a run directory, and its `run.json`."""

import fcntl
import glob
import json
import os
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from actors.supervisor.reaping import remove_scratch
from actors.values.errors import RunDirectoryError
from actors.values.files import BOARD_BYTES, LIVE_PREFIX, RunFiles
from transport.system import system

FORMAT = 2
_MANIFEST = "run.json"
_IN_USE_SECONDS = 0.25
_WINDING_DOWN_SECONDS = 30.0
_BOOT_TIME_DRIFT_SECONDS = 10


@dataclass
class Manifest:
    format: int = FORMAT
    id: int = field(default_factory=lambda: int.from_bytes(os.urandom(8)))
    starts: int = 0
    """How often a supervisor has opened it. At 0 it holds nothing yet."""
    boot_time: float = 0.0
    host_pid: int = 0
    supervisor_pid: int = 0
    live: str = ""

    @property
    def predates_boot(self) -> bool:
        """Whether what was last written may never have reached the disk."""
        return abs(self.boot_time - psutil.boot_time()) > _BOOT_TIME_DRIFT_SECONDS

    def write(self, run: str, *, durable: bool) -> None:
        draft = f"{run}/{_MANIFEST}.new"
        Path(draft).write_text(json.dumps(asdict(self)))
        if durable:
            sync_path(draft)
        os.replace(draft, f"{run}/{_MANIFEST}")
        if durable:
            sync_path(run)


def sync_path(path: str) -> None:
    """Block until a file's contents, or a directory's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_manifest(run: str) -> Manifest:
    try:
        fields = json.loads(Path(run, _MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise RunDirectoryError(
                f"{run} has format {fields['format']}, and this spawntree reads up to {FORMAT}: "
                "upgrade spawntree"
            )
        manifest = Manifest(**fields)
        if {name: type(value) for name, value in fields.items()} != _MANIFEST_TYPES:
            raise ValueError("a field is missing or of the wrong type")
    except (FileNotFoundError, NotADirectoryError):
        raise RunDirectoryError(f"{run} is not a run directory: it has no {_MANIFEST}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise RunDirectoryError(f"{run} is damaged: cannot read {_MANIFEST}: {error}") from None
    return manifest


_MANIFEST_TYPES = {name: type(value) for name, value in asdict(Manifest()).items()}


class RunDirectory:
    """A run directory that this process has to itself. Until `open`, an old one is untouched."""

    def __init__(self, requested: str | None) -> None:
        self.path = requested or tempfile.mkdtemp(prefix="spawntree-run-")
        self.is_temporary = requested is None
        new_directories = [
            path for path in Path(self.path, "_").parents if not os.path.exists(path)
        ]
        try:
            os.makedirs(self.path, 0o700, exist_ok=True)
            self.lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise RunDirectoryError(
                f"cannot use {self.path} as a run directory: {error.strerror}"
            ) from None
        self._take_lock()
        if set(os.listdir(self.path)) <= {f"{_MANIFEST}.new", "lost+found"}:
            Manifest().write(self.path, durable=not self.is_temporary)
            for directory in new_directories:
                sync_path(str(directory.parent))
        self.manifest = read_manifest(self.path)

    def open(self, files: RunFiles) -> None:
        manifest = self.manifest
        for left_over in glob.glob(f"{os.path.dirname(files.live)}/{LIVE_PREFIX}*"):
            if left_over != files.live and _serves(left_over, self.path):
                remove_scratch(RunFiles(self.path, left_over, is_temporary=False))
        os.chmod(self.path, 0o700)
        manifest.format = FORMAT
        manifest.starts += 1
        manifest.boot_time, manifest.live = psutil.boot_time(), files.live
        manifest.host_pid, manifest.supervisor_pid = os.getppid(), os.getpid()
        manifest.write(self.path, durable=not self.is_temporary)

    def _take_lock(self) -> None:
        began = time.monotonic()
        while True:
            try:
                fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                waited = time.monotonic() - began
            if waited > _IN_USE_SECONDS:
                # After a kill, the last run's processes need a moment to end.
                user = read_manifest(self.path)
                is_live = is_alive(user.host_pid) and is_alive(user.supervisor_pid)
                if is_live or waited > _WINDING_DOWN_SECONDS:
                    raise RunDirectoryError(f"{self.path} is in use by process {user.host_pid}")
            time.sleep(0.01)


def make_live_directory(run: str, prefix: str, *, is_temporary: bool) -> RunFiles:
    scratch = system.SCRATCH_DIRECTORY
    live = tempfile.mkdtemp(prefix=prefix, dir=scratch if os.path.isdir(scratch) else "/tmp")
    files = RunFiles(run, live, is_temporary)
    os.symlink(run, f"{live}/run")
    Path(files.board).write_bytes(bytes(BOARD_BYTES))
    Path(files.stacks).touch(0o600)
    return files


def _serves(live: str, run: str) -> bool:
    return os.path.realpath(f"{live}/run") == os.path.realpath(run)


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
