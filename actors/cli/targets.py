"""Finding the function that `FILE.py:FUNCTION` or `module:function` names."""

import os
import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import actors


def load_function(target: str) -> Callable[..., Any]:
    return load_target(target)[1]


def load_target(target: str) -> tuple[ModuleType, Callable[..., Any]]:
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise actors.InvalidRequest(f"expected FILE.py:FUNCTION or module:function, not {target!r}")
    module = load_module(source)
    try:
        function: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise actors.InvalidRequest(f"{source} has no `{name}`") from None
    if not callable(function):
        raise actors.InvalidRequest(f"{target} is not a function")
    return module, function


def load_module(source: str) -> ModuleType:
    """Import a file or a module, in such a way that its functions can reach an agent."""
    is_file = source.endswith(".py") or os.sep in source
    if is_file and not os.path.isfile(source):
        raise actors.InvalidRequest(f"{source} is not a file")
    file = Path(source).absolute()
    sys.path.insert(0, str(file.parent) if is_file else os.getcwd())
    try:
        return _import_file(file) if is_file else import_module(source)
    except (Exception, SystemExit) as error:
        raise actors.InvalidHandler(
            f"cannot import {source}: {type(error).__name__}: {error}"
        ) from None


def _import_file(file: Path) -> ModuleType:
    from importlib.machinery import SourceFileLoader
    from importlib.util import find_spec, module_from_spec, spec_from_loader

    if "." not in file.stem and file.stem not in sys.modules:
        found = find_spec(file.stem)
        if found and found.origin == str(file):
            return import_module(file.stem)
    # Its name is taken or cannot be imported, so it stays unregistered and travels by value.
    loader = SourceFileLoader("_spawntree_file", str(file))
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    sys.modules[loader.name] = module = module_from_spec(spec)
    try:
        loader.exec_module(module)
    finally:
        del sys.modules[loader.name]
    return module
