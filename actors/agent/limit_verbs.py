"""Limits that hold across processes: budgets, semaphores and rates."""

from collections.abc import Mapping
from threading import get_ident

from actors.agent.session import Session
from actors.agent.verbs import TaskT, Verbs
from actors.agent.waiting import Waiter, answer, await_lending, complete
from actors.values.options import check_amount, check_amounts, check_count, check_name
from actors.values.status import Usage


class LimitVerbs(Verbs[TaskT]):
    async def set_budgets(self, limits: Mapping[str, float], target: str | None = None) -> None:
        """Limit, by name, what an agent and its descendants may spend. By default this agent."""
        await self._call("set_budgets", self._own_or(target), check_amounts("budgets", limits))

    async def reserve(self, amounts: Mapping[str, float]) -> None:
        """Spend before use: all of the amounts, or none, with `BudgetExceeded`."""
        await self._call("spend", check_amounts("amounts", amounts), True)

    async def charge(self, amounts: Mapping[str, float]) -> None:
        """Correct a reservation after use, whatever the limits. A negative amount refunds."""
        await self._call("spend", check_amounts("amounts", amounts, signed=True), False)

    async def usage(self, target: str | None = None) -> Usage:
        """What an agent and its subtree have spent. By default this agent."""
        return Usage(*await self._call("usage", self._own_or(target)))

    async def throttle(self, name: str, per_second: float | None = None) -> None:
        """Wait for a turn under a rate that the whole tree shares, and for any `back_off`."""
        check_name("name", name)
        if per_second is not None:
            check_amount("per_second", per_second, zero_ok=False)
        await self._call("throttle", name, 1 / per_second if per_second else 0)

    async def back_off(self, name: str, seconds: float) -> None:
        """Hold back every `throttle` of that name for so long, as after a 429."""
        check_name("name", name)
        check_amount("seconds", seconds)
        await self._call("back_off", name, seconds)

    def _own_or(self, target: str | None) -> str:
        return self._session.path if target is None else self._resolve(target)


class Semaphore:
    """Use it in `with` or `async with`. Any end of its holder's turn frees it."""

    def __init__(self, session: Session, name: str, limit: int) -> None:
        check_name("name", name)
        check_count("limit", limit, 1)
        self._session, self._name, self._limit = session, name, limit
        self._claims: list[int] = []

    def __enter__(self) -> None:
        complete(self._acquire(self._session.waiter))

    def __exit__(self, *_: object) -> None:
        self._release(self._claims.pop())

    async def __aenter__(self) -> None:
        await self._acquire(self._session.loop_waiter)

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    async def _acquire(self, waiter: Waiter) -> None:
        channel = self._session.channel
        claim, granted = channel.expect()
        try:
            if not await answer(waiter, channel.request("acquire", claim, self._name, self._limit)):
                await await_lending(waiter, granted, None, "a semaphore", (claim,))
                granted.result()
        except BaseException:
            self._release(claim)
            raise
        finally:
            channel.forget(claim)
        self._claims.append(claim)
        if reporter := self._session.loan.reporter:
            reporter.claim_threads[claim] = get_ident()

    def _release(self, claim: int) -> None:
        if reporter := self._session.loan.reporter:
            reporter.claim_threads.pop(claim, None)
        if not self._session.channel.ending:
            self._session.channel.post("release", claim)
