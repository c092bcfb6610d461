"""How each agent is launched: its handler, working directory, environment and choice of node.

A secret is not stored. In its place is `["variable", name]` if it equals a variable that the run
started with, so that it follows that variable, and otherwise `["checksum", bytes]`, which only the
same value satisfies.
"""

import os
from collections import Counter
from functools import cached_property
from typing import Any

from xxhash import xxh3_128_hexdigest

from actors.supervisor.store import Store
from actors.values.environment import CARRIED_PREFIX, UNRESTORABLE, get_secrets, get_variable_name
from actors.values.imports import ImportSpec
from actors.values.options import NodeChoice
from actors.values.secrets import compute_checksum, is_secret, list_secrets
from transport.link import encode_unlimited


class Launches:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._secrets: dict[int, dict[str, str]] = {}

    def save(self, agent_id: int, spec: dict[str, Any]) -> bool:
        """True if the agent had another handler, directory or environment before."""
        handler, env = spec["handler"], spec["env"]
        digest = xxh3_128_hexdigest(encode_unlimited(handler))
        previous = self._store.get("launch", agent_id)
        has_changed = bool(previous) and (
            previous[:2] != [digest, spec["cwd"]] or self._restore_env(agent_id, previous[2]) != env
        )
        if not self._agent_counts[digest]:
            self._store.put("handler", digest, handler, is_new=True, size=len(handler[0]))
        self._agent_counts[digest] += 1
        if previous:
            self._release_handler(previous[0])
        known = [*get_secrets(), *list_secrets(env)] if env else []
        secrets = {
            name: value
            for name, value in env.items()
            if value
            and (
                name.startswith(CARRIED_PREFIX)
                or is_secret(name, value)
                or any(not secret.is_word and secret.text in value for secret in known)
            )
        }
        self._secrets.pop(agent_id, None)
        if secrets:
            self._secrets[agent_id] = secrets
        stored_env = env | {name: _refer_to_secret(name, value) for name, value in secrets.items()}
        row = [digest, spec["cwd"], stored_env, spec["node"]]
        self._store.put("launch", agent_id, row, is_new=not previous)
        return has_changed

    def delete(self, agent_id: int) -> None:
        """Remove the launch of an agent that no later run restores."""
        self._secrets.pop(agent_id, None)
        if row := self._store.get("launch", agent_id):
            self._release_handler(row[0])
            self._store.delete("launch", agent_id)

    def get_launch(self, agent_id: int) -> list[Any]:
        digest, cwd, env, _ = self._store.get("launch", agent_id)
        return [self._store.get("handler", digest), cwd, self._restore_env(agent_id, env)]

    def get_needs(self, agent_id: int) -> ImportSpec:
        return ImportSpec.from_launch(*self.get_launch(agent_id))

    def get_node_choice(self, agent_id: int) -> NodeChoice:
        choice: NodeChoice = self._store.get("launch", agent_id)[3]
        return choice

    @cached_property
    def _agent_counts(self) -> Counter[str]:
        """By the digest of their handler. Earlier releases kept handlers that nothing used."""
        counts = Counter(row[0] for _, row in self._store.rows("launch"))
        for digest in [digest for digest, _ in self._store.rows("handler") if not counts[digest]]:
            self._store.delete("handler", digest)
        return counts

    def _release_handler(self, digest: str) -> None:
        self._agent_counts[digest] -= 1
        if not self._agent_counts[digest]:
            del self._agent_counts[digest]
            self._store.delete("handler", digest)

    def _restore_env(self, agent_id: int, stored_env: dict[str, Any]) -> dict[str, Any]:
        secrets = self._secrets.get(agent_id, {})
        return {
            name: (secrets.get(name) or _find_secret(name, *value))
            if isinstance(value, list)
            else value
            for name, value in stored_env.items()
        }


def get_spec_needs(spec: dict[str, Any]) -> ImportSpec:
    return ImportSpec.from_launch(spec["handler"], spec["cwd"], spec["env"])


def _refer_to_secret(name: str, value: str) -> list[Any]:
    for variable in get_variable_name(name), *os.environ:
        if os.environ.get(variable) == value and is_secret(variable, value):
            return ["variable", variable]
    return ["checksum", compute_checksum(value)]


def _find_secret(name: str, kind: str, reference: Any) -> str | bool:
    if kind == "variable":
        return os.environ.get(reference) or UNRESTORABLE
    value = os.environ.get(get_variable_name(name), "")
    return value if value and compute_checksum(value) == reference else UNRESTORABLE
