"""State, history and the read position, which are saved and rolled back together."""

import pickle
from contextlib import suppress
from typing import Any

from xxhash import xxh3_128_digest

from actors.agent.channel import Channel
from actors.agent.history import History
from actors.agent.inbox import Inbox
from actors.agent.interrupts import shielded
from actors.agent.pickling import dumps_naming_culprit
from actors.values.errors import RunDirectoryError, RunEnded
from transport.log import UNBOUNDED

_READ_BYTES_BETWEEN_CHECKPOINTS = 4 << 20
_KEPT_MAIL_BYTES_MAX = 128 << 20


class Checkpoints:
    """A stored state or history that fails to load stays as stored, until it is assigned.

    Each use tries to load it again, and raises the cause.
    """

    def __init__(self, channel: Channel, inbox: Inbox) -> None:
        self._channel, self._inbox = channel, inbox
        self._state: dict[Any, Any] = {}
        self._history = History([])
        self._unloaded_state: bytes | None = None
        self._unloaded_chain: list[Any] | None = None
        self._has_dropped_chain = False
        self._state_digest: bytes | None = None
        self._state_bytes = 0
        self._position, self._kept_mail = inbox.position, b""
        self.read_counts: list[Any] | None = None
        """As stored, until `ResultPruner` takes them."""
        inbox.on_checkpoint_due = self._save_if_much_was_read
        inbox.on_boundary = lambda: self._history.mark_boundary()

    @property
    def state(self) -> dict[Any, Any]:
        if self._unloaded_state:
            self._load_state(self._unloaded_state)
        return self._state

    @state.setter
    def state(self, state: dict[Any, Any]) -> None:
        self._state, self._unloaded_state = state, None

    @property
    def history(self) -> History:
        if self._unloaded_chain:
            self._load_history(self._unloaded_chain)
        return self._history

    @property
    def has_unsaved_reads(self) -> bool:
        """Whether mail has been drained since the last checkpoint."""
        inbox = self._inbox
        return inbox.position != self._position or inbox.kept_mail != self._kept_mail

    def replace_history(self, items: list[Any]) -> None:
        self._history.items[:] = items
        if self._unloaded_chain:
            self._unloaded_chain, self._has_dropped_chain = None, True

    def restore(
        self,
        position: int | None,
        state: bytes | None,
        chain: list[Any],
        kept_mail: bytes | None = None,
        read_counts: list[Any] | None = None,
        discarded: list[Any] | None = None,
    ) -> None:
        self._inbox.discarded = {(author, sequence) for author, sequence in discarded or ()}
        self._state, self._unloaded_state = {}, state
        self._history, self._unloaded_chain, self._has_dropped_chain = History([]), chain, False
        self._state_digest = xxh3_128_digest(state) if state else None
        if state:
            with suppress(RunDirectoryError):
                self._load_state(state)
        if chain:
            with suppress(RunDirectoryError):
                self._load_history(chain)
        self._kept_mail, self.read_counts = kept_mail or b"", read_counts
        self._inbox.set_kept_mail(self._kept_mail)
        self._inbox.seek(position or 0)

    def begin_turn(self, *, may_be_retried: bool) -> None:
        inbox = self._inbox
        inbox.seek(inbox.position)
        self._position = inbox.position
        # A retry needs all of the turn's mail again.
        is_exempt = may_be_retried or inbox.commits_at_once
        inbox.checkpoint_due_at = UNBOUNDED if is_exempt else inbox.position
        self._history.mark_boundary()

    @shielded
    def save(self) -> None:
        with self._inbox.lock:
            self._channel.call("checkpoint", True, self.changes())

    def save_pruned(self, position: int, kept_mail: bytes, passed_bytes: int) -> bool:
        """As `Inbox.skip_pruned`, and for the last checkpoint too. False if too much is kept."""
        inbox = self._inbox
        if len(kept_mail) > _KEPT_MAIL_BYTES_MAX:
            return False
        if not inbox.commits_at_once:
            # A rollback must still bring back what has been drained since that checkpoint.
            drained = self._kept_mail[: len(self._kept_mail) - len(inbox.kept_mail)]
            size = len(drained) + inbox.log.bytes_between(self._position, inbox.position)
            if size > _KEPT_MAIL_BYTES_MAX:
                return False
            stored = drained + inbox.reader.copy_between(self._position, inbox.position) + kept_mail
            changed = None if stored == self._kept_mail else stored
            self._channel.post("checkpoint", False, [position, None, None, changed])
            self._position, self._kept_mail = position, stored
        inbox.skip_pruned(position, kept_mail, passed_bytes)
        return True

    def save_read_counts(self, counts: list[Any]) -> None:
        if not self._inbox.commits_at_once:
            self._channel.post("save_read_counts", counts)

    @shielded
    def fork_history(self, turns: float) -> list[Any] | None:
        if not turns:
            return None
        with self._inbox.lock:
            shared: list[Any] | None = None
            update: list[Any] | None
            if self._unloaded_chain and turns == float("inf"):
                update = [self._unloaded_chain[-1][0], None, []]
            else:
                shared, update = self.history.fork(turns)
            if update:
                # Each fork is announced, so that its chunks outlast a rewrite before the spawn.
                head_id, chunk, _ = update
                shared = shared or [chunk[0] if chunk else head_id, None]
                self._channel.post("share_history", *shared)
        return update

    def changes(self) -> list[Any]:
        """The parts that differ from the last checkpoint. They count as saved from here on."""
        inbox = self._inbox
        with inbox.lock:
            state, digest = None, self._state_digest
            if (self._state or digest) and not self._unloaded_state:
                data = dumps_naming_culprit(self._state, "state", self._state.items())
                self._state_bytes, digest = len(data), xxh3_128_digest(data)
                state = None if digest == self._state_digest else data
            history = None if self._unloaded_chain else self._history.update()
            if self._has_dropped_chain:
                history, self._has_dropped_chain = history or [0, None, []], False
            position = None if inbox.position == self._position else inbox.position
            kept_mail = None if inbox.kept_mail == self._kept_mail else inbox.kept_mail
            self._state_digest, self._position = digest, inbox.position
            self._kept_mail = inbox.kept_mail
        return [position, state, history, kept_mail]

    def _load_state(self, stored: bytes) -> None:
        try:
            self.state = pickle.loads(stored)
        except Exception as error:
            raise _make_load_error("state", error) from error

    def _load_history(self, chain: list[Any]) -> None:
        try:
            self._history, self._unloaded_chain = History(chain), None
        except Exception as error:
            raise _make_load_error("history", error) from error

    def _save_if_much_was_read(self) -> None:
        inbox = self._inbox
        # Never more often than the state's size, or saving would outgrow the reading.
        allowed = max(_READ_BYTES_BETWEEN_CHECKPOINTS, self._state_bytes)
        read = inbox.log.bytes_between(self._position, inbox.position)
        if read >= allowed:
            # The root can still drain after the run's end. That mail comes again.
            with suppress(RunEnded):
                self.save()
            read = 0
        inbox.checkpoint_due_at = inbox.position + allowed - read


def _make_load_error(name: str, error: Exception) -> RunDirectoryError:
    return RunDirectoryError(
        f"the stored {name} cannot be loaded: {type(error).__name__}: {error}. "
        f"It is kept until `{name}` is assigned: fix the cause, or assign a new value"
    )
