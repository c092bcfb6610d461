"""Pickling an exception so that it loads without a call to its class's constructor.

By default pickle calls `type(error)(*error.args)`, which fails or changes the message whenever the
constructor's parameters differ from `args`.
"""

from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from actors.agent.trial_load import run_trial_load


def reduce_exception(error: BaseException, *, replace_unpicklable: bool = True) -> Any:
    """What a pickler's `reducer_override` returns for `error`: its type, args and attributes.

    With `replace_unpicklable`, an attribute that cannot be pickled and loaded becomes None, and
    such an argument becomes its repr.
    """
    if custom := _reduce_with_custom_method(error):
        return custom
    arguments, attributes = error.args, _get_attributes(error)
    if replace_unpicklable:
        arguments = tuple(item if _is_picklable(item) else repr(item) for item in arguments)
        attributes = {
            name: item if _is_picklable(item) else None for name, item in attributes.items()
        }
    group = (error.message, error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
    state = attributes | {"args": arguments}
    return _create_exception, (type(error), *group), state, None, None, _set_attributes


def _reduce_with_custom_method(error: BaseException) -> Any:
    """None if the class has no `__reduce__`, or inherits one that misfits its constructor."""
    for kind in type(error).__mro__:
        if kind.__module__ != "builtins" and vars(kind).keys() & {"__reduce__", "__reduce_ex__"}:
            with suppress(Exception):
                reduced: Any = error.__reduce_ex__(5)
                if type(reduced[0](*reduced[1])) is type(error):
                    return reduced
    return None


def _get_attributes(error: BaseException) -> dict[str, Any]:
    """Includes `__slots__` and built-in fields such as `errno`."""
    attributes = dict(vars(error))
    for kind in type(error).__mro__:
        # A group's fields are read-only, and `AttributeError.obj` is any object that was used.
        if kind in (BaseException, BaseExceptionGroup, AttributeError):
            continue
        for name, member in vars(kind).items():
            if isinstance(member, MemberDescriptorType) and name != "__weakref__":
                with suppress(AttributeError):
                    # An unset built-in field reads as None, but setting None changes str(error).
                    if (item := member.__get__(error)) is not None or kind.__module__ != "builtins":
                        attributes[name] = item
    return attributes


def _is_picklable(value: object) -> bool:
    try:
        run_trial_load(value, skipped_types=(BaseException,))
    except Exception:
        return False
    return True


def _create_exception(kind: type[BaseException], *group: Any) -> BaseException:
    base: Any = kind
    while base.__module__ != "builtins":
        base = base.__base__
    error: BaseException = base.__new__(kind, *group)
    return error


def _set_attributes(error: BaseException, attributes: dict[str, Any]) -> None:
    for name, item in attributes.items():
        try:
            object.__setattr__(error, name, item)
        except AttributeError:  # A read-only property has that name.
            vars(error)[name] = item
