"""Reading a dataclass instance's attributes, and restoring them without its constructor."""

import dataclasses
from functools import cached_property, lru_cache
from inspect import getattr_static
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any


@lru_cache(maxsize=1024)
def get_field_names(kind: type) -> tuple[str, ...]:
    """Raises TypeError if an instance holds data outside its attributes, as a list's does."""
    for base in kind.__mro__[:-1]:
        if isinstance(vars(base).get("__new__"), BuiltinFunctionType):
            raise TypeError(f"the dataclass {kind.__qualname__} is a subclass of {base.__name__}")
    return tuple(field.name for field in dataclasses.fields(kind))


@lru_cache(maxsize=1024)
def _stores_only_in_dict(kind: type) -> bool:
    """False if slots or descriptors may hold or compute attributes."""
    return not any(vars(base).get("__slots__") for base in kind.__mro__) and not any(
        hasattr(type(getattr_static(kind, name, None)), "__get__") for name in get_field_names(kind)
    )


def get_state(value: Any) -> list[dict[str, Any]]:
    """`[fields]`, or `[fields, other attributes]` if there are any, as from `__post_init__`."""
    kind: type = type(value)
    names = get_field_names(kind)
    if names and _stores_only_in_dict(kind) and tuple(value.__dict__) == names:
        return [value.__dict__]
    fields = {name: getattr(value, name) for name in names}
    stored: Any = object.__getstate__(value) or {}
    if type(stored) is tuple:
        stored = (stored[0] or {}) | stored[1]
    others = {
        name: item
        for name, item in stored.items()
        if (name not in fields or fields[name] is not item) and not _is_derived(kind, name)
    }
    return [fields, others] if others else [fields]


def _is_derived(kind: type, name: str) -> bool:
    # `typing` sets `__orig_class__` on an instance of `Box[int]`.
    return name == "__orig_class__" or isinstance(getattr(kind, name, None), cached_property)


def create_instance(
    kind: type, fields: dict[str, Any], others: dict[str, Any] | None = None
) -> object:
    value: object = object.__new__(kind)
    for name, item in (fields | others if others else fields).items():
        # What a property's setter stored is among `others`, so the setter must not run again.
        if others and not isinstance(getattr(kind, name, None), MemberDescriptorType):
            vars(value)[name] = item
        else:
            object.__setattr__(value, name, item)
    return value
