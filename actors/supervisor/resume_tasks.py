"""The tasks that an earlier run left queued or running."""

from collections.abc import Iterator
from typing import Any

from msgpack import unpackb

from actors.rules.records import Node, Task
from actors.rules.turns import RUN_ENDED
from actors.supervisor.ledger import StoredTask
from actors.supervisor.spawn_records import SpawnRecord, load_spawn_record, save_spawn_record
from actors.supervisor.store import Store
from actors.supervisor.world import World
from actors.values.status import Outcome, Status
from actors.values.task_summary import summarize_encoded_task
from transport.extensions import DATACLASS, TUPLE


def restore_tasks(world: World, cut_off: set[int]) -> None:
    store, tree = world.ledger.store, world.tree
    queued: list[Task] = []
    running: dict[Node, list[Task]] = {}
    for task_id, row, size in sorted(_task_rows(store), key=lambda found: found[1].sequence):
        node = tree.registry.by_id.get(row.agent_id)
        if node is None:
            store.delete("task", task_id)
            continue
        if task_id == node.first_task:
            _add_missing_spawn_record(store, node)
        task = Task(task_id, node, row.kind, None, row.report, row.priority, size, row.queued_at)
        task.sequence = row.sequence
        (running.setdefault(node, []) if task_id in cut_off else queued).append(task)
    for node, tasks in running.items():
        _record_cut_off_turn(world, node, tasks)
    for agent_id in world.cut_off_tasks.task_ids.keys() - tree.registry.by_id.keys():
        world.cut_off_tasks.discard(agent_id)
    world.held_tasks.unadopted = adoptable = _find_adoptable_agents(world)
    for task in queued:
        if task.node in adoptable:
            world.held_tasks.hold(task.node)
        tree.turns.accept(task)


def resume_descendants(world: World, top: Node) -> None:
    """Run again each cut-off task below `top` that owes its agent's parent a Result."""
    store, cut_off_tasks = world.ledger.store, world.cut_off_tasks
    if top.parent is None and not store.get("resumes_descendants", top.id):
        store.put("resumes_descendants", top.id, True)
    for node in top.subtree()[1:] if cut_off_tasks.task_ids else ():
        task_id = cut_off_tasks.task_ids.get(node.id)
        if task_id and not node.closing and (row := cut_off_tasks.load(node)).report:
            mail = [row.content, row.encrypted_content, row.parent_turn_id]
            size = _get_size(row)
            task = Task(task_id, node, row.kind, node.parent, True, row.priority, size, world.now())
            rerun_task(world, task, row.author, mail)
            details = {"by": top.path, "mail": task.kind, "task": task_id, "parent_turn": mail[2]}
            world.emit("interacted", node, **details)
    world.held_tasks.release_descendants(top)


def rerun_task(world: World, task: Task, author: str, mail: list[Any]) -> None:
    """Queue a cut-off task ahead of its agent's other tasks.

    It keeps its id, so that the spawns which it repeats are known as its own, and its sequence
    number, so that it is still ahead of them after another resume.
    """
    node, cut_off_tasks = task.node, world.cut_off_tasks
    world.store_task(task, author, mail)
    if cut_off_tasks.task_ids.get(node.id) == task.id:
        task.sequence = cut_off_tasks.load(node).sequence
        world.ledger.save_task(task, author, mail)
        cut_off_tasks.discard(node.id)
    if task.id == node.first_task:
        node.first_cut_off = False
    world.tree.submit(task)
    node.tasks.move_to_end(task.id, last=False)


def _task_rows(store: Store) -> Iterator[tuple[int, StoredTask, int]]:
    for task_id, fields in store.rows("task"):
        row = StoredTask(*fields)
        yield task_id, row._replace(content=None, encrypted_content=None), _get_size(row)


def _get_size(row: StoredTask) -> int:
    return len(row.content or b"") + len(row.encrypted_content or b"")


def _add_missing_spawn_record(store: Store, node: Node) -> None:
    """Format 1 has none, and does not say whether the spawn had `exist_ok`."""
    if load_spawn_record(store, node.id) is None:
        row = StoredTask(*store.get("task", node.first_task))
        assert row.content is not None
        if _contains_dataclass(row.content):
            # Format 1 encoded only the fields, so an equal task may have another digest today.
            return
        summary = summarize_encoded_task(row.content, row.encrypted_content)
        save_spawn_record(store, node.id, SpawnRecord(True, summary))


def _contains_dataclass(encoded: bytes) -> bool:
    found = []

    def visit(code: int, payload: bytes) -> None:
        found.append(code == DATACLASS or (code == TUPLE and _contains_dataclass(payload)))

    unpackb(encoded, ext_hook=visit, strict_map_key=False, unicode_errors="surrogatepass")
    return any(found)


def _record_cut_off_turn(world: World, node: Node, tasks: list[Task]) -> None:
    world.cut_off_tasks.save(tasks[0].id, report=any(task.report for task in tasks))
    for task in tasks:
        times = task.queued_at, node.since, world.now()
        ending = Outcome(Status.INTERRUPTED.value, None, RUN_ENDED, None, *times)
        world.ledger.save_outcome(task, ending)
    world.progress_changed(node)


def _find_adoptable_agents(world: World) -> set[Node]:
    """Those spawned with `exist_ok`, and the children of each turn that may run again."""
    store = world.ledger.store
    root, *nodes = world.tree.registry.root.subtree()
    adoptable: set[Node] = set()
    may_run_again = {root} if store.get("resumes_descendants", root.id) else set()
    for node in nodes:
        record = load_spawn_record(store, node.id)
        if record is None or record.exist_ok or node.parent in may_run_again:
            adoptable.add(node)
            if node.first_cut_off or node.id in world.cut_off_tasks.task_ids:
                may_run_again.add(node)
    return adoptable
