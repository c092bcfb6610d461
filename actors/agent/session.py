"""All that one process holds of a run."""

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from actors.agent.channel import Channel
from actors.agent.checkpoints import Checkpoints
from actors.agent.inbox import Inbox
from actors.agent.interrupts import Interrupts
from actors.agent.result_pruning import ResultPruner
from actors.agent.sending import Sender
from actors.agent.waiting import ROOT_PATIENCE_SECONDS, BlockingWaiter, Loan
from actors.values.environment import BaseEnvironment
from actors.values.errors import InvalidRequest, RunEnded
from actors.values.files import RECORDING, RUN_OVER, WATCHED, RunFiles, map_board
from actors.values.mail import Mail
from actors.values.options import Limits
from actors.values.paths import ROOT
from transport.doorbell import Doorbell, Ringer
from transport.layout import TAIL
from transport.log import Log

if TYPE_CHECKING:
    from actors.agent.loop_waiting import LoopWaiter


class Run:
    """What is the same for every process of a run."""

    def __init__(self, files: list[Any], limits: dict[str, Any], run_id: int) -> None:
        self.files, self.limits, self.id = RunFiles(*files), Limits(**limits), run_id
        self.base_environment = BaseEnvironment()
        self.board = map_board(self.files)
        self.ringer = Ringer()
        self.interrupts = Interrupts()


class Session:
    def __init__(
        self, run: Run, channel: Channel, path: str, agent_id: int | None, mailbox_file: str = ""
    ) -> None:
        """Without an id it is attached from outside, and has no mailbox."""
        self.run, self.channel, self.path = run, channel, path
        self.task: Mail | None = None
        self.turn_id = self.attempt = 0
        self.interrupts, self.loan = (
            run.interrupts,
            Loan(channel, None if agent_id is None else path),
        )
        is_host = path == ROOT and agent_id is not None
        # The host must wake in time to say that it is blocked.
        self.nap_seconds = ROOT_PATIENCE_SECONDS if is_host else None
        self.waiter = BlockingWaiter(channel, self.loan, self.interrupts, is_host)
        run.ringer.on_missing = self.wake_reader
        self.sender = Sender(path, run.files, run.limits, channel, run.board, run.ringer)
        self.resources: dict[Hashable, Any] = {}
        self.resource_exits = ExitStack()
        self._caught_up_at = 0
        self._building = threading.RLock()
        self.inbox: Inbox = _NoMailbox()  # type: ignore[assignment]
        self.checkpoints: Checkpoints = _NoMailbox()  # type: ignore[assignment]
        self.mark_result_read: Callable[[int, list[Any]], None] = lambda _task_id, _outcome: None
        if agent_id is not None:
            channel.add_bell(Doorbell.install(run.files.doorbell(agent_id)))
            log = Log(mailbox_file or run.files.mailbox(path))
            self.loan.words = log.words
            # Nothing can roll back the root of a temporary run.
            commits_at_once = is_host and run.files.is_temporary
            self.inbox = Inbox(path, log, channel, self.interrupts, commits_at_once=commits_at_once)
            self.checkpoints = Checkpoints(channel, self.inbox)
            turns = None if is_host else self.interrupts
            pruner = ResultPruner(self.inbox, self.checkpoints, run.limits.mailbox_bytes, turns)
            self.mark_result_read = pruner.mark_read
            if not commits_at_once:
                self.resource_exits.callback(pruner.flush)

    @cached_property
    def loop_waiter(self) -> "LoopWaiter":
        from actors.agent.loop_waiting import LoopWaiter

        return LoopWaiter(self.channel, self.loan, self.interrupts)

    def catch_up(self) -> None:
        """Take in what the supervisor has said, so that no Task lags behind its Result."""
        channel = self.channel
        position = self.inbox.log.words[TAIL] if isinstance(self.inbox, Inbox) else 0
        if position != self._caught_up_at and not channel.ending:
            with suppress(RunEnded):
                channel.call("ping")
            self._caught_up_at = position
        channel.step(channel.rounds, 0)

    def resource(self, key: Hashable, factory: Callable[[], Any]) -> Any:
        with self._building:
            if key not in self.resources:
                built = factory()
                if isinstance(built, AbstractContextManager):
                    built = self.resource_exits.enter_context(built)
                self.resources[key] = built
            return self.resources[key]

    def wake_reader(self, owner_id: int) -> None:
        """Through the supervisor, for a reader whose doorbell has been removed."""
        with suppress(RunEnded):
            self.channel.post("wake_reader", owner_id)

    def note(self, kind: str, **details: object) -> None:
        """Add an event about this agent, if anybody is watching."""
        if RECORDING["mail"] <= self.run.board[WATCHED] < RUN_OVER:
            self.channel.post("note", kind, self.path, details)


class _NoMailbox:
    def __getattr__(self, _name: str) -> Any:
        raise InvalidRequest(
            "the root's mail, state and history belong to the program that started the run"
        )
