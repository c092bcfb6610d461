"""An agent's history, stored as a chain of chunks that forks share.

A chunk is `[previous chunk id, skip, start, pickled items, boundaries]`. It stands for the
previous chunk's list without its first `skip` items, in which all from `start` on is replaced.
Boundaries count the turns that began at each index.
"""

import os
import pickle
from collections import Counter
from itertools import pairwise
from typing import Any, Literal

from actors.agent.pickling import dumps_naming_culprit, hash_blocks
from actors.values.errors import InvalidRequest

ForkTurns = Literal["all", "none"] | int | str | None

_BLOCK = 128
_SHORT_BLOCKS_MAX = 32


def parse_fork_turns(fork_turns: ForkTurns) -> float:
    """How many turns to fork."""
    text = "all" if fork_turns is None else str(fork_turns).strip().lower() or "all"
    if text in ("all", "none"):
        return float("inf") if text == "all" else 0
    if text.isascii() and text.isdigit() and len(text) < 20 and int(text):
        return int(text)
    raise InvalidRequest("fork_turns must be `none`, `all`, or a positive integer string")


class History:
    def __init__(self, chain: list[list[Any]]) -> None:
        self.items: list[Any] = []
        self._boundaries: dict[int, int] = {}
        self._boundaries_changed_at: int | None = None
        self._head = self._checkpointed_head = self._shared_head = 0
        self._own: list[tuple[int, int]] = []
        """The id and start of each chunk after the last that a fork builds on."""
        self._superseded: list[int] = []
        for chunk_id, (_, skip, start, data, boundaries), is_shared in chain:
            del self.items[:skip]
            self.items[start:] = pickle.loads(data)
            if skip:
                self._boundaries = {i - skip: n for i, n in self._boundaries.items() if i >= skip}
            while self._boundaries and next(reversed(self._boundaries)) >= start:
                self._boundaries.popitem()
            self._boundaries.update(sorted(boundaries.items()))
            self._head = self._checkpointed_head = chunk_id
            if is_shared or skip:
                self._own, self._shared_head = [], chunk_id
            else:
                self._own.append((chunk_id, start))
        # Only these show that an old item was changed in place. `==` takes 1.0 for 1.
        self._block_ends, self._prints = self._hash_items([])

    def mark_boundary(self) -> None:
        index = len(self.items)
        self._boundaries[index] = self._boundaries.get(index, 0) + 1
        if index and self._boundaries_changed_at is None:
            self._boundaries_changed_at = index

    def update(self) -> list[Any] | None:
        """What a checkpoint has to store: `[head id, its chunk if new, ids to delete]`."""
        chunk = self._cut_chunk()
        if self._head == self._checkpointed_head:
            return None
        superseded, self._superseded, self._checkpointed_head = self._superseded, [], self._head
        return [self._head, chunk, superseded]

    def fork(self, turns: float) -> tuple[list[Any] | None, list[Any] | None]:
        """What to share first, if anything, and then a child's first update."""
        skip = self._start_of_last(turns)
        if skip >= len(self.items):
            return None, None
        chunk = self._cut_chunk()
        shared = None if self._shared_head == self._head else [self._head, chunk]
        self._own, self._shared_head = [], self._head
        if skip == 0:
            return shared, [self._head, None, []]
        return shared, [
            _new_id(),
            [self._head, skip, len(self.items) - skip, pickle.dumps([]), {}],
            [],
        ]

    def _start_of_last(self, turns: float) -> int:
        if turns == 0:
            return len(self.items)
        for index, count in sorted(self._boundaries.items(), reverse=True):
            turns -= count
            if turns <= 0:
                return index
        return 0

    def _cut_chunk(self) -> list[Any] | None:
        items, stored_count = self.items, self._block_ends[-1] if self._block_ends else 0
        ends, prints = self._hash_items(self._block_ends)
        start = self._first_change(prints)
        if start == len(items) == stored_count and self._boundaries_changed_at is None:
            return None
        start = min(start, self._boundaries_changed_at or start)
        data = dumps_naming_culprit(items[start:], "history", enumerate(items[start:], start))
        if len(ends) > len(items) // _BLOCK + _SHORT_BLOCKS_MAX:
            ends, prints = self._hash_items([])
        self._block_ends, self._prints = ends, prints
        if max(self._boundaries, default=0) > len(items):
            clamped = Counter[int]()
            for index, count in self._boundaries.items():
                clamped[min(index, len(items))] += count
            self._boundaries = dict(clamped)
        self._boundaries_changed_at = None
        while self._own and self._own[-1][1] >= start:
            self._superseded.append(self._own.pop()[0])
        previous = self._own[-1][0] if self._own else self._shared_head
        self._head = _new_id()
        self._own.append((self._head, start))
        return [previous, 0, start, data, {i: n for i, n in self._boundaries.items() if i >= start}]

    def _hash_items(self, known_ends: list[int]) -> tuple[list[int], list[int]]:
        """The end and the hash of each block. New items start a block, so one pass is enough."""
        items = self.items
        if not items:
            return [], []
        ends = [end for end in known_ends if end <= len(items)]
        if (start := ends[-1] if ends else 0) < len(items):
            ends += [*range(start + _BLOCK, len(items), _BLOCK), len(items)]
        return ends, list(hash_blocks(items[start:end] for start, end in pairwise([0, *ends])))

    def _first_change(self, prints: list[int]) -> int:
        start = 0
        # A block without a hash counts as changed. Storing it will name the cause.
        for end, old, new in zip(self._block_ends, self._prints, prints, strict=False):
            if old != new or end > len(self.items):
                break
            start = end
        return start


def _new_id() -> int:
    return int.from_bytes(os.urandom(8)) >> 1
