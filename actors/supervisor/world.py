"""The rules' effects, carried out on real processes and files."""

import os
import time
from collections.abc import Callable
from dataclasses import asdict, astuple
from functools import partial
from typing import Any

from actors.rules.budgets import Budgets
from actors.rules.rates import Rates
from actors.rules.records import Node, Process, Task, Turn
from actors.rules.tree import Tree
from actors.supervisor.cluster.sites import Cluster
from actors.supervisor.cut_off_tasks import CutOffTasks
from actors.supervisor.event_log import EventLog
from actors.supervisor.held_tasks import HeldTasks
from actors.supervisor.ledger import Ledger
from actors.supervisor.log_retention import ClosedLogs
from actors.supervisor.loop import Connection, Loop
from actors.supervisor.machine import Machine
from actors.supervisor.memory import FreeMemory
from actors.supervisor.post import Post
from actors.supervisor.run_directory import RunDirectory
from actors.supervisor.site import Child, Peer
from actors.values.files import RECORDING, TURN_BEGUN, WATCHED, RunFiles, map_board
from actors.values.options import Limits
from actors.values.status import Outcome

_IDS_PER_START = 1 << 40
_RESIGNAL_SECONDS = 0.001
_RESIGNAL_SECONDS_MAX = 0.02


class World:
    def __init__(
        self, limits: Limits, directory: RunDirectory, files: RunFiles, ledger: Ledger
    ) -> None:
        self.files, self.ledger, self.run_id = files, ledger, directory.manifest.id
        self.description = [list(files), asdict(limits), self.run_id]
        self.loop = loop = Loop()
        self.now, self.later = time.time, loop.later
        self.home = Machine(
            loop,
            self.description,
            directory.lock,
            mailbox=lambda node: self.post.mailbox(node),
            on_exit=self.exited,
            on_fault=self.condemn,
            on_sigterm=self.end_run,
        )
        self.memory_shortage = FreeMemory(limits.min_free_memory).shortage
        first_id = directory.manifest.starts * _IDS_PER_START + 1
        self.tree = Tree(limits, self, first_id)
        self.post = Post(
            files, ledger.store, loop, limits.mailbox_bytes, self.home.free_lock, self.wake_reader
        )
        self.events = EventLog(files.run, loop, first_id)
        self.budgets, self.rates = Budgets(), Rates(self)
        self.host: Connection | None = None
        self.host_pid = os.getppid()
        self.held_tasks, self.cut_off_tasks = HeldTasks(self.tree, self), CutOffTasks(ledger.store)
        self.tasks_cut_off: int | None = None
        """Set once the run has ended."""
        self.attached: set[Peer] = set()
        self._event_watchers, self._board = 0, map_board(files)
        self._post_recording()
        self.watchers: dict[int, list[tuple[Peer, int]]] = {}
        self.after_commit: list[Callable[[], None]] = []
        self._children: dict[Process, Child] = {}
        self._tasks_changed: dict[Node, None] = {}
        self._finished_task_id = self._disconnect_count = 0
        self.closed_logs = ClosedLogs(files)
        ledger.on_spawn, ledger.on_purge = self.closed_logs.discard, self._purge
        self.cluster = Cluster(self)

    def conclude_pass(self) -> None:
        """Commit what has changed, and then let it be seen."""
        self.tree.settle()
        self.ledger.commit()
        self.post.deliver()
        if self._tasks_changed:
            self._publish_tasks()
        while self.after_commit:
            actions, self.after_commit = self.after_commit, []
            for action in actions:
                action()
        if self.cluster.has_had_nodes:
            self.cluster.flush()
        self.loop.flush()

    def end_run(self) -> None:
        if not self.tree.has_ended:
            open_tasks = len(self.tree.turns.open_tasks)
            self.tree.end_run(partial(self._run_ended, open_tasks))

    def handle_disconnect(self) -> None:
        """Drop the subscriptions of closed connections, at an amortized constant cost."""
        self.events.drop_closed_peers()
        self._disconnect_count += 1
        if self._disconnect_count >= len(self.watchers):
            self._disconnect_count = 0
            for subscriptions in self.watchers.values():
                subscriptions[:] = [entry for entry in subscriptions if entry[0].is_open]

    def wake_reader(self, owner_id: int) -> None:
        """Over its link, because its doorbell was removed with the runtime directory."""
        self.home.restore_directory()
        if (node := self.tree.registry.by_id.get(owner_id)) is None:
            # The id of a port, which only an attached program has no agent for.
            for connection in self.attached:
                connection.send(["look"])
        elif node.process or node.parent is None:
            self._tell(node, ["look"])

    def gain_watcher(self) -> None:
        self._event_watchers += 1
        self._post_recording()

    def lose_watcher(self) -> None:
        self._event_watchers -= 1
        self._post_recording()

    def save_accounts(self, node: Node) -> None:
        for holder in [node, *node.ancestors()]:
            self.ledger.store.put("account", holder.id, list(astuple(self.budgets.usage(holder))))

    def emit(self, kind: str, node: Node, **details: Any) -> None:
        self.events.emit(kind, node.path, node.id, details)

    def store_task(self, task: Task, author: str, mail: list[Any]) -> None:
        task.sequence = self.post.mailbox(task.node).take_sequence()
        self.ledger.save_task(task, author, mail)
        self.cluster.mark_task(task)
        self.ledger.progressed[task.node] = None

    def child(self, node: Node) -> Child | None:
        return self._children.get(node.process) if node.process else None

    def notify(self, node: Node, text: str) -> None:
        if not node.closing:
            self.post.enqueue_notice(node, text)

    def condemn(self, child: Child, cause: str) -> None:
        if turn := child.process.node.turn:
            self.tree.fail_turn(turn, cause)
        self.tree.residency.kill(child.process)

    def load(self, process: Process) -> None:
        node = process.node
        site = self.cluster.place(node)
        needs = self.ledger.launches.get_needs(node.id)
        child = Child(process, needs, site or self.home, self.files.mailbox(node.path))
        self._children[process] = child
        if site:
            site.busy.add(node)
            site.fork(child)
        else:
            choice = self.ledger.launches.get_node_choice(node.id)
            self.later(0, lambda: self.exited(child, f"found no node that matches {choice!r}"))

    def unload(self, process: Process) -> None:
        child = self._children[process]
        if child.turns_sent and child.connection:
            child.connection.send(["exit"])
        else:
            child.site.kill(child)

    def kill(self, process: Process) -> None:
        child = self._children[process]
        child.site.kill(child)

    def begin(self, turn: Turn) -> None:
        node, process = turn.node, turn.node.process
        assert process is not None
        snapshot = None
        if not process.holds_checkpoint:
            snapshot = [self.ledger.launches.get_launch(node.id), self.ledger.checkpoint(node.id)]
            process.holds_checkpoint = True
        task, retries = turn.tasks[0], node.settings.retries
        child = self._children[process]
        child.turns_sent += 1
        child.site.busy.add(node)
        self._tasks_changed[node] = None
        mail = self.ledger.task_mail(task)
        self._tell(node, ["begin", turn.id, turn.attempt, retries, mail, snapshot])
        self.emit("turn_started", node, turn=turn.id, task=task.id, attempt=turn.attempt)
        if node.settings.max_memory:
            child.site.cap_memory(child, node.settings.max_memory)

    def interrupt(self, turn: Turn, resignal_seconds: float = _RESIGNAL_SECONDS) -> None:
        # Repeated, because a signal can land where it must not raise, or just before a sleep.
        if turn.has_begun and (child := self.child(turn.node)):
            child.site.interrupt(child, turn.id)
            longer = min(2 * resignal_seconds, _RESIGNAL_SECONDS_MAX)
            self.later(resignal_seconds, lambda: self.interrupt(turn, longer))

    def ask_to_lend(self, turn: Turn) -> None:
        self._tell(turn.node, ["wanted", turn.id])

    def finish(self, turn: Turn, outcome: Outcome) -> None:
        self.held_tasks.handle_turn_end(turn.node)
        if self.tree.has_ended:
            self.cut_off_tasks.save_if_cut_off(turn, outcome)
        if child := self.child(turn.node):
            self._leave_site(child)
        tasks = [task.id for task in turn.tasks]
        self._finished_task_id = tasks[0]
        status, cause = outcome.status, outcome.cause
        self.emit("turn_ended", turn.node, turn=turn.id, tasks=tasks, status=status, cause=cause)

    def report(self, node: Node, number: int, outcome: Outcome) -> None:
        assert node.parent is not None
        if self.ledger.store.is_durable:
            self.post.save_result(node.parent, number, node.path, outcome)
        # The rules report a turn right after `finish`.
        self.post.enqueue_result(node.parent, number, node.path, outcome, self._finished_task_id)
        details: dict[str, Any] = {"by": node.path}
        if outcome.content and self.tree.limits.record == "bodies":
            details["body"] = outcome.content
        self.events.emit("reported", node.parent.path, node.parent.id, details)

    def resolve(self, task: Task, outcome: Outcome, *, keep: bool) -> None:
        if not keep:
            self.ledger.save_outcome(task, outcome)
        for connection, request in self.watchers.pop(task.id, ()):
            reply = partial(connection.send, ["reply", request, list(outcome)])
            self.post.after_results(task.node.parent, reply)

    def wake_task(self, task: Task) -> None:
        self.store_task(task, task.node.path, [None, None, None])

    def tasks_changed(self, node: Node) -> None:
        self._tasks_changed[node] = None

    def progress_changed(self, node: Node) -> None:
        if node.parent:
            self.ledger.progressed[node] = None

    def retire(self, node: Node, *, for_good: bool) -> None:
        closure = node.closing
        assert closure is not None
        if not closure.ends_run:
            self.post.refuse_mail(node)
            self.cluster.refuse_mail(node)
            self.ledger.retire(node, for_good=for_good)
            self.emit("closed", node)
            closure.when_done.append(lambda: self._forget(node, for_good=for_good))

    def _run_ended(self, tasks_cut_off: int) -> None:
        self.tasks_cut_off = tasks_cut_off
        self.cluster.leave()

    def _post_recording(self) -> None:
        level = max(RECORDING[self.tree.limits.record], min(self._event_watchers, 1))
        self._board[WATCHED] = level

    def _forget(self, node: Node, *, for_good: bool) -> None:
        # Its file may go only once the closed edge is durable.
        self.ledger.commit()
        is_restorable = not (for_good or self.files.is_temporary)
        self.cluster.forget(node, keeps_mail=is_restorable)
        self.post.forget(node)
        self._tasks_changed.pop(node, None)
        if is_restorable:
            self.ledger.keep_shut_down(node)
        else:
            self.ledger.purge(node.id, node.path)

    def _purge(self, agent_id: int, path: str) -> None:
        self.budgets.accounts.pop(agent_id, None)
        self.post.delete_results(agent_id)
        self.cut_off_tasks.discard(agent_id)
        if path not in self.tree.registry.by_path:
            self.post.delete_mailbox(path)
            self.closed_logs.add(path)

    def _publish_tasks(self) -> None:
        changed, self._tasks_changed = self._tasks_changed, {}
        for node in changed:
            is_listening = node.parent is None or (node.turn and node.turn.has_begun)
            if is_listening and self.post.publish_tasks(node):
                self.cluster.publish_tasks(node)
                if node.tasks:
                    self._tell(node, ["look"])

    def _tell(self, node: Node, message: list[Any]) -> None:
        connection = self._children[node.process].connection if node.process else self.host
        if connection:
            connection.send(message)

    def exited(self, child: Child, ending: str, *, was_lost: bool = False) -> None:
        process, node = child.process, child.process.node
        if child.connection:
            child.connection.close()
        turn = node.turn
        died_idle = False
        if turn and turn.has_begun and child.turns_sent > 1 and not was_lost:
            died_idle = self.post.mailbox(node).words[TURN_BEGUN] != turn.id
        self._leave_site(child)
        del self._children[process]
        self.post.unmap(node)
        self.emit("unloaded", node, pid=child.pid, ending=ending)
        self.tree.process_exited(process, f"the agent's process {ending}", died_idle=died_idle)
        self.tree.settle()

    def _leave_site(self, child: Child) -> None:
        node = child.process.node
        child.site.busy.discard(node)
        if node.settings.max_memory:
            child.site.cap_memory(child, None)
