"""Watching an import, to learn whether forks of this process can stand in for fresh imports.

A module is *unsafe* if its import leaves something that forks would share or repeat: a descriptor,
a thread, a child process or a shared mapping. The application's modules are watched more closely
than libraries are, and are also unsafe if they use randomness, the clock or the process id, or
register an exit handler. Whatever imports an unsafe module is unsafe too.
"""

import atexit
import datetime
import dis
import importlib._bootstrap
import io
import mmap
import os
import pickle
import random
import re
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import FrameType, ModuleType
from typing import Any

from actors.agent import random_generators
from actors.supervisor import reaping
from transport.system import system

_LIBRARY_DIRECTORIES = ("site-packages", "dist-packages")
_UNSAFE_CALLS = frozenset([os.urandom, os.chdir, os.register_at_fork, atexit.register])
# Libraries make these calls for their own logs and timings, so only direct ones count.
_UNSAFE_DIRECT_CALLS = frozenset(
    attrgetter("getpid", "getppid")(os)
    + attrgetter("time", "time_ns", "monotonic", "monotonic_ns", "strftime", "ctime")(time)
    + attrgetter("localtime", "gmtime")(time)
    + attrgetter("datetime.now", "datetime.utcnow", "datetime.today", "date.today")(datetime)
)
_EFFECT_OPERATION = re.compile(r"CALL(?!_INTRINSIC)|(STORE|DELETE)_(ATTR|SUBSCR|SLICE)")

_Resource = tuple[str, int]


class ImportAudit:
    def __init__(self, application_packages: set[str]) -> None:
        """Modules of `application_packages` count as the application's wherever they are."""
        self.application_modules: set[str] = set()
        self.read_variables: set[str] = set()
        self.written_variables: set[str] = set()
        self.reads_all_variables = self.reads_directory = False
        self.library_generators: list[Any] = []
        """Those that each fork has to seed again."""
        self._application_packages = application_packages
        self._unsafe: set[str] = set()
        self._preloadable: dict[str, frozenset[str]] = {}
        """In order of import, each with the modules whose statements it may depend on."""
        self._acting_modules: frozenset[str] = frozenset()
        """The application's modules that have done more than import."""
        self._stack: list[str] = []
        self._search_path = list(sys.path)
        self._has_changed_context = False
        self._owners: dict[_Resource, list[str]] = {key: [] for key in _list_resources()}
        self._native_thread_owners: list[str] = []
        self._native_thread_count = _count_native_threads()
        self._generator_states = _get_generator_states()

    @contextmanager
    def watch(self) -> Iterator[None]:
        # No public hook sees both the start and the end of a module's execution.
        machinery: Any = importlib._bootstrap
        load, environment_class = machinery._load_unlocked, type(os.environ)
        environments: list[Any] = [os.environ, os.environb]
        importing_thread = threading.get_ident()

        def load_watched(spec: ModuleSpec) -> Any:
            if threading.get_ident() != importing_thread:
                return load(spec)
            self._enter_module(spec)
            try:
                return load(spec)
            finally:
                self._leave_module(spec.name)

        machinery._load_unlocked = load_watched
        environments[0].__class__ = environments[1].__class__ = self._make_environment_class()
        try:
            yield
        finally:
            machinery._load_unlocked = load
            environments[0].__class__ = environments[1].__class__ = environment_class

    def list_safe_modules(self) -> list[str] | None:
        """None if this process can be forked. Otherwise what another one should import."""
        unsafe = set(self._unsafe)
        for resource in _list_resources():
            unsafe.update(self._owners.get(resource, ()))
        if _count_native_threads() and _count_native_threads_after_fork():
            unsafe.update(self._native_thread_owners)
        if not unsafe:
            return None
        return [
            name
            for name, predecessors in self._preloadable.items()
            if name in sys.modules and unsafe.isdisjoint([*_list_packages(name), *predecessors])
        ]

    def _enter_module(self, spec: ModuleSpec) -> None:
        sys.setprofile(None)
        if self._is_application(spec):
            self.application_modules.add(spec.name)
        if self._is_boundary(spec.name):
            self._attribute_changes()
        if not self._has_changed_context:
            self._preloadable[spec.name] = frozenset()
            if spec.name in self.application_modules:
                self._acting_modules |= _list_acting_modules(self.application_modules)
                self._preloadable[spec.name] = self._acting_modules
        self._stack.append(spec.name)
        self._start_profiling()

    def _leave_module(self, name: str) -> None:
        sys.setprofile(None)
        if isinstance(module := sys.modules.get(name), ModuleType):
            self._check_globals(module)
        if name in self.application_modules:
            self._acting_modules |= {name}
        self._stack.pop()
        if self._is_boundary(name):
            self._stack.append(name)
            self._attribute_changes()
            self._stack.pop()
        self._start_profiling()

    def _is_boundary(self, name: str) -> bool:
        """A library counts as a whole, since looking after each of its modules would be slow."""
        if not self._stack or self._is_in_application or name in self.application_modules:
            return True
        package = name.partition(".")[0]
        return package not in sys.stdlib_module_names and package != self._stack[-1].split(".")[0]

    def _is_application(self, spec: ModuleSpec) -> bool:
        package = spec.name.partition(".")[0]
        if package in sys.stdlib_module_names or package in ("actors", "transport"):
            return False
        if package in self._application_packages:
            return True
        directories = (spec.origin or "").split(os.sep)
        is_installed = any(name in directories for name in _LIBRARY_DIRECTORIES)
        return spec.has_location and not is_installed and not _is_interpreter_file(spec)

    @property
    def _is_in_application(self) -> bool:
        return bool(self._stack) and self._stack[-1] in self.application_modules

    def _start_profiling(self) -> None:
        if self._is_in_application:
            self._generator_states, self._search_path = _get_generator_states(), list(sys.path)
            sys.setprofile(self._on_call)

    def _attribute_changes(self) -> None:
        """Ascribe what has happened since the last boundary to the modules on the stack."""
        for resource in (resources := _list_resources(self._owners)):
            self._owners.setdefault(resource, list(self._stack))
        for closed in self._owners.keys() - resources:
            del self._owners[closed]
        if (count := _count_native_threads()) > self._native_thread_count:
            self._native_thread_owners += self._stack
        self._native_thread_count = count
        if self._is_in_application:
            self._has_changed_context |= sys.path != self._search_path
            if self._generator_states.items() - _get_generator_states().items():
                self._unsafe.update(self._stack)

    def _check_globals(self, module: ModuleType) -> None:
        shared = random_generators.list_global_generators().values()
        generator_types = set(map(id, random_generators.list_generator_types()))
        for value in list(vars(module).values()):
            if type(value) is mmap.mmap:
                self._unsafe.update(self._stack)
            elif (
                id(type(value)) in generator_types
                and not any(value is other for other in (*shared, *self.library_generators))
                and not random_generators.has_explicit_seed(value)
            ):
                self.library_generators.append(value)

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call" or frame.f_code.co_filename.startswith("<frozen importlib"):
            return
        owner = function.__self__
        # `dictConfig` disables the loggers of whatever has been imported before it.
        if function is os.chdir or frame.f_globals.get("__name__") == "logging.config":
            self._has_changed_context = True
        if owner is _POSIX or function is io.open:
            self.reads_directory = True
        if isinstance(owner, random.Random):
            # A generator with a given seed is the same in a fork as after a fresh import.
            is_unsafe = owner is _GLOBAL_RANDOM or (
                function.__name__ == "seed" and frame.f_locals.get("a") is None
            )
        else:
            is_direct = frame.f_globals.get("__name__") in self.application_modules
            is_unsafe = function in _UNSAFE_CALLS or (
                is_direct and function in _UNSAFE_DIRECT_CALLS
            )
        if is_unsafe:
            self._unsafe.update(self._stack)

    def _make_environment_class(self) -> type:
        audit = self

        class WatchedEnvironment(type(os.environ)):  # type: ignore[misc]
            def __getitem__(self, name: Any) -> Any:
                if audit._is_watching_variables and isinstance(name, str | bytes):
                    audit.read_variables.add(os.fsdecode(name))
                return super().__getitem__(name)

            def __iter__(self) -> Any:
                audit.reads_all_variables |= audit._is_watching_variables
                return super().__iter__()

            def __setitem__(self, name: Any, value: Any) -> None:
                super().__setitem__(name, value)
                audit._note_write(name)

            def __delitem__(self, name: Any) -> None:
                audit._note_write(name)
                super().__delitem__(name)

        return WatchedEnvironment

    @property
    def _is_watching_variables(self) -> bool:
        # What our own modules build on import, they use only under the same variables.
        return bool(self._stack) and self._stack[-1].partition(".")[0] != "actors"

    def _note_write(self, name: str | bytes) -> None:
        self.written_variables.add(os.fsdecode(name))
        # Modules that are imported after this write may depend on it.
        self._has_changed_context |= self._is_in_application


