"""Named rate limits, each with one back-off that all its users share."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from actors.rules.effects import Effects
from actors.rules.records import Timer

_TIMER_LAG_SECONDS = 0.002
_SWEEP_SIZE_MIN = 64


@dataclass(slots=True)
class _Rate:
    closed_until: float = 0.0
    waiters: OrderedDict[Callable[[], bool], float] = field(default_factory=OrderedDict)
    timer: Timer | None = None


class Rates:
    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._by_name: dict[str, _Rate] = {}
        self._sweep_size = _SWEEP_SIZE_MIN

    def admit(self, name: str, gap_seconds: float, let_pass: Callable[[], bool]) -> None:
        """Call `let_pass` in its turn. It returns False if nobody was waiting any more."""
        rate = self._get_rate(name)
        rate.waiters[let_pass] = gap_seconds
        if len(rate.waiters) == 1:
            self._let_through(rate)

    def cancel_wait(self, name: str, let_pass: Callable[[], bool]) -> None:
        """Remove a waiter that `admit` has queued and not yet called."""
        rate = self._by_name[name]
        del rate.waiters[let_pass]
        if rate.timer and not rate.waiters:
            rate.timer.cancel()

    def back_off(self, name: str, seconds: float) -> None:
        rate = self._get_rate(name)
        rate.closed_until = max(rate.closed_until, self._effects.now() + seconds)

    def _get_rate(self, name: str) -> _Rate:
        if len(self._by_name) >= self._sweep_size:
            # A rate that is open and has no waiters is the same as a new one.
            now = self._effects.now()
            self._by_name = {
                key: rate
                for key, rate in self._by_name.items()
                if rate.waiters or rate.closed_until > now
            }
            self._sweep_size = 2 * len(self._by_name) + _SWEEP_SIZE_MIN
        return self._by_name.setdefault(name, _Rate())

    def _let_through(self, rate: _Rate) -> None:
        now = self._effects.now()
        while rate.waiters and now >= rate.closed_until:
            let_pass, gap_seconds = rate.waiters.popitem(last=False)
            if let_pass():
                # Timers fire a little late, which must not lower a high rate.
                rate.closed_until = max(rate.closed_until, now - _TIMER_LAG_SECONDS) + gap_seconds
        if rate.waiters:
            delay_seconds = rate.closed_until - now
            rate.timer = self._effects.later(delay_seconds, lambda: self._let_through(rate))
