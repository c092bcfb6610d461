"""What an interpreter does at a clean exit, and a forked process would leave out."""

import atexit
import gc
import io
import logging
import multiprocessing.popen_fork
import multiprocessing.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from actors.values.imports import is_trusted_module

# From Python 3.13 on, a child of `multiprocessing` runs the exit handlers that it has registered.
_RUNS_EXIT_HANDLERS = hasattr(multiprocessing.popen_fork, "atexit")

_atexit: Any = atexit
_import_time_handlers: list[tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]] = []
_imported_modules: list[str] = []


def reset_exit_handlers() -> None:
    """Just after the fork."""
    if _RUNS_EXIT_HANDLERS:
        _atexit._clear()
        atexit.register(multiprocessing.util._exit_function)  # type: ignore[attr-defined]
        _register_import_time_handlers()


def _register_import_time_handlers() -> None:
    for function, args, kwargs in _import_time_handlers:
        atexit.register(function, *args, **kwargs)


@contextmanager
def record_exit_handlers(*, is_shared: bool) -> Iterator[None]:
    """What modules register in this block runs at each agent's exit, as after a fresh import."""
    register = atexit.register

    def record(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
        # One such as `shutil.rmtree` would remove what the fork server's other agents still use.
        if not (is_shared and is_trusted_module(getattr(function, "__module__", None) or "os")):
            _import_time_handlers.append((function, args, kwargs))
        return register(function, *args, **kwargs)

    _atexit.register = record
    try:
        yield
    finally:
        _atexit.register = register


@contextmanager
def track_imports() -> Iterator[None]:
    """Modules that an agent imports in this block are finalized as a fresh interpreter's are."""
    modules_before = set(sys.modules)
    with record_exit_handlers(is_shared=False):
        yield
    _imported_modules.extend(name for name in list(sys.modules) if name not in modules_before)


def finalize() -> None:
    if not _RUNS_EXIT_HANDLERS:
        _atexit._clear()
        _register_import_time_handlers()
    _atexit._run_exitfuncs()
    logging.shutdown()
    # A module is entered in `sys.modules` anew once it has run, so importers come last.
    for name in reversed(_imported_modules):
        _release_globals(sys.modules.get(name))
    _close_files()


def _release_globals(module: object) -> None:
    """Drop its instances, but keep the constants and definitions that their finalizers may need."""
    if type(module) is not ModuleType or is_trusted_module(module.__name__):
        return
    namespace = vars(module)
    for name in [name for name, value in namespace.items() if _has_finalizer(value)]:
        namespace[name] = None


def _has_finalizer(value: object) -> bool:
    return hasattr(type(value), "__del__") or hasattr(type(value), "__exit__")


def _close_files() -> None:
    """Those that this process has opened: the fork server's objects are frozen, and not listed."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, io.IOBase)}
    files = [file for file in objects if type(file) in kinds] if kinds else []
    # From the outside in. A compressed file is complete only once it is closed.
    buffers = io.BufferedWriter, io.BufferedRandom, io.FileIO
    for file in sorted(
        files, key=lambda file: (type(file) in buffers, type(file) is not io.TextIOWrapper)
    ):
        with suppress(Exception):
            if not file.writable():
                continue
            if type(file) is io.TextIOWrapper or type(file) in buffers:
                file.flush()
            else:
                file.close()
