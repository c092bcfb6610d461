"""What the store holds about the tree.

kind        key         value
agent       agent id    [path, parent id, settings, first task id, origin]
closed      agent id    True once its edge is Closed, until its processes are gone
gone        path        an ordinal, for the most recently closed or shut down paths
launch      agent id    [handler digest, cwd, env without secrets, choice of node]
handler     digest      [pickle, sys.path, names that it needs, interpreter]
progress    agent id    [status, since, the turn's checkpointed task ids, last task id, cut off]
task        task id     `StoredTask`, until it resolves
first, last agent id    [task id, outcome] of its first task, and of its newest other one
outbox      number      [recipient id, author, outcome, the mailbox's TAIL] until it is delivered
position    agent id    where its checkpoint has read up to
kept_mail   agent id    unread records from before that position, which pruning took out of the log
read_counts agent id    which undrained Results were read, as `actors.agent.result_pruning` has it
discarded   agent id    [author, sequence] of each mail from a child that a retry replaced
state       agent id    pickle
history     agent id    id of its newest chunk
chunk       chunk id    [previous chunk id, ...], as `actors.agent.history` makes them
exposed     agent id    the node that may hold the only copy of some of its mail
account     agent id    [own, subtree, limits]
"""

from collections import OrderedDict
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from actors.rules.records import Node, Task
from actors.supervisor.histories import Histories
from actors.supervisor.launches import Launches
from actors.supervisor.store import Store
from actors.values.mail import Kind
from actors.values.status import Outcome

AGENT_ROW_KINDS = (
    "agent",
    "closed",
    "progress",
    "first",
    "last",
    "position",
    "kept_mail",
    "read_counts",
    "discarded",
    "state",
    "history",
    "exposed",
    "account",
    "spawn",
    "cut_off_task",
    "resumes_descendants",
)
"""Every kind that is keyed by agent id, except "launch", which `Launches` deletes."""
GONE_PATH_COUNT_MAX = 10_000


