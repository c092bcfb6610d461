"""Random generators must not repeat across agents, unless the program has seeded them."""

import random
import sys
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any

from actors.agent.code_constants import list_constants

# By module: the attribute path of the generator behind that module's functions.
_GLOBAL_GENERATORS = {
    "random": "random.__self__",
    "numpy.random": "random_sample.__self__",
    "torch": "default_generator",
}
_EXPLICIT_SEED_BITS_MAX = 100
_STATE_WORDS = 624
_TWISTS_MAX = 400


def list_global_generators() -> dict[str, Any]:
    """By module, for each of those modules that is loaded."""
    generators = {}
    for name, path in _GLOBAL_GENERATORS.items():
        if hasattr(module := sys.modules.get(name), path.partition(".")[0]):
            generators[name] = attrgetter(path)(module)
    return generators


def list_generator_types() -> list[type]:
    if not hasattr(numpy_random := sys.modules.get("numpy.random"), "Generator"):
        return [random.Random]
    return [random.Random, *attrgetter("Generator", "RandomState")(numpy_random)]


def has_explicit_seed(generator: Any) -> bool:
    """False if its seed came from the operating system."""
    if isinstance(generator, random.Random):
        return _has_short_key(generator.getstate()[1][:_STATE_WORDS])
    entropy = getattr(_get_bit_generator(generator).seed_seq, "entropy", None)
    if not isinstance(entropy, int) or entropy.bit_length() <= _EXPLICIT_SEED_BITS_MAX:
        return True
    return any(type(constant) is int and constant == entropy for constant in list_constants())


def reseed_generator(generator: Any) -> None:
    if hasattr(generator, "seed"):
        generator.seed()
    else:
        generator.bit_generator.state = type(generator.bit_generator)().state


def reduce_generator(value: object) -> tuple[Callable[..., object], tuple[object, ...]] | None:
    """Pickle a generator as a fresh import would make it. None to pickle its state."""
    if type(value) not in list_generator_types():
        return None
    for name, generator in list_global_generators().items():
        if generator is value:
            return attrgetter(_GLOBAL_GENERATORS[name]), (sys.modules[name],)
    if has_explicit_seed(value):
        return None
    if isinstance(value, random.Random):
        return random.Random, ()
    return type(value), (_NewInstance(type(_get_bit_generator(value))),)


class _NewInstance:
    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return self._kind, ()


def _get_bit_generator(generator: Any) -> Any:
    return getattr(generator, "bit_generator", None) or generator._bit_generator


@lru_cache(16)
def _has_short_key(words: tuple[int, ...]) -> bool:
    """`Random` keeps no record of its seed, so run the Mersenne Twister backwards to find it."""
    state = list(words)
    if state[0] == 0x80000000:
        return _has_repeating_key(state)
    for _ in range(_TWISTS_MAX):
        _undo_twist(state)
        if _has_repeating_key(state):
            return True
    return False


def _has_repeating_key(state: list[int]) -> bool:
    """A key is repeated to fill the initial state. The operating system's needs no repeats."""

    def scramble(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor

    initial, key_words, previous = 19650218, set(), 0
    for index in range(1, _STATE_WORDS):
        initial = (scramble(initial, 1812433253) + index) % 2**32
        mixed = ((state[index] + index) ^ scramble(state[index - 1], 1566083941)) % 2**32
        key_words.add((mixed - (initial ^ scramble(previous, 1664525))) % 2**32)
        previous = mixed
    return len(key_words) < _STATE_WORDS // 2


def _undo_twist(state: list[int]) -> None:
    """Step back to the state before the last 624 words were drawn."""

    def recover_pair(index: int) -> int:
        word = state[index] ^ state[(index + 397) % _STATE_WORDS]
        return (word ^ 0x9908B0DF) << 1 | 1 if word >> 31 else word << 1

    for index in reversed(range(_STATE_WORDS)):
        state[index] = recover_pair(index) & 0x80000000 | recover_pair(index - 1) & 0x7FFFFFFF
