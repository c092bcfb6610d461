"""An agent's own mailbox, as it reads it."""

import gc
import threading
from collections.abc import Callable
from itertools import count, repeat
from operator import attrgetter
from time import monotonic
from typing import Any

from actors.agent.channel import Channel
from actors.agent.interrupts import Interrupts, shielded
from actors.agent.waiting import Loan, Waiter
from actors.values.errors import StorageError
from actors.values.files import (
    CHANGES,
    NEWEST_TASK,
    RESULT_READ,
    TASK_PASSED_OVER,
    UNREAD_STEERS,
)
from actors.values.mail import Activity, Mail
from transport.codec import decode
from transport.layout import EXEMPT, EXEMPT_READ, READ, RELEASED, TAIL
from transport.log import UNBOUNDED, Log
from transport.reader import Reader

_MAILBOX = Activity.MAILBOX
_LOCKED_OUT_SECONDS = 0.002
_BACKLOG_BYTES = 64 << 10


def task_mail(recipient: str, fields: list[Any]) -> Mail:
    kind, sequence, author, content, encrypted, parent_turn_id = fields
    content = None if content is None else decode(content)
    return Mail(author, content, recipient, sequence, kind, None, encrypted, parent_turn_id)


class Inbox:
    """A record is `[author, content]`, or `[author, content, kind, error, encrypted, numbers]`,
    or `[records]` that have come from another machine. Only a Result has `numbers`: its own and
    the id of its turn's first task, or in format 1 just its own.

    Tasks and steers wait with the supervisor, which must be able to cancel them. The mailbox's
    header says when there are any, and their sequence numbers place them among the records.
    """

    def __init__(
        self,
        path: str,
        log: Log,
        channel: Channel,
        interrupts: Interrupts,
        *,
        commits_at_once: bool,
    ) -> None:
        self._path, self.log, self._channel, self._interrupts = path, log, channel, interrupts
        self._words, self.reader = log.words, Reader(log)
        self._spin, self._watch = self.reader.spinner.spin, self.reader.watch
        self.commits_at_once = commits_at_once
        self.lock = threading.RLock()
        self.position: int = log.words[RELEASED]
        self.kept_mail = b""
        """Unread records from before `position`, which pruning has taken out of the log."""
        self.checkpoint_due_at = UNBOUNDED
        self.on_checkpoint_due: Callable[[], None] = lambda: None
        self.on_boundary: Callable[[], None] = lambda: None
        self._settled_changes = -1
        self._reported_waits: set[bool] = set()
        self.discarded: set[tuple[str, int]] = set()
        """The author and sequence number of mail that is skipped, also after a rollback."""

    def seek(self, position: int) -> None:
        # Trimming an empty mailbox moves RELEASED on, past no record.
        self.position = self._words[READ] = max(position, self._words[RELEASED])

    def set_kept_mail(self, records: bytes) -> None:
        # Unsettled, `poll` takes its slow path, which looks at them.
        self.kept_mail, self._settled_changes = records, -1

    def skip_pruned(self, position: int, kept_mail: bytes, passed_bytes: int) -> None:
        """Replace the unread mail before `position`, `passed_bytes` of it in the log."""
        words = self._words
        self.set_kept_mail(kept_mail)
        # So that the kept messages go on counting towards the bound.
        words[EXEMPT_READ] += passed_bytes
        self.position = words[READ] = position
        if self.commits_at_once:
            words[RELEASED] = position

    def poll(self, spin: bool = False) -> Activity | None:
        words = self._words
        if words[CHANGES] != self._settled_changes and (queued := self._queued_activity()):
            return queued
        position = self.position
        if words[TAIL] != position or (spin and self._spin(self._watch, position)):
            return _MAILBOX
        return None

    def nap(self, loan: Loan, seconds: float | None) -> Activity | None:
        """One sleep of a thread, with the least to do on waking. None leaves the rest to `wait`."""
        channel = self._channel
        if (seconds is None) not in self._reported_waits:
            self._report_first_wait(is_indefinite=seconds is None)
        channel.hear_bell()
        seen = channel.rounds
        if loan.is_wanted or not self.reader.park():
            return None
        if activity := self.poll():
            return activity
        loan.show_waiting("mail")
        channel.step(seen, seconds, leaves_bell=True)
        if activity := self.poll():
            loan.stop_waiting()
        return activity

    async def wait(self, waiter: Waiter, deadline: float | None) -> Activity:
        channel, activity = self._channel, None
        if (deadline is None) not in self._reported_waits:
            self._report_first_wait(is_indefinite=deadline is None)
        while activity is None:
            rung = channel.rung
            wake_at = deadline
            if not self.reader.park():
                wake_at = min(monotonic() + _LOCKED_OUT_SECONDS, deadline or float("inf"))
            if activity := self.poll():
                break
            channel.check_open()
            was_rung = await waiter.until(rung, wake_at, "mail")
            activity = self.poll()
            if not (activity or was_rung) and wake_at == deadline:
                activity = Activity.TIMEOUT
        await waiter.go_on()
        return activity

    def drain(self, tasks: bool = False) -> list[Mail]:
        """Only plain returns may follow the read. After any call an interrupt could land."""
        if self._interrupts.is_deferred:
            self._interrupts.check()
        if self.position > self.checkpoint_due_at:
            self.on_checkpoint_due()
        if tasks or self._words[CHANGES] != self._settled_changes:
            return self._drain_with_queued(tasks)
        if self._words[TAIL] - self.position > _BACKLOG_BYTES and gc.isenabled():
            return self._read_backlog()
        return self._read()

    @shielded
    def discard_mail_from(self, path: str) -> None:
        """Drop the unread mail that the agent at `path` and its descendants have sent so far."""
        with self.lock:
            position, kept_mail, mail = self.position, self.kept_mail, self._read()
            keys = [(item.author, item.sequence) for item in mail]
            keys = [key for key in keys if f"{key[0]}/".startswith(f"{path}/")]
            if not kept_mail:
                # No rollback reaches behind RELEASED, and a sequence number is at least a position.
                self.discarded = {key for key in self.discarded if key[1] > self._words[RELEASED]}
            self.discarded.update(keys)
            self._channel.post("save_discarded", [list(key) for key in self.discarded])
            if len(keys) < len(mail):
                self.seek(position)
                self.set_kept_mail(kept_mail)

    @shielded
    def _report_first_wait(self, *, is_indefinite: bool) -> None:
        """Once is enough, since tasks are held only from the start of a resumed run."""
        self._reported_waits.add(is_indefinite)
        self._channel.post("release_held_tasks", is_indefinite)

    def _queued_activity(self) -> Activity | None:
        words = self._words
        changes = words[CHANGES]
        if words[UNREAD_STEERS]:
            return Activity.STEER
        if words[NEWEST_TASK] > words[TASK_PASSED_OVER] or self.kept_mail:
            return _MAILBOX
        self._settled_changes = changes
        return None

    @shielded
    def _drain_with_queued(self, take_tasks: bool) -> list[Mail]:
        words, taken = self._words, []
        with self.lock:
            newest = words[NEWEST_TASK]
            if words[UNREAD_STEERS] or (take_tasks and newest):
                fields = self._channel.call("take", not take_tasks)
                taken = [task_mail(self._path, item) for item in fields if item[0] != "result"]
            words[TASK_PASSED_OVER] = max(newest, words[TASK_PASSED_OVER])
            self._queued_activity()
            mail = self._read()
        if not taken:
            return mail
        for _ in taken:
            self.on_boundary()
        mail += [item for item in taken if item.kind == "task"]
        mail.sort(key=attrgetter("sequence"))
        return [item for item in taken if item.kind == "steer"] + mail

    @shielded
    def _read_backlog(self) -> list[Mail]:
        # The collector would go over the growing list again and again, and find nothing.
        try:
            gc.disable()
            return self._read()
        finally:
            gc.enable()

    @shielded
    def _read(self) -> list[Mail]:
        mail: list[Mail] = []
        with self.lock:
            try:
                records, end = self.reader.read(self.position)
                if self.kept_mail:
                    records[:0] = self.reader.unpack_relayed(self.kept_mail)
            except OSError as error:
                raise StorageError(f"cannot read the mailbox: {error.strerror}") from None
            path, words = self._path, self._words
            for sequence, _, body in records:
                if len(body) == 2:
                    mail.append(Mail(body[0], body[1], path, sequence))
                else:
                    self._add_detailed(mail, sequence, body)
            if self.discarded:
                mail = [item for item in mail if (item.author, item.sequence) not in self.discarded]
            self.position = words[READ] = end
            self.kept_mail = b""
            if self.commits_at_once:
                words[RELEASED] = end
        return mail

    def _add_relayed(self, mail: list[Mail], sequence: int, records: bytes) -> None:
        first, path = len(mail), self._path
        for _, _, body in self.reader.unpack_relayed(records):
            if len(body) == 2:
                mail.append(Mail(body[0], body[1], path, 0))
            else:
                self._add_detailed(mail, 0, body)
        for place, item in enumerate(mail[first:], sequence - len(mail) + first + 1):
            item.sequence = place

    def _add_detailed(self, mail: list[Mail], sequence: int, body: list[Any]) -> None:
        path = self._path
        if len(body) == 1:
            self._add_relayed(mail, sequence, body[0])
            return
        author, content, kind, error, encrypted, numbers = body
        if kind == "many":
            # Each takes at least a byte, so these numbers are free.
            places = count(sequence - len(content) + 1)
            mail += map(Mail, repeat(author), content, repeat(path), places)
            return
        mail.append(Mail(author, content, path, sequence, kind, error, encrypted))
        if kind == "result":
            words = self._words
            number = numbers if type(numbers) is int else numbers[0]
            words[RESULT_READ], words[EXEMPT_READ] = number, words[EXEMPT]