_POSIX = sys.modules["posix"]
_GLOBAL_RANDOM = random_generators.list_global_generators()["random"]


def _is_interpreter_file(spec: ModuleSpec) -> bool:
    """Such as `_sysconfigdata_*`, which `sys.stdlib_module_names` leaves out."""
    return (spec.origin or "").startswith(os.path.dirname(random.__file__) + os.sep)


def _list_acting_modules(names: set[str]) -> set[str]:
    """Those among `names` that are being imported, and have already called or changed something."""
    acting = set()
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (name := frame.f_globals.get("__name__")) in names:
            executed = (
                op for op in dis.get_instructions(frame.f_code) if op.offset <= frame.f_lasti
            )
            if any(_EFFECT_OPERATION.match(op.opname) for op in executed):
                acting.add(name)
    return acting


def _list_packages(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _list_resources(known: Container[_Resource] = ()) -> set[_Resource]:
    resources = {("thread", thread.ident or 0) for thread in threading.enumerate()}
    if reaping.has_children():
        resources |= {("child", pid) for pid in system.child_pids()}
    for descriptor in map(int, os.listdir("/dev/fd")):
        # The listing's own descriptor is closed by now.
        with suppress(OSError):
            if ("descriptor", descriptor) not in known:
                os.fstat(descriptor)
            resources.add(("descriptor", descriptor))
    return resources


def _count_native_threads() -> int:
    return max(0, system.thread_count() - threading.active_count())


def _count_native_threads_after_fork() -> int:
    """Some thread pools, such as NumPy's, stop for a fork and start again when needed."""
    with warnings.catch_warnings(action="ignore"):
        if (pid := os.fork()) == 0:
            os._exit(0)
    os.waitpid(pid, 0)
    return _count_native_threads()


def _get_generator_states() -> dict[str, bytes]:
    """Of the generators whose use the profiler does not see."""
    return {
        name: pickle.dumps(state.tolist() if hasattr(state, "tolist") else state)
        for name, generator in random_generators.list_global_generators().items()
        if name != "random"
        for state in [generator.get_state()]
    }
