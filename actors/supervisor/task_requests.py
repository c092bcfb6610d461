"""Requests that ask for a turn, or for a task's outcome.

Each carries a second number, `watch`, which is answered with the outcome.
"""

from functools import partial
from typing import Any

from actors.rules.records import Node, Task
from actors.rules.registry import closed
from actors.supervisor import resume_tasks
from actors.supervisor.clients import Client, Handler
from actors.supervisor.launches import get_spec_needs
from actors.supervisor.spawn_records import SpawnRecord, load_spawn_record, save_spawn_record
from actors.values.errors import (
    InvalidHandler,
    InvalidRequest,
    StorageError,
    TurnInterrupted,
    to_wire,
)
from actors.values.imports import ImportSpec
from actors.values.mail import Kind
from actors.values.options import NodeChoice, OnFull, Settings
from actors.values.task_summary import TaskSummary, describe_difference


class Order:
    """A task as its sender describes it."""

    __slots__ = ("kind", "mail", "on_full", "priority", "report", "size", "watch")

    def __init__(
        self,
        watch: int,
        kind: Kind,
        mail: list[Any],
        report: bool,
        priority: int,
        on_full: OnFull | None,
    ) -> None:
        self.watch, self.kind, self.mail = watch, kind, mail
        self.report, self.priority, self.on_full = report, priority, on_full
        self.size = len(mail[0]) + len(mail[1] or b"")


def spawn(client: Client, request: int, path: str, order: list[Any], spec: dict[str, Any]) -> None:
    action = partial(_spawn, client, request, path, Order(*order), spec)
    _once_importable(client, request, get_spec_needs(spec), spec["node"], action)


def preload(client: Client, _request: int, spec: dict[str, Any]) -> None:
    client.world.cluster.verify(get_spec_needs(spec), None, lambda _error: None)


def submit(client: Client, request: int, target: str, fields: list[Any]) -> None:
    node, order = client.find(target), Order(*fields)
    if node.process or node.turn or node.parent is None:
        _follow_up(client, request, node.path, order)
    else:
        action = partial(_follow_up, client, request, node.path, order)
        launches = client.world.ledger.launches
        needs, choice = launches.get_needs(node.id), launches.get_node_choice(node.id)
        _once_importable(client, request, needs, choice, action)


def last_task(client: Client, request: int, target: str, watch: int) -> None:
    node = client.find(target)
    if node.parent is None:
        raise InvalidRequest("root is not a spawned agent")
    _hand_over(client, request, node, node.last_task, watch)


def resume_descendants(client: Client, request: int) -> None:
    _refuse_if_stopping(client)
    resume_tasks.resume_descendants(client.world, client.node)
    client.reply(request)


def cancel(client: Client, request: int, task_id: int) -> None:
    tree = client.world.tree
    task = tree.turns.open_tasks.get(task_id)
    client.reply(request, task is not None and tree.cancel(task))


def _once_importable(
    client: Client, request: int, needs: ImportSpec, choice: NodeChoice, action: Handler
) -> None:
    def go_on(error: str | None) -> None:
        if error:
            raise InvalidHandler(f"the handler cannot be loaded in another process: {error}")
        if client.connection.is_open:
            action()

    client.world.cluster.verify(needs, choice, partial(client.attempt, request, go_on))


def _spawn(client: Client, request: int, path: str, order: Order, spec: dict[str, Any]) -> None:
    world, parent, turn = client.world, client.node, client.turn
    tree = world.tree
    _refuse_if_stopping(client)
    origin = (turn.tasks[0].id, turn.id) if turn else (0, 0)
    existing = tree.registry.by_path.get(path)
    summary = TaskSummary(*spec["task_summary"])
    if existing:
        record = load_spawn_record(world.ledger.store, existing.id)
        stored = record.first_task if record else summary
        is_repeat = existing.origin[0] == origin[0] and existing.origin[1] != origin[1]
        if is_repeat and (existing.closing or stored.digest != summary.digest):
            _close_superseded_child(client, request, existing)
            return
        if (spec["exist_ok"] or is_repeat) and not existing.closing:
            if stored.digest != summary.digest:
                raise InvalidRequest(
                    f"`{path}` was given another task: {describe_difference(stored, summary)}. "
                    "Choose another name or run directory, call close_agent first, "
                    "or send the task with followup_task"
                )
            _adopt(client, request, existing, order, spec, origin)
            record = SpawnRecord(spec["exist_ok"], summary)
            save_spawn_record(world.ledger.store, existing.id, record)
            return
    tree.check_spawn(parent, path, order.on_full)
    node = Node(next(tree.ids), path, parent, Settings(*spec["settings"]))
    try:
        world.post.create(node)
    except OSError as error:
        raise StorageError(f"cannot make a mailbox for `{path}`: {error.strerror}") from None
    node.origin = origin
    tree.add(node)
    world.ledger.save_checkpoint(node, None, None, spec["history"])
    task = _new_task(client, node, order)
    node.first_task = task.id
    _describe(client, node, spec)
    save_spawn_record(world.ledger.store, node.id, SpawnRecord(spec["exist_ok"], summary))
    _accept(client, request, task, order, "started")


