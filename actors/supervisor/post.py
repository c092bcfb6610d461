"""The supervisor's work on mailboxes: making them, their notes, and delivering Results."""

import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from actors.rules.records import Node
from actors.supervisor.loop import Loop
from actors.supervisor.store import Store
from actors.values.files import RunFiles, show_tasks
from actors.values.paths import ROOT
from actors.values.status import Outcome
from transport.codec import encode, join_array
from transport.doorbell import Ringer
from transport.errors import LogRefused
from transport.layout import BOUND, CLOSED, FIRST_FILE_BYTES, RELEASED, RETAINED, TAIL
from transport.link import encode_unlimited
from transport.log import Log
from transport.system import system

_RETRY_SECONDS = 0.001
_RETRY_SECONDS_MAX = 0.1
_NIL, _RESULT = encode(None), encode("result")


class _Delivery(NamedTuple):
    number: int
    record: bytes
    afterwards: list[Callable[[], None]]


def _is_idle(node: Node) -> bool:
    """Whether nobody is reading its mailbox. The root always may be."""
    return node.turn is None and node.parent is not None


class Post:
    def __init__(
        self,
        files: RunFiles,
        store: Store,
        loop: Loop,
        mailbox_bytes: int,
        on_blocked: Callable[[Log, float], None],
        wake_reader: Callable[[int], None],
    ) -> None:
        """`on_blocked` hears for how many seconds a mailbox has refused a Result."""
        self._files, self._store, self._loop = files, store, loop
        self.mailbox_bytes, self._on_blocked = mailbox_bytes, on_blocked
        self._ringer = Ringer()
        self._ringer.on_missing = wake_reader
        self._open: OrderedDict[Node, Log] = OrderedDict()
        self._backlog: dict[Node, deque[_Delivery]] = {}
        self._blocked_since: dict[Node, float] = {}
        self._resting: set[Node] = set()
        self._undelivered: dict[int, list[int]] = {}
        """By recipient id: the outbox rows that are left for a run that restores it."""

    def create(self, node: Node, start: int = 0) -> None:
        """`start` is the mailbox's first position. Raises OSError."""
        Log.create(self._files.mailbox(node.path), self.mailbox_bytes, node.id, start)
        self._open.pop(node, None)
        self.reopen(self.mailbox(node))

    def reopen(self, log: Log) -> None:
        """Put a mailbox to work. Its RELEASED must be that of a checkpoint on the disk."""
        log.words[BOUND] = self.mailbox_bytes
        if self._store.is_durable:
            log.words[RETAINED] = log.words[RELEASED]
        log.reopen()

    def mailbox(self, node: Node) -> Log:
        log = self._open.get(node)
        if log is None:
            if len(self._open) >= system.LOCKS_OPEN_MAX:
                self._open.popitem(last=False)
            ring = partial(self._ringer.ring, self._files.doorbell(node.id), node.id)
            log = self._open[node] = Log(self._files.mailbox(node.path), ring, 0)
        return log

    def unmap(self, node: Node) -> None:
        self._open.pop(node, None)

    def publish_tasks(self, node: Node) -> bool:
        """Show the agent what is queued for it. True if that has changed."""
        newest = next(reversed(node.tasks.values())).sequence if node.tasks else 0
        return show_tasks(self.mailbox(node).words, newest, node.unread_steers)

    def release(self, node: Node, position: int) -> None:
        """Give up the mail before `position`, which a committed checkpoint has consumed."""
        if node.closing is None or node.closing.ends_run:
            log = self.mailbox(node)
            log.release(position, may_trim=_is_idle(node))
            if log.needs_sync():
                self._store.after_sync(partial(self._confirm_release, node, position))

    def trim_all(self) -> None:
        """Give back the space of consumed mail, at the run's end and after a sync."""
        for entry in os.scandir(os.path.dirname(self._files.mailbox(ROOT))):
            if entry.stat().st_size > FIRST_FILE_BYTES:
                log = Log(entry.path)
                log.words[RETAINED] = log.words[RELEASED]
                log.trim()

    def save_result(self, recipient: Node, number: int, author: str, outcome: Outcome) -> None:
        """Keep a Result in the outbox until it is delivered."""
        tail = 0
        with suppress(OSError):
            tail = self.mailbox(recipient).words[TAIL]
        self._store.put("outbox", number, [recipient.id, author, list(outcome), tail], is_new=True)

    def enqueue_result(
        self, recipient: Node, number: int, author: str, outcome: Outcome, task_id: int = 0
    ) -> None:
        """`deliver` sends it, after the commit. `task_id` is that of the turn's first task."""
        error = encode_unlimited(outcome.error)
        parts = [encode(author), outcome.content or _NIL, _RESULT, error, _NIL]
        parts.append(encode([number, task_id]))
        self._backlog.setdefault(recipient, deque()).append(
            _Delivery(number, join_array(parts), [])
        )

    def enqueue_notice(self, recipient: Node, text: str) -> None:
        record = encode([ROOT, text, "notice", None, None, None])
        self._backlog.setdefault(recipient, deque()).append(_Delivery(0, record, []))

    def after_results(self, recipient: Node | None, action: Callable[[], None]) -> None:
        """Act once every Result now on its way to the recipient has arrived."""
        if recipient in self._backlog:
            self._backlog[recipient][-1].afterwards.append(action)
        else:
            action()

    def deliver(self) -> None:
        for recipient in [node for node in self._backlog if node not in self._resting]:
            self._deliver_to(recipient)

    def refuse_mail(self, node: Node) -> None:
        self.mailbox(node).words[CLOSED] = 1

    def forget(self, node: Node) -> None:
        """The agent is out of the registry, so its path may soon be another's."""
        self._abandon_backlog(node)
        self._open.pop(node, None)
        with suppress(FileNotFoundError):
            os.unlink(self._files.doorbell(node.id))

    def delete_results(self, agent_id: int) -> None:
        """Drop the undelivered Results for an agent that no later run restores."""
        for number in self._undelivered.pop(agent_id, ()):
            self._store.delete("outbox", number)

    def delete_mailbox(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._files.mailbox(path))

    def _confirm_release(self, node: Node, position: int) -> None:
        if node.closing is None:
            self.mailbox(node).confirm_release(position, may_trim=_is_idle(node))

    def _deliver_to(self, recipient: Node) -> None:
        backlog, tail = self._backlog[recipient], 0
        while backlog:
            try:
                tail = self.mailbox(recipient).append(backlog[0].record, exempt=True)
            except (LogRefused, OSError) as error:
                if tail and (row := self._store.get("outbox", backlog[0].number)):
                    # After a power loss it may follow only the Results just delivered.
                    self._store.put("outbox", backlog[0].number, [*row[:3], tail])
                self._try_later(recipient, disk_is_full=isinstance(error, OSError))
                return
            delivery = backlog.popleft()
            if self._store.is_durable:
                self._store.delete("outbox", delivery.number)
            for action in delivery.afterwards:
                action()
        self._backlog.pop(recipient, None)
        self._blocked_since.pop(recipient, None)

    def _abandon_backlog(self, recipient: Node) -> None:
        self._give_up_waiting(recipient)
        self._blocked_since.pop(recipient, None)
        if backlog := self._backlog.pop(recipient, None):
            numbers = self._undelivered.setdefault(recipient.id, [])
            numbers += [delivery.number for delivery in backlog]

    def _try_later(self, recipient: Node, *, disk_is_full: bool) -> None:
        if recipient.closing:
            self._abandon_backlog(recipient)
            return
        is_first_try = recipient not in self._blocked_since
        waited = time.monotonic() - self._blocked_since.setdefault(recipient, time.monotonic())
        if not disk_is_full:
            self._on_blocked(self.mailbox(recipient), waited)
        elif is_first_try:
            self._store.drop_ballast()
        else:
            self._give_up_waiting(recipient)
        # Only the next `deliver` tries again, since only then is every Result committed.
        delay = min(_RETRY_SECONDS + waited / 4, _RETRY_SECONDS_MAX)
        self._resting.add(recipient)
        self._loop.later(delay, lambda: self._resting.discard(recipient))

    def _give_up_waiting(self, recipient: Node) -> None:
        for delivery in self._backlog.get(recipient, ()):
            while delivery.afterwards:
                delivery.afterwards.pop(0)()
