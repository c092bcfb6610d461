"""Named semaphores, first come first served. A claim ends with its owner."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

from actors.values.errors import InvalidRequest

Claim = tuple[Hashable, int]
"""An owner, and its own number for the claim."""


@dataclass(slots=True)
class _Semaphore:
    limit: int
    holders: dict[Claim, None] = field(default_factory=dict)
    waiters: OrderedDict[Claim, Callable[[], None]] = field(default_factory=OrderedDict)


class Semaphores:
    def __init__(self) -> None:
        self._by_name: dict[str, _Semaphore] = {}
        self._claims: dict[Hashable, dict[int, str]] = {}
        self.waiter_count = 0

    def acquire(self, name: str, limit: int, claim: Claim, on_grant: Callable[[], None]) -> bool:
        """True if it is held at once. Otherwise `on_grant` is called when it is."""
        semaphore = self._by_name.setdefault(name, _Semaphore(limit))
        if semaphore.limit != limit:
            raise InvalidRequest(
                f"the semaphore `{name}` is in use with a limit of {semaphore.limit}, not {limit}"
            )
        self._claims.setdefault(claim[0], {})[claim[1]] = name
        if len(semaphore.holders) < limit:
            semaphore.holders[claim] = None
            return True
        semaphore.waiters[claim] = on_grant
        self.waiter_count += 1
        return False

    def release(self, claim: Claim) -> None:
        """Give up a claim, whether it is held, waiting or unknown."""
        name = self._claims.get(claim[0], {}).pop(claim[1], None)
        if name is None:
            return
        semaphore = self._by_name[name]
        semaphore.holders.pop(claim, None)
        if semaphore.waiters.pop(claim, None):
            self.waiter_count -= 1
        if semaphore.waiters and len(semaphore.holders) < semaphore.limit:
            granted, on_grant = semaphore.waiters.popitem(last=False)
            semaphore.holders[granted] = None
            self.waiter_count -= 1
            on_grant()
        if not semaphore.holders:
            del self._by_name[name]

    def release_all(self, owner: Hashable) -> None:
        for number in list(self._claims.get(owner, ())):
            self.release((owner, number))
        self._claims.pop(owner, None)

    def get_name(self, claim: Claim) -> str | None:
        return self._claims.get(claim[0], {}).get(claim[1])

    def get_blocking_claims(self, claim: Claim) -> Collection[Claim]:
        """The holders that `claim` waits for. Empty if it is held or unknown."""
        name = self.get_name(claim)
        if name is None or claim not in self._by_name[name].waiters:
            return ()
        return self._by_name[name].holders

    def get_blocking_owners(self, owner: Hashable) -> set[Hashable]:
        """The owners of the holders that any claim of `owner` waits for."""
        claims = [(owner, number) for number in self._claims.get(owner, ())]
        return {holder[0] for claim in claims for holder in self.get_blocking_claims(claim)}