def _close_superseded_child(client: Client, request: int, child: Node) -> None:
    """Close an earlier attempt's child, and answer `AgentClosed`: the caller then spawns again."""
    world = client.world
    answer = partial(client.connection.send, ["error", request, to_wire(closed(child.path))])
    world.tree.close(child, partial(world.post.after_results, client.node, answer), for_good=True)


def _adopt(
    client: Client,
    request: int,
    node: Node,
    order: Order,
    spec: dict[str, Any],
    origin: tuple[int, int],
) -> None:
    world = client.world
    if node.first_cut_off:
        world.tree.check_task(client.node, node, "task", order.size, order.on_full)
    world.held_tasks.unadopted.discard(node)
    world.tree.configure(node, Settings(*spec["settings"]))
    node.origin = origin
    if node.process:
        node.process.holds_checkpoint = False
    _describe(client, node, spec)
    if node.first_cut_off:
        task = _new_task(client, node, order)
        task.id = node.first_task
        resume_tasks.rerun_task(world, task, client.node.path, order.mail)
        _acknowledge(client, request, task, order, "interacted")
    else:
        _hand_over(client, request, node, node.first_task, order.watch)


def _describe(client: Client, node: Node, spec: dict[str, Any]) -> None:
    world = client.world
    world.ledger.save_agent(node)
    if world.ledger.launches.save(node.id, spec) and node.process:
        # It has imported modules under the previous environment and directory.
        world.tree.residency.replace_process(node.process)
    if spec["budgets"]:
        world.budgets.set_limits(node, spec["budgets"])
        world.save_accounts(node)


def _follow_up(client: Client, request: int, path: str, order: Order) -> None:
    node = client.find(path)
    _refuse_if_stopping(client)
    client.world.tree.check_task(client.node, node, order.kind, order.size, order.on_full)
    client.world.cut_off_tasks.discard(node.id)
    _accept(client, request, _new_task(client, node, order), order, "interacted")


def _refuse_if_stopping(client: Client) -> None:
    # Otherwise work could slip past the interrupt of a subtree that is still spawning.
    if (turn := client.turn) and turn.stop:
        cause = turn.stop.cause
        raise TurnInterrupted(f"this turn is being stopped: {cause}", path=client.node.path)


def _new_task(client: Client, node: Node, order: Order) -> Task:
    tree = client.world.tree
    return tree.new_task(client.node, node, order.kind, order.report, order.priority, order.size)


def _accept(client: Client, request: int, task: Task, order: Order, event: str) -> None:
    client.world.store_task(task, client.node.path, order.mail)
    client.world.tree.submit(task)
    _acknowledge(client, request, task, order, event)


def _acknowledge(client: Client, request: int, task: Task, order: Order, event: str) -> None:
    world, author = client.world, client.node.path
    world.watchers[task.id] = [(client.connection, order.watch)]
    details = {"by": author, "mail": task.kind, "task": task.id, "parent_turn": order.mail[2]}
    if world.tree.limits.record == "bodies":
        details["body"] = order.mail[0]
    world.events.emit(event, task.node.path, task.node.id, details)
    world.tree.settle()
    client.reply(request, [task.id, task.node.path, task.queued_at])


def _hand_over(client: Client, request: int, node: Node, task_id: int, watch: int) -> None:
    world = client.world
    world.tree.unpause(node)
    if task := world.tree.turns.open_tasks.get(task_id):
        world.watchers.setdefault(task_id, []).append((client.connection, watch))
        if task.submitter is None:
            task.submitter = client.node
            client.node.open_submitted += 1
    else:
        client.reply(watch, world.ledger.outcome(node, task_id))
    client.reply(request, [task_id, node.path, task and task.queued_at])


HANDLERS: dict[str, Handler] = {
    handler.__name__: handler
    for handler in (spawn, preload, submit, last_task, resume_descendants, cancel)
}
