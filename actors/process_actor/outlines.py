"""What a proxy knows of an actor in another process: which attributes it has, and of what sort."""

from collections import ChainMap
from collections.abc import Callable
from typing import Any

import pykka

Members = dict[str, "bool | Members"]
"""By name: whether it can be called, or the members of a traversable one."""


def describe(value: object, own_ref: object) -> Members:
    members: Members = {}
    for name, member in _get_raw_attributes(value).items():
        if not isinstance(name, str) or name.startswith("_"):
            continue
        if isinstance(member, pykka.ActorProxy):
            # Looking into it would ask another process, which may be asking this one.
            if member.actor_ref is not own_ref:
                members[name] = False
        elif callable(member) or not _is_traversable(member):
            members[name] = callable(member)
        else:
            members[name] = describe(member, own_ref)
    return members


def _get_raw_attributes(value: object) -> dict[str, Any]:
    """The instance's and classes' attributes. Unlike `getattr`, this evaluates no property."""
    namespaces = (getattr(owner, "__dict__", {}) for owner in (value, *type(value).__mro__))
    # Copied first: the actor's thread can add attributes while the service thread iterates.
    return dict(ChainMap(*map(dict, namespaces)))


def _is_traversable(member: object) -> bool:
    marks = ("_pykka_traversable", "pykka_traversable")
    return any(getattr(member, mark, False) is True for mark in marks)


class Outline:
    """Stands in for the actor, so that pykka's own `ActorProxy` can introspect it.

    The proxy calls `dir` when it is made and when it misses a name, and each time this asks anew.
    """

    __slots__ = ("__dict__", "_fetch")

    def __init__(self, fetch: Callable[[], Members]) -> None:
        self._fetch = fetch

    def __dir__(self) -> list[str]:
        try:
            self.__dict__ = _stand_ins(self._fetch())
        except pykka.ActorDeadError:
            # A proxy that knows the name leaves the error to the call's future.
            if not self.__dict__:
                raise
        return list(self.__dict__)


class _Traversable:
    _pykka_traversable = True


def _stand_ins(members: Members) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, sort in members.items():
        if isinstance(sort, bool):
            found[name] = callable if sort else None
        else:
            found[name] = _Traversable()
            vars(found[name]).update(_stand_ins(sort))
    return found
