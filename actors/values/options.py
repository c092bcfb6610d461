"""The limits of a tree and the settings of an agent, checked where they are made."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from actors.values.errors import InvalidRequest

OnFull = Literal["queue", "reject"]
Recording = Literal["turns", "mail", "bodies"]
NodeChoice = str | dict[str, str] | None
"""A node's resource or name, or labels that it has."""
DRIVER = "driver"
"""The resource that only the host's own machine has."""

NAME_LENGTH_MAX = 1024
_NUMBER_MAX = 1 << 60


def check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= _NUMBER_MAX:
        raise InvalidRequest(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_amount(name: str, value: object, *, zero_ok: bool = True) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not (0 <= value <= _NUMBER_MAX and (value or zero_ok))
    ):
        bound = "of at least 0" if zero_ok else "above 0"
        raise InvalidRequest(f"{name} must be a finite number {bound}, not {value!r}")


def check_choice(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise InvalidRequest(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def check_name(name: str, value: object) -> None:
    if not isinstance(value, str) or not value:
        raise InvalidRequest(f"{name} must be text that is not empty, not {value!r}")
    if len(value) > NAME_LENGTH_MAX:
        raise InvalidRequest(
            f"{name} has {len(value):,} characters and the limit is {NAME_LENGTH_MAX:,}"
        )


def check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout <= math.inf):
        raise InvalidRequest(f"timeout must be a number of seconds or None, not {timeout!r}")


@dataclass(frozen=True, slots=True)
class Limits:
    """What holds for a whole tree. `actors.start` documents each."""

    max_active: int = 64
    max_resident: int = 256
    on_full: OnFull = "queue"
    max_queued: int = 100_000
    max_depth: int = 64
    max_agents: int = 1_000_000
    grace: float = 1.0
    mailbox_bytes: int = 64 << 20
    send_timeout: float = 30.0
    import_timeout: float = 60.0
    min_free_memory: int | None = None
    record: Recording = "turns"

    def __post_init__(self) -> None:
        for name in ("max_active", "max_resident", "max_depth", "max_agents", "mailbox_bytes"):
            check_count(name, getattr(self, name), 1)
        check_count("max_queued", self.max_queued, 0)
        if self.min_free_memory is not None:
            check_count("min_free_memory", self.min_free_memory, 0)
        check_amount("grace", self.grace)
        check_amount("send_timeout", self.send_timeout)
        check_amount("import_timeout", self.import_timeout, zero_ok=False)
        check_choice("on_full", self.on_full, "queue", "reject")
        check_choice("record", self.record, "turns", "mail", "bodies")


class Settings(NamedTuple):
    """What the rules need to know of one agent. `Agent.spawn_agent` documents each."""

    deadline: float | None = None
    retries: int = 0
    pin: bool = False
    lend: bool = True
    wake_on_result: bool = False
    max_memory: int | None = None

    def check(self) -> None:
        if self.deadline is not None:
            check_amount("deadline", self.deadline, zero_ok=False)
        if self.max_memory is not None:
            check_count("max_memory", self.max_memory, 1)
        check_count("retries", self.retries, 0)


def check_node_choice(choice: object) -> NodeChoice:
    if isinstance(choice, Mapping):
        for text in (*choice.keys(), *choice.values()):
            check_name("a label in node", text)
        return dict(choice)
    if choice is not None and not (isinstance(choice, str) and choice):
        raise InvalidRequest(f"node must be a resource's name or a dict of labels, not {choice!r}")
    if choice is not None:
        check_name("node", choice)
    return choice


def check_priority(priority: object) -> None:
    check_count("priority", priority, -_NUMBER_MAX)


def check_amounts(name: str, amounts: object, *, signed: bool = False) -> dict[str, float]:
    if not isinstance(amounts, Mapping):
        raise InvalidRequest(f"{name} must map names to amounts, not {amounts!r}")
    for key, amount in amounts.items():
        check_name(f"a name in {name}", key)
        is_refund = signed and isinstance(amount, int | float) and amount < 0
        check_amount(f"{name}[{key!r}]", -amount if is_refund else amount)
    return dict(amounts)
