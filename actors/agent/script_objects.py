"""Letting an agent's own `multiprocessing` children use the functions and classes of the script.

`multiprocessing` pickles them by name, and an agent's `__main__` is not the script.
"""

import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any
from weakref import WeakKeyDictionary

from actors.agent.mapping_pickles import SCRIPT, dumps_standalone, is_top_level

_pickles = WeakKeyDictionary[Any, bytes | str]()
"""Each definition's pickle, or why it has none."""


def publish(definition: Any) -> None:
    """Make a function or a class of the script's top level available under its name."""
    if is_top_level(definition):
        setattr(sys.modules[SCRIPT], definition.__qualname__, definition)


def install_reducer() -> None:
    ForkingPickler.reducer_override = _reduce_definition  # type: ignore[method-assign]


def _reduce_definition(_pickler: object, value: Any) -> Any:
    if not is_top_level(value):
        return NotImplemented
    if value not in _pickles:
        try:
            _pickles[value] = dumps_standalone(value)
        except Exception as error:
            # A forked child has the definition already, so this matters only to a spawned one.
            _pickles[value] = str(error)
    return _load_definition, (value.__qualname__, _pickles[value])


def _load_definition(name: str, data: bytes | str) -> object:
    if is_top_level(known := getattr(sys.modules[SCRIPT], name, None)):
        return known
    if isinstance(data, str):
        raise pickle.UnpicklingError(data)
    install_reducer()
    publish(definition := pickle.loads(data))
    return definition
