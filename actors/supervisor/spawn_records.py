"""What is stored of each agent's spawn, for comparison with a later spawn of the same path."""

from typing import NamedTuple

from actors.supervisor.store import Store
from actors.values.task_summary import TaskSummary


class SpawnRecord(NamedTuple):
    exist_ok: bool
    first_task: TaskSummary


def save_spawn_record(store: Store, agent_id: int, record: SpawnRecord) -> None:
    store.put("spawn", agent_id, [record.exist_ok, *record.first_task])


def load_spawn_record(store: Store, agent_id: int) -> SpawnRecord | None:
    """None for an agent of a format-1 run whose first task can no longer be compared."""
    row = store.get("spawn", agent_id)
    return SpawnRecord(row[0], TaskSummary(*row[1:])) if row else None