class StoredTask(NamedTuple):
    agent_id: int
    kind: Kind
    sequence: int
    author: str
    content: bytes | None
    encrypted_content: bytes | None
    parent_turn_id: int | None
    report: bool
    priority: int
    queued_at: float


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.progressed: dict[Node, None] = {}
        self.launches, self.histories = Launches(store), Histories(store)
        self.on_spawn: Callable[[str], None] = lambda _path: None
        self.on_purge: Callable[[int, str], None] = lambda _agent_id, _path: None
        self._gone_paths: OrderedDict[str, int] = OrderedDict()
        self._shut_down: dict[str, int] = {}
        """By path: the ids of the agents that are out of the registry until the next run."""
        self._shut_down_children: dict[str, set[str]] = {}

    def load(self, open_ids: Container[int]) -> None:
        """Index a stored run, and delete what belongs to no agent in `open_ids`."""
        store = self.store
        for kind in AGENT_ROW_KINDS:
            for agent_id in store.list_keys(kind):
                if agent_id not in open_ids:
                    store.delete(kind, agent_id)
        for agent_id in store.list_keys("launch"):
            if agent_id not in open_ids:
                self.launches.delete(agent_id)
        self.histories.load()
        self._gone_paths.update(sorted(store.rows("gone"), key=lambda row: row[1]))
        self._drop_oldest_gone_paths()

    def save_agent(self, node: Node) -> None:
        assert node.parent is not None
        row = [node.path, node.parent.id, list(node.settings), node.first_task, list(node.origin)]
        self.store.put("agent", node.id, row)
        self._purge_shut_down(node.path)
        self.on_spawn(node.path)

    def save_task(self, task: Task, author: str, mail: list[Any]) -> None:
        row = [task.node.id, task.kind, task.sequence, author, *mail]
        row += task.report, task.priority, task.queued_at
        self.store.put("task", task.id, row, is_new=True, size=task.size)

    def task_mail(self, task: Task) -> list[Any]:
        """The fields of `StoredTask` from `kind` to `parent_turn_id`."""
        row: list[Any] = self.store.get("task", task.id)
        return row[1:7]

    def save_outcome(self, task: Task, outcome: Outcome) -> None:
        node = task.node
        self.store.delete("task", task.id)
        if task.id in (node.first_task, node.last_task):
            kind, size = (
                "first" if task.id == node.first_task else "last",
                len(outcome.content or ""),
            )
            self.store.put(kind, node.id, [task.id, list(outcome)], size=size)

    def outcome(self, node: Node, task_id: int) -> list[Any]:
        """That of its first or its last task."""
        row: list[list[Any]] = self.store.get(
            "first" if task_id == node.first_task else "last", node.id
        )
        return row[1]

    def save_checkpoint(
        self,
        node: Node,
        position: int | None,
        state: bytes | None,
        history: list[Any] | None,
        kept_mail: bytes | None = None,
    ) -> None:
        """None stands for a part that has not changed."""
        if position is not None:
            self.store.put("position", node.id, position)
        if kept_mail is not None:
            self.store.put("kept_mail", node.id, kept_mail, size=len(kept_mail))
        if state is not None:
            self.store.put("state", node.id, state, size=len(state))
        if history is not None:
            is_spawn = node.parent is not None and node.process is None
            (self.histories.claim_fork if is_spawn else self.histories.save)(node.id, *history[:2])

    def checkpoint(self, agent_id: int) -> list[Any]:
        """The arguments of `Checkpoints.restore`."""
        get, chain = self.store.get, self.histories.get_chain(agent_id)
        position, state = get("position", agent_id), get("state", agent_id)
        mail_rows = [get(kind, agent_id) for kind in ("kept_mail", "read_counts", "discarded")]
        return [position, state, chain, *mail_rows]

    def retire(self, node: Node, *, for_good: bool) -> None:
        ordinal = next(reversed(self._gone_paths.values()), 0) + 1
        self._gone_paths[node.path] = ordinal
        self._gone_paths.move_to_end(node.path)
        self.store.put("gone", node.path, ordinal)
        self._drop_oldest_gone_paths()
        if for_good:
            self.store.put("closed", node.id, True)

    def keep_shut_down(self, node: Node) -> None:
        """Keep its rows until its path is reused or an ancestor is purged."""
        assert node.parent is not None
        self._shut_down[node.path] = node.id
        self._shut_down_children.setdefault(node.parent.path, set()).add(node.path)

    def purge(self, agent_id: int, path: str) -> None:
        """Delete every row of an agent that no later run restores."""
        self.launches.delete(agent_id)
        self.histories.release_agent(agent_id)
        for kind in AGENT_ROW_KINDS:
            self.store.delete(kind, agent_id)
        self.on_purge(agent_id, path)
        for child_path in list(self._shut_down_children.get(path, ())):
            self._purge_shut_down(child_path)

    def commit(self) -> None:
        for node in self.progressed if self.store.is_durable else ():
            turn = node.turn
            task_ids = [task.id for task in turn.tasks[: turn.checkpointed_tasks]] if turn else []
            row = [node.status.value, node.since, task_ids, node.last_task, node.first_cut_off]
            self.store.put("progress", node.id, row)
        self.progressed.clear()
        self.store.commit()

    def _purge_shut_down(self, path: str) -> None:
        unvisited = [path] if path in self._shut_down else []
        while unvisited:
            path = unvisited.pop()
            parent_path = path.rpartition("/")[0]
            if siblings := self._shut_down_children.get(parent_path):
                siblings.remove(path)
                if not siblings:
                    del self._shut_down_children[parent_path]
            unvisited += self._shut_down_children.pop(path, ())
            self.purge(self._shut_down.pop(path), path)

    def _drop_oldest_gone_paths(self) -> None:
        while len(self._gone_paths) > GONE_PATH_COUNT_MAX:
            self.store.delete("gone", self._gone_paths.popitem(last=False)[0])
