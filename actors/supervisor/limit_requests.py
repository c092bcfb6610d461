"""Requests about budgets, semaphores and rate limits."""

from dataclasses import astuple

from actors.supervisor.clients import Client, Handler


def set_budgets(client: Client, request: int, target: str, limits: dict[str, float]) -> None:
    node = client.find(target)
    client.world.budgets.set_limits(node, limits)
    client.world.save_accounts(node)
    client.reply(request)


def spend(client: Client, request: int, amounts: dict[str, float], is_checked: bool) -> None:
    world, node = client.world, client.node
    (world.budgets.reserve if is_checked else world.budgets.charge)(node, amounts)
    world.save_accounts(node)
    client.note_progress()
    world.emit("charged", node, amounts=amounts)
    client.reply(request)


def usage(client: Client, request: int, target: str) -> None:
    client.reply(request, list(astuple(client.world.budgets.usage(client.find(target)))))


def acquire(client: Client, request: int, watch: int, name: str, limit: int) -> None:
    """The reply says whether it is held at once. If not, `watch` is answered when it is."""
    claim = (client.turn or client, watch)
    is_held = client.world.tree.semaphores.acquire(name, limit, claim, lambda: client.reply(watch))
    client.reply(request, is_held)


def release(client: Client, _request: int, watch: int) -> None:
    client.world.tree.semaphores.release((client.turn or client, watch))


def throttle(client: Client, request: int, name: str, gap_seconds: float) -> None:
    rates, turn = client.world.rates, client.turn

    def let_pass() -> bool:
        del client.cancel_callbacks[request]
        client.reply(request)
        return client.connection.is_open and client.turn is turn

    client.cancel_callbacks[request] = lambda: rates.cancel_wait(name, let_pass)
    rates.admit(name, gap_seconds, let_pass)


def back_off(client: Client, request: int, name: str, seconds: float) -> None:
    client.world.rates.back_off(name, seconds)
    client.reply(request)


HANDLERS: dict[str, Handler] = {
    handler.__name__: handler
    for handler in (set_budgets, spend, usage, acquire, release, throttle, back_off)
}
