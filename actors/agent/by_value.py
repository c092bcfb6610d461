"""Pickling a script's functions with the globals that they use, and without its secrets."""

import io
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from types import FunctionType
from typing import Any

import cloudpickle

from actors.agent.code_constants import list_constants, walk_code
from actors.agent.random_generators import reduce_generator
from actors.values.environment import carried_variables
from actors.values.errors import InvalidHandler
from actors.values.secrets import FORMS, Secret, compute_checksum, is_credential_position, is_secret


class ByValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, mask: "SecretMask | None" = None) -> None:
        if mask:
            self.persistent_id = mask
        super().__init__(file, protocol=5)
        self.functions: list[FunctionType] = []
        """Those that are pickled by value."""

    def reducer_override(self, value: Any) -> Any:
        if value is os.environ:
            return getattr, (os, "environ")
        reduced = reduce_generator(value) or super().reducer_override(value)
        if type(value) is FunctionType and reduced is not NotImplemented:
            self.functions.append(value)
        return reduced

    def describe_unpicklable_variable(self) -> str | None:
        """After a failure: the variable that caused it, if a function refers to one."""
        for function in reversed(self.functions):
            for label, value in _list_variables(function):
                pickler = ByValuePickler(io.BytesIO())
                try:
                    pickler.dump(value)
                except Exception as error:
                    if function not in pickler.functions:
                        return (
                            f"{label}, which `{function.__qualname__}` uses, cannot be pickled: "
                            f"{error}. Create it inside the function, with `agent.resource` or an "
                            "`initializer`, or define both in a module that can be imported"
                        )
        return None


def _list_variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    for code in walk_code(function.__code__):
        for name in code.co_names:
            if name in function.__globals__:
                yield f"the global `{name}`", function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield f"the variable `{name}`", cell.cell_contents


def list_contained_secrets(data: bytes, secrets: list[Secret]) -> list[Secret]:
    return [secret for secret in secrets if os.fsencode(secret.text) in data]


class SecretMask:
    """A `persistent_id` that stores a secret as the name of its variable.

    An id is `(variable, parts, form, checksum)`, and the secret goes between the parts. With a
    checksum, the match may be a coincidence, so no other value may ever be put there.
    """

    def __init__(self, secrets: list[Secret], functions: list[FunctionType]) -> None:
        self._secrets, self._functions = secrets, functions
        self._parts: dict[tuple[int, Secret], object] = {}
        """Where a secret's text is left in one of these, it is there by chance."""
        self.variables: set[str] = set()
        """Those whose values are needed for loading."""

    def __call__(self, value: object) -> tuple[Any, ...] | None:
        if type(value) is str:
            text = value
        elif type(value) is bytes or type(value) is bytearray:
            text = os.fsdecode(bytes(value))
        else:
            return None
        for secret in self._secrets:
            if (id(value), secret) in self._parts or not (indexes := secret.find(text)):
                continue
            if not secret.is_unique and self._is_source_text(value):
                continue
            may_be_replaced = secret.is_unique
            if text == secret.text:
                # As with a database whose user and password are both `postgres`.
                may_be_replaced |= not _is_plain_variable(text)
            elif not secret.is_unique:
                credentials = [index for index in indexes if is_credential_position(text, index)]
                indexes, may_be_replaced = credentials or indexes, bool(credentials)
            is_pinned = secret.is_fragment or not may_be_replaced
            checksum = compute_checksum(secret.text) if is_pinned else None
            self.variables.add(secret.variable)
            # The parts pass through this function too, for any further secret.
            parts: list[Any] = secret.split(text, indexes)
            if type(value) is not str:
                parts = [type(value)(os.fsencode(part)) for part in parts]
            self._parts |= {(id(part), secret): part for part in parts}
            return secret.variable, parts, secret.form, checksum
        return None

    def _is_source_text(self, value: object) -> bool:
        """Whether it is a literal or an identifier. No value from the environment is either."""
        if id(value) in self._constant_ids:
            return True
        return type(value) is str and sys.intern(value[:1] + value[1:]) is value

    @cached_property
    def _constant_ids(self) -> set[int]:
        return set(map(id, list_constants(function.__code__ for function in self._functions)))


def _is_plain_variable(text: str) -> bool:
    return any(value == text and not is_secret(name, value) for name, value in os.environ.items())


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, masked: tuple[Any, ...]) -> object:
        return self._insert_secret(*masked)

    def _insert_secret(
        self, variable: str, parts: list[Any], form: str = "raw", checksum: bytes | None = None
    ) -> object:
        if (value := carried_variables.get(variable, os.environ.get(variable))) is None:
            raise InvalidHandler(
                f"the handler holds the value of {variable}, which is no longer set"
            )
        secret = FORMS[form](value)
        if not secret or checksum not in (None, compute_checksum(secret)):
            raise InvalidHandler(
                f"the handler holds the former value of {variable}: spawn it again with exist_ok"
            )
        kind = type(parts[0])
        return (secret if kind is str else kind(os.fsencode(secret))).join(parts)


def load_masked(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()
