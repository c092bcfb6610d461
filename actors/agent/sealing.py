"""Encrypting a pool's pickles that may hold a secret, since tasks and Results are stored.

The key exists only in the memory of the pool's owner, its workers and the supervisor.
"""

import os
import pickle
from functools import cache
from typing import Any

from actors.values.environment import CARRIED_PREFIX, carried_variables

_KEY_VARIABLE = "POOL_KEY"


@cache
def _get_own_key() -> str:
    return os.urandom(32).hex()


def get_worker_variables() -> dict[str, str]:
    """What a worker must be launched with."""
    return {CARRIED_PREFIX + _KEY_VARIABLE: _get_own_key()}


def seal(data: bytes, *, is_owner: bool) -> bytes:
    """A pickle that loads as `data` does, at the pool's other end, and shows no secret."""
    nonce = os.urandom(16)
    ciphertext = _apply_keystream(data, nonce, is_owner=is_owner)
    return pickle.dumps(_Sealed(ciphertext, nonce, not is_owner), 5)


class _Sealed:
    def __init__(self, *arguments: object) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return _unseal, self._arguments


def _unseal(ciphertext: bytes, nonce: bytes, is_owner: bool) -> Any:
    return pickle.loads(_apply_keystream(ciphertext, nonce, is_owner=is_owner))


def _apply_keystream(data: bytes, nonce: bytes, *, is_owner: bool) -> bytes:
    import hashlib  # Loads OpenSSL, which most agents do not need.

    key = _get_own_key() if is_owner else carried_variables[_KEY_VARIABLE]
    keystream = hashlib.shake_256(key.encode() + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(keystream)).to_bytes(len(data))
