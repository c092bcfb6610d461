"""What an agent's process says about its own turn."""

from functools import partial
from typing import Any

from actors.rules.records import Node
from actors.supervisor.clients import Client, Handler
from actors.supervisor.world import World
from actors.values.files import RESULT_READ
from actors.values.status import Outcome, Status


def hello(client: Client, _request: int, ticket: int, pid: int) -> None:
    if child := client.world.home.templates.claim(ticket, pid):
        client.become(child, pid)
    else:
        client.connection.close()


def take(client: Client, request: int, steers_only: bool) -> None:
    world, node = client.world, client.node
    may_take = client.turn or node.parent is None
    waiting = [task for task in node.tasks.values() if task.kind == "steer" or not steers_only]
    client.reply(request, [world.ledger.task_mail(task) for task in waiting if may_take])
    if may_take:
        world.tree.turns.take_over(node, waiting)


def checkpoint(client: Client, request: int, is_complete: bool, parts: list[Any]) -> None:
    """Unless it `is_complete`, it is the last checkpoint again, with Results pruned from it."""
    if is_complete and (turn := client.turn) and turn.checkpointed_tasks != len(turn.tasks):
        turn.checkpointed_tasks = len(turn.tasks)
        client.world.progress_changed(client.node)
    client.note_progress()
    _save(client.world, client.node, parts)
    if request:
        client.reply(request)


def save_read_counts(client: Client, _request: int, counts: list[Any]) -> None:
    client.world.ledger.store.put("read_counts", client.node.id, counts)


def save_discarded(client: Client, _request: int, keys: list[Any]) -> None:
    client.world.ledger.store.put("discarded", client.node.id, keys)


def share_history(client: Client, _request: int, chunk_id: int, chunk: list[Any] | None) -> None:
    client.world.ledger.histories.share(client.node.id, chunk_id, chunk)


def ended(
    client: Client,
    _request: int,
    outcome: list[Any] | None,
    must_die: bool,
    parts: list[Any] | None,
) -> None:
    """Without `parts` the turn left no checkpoint, and only then can it be run again.

    `must_die` means that threads of the stopped turn go on, and only a kill stops them.
    """
    world, node, turn = client.world, client.node, client.turn
    if turn is None or node.process is None:
        return
    if node.closing and not (outcome and outcome[0] == Status.COMPLETED):
        # As after a crash, state goes back together with the mail that it was counting. An error
        # is most likely the closure's own doing, such as a child's task that it cut off.
        outcome = parts = None
    if parts is None:
        node.process.holds_checkpoint = False
    else:
        _save(world, node, parts)
    if must_die:
        world.tree.residency.kill(node.process)
    last_result_read = node.newest_result and world.post.mailbox(node).words[RESULT_READ]
    finished = Outcome(*outcome) if outcome else None
    world.tree.turn_ended(turn, finished, last_result_read, may_retry=parts is None)


def stopped_by_deadline(client: Client, request: int) -> None:
    stop = client.turn.stop if client.turn else None
    client.reply(request, stop is not None and stop.status is Status.ERRORED)


def is_closing(client: Client, request: int) -> None:
    client.reply(request, client.node.closing is not None)


def _save(world: World, node: Node, parts: list[Any]) -> None:
    world.ledger.save_checkpoint(node, *parts)
    if (position := parts[0]) is not None:
        world.after_commit.append(partial(world.post.release, node, position))


HANDLERS: dict[str, Handler] = {
    handler.__name__: handler
    for handler in (
        hello,
        take,
        checkpoint,
        save_read_counts,
        save_discarded,
        share_history,
        ended,
        stopped_by_deadline,
        is_closing,
    )
}
