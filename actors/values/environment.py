"""This process's environment, and how an agent's differs from that of its run."""

import os
import time
from collections.abc import Mapping
from functools import cache

from actors.values.errors import InvalidRequest, TurnFailed
from actors.values.secrets import Secret, is_secret, list_secrets, redact_secrets

Changes = dict[str, str | None]
"""Variables to set, and with None, variables to remove."""

_VARIABLE_LENGTH_MAX = 1 << 20
UNRESTORABLE = False
"""Stands in a launch's variables for a secret that an earlier run had and this one lacks."""
CARRIED_PREFIX = "SPAWNTREE_SECRET_"
"""Marks a secret in a launch's variables that only its pickled handler is to get."""


def _get_variables() -> dict[bytes, bytes]:
    # `dict(os.environb)` takes a hundred times as long as comparing this does.
    return os.environ._data  # type: ignore[attr-defined,no-any-return]


carried_variables: dict[str, str] = {}
"""The secrets that this process's handler holds. They need not be in its environment."""
_cached_secrets: tuple[dict[bytes, bytes] | None, list[Secret]] = (None, [])


def set_carried_variables(launch_variables: Mapping[str, str]) -> None:
    global _cached_secrets
    carried = {
        name.removeprefix(CARRIED_PREFIX): value
        for name, value in launch_variables.items()
        if name.startswith(CARRIED_PREFIX)
    }
    if carried != carried_variables:
        carried_variables.clear()
        carried_variables.update(carried)
        _cached_secrets = None, []


def get_secrets() -> list[Secret]:
    """The secrets that are in this process's environment now, or in its handler."""
    global _cached_secrets
    if _cached_secrets[0] != _get_variables():
        _cached_secrets = _get_variables().copy(), list_secrets(get_all_variables())
    return _cached_secrets[1]


def redact_own_secrets(text: str) -> str:
    return redact_secrets(text, get_secrets())


@cache
def _read_initial_variables() -> dict[str, str]:
    """A program may take a secret out of its environment, and keep it in a global."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return {}
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def get_all_variables() -> dict[str, str]:
    """The environment, and each carried variable under a name that hides none of it."""
    variables = _read_initial_variables() | dict(os.environ)
    for name, value in carried_variables.items():
        variables[name if variables.get(name, value) == value else f"{name}/parent"] = value
    return variables


def get_variable_name(launch_variable: str) -> str:
    return launch_variable.removeprefix(CARRIED_PREFIX).partition("/")[0]


def check_variables(launch_variables: Mapping[str, object]) -> None:
    """Fail the turn if the supervisor could not restore one of its secrets."""
    for name, value in launch_variables.items():
        if value is UNRESTORABLE:
            variable = get_variable_name(name)
            raise TurnFailed(
                f"the secret {variable} that this agent was spawned with is not stored, and is not "
                "in the environment that this run started with: set it to that value before "
                "`start`, or spawn the agent again with exist_ok=True"
            )


def update_environment(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in changes:
        time.tzset()


class BaseEnvironment:
    """The environment that a run started with. Every launch is stored as changes to it."""

    def __init__(self) -> None:
        self._variables = _get_variables().copy()
        self.applied: Changes = {}
        """The changes that this process has taken on."""

    def list_differences(self, changes: Changes) -> Changes:
        """What has to be set or removed to get from `applied` to `changes`."""
        return {
            name: value
            for name in self.applied.keys() | changes.keys()
            if (value := self._get_value(name, changes)) != self._get_value(name, self.applied)
        }

    def apply(self, changes: Changes) -> None:
        """Variables that the two sets of changes agree on stay as the program has left them."""
        update_environment(self.list_differences(changes))
        self.applied = changes

    def remove_secrets_again(self) -> None:
        """After an import, which may have loaded them from a `.env` file."""
        for name, value in self.applied.items():
            if value is None and is_secret(name, os.environ.get(name, "")):
                del os.environ[name]

    def compute_changes(self, env: Mapping[str, str | None] | None) -> Changes:
        """The changes that give this process's environment, with `env` on top."""
        # Also those that equal the base today, since a resumed run may have another.
        changes: Changes = {name: os.environ.get(name) for name in self.applied}
        current, base = _get_variables(), self._variables
        if current != base:
            changes |= {os.fsdecode(name): None for name in base.keys() - current.keys()}
            changes |= {
                os.fsdecode(name): os.fsdecode(value)
                for name, value in current.items() - base.items()
            }
        if not isinstance(env, Mapping | None):
            raise InvalidRequest(f"env must be a mapping, not {type(env).__name__}")
        for name, value in (env or {}).items():
            if not isinstance(name, str) or not name or "=" in name or "\0" in name:
                raise InvalidRequest(f"env has {name!r}, which cannot name a variable")
            if value is not None and (not isinstance(value, str) or "\0" in value):
                raise InvalidRequest(f"env[{name!r}] must be text without NUL, or None to unset it")
            _check_size(name, value)
            changes[str.__str__(name)] = value if value is None else str.__str__(value)
        return dict(sorted(changes.items()))

    def _get_value(self, name: str, changes: Changes) -> str | None:
        if name in changes:
            return changes[name]
        value = self._variables.get(os.fsencode(name))
        return None if value is None else os.fsdecode(value)


def _check_size(name: str, value: str | None) -> None:
    if (length := len(name) + len(value or "")) > _VARIABLE_LENGTH_MAX:
        raise InvalidRequest(
            f"env[{name[:100]!r}] has {length:,} characters, "
            f"and the limit is {_VARIABLE_LENGTH_MAX:,}"
        )
