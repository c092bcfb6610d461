"""What a fork server has imported, and which launches can therefore be forked from it."""

import importlib
import mmap
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, reduce
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from pathlib import Path
from typing import Any

from actors.agent import process_exit, random_generators
from actors.agent.import_audit import ImportAudit
from actors.values.environment import BaseEnvironment, redact_own_secrets
from actors.values.imports import ImportSpec, is_trusted_module

_OWN_SEARCH_PATH = tuple(sys.path)

is_importing = False


def get_search_path(spec: ImportSpec) -> list[str]:
    """A stored path may name an interpreter that is gone, or one of another version."""
    own_version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    entries = [
        entry
        for entry in spec.search_path
        if own_version in entry or not any(map(_is_version_directory, entry.split(os.sep)))
    ]
    return list(dict.fromkeys([*entries, *_OWN_SEARCH_PATH]))


def _is_version_directory(name: str) -> bool:
    return name.startswith("python3.") and name.removeprefix("python3.").rstrip("t").isdigit()


def import_references(references: Iterable[str]) -> str | None:
    """Returns the first failure."""
    global is_importing
    is_importing = True
    try:
        for reference in references:
            module, _, name = reference.partition(":")
            reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))
    except BaseException as error:
        failure = f"importing {reference.rstrip(':')} raised {type(error).__name__}: {error}"
        return redact_own_secrets(failure)
    finally:
        is_importing = False
    return None


class Preload:
    """It imports third-party modules once, before the first fork, and never afterwards."""

    def __init__(self, environment: BaseEnvironment) -> None:
        self._environment = environment
        self.spec = ImportSpec()
        self._audit = ImportAudit(set())
        self._is_complete = False
        self._generators: list[Any] = []
        self._added_path: list[str] = []
        self._packages: set[str] = set()
        self._native_libraries: set[str] = set()
        self._mentions_variable = cache(self._search_native_libraries)

    def load(
        self, spec: ImportSpec, modules: list[str] | None
    ) -> tuple[str | None, list[str] | None]:
        """Import all of `spec`, or only `modules`.

        Returns the failure if there is one, and what to import instead if forking is now unsafe.
        """
        self.spec = spec
        sys.path[:] = search_path = get_search_path(spec)
        self._environment.apply(spec.changes)
        # Each agent that has this directory reports its absence.
        with suppress(OSError):
            os.chdir(spec.directory)
        importlib.invalidate_caches()
        self._audit = ImportAudit(_list_handler_packages(spec) | _list_local_packages(spec))
        modules_before, files_before = set(sys.modules), _list_mapped_libraries()
        failure = None
        with process_exit.record_exit_handlers(is_shared=True), self._audit.watch():
            if modules is None:
                failure = import_references(spec.references)
            for name in modules or ():
                # Each agent that needs it reports the error.
                import_references([name])
        self._added_path = [entry for entry in sys.path if entry not in search_path]
        self._packages = {
            name
            for name in sys.modules.keys() - modules_before
            if "." not in name and not is_trusted_module(name)
        }
        self._native_libraries = _list_mapped_libraries() - files_before
        self._native_libraries |= _list_extension_files(sys.modules.keys() - modules_before)
        self._is_complete = sys.modules.keys() >= set(spec.modules)
        self._environment.remove_secrets_again()
        shared = random_generators.list_global_generators()
        # The interpreter seeds this one again itself.
        del shared["random"]
        self._generators = [*shared.values(), *self._audit.library_generators]
        return failure, self._audit.list_safe_modules()

    def can_serve(self, spec: ImportSpec) -> bool:
        """Whether a fork would be what a fresh import of `spec` is."""
        needed, own = spec.third_party_modules, self.spec.third_party_modules
        return (
            all(name in own or name in sys.modules for name in needed)
            # A module that the handler does not ask for may have had any effect.
            and (own <= needed or not self._audit.application_modules)
            and _list_handler_packages(spec) & self._packages <= self._audit.application_modules
            and (spec.directory == self.spec.directory or not self._audit.reads_directory)
            and self._resolves_alike(spec)
            and not any(map(self._depends_on, self._environment.list_differences(spec.changes)))
        )

    def verify(self, spec: ImportSpec) -> str | None:
        """Check the references that need no third-party import. Returns the first failure."""
        return import_references(
            reference
            for reference in spec.references
            if (module := reference.partition(":")[0]) in sys.modules or is_trusted_module(module)
        )

    def apply(self, spec: ImportSpec) -> None:
        """In an agent: take on the path, environment and directory, and import what is missing."""
        os.chdir(spec.directory)
        if spec is self.spec and self._is_complete:
            return
        sys.path[:] = dict.fromkeys([*self._added_path, *get_search_path(spec)])
        self._environment.apply(spec.changes)
        if missing := [name for name in spec.modules if name not in sys.modules]:
            with process_exit.track_imports():
                # Loading the handler reports any error.
                import_references(missing)
        self._environment.remove_secrets_again()

    def reseed_generators(self) -> None:
        """In a fork."""
        for generator in self._generators:
            random_generators.reseed_generator(generator)

    def _resolves_alike(self, spec: ImportSpec) -> bool:
        if spec.search_path == self.spec.search_path:
            return True
        paths = get_search_path(spec), get_search_path(self.spec)
        return all(
            len({_find_location(name, path) for path in paths}) == 1 for name in self._packages
        )

    def _depends_on(self, variable: str) -> bool:
        audit = self._audit
        return (
            audit.reads_all_variables
            or variable in audit.read_variables
            or variable in audit.written_variables
            or (variable == "TZ" and bool(self._packages))
            or self._mentions_variable(variable)
        )

    def _search_native_libraries(self, variable: str) -> bool:
        """Nothing shows a native `getenv`, but a library that makes one contains the name."""
        name = os.fsencode(variable) + b"\0"
        for path in self._native_libraries:
            with (
                suppress(OSError, ValueError),
                open(path, "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
            ):
                if contents.find(name) >= 0:
                    return True
        return False


def _list_handler_packages(spec: ImportSpec) -> set[str]:
    """The packages that define the handler. With bytecode, the references are only its globals."""
    named = (reference for reference in spec.references if not reference.endswith(":"))
    packages = {name.split(":")[0].split(".")[0] for name in named}
    return set() if spec.has_bytecode else packages - {"actors"}


def _list_local_packages(spec: ImportSpec) -> set[str]:
    """Those that were installed from a directory or a repository, and not from an index."""
    packages = set()
    for directory in get_search_path(spec) if spec.third_party_modules else ():
        for marker in Path(directory).glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError):
                # Conda's own packages have this file too.
                if "conda" not in marker.with_name("INSTALLER").read_text():
                    files = marker.with_name("RECORD").read_text().splitlines()
                    packages |= {re.split(r"[/.]", file)[0] for file in files}
    return packages


def _list_mapped_libraries() -> set[str]:
    """Without /proc, only the extension modules themselves are known."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            rows = [line.rstrip("\n").split(maxsplit=5) for line in maps]
    except OSError:
        return set()
    return {row[5] for row in rows if len(row) == 6 and "x" in row[1]}


def _list_extension_files(modules: Iterable[str]) -> set[str]:
    specs = (getattr(sys.modules[name], "__spec__", None) for name in modules)
    origins = (spec.origin for spec in specs if spec and spec.has_location)
    return {origin for origin in origins if origin.endswith(tuple(EXTENSION_SUFFIXES))}


def _find_location(package: str, search_path: list[str]) -> object:
    spec = PathFinder.find_spec(package, search_path)
    return spec and (spec.origin or tuple(spec.submodule_search_locations or ()))
