"""The source files of a job of `spawntree map`, and their fingerprint."""

import ast
import hashlib
import os
import re
import shlex
import shutil
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

Fingerprint = dict[str, str]
"""The hash of each file, by path."""

_SCRIPT_SUFFIX = re.compile(
    r"\.(py|pyz|sh|bash|zsh|[cm]?[jt]s|rb|pl|php|lua|r|jl|go|java|jar|awk|sed|jq|sql)", re.I
)
_INTERPRETER = re.compile(r"(python|pypy|(ba|da|z|k)?sh|node|ruby|perl|php|lua|Rscript)[\d.]*")


def list_function_sources(module: ModuleType, earlier_modules: set[str]) -> set[Path]:
    """`module` and the local modules that it imports, also by a computed name.

    `earlier_modules` are the names that were imported before it.
    """
    files = [
        getattr(imported, "__file__", None)
        for name, imported in list(sys.modules.items())
        if name.partition(".")[0] not in earlier_modules
    ]
    sources = {Path(file) for file in files if isinstance(file, str) and _is_local(file)}
    if module_file := getattr(module, "__file__", None):
        sources.add(Path(module_file))
    return _add_imports(sources, sys.path)


def list_command_sources(words: Sequence[str]) -> set[Path]:
    """The program, the scripts among its arguments, and the local modules that they import.

    Other files that it names are left out, since the command may write to them.
    """
    sources = {Path(shutil.which(words[0]) or words[0])}
    search_path = [os.getcwd(), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    expects_script = False
    for previous, word in zip(["", *words], words, strict=False):
        path = word.partition("=")[2] if word.startswith("--") else word
        if os.path.isfile(path) and (expects_script or _is_script(path)):
            sources.add(Path(path))
        elif expects_script and previous == "-m":
            sources.update(_find_module_files(f"{word}.__main__", search_path))
        elif expects_script and re.fullmatch(r"-\w*c", previous):
            with suppress(ValueError, IndexError):
                lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
                lexer.whitespace_split = True
                sources |= list_command_sources(list(lexer))
        if not word.startswith("-"):
            expects_script = bool(_INTERPRETER.fullmatch(os.path.basename(word)))
    sources = set(filter(os.path.isfile, sources))
    return _add_imports(sources, [*(str(file.resolve().parent) for file in sources), *search_path])


def compute_fingerprint(sources: Iterable[Path]) -> Fingerprint:
    fingerprint = {}
    for source in sources:
        # A program can be executable and not readable.
        with suppress(OSError), source.open("rb") as file:
            fingerprint[os.path.relpath(source)] = hashlib.file_digest(file, "sha256").hexdigest()
    return fingerprint


def list_changed_files(old: Fingerprint, new: Fingerprint) -> list[str]:
    """Compares contents, so a file that has only moved is not listed."""
    changed_hashes = set(old.values()) ^ set(new.values())
    return sorted(
        path
        for path in old.keys() | new.keys()
        if old.get(path) != new.get(path)
        if (path in old and path in new) or (old | new)[path] in changed_hashes
    )


def _is_script(path: str) -> bool:
    if _SCRIPT_SUFFIX.fullmatch(Path(path).suffix):
        return True
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))
    return False


@cache
def _get_library_directories() -> tuple[str, ...]:
    directories = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    ]
    return tuple(os.path.join(os.path.realpath(directory), "") for directory in directories)


def _is_local(file: str) -> bool:
    """Whether it belongs neither to the standard library nor to an installed package."""
    return os.path.isfile(file) and not os.path.realpath(file).startswith(
        _get_library_directories()
    )


def _add_imports(sources: set[Path], search_path: list[str]) -> set[Path]:
    """Reads import statements, since those inside functions have not been executed yet."""
    found, pending = set(sources), list(sources)
    while pending:
        imported = set(_list_imported_files(pending.pop(), search_path)) - found
        found |= imported
        pending += imported
    return found


def _list_imported_files(source: Path, search_path: list[str]) -> Iterator[Path]:
    try:
        with source.open("rb") as file:
            if source.suffix != ".py" and b"\0" in file.peek():
                return
            # The job's own import reports warnings about its code.
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(file.read())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return  # It is not Python.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _find_module_files(alias.name, search_path)
        elif isinstance(node, ast.ImportFrom):
            package = source.absolute().parents[node.level - 1 : node.level] if node.level else ()
            directories = list(map(str, package)) if node.level else search_path
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if node.module else alias.name
                yield from _find_module_files(name, directories)


def _find_module_files(name: str, directories: list[str]) -> Iterator[Path]:
    """The local files that importing `name` executes: its packages', and its own."""
    if name.partition(".")[0] == __name__.partition(".")[0]:
        return  # An editable installation of spawntree is no part of the job.
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, directories)) is None:
            return
        if spec.origin:
            if not _is_local(spec.origin):
                return
            yield Path(spec.origin)
            directories = list(spec.submodule_search_locations or ())
        else:  # A namespace package.
            directories = [os.path.join(directory, part) for directory in directories]
