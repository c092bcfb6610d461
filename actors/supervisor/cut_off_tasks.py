"""The task of each turn that the run's end cut off, stored until it runs again or is superseded."""

from actors.rules.records import Node, Turn
from actors.rules.turns import RUN_ENDED
from actors.supervisor.ledger import StoredTask
from actors.supervisor.store import Store
from actors.values.status import Outcome, Status

_ROW_KIND = "cut_off_task"


class CutOffTasks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.task_ids: dict[int, int] = {
            agent_id: row[0] for agent_id, row in store.rows(_ROW_KIND)
        }
        """By agent id."""

    def save_if_cut_off(self, turn: Turn, outcome: Outcome) -> None:
        is_interrupted = outcome.status == Status.INTERRUPTED
        if self._store.is_durable and is_interrupted and str(outcome.cause).startswith(RUN_ENDED):
            tasks = turn.tasks[: turn.checkpointed_tasks]
            self.save(tasks[0].id, report=any(task.report for task in tasks))

    def save(self, task_id: int, *, report: bool) -> None:
        """`report` is true if any task of the turn asked for a Result."""
        task = StoredTask(*self._store.get("task", task_id))._replace(report=report)
        if not report:
            # Only a repeated spawn runs it again, and that brings the content.
            task = task._replace(content=None, encrypted_content=None)
        self.task_ids[task.agent_id] = task_id
        self._store.put(_ROW_KIND, task.agent_id, [task_id, *task])

    def load(self, node: Node) -> StoredTask:
        return StoredTask(*self._store.get(_ROW_KIND, node.id)[1:])

    def discard(self, agent_id: int) -> None:
        if self.task_ids.pop(agent_id, None):
            self._store.delete(_ROW_KIND, agent_id)
