"""The stored chunks of all histories. A chunk is deleted with the last reference to it.

A chunk is referenced by each chunk that builds on it, by each checkpoint whose history ends with
it, by the process that forked it since its last checkpoint, and by each spawn in flight.
"""

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from actors.supervisor.store import Store

# A spawn can wait for an import. One that is refused never claims its fork.
_FORK_LIFETIME_SECONDS = 1800


@dataclass(slots=True)
class _Chunk:
    previous_id: int
    skip: int
    start: int
    reference_count: int = 0


class Histories:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._chunks: dict[int, _Chunk] = {}
        self._heads: dict[int, int] = {}
        """By agent id: the newest chunk of its checkpoint."""
        self._forked_heads: dict[int, int] = {}
        """By agent id: the newest chunk in its process, if a fork stored that."""
        self._fork_deadlines: dict[int, deque[float]] = {}
        """By chunk id, least recently forked first: when each unclaimed fork expires."""

    def load(self) -> None:
        """Count the references in a stored run, and delete the chunks without any."""
        store, chunks = self._store, self._chunks
        chunks.update((chunk_id, _Chunk(*chunk[:3])) for chunk_id, chunk in store.rows("chunk"))
        self._heads.update(store.rows("history"))
        for chunk_id in [*self._heads.values(), *(chunk.previous_id for chunk in chunks.values())]:
            self._retain(chunk_id)
        for chunk_id in [key for key, chunk in chunks.items() if not chunk.reference_count]:
            self._retain(chunk_id)
            self._release(chunk_id)

    def get_chain(self, agent_id: int) -> list[list[Any]]:
        """The argument of `actors.agent.history.History`, which need not know what is shared."""
        chain, chunk_id = [], self._heads.get(agent_id)
        while chunk_id:
            chain.append([chunk_id, self._store.get("chunk", chunk_id), False])
            chunk_id = self._chunks[chunk_id].previous_id
        return chain[::-1]

    def save(self, agent_id: int, head_id: int, chunk: list[Any] | None) -> None:
        """`chunk` is that of `head_id`, if it is new. A `head_id` of 0 is an empty history."""
        if chunk is not None:
            self._add_chunk(agent_id, head_id, chunk)
        self._store.put("history", agent_id, head_id)
        self._move_reference(self._heads, agent_id, head_id)
        self._release(self._forked_heads.pop(agent_id, 0))

    def share(self, agent_id: int, head_id: int, chunk: list[Any] | None) -> None:
        """Keep the agent's current history for one `claim_fork`."""
        if chunk is not None:
            self._add_chunk(agent_id, head_id, chunk)
        self._move_reference(self._forked_heads, agent_id, head_id)
        forks, now = self._fork_deadlines, time.monotonic()
        self._retain(head_id)
        forks[head_id] = deadlines = forks.pop(head_id, None) or deque()
        deadlines.append(now + _FORK_LIFETIME_SECONDS)
        for chunk_id in next(iter(forks)), head_id:
            while chunk_id in forks and forks[chunk_id][0] < now:
                self._release_fork(chunk_id)

    def claim_fork(self, child_id: int, head_id: int, chunk: list[Any] | None) -> None:
        """Give a new agent a shared history, or the suffix of it that `chunk` selects."""
        self.save(child_id, head_id, chunk)
        if (shared_id := chunk[0] if chunk else head_id) in self._fork_deadlines:
            self._release_fork(shared_id)

    def release_agent(self, agent_id: int) -> None:
        self._release(self._heads.pop(agent_id, 0))
        self._release(self._forked_heads.pop(agent_id, 0))

    def _add_chunk(self, agent_id: int, chunk_id: int, chunk: list[Any]) -> None:
        chunks, (previous_id, skip, start) = self._chunks, chunk[:3]
        if not skip:
            # A process goes on naming a chunk that it has forked, even once none of it is left.
            if not start:
                previous_id = 0
            elif previous_id and previous_id not in chunks:
                previous_id = self._forked_heads.get(agent_id) or self._heads[agent_id]
            while (base := chunks.get(previous_id)) and base.start >= start and not base.skip:
                previous_id = base.previous_id
        chunks[chunk_id] = _Chunk(previous_id, skip, start)
        self._retain(previous_id)
        row = [previous_id, *chunk[1:]]
        self._store.put("chunk", chunk_id, row, is_new=True, size=len(chunk[3]))

    def _move_reference(self, heads: dict[int, int], agent_id: int, chunk_id: int) -> None:
        self._retain(chunk_id)
        self._release(heads.get(agent_id, 0))
        heads[agent_id] = chunk_id

    def _release_fork(self, chunk_id: int) -> None:
        deadlines = self._fork_deadlines[chunk_id]
        deadlines.popleft()
        if not deadlines:
            del self._fork_deadlines[chunk_id]
        self._release(chunk_id)

    def _retain(self, chunk_id: int) -> None:
        if chunk_id:
            self._chunks[chunk_id].reference_count += 1

    def _release(self, chunk_id: int) -> None:
        while chunk_id:
            chunk = self._chunks[chunk_id]
            chunk.reference_count -= 1
            if chunk.reference_count:
                return
            del self._chunks[chunk_id]
            self._store.delete("chunk", chunk_id)
            chunk_id = chunk.previous_id
