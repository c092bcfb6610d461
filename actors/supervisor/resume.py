"""Opening a run directory again: check everything first, and change things only then."""

import os
from dataclasses import dataclass, field
from typing import Any

from actors.rules.budgets import Account
from actors.rules.records import Node
from actors.supervisor.ledger import StoredTask
from actors.supervisor.log_retention import truncate_torn_logs
from actors.supervisor.resume_tasks import restore_tasks
from actors.supervisor.run_directory import sync_path
from actors.supervisor.store import Store
from actors.supervisor.world import World
from actors.values.files import RESULT_READ, RunFiles, file_name
from actors.values.options import Settings
from actors.values.paths import ROOT
from actors.values.status import Outcome, Status
from transport import recovery
from transport.errors import LogDamaged
from transport.layout import BIAS, EXEMPT, EXEMPT_READ, OWNER, RELEASED, TAIL, next_segment
from transport.log import Log
from transport.reader import Reader


@dataclass
class Survey:
    """What a run directory was found to hold."""

    agents: dict[int, list[Any]]
    may_be_torn: bool
    mail: dict[int, tuple[int, int | None]] = field(default_factory=dict)
    """The first and last sound position of each mailbox."""
    torn: list[str] = field(default_factory=list)


def open_agents(store: Store) -> dict[int, list[Any]]:
    """The rows of the agents that Open edges lead to, parents first."""
    rows = dict(sorted(store.rows("agent")))
    newest = {row[0]: agent_id for agent_id, row in rows.items()}
    closed = {agent_id for agent_id, _ in store.rows("closed")}
    found: dict[int, list[Any]] = {}
    for agent_id, row in rows.items():
        has_parent = row[1] == 0 or row[1] in found
        if has_parent and newest[row[0]] == agent_id and agent_id not in closed:
            found[agent_id] = row
    return found


def survey(store: Store, files: RunFiles, format_version: int, *, may_be_torn: bool) -> Survey:
    """Raises LogDamaged. Changes nothing."""
    found = Survey(open_agents(store), may_be_torn)
    positions = dict(store.rows("position"))
    # In format 1 only the header has the root's read position, and space is reused without a sync.
    distrusts_header = may_be_torn and format_version > 1
    open_task_ids = set(store.list_keys("task") if may_be_torn else ())
    for agent_id, path in [(0, ROOT), *((key, row[0]) for key, row in found.agents.items())]:
        found.mail[agent_id] = (start := positions.get(agent_id, 0)), None
        try:
            log = recovery.open_checked(files.mailbox(path))
            if log.words[OWNER] != agent_id:
                # A spawn took over the path of an agent that was shut down, and never committed.
                continue
            start = recovery.find_start(log, start, may_be_torn=distrusts_header)
            end = recovery.sound_until(log, start)
            if end and open_task_ids:
                end = _find_uncommitted_result(log, start, end, open_task_ids)
            found.mail[agent_id] = start, end
            if end != log.words[TAIL]:
                raise LogDamaged(f"{log.file} fails its checksum")
        except LogDamaged as error:
            if not may_be_torn:
                raise LogDamaged(f"the mailbox of {path}: {error}") from None
            found.torn.append(path)
    return found


def _find_uncommitted_result(log: Log, start: int, end: int, open_task_ids: set[int]) -> int:
    """The position of the first Result whose task the store has as unresolved, or else `end`."""
    reader = Reader(log)
    for sequence, _, body in reader.read_between(start, end):
        match body:
            case [_, _, "result", _, _, [_, task_id]] if task_id in open_task_ids:
                return reader.find(start, end, sequence - 1)
    return end


def restore(world: World, found: Survey) -> None:
    store, tree = world.ledger.store, world.tree
    world.ledger.load({0, *found.agents})
    for chunk_id in store.list_keys("shared"):  # Format 1.
        store.delete("shared", chunk_id)
    by_id = tree.registry.by_id
    progress = dict(store.rows("progress"))
    cut_off: set[int] = set()
    for agent_id, (path, parent_id, settings, first_task, origin) in found.agents.items():
        node = Node(agent_id, path, by_id[parent_id], Settings(*settings))
        node.first_task, node.origin = first_task, tuple(origin)
        status, node.since, running, node.last_task, node.first_cut_off = progress[agent_id]
        node.status = Status.INTERRUPTED if running else Status(status)
        node.first_cut_off |= first_task in running
        cut_off.update(running)
        tree.add(node)
    names = {file_name(node.path) for node in by_id.values()}
    _restore_mailboxes(world, found, names)
    world.closed_logs.load(names)
    if found.may_be_torn:
        truncate_torn_logs(world.files)
        _skip_used_sequences(world)
        for agent_id in store.list_keys("read_counts"):
            store.delete("read_counts", agent_id)
    for agent_id, account in store.rows("account"):
        world.budgets.accounts[agent_id] = Account(*map(dict, account))
    restore_tasks(world, cut_off)
    _redeliver_results(world, found)
    for agent_id, lost_node in list(store.rows("exposed")):
        if agent_id in by_id:
            world.cluster.tell_of_loss(by_id[agent_id], lost_node)


def _restore_mailboxes(world: World, found: Survey, names: set[str]) -> None:
    store, nodes = world.ledger.store, world.tree.registry.by_id
    directory = os.path.dirname(world.files.mailbox(ROOT))
    os.makedirs(directory, exist_ok=True)
    for stray in set(os.listdir(directory)) - names:
        os.unlink(f"{directory}/{stray}")
    positions = dict(store.rows("position"))
    for agent_id, (start, end) in found.mail.items():
        node = nodes[agent_id]
        if end is None:
            world.post.create(node, start := next_segment(start))
        else:
            log = Log(world.files.mailbox(node.path))
            recovery.rewind(log, start, end)
            if found.may_be_torn:
                recovery.erase_free_space(log)
            if start == end:
                log.words[EXEMPT_READ] = log.words[EXEMPT]
            world.post.reopen(log)
        if start != positions.get(agent_id, 0):
            store.put("position", agent_id, start)
    if found.may_be_torn:
        sync_path(directory)
    world.tasks_changed(nodes[0])


def _skip_used_sequences(world: World) -> None:
    """A mailbox's header may be older than the stored tasks, which new tasks must still follow."""
    for _, fields in world.ledger.store.rows("task"):
        task = StoredTask(*fields)
        if node := world.tree.registry.by_id.get(task.agent_id):
            words = world.post.mailbox(node).words
            words[BIAS] = max(words[BIAS], task.sequence - words[TAIL])


def _redeliver_results(world: World, found: Survey) -> None:
    store, nodes = world.ledger.store, world.tree.registry.by_id
    delivered: dict[int, int] = {}
    truncated_ids: set[int] = set()
    for number, (recipient_id, author, outcome, *tail) in sorted(store.rows("outbox")):
        recipient = nodes.get(recipient_id)
        if recipient and recipient_id not in delivered:
            delivered[recipient_id] = _last_result_in(world.post.mailbox(recipient))
        if recipient and found.may_be_torn and tail:
            start, end = found.mail[recipient_id]
            if (start if end is None else end) < tail[0]:
                # Mail that came before this Result is lost, so delivering it would leave a gap.
                truncated_ids.add(recipient_id)
        if recipient and number > delivered[recipient_id] and recipient_id not in truncated_ids:
            world.post.enqueue_result(recipient, number, author, Outcome(*outcome))
        else:
            store.delete("outbox", number)


def _last_result_in(log: Log) -> int:
    newest = log.words[RESULT_READ]
    for _, _, body in Reader(log).read_between(log.words[RELEASED], log.words[TAIL]):
        match body:
            case [_, _, "result", _, _, [number, _] | number]:
                newest = max(newest, number)
    return newest
